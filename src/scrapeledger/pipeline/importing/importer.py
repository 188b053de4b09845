"""One snapshot file to one batch."""

import hashlib
import os
from collections.abc import Callable
from dataclasses import asdict, replace
from datetime import datetime
from pathlib import Path

import msgspec
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from scrapeledger.batch.columns import BY_FIELD, arrow_schema
from scrapeledger.batch.info import Batch, BatchInfo, ExtractorInfo, RunInfo
from scrapeledger.batch.writer import drafting, new_batch_id, publish_batch
from scrapeledger.extract.version import OUR_CODE, git_commit, libraries_for, without_prose
from scrapeledger.page.money import currency_of_sign
from scrapeledger.page.numbers import check_locale
from scrapeledger.pipeline.importing.columns import ColumnReader
from scrapeledger.pipeline.importing.moments import moment_in_name
from scrapeledger.pipeline.importing.options import TIME, ImportOptions
from scrapeledger.pipeline.importing.replacing import replace_earlier
from scrapeledger.pipeline.importing.snapshot import open_snapshot
from scrapeledger.pipeline.shelf import Shelf
from scrapeledger.workspace import locks
from scrapeledger.workspace.errors import Failures, ScrapeError, UsageError
from scrapeledger.workspace.files import sha256_of
from scrapeledger.workspace.layout import Workspace
from scrapeledger.workspace.reporting import Reporter, counted
from scrapeledger.workspace.schema import CURRENCY
from scrapeledger.workspace.settings import ExtractSettings
from scrapeledger.workspace.source import Source
from scrapeledger.workspace.times import show_time

_COLUMNS_NAMED = 20


def import_files(
    workspace: Workspace,
    source: Source,
    files: list[Path],
    options: ImportOptions,
    reporter: Reporter,
    *,
    on_batch: Callable[[Path], None] = lambda path: None,
) -> None:
    """One bad file does not stop the rest, and leaves nothing behind."""
    options.check(source.schema)
    try:
        check_locale(source.extract.locale or "en")
    except ValueError as error:
        raise source.mistake("extract.locale", str(error)) from None
    with Failures() as failures, locks.using_files(workspace), locks.parsing(workspace, source.name):
        shelf = Shelf(workspace, source, reporter)
        importer = _Importer(shelf, options, reporter)
        for path in files:
            with failures.caught():
                if batch := importer.take(path):
                    on_batch(batch.path)
                    for rest in replace_earlier(shelf, batch, workspace.relative(path), reporter):
                        on_batch(rest.path)


