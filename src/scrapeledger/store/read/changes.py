"""`changes`: the change log of every schema in the store, as one list."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime

import pyarrow as pa
from duckdb import DuckDBPyRelation
from msgspec import Struct

from scrapeledger.config.schema import Schema
from scrapeledger.errors import UsageError, suggest
from scrapeledger.sql import Connection, column, count, literal, one_of
from scrapeledger.store import connection, ledger
from scrapeledger.store.ledger import Timeline
from scrapeledger.store.tables import EVENT_COLUMNS, log_table
from scrapeledger.store.views import LIVE_CHANGE, all_items
from scrapeledger.workspace.layout import Layout

_ROWS_AT_ONCE = 20_000


def stream(relation: DuckDBPyRelation) -> pa.RecordBatchReader:
    """DuckDB hands JSON over as plain text, so those columns get their type back."""
    is_json = [str(kind) == "JSON" for kind in relation.types]
    reader = relation.to_arrow_reader(_ROWS_AT_ONCE)
    schema = pa.schema(
        field.with_type(pa.json_()) if json else field for field, json in zip(reader.schema, is_json, strict=True)
    )
    return pa.RecordBatchReader.from_batches(schema, (batch.cast(schema) for batch in reader))


PRICE = "price_cents"
_CANDIDATES = 20


@dataclass(frozen=True)
class Scope:
    """One schema, and the timelines of the chosen sources in it."""

    schema: Schema
    timelines: list[Timeline]


def scopes(db: Connection, workspace: Layout, sources: Collection[str]) -> list[Scope]:
    timelines = ledger.timelines(db)
    known = [*workspace.source_names(), *(line.source for line in timelines)]
    for source in sources:
        if source not in known:
            raise UsageError(f"There is no source {source!r} in the store. {suggest(source, known)}")
    chosen = [line for line in timelines if not sources or line.source in sources]
    return [
        Scope(schema, lines)
        for table, schema in ledger.schemas(db).items()
        if (lines := [line for line in chosen if line.table == table])
    ]


def prices_to_pay(schema: Schema) -> list[str]:
    money = [field for field in schema.tracked if schema.fields[field].type == "money"]
    return [PRICE] if PRICE in money else money


def check_logged(field: str, schemas: list[Schema]) -> None:
    logged = ["listed", *(name for schema in schemas for name in schema.tracked)]
    if field in logged or not schemas:
        return
    if any(field in schema.fields for schema in schemas):
        raise UsageError(f"{field!r} has `track = false`, so its changes are not logged. `trace` shows its readings.")
    raise UsageError(f"There is no field {field!r}. {suggest(field, logged)}")


def find_item(db: Connection, workspace: Layout, source: str, source_id: str) -> tuple[Schema, Timeline]:
    """Where the item was seen last, or else where a repair withdrew it. A source may have moved between schemas."""
    places = [(scope.schema, line) for scope in scopes(db, workspace, [source]) for line in scope.timelines]
    seen = {
        moment: (schema, line)
        for schema, line in places
        for moment in column(db, f"SELECT last_seen FROM {line.items} WHERE source_id = ?", [source_id])
    }
    if seen:
        return seen[max(seen)]
    retired = "SELECT count(*) FROM _ledger.retired WHERE timeline = ? AND source_id = ?"
    for schema, line in places:
        if count(db, retired, [line.number, source_id]):
            return schema, line
    hint = _near_items(db, places, source_id)
    raise UsageError(f"The source {source!r} has no item {source_id!r} in the store. {hint}")


def _near_items(db: Connection, places: list[tuple[Schema, Timeline]], typed: str) -> str:
    """People also paste an item's URL, or type a part of its title."""
    near = []
    for schema, line in places:
        titled = f"OR contains(lower({title_of(schema)}), lower($typed))"
        meant = f"SELECT source_id FROM {line.items} item WHERE url = $typed {titled} ORDER BY 1 LIMIT 3"
        if found := column(db, meant, {"typed": typed}):
            return f"Did you mean {' or '.join(map(repr, found))}?"
        near += column(
            db,
            f"""SELECT source_id FROM {line.items}
                ORDER BY jaro_winkler_similarity(lower(source_id), lower(?)) DESC, 1 LIMIT {_CANDIDATES + 1}""",
            [typed],
        )
    return suggest(typed, near)


