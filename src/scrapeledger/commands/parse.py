"""`parse`, which makes a batch for each run that has none, and `reparse`, which reads saved runs again."""

from contextlib import suppress
from pathlib import Path

from scrapeledger.archive.runs import open_run
from scrapeledger.archive.storage import is_kept, unfinished_files
from scrapeledger.commands.run_parser import RunParser, open_parser
from scrapeledger.config.source import Source
from scrapeledger.errors import BusyError, Failures
from scrapeledger.workers.pool import Workers
from scrapeledger.workspace import locks
from scrapeledger.workspace.layout import Layout
from scrapeledger.workspace.reporting import Reporter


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
            parser.make_up_comparisons()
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
    if run.id in stored.closed_runs:
        stored.note_closed(run.file)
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
