"""The delivery feed: all that the store has learned since a commit. `docs/reading.md` states its contract."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path

import msgspec
import pyarrow as pa
from msgspec.structs import replace

from scrapeledger.config.schema import Schema
from scrapeledger.errors import Error, UsageError
from scrapeledger.sql import Connection, commas, count, literal, name, row, to_json
from scrapeledger.store import connection, ledger
from scrapeledger.store.read.changes import COLUMNS, IN_TIME_ORDER, Scope, Selection, labels, stream, title_of, together
from scrapeledger.store.tables import IS_NOTICE, ON_TIMELINE, VALUE_BEFORE, Kind, log_table, logged_value
from scrapeledger.store.views import all_items
from scrapeledger.workspace.files import atomic, decode_versioned, read_text
from scrapeledger.workspace.layout import Layout

FORMAT = 2
_START_AGAIN = "Delete it to get everything from the start, and have the client replace its copy with that delivery."


class Cursor(msgspec.Struct, kw_only=True):
    format: int
    store: str
    commit: int
    learned_at: datetime | None
    """When the store last learned something. One restored from a backup reuses commit numbers, but never this time."""
    filters: Selection


def resume(db: Connection, path: Path, selection: Selection) -> tuple[int, Cursor]:
    """The last commit that was delivered, and the cursor to save once the rest has been."""
    if selection.until:
        raise UsageError("With --until, the cursor would move past changes that it never delivered. Leave it out.")
    store, commit = row(db, "SELECT id, commits FROM _ledger.store")
    (learned_at,) = row(db, f"SELECT max(moment) FROM ({_moments(db)})")
    reached = Cursor(format=FORMAT, store=store, commit=commit, learned_at=learned_at, filters=selection)
    saved = _read(path)
    if saved is None:
        return 0, reached
    if saved.store != store:
        raise Error(f"{path} is from another store, or from before this one was rebuilt. {_START_AGAIN}")
    if saved.commit > commit or not _remembers(db, saved.learned_at):
        raise Error(f"{path} has seen history that the store lacks, as after a restored backup. {_START_AGAIN}")
    # An age such as 7d is fixed by the first delivery; if it moved on, a late change could fall behind it.
    if replace(selection, since=saved.filters.since) != saved.filters:
        raise UsageError(
            f"{path} was made with {_as_options(saved.filters)}, and other filters would skip or repeat rows. "
            "Use the same ones, or another cursor file."
        )
    return saved.commit, replace(reached, filters=saved.filters)


def save(cursor: Cursor, path: Path) -> None:
    with atomic(path.resolve(), replace=True) as draft:
        draft.write_bytes(msgspec.json.encode(cursor) + b"\n")


def _read(path: Path) -> Cursor | None:
    text = read_text(path).strip() if path.exists() else ""
    if not text:
        return None
    try:
        cursor = decode_versioned(text, Cursor, FORMAT, path)
        if cursor.format == 1:
            # It had one `source` and one `field` at most.
            filters = msgspec.json.decode(text)["filters"]
            filters |= {f"{key}s": [filters[key]] for key in ("source", "field") if key in filters}
            cursor.filters = msgspec.convert(filters, Selection)
        return cursor
    except msgspec.MsgspecError as error:
        raise UsageError(f"{path} is not a cursor ({error}). Restore it, or name a new file to start again.") from None


def _moments(db: Connection) -> str:
    parts = ["SELECT recorded_at AS moment FROM _ledger.batches"]
    parts += [
        f"SELECT {moment} FROM {log_table(table)}"
        for table in ledger.schemas(db)
        for moment in ("recorded_at", "retracted_at")
    ]
    return " UNION ALL ".join(parts)


def _remembers(db: Connection, moment: datetime | None) -> bool:
    return moment is None or count(db, f"SELECT count(*) FROM ({_moments(db)}) WHERE moment = ?", [moment]) > 0


def _as_options(filters: Selection) -> str:
    options = [f"--source {source}" for source in sorted(filters.sources)]
    options += [f"--field {field}" for field in sorted(filters.fields)]
    if filters.drops:
        options.append("--drops")
    return " ".join(options) or "no filters"


_NEVER_EXISTED = "field = 'listed' AND old_value IS NULL"

# Retractions come first, and an item's own after those of its changes. So no row names an item that a client lacks.
_ORDER = f"""CASE WHEN op <> 'retract' THEN 2 WHEN {_NEVER_EXISTED} THEN 1 ELSE 0 END,
    field IS NOT NULL, {IN_TIME_ORDER}"""


def feed(db: Connection, workspace: Layout, selection: Selection, delivered: int) -> pa.RecordBatchReader:
    """`delivered` is the last commit that the client has."""
    parts = []
    for scope in selection.scopes(db, workspace):
        parts.append(_events(scope, selection, delivered))
        if not selection.drops:
            parts.append(_new_items(scope, selection, delivered))
    return stream(
        db.sql(f'SELECT op, {COLUMNS}, current_value, "values" FROM ({together(db, parts)}) ORDER BY {_ORDER}')
    )


def _events(scope: Scope, selection: Selection, delivered: int) -> str:
    schema, log = scope.schema, log_table(scope.schema.table)
    chosen = selection.of_events(schema)
    if not selection.drops:
        chosen = f"({chosen}) OR ({selection.of_items()} AND {_NEVER_EXISTED})"
    values = _current_values(schema)
    # No field's own name may be in scope beside the event's columns: it could be `kind` or `op`.
    items = f"""SELECT id AS _id, _learned, {title_of(schema)} AS title,
                    {commas(f"{value} AS {name(f'now:{field}')}" for field, value in values.items())}
                FROM {all_items(scope.timelines)} item"""
    current = " ".join(f"WHEN {literal(field)} THEN {name(f'now:{field}')}" for field in values)
    return f"""
        SELECT event.*, title, {literal(schema.table)} AS table_name,
            CASE event.field {current} END AS current_value,
            CASE
                WHEN kind = {Kind.CHANGE} THEN CASE WHEN unlearned IS NULL THEN 'change' ELSE 'retract' END
                -- Where a withdrawn correction or first reading leaves another value, a repair notice says so.
                WHEN unlearned IS NOT NULL OR {selection.drops} THEN NULL
                WHEN kind = {Kind.PARSER} THEN 'correct'
                -- A new item's starting values are already the repaired ones.
                WHEN {IS_NOTICE} THEN CASE WHEN item._learned <= {delivered} THEN 'correct' END
                WHEN new_value IS NOT NULL THEN 'new'
            END AS op
        FROM (
            FROM {log}
            WHERE ({chosen}) AND CASE WHEN learned > {delivered} THEN unlearned IS NULL ELSE unlearned > {delivered} END
        ) event
        LEFT JOIN ({items}) item ON _id = event.item_id
        WHERE op IS NOT NULL"""


def _new_items(scope: Scope, selection: Selection, delivered: int) -> str:
    """An item's first value of a field is the old value of its first event, or else today's."""
    schema = scope.schema
    current = {
        field: value
        for field, value in _current_values(schema).items()
        if not selection.fields or field in selection.fields
    }
    if not current:
        return "FROM no_events"
    firsts = commas(f"{VALUE_BEFORE} FILTER (field = {literal(field)}) AS {name(field)}" for field in current)
    # Joined as text, since `json_object` would round a long decimal through a double.
    members = commas(
        f"""'"{field}":' || coalesce(CASE WHEN earliest.{name(field)} IS NULL THEN {value}
                                          ELSE earliest.{name(field)}.value END::VARCHAR, 'null')"""
        for field, value in current.items()
    )
    return f"""
        SELECT 'new' AS op, item.source, item.source_id, item.url, item.first_seen AS changed_at, {labels(schema)},
            ('{{' || concat_ws(',', {members}) || '}}')::JSON AS "values"
        FROM {all_items(scope.timelines)} item
        LEFT JOIN (
            SELECT item_id AS _item, {firsts} FROM {log_table(schema.table)}
            WHERE learned > {delivered} AND {ON_TIMELINE} GROUP BY item_id
        ) earliest ON earliest._item = item.id
        WHERE item._learned > {delivered} AND {selection.of_time("item.first_seen")}"""


def _current_values(schema: Schema) -> dict[str, str]:
    """SQL for the last logged values of the row `item`, as JSON."""
    values = {
        field: to_json(logged_value(schema, field, "item"), schema.fields[field].type) for field in schema.tracked
    }
    return {"listed": "to_json(item.delisted_at IS NULL)"} | values


@contextmanager
def deliver(workspace: Layout, selection: Selection, cursor: Path, wait: float) -> Iterator[pa.RecordBatchReader]:
    """The rows that are due. The cursor moves only if the block ends well, and has read them all."""
    with connection.reading(workspace, wait) as db:
        delivered, reached = resume(db, cursor, selection)
        rows = feed(db, workspace, reached.filters, delivered)
        yield rows
        if not any(batch.num_rows for batch in rows):
            save(reached, cursor)
