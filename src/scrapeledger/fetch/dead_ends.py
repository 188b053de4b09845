"""Telling when a list's "next" links go on, but its items do not."""

import hashlib
import re
from contextlib import suppress

import msgspec

from scrapeledger.config.source import Rules, Source
from scrapeledger.errors import UsageError
from scrapeledger.page.page import Page
from scrapeledger.page.rules import Matcher, Place, flattened

_LONGEST_GAP = 25
_LONGEST_GAP_IN_DOUBT = 100
_LOOK_EVERY = 8
"""Along a list that gives items, only every so many pages are searched for them."""
_NUMBER = re.compile(r"\d+")


class Trail(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """The list pages that led to a request. It is stored with it, so the order of its fields is a format."""

    length: int = 0
    idle: int = 0
    """How many of the last ones gave nothing, or the same as the one before."""
    last_seen: str | None = None
    """A fingerprint of the last items that were seen on the way."""


class DeadEnds:
    """Follows each trail of list pages, and gives up one that has long led to nothing."""

    def __init__(self, source: Source) -> None:
        self._items = _matchers(source, source.extract.items)
        self._empty = _matchers(source, source.extract.empty)
        self._rules_work = False
        self._known: set[str] = set()

    def remember(self, key: str, trail: Trail) -> None:
        """Note a list page that the crawl has been led to."""
        self._known.add(key)
        self._rules_work |= trail.last_seen is not None

    def is_new(self, key: str) -> bool:
        return key not in self._known

    def needs_a_look(self, trail: Trail) -> bool:
        """Whether `extended` should be told what the page at the end of this trail holds."""
        return not self._rules_work or trail.idle > 0 or trail.length % _LOOK_EVERY == 0

    def items_on(self, page: Page) -> list[str] | None:
        """The text of each match of `items`, which takes no extractor. None for a source without that key."""
        if not self._items:
            return None
        found: list[str] = []
        for matcher in self._items:
            with suppress(ValueError):
                if matcher.rule.selector and not matcher.rule.json:
                    for match in matcher.found(Place(page)):
                        found.append(str(matcher.value_of(match) or repr(page.url)))
                else:
                    found += map(repr, flattened(matcher.values(Place(page))))
        return found

    def extended(self, trail: Trail, page: Page, entries: list[str] | None, new_urls: list[str]) -> Trail:
        """The trail of the list pages that `page` leads to. `entries` are its items or their links, if known."""
        if entries is None:
            return Trail(trail.length + 1, 0, trail.last_seen)
        seen = trail.last_seen
        if entries:
            seen = hashlib.sha256(repr(sorted(entries)).encode()).hexdigest()[:16]
        is_menu = len(new_urls) > 1 and not _differ_in_numbers(page.url, new_urls)
        if is_menu or seen != trail.last_seen:
            return Trail(trail.length + 1, 0, seen)
        return Trail(trail.length + 1, trail.idle + 1, seen)

    def has_ended(self, trail: Trail, page: Page, new_urls: list[str]) -> bool:
        """Whether the list is over. A cursor may cross any number of empty pages, and so may broken rules."""
        if trail.idle < _LONGEST_GAP:
            return False
        # The pages of a POST list all have one URL, which says nothing of how they go on.
        is_numbered = new_urls != [page.url] and _differ_in_numbers(page.url, new_urls)
        return (self._rules_work and is_numbered) or self._says_empty(page)

    def doubt(self, trail: Trail) -> str | None:
        """Why a list is given up although it may not be over."""
        if trail.idle < _LONGEST_GAP_IN_DOUBT:
            return None
        return (
            f"{trail.idle} list pages in a row gave nothing new, so the list is given up here. "
            "If this page has items, mend the rules. If the list is over, add an `empty` rule that matches it"
        )

    def _says_empty(self, page: Page) -> bool:
        for matcher in self._empty:
            with suppress(ValueError):
                if matcher.matches(Place(page)):
                    return True
        return False


def _matchers(source: Source, rules: Rules) -> list[Matcher]:
    """A mistake in [extract] is for `parse` to report, and must not cost a day's pages."""
    try:
        return [Matcher(source, "extract", rule) for rule in rules]
    except UsageError:
        return []


def _differ_in_numbers(url: str, others: list[str]) -> bool:
    shape = _NUMBER.sub("0", url)
    return all(_NUMBER.sub("0", other) == shape for other in others)
