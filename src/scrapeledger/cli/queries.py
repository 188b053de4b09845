"""The commands that read the store: `changes`, `items`, `history`, `sql` and `deliver`."""

from __future__ import annotations

import shutil
from collections.abc import Iterator
from functools import partial
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TextIO

import typer

from scrapeledger.api import DEFAULT_WAIT
from scrapeledger.cli.chart import step_chart
from scrapeledger.cli.options import (
    AsJson,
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
from scrapeledger.cli.output import choose_format, print_json, write_rows
from scrapeledger.cli.tables import WIDEST_NAME, print_heading, print_table, short_key
from scrapeledger.cli.terminal import terminal
from scrapeledger.errors import UsageError
from scrapeledger.formats.text import decode_text
from scrapeledger.formats.units import Units, with_units
from scrapeledger.showing import column_heading, printable, shortened, show_change, show_move, show_time, show_value

if TYPE_CHECKING:
    import pyarrow as pa

    from scrapeledger.config.schema import Schema
    from scrapeledger.store.read.item import ItemSummary

Drops = Annotated[bool, typer.Option("--drops", help="Only prices that fell, in the same currency.")]
Least = Annotated[
    str | None, typer.Option("--min", metavar="PERCENT", help="Only numbers that moved by this share or more (10%).")
]

_COLUMNS = ["when", "source", "id", "title", "field", "old", "new", "change"]
_WIDEST_PLOT = 100
_FIELDS_AT_A_GLANCE = 4
_WIDEST_VALUE = 80


def changes(
    context: typer.Context,
    since: Since = None,
    until: Until = None,
    sources: OnlySources = None,
    fields: OnlyFields = None,
    drops: Drops = False,
    least: Least = None,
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
      scrape-cli changes --drops --min 10% --since 7d
      scrape-cli changes --source shop --field in_stock --output stock.xlsx
      scrape-cli changes --cursor client.cursor --output delivery.jsonl
    """
    if cursor and output and cursor.resolve() == output.resolve():
        raise UsageError(f"--cursor and --output both name {output}. Give each a file of its own.")
    workspace = workspace_of(context, wait=wait)
    format = choose_format(format, output)
    schemas = workspace.schemas()
    columns = ["op", *_COLUMNS] if cursor else _COLUMNS
    with workspace.stream_changes(
        since=since,
        until=until,
        source=sources or (),
        field=fields or (),
        drops=drops,
        min=least,
        cursor=cursor,
        biggest_drop_first=drops and format is Format.TABLE,
    ) as rows:
        write_rows(with_field_types(rows, schemas), format, output, partial(_print_changes, schemas, columns))


def items(
    context: typer.Context,
    since: Since = None,
    until: Until = None,
    sources: OnlySources = None,
    fields: OnlyFields = None,
    drops: Drops = False,
    least: Least = None,
    delisted: Annotated[bool, typer.Option("--delisted", help="Also the items that are delisted.")] = False,
    format: FormatOption = None,
    output: OutputOption = None,
    wait: Wait = DEFAULT_WAIT,
) -> None:
    """List the items as they are now.

    --field chooses columns. --since and --until keep the items that were new or changed in that time, and --drops and
    --min those that had such a change.

    \b
    Examples:
      scrape-cli items --source shop --output catalogue.xlsx
      scrape-cli items --drops --min 10% --since 7d
    """
    format = choose_format(format, output)
    workspace = workspace_of(context, wait=wait)
    schemas = workspace.schemas()
    with workspace.stream_items(
        since=since, until=until, source=sources or (), field=fields or (), drops=drops, min=least, delisted=delisted
    ) as rows:
        write_rows(rows, format, output, partial(_print_items, schemas, fields or []))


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
    format = choose_format(format, output)
    workspace = workspace_of(context, wait=wait)
    rows = workspace.history(source, source_id, field=fields or (), since=since, until=until)
    schemas = workspace.schemas()

    def for_people(changes: Iterator[dict[str, Any]], file: TextIO) -> None:
        _print_item(workspace.item(source, source_id, field=fields or (), since=since, until=until), file)
        _print_changes(schemas, ["when", "field", "old", "new", "change"], changes, file)

    write_rows(with_field_types(rows.to_reader(), schemas), format, output, for_people)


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
    format = choose_format(format, output)
    if statement == "-":
        statement = decode_text(read_standard_input())
    output = output and output.absolute()
    with workspace_of(context, wait=wait).stream_sql(statement) as rows:
        write_rows(rows, format, output)


def deliver(
    context: typer.Context,
    # A list, since Typer would quote an argument too many, and with it the password.
    urls: Annotated[
        list[str] | None,
        typer.Argument(metavar="URL", help="postgresql://USER@HOST/DATABASE, or set PGHOST and so on."),
    ] = None,
    sources: OnlySources = None,
    replace: Annotated[
        bool, typer.Option("--replace", help="Compare every row, and remove those of any other workspace.")
    ] = False,
    wait: Wait = DEFAULT_WAIT,
    as_json: AsJson = False,
) -> None:
    """Mirror the items and their changes to Postgres.

    Each delivery is one transaction, and repairs carry over. Other sources' rows, and tables that scrape-cli did not
    make, are left alone.

    \b
    Examples:
      scrape-cli deliver postgresql://prices@db.example/shop
      PGHOST=db.example PGDATABASE=shop scrape-cli deliver --source shop
    """
    if urls and len(urls) > 1:
        raise UsageError("deliver takes one URL. Name a source with --source.")
    url = urls[0] if urls else None
    result = workspace_of(context, wait=wait).deliver(url, source=sources or (), replace=replace)
    if as_json:
        print_json(result)


def _print_changes(
    schemas: dict[str, Schema], columns: list[str], records: Iterator[dict[str, Any]], file: TextIO
) -> None:
    if (first := next(records, None)) is None:
        terminal.note("No changes.")
        return
    shown = (_change_cells(record, schemas[record["table_name"]]) for record in chain([first], records))
    print_table(columns, ([cells[column] for column in columns] for cells in shown), file=file)


def with_field_types(rows: pa.RecordBatchReader, schemas: dict[str, Schema]) -> pa.RecordBatchReader:
    """The same rows of changes, with the types of their fields, so that a workbook can format the values."""
    types: dict[str, dict[str, str]] = {
        table: {field: spec.type for field, spec in schema.fields.items()} for table, schema in schemas.items()
    }
    first = ["title", "sku", "field", "old_value", "new_value", "percent", "item_url", "changed_at", "source"]
    return with_units(rows, Units(field_types=types, first=first, percents=["percent"], links=["item_url"]))


def _print_items(
    schemas: dict[str, Schema], fields: list[str], records: Iterator[dict[str, Any]], file: TextIO
) -> None:
    """A table of items. With no `fields` it has the first few tracked ones, since a whole row is too wide to read."""
    if (first := next(records, None)) is None:
        terminal.note("No items.")
        return
    schema = schemas[first["table_name"]]
    priced = any(map(schema.is_priced, schema.fields))
    shown = [
        field for field in schema.fields if field in first and (field != "currency" or field in fields or not priced)
    ]
    if not fields:
        shown = [field for field in shown if schema.fields[field].track][:_FIELDS_AT_A_GLANCE]

    def value(item: dict[str, Any], field: str) -> str:
        text = shortened(show_value(schema, field, item[field], item.get("currency")), _WIDEST_VALUE)
        return f"{text} (last known)" if item[field] is not None and field in item["stale_fields"] else text

    def line(item: dict[str, Any]) -> list[str]:
        seen = show_time(item["last_seen"]) + (" (delisted)" if item["delisted_at"] else "")
        return [item["source"], short_key(item["source_id"]), *(value(item, field) for field in shown), seen]

    print_table(
        ["source", "id", *map(column_heading, shown), "last seen"], map(line, chain([first], records)), file=file
    )


def _print_item(item: ItemSummary, file: TextIO) -> None:
    """The heading of an item's history, with its chart."""
    title = f": {shortened(item.title, _WIDEST_VALUE)}" if item.title else ""
    print_heading(f"{item.source} {item.source_id}{title}", file)
    if item.first_seen is None or item.last_seen is None:
        print("A repair withdrew this item.", file=file)
        return
    state = "" if item.listed else ", now delisted"
    lines = [item.url] if item.url else []
    lines += [f"Seen from {show_time(item.first_seen)} to {show_time(item.last_seen)}{state}"]
    lines += [f"{column_heading(field)} could not be read after {show_time(at)}" for field, at in item.stale.items()]
    lines.append("")
    series = item.series
    if series:
        width = min(shutil.get_terminal_size().columns, _WIDEST_PLOT)
        label = partial(show_value, item.schema, series.field, currency=series.currency)
        lines += [column_heading(series.field), *step_chart(series.steps, label, width), ""]
    print(printable("\n".join(lines)), file=file, flush=True)


def _change_cells(record: dict[str, Any], schema: Schema) -> dict[str, object]:
    title = shortened(record["title"] or "", WIDEST_NAME)
    cells = record | {"when": show_time(record["changed_at"]), "id": short_key(record["source_id"]), "title": title}
    if (field := record["field"]) is None:
        return cells | dict.fromkeys(("old", "new", "change"))
    currencies = record["old_currency"], record["currency"]
    old, new = show_change(schema, field, record["old_value"], record["new_value"], currencies, _WIDEST_VALUE)
    # Another cause than the site is rare, so it goes beside the field and takes no column of its own.
    cause = f" (cause {record['cause']})" if record["cause"] in ("unknown", "unasked") else ""
    move = None if record["percent"] is None else show_move(record["percent"])
    return cells | {"field": column_heading(field) + cause, "old": old, "new": new, "change": move}
