"""Rows by rules: `items` finds each item, and `[extract.fields]` reads it. Compiling a rule finds its mistakes."""

import math
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from decimal import Decimal
from typing import Any, Literal

from scrapeledger.config.schema import CURRENCY, FieldType, built_in_file, load_schema
from scrapeledger.config.source import Rule, Source
from scrapeledger.errors import suggest
from scrapeledger.extract.card_pages import CardPage
from scrapeledger.extract.field_types import Notation, field_types
from scrapeledger.extract.rows import NO_CARD, SOURCE_ID, Converter, Row
from scrapeledger.formats.csv import CUT_ROW, CutRow, LongRow
from scrapeledger.formats.dates import check_format
from scrapeledger.formats.json import write_json
from scrapeledger.page import markup
from scrapeledger.page.page import Page
from scrapeledger.page.rules import Matcher, Place, flattened, is_something, keyed
from scrapeledger.products.reader import FoundValue

NOTHING_MATCHED = "no rule matched the content"

_BY_POSITION = re.compile(r"\s*@?\s*\[-?\d+\]")
_PLAIN_TYPES = frozenset({int, Decimal, bool, type(None)})
_TYPES_FOR = {
    "scale": ("integer", "decimal", "money", "timestamp"),
    "format": ("timestamp",),
    "all": ("json",),
}


class RuleRows:
    """Gives a row for each item that `items` finds, or without that for the page."""

    def __init__(self, source: Source, items: "ItemFinder | None") -> None:
        self.nothing_found = "`items` matched nothing" if items else NOTHING_MATCHED
        self._items = items
        types = field_types(source.schema).items()
        self._fields = [FieldReader(source, name, kind) for name, kind in types if name in source.extract.fields]

    def rows(self, page: Page) -> list[Row]:
        places = self._items.find(page) if self._items else [Place(page)]
        return [self._row(place) for place in places]

    def _row(self, place: Place) -> Row:
        row = Row()
        matched = False
        for field in self._fields:
            matched |= field.read(place, row)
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
        """The items of the first rule that has any. Raises ValueError if there are none and the body is at fault."""
        trouble = None
        for level in self._levels:
            try:
                if places := level.find(Place(page)):
                    return places
            except ValueError as error:
                trouble = trouble or error
        if trouble:
            raise trouble
        return []

    def outer_keys(self, page: Page) -> list[str]:
        """The content of each outermost item, by which it is known on another page."""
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
        check_finding_rule(source, key, rule)
        self._matcher = Matcher(source, key, rule)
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
        return [Place(page, outer, None, data) for data in opened(self._matcher.values(outer))]


def _table_rows(values: Iterable[Any]) -> Iterator[Any]:
    """As `flattened`, but a list that holds anything other than lists is a row of cells, and stays whole."""
    for value in values:
        if isinstance(value, list) and all(isinstance(member, list) for member in value):
            yield from _table_rows(value)
        elif value is not None:
            yield value


class _UnusableError(ValueError):
    """The rule matched, but what it matched gives no value."""

    def __init__(self, problem: str, raw: object) -> None:
        super().__init__(problem)
        self.raw = raw


class FieldReader:
    """One field's rules, which are tried in turn."""

    def __init__(self, source: Source, name: str, kind: FieldType) -> None:
        self.name = name
        self._kind = kind
        rules = keyed(f"extract.fields.{name}", source.extract.fields[name])
        self._branches = [_Branch(source, key, rule, name, kind, number) for number, (key, rule) in enumerate(rules)]
        self.reads_page = any(branch.reads_content for branch in self._branches)
        # `exists` always has an answer, so of several in a row, one that matches must come before one that doesn't.
        for branch, following in zip(self._branches, self._branches[1:], strict=False):
            if branch.rule.exists and following.rule.exists:
                branch.gives_way_to = following

    def read(self, place: Place, row: Row) -> bool:
        """Fills the field from the first rule with a usable value. Says whether any matched the page's content."""
        matched = False
        trouble = None
        for branch in self._branches:
            value = None
            if branch.reads_card and place.page.card is None:
                # A later rule might say something else than the card would have, and that is no change.
                row.mark_unreadable(self.name, NO_CARD)
                return matched
            try:
                value, raw = branch.pick(place, row)
                if value is not None:
                    matched |= branch.shows_content(value)
                    row.fill(self.name, self._kind, branch.convert, value, branch.name, raw)
                    if branch.reads_card:
                        row.card_fields[self.name] = 0
                    return matched
            except _UnusableError as error:
                matched |= branch.reads_content and not branch.rule.exists
                trouble = trouble or (str(error), error.raw)
            except ValueError as error:
                trouble = trouble or (str(error), value)
        if trouble:
            row.mark_unreadable(self.name, *trouble)
        return matched


