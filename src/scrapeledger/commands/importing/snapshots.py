"""Reading a CSV, JSON or Parquet snapshot in chunks of rows. The format is detected from the content."""

from collections.abc import Container, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import pyarrow as pa
import pyarrow.parquet as pq

from scrapeledger.batch.container import METADATA_KEY
from scrapeledger.errors import Error
from scrapeledger.formats.csv import CsvTable, NumberedRow, folded, is_total, read_table
from scrapeledger.formats.gzip import GzipError, open_unpacked
from scrapeledger.formats.json import is_json_file, read_objects
from scrapeledger.formats.text import TextFile

CHUNK_ROWS = 20_000

_NOT_SNAPSHOTS = {
    (b"WARC/",): "an archive of pages. Read it with `scrape-cli parse`",
    (b"\x28\xb5\x2f\xfd", b"\xfd7zXZ", b"BZh9"): "compressed, and not with gzip. Unpack it first",
}


class Chunk(NamedTuple):
    """Some rows of a snapshot, by column."""

    lines: Sequence[int]
    """Where each row is in the file, for messages."""
    cells: dict[str, Sequence[Any]]
    cut_lines: Container[int] = ()
    """The lines of truncated rows, whose cells are left blank."""


class Snapshot(Protocol):
    """An open snapshot of any kind."""

    columns: list[str]
    is_table: bool
    """False if the file has no sign of being a list, as with an empty file."""
    line_word: str
    """What messages call a row's place: a line or a row."""
    note: str | None
    """A note for the user about a choice that was made in reading it."""

    def chunks(self, columns: set[str]) -> Iterator[Chunk]: ...


@contextmanager
def open_snapshot(path: Path, key_column: str, encoding: str | None) -> Iterator[Snapshot]:
    """The snapshot in a file. Whatever is wrong with the file, then or while it is read, raises `Error`."""
    try:
        with _naming(path):
            snapshot = _by_content(path, key_column, encoding)
        yield snapshot
    except pa.ArrowException as error:
        raise _damaged(path, error) from None


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    """Turns the complaint of a format's reader into an error that names the file."""
    try:
        yield
    except UnicodeDecodeError as error:
        near = error.object[max(0, error.start - 30) : error.end + 10].decode(error.encoding, "replace")
        raise Error(f"{path}: the text at {near!r} is not {error.encoding}. Save the file as UTF-8.") from None
    except (GzipError, pa.ArrowException) as error:
        raise _damaged(path, error) from None
    except ValueError as error:
        raise Error(f"{path}: {error}.") from None


def _damaged(path: Path, error: Exception) -> Error:
    return Error(f"{path} is cut short or damaged ({error}). Import a whole copy.")


def _by_content(path: Path, key_column: str, encoding: str | None) -> Snapshot:
    with open_unpacked(path) as file:
        start = file.read(8)
    if start.startswith(b"PAR1"):
        return _ParquetFile(path)
    for marks, problem in _NOT_SNAPSHOTS.items():
        if start.startswith(marks):
            raise Error(f"{path} is {problem}.")
    if is_json_file(path):
        return _JsonFile(path, TextFile(path, encoding))
    return _TableFile(path, read_table(path, key_column, encoding), key_column)


class _TableFile:
    line_word = "line"

    def __init__(self, path: Path, table: CsvTable, key_column: str) -> None:
        self._path = path
        self._key_column = key_column
        self._table = table
        self.note = table.note
        self._cut_lines: set[int] = set()
        self.columns = self._table.names
        self.is_table = any(self.columns)

    def chunks(self, columns: set[str]) -> Iterator[Chunk]:
        rows = self._rows()
        while some := list(islice(rows, CHUNK_ROWS)):
            lines, cells = zip(*some, strict=True)
            by_column = zip(self.columns, zip(*cells, strict=True), strict=True)
            yield Chunk(lines, {name: values for name, values in by_column if name in columns}, self._cut_lines)

    def _rows(self) -> Iterator[NumberedRow]:
        width = len(self.columns)
        key_at = self._key_position()
        with _naming(self._path):
            for line, cells in self._table.rows():
                if is_total(cells[key_at].strip() if key_at < len(cells) else "", cells):
                    continue
                if len(cells) == width:
                    yield line, cells
                elif not self._table.is_note(line, cells):
                    yield line, self._fitted(cells, line)

    def _key_position(self) -> int:
        if self._key_column in self.columns:
            return self.columns.index(self._key_column)
        return [folded(name) for name in self.columns].index(folded(self._key_column))

    def _fitted(self, cells: list[str], line: int) -> list[str]:
        width = len(self.columns)
        surplus = self._table.surplus(cells)
        if surplus:
            raise ValueError(
                f"line {line}: {surplus[:60]!r} lies past the header's {width} columns. "
                f"Put quotes around each value that holds {self._table.delimiter!r}"
            )
        if len(cells) == 1 or self._table.is_cut(line, cells):
            self._cut_lines.add(line)
            return [""] * width
        return (cells + [""] * width)[:width]


class _JsonFile:
    is_table = True
    line_word = "line"

    def __init__(self, path: Path, text: TextFile) -> None:
        self._path = path
        self._text = text
        self.note = text.note
        # Any object may be the first to have a key.
        self.columns = list({name: None for _, row in self._rows() for name in row})

    def chunks(self, columns: set[str]) -> Iterator[Chunk]:
        rows = self._rows()
        while some := list(islice(rows, CHUNK_ROWS)):
            yield Chunk([line for line, _ in some], {name: [row.get(name) for _, row in some] for name in columns})

    def _rows(self) -> Iterator[tuple[int, dict[str, Any]]]:
        with _naming(self._path), self._text.open() as text:
            yield from read_objects(text)


class _ParquetFile:
    is_table = True
    line_word = "row"
    note: str | None = None

    def __init__(self, path: Path) -> None:
        self._path = path
        with pq.ParquetFile(path) as file:
            if METADATA_KEY in (file.metadata.metadata or {}):
                raise Error(f"{path} is a batch already. Bring it in with `scrape-cli ingest`.")
            self.columns: list[str] = file.schema_arrow.names

    def chunks(self, columns: set[str]) -> Iterator[Chunk]:
        first = 1
        with pq.ParquetFile(self._path) as file:
            for rows in file.iter_batches(CHUNK_ROWS, columns=sorted(columns)):
                yield Chunk(range(first, first + len(rows)), {name: _values(rows[name]) for name in columns})
                first += len(rows)


def _values(column: pa.Array) -> list[object]:
    if pa.types.is_timestamp(column.type):
        # A column with no zone must stay so, to be read in the source's.
        in_microseconds = pa.timestamp("us", "UTC" if column.type.tz else None)
        distinct = column.cast(in_microseconds, safe=False).dictionary_encode(null_encoding="encode")
        times = distinct.dictionary.to_pylist()
        return [times[index] for index in distinct.indices.to_pylist()]
    if pa.types.is_float32(column.type):
        # Through text, so that 4.1 does not become 4.099999904632568.
        column = column.cast(pa.string()).cast(pa.float64())
    return list(column.to_pylist())
