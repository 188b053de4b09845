"""Telling a step in a rate from the noise of a small or lively source."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import sqrt
from statistics import median

BASELINE_RUNS = 14
TRUSTED_BASELINE_RUNS = 7
SMALLEST_STEP = 0.10
SMALLEST_EARLY_STEP = 0.25
"""While the baseline is too short to show how much the rate moves by itself."""
STANDARD_ERRORS = 3.5
RANGE_WIDTHS = 2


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
    at: int
    """The first sample on the new level."""
    before: float
    now: float


def find_step(samples: Sequence[Sample], earliest: int) -> Step | None:
    """The first sample, from `earliest` on, since which the rate has stayed clear of where it was."""
    for at in range(max(earliest, 1), len(samples)):
        baseline = samples[max(at - BASELINE_RUNS, 0) : at]
        at_deploy = samples[at].version != baseline[-1].version
        last, *later = (_side(baseline, sample, at_deploy=at_deploy) for sample in samples[at - 1 :])
        # If the baseline's last run was on that side too, the step is older.
        if set(later) in ({1}, {-1}) and last != later[0]:
            return Step(at, median(sample.rate for sample in baseline), samples[-1].rate)
    return None


def _side(baseline: Sequence[Sample], sample: Sample, *, at_deploy: bool) -> int:
    """1 if the sample is clearly above the baseline's range, -1 if clearly below, else 0."""
    rates = sorted(earlier.rate for earlier in baseline)
    trusted = len(rates) >= TRUSTED_BASELINE_RUNS
    # One bad day must not blind the test for a fortnight.
    low, high = (rates[1], rates[-2]) if trusted else (rates[0], rates[-1])
    steady = len(rates) >= 3 and low == high
    edge = min(max(sample.rate, low), high)
    margin = max(
        SMALLEST_STEP if trusted or steady or at_deploy else SMALLEST_EARLY_STEP,
        RANGE_WIDTHS * (high - low),
        STANDARD_ERRORS * _standard_error(edge, median(earlier.total for earlier in baseline), sample),
    )
    return (sample.rate - high >= margin) - (low - sample.rate >= margin)


def _standard_error(rate: float, total: float, sample: Sample) -> float:
    """Of the difference of two proportions. The runs read the same items, so the baseline counts as one run."""
    pooled = (rate * total + sample.hits) / (total + sample.total)
    return sqrt(max(pooled * (1 - pooled), 0) * (1 / total + 1 / sample.total))
