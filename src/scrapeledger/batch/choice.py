"""Which of a run's batches counts."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from scrapeledger.batch.files import parse_order
from scrapeledger.batch.info import Batch

GUARD_MINIMUM = 10


def trips_guard(kept_back: int, total: int) -> bool:
    """The test that all three guards share: over half, and enough items to mean something."""
    return kept_back >= GUARD_MINIMUM and kept_back * 2 > total


@dataclass(frozen=True)
class Choice:
    """One run's batches, in the order of parsing."""

    batches: tuple[Batch, ...]
    counted: Batch
    refusal: str | None
    """What the batch that was parsed last does wrong, if it is not the one that counts: "loses 11 of 12 rows"."""

    def reading_by(self, version: str) -> Batch | None:
        return next((batch for batch in reversed(self.batches) if batch.version == version), None)


def choose(batches: Iterable[Batch]) -> list[Choice]:
    """A choice for each run among one source's batches."""
    by_run = defaultdict(list)
    for batch in sorted(batches, key=parse_order):
        by_run[batch.table, batch.run.id].append(batch)
    return [_choose_one(rivals) for rivals in by_run.values()]


def _choose_one(rivals: list[Batch]) -> Choice:
    counted, refusal = rivals[0], None
    had = {counted.version}
    for batch in rivals[1:]:
        refusal = None if batch.accepted or batch.version in had else _loss(counted, batch)
        if refusal is None:
            counted = batch
            had.add(batch.version)
    return Choice(tuple(rivals), counted, refusal)


def _loss(old: Batch, new: Batch) -> str | None:
    had, has = old.info.counts, new.info.counts
    if trips_guard(lost := had.items - has.items, had.items):
        return f"loses {lost:,} of {had.items:,} rows"
    for name, filled in had.filled.items():
        if trips_guard(emptied := filled - has.filled.get(name, 0), filled):
            return f"empties {name} in {emptied:,} of the {filled:,} rows that have it"
    return None
