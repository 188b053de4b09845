"""Arguments and options that several commands share, so that each has one name and one meaning."""

import os
import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from scrapeledger.api import DEFAULT_WAIT, Workspace
from scrapeledger.cli.terminal import terminal
from scrapeledger.errors import UsageError
from scrapeledger.version import VERSION


class Format(StrEnum):
    """How rows are written out."""

    TABLE = "table"
    CSV = "csv"
    JSONL = "jsonl"
    PARQUET = "parquet"
    XLSX = "xlsx"


def _show_version(asked: bool) -> None:
    if asked:
        print(f"scrape-cli {VERSION}")
        raise typer.Exit


def choose_workspace(
    folder: Annotated[
        Path | None, typer.Option("-C", "--workspace", metavar="DIR", help="The workspace, if not the current folder.")
    ] = None,
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    """Track what changes on the sites that you scrape every day, and keep every page.

    \b
    Examples:
      scrape-cli demo
      scrape-cli init shop https://shop.example/p/kettle
      scrape-cli run
      scrape-cli changes --drops --since 7d
    """


def workspace_of(context: typer.Context, *, wait: float = DEFAULT_WAIT, print_paths: bool = False) -> Workspace:
    """The chosen folder, with the terminal as its listener. `print_paths` sends each new file's path down the pipe."""
    terminal.prints_paths = print_paths
    return Workspace(context.find_root().params.get("folder") or ".", listener=terminal, wait=wait)


def file_names(given: list[str] | None) -> list[str] | None:
    """The FILE arguments, where `-` stands for the lines of standard input. None if there are no such arguments."""
    if not given:
        return None
    names = []
    for word in given:
        names += os.fsdecode(read_standard_input()).splitlines() if word == "-" else [word]
    return [name for name in names if name]


def _complete_source(context: typer.Context, incomplete: str) -> list[str]:
    return [name for name in workspace_of(context).sources() if name.startswith(incomplete)]


def read_standard_input() -> bytes:
    if sys.__stdin__ is None:
        raise UsageError("- stands for standard input, which is closed. Pipe something in, or leave the - out.")
    return sys.stdin.buffer.read()


_SOURCE_HELP = "A source's name, as in sources/NAME.toml."
SourceName = Annotated[str, typer.Argument(metavar="SOURCE", help=_SOURCE_HELP, autocompletion=_complete_source)]
SourceNames = Annotated[
    list[str] | None, typer.Argument(metavar="SOURCE", help="By default, all.", autocompletion=_complete_source)
]
ItemId = Annotated[
    str, typer.Argument(metavar="ID", help="The item's source_id, or its SKU, URL or words of its title.")
]
OnlySources = Annotated[
    list[str] | None,
    typer.Option(
        "--source", metavar="SOURCE", help="Only this source; may be repeated.", autocompletion=_complete_source
    ),
]
Files = Annotated[list[str] | None, typer.Argument(metavar="FILE", help="Paths, or - to read them from a pipe.")]
Since = Annotated[str | None, typer.Option("--since", metavar="TIME", help="From this date, time or age (7d).")]
Until = Annotated[str | None, typer.Option("--until", metavar="TIME", help="Up to this date, time or age.")]
OnlyFields = Annotated[
    list[str] | None, typer.Option("--field", metavar="NAME", help="Only this field; may be repeated.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON, with exact values.")]
FormatOption = Annotated[
    Format | None, typer.Option("--format", help="By default, what the output's suffix says, or else a table.")
]
OutputOption = Annotated[Path | None, typer.Option("--output", "-o", metavar="FILE", help="Write to this file.")]
Resume = Annotated[bool, typer.Option("--resume", help="Go on with an interrupted crawl, if there is one.")]
Wait = Annotated[float, typer.Option("--wait", metavar="SECONDS", min=0, help="How long to wait for a busy store.")]
Cluster = Annotated[
    str | None, typer.Option("--cluster", metavar="ADDRESS", help="Read the pages on this Dask scheduler's workers.")
]
