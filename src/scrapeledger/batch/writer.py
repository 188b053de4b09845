"""Writing one batch, a few rows at a time."""

import secrets
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from msgspec.structs import replace

from scrapeledger.batch.columns import FAILED, GONE, ITEM, ITEMLESS, MOVED, OTHER_READINGS, arrow_schema
from scrapeledger.batch.container import METADATA_KEY
from scrapeledger.batch.files import home_of
from scrapeledger.batch.info import Batch, BatchInfo, Counts
from scrapeledger.config.schema import Schema
from scrapeledger.workspace.files import draft_for, publish
from scrapeledger.workspace.layout import Layout

GROUP_ROWS = 100_000
GROUP_BYTES = 64 << 20
_SAMPLE_ROWS = 2_500

_DICTIONARY = "RLE_DICTIONARY"
_DELTAS = {"INT32": "DELTA_BINARY_PACKED", "INT64": "DELTA_BINARY_PACKED", "BYTE_ARRAY": "DELTA_LENGTH_BYTE_ARRAY"}
_PREFIXES = _DELTAS | {"BYTE_ARRAY": "DELTA_BYTE_ARRAY"}
_WORTH_A_CHANGE = 0.05
"""The encodings are tried in the order of how quickly they are read, so a later one must save this share."""
_NEGLIGIBLE = 0.05
"""Bytes a row."""

SETTINGS: dict[str, Any] = {
    "compression": "zstd",
    "store_schema": False,
    # Version 2 leaves the levels of maps and lists uncompressed.
    "data_page_version": "1.0",
    "write_statistics": ["outcome", "source_id", "fetched_at", "parsed_at"],
}
"""For pyarrow's writer, whatever the rows."""


def new_batch_id() -> int:
    """An id that no other machine will choose, and that fits a BIGINT."""
    return secrets.randbits(63)


class RowCounter:
    """Counts a batch's rows for its metadata."""

    def __init__(self, schema: Schema) -> None:
        self._fields = list(schema.fields)
        self._outcomes: Counter[str] = Counter()
        self._filled: Counter[str] = Counter()
        self._times: list[datetime] = []

    def add(self, rows: pa.Table) -> None:
        outcomes = {row["values"]: row["counts"] for row in pc.value_counts(rows["outcome"]).to_pylist()}
        self._outcomes.update(outcomes)
        items = rows.select(self._fields)
        if outcomes.keys() != {ITEM}:
            items = items.filter(pc.equal(rows["outcome"], ITEM))
        self._filled.update({name: items.num_rows - items[name].null_count for name in self._fields})
        self._times.extend(pc.min_max(rows["fetched_at"]).as_py().values())

    def completed(self, info: BatchInfo) -> BatchInfo:
        """`info`, with the counts and times of the rows."""
        times = [moment for moment in (*self._times, info.run.started_at, info.run.ended_at) if moment]
        counts = Counts(
            items=self._outcomes[ITEM],
            gone=self._outcomes[GONE],
            failed=self._outcomes[FAILED],
            itemless=self._outcomes[ITEMLESS],
            moved=self._outcomes[MOVED],
            filled={name: self._filled[name] for name in self._fields},
        )
        run = replace(info.run, started_at=min(times, default=None), ended_at=max(times, default=None))
        return replace(info, run=run, counts=counts)


