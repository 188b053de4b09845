"""One item in the store: finding it, its current state, and its values at any time."""

import dataclasses
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from functools import cached_property
from operator import attrgetter
from typing import Any

import msgspec
import pyarrow as pa

from scrapeledger.config.schema import CURRENCY, Schema
from scrapeledger.errors import UsageError, suggest
from scrapeledger.showing import decode_value, printable
from scrapeledger.sql import Connection, column, commas, count, literal, name
from scrapeledger.store import connection
from scrapeledger.store.judging import prices_to_pay
from scrapeledger.store.ledger import Timeline, timeline_of
from scrapeledger.store.read.changes import changes
from scrapeledger.store.read.selection import Selection, has_words, stated_page_of, stored_tables, text_of, title_of
from scrapeledger.store.tables import (
    IS_NOTICE,
    NEVER,
    NEVER_EXISTED,
    TIMELINE_ORDER,
    capture_id_of,
    log_table,
    logged_value,
    stale,
    stale_currency,
)
from scrapeledger.workspace.layout import Layout
from scrapeledger.workspace.times import Window

_CANDIDATES = 20
_TIME = attrgetter("changed_at")

TimedValue = tuple[datetime, Decimal | int | None]


class ItemEvent(msgspec.Struct, frozen=True):
    """One change of a tracked value, with the page and the extractor version that showed it."""

    field: str
    old_value: Any
    new_value: Any
    changed_at: datetime
    recorded_at: datetime
    retracted_at: datetime | None
    url: str | None
    capture_id: str | None
    parsed_at: datetime | None
    extractor_version: str | None
    git_commit: str | None
    old_currency: str | None
    new_currency: str | None

    def was_valid(self, known_at: datetime | None) -> bool:
        """Whether the store held it to be true at that time, or else does today."""
        if known_at is None:
            return self.retracted_at is None
        return self.recorded_at <= known_at and (self.retracted_at is None or self.retracted_at > known_at)


@dataclass(frozen=True)
class ItemState:
    """An item as it was when last seen."""

    title: str | None
    first_seen: datetime
    last_seen: datetime
    url: str | None
    capture_id: str | None
    batch_id: int
    values: dict[str, Any]
    logged: dict[str, Any]
    """With `listed`. These differ from `values` by no more than the tolerance."""
    last_read: dict[str, datetime | None]
    """When each field was last readable."""
    stale_currencies: dict[str, str | None]


class KeyPeriod(msgspec.Struct, frozen=True):
    """One of the keys that an item has had, and when. An item gets a new key when its page moves."""

    key: str
    since: datetime
    until: datetime | None


