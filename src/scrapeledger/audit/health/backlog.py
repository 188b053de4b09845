"""Files that the next stage has not taken up."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from pathlib import Path

from scrapeledger.archive.cold import is_cold
from scrapeledger.archive.names import OPEN_SUFFIX
from scrapeledger.archive.parsed import ParsedFiles
from scrapeledger.archive.runs import find_runs, open_run
from scrapeledger.audit.health.model import Finding, show_span
from scrapeledger.batch.files import batch_paths, read_batch
from scrapeledger.batch.info import Batch
from scrapeledger.workspace.errors import ScrapeError
from scrapeledger.workspace.layout import Workspace
from scrapeledger.workspace.reporting import Reporter, counted

LONG_WAIT = timedelta(hours=6)


@dataclass
class Backlog:
    source: str
    captures: list[datetime] = field(default_factory=list)
    """When each capture without a batch was last written to. One may be a crawl under way."""
    batches: list[Batch] = field(default_factory=list)
    unreadable: list[str] = field(default_factory=list)

    @property
    def run_times(self) -> list[datetime]:
        """Signs of life that the store does not know of."""
        return [*self.captures, *(batch.run.ended_at for batch in self.batches if batch.run.ended_at)]

    def findings(self, now: datetime) -> Iterator[Finding]:
        for error in self.unreadable:
            yield Finding("unreadable", error, "`scrape-cli verify` checks the other files.")
        stages = (
            (self.captures, ("capture", "captures"), "parsed", f"parse {self.source}"),
            ([batch.info.parsed_at for batch in self.batches], ("batch", "batches"), "ingested", "ingest"),
        )
        for times, nouns, stage, command in stages:
            if waits := [now - moment for moment in times if now - moment > LONG_WAIT]:
                yield Finding(
                    f"not {stage}",
                    f"{counted(len(waits), *nouns)} still to be {stage}, after up to {show_span(max(waits))}.",
                    f"Run `scrape-cli {command}`, and see why the scheduled job does not.",
                )


def find_backlog(workspace: Workspace, source: str, ingested: list[Batch]) -> Backlog:
    """A file that the store knows by name is not opened."""
    backlog = Backlog(source)
    known_paths, known_ids = {batch.path for batch in ingested}, {batch.info.id for batch in ingested}
    for path in batch_paths(workspace, source):
        try:
            if path not in known_paths and (batch := read_batch(path)).info.id not in known_ids:
                backlog.batches.append(batch)
        except ScrapeError as error:
            backlog.unreadable.append(str(error))
    runs = [batch.run for batch in (*ingested, *backlog.batches)]
    parsed, parsed_ids = ParsedFiles(workspace, runs), {run.id for run in runs}
    waiting = list(workspace.captures(source).glob(f"*{OPEN_SUFFIX}"))
    for path in find_runs(workspace, source):
        try:
            # A second copy of a parsed archive never gets a batch of its own.
            is_new = not parsed.run_in(path) and not is_cold(path)
            if is_new and open_run(workspace, path, Reporter(), source).id not in parsed_ids:
                waiting.append(path)
        except ScrapeError as error:
            backlog.unreadable.append(str(error))
    backlog.captures = list(filter(None, map(_last_written, waiting)))
    return backlog


def _last_written(path: Path) -> datetime | None:
    try:
        return datetime.fromtimestamp(path.stat().st_mtime, UTC)
    except FileNotFoundError:
        return None  # The crawl has just finished, and renamed its file.
