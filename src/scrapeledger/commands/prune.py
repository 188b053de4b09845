"""`prune`: removing old captures, and with `--rows` old batches, while all that is kept stays readable."""

from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from itertools import takewhile
from operator import attrgetter
from pathlib import Path

from msgspec.structs import replace

from scrapeledger.archive.runs import ParsedFiles, find_runs, open_run
from scrapeledger.archive.storage import (
    all_kept,
    check_destination,
    files_of,
    has_unfinished_copy,
    is_cold,
    is_dead_copy,
    is_kept,
    move_to_cold,
    possible_archives,
    pruned_files,
    record_pruned,
    stored_bytes,
    unfinished_files,
)
from scrapeledger.batch.files import run_order
from scrapeledger.batch.history import History
from scrapeledger.batch.info import Batch, RunInfo
from scrapeledger.batch.packing import remove_batches
from scrapeledger.errors import Error, Failures
from scrapeledger.results import Finding
from scrapeledger.store import connection
from scrapeledger.store.cutoff import plan_bases, save_base
from scrapeledger.store.ingested import IngestedBatch, ingested_batches
from scrapeledger.store.losses import lost_bases
from scrapeledger.workspace import locks
from scrapeledger.workspace.layout import Layout
from scrapeledger.workspace.reporting import Reporter


@dataclass(frozen=True)
class Policy:
    """What to prune: the runs that ended `before`. With `cold_url` their archives are moved there, and not deleted."""

    before: datetime
    rows: bool = False
    cold_url: str | None = None
    dry_run: bool = False


@dataclass
class Pruned:
    """What was done to one source, or in a dry run would be."""

    source: str
    captures: list[str] = field(default_factory=list)
    batches: list[str] = field(default_factory=list)
    bytes_freed: int = 0
    kept: dict[str, str] = field(default_factory=dict)
    """Old archives that stay, and why."""
    repairable_from: datetime | None = None
    """Every run from this time on can still be reparsed."""


@dataclass(frozen=True)
class _SurveyedRun:
    """A run's archive, with what decides whether it can be pruned. `needs` are the archives with its originals."""

    path: Path
    run_id: str
    started_at: datetime | None
    ended_at: datetime | None
    needs: frozenset[str]
    ingested: bool

    @property
    def files(self) -> list[Path]:
        return files_of(self.path)

    def names(self, workspace: Layout) -> set[str]:
        return {workspace.relative(path) for path in (self.path, *self.files)}


def prune(workspace: Layout, sources: list[str], policy: Policy, reporter: Reporter, results: list[Pruned]) -> None:
    """Prune these sources, or else all. Appends to `results`, which hold what was done even if a source fails."""
    names = list(map(workspace.check_source, sources)) or {*workspace.source_names(), *workspace.stored_source_names()}
    if policy.cold_url:
        check_destination(policy.cold_url)
    lock = locks.using_files if policy.dry_run else locks.removing_files
    with Failures() as failures, lock(workspace):
        for name in sorted(names):
            with failures.caught():
                results.append(_prune_source(workspace, name, policy, reporter))


def _prune_source(workspace: Layout, source: str, policy: Policy, reporter: Reporter) -> Pruned:
    result = Pruned(source)
    known = []
    if workspace.store.exists():
        with connection.reading(workspace) as db:
            known = ingested_batches(db, workspace, source)
    history = History(workspace, source, thorough=True, known=[entry.batch for entry in known])
    for error in (history.damaged | history.unreadable).values():
        reporter.warn(Finding("damaged batch", f"A batch is damaged, so its capture is kept. {error}", source=source))
    covered = {batch.info.id for batch in history.pruned}
    counting = [entry.batch for entry in known if entry.standing == "counted"]
    # A run whose batch is damaged or missing can be recovered only from its capture.
    safe = covered | history.file_of.keys() | {each.id for each in history.listed.values() if each.given_up}
    ingested = [entry.batch for entry in known if entry.standing in ("counted", "void")]
    damaged = [batch for batch in ingested if batch.info.id not in safe]
    damaged_runs = {batch.run.id for batch in damaged}
    applied = [batch for batch in ingested if batch.info.id in safe]
    archives = _survey(workspace, source, applied, reporter)
    _prune_captures(workspace, archives, damaged_runs, policy, result, reporter)
    if not (policy.dry_run or policy.cold_url):
        _mark_missing_as_pruned(workspace, [batch.run for batch in applied], policy.before)
    if policy.rows:
        covered |= _prune_rows(history, known, damaged, archives, policy, result, reporter)
    deleted = set() if policy.cold_url else set(result.captures)

    def repairable(batch: Batch) -> bool:
        files = batch.run.archives
        return batch.info.id not in covered and deleted.isdisjoint(files) and all_kept(workspace, files)

    crawls = (batch for batch in counting if batch.run.started_at and batch.run.origin != "import")
    for batch in takewhile(repairable, sorted(crawls, key=run_order, reverse=True)):
        result.repairable_from = batch.run.started_at
    return result


