"""A source's past runs, as the rules of `status` see them, and when the next is overdue."""

from bisect import bisect_right
from calendar import FRIDAY
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import pairwise

from scrapeledger.batch.base import Outcome
from scrapeledger.batch.info import Batch
from scrapeledger.results import Finding
from scrapeledger.store.ingested import IngestedBatch

VISIBLE_FOR = timedelta(days=7)
"""How long a one-off event stays a finding, so that a weekly look does not miss it."""

_HOUR = timedelta(hours=1)
_DAY = timedelta(days=1)
_WEEK = timedelta(weeks=1)
_RECENT_GAPS = 20
_DAYS_OF_A_SCHEDULE = 3
_LONGEST_GUESS = timedelta(days=31)
"""One or two longer gaps are more likely outages than a schedule."""


@dataclass(frozen=True)
class PastRun:
    """A run that the store has applied."""

    batch: Batch
    started_at: datetime
    ended_at: datetime
    new_items: int
    outcome: Outcome

    @property
    def rows(self) -> int:
        counts = self.batch.info.counts
        return counts.items + counts.gone + counts.failed

    @property
    def mostly_failed(self) -> bool:
        return self.batch.info.counts.failed * 2 > self.rows

    @property
    def went_well(self) -> bool:
        """It was not partial, and most of its rows were read."""
        return not (self.batch.run.problem or self.mostly_failed)


@dataclass(frozen=True)
class Onset:
    """A finding, and the run in which it began."""

    finding: Finding
    run: PastRun
    explains: frozenset[str] = frozenset()
    """The fields whose other moves in that run need no finding of their own."""


def past_runs(known: list[IngestedBatch], *, with_imports: bool = False) -> list[PastRun]:
    """Oldest first. An import is not a run of the source's schedule, and has no pages to judge."""
    runs = []
    for entry in known:
        run = entry.batch.run
        if entry.standing == "counted" and (with_imports or run.origin != "import") and run.started_at and run.ended_at:
            new_items = entry.outcome.new_items if entry.outcome else 0
            outcome = entry.outcome or Outcome()
            runs.append(PastRun(entry.batch, run.started_at, run.ended_at, new_items, outcome))
    return sorted(runs, key=lambda run: (run.started_at, run.batch.run.id))


def since_last_accepted(runs: list[PastRun]) -> list[PastRun]:
    """A person has vouched for an accepted run, so later ones are measured from it."""
    accepted = [number for number, run in enumerate(runs) if run.batch.accepted]
    return runs[max(accepted, default=0) :]


def recent(runs: list[PastRun]) -> list[PastRun]:
    """The runs whose one-off events are still findings."""
    return [run for run in runs if runs[-1].started_at - run.started_at <= VISIBLE_FOR]


def deploy_between(before: PastRun, after: PastRun) -> str:
    """Whether the code is to blame for a step between two runs."""
    old, new = before.batch.version, after.batch.version
    return "with no deploy, so the site changed" if old == new else f"at the deploy of {new} (after {old})"


@dataclass(frozen=True)
class Rhythm:
    """How often a source runs."""

    usual_gap: timedelta | None
    """None until the runs span most of a day: a few trial runs are no schedule."""
    longest_silence: timedelta
    """How long after the last run the next one is overdue."""


def schedule_of(runs: list[PastRun]) -> list[datetime]:
    """When the job behind the last run has run. Commits are not that job: their imports are, once they recur."""
    if runs[-1].batch.run.origin != "git":
        return [run.started_at for run in runs if run.batch.run.origin != "git"]
    imports = sorted({run.batch.run.imported_at for run in runs if run.batch.run.imported_at})
    if len({moment.date() for moment in imports}) < _DAYS_OF_A_SCHEDULE:
        return []
    return imports


def rhythm_of(starts: list[datetime]) -> Rhythm:
    """The rhythm of runs that started at these times, which are sorted. There is at least one."""
    if starts[-1] - starts[0] < _DAY * 0.75:
        return Rhythm(None, _WEEK + _DAY)
    gaps = sorted(later - earlier for earlier, later in pairwise(starts[-_RECENT_GAPS - 1 :]))
    usual = gaps[(len(gaps) - 1) // 2]
    if len(gaps) < 3:
        usual = min(usual, _LONGEST_GUESS)
    slack = max(usual / 2, _HOUR)
    pause = max(usual, *_pauses_before(starts, slack), _first_weekend(starts))
    return Rhythm(usual, pause + max(slack, pause / 8))


def _pauses_before(starts: list[datetime], slack: timedelta) -> list[timedelta]:
    """How long it was to the next run at this time yesterday and in the last three weeks: nights and weekends."""
    pauses = []
    for ago in (_DAY, _WEEK, 2 * _WEEK, 3 * _WEEK):
        then = starts[-1] - ago
        following = bisect_right(starts, then + slack / 2)
        if 0 < following < len(starts) and starts[following] - starts[following - 1] <= min(ago, _WEEK) + slack:
            pauses.append(starts[following] - then)
    return pauses


def _first_weekend(starts: list[datetime]) -> timedelta:
    """A source that has never run at a weekend is not expected to."""
    weekdays_only = all(start.weekday() <= FRIDAY for start in starts)
    return 3 * _DAY if weekdays_only and starts[-1].weekday() == FRIDAY else timedelta(0)
