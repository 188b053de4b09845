"""Which runs and which undercuts are still news to an alert.

The feed's cursor says what the store has recorded since the last message. Much of that is about the past: an import, a
reparse, old archives, or everything after a rebuild. So an alert also remembers the newest run that it has reported for
each source.
"""

from collections.abc import Iterator
from datetime import datetime, timedelta
from itertools import pairwise
from typing import Any

import msgspec

from scrapeledger.audit.health.runs import PastRun, past_runs
from scrapeledger.config.alerts import Alert
from scrapeledger.errors import UsageError
from scrapeledger.sql import Connection
from scrapeledger.store.ingested import IngestedBatch
from scrapeledger.store.read.news import SAME_MOVE_AGAIN, NewsPeriod
from scrapeledger.store.rivals import Pair, find_false_undercuts, read_rivals, schema_of
from scrapeledger.workspace.layout import Layout
from scrapeledger.workspace.times import now

_INSTANT = timedelta(microseconds=1)
_STILL_NEWS = timedelta(days=1)
"""How late a run may be ingested and still be news. One part of a split crawl can be that late."""
_RUNS_TO_SETTLE = 3
_TIME_TO_REPAIR = timedelta(days=30)
"""A field that has been lacking for longer is taken to be gone."""

Undercut = dict[str, Any]
"""A row of `rivals`."""


class LastNotified(msgspec.Struct, frozen=True, omit_defaults=True):
    """The newest run of one source that an alert has reported."""

    until: datetime
    """When that run ended."""
    held: frozenset[str] = frozenset()
    """The runs and fields whose changes were held back, and become news if they are accepted or repaired."""


def last_notified(known: list[IngestedBatch], before: LastNotified | None) -> LastNotified | None:
    """What an alert remembers of a source once it has reported these batches. None if the source has no run."""
    today = now()
    runs = [entry.batch.run for entry in known if entry.batch.run.origin != "import"]
    # A run dated in the future must not silence the alert until that date.
    ends = [run.ended_at for run in runs if run.ended_at and run.ended_at <= today]
    held = _held_back(past_runs(known))
    if before and before.until <= today:
        # A store that was restored, or is being rebuilt, may lack runs for a while.
        ends.append(before.until)
        run_ids = {run.id for run in runs}
        held |= {hold for hold in before.held if _run_of(hold) not in run_ids}
    if not ends:
        return None
    return LastNotified(max(ends), frozenset(held))


def news_periods(
    source: str, known: list[IngestedBatch], reached: LastNotified | None, began: datetime, learned_at: datetime | None
) -> Iterator[NewsPeriod]:
    """The times of the runs that are news to an alert which `began` then, and has reported up to `reached`.

    `learned_at` is the time in the alert's cursor, if that cursor still fits the store.
    """
    if reached and reached.until > now():
        reached = None  # The clock was ahead then, and must not silence the days until that date.
    runs = [run for run in past_runs(known) if _has_news(run)]
    if len(runs) < 2:
        return
    # Of a source that arrives with a history, only the last run can be news.
    start = reached.until + _INSTANT if reached else min(began, runs[-1].started_at)
    already_known = {entry.batch.run.id for entry in known if learned_at and entry.recorded_at <= learned_at}
    first_good_run = next((run for run in runs[:_RUNS_TO_SETTLE] if run.went_well), runs[0])
    ended_holds = reached.held - _held_back(past_runs(known)) if reached else frozenset()
    freed_runs = set(map(_run_of, ended_holds))
    released = False
    for previous, run in pairwise(runs):
        with_new_items = run.started_at > first_good_run.ended_at and not _has_wider_scope(previous, run)
        # Accepting or repairing a run can cause changes in later runs too, such as a delisting days afterwards.
        released = released or run.id in freed_runs
        if released:
            yield NewsPeriod(source, run.started_at, run.ended_at, with_new_items)
            continue
        if run.ended_at >= start:
            yield NewsPeriod(source, max(start, run.started_at), run.ended_at, with_new_items)
        is_late = reached and learned_at and run.id not in already_known and run.started_at < start
        if is_late and run.ended_at >= start - _STILL_NEWS:
            yield NewsPeriod(source, max(start - _STILL_NEWS, run.started_at), run.ended_at, with_new_items, late=True)


