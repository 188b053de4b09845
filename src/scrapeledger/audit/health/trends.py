"""The checks for a sudden and lasting change in a source's recent runs: in a rate, or in the number of rows.

The rates are how often a field is filled, is true or comes from one rule, and how often a row fails. A rate must leave
its baseline by a fixed margin, by a multiple of its usual range and by several standard errors. So neither a rate that
always moves nor a few items of a small source cause a warning. The number of runs that are read is bounded, so the cost
does not grow with history.
"""

import re
from calendar import SATURDAY
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import timedelta
from itertools import pairwise
from math import sqrt
from statistics import median, median_low
from typing import NamedTuple

from scrapeledger.audit.health.runs import PastRun, RunFinding, likely_cause, recent, since_last_accepted
from scrapeledger.audit.tallies import RowCounts, add_up, tallies_by_day
from scrapeledger.batch.files import accept_command
from scrapeledger.batch.info import Batch
from scrapeledger.showing import show_time
from scrapeledger.sql import Connection
from scrapeledger.store.plan import GUARD_MINIMUM
from scrapeledger.workspace.layout import Layout

_BASELINE_RUNS = 14
_TRUSTED_BASELINE_RUNS = 7
_SMALLEST_CHANGE = 0.10
_SMALLEST_EARLY_CHANGE = 0.25
"""The margin while the baseline is too short to show how much the rate moves by itself."""
_STANDARD_ERRORS = 3.5
_RANGE_WIDTHS = 2
_NEWEST_RUNS = 8
_EARLIER_DAYS = 21

FILL_RATE = "fill rate"
TRUE_RATE = "true rate"
_BRANCH_SHARE = "branch share"
FAILURE_RATE = "failure rate"
_LIST_PRICE = "list_price_cents"
_MENDED = re.compile(r"\d{4}-\d\d-\d\d")
"""`mend` names each rule that it adds after a day. Such a rule is meant to take over, so that is no warning."""

FALL_IN_ROWS = "fall in rows"

_SHARE_LEFT = 0.7
_WEEK = timedelta(weeks=1)
_BASELINE_TIME = timedelta(days=15)
_FEWEST_INCOMPLETE_RUNS = 3
"""Archives that need not cover the whole source must first show that they have a usual size."""
_FEED_TURNOVER = 0.2
"""With this share of new items in each run, a source is a feed of recent items and not a catalogue."""


@dataclass(frozen=True)
class Sample:
    """A rate in one run."""

    hits: int
    total: int
    version: str

    @property
    def rate(self) -> float:
        return self.hits / self.total


@dataclass(frozen=True)
class RateChange:
    """A rate's move to another level."""

    at: int
    """The first sample on the new level."""
    before: float
    now: float


class _Metric(NamedTuple):
    """Which rate is meant."""

    rule: str
    field: str | None = None
    branch: str | None = None

    def __str__(self) -> str:
        if self.rule == _BRANCH_SHARE:
            return f"The share of {self.field} values that come from the rule {self.branch!r}"
        if self.rule == FAILURE_RATE:
            return "The share of rows that could not be read"
        return f"The share of items in which {self.field} {'is true' if self.rule == TRUE_RATE else 'has a value'}"


def find_rate_changes(db: Connection, workspace: Layout, runs: list[PastRun]) -> Iterator[RunFinding]:
    """A finding for each rate that has suddenly changed in these runs, which all fill one table."""
    chosen = _representative(since_last_accepted(runs))
    tallies = [add_up(by_day.values()) for _, by_day in tallies_by_day(db, workspace, (run.batch for run in chosen))]
    branches = {(field, name) for tally in tallies for field, part in tally.fields.items() for name in part.branches}
    series: dict[_Metric, list[tuple[PastRun, Sample]]] = defaultdict(list)
    for run, tally in zip(chosen, tallies, strict=True):
        for metric, hits, total in _measure(run, tally, sorted(branches)):
            if total:
                series[metric].append((run, Sample(hits, total, run.batch.version)))
    visible_from = recent(runs)[0].started_at
    for metric, points in series.items():
        earliest = sum(run.started_at < visible_from for run, _ in points)
        change = find_rate_change([sample for _, sample in points], earliest)
        if change and points[-1][0] is chosen[-1] and _matters(metric, change):
            before, after = points[change.at - 1][0], points[change.at][0]
            if not _is_a_sale(metric, before, after):
                source, old, new = after.source, before.batch.version, after.batch.version
                look = f"stats {source} --field {metric.field}" if metric.field else f"stats {source}"
                check = f"try {source}" if old == new else f"compare-versions {source} {old} {new}"
                yield after.finding(
                    metric.rule,
                    f"{metric} went from {change.before:.0%} to {change.now:.0%} in the run of "
                    f"{show_time(after.started_at)}. {likely_cause(before, after)}",
                    f"See `scrape-cli {look}` and `scrape-cli {check}`. If a rule broke, correct it and reparse. "
                    f"If the new rate is right, run {accept_command(source)}.",
                    metric.field,
                )


