"""The `compare-versions` command."""

import re
from fractions import Fraction
from functools import partial
from typing import Annotated

import typer

from scrapeledger.cli.options import (
    AsJson,
    Cluster,
    FormatOption,
    OutputOption,
    Since,
    SourceName,
    Until,
    workspace_of,
)
from scrapeledger.cli.terminal import reporter
from scrapeledger.errors import UsageError

_VERSION = "A version's prefix, a git commit, or 'working' for the extractor on disk."


def compare_versions(
    context: typer.Context,
    source: SourceName,
    old: Annotated[str | None, typer.Argument(metavar="OLD", help=_VERSION)] = None,
    new: Annotated[str | None, typer.Argument(metavar="NEW", help="The same. After OLD alone, 'working'.")] = None,
    since: Since = None,
    until: Until = None,
    fail_over: Annotated[
        str | None, typer.Option("--fail-over", metavar="PERCENT", help="Exit 3 if more of the rows differ (5%).")
    ] = None,
    output: OutputOption = None,
    format: FormatOption = None,
    as_json: AsJson = False,
    cluster: Cluster = None,
) -> None:
    """Show what two extractor versions read differently from the same captures.

    By default, the newest stored version against the one on disk, or if those are the same, the two newest.

    No batch is written. --output lists each affected row and field.

    \b
    Examples:
      scrape-cli compare-versions shop
      scrape-cli compare-versions shop 3fa1 working --since 7d --fail-over 5%
      scrape-cli compare-versions shop 3fa1 9c07 --output affected.csv
    """
    from scrapeledger.audit.compare.compare import compare_versions
    from scrapeledger.cli.comparison import print_comparison
    from scrapeledger.cli.output import print_json, write_rows
    from scrapeledger.showing import percent
    from scrapeledger.workspace.times import Window

    allowed = None if fail_over is None else _share(fail_over)
    if format and not output:
        raise UsageError("--format is for the list of affected rows. Add --output FILE, or use --json for the report.")
    found = compare_versions(
        workspace_of(context),
        source,
        reporter,
        old,
        new,
        window=Window.parse(since, until),
        cluster=cluster,
        on_lines=partial(write_rows, format=format, output=output) if output else None,
    )
    if as_json:
        print_json(found)
    else:
        print_comparison(found)
    if allowed is not None and found.rows_affected > allowed * found.rows_total:
        reporter.warn(
            f"{percent(found.share_affected)} of the rows differ, which is more than --fail-over {fail_over}."
        )


def _share(text: str) -> Fraction:
    """A bare 5 or 0.05 could mean either of two shares, so the sign is required; 0 needs none."""
    written = re.fullmatch(r"\s*(\d*\.?\d+)\s*(%?)\s*", text)
    if not written or not 0 <= Fraction(written[1]) <= (100 if written[2] else 0):
        raise UsageError(f"--fail-over {text} is not a percentage. Write one from 0% to 100% with its sign, as in 5%.")
    return Fraction(written[1]) / 100
