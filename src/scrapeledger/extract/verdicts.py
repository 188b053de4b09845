"""What a page comes to: items, gone, empty or failed. Without evidence of one of the first three, it has failed."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import compress, count, repeat
from typing import Any, NamedTuple, Protocol
from urllib.parse import urlsplit

from scrapeledger.archive.model import ASK_LATER_STATUSES, GONE_STATUSES, NO_CARDS, Capture, PageCards, Role, Route
from scrapeledger.batch.columns import GONE, ITEMLESS, MOVED
from scrapeledger.config.schema import BUILT_IN
from scrapeledger.config.source import Rules, Source
from scrapeledger.extract.broken_pages import BrokenPages, quoting_the_page
from scrapeledger.extract.card_pages import CutCard, cut_cards
from scrapeledger.extract.card_rows import CardRows
from scrapeledger.extract.field_types import field_types
from scrapeledger.extract.python_files import PythonCode
from scrapeledger.extract.rows import SOURCE_ID, PageReading, Row, Rows, as_note, failed_page
from scrapeledger.extract.rule_fields import stored_constant
from scrapeledger.extract.rule_rows import ItemFinder, RuleRows, check_finding_rule, is_blank
from scrapeledger.formats.csv import CsvRow, is_total, may_have_total
from scrapeledger.formats.json import write_json
from scrapeledger.formats.text import check_encoding, is_markup
from scrapeledger.page.api_errors import message_of
from scrapeledger.page.block_pages import block_sign, says_not_found
from scrapeledger.page.links import leads_up
from scrapeledger.page.numbers import check_locale
from scrapeledger.page.page import Page, PageLimitError
from scrapeledger.page.rules import Matcher, Place, keyed

_PARTIAL_CONTENT = 206
_GONE_RULE = "the `gone` rule matched"
_SITEMAP_ADVICE = "If it is meant to be empty, leave it out with fetch.deny, or add an `empty` rule to [extract]"


class Arrival(NamedTuple):
    """How a crawl came to a page, which has a say in its verdict."""

    role: Role
    gave_links: bool = False
    cards: PageCards = NO_CARDS
    ends_count: bool = False
    route: Route = Route()
    led_back: bool = False
    """It redirected to a home page, to a page above it, or to a list page that the crawl had read."""
    is_from_elsewhere: bool = False
    """It is in another tool's archive."""

    @classmethod
    def of(cls, capture: Capture, role: Role) -> "Arrival":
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
    """An extractor, compiled. Making one raises UsageError for a mistake in the source file."""

    def __init__(self, source: Source, code: PythonCode | None) -> None:
        _check_settings(source)
        settings = source.extract
        self._limits, self._encoding = source.limits, settings.encoding
        self._whole_crawls = source.whole_crawls
        self._items = ItemFinder(source) if settings.items else None
        self._row_source = _row_source(source, code, self._items)
        self._cards = ItemFinder(source, "card")
        self._card_rows = CardRows(source, self._row_source.rows) if settings.card else None
        self._blocked = _VerdictRules(source, "blocked", settings.blocked)
        self._gone = _VerdictRules(source, "gone", settings.gone)
        self._empty = _VerdictRules(source, "empty", settings.empty)
        self._broken = BrokenPages(source)
        self._required = (SOURCE_ID, *settings.required)
        self._expected = {name: _allowed_values(source, name) for name in settings.expect}

    def read(self, page: Page, how: Arrival) -> PageReading:
        """The page's verdict and rows. An error fails the page."""
        page.limits, page.encoding, page.vouched = self._limits, self._encoding, how.route.vouched
        try:
            reading = self._verdict(page, how)
            self._add_marks(reading, page, how)
        except MemoryError:
            raise
        except Exception as error:
            is_expected = isinstance(error, PageLimitError | ValueError)
            reading = failed_page(how.role, str(error) if is_expected else f"{type(error).__name__}: {error}")
        if how.cards.may_be_list and not reading.rows.has_item:
            return PageReading()
        reading.note = page.note
        return quoting_the_page(reading, page)

    def cards_on(self, page: Page) -> list[CutCard]:
        """The cards on a page that may be a list."""
        page.limits, page.encoding = self._limits, self._encoding
        with suppress(PageLimitError, ValueError):
            if 200 <= page.status < 300 and not self._blocked.holds(page):
                return cut_cards(page, self._cards.find(page))
        return []

    def item_keys(self, page: Page) -> list[str]:
        """The keys on a list page, by which a crawl sees where a count ends.

        Rows that fail count too, since they show that the list goes on. One with no key is known by its values.
        """
        rows = self.read(page, Arrival(Role.LIST)).rows
        keys = []
        for at, (key, reason) in enumerate(zip(rows.keys, rows.reasons, strict=True)):
            if is_blank(reason):
                continue
            if key is not None:
                keys.append(key)
            elif rows[at].values:
                keys.append(rows[at].content)
        return keys

    def _verdict(self, page: Page, how: Arrival) -> PageReading:
        """The table of verdicts in `docs/extracting.md`, in its order.

        A page that was asked for only from memory gives no item, and any plain answer will do for it.
        """
        role, status, from_memory = how.role, page.status, how.route.recheck
        if self._blocked.holds(page):
            return failed_page(role, "the `blocked` rule matched")
        if how.ends_count:
            return PageReading()
        if status in GONE_STATUSES and role is Role.ITEM:
            return _gone_page(f"status {status}")
        if not 200 <= status < 300 or status == _PARTIAL_CONTENT:
            is_answer = (from_memory and status not in ASK_LATER_STATUSES) or (
                how.is_also_item and status in GONE_STATUSES
            )
            return PageReading() if is_answer else failed_page(role, f"status {status}")
        is_gone = self._gone.holds(page)
        if from_memory and (is_gone or not block_sign(page) or says_not_found(page)):
            return PageReading()
        if is_gone:
            return _gone_page(_GONE_RULE) if role is Role.ITEM else failed_page(role, _GONE_RULE)

        api_error = self._broken.api_error(page, role)
        try:
            rows = self._checked_rows(page, how.cards) if how.gives_rows or from_memory else Rows()
        except ValueError:
            if not (api_error or self._empty.holds(page)):
                raise
            rows = Rows()
        breakage = api_error or self._broken.block_page(page, rows, how.gave_links)
        if breakage and not self._empty.holds(page):
            # The keys in an API's partial data let a count go on.
            keyed_rows = [Row(row.values).reject(breakage) for row in rows if api_error and SOURCE_ID in row.values]
            return PageReading(Rows.of(keyed_rows), as_note(breakage)) if keyed_rows else failed_page(role, breakage)
        if from_memory or (breakage and not api_error):
            return PageReading()
        if rows.has_item:
            return self._broken.with_cut_rows(page, role, PageReading(rows))
        if self._empty.holds(page):
            return PageReading()
        if not how.gives_rows:
            return self._without_links(page, how)
        return self._broken.with_cut_rows(page, role, self._without_items(page, how, rows))

    def _without_links(self, page: Page, how: Arrival) -> PageReading:
        """The last lines of the table, for a page that is meant to give links only."""
        if how.gave_links:
            return PageReading()
        is_itemless = not message_of(page)
        if is_itemless and how.is_also_item:
            return PageReading(itemless=True)  # A product need have no variants.
        advice = f". {_SITEMAP_ADVICE}" if is_itemless and how.role is Role.SITEMAP else ""
        return failed_page(how.role, f"it gave no link{advice}", itemless=is_itemless)

    def _without_items(self, page: Page, how: Arrival, rows: Rows) -> PageReading:
        """The last lines of the table, for a page that is meant to give items."""
        is_list = how.role is Role.LIST
        reason = (rows[0].reason if rows else None) or self._row_source.nothing_found
        if feed := _csv_rows(page):
            reason = as_note(f"{reason} (the feed's header was read as {list(feed[0])})")
        elif page.body and not page.text:
            reason = as_note(f"{reason} (it is a file such as a PDF or an image, not a page)")
        if not all(map(is_blank, rows.reasons)) or (rows and self._items):
            # With the keys of the failed rows and the way onward, nothing is missing from the list.
            accounted_for = is_list and how.gave_links and None not in rows.keys
            return PageReading(rows, None if accounted_for else reason)
        if self._list_is_empty(page, how.role):
            return PageReading()
        if not is_list:
            return PageReading(rows or Rows.of([Row().reject(reason)]), reason)
        # Another tool's archive does not say which links were followed, so any link to the site stands for them.
        if how.gave_links or (how.is_from_elsewhere and self._whole_crawls and _links_to_its_site(page)):
            return PageReading(itemless=True)
        return failed_page(how.role, reason, itemless=not message_of(page))

    def _add_marks(self, reading: PageReading, page: Page, how: Arrival) -> None:
        """Add the rows that tell the store of a page that has moved, and of a list page with nothing of its own."""
        route = how.route
        if route.moved and how.gives_rows and page.status not in GONE_STATUSES:
            reading.rows.append(Row(outcome=MOVED))
        is_list = how.role in (Role.LIST, Role.LINKS) and not (route.recheck or how.ends_count)
        if not is_list or (reading.failure and not reading.itemless):
            return
        # A page that always redirects may hold the whole list, so it keeps its other rows.
        if (how.led_back or reading.itemless or route.menu_only) and (
            reading.rows.has_item or not self._empty.holds(page)
        ):
            reading.rows.append(
                Row().reject(f"it redirects to {page.url}" if how.led_back else "it gave no item", ITEMLESS)
            )

    def _list_is_empty(self, page: Page, role: Role) -> bool:
        if self._items:
            return self._items.list_is_empty(page)
        return role is Role.LIST and _holds_only_empty_lists(page) and self._reads_an_empty_list(page)

    def _reads_an_empty_list(self, page: Page) -> bool:
        """No rule names the list, and an error may hold one too. The extractor's own is one whose members it reads."""
        filled = write_json(page.json()).replace("[]", "[{}]").encode(errors="replace")
        try:
            rows = self._row_source.rows(Page(page.url, page.status, page.headers.items(), filled))
        except ValueError:
            return True
        return not all(map(is_blank, rows.reasons))

    def _checked_rows(self, page: Page, cards: PageCards) -> Rows:
        rows = self._card_rows.rows(page, cards) if self._card_rows else self._row_source.rows(page)
        if may_have_total(rows.keys) and (feed := _csv_rows(page)):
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


class _VerdictRules:
    """The `blocked`, `gone` or `empty` rules."""

    def __init__(self, source: Source, name: str, rules: Rules) -> None:
        self._matchers = []
        for key, rule in keyed(f"extract.{name}", rules):
            check_finding_rule(source, key, rule)
            self._matchers.append(Matcher(source, key, rule))

    def holds(self, page: Page) -> bool:
        for matcher in self._matchers:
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
    """Imports only the one in use: the others are slow to load, and are no part of this version."""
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


def _csv_rows(page: Page) -> list[CsvRow]:
    with suppress(ValueError):
        data = page.json()
        if isinstance(data, list) and data and isinstance(data[0], CsvRow):
            return data
    return []


def _holds_only_empty_lists(page: Page) -> bool:
    try:
        lists = list(_lists(page.json()))
    except ValueError:
        return False
    return bool(lists) and not any(lists)


def _lists(value: Any) -> Iterator[list[Any]]:
    if isinstance(value, list):
        yield value
    elif isinstance(value, dict):
        for member in value.values():
            yield from _lists(member)
