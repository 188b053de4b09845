"""Updating one timeline in the store to match its plan, in one transaction."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import datetime

from scrapeledger.batch.base import Outcome
from scrapeledger.batch.info import Batch
from scrapeledger.config.schema import Schema
from scrapeledger.sql import Connection, count, row, transaction
from scrapeledger.store import ledger
from scrapeledger.store.apply import log
from scrapeledger.store.apply.checkpoints import Checkpoints
from scrapeledger.store.apply.replay import (
    ReplayStart,
    is_lost,
    replay,
    replay_past_losses,
    scratch_work,
    start_from_files,
)
from scrapeledger.store.apply.run_order import apply_groups
from scrapeledger.store.ledger import FROM_LOG, Commit, Timeline
from scrapeledger.store.plan import Moment, Plan
from scrapeledger.store.tables import (
    EVENT_COLUMNS,
    Kind,
    WorkTables,
    create_items,
    create_log,
    log_table,
    widen_items,
)
from scrapeledger.store.views import create_views
from scrapeledger.workspace.layout import Layout, OlderRunsNeeded
from scrapeledger.workspace.reporting import Reporter

_MOST_GROUPS_IN_PLACE = 3
"""An open transaction keeps every version of the rows that it updates, so long work is done in scratch tables."""


@dataclass
class CommitCounts:
    """What one transaction added to the store."""

    items: int = 0
    changes: int = 0
    retractions: int = 0
    corrections: int = 0


class TimelineUpdate:
    """One commit to one timeline.

    A few new runs at the end are applied in place. Anything else is replayed in scratch tables, and then adopted.
    """

    commit: Commit
    """Taken when the transaction begins."""

    def __init__(self, db: Connection, workspace: Layout, source: str, table: str, plan: Plan) -> None:
        self.db = db
        self.workspace = workspace
        self.plan = plan
        self.stored = ledger.timeline_of(db, source, table)
        self.timeline = self.stored or Timeline(len(ledger.timelines(db)) + 1, table, source, [])
        batches = [batch for choice in plan.choices for batch in choice.batches] + plan.void
        self.schema, self.schema_parsed_at = ledger.widest_schema(db, table, batches)
        self.checkpoints = Checkpoints(workspace, source, table, plan)
        self.learned = CommitCounts()
        self.met_a_loss = False
        self._from_log = self.timeline.from_log()

    @contextmanager
    def applying(self, reparsed: list[Batch], reporter: Reporter) -> Iterator[dict[int, Outcome]]:
        """Apply the plan, and yield the outcome of each applied batch. The block runs within the transaction."""
        start = self._starting_point()
        remaining = range(start.done, len(self.plan.groups))
        lost = {number for number in remaining if is_lost(self.plan.groups[number])}
        self.met_a_loss = bool(lost)
        self._from_log = lost | {number for number in self._from_log if number < start.done}
        goes_on = start.done == len(self.timeline.applied) == self._groups_still_right()
        if self.workspace.first_month(self.timeline.source) and (lost or not goes_on):
            raise OlderRunsNeeded
        if goes_on and len(remaining) <= _MOST_GROUPS_IN_PLACE and not lost:
            with self._committing():
                yield self._apply_in_place(remaining)
        else:
            with scratch_work(self.db, self.workspace, self.schema, start) as work:
                if lost:
                    outcomes = replay_past_losses(work, self.plan, remaining, self.stored, reporter)
                else:
                    outcomes = replay(work, self.plan, remaining, reporter, self.checkpoints)
                with self._committing():
                    log.adopt(work, self.timeline, self.commit, self._log_kept_until(start), reparsed)
                    yield outcomes
        self.checkpoints.thin()

    def _groups_still_right(self) -> int:
        """How many applied groups still match the plan. One copied from the log is redone once its batches are back."""
        for number, (had, group) in enumerate(zip(self.timeline.applied, self.plan.groups, strict=False)):
            if had != group.key and not (had == FROM_LOG + group.key and is_lost(group)):
                return number
        return min(len(self.timeline.applied), len(self.plan.groups))

    def _starting_point(self) -> ReplayStart:
        right = self._groups_still_right()
        in_base = self.plan.groups_in_base
        if self.stored and right == len(self.stored.applied) and right >= in_base:
            return ReplayStart(right, self.stored.items)
        if checkpoint := self.checkpoints.newest(right):
            return ReplayStart(*checkpoint)
        return start_from_files(self.plan, with_events=right < in_base)

    @contextmanager
    def _committing(self) -> Iterator[None]:
        with transaction(self.db):
            self.commit = ledger.next_commit(self.db)
            _prepare_tables(self.db, self.timeline, self.schema, self.schema_parsed_at, is_new=not self.stored)
            yield
            keys = [FROM_LOG + key if number in self._from_log else key for number, key in enumerate(self.plan.keys)]
            ledger.save_timeline(self.db, replace(self.timeline, applied=keys))
            ledger.save_commit(self.db, self.commit)
            self.learned = _learned_in(self.db, self.timeline, self.commit)

    def _apply_in_place(self, groups: range) -> dict[int, Outcome]:
        work = WorkTables(
            self.db, self.schema, self.timeline.items, "new_events", self.commit.last_item_id, self.commit.number
        )
        self.db.execute(f"CREATE OR REPLACE TEMP TABLE {work.events} ({EVENT_COLUMNS})")
        outcomes: dict[int, Outcome] = {}
        for number in groups:
            outcomes |= apply_groups(work, self.plan, [self.plan.groups[number]])
            if not self._from_log:
                self.checkpoints.offer(self.db, work.items, number + 1)
        self.commit.last_item_id = work.last_item_id
        log.append(self.db, self.timeline, self.commit, work.events)
        return outcomes

    def _log_kept_until(self, start: ReplayStart) -> Moment | None:
        """The time up to which the log stays as it is: the replay's start, unless the replay has those events too."""
        if start.events or not start.done:
            return None
        return self.plan.groups[start.done - 1].end


def _prepare_tables(db: Connection, timeline: Timeline, schema: Schema, parsed_at: datetime, *, is_new: bool) -> None:
    before = ledger.schemas(db).get(schema.table)
    ledger.save_schema(db, schema, parsed_at)
    if is_new:
        create_log(db, schema.table)
        create_items(db, timeline.items, schema)
        ledger.save_timeline(db, timeline)
    if is_new or schema != before:
        sharing = [line for line in ledger.timelines(db) if line.table == schema.table]
        if schema != before:
            for line in sharing:
                widen_items(db, line.items, schema)
        create_views(db, schema, sharing, first_time=before is None)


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
