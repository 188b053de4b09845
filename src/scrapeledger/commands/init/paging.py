"""The settings that lead to a list's further pages, and the `total` that reads the length which it claims.

A source that silently read only the first page would delist whatever moved to the second.
"""

import math
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any
from urllib.parse import urljoin

from selectolax.lexbor import LexborNode

from scrapeledger.commands.init.proposal import Coverage, Proposal
from scrapeledger.commands.init.site import SitePreview
from scrapeledger.config.editing import SettingLine
from scrapeledger.config.source import Rule
from scrapeledger.extract.page_totals import read_total
from scrapeledger.extract.rule_rows import ItemFinder
from scrapeledger.fetch.urls import url_parts, with_param
from scrapeledger.formats.csv import folded
from scrapeledger.learn.areas import ancestors
from scrapeledger.learn.paths import path_to_all
from scrapeledger.learn.selectors import css_string, selectors_for
from scrapeledger.learn.targets import ITEMS, with_rules
from scrapeledger.page.json_query import compile_query
from scrapeledger.page.markup import folded_text
from scrapeledger.page.page import Page
from scrapeledger.page.rules import LinkReader
from scrapeledger.products.words import NEXT_PAGE

_NEXT = ("a[rel~=next]", "link[rel~=next]", "a.next", ".next > a", '[class*=pagina] a[class*="next" i]')
_NEXT_WORDS = re.compile(rf"\W*(go to |page )?({NEXT_PAGE})( page| posts| seite)?\W*|[›»>→]", re.IGNORECASE)
_PAGE_NUMBERS = ":is([class*=pagina], [class*=pager], [class*=paging]) a"
_SPEAKS_OF_A_COUNT = re.compile(
    r"\d ?(?:[-–]|to) ?\d+ \W?(?:\w+ )?(?:of|von|sur|van) \d"
    r"|\d (?:result|product|item|job|listing|record|entrie|row|artikel|produkt|ergebnis|r[ée]sultat)"
    r"(?:s|e|se)?\b(?! per)",
    re.IGNORECASE,
)
_NO_CLAIM = (
    ":is(header, footer, aside, a, button, label, select, script, style, [class*=cart i], [class*=basket i], "
    "[id*=cart i]):not(body, :has(h1))"
)
_MOST_PAGES = 4
TABLE_QUERY = "to_objects(columns, rows)"
_DEEPEST = 5
_NEXT_KEY = re.compile(r"next(page)?(url|link|href)?")
_CURSOR_KEY = re.compile(r"next(page)?(cursor|token)?|(end)?cursor|after")
_TOTAL_KEY = re.compile(
    r"total|(total|nb|num)(count|items|results|records|hits|elements|entries|rows|found)|(results?|filteredtablerows)?count"
)
_PAGE_TWO = re.compile(r"([?&]p(?:age[\w-]*|g)=|/page[/-])2(?!\d)")
_PAGED = re.compile(
    r"(current|total|last|per|nb)?pages?(count|size|number|info)?|next\w*|has(more|next\w*)|\w*cursor|offset"
)


def add_html_paging(site: SitePreview, proposal: Proposal, items: Rule) -> list[Page]:
    """Adds `follow`, the list's `total` and the coverage. Gives the first few pages of the list."""
    start = site.page
    follow = next((rule for rule in _follow_rules(start) if _next_urls(site, start, rule)), None)
    line = SettingLine("follow", Rule(css="a.next", attr="href"), "if the list gets more pages", active=False)
    proposal.fetch.insert(0, SettingLine("follow", follow, "more list pages") if follow else line)
    pages, goes_on = _first_pages(site, follow, items) if follow else ([start], False)
    proposal.coverage = Coverage(goes_on=goes_on)
    if not items.css or items.json:
        return pages
    counts = [len(page.html.css(items.css)) for page in pages]
    claims = [(total, rule) for total, rule in _claims(start, start.html.css(items.css)) if total >= sum(counts)]
    for total, rule in claims:
        if _fits_the_pager(start, total, counts[0]) if goes_on else total == sum(counts):
            proposal.extract.append(SettingLine("total", rule, "a run that gives fewer is partial"))
            proposal.coverage = Coverage(claimed=total, goes_on=goes_on)
            return pages
    if claims and not goes_on:
        proposal.coverage = Coverage(claimed=claims[0][0])
    return pages