def find_rate_change(samples: Sequence[Sample], earliest: int) -> RateChange | None:
    """The first sample, from `earliest` on, since which the rate has stayed clearly away from its baseline."""
    for at in range(max(earliest, 1), len(samples)):
        baseline = samples[max(at - _BASELINE_RUNS, 0) : at]
        is_new_version = samples[at].version != baseline[-1].version
        last, *later = (_side(baseline, sample, is_new_version=is_new_version) for sample in samples[at - 1 :])
        # If the baseline's last run was on that side too, the change is older.
        if set(later) in ({1}, {-1}) and last != later[0]:
            return RateChange(at, median(sample.rate for sample in baseline), samples[-1].rate)
    return None


def _side(baseline: Sequence[Sample], sample: Sample, *, is_new_version: bool) -> int:
    """1 if the sample is clearly above the baseline's range, -1 if clearly below, else 0."""
    rates = sorted(earlier.rate for earlier in baseline)
    trusted = len(rates) >= _TRUSTED_BASELINE_RUNS
    # One bad day must not blind the test for a fortnight.
    low, high = (rates[1], rates[-2]) if trusted else (rates[0], rates[-1])
    steady = len(rates) >= 3 and low == high
    edge = min(max(sample.rate, low), high)
    margin = max(
        _SMALLEST_CHANGE if trusted or steady or is_new_version else _SMALLEST_EARLY_CHANGE,
        _RANGE_WIDTHS * (high - low),
        _STANDARD_ERRORS * _standard_error(edge, median(earlier.total for earlier in baseline), sample),
    )
    if sample.rate - high >= margin:
        return 1
    if low - sample.rate >= margin:
        return -1
    return 0


def _standard_error(rate: float, total: float, sample: Sample) -> float:
    """Of the difference of two proportions. The runs read the same items, so the baseline counts as one run."""
    pooled = (rate * total + sample.hits) / (total + sample.total)
    return sqrt(max(pooled * (1 - pooled), 0) * (1 / total + 1 / sample.total))


def _representative(runs: list[PastRun]) -> list[PastRun]:
    """The newest runs, and one for each day before them. A partial run is no fair sample, and is left out."""
    whole = [run for run in runs if run.went_well]
    last_of_day = {run.started_at.date(): run for run in whole[:-_NEWEST_RUNS]}
    chosen = [*list(last_of_day.values())[-_EARLIER_DAYS:], *whole[-_NEWEST_RUNS:]]
    return [run for run in chosen if run.batch.is_sound()]


def _measure(run: PastRun, tally: RowCounts, branches: list[tuple[str, str]]) -> Iterator[tuple[_Metric, int, int]]:
    yield _Metric(FAILURE_RATE), run.counts.failed, run.rows
    for field, part in tally.fields.items():
        yield _Metric(FILL_RATE, field), part.filled, part.rows
        if run.batch.info.schema.fields[field].type == "boolean":
            yield _Metric(TRUE_RATE, field), part.true, part.filled
    for field, branch in branches:
        if field in tally.fields and _has_branch(run.batch, field, branch):
            counts = tally.fields[field].branches
            yield _Metric(_BRANCH_SHARE, field, branch), counts.get(branch, 0), sum(counts.values())


def _has_branch(batch: Batch, field: str, branch: str) -> bool:
    """Whether the batch's extractor had this rule. One that was just added or renamed has no baseline."""
    rules = batch.info.extractor.extract.get("fields", {}).get(field)
    if not rules:
        return not branch.isdigit()  # The product reader and Python extractors name their branches.
    return branch in {rule.get("name") or str(number) for number, rule in enumerate(rules)}


def _matters(metric: _Metric, change: RateChange) -> bool:
    """Whether a change needs a warning. Fewer failures and a field's first values do not.

    Nor does a rule that is used less, since another is then used more, and that is reported.
    """
    if change.before == 0 and _MENDED.match(metric.branch or ""):
        return False
    if metric.rule in (_BRANCH_SHARE, FAILURE_RATE):
        return change.now > change.before
    return metric.rule == TRUE_RATE or change.before > 0


def _is_a_sale(metric: _Metric, before: PastRun, after: PastRun) -> bool:
    """Whether list prices came or went with a sale. Unlike with a broken rule, the prices then change too."""
    if (metric.rule, metric.field) != (FILL_RATE, _LIST_PRICE) or before.batch.version != after.batch.version:
        return False
    had, has = (run.counts.filled[_LIST_PRICE] for run in (before, after))
    return after.outcome.changes >= 1.5 * abs(has - had)


