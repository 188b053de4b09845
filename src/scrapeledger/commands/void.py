"""`void`: setting bad runs aside, and taking them back."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import NamedTuple

from scrapeledger.batch.void import set_void, void_runs
from scrapeledger.commands.source_batches import SourceBatches, open_batches
from scrapeledger.config.source import Source
from scrapeledger.errors import Error, Failures, UsageError
from scrapeledger.showing import counted, show_days, show_time
from scrapeledger.store.ingest import ingest
from scrapeledger.workspace.layout import Layout
from scrapeledger.workspace.reporting import Reporter
from scrapeledger.workspace.times import Window

_LONGEST_CRAWL = timedelta(days=1)
"""A run that extends further than this beyond the window, such as an import, is probably not meant."""


class _DatedRun(NamedTuple):
    id: str
    file: str
    started_at: datetime
    ended_at: datetime


def void(workspace: Layout, source: Source, reporter: Reporter, window: Window, *, undo: bool, wait: float) -> None:
    """Mark the runs in `window` as void, or undo that, and update the store."""
    with Failures() as failures:
        with open_batches(workspace, source, reporter) as stored:
            runs = _chosen(stored, window, failures)
            marked = void_runs(workspace, source.name)
            changing = [run for run in runs if (run.id in marked) == undo]
            _refuse_closed(stored, changing)
            for run in changing:
                set_void(workspace, source.name, run.id, void=not undo)
        reporter.note(f"void {source.name}: {_summary(changing, undo=undo)}")
        # Also when no mark changed: the last `void` may have been stopped before its ingest.
        ingest(workspace, reporter, sources=[source.name], wait=wait)


def _chosen(stored: SourceBatches, window: Window, failures: Failures) -> list[_DatedRun]:
    chosen = {}
    for run in _dated_runs(stored, failures):
        if not window.overlaps(run.started_at, run.ended_at):
            continue
        begins_long_before = window.since and run.started_at < window.since - _LONGEST_CRAWL
        ends_long_after = window.until and run.ended_at - _LONGEST_CRAWL > window.until
        if begins_long_before or ends_long_after:
            span = f"{show_time(run.started_at)} to {show_time(run.ended_at)}"
            stored.reporter.note(f"{run.file} is left as it is. It spans {span}, and is set aside only as a whole.")
        else:
            chosen[run.id] = run
    if not chosen:
        raise UsageError(
            f"{stored.source.name} has no run within --since and --until. "
            "`scrape-cli sql 'SELECT source, started_at, ended_at FROM runs'` lists those that count."
        )
    return list(chosen.values())


def _dated_runs(stored: SourceBatches, failures: Failures) -> Iterator[_DatedRun]:
    for batch in (*stored.pruned, *stored.batches):
        if batch.run.started_at and batch.run.ended_at:
            yield _DatedRun(batch.run.id, batch.run.file, batch.run.started_at, batch.run.ended_at)
    # One that has yet to be parsed would bring the same bad pages in tomorrow.
    for run in stored.unparsed_runs(failures, leave_cold=True):
        run.read_through()
        if run.started_at and run.ended_at:
            yield _DatedRun(run.id, run.file, run.started_at, run.ended_at)


def _refuse_closed(stored: SourceBatches, runs: list[_DatedRun]) -> None:
    for base in stored.bases:
        cutoff = base.manifest.cutoff[0]
        if any(run.started_at <= cutoff for run in runs):
            raise Error(
                f"`prune --rows` has closed the history of {stored.source.name} up to {show_time(cutoff)}, "
                "so nothing was changed. Give a later --since."
            )


def _summary(runs: list[_DatedRun], *, undo: bool) -> str:
    if not runs:
        return "none of those runs is set aside" if undo else "those runs are set aside already"
    days = show_days(run.started_at for run in runs)
    return f"{counted(len(runs), 'run')} ({days}) {'taken back' if undo else 'set aside; --undo takes that back'}"
