"""The checks of a proposed source. It is run on its sample, and the result is looked at as a person would look."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from selectolax.lexbor import LexborNode

from scrapeledger.batch.columns import ITEM
from scrapeledger.commands.init.cards import MOST, word_overlap
from scrapeledger.commands.init.proposal import Coverage, Proposal
from scrapeledger.commands.init.site import SitePreview
from scrapeledger.config.source import Source, load_source
from scrapeledger.extract.extractor import Extractor, load_extractor
from scrapeledger.extract.rows import SOURCE_ID, Row
from scrapeledger.learn.areas import Area, ancestors, children, spread
from scrapeledger.learn.targets import Target
from scrapeledger.page.page import Page
from scrapeledger.showing import counted
from scrapeledger.workspace.layout import Layout

_NEARLY_ALL = 0.8
_MOST_ITEMS = 200


def check(site: SitePreview, proposal: Proposal) -> Proposal:
    """Run the proposed source on its sample, as `run` would. Gives it with its `items`, and with any `problems`."""
    if not proposal.sample:
        return replace(proposal, coverage=Coverage(0))
    extractor = _extractor(site, proposal)
    source = extractor.source
    readings = {page: extractor.read(page) for page in proposal.sample}
    items_on = {page: [row for row in reading.rows if row.outcome == ITEM] for page, reading in readings.items()}
    items = [row for rows in items_on.values() for row in rows]
    coverage = proposal.coverage
    if coverage.count is None:
        coverage = replace(coverage, count=len(items))
    problems = list(proposal.problems)
    empty = [page for page in proposal.sample if not items_on[page]]
    if len(empty) > (1 - _NEARLY_ALL) * len(readings) + 0.01:
        pages = counted(len(readings), "page")
        problems.append(
            f"{len(empty)} of {pages} gave no item, such as {empty[0].url}. "
            "Leave such pages out with fetch.deny, or fill in [extract.fields]."
        )
    if not coverage.goes_on and (coverage.count or 0) < _NEARLY_ALL * site.products_in_sight:
        shown = counted(site.products_in_sight, "product")
        problems.append(
            f"the site shows {shown}, and this reads {coverage.count:,}. Add its other lists to fetch.urls."
        )
    if items:
        problems += _clashing_keys(items, tolerance=0.1 if proposal.cards else 0)
        problems += _rows_left_out(source, proposal, coverage)
        problems += _wrong_titles(source, proposal, items_on)
        problems += _unfilled_fields(source, proposal, items)
    return replace(proposal, items=items, coverage=coverage, problems=problems)


def _extractor(site: SitePreview, proposal: Proposal) -> Extractor:
    """The extractor of the very files which would be written."""
    with TemporaryDirectory() as folder:
        workspace = Layout(Path(folder))
        for path, text in proposal.files(workspace, site.source, site.url).items():
            path.parent.mkdir()
            path.write_text(text, encoding="utf-8")
        return load_extractor(workspace, load_source(workspace, site.source.name))


def _clashing_keys(items: list[Row], tolerance: float) -> Iterator[str]:
    """Do the keys differ? An item that is shown twice, alike, does no harm."""
    by_key = {row.values[SOURCE_ID]: row.values for row in items}
    hidden = sum(row.values != by_key[row.values[SOURCE_ID]] for row in items)
    if hidden > tolerance * len(items):
        yield f"{hidden:,} of {len(items):,} items have the key of another. Write a rule for source_id."


def _rows_left_out(source: Source, proposal: Proposal, coverage: Coverage) -> Iterator[str]:
    """Is every row of the main list taken, and are there as many as the site claims?"""
    if proposal.cards:
        page = proposal.cards[0].page
        key, rules = ("items", source.extract.items)
        if source.fetch and source.fetch.links:
            key, rules = ("links", source.fetch.links)
        taken = [node for rule in rules for node in page.css(rule.css or "*")]
        holders = {each.mem_id for node in taken for each in [node, *ancestors(node)]}
        missed = sum(card.node.mem_id not in holders for card in proposal.cards)
        if missed:
            yield f"{key} misses {missed:,} of the list's {len(proposal.cards):,} rows. Correct its selector."
    if coverage.is_short:
        claim = f"the list claims {coverage.claimed:,} items and shows {coverage.count:,}, with no link to more"
        yield f"{claim}. Fill in follow or pages, or start from the site's sitemap."


def _wrong_titles(source: Source, proposal: Proposal, items_on: dict[Page, list[Row]]) -> Iterator[str]:
    """Is each title the heading of its page or its card? Only the reader's are in doubt, and not a person's."""
    if not source.extract.uses_reader or "title" not in source.schema.fields:
        return
    if any(rule.xpath for rule in source.extract.fields.get("title", ())):
        return  # It is the column that the table itself calls the title.
    titles = {page: [row.values.get("title") or "" for row in rows] for page, rows in items_on.items() if rows}
    if source.extract.items:
        shown = titles.get(proposal.cards[0].page, [])
        are_right = [card.heading in shown for card in proposal.cards]
    else:
        shown = [each[0] for each in titles.values()]
        are_right = [_is_a_heading(each[0], page) for page, each in titles.items()]
    if len(shown) > 2 and len(set(shown)) <= max(len(shown) / 5, 1):
        yield "the titles are nearly all alike. Write a rule for title."
    elif sum(are_right) < MOST * len(are_right):
        wrong = f"{are_right.count(False):,} of {counted(len(are_right), 'item')}"
        yield f"the title is not the heading for {wrong}. Write a rule for title."


def _is_a_heading(title: str, page: Page) -> bool:
    if page.html.css_first("h1") is None:
        return bool(title)
    headings = page.html.css("h1, h2, h3, title, [class*=title i], [class*=name i]")
    return any(word_overlap(title, node.text(separator=" ")) > 0.2 for node in headings)


def _unfilled_fields(source: Source, proposal: Proposal, items: list[Row]) -> Iterator[str]:
    """Is each field filled as often as the page shows it?"""
    cards = proposal.cards
    for name in source.schema.fields:
        filled = sum(name in row.values for row in items)
        # A value that could not be read is one that the page shows.
        shown = (filled + sum(name in row.errors for row in items)) / len(items)
        if name == "price_cents" and source.extract.uses_reader:
            priced = sum(card.shows_amount for card in cards)
            shown = priced / len(cards) if priced else 1.0
        elif cards and name in source.extract.fields:
            shown = max(shown, _share_showing(Target(source, name), cards[0].page))
        elif name not in source.extract.fields:
            continue
        if filled < MOST * shown * len(items):
            advice = ", or if these are no products, run init with --example" if source.extract.uses_reader else ""
            yield f"{name} is read for {filled:,} of {counted(len(items), 'item')}. Fill in {name}{advice}."


def _share_showing(target: Target, page: Page) -> float:
    """Of a list's items, the share that has some text where the field's rule finds its first value."""
    rule = target.rules[0]
    if rule.exists or rule.scope != "item":
        return 0.0
    areas = spread(Area.of(page).items(target.source), _MOST_ITEMS)
    for area in areas:
        node = target.element_read(rule, area)
        if node and area.node:
            css = " > ".join(map(_step, reversed([node, *ancestors(node, area.node)][:-1]))) or "*"
            found = (each.node.css_first(css) for each in areas if each.node)
            return sum(bool(each and each.text(strip=True)) for each in found) / len(areas)
    return 0.0


def _step(node: LexborNode) -> str:
    """A table's cell goes by its column, and any other element by its tag and classes."""
    if node.tag == "td" and node.parent:
        return f"td:nth-child({[each.mem_id for each in children(node.parent)].index(node.mem_id) + 1})"
    names = [name for name in (node.attributes.get("class") or "").split() if re.fullmatch(r"[A-Za-z][\w-]*", name)]
    return ".".join([node.tag if node.tag and node.tag.isalnum() else "*", *names])