def add_json_paging(site: SitePreview, proposal: Proposal, path: str, *, has_pages: bool = False) -> None:
    """Adds what leads on from the list at `path`, and its `total`. `has_pages` says that ?page= is known to work."""
    data = site.page.json()
    count = len(compile_query(path)(data) or ())
    around = dict(_scalars(data, ()))
    totals = [
        (value, Rule(json=path_to_all(place)))
        for place, value in around.items()
        if _TOTAL_KEY.fullmatch(folded(place[-1])) and type(value) is int
    ]
    for name in ("X-WP-Total", "X-Total-Count"):
        totals.append((read_total(site.page.headers.get(name, "")) or 0, Rule(header=name)))
    total, total_rule = max(totals, key=lambda claim: claim[0])
    goes_on = bool(re.search(r'rel="?next', site.page.headers.get("link", "")))
    # A saved page has no headers, so it is only the body that can say so.
    setting = None if goes_on else _link_or_cursor(site, path, around)
    hints = [value for place, value in around.items() if _PAGED.fullmatch(folded(place[-1]))]
    is_full = not total and any(place[-1] == "limit" and value == count for place, value in around.items())
    may_go_on = has_pages or any(hints) or is_full or total > count or re.search(r"[?&]page=", site.url)
    if not goes_on and not setting and may_go_on:
        setting = _numbered(site, proposal, path, has_pages=has_pages)
    if setting:
        proposal.fetch.append(setting)
    goes_on |= bool(setting and setting.active)
    # In a list with more pages, a number that equals this page's length may be just that.
    is_of_page = goes_on and total_rule.json and total_rule.json.endswith("count") and total == count
    proposal.coverage = Coverage(goes_on=goes_on)
    if total and not is_of_page and (total == count or (total > count and goes_on)):
        proposal.coverage = Coverage(count, total, goes_on)
        proposal.extract.append(SettingLine("total", total_rule, "a run that gives fewer is partial"))


def _follow_rules(page: Page) -> Iterator[Rule]:
    """Candidates for `follow`. A link's words must match as a whole, or a title like "The next big thing" would."""
    yield from (Rule(css=css, attr="href") for css in _NEXT)
    for anchor in page.html.css("a[href]"):
        label = anchor.attributes.get("aria-label") or ""
        text = re.sub(r"[ \t\r\n]+", " ", anchor.text()).strip(" ")
        if _NEXT_WORDS.fullmatch(label):
            yield Rule(css=f"a[aria-label={css_string(label)}]", attr="href")
        elif _NEXT_WORDS.fullmatch(text) and '"' not in text:
            yield Rule(xpath=f'//a[normalize-space() = "{text}"]', attr="href")
    yield Rule(css=_PAGE_NUMBERS, attr="href")
    # Whatever it is called, a link that only adds a page number to this page's address leads on.
    for anchor in page.html.css("a[href*='2']"):
        href = anchor.attributes["href"] or ""
        number = _PAGE_TWO.search(href)
        added = url_parts(urljoin(page.url, href)) ^ url_parts(page.url) if number else set()
        if number and added <= set(re.split("[?&/]", f"{number[0]}{number[1]}1")):
            before, after = map(re.escape, (href[: number.end(1)], href[number.end() :]))
            yield Rule(css="a", attr="href", regex=rf"^{before}\d+{after}$")


def _next_urls(site: SitePreview, page: Page, rule: Rule) -> list[str]:
    links = LinkReader(site.source, "fetch.follow", (rule,)).read(page)
    urls = (site.own_link(page.url, link) for link in links)
    return [url for url in urls if url and url != page.url]


def _first_pages(site: SitePreview, follow: Rule, items: Rule) -> tuple[list[Page], bool]:
    """The pages of the list that can be looked at, and whether there are more."""
    finder = ItemFinder(with_rules(site.source, ITEMS, (items,)))
    pages = [site.page]
    asked = {site.page.url}
    while waiting := [url for page in pages for url in _next_urls(site, page, follow) if url not in asked]:
        asked.add(waiting[0])
        page = site.look_at(waiting[0]) if len(asked) <= _MOST_PAGES else None
        if page is None:
            return pages, True
        # A row of page numbers leads back to the first page, under another address.
        if finder.outer_keys(page) not in map(finder.outer_keys, pages):
            pages.append(page)
    return pages, False


