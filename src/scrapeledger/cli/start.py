"""The commands for writing a source file: `init` drafts one from a URL, and `try` tests one on a page."""

from __future__ import annotations

import re
import shlex
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import msgspec
import typer

from scrapeledger.cli.options import AsJson, SourceName, file_names, workspace_of
from scrapeledger.cli.output import print_json
from scrapeledger.cli.tables import as_text, print_heading, print_table
from scrapeledger.cli.terminal import terminal
from scrapeledger.errors import UsageError
from scrapeledger.formats.money import show_money
from scrapeledger.showing import column_heading, counted, printable, shortened

if TYPE_CHECKING:
    from scrapeledger.commands.trial import Trial, TrialRow
    from scrapeledger.config.schema import Schema

HeaderLines = Annotated[
    list[str] | None, typer.Option("--header", metavar="'NAME: VALUE'", help="A header to send. May be repeated.")
]

_SHOWN = 5
_SHOWN_IN_FULL = 3
_WIDEST = 70
_AT_A_GLANCE = ("source_id", "title", "price_cents", "in_stock")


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
    workspace = workspace_of(context)
    new = workspace.init(name, target, saved_from=url, examples=_examples(example), headers=_headers(header))
    written = ", ".join(str(path.relative_to(workspace.path)) for path in new.written)
    terminal.note(f"This is {new.kind}. Wrote {written}.")
    _print_first_rows(new.rows, new.schema)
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
    if target == "-":
        target = next(iter(file_names([target]) or ()), None)
    trial = workspace_of(context).try_(source, target, url=url, fetched_at=fetched_at, headers=_headers(header))
    if as_json:
        print_json(_trial_as_json(trial))
    else:
        _print_trial(trial)


def _examples(pairs: list[str] | None) -> dict[str, list[str]]:
    examples: dict[str, list[str]] = {}
    for pair in pairs or ():
        name, equals, value = pair.partition("=")
        if not (equals and name.strip()):
            raise UsageError(f"Write each --example as FIELD=VALUE, such as 'title=Blue kettle', and not {pair!r}.")
        examples.setdefault(name.strip(), []).append(value)
    return examples


def _headers(lines: list[str] | None) -> dict[str, str]:
    """The `--header` options. A line that is not a header may be a token, so the error does not quote it."""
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


def _print_first_rows(rows: list[TrialRow], schema: Schema) -> None:
    """A few items, a line each."""
    items = [row for row in rows if row.outcome == "item"]
    found = {name for row in items for name in _fields_found(row)}
    names = [name for name in _AT_A_GLANCE if name in found]
    if "price_cents" not in schema.fields:
        names = [name for name in ("source_id", *schema.fields) if name in found][: len(_AT_A_GLANCE)]
    if not names:
        return
    print()
    lines = ([row.fields[name].error or _shown(row, name, schema) for name in names] for row in items[:_SHOWN])
    print_table(list(map(column_heading, names)), lines)
    if len(items) > _SHOWN:
        print(f"… and {len(items) - _SHOWN:,} more in the sample")
    print(flush=True)


def _print_trial(trial: Trial) -> None:
    """A few rows in full, the links, and what the page was taken for."""
    print_heading(trial.url)
    print(printable(f"status {trial.status}, {trial.origin}; extractor {trial.extractor_version}"))
    shown = _worth_showing(trial.rows)
    for position in shown:
        _print_row(trial, position)
    if len(trial.rows) > _SHOWN_IN_FULL:
        print(f"\n… and {counted(len(trial.rows) - len(shown), 'more row')}; --json gives them all")

    for key, urls in trial.links.items():
        print()
        print_heading(f"{key}: {counted(len(urls), 'URL')}")
        for url in urls[:_SHOWN]:
            print(f"  {printable(url)}")
        if len(urls) > _SHOWN:
            print("  …")

    items = sum(row.outcome == "item" for row in trial.rows)
    wording = {"items": counted(items, "item"), "links": "a list of links", "empty": "an empty list"}
    verdict = wording.get(trial.verdict, trial.verdict)
    if trial.reason:
        verdict += f" ({trial.reason})"
    print()
    print_heading(f"Result: {verdict}")


def _trial_as_json(trial: Trial) -> dict[str, Any]:
    """What `try --json` prints."""
    return {
        "url": trial.url,
        "status": trial.status,
        "origin": trial.origin,
        "extractor_version": trial.extractor_version,
        "verdict": trial.verdict,
        "reason": trial.reason,
        "rows": [_row_as_json(row, trial.schema) for row in trial.rows],
        "links": trial.links,
    }


def _row_as_json(row: TrialRow, schema: Schema) -> dict[str, Any]:
    plain = asdict(row)
    for name, spec in schema.fields.items():
        value = row.fields[name].value
        if spec.type == "json" and value is not None:
            plain["fields"][name]["value"] = msgspec.Raw(value)
    return plain


def _fields_found(row: TrialRow) -> set[str]:
    """Those that are on the page, readable or not."""
    return {name for name, field in row.fields.items() if field.value is not None or field.error}


def _worth_showing(rows: list[TrialRow]) -> list[int]:
    """The first row, and then those in trouble before the others."""

    def rank(position: int) -> tuple[bool, bool]:
        row = rows[position]
        in_trouble = row.reason or any(field.error for field in row.fields.values())
        return position > 0, not in_trouble

    positions = [position for position, row in enumerate(rows) if _fields_found(row)]
    return sorted(sorted(positions, key=rank)[:_SHOWN_IN_FULL])


def _print_row(trial: Trial, position: int) -> None:
    row = trial.rows[position]
    wanted = trial.expected_fields | _fields_found(row)
    fields = {name: field for name, field in row.fields.items() if name in wanted}
    columns = {
        "field": list(fields),
        "value": [_shown(row, name, trial.schema) for name in fields],
        "raw": [shortened(field.raw or "", _WIDEST) for field in fields.values()],
        "rule": [field.branch or "" for field in fields.values()],
        "error": [field.error or "" for field in fields.values()],
    }
    columns = {heading: cells for heading, cells in columns.items() if any(cells)}
    title = f"Row {position + 1} of {len(trial.rows):,}"
    if row.reason:
        title += f", {row.outcome}: {row.reason}"
    print()
    print_table(list(columns), zip(*columns.values(), strict=True), title=title)


def _shown(row: TrialRow, name: str, schema: Schema) -> str:
    field = row.fields[name]
    if field.error:
        return "(unreadable)"
    if field.value is None:
        return "(absent)"
    if name in schema.fields and schema.fields[name].type == "money":
        currency = row.fields.get("currency")
        return show_money(field.value, currency.value if currency else None)
    return shortened(as_text(field.value), _WIDEST)
