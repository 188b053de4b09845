"""`changes`: the change log of every schema in the store, as one list."""

from datetime import datetime

import pyarrow as pa
from msgspec import Struct

from scrapeledger.audit.catalog import Scope, check_logged, prices_to_pay, scopes, title_of
from scrapeledger.audit.results import stream
from scrapeledger.store.sql import Connection, literal, one_of
from scrapeledger.store.tables import EVENT_COLUMNS, log_table
from scrapeledger.store.views import LIVE_CHANGE, all_items
from scrapeledger.workspace.errors import UsageError
from scrapeledger.workspace.layout import Workspace
from scrapeledger.workspace.schema import Schema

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

    def scopes(self, db: Connection, workspace: Workspace) -> list[Scope]:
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
    db: Connection, workspace: Workspace, selection: Selection, order: str = IN_TIME_ORDER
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
