"""`void`: setting bad runs aside, and taking them back."""

from collections.abc import Iterator
from datetime import datetime, timedelta

from scrapeledger.archive.model import Run
from scrapeledger.batch.info import RunInfo
from scrapeledger.batch.void import set_void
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


def void(workspace: Layout, source: Source, reporter: Reporter, window: Window, *, undo: bool, wait: float) -> None:
    """Mark the runs in `window` as void, or undo that, and update the store."""
    with Failures() as failures:
        with open_batches(workspace, source, reporter) as stored:
            chosen = _runs_within(stored, window, failures)
            changing = {run_id: start for run_id, start in chosen.items() if (run_id in stored.void) == undo}
            starts = list(changing.values())
            _refuse_pruned(stored, starts)
            for run_id in changing:
                set_void(workspace, source.name, run_id, void=not undo)
        reporter.note(f"void {source.name}: {_summary(starts, undo=undo)}")
        # Also when no mark changed: the last `void` may have been stopped before its ingest.
        ingest(workspace, reporter, sources=[source.name], wait=wait)


def _runs_within(stored: SourceBatches, window: Window, failures: Failures) -> dict[str, datetime]:
    """The start of each run in `window`, by the run's id."""
    chosen = {}
    for run in _all_runs(stored, failures):
        if not (run.started_at and run.ended_at and window.overlaps(run.started_at, run.ended_at)):
            continue
        begins_long_before = window.since and run.started_at < window.since - _LONGEST_CRAWL
        ends_long_after = window.until and run.ended_at - _LONGEST_CRAWL > window.until
        if begins_long_before or ends_long_after:
            span = f"{show_time(run.started_at)} to {show_time(run.ended_at)}"
            stored.reporter.note(f"{run.file} is skipped: it spans {span}. Widen the dates to cover all of it.")
        else:
            chosen[run.id] = run.started_at
    if not chosen:
        raise UsageError(
            f"{stored.source.name} has no run within --since and --until. "
            "`scrape-cli sql 'SELECT source, started_at, ended_at FROM runs'` lists the runs in the store."
        )
    return chosen


def _all_runs(stored: SourceBatches, failures: Failures) -> Iterator[Run | RunInfo]:
    yield from (batch.run for batch in (*stored.pruned, *stored.batches))
    # A run that is not parsed yet would bring in the same bad pages tomorrow.
    for run in stored.unparsed_runs(failures, leave_cold=True):
        run.read_through()
        yield run


def _refuse_pruned(stored: SourceBatches, starts: list[datetime]) -> None:
    for base in stored.bases:
        cutoff = base.manifest.cutoff[0]
        if any(start <= cutoff for start in starts):
            raise Error(
                f"`prune --rows` has pruned the runs of {stored.source.name} up to {show_time(cutoff)}, "
                "so nothing was changed. Give a later --since."
            )


def _summary(starts: list[datetime], *, undo: bool) -> str:
    if not starts:
        return "none of those runs is set aside" if undo else "those runs are set aside already"
    result = "restored" if undo else "set aside; --undo takes that back"
    return f"{counted(len(starts), 'run')} ({show_days(starts)}) {result}"
