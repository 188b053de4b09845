"""Where a period's data falls short: outages, and runs that failed, were held or are void."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from itertools import pairwise
from typing import Literal

from scrapeledger.audit.health.runs import PastRun, past_runs, rhythm_of, schedule_of
from scrapeledger.store.ingested import IngestedBatch

LapseKind = Literal["stopped", "outage", "failed", "partial", "held field", "held misses", "hollow", "void"]


@dataclass(frozen=True)
class Lapse:
    """One way in which a source's runs fell short."""

    source: str
    kind: LapseKind
    times: list[datetime]
    """When each of those runs began. For an outage, the runs on either side; for a source that stopped, its last."""
    goes_on: bool = False
    """It holds for the newest run."""
    items: int = 0
    """The most that a guard held in one run."""
    field: str | None = None


def find_lapses(source: str, known: list[IngestedBatch], since: datetime, due_by: datetime | None) -> list[Lapse]:
    """The lapses among a source's batches from `since` on. It has stopped if a run was overdue at `due_by`."""
    runs = past_runs(known)
    void = {entry.batch.run.id: entry.batch.run for entry in known if entry.standing == "void"}
    void_starts = sorted(run.started_at for run in void.values() if run.started_at)
    lapses: list[Lapse] = []
    if runs:
        starts = schedule_of(runs)
        if runs[-1].batch.run.origin != "git":
            starts = sorted(starts + void_starts)  # A void run took place, and leaves no outage.
        lapses += _silences(source, starts, since, due_by)
        lapses += _bad_runs(source, [run for run in runs if run.ended_at >= since])
    set_aside = [start for start in void_starts if start >= since]
    if set_aside:
        lapses.append(Lapse(source, "void", set_aside))
    return lapses


def _silences(source: str, starts: list[datetime], since: datetime, due_by: datetime | None) -> Iterator[Lapse]:
    """The times at which `status` would have called a run overdue."""
    if starts and due_by and due_by - starts[-1] > rhythm_of(starts).longest_silence:
        yield Lapse(source, "stopped", starts[-1:], goes_on=True)
    for number, (before, after) in enumerate(pairwise(starts), 1):
        if after <= since:
            continue
        rhythm = rhythm_of(starts[:number])
        missed_in_period = after - since >= (rhythm.usual_gap or rhythm.longest_silence)
        if after - before > rhythm.longest_silence and missed_in_period:
            yield Lapse(source, "outage", [before, after])


def _bad_runs(source: str, runs: list[PastRun]) -> Iterator[Lapse]:
    found: dict[tuple[LapseKind, str | None], list[tuple[PastRun, int]]] = defaultdict(list)
    for run in runs:
        for kind, field, items in _troubles(run):
            found[kind, field].append((run, items))
    for (kind, field), cases in found.items():
        times = [run.started_at for run, _ in cases]
        yield Lapse(source, kind, times, cases[-1][0] is runs[-1], max(items for _, items in cases), field)


def _troubles(run: PastRun) -> Iterator[tuple[LapseKind, str | None, int]]:
    """What went wrong in one run, each with the field and the number of items that were held."""
    is_partial = bool(run.batch.run.problem or run.batch.run.damaged)
    if run.mostly_failed or (is_partial and not run.batch.info.counts.items):
        yield "failed", None, 0
    elif is_partial:
        yield "partial", None, 0
    for field, items in run.outcome.held_fields.items():
        yield "held field", field, items
    if run.outcome.held_misses:
        yield "held misses", None, run.outcome.held_misses
    if run.outcome.hollow:
        yield "hollow", None, run.outcome.hollow
