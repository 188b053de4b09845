"""Reading one field by its rules, for many items at once. The rules are checked when they are compiled."""

import html
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from decimal import Decimal
from functools import partial
from itertools import chain, compress
from types import NoneType
from typing import TYPE_CHECKING, Any, NamedTuple

from scrapeledger.config.schema import CURRENCY, FieldType, built_in_file, load_schema
from scrapeledger.config.source import Rule, Source
from scrapeledger.errors import suggest
from scrapeledger.extract.card_pages import CardPage
from scrapeledger.extract.field_types import ValueFormat
from scrapeledger.extract.rows import (
    KEEPS_RAW,
    NO_CARD,
    NO_CURRENCY,
    SOURCE_ID,
    Row,
    Rows,
    as_note,
    as_notes,
    currency_conflict,
    quoting,
)
from scrapeledger.formats.dates import check_format, read_time
from scrapeledger.formats.json import write_json
from scrapeledger.page.page import Page
from scrapeledger.page.rules import Matcher, Place, Places, flattened, is_something, keyed

if TYPE_CHECKING:
    from scrapeledger.products.values import FoundValue

_TYPES_FOR = {
    "scale": ("integer", "decimal", "money", "timestamp"),
    "format": ("timestamp",),
    "all": ("json",),
    "unescape": ("text",),
}
_SCALARS = frozenset({str, int, Decimal, bool})
_MOST_CACHED = 50_000
_LONGEST_CACHED = 100
_UNREADABLE_CURRENCY = "?"


@dataclass(slots=True)
class _Unreadable:
    """A cell for a value that the page may have, but that the rule could not read."""

    reason: str
    raw: object = None
    """What the page gave."""
    shows_content: bool = False

    @classmethod
    def of(cls, error: ValueError) -> "_Unreadable":
        if isinstance(error, _UnusableError):
            return cls(str(error), error.raw, shows_content=True)
        return cls(str(error))


class _Column(NamedTuple):
    """What one rule gives for some of the items."""

    positions: Sequence[int]
    """The positions of the items that have a value."""
    values: list[Any]
    types: set[type]
    """The types of the values. Most columns have just one, and can be handled as a whole."""
    problems: dict[int, _Unreadable]
    """By position."""

    @classmethod
    def of(cls, positions: Sequence[int], cells: list[Any], types: set[type] | None = None) -> "_Column":
        """Build one from cells that are each a value, None or `_Unreadable`. Pass their `types` if known."""
        types = types or set(map(type, cells))
        problems = {}
        if _Unreadable in types:
            problems = {at: cell for at, cell in zip(positions, cells, strict=True) if type(cell) is _Unreadable}
        if problems or NoneType in types:
            is_value = [cell is not None and type(cell) is not _Unreadable for cell in cells]
            positions = list(compress(positions, is_value))
            cells = list(compress(cells, is_value))
        return cls(positions, cells, types - {NoneType, _Unreadable}, problems)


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
        # `exists` always gives a value, so a rule that would give false first checks the `exists` rules after it.
        for branch, following in zip(self._branches, self._branches[1:], strict=False):
            if branch.rule.exists and following.rule.exists:
                branch.next_exists_rule = following

    def fill(self, places: Places, rows: Rows) -> Iterable[int]:
        """Fills the field in each place's row from the first rule with a usable value there.

        Gives the positions at which any rule matched the page's content.
        """
        matched = []
        problems: dict[int, _Unreadable] = {}
        currencies = self._currencies(rows)
        waiting: Sequence[int] = range(len(rows))
        for branch in self._branches:
            if branch.reads_card and places.page.card is None:
                # A later rule might give another value than the card would have, which would be a false change.
                problems |= dict.fromkeys(waiting, _Unreadable(NO_CARD))
                break
            current, unclear = branch.in_its_period(places, waiting)
            if unclear:
                # A later rule would give the regular price, while a sale may be on.
                problems |= unclear
                waiting = [at for at in waiting if at not in unclear]
            if not current:
                continue
            found = branch.pick(places, current, currencies)
            typed = branch.typed(found, _at(currencies, found.positions))
            matched.append(branch.showing_content(found))
            problems = found.problems | typed.problems | problems
            if typed.values:
                self._put(rows, branch, typed)
                texts = branch.raw_texts(places, found)
                if texts:
                    rows.put(rows.raw, self.name, typed.positions, _without_problems(texts, found, typed))
            if len(typed.values) == len(waiting) or branch is self._branches[-1]:
                break
            waiting = sorted(set(waiting).difference(typed.positions))
        self._mark_unreadable(rows, problems)
        return chain.from_iterable(matched)

    def read(self, place: Place, row: Row) -> bool:
        """As `fill`, for one row."""
        rows = Rows(1)
        if self._kind == "money":
            rows.values[CURRENCY] = [row.values.get(CURRENCY)]
            rows.errors[CURRENCY] = [row.errors.get(CURRENCY)]
        matched = self.fill(Places([place]), rows)
        rows.copy_to(row, 0)
        return 0 in matched

    def _currencies(self, rows: Rows) -> list[str | None]:
        """Each row's currency, if this field is money."""
        if self._kind != "money":
            return [None] * len(rows)
        currencies = rows.column(rows.values, CURRENCY)
        if CURRENCY not in rows.errors:
            return currencies
        pairs = zip(currencies, rows.errors[CURRENCY], strict=True)
        return [_UNREADABLE_CURRENCY if error else code for code, error in pairs]

    def _put(self, rows: Rows, branch: "_Branch", typed: _Column) -> None:
        rows.put(rows.values, self.name, typed.positions, typed.values)
        rows.put(rows.branches, self.name, typed.positions, [branch.name] * len(typed.values))
        if branch.reads_card:
            rows.put(rows.card_fields, self.name, typed.positions, [0] * len(typed.values))

    def _mark_unreadable(self, rows: Rows, problems: dict[int, _Unreadable]) -> None:
        for at, problem in problems.items():
            if rows.column(rows.values, self.name)[at] is None:
                rows.column(rows.errors, self.name)[at] = quoting(problem.raw, problem.reason)
                if isinstance(problem.raw, str):
                    rows.column(rows.raw, self.name)[at] = as_note(problem.raw)


