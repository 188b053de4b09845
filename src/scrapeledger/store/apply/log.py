"""Writing the event log: adding new events, and copying a replay's items and events into the store.

An event that clients may have seen is never rewritten. One that a replay no longer produces is retracted, and a value
that changed without an event gets a notice.
"""

from scrapeledger.batch.info import Batch
from scrapeledger.config.schema import CURRENCY
from scrapeledger.sql import Connection, commas, count, literal, name, to_json
from scrapeledger.store.apply.item_table import event_stamps
from scrapeledger.store.ledger import Commit, Timeline
from scrapeledger.store.past import save_former_items
from scrapeledger.store.plan import Moment
from scrapeledger.store.tables import (
    ON_TIMELINE,
    VALUE_BEFORE,
    Kind,
    WorkTables,
    create_items,
    log_table,
    logged_value,
)

_PLACE = ("source_id", "field", "changed_at", "step")
_CONTENT = ("kind", "old_value", "new_value", "old_currency", "new_currency")
_SAME_EVENT = " AND ".join(f"said.{part} IS NOT DISTINCT FROM fresh.{part}" for part in (*_PLACE, *_CONTENT, "nth"))
_CODE = ("parsed_at", "extractor_version", "git_commit", "schema_version")
_RESTAMPED = ("run_id", "cause", "previous_seen_at", "url", "capture_id", *_CODE)


def append(db: Connection, timeline: Timeline, commit: Commit, events: str) -> None:
    """Add `events` to the log in time order, so that a query for last week skips the rest of the table."""
    commit.last_event_id += count(
        db,
        f"""INSERT INTO {log_table(timeline.table)} BY NAME
            SELECT *, {commit.last_event_id} + row_number() OVER () AS id, $source AS source,
                $at AS recorded_at, $commit AS learned
            FROM (FROM {events} ORDER BY changed_at, run_id, source_id, step, field)""",
        {"source": timeline.source, "at": commit.at, "commit": commit.number},
    )


def adopt(
    work: WorkTables, timeline: Timeline, commit: Commit, kept_until: Moment | None, reparsed: list[Batch]
) -> None:
    """Copy the replayed items into the store under their old ids, and update the log to match.

    The replay produced the events after `kept_until`. `reparsed` are the batches that replaced another.
    """
    db = work.db
    _find_difference(work, timeline, kept_until)
    save_former_items(work, timeline, commit, "SELECT source_id FROM withdrawn UNION SELECT source_id FROM added")
    _add_notices(work, timeline.items, reparsed)
    _match_ids(work, timeline, commit)
    _write_difference(work, timeline, commit)
    vanished = f"(FROM {timeline.items} ANTI JOIN ids USING (source_id))"
    _retract_items(db, timeline, commit, vanished)
    db.execute(
        f"""DELETE FROM _ledger.retired WHERE timeline = {timeline.number} AND id IN (SELECT id FROM ids);
            INSERT INTO _ledger.retired SELECT {timeline.number}, source_id, id FROM {vanished};
            DROP TABLE {timeline.items}"""
    )
    create_items(db, timeline.items, work.schema)
    db.execute(
        f"""INSERT INTO {timeline.items} BY NAME
            SELECT item.* REPLACE (ids.id AS id, ids._learned AS _learned)
            FROM {work.items} item JOIN ids USING (source_id)"""
    )


