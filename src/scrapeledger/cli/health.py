"""The commands that show how healthy the data is: `stats`, `status` and `report`."""

from __future__ import annotations

import json
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from typing import TYPE_CHECKING, Annotated, Literal, NamedTuple

import typer

from scrapeledger.cli.options import (
    AsJson,
    OnlyFields,
    OnlySources,
    OutputOption,
    Since,
    SourceName,
    SourceNames,
    Until,
    workspace_of,
)
from scrapeledger.cli.output import print_json, refuse_misnamed, text_destination
from scrapeledger.cli.tables import print_table
from scrapeledger.cli.terminal import terminal
from scrapeledger.errors import UsageError
from scrapeledger.showing import column_heading, counted, printable, show_rate, show_span, show_value

if TYPE_CHECKING:
    from scrapeledger.audit.health.status import SourceStatus
    from scrapeledger.audit.stats import By, PeriodStats, RateSeries, Stats

_MEASURES_WIDTH = 80
"""More columns than fit in this go on in another table."""
_LISTED_JUMP = 0.10
"""A rate that moves by this much from one line to the next is listed below the table."""


def stats(
    context: typer.Context,
    source: SourceName,
    by: Annotated[Literal["day", "version"], typer.Option("--by", help="What a line stands for.")] = "day",
    since: Since = None,
    until: Until = None,
    fields: OnlyFields = None,
    as_json: AsJson = False,
) -> None:
    """Show how each field's values behave, day by day.

    A jump on the first day of a new extractor version comes from your rules. Any other comes from the site.

    After a reparse, the new rows are shown.

    \b
    Examples:
      scrape-cli stats shop --since 14d
      scrape-cli stats shop --by version --field in_stock
    """
    periods = workspace_of(context).stats(source, by=by, since=since, until=until, field=fields or ())
    if not periods:
        terminal.note(f"{source} has no rows {'in that time' if since or until else 'yet'}.")
    if as_json:
        print_json([period.as_json() for period in periods])
    else:
        _print_stats(periods, by, in_full=bool(fields))


def status(
    context: typer.Context,
    sources: SourceNames = None,
    as_json: AsJson = False,
    prometheus: Annotated[
        bool, typer.Option("--prometheus", help="Print metrics for node_exporter's textfile collector, and exit 0.")
    ] = False,
) -> None:
    """Show each source's health; exit 3 if one needs a look.

    Each warning goes to standard error with its remedy. A healthy source has none.

    \b
    Examples:
      scrape-cli status
      scrape-cli -C /srv/prices status shop --json
    """
    if prometheus and as_json:
        raise UsageError("--prometheus and --json both want standard output. Choose one.")
    statuses = workspace_of(context).status(*sources or ())
    if prometheus:
        _print_metrics(statuses)
        return
    if as_json:
        print_json([{**asdict(status), "ok": status.ok} for status in statuses])
    elif statuses:
        _print_status(statuses, datetime.now(UTC))
    else:
        terminal.note("There are no sources yet. Start one with `scrape-cli init NAME URL`.")
    for finding in statuses.findings:
        terminal.found(finding)


def report(
    context: typer.Context,
    since: Since = None,
    until: Until = None,
    sources: OnlySources = None,
    output: OutputOption = None,
) -> None:
    """Write one HTML page of changes, charts and health.

    By default it covers the seven days up to the newest run.

    \b
    Examples:
      scrape-cli report --output week.html
      scrape-cli report --since 2026-11-01 --until 2026-11-30 --source shop --output november.html
    """
    if output is None:
        raise UsageError("Name the page to write, as in --output report.html.")
    refuse_misnamed(output, ".html", "the report is a web page")
    page = workspace_of(context).report(since=since, until=until, source=sources or ())
    with text_destination(output) as file:
        file.write(page)
    terminal.note(f"Wrote {output}")


def _print_status(statuses: list[SourceStatus], now: datetime) -> None:
    """A line for each source."""
    headings = ["source", "last run", "every", "rows", "failed", "listed", "version", "repairable since", "status"]
    print_table(headings, (_status_line(status, now) for status in statuses))
    sys.stdout.flush()  # The findings follow on standard error.


def _status_line(status: SourceStatus, now: datetime) -> list[str]:
    last_run = every = repairable = "-"
    if status.last_run_at:
        last_run = f"{show_span(now - status.last_run_at)} ago"
    if status.usual_gap_seconds:
        every = show_span(timedelta(seconds=status.usual_gap_seconds))
    if status.repairable_since:
        repairable = f"{status.repairable_since:%Y-%m-%d} ({show_span(now - status.repairable_since)})"
    numbers = (status.last_run_items, status.last_run_failed, status.listed)
    counts = ["-" if number is None else f"{number:,}" for number in numbers]
    return [status.source, last_run, every, *counts, status.extractor_version or "-", repairable, _state(status)]


def _state(status: SourceStatus) -> str:
    if status.findings:
        return f"LOOK: {counted(len(status.findings), 'warning')}"
    return "retired" if status.retired else "ok"


class _Column(NamedTuple):
    heading: str
    cells: list[str]

    @property
    def width(self) -> int:
        return max(map(len, [self.heading, *self.cells])) + 2


def _print_stats(stats: Stats, by: By, *, in_full: bool) -> None:
    """A line for each period. Unless `in_full`, a measure that never moves gets no column, so the others stand out."""
    tables = stats.by_table()
    for table, periods in tables.items():
        if len(tables) > 1:
            print(f"\nTable {table}")
        fields = periods.filled_fields()
        if in_full:
            fields = list(dict.fromkeys(field for period in periods for field in period.fields))
        _print_measures(periods, fields, by, in_full=in_full)
        _print_jumps(periods, fields, by)


