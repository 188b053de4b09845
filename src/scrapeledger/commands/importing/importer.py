"""The `import` command, and the batch that it makes of each snapshot."""

import dataclasses
import hashlib
import os
from collections.abc import Container
from dataclasses import asdict
from datetime import datetime
from pathlib import Path

import msgspec
import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace

from scrapeledger.batch.columns import BY_FIELD, arrow_schema
from scrapeledger.batch.info import FORMAT, Batch, BatchInfo, ExtractorInfo, RunInfo
from scrapeledger.batch.rows import read_columns
from scrapeledger.batch.writer import drafting, new_batch_id, publish_batch
from scrapeledger.commands.importing.cells import ColumnReader, moment_in_name
from scrapeledger.commands.importing.options import TIME, ImportOptions
from scrapeledger.commands.importing.replacing import replace_earlier
from scrapeledger.commands.importing.snapshots import Snapshot, open_snapshot
from scrapeledger.commands.source_batches import SourceBatches, open_batches
from scrapeledger.config.schema import CURRENCY
from scrapeledger.config.source import ExtractSettings, Source
from scrapeledger.errors import Error, Failures, UsageError
from scrapeledger.extract.version import OUR_CODE, git_commit, libraries_for, without_prose
from scrapeledger.formats.money import currency_of_sign
from scrapeledger.page.numbers import check_locale
from scrapeledger.showing import counted, show_time
from scrapeledger.workspace.files import sha256_of
from scrapeledger.workspace.layout import Layout
from scrapeledger.workspace.reporting import Reporter

_COLUMNS_NAMED = 20


def import_files(
    workspace: Layout,
    source: Source,
    files: list[Path],
    options: ImportOptions,
    reporter: Reporter,
) -> None:
    """Make a batch of each snapshot. One bad file does not stop the rest, and leaves nothing behind."""
    options = dataclasses.replace(options, encoding=options.encoding or source.extract.encoding)
    options.check(source.schema)
    try:
        check_locale(source.extract.locale or "en")
    except ValueError as error:
        raise source.mistake("extract.locale", str(error)) from None
    with Failures() as failures, open_batches(workspace, source, reporter) as stored:
        importer = _Importer(stored, options)
        result = reporter.of(source.name)
        for path in files:
            with failures.caught():
                batch = importer.batch_of(path)
                if batch is None:
                    continue
                reporter.wrote(source.name, batch.path)
                result.items += batch.info.counts.items
                result.failed_rows += batch.info.counts.failed
                for rest in replace_earlier(stored, batch, workspace.relative(path)):
                    reporter.wrote(source.name, rest.path)


