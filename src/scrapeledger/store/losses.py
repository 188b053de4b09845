"""Detecting lost batches and bases, reporting them, and giving them up.

A base cannot be rebuilt, so each leaves a marker in `rows/` that reveals its loss.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from scrapeledger.archive.storage import is_kept, pruned_files, run_id_in
from scrapeledger.batch.base import Base
from scrapeledger.batch.history import History, ListedBatch, give_up_command, loss_remedy
from scrapeledger.batch.info import Batch, RunInfo
from scrapeledger.errors import Error
from scrapeledger.results import Finding
from scrapeledger.showing import counted, show_days
from scrapeledger.store.ingested import IngestedBatch
from scrapeledger.workspace.files import sync
from scrapeledger.workspace.layout import Layout
from scrapeledger.workspace.reporting import Reporter
from scrapeledger.workspace.times import file_stamp

_GIVEN_UP = ".lost"


# Batches


def batches_to_list(entries: Iterable[IngestedBatch]) -> list[Batch]:
    """The store's batches whose loss would matter."""
    return [entry.batch for entry in entries if entry.standing != "skipped" and not entry.batch.info.comparison_only]


def _needed(history: History, known: Collection[IngestedBatch]) -> list[ListedBatch]:
    """The lost batches that the history depends on."""
    counting = {entry.batch.info.id for entry in known if entry.standing == "counted"}
    return [each for each in history.lost() if each.id in counting or not history.is_made_again(each)]


def lost_batches(history: History, known: Collection[IngestedBatch]) -> Iterator[Finding]:
    """A finding, if a batch that the history depends on is missing or damaged. It changes no file."""
    return _findings_for(_needed(history, known), history, known)


def _findings_for(lost: list[ListedBatch], history: History, known: Collection[IngestedBatch]) -> Iterator[Finding]:
    if lost:
        files = sorted({each.file for each in lost})
        first = next(each for each in lost if each.file == files[0])
        others = f", with {counted(len(files) - 1, 'other file')}" if files[1:] else ""
        runs = f"{counted(len({each.run for each in lost}), 'run')} ({show_days(each.started_at for each in lost)})"
        known_ids = {entry.batch.info.id for entry in known}
        effect = "still has the changes from" if all(each.id in known_ids for each in lost) else "lacks"
        file = history.workspace.relative(history.folder / first.file)
        problem = f"{file} is {history.state_of(first)}{others}. The store {effect} {runs}."
        yield Finding("lost batch", problem, loss_remedy(history.source), source=history.source)


def report_losses(
    history: History, known: Mapping[int, IngestedBatch], reporter: Reporter, *, as_warning: bool
) -> None:
    """Report a loss on every ingest while the history depends on it, and otherwise once.

    `known` are the store's batches. An ingest of named files is responsible only for those, so it reports a loss as a
    note, which does not change the exit code.
    """
    source = history.source
    lost = _needed(history, known.values())
    for finding in _findings_for(lost, history, known.values()):
        if as_warning:
            reporter.warn(finding)
        else:
            reporter.note(str(finding))

    replaced = [each for each in history.lost() if each not in lost]
    for file in sorted({each.file for each in replaced if history.state_of(each) == "missing"}):
        reporter.note(f"{history.workspace.relative(history.folder / file)} is missing, but a newer batch replaced it.")
    if replaced:
        history.give_up(replaced)
    for path in history.damaged.keys() - {history.folder / each.file for each in lost}:
        aside = history.set_aside(path)
        problem = f"{history.workspace.relative(path)} is damaged, and was renamed to {aside.name}."
        remedy = f"The store does not use it. If it was new, remake it with `scrape-cli parse {source}` or `import`."
        reporter.warn(Finding("damaged batch", problem, remedy, source=source))


