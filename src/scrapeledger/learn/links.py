"""Finding `links` and `follow` again: the rule that gives the addresses which list pages used to give."""

import re
from collections.abc import Iterator
from itertools import islice
from urllib.parse import urlsplit

from msgspec import structs

from scrapeledger.config.source import Rule, Rules, Source
from scrapeledger.errors import UsageError
from scrapeledger.learn import misleading
from scrapeledger.learn.areas import Area, Spot, spread
from scrapeledger.learn.candidates import Candidate
from scrapeledger.learn.paths import document_rules, path_to_all
from scrapeledger.learn.selectors import selectors_for, with_text
from scrapeledger.learn.targets import words_in
from scrapeledger.page.links import web_link
from scrapeledger.page.page import PageLimitError
from scrapeledger.page.rules import LinkReader, base_url
from scrapeledger.products.regions import is_among_related

_NEXT_WORDS = {"next", "more", "older", "weiter", "suivant", "siguiente"}
_BY_PLACE = re.compile(r":(?:nth|first)-|\+")


def links_on(source: Source, key: str, rules: Rules, page: Area) -> set[str]:
    """The other pages to which these rules lead from `page`."""
    try:
        links = LinkReader(source, key, rules).read(page.page)
    except (ValueError, PageLimitError, UsageError):
        return set()
    return set(map(_address, links)) - {page.page.url}


def still_shown(page: Area, links: set[str]) -> set[str]:
    """Those of the links that stand somewhere on the page."""
    return {link for link, _ in _spots_of(page, links)}


def link_rules_for(source: Source, key: str, known: dict[Area, set[str]], earlier: set[str]) -> list[Rule]:
    """Rules that give the `known` links of each page, and only others that look like the `earlier` ones. Best first."""
    candidates: dict[str, Candidate] = {}
    for page, links in spread(list(known.items()), 2):
        for link in spread(sorted(links), 3):
            for _, spot in islice(_spots_of(page, {link}), 4):
                candidates |= {repr(each.rule): each for each in _candidates(spot, page)}
    shapes = set(map(_shape, earlier))
    total = sum(map(len, known.values()))
    fits = []
    for rule, cost in sorted(candidates.values(), key=lambda each: each.cost)[:120]:
        found = {page: links_on(source, key, (rule,), page) for page in known}
        missed = sum(len(links - found[page]) for page, links in known.items())
        new = [link for page, links in found.items() for link in links - known[page]]
        unlike = sum(_shape(link) not in shapes for link in new)
        if missed <= total / 10 and unlike <= total / 10:
            fits.append((cost + 20 * (missed + unlike) / total + min(len(new) / total, 2), rule))
    return [rule for _, rule in sorted(fits, key=lambda fit: fit[0])]


def _candidates(spot: Spot, page: Area) -> Iterator[Candidate]:
    if spot.document:
        path = path_to_all(spot.path)
        if not misleading.names_others(path):
            for rule, cost in document_rules(spot.document, page):
                yield Candidate(structs.replace(rule, json=path), 2 + cost)
        return
    if not (spot.node and page.node) or is_among_related(spot.node):
        return
    selectors = dict(islice(selectors_for(spot.node, page.node).items(), 40))
    text = spot.node.text().strip()
    if 0 < len(text) <= 20 and text.isprintable() and not any(map(str.isdigit, text)):
        selectors[with_text(spot.node, text) or "a"] = 2.6
    for css, cost in selectors.items():
        rule = Rule(css=css, attr=spot.attr)
        # The second link of a row of page numbers is the next page only on the first.
        extra = 5.0 if _BY_PLACE.search(css) else 0.0
        yield Candidate(rule, cost + extra - (1.0 if _NEXT_WORDS & words_in(rule) else 0.0))


def _spots_of(page: Area, links: set[str]) -> Iterator[tuple[str, Spot]]:
    base = base_url(page.page) if page.node else page.page.url
    for spot in page.spots:
        if (spot.attr or spot.document) and " " not in spot.text and re.search(r"[/?.]", spot.text):
            link = web_link(base, spot.text, page.page.query_encoding)
            if link and _address(link) in links:
                yield _address(link), spot


def _address(link: str) -> str:
    return urlsplit(link)._replace(fragment="").geturl()


def _shape(link: str) -> tuple[object, ...]:
    """The form of a URL. It is equal for `/p/kettle` and `/p/pan`, and for `/list?page=2` and `/list?page=3`."""
    parts = urlsplit(link)
    steps = parts.path.strip("/").split("/")
    return parts.netloc, len(steps), tuple(steps[:-1][:1]), frozenset(re.findall(r"([^&=]+)=", parts.query))
