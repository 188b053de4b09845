"""Running the extractor on disk over kept runs, into files that no other command will ever find."""

from concurrent.futures import Executor
from contextlib import closing
from pathlib import Path

from msgspec.structs import replace

from scrapeledger.archive.finder import RunFinder
from scrapeledger.archive.model import Run, UnreadableCaptureError
from scrapeledger.batch.columns import arrow_schema
from scrapeledger.batch.info import Batch
from scrapeledger.batch.writer import BatchWriter
from scrapeledger.extract.extractor import Extractor
from scrapeledger.extract.run import extract_captures
from scrapeledger.extract.tally import Tally
from scrapeledger.workspace.layout import Workspace
from scrapeledger.workspace.reporting import Reporter
from scrapeledger.workspace.times import now


class WorkingReader:
    def __init__(
        self, workspace: Workspace, extractor: Extractor, executor: Executor, folder: Path, batches: list[Batch]
    ) -> None:
        self._workspace, self._extractor, self._executor, self._folder = workspace, extractor, executor, folder
        self._finder = RunFinder(workspace, extractor.source.name, (batch.run.file for batch in batches))
        self._previous: Path | None = None

    def find(self, stored: Batch) -> Run | None:
        return self._finder.find(stored.run.id, stored.run.file, stored.run.needs)

    def read(self, run: Run, stored: Batch, reporter: Reporter) -> Path:
        """A file of rows, which lasts until the next is read. Raises if the run has been damaged since `stored`."""
        schema, tally = self._extractor.source.schema, Tally()
        path, reuse = self._folder / f"{stored.info.id}.parquet", self._previous if run.own else None
        with closing(BatchWriter(path, schema, arrow_schema(schema))) as writer:
            captures = run.captures(self._executor)
            for table in extract_captures(
                self._workspace, self._extractor, captures, self._executor, tally, parsed_at=now(), reuse=reuse
            ):
                writer.write(table)
                reporter.progress("read pages", tally.pages)
            reporter.progress("read pages", tally.pages, tally.pages)
            writer.seal(replace(stored.info, schema=schema))
        if self._previous:
            self._previous.unlink()
        self._previous = path
        damage = [*map(str, run.damage), *tally.damage]
        if len(damage) > stored.run.damaged:
            raise UnreadableCaptureError(f"{min(damage).rstrip('.')}. `scrape-cli verify` tells more.")
        return path
