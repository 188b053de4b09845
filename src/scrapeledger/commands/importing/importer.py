"""One snapshot file to one batch."""

import dataclasses
import hashlib
import os
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import asdict
from datetime import datetime
from pathlib import Path
from posixpath import basename

import msgspec
import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace

from scrapeledger.batch.columns import BY_FIELD, arrow_schema
from scrapeledger.batch.files import accept, check_intact, read_batch
from scrapeledger.batch.info import Batch, BatchInfo, ExtractorInfo, RunInfo
from scrapeledger.batch.rows import (
    items_of,
    read_columns,
)
from scrapeledger.batch.writer import GROUP_ROWS, drafting, new_batch_id, publish_batch
from scrapeledger.commands.importing.cells import TIME, ColumnReader, ImportOptions, moment_in_name
from scrapeledger.commands.importing.snapshots import open_snapshot
from scrapeledger.commands.parse import SourceBatches
from scrapeledger.config.schema import CURRENCY
from scrapeledger.config.source import ExtractSettings, Source
from scrapeledger.errors import Error, Failures, UsageError
from scrapeledger.extract.version import OUR_CODE, git_commit, libraries_for, without_prose
from scrapeledger.formats.money import currency_of_sign
from scrapeledger.page.numbers import check_locale
from scrapeledger.showing import counted, show_days, show_time
from scrapeledger.sql import Connection, count, in_memory, literal
from scrapeledger.store.plan import choose, make_plan
from scrapeledger.workspace import locks
from scrapeledger.workspace.files import sha256_of
from scrapeledger.workspace.layout import Layout
from scrapeledger.workspace.reporting import Reporter

# A file takes the place of earlier files of its name, where their times overlap.
#
# Each earlier file gets a further batch that lacks the replaced rows. Since a run's last batch is the one that counts,
# the store needs no rule for this, and never has to know in which order the files came.


def replace_earlier(shelf: SourceBatches, new: Batch, file: str, reporter: Reporter) -> Iterator[Batch]:
    """The batches by which earlier files give way to `new`, which was imported as `file`."""
    for readings in _namesakes(shelf, new, file):
        last = readings[-1]
        if last.run.replaced_by == new.run.id and last.info.parsed_at >= new.info.parsed_at:
            yield last
            continue
        # If `new` was read with the wrong times before, what it took then is given back.
        while len(readings) > 1 and readings[-1].run.replaced_by == new.run.id:
            readings.pop()
        earlier = choose(readings)[0].counted
        gave_way_before = last is not readings[-1]
        if not (gave_way_before or _overlap(earlier, new)):
            continue
        check_intact(earlier)
        with in_memory(shelf.workspace) as db:
            standing = _standing_rows(db, earlier, new, file)
            kept = count(db, f"SELECT count(*) FROM ({standing})")
            if kept == earlier.info.counts.items and not gave_way_before:
                continue
            batch = _write_rest(shelf, db, earlier, new, standing, kept)
        shelf.batches.append(batch)
        reporter.note(f"import {shelf.source.name}: {_describe(earlier, kept)}")
        yield batch


def _namesakes(shelf: SourceBatches, new: Batch, file: str) -> list[list[Batch]]:
    """The batches of each other imported file of that name, in whatever folder."""
    if make_plan(new.table, [new], shelf.bases).skipped:
        return []  # The store will not take its rows, so they can replace none.
    by_run = defaultdict(list)
    for batch in shelf.batches:
        run = batch.run
        if run.origin == "import" and batch.table == new.table and run.id not in shelf.closed_runs:
            by_run[run.id].append(batch)
    by_run.pop(new.run.id)
    return [readings for readings in by_run.values() if basename(readings[-1].run.file) == basename(file)]


def _span(batch: Batch) -> tuple[datetime, datetime]:
    assert batch.run.started_at and batch.run.ended_at, "a file with no dated row is refused"
    return batch.run.started_at, batch.run.ended_at


def _overlap(earlier: Batch, new: Batch) -> bool:
    (earlier_start, earlier_end), (start, end) = _span(earlier), _span(new)
    return earlier.info.counts.items > 0 and earlier_start <= end and start <= earlier_end


def _items(batch: Batch) -> str:
    return f"FROM {items_of(batch)}"


def _standing_rows(db: Connection, earlier: Batch, new: Batch, file: str) -> str:
    """A query for the rows of `earlier` that `new` does not replace."""
    rows = f"SELECT *, file_row_number AS _row {_items(earlier)}"
    if earlier.run.file == file and not _is_later_snapshot(db, earlier, new):
        start, end = _span(new)
        return f"{rows} AND fetched_at NOT BETWEEN {literal(start)} AND {literal(end)}"
    # `us/prices.csv` says nothing of the items that only `eu/prices.csv` has, nor `stock/may.csv` of prices.
    if set(earlier.info.fields_read) <= set(new.info.fields_read):
        return f"FROM ({rows}) ANTI JOIN ({_items(new)}) USING (source_id, fetched_at)"
    return rows