@dataclass(frozen=True)
class Item:
    """All that the store holds of one item."""

    source: str
    source_id: str
    schema: Schema
    present: ItemState | None
    """None if a repair has withdrawn the item."""
    events: list[ItemEvent]
    """In time order, withdrawn ones included."""
    keys: list[KeyPeriod]
    """Empty unless it has moved."""
    former: list[tuple[datetime, dict[str, str | None]]]
    """Each time that a repair altered it, oldest first, with its last logged values until then, as JSON."""

    def keys_in(self, started_at: datetime, ended_at: datetime) -> list[str]:
        """The keys of its rows in a run of that time."""
        if not self.keys:
            return [self.source_id]
        return [
            period.key
            for period in self.keys
            if period.since <= ended_at and not (period.until and period.until <= started_at)
        ]

    def events_of(self, field: str, known_at: datetime | None = None) -> list[ItemEvent]:
        """The field's events that the store held to be true at `known_at`, or else today."""
        if known_at is None:
            return self._valid_events[field]
        return [event for event in self.events if event.field == field and event.was_valid(known_at)]

    @cached_property
    def _valid_events(self) -> dict[str, list[ItemEvent]]:
        by_field = defaultdict(list)
        for event in self.events:
            if event.was_valid(None):
                by_field[event.field].append(event)
        return by_field

    def logged_at(self, field: str, moment: datetime, known_at: datetime | None = None) -> Any:
        """The value that the store gives the field at `moment`, or gave it at `known_at`.

        This is the item's row of `TABLE_at(moment, known_at)`.
        """
        events = self.events_of(field, known_at)
        if earlier := bisect_right(events, moment, key=_TIME):
            return events[earlier - 1].new_value
        if known_at and not events:
            # The first event that the store learned of later starts from the value that held, until a replay.
            events = [event for event in self.events if event.field == field and event.recorded_at > known_at]
            events.sort(key=lambda event: event.recorded_at)
            for replaced_at, last_values in self.former:
                if replaced_at > known_at:
                    if events and events[0].recorded_at < replaced_at:
                        break
                    return decode_value(self.schema, field, last_values.get(field))
        if events:
            return events[0].old_value
        return self.present.logged[field] if self.present else None

    def currency_at(self, field: str, moment: datetime) -> str | None:
        """The currency of the field's amount at that time. An old amount that was kept may not be in the item's."""
        if self.schema.fields[field].type != "money":
            return None
        events = self.events_of(field)
        earlier = bisect_right(events, moment, key=_TIME)
        read_in = [events[earlier].old_currency] if earlier < len(events) else []
        if self.present and not read_in:
            read_in = [self.present.stale_currencies.get(field), self.present.values.get(CURRENCY)]
        if earlier:
            read_in.append(events[earlier - 1].new_currency)
        return next(filter(None, read_in), None)

    def values_over_time(self, field: str, currency: str | None, window: Window) -> list[TimedValue]:
        """The points of a chart of one number: at the start, at each change, and when the item was last seen.

        A value is None while the item was delisted, had no value, or was in another currency.
        """
        assert self.present
        start = max(self.present.first_seen, window.since or self.present.first_seen)
        end = max(start, min(self.present.last_seen, window.until or self.present.last_seen))
        changed = {event.changed_at for each in (field, "listed", CURRENCY) for event in self.events_of(each)}
        points = []
        for moment in (start, *sorted(moment for moment in changed if start < moment <= end), end):
            is_shown = self.currency_at(field, moment) in (currency, None) and self.logged_at("listed", moment)
            points.append((moment, self.logged_at(field, moment) if is_shown else None))
        return points


@dataclass(frozen=True)
class Series:
    """The values of one of an item's numbers over time."""

    field: str
    currency: str | None
    steps: list[TimedValue]
    """Each value holds until the next. None is a gap."""


@dataclass(frozen=True)
class ItemSummary:
    """An item's title, URL and dates, and one number over time. The dates are None if a repair withdrew it."""

    source: str
    source_id: str
    schema: Schema
    title: str | None = None
    url: str | None = None
    listed: bool = False
    first_seen: datetime | None = None
    last_seen: datetime | None = None
    series: Series | None = None
    stale: dict[str, datetime] = dataclasses.field(default_factory=dict)
    """The fields whose values could not be read last time, each with the time at which it was."""


def summarise(
    workspace: Layout, source: str, source_id: str, fields: Sequence[str], window: Window, wait: float
) -> ItemSummary:
    """The summary of one item. `fields` and `window` choose its series."""
    with connection.reading(workspace, wait) as db:
        item = load_item(db, workspace, source, source_id)
    present = item.present
    if present is None:
        return ItemSummary(source, item.source_id, item.schema)
    return ItemSummary(
        source,
        item.source_id,
        item.schema,
        title=present.title,
        url=present.url,
        listed=present.logged["listed"],
        first_seen=present.first_seen,
        last_seen=present.last_seen,
        series=series(item, fields, window),
        stale={
            field: read_at
            for field, read_at in present.last_read.items()
            if read_at and read_at < present.last_seen and present.values[field] is not None
        },
    )


def history(
    workspace: Layout, source: str, source_id: str, fields: Sequence[str], window: Window, wait: float
) -> pa.Table:
    """One item's changes."""
    with connection.reading(workspace, wait) as db:
        _, source_id = _find(db, workspace, source, source_id)
        selection = Selection(
            sources=frozenset([source]),
            source_id=source_id,
            fields=frozenset(fields),
            since=window.since,
            until=window.until,
        )
        return changes(db, workspace, selection).read_all()


