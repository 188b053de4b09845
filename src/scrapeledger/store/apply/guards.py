"""The field guard: a safety check for a broken rule, which makes many items lose a value or jump at once.

A run holds a field that turns to

- null in over half of its items, and 10 or more;
- null in a fifth of them, or all, where 80% had a value;
- false or true in over half of them;
- false in nine of ten that were true, if those are 10 or more, or a third of the run;
- under half or over twice its number in most of the items that have one, and 10 or more, all in one direction.

While a field is held, that null, false or true counts as unreadable, and any other value is still recorded. After a
jump, no value of the field is trusted. The affected items are marked, so that the hold continues in a run that has only
a few of them.

A sale, an item that sells out and a change of currency are real changes. So is a boolean that turns true with a new
extractor version, since a rule that starts to match has been fixed. The guard looks only at the run and at the items
before it, so a replay decides as the first ingest did.

In a large run, the guard is not shown the rows that `working_set._is_steady` passes. A new check must be added there
too.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any, Final, Literal, NamedTuple

from scrapeledger.config.schema import CURRENCY
from scrapeledger.formats.money import different_currencies
from scrapeledger.store.apply.records import ItemRow, OpenRun, StoredItem
from scrapeledger.store.apply.rules import (
    USUAL_JUMPS,
    OtherVersions,
    count_jump,
    is_block_page,
    is_jump,
    names_other_currency,
)
from scrapeledger.store.plan import GUARD_MINIMUM, is_over_half

FEWEST = 3
"""The guard needs at least this many affected items."""
_PRICE_STEP = 1.02
"""A smaller price move may only follow an exchange rate, so it does not explain another field's change."""
_JUMP: Final = "jump"

_FindReadings = Callable[[OpenRun, StoredItem, ItemRow], OtherVersions | None]


class _Suspect(NamedTuple):
    """A field, and the value that a broken rule would turn it to."""

    field: str
    turn: bool | Literal["jump"] | None

    @property
    def turns_from(self) -> bool | None:
        """The boolean that it would turn from, or None for any value."""
        return not self.turn if isinstance(self.turn, bool) else None

    def has_marked(self, item: StoredItem) -> bool:
        """Whether the item has this hold's mark: the `turn` as text, followed for a jump by the held number."""
        return item.held.get(self.field, "").startswith(str(self.turn))


@dataclass
class _Tally:
    """Counts of a run's items, for one suspect. They leave out the rows of block pages."""

    had: int = 0
    """Those that had a value that could turn."""
    have: int = 0
    """Those that have such a value in this run."""
    moved: dict[str, str] = field(default_factory=dict)
    """Those that turned, each with its mark."""
    excuses: Counter[frozenset[str]] = field(default_factory=Counter)
    """How many of them each set of other fields explains, unless all of those fields are held."""
    rose: int = 0
    fell: int = 0
    """How many of them got dearer or cheaper, or for a jump, went up or down."""
    marked: int = 0
    """Those under an earlier hold."""
    still_marked: int = 0
    """Those of them that have turned again."""


