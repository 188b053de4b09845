"""Noticing that `base/` lacks history which a prune put there. The evidence lies outside it, in `rows/`."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from shlex import quote

from scrapeledger.archive.format import RUN_ID
from scrapeledger.archive.kept import is_kept
from scrapeledger.archive.pruned import pruned_files
from scrapeledger.batch.base import Base
from scrapeledger.batch.files import batch_paths, read_batch
from scrapeledger.batch.info import Batch, RunInfo
from scrapeledger.workspace.errors import ScrapeError
from scrapeledger.workspace.files import sync
from scrapeledger.workspace.layout import Workspace
from scrapeledger.workspace.times import file_stamp

_WAIVED = ".lost"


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


def lost_bases(workspace: Workspace, source: str, bases: list[Base], known: list[Batch]) -> list[LostBase]:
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


def _lost_without_marker(workspace: Workspace, source: str, bases: list[Base], known: list[Batch]) -> list[LostBase]:
    """Release 0.1.0 left no markers. But it pruned only ingested archives, so each has a batch or is in a base."""
    folder = f"{workspace.relative(workspace.captures(source))}/"
    pruned = {file for file in pruned_files(workspace) if file.startswith(folder)}
    batches = [*known, *(batch for base in bases for batch in base.batches)]
    if not _unexplained(workspace, pruned, (batch.run for batch in batches)):
        return []
    seen = {batch.path for batch in batches}
    try:
        batches += [read_batch(path) for path in batch_paths(workspace, source) if path not in seen]
    except ScrapeError:
        return []  # The damaged batch, which is reported by itself, may be the explanation.
    files = _unexplained(workspace, pruned, (batch.run for batch in batches))
    if not files:
        return []
    problem = f"has no base for the pruned run {files[0]}, and rows/ has no batch of it"
    waiver = _markers(workspace, source) / f"history{_WAIVED}"
    return [LostBase(workspace.relative(workspace.base(source)), problem, waiver, stops_ingest=not known)]


def _unexplained(workspace: Workspace, pruned: set[str], runs: Iterable[RunInfo]) -> list[str]:
    """The pruned archives that none of `runs` was read from."""
    by_id = {run.id: run for run in runs if run.origin != "import"}
    named = {run.file for run in by_id.values()}
    folders = named | pruned
    ours, foreign = [], []
    for file in sorted(pruned - named):
        if not folders.isdisjoint(parent.as_posix() for parent in Path(file).parents):
            continue  # A folder is one run.
        run_id = RUN_ID.match(Path(file).name)
        if not run_id:
            foreign.append(file)
        elif run_id[0] not in by_id:
            ours.append(file)
    # Another tool's archive may be a renamed copy of a run whose own file has gone too, lies elsewhere, or
    # was kept only for a newer run.
    needed = {file for run in by_id.values() for file in run.needs}
    for run in by_id.values():
        is_in_place = run.file.startswith("captures/") and is_kept(workspace.root / run.file)
        if not RUN_ID.match(run.id) and (run.file in needed or not is_in_place):
            return ours
    return ours + foreign


def _markers(workspace: Workspace, source: str) -> Path:
    return workspace.rows(source) / ".bases"
