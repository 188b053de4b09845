"""Reading batches' rows, as SQL or as Arrow. Only this module knows which file holds them.

Rows come in no set order. Reading one packed batch scans its whole pack, so ask for many at once, or use `unpacked`.
"""

import shutil
import tempfile
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime, timedelta
from itertools import groupby
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from scrapeledger.batch.columns import ITEM, OTHER_READINGS
from scrapeledger.batch.container import fails_checksum
from scrapeledger.batch.info import Batch
from scrapeledger.batch.packs import pack_of
from scrapeledger.sql import Connection, commas, literal, parquet, row

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_OPEN_FILES = 128
_QUICKLY: dict[str, Any] = {"compression": "snappy", "use_dictionary": False, "write_statistics": False}

_copies: dict[int, Path] = {}
"""The scratch files that `unpacked` has made, by the `id()` of each Batch object."""


def rows_of(*batches: Batch) -> str:
    """A SQL relation of all the rows of `batches`."""
    return _relation(batches, numbered=False)


def numbered_rows_of(batch: Batch) -> str:
    """A SQL relation of the batch's rows with `_row`, a unique number that rises among the rows of one key."""
    return _relation([batch], numbered=True)


def tagged_rows_of(*batches: Batch) -> str:
    """A SQL relation of all the rows of `batches`, each with `_row` as above, and its batch's id as `_batch`."""
    return _relation(batches, numbered=True, tagged=True)


def _relation(batches: Sequence[Batch], *, numbered: bool, tagged: bool = False) -> str:
    """A union of scans: one for the batches with their own file, one for unpacked copies, and one per pack."""
    files: dict[Path, Batch] = {}
    copies: dict[Path, Batch] = {}
    packed: defaultdict[Path, list[Batch]] = defaultdict(list)
    for batch in batches:
        if id(batch) in _copies:
            copies[_copies[id(batch)]] = batch
        elif pack := pack_of(batch.path):
            packed[pack.path].append(batch)
        else:
            files[batch.path] = batch
    if not (numbered or packed or copies):
        return parquet(*files)
    number = ", file_row_number AS _row" if numbered else ""
    scans = []
    if files:
        scans.append(_scan(f"* {number}", files, tagged=tagged))
    if copies:
        columns = "*" if numbered else "* EXCLUDE (_row)"
        scans.append(_scan(columns, copies, tagged=tagged))
    for path, members in packed.items():
        scan = f"SELECT * {number} FROM {parquet(path)} WHERE {_is_of(members)}"
        if tagged:
            tags = f"SELECT unnest({_ids(members)}) AS _batch, unnest({list(map(_mark, members))}) AS _mark"
            scan = f"SELECT * EXCLUDE (_mark) FROM ({scan}) JOIN ({tags}) ON epoch_us(parsed_at) = _mark"
        if not any(batch.info.has_other_readings for batch in members):
            scan = f"SELECT COLUMNS(lambda c: c <> {literal(OTHER_READINGS)}) FROM ({scan})"
        scans.append(scan)
    return f"({' UNION ALL BY NAME '.join(scans)})"


def _scan(columns: str, files: dict[Path, Batch], *, tagged: bool) -> str:
    if not tagged:
        return f"SELECT {columns} FROM {parquet(*files)}"
    if any("file_index" in batch.info.schema.fields for batch in files.values()):
        # That field hides DuckDB's own column.
        each = (f"SELECT {columns}, {batch.info.id} AS _batch FROM {parquet(path)}" for path, batch in files.items())
        return " UNION ALL BY NAME ".join(each)
    return f"SELECT {columns}, ({_ids(files.values())})[file_index::BIGINT + 1] AS _batch FROM {parquet(*files)}"


def _ids(batches: Iterable[Batch]) -> str:
    return f"{[batch.info.id for batch in batches]}::BIGINT[]"


def _is_of(batches: Iterable[Batch]) -> str:
    return f"parsed_at IN ({commas(literal(batch.info.parsed_at) for batch in batches)})"


def _mark(batch: Batch) -> int:
    """`parsed_at`, as `epoch_us` gives it."""
    return (batch.info.parsed_at - _EPOCH) // timedelta(microseconds=1)