def _claims(page: Page, items: list[LexborNode]) -> Iterator[tuple[int, Rule]]:
    """Each number that the page gives as a list's length, with a rule that reads it."""
    barred = {node.mem_id for node in [*items, *page.html.css(_NO_CLAIM)]}
    for node in page.html.css("body *"):
        if not node.text(deep=False).strip() or len(node.text(strip=True)) > 100:
            continue
        text = folded_text(node, mark_raised=False)
        total = read_total(text) if _SPEAKS_OF_A_COUNT.search(text) else None
        if not total or any(each.mem_id in barred for each in [node, *ancestors(node)]):
            continue
        for css in islice(selectors_for(node, page.html.root or node), 40):
            if "lexbor-contains" not in css and [each.mem_id for each in page.html.css(css)[:1]] == [node.mem_id]:
                yield total, Rule(css=css)
                break


def _fits_the_pager(page: Page, total: int, per_page: int) -> bool:
    """Whether the pager ends where `total` says it should. Some lists count their variants, or the whole shop."""
    pager = " ".join(node.text(separator=" ") for node in page.html.css("[class*=pagina], [class*=pager]"))
    numbers = {int(number) for number in re.findall(r"\b\d{1,6}\b", pager)}
    names_the_range = re.search(rf"\b1 ?(?:[-–]|to) ?{per_page}\b", page.html.text())
    return not numbers or math.ceil(total / per_page) in numbers or bool(names_the_range)


def _scalars(value: Any, path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], Any]]:
    if isinstance(value, dict) and len(path) < _DEEPEST:
        for key, member in value.items():
            yield from _scalars(member, (*path, key))
    elif path and not isinstance(value, list):
        yield path, value


def _link_or_cursor(site: SitePreview, path: str, around: dict[tuple[str, ...], Any]) -> SettingLine | None:
    for place, value in around.items():
        is_link = isinstance(value, str) and re.match(r"https?://|[/?]", value)
        # A list that fits one page today has a null there.
        is_kept_for_one = value is None and re.fullmatch(r"next(page)?(url|link)", folded(place[-1]))
        if is_kept_for_one or (is_link and any(_NEXT_KEY.fullmatch(folded(key)) for key in place[-2:])):
            return SettingLine("follow", Rule(json=path_to_all(place)), "the next page")
    if ("ok",) in around and ("next",) in around and path in ("rows", TABLE_QUERY):
        return SettingLine("pages", {"param": "_next", "json": "next"}, "Datasette's cursor")
    first = compile_query(path)(site.page.json())
    for place, value in around.items():
        if value and isinstance(value, str) and _CURSOR_KEY.fullmatch(folded(place[-1])):
            for param in dict.fromkeys(("cursor", "after", place[-1])):
                if _objects_at(site, with_param(site.url, param, value), path) not in (None, first):
                    return SettingLine("pages", {"param": param, "json": path_to_all(place)}, "until no cursor comes")
    return None


def _numbered(site: SitePreview, proposal: Proposal, path: str, *, has_pages: bool) -> SettingLine:
    start = compile_query(path)(site.page.json())
    by_number = SettingLine("pages", {"param": "page", "from": 1}, "until a page is empty")
    if has_pages:
        return by_number
    first = _objects_at(site, with_param(site.url, "page", 1), path)
    is_the_start = first and ("page=" in site.url or first == start)
    if is_the_start and _objects_at(site, with_param(site.url, "page", 2), path) not in (None, first):
        return by_number
    if first not in (None, [], start) and _objects_at(site, with_param(site.url, "page", 0), path) == start:
        return by_number._replace(value={"param": "page", "from": 0})
    if start and _objects_at(site, with_param(site.url, "offset", len(start)), path) not in (None, [], start):
        return SettingLine("pages", {"param": "offset", "from": 0, "step": len(start)}, "until a page is empty")
    proposal.problems.append("the list may have more pages, and no way to them was found. Fill in pages.")
    return SettingLine("pages", {"param": "page"}, 'for a cursor, add json = "next"', active=False)


def _objects_at(site: SitePreview, url: str, path: str) -> object:
    """The list on another page: empty past the end, and None if it did not come."""
    page = site.look_at(url)
    if page and page.status == 404:
        return [] if "page=" in url else None
    with suppress(ValueError):
        if page and page.status == 200:
            return compile_query(path)(page.json())
    return None