def find_fall_in_rows(runs: list[PastRun]) -> Iterator[RunFinding]:
    """A finding for the newest sharp fall in the number of rows, if it has lasted until the last run.

    A run is compared with the run before it and with the recent low. The run of a week before always counts, so a
    source that is smaller at weekends causes no warning.
    """
    runs = _comparable(since_last_accepted(runs))
    if not runs or runs[-1].batch.info.delist_after_days == "never":
        return
    most_since = 0
    for at in reversed(range(max(len(runs) - len(recent(runs)), 1), len(runs))):
        run, before = runs[at], runs[at - 1]
        most_since = max(most_since, _size(run))
        if _size(run) > _SHARE_LEFT * _size(before):
            continue
        baseline = [each for each in runs[:at] if run.started_at - each.started_at <= _BASELINE_TIME]
        if len(baseline) < _TRUSTED_BASELINE_RUNS:
            baseline = runs[:at][-_TRUSTED_BASELINE_RUNS:]
        if _can_judge(baseline, run) and _is_far_below(most_since, baseline, run):
            showing_it = runs[at:]
            if _may_rest_at_weekends(baseline):
                showing_it = [each for each in showing_it if not _is_at_weekend(each)]
            if showing_it:
                yield showing_it[0].finding(
                    FALL_IN_ROWS,
                    f"The rows fell from {_size(before):,} to {_size(run):,} in the run of "
                    f"{show_time(run.started_at)}. {likely_cause(before, run)}",
                    f"See `scrape-cli stats {run.source}`, and check that the run still covers the whole site. "
                    f"If the items are really gone, run {accept_command(run.source)}.",
                )
                return


def find_feed_overflow(runs: list[PastRun]) -> Iterator[RunFinding]:
    """A finding if every entry of a feed was new, where the run before still had some that were known."""
    runs = since_last_accepted(runs)
    if len(runs) < 3 or runs[-1].batch.info.delist_after_days != "never":
        return
    before, last = runs[-2:]
    is_all_new = last.outcome.new_items == last.counts.items >= GUARD_MINIMUM
    if is_all_new and before.outcome.new_items < before.counts.items and before.batch.version == last.batch.version:
        yield last.finding(
            "feed overflow",
            f"All {last.counts.items:,} items in the run of {show_time(last.started_at)} were new, so others may have "
            "come and gone since the run before.",
            "Run this source more often, or use a list that has further pages.",
        )


def _size(run: PastRun) -> int:
    """The run's rows. Failed ones count, since their items are still on the site and other checks report them."""
    return run.counts.items + run.counts.failed


def _comparable(runs: list[PastRun]) -> list[PastRun]:
    """The runs that did not break off, since the user last changed which pages are wanted."""
    whole = [run for run in runs if not (run.batch.run.problem or run.batch.run.damaged or run.mostly_failed)]
    scopes = [(number, run.batch.run.scope) for number, run in enumerate(whole) if run.batch.run.scope]
    others = [number for number, scope in scopes if scope != scopes[-1][1]]
    return whole[max(others, default=-1) + 1 :]


def _can_judge(baseline: list[PastRun], run: PastRun) -> bool:
    if not run.batch.run.complete and len(baseline) < _FEWEST_INCOMPLETE_RUNS:
        return False
    # A feed must have shown a whole week, with its weekend.
    turnover = median(each.outcome.new_items / (_size(each) or 1) for each in [*baseline[1:], run])
    return turnover < _FEED_TURNOVER or run.started_at - baseline[0].started_at >= _WEEK - timedelta(hours=12)


def _may_rest_at_weekends(baseline: list[PastRun]) -> bool:
    """Whether the source's size varies and it has not yet run at a weekend. Then only a weekday can show a fall."""
    is_lively = any(run.outcome.new_items for run in baseline[1:]) or len(set(map(_size, baseline))) > 1
    return is_lively and not any(map(_is_at_weekend, baseline))


def _is_at_weekend(run: PastRun) -> bool:
    return run.started_at.weekday() >= SATURDAY


def _is_far_below(size: int, baseline: list[PastRun], run: PastRun) -> bool:
    sizes = sorted(map(_size, baseline))
    if len(sizes) >= _TRUSTED_BASELINE_RUNS:
        sizes = sizes[1:-1]  # One odd day must not blind the rule for a fortnight.
    week_before = min(baseline, key=lambda each: abs(run.started_at - _WEEK - each.started_at))
    low = min(sizes[0], _size(week_before))
    moves = [abs(_size(later) - _size(earlier)) for earlier, later in pairwise(baseline)]
    swing = 2 * median_low(moves or [0])
    return size <= _SHARE_LEFT * low and low - size >= max(GUARD_MINIMUM, swing)
