"""Which kind of snapshot a file is. Its bytes say so, since names are often wrong."""

import gzip
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from scrapeledger.batch.info import METADATA_KEY
from scrapeledger.pipeline.importing.csv_file import CsvFile
from scrapeledger.pipeline.importing.json_file import JsonFile
from scrapeledger.pipeline.importing.snapshot import CHUNK_ROWS, Chunk, Snapshot, open_bytes, open_text
from scrapeledger.workspace.errors import ScrapeError

_NOT_SNAPSHOTS = {
    (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"): "a workbook or a zip file. Save the table as CSV, and import that",
    (b"WARC/",): "an archive of pages. Read it with `scrape-cli parse`",
    (b"\x28\xb5\x2f\xfd", b"\xfd7zXZ", b"BZh9"): "compressed, and not with gzip. Unpack it first",
}
# JSON under a comment or a code fence is still no CSV, and should get the message that suits it.
_JSON_START = re.compile(r"(?:(?://|#|```).*\n)*\s*(\{|\[\s*[{\]])")


@contextmanager
def open_snapshot(path: Path, key_column: str) -> Iterator[Snapshot]:
    try:
        yield _by_content(path, key_column)
    except UnicodeDecodeError as error:
        near = error.object[max(0, error.start - 30) : error.end + 10].decode(error.encoding, "replace")
        raise ScrapeError(f"{path}: the text at {near!r} is not {error.encoding}. Save the file as UTF-8.") from None
    except (EOFError, zlib.error, gzip.BadGzipFile, pa.ArrowException) as error:
        raise ScrapeError(f"{path} is cut short or damaged ({error}). Import a whole copy.") from None


def _by_content(path: Path, key_column: str) -> Snapshot:
    with open_bytes(path) as file:
        start = file.read(8)
    if start.startswith(b"PAR1"):
        return ParquetFile(path)
    for marks, problem in _NOT_SNAPSHOTS.items():
        if start.startswith(marks):
            raise ScrapeError(f"{path} is {problem}.")
    with open_text(path) as text:
        is_json = _JSON_START.match(text.read(4096))
    return JsonFile(path) if is_json else CsvFile(path, key_column)


class ParquetFile:
    line_word = "row"

    def __init__(self, path: Path) -> None:
        self._path = path
        with pq.ParquetFile(path) as file:
            if METADATA_KEY in (file.metadata.metadata or {}):
                raise ScrapeError(f"{path} is a batch already. Bring it in with `scrape-cli ingest`.")
            self.columns: list[str] = file.schema_arrow.names

    def chunks(self, columns: set[str]) -> Iterator[Chunk]:
        first = 1
        with pq.ParquetFile(self._path) as file:
            for rows in file.iter_batches(CHUNK_ROWS, columns=sorted(columns)):
                yield Chunk(range(first, first + len(rows)), {name: _values(rows[name]) for name in columns})
                first += len(rows)


def _values(column: pa.Array) -> list[object]:
    if pa.types.is_timestamp(column.type):
        distinct = column.cast(pa.timestamp("us"), safe=False).dictionary_encode(null_encoding="encode")
        times = distinct.dictionary.to_pylist()
        return [times[index] for index in distinct.indices.to_pylist()]
    if pa.types.is_float32(column.type):
        # Through text, so that 4.1 does not become 4.099999904632568.
        column = column.cast(pa.string()).cast(pa.float64())
    return list(column.to_pylist())