def _held_back(runs: list[PastRun]) -> set[str]:
    """The ids of the runs in which changes were held back, and `RUN<tab>FIELD` for each field that most items lost."""
    holds = set()
    last_filled: dict[str, datetime] = {}
    for run in runs:
        outcome, counts = run.outcome, run.counts
        if not run.batch.accepted and (outcome.held_fields or outcome.held_misses or outcome.blocked):
            holds.add(run.id)
        for field, filled in counts.filled.items():
            if filled * 2 > counts.items:
                last_filled[field] = run.started_at
            elif field in last_filled and run.started_at - last_filled[field] <= _TIME_TO_REPAIR:
                holds.add(f"{run.id}\t{field}")
    return holds


def _run_of(hold: str) -> str:
    return hold.partition("\t")[0]


def _has_news(run: PastRun) -> bool:
    """Whether a run can have changes. One with no items can still delist an item whose page was gone."""
    return bool(run.counts.items or run.counts.gone or run.outcome.delisted)


def _has_wider_scope(previous: PastRun, run: PastRun) -> bool:
    """Whether a run's new items are likely due to the user: many came at once, after an edit of the source."""
    same = (previous.batch.run.scope, previous.batch.version) == (run.batch.run.scope, run.batch.version)
    return not same and run.outcome.new_items >= max(3, run.counts.items / 20)


class SentUndercut(msgspec.Struct, frozen=True):
    """The last undercut that was sent about one pair. `alerts.state` stores these field names."""

    pair: Pair
    since: datetime
    prices: tuple[int, int]
    goes_on: bool = True
    """The rival was cheaper each time that the alert has looked since."""


def find_undercuts(
    db: Connection, workspace: Layout, alert: Alert, began: datetime, told: tuple[SentUndercut, ...]
) -> tuple[list[Undercut], list[Undercut], tuple[SentUndercut, ...]]:
    """The undercuts that are news to an alert which `began` then, those that proved wrong, and what to remember."""
    conditions = alert.conditions
    assert conditions.undercut
    try:
        workspace.check_source(conditions.undercut)
    except UsageError as error:
        raise alert.mistake("undercut", str(error)) from None
    try:
        schema = schema_of(db, workspace, conditions.undercut)
    except UsageError:
        return [], [], told  # Our list has yet to be ingested.
    rows = read_rivals(db, schema, conditions.undercut, keys=conditions.items, words=" ".join(conditions.words))
    known = {each.pair: each for each in told}
    # A repair may give the rival's item another key.
    under_any_key = {(each.pair.source_id, each.pair.other_source, each.since, each.prices): each for each in told}
    false = find_false_undercuts(db, schema, {each.pair: each.since for each in told})
    news, taken_back = [], []
    for row in rows.to_pylist():
        pair, since = Pair(*(row[part] for part in Pair._fields)), row["cheaper_since"]
        prices = row["price_cents"], row["other_price_cents"]
        if same := under_any_key.get((pair.source_id, pair.other_source, since, prices)):
            known.setdefault(pair, msgspec.structs.replace(same, pair=pair))
        before = known.get(pair)
        if before and pair in false:
            taken_back.append(row | {"cheaper_since": before.since, "other_price_cents": before.prices[1]})
            del known[pair]
            continue
        if not since:
            # A page that failed for a night has not ended anything.
            if before and row["left_out"] != "stale":
                known[pair] = msgspec.structs.replace(before, goes_on=False)
            continue
        is_wanted = since >= began - _STILL_NEWS and pair.other_source in (conditions.sources or [pair.other_source])
        is_told = before and (before.goes_on or (before.prices == prices and since - before.since < SAME_MOVE_AGAIN))
        if is_wanted and not is_told:
            news.append(row)
            known[pair] = SentUndercut(pair, since, prices)
        elif before:
            known[pair] = msgspec.structs.replace(before, goes_on=True)
    return news, taken_back, tuple(known.values())
