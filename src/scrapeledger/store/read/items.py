"""`items`: the current list of one table."""

from collections.abc import Iterator
from contextlib import contextmanager

import pyarrow as pa
from msgspec.structs import replace

from scrapeledger.config.schema import CURRENCY, Schema
from scrapeledger.errors import UsageError, suggest
from scrapeledger.formats.units import Units, with_units
from scrapeledger.sql import commas, literal, name
from scrapeledger.store import connection
from scrapeledger.store.read.changes import Selection, described_log, stream
from scrapeledger.store.read.money_columns import money_of
from scrapeledger.store.read.scopes import Scope, scopes_of
from scrapeledger.store.views import LIVE_CHANGE
from scrapeledger.workspace.layout import Layout


@contextmanager
def read_items(
    workspace: Layout, selection: Selection, wait: float, *, delisted: bool
) -> Iterator[pa.RecordBatchReader]:
    """The selected items by source and key, which can be read within the block."""
    with connection.reading(workspace, wait) as db:
        scopes = scopes_of(db, workspace, selection.sources)
        if not scopes:
            yield stream(db.sql("SELECT '' AS source, '' AS source_id WHERE false"))
            return
        schema = _only_schema(scopes)
        columns = _columns(schema, selection.fields)
        conditions = [selection.of_items()]
        if not delisted:
            conditions.append("delisted_at IS NULL")
        if selection.since or selection.until or selection.is_of_moves:
            # An untracked field can be shown, but has no changes to go by.
            fields = selection.fields.intersection(schema.tracked)
            if selection.is_of_moves:
                fields = frozenset(field for field in fields if selection.can_move(schema.fields[field]))
            news = replace(selection, fields=fields)
            news.scopes(db, workspace)
            conditions.append(_has_news(schema, news))
        found = db.sql(
            f"""SELECT {columns}, {literal(schema.table)} AS table_name FROM main.{name(schema.table)}
                WHERE {" AND ".join(conditions)} ORDER BY source, source_id"""
        )
        money = {field: currency for field, currency in money_of(schema).items() if field in found.columns}
        yield with_units(stream(found), Units(money=money))


def _only_schema(scopes: list[Scope]) -> Schema:
    if len(scopes) > 1:
        tables = "; ".join(f"{each.schema.table}: {commas(line.source for line in each.timelines)}" for each in scopes)
        raise UsageError(f"One list cannot hold the items of several tables ({tables}). Choose with --source.")
    return scopes[0].schema


def _columns(schema: Schema, fields: frozenset[str]) -> str:
    """Chosen fields come with what names the item, and an amount with its currency."""
    if not fields:
        return "*"
    for field in sorted(fields - schema.fields.keys()):
        raise UsageError(f"There is no field {field!r} in {schema.table}. {suggest(field, schema.fields)}")
    wanted = {schema.title_field, *fields}
    if any(schema.is_priced(field) for field in fields):
        wanted.add(CURRENCY)
    chosen = commas(name(field) for field in schema.fields if field in wanted)
    return f"source, source_id, {chosen}, stale_fields, last_seen, delisted_at, url"


def _has_news(schema: Schema, selection: Selection) -> str:
    changed = f"""id IN (SELECT item_id FROM {described_log(schema)}
                         WHERE {LIVE_CHANGE} AND {selection.of_events(schema)})"""
    if selection.is_of_moves:
        return changed
    return f"({changed} OR {selection.of_time('first_seen')})"