def _at(column: list[Any], positions: Sequence[int]) -> list[Any]:
    """The cells at these positions, which are in order."""
    if len(positions) == len(column):
        return column
    return [column[at] for at in positions]


def _without_problems(cells: list[Any], found: _Column, typed: _Column) -> list[Any]:
    """`cells` has one for each found value. Keep those whose value could be converted."""
    if not typed.problems:
        return cells
    return [cell for at, cell in zip(found.positions, cells, strict=True) if at not in typed.problems]


class _ConversionCache:
    """A cache of one rule's converted values. Prices and the like repeat, so each is converted only once."""

    def __init__(self, typed: Callable[[Any, str | None], Any]) -> None:
        self._typed = typed
        self._caches: defaultdict[object, dict[object, Any]] = defaultdict(dict)

    def typed(self, found: _Column, currencies: list[str | None]) -> _Column:
        """The column in the field's type. Its values are all of `_SCALARS`."""
        if sum(map(len, self._caches.values())) > _MOST_CACHED:
            self._caches.clear()
        cache, keys = self._keys(found, currencies)
        cells = list(map(cache.get, keys))
        types = set(map(type, cells))
        if NoneType not in types:
            return _Column.of(found.positions, cells, types)
        for at in [at for at, cell in enumerate(cells) if cell is None]:
            cell = cache.get(keys[at])
            if cell is None:
                value = found.values[at]
                cell = self._typed(value, currencies[at])
                if type(value) is not str or len(value) <= _LONGEST_CACHED:
                    cache[keys[at]] = cell
            cells[at] = cell
        return _Column.of(found.positions, cells)

    def _keys(self, found: _Column, currencies: list[str | None]) -> tuple[dict[object, Any], list[Any]]:
        """The cache for these values, and their keys in it. To Python, 1, 1.0, 1.00 and True would be one key."""
        if len(found.types) > 1 or currencies.count(currencies[0]) < len(currencies):
            return self._caches[None], list(zip(map(repr, found.values), currencies, strict=True))
        (only,) = found.types
        cache = self._caches[only, currencies[0]]
        if only is Decimal:
            return cache, list(map(str, found.values))
        return cache, found.values


