"""Copying the rows of unchanged pages from an earlier batch, in place of reading those pages again."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from scrapeledger.archive.model import Capture
from scrapeledger.extract.tables import Job, stamped

_DIGEST = "input_digest"


class EarlierBatch:
    """Only the digests stay in memory. Rows are read by row group, of which a stretch of the crawl touches few."""

    def __init__(self, job: Job, path: Path) -> None:
        self._job = job
        self._file: pq.ParquetFile = None
        self._digests: list[pa.Array] = []
        try:
            self._file = pq.ParquetFile(path, page_checksum_verification=True)
            self._digests = [self._checked_digests(group) for group in range(self._file.num_row_groups)]
        except (OSError, KeyError, pa.ArrowException):
            # A damaged batch is for `verify` to report. Here it only means that every page is read.
            pass

    def split(self, captures: list[Capture]) -> tuple[dict[bytes, list[Capture]], list[Capture]]:
        """The captures whose rows are here, by digest, and the others."""
        digests = [self._job.input_digest(capture) for capture in captures]
        wanted = pa.array(digests, pa.binary())
        held = pa.chunked_array(self._digests, pa.binary())
        present = set(held.filter(pc.is_in(held, wanted)).to_pylist())
        found: defaultdict[bytes, list[Capture]] = defaultdict(list)
        others: list[Capture] = []
        for capture, digest in zip(captures, digests, strict=True):
            (found[digest] if digest is not None and digest in present else others).append(capture)
        return found, others

    def copies(self, found: dict[bytes, list[Capture]]) -> Iterator[pa.Table]:
        wanted = pa.array(list(found), pa.binary())
        originals: dict[bytes, str] = {}
        for group, digests in enumerate(self._digests):
            if pc.any(pc.is_in(digests, wanted)).as_py():
                table = self._read(group)
                yield self._restamped(table.filter(pc.is_in(table[_DIGEST], wanted)), found, originals)

    def close(self) -> None:
        if self._file:
            self._file.close()

    def _restamped(self, table: pa.Table, found: dict[bytes, list[Capture]], originals: dict[bytes, str]) -> pa.Table:
        rows, capture_of_row = [], []
        numbers: dict[Capture, int] = {}
        keys = zip(table[_DIGEST].to_pylist(), table["capture_id"].to_pylist(), strict=True)
        for row, (digest, capture_id) in enumerate(keys):
            # Two URLs may lead to one page, in the earlier run as in this one.
            if originals.setdefault(digest, capture_id) == capture_id:
                for capture in found[digest]:
                    rows.append(row)
                    capture_of_row.append(numbers.setdefault(capture, len(numbers)))
        table = table.take(pa.array(rows, pa.int64()))
        return stamped(
            self._job, dict(zip(table.column_names, table.columns, strict=True)), list(numbers), capture_of_row
        )

    def _checked_digests(self, group: int) -> pa.Array:
        """Reads every column, so that damage shows before any page is counted on."""
        return pc.unique(self._read(group)[_DIGEST]).drop_null()

    def _read(self, group: int) -> pa.Table:
        schema = self._job.schema
        return self._file.read_row_group(group, schema.names).select(schema.names).cast(schema)
