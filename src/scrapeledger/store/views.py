"""The public views of one schema, as `docs/store.md` describes them."""

from scrapeledger.config.schema import CURRENCY, Schema
from scrapeledger.errors import Error
from scrapeledger.sql import DECIMAL, TYPES, Connection, column, commas, literal, name, one_of
from scrapeledger.store.judging import described, judged
from scrapeledger.store.ledger import Timeline
from scrapeledger.store.past import table_at
from scrapeledger.store.tables import Kind, capture_id_of, log_table, stale, stale_currency

_STAMPS = "url, changed_at AS fetched_at, parsed_at, extractor_version, git_commit, schema_version, capture_id"
LIVE_CHANGE = f"kind = {Kind.CHANGE} AND retracted_at IS NULL"


def create_views(db: Connection, schema: Schema, timelines: list[Timeline], *, first_time: bool) -> None:
    """Make or replace the schema's views, over all the sources that fill its table."""
    views = {
        schema.table: _current(schema, timelines),
        f"{schema.entity}_changes": _changes(schema),
        f"{schema.entity}_corrections": _corrections(schema),
        f"{schema.entity}_price_changes": _typed_changes(schema, {"money"}, TYPES["money"]),
        f"{schema.entity}_numeric_changes": _typed_changes(schema, {"money", "integer", "decimal"}, DECIMAL),
    }
    if first_time:
        _check_names_free(db, schema, list(views))
    for view, select in views.items():
        db.execute(f"CREATE OR REPLACE VIEW main.{name(view)} AS {select}")
    past = table_at(schema, timelines, all_items(timelines))
    db.execute(f"CREATE OR REPLACE MACRO main.{name(f'{schema.table}_at')}(_time, known_at := NULL) AS TABLE {past}")


def all_items(timelines: list[Timeline]) -> str:
    """SQL for the items of these sources. Each has its own table, so a large one never slows a small one's ingest."""
    parts = (f"SELECT {literal(line.source)} AS source, * FROM {line.items}" for line in timelines)
    return f"({' UNION ALL BY NAME '.join(parts)})"


def current_value(schema: Schema, field: str) -> str:
    """SQL for a field of the row `item`. An old amount that was kept is left out if the currency has changed."""
    if not schema.is_priced(field):
        return f"item.{name(field)}"
    is_foreign = f"item.{stale_currency(field)} <> item.{name(CURRENCY)}"
    return f"CASE WHEN {is_foreign} THEN NULL ELSE item.{name(field)} END"


def _check_names_free(db: Connection, schema: Schema, names: list[str]) -> None:
    taken = column(
        db,
        f"""SELECT table_name FROM information_schema.tables
            WHERE table_catalog = current_database() AND table_schema = 'main'
                AND {one_of("lower(table_name)", names)}""",
    )
    if taken:
        raise Error(
            f"The schema {schema.name!r} needs the name {taken[0]!r}, which is already used in the store. "
            "Rename that table or view, and run `scrape-cli ingest` again."
        )


def _current(schema: Schema, timelines: list[Timeline]) -> str:
    fields = "".join(f"{current_value(schema, field)} AS {name(field)}, " for field in schema.fields)
    stale_names = commas(f"CASE WHEN {stale(field)} IS NOT NULL THEN {literal(field)} END" for field in schema.fields)
    return f"""
        SELECT item.id, item.source, source_id, {fields}
            list_filter([{stale_names}]::VARCHAR[], lambda _name: _name IS NOT NULL) AS stale_fields,
            first_seen, last_seen, delisted_at,
            url, last_seen AS fetched_at, parsed_at, _version AS extractor_version, git_commit, schema_version,
            {capture_id_of("item")} AS capture_id
        FROM {all_items(timelines)} item
        LEFT JOIN (SELECT id, parsed_at, git_commit, schema_version FROM _ledger.batches) batch ON batch.id = _batch"""


def _change_columns(schema: Schema, cause: str) -> str:
    return f"""id, item_id AS {name(f"{schema.entity}_id")}, field, old_value, new_value,
        changed_at, previous_seen_at, {cause} AS cause, recorded_at, {_STAMPS}"""


def _changes(schema: Schema) -> str:
    return f"SELECT {_change_columns(schema, 'cause')} FROM {log_table(schema.table)} WHERE {LIVE_CHANGE}"


def _corrections(schema: Schema) -> str:
    return f"""
        SELECT {_change_columns(schema, "coalesce(cause, 'parser')")},
            CASE WHEN kind = {Kind.CHANGE} THEN 'retracted' ELSE 'parser' END AS kind,
            coalesce(retracted_at, recorded_at) AS retracted_at
        FROM {log_table(schema.table)} event
        WHERE CASE WHEN event.retracted_at IS NULL THEN event.kind IN ({Kind.PARSER}, {Kind.REPAIR})
                   ELSE event.kind = {Kind.CHANGE} END"""


def _typed_changes(schema: Schema, kinds: set[str], sql_type: str) -> str:
    """`low_30d` is a subquery, since a window over the whole log would keep a query's filters from reaching it."""
    fields = (field for field, spec in schema.fields.items() if spec.type in kinds)
    changes = f"(FROM {log_table(schema.table)} WHERE {LIVE_CHANGE} AND {one_of('field', fields)})"
    # TRY_CAST, because DuckDB may cast before it has filtered out the text fields.
    old, new = (f"TRY_CAST(event.{side}_value::VARCHAR AS {sql_type})" for side in ("old", "new"))
    is_comparable = "old_currency IS NOT DISTINCT FROM new_currency"
    of_item = f"(FROM {changes} WHERE item_id = event.item_id AND field = event.field)"
    low = f"(SELECT any_value(low_30d) FROM {judged(schema, of_item)} past WHERE past.id = event.id)"
    return f"""
        SELECT id, item_id AS {name(f"{schema.entity}_id")}, source, source_id, field,
            {old} AS old_value, {new} AS new_value,
            CASE WHEN {is_comparable} THEN TRY({new} - {old}) END AS difference, percent,
            old_currency, new_currency AS currency, changed_at, previous_seen_at, cause,
            CASE WHEN {is_comparable} THEN {low}::{sql_type} END AS low_30d
        FROM {described(schema, changes)} event"""