def load_item(db: Connection, workspace: Layout, source: str, source_id: str) -> Item:
    """Find and read the item that the user means. If there is none, the error suggests the nearest."""
    schema, source_id = _find(db, workspace, source, source_id)
    return read_item(db, schema, source, source_id)


def read_item(db: Connection, schema: Schema, source: str, source_id: str) -> Item:
    """The item that has exactly this key in the schema's table."""
    timeline = timeline_of(db, source, schema.table)
    assert timeline
    found = db.execute(
        f"""SELECT {commas(ItemEvent.__struct_fields__)} FROM {log_table(schema.table)}
            WHERE source = ? AND source_id = ? AND NOT {IS_NOTICE} AND NOT ({NEVER_EXISTED})
            ORDER BY {TIMELINE_ORDER}, id""",
        [source, source_id],
    ).fetchall()
    events = [
        ItemEvent(field, decode_value(schema, field, old), decode_value(schema, field, new), *rest)
        for field, old, new, *rest in found
    ]
    periods = column(db, f"SELECT unnest(_keys) FROM {timeline.items} WHERE source_id = ?", [source_id])
    keys = [KeyPeriod(**period) for period in periods]
    former = db.execute(
        "SELECT replaced_at, last_values FROM _ledger.former_items WHERE timeline = ? AND source_id = ? ORDER BY 1",
        [timeline.number, source_id],
    ).fetchall()
    return Item(source, source_id, schema, _state(db, schema, timeline.items, source_id), events, keys, former)


def series(item: Item, fields: Sequence[str], window: Window) -> Series | None:
    """The first number among `fields`. By default the price to pay, or else the number that changed most often."""
    schema, present = item.schema, item.present
    numbers = [name for name in schema.tracked if schema.fields[name].numeric]
    if fields:
        field = next((name for name in fields if name in numbers), None)
    else:
        field = max(prices_to_pay(schema) or numbers, key=lambda name: len(item.events_of(name)), default=None)
    if present is None or field is None:
        return None
    currency = item.currency_at(field, min(present.last_seen, window.until or present.last_seen))
    steps = list(dict.fromkeys(item.values_over_time(field, currency, window)))
    if len(steps) < 2 or all(value is None for _, value in steps):
        return None
    return Series(field, currency, steps)


def _state(db: Connection, schema: Schema, items: str, source_id: str) -> ItemState | None:
    fields = "".join(
        f""", ({name(field)}, {logged_value(schema, field, "item")},
            nullif(coalesce({stale(field)}, last_seen), {NEVER}),
            {stale_currency(field) if spec.type == "money" else "NULL"})"""
        for field, spec in schema.fields.items()
    )
    found = db.execute(
        f"""SELECT {title_of(schema)}, first_seen, last_seen, url, {capture_id_of("item")}, _batch,
                delisted_at IS NULL {fields}
            FROM {items} item WHERE source_id = ?""",
        [source_id],
    ).fetchall()
    if not found:
        return None
    title, first_seen, last_seen, url, capture_id, batch_id, listed, *states = found[0]
    values, logged, last_read, currencies = {}, {"listed": listed}, {}, {}
    for field, state in zip(schema.fields, states, strict=True):
        values[field], logged[field], last_read[field], currencies[field] = state
    return ItemState(title, first_seen, last_seen, url, capture_id, batch_id, values, logged, last_read, currencies)