def _find_difference(work: WorkTables, timeline: Timeline, kept_until: Moment | None) -> None:
    """Fill the tables `said` (the log after `kept_until`), `withdrawn` and `added`."""
    later = "true"
    if kept_until:
        moment, run_id = literal(kept_until[0]), literal(kept_until[1])
        later = f"changed_at >= {moment} AND (changed_at, run_id) > ({moment}, {run_id})"
    said, fresh = _numbered("said"), _numbered(work.events)
    work.db.execute(
        f"""CREATE OR REPLACE TEMP TABLE said AS FROM {log_table(timeline.table)}
                WHERE source = {literal(timeline.source)} AND {ON_TIMELINE} AND {later};
            CREATE OR REPLACE TEMP TABLE withdrawn AS
                SELECT * EXCLUDE (nth) FROM {said} said ANTI JOIN {fresh} fresh ON {_SAME_EVENT};
            CREATE OR REPLACE TEMP TABLE added AS
                SELECT * EXCLUDE (nth) FROM {fresh} fresh ANTI JOIN {said} said ON {_SAME_EVENT}"""
    )


def _numbered(events: str) -> str:
    """Number identical events with `nth`. The run is not compared, since a longer file may produce the same event."""
    twins = commas((*_PLACE, *_CONTENT))
    return f"(SELECT *, row_number() OVER (PARTITION BY {twins} ORDER BY run_id) AS nth FROM {events})"


def _write_difference(work: WorkTables, timeline: Timeline, commit: Commit) -> None:
    """Retract and add events. An unchanged event keeps its id, so that no client receives it twice."""
    db, log = work.db, log_table(timeline.table)
    db.execute(
        f"UPDATE {log} SET retracted_at = ?, unlearned = ? WHERE id IN (SELECT id FROM withdrawn)",
        [commit.at, commit.number],
    )
    db.execute(
        f"""UPDATE {log} event SET {commas(f"{part} = fresh.{part}" for part in _RESTAMPED)}
            FROM {_numbered("said")} said JOIN {_numbered(work.events)} fresh ON {_SAME_EVENT}
            WHERE event.id = said.id
                AND ({" OR ".join(f"said.{part} IS DISTINCT FROM fresh.{part}" for part in _RESTAMPED)})"""
    )
    append(db, timeline, commit, "(SELECT added.* REPLACE (ids.id AS item_id) FROM added JOIN ids USING (source_id))")


def _retract_items(db: Connection, timeline: Timeline, commit: Commit, items: str) -> None:
    """Log a retracted listing for each item that turned out never to exist, so that clients can drop it too."""
    commit.last_event_id += count(
        db,
        f"""INSERT INTO {log_table(timeline.table)} BY NAME
            SELECT {commit.last_event_id} + row_number() OVER () AS id, id AS item_id, $source AS source, source_id,
                'listed' AS field, 'true' AS new_value, {Kind.CHANGE} AS kind, 'unknown' AS cause,
                first_seen AS changed_at, url, _version AS extractor_version,
                $at AS recorded_at, _learned AS learned, $at AS retracted_at, $commit AS unlearned
            FROM {items}""",
        {"source": timeline.source, "at": commit.at, "commit": commit.number},
    )


def _add_notices(work: WorkTables, old_items: str, reparsed: list[Batch]) -> None:
    """Add notices to the table `added`. Call it after `_find_difference`, while `old_items` still exists."""
    if not work.schema.tracked:
        return
    _gather_final_values(work, old_items)
    if reparsed:
        _note_repairs(work, reparsed)
    # A late run can settle a duplicate or an unread field differently, and a client's copy must follow.
    work.db.execute(
        f"""INSERT INTO added BY NAME
            SELECT source_id, field, old_final AS old_value, new_final AS new_value, old_currency, new_currency,
                {Kind.SHIFT} AS kind, 1 AS step, last_seen AS changed_at, url
            FROM finals ANTI JOIN added USING (source_id, field)
            ANTI JOIN (FROM withdrawn WHERE kind = {Kind.CHANGE}) USING (source_id, field)
            WHERE old_final IS DISTINCT FROM new_final"""
    )