class FieldGuard:
    """Checks one run. Call `count` with its items, then `decide`, and then `mark` on each item."""

    def __init__(self, run: OpenRun) -> None:
        self._run = run
        self._given = self._known = 0
        self._tallies = {suspect: _Tally() for suspect in _suspects(run)}
        self._by_field: dict[str, list[tuple[_Suspect, _Tally]]] = {}
        for suspect, tally in self._tallies.items():
            self._by_field.setdefault(suspect.field, []).append((suspect, tally))
        self._held: list[_Suspect] = []
        self._ended: list[_Suspect] = []

    def count(self, seen: list[tuple[StoredItem | None, list[ItemRow]]], readings: _FindReadings) -> None:
        """Add some of the run's items to the counts, each with a row for each of its sightings."""
        self._given += len(seen)
        stored, given = [], []
        for item, rows in seen:
            if item and (item.held or len(rows) > 1 or rows[0].values != item.values):
                rows = [row for row in rows if not is_block_page(self._run, item, row)]
                if not rows:
                    continue
                self._count_turns(item, rows, readings)
            if item:
                stored.append(item.values)
            given += rows
        self._known += len(stored)
        for suspect, tally in self._tallies.items():
            name, flag = suspect.field, suspect.turns_from
            if flag is None:
                tally.had += len([1 for values in stored if values[name] is not None])
            else:
                tally.had += len([1 for values in stored if values[name] is flag])
            if suspect.turn is None:
                tally.have += len({row.source_id for row in given if row.values[name] is not None})
            elif suspect.turn is False:
                tally.have += len({row.source_id for row in given if row.values[name]})

    def decide(self, count_steady: Callable[..., int]) -> bool:
        """Record the held fields in the run's outcome, and return whether any marks must change.

        `count_steady` counts the known items that it was not shown, as `WorkingSet.count_steady` does.
        """
        run, outcome = self._run, self._run.outcome
        not_shown = count_steady()
        self._given += not_shown
        self._known += not_shown
        for suspect, tally in self._tallies.items():
            if len(tally.moved) < FEWEST and not tally.marked:
                continue
            steady = count_steady(suspect.field, suspect.turns_from)
            tally.had += steady
            tally.have += steady
            is_open = not run.batch.accepted and suspect.field not in outcome.held_fields
            if is_open and (self._trips(suspect, tally) or self._goes_on(tally)):
                outcome.held_fields[suspect.field] = len(tally.moved)
                if suspect.turn == _JUMP:
                    outcome.held_jumps.append(suspect.field)
                elif suspect.turn is not None:
                    outcome.held_flips[suspect.field] = bool(suspect.turn)
                self._held.append(suspect)
            elif tally.marked:
                self._ended.append(suspect)
        return run.rules.full_field_guard and bool(self._held or self._ended)

    def mark(self, item: StoredItem) -> None:
        """Mark an item that has moved under a hold, and clear the marks of the holds that have ended."""
        for suspect in self._ended:
            if suspect.has_marked(item):
                del item.held[suspect.field]
                if suspect.turn == _JUMP and not self._run.batch.accepted:
                    count_jump(item, suspect.field)
        for suspect in self._held:
            if mark := self._tallies[suspect].moved.get(item.source_id):
                item.held[suspect.field] = mark

    def _trips(self, suspect: _Suspect, tally: _Tally) -> bool:
        moved, given = len(tally.moved), self._given
        if not self._run.rules.full_field_guard:
            return is_over_half(moved, given)
        if suspect.turn == _JUMP:
            return is_over_half(max(tally.rose, tally.fell), tally.had)
        if moved < FEWEST or self._follows_prices(suspect, tally):
            return False
        held = self._run.outcome.held_fields.keys()
        unexplained = sum(items for fields, items in tally.excuses.items() if fields <= held)
        is_small = self._known < GUARD_MINIMUM
        if suspect.turn is None:
            nearly_all_had = tally.had * 5 >= self._known * 4
            in_a_fifth = not is_small and unexplained >= FEWEST and unexplained * 5 >= given
            return is_over_half(moved, given) or (nearly_all_had and (in_a_fifth or not tally.have))
        if not is_small and unexplained * 2 > given:
            return True
        if suspect.turn:
            return False
        # A button that is renamed is gone from every item, however few were in stock.
        hardly_any_left = tally.have * 9 <= moved
        are_many = moved >= GUARD_MINIMUM or moved * 3 >= given
        return is_over_half(moved, given) or (hardly_any_left and are_many)

    def _follows_prices(self, suspect: _Suspect, tally: _Tally) -> bool:
        """Whether a sale explains it: a list price or badge goes when prices rise, and a sale flag flips with them."""
        if suspect.field in ("in_stock", CURRENCY) or [suspect.field] == self._run.title_fields:
            return False
        repriced = tally.rose if suspect.turn is None else max(tally.rose, tally.fell)
        return repriced * 3 > len(tally.moved) * 2

    def _goes_on(self, tally: _Tally) -> bool:
        """Whether an earlier hold continues. It ends when most items recover, or a complete run shows few had it."""
        are_rare = self._run.batch.run.complete and len(tally.moved) * 10 < tally.had
        return self._run.rules.full_field_guard and tally.still_marked * 2 > tally.marked and not are_rare

    def _count_turns(self, item: StoredItem, rows: list[ItemRow], readings: _FindReadings) -> None:
        """An item that the run sees several times has turned only if each sighting says so."""
        first = rows[0].values
        for name, old in item.values.items():
            if first[name] == old and name not in item.held:
                continue
            for suspect, tally in self._by_field.get(name, ()):
                has_turned = self._has_turned(suspect, item, rows[0], readings) and all(
                    self._has_turned(suspect, item, row, readings) for row in rows[1:]
                )
                if item.held and suspect.has_marked(item):
                    tally.marked += 1
                    tally.still_marked += has_turned
                if not has_turned or old is None or old is suspect.turn:
                    continue
                if suspect.turn == _JUMP:
                    tally.moved[item.source_id] = f"{_JUMP} {first[name]}"
                    tally.rose += abs(first[name]) > abs(old)
                    tally.fell += abs(first[name]) < abs(old)
                    continue
                tally.moved[item.source_id] = str(suspect.turn)
                tally.excuses[frozenset(name for row in rows for name in self._excuses(suspect, item, row))] += 1
                prices = [(item.values[price], row.values[price]) for row in rows for price in self._run.amounts]
                prices = [pair for pair in prices if None not in pair]
                tally.rose += any(new > old * _PRICE_STEP for old, new in prices)
                tally.fell += any(new * _PRICE_STEP < old for old, new in prices)

    def _has_turned(self, suspect: _Suspect, item: StoredItem, row: ItemRow, readings: _FindReadings) -> bool:
        name = suspect.field
        value = row.values[name]
        if suspect.turn == _JUMP:
            return is_jump(item.values[name], value) and not self._is_expected(name, item, row, readings)
        if value is not suspect.turn or (value is None and name in (row.unreadable or ())):
            return False
        return name != CURRENCY or not names_other_currency(item.values[name], row)

    def _is_expected(self, name: str, item: StoredItem, row: ItemRow, readings: _FindReadings) -> bool:
        """Whether something explains the jump of a number."""
        run, old, new = self._run, item.values, row.values
        if item.jumps.get(name, 0) >= USUAL_JUMPS:
            return True
        if item.held.get(name, "").startswith(_JUMP):
            # A number that jumps on from the one that was held is not stuck in another unit or column.
            if is_jump(Decimal(item.held[name].removeprefix(_JUMP)), new[name]):
                return True
        elif item.version != run.version:
            # A new version may have fixed the unit. It is the site's jump only if one version reads it so.
            others = readings(run, item, row)
            if not (others and is_jump(others.earlier.get(name), new[name])):
                return True
        if name not in run.amounts:
            return False
        was, now = item.currency.get(name) or old.get(CURRENCY), new.get(CURRENCY)
        if different_currencies(was or item.price_form, now or row.price_form):
            return True
        return any(_is_a_sale(old[name], new[name], old[other], new[other]) for other in run.amounts if other != name)

    def _excuses(self, suspect: _Suspect, item: StoredItem, row: ItemRow) -> Iterator[str]:
        """Yield the fields that explain the turn. An item that sells out loses its price and its button together."""
        run, old, new = self._run, item.values, row.values
        prices = [price for price in run.amounts if price in run.fields_read]
        price_went = any(old[price] is not None and new[price] is None for price in prices)
        price_came = any(old[price] is None and new[price] is not None for price in prices)
        if suspect.turn is not None:
            if price_went or price_came or (suspect.turn and item.version != run.version):
                yield ""  # No field has this name, so no hold takes the excuse away.
        elif price_went:
            for name in run.fields_read:
                is_stock = run.fields[name].type == "boolean" or name == "availability"
                if is_stock and None not in (old[name], new[name]) and old[name] != new[name]:
                    yield name


def _is_a_sale(old: Any, new: Any, old_list_price: Any, new_list_price: Any) -> bool:
    """Whether a price fell from about what is now its list price, or rose to about what was."""
    full_price, list_price = (old, new_list_price) if new < old else (new, old_list_price)
    return bool(list_price) and list_price > min(old, new) and list_price * 2 >= full_price


def _suspects(run: OpenRun) -> Iterator[_Suspect]:
    """In the order in which they are judged. A field is held for the first that trips.

    Holding `currency` does not hold the amounts, so it must never be held when it turns to another currency.
    """
    tracked = {name: run.fields[name] for name in run.fields_read if run.fields[name].track}
    if run.rules.full_field_guard:
        booleans = [name for name, spec in tracked.items() if spec.type == "boolean"]
        yield from (_Suspect(name, turn) for name in booleans for turn in (False, True))
    yield from (_Suspect(name, None) for name in tracked)
    if run.rules.holds_jumps:
        yield from (_Suspect(name, _JUMP) for name, spec in tracked.items() if spec.numeric)
