"""`prune`: removing old captures and batches, and never the only copy of what the store has yet to learn."""

import errno
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path

from scrapeledger.archive.cold import is_cold, move_to_cold, stored_bytes
from scrapeledger.archive.kept import is_kept
from scrapeledger.archive.names import OPEN_SUFFIX, archives_under
from scrapeledger.archive.pruned import record_pruned
from scrapeledger.archive.runs import find_runs, open_run
from scrapeledger.batch.base import pruned_batches
from scrapeledger.batch.files import acceptance_marker, batch_paths, read_batch
from scrapeledger.batch.info import Batch
from scrapeledger.pipeline.shelf import group_by_file, has_batch
from scrapeledger.store import connection, ledger
from scrapeledger.store.horizon import close, closings
from scrapeledger.store.ledger import Known
from scrapeledger.workspace import locks
from scrapeledger.workspace.errors import Failures, ScrapeError
from scrapeledger.workspace.layout import Workspace
from scrapeledger.workspace.reporting import Reporter


@dataclass(frozen=True)
class Policy:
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


def prune(workspace: Workspace, sources: list[str], policy: Policy, reporter: Reporter, results: list[Pruned]) -> None:
    """Appends to `results`, which hold what was done even if a source fails."""
    names = list(map(workspace.check_source, sources)) or {*workspace.source_names(), *workspace.stored_source_names()}
    lock = locks.using_files if policy.dry_run else locks.removing_files
    with Failures() as failures, lock(workspace):
        for name in sorted(names):
            with failures.caught():
                results.append(_Pruning(workspace, name, policy, reporter).run())


