"""The one set-based step: apply at most one observation of each item."""

from scrapeledger.store.field_rules import FieldRules, event
from scrapeledger.store.item_writes import move_stamps, store_judged
from scrapeledger.store.open_run import OpenRun, event_stamps
from scrapeledger.store.plan import Plan
from scrapeledger.store.readings import readings_across
from scrapeledger.store.sql import column, commas, count, literal, name
from scrapeledger.store.tables import Kind, Work, capture_columns, capture_id_of


def observe(work: Work, plan: Plan, run: OpenRun, rows: str) -> None:
    """Most observations equal the one before, and only move its stamps. The rest go through the field rules."""
    db = work.db
    digested = f"(SELECT *, {_digest(run)} AS _digest FROM ({rows}))"
    if not count(db, f"SELECT count(*) FROM (FROM {work.items} LIMIT 1)"):
        _add_new_items(work, run, digested)
        return
    moved = count(
        db,
        f"""CREATE OR REPLACE TEMP TABLE moved AS
            FROM {digested} ANTI JOIN (SELECT source_id, _digest FROM {work.items}) USING (source_id, _digest)""",
    )
    known = _judge_known_items(work, plan, run) if moved else 0
    move_stamps(work, run.batch, rows)
    if known:
        store_judged(work, known)
        _record_events(work, run)
    if moved > known:
        _add_new_items(work, run, "(FROM moved ANTI JOIN judged USING (source_id))")


def _digest(run: OpenRun) -> str:
    """All that the field rules look at. It is only a shortcut: a digest that differs needlessly costs only time."""
    info = run.batch.info
    settings = literal(f"{run.batch.version} {info.fields_read} {sorted(run.outcome.held_fields)}")
    return f"hash({commas([settings, 'url', 'requested_url', 'map_keys(errors)', *map(name, info.fields_read)])})"


def _rules(work: Work, run: OpenRun, *, across_versions: bool = False) -> list[FieldRules]:
    return [FieldRules(field, work.schema, run, across_versions=across_versions) for field in work.schema.fields]


def _add_new_items(work: Work, run: OpenRun, rows: str) -> None:
    fields = "".join(f", {part}" for rules in _rules(work, run) for part in rules.first_sighting())
    added = count(
        work.db,
        f"""INSERT INTO {work.items} BY NAME
            SELECT {work.last_item_id} + row_number() OVER () AS id, source_id,
                fetched_at AS first_seen, fetched_at AS last_seen, url, requested_url, {capture_columns("capture_id")},
                {run.batch.info.id} AS _batch, {literal(run.batch.version)} AS _version,
                _digest, {work.commit} AS _learned {fields}
            FROM {rows} seen""",
    )
    work.last_item_id += added
    run.outcome.new_items += added


def _judge_known_items(work: Work, plan: Plan, run: OpenRun) -> int:
    """Fill the table `judged` with the next state of each known item in `moved`, and the events that lead to it."""
    version = literal(run.batch.version)
    joins = _join_readings(work, plan, run)
    rules = _rules(work, run, across_versions=bool(joins))
    relisted = event(
        "delisted_at IS NOT NULL", "listed", Kind.CHANGE, 0, "'false'::JSON", "'true'::JSON", cause="'site'"
    )
    events = [relisted, *(found for each in rules for found in each.events())]

    def layer(parts: list[list[str]]) -> str:
        return "".join(f", {part}" for field_parts in parts for part in field_parts)

    return count(
        work.db,
        f"""
        CREATE OR REPLACE TEMP TABLE judged AS
        WITH gathered AS (
            SELECT _item.* REPLACE (seen.url AS url, seen.requested_url AS requested_url, seen._digest AS _digest),
                _item AS _old, seen.fetched_at, seen.capture_id {layer([each.gather() for each in rules])}
            FROM {work.items} _item JOIN moved seen USING (source_id) {joins}
        ), aligned AS (SELECT * {layer([each.align() for each in rules])} FROM gathered
        ), compared AS (SELECT * {layer([each.compare() for each in rules])} FROM aligned)
        SELECT id, source_id, first_seen, fetched_at AS last_seen, url, requested_url,
            capture_id, {capture_columns("capture_id")}, {run.batch.info.id} AS _batch, {version} AS _version,
            CASE WHEN _version = {version} THEN _version_since ELSE fetched_at END AS _version_since,
            NULL::TIMESTAMPTZ AS delisted_at, NULL::TIMESTAMPTZ AS _missing_since, NULL::BOOLEAN AS _miss_held,
            _digest, _learned, _old {layer([each.new_state() for each in rules])},
            CASE WHEN {" OR ".join(f"({found.condition})" for found in events)}
                THEN [{commas(f"CASE WHEN {found.condition} THEN {found.record} END" for found in events)}]
            END AS _events
        FROM compared""",
    )


def _join_readings(work: Work, plan: Plan, run: OpenRun) -> str:
    """Joins that bring in `earlier` and `later`, or nothing if no item meets a version boundary with evidence."""
    version = literal(run.batch.version)
    crossing = f"FROM {work.items} SEMI JOIN moved USING (source_id) WHERE _version <> {version}"
    earlier_batches = column(work.db, f"SELECT DISTINCT _batch {crossing}")
    readings = readings_across(plan, run.run, earlier_batches, work.schema) if earlier_batches else None
    if readings is None:
        return ""
    work.db.execute(f"CREATE OR REPLACE TEMP TABLE readings AS {readings}")
    return f"""
        LEFT JOIN readings earlier ON earlier.source_id = _item.source_id
            AND earlier.capture_id = {capture_id_of("_item")}
            AND earlier._version = nullif({version}, _item._version)
        LEFT JOIN readings later ON later.source_id = _item.source_id AND later.capture_id = seen.capture_id
            AND later._version = nullif(_item._version, {version})"""


def _record_events(work: Work, run: OpenRun) -> None:
    work.db.execute(
        f"""CREATE OR REPLACE TEMP TABLE happened AS
            SELECT id AS item_id, source_id, last_seen AS changed_at, url, capture_id, event.*
            FROM (SELECT id, source_id, last_seen, url, capture_id, unnest(_events) AS event FROM judged)
            WHERE event IS NOT NULL;
            INSERT INTO {work.events} BY NAME SELECT *, {event_stamps(run.batch)} FROM happened"""
    )
    run.outcome.changes += count(work.db, f"SELECT count(*) FROM happened WHERE kind = {Kind.CHANGE}")