class _Branch:
    """One rule of a field."""

    def __init__(self, source: Source, key: str, rule: Rule, field: str, kind: FieldType, number: int) -> None:
        _check_field_rule(source, key, rule, field, kind)
        self.rule = rule
        self.reads_card = rule.scope == "card"
        self.reads_content = not self.reads_card and bool(rule.selector or rule.json or rule.product)
        self.gives_way_to: _Branch | None = None
        self.name = rule.name or str(number)
        self._kind = kind
        self._locale = source.extract.locale
        self._matcher = Matcher(source, key, rule, mark_raised=kind == "money")
        self._by_folded_key = {text.casefold(): value for text, value in (rule.map or {}).items()}
        scale = None if rule.scale is None else Decimal(str(rule.scale))
        structured = bool(rule.product or rule.map or rule.value is not None)
        notation = Notation(self._locale, structured, scale, rule.format, source.extract.timezone)
        self._convert = notation.converter(field, kind)
        self.convert: Converter = self._mapped_then_converted if rule.map else self._convert
        self._plain_query = None if rule.exists or rule.all else self._matcher.plain_query

    def pick(self, place: Place, row: Row) -> tuple[Any, str | None]:
        """What the rule finds, or None, and the text that it is written as."""
        if self._plain_query:
            # The usual rule of a large feed, taken past the general machinery.
            value = self._plain_query(place.data)
            if type(value) is str:
                value = value.strip() or None
                return value, value
            if type(value) in _PLAIN_TYPES:
                return value, None
        if self.rule.exists:
            if self._exists(place):
                return True, None
            if self._a_later_one_exists(place):
                return None, None
            return False, None
        if self.rule.product:
            return self._from_product(place, row)
        value = self._chosen(self._matcher.values(self._start(place)))
        if type(value) is str and self.rule.value is None:
            return value, value
        return value, None

    def shows_content(self, value: Any) -> bool:
        """Whether the value shows that the page has content. Any page gives a false `exists`, or a `count()` of 0."""
        if self.rule.exists or (self.rule.xpath and not self.rule.json):
            return self.reads_content and bool(value)
        return self.reads_content

    def _mapped_then_converted(self, value: Any, currency: str | None) -> Any:
        if self.rule.all:
            return self._convert(list(map(self._mapped, value)), currency)
        return self._convert(self._mapped(value), currency)

    def _exists(self, place: Place) -> bool:
        if self.rule.product:
            return any(map(is_something, self._product_values(place)))
        return self._matcher.matches(self._start(place))

    def _start(self, place: Place) -> Place:
        if not self.reads_card:
            return place
        card = place.page.card
        if not isinstance(card, CardPage):
            raise ValueError(NO_CARD)
        return card.place()

    def _a_later_one_exists(self, place: Place) -> bool:
        later = self.gives_way_to
        return later is not None and (later._exists(place) or later._a_later_one_exists(place))

    def _chosen(self, values: Iterable[Any]) -> Any:
        if self.rule.all:
            return [value for value in flattened(values) if value != ""] or None
        for value in values:
            if isinstance(value, list) and self._kind != "json":
                value = _only_member(value)
            if type(value) is str:
                value = value.strip()
            if value is not None and value != "":
                return value
        return None

    def _mapped(self, value: Any) -> Any:
        text = value if isinstance(value, str) else write_json(value)
        mapped = (self.rule.map or {}).get(text, self._by_folded_key.get(text.casefold()))
        if mapped is None:
            raise ValueError("not in the rule's `map`")
        return mapped

    def _from_product(self, place: Place, row: Row) -> tuple[Any, str | None]:
        value = self._chosen(self._product_values(place))
        if value is None:
            return None, None
        theirs = self._found(place, CURRENCY).value
        ours = row.values.get(CURRENCY)
        if self._kind == "money" and ours and theirs and ours != theirs:
            raise _UnusableError(f"the page gives it in {theirs}, and the row's currency is {ours}", value)
        return value, self._found(place, self.rule.product).raw

    def _product_values(self, place: Place) -> Iterable[Any]:
        found = self._found(place, self.rule.product)
        if found.problem:
            raise _UnusableError(found.problem, found.raw)
        return self._matcher.searched([] if found.value is None else [found.value])

    def _found(self, place: Place, name: str | None) -> FoundValue:
        # Imported late, since most rules never need the product reader.
        from scrapeledger.extract.product_rows import product_at

        return product_at(self._matcher.start(place), self._locale).get(name or "", FoundValue(None, ""))