class _Importer:
    """Reads a source's snapshots in turn, all with the same options."""

    def __init__(self, stored: SourceBatches, options: ImportOptions) -> None:
        self.stored = stored
        self.options = options
        self.workspace = stored.workspace
        self.source = stored.source
        self.reporter = stored.reporter
        self.currency = _usual_currency(stored) if options.amounts else None
        self.extractor = self._describe_reading()

    def batch_of(self, path: Path) -> Batch | None:
        """The snapshot's new batch, or its existing one. None if `prune --rows` has pruned that period."""
        if not path.is_file():
            raise UsageError(f"{path} is not a file. For a folder, name the files in it: {path}/*.csv")
        pattern = self.options.time_from_name
        settings = self.source.extract
        moment = moment_in_name(path, pattern, settings.locale, settings.timezone) if pattern else None
        run = self._identify(path, moment)
        if run.id in self.stored.pruned_runs:
            self.stored.note_pruned(run.file)
            return None
        last = self.stored.last_of(run.id)
        if last and self._is_current(last):
            self.reporter.note(f"import {self.source.name}: {run.file} was imported this way before")
            return last
        batch = self._write(path, run, moment)
        self.stored.add(batch)
        if last:
            self.reporter.note(f"import {self.source.name}: this replaces the earlier import of {run.file}")
        return batch

    def _identify(self, path: Path, moment: datetime | None) -> RunInfo:
        """Describe the file as a run. A re-imported file keeps its id even if its time changes, and so is replaced."""
        digest = sha256_of(path)
        file = self.workspace.relative(path)
        runs = (batch.run for batch in (*self.stored.pruned, *self.stored.batches))
        same_content = {run.id: run for run in runs if run.file_signature == digest}
        earlier = (run.id for run in same_content.values() if run.file == file or (moment and run.started_at == moment))
        fresh = f"import-{digest[:24]}"
        if moment:
            fresh += f"-{_short_hash([moment, path.name])}"
        return RunInfo(id=next(earlier, fresh), origin="import", file=file, file_signature=digest)

    def _is_current(self, batch: Batch) -> bool:
        is_one_moment = batch.run.started_at == batch.run.ended_at
        return (
            batch.version == self.extractor.version
            and batch.info.format == FORMAT
            and not batch.run.replaced_by
            and batch.info.delist_after_days == self.source.grace()
            and batch.run.complete == self._is_whole(is_one_moment, batch.info.counts.failed)
        )

    def _is_whole(self, is_one_moment: bool, failed_rows: int) -> bool:
        """Whether the file is a complete snapshot. Only then does a missing item mean that it left the site."""
        return self.source.whole_crawls and is_one_moment and not failed_rows

    def _write(self, path: Path, run: RunInfo, moment: datetime | None) -> Batch:
        source = self.source
        label = f"import {path.name}"
        parsed_at = self.stored.next_parse_time(run.id)
        times: set[datetime | None] = set()
        with (
            open_snapshot(path, self.options.key_column, self.options.encoding) as snapshot,
            drafting(self.workspace, source.name, source.schema) as writer,
        ):
            if moment and source.whole_crawls and self._is_empty_list(path, snapshot):
                self.reporter.note(f"import {source.name}: {run.file}: an empty list, {show_time(moment)}")
                run = replace(run, started_at=moment, ended_at=moment, complete=True)
                return publish_batch(self.workspace, writer.seal(self._info(run, parsed_at, fields=())))
            if not any(snapshot.columns):
                raise Error(f"{path} is empty. Leave it out.")
            reader = ColumnReader(source, self.options, path, snapshot, self.currency)
            for chunk in snapshot.chunks(set(reader.bound.values())):
                columns = reader.read(chunk, moment)
                times.update(pc.min_max(columns[TIME]).as_py().values())
                writer.write(self._stamped(columns, parsed_at))
                self.reporter.progress(label, reader.rows)
            self.reporter.progress(label, reader.rows, reader.rows)
            if reader.rows == reader.failed:
                problems = " ".join(finding.problem for finding in reader.findings())
                raise Error(problems or f"{path} has a header and no rows. Leave it out.")
            run = replace(run, complete=self._is_whole(len(times) == 1, reader.failed))
            batch = publish_batch(self.workspace, writer.seal(self._info(run, parsed_at, reader.bound)))
        self._report(batch, reader, snapshot)
        return batch

    def _is_empty_list(self, path: Path, snapshot: Snapshot) -> bool:
        if not snapshot.is_table:
            return False
        columns: set[str] = set()
        if snapshot.columns:
            # A line of error text is a header with no rows too, but it lacks the columns.
            columns = set(self.options.bind(self.source.schema, path, snapshot.columns).values())
        return next(snapshot.chunks(columns), None) is None

    def _info(self, run: RunInfo, parsed_at: datetime, fields: Container[str]) -> BatchInfo:
        """`fields` are those that the file has."""
        source = self.source
        return BatchInfo(
            id=new_batch_id(),
            source=source.name,
            run=run,
            extractor=self.extractor,
            parsed_at=parsed_at,
            schema=source.schema,
            omitted=tuple(name for name in source.schema.fields if name not in fields),
            delist_after_days=source.grace(),
        )

    def _stamped(self, columns: dict[str, pa.Array], parsed_at: datetime) -> pa.Table:
        """Add the origin columns. Those that describe a capture stay null."""
        size = len(columns[TIME])
        schema = arrow_schema(self.source.schema)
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
        """An import's extractor is its options and this package's code."""
        source = self.source
        settings = asdict(self.options) | {"locale": source.extract.locale, "currency": self.currency}
        settings["timezone"] = source.extract.timezone
        settings = {"import": {name: value for name, value in settings.items() if value}}
        code = [without_prose(path.read_text(encoding="utf-8")) for path in sorted(Path(__file__).parent.glob("*.py"))]
        # With no rules, the libraries do not depend on how the source reads its pages.
        libraries = libraries_for(dataclasses.replace(source, extract=ExtractSettings()), None)
        libraries[OUR_CODE] = _short_hash([libraries[OUR_CODE], code])
        return ExtractorInfo(
            version=_short_hash([source.schema, settings, libraries]),
            git_commit=git_commit(self.workspace.root, [source.path]),
            extract=settings,
            libraries=libraries,
        )

    def _report(self, batch: Batch, reader: ColumnReader, snapshot: Snapshot) -> None:
        run = batch.run
        fields = batch.info.fields_read
        span = " to ".join(dict.fromkeys(show_time(at) for at in (run.started_at, run.ended_at) if at))
        summary = f"{counted(batch.info.counts.items, 'row')}, {span}, with {', '.join(fields) or 'keys only'}"
        unused = [column for column in snapshot.columns if column and column not in reader.bound.values()]
        if unused:
            named = ", ".join(unused[:_COLUMNS_NAMED])
            if len(unused) > _COLUMNS_NAMED:
                named += ", …"
            summary += f". Not used: {named} (see --map and --amount)"
        self.reporter.note(f"import {self.source.name}: {run.file}: {summary}")
        if snapshot.note:
            remedy = " If letters come out wrong, give --encoding." if "encoding" in snapshot.note else ""
            self.reporter.note(f"import {self.source.name}: {run.file}: {snapshot.note}.{remedy}")
        for finding in reader.findings():
            self.reporter.warn(finding)


def _usual_currency(stored: SourceBatches) -> str | None:
    """The currency set in the source file, or else the newest crawl's only one. 1500 yen must not become 150000."""
    settings = stored.source.extract
    for stated in (settings.expect.get(CURRENCY), *(rule.value for rule in settings.fields.get(CURRENCY, ()))):
        if isinstance(stated, str):
            return currency_of_sign(stated)
    crawls = [
        batch for batch in stored.batches if batch.run.origin != "import" and batch.info.counts.filled.get(CURRENCY)
    ]
    if not crawls:
        return None
    currencies = pa.chunked_array([rows[CURRENCY] for rows in read_columns(crawls[-1], [CURRENCY])], pa.string())
    seen = pc.unique(currencies).drop_null().to_pylist()
    return seen[0] if len(seen) == 1 else None


def _short_hash(value: object) -> str:
    return hashlib.sha256(msgspec.json.encode(value, order="sorted")).hexdigest()[:12]
