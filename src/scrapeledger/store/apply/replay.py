"""Working out a source's items and events away from the store, from the nearest saved state."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

from scrapeledger.batch.base import Outcome
from scrapeledger.batch.info import Batch
from scrapeledger.batch.rows import unpacked
from scrapeledger.config.schema import Schema
from scrapeledger.sql import Connection, count, literal, transaction
from scrapeledger.store.apply import working_set
from scrapeledger.store.apply.checkpoints import Checkpoints
from scrapeledger.store.apply.rewind import lost_spans, take_from_log
from scrapeledger.store.apply.stretch import apply_stretches
from scrapeledger.store.connection import can_write_in
from scrapeledger.store.ledger import Timeline
from scrapeledger.store.plan import Plan, Stretch
from scrapeledger.store.tables import EVENT_COLUMNS, WorkTables, create_items
from scrapeledger.workspace.layout import Layout
from scrapeledger.workspace.reporting import Reporter

_NOT_READ = ("branches", "worker", "payload_digest", "input_digest", "capture_file", "capture_offset")
"""The larger columns of a batch that a replay has no use for."""
_SMALL_MONTH = 200_000
MOST_STRETCHES = 512


@dataclass(frozen=True)
class ReplayStart:
    """Where a replay begins."""

    done: int = 0
    """Stretches that `items` covers."""
    items: str | None = None
    events: str | None = None
    """The events of those stretches, if the replay must supply them too."""


def start_from_files(plan: Plan, *, with_events: bool) -> ReplayStart:
    """The start that needs no store and no checkpoint: the base, or else nothing."""
    if plan.base is None:
        return ReplayStart()
    plan.base.check_intact()
    events = plan.base.events if with_events else None
    return ReplayStart(plan.stretches_in_base, plan.base.items, events)


@contextmanager
def scratch_work(db: Connection, workspace: Layout, schema: Schema, start: ReplayStart) -> Iterator[WorkTables]:
    """Tables in a file, which DuckDB can compress between stretches. The caller holds `locks.writing_store`."""
    folder = workspace.scratch / "replay"
    shutil.rmtree(folder, ignore_errors=True)
    if can_write_in(folder):
        folder.mkdir()
    else:
        folder = Path(tempfile.mkdtemp())
    try:
        db.execute(f"ATTACH {literal(folder / 'replay.duckdb')} AS replay")
        work = WorkTables(db, schema, "replay.items", "replay.events")
        create_items(db, work.items, schema)
        db.execute(f"CREATE TABLE {work.events} ({EVENT_COLUMNS})")
        for table, rows in ((work.items, start.items), (work.events, start.events)):
            if rows:
                db.execute(f"INSERT INTO {table} BY NAME FROM {rows}")
        work.last_item_id = count(db, f"SELECT coalesce(max(id), 0) FROM {work.items}")
        yield work
    finally:
        try:
            db.execute("DETACH DATABASE IF EXISTS replay")
        finally:
            shutil.rmtree(folder, ignore_errors=True)


def replay_past_losses(
    work: WorkTables, plan: Plan, stretches: range, stored: Timeline | None, reporter: Reporter
) -> dict[int, Outcome]:
    """As `replay`, where some batches may be lost. The connection has the store, whose log stands in for those."""
    outcomes: dict[int, Outcome] = {}
    done = stretches.start
    for span in lost_spans(work, plan, stretches):
        outcomes |= replay(work, plan, range(done, span.start), reporter)
        if stored:
            take_from_log(work, plan, span, stored)
        done = span.stop
    return outcomes | replay(work, plan, range(done, stretches.stop), reporter)


def replay(
    work: WorkTables, plan: Plan, stretches: range, reporter: Reporter, checkpoints: Checkpoints | None = None
) -> dict[int, Outcome]:
    """Apply these stretches of the plan, and give each batch's outcome by its id."""
    outcomes: dict[int, Outcome] = {}
    done = stretches.start
    for stop, large in _month_groups(plan, stretches):
        with unpacked(work.db, large, without=_NOT_READ):
            while done < stop:
                end = done + _count_small(plan.stretches[done:stop])
                if checkpoints:
                    end = checkpoints.last_stop(done, end)
                with transaction(work.db):
                    outcomes |= apply_stretches(work, plan, plan.stretches[done:end])
                done = end
                if checkpoints:
                    checkpoints.offer(work.db, work.items, done)
                reporter.progress("apply runs", done - stretches.start, len(stretches))
    return outcomes


def _count_small(stretches: list[Stretch]) -> int:
    """How many of the first stretches to apply together, since loading and saving costs more than a small run does."""
    rows = 0
    for number, stretch in enumerate(stretches[:MOST_STRETCHES]):
        own = sum(run.batch.info.counts.rows for run in stretch.runs)
        rows += own
        if own > working_set.FEW_ROWS or rows > working_set.PART_ROWS:
            return max(number, 1)
    return min(len(stretches), MOST_STRETCHES)


def _month_groups(plan: Plan, stretches: range) -> list[tuple[int, list[Batch]]]:
    """Group the stretches by month, so that each pack is read once. Small months share a group, and stay packed.

    Gives where each group ends, and its batches to unpack.
    """
    groups: list[tuple[int, list[Batch]]] = []
    for _, of_month in groupby(stretches, lambda number: f"{plan.stretches[number].end[0]:%Y-%m}"):
        numbers = list(of_month)
        batches = [run.batch for number in numbers for run in plan.stretches[number].runs]
        if sum(batch.info.counts.rows for batch in batches) <= _SMALL_MONTH:
            batches = []
            if groups and not groups[-1][1]:
                groups.pop()
        groups.append((numbers[-1] + 1, batches))
    return groups
