"""The delivery feed: all that the store has learned since a cursor. `docs/reading.md` states its contract.

Whoever delivers it keeps the cursor: check it with `why_void`, send `feed`, and then keep `newest_cursor`, all from one
connection.
"""

from collections.abc import Iterator
from datetime import datetime

import msgspec
import pyarrow as pa

from scrapeledger.config.schema import Schema
from scrapeledger.sql import Connection, commas, count, literal, name, row, to_json
from scrapeledger.store import ledger
from scrapeledger.store.read.changes import (
    COLUMNS,
    IN_TIME_ORDER,
    LAST_COLUMNS,
    Selection,
    described_log,
    labels,
    stream,
    union_of,
)
from scrapeledger.store.read.scopes import Scope
from scrapeledger.store.read.stamps import CODE_STAMPS, with_stamps
from scrapeledger.store.tables import IS_NOTICE, NEVER_EXISTED, ON_TIMELINE, VALUE_BEFORE, Kind, log_table, logged_value
from scrapeledger.store.views import all_items
from scrapeledger.workspace.layout import Layout

_LOGGED_BARE = f"{IS_NOTICE} OR ({NEVER_EXISTED})"
"""A replay writes these events with no observation at hand, so the log lacks their stamps."""
_NEW_ITEMS_AT_ONCE = 250_000
"""Stamping and sorting them takes about 1 kB each."""


class Cursor(msgspec.Struct, frozen=True, kw_only=True):
    """How far a client has come in one store. Cursor files keep these names."""

    store: str
    """The store's id, which is new at each rebuild."""
    commit: int
    """The last one that was delivered."""
    learned_at: datetime | None
    """When the store last learned something. One restored from a backup reuses commit numbers, but never this time."""


def feed(db: Connection, workspace: Layout, selection: Selection, cursor: Cursor | None) -> pa.RecordBatchReader:
    """The rows that are due to a client at `cursor`. With none, everything is.

    Retractions come first, and an item's own after those of its changes. So no row names an item that a client lacks.
    """
    delivered = cursor.commit if cursor else 0
    scopes = selection.scopes(db, workspace)
    events = _as_feed(db, [part for scope in scopes for part in _stamped(db, workspace, scope, selection, delivered)])
    retractions = stream(db.sql(f"{events} WHERE op = 'retract' ORDER BY {NEVER_EXISTED}, {IN_TIME_ORDER}"))

    def batches() -> Iterator[pa.RecordBatch]:
        yield from retractions
        for scope in scopes:
            for ids in _slices_of_new_items(db, scope, delivered):
                new_items = _as_feed(db, _stamped_new_items(db, workspace, scope, selection, delivered, ids))
                yield from stream(db.sql(f"{new_items} ORDER BY {IN_TIME_ORDER}"))
        yield from stream(db.sql(f"{events} WHERE op <> 'retract' ORDER BY {IN_TIME_ORDER}"))

    return pa.RecordBatchReader.from_batches(retractions.schema, batches())


def feed_query(db: Connection, workspace: Layout, selection: Selection, cursor: Cursor | None) -> str:
    """SQL for the rows of `feed`, in no order."""
    delivered = cursor.commit if cursor else 0
    parts = []
    for scope in selection.scopes(db, workspace):
        parts += _stamped(db, workspace, scope, selection, delivered)
        parts += _stamped_new_items(db, workspace, scope, selection, delivered, "true")
    return _as_feed(db, parts)


def newest_cursor(db: Connection) -> Cursor:
    """Where a client stands once it has all that the store knows."""
    store, commit = row(db, "SELECT id, commits FROM _ledger.store")
    (learned_at,) = row(db, f"SELECT max(moment) FROM ({_times_of_learning(db)})")
    return Cursor(store=store, commit=commit, learned_at=learned_at)


def why_void(db: Connection, cursor: Cursor) -> str | None:
    """Why this store cannot go on from `cursor`, in words that follow the cursor's name. None if it can."""
    store, commit = row(db, "SELECT id, commits FROM _ledger.store")
    if cursor.store != store:
        return "is from another store, or from before this one was rebuilt"
    if cursor.commit > commit or not _remembers(db, cursor.learned_at):
        return "has seen history that the store lacks, as after a restored backup"
    return None


def _remembers(db: Connection, moment: datetime | None) -> bool:
    if moment is None:
        return True
    return count(db, f"SELECT count(*) FROM ({_times_of_learning(db)}) WHERE moment = ?", [moment]) > 0


def _times_of_learning(db: Connection) -> str:
    parts = ["SELECT recorded_at AS moment FROM _ledger.batches"]
    for table in ledger.schemas(db):
        parts += [f"SELECT {moment} FROM {log_table(table)}" for moment in ("recorded_at", "retracted_at")]
    return " UNION ALL ".join(parts)


def _as_feed(db: Connection, parts: list[str]) -> str:
    return f"""SELECT op, {COLUMNS}, current_value, "values",
        changed_at AS fetched_at, parsed_at, git_commit, schema_version, {LAST_COLUMNS}
        FROM ({union_of(db, parts)})"""


