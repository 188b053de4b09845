"""When a source's next run is overdue, judged by its own past."""

from bisect import bisect_right
from calendar import FRIDAY
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import pairwise

HOUR, DAY, WEEK = timedelta(hours=1), timedelta(days=1), timedelta(weeks=1)
RECENT_GAPS = 20
LONGEST_GUESS = timedelta(days=31)
"""One or two longer gaps are more likely outages than a schedule."""


@dataclass(frozen=True)
class Rhythm:
    usual_gap: timedelta | None
    """None until the runs span most of a day: a few trial runs are no schedule."""
    longest_silence: timedelta
    """How long after the last run the next one is overdue."""


def rhythm_of(starts: list[datetime]) -> Rhythm:
    """`starts` is sorted, and not empty."""
    if starts[-1] - starts[0] < DAY * 0.75:
        return Rhythm(None, WEEK + DAY)
    gaps = sorted(later - earlier for earlier, later in pairwise(starts[-RECENT_GAPS - 1 :]))
    usual = gaps[(len(gaps) - 1) // 2]
    if len(gaps) < 3:
        usual = min(usual, LONGEST_GUESS)
    slack = max(usual / 2, HOUR)
    pause = max(usual, *_pauses_before(starts, slack), _first_weekend(starts))
    return Rhythm(usual, pause + max(slack, pause / 8))


def _pauses_before(starts: list[datetime], slack: timedelta) -> list[timedelta]:
    """How long it was to the next run at this time yesterday and in the last three weeks: nights and weekends."""
    pauses = []
    for ago in (DAY, WEEK, 2 * WEEK, 3 * WEEK):
        then = starts[-1] - ago
        following = bisect_right(starts, then + slack / 2)
        if 0 < following < len(starts) and starts[following] - starts[following - 1] <= min(ago, WEEK) + slack:
            pauses.append(starts[following] - then)
    return pauses


def _first_weekend(starts: list[datetime]) -> timedelta:
    """A source that has never run at a weekend is not expected to."""
    weekdays_only = all(start.weekday() <= FRIDAY for start in starts)
    return 3 * DAY if weekdays_only and starts[-1].weekday() == FRIDAY else timedelta(0)