class _Importer:
    def __init__(self, shelf: Shelf, options: ImportOptions, reporter: Reporter) -> None:
        self.shelf, self.options, self.reporter = shelf, options, reporter
        self.workspace, self.source = shelf.workspace, shelf.source
        self.currency = _usual_currency(shelf) if options.amounts else None
        self.extractor = self._describe_reading()

    def take(self, path: Path) -> Batch | None:
        if not path.is_file():
            raise UsageError(f"{path} is not a file. For a folder, name the files in it: {path}/*.csv")
        pattern = self.options.time_from_name
        moment = moment_in_name(path, pattern, self.source.extract.locale) if pattern else None
        run = self._identify(path, moment)
        if run.id in self.shelf.closed_runs:
            self.reporter.note(f"{run.file} is skipped: `prune --rows` has closed the history of its time.")
            return None
        last = self.shelf.last_of(run.id)
        if last and self._is_current(last):
            self.reporter.note(f"import {self.source.name}: {run.file} was imported this way before")
            return last
        batch = self._write(path, run, moment)
        self.shelf.batches.append(batch)
        if last:
            self.reporter.note(f"import {self.source.name}: this replaces the earlier reading of {run.file}")
        return batch

    def _identify(self, path: Path, moment: datetime | None) -> RunInfo:
        """A file that is imported again keeps its id, even if its time is read differently, and so is replaced."""
        digest, file = sha256_of(path), self.workspace.relative(path)
        same_content = (b.run for b in (*self.shelf.pruned, *self.shelf.batches) if b.run.file_signature == digest)
        latest = {run.id: run for run in same_content}.values()
        earlier = (run.id for run in latest if run.file == file or (moment and run.started_at == moment))
        fresh = f"import-{digest[:24]}" + (f"-{_short_hash([moment, path.name])}" if moment else "")
        return RunInfo(id=next(earlier, fresh), origin="import", file=file, file_signature=digest)

    def _is_current(self, batch: Batch) -> bool:
        is_one_moment = batch.run.started_at == batch.run.ended_at
        return (
            batch.version == self.extractor.version
            and not batch.run.replaced_by
            and batch.info.delist_after_days == self.source.delist_after_days
            and batch.run.complete == self._is_whole(is_one_moment, batch.info.counts.failed)
        )

    def _is_whole(self, is_one_moment: bool, failed_rows: int) -> bool:
        """Only then is an item's absence from the file evidence that it was absent from the site."""
        return self.source.whole_crawls and is_one_moment and not failed_rows

    def _write(self, path: Path, run: RunInfo, moment: datetime | None) -> Batch:
        source, label = self.source, f"import {path.name}"
        parsed_at = self.shelf.next_parse_time(run.id)
        times: set[datetime | None] = set()
        with (
            open_snapshot(path, self.options.key_column) as snapshot,
            drafting(self.workspace, source.name, source.schema) as writer,
        ):
            if not any(snapshot.columns):
                raise ScrapeError(f"{path} is empty. Leave it out.")
            reader = ColumnReader(source, self.options, path, snapshot, self.currency)
            for chunk in snapshot.chunks(set(reader.bound.values())):
                columns = reader.read(chunk, moment)
                times.update(pc.min_max(columns[TIME]).as_py().values())
                writer.write(self._stamped(columns, parsed_at))
                self.reporter.progress(label, reader.rows)
            self.reporter.progress(label, reader.rows, reader.rows)
            if reader.rows == reader.failed:
                raise ScrapeError(" ".join(reader.troubles()) or f"{path} has a header and no rows. Leave it out.")
            info = BatchInfo(
                id=new_batch_id(),
                source=source.name,
                run=msgspec.structs.replace(run, complete=self._is_whole(len(times) == 1, reader.failed)),
                extractor=self.extractor,
                parsed_at=parsed_at,
                schema=source.schema,
                omitted=tuple(name for name in source.schema.fields if name not in reader.bound),
                delist_after_days=source.delist_after_days,
            )
            batch = publish_batch(self.workspace, writer.seal(info))
        self._report(batch, reader, snapshot.columns)
        return batch

    def _stamped(self, columns: dict[str, pa.Array], parsed_at: datetime) -> pa.Table:
        """The columns that tell of a capture stay null."""
        size, schema = len(columns[TIME]), arrow_schema(self.source.schema)
        shared = {
            "source": self.source.name,
            "parsed_at": parsed_at,
            "extractor_version": self.extractor.version,
            "git_commit": self.extractor.git_commit,
            "schema_version": self.source.schema.version,
            "worker": f"{os.uname().nodename}:{os.getpid()}",
        } | {column.name: [] for column in schema if column.type == BY_FIELD}
        rest = (column for column in schema if column.name not in columns)
        constant = {column.name: pa.repeat(pa.scalar(shared.get(column.name), column.type), size) for column in rest}
        return pa.Table.from_pydict(columns | constant, schema=schema)

    def _describe_reading(self) -> ExtractorInfo:
        source = self.source
        settings = asdict(self.options) | {"locale": source.extract.locale, "currency": self.currency}
        settings = {"import": {name: value for name, value in settings.items() if value}}
        code = [without_prose(path.read_text(encoding="utf-8")) for path in sorted(Path(__file__).parent.glob("*.py"))]
        # With no rules, the libraries do not depend on how the source reads its pages.
        libraries = libraries_for(replace(source, extract=ExtractSettings()), None)
        libraries[OUR_CODE] = _short_hash([libraries[OUR_CODE], code])
        return ExtractorInfo(
            version=_short_hash([source.schema, settings, libraries]),
            git_commit=git_commit(self.workspace.root, [source.path]),
            extract=settings,
            libraries=libraries,
        )

    def _report(self, batch: Batch, reader: ColumnReader, columns: list[str]) -> None:
        run, fields = batch.run, batch.info.fields_read
        span = " to ".join(dict.fromkeys(show_time(at) for at in (run.started_at, run.ended_at) if at))
        summary = f"{counted(batch.info.counts.items, 'row')}, {span}, with {', '.join(fields) or 'keys only'}"
        if unused := [column for column in columns if column and column not in reader.bound.values()]:
            named = ", ".join(unused[:_COLUMNS_NAMED]) + ", …" * (len(unused) > _COLUMNS_NAMED)
            summary += f". Not used: {named} (see --map and --amount)"
        self.reporter.note(f"import {self.source.name}: {run.file}: {summary}")
        for trouble in reader.troubles():
            self.reporter.warn(trouble)


def _usual_currency(shelf: Shelf) -> str | None:
    """What the source file fixes, else the one currency of the newest crawl. 1500 yen must not become 150000."""
    settings = shelf.source.extract
    for stated in (settings.expect.get(CURRENCY), *(rule.value for rule in settings.fields.get(CURRENCY, ()))):
        if isinstance(stated, str):
            return currency_of_sign(stated)
    crawls = [
        batch for batch in shelf.batches if batch.run.origin != "import" and batch.info.counts.filled.get(CURRENCY)
    ]
    if not crawls:
        return None
    seen = pc.unique(pq.read_table(crawls[-1].path, columns=[CURRENCY])[CURRENCY]).drop_null().to_pylist()
    return seen[0] if len(seen) == 1 else None


def _short_hash(value: object) -> str:
    return hashlib.sha256(msgspec.json.encode(value, order="sorted")).hexdigest()[:12]
