"""The command that shows the evidence for a value."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from scrapeledger.cli.options import AsJson, ItemId, OnlyFields, SourceName, Wait, workspace_of
from scrapeledger.cli.terminal import reporter
from scrapeledger.errors import Error, UsageError
from scrapeledger.showing import printable
from scrapeledger.workspace.locks import DEFAULT_WAIT, using_files

if TYPE_CHECKING:
    from scrapeledger.archive.model import Response
    from scrapeledger.audit.trace import Trace
    from scrapeledger.workspace.layout import Layout


def trace(
    context: typer.Context,
    source: SourceName,
    source_id: ItemId,
    fields: OnlyFields = None,
    at: Annotated[str | None, typer.Option("--at", metavar="TIME", help="What the page said then.")] = None,
    known_at: Annotated[
        str | None, typer.Option("--known-at", metavar="TIME", help="What the store said then, before later repairs.")
    ] = None,
    body: Annotated[bool, typer.Option("--body", help="Print only the response's body, byte for byte.")] = False,
    bundle: Annotated[
        Path | None, typer.Option("--bundle", metavar="FILE.zip", help="Write the capture, the page and a summary.")
    ] = None,
    as_json: AsJson = False,
    wait: Wait = DEFAULT_WAIT,
) -> None:
    """Show which code, which fetch and which page gave a value.

    \b
    Examples:
      scrape-cli trace shop K-100 --field price_cents --at 2026-12-03
      scrape-cli trace shop K-100 --at 2026-12-03 --known-at 2026-12-04
      scrape-cli trace shop K-100 --body > page.html
      scrape-cli trace shop K-100 --field price_cents --bundle evidence.zip
    """
    from scrapeledger.audit.evidence import write_bundle
    from scrapeledger.audit.trace import read_response, trace
    from scrapeledger.cli.output import destination
    from scrapeledger.workspace.times import parse_time

    if body and as_json:
        raise UsageError("--body and --json both want standard output. Choose one.")
    workspace = workspace_of(context)
    moment, known = (parse_time(text, end_of_day=True) if text else None for text in (at, known_at))
    with using_files(workspace, wait):
        found = trace(workspace, source, source_id, fields=fields or (), at=moment, known_at=known, wait=wait)
        if bundle:
            response = read_response(workspace, source, found.observation)
            with destination(bundle) as path:
                write_bundle(workspace, found, response, path, printable)
            reporter.note(f"Wrote {bundle}")
        if body:
            _print_body(read_response(workspace, source, found.observation))
        elif as_json or not bundle:
            _print_trace(workspace, found, as_json=as_json)


def _print_body(response: "Response") -> None:
    from w3lib.encoding import html_to_unicode

    if sys.stdout.isatty():
        print(printable(html_to_unicode(response.content_type, response.body)[1]))
    else:
        sys.stdout.buffer.write(response.body)


def _print_trace(workspace: "Layout", found: "Trace", *, as_json: bool) -> None:
    from scrapeledger.audit.evidence import as_data, as_sections
    from scrapeledger.audit.trace import NoCaptureError, read_response
    from scrapeledger.cli.output import print_json
    from scrapeledger.cli.tables import print_heading

    response = problem = None
    try:
        response = read_response(workspace, found.item.source, found.observation)
    except Error as error:
        problem = str(error)
        if not isinstance(error, NoCaptureError):
            reporter.warn(problem)
    if as_json:
        print_json(as_data(found, response, problem))
        return
    for number, section in enumerate(as_sections(found, response, problem)):
        if number:
            print()
        print_heading(section.heading)
        print(printable("\n".join(section.aligned())))
