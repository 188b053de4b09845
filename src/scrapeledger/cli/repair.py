"""The commands that size damage, set it aside and show evidence: `compare-versions`, `void` and `trace`."""

import sys
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from scrapeledger.api import DEFAULT_WAIT
from scrapeledger.cli.options import (
    AsJson,
    Cluster,
    FormatOption,
    ItemId,
    OnlyFields,
    OutputOption,
    Since,
    SourceName,
    Until,
    Wait,
    workspace_of,
)
from scrapeledger.cli.terminal import terminal
from scrapeledger.errors import UsageError
from scrapeledger.showing import printable, show_time

if TYPE_CHECKING:
    from scrapeledger.audit.evidence import Trace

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
    """Show what two extractor versions read differently.

    By default, the newest stored version against the one on disk, or if those are the same, the two newest.

    A git commit's extractor is run over the captures, so it needs no batch or store.

    No batch is written. --output lists each affected row and field.

    \b
    Examples:
      scrape-cli compare-versions shop
      scrape-cli compare-versions shop origin/main --since 7d --fail-over 5%
      scrape-cli compare-versions shop 3fa1 9c07 --output affected.csv
    """
    from scrapeledger.cli.comparison import print_comparison
    from scrapeledger.cli.output import choose_format, print_json, write_rows

    if format and not output:
        raise UsageError("--format is for the list of affected rows. Add --output FILE, or use --json for the report.")
    format = choose_format(format, output)
    comparison = workspace_of(context).compare_versions(
        source,
        old,
        new,
        since=since,
        until=until,
        fail_over=fail_over,
        affected=partial(write_rows, format=format, output=output) if output else None,
        cluster=cluster,
    )
    if as_json:
        print_json(comparison.as_json())
    else:
        print_comparison(comparison)


def void(
    context: typer.Context,
    source: SourceName,
    since: Annotated[str, typer.Option("--since", metavar="TIME", help="From this date, time or age (7d).")],
    until: Until = None,
    undo: Annotated[bool, typer.Option("--undo", help="Let those runs count again.")] = False,
    wait: Wait = DEFAULT_WAIT,
) -> None:
    """Set bad runs aside, and withdraw what they logged.

    For pages that no extractor could mend, such as those of the wrong market. Nothing is deleted, and runs that come
    later are not affected.

    \b
    Examples:
      scrape-cli void shop --since 2026-12-01 --until 2026-12-03
      scrape-cli void shop --since 2026-12-01 --undo
    """
    workspace_of(context, wait=wait).void(source, since=since, until=until, undo=undo)


def trace(
    context: typer.Context,
    source: SourceName,
    source_id: ItemId,
    fields: OnlyFields = None,
    at: Annotated[str | None, typer.Option("--at", metavar="TIME", help="What the page said then.")] = None,
    known_at: Annotated[
        str | None, typer.Option("--known-at", metavar="TIME", help="What the store said then, before later repairs.")
    ] = None,
    diff: Annotated[
        bool, typer.Option("--diff", help="How the page's text changed at the item's last change, or at --at.")
    ] = False,
    body: Annotated[bool, typer.Option("--body", help="Print only the response's body, byte for byte.")] = False,
    bundle: Annotated[
        Path | None, typer.Option("--bundle", metavar="FILE.zip", help="Write the capture, the page and a summary.")
    ] = None,
    as_json: AsJson = False,
    wait: Wait = DEFAULT_WAIT,
) -> None:
    """Show which page and which code gave a value.

    \b
    Examples:
      scrape-cli trace shop K-100 --field price_cents --at 2026-12-03
      scrape-cli trace shop K-100 --at 2026-12-03 --known-at 2026-12-04
      scrape-cli trace shop K-100 --diff
      scrape-cli trace shop K-100 --body > page.html
      scrape-cli trace shop K-100 --field price_cents --bundle evidence.zip
    """
    from scrapeledger.cli.output import destination, print_json, refuse_misnamed

    if body and (as_json or diff):
        raise UsageError(f"--body and {'--json' if as_json else '--diff'} both want standard output. Choose one.")
    if bundle:
        refuse_misnamed(bundle, ".zip", "a bundle is a ZIP file")
    found = workspace_of(context, wait=wait).trace(
        source, source_id, field=fields or (), at=at, known_at=known_at, body=body, bundle=bool(bundle), diff=diff
    )
    if bundle and found.bundle:
        with destination(bundle) as path:
            path.write_bytes(found.bundle)
        terminal.note(f"Wrote {bundle}")
    if body:
        _print_body(found)
    elif as_json:
        print_json(found.as_json())
    elif diff:
        _print_diff(found)
    elif not bundle:
        _print_trace(found)


def _print_body(found: "Trace") -> None:
    from w3lib.encoding import html_to_unicode

    body = found.body or b""
    if sys.stdout.isatty():
        headers = {name.lower(): value for name, value in found.headers or ()}
        print(printable(html_to_unicode(headers.get("content-type"), body)[1]))
    else:
        sys.stdout.buffer.write(body)


def _print_diff(found: "Trace") -> None:
    from scrapeledger.cli.tables import print_heading

    assert found.compared_with and found.fetched_at
    print_heading(f"{found.url}, from {show_time(found.compared_with)} to {show_time(found.fetched_at)}")
    for old, new in found.diff or ():
        print(printable(f"\n- {old}\n+ {new}"))
    if not found.diff:
        print("The visible text is the same. A value may come from the markup; --body gives the whole page.")


def _print_trace(found: "Trace") -> None:
    from scrapeledger.cli.tables import print_heading

    for number, section in enumerate(found.summary()):
        if number:
            print()
        print_heading(section.heading)
        print(printable(section.aligned()))