def give_up_batches(history: History, reporter: Reporter) -> None:
    """Stop asking for the batches that are lost. What the store logged for them stays."""
    lost = history.lost()
    history.give_up(lost)
    for path in history.damaged:
        history.set_aside(path)
    history.damaged.clear()
    days = f" ({show_days(each.started_at for each in lost)})" if lost else ""
    reporter.note(f"{history.source}: gave up {counted(len(lost), 'batch', 'batches')}{days}.")


# Bases


@dataclass(frozen=True)
class LostBase:
    """History that should be in `folder` and is not."""

    source: str
    folder: str
    problem: str
    marker: str
    stops_ingest: bool
    """The store lacks that history too, so ingest stops until it is restored or given up."""

    @property
    def remedy(self) -> str:
        return f"Restore {self.folder} from a backup. If it is gone for good, run {give_up_command(self.source)}."


def require_bases(history: History, known: list[Batch], reporter: Reporter, *, give_up: bool) -> None:
    """Refuse to build a history whose base is lost. A store that already has that history only gets a warning."""
    source = history.source
    for lost in lost_bases(history, known):
        if give_up:
            _mark(history.workspace, source, lost.marker + _GIVEN_UP)
            reporter.note(f"{source}: gave up the history that {lost.folder} lacks.")
        elif lost.stops_ingest:
            raise Error(f"{lost.folder} {lost.problem}, so {source} was not ingested. {lost.remedy}")
        else:
            problem = f"{lost.folder} {lost.problem}. The store cannot be fully rebuilt."
            reporter.warn(Finding("lost base", problem, lost.remedy, source=source))
    for base in history.bases:
        record_base(base, source)


def record_base(base: Base, source: str) -> None:
    """Leave the evidence that this base exists: an empty file named TABLE.CUTOFF."""
    _mark(base.workspace, source, f"{base.table}.{base.folder.name}")


def _mark(workspace: Layout, source: str, name: str) -> None:
    marker = _markers(workspace, source) / name
    if not marker.exists():
        marker.parent.mkdir(parents=True, exist_ok=True)
        marker.touch()
        sync(marker.parent)
        sync(marker.parent.parent)


def lost_bases(history: History, known: list[Batch]) -> list[LostBase]:
    """The bases that are missing, or older than the last prune made. `known` are the store's batches."""
    workspace, source = history.workspace, history.source
    folder = workspace.relative(workspace.base(source))
    names = sorted(marker.name for marker in _markers(workspace, source).glob("[!.]*"))
    if not names and (file := _pruned_without_trace(history, known)):
        problem = f"has no base for the pruned run {file}, and rows/ has no batch of it"
        return [LostBase(source, folder, problem, "history", stops_ingest=not known)]
    newest = dict(name.split(".") for name in names if name.count(".") == 1 and not name.endswith(_GIVEN_UP))
    present = {base.table: base.folder.name for base in history.bases}
    lost = []
    for table, cutoff in newest.items():
        if present.get(table, "") >= cutoff or f"{table}.{cutoff}{_GIVEN_UP}" in names:
            continue
        ends = (batch.run.ended_at for batch in known if batch.table == table)
        in_store = any(end and cutoff.startswith(file_stamp(end)) for end in ends)
        problem = f"lacks {table}/{cutoff}, the base that holds the history of the batches that prune removed"
        lost.append(LostBase(source, folder, problem, f"{table}.{cutoff}", stops_ingest=not in_store))
    return lost


def _pruned_without_trace(history: History, known: list[Batch]) -> str | None:
    """Detect a lost base from release 0.1.0, which left no markers: every archive that it pruned had a batch."""
    if history.listed.keys() - history.file_of.keys() or history.damaged or history.unreadable:
        return None  # A loss that is reported by itself may be the explanation.
    workspace = history.workspace
    folder = f"{workspace.relative(workspace.captures(history.source))}/"
    pruned = {file for file in pruned_files(workspace) if file.startswith(folder)}
    runs = (batch.run for batch in (*known, *history.pruned, *history.sound))
    return next(iter(_unexplained(workspace, pruned, runs)), None) if pruned else None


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
