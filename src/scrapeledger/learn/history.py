"""A source's runs as the learner sees them, and the search for the last one in which a rule worked."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from scrapeledger.config.source import Source
from scrapeledger.extract.rule_rows import ItemFinder
from scrapeledger.learn.areas import Area
from scrapeledger.learn.targets import FieldReading
from scrapeledger.page.page import Page, PageLimitError
from scrapeledger.page.rules import Matcher, Place

_FURTHEST_BACK = 128
_MOST_ITEMS_OF_A_PAGE = 500


@dataclass
class RunSample:
    """Some pages of one run, which are loaded only if they are needed."""

    day: str
    load: Callable[[], tuple[list[Page], list[Page]]]
    """Gives the pages that are meant to give items, and those that are meant to give links."""

    @cached_property
    def pages(self) -> tuple[list[Page], list[Page]]:
        return self.load()


class SeenItem(NamedTuple):
    """An item in one run. Where its page is not kept, there are only its stored `values`."""

    url: str
    area: Area | None
    values: dict[str, Any] | None = None

    def reading(self, name: str, read: Callable[[Area], FieldReading]) -> FieldReading:
        """What a field's rules give for it, or gave."""
        if self.area:
            return read(self.area)
        return FieldReading((self.values or {}).get(name))


@dataclass
class RunHistory:
    """A source's runs, numbered from the newest. After the last comes the store, in place of the pruned ones."""

    runs: Sequence[RunSample]
    stored: Callable[[], list[SeenItem]] = list
    _areas: dict[Page, Area] = field(default_factory=dict)
    _items: dict[tuple[Page, str], list[Area]] = field(default_factory=dict)

    @property
    def store_number(self) -> int:
        """The number under which `items` gives the stored values."""
        return len(self.runs)

    def area(self, page: Page) -> Area:
        """The one area of a page, which keeps what was found in it."""
        return self._areas.setdefault(page, Area.of(page))

    def item_pages(self, source: Source, number: int) -> list[Area]:
        """A run's pages that should give items: not those that say they are blocked, gone or empty."""
        pages = self.runs[number].pages[0] if number < len(self.runs) else []
        return [self.area(page) for page in pages if not _says_it_has_no_items(source, page)]

    def list_pages(self, source: Source, number: int) -> list[Area]:
        """A run's pages that should give links."""
        return [self.area(page) for page in self.runs[number].pages[1] if not _says_it_has_no_items(source, page)]

    def items_on(self, source: Source, page: Area) -> list[Area]:
        """The first items of a page."""
        key = page.page, repr(source.extract.items)
        if key not in self._items:
            self._items[key] = page.items(source)[:_MOST_ITEMS_OF_A_PAGE]
        return self._items[key]

    def items(self, source: Source, number: int) -> list[SeenItem]:
        """A run's items, as the source's `items` finds them."""
        if number == self.store_number:
            return self._stored
        pages = self.item_pages(source, number)
        return [SeenItem(page.page.url, area) for page in pages for area in self.items_on(source, page)]

    def last_good(self, newest: int, worked_in: Callable[[int], bool]) -> int | None:
        """The newest of the earlier runs for which `worked_in` is true. It looks back in ever longer steps."""
        oldest = min(len(self.runs) - 1, newest + _FURTHEST_BACK)
        bad, step = newest, 1
        while bad < oldest:
            good = min(newest + step, oldest)
            if worked_in(good):
                while good - bad > 1:
                    middle = (good + bad) // 2
                    if worked_in(middle):
                        good = middle
                    else:
                        bad = middle
                return good
            bad, step = good, step * 2
        return None

    @cached_property
    def _stored(self) -> list[SeenItem]:
        return self.stored()


def _says_it_has_no_items(source: Source, page: Page) -> bool:
    """Whether the page says that it is blocked, gone or empty."""
    settings = source.extract
    for rule in (*settings.blocked, *settings.gone, *settings.empty):
        with suppress(ValueError, PageLimitError):
            if Matcher(source, "extract", rule).matches(Place(page)):
                return True
    with suppress(PageLimitError):
        return any(rule.json for rule in settings.items) and ItemFinder(source).list_is_empty(page)
    return True
