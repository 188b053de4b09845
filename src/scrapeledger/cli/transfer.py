"""The commands that move history in and out."""

from pathlib import Path
from typing import Annotated

import typer

from scrapeledger.cli.options import Files, Since, SourceName, Until, find_files, print_path, workspace_of
from scrapeledger.cli.terminal import reporter

Snapshots = Annotated[list[str], typer.Argument(metavar="FILE", help="Paths, or - to read them from a pipe.")]
TimeField = Annotated[
    str | None, typer.Option("--time-field", metavar="COLUMN", help="The column that says when each row was seen.")
]
TimeFormat = Annotated[
    str | None, typer.Option("--time-format", metavar="FORMAT", help="How times are written, such as %d/%m/%Y.")
]
TimeFromName = Annotated[
    str | None,
    typer.Option("--time-from-name", metavar="FORMAT", help="Take the time from each file's name, such as %Y-%m-%d."),
]
Mapped = Annotated[
    list[str] | None, typer.Option("--map", metavar="FIELD=COLUMN", help="Read a field from a column of another name.")
]
Amounts = Annotated[
    list[str] | None, typer.Option("--amount", metavar="FIELD=COLUMN", help="Read money from amounts such as 19.99.")
]


def import_(
    context: typer.Context,
    source: SourceName,
    files: Snapshots,
    time_field: TimeField = None,
    time_format: TimeFormat = None,
    time_from_name: TimeFromName = None,
    mapped: Mapped = None,
    amounts: Amounts = None,
) -> None:
    """Turn old CSV, JSON or Parquet snapshots into batches, and print their paths.

    A column named like a field fills it; one named like a money field holds minor units.

    Importing a file again, with other options, replaces its earlier reading.

    \b
    Examples:
      scrape-cli import shop old.csv --time-field seen --map source_id=sku
      scrape-cli import shop *.jsonl --time-from-name %Y-%m-%d
      scrape-cli import shop a.csv --time-field at --amount price_cents=price
    """
    from scrapeledger.commands.importing.cells import ImportOptions, pairs
    from scrapeledger.commands.importing.importer import import_files
    from scrapeledger.config.source import load_source

    workspace = workspace_of(context)
    options = ImportOptions(
        time_field, time_format, time_from_name, pairs("--map", mapped or []), pairs("--amount", amounts or [])
    )
    loaded = load_source(workspace, source)
    import_files(workspace, loaded, find_files(workspace, files), options, reporter, on_batch=print_path)


def export(
    context: typer.Context,
    source: SourceName,
    output: Annotated[Path, typer.Option("-o", "--output", metavar="DIR", help="The folder for the copies.")],
    files: Files = None,
    since: Since = None,
    until: Until = None,
) -> None:
    """Copy runs to .warc.gz files that any WARC tool reads, and print their paths.

    With no FILE, each run in captures/SOURCE/. Each copy holds all of its bodies, and needs no other file.

    \b
    Examples:
      scrape-cli export shop --output warcs
      scrape-cli export shop --since 7d --output /mnt/share/shop
    """
    from scrapeledger.commands.export import export
    from scrapeledger.workspace.times import Window

    workspace = workspace_of(context)
    window, paths = Window.parse(since, until), find_files(workspace, files) if files else None
    export(
        workspace, workspace.check_source(source), output.absolute(), reporter, window, files=paths, on_file=print_path
    )
