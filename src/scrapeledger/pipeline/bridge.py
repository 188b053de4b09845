"""A deploy is not a price change: a new version also reads the captures that its rows will be compared with."""

from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import suppress

import pyarrow as pa

from scrapeledger.archive.model import Capture, ColdStorageError, Pointer, UnreadableCaptureError
from scrapeledger.archive.reader import CaptureReader
from scrapeledger.batch.info import Batch
from scrapeledger.batch.writer import drafting, publish_batch
from scrapeledger.extract.extractor import Extractor
from scrapeledger.extract.run import extract_captures
from scrapeledger.extract.tally import Tally
from scrapeledger.pipeline.shelf import Shelf
from scrapeledger.store.connection import in_memory
from scrapeledger.store.neighbours import find_neighbours, neighbour_pointers, with_readings
from scrapeledger.store.plan import make_plan


def publish_with_bridge(shelf: Shelf, draft: Batch, extractor: Extractor, executor: Executor) -> Batch:
    """Publish `draft` with its version's readings of the neighbouring captures, as far as those can be had."""
    try:
        return _publish(shelf, draft, extractor, executor)
    except ColdStorageError as error:
        # The storage failed after it had answered, and that must not hold up the run either.
        shelf.cold.give_up(error)
        return _publish(shelf, draft, extractor, executor)


def _publish(shelf: Shelf, draft: Batch, extractor: Extractor, executor: Executor) -> Batch:
    workspace, source = shelf.workspace, shelf.source
    plan = make_plan(source.schema.table, shelf.batches, shelf.bases)
    with in_memory(workspace) as db:
        if not find_neighbours(db, workspace, draft, plan):
            return publish_batch(workspace, draft)
        with (
            drafting(workspace, source.name, source.schema) as reread,
            drafting(workspace, source.name, source.schema, other_readings=True) as whole,
        ):
            captures = _captures(shelf, neighbour_pointers(db))
            parsed_at = draft.info.parsed_at
            for rows in extract_captures(workspace, extractor, captures, executor, Tally(), parsed_at=parsed_at):
                reread.write(rows)
            for rows in with_readings(db, draft, reread.seal(draft.info).path):
                whole.write(rows)
            return publish_batch(workspace, whole.seal(draft.info))


def _captures(shelf: Shelf, pointers: pa.Table) -> Iterator[Capture]:
    with CaptureReader(shelf.workspace, max_body_bytes=shelf.source.limits.body_bytes) as reader:
        for row in (row for rows in pointers.to_batches(10_000) for row in rows.to_pylist()):
            body_at = Pointer(row["body_file"], row["body_offset"]) if row["body_file"] else None
            # Without the capture, a difference is logged with the cause `unknown`.
            if any(shelf.cold.obstacle(file) for file in (row["capture_file"], row["body_file"]) if file):
                continue
            with suppress(UnreadableCaptureError):
                capture = reader.locate(Pointer(row["capture_file"], row["capture_offset"]), body_at)
                if capture.capture_id == row["capture_id"]:
                    yield capture._replace(requested_url=row["requested_url"])
