"""Handling a new extractor version, so that it is not mistaken for a change on the site.

If another version read an item just before or after a new batch, the batch also stores how its own version reads that
page. Batches that were parsed separately and then merged lack those readings, so their runs each get a comparison-only
batch from today's version.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from contextlib import suppress
from datetime import datetime
from functools import cached_property, partial
from typing import TypeVar

import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace

from scrapeledger.archive.model import Capture, ColdStorageError, UnreadableCaptureError, pointers_in
from scrapeledger.archive.reader import CaptureReader
from scrapeledger.archive.runs import open_run
from scrapeledger.archive.storage import is_kept
from scrapeledger.batch.files import run_order
from scrapeledger.batch.info import FORMAT, Batch, BatchInfo
from scrapeledger.batch.rows import item_keys, rows_of
from scrapeledger.batch.writer import drafting, new_batch_id, publish_batch
from scrapeledger.commands.source_batches import SourceBatches
from scrapeledger.errors import Error
from scrapeledger.extract.extractor import Extractor
from scrapeledger.extract.stage import ParseCounts, extract_captures
from scrapeledger.showing import counted
from scrapeledger.sql import column, in_memory
from scrapeledger.store.adjacent import (
    adjacent_pointers,
    find_adjacent,
    item_pointers,
    uncompared_runs,
    with_readings,
)
from scrapeledger.store.plan import make_plan
from scrapeledger.store.recent import has_items_of_other_versions
from scrapeledger.workspace.layout import OlderRunsNeeded
from scrapeledger.workspace.reporting import Reporter
from scrapeledger.workspace.times import now

_FEW_ROWS = 10_000

_Result = TypeVar("_Result")


class VersionChanges:
    """Publishes one parse's batches, each with the readings that link it to the runs of other versions."""

    def __init__(self, stored: SourceBatches, extractor: Extractor, executor: Executor) -> None:
        self._stored, self._extractor, self._executor = stored, extractor, executor
        self._workspace, self._source = stored.workspace, stored.source
        self._is_recent_only = bool(stored.workspace.first_month(stored.source.name))
        if self._is_recent_only and stored.batches[-1].version != extractor.version:
            raise OlderRunsNeeded
        versions = {batch.version for batch in stored.batches}
        self.may_have_other_versions = self._is_recent_only or not versions <= {extractor.version}

        counting = [batch for batch in stored.batches if not batch.void and batch.table == self._source.schema.table]
        read = {batch.run.id for batch in counting if batch.version == extractor.version}
        self._unread: dict[str, list[Batch]] = {}
        """The batches of each run that this version has not read, oldest run first."""
        for batch in sorted(counting, key=run_order):
            if batch.run.id not in read:
                self._unread.setdefault(batch.run.id, []).append(batch)
        self._unread_versions = Counter(batch.version for batches in self._unread.values() for batch in batches)
        self._end = max(filter(None, (batch.run.ended_at for batch in counting)), default=None)
        self._met_keys: set[str] = set()
        """The keys of the small runs that this parse has added at the end of the history."""

    def publish(self, draft: Batch) -> Batch:
        """Publish `draft` with its version's readings of the adjacent captures, as far as those are available."""
        run = draft.run
        if self._is_recent_only and has_items_of_other_versions(self._workspace, draft):
            raise OlderRunsNeeded
        is_newest = bool(
            run.started_at and self._end and run.started_at > self._end and run.id not in self._stored.void
        )
        keys = item_keys(draft) if is_newest and self._unread and draft.info.counts.rows <= _FEW_ROWS else None
        if not self._is_recent_only and self._may_have_adjacent(draft, keys):
            batch = self._retry_without_cold_storage(partial(self._publish_with_readings, draft))
        else:
            batch = publish_batch(self._workspace, draft)
        self._unread_versions -= Counter(each.version for each in self._unread.pop(run.id, ()))
        self._end = max(filter(None, [self._end, run.ended_at]), default=None)
        self._met_keys.update(keys or ())
        return batch

    def add_missing_comparisons(self) -> int | None:
        """Publish a comparison-only batch for each run that needs one, and return the source's `_fingerprint`.

        Unless batches came from elsewhere, no row is read.
        """
        stored, version = self._stored, self._extractor.version
        crawls = [batch for batch in stored.batches if batch.run.origin != "import"]
        if self._is_recent_only:
            return with_reading(stored.batches[-1].info.compared_among, stored.batches[-1].info)
        has_several_versions = len({batch.version for batch in crawls}) > 1
        if has_several_versions and crawls[-1].info.compared_among != _fingerprint([*stored.pruned, *crawls[:-1]]):
            plan = make_plan(self._source.schema.table, [*stored.batches, *stored.comparison_batches], stored.bases)
            with in_memory(self._workspace) as db:
                runs = {choice.counted.info.id: choice for pair in uncompared_runs(db, plan) for choice in pair}
            made = sum(
                self._retry_without_cold_storage(partial(self._publish_comparison_batch, choice.counted))
                for choice in runs.values()
                if version != choice.counted.version and version not in choice.comparison_batches
            )
            if made:
                why = "to compare versions that were parsed separately"
                stored.reporter.note(f"parse {self._source.name}: read {counted(made, 'run')} again, {why}")
        return _fingerprint([*stored.pruned, *stored.batches])

    def _may_have_adjacent(self, draft: Batch, keys: set[str] | None) -> bool:
        """A quick test for whether to search for adjacent captures, since the search reads the whole history."""
        oldest = next((batches[0] for run_id, batches in self._unread.items() if run_id != draft.run.id), None)
        if not (oldest and draft.run.ended_at):
            return False
        if run_order(oldest) > draft.run.ended_at:
            # Typical of a full reparse. A later run needs no readings if its version has also read this run.
            return bool(self._unread_versions.keys() - {batch.version for batch in self._unread.get(draft.run.id, ())})
        if keys is not None and self._met_keys:
            # Typical of a backlog of new runs. Only the first of them to have a key can follow an unread run.
            with suppress(Error):  # A damaged batch may be one that the search does not need.
                return not self._unread_keys.isdisjoint(keys - self._met_keys)
        return True

    @cached_property
    def _unread_keys(self) -> set[str]:
        rows = rows_of(*(batch for batches in self._unread.values() for batch in batches))
        with in_memory(self._workspace) as db:
            return set(column(db, f"SELECT DISTINCT source_id FROM {rows}"))

    def _retry_without_cold_storage(self, work: Callable[[], _Result]) -> _Result:
        try:
            return work()
        except ColdStorageError as error:
            # Cold storage failed after the first check passed. Retry without it, so that the run is not held up.
            self._stored.cold.give_up(error)
            return work()

    def _publish_with_readings(self, draft: Batch) -> Batch:
        workspace, source = self._workspace, self._source
        plan = make_plan(source.schema.table, self._stored.batches, self._stored.bases)
        with in_memory(workspace) as db:
            if not find_adjacent(db, workspace, draft, plan):
                return publish_batch(workspace, draft)
            with (
                drafting(workspace, source.name, source.schema) as adjacent,
                drafting(workspace, source.name, source.schema, other_readings=True) as whole,
            ):
                for rows in self._read_again(adjacent_pointers(db), ParseCounts(), draft.info.parsed_at):
                    adjacent.write(rows)
                for rows in with_readings(db, draft, adjacent.seal(draft.info)):
                    whole.write(rows)
                return publish_batch(workspace, whole.seal(draft.info))

    def _publish_comparison_batch(self, batch: Batch) -> bool:
        """Read the captures of the batch's items with today's version. Returns False if none was available."""
        workspace, source = self._workspace, self._source
        with in_memory(workspace) as db:
            pointers = item_pointers(db, batch)
        info = replace(
            batch.info,
            format=FORMAT,
            id=new_batch_id(),
            extractor=self._extractor.info,
            parsed_at=now(),
            schema=source.schema,
            limits=source.limits,
            comparison_only=True,
            compared_among=None,
        )
        counts = ParseCounts()
        with drafting(workspace, source.name, source.schema) as writer:
            for rows in self._read_again(pointers, counts, info.parsed_at):
                writer.write(rows)
            if not counts.pages:
                return False
            reading = publish_batch(workspace, writer.seal(info))
        self._stored.comparison_batches.append(reading)
        self._stored.reporter.wrote(source.name, reading.path)
        return True

    def _read_again(self, pointers: pa.Table, counts: ParseCounts, parsed_at: datetime) -> Iterator[pa.Table]:
        """The rows of the captures at `pointers`, each with the cards that this version finds in its own run."""
        workspace, cold, executor = self._workspace, self._stored.cold, self._executor
        read = partial(extract_captures, workspace, self._extractor, counts=counts, parsed_at=parsed_at)
        if not self._source.extract.card:
            yield from read(self._readable_captures(pointers), executor)
            return
        files = pc.unique(pointers["capture_file"]).to_pylist()
        for run in {batch.run.file: batch.run for batch in self._stored.batches}.values():
            in_run = [file for file in files if file == run.file or file.startswith((f"{run.file}#", f"{run.file}/"))]
            if not in_run or any(not is_kept(workspace.root / file) or cold.obstacle(file) for file in run.archives):
                continue
            try:
                whole_run = open_run(workspace, workspace.root / run.file, Reporter(), self._source.name)
            except ColdStorageError:
                raise
            except Error:
                continue  # A damaged archive is for `verify` to report.
            wanted = pointers.filter(pc.is_in(pointers["capture_file"], pa.array(in_run)))
            yield from read(self._readable_captures(wanted), executor, whole_run=whole_run.captures(executor))

    def _readable_captures(self, pointers: pa.Table) -> Iterator[Capture]:
        """The captures that can still be read. For the rest, the store logs differences with the cause `unknown`."""
        with CaptureReader(self._workspace, max_body_bytes=self._source.limits.body_bytes) as reader:
            for row in (row for rows in pointers.to_batches(_FEW_ROWS) for row in rows.to_pylist()):
                at, body_at = pointers_in(row)
                if any(self._stored.cold.obstacle(pointer.file) for pointer in (at, body_at) if pointer):
                    continue
                with suppress(UnreadableCaptureError):
                    capture = reader.locate(at, body_at)
                    if capture.capture_id == row["capture_id"]:
                        yield capture._replace(requested_url=row["requested_url"])


def _fingerprint(batches: list[Batch]) -> int:
    """A number that changes when a run's reading is added, deleted or voided, and not when it is pruned."""
    readings = [batch for batch in batches if not (batch.void or batch.info.comparison_only)]
    return sum({batch.info.id for batch in readings if batch.run.origin != "import"}) % 2**63


def with_reading(among: int | None, new: BatchInfo) -> int | None:
    """A `_fingerprint`, if there is one, after a run's new reading has been added."""
    if among is None:
        return None
    return (among + new.id) % 2**63