def _stamped(db: Connection, workspace: Layout, scope: Scope, selection: Selection, delivered: int) -> list[str]:
    """Queries for the events, each row with its stamps."""
    events = _events(scope, selection, delivered)
    parts = [f"FROM ({events}) WHERE NOT ({_LOGGED_BARE})"]
    bare = f"SELECT * EXCLUDE (capture_id, {commas(CODE_STAMPS)}) FROM ({events}) WHERE {_LOGGED_BARE}"
    if not selection.is_of_moves and count(db, f"SELECT count(*) FROM ({bare})"):
        parts.append(with_stamps(db, workspace, scope, bare, "events"))
    return parts


def _stamped_new_items(
    db: Connection, workspace: Layout, scope: Scope, selection: Selection, delivered: int, ids: str
) -> list[str]:
    """The query, if any, for the new items that pass the SQL test `ids`, each with its stamps."""
    new_items = _new_items(scope, selection, delivered, ids)
    if selection.is_of_moves or new_items is None:
        return []
    return [with_stamps(db, workspace, scope, new_items, "new items")]


def _slices_of_new_items(db: Connection, scope: Scope, delivered: int) -> list[str]:
    """SQL tests of the row `item`, which divide the new items into parts that fit in memory."""
    slices = db.execute(
        f"""SELECT min(id), max(id) FROM (
                SELECT id, (row_number() OVER (ORDER BY id) - 1) // {_NEW_ITEMS_AT_ONCE} AS slice
                FROM {all_items(scope.timelines)} WHERE _learned > {delivered})
            GROUP BY slice ORDER BY slice"""
    ).fetchall()
    return [f"item.id BETWEEN {first} AND {last}" for first, last in slices]


def _events(scope: Scope, selection: Selection, delivered: int) -> str:
    """SQL for the events that were learned or withdrawn after the commit `delivered`, each with its `op`."""
    schema = scope.schema
    chosen = selection.of_events(schema)
    if not selection.is_of_moves:
        chosen = f"({chosen}) OR ({selection.of_items()} AND {NEVER_EXISTED})"
    values = _current_values(schema)
    # No field's own name may be in scope beside the event's columns: it could be `kind` or `op`.
    items = f"""SELECT id AS _id, _learned, {labels(schema)},
                    {commas(f"{value} AS {name(f'now:{field}')}" for field, value in values.items())}
                FROM {all_items(scope.timelines)} item"""
    current = " ".join(f"WHEN {literal(field)} THEN {name(f'now:{field}')}" for field in values)
    return f"""
        SELECT event.*, title, sku, stated_page, {literal(schema.table)} AS table_name,
            CASE event.field {current} END AS current_value,
            CASE
                WHEN kind = {Kind.CHANGE} THEN CASE WHEN unlearned IS NULL THEN 'change' ELSE 'retract' END
                -- Where a withdrawn correction or first reading leaves another value, a repair notice says so.
                WHEN unlearned IS NOT NULL OR {selection.is_of_moves} THEN NULL
                WHEN kind = {Kind.PARSER} THEN 'correct'
                -- A new item's starting values are already the repaired ones.
                WHEN {IS_NOTICE} THEN CASE WHEN item._learned <= {delivered} THEN 'correct' END
                WHEN new_value IS NOT NULL THEN 'new'
            END AS op
        FROM (
            FROM {described_log(schema)}
            WHERE ({chosen}) AND CASE WHEN learned > {delivered} THEN unlearned IS NULL ELSE unlearned > {delivered} END
        ) event
        LEFT JOIN ({items}) item ON _id = event.item_id
        WHERE op IS NOT NULL"""


def _new_items(scope: Scope, selection: Selection, delivered: int, ids: str) -> str | None:
    """SQL for the items that came after the commit `delivered`, each with its values from before its first events.

    None if the schema has none of the chosen fields.
    """
    schema = scope.schema
    current = {
        field: value
        for field, value in _current_values(schema).items()
        if not selection.fields or field in selection.fields
    }
    if not current:
        return None
    firsts = commas(f"{VALUE_BEFORE} FILTER (field = {literal(field)}) AS {name(field)}" for field in current)
    # Joined as text, since `json_object` would round a long decimal through a double.
    members = commas(
        f"""'"{field}":' || coalesce(CASE WHEN earliest.{name(field)} IS NULL THEN {value}
                                          ELSE earliest.{name(field)}.value END::VARCHAR, 'null')"""
        for field, value in current.items()
    )
    return f"""
        SELECT 'new' AS op, item.id AS item_id, item.source, item.source_id, item.url, item.first_seen AS changed_at,
            {labels(schema)},
            ('{{' || concat_ws(',', {members}) || '}}')::JSON AS "values"
        FROM {all_items(scope.timelines)} item
        LEFT JOIN (
            SELECT item_id AS _item, {firsts} FROM {log_table(schema.table)}
            WHERE learned > {delivered} AND {ON_TIMELINE} GROUP BY item_id
        ) earliest ON earliest._item = item.id
        WHERE item._learned > {delivered} AND {ids} AND {selection.of_time("item.first_seen")}"""


def _current_values(schema: Schema) -> dict[str, str]:
    """SQL for the last logged values of the row `item`, as JSON."""
    values = {
        field: to_json(logged_value(schema, field, "item"), schema.fields[field].type) for field in schema.tracked
    }
    return {"listed": "to_json(item.delisted_at IS NULL)"} | values
