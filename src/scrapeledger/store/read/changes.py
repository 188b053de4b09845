"""`changes`: the log of every schema in the store, as one list."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from decimal import Decimal

import pyarrow as pa
from duckdb import DuckDBPyRelation
from msgspec import Struct

from scrapeledger.config.schema import Field, Schema
from scrapeledger.errors import UsageError, suggest
from scrapeledger.formats.percent import read_percent
from scrapeledger.sql import Connection, literal, one_of
from scrapeledger.store import connection, ledger
from scrapeledger.store.judging import described, moved_by, prices_to_pay
from scrapeledger.store.read.scopes import Scope, scopes_of, stated_page_of, text_of, title_of
from scrapeledger.store.tables import EVENT_COLUMNS, log_table
from scrapeledger.store.views import LIVE_CHANGE, all_items
from scrapeledger.workspace.layout import Layout

COLUMNS = """id, source, source_id, title, field, old_value, new_value, old_currency, new_currency AS currency,
    changed_at, previous_seen_at, cause, recorded_at, url, extractor_version, capture_id, table_name"""
IN_TIME_ORDER = "changed_at, run_id, source, source_id, step, field, id"

LAST_COLUMNS = "sku, percent, coalesce(stated_page, url) AS item_url"
BIGGEST_DROP_FIRST = f"percent, {IN_TIME_ORDER}"

_ROWS_AT_ONCE = 20_000


class Selection(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Which changes are wanted. An empty set means all. A cursor keeps one, so these names are a format."""

    sources: frozenset[str] = frozenset()
    source_id: str | None = None
    fields: frozenset[str] = frozenset()
    drops: bool = False
    min_percent: Decimal | None = None
    since: datetime | None = None
    until: datetime | None = None

    @property
    def is_of_moves(self) -> bool:
        """Whether only numbers that moved in a certain way are wanted."""
        return self.drops or self.min_percent is not None

    def can_move(self, field: Field) -> bool:
        """Whether `drops` and `min_percent` have a meaning for the field."""
        return field.type == "money" if self.drops else field.numeric

    def scopes(self, db: Connection, workspace: Layout) -> list[Scope]:
        """The tables to look in. A filter that could match nothing in any of them is an error."""
        scopes = scopes_of(db, workspace, self.sources)
        if not scopes:
            return []
        schemas = [scope.schema for scope in scopes]
        for field in self.fields:
            _check_logged(field, schemas)
        if self.is_of_moves:
            self._check_numbers(schemas)
        return scopes

    def of_items(self) -> str:
        """SQL for whether a row is of a chosen item."""
        conditions = ["true"]
        if self.sources:
            conditions.append(one_of("source", self.sources))
        if self.source_id:
            conditions.append(f"source_id = {literal(self.source_id)}")
        return " AND ".join(conditions)

    def of_time(self, moment: str) -> str:
        """SQL for whether the column `moment` is in the chosen time."""
        conditions = ["true"]
        if self.since:
            conditions.append(f"{moment} >= {literal(self.since)}")
        if self.until:
            conditions.append(f"{moment} <= {literal(self.until)}")
        return " AND ".join(conditions)

    def of_events(self, schema: Schema) -> str:
        """SQL for whether an event, as `judging.described` has it, passes every filter."""
        conditions = [self.of_items(), self.of_time("changed_at")]
        if self.is_of_moves:
            conditions.append(one_of("field", self._moving_fields(schema)))
            conditions.append("what = 'drop'" if self.drops else "what IN ('drop', 'rise')")
        elif self.fields:
            conditions.append(one_of("field", self.fields))
        if self.min_percent is not None:
            conditions.append(moved_by("percent", self.min_percent))
        return " AND ".join(conditions)

    def _moving_fields(self, schema: Schema) -> list[str]:
        if self.drops and not self.fields:
            return prices_to_pay(schema)
        numbers = [field for field in schema.tracked if self.can_move(schema.fields[field])]
        return [field for field in numbers if not self.fields or field in self.fields]

    def _check_numbers(self, schemas: list[Schema]) -> None:
        numbers = {field for schema in schemas for field in self._moving_fields(schema)}
        others = self.fields - numbers
        if others or not numbers:
            purpose = "--drops is for money fields" if self.drops else "--min is for numeric fields"
            lacking = f"{min(others)!r} is not one" if others else "none is tracked here"
            raise UsageError(f"{purpose}, and {lacking}. Leave it out to see all changes.")


def parse_percent(text: str | None) -> Decimal | None:
    """The value of `--min`."""
    if text is None:
        return None
    try:
        return read_percent(str(text))
    except ValueError as error:
        raise UsageError(f"--min: {error}.") from None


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
    parts = [_changes_in(scope, selection) for scope in selection.scopes(db, workspace)]
    return stream(db.sql(f"SELECT {COLUMNS}, {LAST_COLUMNS} FROM ({union_of(db, parts)}) ORDER BY {order}"))


def union_of(db: Connection, parts: list[str]) -> str:
    """SQL for the rows of all `parts`. An empty table gives every column its type, also where there are none."""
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


def described_log(schema: Schema) -> str:
    """A relation of the table's events, with what each means."""
    return described(schema, log_table(schema.table))


def stream(relation: DuckDBPyRelation) -> pa.RecordBatchReader:
    """A result, some rows at a time. DuckDB hands JSON over as plain text, so those columns get their type back."""
    kinds = [str(kind) for kind in relation.types]
    reader = relation.to_arrow_reader(_ROWS_AT_ONCE)
    columns = zip(reader.schema, kinds, strict=True)
    schema = pa.schema(field.with_type(pa.json_()) if kind == "JSON" else field for field, kind in columns)
    return pa.RecordBatchReader.from_batches(schema, (batch.cast(schema) for batch in reader))


def _changes_in(scope: Scope, selection: Selection) -> str:
    schema = scope.schema
    return f"""
        SELECT event.*, {labels(schema)}
        FROM (FROM {described_log(schema)} WHERE {LIVE_CHANGE} AND {selection.of_events(schema)}) event
        JOIN {all_items(scope.timelines)} item ON item.id = event.item_id"""


def _check_logged(field: str, schemas: list[Schema]) -> None:
    logged = ["listed", *(name for schema in schemas for name in schema.tracked)]
    if field in logged:
        return
    if any(field in schema.fields for schema in schemas):
        raise UsageError(f"{field!r} has `track = false`, so its changes are not logged. `trace` shows its readings.")
    raise UsageError(f"There is no field {field!r}. {suggest(field, logged)}")
