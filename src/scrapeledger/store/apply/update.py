"""Bringing one timeline in the store into line with its plan, in one transaction."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import datetime

from scrapeledger.batch.base import Outcome
from scrapeledger.batch.info import Batch
from scrapeledger.config.schema import CURRENCY, Schema
from scrapeledger.sql import Connection, commas, count, literal, name, parquet, row, to_json, transaction
from scrapeledger.store import ledger
from scrapeledger.store.apply.open_run import event_stamps
from scrapeledger.store.apply.replay import Checkpoints, Start, replay, require_batches, scratch_work, start_from_files
from scrapeledger.store.apply.stretch import apply_stretch
from scrapeledger.store.ledger import Commit, Timeline
from scrapeledger.store.plan import Moment, Plan
from scrapeledger.store.tables import (
    EVENT_COLUMNS,
    ON_TIMELINE,
    VALUE_BEFORE,
    Kind,
    WorkTables,
    create_items,
    create_log,
    log_table,
    logged_value,
    widen_items,
)
from scrapeledger.store.views import create_views
from scrapeledger.workspace.layout import Layout
from scrapeledger.workspace.reporting import Reporter

_PLACE = ("source_id", "field", "changed_at", "step")
_CONTENT = ("kind", "old_value", "new_value", "old_currency", "new_currency")
_SAME_EVENT = " AND ".join(f"said.{part} IS NOT DISTINCT FROM fresh.{part}" for part in (*_PLACE, *_CONTENT, "nth"))
_CODE = ("parsed_at", "extractor_version", "git_commit", "schema_version")
_RESTAMPED = ("run_id", "cause", "previous_seen_at", "url", "capture_id", *_CODE)


def append(db: Connection, timeline: Timeline, commit: Commit, events: str) -> int:
    """In time order, so that a query for last week skips the rest of the table."""
    added = count(
        db,
        f"""INSERT INTO {log_table(timeline.table)} BY NAME
            SELECT *, {commit.last_event_id} + row_number() OVER () AS id, $source AS source,
                $at AS recorded_at, $commit AS learned
            FROM (FROM {events} ORDER BY changed_at, run_id, source_id, step, field)""",
        {"source": timeline.source, "at": commit.at, "commit": commit.number},
    )
    commit.last_event_id += added
    return added


def find_difference(work: WorkTables, timeline: Timeline, kept_until: Moment | None) -> None:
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
    """An event stays the same when another run vouches for it, as a longer file does. `nth` tells twins apart."""
    twins = commas((*_PLACE, *_CONTENT))
    return f"(SELECT *, row_number() OVER (PARTITION BY {twins} ORDER BY run_id) AS nth FROM {events})"


def write_difference(work: WorkTables, timeline: Timeline, commit: Commit) -> None:
    """A change that still stands keeps its id, so that nobody is told of it twice. `ids` maps source_id to id."""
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


def retract_items(db: Connection, timeline: Timeline, commit: Commit, items: str) -> None:
    """Items that were never really there. Each gets a retracted listing, so that a client can drop it too."""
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


def add_notices(work: WorkTables, old_items: str, reparsed: list[Batch]) -> None:
    """Add them to the table `added`. `find_difference` has run, and `old_items` is still in place."""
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
    """Beside changes, we have vouched for an item's first values, its parser corrections and its first readings.

    Each of those that fell within a reparsed run is compared with what history now says for that time.
    """
    runs = " UNION ALL ".join(
        f"SELECT {literal(each.run.started_at)} AS began, {literal(each.run.ended_at)} AS ended, {event_stamps(each)}"
        for each in reparsed
    )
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
            old_currency, new_currency, moment AS changed_at, url, reparsed.* EXCLUDE (began, ended)
        FROM compared JOIN ({runs}) reparsed ON moment BETWEEN began AND ended
        WHERE value IS DISTINCT FROM repaired"""
    )


def _currency(work: WorkTables, field: str, side: str) -> str:
    return f"{side}.{name(CURRENCY)}" if work.schema.is_priced(field) else "NULL::VARCHAR"


MOST_STRETCHES_IN_PLACE = 3
"""An open transaction keeps every version of the rows that it updates, so long work is done in scratch tables."""


@dataclass
class CommitCounts:
    """What one transaction added to the store."""

    items: int = 0
    changes: int = 0
    retractions: int = 0
    corrections: int = 0


