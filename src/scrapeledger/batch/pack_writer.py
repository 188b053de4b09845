"""Writing a pack, checking that it equals its batches, and replacing them with it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from itertools import chain
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from scrapeledger.batch.columns import arrow_schema
from scrapeledger.batch.container import hashed_name
from scrapeledger.batch.files import check_intact, name_in_pack, run_order
from scrapeledger.batch.info import Batch, BatchInfo
from scrapeledger.batch.packs import PREFIX, pack_metadata
from scrapeledger.batch.rows import rows_of, tagged_rows_of
from scrapeledger.batch.writer import SETTINGS, RowCounter, best_encodings
from scrapeledger.errors import Error
from scrapeledger.sql import Connection, commas, in_memory, name, parquet
from scrapeledger.workspace.files import draft_for, publish, sync
from scrapeledger.workspace.layout import Layout, scratch_folder
from scrapeledger.workspace.times import file_stamp

_MOST_GROUP_ROWS = 250_000
_SAMPLE_ROWS = 40_000
_FEWEST_ROWS_TRIED = 1000
# Compression starts afresh on each page of the file, so large ones find more repeats. A reader holds one for
# each column and thread.
_SETTINGS = SETTINGS | {
    "compression_level": 6,
    "data_page_size": 2 << 20,
    "max_rows_per_page": 32_768,
    "dictionary_pagesize_limit": 4 << 20,
}

_GROUP_BYTES = 96 << 20
_DEALT_BYTES = 32 << 20
_STAMP_BYTES = 600
"""About what a row takes in memory, apart from its text fields."""
_ROWS_AT_ONCE = 4096
_FOR_SORTING = ["_group", "_first", "_place"]


@dataclass(frozen=True)
class PackDraft:
    """A finished pack that is not yet in `rows/`."""

    draft: Path
    home: Path

    def take_place_of(self, files: Iterable[Path]) -> None:
        """Publish the pack and then delete `files`, so that a crash can duplicate rows but never lose any."""
        # An existing file with this name has the same hash in it, so it is safe to replace.
        publish(self.draft, self.home, replace=True)
        remove_files(file for file in files if file != self.home)


def remove_files(files: Iterable[Path]) -> None:
    """Delete files of `rows/` for good."""
    folders = set()
    for file in files:
        file.unlink(missing_ok=True)
        folders.add(file.parent)
    for folder in folders:
        sync(folder)


@contextmanager
def drafting_pack(workspace: Layout, batches: list[Batch]) -> Iterator[PackDraft]:
    """Draft a pack and check that it equals `batches`. The draft is deleted on exit unless it was published.

    The batches must be in one folder, have the same fields, and differ in `parsed_at`.
    """
    batches = sorted(batches, key=lambda batch: batch.path.name)
    for batch in batches:
        check_intact(batch.path)
    folder = batches[0].path.parent
    with draft_for(folder / "pack") as draft:
        with scratch_folder(workspace) as scratch:
            with _connection(workspace) as db:
                columns, groups = _in_pack_order(db, batches, scratch)
            _write(groups, columns, batches, draft)
        with _connection(workspace) as db:
            if not _is_equal(db, draft, batches):
                raise Error(
                    f"A pack of the batches in {folder} did not read back the same, so they stay as they are. "
                    "Run `scrape-cli verify`."
                )
        yield PackDraft(draft, _home_of(batches, draft))


@contextmanager
def _connection(workspace: Layout) -> Iterator[Connection]:
    with in_memory(workspace) as db:
        # Each thread holds whole rows, and what is read once gains nothing from a cache.
        db.execute("SET threads = 2; SET enable_external_file_cache = false")
        yield db


def publish_as_pack(workspace: Layout, drafts: list[tuple[BatchInfo, list[pa.Table]]]) -> list[Batch]:
    """Publish new batches straight into one pack. They must be small, and share a month and a schema."""
    batches = []
    for info, tables in drafts:
        counter = RowCounter(info.schema)
        for rows in tables:
            counter.add(rows)
        info = counter.completed(info)
        batches.append(Batch(name_in_pack(workspace, info), info))
    folder = batches[0].path.parent
    moments = {batch.info.parsed_at for batch in batches if batch.path.parent == folder}
    if len(moments) < len(batches):
        raise Error(f"The batches for a pack in {folder} do not belong together.")
    columns = arrow_schema(batches[0].info.schema)
    rows = pa.concat_tables([columns.empty_table(), *(rows for _, tables in drafts for rows in tables)])
    # The sort is stable, so each key's rows stay in the order of their runs.
    rows = rows.combine_chunks().sort_by("source_id")
    with draft_for(folder / "pack") as draft:
        _write(iter([rows]), columns, batches, draft)
        publish(draft, _home_of(batches, draft))
    return batches


def _home_of(batches: list[Batch], content: Path) -> Path:
    starts = sorted(map(run_order, batches))
    span = f"{PREFIX}{file_stamp(starts[0])}-{file_stamp(starts[-1])}"
    return batches[0].path.with_name(hashed_name(span, content))


def _write(groups: Iterator[pa.Table], columns: pa.Schema, batches: list[Batch], draft: Path) -> None:
    first = next(groups, None)
    settings = _SETTINGS
    if first is not None:
        if len(first) >= _FEWEST_ROWS_TRIED:
            settings = best_encodings(first.slice(0, _SAMPLE_ROWS), settings, thorough=True)
        groups = chain([first], groups)
        del first
    with (
        pa.output_stream(str(draft), compression=None, buffer_size=1 << 20) as sink,
        pq.ParquetWriter(sink, columns, **settings) as file,
    ):
        for rows in groups:
            file.write_table(rows, row_group_size=_MOST_GROUP_ROWS)
        file.add_key_value_metadata(pack_metadata({batch.path.name: batch.info for batch in batches}))


def _is_equal(db: Connection, pack: Path, batches: list[Batch]) -> bool:
    """Whether the pack has the rows of each batch, where a reader will seek them, and no others."""
    columns, found = _fingerprints(db, parquet(pack))
    counts = {batch.info.parsed_at: batch.info.counts.rows for batch in batches if batch.info.counts.rows}
    if {parsed_at: rows for parsed_at, (rows, _) in found.items()} != counts:
        return False
    return (columns, found) == _fingerprints(db, rows_of(*batches))


def _fingerprints(db: Connection, rows: str) -> tuple[list[tuple[str, str]], dict[datetime, tuple[int, int]]]:
    """The columns with their types, and for each `parsed_at`, the number of rows and a hash of all their values."""
    columns = sorted(described[:2] for described in db.execute(f"DESCRIBE FROM {rows}").fetchall())
    values = [name(column) for column, _ in columns]
    # An empty list or map has the same hash as none.
    values += [f"{name(column)} IS NULL" for column, kind in columns if kind.endswith("[]") or kind.startswith("MAP")]
    found = db.execute(f"SELECT parsed_at, count(*), sum(hash({commas(values)})) FROM {rows} GROUP BY 1").fetchall()
    return columns, {parsed_at: (number, digest) for parsed_at, number, digest in found}


# The order of rows in a pack. Each key's rows are kept together, run by run, so that unchanged values compress well.
# Keys come in the order in which they were first read. Sorting them by text would scatter the items of one page, and
# every row group would then repeat the origin columns of nearly every page. DuckDB's own sort runs out of memory on
# long texts, so it only assigns each key to a group. The rows are split into those groups on disk, and each group is
# sorted separately.


def _in_pack_order(db: Connection, batches: list[Batch], folder: Path) -> tuple[pa.Schema, Iterator[pa.Table]]:
    """The columns, and the groups of rows. `batches` are in time order, and `folder` takes a scratch file."""
    reader = _with_positions(db, batches)
    scratch_file = folder / "dealt.arrow"
    pieces = _split_on_disk(reader, scratch_file)
    return reader.schema.empty_table().drop_columns(_FOR_SORTING).schema, _sorted_groups(scratch_file, pieces)


def _with_positions(db: Connection, batches: list[Batch]) -> pa.RecordBatchReader:
    """The rows in any order, each with its `_place` among all, and its key's `_first` place and `_group`."""
    turns = f"SELECT unnest({[batch.info.id for batch in batches]}) AS _batch, unnest(range({len(batches)})) AS _turn"
    rows = f"""(
        SELECT * EXCLUDE (_batch, _turn, _row), (_turn << 40) + _row AS _place,
            hash(coalesce(source_id, url, _row::VARCHAR)) AS _key
        FROM {tagged_rows_of(*batches)} JOIN ({turns}) USING (_batch))"""
    size = str(_STAMP_BYTES)
    for field_name, field in batches[0].info.schema.fields.items():
        if field.type in ("text", "json"):
            size += f" + coalesce(strlen({name(field_name)}), 0)"
    db.execute(
        f"""-- Joins stay as they are written, so that the rows stream past the narrow tables.
            SET disabled_optimizers = 'join_order, build_side_probe_side';
            CREATE TEMP TABLE keys AS
            SELECT _key, _first, (sum(size) OVER (ORDER BY _first ROWS UNBOUNDED PRECEDING) // {_GROUP_BYTES})::INTEGER
                AS _group
            FROM (SELECT _key, min(_place) AS _first, sum({size})::BIGINT AS size FROM {rows} GROUP BY _key)"""
    )
    return db.sql(f"SELECT * EXCLUDE (_key) FROM {rows} JOIN keys USING (_key)").to_arrow_reader(_ROWS_AT_ONCE)


