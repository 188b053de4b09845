"""The gaps in a period's data: outages, and runs that failed, were partial, looked wrong or were set aside."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from itertools import pairwise
from typing import Literal

from scrapeledger.audit.health.runs import PastRun, past_runs, schedule_from, start_times
from scrapeledger.store.ingested import IngestedBatch

GapKind = Literal["stopped", "outage", "failed", "partial", "old values kept", "not delisted", "blank pages", "void"]


@dataclass(frozen=True)
class DataGap:
    """One kind of gap in one source's data."""

    source: str
    kind: GapKind
    times: list[datetime]
    """When each of those runs began. For an outage, the runs on either side; for a source that stopped, its last."""
    goes_on: bool = False
    """It holds for the newest run."""
    items: int = 0
    """The most items that were affected in one run."""
    field: str | None = None


def find_gaps(source: str, known: list[IngestedBatch], since: datetime, due_by: datetime | None) -> list[DataGap]:
    """The gaps in a source's runs from `since` on. The source has stopped if a run was overdue at `due_by`."""
    runs = past_runs(known)
    void = {entry.batch.run.id: entry.batch.run for entry in known if entry.standing == "void"}
    void_starts = sorted(run.started_at for run in void.values() if run.started_at)
    gaps: list[DataGap] = []
    if runs:
        starts = start_times(runs)
        if runs[-1].batch.run.origin != "git":
            starts = sorted(starts + void_starts)  # A void run took place, and leaves no outage.
        gaps += _outages(source, starts, since, due_by)
        gaps += _bad_runs(source, [run for run in runs if run.ended_at >= since])
    set_aside = [start for start in void_starts if start >= since]
    if set_aside:
        gaps.append(DataGap(source, "void", set_aside))
    return gaps


def _outages(source: str, starts: list[datetime], since: datetime, due_by: datetime | None) -> Iterator[DataGap]:
    """The times at which `status` would have said that the source had stopped."""
    if starts and due_by and due_by - starts[-1] > schedule_from(starts).overdue_after:
        yield DataGap(source, "stopped", starts[-1:], goes_on=True)
    for number, (before, after) in enumerate(pairwise(starts), 1):
        if after <= since:
            continue
        schedule = schedule_from(starts[:number])
        missed_in_period = after - since >= (schedule.usual_gap or schedule.overdue_after)
        if after - before > schedule.overdue_after and missed_in_period:
            yield DataGap(source, "outage", [before, after])


def _bad_runs(source: str, runs: list[PastRun]) -> Iterator[DataGap]:
    found: dict[tuple[GapKind, str | None], list[tuple[PastRun, int]]] = defaultdict(list)
    for run in runs:
        for kind, field, items in _troubles(run):
            found[kind, field].append((run, items))
    for (kind, field), cases in found.items():
        times = [run.started_at for run, _ in cases]
        yield DataGap(source, kind, times, cases[-1][0] is runs[-1], max(items for _, items in cases), field)


def _troubles(run: PastRun) -> Iterator[tuple[GapKind, str | None, int]]:
    """What went wrong in one run, each with the field and the number of items that were held."""
    is_partial = bool(run.batch.run.problem or run.batch.run.damaged)
    if run.mostly_failed or (is_partial and not run.counts.items):
        yield "failed", None, 0
    elif is_partial:
        yield "partial", None, 0
    for field, items in run.outcome.held_fields.items():
        yield "old values kept", field, items
    if run.outcome.held_misses:
        yield "not delisted", None, run.outcome.held_misses
    if run.outcome.blocked:
        yield "blank pages", None, run.outcome.blocked