def _find(db: Connection, workspace: Layout, source: str, source_id: str) -> tuple[Schema, str]:
    """The schema and the key of the item that the user means by `source_id`.

    That may be a key, a later key of an item that has moved, a SKU, a URL or words of a title. If the source has
    changed its schema, the table in which the item was last seen wins.
    """
    places = [
        (table.schema, timeline) for table in stored_tables(db, workspace, [source]) for timeline in table.timelines
    ]
    seen = {
        moment: schema
        for schema, timeline in places
        for moment in column(db, f"SELECT last_seen FROM {timeline.items} WHERE source_id = ?", [source_id])
    }
    if seen:
        return seen[max(seen)], source_id
    for schema, timeline in places:
        holders = f"SELECT source_id, unnest(_keys) AS period FROM {timeline.items}"
        first = column(
            db, f"SELECT source_id FROM ({holders}) WHERE period.key = ? ORDER BY period.since DESC", [source_id]
        )
        if first:
            return schema, first[0]
    retired = "SELECT count(*) FROM _ledger.retired WHERE timeline = ? AND source_id = ?"
    for schema, timeline in places:
        if count(db, retired, [timeline.number, source_id]):
            return schema, source_id
    if key := _search(db, places, source, source_id):
        return _find(db, workspace, source, key)
    hint = _suggest_items(db, places, source_id)
    raise UsageError(f"The source {source!r} has no item {source_id!r} in the store. {hint}")


def _search(db: Connection, places: list[tuple[Schema, Timeline]], source: str, typed: str) -> str | None:
    """The key of the one item with that SKU or URL, or else with those words in its title. Several are an error."""
    for test in (_has_code, _has_title):
        titles: dict[str, str | None] = {}
        for schema, timeline in places:
            matching = f"FROM {timeline.items} item WHERE {test(schema, typed.strip())}"
            titles.update(db.execute(f"SELECT source_id, {title_of(schema)} {matching}").fetchall())
        if len(titles) == 1:
            return next(iter(titles))
        if titles:
            lines = [f"  {key}  {titles[key] or ''}".replace("\n", " ") for key in sorted(titles)[:_CANDIDATES]]
            if len(titles) > _CANDIDATES:
                lines.append(f"  and {len(titles) - _CANDIDATES:,} more")
            heading = f"{len(titles):,} items of {source!r} match {typed!r}. Name one by its key:"
            raise UsageError(printable("\n".join([heading, *lines])))
    return None


def _has_code(schema: Schema, typed: str) -> str:
    """Tables show a long key by its end, after an ellipsis."""
    if typed.startswith("…"):
        return f"ends_with(source_id, {literal(typed[1:])})"
    is_sku = f"lower({text_of(schema, 'sku')}) = lower({literal(typed)})"
    return f"{literal(typed)} IN (url, requested_url, {stated_page_of(schema)}) OR {is_sku}"


def _has_title(schema: Schema, typed: str) -> str:
    return has_words(title_of(schema), typed)


def _suggest_items(db: Connection, places: list[tuple[Schema, Timeline]], typed: str) -> str:
    """A hint that names the items whose titles contain the text, or else those whose keys are like it."""
    near = []
    for schema, timeline in places:
        meant = column(
            db,
            f"""SELECT source_id FROM {timeline.items} item
                WHERE contains(lower({title_of(schema)}), lower($typed)) ORDER BY 1 LIMIT 3""",
            {"typed": typed},
        )
        if meant:
            return f"Did you mean {' or '.join(map(repr, meant))}?"
        near += column(
            db,
            f"""SELECT source_id FROM {timeline.items}
                ORDER BY jaro_winkler_similarity(lower(source_id), lower(?)) DESC, 1 LIMIT {_CANDIDATES + 1}""",
            [typed],
        )
    return suggest(typed, near)


def stored_items(
    workspace: Layout, source: str, table_name: str, urls: Sequence[str], wait: float
) -> list[tuple[str, dict[str, Any]]]:
    """The URL and last good values of a source's most recently seen items. Those of the pages at `urls` come first."""
    if not workspace.store.exists():
        return []
    with connection.reading(workspace, wait) as db:
        schema = next(
            (each.schema for each in stored_tables(db, workspace, [source]) if each.schema.table == table_name), None
        )
        if schema is None:
            return []
        names = ["source_id", *schema.fields]
        select = f"""SELECT coalesce(url, ''), {commas(map(name, names))} FROM main.{name(table_name)}
            WHERE source = $source ORDER BY list_contains($urls::VARCHAR[], url) DESC, last_seen DESC, id LIMIT 1000"""
        rows = db.execute(select, {"source": source, "urls": list(urls)}).fetchall()
    return [(url, dict(zip(names, values, strict=True))) for url, *values in rows]
