"""Fill rates, true rates, branch shares and the share of failures that have stepped in the recent runs.

A step must leave the baseline by a fixed margin, by a multiple of its range, so that a rate which always moves stays
quiet, and by several standard errors, so that a few items of a small source do. Only a bounded number of runs is read,
so the cost does not grow with history.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import sqrt
from statistics import median
from typing import NamedTuple

from scrapeledger.audit.health.runs import Onset, PastRun, deploy_between, recent, since_last_accepted
from scrapeledger.audit.tallies import RowCounts, add_up, tallies_by_day
from scrapeledger.batch.files import accept_command
from scrapeledger.batch.info import Batch
from scrapeledger.results import Finding
from scrapeledger.showing import show_time
from scrapeledger.sql import Connection
from scrapeledger.workspace.layout import Layout

_BASELINE_RUNS = 14
_TRUSTED_BASELINE_RUNS = 7
SMALLEST_STEP = 0.10
_SMALLEST_EARLY_STEP = 0.25
"""While the baseline is too short to show how much the rate moves by itself."""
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
"""`mend` names a branch for a day, from which on it is meant to take over."""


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
class Step:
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
            return f"The share of {self.field} that the branch {self.branch!r} reads"
        return f"The {self.rule} of {self.field or 'rows'}"


def find_steps(db: Connection, workspace: Layout, runs: list[PastRun]) -> Iterator[Onset]:
    """A finding for each rate that has stepped in these runs, which fill one table."""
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
        step = find_step([sample for _, sample in points], earliest)
        if step and points[-1][0] is chosen[-1] and _matters(metric, step):
            before, after = points[step.at - 1][0], points[step.at][0]
            if not _is_a_sale(metric, before, after):
                yield Onset(_finding(metric, step, before, after), after)


def find_step(samples: Sequence[Sample], earliest: int) -> Step | None:
    """The first sample, from `earliest` on, since which the rate has stayed clear of where it was."""
    for at in range(max(earliest, 1), len(samples)):
        baseline = samples[max(at - _BASELINE_RUNS, 0) : at]
        at_deploy = samples[at].version != baseline[-1].version
        last, *later = (_side(baseline, sample, at_deploy=at_deploy) for sample in samples[at - 1 :])
        # If the baseline's last run was on that side too, the step is older.
        if set(later) in ({1}, {-1}) and last != later[0]:
            return Step(at, median(sample.rate for sample in baseline), samples[-1].rate)
    return None


def _side(baseline: Sequence[Sample], sample: Sample, *, at_deploy: bool) -> int:
    """1 if the sample is clearly above the baseline's range, -1 if clearly below, else 0."""
    rates = sorted(earlier.rate for earlier in baseline)
    trusted = len(rates) >= _TRUSTED_BASELINE_RUNS
    # One bad day must not blind the test for a fortnight.
    low, high = (rates[1], rates[-2]) if trusted else (rates[0], rates[-1])
    steady = len(rates) >= 3 and low == high
    edge = min(max(sample.rate, low), high)
    margin = max(
        SMALLEST_STEP if trusted or steady or at_deploy else _SMALLEST_EARLY_STEP,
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
    """The newest runs, and one a day before them. A crawl that broke off is no fair sample of its site."""
    whole = [run for run in runs if run.went_well]
    last_of_day = {run.started_at.date(): run for run in whole[:-_NEWEST_RUNS]}
    chosen = [*list(last_of_day.values())[-_EARLIER_DAYS:], *whole[-_NEWEST_RUNS:]]
    return [run for run in chosen if run.batch.is_sound()]


def _measure(run: PastRun, tally: RowCounts, branches: list[tuple[str, str]]) -> Iterator[tuple[_Metric, int, int]]:
    yield _Metric(FAILURE_RATE), run.batch.info.counts.failed, run.rows
    for field, part in tally.fields.items():
        yield _Metric(FILL_RATE, field), part.filled, part.rows
        if run.batch.info.schema.fields[field].type == "boolean":
            yield _Metric(TRUE_RATE, field), part.true, part.filled
    for field, branch in branches:
        if field in tally.fields and _has_branch(run.batch, field, branch):
            counts = tally.fields[field].branches
            yield _Metric(_BRANCH_SHARE, field, branch), counts.get(branch, 0), sum(counts.values())


def _has_branch(batch: Batch, field: str, branch: str) -> bool:
    """A rule that was only just added or renamed has no past to differ from."""
    rules = batch.info.extractor.extract.get("fields", {}).get(field)
    if not rules:
        return not branch.isdigit()  # The product reader and Python extractors name their branches.
    return branch in {rule.get("name") or str(number) for number, rule in enumerate(rules)}


def _matters(metric: _Metric, step: Step) -> bool:
    """One branch's loss is another's gain, fewer failures are good news, and so is a field's first value."""
    if step.before == 0 and _MENDED.match(metric.branch or ""):
        return False
    if metric.rule in (_BRANCH_SHARE, FAILURE_RATE):
        return step.now > step.before
    return metric.rule == TRUE_RATE or step.before > 0


def _is_a_sale(metric: _Metric, before: PastRun, after: PastRun) -> bool:
    """List prices come and go with a sale. Unlike with a broken rule, a change of price is logged beside each."""
    if (metric.rule, metric.field) != (FILL_RATE, _LIST_PRICE) or before.batch.version != after.batch.version:
        return False
    had, has = (run.batch.info.counts.filled[_LIST_PRICE] for run in (before, after))
    return after.outcome.changes >= 1.5 * abs(has - had)


def _finding(metric: _Metric, step: Step, before: PastRun, after: PastRun) -> Finding:
    source = after.batch.info.source
    old, new = before.batch.version, after.batch.version
    look = f"stats {source} --field {metric.field}" if metric.field else f"stats {source}"
    check = f"try {source}" if old == new else f"compare-versions {source} {old} {new}"
    return Finding(
        metric.rule,
        f"{metric} went from {step.before:.0%} to {step.now:.0%}, "
        f"starting {show_time(after.started_at)}, {deploy_between(before, after)}.",
        f"See `scrape-cli {look}` and `scrape-cli {check}`, then mend the extractor and reparse. "
        f"If the step is right, run {accept_command(source)}.",
        metric.field,
        source,
    )
