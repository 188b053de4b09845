"""Closing old history: saving a source's state and events in `base/`, so that its old batches can go.

Nothing can rebuild a base, so each leaves a marker in `rows/`, by which its loss is noticed.
"""

import shutil
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from shlex import quote

from scrapeledger.archive.storage import is_kept, pruned_files, run_id_in
from scrapeledger.batch.base import Base, Outcome, PrunedBatch, read_bases, write_base
from scrapeledger.batch.files import batch_paths, read_batch
from scrapeledger.batch.info import Batch, RunInfo
from scrapeledger.errors import Error
from scrapeledger.sql import in_memory
from scrapeledger.store.apply.readings import readings_to_keep
from scrapeledger.store.apply.replay import replay, require_batches, scratch_work, start_from_files
from scrapeledger.store.ingested import IngestedBatch
from scrapeledger.store.plan import Plan, make_plan
from scrapeledger.workspace.files import sync
from scrapeledger.workspace.layout import Layout
from scrapeledger.workspace.reporting import Reporter
from scrapeledger.workspace.times import file_stamp

_WAIVED = ".lost"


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


def closings(workspace: Layout, source: str, known: list[IngestedBatch], before: datetime) -> list[Closing]:
    """For each table of a source, the runs that ended before `before`, and that no later run overlaps."""
    batches, bases = [entry.batch for entry in known], read_bases(workspace, source)
    found = []
    for table in sorted({batch.table for batch in batches}):
        plan = make_plan(table, batches, bases)
        stretches = max(plan.stretches_in_base, sum(stretch.end[0] < before for stretch in plan.stretches))
        if stretches:
            found.append(Closing(source, table, plan, stretches))
    return found


def close(workspace: Layout, closing: Closing, reporter: Reporter) -> int:
    """Afterwards `closing.batches` may be deleted. Gives the bytes that `base/` grew by.

    The caller holds `locks.writing_store`.
    """
    before = _size(workspace.base(closing.source))
    base = closing.plan.base
    if base is None or closing.plan.stretches_in_base < closing.stretches:
        base = _replay_into_base(workspace, closing, reporter)
    base.check_intact()
    record_base(base, closing.source)
    for folder in base.folder.parent.iterdir():
        if folder != base.folder and folder.is_dir():
            shutil.rmtree(folder)
    return _size(workspace.base(closing.source)) - before