def _split_on_disk(reader: pa.RecordBatchReader, path: Path) -> dict[int, list[int]]:
    """Write the rows in pieces of one group each, and give the numbers of each group's pieces."""
    pieces: defaultdict[int, list[int]] = defaultdict(list)
    written = 0
    options = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
    with (
        pa.output_stream(str(path), compression=None, buffer_size=1 << 20) as sink,
        pa.ipc.new_file(sink, reader.schema, options=options) as file,
    ):
        for rows in _gathered(reader):
            for group in pc.unique(rows["_group"]):
                file.write_batch(rows.filter(pc.equal(rows["_group"], group)))
                pieces[group.as_py()].append(written)
                written += 1
    return pieces


def _gathered(parts: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Combine record batches into larger ones, so that the pieces of each group are not tiny."""
    waiting: list[pa.RecordBatch] = []
    size = 0
    for part in parts:
        waiting.append(part)
        size += part.nbytes
        if size >= _DEALT_BYTES:
            yield pa.concat_batches(waiting)
            waiting, size = [], 0
    if waiting:
        yield pa.concat_batches(waiting)


def _sorted_groups(path: Path, pieces: dict[int, list[int]]) -> Iterator[pa.Table]:
    with pa.OSFile(str(path)) as source:
        file = pa.ipc.open_file(source)
        for group in sorted(pieces):
            rows = pa.Table.from_batches(map(file.get_batch, pieces[group]))
            rows = rows.sort_by([("_first", "ascending"), ("_place", "ascending")])
            yield rows.drop_columns(_FOR_SORTING)
