"""Which batch of each run counts, and the order in which a source's runs happened.

Both depend on the batches alone, not on when they were ingested.
"""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property

from scrapeledger.batch.base import Base
from scrapeledger.batch.files import parse_order
from scrapeledger.batch.info import Batch
from scrapeledger.workspace.layout import OlderRunsNeeded

HISTORY_GAP = timedelta(days=1)
"""Rows of one item that lie further apart in one run are its history, and not duplicates."""
GUARD_MINIMUM = 10
"""Half of fewer items than this means little."""


@dataclass(frozen=True)
class Choice:
    """One run's batches, and which of them counts. Comparison-only ones come first, then the rest in parse order."""

    batches: tuple[Batch, ...]
    counted: Batch
    refusal: str | None
    """Why the newest batch does not count, such as "loses 11 of 12 rows". None if it counts."""

    def reading_by(self, version: str) -> Batch | None:
        """The newest of the batches that `version` made."""
        return next((batch for batch in reversed(self.batches) if batch.version == version), None)

    @property
    def comparison_batches(self) -> dict[str, Batch]:
        """The newest comparison-only batch of each version."""
        return {batch.version: batch for batch in self.batches if batch.info.comparison_only}

    def third_version(self, other: "Choice") -> str | None:
        """A version that has a comparison-only batch of both runs, and so can compare them."""
        return min(self.comparison_batches.keys() & other.comparison_batches.keys(), default=None)


def choose(batches: Iterable[Batch]) -> list[Choice]:
    """A choice for each run among one source's batches, except for void runs."""
    by_run = defaultdict(list)
    for batch in sorted(batches, key=parse_order):
        if not batch.void:
            by_run[batch.table, batch.run.id].append(batch)
    return [_choose_one(run) for run in by_run.values() if not all(batch.info.comparison_only for batch in run)]


def _choose_one(batches: list[Batch]) -> Choice:
    comparison_batches = [batch for batch in batches if batch.info.comparison_only]
    candidates = [batch for batch in batches if not batch.info.comparison_only]
    counted, refusal = candidates[0], None
    had = {counted.version}
    for batch in candidates[1:]:
        # Going back to a version that has counted before is never refused.
        refusal = None if batch.version in had else _refuses_reparse(counted, batch)
        if refusal is None:
            counted = batch
            had.add(batch.version)
    return Choice((*comparison_batches, *candidates), counted, refusal)


def _refuses_reparse(old: Batch, new: Batch) -> str | None:
    """The safety check on reparses: why `new` may not replace `old`, such as "loses 11 of 12 rows"."""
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
    """The test that all safety checks share: over half of the items, and enough of them to mean something."""
    return affected >= GUARD_MINIMUM and affected * 2 > total


Moment = tuple[datetime, str]
"""A time and a run id: the total order of a timeline."""


@dataclass(frozen=True)
class PlannedRun:
    """A run in its place on the timeline."""

    choice: Choice
    start: Moment
    end: Moment
    tracking_turned: dict[str, bool]
    """Fields whose `track` differs from the run before, and its new value."""
    previous_start: datetime
    """When the previous run began. For the first run, its own start."""

    @property
    def batch(self) -> Batch:
        return self.choice.counted


@dataclass(frozen=True, slots=True)
class RunGroup:
    """Runs that overlap in time; usually just one. Between run groups the state can be saved and resumed."""

    runs: Sequence[PlannedRun]
    """Empty if only the recent months were planned and this group is older."""
    key: str
    """A hash of every batch that decides the state at the end of this run group."""

    @property
    def end(self) -> Moment:
        return max(run.end for run in self.runs)


@dataclass(frozen=True)
class Plan:
    """A timeline's runs in the order in which they happened."""

    choices: list[Choice]
    groups: list[RunGroup]
    skipped: list[Batch]
    """The batches from a period that has already been pruned into the base."""
    void: list[Batch]
    base: Base | None

    @property
    def keys(self) -> list[str]:
        return [group.key for group in self.groups]

    def choice_of(self, batch_id: int) -> Choice:
        """The choice whose counted batch has this id."""
        if batch_id not in self._by_batch:
            raise OlderRunsNeeded
        return self._by_batch[batch_id]

    @cached_property
    def _by_batch(self) -> dict[int, Choice]:
        return {choice.counted.info.id: choice for choice in self.choices}

    @property
    def groups_in_base(self) -> int:
        """How many of the first run groups the base covers."""
        if self.base is None:
            return 0
        return sum(group.end <= self.base.manifest.cutoff for group in self.groups)


def make_plan(table: str, batches: Iterable[Batch], bases: Iterable[Base], older_keys: Iterable[str] = ()) -> Plan:
    """For one table, from one source's batches and bases. `older_keys` are those of any run groups before them."""
    base = next((base for base in bases if base.table == table), None)
    by_id = {batch.info.id: batch for batch in batches if batch.table == table}
    if base:
        by_id |= {batch.info.id: batch for batch in base.batches}
    kept, skipped = _split_at_cutoff(list(by_id.values()), base)
    choices = choose(kept)
    groups = [RunGroup((), key) for key in older_keys]
    key = groups[-1].key if groups else ""
    for runs in _overlapping(_runs(choices)):
        deciding = [
            (run.batch.info.id, run.batch.accepted, [batch.info.id for batch in run.choice.batches]) for run in runs
        ]
        key = hashlib.sha256(f"{key}{deciding}".encode()).hexdigest()[:16]
        groups.append(RunGroup(runs, key))
    return Plan(choices, groups, skipped, [batch for batch in by_id.values() if batch.void], base)


def _split_at_cutoff(batches: list[Batch], base: Base | None) -> tuple[list[Batch], list[Batch]]:
    if base is None:
        return batches, []
    pruned_runs = {entry.info.run.id for entry in base.manifest.entries}

    def too_old(batch: Batch) -> bool:
        run = batch.run
        early = run.started_at is not None and (run.started_at, run.id) <= base.manifest.cutoff
        return batch.info.id not in base.batch_ids and (early or run.id in pruned_runs)

    return [batch for batch in batches if not too_old(batch)], [batch for batch in batches if too_old(batch)]


def _runs(choices: list[Choice]) -> list[PlannedRun]:
    dated = []
    for choice in choices:
        run = choice.counted.run
        if run.started_at and run.ended_at:
            dated.append(((run.started_at, run.id), (run.ended_at, run.id), choice))
    runs: list[PlannedRun] = []
    tracking: dict[str, bool] = {}
    for start, end, choice in sorted(dated, key=lambda entry: entry[0]):
        now = {name: field.track for name, field in choice.counted.info.schema.fields.items()}
        turned = {name: tracked for name, tracked in now.items() if tracking.get(name, tracked) != tracked}
        runs.append(PlannedRun(choice, start, end, turned, (runs[-1].start if runs else start)[0]))
        tracking |= now
    return runs


def _overlapping(runs: list[PlannedRun]) -> list[list[PlannedRun]]:
    groups: list[list[PlannedRun]] = []
    reach = None
    for run in runs:
        if reach is None or run.start > reach:
            groups.append([])
        groups[-1].append(run)
        reach = max(reach or run.end, run.end)
    return groups