def _print_measures(periods: Stats, fields: list[str], by: By, *, in_full: bool) -> None:
    labels = _day_labels(periods) if by == "day" else _version_labels(periods)
    counts = [_Column("rows", [f"{period.rows:,}" for period in periods])]
    if any(period.failed for period in periods):
        counts.append(_Column("failed", [f"{period.failed:,}" for period in periods]))
    measures = [column for field in fields for column in _measures(periods, field)]
    shown = [column for column in measures if in_full or len(set(column.cells)) > 1]
    for number, columns in enumerate(_side_by_side([*counts, *shown])):
        if number:
            print()
        headings, cells = zip(*labels, *columns, strict=True)
        print_table(headings, zip(*cells, strict=True))
    steady = [[column.heading, column.cells[0]] for column in measures if column not in shown]
    if steady:
        print()
        print_table(["throughout", ""], steady)


def _day_labels(periods: Stats) -> list[_Column]:
    versions = [", ".join(period.versions) for period in periods]
    for line, (before, after) in enumerate(pairwise(periods), 1):
        if after.is_deploy_after(before):
            versions[line] += " (new)"
    return [_Column("day", [period.key for period in periods]), _Column("version", versions)]


def _version_labels(periods: Stats) -> list[_Column]:
    labels = [_Column("version", [period.version for period in periods])]
    if any(period.git_commit for period in periods):
        labels.append(_Column("commit", [period.git_commit or "-" for period in periods]))
    labels.append(_Column("from", [str(period.first_day) for period in periods]))
    labels.append(_Column("to", [str(period.last_day) for period in periods]))
    return labels


def _measures(periods: Stats, field: str) -> list[_Column]:
    columns = [
        _Column(f"{field} {rate.measure}", list(map(show_rate, rate.values))) for rate in periods.rates_of(field)
    ]
    medians = [_median(period, field) for period in periods]
    if set(medians) != {"-"}:
        columns.insert(1, _Column(f"{column_heading(field)} median", medians))
    return columns


def _median(period: PeriodStats, field: str) -> str:
    measured = period.fields.get(field)
    if measured is None or measured.median is None:
        return "-"
    is_money = period.schema.fields[field].type == "money"
    return show_value(period.schema, field, round(measured.median) if is_money else measured.median, measured.currency)


def _side_by_side(columns: list[_Column]) -> list[list[_Column]]:
    tables: list[list[_Column]] = [[]]
    for column in columns:
        if tables[-1] and sum(each.width for each in (*tables[-1], column)) > _MEASURES_WIDTH:
            tables.append([])
        tables[-1].append(column)
    return tables


def _print_jumps(periods: Stats, fields: list[str], by: By) -> None:
    jumps = [jump for field in fields for rate in periods.rates_of(field) for jump in _jumps(rate)]
    if jumps:
        print(f"\nJumps of {_LISTED_JUMP * 100:.0f} points or more")
    for line, move in sorted(jumps, key=lambda jump: jump[0]):
        if by == "day":
            # A version that is first used late in a day shows in full only on the next.
            versions = {*periods[line - 1].versions, *periods[line].versions}
            move += ", with a new extractor version" if len(versions) > 1 else ", with the same extractor"
        print(printable(f"  {periods[line].key}  {move}"))


def _jumps(rate: RateSeries) -> Iterator[tuple[int, str]]:
    """Each jump, with the number of the line on which it shows."""
    for line, (old, new) in enumerate(pairwise(rate.values), 1):
        if old is not None and new is not None and round(abs(new - old), 6) >= _LISTED_JUMP:
            yield line, f"{rate.field} {rate.measure}: {show_rate(old)} to {show_rate(new)}"


_METRICS: dict[str, tuple[str, Callable[[SourceStatus], float | None]]] = {
    "healthy": ("1 if the source has no finding, else 0.", lambda status: int(status.ok)),
    "findings": ("How many findings need a look.", lambda status: len(status.findings)),
    "last_run_timestamp_seconds": ("When the last run ended.", lambda status: _seconds(status.last_run_at)),
    "last_success_timestamp_seconds": (
        "When the last run ended that was not partial, and read most of its pages.",
        lambda status: _seconds(status.last_success_at),
    ),
    "last_run_duration_seconds": ("From its first request to its last.", lambda status: status.last_run_seconds),
    "last_run_pages": ("The pages that the last run read.", lambda status: status.last_run_pages),
    "last_run_failures": ("Its pages and rows that failed.", lambda status: status.last_run_failed),
    "last_run_items": ("The items that it saw.", lambda status: status.last_run_items),
    "listed_items": ("The items that are listed now.", lambda status: status.listed),
}


def _print_metrics(statuses: Sequence[SourceStatus]) -> None:
    """In Prometheus's text format. A source that has had no run has only some of them."""
    for name, (meaning, measure) in _METRICS.items():
        print(f"# HELP scrape_cli_{name} {meaning}\n# TYPE scrape_cli_{name} gauge")
        for status in statuses:
            if (value := measure(status)) is not None:
                print(f"scrape_cli_{name}{{source={json.dumps(status.source, ensure_ascii=False)}}} {value}")


def _seconds(moment: datetime | None) -> float | None:
    return moment.timestamp() if moment else None
