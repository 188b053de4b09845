"""The guards on misses and on a reparse, which hold back what looks like breakage until a person accepts the batch.

Each depends only on the batches and on the state before the run, so a replay judges as the first ingest did.
"""

from datetime import timedelta

from scrapeledger.batch.info import Batch

GUARD_MINIMUM = 10
"""Half of fewer items than this means little."""
EXTRA_GRACE = timedelta(days=7)
"""How much longer a doubted miss must last."""


def doubts_misses(batch: Batch, newly_missed: int, present_before: int) -> bool:
    """The miss guard: over half of the items rarely go in a day; more often the crawl saw only part of the site."""
    return not batch.accepted and is_over_half(newly_missed, present_before)


def refuses_reparse(old: Batch, new: Batch) -> str | None:
    """The reparse guard: why `new` may not take the place of `old`, as in "loses 11 of 12 rows"."""
    if new.accepted:
        return None
    had, has = old.info.counts, new.info.counts
    lost = had.items - has.items
    if is_over_half(lost, had.items):
        return f"loses {lost:,} of {had.items:,} rows"
    for field, filled in had.filled.items():
        emptied = filled - has.filled.get(field, 0)
        if is_over_half(emptied, filled):
            return f"empties {field} in {emptied:,} of the {filled:,} rows that have it"
    return None


def is_over_half(affected: int, total: int) -> bool:
    """The test that all guards share: over half, and enough items to mean something."""
    return affected >= GUARD_MINIMUM and affected * 2 > total
