"""Following each row's pointer to its capture."""

from collections.abc import Iterator
from typing import NamedTuple

import pyarrow.parquet as pq

from scrapeledger.archive.check import RunCheck
from scrapeledger.archive.model import Pointer, UnreadableCaptureError
from scrapeledger.archive.reader import CaptureReader
from scrapeledger.batch.info import Batch

_COLUMNS = ["capture_file", "capture_offset", "capture_id", "payload_digest", "body_file", "body_offset"]


class Reference(NamedTuple):
    """What rows say of their capture."""

    at: Pointer
    capture_id: str
    payload_digest: str | None
    body_at: Pointer | None


def references_in(batch: Batch) -> Iterator[Reference]:
    """The rows of one page lie together, so each capture comes about once."""
    with pq.ParquetFile(batch.path) as file:
        for rows in file.iter_batches(columns=_COLUMNS):
            distinct = dict.fromkeys(zip(*(column.to_pylist() for column in rows.columns), strict=True))
            for name, offset, capture_id, digest, body_file, body_offset in distinct:
                body_at = Pointer(body_file, body_offset) if body_file else None
                yield Reference(Pointer(name, offset), capture_id, digest, body_at)


def holds(reference: Reference, check: RunCheck, reader: CaptureReader) -> bool:
    """Nearly all are among the captures just read. Any other is sought as `trace` would seek it."""
    return check.captures.get(reference.at) == (reference.capture_id, reference.payload_digest) or _is_found(
        reference, reader
    )


def body_is_found(reference: Reference, reader: CaptureReader) -> bool:
    try:
        return bool(reference.body_at and reader.record(reference.body_at).payload_digest == reference.payload_digest)
    except UnreadableCaptureError:
        return False


def _is_found(reference: Reference, reader: CaptureReader) -> bool:
    try:
        capture = reader.locate(reference.at, reference.body_at)
    except UnreadableCaptureError:
        return False
    return capture.capture_id == reference.capture_id and reference.payload_digest in (None, capture.payload_digest)