class _Branch:
    """One rule of a field."""

    def __init__(self, source: Source, key: str, rule: Rule, field: str, kind: FieldType, number: int) -> None:
        _check_field_rule(source, key, rule, field, kind)
        self.rule = rule
        self.reads_card = rule.scope == "card"
        self.reads_content = not self.reads_card and bool(rule.selector or rule.json or rule.product)
        self.next_exists_rule: _Branch | None = None
        self.name = rule.name or str(number)
        self._kind = kind
        self._locale = source.extract.locale
        self._matcher = Matcher(source, key, rule, mark_raised=kind == "money")
        self._period = Matcher(source, f"{key}.during", rule.during) if rule.during else None
        self._timezone = source.extract.timezone
        self._by_folded_key = {text.casefold(): value for text, value in (rule.map or {}).items()}
        scale = None if rule.scale is None else Decimal(str(rule.scale))
        structured = bool(rule.product or rule.map or rule.value is not None)
        value_format = ValueFormat(self._locale, structured, scale, rule.format, source.extract.timezone)
        self._convert = value_format.converter(field, kind)
        self._is_typed = partial(value_format.leaves_alone, field, kind)
        self._takes_text = kind == "text" and field != CURRENCY and not rule.map
        self._cache = _ConversionCache(self._typed)

    def in_its_period(self, places: Places, positions: Sequence[int]) -> tuple[Sequence[int], dict[int, _Unreadable]]:
        """The positions at which the rule's `during` holds, and those at which it is unreadable."""
        if self._period is None:
            return positions, {}
        current, unclear = [], {}
        for at in positions:
            try:
                period = next(filter(None, flattened(self._period.values(places[at]))), None)
                if period is None or _is_during(places.page, str(period), self._timezone):
                    current.append(at)
            except ValueError as error:
                unclear[at] = _Unreadable(f"its `during` is unreadable: {error}")
        return current, unclear

    def pick(self, places: Places, positions: Sequence[int], currencies: list[str | None]) -> _Column:
        """What the rule finds at these positions."""
        rule = self.rule
        if not (rule.exists or rule.product):
            is_same_for_all = rule.scope in ("page", "card") or not (rule.selector or rule.json)
            if is_same_for_all:
                return _Column.of(positions, [self._pick_at(places[positions[0]], None)] * len(positions))
            cells = None if rule.all else self._matcher.column(places)
            if cells is not None:
                return self._chosen_in(positions, _at(cells, positions))
        return _Column.of(positions, [self._pick_at(places[at], currencies[at]) for at in positions])

    def showing_content(self, found: _Column) -> Iterable[int]:
        """The positions at which it matched real content. Any page gives a false `exists`, or a `count()` of 0."""
        if not self.reads_content:
            return ()
        if self.rule.exists:
            return compress(found.positions, found.values)
        unusable = [at for at, problem in found.problems.items() if problem.shows_content]
        if self.rule.xpath and not self.rule.json:
            return chain(compress(found.positions, found.values), unusable)
        return chain(found.positions, unusable)

    def typed(self, found: _Column, currencies: list[str | None]) -> _Column:
        """The values in the field's type."""
        if not found.values or (
            not (self.rule.map or self.rule.unescape) and self._is_typed(found.values, found.types)
        ):
            return _Column(found.positions, found.values, found.types, {})
        if self._takes_text or not found.types <= _SCALARS:
            return _Column.of(found.positions, list(map(self._typed, found.values, currencies)))
        return self._cache.typed(found, currencies)

    def raw_texts(self, places: Places, found: _Column) -> list[Any]:
        """The visible text that each value was read from, or None. The list is empty if none is to be kept."""
        if self._kind not in KEEPS_RAW:
            return []
        if self.rule.product and not self.rule.exists:
            texts = [self._found(places[at], self.rule.product).raw for at in found.positions]
            return [text and as_note(text) for text in texts]
        if self.rule.value is not None or str not in found.types:
            return []
        if found.types == {str}:
            return as_notes(found.values)
        return [as_note(value) if type(value) is str else None for value in found.values]

    def _pick_at(self, place: Place, currency: str | None) -> Any:
        try:
            if self.rule.exists:
                if self._exists(place):
                    return True
                return None if self._a_later_one_exists(place) else False
            if self.rule.product:
                return self._from_product(place, currency)
            return self._chosen(self._matcher.values(self._start(place)))
        except ValueError as error:
            return _Unreadable.of(error)

    def _chosen_in(self, positions: Sequence[int], cells: list[Any]) -> _Column:
        """`_chosen` of each JSON value."""
        types = set(map(type, cells))
        if types == {str}:
            cells = list(map(str.strip, cells))
            if all(cells):
                return _Column.of(positions, cells, types)
        if types <= _SCALARS | {NoneType}:
            if str not in types:
                return _Column.of(positions, cells, types)
            return _Column.of(positions, [(cell.strip() or None) if type(cell) is str else cell for cell in cells])
        chosen = []
        for cell in cells:
            try:
                chosen.append(self._chosen([cell]))
            except ValueError as error:
                chosen.append(_Unreadable.of(error))
        return _Column.of(positions, chosen)

    def _typed(self, value: Any, currency: str | None) -> Any:
        if currency == _UNREADABLE_CURRENCY:
            return _Unreadable(NO_CURRENCY, value)
        if self.rule.unescape and isinstance(value, str):
            value = html.unescape(value)
        try:
            if not self.rule.map:
                return self._convert(value, currency)
            if self.rule.all:
                return self._convert(list(map(self._mapped, value)), currency)
            return self._convert(self._mapped(value), currency)
        except ValueError as error:
            return _Unreadable(str(error), value)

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
        later = self.next_exists_rule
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

    def _from_product(self, place: Place, ours: str | None) -> Any:
        value = self._chosen(self._product_values(place))
        conflict = currency_conflict(ours, self._found(place, CURRENCY).value)
        if conflict and value is not None and ours != _UNREADABLE_CURRENCY:
            raise _UnusableError(conflict, value)
        return value

    def _product_values(self, place: Place) -> Iterable[Any]:
        found = self._found(place, self.rule.product)
        if found.problem:
            raise _UnusableError(found.problem, found.raw)
        return self._matcher.searched([] if found.value is None else [found.value])

    def _found(self, place: Place, name: str | None) -> "FoundValue":
        # Imported late, since most rules never need the product reader.
        from scrapeledger.products.reader import product_at
        from scrapeledger.products.values import FoundValue

        return product_at(self._matcher.start(place), self._locale).get(name or "", FoundValue(None, ""))


