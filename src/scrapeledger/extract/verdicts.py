"""What a page comes to: items, gone, empty or failed. Without evidence of one of the first three, it has failed."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any, Protocol

from scrapeledger.archive.model import Role
from scrapeledger.batch.columns import GONE, ITEM
from scrapeledger.config.source import Rules, Source
from scrapeledger.extract.checks import check_finding_rule, check_settings, constant
from scrapeledger.extract.field_types import field_types
from scrapeledger.extract.python_files import PythonCode
from scrapeledger.extract.rows import SOURCE_ID, PageReading, Row, as_note, failed_page
from scrapeledger.extract.rule_rows import NOTHING_MATCHED, ItemFinder, RuleRows
from scrapeledger.formats.csv import CsvRow, is_total
from scrapeledger.formats.json import write_json
from scrapeledger.page.page import Page, PageLimitError
from scrapeledger.page.rules import Matcher, Place, keyed

_GONE_STATUSES = (404, 410)
_PARTIAL_CONTENT = 206
_EMPTY_ADVICE = "If such a page is just an empty list, add an `empty` rule to [extract]"
_SITEMAP_ADVICE = "If it is meant to be empty, leave it out with fetch.deny, or add an `empty` rule to [extract]"


class RowSource(Protocol):
    nothing_found: str

    def rows(self, page: Page) -> list[Row]: ...


class PageJudge:
    """An extractor, compiled. Making one raises UsageError for a mistake in the source file."""

    def __init__(self, source: Source, code: PythonCode | None) -> None:
        check_settings(source)
        settings = source.extract
        self._limits = source.limits
        self._items = ItemFinder(source) if settings.items else None
        self._row_source = _row_source(source, code, self._items)
        self._blocked = _Verdict(source, "blocked", settings.blocked)
        self._gone = _Verdict(source, "gone", settings.gone)
        self._empty = _Verdict(source, "empty", settings.empty)
        self._required = (SOURCE_ID, *settings.required)
        self._expected = {name: _allowed_values(source, name) for name in settings.expect}

    def read(self, page: Page, role: Role, *, gave_links: bool, ends_count: bool = False) -> PageReading:
        page.limits = self._limits
        try:
            return self._judge(page, role, gave_links, ends_count)
        except (PageLimitError, ValueError) as error:
            return failed_page(role, str(error))
        except MemoryError:
            raise
        except Exception as error:
            return failed_page(role, f"{type(error).__name__}: {error}")

    def item_keys(self, page: Page) -> list[str]:
        """Rows that fail count too, since they show that the list goes on. One with no key is known by its values."""
        rows = self.read(page, Role.LIST, gave_links=False).rows
        return [str(row.values.get(SOURCE_ID, row.values)) for row in rows if row.values and not _is_blank(row)]

    def _judge(self, page: Page, role: Role, gave_links: bool, ends_count: bool) -> PageReading:
        if self._blocked.holds(page):
            return failed_page(role, "the `blocked` rule matched")
        if ends_count:
            return PageReading([])
        if page.status in _GONE_STATUSES:
            return _gone_page(role, f"status {page.status}")
        if not 200 <= page.status < 300 or page.status == _PARTIAL_CONTENT:
            return failed_page(role, f"status {page.status}")
        if self._gone.holds(page):
            return _gone_page(role, "the `gone` rule matched")
        if role in (Role.ITEM, Role.LIST):
            return self._judge_rows(page, role, gave_links)
        if gave_links or self._empty.holds(page):
            return PageReading([])
        return failed_page(role, f"it gave no link. {_SITEMAP_ADVICE if role is Role.SITEMAP else _EMPTY_ADVICE}")

    def _judge_rows(self, page: Page, role: Role, gave_links: bool) -> PageReading:
        try:
            rows = self._checked_rows(page)
        except ValueError:
            if self._empty.holds(page):
                return PageReading([])
            raise
        if any(row.outcome == ITEM for row in rows):
            return PageReading(rows)
        if self._empty.holds(page):
            return PageReading([])
        reason = (rows[0].reason if rows else None) or self._row_source.nothing_found
        if columns := _csv_columns(page):
            reason = as_note(f"{reason} (the feed's header was read as {columns})")
        if not all(map(_is_blank, rows)) or (rows and self._items):
            # With the keys of the failed rows and the way onward, nothing is missing from the list.
            accounted_for = role is Role.LIST and gave_links and all(SOURCE_ID in row.values for row in rows)
            return PageReading(rows, None if accounted_for else reason)
        if (role is Role.LIST and gave_links) or self._list_is_empty(page, role):
            return PageReading([])
        if role is Role.LIST:
            return failed_page(role, f"{reason}. {_EMPTY_ADVICE}")
        return PageReading(rows or [Row().reject(reason)], reason)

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
        return not all(map(_is_blank, rows))

    def _checked_rows(self, page: Page) -> list[Row]:
        rows = [row for row in self._row_source.rows(page) if not _is_total(row, page)]
        for row in rows:
            for name in self._required:
                if name not in row.values:
                    row.reject(f"{name} is required, and is {'unreadable' if name in row.errors else 'absent'}")
            for name, allowed in self._expected.items():
                if name in row.errors or (name in row.values and row.values[name] not in allowed):
                    row.reject(f"{name} is {row.values.get(name, 'unreadable')}, not {' or '.join(map(str, allowed))}")
        return rows


def _gone_page(role: Role, reason: str) -> PageReading:
    """A list page is never gone: its items may well be somewhere else."""
    return PageReading([Row().reject(reason, GONE)]) if role is Role.ITEM else failed_page(role, reason)


class _Verdict:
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


def _row_source(source: Source, code: PythonCode | None, items: ItemFinder | None) -> RowSource:
    if source.extract.fields:
        return RuleRows(source, items)
    if code:
        from scrapeledger.extract.python_rows import PythonRows

        return PythonRows(source, code)
    from scrapeledger.extract.product_rows import ProductRows

    return ProductRows(source)


def _allowed_values(source: Source, name: str) -> list[object]:
    kind, written = field_types(source.schema)[name], source.extract.expect[name]
    choices = written if isinstance(written, list) and kind != "json" else [written]
    stored_as = "integer" if kind == "money" else kind
    return [constant(source, f"extract.expect.{name}", choice, name, stored_as) for choice in choices]


def _is_blank(row: Row) -> bool:
    return (row.reason or "").startswith(NOTHING_MATCHED)


def _is_total(row: Row, page: Page) -> bool:
    return is_total(row.values.get(SOURCE_ID)) and bool(_csv_columns(page))


def _csv_columns(page: Page) -> list[str]:
    with suppress(ValueError):
        match page.json():
            case [CsvRow() as first, *_]:
                return list(first)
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
