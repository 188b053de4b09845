"""The lists that `changes` and `items` print: the changes in every table, and the current items of one."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pyarrow as pa
from duckdb import DuckDBPyRelation
from msgspec.structs import replace

from scrapeledger.config.schema import CURRENCY, Schema
from scrapeledger.errors import UsageError, suggest
from scrapeledger.formats.units import Units, with_units
from scrapeledger.sql import Connection, commas, literal, name
from scrapeledger.store import connection, ledger
from scrapeledger.store.judging import described
from scrapeledger.store.read.selection import Selection, StoredTable, stated_page_of, stored_tables, text_of, title_of
from scrapeledger.store.tables import EVENT_COLUMNS
from scrapeledger.store.views import LIVE_CHANGE
from scrapeledger.workspace.layout import Layout

COLUMNS = """id, source, source_id, title, field, old_value, new_value, old_currency, new_currency AS currency,
    changed_at, previous_seen_at, cause, recorded_at, url, extractor_version, capture_id, table_name"""
IN_TIME_ORDER = "changed_at, run_id, source, source_id, step, field, id"

LAST_COLUMNS = "sku, percent, coalesce(stated_page, url) AS item_url"
BIGGEST_DROP_FIRST = f"percent, {IN_TIME_ORDER}"

_ROWS_AT_ONCE = 20_000


@contextmanager
def read_changes(
    workspace: Layout, selection: Selection, wait: float, *, biggest_drop_first: bool = False
) -> Iterator[pa.RecordBatchReader]:
    """The selected changes, which can be read within the block."""
    with connection.reading(workspace, wait) as db:
        yield changes(db, workspace, selection, BIGGEST_DROP_FIRST if biggest_drop_first else IN_TIME_ORDER)


def stored_schemas(workspace: Layout, wait: float) -> dict[str, Schema]:
    """The schema of each table in the store."""
    with connection.reading(workspace, wait) as db:
        return ledger.schemas(db)


def changes(
    db: Connection, workspace: Layout, selection: Selection, order: str = IN_TIME_ORDER
) -> pa.RecordBatchReader:
    """The selected changes, from a store that is open."""
    parts = [
        f"""SELECT event.*, {labels(table.schema)} FROM ({_selected_changes(table, selection)}) event
            JOIN {table.items} item ON item.id = event.item_id"""
        for table in selection.tables(db, workspace)
    ]
    return stream(db.sql(f"SELECT {COLUMNS}, {LAST_COLUMNS} FROM ({union_of(db, parts)}) ORDER BY {order}"))


def _selected_changes(table: StoredTable, selection: Selection) -> str:
    return f"FROM {described(table.schema, table.log)} WHERE {LIVE_CHANGE} AND {selection.of_events(table.schema)}"


def union_of(db: Connection, parts: list[str]) -> str:
    """SQL for the rows of all `parts`. It starts with an empty table, so that every column has its type."""
    db.execute(
        f"""CREATE OR REPLACE TEMP TABLE no_events ({EVENT_COLUMNS}, id BIGINT, source VARCHAR, recorded_at TIMESTAMPTZ,
            title VARCHAR, table_name VARCHAR, op VARCHAR, current_value JSON, "values" JSON,
            sku VARCHAR, stated_page VARCHAR, percent DOUBLE)"""
    )
    return " UNION ALL BY NAME ".join(f"({part})" for part in ["FROM no_events", *parts])


def labels(schema: Schema) -> str:
    """SQL for the columns that say which item the row `item` is."""
    names = f"{title_of(schema)} AS title, {text_of(schema, 'sku')} AS sku, {stated_page_of(schema)} AS stated_page"
    return f"{names}, {literal(schema.table)} AS table_name"


def dicts(db: Connection, select: str) -> list[dict[str, Any]]:
    """A small result, as a dict for each row."""
    return list(db.sql(select).to_arrow_table().to_pylist())


def stream(relation: DuckDBPyRelation) -> pa.RecordBatchReader:
    """A result, some rows at a time. DuckDB hands JSON over as plain text, so those columns get their type back."""
    kinds = [str(kind) for kind in relation.types]
    reader = relation.to_arrow_reader(_ROWS_AT_ONCE)
    columns = zip(reader.schema, kinds, strict=True)
    schema = pa.schema(field.with_type(pa.json_()) if kind == "JSON" else field for field, kind in columns)
    return pa.RecordBatchReader.from_batches(schema, (batch.cast(schema) for batch in reader))


@contextmanager
def read_items(
    workspace: Layout, selection: Selection, wait: float, *, delisted: bool
) -> Iterator[pa.RecordBatchReader]:
    """The selected items by source and key, which can be read within the block."""
    with connection.reading(workspace, wait) as db:
        tables = stored_tables(db, workspace, selection.sources)
        if not tables:
            yield stream(db.sql("SELECT '' AS source, '' AS source_id WHERE false"))
            return
        if len(tables) > 1:
            names = "; ".join(f"{each.schema.table}: {commas(each.sources)}" for each in tables)
            raise UsageError(f"One list cannot hold the items of several tables ({names}). Choose with --source.")
        schema = tables[0].schema
        columns = _item_columns(schema, selection.fields)
        conditions = [selection.of_items()]
        if not delisted:
            conditions.append("delisted_at IS NULL")
        if selection.since or selection.until or selection.is_of_moves:
            conditions.append(_has_changed(tables[0], selection))
        found = db.sql(
            f"""SELECT {columns}, {literal(schema.table)} AS table_name FROM main.{name(schema.table)}
                WHERE {" AND ".join(conditions)} ORDER BY source, source_id"""
        )
        money = {field: currency for field, currency in money_of(schema).items() if field in found.columns}
        yield with_units(stream(found), Units(money=money))


def _has_changed(table: StoredTable, selection: Selection) -> str:
    """SQL for whether an item has a selected change. If only a time is given, being new in that time counts too."""
    schema = table.schema
    # An untracked field can be shown as a column, but it has no changes to filter by.
    fields = selection.fields.intersection(schema.tracked)
    if selection.is_of_moves:
        fields = frozenset(field for field in fields if selection.can_move(schema.fields[field]))
    selection = replace(selection, fields=fields)
    selection.check([schema])
    changed = f"id IN (SELECT item_id FROM ({_selected_changes(table, selection)}))"
    return changed if selection.is_of_moves else f"({changed} OR {selection.of_time('first_seen')})"


def money_of(schema: Schema) -> dict[str, str | None]:
    """Each money column of the schema's table, with the column that holds its currency."""
    currency = CURRENCY if CURRENCY in schema.fields else None
    return {field: currency for field, spec in schema.fields.items() if spec.type == "money"}


def _item_columns(schema: Schema, fields: frozenset[str]) -> str:
    """SQL for the chosen fields, with the item's key and title, and the currency if one is an amount."""
    if not fields:
        return "*"
    for field in sorted(fields - schema.fields.keys()):
        raise UsageError(f"There is no field {field!r} in {schema.table}. {suggest(field, schema.fields)}")
    wanted = {schema.title_field, *fields}
    if any(schema.is_priced(field) for field in fields):
        wanted.add(CURRENCY)
    chosen = commas(name(field) for field in schema.fields if field in wanted)
    return f"source, source_id, {chosen}, stale_fields, last_seen, delisted_at, url"
