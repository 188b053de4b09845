"""The delivery feed: all that the store has recorded since a cursor. `docs/reading.md` states its contract.

To deliver it, check the old cursor with `cursor_problem`, send `feed`, and then save `newest_cursor`, all on one
connection. `follow_cursor` does that for a cursor that is kept in a file.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path

import msgspec
import pyarrow as pa
from msgspec.structs import asdict, replace

from scrapeledger.config.schema import Schema
from scrapeledger.errors import Error, UsageError
from scrapeledger.sql import Connection, commas, count, literal, name, row, to_json
from scrapeledger.store import connection, ledger
from scrapeledger.store.judging import described
from scrapeledger.store.read.changes import COLUMNS, IN_TIME_ORDER, LAST_COLUMNS, labels, stream, union_of
from scrapeledger.store.read.selection import Selection, StoredTable
from scrapeledger.store.read.stamps import CODE_STAMPS, with_stamps
from scrapeledger.store.tables import IS_NOTICE, NEVER_EXISTED, ON_TIMELINE, VALUE_BEFORE, Kind, log_table, logged_value
from scrapeledger.workspace.files import atomic, decode_versioned, read_text
from scrapeledger.workspace.layout import Layout

_LACKS_STAMPS = f"{IS_NOTICE} OR ({NEVER_EXISTED})"
"""These events are written by a repair and not read from a row, so the log has no URL or version for them."""
_NEW_ITEMS_AT_ONCE = 250_000
"""Stamping and sorting them takes about 1 kB each."""

_FORMAT = 2
_START_AGAIN = "Delete it to get everything from the start, and have the client replace its copy with that delivery."


class Cursor(msgspec.Struct, frozen=True, kw_only=True):
    """The point up to which a client has received the feed. Cursor files store these field names."""

    store: str
    """The store's id, which is new at each rebuild."""
    commit: int
    """The last one that was delivered."""
    learned_at: datetime | None
    """When the store last recorded something. A restored backup reuses commit numbers, but never this time."""


def feed(db: Connection, workspace: Layout, selection: Selection, cursor: Cursor | None) -> pa.RecordBatchReader:
    """The rows that are due to a client at `cursor`. With none, everything is.

    Retractions come first, and an item's own after those of its changes. So no row names an item that a client lacks.
    """
    delivered = cursor.commit if cursor else 0
    tables = selection.tables(db, workspace)
    events = _as_feed(
        db, [part for table in tables for part in _stamped_events(db, workspace, table, selection, delivered)]
    )
    retractions = stream(db.sql(f"{events} WHERE op = 'retract' ORDER BY {NEVER_EXISTED}, {IN_TIME_ORDER}"))

    def batches() -> Iterator[pa.RecordBatch]:
        yield from retractions
        for table in tables:
            for ids in _slices_of_new_items(db, table, delivered):
                new_items = _as_feed(db, _new_items(db, workspace, table, selection, delivered, ids))
                yield from stream(db.sql(f"{new_items} ORDER BY {IN_TIME_ORDER}"))
        yield from stream(db.sql(f"{events} WHERE op <> 'retract' ORDER BY {IN_TIME_ORDER}"))

    return pa.RecordBatchReader.from_batches(retractions.schema, batches())


def feed_query(db: Connection, workspace: Layout, selection: Selection, cursor: Cursor | None) -> str:
    """SQL for the rows of `feed`, in no order."""
    delivered = cursor.commit if cursor else 0
    parts = []
    for table in selection.tables(db, workspace):
        parts += _stamped_events(db, workspace, table, selection, delivered)
        parts += _new_items(db, workspace, table, selection, delivered, "true")
    return _as_feed(db, parts)


def newest_cursor(db: Connection) -> Cursor:
    """The cursor of a client that has received everything."""
    store, commit = row(db, "SELECT id, commits FROM _ledger.store")
    (learned_at,) = row(db, f"SELECT max(moment) FROM ({_recording_times(db)})")
    return Cursor(store=store, commit=commit, learned_at=learned_at)


