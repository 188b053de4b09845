"""Querying the past: the macro `TABLE_at`, and the data that its `known_at` argument needs.

An item's past is its last logged values with later events undone. A new run only adds events, so undoing those gives
what was known before it. A replay can change anything, so it first saves the items that it alters as *former items*.
"""

from scrapeledger.config.schema import CURRENCY, FieldType, Schema
from scrapeledger.sql import Connection, commas, from_json, literal, name, to_json
from scrapeledger.store.ledger import Commit, Timeline
from scrapeledger.store.tables import (
    IS_NOTICE,
    NEVER_EXISTED,
    TIMELINE_ORDER,
    Kind,
    WorkTables,
    log_table,
    logged_value,
    stale,
    stale_currency,
)

_END = "'infinity'::TIMESTAMPTZ"
_OF_TIMELINE = f"NOT {IS_NOTICE} AND NOT ({NEVER_EXISTED})"


def table_at(schema: Schema, timelines: list[Timeline], items: str) -> str:
    """SQL for the table at `_time`, as the store gave it at `known_at`, or else gives it today."""
    known_at = f"coalesce(known_at::TIMESTAMPTZ, {_END})"
    kinds = _kinds(schema)
    present = commas(f"{value} AS {name(field)}" for field, value in _last_values(schema, "item").items())
    saved = commas(
        f"{from_json(f'last_values[{literal(field)}]', kind)} AS {name(field)}" for field, kind in kinds.items()
    )
    # The events that were known come first, and then each later commit's.
    order = f"(greatest(event.recorded_at, {known_at}), event.changed_at, event.run_id, event.step)"
    moves = {field: ("old_value", field) for field in kinds}
    moves |= {_currency_of(field): ("to_json(old_currency)", field) for field in _amounts(schema)}
    undone = [
        f"arg_min({{'value': {old}}}, {order}) FILTER (field = {literal(field)}) AS {name(each)}"
        for each, (old, field) in moves.items()
    ]
    undone.append(f"bool_or(field = {literal(CURRENCY)} AND kind = {Kind.PARSER}) AS _currency_was_misread")
    then = {
        field: f"""CASE WHEN undone.{name(field)} IS NULL THEN item.{name(field)}
            ELSE {from_json(f"undone.{name(field)}.value", kind)} END"""
        for field, kind in kinds.items()
    }
    for field in _amounts(schema):
        # As in the table itself, a stale amount is left out while the item has another currency.
        is_foreign = f"{then.pop(_currency_of(field))} <> {then[CURRENCY]} AND _currency_was_misread IS NOT TRUE"
        then[field] = f"CASE WHEN {is_foreign} THEN NULL ELSE {then[field]} END"
    values = commas(f"{value} AS {name(field)}" for field, value in then.items())
    return f"""
        WITH _former AS (
            FROM _ledger.former_items
            WHERE timeline IN ({commas(str(line.number) for line in timelines)}) AND replaced_at > {known_at}
            QUALIFY row_number() OVER (PARTITION BY id ORDER BY replaced_at) = 1
        )
        SELECT item.id, item.source, item.source_id, {values}
        FROM (
            SELECT item.id, item.source, item.source_id, item.first_seen, item._learned, {present}
            FROM {items} item WHERE item.id NOT IN (SELECT id FROM _former)
            UNION ALL
            SELECT id, source, source_id, first_seen, learned, {saved} FROM _former
        ) item
        LEFT JOIN (
            SELECT item_id AS _item, {commas(undone)}
            FROM {log_table(schema.table)} event LEFT JOIN _former ON _former.id = item_id
            WHERE (changed_at > _time::TIMESTAMPTZ OR recorded_at > {known_at}) AND {_OF_TIMELINE}
                AND recorded_at < coalesce(replaced_at, {_END})
                AND (retracted_at IS NULL OR retracted_at >= replaced_at)
            GROUP BY item_id
        ) undone ON undone._item = item.id
        WHERE item.first_seen <= _time::TIMESTAMPTZ
            AND item._learned <= (SELECT max(number) FROM _ledger.commits WHERE made_at <= {known_at})"""


def save_former_items(work: WorkTables, timeline: Timeline, commit: Commit, with_other_events: str) -> None:
    """Save the items that the replay in `work` is about to alter or remove. `with_other_events` selects keys."""
    old, new = (_last_values(work.schema, side) for side in ("old", "new"))
    differs = " OR ".join(f"({old[field]}) IS DISTINCT FROM ({new[field]})" for field in old)
    work.db.execute(
        f"""INSERT INTO _ledger.former_items
            SELECT {timeline.number}, old.id, {literal(timeline.source)}, source_id, old.first_seen, old._learned,
                {literal(commit.at)}, {_as_map(_last_json(work.schema, "old"))}
            FROM {timeline.items} old LEFT JOIN {work.items} new USING (source_id)
            WHERE old.first_seen IS DISTINCT FROM new.first_seen OR {differs} OR source_id IN ({with_other_events})"""
    )


