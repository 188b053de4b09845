"""`reparse`: today's extractor over the runs that are kept."""

from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime

from scrapeledger.archive.runs import RunFinder, open_run
from scrapeledger.batch.files import run_order
from scrapeledger.batch.info import Batch, RunInfo
from scrapeledger.commands.parse import parsing, unparsed_runs
from scrapeledger.config.source import Source
from scrapeledger.errors import Error, Failures
from scrapeledger.showing import counted, show_days
from scrapeledger.store import connection
from scrapeledger.store.ingested import ingested_batches
from scrapeledger.workspace.layout import Layout
from scrapeledger.workspace.reporting import Reporter
from scrapeledger.workspace.times import Window


def reparse(
    workspace: Layout,
    source: Source,
    reporter: Reporter,
    window: Window,
    *,
    force: bool = False,
    cluster: str | None = None,
) -> None:
    """Without `force`, runs that would come out the same are passed over, so an interrupted reparse goes on."""
    with Failures() as failures, parsing(workspace, source, reporter, cluster) as maker:
        shelf = maker.shelf
        finder = RunFinder(workspace, source.name, (batch.run.file for batch in shelf.batches))
        ingested = _ingested(workspace, source.name)
        lost = [batch.run for batch in _last_of_each(shelf.pruned, window)]
        for batch in _last_of_each(shelf.batches, window):
            if batch.run.id in shelf.closed_runs:
                continue
            with failures.caught():
                newest = batch
                if force or not maker.is_current(batch):
                    run = finder.find(batch.run.id, batch.run.file, batch.run.needs)
                    if run is None:
                        lost.append(batch.run)
                        continue
                    newest = maker.make(run, force=force)
                if newest.info.id not in ingested:
                    reporter.wrote(source.name, newest.path)
        for run in unparsed_runs(shelf, reporter, failures, window):
            with failures.caught():
                run.insists_on_cold = False
                run.read_through()
                if window.overlaps(run.started_at, run.ended_at):
                    afresh = open_run(workspace, workspace.root / run.file, reporter, source.name)
                    reporter.wrote(source.name, maker.make(afresh, force=force).path)
        maker.summarise("reparse")
        _say_what_was_not_covered(lost, reporter)


def _last_of_each(batches: Iterable[Batch], window: Window) -> list[Batch]:
    """Oldest first, so that each run finds the one before it already read by this version."""
    last = {batch.run.id: batch for batch in batches if batch.run.origin != "import"}
    wanted = (batch for batch in last.values() if window.overlaps(batch.run.started_at, batch.run.ended_at))
    return sorted(wanted, key=run_order)


def _ingested(workspace: Layout, source: str) -> set[int]:
    with suppress(Error), connection.reading(workspace, wait=0) as db:
        known = ingested_batches(db, workspace, source)
        return {entry.batch.info.id for entry in known if entry.standing != "refused"}
    return set()


def _say_what_was_not_covered(lost: list[RunInfo], reporter: Reporter) -> None:
    times: list[datetime] = [moment for run in lost for moment in (run.started_at, run.ended_at) if moment]
    if times:
        runs = counted(len(lost), "run")
        reporter.note(f"Not covered, because the captures are gone (pruned or moved): {show_days(times)} ({runs}).")
