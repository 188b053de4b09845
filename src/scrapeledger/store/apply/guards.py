"""The three guards, which hold back what looks like breakage until a person accepts the batch.

Each depends only on the batches and on the state before the run, so a replay judges as the first ingest did.
"""

from datetime import timedelta

from scrapeledger.batch.info import Batch
from scrapeledger.batch.rows import has_error
from scrapeledger.sql import commas, name, row
from scrapeledger.store.tables import WorkTables

GUARD_MINIMUM = 10
"""Fewer items than this never trip a guard."""
EXTRA_GRACE = timedelta(days=7)
"""How much longer a doubted miss must last."""


def emptied_fields(work: WorkTables, batch: Batch, rows: str) -> dict[str, int]:
    """The field guard: tracked fields that `rows` turn to null in over half of the items, as a broken selector does.

    Gives the number of items for each. Those keep their stored values, which become stale.
    """
    info = batch.info
    suspects = [
        field
        for field in info.schema.tracked
        if field not in info.omitted and info.counts.items - info.counts.filled[field] >= GUARD_MINIMUM
    ]
    if not suspects or batch.accepted:
        return {}
    # Most suspects are fields that the source never fills; this spares the join for them.
    stored = row(work.db, f"SELECT {commas(f'count({name(field)})' for field in suspects)} FROM {work.items}")
    suspects = [field for field, filled in zip(suspects, stored, strict=True) if filled >= GUARD_MINIMUM]
    if not suspects:
        return {}
    absent = commas(
        f"bool_and({name(field)} IS NULL AND NOT {has_error('errors', field)}) AS {name(field)}" for field in suspects
    )
    turned = commas(f"count(item.{name(field)}) FILTER (given.{name(field)})" for field in suspects)
    given, *emptied = row(
        work.db,
        f"""SELECT count(*), {turned}
            FROM (SELECT source_id, {absent} FROM ({rows}) GROUP BY source_id) given
            LEFT JOIN {work.items} item USING (source_id)""",
    )
    return {field: number for field, number in zip(suspects, emptied, strict=True) if _trips(number, given)}


def doubts_misses(batch: Batch, newly_missed: int, present_before: int) -> bool:
    """The miss guard: over half of the items rarely go in a day; more often the crawl saw only part of the site."""
    return not batch.accepted and _trips(newly_missed, present_before)


def refuses_reparse(old: Batch, new: Batch) -> str | None:
    """The reparse guard: why `new` may not take the place of `old`, as in "loses 11 of 12 rows"."""
    if new.accepted:
        return None
    had, has = old.info.counts, new.info.counts
    lost = had.items - has.items
    if _trips(lost, had.items):
        return f"loses {lost:,} of {had.items:,} rows"
    for field, filled in had.filled.items():
        emptied = filled - has.filled.get(field, 0)
        if _trips(emptied, filled):
            return f"empties {field} in {emptied:,} of the {filled:,} rows that have it"
    return None


def _trips(affected: int, total: int) -> bool:
    """The test that all three share: over half, and enough items to mean something."""
    return affected >= GUARD_MINIMUM and affected * 2 > total
