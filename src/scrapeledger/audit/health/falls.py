"""The rule on a sharp fall in the number of a source's rows.

A run is measured against both the run before and the recent low. That of a week before always counts, which covers
weekends.
"""

from calendar import SATURDAY
from collections.abc import Iterator
from datetime import timedelta
from itertools import pairwise
from statistics import median, median_low

from scrapeledger.audit.health.runs import Onset, PastRun, deploy_between, recent, since_last_accepted
from scrapeledger.batch.files import accept_command
from scrapeledger.results import Finding
from scrapeledger.showing import show_time
from scrapeledger.store.read.timelines import GUARD_MINIMUM

FALL = "fall in rows"

_SHARE_LEFT = 0.7
_WEEK = timedelta(weeks=1)
_BASELINE = timedelta(days=15)
_TRUSTED_RUNS = 7
_FEWEST_PIECEMEAL_RUNS = 3
"""Archives that need not cover the source must first show that they are of one size."""
_FEED_TURNOVER = 0.2
"""With this share of new items in a run, a source lists the news and not a catalogue."""


def find_fall(runs: list[PastRun]) -> Iterator[Onset]:
    """The newest fall in the recent runs that has lasted until the last of them."""
    runs = _comparable(since_last_accepted(runs))
    if not runs or runs[-1].batch.info.delist_after_days == "never":
        return
    most_since = 0
    for at in reversed(range(max(len(runs) - len(recent(runs)), 1), len(runs))):
        run, before = runs[at], runs[at - 1]
        most_since = max(most_since, _size(run))
        if _size(run) > _SHARE_LEFT * _size(before):
            continue
        baseline = [each for each in runs[:at] if run.started_at - each.started_at <= _BASELINE]
        if len(baseline) < _TRUSTED_RUNS:
            baseline = runs[:at][-_TRUSTED_RUNS:]
        if _can_judge(baseline, run) and _is_far_below(most_since, baseline, run):
            telling = runs[at:]
            if _may_rest_at_weekends(baseline):
                telling = [each for each in telling if not _is_at_weekend(each)]
            if telling:
                yield Onset(_finding(before, run), telling[0])
                return


def _size(run: PastRun) -> int:
    """A row that failed is still there, and has rules of its own."""
    return run.batch.info.counts.items + run.batch.info.counts.failed


def _comparable(runs: list[PastRun]) -> list[PastRun]:
    """The runs that did not break off, since the user last changed which pages are wanted."""
    whole = [run for run in runs if not (run.batch.run.problem or run.batch.run.damaged or run.mostly_failed)]
    scopes = [(number, run.batch.run.scope) for number, run in enumerate(whole) if run.batch.run.scope]
    others = [number for number, scope in scopes if scope != scopes[-1][1]]
    return whole[max(others, default=-1) + 1 :]


def _can_judge(baseline: list[PastRun], run: PastRun) -> bool:
    if not run.batch.run.complete and len(baseline) < _FEWEST_PIECEMEAL_RUNS:
        return False
    # A feed must have shown a whole week, with its weekend.
    turnover = median(each.new_items / (_size(each) or 1) for each in [*baseline[1:], run])
    return turnover < _FEED_TURNOVER or run.started_at - baseline[0].started_at >= _WEEK - timedelta(hours=12)


def _may_rest_at_weekends(baseline: list[PastRun]) -> bool:
    """Whether its items come and go, and no weekend has shown its size. Then only a weekday can show a fall."""
    is_lively = any(run.new_items for run in baseline[1:]) or len(set(map(_size, baseline))) > 1
    return is_lively and not any(map(_is_at_weekend, baseline))


def _is_at_weekend(run: PastRun) -> bool:
    return run.started_at.weekday() >= SATURDAY


def _is_far_below(size: int, baseline: list[PastRun], run: PastRun) -> bool:
    sizes = sorted(map(_size, baseline))
    if len(sizes) >= _TRUSTED_RUNS:
        sizes = sizes[1:-1]  # One odd day must not blind the rule for a fortnight.
    week_before = min(baseline, key=lambda each: abs(run.started_at - _WEEK - each.started_at))
    low = min(sizes[0], _size(week_before))
    moves = [abs(_size(later) - _size(earlier)) for earlier, later in pairwise(baseline)]
    swing = 2 * median_low(moves or [0])
    return size <= _SHARE_LEFT * low and low - size >= max(GUARD_MINIMUM, swing)


def _finding(before: PastRun, run: PastRun) -> Finding:
    source = run.batch.info.source
    return Finding(
        FALL,
        f"The rows fell from {_size(before):,} to {_size(run):,} "
        f"in the run of {show_time(run.started_at)}, {deploy_between(before, run)}.",
        f"See `scrape-cli stats {source}`, and check that the run still covers the whole site. "
        f"If the items are really gone, run {accept_command(source)}.",
        source=source,
    )