@contextmanager
def unpacked(
    db: Connection, batches: Iterable[Batch], *, only: Collection[str] = (), without: Collection[str] = ()
) -> Iterator[None]:
    """Copy packed batches to scratch files, so that reading them within the block is as fast as if never packed.

    Each pack is scanned once, into files in the connection's spill folder, so give about a month of batches at a time.
    `only` and `without` limit the columns that are copied.
    """
    packed: defaultdict[Path, list[Batch]] = defaultdict(list)
    for batch in batches:
        pack = pack_of(batch.path)
        # A damaged pack is skipped here, and reported by `check_intact` when its batch is read.
        if pack and batch.info.counts.rows and id(batch) not in _copies and not fails_checksum(pack.path):
            packed[pack.path].append(batch)
    if not packed:
        yield
        return
    spill = Path(row(db, "SELECT current_setting('temp_directory')")[0])
    spill.mkdir(mode=0o700, exist_ok=True)
    folder = Path(tempfile.mkdtemp(dir=spill))
    try:
        for path, members in packed.items():
            columns = [column for column in pq.read_schema(path).names if column not in without]
            if only:
                columns = [column for column in columns if column in only]
            for start in range(0, len(members), _OPEN_FILES):
                _copy_out(path, members[start : start + _OPEN_FILES], columns, folder)
        yield
    finally:
        for members in packed.values():
            for batch in members:
                _copies.pop(id(batch), None)
        shutil.rmtree(folder, ignore_errors=True)


def in_turn(db: Connection, batches: Iterable[Batch], *, only: Collection[str]) -> Iterator[Batch]:
    """Yield each batch, `unpacked` while it is in use. They should come roughly in the order of their runs."""
    for _, group in groupby(batches, lambda batch: batch.path.parent):
        of_month = list(group)
        with unpacked(db, of_month, only=only):
            yield from of_month


def _copy_out(pack: Path, batches: list[Batch], columns: list[str], folder: Path) -> None:
    """Split the pack's rows into a file per batch. DuckDB's partitioned COPY takes many times as long."""
    by_mark = {_mark(batch): batch for batch in batches}
    writers: dict[int, pq.ParquetWriter] = {}
    with pq.ParquetFile(pack) as file, ExitStack() as opened:
        first_row = 0
        for group in range(file.num_row_groups):
            rows = file.read_row_group(group, list({*columns, "parsed_at"}), use_threads=False)
            marks = rows["parsed_at"].cast(pa.int64())
            rows = rows.select(columns).append_column("_row", pa.arange(first_row, first_row + len(rows)))
            first_row += len(rows)
            for mark, batch in by_mark.items():
                if mark not in writers:
                    copy = folder / f"{batch.info.id}.parquet"
                    writers[mark] = opened.enter_context(pq.ParquetWriter(copy, rows.schema, **_QUICKLY))
                    _copies[id(batch)] = copy
                writers[mark].write_table(rows.filter(pc.equal(marks, mark)))


def linked_from(batch: Batch) -> str:
    """SQL for that column of the batch's rows. Format 1 lacks it."""
    return "_linked_from" if batch.info.rules.has_linked_from else "NULL::VARCHAR"


def items_of(batch: Batch, *, numbered: bool = False) -> str:
    """A SQL relation of the rows that are items, with `_row` if `numbered`."""
    rows = numbered_rows_of(batch) if numbered else rows_of(batch)
    return f"(FROM {rows} WHERE outcome = {literal(ITEM)})"


def other_readings_of(*batches: Batch) -> str:
    """A SQL relation of how their version read the adjacent captures: `source_id`, `capture_id` and the fields."""
    return f"(SELECT source_id, unnest({OTHER_READINGS}, recursive := true) FROM {rows_of(*batches)})"


def read_columns(batch: Batch, columns: list[str]) -> Iterator[pa.RecordBatch]:
    """Some columns of every row, a few rows at a time."""
    pack = None if id(batch) in _copies else pack_of(batch.path)
    if not pack:
        with pq.ParquetFile(_copies.get(id(batch), batch.path)) as file:
            yield from file.iter_batches(columns=columns)
    elif batch.info.counts.rows:
        with pq.ParquetFile(pack.path) as file:
            for rows in file.iter_batches(columns=list({*columns, "parsed_at"})):
                yield rows.select(columns).filter(pc.equal(rows["parsed_at"], batch.info.parsed_at))


def item_keys(batch: Batch) -> set[str]:
    """The keys of the batch's items."""
    parts = read_columns(batch, ["outcome", "source_id"])
    return {key for rows in parts for key in rows["source_id"].filter(pc.equal(rows["outcome"], ITEM)).to_pylist()}


def card_captures(batch: Batch) -> Iterator[list[dict[str, Any]]]:
    """The origin columns of the list pages that the rows' cards are on, a few at a time."""
    if batch.info.extractor.extract.get("card"):
        for rows in read_columns(batch, ["_card_captures"]):
            yield rows["_card_captures"].flatten().to_pylist()


class RowGroups:
    """An open batch whose groups of rows can be read in any order.

    Damage raises OSError or an Arrow error. So does a packed batch, as a pack does not keep a page's rows together.
    """

    def __init__(self, batch: Batch) -> None:
        self._file = pq.ParquetFile(batch.path, page_checksum_verification=True)

    def __len__(self) -> int:
        return int(self._file.num_row_groups)

    def read(self, group: int, columns: pa.Schema) -> pa.Table:
        """The group of that number, with exactly these columns and types."""
        return self._file.read_row_group(group, columns.names).select(columns.names).cast(columns)

    def close(self) -> None:
        self._file.close()