def _survey(workspace: Layout, source: str, applied: list[Batch], reporter: Reporter) -> list[_SurveyedRun]:
    """Describe every archive and interrupted crawl. `applied` are the batches that the store has ingested."""
    by_id = {batch.run.id: batch.run for batch in applied}
    parsed = ParsedFiles(workspace, by_id.values())
    lacking_robots_needs = {
        batch.run.id for batch in applied if batch.run.origin == "fetch" and not batch.info.rules.names_all_originals
    }
    archives = []
    crawls = unfinished_files(workspace, source)
    # An `.open` copy of a pruned or moved run is never read again, so its originals need not be kept.
    unfinished = [path for path in crawls if not is_dead_copy(workspace, path)]
    for path in (*find_runs(workspace, source), *unfinished):
        with suppress(Error):  # What cannot be opened stays, and `parse` reports it.
            known = parsed.run_in(path)
            if known:
                if known.id in lacking_robots_needs and not is_cold(path):
                    known = replace(known, needs=(*known.needs, *open_run(workspace, path, reporter, source).needs()))
                archives.append(_ingested(path, known))
                continue
            run = open_run(workspace, path, reporter, source)
            if run.id in by_id and path not in unfinished:
                archives.append(_ingested(path, by_id[run.id]))
            else:
                run.read_through()
                needs = frozenset(run.needs())
                archives.append(_SurveyedRun(path, run.id, run.started_at, run.ended_at, needs, ingested=False))
    return archives


def _ingested(path: Path, run: RunInfo) -> _SurveyedRun:
    needs = frozenset(archive for file in run.needs for archive in possible_archives(file))
    return _SurveyedRun(path, run.id, run.started_at, run.ended_at, needs, ingested=True)


def _prune_captures(
    workspace: Layout,
    archives: list[_SurveyedRun],
    damaged_runs: set[str],
    policy: Policy,
    result: Pruned,
    reporter: Reporter,
) -> None:
    old = [each for each in archives if each.ended_at and each.ended_at < policy.before and not is_cold(each.path)]
    obstacles = _obstacles(workspace, old, archives, damaged_runs, policy)
    result.kept = {workspace.relative(path): why for path, why in obstacles.items()}
    # Newest first, so that a crash never leaves a revisit without its original.
    going = sorted((each for each in old if each.path not in obstacles), key=attrgetter("ended_at"), reverse=True)
    for done, archive in enumerate(going, 1):
        size = stored_bytes(archive.path)
        if policy.cold_url and not policy.dry_run:
            move_to_cold(workspace, archive.path, policy.cold_url)
        elif not policy.dry_run:
            record_pruned(workspace, archive.names(workspace))
            _delete(archive)
        result.captures.insert(0, workspace.relative(archive.path))
        result.bytes_freed += size
        reporter.progress(f"prune {result.source}", done, len(going))


