"""Judging whether a page has items, or is gone, empty or failed. It has failed unless there is evidence of another.

The rules are in the section "How a page is judged" of docs/extracting.md.
"""

from collections.abc import Iterator
from contextlib import suppress
from itertools import compress, count, repeat
from typing import Any, NamedTuple, Protocol
from urllib.parse import urlsplit

from scrapeledger.archive.model import ASK_LATER_STATUSES, GONE_STATUSES, NO_CARDS, Capture, PageCards, Role, Route
from scrapeledger.batch.columns import GONE, ITEMLESS, MOVED
from scrapeledger.config.schema import BUILT_IN
from scrapeledger.config.source import Source
from scrapeledger.extract.broken_pages import BrokenPages, csv_rows, with_page_message
from scrapeledger.extract.card_pages import CardRows, LinkedCard, extract_cards
from scrapeledger.extract.field_types import field_types
from scrapeledger.extract.python_files import PythonCode
from scrapeledger.extract.rows import SOURCE_ID, PageReading, Row, Rows, as_note, failed_page
from scrapeledger.extract.rule_fields import stored_constant
from scrapeledger.extract.rule_rows import ItemFinder, RuleRows, finding_rules, is_blank
from scrapeledger.formats.csv import is_total, may_have_total
from scrapeledger.formats.json import write_json
from scrapeledger.formats.text import check_encoding, is_markup
from scrapeledger.page.api_errors import message_of
from scrapeledger.page.block_pages import block_sign, says_not_found
from scrapeledger.page.links import leads_up
from scrapeledger.page.numbers import check_locale
from scrapeledger.page.page import Page, PageLimitError
from scrapeledger.page.rules import Matcher, Place

_PARTIAL_CONTENT = 206
_GONE_RULE = "the `gone` rule matched"
_SITEMAP_ADVICE = "If it is meant to be empty, leave it out with fetch.deny, or add an `empty` rule to [extract]"


class CrawlInfo(NamedTuple):
    """What the crawl knew about a page, which affects how the page is judged."""

    role: Role
    gave_links: bool = False
    cards: PageCards = NO_CARDS
    ends_count: bool = False
    route: Route = Route()
    led_back: bool = False
    """Whether it redirected to a home page, to a page above it, or to a list page that the crawl had read."""
    is_foreign: bool = False
    """Whether it comes from another tool's archive."""

    @classmethod
    def of(cls, capture: Capture, role: Role) -> "CrawlInfo":
        route = capture.route
        led_back = capture.requested_url != capture.url and (
            route.led_back or leads_up(capture.requested_url, capture.url)
        )
        return cls(role, capture.gave_links, capture.cards, capture.ends_count, route, led_back, capture.role is None)

    @property
    def gives_rows(self) -> bool:
        return self.role in (Role.ITEM, Role.LIST)

    @property
    def is_also_item(self) -> bool:
        """Whether a page of links is an item's page too."""
        return self.route.repeated and self.role is Role.LINKS


class _RowSource(Protocol):
    """Rules, a Python extractor or the product reader."""

    nothing_found: str
    """The reason that a page fails with if it gives no row."""

    def rows(self, page: Page) -> Rows: ...


