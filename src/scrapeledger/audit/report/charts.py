"""The geometry of the report's charts. A plot is 100 by 100, and the page stretches it."""

from dataclasses import dataclass
from itertools import groupby, pairwise

from scrapeledger.audit.stats import PeriodStats, RateSeries
from scrapeledger.store.read.item import TimedValue

_Point = tuple[float, float | None]
"""From the left and from the top. No height is a gap."""

_MARGIN = 10
"""Keeps a line at its highest or lowest clear of the plot's edge."""


@dataclass(frozen=True)
class Plot:
    """The SVG paths of one chart, and where on it each new extractor version begins."""

    line: str
    area: str
    deploys: list[float]
    others: tuple[str, ...] = ()
    """Further lines, on the same scale."""


def step_plots(histories: list[list[TimedValue]]) -> Plot:
    """A chart of one or more numbers over time. Each value holds until the next."""
    values = [value for history in histories for _, value in history if value is not None]
    low, high = min(values), max(values)
    times = [moment.timestamp() for history in histories for moment, _ in history]
    start, end = min(times), max(times)
    plots = []
    for history in histories:
        points: list[_Point] = []
        for (moment, value), (until, _) in pairwise(history):
            height = None if value is None else _height(_share(float(value), float(low), float(high)))
            points += [(100 * _share(each.timestamp(), start, end), height) for each in (moment, until)]
        plots.append(_plot(points, []))
    first, *others = plots
    return Plot(first.line, "", [], tuple(each.line for each in others)) if others else first


def rate_plot(days: list[PeriodStats], rate: RateSeries) -> Plot:
    """A rate by day. Always from 0% to 100%, so that a wobble does not look like a collapse."""
    first, last = days[0].first_day.toordinal(), days[-1].first_day.toordinal()
    across = [100 * _share(day.first_day.toordinal(), first, last) for day in days]
    heights = [None if value is None else _height(value) for value in rate.values]
    deployed = deploys(days)
    marks = [x for x, day in zip(across, days, strict=True) if day in deployed]
    return _plot(list(zip(across, heights, strict=True)), marks)


def deploys(days: list[PeriodStats]) -> list[PeriodStats]:
    """The days on which a new extractor version was first used."""
    return [day for before, day in pairwise(days) if day.is_deploy_after(before)]


def _share(value: float, low: float, high: float) -> float:
    return (value - low) / (high - low) if high > low else 0.5


def _height(share: float) -> float:
    return 100 - _MARGIN - share * (100 - 2 * _MARGIN)


def _plot(points: list[_Point], marks: list[float]) -> Plot:
    line = area = ""
    for is_gap, members in groupby(points, key=lambda point: point[1] is None):
        if not is_gap:
            unbroken = list(members)
            path = "M" + "L".join(f"{x:.1f} {y:.1f}" for x, y in unbroken)
            line += f"{path}h0"  # With round caps, this makes a lone point a dot.
            area += f"{path}V100H{unbroken[0][0]:.1f}Z"
    return Plot(line, area, [round(mark, 1) for mark in marks])
