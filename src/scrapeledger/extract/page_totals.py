"""Reading the total that a list page states, by `[extract] total`. `totals` adds the pages up after the run."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import urldefrag

from scrapeledger.archive.model import Role
from scrapeledger.batch.columns import FAILED, ITEM
from scrapeledger.config.source import FetchSettings, Source
from scrapeledger.extract.rows import Rows
from scrapeledger.extract.rule_rows import ItemFinder, finding_rules, is_blank
from scrapeledger.page.page import Page
from scrapeledger.page.rules import LinkReader, Place, flattened

_NUMBER = r"\d{1,3}(?:[,.'’\s]\d{2})*(?:[,.'’\s]\d{3})+(?!\d)|\d+"
_OF = r"(?:of|von|sur|van|de|di|av|af|z|из|/)"
_ROUGHLY = r"(?:about|around|approx\w*\.?|ca\.|etwa|environ|~)"
# Numbers that are not the total: "1-20", "page 2 of 61", "20 per page", and any in a quoted search term.
_ASIDES = re.compile(
    rf"(?:{_NUMBER})\s*(?:[-–—]|to|bis|à|a)\s*(?:{_NUMBER})|\b(?:page|seite|p[aá]gina)\s*\d+(?:\s*{_OF}\s*\d+)?"
    r'|\d+\s*(?:per page|pages)|["“„«][^"“”»]*["“”»]',
    re.I,
)
_TOTALS = [
    re.compile(rf"(?<![^\W\d]){_OF}\s*(?:{_ROUGHLY}\s*)?({_NUMBER})", re.I),
    re.compile(rf"({_NUMBER})\+?\s*(?:results?|items?|products?)\b", re.I),
    re.compile(rf"^\D*({_NUMBER})\D*$"),
]
_IS_ROUGH = re.compile(rf"(?<!\w){_ROUGHLY}\s*\d", re.I)


class PageTotal(NamedTuple):
    """The total that one list page states, if any, and the entries that it has."""

    url: str
    total: int | None
    entries: list[str]
    """A key for each of its rows, or its links to item pages."""
    groups: list[str] | None = None
    """With nested `items`, a key for each outermost one, since a total may count either."""
    is_rough: bool = False
    """Whether the total is approximate, as in "about 1,200"."""


class TotalReader:
    """The `total` rules, compiled. Making one raises UsageError for a mistake in them."""

    def __init__(self, source: Source) -> None:
        self._matchers = finding_rules(source, "total")
        fetch = source.fetch or FetchSettings()
        self.roles: set[Role] = set()
        """The kinds of page that may state a total."""
        self._nested: ItemFinder | None = None
        if not self._matchers:
            return
        self._links = LinkReader(source, "fetch.links", fetch.links)
        self.roles = {Role.LIST, Role.LINKS}
        if not fetch.links and not fetch.sitemaps:
            self.roles.add(Role.ITEM)  # A Python extractor's feed has that role.
        if any(rule.each for rule in source.extract.items):
            self._nested = ItemFinder(source)

    def read(self, page: Page, role: Role, rows: Rows) -> PageTotal | None:
        """The total and entries of a page that gave these rows. None for a page of links with no `fetch.links`."""
        groups = None
        if role is Role.LINKS:
            entries = []
            with suppress(ValueError):
                entries = list({urldefrag(link).url for link in self._links.read(page)})
            if not entries:
                return None
        else:
            entries = _numbered(_entries(page, rows))
            if self._nested and entries:
                groups = _numbered(self._nested.outer_keys(page))
        for matcher in self._matchers:
            with suppress(ValueError):
                for value in flattened(matcher.values(Place(page))):
                    total = read_total(value)
                    if total is not None:
                        return PageTotal(page.url, total, entries, groups, bool(_IS_ROUGH.search(str(value))))
        return PageTotal(page.url, None, entries, groups)


def read_total(value: object) -> int | None:
    """The count in a JSON number, or in text such as "Showing 1-20 of 1,204 results". None if it is not clear."""
    if isinstance(value, bool | dict):
        return None
    text = str(value).strip()
    if re.fullmatch(r"-\d+", text):
        return None
    # A size such as "1.2k" is two numbers, and so not clear.
    text = _ASIDES.sub(" ", re.sub(r"^(\d+)\.0$", r"\1", text))
    for pattern in _TOTALS:
        if match := pattern.search(text):
            return int(re.sub(r"\D", "", match[1]))
    return None


def _entries(page: Page, rows: Rows) -> Iterator[str]:
    """A key for each entry of the list. A failed row counts, but a blank one, such as an advert, does not."""
    for at, (outcome, key, reason) in enumerate(zip(rows.outcomes, rows.keys, rows.reasons, strict=True)):
        if outcome in (ITEM, FAILED) and not is_blank(reason):
            yield f"{page.url} {rows[at].content}" if key is None else key


def _numbered(keys: Iterable[str]) -> list[str]:
    """The keys, numbered so that a repeat on one page counts twice. On another page it means the list has shifted."""
    return [f"{number} {key}" for key, times in Counter(keys).items() for number in range(times)]
