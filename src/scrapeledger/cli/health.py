"""The commands that say how the data is doing: `stats`, `status` and `report`."""

from dataclasses import asdict
from datetime import UTC, datetime
from typing import Annotated, Literal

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
from scrapeledger.cli.terminal import terminal
from scrapeledger.errors import UsageError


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

    A step on the day of a deploy is the extractor's doing; any other is the site's.

    After a reparse, the new reading is shown.

    \b
    Examples:
      scrape-cli stats shop --since 14d
      scrape-cli stats shop --by version --field in_stock
    """
    from scrapeledger.cli.health_tables import print_stats
    from scrapeledger.cli.output import print_json

    periods = workspace_of(context).stats(source, by=by, since=since, until=until, field=fields or ())
    if not periods:
        terminal.note(f"{source} has no rows {'in that time' if since or until else 'yet'}.")
    if as_json:
        print_json([period.as_json() for period in periods])
    else:
        print_stats(periods, by, in_full=bool(fields))


def status(
    context: typer.Context,
    sources: SourceNames = None,
    as_json: AsJson = False,
    prometheus: Annotated[
        bool, typer.Option("--prometheus", help="Print metrics for node_exporter's textfile collector, and exit 0.")
    ] = False,
) -> None:
    """Show each source's health; exit 3 if one needs a look.

    Each finding goes to standard error with its remedy. A healthy source has none.

    \b
    Examples:
      scrape-cli status
      scrape-cli -C /srv/prices status shop --json
    """
    from scrapeledger.cli.health_tables import print_metrics, print_status
    from scrapeledger.cli.output import print_json

    if prometheus and as_json:
        raise UsageError("--prometheus and --json both want standard output. Choose one.")
    statuses = workspace_of(context).status(*sources or ())
    if prometheus:
        print_metrics(statuses)
        return
    if as_json:
        print_json([{**asdict(status), "ok": status.ok} for status in statuses])
    elif statuses:
        print_status(statuses, datetime.now(UTC))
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
    from scrapeledger.cli.output import refuse_misnamed, text_destination

    if output is None:
        raise UsageError("Name the page to write, as in --output report.html.")
    refuse_misnamed(output, ".html", "the report is a web page")
    page = workspace_of(context).report(since=since, until=until, source=sources or ())
    with text_destination(output) as file:
        file.write(page)
    terminal.note(f"Wrote {output}")
