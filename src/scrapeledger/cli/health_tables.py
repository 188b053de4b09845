"""`stats` and `status` as people read them."""

import sys
from datetime import datetime, timedelta
from itertools import pairwise
from typing import NamedTuple

from scrapeledger.audit.health.status import SourceStatus
from scrapeledger.audit.health.steps import SMALLEST_STEP
from scrapeledger.audit.stats import By, Group, Rate, filled_fields, rates_of
from scrapeledger.cli.tables import print_table
from scrapeledger.showing import printable, show_rate, show_span, show_value

_MEASURES_WIDTH = 80
"""More columns than fit in this go on in another table."""


class _Column(NamedTuple):
    heading: str
    cells: list[str]

    @property
    def width(self) -> int:
        return max(map(len, [self.heading, *self.cells])) + 2


def print_status(statuses: list[SourceStatus], now: datetime) -> None:
    headings = ["source", "last run", "every", "rows", "failed", "listed", "version", "repairable since", "status"]
    print_table(headings, (_status_line(found, now) for found in statuses))
    sys.stdout.flush()  # The findings follow on standard error.


def _status_line(found: SourceStatus, now: datetime) -> list[str]:
    counts = found.last_run_items, found.last_run_failed, found.listed
    rules = ", ".join(dict.fromkeys(finding.rule for finding in found.findings))
    return [
        found.source,
        f"{show_span(now - found.last_run_at)} ago" if found.last_run_at else "-",
        show_span(timedelta(seconds=found.usual_gap_seconds)) if found.usual_gap_seconds else "-",
        *("-" if number is None else f"{number:,}" for number in counts),
        found.extractor_version or "-",
        f"{found.repairable_since:%Y-%m-%d} ({show_span(now - found.repairable_since)})"
        if found.repairable_since
        else "-",
        f"LOOK: {rules}" if rules else "retired" if found.retired else "ok",
    ]


def print_stats(groups: list[Group], by: By, *, in_full: bool) -> None:
    """Unless `in_full`, a measure that never moves gets no column, so that those which do stand out."""
    tables = list(dict.fromkeys(group.schema.table for group in groups))
    for table in tables:
        if len(tables) > 1:
            print(f"\nTable {table}")
        _print_groups([group for group in groups if group.schema.table == table], by, in_full=in_full)


def _print_groups(groups: list[Group], by: By, *, in_full: bool) -> None:
    fields = (
        list(dict.fromkeys(name for group in groups for name in group.fields)) if in_full else filled_fields(groups)
    )
    measures = [column for field in fields for column in _measures(groups, field)]
    shown = [column for column in measures if in_full or len(set(column.cells)) > 1]
    labels = _labels(groups, by)
    counts = [_Column("rows", [f"{group.rows:,}" for group in groups])]
    if any(group.failed for group in groups):
        counts.append(_Column("failed", [f"{group.failed:,}" for group in groups]))
    for number, columns in enumerate(_side_by_side([*counts, *shown])):
        print("\n" * bool(number), end="")
        headings, cells = zip(*labels, *columns, strict=True)
        print_table(headings, zip(*cells, strict=True))
    if steady := [[column.heading, column.cells[0]] for column in measures if column not in shown]:
        print()
        print_table(["throughout", ""], steady)
    steps = [step for field in fields for rate in rates_of(groups, field) for step in _steps(groups, rate, by)]
    if steps:
        print(f"\nSteps of {SMALLEST_STEP * 100:.0f} points or more")
        print(*(f"  {printable(line)}" for _, line in sorted(steps, key=lambda step: step[0])), sep="\n")


def _labels(groups: list[Group], by: By) -> list[_Column]:
    if by == "version":
        commits = [_Column("commit", [group.git_commit or "-" for group in groups])]
        return [
            _Column("version", [group.key for group in groups]),
            *(commits if any(group.git_commit for group in groups) else ()),
            _Column("from", [str(group.days[0]) for group in groups]),
            _Column("to", [str(group.days[-1]) for group in groups]),
        ]
    marks = ["", *(" (deploy)" * after.is_deploy_after(before) for before, after in pairwise(groups))]
    versions = [", ".join(group.versions) + mark for group, mark in zip(groups, marks, strict=True)]
    return [_Column("day", [group.key for group in groups]), _Column("version", versions)]


def _measures(groups: list[Group], field: str) -> list[_Column]:
    columns = [
        _Column(f"{field} {rate.measure}", list(map(show_rate, rate.values))) for rate in rates_of(groups, field)
    ]
    medians = [_median(group, field) for group in groups]
    if set(medians) != {"-"}:
        columns.insert(1, _Column(f"{field} median", medians))
    return columns


def _median(group: Group, field: str) -> str:
    found = group.fields.get(field)
    if found is None or found.median is None:
        return "-"
    is_money = group.schema.fields[field].type == "money"
    return show_value(group.schema, field, round(found.median) if is_money else found.median, found.currency)


def _side_by_side(columns: list[_Column]) -> list[list[_Column]]:
    tables: list[list[_Column]] = [[]]
    for column in columns:
        if tables[-1] and sum(each.width for each in (*tables[-1], column)) > _MEASURES_WIDTH:
            tables.append([])
        tables[-1].append(column)
    return tables


def _steps(groups: list[Group], rate: Rate, by: By) -> list[tuple[int, str]]:
    steps = []
    for number, (old, new) in enumerate(pairwise(rate.values), 1):
        if old is not None and new is not None and round(abs(new - old), 6) >= SMALLEST_STEP:
            # A version deployed late in a day shows in full only on the next.
            deployed = len({version for group in groups[number - 1 : number + 1] for version in group.versions}) > 1
            cause = "" if by == "version" else ", at a deploy" if deployed else ", with no deploy"
            move = f"{rate.field} {rate.measure}: {show_rate(old)} to {show_rate(new)}"
            steps.append((number, f"{groups[number].key}  {move}{cause}"))
    return steps
