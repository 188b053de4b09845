"""`parse`, which makes a batch for each run that has none, and `reparse`, which reads saved runs again."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from scrapeledger.archive.model import Run
from scrapeledger.archive.runs import RunFinder, open_run
from scrapeledger.archive.storage import is_kept, unfinished_files
from scrapeledger.batch.files import run_order
from scrapeledger.batch.info import Batch
from scrapeledger.commands.run_parser import RunParser, open_parser
from scrapeledger.config.source import Source
from scrapeledger.errors import BusyError, Error, Failures
from scrapeledger.showing import counted, show_days
from scrapeledger.store import connection
from scrapeledger.store.ingested import ingested_batches
from scrapeledger.workers.pool import Workers
from scrapeledger.workspace import locks
from scrapeledger.workspace.layout import Layout
from scrapeledger.workspace.reporting import Reporter
from scrapeledger.workspace.times import Window


def parse(
    workspace: Layout,
    source: Source,
    reporter: Reporter,
    *,
    files: list[Path] | None = None,
    cluster: str | None = None,
    workers: Workers | None = None,
) -> None:
    """Make a batch of each of `files`, or else of each run that has none. One bad archive does not stop the rest."""
    with Failures() as failures, open_parser(workspace, source, reporter, cluster, workers) as parser:
        with failures.caught():
            parser.add_missing_comparisons()
        if files is None:
            _seal_abandoned_runs(workspace, source.name)
            for batch in parser.parse_each(parser.stored.unparsed_runs(failures), failures):
                reporter.wrote(source.name, batch.path)
        else:
            for path in files:
                with failures.caught():
                    _parse_file(parser, path, reporter)
        parser.log.summarise("parse")


def _parse_file(parser: RunParser, path: Path, reporter: Reporter) -> None:
    stored = parser.stored
    run = open_run(stored.workspace, path, reporter, stored.source.name)
    if run.id in stored.pruned_runs:
        stored.note_pruned(run.file)
        return
    batch = stored.last_of(run.id)
    if not (batch and parser.is_current(batch) and is_kept(stored.workspace.root / batch.run.file)):
        batch = parser.parse(run)
    reporter.wrote(stored.source.name, batch.path)


def _seal_abandoned_runs(workspace: Layout, source: str) -> None:
    if unfinished_files(workspace, source):
        from scrapeledger.archive.recovery import seal_abandoned

        # If the lock is held, the file is not abandoned: a crawl is writing it.
        with suppress(BusyError), locks.fetching(workspace, source):
            seal_abandoned(workspace, source)


def reparse(
    workspace: Layout,
    source: Source,
    reporter: Reporter,
    window: Window,
    *,
    force: bool = False,
    cluster: str | None = None,
) -> None:
    """Parse the runs in `window` again, and report each batch that the store still lacks.

    Without `force`, runs that would come out the same are skipped, so an interrupted reparse resumes where it stopped.
    """
    with Failures() as failures, open_parser(workspace, source, reporter, cluster, thorough=True) as parser:
        stored = parser.stored
        finder = RunFinder(workspace, source.name, (batch.run.file for batch in stored.batches))
        ingested = _ingested_ids(workspace, source.name)
        lost = [batch.run for batch in _last_of_each(stored.pruned, window)]

        def give(batch: Batch) -> None:
            if batch.info.id not in ingested:
                reporter.wrote(source.name, batch.path)

        def outdated_runs() -> Iterator[Run]:
            for batch in _last_of_each(stored.batches, window):
                if batch.run.id in stored.pruned_runs:
                    continue
                if parser.is_current(batch) and not force:
                    give(batch)
                    continue
                with failures.caught():
                    run = finder.find(batch.run.id, batch.run.file, batch.run.needs)
                    if run:
                        yield run
                    else:
                        lost.append(batch.run)

        for batch in parser.parse_each(outdated_runs(), failures, force=force):
            give(batch)
        # A run in cold storage would have to be downloaded, only to learn whether it lies in the window.
        for run in stored.unparsed_runs(failures, leave_cold=any(window)):
            with failures.caught():
                first = _parse_if_within(parser, run, window, force)
                if first:
                    reporter.wrote(source.name, first.path)
        parser.log.summarise("reparse")
        if times := [moment for run in lost for moment in (run.started_at, run.ended_at) if moment]:
            runs = f"{show_days(times)} ({counted(len(lost), 'run')})"
            reporter.note(f"Not covered, because the captures are gone (pruned or moved): {runs}.")


def _parse_if_within(parser: RunParser, run: Run, window: Window, force: bool) -> Batch | None:
    """Parse a run that has no batch, if it is in `window`. Its times are known only after listing its captures."""
    captures = None
    if any(window):
        run.raises_on_cold_outage = False
        if run.is_native:
            run.read_through()  # It has an index, which is cheaper to read twice than to hold.
        else:
            captures = list(run.captures(parser.executor))
        if not window.overlaps(run.started_at, run.ended_at):
            return None
    return parser.parse(run, force=force, captures=captures)


def _last_of_each(batches: Iterable[Batch], window: Window) -> list[Batch]:
    """Each run's last batch, oldest run first, so that this version has always read the previous run already."""
    last = {batch.run.id: batch for batch in batches if batch.run.origin != "import"}
    wanted = (batch for batch in last.values() if window.overlaps(batch.run.started_at, batch.run.ended_at))
    return sorted(wanted, key=run_order)


def _ingested_ids(workspace: Layout, source: str) -> set[int]:
    with suppress(Error), connection.reading(workspace, wait=0) as db:
        known = ingested_batches(db, workspace, source)
        return {entry.batch.info.id for entry in known if entry.standing != "refused"}
    return set()
