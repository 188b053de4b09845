"""An imported file takes the place of earlier files of its name, where their times overlap.

Each earlier file gets a further batch that lacks the replaced rows. Since a run's last batch is the one that counts,
the store needs no rule for this, and never has to know in which order the files came.
"""

from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime
from posixpath import basename

import pyarrow as pa
from msgspec.structs import replace

from scrapeledger.batch.columns import arrow_schema
from scrapeledger.batch.files import accept, check_intact, read_batch
from scrapeledger.batch.info import Batch
from scrapeledger.batch.rows import items_of
from scrapeledger.batch.writer import GROUP_ROWS, drafting, new_batch_id, publish_batch
from scrapeledger.commands.source_batches import SourceBatches
from scrapeledger.showing import counted, show_days
from scrapeledger.sql import Connection, count, in_memory, literal
from scrapeledger.store.plan import choose, make_plan


def replace_earlier(stored: SourceBatches, new: Batch, file: str) -> Iterator[Batch]:
    """Write and yield a new batch for each earlier file that `new`, imported as `file`, partly or fully replaces."""
    for readings in _imports_of_same_name(stored, new, file):
        last = readings[-1]
        if last.run.replaced_by == new.run.id and last.info.parsed_at >= new.info.parsed_at:
            yield last
            continue
        # If `new` was imported with the wrong times before, restore the rows that it replaced then.
        while len(readings) > 1 and readings[-1].run.replaced_by == new.run.id:
            readings.pop()
        earlier = choose(readings)[0].counted
        was_replaced_before = last is not readings[-1]
        if not (was_replaced_before or _overlap(earlier, new)):
            continue
        check_intact(earlier.path)
        with in_memory(stored.workspace) as db:
            remaining = _remaining_rows(db, earlier, new, file)
            kept = count(db, f"SELECT count(*) FROM ({remaining})")
            if kept == earlier.info.counts.items and not was_replaced_before:
                continue
            batch = _write_rest(stored, db, earlier, new, remaining, kept)
        stored.add(batch)
        stored.reporter.note(f"import {stored.source.name}: {_describe(earlier, kept)}")
        yield batch


def _imports_of_same_name(stored: SourceBatches, new: Batch, file: str) -> list[list[Batch]]:
    """The batches of every other imported file with that name, in any folder."""
    if make_plan(new.table, [new], stored.bases).skipped:
        return []  # The store will not take its rows, so they can replace none.
    by_run = defaultdict(list)
    for batch in stored.batches:
        run = batch.run
        if run.origin == "import" and not batch.void and batch.table == new.table and run.id not in stored.pruned_runs:
            by_run[run.id].append(batch)
    by_run.pop(new.run.id, None)
    return [readings for readings in by_run.values() if basename(readings[-1].run.file) == basename(file)]


def _span(batch: Batch) -> tuple[datetime, datetime]:
    assert batch.run.started_at and batch.run.ended_at, "a file with no dated row is refused"
    return batch.run.started_at, batch.run.ended_at


def _overlap(earlier: Batch, new: Batch) -> bool:
    earlier_start, earlier_end = _span(earlier)
    start, end = _span(new)
    return earlier.info.counts.items > 0 and earlier_start <= end and start <= earlier_end


def _remaining_rows(db: Connection, earlier: Batch, new: Batch, file: str) -> str:
    """A query for the rows of `earlier` that `new` does not replace."""
    rows = f"FROM {items_of(earlier, numbered=True)}"
    if earlier.run.file == file and not _is_later_snapshot(db, earlier, new):
        start, end = _span(new)
        return f"{rows} WHERE fetched_at NOT BETWEEN {literal(start)} AND {literal(end)}"
    # `us/prices.csv` says nothing of the items that only `eu/prices.csv` has, nor `stock/may.csv` of prices.
    if set(earlier.info.fields_read) <= set(new.info.fields_read):
        return f"FROM ({rows}) ANTI JOIN {items_of(new)} USING (source_id, fetched_at)"
    return rows


def _is_later_snapshot(db: Connection, earlier: Batch, new: Batch) -> bool:
    """Whether `new` is a later snapshot that lists each item once, rather than a history that covers `earlier`."""
    if _span(new)[1] <= _span(earlier)[1]:
        return False
    repeats = "count(DISTINCT (source_id, fetched_at)) - count(DISTINCT source_id)"
    return not count(db, f"SELECT {repeats} FROM {items_of(new)}")


def _write_rest(stored: SourceBatches, db: Connection, earlier: Batch, new: Batch, remaining: str, kept: int) -> Batch:
    run = earlier.run
    if kept < earlier.info.counts.items:
        # The writer takes the times from the rows. With none left, a time still lets `prune --rows` reach the run.
        moment = None if kept else run.started_at
        run = replace(run, started_at=moment, ended_at=moment, complete=False, replaced_by=new.run.id)
    parsed_at = max(stored.next_parse_time(run.id), new.info.parsed_at)
    # It keeps the extractor version, so the safety check on reparses does not refuse it.
    info = replace(earlier.info, id=new_batch_id(), run=run, parsed_at=parsed_at)
    query = f"SELECT * REPLACE ({literal(parsed_at)} AS parsed_at) FROM ({remaining}) ORDER BY _row"
    columns = arrow_schema(info.schema)
    with drafting(stored.workspace, info.source, info.schema) as writer:
        for rows in db.sql(query).to_arrow_reader(GROUP_ROWS):
            # A batch of format 1 lacks some columns.
            writer.write(pa.Table.from_struct_array(rows.to_struct_array().cast(pa.struct(columns))))
        batch = publish_batch(stored.workspace, writer.seal(info))
    if earlier.accepted:
        accept(batch.path)
    return read_batch(batch.path)


def _describe(earlier: Batch, kept: int) -> str:
    reading = f"the earlier import of {earlier.run.file} ({show_days(_span(earlier))})"
    had = earlier.info.counts.items
    if kept == had:
        return f"{reading} is restored"
    if kept:
        return f"this replaces {had - kept:,} of the {counted(had, 'row')} in {reading}; the rest are kept"
    return f"this replaces {reading}, which had {counted(had, 'row')}"