def _only_member(values: list[Any]) -> Any:
    members = list(flattened(values))
    if any(member != members[0] for member in members):
        raise _UnusableError("several values; end the rule with `| [0]` for the first", write_json(members[:10]))
    return members[0] if members else None


def _check_field_rule(source: Source, key: str, rule: Rule, field: str, kind: FieldType) -> None:
    """Raises UsageError for an option that does not suit the field."""
    for option, kinds in _TYPES_FOR.items():
        if getattr(rule, option) and kind not in kinds:
            problem = f"is for {' or '.join(kinds)} fields, and {field} is {kind}. Remove it, or use another field"
            raise source.mistake(f"{key}.{option}", problem)
    if rule.exists and (rule.all or (kind != "boolean" and not rule.map)):
        raise source.mistake(f"{key}.exists", "gives one true or false, so it needs a boolean field or a `map`")
    if rule.scale is not None and not (rule.scale and math.isfinite(rule.scale)):
        raise source.mistake(f"{key}.scale", "must be a number other than 0")
    if rule.format:
        try:
            check_format(rule.format)
        except ValueError as error:
            raise source.mistake(f"{key}.format", str(error)) from None
    if rule.product:
        known = [SOURCE_ID, *load_schema(built_in_file()).fields]
        if rule.product not in known:
            problem = f"the product reader has no field {rule.product!r}. {suggest(rule.product, known)}"
            raise source.mistake(f"{key}.product", problem)
    _check_constants(source, key, rule, field, kind)


def check_finding_rule(source: Source, key: str, rule: Rule) -> None:
    """Raises UsageError unless the rule only finds things, as those of `items` and the verdicts do."""
    for option in ("product", "value", "map", "scale", "format"):
        if getattr(rule, option) is not None:
            raise source.mistake(f"{key}.{option}", "only a field's rule can have this. Use `css`, `json` or `header`")
    if rule.url and not rule.regex:
        raise source.mistake(key, "`url` alone matches every page. Add a `regex`")


def stored_constant(
    source: Source, key: str, value: object, field: str, kind: FieldType, pattern: str | None = None
) -> object:
    """A value from the source file, as the field would store it."""
    notation = Notation(source.extract.locale, structured=True, format=pattern, timezone=source.extract.timezone)
    try:
        return notation.converter(field, kind)(value, None)
    except ValueError as error:
        raise source.mistake(key, f"{value!r} does not suit the {kind} field {field}: {error}") from None


def _check_constants(source: Source, key: str, rule: Rule, field: str, kind: FieldType) -> None:
    # How many decimals money may have depends on each row's currency.
    kind = "decimal" if kind == "money" else kind
    for text, value in (rule.map or {}).items():
        stored_constant(source, f"{key}.map.{text}", value, field, kind, rule.format)
    if rule.value is not None and not (rule.map or rule.regex):
        stored_constant(source, f"{key}.value", rule.value, field, kind, rule.format)
