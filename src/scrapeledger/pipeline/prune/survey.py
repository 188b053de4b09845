"""A source's archives: how old each is, and whether anything still depends on it."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from scrapeledger.archive.names import OPEN_SUFFIX, archives_under, finished_name
from scrapeledger.archive.parsed import ParsedFiles
from scrapeledger.archive.runs import find_runs, open_run
from scrapeledger.archive.stale import is_stale
from scrapeledger.batch.info import Batch, RunInfo
from scrapeledger.workspace.errors import ScrapeError
from scrapeledger.workspace.layout import Workspace
from scrapeledger.workspace.reporting import Reporter


@dataclass(frozen=True)
class Archive:
    path: Path
    run_id: str
    started_at: datetime | None
    ended_at: datetime | None
    needs: frozenset[str]
    ingested: bool

    @property
    def files(self) -> list[Path]:
        return archives_under(self.path) if self.path.is_dir() else [self.path]

    def names(self, workspace: Workspace) -> set[str]:
        return {workspace.relative(path) for path in (self.path, *self.files)}


def survey(workspace: Workspace, source: str, applied: list[Batch], reporter: Reporter) -> list[Archive]:
    """`applied` are the batches that count in the store. An interrupted crawl is included, for what it needs."""
    by_id = {batch.run.id: batch.run for batch in applied}
    parsed = ParsedFiles(workspace, by_id.values())
    archives = []
    crawls = workspace.captures(source).glob(f"*{OPEN_SUFFIX}")
    # A stale copy of a run that has left is never read again, so it holds nothing back.
    unfinished = [path for path in crawls if finished_name(path).exists() or not is_stale(workspace, path)]
    for path in (*find_runs(workspace, source), *unfinished):
        with suppress(ScrapeError):  # What cannot be opened stays, and `parse` reports it.
            if known := parsed.run_in(path):
                archives.append(_ingested(path, known))
            elif (run := open_run(workspace, path, reporter, source)).id in by_id and path not in unfinished:
                archives.append(_ingested(path, by_id[run.id]))
            else:
                run.read_through()
                archives.append(Archive(path, run.id, run.started_at, run.ended_at, frozenset(run.needs()), False))
    return archives


def _ingested(path: Path, run: RunInfo) -> Archive:
    containers = {file.rpartition("#")[0] for file in run.needs}
    return Archive(path, run.id, run.started_at, run.ended_at, frozenset({*run.needs, *containers}), ingested=True)