def _is_during(page: Page, period: str, timezone: str | None) -> bool:
    """Whether the page was captured in a period, START/END. The whole last minute or day is included."""
    first, slash, last = (part.strip() for part in period.partition("/"))
    if not slash:
        raise ValueError("not two times with a / between them")
    start, end = (read_time(text, None, None, timezone) for text in (first, last))
    return start <= page.fetched_at < end + (timedelta(minutes=1) if ":" in last else timedelta(days=1))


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


def stored_constant(
    source: Source, key: str, value: object, field: str, kind: FieldType, pattern: str | None = None
) -> object:
    """A value from the source file, as the field would store it."""
    value_format = ValueFormat(source.extract.locale, structured=True, format=pattern, timezone=source.extract.timezone)
    try:
        return value_format.converter(field, kind)(value, None)
    except ValueError as error:
        raise source.mistake(key, f"{value!r} does not suit the {kind} field {field}: {error}") from None


def _check_constants(source: Source, key: str, rule: Rule, field: str, kind: FieldType) -> None:
    # How many decimals money may have depends on each row's currency.
    kind = "decimal" if kind == "money" else kind
    for text, value in (rule.map or {}).items():
        stored_constant(source, f"{key}.map.{text}", value, field, kind, rule.format)
    if rule.value is not None and not (rule.map or rule.regex):
        stored_constant(source, f"{key}.value", rule.value, field, kind, rule.format)
