"""The commands that read the store."""

from pathlib import Path
from typing import Annotated

import typer

from scrapeledger.cli.options import (
    Format,
    FormatOption,
    ItemId,
    OnlyFields,
    OnlySources,
    OutputOption,
    Since,
    SourceName,
    Until,
    Wait,
    read_standard_input,
    workspace_of,
)
from scrapeledger.errors import UsageError
from scrapeledger.workspace.locks import DEFAULT_WAIT


def changes(
    context: typer.Context,
    since: Since = None,
    until: Until = None,
    sources: OnlySources = None,
    fields: OnlyFields = None,
    drops: Annotated[bool, typer.Option("--drops", help="Only prices that fell, in the same currency.")] = False,
    cursor: Annotated[
        Path | None,
        typer.Option("--cursor", metavar="FILE", help="Only what the store has learned since this file was written."),
    ] = None,
    format: FormatOption = None,
    output: OutputOption = None,
    wait: Wait = DEFAULT_WAIT,
) -> None:
    """List what changed, or deliver it as a feed.

    With --cursor, each row has an op: new, change, retract or correct. Late and repaired history is included, and the
    file moves on only once the output is complete.

    \b
    Examples:
      scrape-cli changes --drops --since 7d
      scrape-cli changes --source shop --field in_stock --output stock.csv
      scrape-cli changes --cursor client.cursor --output delivery.jsonl
    """
    from scrapeledger.cli.change_tables import write_changes
    from scrapeledger.cli.output import choose_format
    from scrapeledger.store import connection, ledger
    from scrapeledger.store.read import changes as log
    from scrapeledger.store.read.feed import feed, resume, save
    from scrapeledger.workspace.times import Window

    if cursor and output and cursor.resolve() == output.resolve():
        raise UsageError(f"--cursor and --output both name {output}. Give each a file of its own.")
    workspace, window, format = workspace_of(context), Window.parse(since, until), choose_format(format, output)
    selection = log.Selection(
        sources=frozenset(sources or ()),
        fields=frozenset(fields or ()),
        drops=drops,
        since=window.since,
        until=window.until,
    )
    with connection.reading(workspace, wait) as db:
        schemas = ledger.schemas(db)
        columns = ["when", "source", "id", "title", "field", "old", "new", "change"]
        if cursor:
            delivered, reached = resume(db, cursor, selection)
            write_changes(feed(db, workspace, reached.filters, delivered), schemas, ["op", *columns], format, output)
            save(reached, cursor)
        else:
            order = log.BIGGEST_DROP_FIRST if drops and format is Format.TABLE else log.IN_TIME_ORDER
            write_changes(log.changes(db, workspace, selection, order), schemas, columns, format, output)


def history(
    context: typer.Context,
    source: SourceName,
    source_id: ItemId,
    fields: OnlyFields = None,
    since: Since = None,
    until: Until = None,
    format: FormatOption = None,
    output: OutputOption = None,
    wait: Wait = DEFAULT_WAIT,
) -> None:
    """Show one item's changes, with a plot of its price.

    With --field, only those fields, and the first number among them is plotted.

    \b
    Examples:
      scrape-cli history shop K-100
      scrape-cli history shop K-100 --field rating --since 90d
    """
    from scrapeledger.cli.change_tables import print_changes, print_item
    from scrapeledger.cli.output import choose_format, text_destination, write_rows
    from scrapeledger.store import connection, ledger
    from scrapeledger.store.read.changes import Selection, changes
    from scrapeledger.store.read.item import load_item, series
    from scrapeledger.workspace.times import Window

    workspace, window = workspace_of(context), Window.parse(since, until)
    selection = Selection(
        sources=frozenset([source]),
        source_id=source_id,
        fields=frozenset(fields or ()),
        since=window.since,
        until=window.until,
    )
    with connection.reading(workspace, wait) as db:
        item, schemas = load_item(db, workspace, source, source_id), ledger.schemas(db)
        rows = changes(db, workspace, selection).read_all()
    if choose_format(format, output) is not Format.TABLE:
        write_rows(rows, format, output)
        return
    with text_destination(output) as file:
        print_item(item, series(item, fields or [], window), file)
        print_changes(rows.to_reader(), schemas, ["when", "field", "old", "new", "change"], file)


def sql(
    context: typer.Context,
    statement: Annotated[str, typer.Argument(metavar="STATEMENT", help="DuckDB's SQL, or - to read it from a pipe.")],
    format: FormatOption = None,
    output: OutputOption = None,
    wait: Wait = DEFAULT_WAIT,
) -> None:
    """Ask the store anything, read-only.

    Paths in the statement start from the workspace.

    \b
    Examples:
      scrape-cli sql 'SHOW TABLES'
      scrape-cli sql 'FROM product_price_changes WHERE percent < -20' --output drops.csv
      scrape-cli sql "SELECT url, errors FROM 'rows/shop/**/*.parquet' WHERE outcome = 'failed'"
      scrape-cli sql - < weekly.sql
    """
    from scrapeledger.cli.output import write_rows
    from scrapeledger.formats.text import decode_text
    from scrapeledger.store.read.query import query

    script = decode_text(read_standard_input()) if statement == "-" else statement
    output = output and output.absolute()
    with query(workspace_of(context), script, wait) as rows:
        write_rows(rows, format, output)