class PageJudge:
    """A compiled extractor, which reads and judges pages. Making one raises UsageError for a mistake in the source."""

    def __init__(self, source: Source, code: PythonCode | None) -> None:
        _check_settings(source)
        settings = source.extract
        self._limits, self._encoding = source.limits, settings.encoding
        self._whole_crawls = source.whole_crawls
        self._items = ItemFinder(source) if settings.items else None
        self._row_source = _row_source(source, code, self._items)
        self._cards = ItemFinder(source, "card")
        self._card_rows = CardRows(source, self._row_source.rows) if settings.card else None
        self._blocked = finding_rules(source, "blocked")
        self._gone = finding_rules(source, "gone")
        self._empty = finding_rules(source, "empty")
        self._broken = BrokenPages(source)
        self._required = (SOURCE_ID, *settings.required)
        self._expected = {name: _allowed_values(source, name) for name in settings.expect}

    def read(self, page: Page, crawl: CrawlInfo) -> PageReading:
        """The page's verdict and rows. An error fails the page."""
        page.limits, page.encoding, page.vouched = self._limits, self._encoding, crawl.route.vouched
        try:
            reading = self._verdict(page, crawl)
            self._add_marks(reading, page, crawl)
        except MemoryError:
            raise
        except Exception as error:
            is_expected = isinstance(error, PageLimitError | ValueError)
            reading = failed_page(crawl.role, str(error) if is_expected else f"{type(error).__name__}: {error}")
        if crawl.cards.may_be_list and not reading.rows.has_item:
            return PageReading()
        reading.note = page.note
        return with_page_message(reading, page)

    def cards_on(self, page: Page) -> list[LinkedCard]:
        """The cards on a page that may be a list."""
        page.limits, page.encoding = self._limits, self._encoding
        with suppress(PageLimitError, ValueError):
            if 200 <= page.status < 300 and not _any_matches(self._blocked, page):
                return extract_cards(page, self._cards.find(page))
        return []

    def item_keys(self, page: Page) -> list[str]:
        """The keys on a list page, from which a crawl sees where numbered pages end.

        Rows that fail count too, since they show that the list goes on. One with no key is known by its values.
        """
        rows = self.read(page, CrawlInfo(Role.LIST)).rows
        keys = []
        for at, (key, reason) in enumerate(zip(rows.keys, rows.reasons, strict=True)):
            if is_blank(reason):
                continue
            if key is not None:
                keys.append(key)
            elif rows[at].values:
                keys.append(rows[at].content)
        return keys

    def _verdict(self, page: Page, crawl: CrawlInfo) -> PageReading:
        """Apply the table in "How a page is judged", line by line.

        A recheck is a page that was requested only because an earlier run saw it. It gives no item, and may be missing.
        """
        role, status, is_recheck = crawl.role, page.status, crawl.route.recheck
        if _any_matches(self._blocked, page):
            return failed_page(role, "the `blocked` rule matched")
        if crawl.ends_count:
            return PageReading()
        if status in GONE_STATUSES and role is Role.ITEM:
            return _gone_page(f"status {status}")
        if not 200 <= status < 300 or status == _PARTIAL_CONTENT:
            is_answer = (is_recheck and status not in ASK_LATER_STATUSES) or (
                crawl.is_also_item and status in GONE_STATUSES
            )
            return PageReading() if is_answer else failed_page(role, f"status {status}")
        is_gone = _any_matches(self._gone, page)
        if is_recheck and (is_gone or not block_sign(page) or says_not_found(page)):
            return PageReading()
        if is_gone:
            return _gone_page(_GONE_RULE) if role is Role.ITEM else failed_page(role, _GONE_RULE)

        api_error = self._broken.api_error(page, role)
        try:
            rows = self._checked_rows(page, crawl.cards) if crawl.gives_rows or is_recheck else Rows()
        except ValueError:
            if not (api_error or _any_matches(self._empty, page)):
                raise
            rows = Rows()
        problem = api_error or self._broken.block_page(page, rows, crawl.gave_links)
        if problem and not _any_matches(self._empty, page):
            # The keys in an API's partial data let the crawl go on to the next page.
            keyed_rows = [Row(row.values).reject(problem) for row in rows if api_error and SOURCE_ID in row.values]
            return PageReading(Rows.of(keyed_rows), as_note(problem)) if keyed_rows else failed_page(role, problem)
        if is_recheck or (problem and not api_error):
            return PageReading()
        if rows.has_item:
            return self._broken.with_cut_rows(page, role, PageReading(rows))
        if _any_matches(self._empty, page):
            return PageReading()
        if not crawl.gives_rows:
            return self._without_links(page, crawl)
        return self._broken.with_cut_rows(page, role, self._without_items(page, crawl, rows))

    def _without_links(self, page: Page, crawl: CrawlInfo) -> PageReading:
        """The last lines of the table, for a page that is meant to give links only."""
        if crawl.gave_links:
            return PageReading()
        is_itemless = not message_of(page)
        if is_itemless and crawl.is_also_item:
            return PageReading(itemless=True)  # A product need have no variants.
        advice = f". {_SITEMAP_ADVICE}" if is_itemless and crawl.role is Role.SITEMAP else ""
        return failed_page(crawl.role, f"it gave no link{advice}", itemless=is_itemless)

    def _without_items(self, page: Page, crawl: CrawlInfo, rows: Rows) -> PageReading:
        """The last lines of the table, for a page that is meant to give items."""
        is_list = crawl.role is Role.LIST
        reason = (rows[0].reason if rows else None) or self._row_source.nothing_found
        if feed := csv_rows(page):
            reason = as_note(f"{reason} (the feed's header was read as {list(feed[0])})")
        elif page.body and not page.text:
            reason = as_note(f"{reason} (it is a file such as a PDF or an image, not a page)")
        if not all(map(is_blank, rows.reasons)) or (rows and self._items):
            # If every failed row has a key and the page links onward, nothing is missing from the list.
            accounted_for = is_list and crawl.gave_links and None not in rows.keys
            return PageReading(rows, None if accounted_for else reason)
        if self._list_is_empty(page, crawl.role):
            return PageReading()
        if not is_list:
            return PageReading(rows or Rows.of([Row().reject(reason)]), reason)
        # Another tool's archive does not say which links were followed, so any link within the site counts.
        if crawl.gave_links or (crawl.is_foreign and self._whole_crawls and _links_to_its_site(page)):
            return PageReading(itemless=True)
        return failed_page(crawl.role, reason, itemless=not message_of(page))

    def _add_marks(self, reading: PageReading, page: Page, crawl: CrawlInfo) -> None:
        """Add the rows that tell the store of a page that has moved, and of a list page with nothing of its own."""
        route = crawl.route
        if route.moved and crawl.gives_rows and page.status not in GONE_STATUSES:
            reading.rows.append(Row(outcome=MOVED))
        is_list = crawl.role in (Role.LIST, Role.LINKS) and not (route.recheck or crawl.ends_count)
        if not is_list or (reading.failure and not reading.itemless):
            return
        # A page that always redirects may hold the whole list, so it keeps its other rows.
        if (crawl.led_back or reading.itemless or route.menu_only) and (
            reading.rows.has_item or not _any_matches(self._empty, page)
        ):
            reading.rows.append(
                Row().reject(f"it redirects to {page.url}" if crawl.led_back else "it gave no item", ITEMLESS)
            )

    def _list_is_empty(self, page: Page, role: Role) -> bool:
        if self._items:
            return self._items.list_is_empty(page)
        if role is not Role.LIST:
            return False
        try:
            lists = list(_lists(page.json()))
        except ValueError:
            return False
        return bool(lists) and not any(lists) and self._reads_an_empty_list(page)

    def _reads_an_empty_list(self, page: Page) -> bool:
        """Whether the extractor reads one of the empty lists, tested by filling them. An error may have one too."""
        filled = write_json(page.json()).replace("[]", "[{}]").encode(errors="replace")
        try:
            rows = self._row_source.rows(Page(page.url, page.status, page.headers.items(), filled))
        except ValueError:
            return True
        return not all(map(is_blank, rows.reasons))

    def _checked_rows(self, page: Page, cards: PageCards) -> Rows:
        rows = Rows.of(self._card_rows.rows(page, cards)) if self._card_rows else self._row_source.rows(page)
        if may_have_total(rows.keys) and (feed := csv_rows(page)):
            # A row's cells are known only if each row of the feed gave one.
            cells = map(dict.values, feed) if len(feed) == len(rows) else repeat(())
            rows = rows.without(compress(count(), list(map(is_total, rows.keys, cells))))
        for name in self._required:
            for at in [at for at, value in enumerate(rows.column(rows.values, name)) if value is None]:
                state = "unreadable" if rows.column(rows.errors, name)[at] else "absent"
                rows.reject(at, f"{name} is required, and is {state}")
        for name, allowed in self._expected.items():
            wanted = " or ".join(map(str, allowed))
            found = zip(rows.column(rows.values, name), rows.column(rows.errors, name), strict=True)
            for at, (value, error) in enumerate(found):
                if error:
                    rows.reject(at, f"{name} is unreadable, not {wanted}")
                elif value is not None and value not in allowed:
                    rows.reject(at, f"{name} is {value}, not {wanted}")
        return rows