def recover_commits(db: Connection, schemas: list[Schema]) -> None:
    """Rebuild the commits table for format 1, which numbered only events. Commits without events are counted on."""
    times = ["SELECT unnest([recorded_at, accepted_at]) AS made_at, NULL::BIGINT AS number FROM _ledger.batches"]
    for schema in schemas:
        log = log_table(schema.table)
        times.append(f"SELECT recorded_at, learned FROM {log} WHERE NOT ({NEVER_EXISTED})")
        times.append(f"SELECT retracted_at, unlearned FROM {log}")
    db.execute(
        f"""INSERT INTO _ledger.commits
            SELECT place + coalesce(last(number - place IGNORE NULLS) OVER (ORDER BY made_at), 0), made_at
            FROM (SELECT made_at, max(number) AS number, row_number() OVER (ORDER BY made_at) AS place
                  FROM ({" UNION ALL ".join(times)}) WHERE made_at IS NOT NULL GROUP BY made_at);
            INSERT INTO _ledger.commits
            SELECT commits, (SELECT max(made_at) FROM _ledger.commits) FROM _ledger.store
            WHERE commits > (SELECT max(number) FROM _ledger.commits)"""
    )


def recover_former_items(db: Connection, schema: Schema, timeline: Timeline) -> None:
    """Rebuild the former items for format 1, as far as its retractions and notices allow."""
    log = f"(FROM {log_table(schema.table)} WHERE source = {literal(timeline.source)})"
    stood = f"{_OF_TIMELINE} AND recorded_at < replaced_at AND coalesce(retracted_at >= replaced_at, true)"
    came = f"recorded_at >= replaced_at AND NOT ({NEVER_EXISTED})"
    first = f"(recorded_at, NOT {IS_NOTICE}, changed_at, run_id, step)"
    present = {field: value for field, value in _last_json(schema, "item").items() if ":" not in field}
    told = commas(
        f"""coalesce(arg_max({{'value': new_value}}, {TIMELINE_ORDER}) FILTER (field = {literal(field)} AND {stood}),
                     arg_min({{'value': old_value}}, {first}) FILTER (field = {literal(field)} AND {came})
            ) AS {name(field)}"""
        for field in present
    )
    values = {
        field: f"CASE WHEN told.{name(field)} IS NULL THEN {value} ELSE told.{name(field)}.value END"
        for field, value in present.items()
    }
    removal = f"{NEVER_EXISTED} AND retracted_at >= replaced_at"
    db.execute(
        f"""INSERT INTO _ledger.former_items
            SELECT {timeline.number}, _id, {literal(timeline.source)}, _key, coalesce(_first_seen, item.first_seen),
                coalesce(_known_since, item._learned), _replaced_at, {_as_map(values)}
            FROM (
                SELECT item_id AS _id, any_value(source_id) AS _key, replaced_at AS _replaced_at, {told},
                    arg_min(changed_at, retracted_at) FILTER ({removal}) AS _first_seen,
                    arg_min(learned, retracted_at) FILTER ({removal}) AS _known_since
                FROM (SELECT item_id, retracted_at AS replaced_at FROM {log} WHERE retracted_at IS NOT NULL
                      UNION SELECT item_id, recorded_at FROM {log} WHERE {IS_NOTICE})
                JOIN {log} USING (item_id) GROUP BY item_id, replaced_at
            ) told LEFT JOIN {timeline.items} item ON item.id = _id"""
    )


def _last_values(schema: Schema, item: str) -> dict[str, str]:
    """SQL for the last logged values of the row `item`."""
    values = {field: logged_value(schema, field, item) for field in schema.tracked}
    for field in _amounts(schema):
        kept = f"{item}.{stale_currency(field)}"
        values[_currency_of(field)] = f"CASE WHEN {item}.{stale(field)} IS NULL THEN {values[CURRENCY]} ELSE {kept} END"
    return {"listed": f"{item}.delisted_at IS NULL"} | values


def _last_json(schema: Schema, item: str) -> dict[str, str]:
    kinds = _kinds(schema)
    return {field: to_json(value, kinds[field]) for field, value in _last_values(schema, item).items()}


def _kinds(schema: Schema) -> dict[str, FieldType]:
    kinds: dict[str, FieldType] = {
        "listed": "boolean",
        **{field: schema.fields[field].type for field in schema.tracked},
    }
    return kinds | dict.fromkeys(map(_currency_of, _amounts(schema)), "text")


def _amounts(schema: Schema) -> list[str]:
    return [field for field in schema.tracked if schema.is_priced(field) and CURRENCY in schema.tracked]


def _currency_of(field: str) -> str:
    """The name under which the currency of an amount is kept beside the fields."""
    return f"currency:{field}"


def _as_map(values: dict[str, str]) -> str:
    return f"MAP {{{commas(f'{literal(field)}: {value}' for field, value in values.items())}}}"
