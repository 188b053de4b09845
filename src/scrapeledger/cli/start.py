"""The commands for writing a source file: a first draft from a URL, and a trial on one page."""

import re
import shlex
from pathlib import Path
from typing import Annotated

import typer

from scrapeledger.cli.options import AsJson, SourceName, file_names, workspace_of
from scrapeledger.cli.terminal import terminal
from scrapeledger.errors import UsageError

HeaderLines = Annotated[
    list[str] | None, typer.Option("--header", metavar="'NAME: VALUE'", help="A header to send. May be repeated.")
]


def init(
    context: typer.Context,
    name: Annotated[str, typer.Argument(metavar="NAME", help="A name for the new source.")],
    target: Annotated[
        str,
        typer.Argument(
            metavar="URL|FILE", help="A shop, a list, a sitemap or a feed; a saved page; or a sheet of links."
        ),
    ],
    example: Annotated[
        list[str] | None,
        typer.Option("--example", metavar="FIELD=VALUE", help="A value as the page shows it. May be repeated."),
    ] = None,
    url: Annotated[str | None, typer.Option("--url", metavar="URL", help="A saved page's address.")] = None,
    header: HeaderLines = None,
) -> None:
    """Write a source file from one URL, and show its first rows.

    A shop needs no examples. For anything else, give one item's values with --example.

    It tries its source on a sample of the site. If that fails a check, it says what to do and exits 3.

    It also writes the schema and .gitignore if they are missing. It replaces nothing.

    Each --header goes into the source file, with a variable in place of a credential.

    \b
    Examples:
      scrape-cli init shop https://shop.example/p/kettle
      scrape-cli -C prices init outlet https://outlet.example/sitemap.xml
      scrape-cli init jobs https://jobs.example/ --example title=Baker --example city=Leeds
      scrape-cli init watch links.xlsx
      scrape-cli init shop saved.html --url https://shop.example/kettles
    """
    from scrapeledger.cli.readings import print_first_rows

    workspace = workspace_of(context)
    new = workspace.init(name, target, saved_from=url, examples=_examples(example), headers=_headers(header))
    written = ", ".join(str(path.relative_to(workspace.path)) for path in new.written)
    terminal.note(f"This is {new.kind}. Wrote {written}.")
    print_first_rows(new.rows, new.schema)
    if new.rows:
        terminal.note(f"It expects to cover {new.coverage}.")
    if new.unfilled:
        terminal.note(f"Nothing was found for {', '.join(new.unfilled)}.")
    for task in new.to_do[len(new.problems) :]:
        terminal.note(f"To do, for sources/{name}.toml: {task}")
    command = "scrape-cli"
    if workspace.path != Path.cwd():
        command += f" -C {shlex.quote(str(workspace.path))}"
    terminal.note("Next:")
    terminal.note(f"  {command} try {new.path.stem}    # see where each value comes from")
    terminal.note(f"  {command} run {name}    # fetch, parse and ingest; repeat it daily")


def try_(
    context: typer.Context,
    source: SourceName,
    target: Annotated[
        str | None, typer.Argument(metavar="URL|FILE", help="A page to fetch, a saved page or an archive.")
    ] = None,
    url: Annotated[
        str | None, typer.Option("--url", metavar="URL", help="A saved page's address, or which capture to read.")
    ] = None,
    fetched_at: Annotated[
        str | None, typer.Option("--fetched-at", metavar="TIME", help="When a saved page was saved. By default, now.")
    ] = None,
    header: HeaderLines = None,
    as_json: AsJson = False,
) -> None:
    """Show what a source reads from one page, and how.

    By default it reads a recent capture, or else fetches the start URL. It writes nothing.

    Before it fetches, it takes the source's steps. With --header, it always fetches.

    It exits 3 if the page fails.

    \b
    Examples:
      scrape-cli try shop
      scrape-cli try shop https://shop.example/p/kettle
      scrape-cli try shop saved.html --json
    """
    from scrapeledger.cli.output import print_json
    from scrapeledger.cli.readings import print_trial, trial_as_json

    if target == "-":
        target = next(iter(file_names([target]) or ()), None)
    trial = workspace_of(context).try_(source, target, url=url, fetched_at=fetched_at, headers=_headers(header))
    if as_json:
        print_json(trial_as_json(trial))
    else:
        print_trial(trial)


def _examples(pairs: list[str] | None) -> dict[str, list[str]]:
    examples: dict[str, list[str]] = {}
    for pair in pairs or ():
        name, equals, value = pair.partition("=")
        if not (equals and name.strip()):
            raise UsageError(f"Write each --example as FIELD=VALUE, such as 'title=Blue kettle', and not {pair!r}.")
        examples.setdefault(name.strip(), []).append(value)
    return examples


def _headers(lines: list[str] | None) -> dict[str, str]:
    """A line that is no header may be a bare token, so it is not quoted."""
    headers: dict[str, str] = {}
    for line in lines or ():
        name, colon, value = (part.strip() for part in line.partition(":"))
        if not (colon and value and re.fullmatch(r"[\w.-]+", name, re.ASCII)):
            raise UsageError("Write each --header as 'Name: value', in quotes.")
        name = next((known for known in headers if known.lower() == name.lower()), name)
        if name in headers:
            value = headers[name] + ("; " if name.lower() == "cookie" else ", ") + value
        headers[name] = value
    return headers