def _is_later_snapshot(db: Connection, earlier: Batch, new: Batch) -> bool:
    """A daily file gives each item once. One item that was last seen in May does not make it a history since May."""
    if _span(new)[1] <= _span(earlier)[1]:
        return False
    return not count(db, f"SELECT count(DISTINCT (source_id, fetched_at)) - count(DISTINCT source_id) {_items(new)}")


def _write_rest(shelf: SourceBatches, db: Connection, earlier: Batch, new: Batch, standing: str, kept: int) -> Batch:
    run = earlier.run
    if kept < earlier.info.counts.items:
        # The writer takes the times from the rows. With none left, a time still lets `prune --rows` reach the run.
        moment = None if kept else run.started_at
        run = replace(run, started_at=moment, ended_at=moment, complete=False, replaced_by=new.run.id)
    parsed_at = max(shelf.next_parse_time(run.id), new.info.parsed_at)
    # It keeps the version that read the rows, which is also why the reparse guard lets it pass.
    info = replace(earlier.info, id=new_batch_id(), run=run, parsed_at=parsed_at)
    query = f"SELECT * EXCLUDE (_row) REPLACE ({literal(parsed_at)} AS parsed_at) FROM ({standing}) ORDER BY _row"
    with drafting(shelf.workspace, info.source, info.schema) as writer:
        for rows in db.sql(query).to_arrow_reader(GROUP_ROWS):
            writer.write(pa.Table.from_batches([rows]))
        batch = publish_batch(shelf.workspace, writer.seal(info))
    if earlier.accepted:
        accept(batch.path)
    return read_batch(batch.path)


def _describe(earlier: Batch, kept: int) -> str:
    reading = f"the earlier reading of {earlier.run.file} ({show_days(_span(earlier))})"
    had = earlier.info.counts.items
    if kept == had:
        return f"{reading} stands again"
    if kept:
        return f"this replaces {had - kept:,} of the {counted(had, 'row')} in {reading}; the rest stand"
    return f"this replaces {reading}, which had {counted(had, 'row')}"


_COLUMNS_NAMED = 20


def import_files(
    workspace: Layout,
    source: Source,
    files: list[Path],
    options: ImportOptions,
    reporter: Reporter,
) -> None:
    """One bad file does not stop the rest, and leaves nothing behind."""
    options.check(source.schema)
    try:
        check_locale(source.extract.locale or "en")
    except ValueError as error:
        raise source.mistake("extract.locale", str(error)) from None
    with Failures() as failures, locks.using_files(workspace), locks.parsing(workspace, source.name):
        shelf = SourceBatches(workspace, source, reporter)
        importer = _Importer(shelf, options, reporter)
        for path in files:
            with failures.caught():
                if batch := importer.take(path):
                    reporter.wrote(source.name, batch.path)
                    reporter.of(source.name).items += batch.info.counts.items
                    reporter.of(source.name).failed_rows += batch.info.counts.failed
                    for rest in replace_earlier(shelf, batch, workspace.relative(path), reporter):
                        reporter.wrote(source.name, rest.path)


class _Importer:
    def __init__(self, shelf: SourceBatches, options: ImportOptions, reporter: Reporter) -> None:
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
                raise Error(f"{path} is empty. Leave it out.")
            reader = ColumnReader(source, self.options, path, snapshot, self.currency)
            for chunk in snapshot.chunks(set(reader.bound.values())):
                columns = reader.read(chunk, moment)
                times.update(pc.min_max(columns[TIME]).as_py().values())
                writer.write(self._stamped(columns, parsed_at))
                self.reporter.progress(label, reader.rows)
            self.reporter.progress(label, reader.rows, reader.rows)
            if reader.rows == reader.failed:
                raise Error(" ".join(reader.troubles()) or f"{path} has a header and no rows. Leave it out.")
            info = BatchInfo(
                id=new_batch_id(),
                source=source.name,
                run=replace(run, complete=self._is_whole(len(times) == 1, reader.failed)),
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
        libraries = libraries_for(dataclasses.replace(source, extract=ExtractSettings()), None)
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


def _usual_currency(shelf: SourceBatches) -> str | None:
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
    currencies = pa.chunked_array([rows[CURRENCY] for rows in read_columns(crawls[-1], [CURRENCY])], pa.string())
    seen = pc.unique(currencies).drop_null().to_pylist()
    return seen[0] if len(seen) == 1 else None


def _short_hash(value: object) -> str:
    return hashlib.sha256(msgspec.json.encode(value, order="sorted")).hexdigest()[:12]
