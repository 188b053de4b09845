"""A chart of a number over time, drawn in text."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from datetime import datetime, timedelta
from decimal import Decimal
from itertools import pairwise

Number = Decimal | int
HEIGHT = 13
_UP, _DOWN, _LEFT, _RIGHT = 1, 2, 4, 8
_STROKES = " │││─╯╮┤─╰╭├─┴┬┼"
"""For each combination of the four directions."""


def step_chart(
    steps: Sequence[tuple[datetime, Number | None]], label: Callable[[Number], str], width: int
) -> list[str]:
    """The lines of the chart. The axis names only real values, and even the shortest spike is drawn."""
    values = [value for _, value in steps if value is not None]
    low, high = min(values), max(values)
    start, end = steps[0][0], steps[-1][0]

    def row_of(value: Number) -> int:
        return round((HEIGHT - 1) * (high - value) / (high - low)) if high > low else 0

    labels = {row_of(value): label(value) for value in (*values, low, high)}
    margin = max(map(len, labels.values()))
    columns = max(width - margin - 2, 24)
    # The last value needs a little room to be seen.
    points = [
        (round((columns - 3) * ((moment - start) / (end - start))), None if value is None else row_of(value))
        for moment, value in steps
    ]
    grid = _draw([*points, (columns - 1, points[-1][1])])
    lines = [
        f"{labels.get(row, ''):>{margin}} {'┤' if row in labels else '│'}"
        + "".join(_STROKES[grid[column, row]] for column in range(columns)).rstrip()
        for row in range(row_of(low) + 1)
    ]
    pattern = "%Y-%m-%d" if end - start >= timedelta(days=2) else "%m-%d %H:%M"
    dates = start.strftime(pattern).ljust(columns - len(end.strftime(pattern))) + end.strftime(pattern)
    return [*lines, f"{'':{margin}} └{'─' * columns}", f"{'':{margin}}  {dates}"]


def _draw(points: list[tuple[int, int | None]]) -> defaultdict[tuple[int, int], int]:
    grid: defaultdict[tuple[int, int], int] = defaultdict(int)
    for (left, row), (right, next_row) in pairwise(points):
        if row is None:
            continue
        for column in range(left, right):
            grid[column, row] |= _RIGHT
            grid[column + 1, row] |= _LEFT
        grid[right, row] = grid[right, row] or _RIGHT * (next_row is None)
        if next_row is not None:
            for between in range(min(row, next_row), max(row, next_row)):
                grid[right, between] |= _DOWN
                grid[right, between + 1] |= _UP
    return grid
