"""`parse`: a batch for each run that has none."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from scrapeledger.archive.cold import is_cold
from scrapeledger.archive.finder import likely_ids
from scrapeledger.archive.kept import is_kept
from scrapeledger.archive.model import Run
from scrapeledger.archive.names import OPEN_SUFFIX
from scrapeledger.archive.parsed import ParsedFiles
from scrapeledger.archive.runs import find_runs, open_run
from scrapeledger.extract.executors import open_executor
from scrapeledger.extract.extractor import load_extractor
from scrapeledger.pipeline.batch_maker import BatchMaker
from scrapeledger.pipeline.shelf import Shelf
from scrapeledger.workspace import locks
from scrapeledger.workspace.errors import BusyError, Failures
from scrapeledger.workspace.layout import Workspace
from scrapeledger.workspace.reporting import Reporter
from scrapeledger.workspace.source import Source
from scrapeledger.workspace.times import Window


def parse(
    workspace: Workspace,
    source: Source,
    reporter: Reporter,
    *,
    files: list[Path] | None = None,
    cluster: str | None = None,
    on_batch: Callable[[Path], None] = lambda path: None,
) -> None:
    """`on_batch` hears of each batch as soon as it is whole. One bad archive does not stop the rest."""
    with Failures() as failures, parsing(workspace, source, reporter, cluster) as maker:
        shelf = maker.shelf
        if files is None:
            _seal_abandoned_runs(workspace, source.name)
            for run in unparsed_runs(shelf, reporter, failures):
                with failures.caught():
                    on_batch(maker.make(run).path)
        for path in files or ():
            with failures.caught():
                run = open_run(workspace, path, reporter, source.name)
                last = shelf.last_of(run.id)
                if run.id in shelf.closed_runs:
                    reporter.note(f"{run.file} is skipped: `prune --rows` has closed the history of its time.")
                elif last and maker.is_current(last) and is_kept(workspace.root / last.run.file):
                    on_batch(last.path)
                else:
                    on_batch(maker.make(run).path)
        maker.summarise("parse")


@contextmanager
def parsing(workspace: Workspace, source: Source, reporter: Reporter, cluster: str | None) -> Iterator[BatchMaker]:
    extractor = load_extractor(workspace, source)
    with locks.using_files(workspace), locks.parsing(workspace, source.name):
        shelf = Shelf(workspace, source, reporter)
        with open_executor(source.limits, cluster) as executor:
            yield BatchMaker(shelf, extractor, executor, reporter)


def unparsed_runs(shelf: Shelf, reporter: Reporter, failures: Failures, window: Window | None = None) -> Iterator[Run]:
    """The runs that have no batch. One in cold storage is left alone if it may lie outside `window`."""
    workspace, source, batches = shelf.workspace, shelf.source.name, [*shelf.pruned, *shelf.batches]
    parsed, seen = ParsedFiles(workspace, (batch.run for batch in batches)), {batch.run.id for batch in batches}
    for path in find_runs(workspace, source):
        with failures.caught():
            if parsed.run_in(path):
                continue
            if is_cold(path):
                if seen & likely_ids(workspace, path):
                    continue
                waiting = f"{workspace.relative(path)} is in cold storage and has no batch."
                if window and any(window):
                    reporter.note(f"{waiting} `scrape-cli parse {source}` reads it.")
                    continue
                if obstacle := shelf.cold.obstacle(workspace.relative(path)):
                    reporter.warn(f"{waiting} {obstacle}")
                    continue
            run = open_run(workspace, path, reporter, source)
            if run.id not in seen:
                seen.add(run.id)
                yield run


def _seal_abandoned_runs(workspace: Workspace, source: str) -> None:
    if any(workspace.captures(source).glob(f"*{OPEN_SUFFIX}")):
        from scrapeledger.archive.writer import seal_abandoned

        # If the lock is held, the file is not abandoned: a crawl is writing it.
        with suppress(BusyError), locks.fetching(workspace, source):
            seal_abandoned(workspace, source)
