"""Rows and their stamps, as the columns of a batch."""

import hashlib
import os
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import accumulate, chain
from typing import Any

import pyarrow as pa

from scrapeledger.archive.model import Capture
from scrapeledger.batch.columns import BY_FIELD, STAMP_COLUMNS, arrow_schema
from scrapeledger.extract.extractor import Extractor
from scrapeledger.extract.rows import SOURCE_ID, Row, storable
from scrapeledger.workspace.layout import Workspace


@dataclass(frozen=True)
class Job:
    """One extractor over one run."""

    workspace: Workspace
    extractor: Extractor
    parsed_at: datetime
    id: str

    @property
    def schema(self) -> pa.Schema:
        return arrow_schema(self.extractor.source.schema)

    def input_digest(self, capture: Capture) -> bytes | None:
        """Equal digests give equal rows. Only in our own archives is the payload digest known to be true."""
        if capture.role is None or capture.failure or not capture.payload_digest:
            return None
        seen = (capture.url, capture.status, capture.content_type, capture.payload_digest)
        setting = (self.extractor.version, self.extractor.source.limits)
        role = (capture.role.value, capture.gave_links, capture.ends_count)
        return hashlib.blake2b(ascii((seen, setting, role)).encode(), digest_size=16).digest()


def rows_table(job: Job, pages: Sequence[tuple[Capture, bytes | None, list[Row]]]) -> pa.Table:
    """`pages` holds each capture with its input digest and its rows, of which there is at least one."""
    schema = job.schema
    rows = [row for _, _, page_rows in pages for row in page_rows]
    values = [row.values for row in rows]
    columns = {
        name: pa.array([each.get(name) for each in values], schema.field(name).type)
        for name in (SOURCE_ID, *job.extractor.source.schema.fields)
    }
    columns |= {
        "outcome": [row.outcome for row in rows],
        "position": [position for _, _, page_rows in pages for position in range(len(page_rows))],
        "branches": _maps([row.branches for row in rows]),
        "errors": _maps([row.errors for row in rows]),
        "raw": _maps([row.raw for row in rows]),
        "input_digest": [digest for _, digest, page_rows in pages for _ in page_rows],
    }
    page_of_row = [number for number, (_, _, page_rows) in enumerate(pages) for _ in page_rows]
    return stamped(job, columns, [capture for capture, _, _ in pages], page_of_row)


def stamped(job: Job, columns: dict[str, Any], captures: Sequence[Capture], capture_of_row: list[int]) -> pa.Table:
    """`columns`, with the stamps of this job and of each row's capture in place of any that they have."""
    stamps = _stamps(job, captures)
    if capture_of_row != list(range(len(captures))):
        indices = pa.array(capture_of_row, pa.int64())
        stamps = {name: column.take(indices) for name, column in stamps.items()}
    return pa.Table.from_pydict(columns | stamps, schema=job.schema)


def _stamps(job: Job, captures: Sequence[Capture]) -> dict[str, pa.Array]:
    extractor = job.extractor
    shared = {
        "source": extractor.source.name,
        "parsed_at": job.parsed_at,
        "extractor_version": extractor.version,
        "git_commit": extractor.git_commit,
        "schema_version": extractor.source.schema.version,
        "worker": f"{os.uname().nodename}:{os.getpid()}",
    }
    columns: dict[str, list[Any]] = {name: [value] * len(captures) for name, value in shared.items()} | {
        "requested_url": [storable(capture.requested_url) for capture in captures],
        "url": [storable(capture.url) for capture in captures],
        "redirects": [list(map(storable, capture.redirects)) for capture in captures],
        "fetched_at": [capture.fetched_at for capture in captures],
        "capture_id": [storable(capture.capture_id) for capture in captures],
        "capture_file": [storable(capture.at.file) for capture in captures],
        "capture_offset": [capture.at.offset for capture in captures],
        "payload_digest": [capture.payload_digest and storable(capture.payload_digest) for capture in captures],
        "body_file": [capture.body_at and storable(capture.body_at.file) for capture in captures],
        "body_offset": [capture.body_at and capture.body_at.offset for capture in captures],
    }
    return {name: pa.array(column, STAMP_COLUMNS.get(name, pa.string())) for name, column in columns.items()}


def _maps(maps: list[dict[str, str]]) -> pa.Array:
    """Several times faster than handing Arrow the dicts."""
    offsets = pa.array(list(accumulate(map(len, maps), initial=0)), pa.int32())
    keys = pa.array(list(chain.from_iterable(maps)), pa.string())
    values = pa.array(list(chain.from_iterable(map(dict.values, maps))), pa.string())
    return pa.MapArray.from_arrays(offsets, keys, values, BY_FIELD)