class TimelineUpdate:
    commit: Commit
    """Taken when the transaction begins."""

    def __init__(self, db: Connection, workspace: Layout, source: str, table: str, plan: Plan) -> None:
        self.db, self.workspace, self.plan = db, workspace, plan
        timelines = ledger.timelines(db)
        self.stored = next((line for line in timelines if (line.source, line.table) == (source, table)), None)
        self.timeline = self.stored or Timeline(len(timelines) + 1, table, source, [])
        batches = [batch for choice in plan.choices for batch in choice.batches]
        self.schema, self.schema_parsed_at = ledger.widest_schema(db, table, batches)
        self.checkpoints = Checkpoints(workspace, source, table, plan)
        self.learned = CommitCounts()

    @contextmanager
    def applying(self, reparsed: list[Batch], reporter: Reporter) -> Iterator[dict[int, Outcome]]:
        """Gives the outcome of each batch that was applied. The block runs within the transaction."""
        start = self._starting_point()
        require_batches(self.plan, start.done)
        remaining = range(start.done, len(self.plan.stretches))
        goes_on = start.done == len(self.timeline.applied) == self._stretches_still_right()
        if goes_on and len(remaining) <= MOST_STRETCHES_IN_PLACE:
            with self._committing():
                yield self._apply_in_place(remaining)
        else:
            with scratch_work(self.db, self.workspace, self.schema, start) as work:
                outcomes = replay(work, self.plan, remaining, reporter, self.checkpoints)
                with self._committing():
                    self._adopt(work, start, reparsed)
                    yield outcomes
        self.checkpoints.thin()

    def _stretches_still_right(self) -> int:
        return sum(had == wanted for had, wanted in zip(self.timeline.applied, self.plan.keys, strict=False))

    def _starting_point(self) -> Start:
        right, in_base = self._stretches_still_right(), self.plan.stretches_in_base
        if self.stored and right == len(self.stored.applied) and right >= in_base:
            return Start(right, self.stored.items)
        if checkpoint := self.checkpoints.newest(right):
            return Start(checkpoint[0], parquet(checkpoint[1]))
        return start_from_files(self.plan, with_events=right < in_base)

    @contextmanager
    def _committing(self) -> Iterator[None]:
        with transaction(self.db):
            self.commit = ledger.next_commit(self.db)
            _prepare_tables(self.db, self.timeline, self.schema, self.schema_parsed_at, is_new=not self.stored)
            yield
            ledger.save_timeline(self.db, replace(self.timeline, applied=self.plan.keys))
            ledger.save_commit(self.db, self.commit)
            self.learned = _learned_in(self.db, self.timeline, self.commit)

    def _apply_in_place(self, stretches: range) -> dict[int, Outcome]:
        work = WorkTables(
            self.db, self.schema, self.timeline.items, "new_events", self.commit.last_item_id, self.commit.number
        )
        self.db.execute(f"CREATE OR REPLACE TEMP TABLE {work.events} ({EVENT_COLUMNS})")
        outcomes: dict[int, Outcome] = {}
        for number in stretches:
            outcomes |= apply_stretch(work, self.plan, self.plan.stretches[number])
            self.checkpoints.offer(self.db, work.items, number + 1)
        self.commit.last_item_id = work.last_item_id
        append(self.db, self.timeline, self.commit, work.events)
        return outcomes

    def _adopt(self, work: WorkTables, start: Start, reparsed: list[Batch]) -> None:
        """Make the replayed items the store's own, under the ids that they had."""
        db, timeline, commit = self.db, self.timeline, self.commit
        kept = 0 if start.events else start.done
        find_difference(work, timeline, self.plan.stretches[kept - 1].end if kept else None)
        add_notices(work, timeline.items, reparsed)
        _match_ids(work, timeline, commit)
        write_difference(work, timeline, commit)
        vanished = f"(FROM {timeline.items} ANTI JOIN ids USING (source_id))"
        retract_items(db, timeline, commit, vanished)
        db.execute(
            f"""DELETE FROM _ledger.retired WHERE timeline = {timeline.number} AND id IN (SELECT id FROM ids);
                INSERT INTO _ledger.retired SELECT {timeline.number}, source_id, id FROM {vanished};
                DROP TABLE {timeline.items}"""
        )
        create_items(db, timeline.items, self.schema)
        db.execute(
            f"""INSERT INTO {timeline.items} BY NAME
                SELECT item.* REPLACE (ids.id AS id, ids._learned AS _learned)
                FROM {work.items} item JOIN ids USING (source_id)"""
        )


def _prepare_tables(db: Connection, timeline: Timeline, schema: Schema, parsed_at: datetime, *, is_new: bool) -> None:
    before = ledger.schemas(db).get(schema.table)
    ledger.save_schema(db, schema, parsed_at)
    if is_new:
        create_log(db, schema.table)
        create_items(db, timeline.items, schema)
        ledger.save_timeline(db, timeline)
    if is_new or schema != before:
        sharing = [line for line in ledger.timelines(db) if line.table == schema.table]
        for line in sharing:
            widen_items(db, line.items, schema)
        create_views(db, schema, sharing, first_time=before is None)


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


def _learned_in(db: Connection, timeline: Timeline, commit: Commit) -> CommitCounts:
    events = row(
        db,
        f"""SELECT count(*) FILTER (kind = {Kind.CHANGE} AND retracted_at IS NULL),
                count(*) FILTER (kind = {Kind.CHANGE} AND retracted_at IS NOT NULL),
                count(*) FILTER (kind IN ({Kind.PARSER}, {Kind.REPAIR}) AND retracted_at IS NULL)
            FROM {log_table(timeline.table)} WHERE learned = $commit OR unlearned = $commit""",
        {"commit": commit.number},
    )
    return CommitCounts(count(db, f"SELECT count(*) FROM {timeline.items} WHERE _learned = {commit.number}"), *events)