def _obstacles(
    workspace: Layout, old: list[_SurveyedRun], archives: list[_SurveyedRun], damaged_runs: set[str], policy: Policy
) -> dict[Path, str]:
    """The reason for each of the `old` archives that must be kept."""
    damaged_bodies = {file for each in archives if each.run_id in damaged_runs for file in each.needs}
    obstacles = {}
    for archive in old:
        if archive.run_id in damaged_runs:
            obstacles[archive.path] = "its batch is damaged, and can be remade only from it"
        elif damaged_bodies & archive.names(workspace):
            obstacles[archive.path] = "it holds pages of a run whose batch is damaged"
        elif has_unfinished_copy(archive.path):
            obstacles[archive.path] = "it has an .open copy that `scrape-cli parse` must check first"
        elif not archive.ingested:
            obstacles[archive.path] = "it has not been ingested"
        elif any(file.is_symlink() or not file.resolve().is_relative_to(workspace.root) for file in archive.files):
            obstacles[archive.path] = "it is a link, or lies outside the workspace"
    # Originals can be read from cold storage, so a revisit does not stop them from moving there.
    if not policy.cold_url:
        # Not transitive: every run refers to earlier ones, so nothing could ever be pruned.
        needed = {file for each in archives if each not in old or each.path in obstacles for file in each.needs}
        for archive in old:
            if needed & archive.names(workspace):
                obstacles.setdefault(archive.path, "a newer run needs the originals of its pages from it")
    return obstacles


def _delete(archive: _SurveyedRun) -> None:
    """Delete a run's archives. Any other files that the user put in its folder stay."""
    for file in archive.files:
        file.unlink(missing_ok=True)
    for folder in sorted((archive.path, *archive.path.rglob("*/")), reverse=True):
        with suppress(OSError):
            folder.rmdir()


def _mark_missing_as_pruned(workspace: Layout, runs: list[RunInfo], before: datetime) -> None:
    """Mark missing archives as pruned if they would have been deleted now, so that `verify` stops reporting them."""
    old = {run.file for run in runs if run.origin != "import" and run.ended_at and run.ended_at < before}
    needed = {file for run in runs if run.file not in old for file in run.needs}
    missing = [file for file in old - needed - pruned_files(workspace) if not is_kept(workspace.root / file)]
    if missing:
        record_pruned(workspace, missing)


def _prune_rows(
    history: History,
    known: list[IngestedBatch],
    damaged: list[Batch],
    archives: list[_SurveyedRun],
    policy: Policy,
    result: Pruned,
    reporter: Reporter,
) -> set[int]:
    """Replace old batches with a base, and return the ids of the batches that it covers."""
    workspace = history.workspace
    losses = lost_bases(history, [each.batch for each in known])
    if losses:
        raise Error(f"{losses[0].folder} {losses[0].problem}, so no batch was removed. {losses[0].remedy}")
    to_remake = [batch.run.started_at for batch in damaged if batch.run.started_at]
    before = min([policy.before, *to_remake, *_waiting_runs(history, known, archives)])
    if before < policy.before:
        why = "a run of that day must be ingested or parsed again first"
        reporter.note(f"prune {result.source}: rows from {before:%Y-%m-%d} on are kept, because {why}.")
    covered: set[int] = set()
    for planned in plan_bases(history, known, before):
        if not policy.dry_run:
            with locks.writing_store(workspace):
                result.bytes_freed -= save_base(workspace, planned, reporter)
        covered.update(batch.info.id for batch in planned.batches)
        present = (batch for batch in planned.batches if batch.info.id in history.file_of)
        going = [batch for batch in present if batch.path.resolve().is_relative_to(workspace.root)]
        result.bytes_freed += remove_batches(workspace, going, dry_run=policy.dry_run)
        result.batches += [workspace.relative(batch.path) for batch in going]
    if covered and not policy.dry_run:
        History(workspace, result.source).save()
    return covered


def _waiting_runs(history: History, known: list[IngestedBatch], archives: list[_SurveyedRun]) -> list[datetime]:
    """The start of each run that is not yet ingested or accepted. Pruning past that time would shut it out."""
    accepted = {entry.batch.info.id: entry.batch.accepted for entry in known}
    runs = {entry.batch.run.id for entry in known}
    starts = [batch.run.started_at for batch in history.sound if batch.accepted != accepted.get(batch.info.id)]
    starts += [archive.started_at for archive in archives if archive.run_id not in runs]
    return [start for start in starts if start]