class BatchWriter:
    """Writes rows to a draft in groups, and counts them for the batch's metadata."""

    def __init__(self, draft: Path, schema: Schema, columns: pa.Schema) -> None:
        self._draft = draft
        self._counter = RowCounter(schema)
        self._columns = columns
        self._sink = pa.output_stream(str(draft), compression=None, buffer_size=1 << 20)
        self._file: pq.ParquetWriter | None = None
        self._waiting: list[pa.Table] = []
        self._waiting_rows = self._waiting_bytes = 0

    def write(self, rows: pa.Table) -> None:
        """Add rows that have the batch's columns."""
        self._waiting.append(rows if rows.schema == self._columns else rows.cast(self._columns))
        self._waiting_rows += rows.num_rows
        self._waiting_bytes += rows.nbytes
        if self._waiting_rows >= GROUP_ROWS or self._waiting_bytes >= GROUP_BYTES:
            self._write_group()

    def seal(self, info: BatchInfo) -> Batch:
        """Finish the draft, with `info` completed by the counts and times of the rows. It is not yet in `rows/`."""
        self._write_group()
        info = replace(self._counter.completed(info), has_other_readings=OTHER_READINGS in self._columns.names)
        self._opened().add_key_value_metadata({METADATA_KEY: msgspec.json.encode(info)})
        self.close()
        return Batch(self._draft, info)

    def close(self) -> None:
        with self._sink:
            if self._file:
                self._file.close()

    def _opened(self, rows: pa.Table | None = None) -> pq.ParquetWriter:
        """The first rows decide the encodings, if there are enough to pay for the trial."""
        if self._file is None:
            settings = SETTINGS | {"use_dictionary": False}  # For few rows, that is both smaller and quicker.
            if rows is not None and len(rows) >= 4 * _SAMPLE_ROWS:
                settings = best_encodings(rows.slice(0, _SAMPLE_ROWS), SETTINGS)
            self._file = pq.ParquetWriter(self._sink, self._columns, **settings)
        return self._file

    def _write_group(self) -> None:
        if not self._waiting_rows:
            return
        rows = pa.concat_tables(self._waiting)
        self._waiting = []
        self._waiting_rows = self._waiting_bytes = 0
        self._opened(rows).write_table(rows, row_group_size=2 * GROUP_ROWS)
        self._counter.add(rows)


@contextmanager
def drafting(workspace: Layout, source: str, schema: Schema, *, other_readings: bool = False) -> Iterator[BatchWriter]:
    """A writer whose file is deleted on exit, unless it was sealed and passed to `publish_batch`."""
    with draft_for(workspace.rows(source) / "batch") as draft:
        writer = BatchWriter(draft, schema, arrow_schema(schema, other_readings=other_readings))
        try:
            yield writer
        finally:
            writer.close()


def publish_batch(workspace: Layout, draft: Batch) -> Batch:
    """Give a sealed draft its place in `rows/`."""
    home = home_of(workspace, draft.info, draft.path)
    home.parent.mkdir(exist_ok=True)
    publish(draft.path, home)
    return Batch(home, draft.info)


# Encodings. Which is smallest depends on the site, so each column's is chosen by trying them.


def best_encodings(sample: pa.Table, settings: dict[str, Any], *, thorough: bool = False) -> dict[str, Any]:
    """`settings`, with the encodings that suit rows like these. `thorough` also tries one that is slow to read."""
    columns = _written(sample, settings)
    sizes = {column.path_in_schema: column.total_compressed_size for column in columns}
    chosen = dict.fromkeys(sizes, _DICTIONARY)
    open_to_change = [column for column in columns if column.total_compressed_size > _NEGLIGIBLE * len(sample)]
    sample = sample.select(list({column.path_in_schema.partition(".")[0] for column in open_to_change}))
    trials: list[dict[str, str]] = [{}, _DELTAS]
    if thorough:
        trials.append(_PREFIXES)
    for by_type in trials:
        tried = {column.path_in_schema: by_type.get(column.physical_type, "PLAIN") for column in open_to_change}
        for column in _written(sample, settings | {"use_dictionary": False, "column_encoding": tried}):
            path = column.path_in_schema
            if path in tried and column.total_compressed_size < (1 - _WORTH_A_CHANGE) * sizes[path]:
                sizes[path] = column.total_compressed_size
                chosen[path] = tried[path]
    return settings | {
        "use_dictionary": [path for path, encoding in chosen.items() if encoding == _DICTIONARY],
        "column_encoding": {path: encoding for path, encoding in chosen.items() if encoding != _DICTIONARY},
    }


def _written(rows: pa.Table, settings: dict[str, Any]) -> list[pq.ColumnChunkMetaData]:
    found: list[pq.FileMetaData] = []
    pq.write_table(rows, pa.MockOutputStream(), metadata_collector=found, **settings)
    return [found[0].row_group(0).column(number) for number in range(found[0].num_columns)]