def _size(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def _replay_into_base(workspace: Layout, closing: Closing, reporter: Reporter) -> Base:
    plan = closing.plan
    start = start_from_files(plan, with_events=True)
    require_batches(plan, start.done, closing.stretches)
    horizon = plan.stretches[closing.stretches - 1].end
    folder = workspace.base(closing.source) / closing.table / f"{file_stamp(horizon[0])}-{closing.stretches:06}"
    schema = max((batch.info.schema for batch in closing.batches), key=lambda found: found.version)
    outcomes: dict[int, Outcome | None] = {}
    if plan.base:
        outcomes |= {entry.info.id: entry.outcome for entry in plan.base.manifest.entries}
    with in_memory(workspace) as db, scratch_work(db, workspace, schema, start) as work:
        outcomes |= replay(work, plan, range(start.done, closing.stretches), reporter)
        entries = [
            PrunedBatch(workspace.relative(batch.path), batch.info, batch.accepted, outcomes.get(batch.info.id))
            for batch in closing.batches
        ]
        items, events = f"FROM {work.items}", f"FROM {work.events}"
        readings = readings_to_keep(work, plan)
        return write_base(db, workspace, folder, horizon, entries, items=items, events=events, readings=readings)


@dataclass(frozen=True)
class LostBase:
    """History that should be in `folder` and is not."""

    folder: str
    problem: str
    waiver: Path
    """The file with which a person gives that history up."""
    stops_ingest: bool
    """The store lacks that history too, and has yet to be built without it."""

    @property
    def remedy(self) -> str:
        return (
            f"Restore {self.folder} from a backup. If it is gone for good, go on without it: "
            f"mkdir -p {quote(str(self.waiver.parent))} && touch {quote(str(self.waiver))}"
        )


def record_base(base: Base, source: str) -> None:
    """Leave the evidence that this base exists: an empty file named TABLE.HORIZON."""
    marker = _markers(base.workspace, source) / f"{base.table}.{base.folder.name}"
    if not marker.exists():
        marker.parent.mkdir(parents=True, exist_ok=True)
        marker.touch()
        sync(marker.parent)
        sync(marker.parent.parent)


def lost_bases(workspace: Layout, source: str, bases: list[Base], known: list[Batch]) -> list[LostBase]:
    """The bases that are missing, or older than the last prune made. `known` are the store's batches."""
    names = sorted(marker.name for marker in _markers(workspace, source).glob("[!.]*"))
    if not names:
        return _lost_without_marker(workspace, source, bases, known)
    newest = dict(name.split(".") for name in names if name.count(".") == 1 and not name.endswith(_WAIVED))
    present = {base.table: base.folder.name for base in bases}
    lost = []
    for table, horizon in newest.items():
        waiver = _markers(workspace, source) / f"{table}.{horizon}{_WAIVED}"
        if present.get(table, "") >= horizon or waiver.exists():
            continue
        ends = (batch.run.ended_at for batch in known if batch.table == table)
        in_store = any(end and horizon.startswith(file_stamp(end)) for end in ends)
        problem = f"lacks {table}/{horizon}, the base that holds the history of the batches that prune removed"
        lost.append(LostBase(workspace.relative(workspace.base(source)), problem, waiver, stops_ingest=not in_store))
    return lost


def _lost_without_marker(workspace: Layout, source: str, bases: list[Base], known: list[Batch]) -> list[LostBase]:
    """Release 0.1.0 left no markers. But it pruned only ingested archives, so each has a batch or is in a base."""
    folder = f"{workspace.relative(workspace.captures(source))}/"
    pruned = {file for file in pruned_files(workspace) if file.startswith(folder)}
    if not pruned:
        return []
    batches = [*known, *(batch for base in bases for batch in base.batches)]
    if not _unexplained(workspace, pruned, (batch.run for batch in batches)):
        return []
    seen = {batch.path for batch in batches}
    try:
        batches += [read_batch(path) for path in batch_paths(workspace, source) if path not in seen]
    except Error:
        return []  # The damaged batch, which is reported by itself, may be the explanation.
    files = _unexplained(workspace, pruned, (batch.run for batch in batches))
    if not files:
        return []
    problem = f"has no base for the pruned run {files[0]}, and rows/ has no batch of it"
    waiver = _markers(workspace, source) / f"history{_WAIVED}"
    return [LostBase(workspace.relative(workspace.base(source)), problem, waiver, stops_ingest=not known)]


def _unexplained(workspace: Layout, pruned: set[str], runs: Iterable[RunInfo]) -> list[str]:
    """The pruned archives that none of `runs` was read from."""
    by_id = {run.id: run for run in runs if run.origin != "import"}
    named = {run.file for run in by_id.values()}
    folders = named | pruned
    ours, foreign = [], []
    for file in sorted(pruned - named):
        if not folders.isdisjoint(parent.as_posix() for parent in Path(file).parents):
            continue  # A folder is one run.
        run_id = run_id_in(Path(file).name)
        if not run_id:
            foreign.append(file)
        elif run_id not in by_id:
            ours.append(file)
    # Another tool's archive may be a renamed copy of a run whose own file has gone too, lies elsewhere, or
    # was kept only for a newer run.
    needed = {file for run in by_id.values() for file in run.needs}
    for run in by_id.values():
        is_in_place = run.file.startswith("captures/") and is_kept(workspace.root / run.file)
        if not run_id_in(run.id) and (run.file in needed or not is_in_place):
            return ours
    return ours + foreign


def _markers(workspace: Layout, source: str) -> Path:
    return workspace.rows(source) / ".bases"
