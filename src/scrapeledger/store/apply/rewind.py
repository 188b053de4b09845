"""Getting a replay past runs whose batches are lost, by taking the log's word for them.

Their events are copied from the log, and the items are put as they were afterwards: the present with later events
undone. The log does not say when an unchanged item was seen, so that is taken to be in the last of those runs.
"""

from itertools import groupby

import pyarrow as pa

from scrapeledger.batch.columns import TIME
from scrapeledger.config.schema import Schema
from scrapeledger.sql import column, commas, count, from_json, literal, name, registered, to_json
from scrapeledger.store.ledger import Timeline
from scrapeledger.store.plan import Plan, Stretch
from scrapeledger.store.tables import (
    NEVER,
    ON_TIMELINE,
    TIMELINE_ORDER,
    Kind,
    WorkTables,
    log_table,
    logged_value,
    stale,
    stale_currency,
)


def is_lost(stretch: Stretch) -> bool:
    """Whether a batch that counts in it is missing or damaged."""
    return not all(run.batch.is_sound() for run in stretch.runs)


def lost_spans(work: WorkTables, plan: Plan, stretches: range) -> list[range]:
    """The lost ones among `stretches`, each span with any deploy that the store has compared with it."""
    applied = set(column(work.db, "SELECT id FROM _ledger.batches WHERE standing = 'counted'"))
    lost = set()
    for number in stretches:
        infos = [run.batch.info for run in plan.stretches[number].runs]
        # Its readings of the page before are filed under captures that only the lost batch named.
        is_compared = number - 1 in lost and all(info.has_other_readings and info.id in applied for info in infos)
        if is_compared or is_lost(plan.stretches[number]):
            lost.add(number)
    spans = (list(span) for is_in, span in groupby(stretches, lost.__contains__) if is_in)
    return [range(span[0], span[-1] + 1) for span in spans]


def take_from_log(work: WorkTables, plan: Plan, span: range, stored: Timeline) -> None:
    """Do to the tables what applying these stretches did to the store's."""
    db, log = work.db, f"{log_table(stored.table)} WHERE source = {literal(stored.source)} AND {ON_TIMELINE}"
    start, (end, last_run) = plan.stretches[span.start].runs[0].start, plan.stretches[span[-1]].end
    since, until = (f"({literal(moment)}, {literal(run_id)})" for moment, run_id in (start, (end, last_run)))
    place = "(changed_at, run_id)"
    columns = commas(map(name, column(db, f"DESCRIBE {work.events}")))
    db.execute(f"INSERT INTO {work.events} SELECT {columns} FROM {log} AND {place} BETWEEN {since} AND {until}")

    present = set(column(db, f"DESCRIBE {stored.items}"))
    fields = [field for field in work.schema.fields if field in present]
    _start_from_late_runs(work, fields, f"{place} >= {since}")
    first = f"arg_min({{'value': old_value, 'kind': kind}}, {TIMELINE_ORDER})"
    undone = [f"{first} FILTER (is_later AND field = {literal(field)}) AS {name(field)}" for field in fields]
    latest = f"arg_max({{'at': changed_at, 'listed': new_value::BOOLEAN}}, {TIMELINE_ORDER})"
    undone.append(f"{latest} FILTER (field = 'listed' AND NOT is_later) AS _listing")
    events = f"""
        SELECT item_id AS _item, {commas(undone)},
            max(previous_seen_at) FILTER (is_later AND previous_seen_at <= {literal(end)}) AS _seen
        FROM (SELECT * REPLACE (if(field = 'listed', new_value, NULL) AS new_value), {place} > {until} AS is_later
              FROM {log}) GROUP BY item_id"""
    runs = [run for stretch in plan.stretches[: span.stop] for run in stretch.runs]
    about_runs = {
        "batch": pa.array([run.batch.info.id for run in runs]),
        "version": pa.array([run.batch.version for run in runs]),
        "began": pa.array([run.start[0] for run in runs], TIME),
        "next_ended": pa.array([*(run.end[0] for run in runs[1:]), None], TIME),
    }
    with registered(db, "runs_so_far", pa.table(about_runs)):
        db.execute(
            f"""CREATE OR REPLACE TEMP TABLE rewound AS
                SELECT {work.last_item_id} + row_number() OVER () AS id, {_columns(work.schema, fields, literal(end))}
                FROM (
                    SELECT item.*, undone, last_seen > {literal(end)} AS _seen_later,
                        if(_seen_later, coalesce(_seen, greatest(first_seen, {literal(runs[-1].start[0])})), last_seen)
                            AS _seen_then
                    FROM {stored.items} item LEFT JOIN ({events}) undone ON _item = id
                    WHERE first_seen <= {literal(end)} AND coalesce(delisted_at >= {literal(start[0])}, true)
                ) item ASOF JOIN runs_so_far run ON _seen_then >= run.began;
                DELETE FROM {work.items} WHERE source_id IN (SELECT source_id FROM rewound)"""
        )
    work.last_item_id += count(db, f"INSERT INTO {work.items} BY NAME FROM rewound")


