"""Closing old history: saving a source's state and events in `base/`, so that its old batches can go."""

import shutil
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import msgspec

from scrapeledger.batch.base import EVENTS, ITEMS, MANIFEST, READINGS, Base, Entry, Manifest, Outcome, read_bases
from scrapeledger.batch.info import Batch
from scrapeledger.store import connection
from scrapeledger.store.ledger import Known
from scrapeledger.store.lost_base import record_base
from scrapeledger.store.plan import Plan, make_plan
from scrapeledger.store.readings import readings_in
from scrapeledger.store.replay import replay, require_batches, scratch_work, start_from_files
from scrapeledger.store.sql import column, copy_to
from scrapeledger.store.tables import Work, capture_id_of
from scrapeledger.workspace.files import atomic, sha256_of, sync
from scrapeledger.workspace.layout import Workspace
from scrapeledger.workspace.reporting import Reporter
from scrapeledger.workspace.times import file_stamp


@dataclass(frozen=True)
class Closing:
    """The first `stretches` of a plan, which a base can stand in for."""

    source: str
    table: str
    plan: Plan
    stretches: int

    @property
    def batches(self) -> list[Batch]:
        closed = self.plan.stretches[: self.stretches]
        return [batch for stretch in closed for run in stretch.runs for batch in run.choice.batches]


def closings(workspace: Workspace, source: str, known: list[Known], before: datetime) -> list[Closing]:
    """For each table of a source, the runs that ended before `before`, and that no later run overlaps."""
    batches, bases = [entry.batch for entry in known], read_bases(workspace, source)
    found = []
    for table in sorted({batch.table for batch in batches}):
        plan = make_plan(table, batches, bases)
        stretches = max(plan.stretches_in_base, sum(stretch.end[0] < before for stretch in plan.stretches))
        if stretches:
            found.append(Closing(source, table, plan, stretches))
    return found


def close(workspace: Workspace, closing: Closing, reporter: Reporter) -> int:
    """Afterwards `closing.batches` may be deleted. Gives the bytes that `base/` grew by.

    The caller holds `locks.writing_store`.
    """
    before, base = _size(workspace.base(closing.source)), closing.plan.base
    if base is None or closing.plan.stretches_in_base < closing.stretches:
        base = _write_base(workspace, closing, reporter)
    base.check_intact()
    record_base(base, closing.source)
    for folder in base.folder.parent.iterdir():
        if folder != base.folder and folder.is_dir():
            shutil.rmtree(folder)
    return _size(workspace.base(closing.source)) - before


def _size(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def _write_base(workspace: Workspace, closing: Closing, reporter: Reporter) -> Base:
    plan = closing.plan
    start = start_from_files(plan, with_events=True)
    require_batches(plan, start.done, closing.stretches)
    horizon = plan.stretches[closing.stretches - 1].end
    folder = workspace.base(closing.source) / closing.table / f"{file_stamp(horizon[0])}-{closing.stretches:06}"
    folder.mkdir(parents=True, exist_ok=True)
    schema = max((batch.info.schema for batch in closing.batches), key=lambda found: found.version)
    with connection.in_memory(workspace) as db, scratch_work(db, workspace, schema, start) as work:
        outcomes: dict[int, Outcome | None] = {}
        outcomes |= {entry.info.id: entry.outcome for entry in plan.base.manifest.entries} if plan.base else {}
        outcomes |= replay(work, plan, range(start.done, closing.stretches), reporter)
        contents = {ITEMS: f"FROM {work.items}", EVENTS: f"FROM {work.events}", READINGS: _readings_needed(work, plan)}
        digests = {name: _save(work, select, folder / name) for name, select in contents.items() if select}
    entries = [
        Entry(workspace.relative(batch.path), batch.info, batch.accepted, outcomes.get(batch.info.id))
        for batch in closing.batches
    ]
    manifest = Manifest(horizon=horizon, entries=entries, digests=digests)
    with atomic(folder / MANIFEST) as draft:
        draft.write_bytes(msgspec.json.encode(manifest))
    for parent in folder.parents[:4]:
        sync(parent)
    return Base(folder, manifest, workspace)


def _save(work: Work, select: str, path: Path) -> str:
    # Until its manifest is written, a base is only what an interrupted prune left.
    with atomic(path, replace=True) as draft:
        copy_to(work.db, select, draft)
    return sha256_of(path)


def _readings_needed(work: Work, plan: Plan) -> str:
    """What the next observation of each item may ask of the batches that are about to go."""
    last_seen_in = set(column(work.db, f"SELECT DISTINCT _batch FROM {work.items}"))
    choices = [choice for choice in plan.choices if choice.counted.info.id in last_seen_in]
    rivals = [
        batch
        for choice in choices
        for batch in choice.batches
        if batch.version != choice.counted.version and batch is choice.reading_by(batch.version)
    ]
    readings = readings_in(plan, (choice.counted for choice in choices), rivals, work.schema)
    return (
        readings
        and f"""SELECT reading.* FROM ({readings}) reading JOIN {work.items} item USING (source_id)
                WHERE (reading.capture_id = {capture_id_of("item")}) <> (reading._version = item._version)"""
    )