class _Pruning:
    def __init__(self, workspace: Workspace, source: str, policy: Policy, reporter: Reporter) -> None:
        self.workspace, self.source, self.policy, self.reporter = workspace, source, policy, reporter
        self.result = Pruned(source)
        self.known: list[Known] = []
        if workspace.store.exists():
            with connection.reading(workspace) as db:
                self.known = ledger.known_batches(db, workspace, source)
        self.closed = {batch.info.id for batch in pruned_batches(workspace, source)}
        # A run whose batch has vanished could be had again only from its capture.
        self.applied = [
            entry.batch
            for entry in self.known
            if entry.standing == "counted" and (entry.batch.info.id in self.closed or entry.batch.path.exists())
        ]
        self.by_file = group_by_file(self.applied)
        self.waiting_since: list[datetime] = []

    def run(self) -> Pruned:
        removable = self._old_captures()
        self._remove_captures(removable)
        if self.policy.rows:
            self._remove_batches()
        self.result.repairable_from = self._repairable_from()
        return self.result

    def _old_captures(self) -> list[Path]:
        """Oldest first."""
        old: dict[Path, datetime] = {}
        staying = list(self.workspace.captures(self.source).glob(f"*{OPEN_SUFFIX}"))
        for path in find_runs(self.workspace, self.source):
            ended_at, obstacle = self._judge(path)
            if is_cold(path) or ended_at is None or ended_at >= self.policy.before:
                staying.append(path)
            elif obstacle:
                staying.append(path)
                self.result.kept[self.workspace.relative(path)] = obstacle
            else:
                old[path] = ended_at
        # Cold storage is read like the workspace, so a revisit does not hold its original back from there.
        needed = self._needed_by(staying) if old and not self.policy.cold_url else set()
        for path in [path for path in old if needed.intersection(self._names_in(path))]:
            self.result.kept[self.workspace.relative(path)] = "a newer run's unchanged pages are stored in it"
            del old[path]
        return sorted(old, key=old.__getitem__)

    def _judge(self, path: Path) -> tuple[datetime | None, str | None]:
        """When the run ended, and what forbids removing it."""
        batch: Batch | None
        if has_batch(self.workspace, path, self.by_file):
            batch = self.by_file[self.workspace.relative(path)][-1]
        else:
            try:
                run = open_run(self.workspace, path, self.reporter, self.source)
            except ScrapeError:
                return None, None
            if (batch := next((batch for batch in self.applied if batch.run.id == run.id), None)) is None:
                deque(run.captures(), maxlen=0)
                if run.started_at and all(entry.batch.run.id != run.id for entry in self.known):
                    self.waiting_since.append(run.started_at)
                return run.ended_at, "it has not been ingested"
        files = archives_under(path) if path.is_dir() else [path]
        inside = all(file.resolve().is_relative_to(self.workspace.root) and not file.is_symlink() for file in files)
        return batch.run.ended_at, None if inside else "it is a link, or lies outside the workspace"

    def _needed_by(self, staying: list[Path]) -> set[str]:
        """Not what those files need in turn: every run leans on earlier ones, so nothing could ever go."""
        needed: set[str] = set()
        for path in staying:
            if has_batch(self.workspace, path, self.by_file):
                needed.update(self.by_file[self.workspace.relative(path)][-1].run.needs)
                continue
            with suppress(ScrapeError):  # What is no archive has no revisits.
                needed |= open_run(self.workspace, path, self.reporter, self.source).needs()
        return needed | {name.rpartition("#")[0] for name in needed}

    def _names_in(self, path: Path) -> list[str]:
        return [self.workspace.relative(file) for file in (path, *(archives_under(path) if path.is_dir() else ()))]

    def _remove_captures(self, paths: list[Path]) -> None:
        """Newest first, so that a crash never leaves a revisit without its original."""
        if paths and not (self.policy.dry_run or self.policy.cold_url):
            paths = self._recorded(paths)
        for done, path in enumerate(reversed(paths), 1):
            size = stored_bytes(path)
            if self.policy.cold_url and not self.policy.dry_run:
                move_to_cold(self.workspace, path, self.policy.cold_url)
            elif not self.policy.dry_run:
                _delete_archive(path)
            self.result.captures.insert(0, self.workspace.relative(path))
            self.result.bytes_freed += size
            self.reporter.progress(f"prune {self.source}", done, len(paths))

    def _recorded(self, paths: list[Path]) -> list[Path]:
        """Put the files on the list of pruned ones. On a full disk, one goes first to make room for that."""
        names = [name for path in paths for name in self._names_in(path)]
        try:
            record_pruned(self.workspace, self.source, names)
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
            self.result.bytes_freed += stored_bytes(paths[-1])
            self.result.captures.append(self.workspace.relative(paths[-1]))
            _delete_archive(paths.pop())
            record_pruned(self.workspace, self.source, names)
        return paths

    def _remove_batches(self) -> None:
        """The base is written first, and the batches go only once it stands in for them."""
        workspace, known_paths = self.workspace, {entry.batch.path for entry in self.known}
        pending = (read_batch(path) for path in batch_paths(workspace, self.source) if path not in known_paths)
        starts = [batch.run.started_at for batch in pending if batch.run.started_at and batch.info.id not in self.closed]
        before = min([self.policy.before, *starts, *self.waiting_since])
        if before < self.policy.before:
            self.reporter.note(f"prune {self.source}: rows stay from {before:%Y-%m-%d} on, where a run waits to be ingested.")
        for closing in closings(workspace, self.source, self.known, before):
            if not self.policy.dry_run:
                with locks.writing_store(workspace):
                    self.result.bytes_freed -= close(workspace, closing, self.reporter)
            self.closed.update(batch.info.id for batch in closing.batches)
            for path in (batch.path for batch in closing.batches if batch.path.exists()):
                if path.resolve().is_relative_to(workspace.root):
                    self.result.batches.append(workspace.relative(path))
                    self.result.bytes_freed += path.stat().st_size
                    if not self.policy.dry_run:
                        path.unlink()
                        acceptance_marker(path).unlink(missing_ok=True)

    def _repairable_from(self) -> datetime | None:
        deleted = set() if self.policy.cold_url else set(self.result.captures)
        runs = [batch for batch in self.applied if batch.run.started_at and batch.run.origin != "import"]
        since = None
        for batch in sorted(runs, key=lambda batch: batch.run.started_at or batch.info.parsed_at, reverse=True):
            if batch.info.id in self.closed or not all(
                file not in deleted and is_kept(self.workspace.root / file) for file in (batch.run.file, *batch.run.needs)
            ):
                break
            since = batch.run.started_at
        return since


def _delete_archive(path: Path) -> None:
    """Of a folder only the archives go; whatever else a person put there stays."""
    if not path.is_dir():
        path.unlink()
        return
    for file in archives_under(path):
        file.unlink(missing_ok=True)
    for folder in sorted((path, *path.rglob("*/")), reverse=True):
        with suppress(OSError):
            folder.rmdir()
