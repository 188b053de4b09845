"""A deploy is not a change: a batch also holds its version's readings of the captures next to its own.

Where another version read an item just before or after, the store then compares like with like.
"""

from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import suppress

import pyarrow as pa

from scrapeledger.archive.model import Capture, ColdStorageError, UnreadableCaptureError, pointers_in
from scrapeledger.archive.reader import CaptureReader
from scrapeledger.batch.info import Batch
from scrapeledger.batch.writer import drafting, publish_batch
from scrapeledger.commands.source_batches import SourceBatches
from scrapeledger.extract.extractor import Extractor
from scrapeledger.extract.stage import ParseCounts, extract_captures
from scrapeledger.sql import in_memory
from scrapeledger.store.neighbours import find_neighbours, neighbour_pointers, with_readings
from scrapeledger.store.plan import make_plan

_POINTERS_AT_ONCE = 10_000


def publish_with_readings(stored: SourceBatches, draft: Batch, extractor: Extractor, executor: Executor) -> Batch:
    """Publish `draft` with its version's readings of the neighbouring captures, as far as those can be had."""
    if all(batch.version == draft.version for batch in stored.batches):
        return publish_batch(stored.workspace, draft)
    try:
        return _read_and_publish(stored, draft, extractor, executor)
    except ColdStorageError as error:
        # The storage failed after it had answered, and that must not hold up the run either.
        stored.cold.give_up(error)
        return _read_and_publish(stored, draft, extractor, executor)


def _read_and_publish(stored: SourceBatches, draft: Batch, extractor: Extractor, executor: Executor) -> Batch:
    workspace = stored.workspace
    source = stored.source
    plan = make_plan(source.schema.table, stored.batches, stored.bases)
    with in_memory(workspace) as db:
        if not find_neighbours(db, workspace, draft, plan):
            return publish_batch(workspace, draft)
        with (
            drafting(workspace, source.name, source.schema) as neighbours,
            drafting(workspace, source.name, source.schema, other_readings=True) as whole,
        ):
            captures = _captures_at_hand(stored, neighbour_pointers(db))
            parsed_at = draft.info.parsed_at
            for rows in extract_captures(workspace, extractor, captures, executor, ParseCounts(), parsed_at=parsed_at):
                neighbours.write(rows)
            for rows in with_readings(db, draft, neighbours.seal(draft.info)):
                whole.write(rows)
            return publish_batch(workspace, whole.seal(draft.info))


def _captures_at_hand(stored: SourceBatches, pointers: pa.Table) -> Iterator[Capture]:
    """Where a capture cannot be had, the store logs a difference with the cause `unknown`."""
    with CaptureReader(stored.workspace, max_body_bytes=stored.source.limits.body_bytes) as reader:
        for rows in pointers.to_batches(_POINTERS_AT_ONCE):
            for row in rows.to_pylist():
                at, body_at = pointers_in(row)
                if any(stored.cold.obstacle(pointer.file) for pointer in (at, body_at) if pointer):
                    continue
                with suppress(UnreadableCaptureError):
                    capture = reader.locate(at, body_at)
                    if capture.capture_id == row["capture_id"]:
                        yield capture._replace(requested_url=row["requested_url"])