def _start_from_late_runs(work: WorkTables, fields: list[str], is_copied: str) -> None:
    """A late run may have seen an item just before a copied change, which then starts from what that run saw."""
    for field in fields:
        logged = to_json(logged_value(work.schema, field, "item"), work.schema.fields[field].type)
        work.db.execute(
            f"""UPDATE {work.events} event SET old_value = {logged}, previous_seen_at = item.last_seen
                FROM {work.items} item
                WHERE item.source_id = event.source_id AND item.last_seen > event.previous_seen_at AND {is_copied}
                    AND item._version = event.extractor_version AND event.kind = {Kind.CHANGE}
                    AND event.field = {literal(field)} AND event.old_currency IS NOT DISTINCT FROM event.new_currency"""
        )
    work.db.execute(
        f"""DELETE FROM {work.events} WHERE {is_copied} AND kind = {Kind.CHANGE}
            AND old_value IS NOT DISTINCT FROM new_value AND old_currency IS NOT DISTINCT FROM new_currency"""
    )


def _columns(schema: Schema, fields: list[str], end: str) -> str:
    """SQL for the columns of `item` as they were at `end`. Those that the log cannot tell are left out."""

    def unless_seen_later(own: str, otherwise: str = "NULL") -> str:
        return f"if(_seen_later, {otherwise}, item.{own}) AS {own}"

    keys = f"""list_transform(list_filter(_keys, lambda held: held.since <= {end}),
        lambda held: struct_update(held, until := if(held.until <= {end}, held.until, NULL)))"""
    columns = [
        "source_id, first_seen, url, requested_url, _linked_from, _lost_values",
        "_seen_then AS last_seen, run.batch AS _batch, run.version AS _version",
        f"if(_version_since <= {end}, _version_since, NULL) AS _version_since",
        f"nullif({keys}, []) AS _keys",
        "if(NOT undone._listing.listed, undone._listing.at, NULL) AS delisted_at",
        f"if(_seen_later, run.next_ended, if(_missing_since <= {end}, _missing_since, NULL)) AS _missing_since",
        *(
            f"if(_missing_since <= {end}, {own}, NULL) AS {own}"
            for own in ("_miss_held", "_miss_basis", "_miss_unasked")
        ),
        *map(unless_seen_later, ("_capture_uuid", "_capture_name", "_price_form")),
    ]
    for field in fields:
        spec, first = schema.fields[field], f"undone.{name(field)}"
        logged = logged_value(schema, field, "item")
        columns += [
            f"if({first} IS NULL, {logged}, {from_json(f'{first}.value', spec.type)}) AS {name(field)}",
            f"""CASE WHEN {first}.kind = {Kind.FIRST} THEN {NEVER}
                     WHEN item.{stale(field)} < _seen_then THEN item.{stale(field)} END AS {stale(field)}""",
        ]
        if spec.type == "money":
            columns.append(unless_seen_later(stale_currency(field)))
    return commas(columns)