def _gone_page(reason: str) -> PageReading:
    """Only an item's page can be gone. A list's items may well be somewhere else."""
    return PageReading(Rows.of([Row().reject(reason, GONE)]))


def _links_to_its_site(page: Page) -> bool:
    if not is_markup(page.body):
        return False
    with suppress(ValueError):
        site = urlsplit(page.url).netloc
        links = (urlsplit(link) for link in page.css("a::attr(href)"))
        return any(link.path and link.netloc in ("", site) and link.scheme in ("", "http", "https") for link in links)
    return False


def _any_matches(matchers: list[Matcher], page: Page) -> bool:
    for matcher in matchers:
        # A rule for the site's JSON errors simply does not match its HTML.
        with suppress(ValueError):
            if matcher.matches(Place(page)):
                return True
    return False


def _check_settings(source: Source) -> None:
    settings = source.extract
    if settings.locale:
        try:
            check_locale(settings.locale)
        except ValueError as error:
            raise source.mistake("extract.locale", str(error)) from None
    try:
        check_encoding(settings.encoding or "utf-8")
    except ValueError as error:
        raise source.mistake("extract.encoding", str(error)) from None
    for key, names in (("required", settings.required), ("expect", settings.expect)):
        for name in names:
            if settings.fields and not settings.uses_reader and name not in settings.fields:
                raise source.mistake(f"extract.{key}", f"{name} has no rule in [extract.fields]. Add one")
    if settings.fields or settings.python:
        return
    if settings.items and not settings.reader:
        problem = 'needs [extract.fields], to say what to read from each item, or reader = "product"'
        raise source.mistake("extract.items", problem)
    if source.schema.name != BUILT_IN and "price_cents" not in source.schema.fields:
        problem = f"the built-in reader is for products. Add [extract.fields] or `python` for {source.schema.name!r}"
        raise source.mistake("extract", problem)


def _row_source(source: Source, code: PythonCode | None, items: ItemFinder | None) -> _RowSource:
    """The rules, Python or product reader. Only that one is imported: the others are slow, and not in the version."""
    if not (code or source.extract.uses_reader):
        return RuleRows(source, items)
    if code:
        from scrapeledger.extract.python_rows import PythonRows

        return PythonRows(source, code)
    from scrapeledger.extract.product_rows import ProductRows

    return ProductRows(source, items)


def _allowed_values(source: Source, name: str) -> list[object]:
    kind = field_types(source.schema)[name]
    written = source.extract.expect[name]
    choices = written if isinstance(written, list) and kind != "json" else [written]
    stored_as = "integer" if kind == "money" else kind
    return [stored_constant(source, f"extract.expect.{name}", choice, name, stored_as) for choice in choices]


def _lists(value: Any) -> Iterator[list[Any]]:
    if isinstance(value, list):
        yield value
    elif isinstance(value, dict):
        for member in value.values():
            yield from _lists(member)