def cursor_problem(db: Connection, cursor: Cursor) -> str | None:
    """Why this store cannot go on from `cursor`, in words that follow the cursor's name. None if it can."""
    store, commit = row(db, "SELECT id, commits FROM _ledger.store")
    if cursor.store != store:
        return "is from another store, or from before this one was rebuilt"
    same_time = f"SELECT count(*) FROM ({_recording_times(db)}) WHERE moment = ?"
    if cursor.commit > commit or (cursor.learned_at and not count(db, same_time, [cursor.learned_at])):
        return "has seen history that the store lacks, as after a restored backup"
    return None


def _recording_times(db: Connection) -> str:
    parts = ["SELECT recorded_at AS moment FROM _ledger.batches"]
    for table_name in ledger.schemas(db):
        parts += [f"SELECT {moment} FROM {log_table(table_name)}" for moment in ("recorded_at", "retracted_at")]
    return " UNION ALL ".join(parts)


def _as_feed(db: Connection, parts: list[str]) -> str:
    return f"""SELECT op, {COLUMNS}, current_value, "values",
        changed_at AS fetched_at, parsed_at, git_commit, schema_version, {LAST_COLUMNS}
        FROM ({union_of(db, parts)})"""


def _stamped_events(
    db: Connection, workspace: Layout, table: StoredTable, selection: Selection, delivered: int
) -> list[str]:
    """Queries for the events, each row with the URL, capture and extractor version that it came from."""
    events = _events(table, selection, delivered)
    parts = [f"FROM ({events}) WHERE NOT ({_LACKS_STAMPS})"]
    unstamped = f"SELECT * EXCLUDE (capture_id, {commas(CODE_STAMPS)}) FROM ({events}) WHERE {_LACKS_STAMPS}"
    if not selection.is_of_moves and count(db, f"SELECT count(*) FROM ({unstamped})"):
        parts.append(with_stamps(db, workspace, table, unstamped, "events"))
    return parts


def _slices_of_new_items(db: Connection, table: StoredTable, delivered: int) -> list[str]:
    """SQL tests of the row `item`, which divide the new items into parts that fit in memory."""
    slices = db.execute(
        f"""SELECT min(id), max(id) FROM (
                SELECT id, (row_number() OVER (ORDER BY id) - 1) // {_NEW_ITEMS_AT_ONCE} AS slice
                FROM {table.items} WHERE _learned > {delivered})
            GROUP BY slice ORDER BY slice"""
    ).fetchall()
    return [f"item.id BETWEEN {first} AND {last}" for first, last in slices]


