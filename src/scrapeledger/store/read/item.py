"""One item as the store knows it: its present row, and the events that led there."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from typing import Any

import msgspec
import pyarrow as pa

from scrapeledger.config.schema import CURRENCY, Schema
from scrapeledger.showing import decode_value
from scrapeledger.sql import Connection, commas, name
from scrapeledger.store import connection
from scrapeledger.store.read.changes import Selection, changes, find_item, prices_to_pay, title_of
from scrapeledger.store.tables import IS_NOTICE, NEVER, TIMELINE_ORDER, capture_id_of, log_table, logged_value, stale
from scrapeledger.workspace.layout import Layout
from scrapeledger.workspace.times import Window


class Event(msgspec.Struct, frozen=True):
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


@dataclass(frozen=True)
class Present:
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


@dataclass(frozen=True)
class Item:
    source: str
    source_id: str
    schema: Schema
    present: Present | None
    """None if a repair has withdrawn the item."""
    events: list[Event]
    """In time order, withdrawn ones included."""

    def timeline(self, field: str, known_at: datetime | None = None) -> list[Event]:
        def stood(event: Event) -> bool:
            if known_at is None:
                return event.retracted_at is None
            return event.recorded_at <= known_at and (event.retracted_at is None or event.retracted_at > known_at)

        return [event for event in self.events if event.field == field and stood(event)]

    def logged_at(self, field: str, moment: datetime, known_at: datetime | None = None) -> Any:
        events = self.timeline(field, known_at)
        if earlier := [event for event in events if event.changed_at <= moment]:
            return earlier[-1].new_value
        # With no event known at that time, the first that came later still starts from the value that stood.
        if later := events or [event for event in self.events if event.field == field and known_at]:
            return later[0].old_value
        return self.present.logged[field] if self.present else None


def load_item(db: Connection, workspace: Layout, source: str, source_id: str) -> Item:
    schema, timeline = find_item(db, workspace, source, source_id)
    found = db.execute(
        f"""SELECT {commas(Event.__struct_fields__)} FROM {log_table(schema.table)}
            WHERE source = ? AND source_id = ? AND NOT {IS_NOTICE}
                AND NOT (field = 'listed' AND old_value IS NULL)
            ORDER BY {TIMELINE_ORDER}, id""",
        [source, source_id],
    ).fetchall()
    events = [
        Event(field, decode_value(schema, field, old), decode_value(schema, field, new), *rest)
        for field, old, new, *rest in found
    ]
    return Item(source, source_id, schema, _present(db, schema, timeline.items, source_id), events)


def _present(db: Connection, schema: Schema, items: str, source_id: str) -> Present | None:
    fields = "".join(
        f""", ({name(field)}, {logged_value(schema, field, "item")},
            nullif(coalesce({stale(field)}, last_seen), {NEVER}))"""
        for field in schema.fields
    )
    found = db.execute(
        f"""SELECT {title_of(schema)}, first_seen, last_seen, url, {capture_id_of("item")}, _batch,
                delisted_at IS NULL {fields}
            FROM {items} item WHERE source_id = ?""",
        [source_id],
    ).fetchall()
    if not found:
        return None
    title, first_seen, last_seen, url, capture_id, batch_id, listed, *triples = found[0]
    values, logged, last_read = (
        {field: triple[part] for field, triple in zip(schema.fields, triples, strict=True)} for part in range(3)
    )
    return Present(
        title, first_seen, last_seen, url, capture_id, batch_id, values, logged | {"listed": listed}, last_read
    )


@dataclass(frozen=True)
class Series:
    field: str
    currency: str | None
    steps: list[tuple[datetime, Decimal | int | None]]
    """Each value holds until the next. None while the item was delisted, had no value, or was in another currency."""


def series(item: Item, fields: Sequence[str], window: Window) -> Series | None:
    """The first number among `fields`. By default the price to pay, or else the number that changed most often."""
    schema, present = item.schema, item.present
    numbers = [name for name in schema.tracked if schema.fields[name].numeric]
    if fields:
        field = next((name for name in fields if name in numbers), None)
    else:
        field = max(prices_to_pay(schema) or numbers, key=lambda name: len(item.timeline(name)), default=None)
    if present is None or field is None:
        return None
    start = max(present.first_seen, window.since or present.first_seen)
    end = min(present.last_seen, window.until or present.last_seen)
    priced = schema.is_priced(field)
    currency = item.logged_at(CURRENCY, end) if priced else None

    def value_at(moment: datetime) -> Decimal | int | None:
        comparable = not priced or item.logged_at(CURRENCY, moment) in (currency, None)
        return item.logged_at(field, moment) if comparable and item.logged_at("listed", moment) else None

    turns = {event.changed_at for name in (field, "listed", CURRENCY) for event in item.timeline(name)}
    steps = [(moment, value_at(moment)) for moment in sorted({start, end, *turns}) if start <= moment <= end]
    return Series(field, currency, steps) if start < end and any(value is not None for _, value in steps) else None


@dataclass(frozen=True)
class ItemSummary:
    """What an item is, and the course of one of its numbers. The times are None if a repair has withdrawn it."""

    source: str
    source_id: str
    schema: Schema
    title: str | None = None
    url: str | None = None
    listed: bool = False
    first_seen: datetime | None = None
    last_seen: datetime | None = None
    series: Series | None = None


def summarise(
    workspace: Layout, source: str, source_id: str, fields: Sequence[str], window: Window, wait: float
) -> ItemSummary:
    """`fields` and `window` choose the series."""
    with connection.reading(workspace, wait) as db:
        item = load_item(db, workspace, source, source_id)
    present = item.present
    if present is None:
        return ItemSummary(source, source_id, item.schema)
    return ItemSummary(
        source,
        source_id,
        item.schema,
        title=present.title,
        url=present.url,
        listed=present.logged["listed"],
        first_seen=present.first_seen,
        last_seen=present.last_seen,
        series=series(item, fields, window),
    )


def history(
    workspace: Layout, source: str, source_id: str, fields: Sequence[str], window: Window, wait: float
) -> pa.Table:
    """One item's changes. An item that the store lacks is an error, with the nearest that it has."""
    selection = Selection(
        sources=frozenset([source]),
        source_id=source_id,
        fields=frozenset(fields),
        since=window.since,
        until=window.until,
    )
    with connection.reading(workspace, wait) as db:
        find_item(db, workspace, source, source_id)
        return changes(db, workspace, selection).read_all()
