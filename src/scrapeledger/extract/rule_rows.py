"""Reading rows by rules: `items` finds each item, and `[extract.fields]` reads one field at a time for all."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import repeat
from typing import Any, Literal

from scrapeledger.config.source import Rule, Source
from scrapeledger.extract.field_types import field_types
from scrapeledger.extract.rows import Row, Rows
from scrapeledger.extract.rule_fields import FieldReader
from scrapeledger.formats.csv import CUT_ROW, CutRow, LongRow
from scrapeledger.page import markup
from scrapeledger.page.page import Page
from scrapeledger.page.rules import Matcher, Place, Places, flattened, keyed

NOTHING_MATCHED = "no rule matched the content"

_BY_POSITION = re.compile(r"\s*@?\s*\[-?\d+\]")
_ITEMS_AT_ONCE = 1000
"""Few enough to stay in the processor's cache from one field to the next."""


class RuleRows:
    """Gives a row for each item that `items` finds, or without that for the page."""

    def __init__(self, source: Source, items: "ItemFinder | None") -> None:
        self.nothing_found = "`items` matched nothing" if items else NOTHING_MATCHED
        self._items = items
        types = field_types(source.schema).items()
        self._fields = [FieldReader(source, name, kind) for name, kind in types if name in source.extract.fields]

    def rows(self, page: Page) -> Rows:
        places = self._items.find(page) if self._items else [Place(page)]
        starts = range(0, len(places), _ITEMS_AT_ONCE)
        return Rows.joined([self._rows_at(Places(places[start : start + _ITEMS_AT_ONCE])) for start in starts])

    def _rows_at(self, places: Places) -> Rows:
        rows = Rows(len(places))
        unmatched = set(range(len(places)))
        for field in self._fields:
            matched = field.fill(places, rows)
            if unmatched:
                unmatched.difference_update(matched)
        misshapen = {at for at, place in enumerate(places) if type(place.own_data) in (CutRow, LongRow)}
        for at in unmatched | misshapen:
            rows.replace(at, self._judged(rows[at], places[at], matched=at not in unmatched))
        return rows

    def _judged(self, row: Row, place: Place, *, matched: bool) -> Row:
        if isinstance(place.own_data, CutRow):
            return row.reject(CUT_ROW)
        if not matched and row.card_fields:
            # The card shows that the item is there, but the page may be a block page.
            for field in self._fields:
                if field.reads_page and field.name not in row.card_fields:
                    row.withdraw(field.name, NOTHING_MATCHED)
        elif not matched:
            return row.reject(": ".join([NOTHING_MATCHED, *list(row.errors.values())[:1]]))
        if isinstance(place.own_data, LongRow):
            return row.reject("the CSV row has more cells than the header; a value may lack its quotes")
        return row


class ItemFinder:
    """The `items` rules, which say where on a page each item is, or the `card` rules, which work alike."""

    def __init__(self, source: Source, setting: Literal["items", "card"] = "items") -> None:
        rules = keyed(f"extract.{setting}", getattr(source.extract, setting))
        self._levels = [_Level(source, key, rule) for key, rule in rules]

    def find(self, page: Page) -> list[Place]:
        """The items of the first rule that finds any. Raises ValueError if none does and the body is unreadable."""
        first_error = None
        for level in self._levels:
            try:
                if places := level.find(Place(page)):
                    return places
            except ValueError as error:
                first_error = first_error or error
        if first_error:
            raise first_error
        return []

    def outer_keys(self, page: Page) -> list[str]:
        """The content of each outermost item, which identifies it across pages."""
        for level in self._levels:
            with suppress(ValueError):
                if level.find(Place(page)):
                    return level.own_keys(Place(page))
        return []

    def list_is_empty(self, page: Page) -> bool:
        """Whether a JSON list is there and empty. An absent list may be an error message."""
        return any(level.list_is_empty(Place(page)) for level in self._levels)


class _Level:
    """One `items` rule, with the `each` rule within it."""

    def __init__(self, source: Source, key: str, rule: Rule) -> None:
        self._matcher = _finding_rule(source, key, rule)
        self._gives_elements = bool(rule.selector) and not (rule.json or rule.attr or rule.regex)
        self._inner = _Level(source, f"{key}.each", rule.each) if rule.each else None
        scope = "card" if key.startswith("extract.card") else "item"
        queries = [each.json for rules in source.extract.fields.values() for each in rules if each.scope == scope]
        self._gives_lists = not rule.each and any(_BY_POSITION.match(query or "") for query in queries)

    def find(self, outer: Place) -> list[Place]:
        places = self._own(outer)
        if self._inner is None:
            return places
        return [inner for place in places for inner in self._inner.find(place)]

    def list_is_empty(self, outer: Place) -> bool:
        try:
            if places := self._own(outer):
                return self._inner is not None and all(map(self._inner.list_is_empty, places))
            return self._matcher.finds_empty_list(outer)
        except ValueError:
            return False

    def own_keys(self, outer: Place) -> list[str]:
        keys = []
        for place in self._own(outer):
            if self._gives_elements and not isinstance(place.own_data, str):
                keys.append(markup.folded_text(place.node, mark_raised=False))
            else:
                keys.append(repr(place.data))
        return keys

    def _own(self, outer: Place) -> list[Place]:
        page = outer.page
        if self._gives_elements:
            places = []
            for found in self._matcher.found(outer):
                if not markup.is_element(found):
                    text = self._matcher.value_of(found)
                    if text:
                        places.append(Place(page, outer, None, text))
                elif not (outer.parent and markup.is_same(found, outer.node)):
                    places.append(Place(page, outer, found))
            return places
        opened = _table_rows if self._gives_lists else flattened
        return list(map(Place, repeat(page), repeat(outer), repeat(None), opened(self._matcher.values(outer))))


def _table_rows(values: Iterable[Any]) -> Iterator[Any]:
    """As `flattened`, but a list that holds anything other than lists is a row of cells, and stays whole."""
    for value in values:
        if isinstance(value, list) and all(isinstance(member, list) for member in value):
            yield from _table_rows(value)
        elif value is not None:
            yield value


def is_blank(reason: str | None) -> bool:
    """Whether a row with this reason failed for holding nothing at all."""
    return reason is not None and reason.startswith(NOTHING_MATCHED)


def finding_rules(source: Source, setting: Literal["blocked", "gone", "empty", "total"]) -> list[Matcher]:
    """The compiled rules under one key of `[extract]`."""
    rules = keyed(f"extract.{setting}", getattr(source.extract, setting))
    return [_finding_rule(source, key, rule) for key, rule in rules]


def _finding_rule(source: Source, key: str, rule: Rule) -> Matcher:
    """Compile a rule that only finds things. Raises UsageError if it has an option that is meant for a field."""
    for option in ("product", "value", "map", "scale", "format"):
        if getattr(rule, option) is not None:
            raise source.mistake(f"{key}.{option}", "only a field's rule can have this. Use `css`, `json` or `header`")
    if rule.url and not rule.regex:
        raise source.mistake(key, "`url` alone matches every page. Add a `regex`")
    return Matcher(source, key, rule)
