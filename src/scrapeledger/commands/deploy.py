"""A deploy is not a change: a batch also holds its version's readings of the captures next to its own.

Where another version read an item just before or after, the store then compares like with like. Batches
that were parsed apart and then merged lack those readings, and get a side reading each by today's version.
"""

from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import suppress
from datetime import datetime
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace

from scrapeledger.archive.model import Capture, ColdStorageError, UnreadableCaptureError, pointers_in
from scrapeledger.archive.reader import CaptureReader
from scrapeledger.archive.runs import open_run
from scrapeledger.archive.storage import is_kept
from scrapeledger.batch.columns import ITEM
from scrapeledger.batch.info import Batch, BatchInfo
from scrapeledger.batch.rows import read_columns, rows_of
from scrapeledger.batch.versions import FORMAT
from scrapeledger.batch.writer import drafting, new_batch_id, publish_batch
from scrapeledger.commands.source_batches import SourceBatches
from scrapeledger.errors import Error
from scrapeledger.extract.extractor import Extractor
from scrapeledger.extract.stage import ParseCounts, extract_captures
from scrapeledger.showing import counted
from scrapeledger.sql import column, in_memory
from scrapeledger.store.neighbours import (
    find_neighbours,
    item_pointers,
    neighbour_pointers,
    uncompared_runs,
    with_readings,
)
from scrapeledger.store.plan import make_plan
from scrapeledger.workspace.reporting import Reporter
from scrapeledger.workspace.times import now

_POINTERS_AT_ONCE = 10_000


class Backlog:
    """Spares most of many new runs the search for neighbours, each of which goes through the whole history.

    A run that follows one of its own version has neighbours only for the keys that no such run has had yet.
    """

    def __init__(self, stored: SourceBatches, version: str) -> None:
        self._stored = stored
        self._version = version
        self._end: datetime | None = None
        """That of the latest run."""
        self._batches_seen = 0
        self._unmet_keys: set[str] | None = None
        """Those that other versions have read, less those of the runs that have passed here. None until the first."""

    def may_have_neighbours(self, draft: Batch) -> bool:
        """Whether the draft must be searched. Its keys then count as met, so it must be published."""
        ends = [batch.run.ended_at for batch in self._stored.batches[self._batches_seen :]]
        self._batches_seen = len(self._stored.batches)
        self._end = max(filter(None, [self._end, *ends]), default=None)
        if not (draft.run.started_at and self._end and draft.run.started_at > self._end):
            return True
        keys = {key for rows in read_columns(draft, ["outcome", "source_id"]) for key in _item_keys(rows)}
        if self._unmet_keys is None:
            with suppress(Error):  # A damaged batch may be one that the search does not need.
                self._unmet_keys = self._keys_of_other_versions() - keys
            return True
        has_unmet_key = not keys.isdisjoint(self._unmet_keys)
        self._unmet_keys -= keys
        return has_unmet_key

    def _keys_of_other_versions(self) -> set[str]:
        others = [batch for batch in self._stored.batches if batch.version != self._version]
        with in_memory(self._stored.workspace) as db:
            return set(column(db, f"SELECT DISTINCT source_id FROM {rows_of(*others)}"))


def _item_keys(rows: pa.RecordBatch) -> list[str]:
    keys: list[str] = rows["source_id"].filter(pc.equal(rows["outcome"], ITEM)).to_pylist()
    return keys


def publish_with_readings(
    stored: SourceBatches, draft: Batch, extractor: Extractor, executor: Executor, backlog: Backlog | None = None
) -> Batch:
    """Publish `draft` with its version's readings of the neighbouring captures, as far as those can be had."""
    if not stored.may_have_neighbours(draft) or (backlog and not backlog.may_have_neighbours(draft)):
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
            pointers = neighbour_pointers(db)
            for rows in _read_again(stored, pointers, extractor, executor, ParseCounts(), draft.info.parsed_at):
                neighbours.write(rows)
            for rows in with_readings(db, draft, neighbours.seal(draft.info)):
                whole.write(rows)
            return publish_batch(workspace, whole.seal(draft.info))


