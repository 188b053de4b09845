"""A source's past runs, as `status` looks at them, and the schedule that they follow."""

from bisect import bisect_right
from calendar import FRIDAY
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import pairwise

from scrapeledger.batch.base import Outcome
from scrapeledger.batch.info import Batch, Counts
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
    """A run that the store has ingested."""

    batch: Batch
    started_at: datetime
    ended_at: datetime
    outcome: Outcome

    @property
    def id(self) -> str:
        return self.batch.run.id

    @property
    def source(self) -> str:
        return self.batch.info.source

    @property
    def counts(self) -> Counts:
        return self.batch.info.counts

    @property
    def rows(self) -> int:
        return self.counts.attempted

    @property
    def mostly_failed(self) -> bool:
        return self.counts.failed * 2 > self.rows

    @property
    def went_well(self) -> bool:
        """Whether it saw the whole site, and most of its rows could be read."""
        return not (self.batch.run.problem or self.mostly_failed)

    def finding(self, rule: str, problem: str, remedy: str, field: str | None = None) -> "RunFinding":
        """A finding that began in this run."""
        return RunFinding(Finding(rule, problem, remedy, field, self.source), self)


@dataclass(frozen=True)
class RunFinding:
    """A finding, and the run in which it began."""

    finding: Finding
    run: PastRun
    explains: frozenset[str] = frozenset()
    """The fields whose other findings in that run follow from this one."""


def past_runs(known: list[IngestedBatch], *, with_imports: bool = False) -> list[PastRun]:
    """The runs that count, oldest first. Imports are left out by default: they follow no schedule and have no pages."""
    runs = []
    for entry in known:
        run = entry.batch.run
        if entry.standing == "counted" and (with_imports or run.origin != "import") and run.started_at and run.ended_at:
            runs.append(PastRun(entry.batch, run.started_at, run.ended_at, entry.outcome or Outcome()))
    return sorted(runs, key=lambda run: (run.started_at, run.id))


def since_last_accepted(runs: list[PastRun]) -> list[PastRun]:
    """The runs from the last accepted one on. The user has said that it is right, so it is the new baseline."""
    accepted = [number for number, run in enumerate(runs) if run.batch.accepted]
    return runs[max(accepted, default=0) :]


def recent(runs: list[PastRun]) -> list[PastRun]:
    """The runs that are recent enough for a one-off event in them to be a finding still."""
    return [run for run in runs if runs[-1].started_at - run.started_at <= VISIBLE_FOR]


def likely_cause(before: PastRun, after: PastRun) -> str:
    """A sentence that says whether the site or the extractor is behind a difference between two runs."""
    old, new = before.batch.version, after.batch.version
    if old == new:
        return "The extractor is the same, so the site changed."
    return f"That was the first run of extractor version {new} (after {old})."


@dataclass(frozen=True)
class Schedule:
    """How often a source runs."""

    usual_gap: timedelta | None
    """None until the runs span most of a day: a few trial runs are no schedule."""
    overdue_after: timedelta
    """How long after the last run the next one is overdue."""


def start_times(runs: list[PastRun]) -> list[datetime]:
    """The times at which the job behind the last run has run.

    For a history in git, those are the times of the imports and not of the commits, once there have been a few.
    """
    if runs[-1].batch.run.origin != "git":
        return [run.started_at for run in runs if run.batch.run.origin != "git"]
    imports = sorted({run.batch.run.imported_at for run in runs if run.batch.run.imported_at})
    if len({moment.date() for moment in imports}) < _DAYS_OF_A_SCHEDULE:
        return []
    return imports


def schedule_from(starts: list[datetime]) -> Schedule:
    """The schedule of runs that started at these times, which are sorted. There must be at least one."""
    if starts[-1] - starts[0] < _DAY * 0.75:
        return Schedule(None, _WEEK + _DAY)
    gaps = sorted(later - earlier for earlier, later in pairwise(starts[-_RECENT_GAPS - 1 :]))
    usual = gaps[(len(gaps) - 1) // 2]
    if len(gaps) < 3:
        usual = min(usual, _LONGEST_GUESS)
    slack = max(usual / 2, _HOUR)
    pause = max(usual, *_pauses_before(starts, slack), _first_weekend(starts))
    return Schedule(usual, pause + max(slack, pause / 8))


def _pauses_before(starts: list[datetime], slack: timedelta) -> list[timedelta]:
    """The pauses that followed this time of day yesterday and in the last three weeks, such as nights and weekends."""
    pauses = []
    for ago in (_DAY, _WEEK, 2 * _WEEK, 3 * _WEEK):
        then = starts[-1] - ago
        following = bisect_right(starts, then + slack / 2)
        if 0 < following < len(starts) and starts[following] - starts[following - 1] <= min(ago, _WEEK) + slack:
            pauses.append(starts[following] - then)
    return pauses


def _first_weekend(starts: list[datetime]) -> timedelta:
    """The pause to allow after a Friday's run, if the source has never run at a weekend."""
    weekdays_only = all(start.weekday() <= FRIDAY for start in starts)
    return 3 * _DAY if weekdays_only and starts[-1].weekday() == FRIDAY else timedelta(0)