def _gather_final_values(work: WorkTables, old_items: str) -> None:
    """Fill the table `finals` with each field's last logged value before and after, for the items that differ."""
    schema = work.schema
    pairs = {field: [logged_value(schema, field, side) for side in ("old", "new")] for field in schema.tracked}
    differs = " OR ".join(f"{old} IS DISTINCT FROM {new}" for old, new in pairs.values())
    values = commas(
        f"""{{'field': {literal(field)}, 'old_final': {to_json(old, schema.fields[field].type)},
              'new_final': {to_json(new, schema.fields[field].type)},
              'old_currency': {_currency(work, field, "old")}, 'new_currency': {_currency(work, field, "new")}}}"""
        for field, (old, new) in pairs.items()
    )
    work.db.execute(
        f"""CREATE OR REPLACE TEMP TABLE finals AS
            SELECT source_id, old.first_seen, new.last_seen, new.url, unnest([{values}], recursive := true)
            FROM {old_items} old JOIN {work.items} new USING (source_id)
            WHERE {differs} OR source_id IN (SELECT source_id FROM withdrawn UNION SELECT source_id FROM added)"""
    )


def _note_repairs(work: WorkTables, reparsed: list[Batch]) -> None:
    """Add a notice for each value that a reparse changed and that no change event covers.

    Clients have also seen an item's first values, its parser corrections and its first readings. Each of those within a
    reparsed run is compared with what the history now says for that time.
    """
    work.db.register("reparsed", event_stamps(reparsed))
    work.db.execute(
        f"""
        INSERT INTO added BY NAME
        WITH first_said AS (SELECT source_id, field, {VALUE_BEFORE} AS first FROM said GROUP BY ALL),
        vouched AS (
            SELECT finals.*, first_seen AS moment, CASE WHEN first IS NULL THEN old_final ELSE first.value END AS value
            FROM finals LEFT JOIN first_said USING (source_id, field)
            UNION ALL
            SELECT finals.*, changed_at, new_value FROM finals JOIN withdrawn USING (source_id, field)
            WHERE kind IN ({Kind.PARSER}, {Kind.FIRST})
        ),
        replayed AS (SELECT source_id, field, changed_at, {VALUE_BEFORE} AS next FROM {work.events} GROUP BY ALL),
        compared AS (
            SELECT vouched.*, CASE WHEN next IS NULL THEN new_final ELSE next.value END AS repaired
            FROM vouched ASOF LEFT JOIN replayed
                ON replayed.source_id = vouched.source_id AND replayed.field = vouched.field
                AND vouched.moment < replayed.changed_at
        )
        SELECT DISTINCT ON (source_id, field, moment)
            source_id, field, value AS old_value, repaired AS new_value, {Kind.REPAIR} AS kind, 1 AS step,
            old_currency, new_currency, moment AS changed_at, url, reparsed.* EXCLUDE (batch, began, ended)
        FROM compared JOIN reparsed ON moment BETWEEN began AND ended
        WHERE value IS DISTINCT FROM repaired"""
    )
    work.db.unregister("reparsed")


def _currency(work: WorkTables, field: str, side: str) -> str:
    return f"{side}.{name(CURRENCY)}" if work.schema.is_priced(field) else "NULL::VARCHAR"


def _match_ids(work: WorkTables, timeline: Timeline, commit: Commit) -> None:
    """Fill the table `ids`: for each replayed item, the id that the store gave it before, or a new one."""
    work.db.execute(
        f"""CREATE OR REPLACE TEMP TABLE ids AS
            SELECT source_id, coalesce(old.id, retired.id) AS id, coalesce(old._learned, {commit.number}) AS _learned
            FROM {work.items} LEFT JOIN {timeline.items} old USING (source_id)
            LEFT JOIN (FROM _ledger.retired WHERE timeline = {timeline.number}) retired USING (source_id)"""
    )
    commit.last_item_id += count(
        work.db,
        f"""INSERT INTO ids SELECT source_id, {commit.last_item_id} + row_number() OVER (), _learned
            FROM ids WHERE id IS NULL""",
    )
    work.db.execute("DELETE FROM ids WHERE id IS NULL")
