"""Pruning old history: saving a source's items and events in `base/`, so that its old batches can be deleted."""

import shutil
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from scrapeledger.batch.base import Base, Outcome, PrunedBatch, write_base
from scrapeledger.batch.history import History
from scrapeledger.batch.info import Batch
from scrapeledger.store import connection, ledger
from scrapeledger.store.apply.readings import readings_to_keep
from scrapeledger.store.apply.replay import replay_past_losses, scratch_work, start_from_files
from scrapeledger.store.ingested import IngestedBatch
from scrapeledger.store.losses import record_base
from scrapeledger.store.plan import Plan, make_plan
from scrapeledger.workspace.layout import Layout
from scrapeledger.workspace.reporting import Reporter
from scrapeledger.workspace.times import file_stamp


@dataclass(frozen=True)
class PlannedBase:
    """A base that is yet to be saved. It covers the first `groups` run groups of a plan."""

    source: str
    table: str
    plan: Plan
    groups: int

    @property
    def batches(self) -> list[Batch]:
        covered = self.plan.groups[: self.groups]
        return [batch for group in covered for run in group.runs for batch in run.choice.batches]


def plan_bases(history: History, known: list[IngestedBatch], before: datetime) -> list[PlannedBase]:
    """For each table of a source, the runs that ended before `before`, and that no later run overlaps."""
    batches = [entry.batch for entry in known]
    found = []
    for table in sorted({batch.table for batch in batches}):
        plan = make_plan(table, batches, history.bases)
        groups = max(plan.groups_in_base, sum(group.end[0] < before for group in plan.groups))
        if groups:
            found.append(PlannedBase(history.source, table, plan, groups))
    return found


def save_base(workspace: Layout, planned: PlannedBase, reporter: Reporter) -> int:
    """Save the base, after which its batches may be deleted. Returns the bytes that `base/` grew by.

    The caller holds `locks.writing_store`.
    """
    before = _size(workspace.base(planned.source))
    base = planned.plan.base
    if base is None or planned.plan.groups_in_base < planned.groups:
        base = _replay_into_base(workspace, planned, reporter)
    base.check_intact()
    record_base(base, planned.source)
    for folder in base.folder.parent.iterdir():
        if folder != base.folder and folder.is_dir():
            shutil.rmtree(folder)
    return _size(workspace.base(planned.source)) - before


def _size(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def _replay_into_base(workspace: Layout, planned: PlannedBase, reporter: Reporter) -> Base:
    plan = planned.plan
    start = start_from_files(plan, with_events=True)
    cutoff = plan.groups[planned.groups - 1].end
    folder = workspace.base(planned.source) / planned.table / f"{file_stamp(cutoff[0])}-{planned.groups:06}"
    schema = max((batch.info.schema for batch in planned.batches), key=lambda found: found.version)
    outcomes: dict[int, Outcome | None] = {}
    if plan.base:
        outcomes |= {entry.info.id: entry.outcome for entry in plan.base.manifest.entries}
    with connection.reading(workspace) as db, scratch_work(db, workspace, schema, start) as work:
        stored = ledger.timeline_of(db, planned.source, planned.table)
        outcomes |= replay_past_losses(work, plan, range(start.done, planned.groups), stored, reporter)
        entries = [
            PrunedBatch(workspace.relative(batch.path), batch.info, batch.accepted, outcomes.get(batch.info.id))
            for batch in planned.batches
        ]
        items, events = f"FROM {work.items}", f"FROM {work.events}"
        readings = readings_to_keep(work, plan)
        return write_base(db, workspace, folder, cutoff, entries, items=items, events=events, readings=readings)
