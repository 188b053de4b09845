"""The delivery feed: all that the store has learned since a commit. `docs/reading.md` states its contract."""

import pyarrow as pa

from scrapeledger.audit.catalog import Scope, title_of
from scrapeledger.audit.changes import COLUMNS, IN_TIME_ORDER, Selection, labels, together
from scrapeledger.audit.results import stream
from scrapeledger.store.sql import Connection, commas, literal, name, to_json
from scrapeledger.store.tables import IS_NOTICE, ON_TIMELINE, VALUE_BEFORE, Kind, log_table, logged_value
from scrapeledger.store.views import all_items
from scrapeledger.workspace.layout import Workspace
from scrapeledger.workspace.schema import Schema

_NEVER_EXISTED = "field = 'listed' AND old_value IS NULL"

# Retractions come first, and an item's own after those of its changes. So no row names an item that a client lacks.
_ORDER = f"""CASE WHEN op <> 'retract' THEN 2 WHEN {_NEVER_EXISTED} THEN 1 ELSE 0 END,
    field IS NOT NULL, {IN_TIME_ORDER}"""


def feed(db: Connection, workspace: Workspace, selection: Selection, delivered: int) -> pa.RecordBatchReader:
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