def _events(table: StoredTable, selection: Selection, delivered: int) -> str:
    """SQL for the events that were learned or withdrawn after the commit `delivered`, each with its `op`."""
    schema = table.schema
    chosen = selection.of_events(schema)
    if not selection.is_of_moves:
        chosen = f"({chosen}) OR ({selection.of_items()} AND {NEVER_EXISTED})"
    values = _current_values(schema)
    # No field's own name may be visible beside the event's columns: it could be `kind` or `op`.
    items = f"""SELECT id AS _id, _learned, {labels(schema)},
                    {commas(f"{value} AS {name(f'now:{field}')}" for field, value in values.items())}
                FROM {table.items} item"""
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
            FROM {described(schema, table.log)}
            WHERE ({chosen}) AND CASE WHEN learned > {delivered} THEN unlearned IS NULL ELSE unlearned > {delivered} END
        ) event
        LEFT JOIN ({items}) item ON _id = event.item_id
        WHERE op IS NOT NULL"""


def _new_items(
    db: Connection, workspace: Layout, table: StoredTable, selection: Selection, delivered: int, ids: str
) -> list[str]:
    """The query, if any is needed, for the items added after the commit `delivered` that pass the SQL test `ids`.

    Each row has the item's first values, which are those from before its first events.
    """
    schema = table.schema
    current = {
        field: value
        for field, value in _current_values(schema).items()
        if not selection.fields or field in selection.fields
    }
    if selection.is_of_moves or not current:
        return []
    firsts = commas(f"{VALUE_BEFORE} FILTER (field = {literal(field)}) AS {name(field)}" for field in current)
    # Joined as text, since `json_object` would round a long decimal through a double.
    members = commas(
        f"""'"{field}":' || coalesce(CASE WHEN earliest.{name(field)} IS NULL THEN {value}
                                          ELSE earliest.{name(field)}.value END::VARCHAR, 'null')"""
        for field, value in current.items()
    )
    new_items = f"""
        SELECT 'new' AS op, item.id AS item_id, item.source, item.source_id, item.url, item.first_seen AS changed_at,
            {labels(schema)},
            ('{{' || concat_ws(',', {members}) || '}}')::JSON AS "values"
        FROM {table.items} item
        LEFT JOIN (
            SELECT item_id AS _item, {firsts} FROM {table.log}
            WHERE learned > {delivered} AND {ON_TIMELINE} GROUP BY item_id
        ) earliest ON earliest._item = item.id
        WHERE item._learned > {delivered} AND {ids} AND {selection.of_time("item.first_seen")}"""
    return [with_stamps(db, workspace, table, new_items, "new items")]


def _current_values(schema: Schema) -> dict[str, str]:
    """SQL for the last logged values of the row `item`, as JSON."""
    values = {
        field: to_json(logged_value(schema, field, "item"), schema.fields[field].type) for field in schema.tracked
    }
    return {"listed": "to_json(item.delisted_at IS NULL)"} | values


class _CursorFile(Cursor, frozen=True, kw_only=True):
    format: int
    filters: Selection


@contextmanager
def follow_cursor(workspace: Layout, selection: Selection, path: Path, wait: float) -> Iterator[pa.RecordBatchReader]:
    """The rows that are due to the cursor in `path`. It moves only if the block ends well, and has read them all."""
    if selection.until:
        raise UsageError("With --until, the cursor would move past changes that it never delivered. Leave it out.")
    with connection.reading(workspace, wait) as db:
        saved = _read_cursor(path)
        if saved:
            if problem := cursor_problem(db, saved):
                raise Error(f"{path} {problem}. {_START_AGAIN}")
            _check_filters(path, saved.filters, selection)
            selection = saved.filters
        reached = _CursorFile(**asdict(newest_cursor(db)), format=_FORMAT, filters=selection)
        rows = feed(db, workspace, selection, saved)
        yield rows
        has_unread_rows = any(batch.num_rows for batch in rows)
        if not has_unread_rows:
            with atomic(path.resolve(), replace=True) as draft:
                draft.write_bytes(msgspec.json.encode(reached) + b"\n")


def _read_cursor(path: Path) -> _CursorFile | None:
    """None before the first delivery: there is no file, or an empty one."""
    text = read_text(path).strip() if path.exists() else ""
    if not text:
        return None
    try:
        saved = decode_versioned(text, _CursorFile, _FORMAT, path)
        if saved.format == 1:
            # That format has one `source` and one `field` at most.
            filters = msgspec.json.decode(text)["filters"]
            filters |= {f"{key}s": [filters[key]] for key in ("source", "field") if key in filters}
            return replace(saved, filters=msgspec.convert(filters, Selection))
        return saved
    except msgspec.MsgspecError as error:
        raise UsageError(f"{path} is not a cursor ({error}). Restore it, or name a new file to start again.") from None


def _check_filters(path: Path, saved: Selection, given: Selection) -> None:
    # An age such as 7d is fixed by the first delivery; if it moved on, a late change could fall behind it.
    if replace(given, since=saved.since) == saved:
        return
    options = [f"--source {source}" for source in sorted(saved.sources)]
    options += [f"--field {field}" for field in sorted(saved.fields)]
    if saved.drops:
        options.append("--drops")
    if saved.min_percent is not None:
        options.append(f"--min {saved.min_percent}%")
    raise UsageError(
        f"{path} was made with {' '.join(options) or 'no filters'}, and other filters would skip or repeat rows. "
        "Use the same ones, or another cursor file."
    )
