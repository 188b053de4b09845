"""The batches that a source has, and the runs that lack one, for the commands that add batches."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import datetime, timedelta

from scrapeledger.archive.model import Run
from scrapeledger.archive.runs import unparsed_runs
from scrapeledger.archive.storage import ColdCheck
from scrapeledger.batch.base import newest_schemas
from scrapeledger.batch.files import check_owner
from scrapeledger.batch.history import History
from scrapeledger.batch.info import Batch, RunInfo
from scrapeledger.config.schema import first_conflict
from scrapeledger.config.source import Source
from scrapeledger.errors import Failures, UsageError
from scrapeledger.results import Finding
from scrapeledger.workspace import locks
from scrapeledger.workspace.files import sweep_drafts
from scrapeledger.workspace.layout import Layout, OlderRunsNeeded
from scrapeledger.workspace.reporting import Reporter
from scrapeledger.workspace.times import now


@contextmanager
def open_batches(
    workspace: Layout, source: Source, reporter: Reporter, *, thorough: bool = False
) -> Iterator["SourceBatches"]:
    """A source's batches, to which no other process can add until the block ends. `thorough` is as for `History`."""
    with locks.using_captures(workspace), locks.parsing(workspace, source.name):
        sweep_drafts(workspace.rows(source.name))
        yield SourceBatches(workspace, source, reporter, thorough=thorough)


class SourceBatches:
    """What a source has stored so far: its batches, in the order of parsing, and the bases of those pruned."""

    def __init__(self, workspace: Layout, source: Source, reporter: Reporter, *, thorough: bool) -> None:
        self.workspace = workspace
        self.source = source
        self.reporter = reporter
        self.cold = ColdCheck(workspace)
        history = History(workspace, source.name, thorough=thorough)
        self.bases, self.pruned, self.batches = history.bases, history.pruned, history.batches
        self.comparison_batches = [batch for batch in history.sound if batch.info.comparison_only]
        self.pruned_runs = {batch.run.id for batch in self.pruned}
        self.lost = {each.run: each for each in history.lost() if not history.is_made_again(each)}
        """By their runs, the last batches that were ingested and are now missing or damaged."""
        for error in history.unreadable.values():
            reporter.warn(Finding("unreadable", str(error), source=source.name))
        self.void = history.void
        self._last = {batch.run.id: batch for batch in self.batches}
        check_owner(workspace, source.name, [*self.batches, *self.pruned])
        self._check_schema()

    def last_of(self, run_id: str) -> Batch | None:
        """The run's newest batch."""
        return self._last.get(run_id)

    def add(self, batch: Batch) -> None:
        """Take note of a batch that has just been published."""
        self.batches.append(replace(batch, void=batch.run.id in self.void))
        self._last[batch.run.id] = self.batches[-1]
        self.lost.pop(batch.run.id, None)

    def require_recent(self, run: RunInfo) -> None:
        """Raise OlderRunsNeeded for a late run if only recent months are loaded. It may be a copy of an older run."""
        if self.workspace.first_month(self.source.name):
            ends = [batch.run.ended_at for batch in self.batches if batch.run.ended_at]
            if not run.started_at or run.started_at <= max(ends):
                raise OlderRunsNeeded

    def next_parse_time(self, run_id: str) -> datetime:
        """A parse time after the run's last batch, even if the clock was set back, since the latest one counts."""
        last = self.last_of(run_id)
        before = self.lost.get(run_id) or (last.info if last else None)
        return max(now(), before.parsed_at + timedelta(microseconds=1)) if before else now()

    def note_pruned(self, file: str) -> None:
        """Tell the user that the run in `file` gets no batch, because its period was pruned."""
        self.reporter.note(f"{file} is skipped: `prune --rows` has already pruned that period.")

    def unparsed_runs(self, failures: Failures, *, leave_cold: bool = False) -> Iterator[Run]:
        """Open each run whose batch is lost or not yet made. With `leave_cold`, cold ones only get a note."""
        name = self.source.name

        def wants_cold(file: str) -> bool:
            waiting = f"{file} is in cold storage and has no batch."
            if leave_cold:
                self.reporter.note(f"{waiting} `scrape-cli parse {name}` reads it.")
                return False
            if obstacle := self.cold.obstacle(file):
                self.reporter.warn(Finding("not parsed", waiting, str(obstacle), source=name))
            return not obstacle

        parsed = [batch.run for batch in (*self.pruned, *self.batches) if batch.run.id not in self.lost]
        return unparsed_runs(self.workspace, name, parsed, self.reporter, failures.caught, wants_cold)

    def _check_schema(self) -> None:
        """Refuse a schema that would change the meaning of rows that are stored."""
        stored = (batch.info.schema for batch in (*self.pruned, *self.batches))
        problem = first_conflict((*stored, *newest_schemas(self.workspace)), self.source.schema)
        if problem:
            raise UsageError(f"{self.source.schema_path}: {problem}")
