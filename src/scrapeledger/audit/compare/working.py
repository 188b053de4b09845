"""Running the extractor on disk over kept runs, into files that no other command will ever find."""

from concurrent.futures import Executor
from contextlib import closing, suppress
from functools import cached_property
from pathlib import Path

from msgspec.structs import replace

from scrapeledger.archive.kept import is_kept
from scrapeledger.archive.model import Run, UnreadableCaptureError
from scrapeledger.archive.runs import find_runs, open_run
from scrapeledger.batch.columns import arrow_schema
from scrapeledger.batch.info import Batch
from scrapeledger.batch.writer import BatchWriter
from scrapeledger.extract.extractor import Extractor
from scrapeledger.extract.run import extract_captures
from scrapeledger.extract.tally import Tally
from scrapeledger.workspace.errors import ScrapeError
from scrapeledger.workspace.layout import Workspace
from scrapeledger.workspace.reporting import Reporter
from scrapeledger.workspace.times import now


class WorkingReader:
    def __init__(
        self, workspace: Workspace, extractor: Extractor, executor: Executor, folder: Path, batches: list[Batch]
    ) -> None:
        self._workspace, self._extractor, self._executor, self._folder = workspace, extractor, executor, folder
        self._claimed = {workspace.root / batch.run.file for batch in batches}
        self._previous: Path | None = None

    def find(self, stored: Batch) -> Run | None:
        """The batch's run, unless it or a body that its revisits need is gone: that would read as lost rows."""
        path = self._workspace.root / stored.run.file
        run = self._open(path) if is_kept(path) else None
        if run is None or run.id != stored.run.id:
            run = self._renamed.get(stored.run.id)
        return run if all(is_kept(self._workspace.root / file) for file in stored.run.needs) else None

    def read(self, run: Run, stored: Batch, reporter: Reporter) -> Path:
        """A file of rows, which lasts until the next is read. Raises if the run has been damaged since `stored`."""
        schema, tally = self._extractor.source.schema, Tally()
        path, reuse = self._folder / f"{stored.info.id}.parquet", self._previous if run.own else None
        with closing(BatchWriter(path, schema, arrow_schema(schema))) as writer:
            for table in extract_captures(
                self._workspace, self._extractor, run.captures(), self._executor, tally, parsed_at=now(), reuse=reuse
            ):
                writer.write(table)
                reporter.progress("read pages", tally.pages)
            reporter.progress("read pages", tally.pages, tally.pages)
            writer.seal(replace(stored.info, schema=schema))
        if self._previous:
            self._previous.unlink()
        self._previous = path
        damage = {*map(str, run.damage), *(why for why in tally.reasons if " is damaged at " in why)}
        if len(damage) > stored.run.damaged:
            raise UnreadableCaptureError(f"{min(damage).rstrip('.')}. `scrape-cli verify` tells more.")
        return path

    @cached_property
    def _renamed(self) -> dict[str, Run]:
        runs = {}
        for path in set(find_runs(self._workspace, self._extractor.source.name)) - self._claimed:
            with suppress(ScrapeError):  # What is no archive is no batch's run.
                run = self._open(path)
                runs[run.id] = run
        return runs

    def _open(self, path: Path) -> Run:
        return open_run(self._workspace, path, Reporter(), self._extractor.source.name)
