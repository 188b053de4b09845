"""Which runs are news, and which are history.

The feed's cursor says what the store has learned. Much of that is about the past: an import, a reparse, old archives,
or everything after a rebuild. So an alert also keeps how far it has come in each source's own time.
"""

from collections.abc import Iterator
from datetime import datetime, timedelta
from itertools import pairwise

import msgspec

from scrapeledger.audit.health.runs import PastRun, past_runs
from scrapeledger.store.ingested import IngestedBatch
from scrapeledger.store.read.news import NewsSpan
from scrapeledger.workspace.times import now

_INSTANT = timedelta(microseconds=1)
STILL_NEWS = timedelta(days=1)
"""How late a run may come, as one shard of a crawl does."""
_RUNS_TO_SETTLE = 3
_TIME_TO_MEND = timedelta(days=30)
"""A field that has been lacking for longer is taken to be gone."""


class LastNotified(msgspec.Struct, frozen=True, omit_defaults=True):
    """The newest run of one source that an alert has reported."""

    until: datetime
    """When that run ended."""
    held: frozenset[str] = frozenset()
    """The runs in which a guard held something back, and the fields that runs could not read: see `_holds`."""


def reached_in(known: list[IngestedBatch], before: LastNotified | None) -> LastNotified | None:
    """Where an alert stands once it has heard of these batches. None if the source has no run."""
    today = now()
    runs = [entry.batch.run for entry in known if entry.batch.run.origin != "import"]
    # A run from a clock that was ahead must not make history of the days to come.
    ends = [run.ended_at for run in runs if run.ended_at and run.ended_at <= today]
    held = _holds(past_runs(known))
    if before and before.until <= today:
        # A store that was restored, or is being rebuilt, may lack runs for a while.
        ends.append(before.until)
        run_ids = {run.id for run in runs}
        held |= {hold for hold in before.held if _run_of(hold) not in run_ids}
    if not ends:
        return None
    return LastNotified(max(ends), frozenset(held))


def news_spans(
    source: str, known: list[IngestedBatch], reached: LastNotified | None, began: datetime, learned_at: datetime | None
) -> Iterator[NewsSpan]:
    """The times of the runs that are news to an alert which `began` then, and has `reached` so far.

    `learned_at` is its cursor's, if that still fits the store.
    """
    if reached and reached.until > now():
        reached = None  # The clock was ahead then, and must not silence the days until that date.
    runs = [run for run in past_runs(known) if _has_news(run)]
    if len(runs) < 2:
        return
    # Of a source that arrives with a history, only the last run can be news.
    start = reached.until + _INSTANT if reached else min(began, runs[-1].started_at)
    heard_of = {entry.batch.run.id for entry in known if learned_at and entry.recorded_at <= learned_at}
    first_look = next((run for run in runs[:_RUNS_TO_SETTLE] if run.went_well), runs[0])
    ended_holds = reached.held - _holds(past_runs(known)) if reached else frozenset()
    freed_runs = set(map(_run_of, ended_holds))
    released = False
    for previous, run in pairwise(runs):
        run_id = run.batch.run.id
        with_new_items = run.started_at > first_look.ended_at and not _widens(previous, run)
        # What an accepted or mended run sets free may fall in a later one, as a delisting does after its grace.
        released = released or run_id in freed_runs
        if released:
            yield NewsSpan(source, run.started_at, run.ended_at, with_new_items)
            continue
        if run.ended_at >= start:
            yield NewsSpan(source, max(start, run.started_at), run.ended_at, with_new_items)
        is_late = reached and learned_at and run_id not in heard_of and run.started_at < start
        if is_late and run.ended_at >= start - STILL_NEWS:
            yield NewsSpan(source, max(start - STILL_NEWS, run.started_at), run.ended_at, with_new_items, late=True)


def _holds(runs: list[PastRun]) -> set[str]:
    """What a repair may set free: a run's id where a guard tripped, and with it each field that most items lost."""
    holds = set()
    last_filled: dict[str, datetime] = {}
    for run in runs:
        outcome, counts, run_id = run.outcome, run.batch.info.counts, run.batch.run.id
        if not run.batch.accepted and (outcome.held_fields or outcome.held_misses or outcome.hollow):
            holds.add(run_id)
        for field, filled in counts.filled.items():
            if filled * 2 > counts.items:
                last_filled[field] = run.started_at
            elif field in last_filled and run.started_at - last_filled[field] <= _TIME_TO_MEND:
                holds.add(f"{run_id}\t{field}")
    return holds


def _run_of(hold: str) -> str:
    return hold.partition("\t")[0]


def _has_news(run: PastRun) -> bool:
    """A run with no item may still end the grace of one whose page was gone."""
    counts = run.batch.info.counts
    return bool(counts.items or counts.gone or run.outcome.delisted)


def _widens(previous: PastRun, run: PastRun) -> bool:
    """Whether a run's new items are likely our own doing: many come at once, with other settings or other rules."""
    same = (previous.batch.run.scope, previous.batch.version) == (run.batch.run.scope, run.batch.version)
    return not same and run.new_items >= max(3, run.batch.info.counts.items / 20)