def fingerprint(batches: list[Batch]) -> int:
    """A number that changes when a run's reading is added, deleted or voided, and not when it is pruned."""
    readings = [batch for batch in batches if not (batch.void or batch.info.side_reading)]
    return sum({batch.info.id for batch in readings if batch.run.origin != "import"}) % 2**63


def with_reading(among: int | None, new: BatchInfo) -> int | None:
    """A `fingerprint`, if there is one, after a run's new reading has been added."""
    if among is None:
        return None
    return (among + new.id) % 2**63


def make_up_comparisons(stored: SourceBatches, extractor: Extractor, executor: Executor) -> None:
    """Publish a side reading of each run that needs one. Unless batches came from elsewhere, no row is read."""
    crawls = [batch for batch in stored.batches if batch.run.origin != "import"]
    if len({batch.version for batch in crawls}) < 2:
        return
    if crawls[-1].info.compared_among == fingerprint([*stored.pruned, *crawls[:-1]]):
        return
    plan = make_plan(stored.source.schema.table, [*stored.batches, *stored.side_readings], stored.bases)
    with in_memory(stored.workspace) as db:
        pairs = uncompared_runs(db, plan)
    version = extractor.version
    wanted = {}
    for pair in pairs:
        for choice in pair:
            if version != choice.counted.version and version not in choice.side_readings:
                wanted[choice.counted.info.id] = choice.counted
    made = 0
    for batch in wanted.values():
        try:
            made += _publish_side_reading(stored, batch, extractor, executor)
        except ColdStorageError as error:
            stored.cold.give_up(error)
            made += _publish_side_reading(stored, batch, extractor, executor)
    if made:
        stored.reporter.note(
            f"parse {stored.source.name}: read {counted(made, 'run')} again, to compare versions that were parsed apart"
        )


def _publish_side_reading(stored: SourceBatches, batch: Batch, extractor: Extractor, executor: Executor) -> bool:
    """Read the captures behind the items of `batch`, and say whether any could be had."""
    workspace = stored.workspace
    source = stored.source
    with in_memory(workspace) as db:
        pointers = item_pointers(db, batch)
    info = replace(
        batch.info,
        format=FORMAT,
        id=new_batch_id(),
        extractor=extractor.info,
        parsed_at=now(),
        schema=source.schema,
        limits=source.limits,
        side_reading=True,
        compared_among=None,
    )
    counts = ParseCounts()
    with drafting(workspace, source.name, source.schema) as writer:
        for rows in _read_again(stored, pointers, extractor, executor, counts, info.parsed_at):
            writer.write(rows)
        if not counts.pages:
            return False
        reading = publish_batch(workspace, writer.seal(info))
    stored.side_readings.append(reading)
    stored.reporter.wrote(source.name, reading.path)
    return True


def _read_again(
    stored: SourceBatches,
    pointers: pa.Table,
    extractor: Extractor,
    executor: Executor,
    counts: ParseCounts,
    parsed_at: datetime,
) -> Iterator[pa.Table]:
    """The rows of the captures at `pointers`, each with the cards that this version finds in its own run."""
    workspace = stored.workspace
    read = partial(extract_captures, workspace, extractor, executor=executor, counts=counts, parsed_at=parsed_at)
    if not stored.source.extract.card:
        yield from read(_captures_at_hand(stored, pointers))
        return
    files = pc.unique(pointers["capture_file"]).to_pylist()
    for run in {batch.run.file: batch.run for batch in stored.batches}.values():
        own = [file for file in files if file == run.file or file.startswith((f"{run.file}#", f"{run.file}/"))]
        if not own or any(not is_kept(workspace.root / file) or stored.cold.obstacle(file) for file in run.archives):
            continue
        try:
            whole_run = open_run(workspace, workspace.root / run.file, Reporter(), stored.source.name)
        except ColdStorageError:
            raise
        except Error:
            continue  # A damaged archive is for `verify` to report.
        wanted = pointers.filter(pc.is_in(pointers["capture_file"], pa.array(own)))
        yield from read(_captures_at_hand(stored, wanted), whole_run=whole_run.captures(executor))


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