def title_of(schema: Schema) -> str:
    """SQL for what people call the row `item`."""
    named = [field for field in ("title", "name") if field in schema.fields and schema.fields[field].type == "text"]
    return f'item."{named[0]}"' if named else "NULL::VARCHAR"


COLUMNS = """id, source, source_id, title, field, old_value, new_value, old_currency, new_currency AS currency,
    changed_at, previous_seen_at, cause, recorded_at, url, extractor_version, capture_id, table_name"""
IN_TIME_ORDER = "changed_at, run_id, source, source_id, step, field, id"

# TRY_CAST, because DuckDB may cast before it has filtered out the text fields.
_OLD, _NEW = (f"TRY_CAST({side}_value::VARCHAR AS BIGINT)" for side in ("old", "new"))
BIGGEST_DROP_FIRST = f"({_NEW}::DOUBLE - {_OLD}) / abs({_OLD}::DOUBLE), {IN_TIME_ORDER}"


class Selection(Struct, frozen=True, kw_only=True, omit_defaults=True):
    sources: frozenset[str] = frozenset()
    source_id: str | None = None
    fields: frozenset[str] = frozenset()
    drops: bool = False
    since: datetime | None = None
    until: datetime | None = None

    def scopes(self, db: Connection, workspace: Layout) -> list[Scope]:
        found = scopes(db, workspace, self.sources)
        for field in self.fields:
            check_logged(field, [scope.schema for scope in found])
        money = {field for scope in found for field in self._money_fields(scope.schema)}
        if self.drops and found and (not money or self.fields - money):
            lacking = f"{min(self.fields - money)!r} is not one" if self.fields else "none is tracked here"
            raise UsageError(f"--drops is for money fields, and {lacking}. Leave it out to see all changes.")
        return found

    def of_items(self) -> str:
        condition = one_of("source", self.sources) if self.sources else "true"
        return f"{condition} AND source_id = {literal(self.source_id)}" if self.source_id else condition

    def of_time(self, moment: str) -> str:
        bounds = {">=": self.since, "<=": self.until}
        return " AND ".join(["true", *(f"{moment} {sign} {literal(at)}" for sign, at in bounds.items() if at)])

    def of_events(self, schema: Schema) -> str:
        condition = f"{self.of_items()} AND {self.of_time('changed_at')}"
        if self.drops:
            fell = f"{_NEW} < {_OLD} AND old_currency IS NOT DISTINCT FROM new_currency"
            return f"{condition} AND {one_of('field', self._money_fields(schema))} AND {fell}"
        return f"{condition} AND {one_of('field', self.fields)}" if self.fields else condition

    def _money_fields(self, schema: Schema) -> list[str]:
        if not self.fields:
            return prices_to_pay(schema)
        return [field for field in schema.tracked if field in self.fields and schema.fields[field].type == "money"]


def changes(
    db: Connection, workspace: Layout, selection: Selection, order: str = IN_TIME_ORDER
) -> pa.RecordBatchReader:
    parts = [_changes_in(scope, selection) for scope in selection.scopes(db, workspace)]
    return stream(db.sql(f"SELECT {COLUMNS} FROM ({together(db, parts)}) ORDER BY {order}"))


def together(db: Connection, parts: list[str]) -> str:
    """The empty part gives every column its type, also where there is nothing to list."""
    db.execute(
        f"""CREATE OR REPLACE TEMP TABLE no_events ({EVENT_COLUMNS}, id BIGINT, source VARCHAR, recorded_at TIMESTAMPTZ,
            title VARCHAR, table_name VARCHAR, op VARCHAR, current_value JSON, "values" JSON)"""
    )
    return " UNION ALL BY NAME ".join(f"({part})" for part in ["FROM no_events", *parts])


def labels(schema: Schema) -> str:
    return f"{title_of(schema)} AS title, {literal(schema.table)} AS table_name"


def _changes_in(scope: Scope, selection: Selection) -> str:
    schema = scope.schema
    return f"""
        SELECT event.*, {labels(schema)}
        FROM (FROM {log_table(schema.table)} WHERE {LIVE_CHANGE} AND {selection.of_events(schema)}) event
        JOIN {all_items(scope.timelines)} item ON item.id = event.item_id"""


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
