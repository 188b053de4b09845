"""Changes and an item's history, as people read them."""

import shutil
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any, TextIO

import pyarrow as pa

from scrapeledger.cli.options import Format
from scrapeledger.cli.output import text_destination, write_rows
from scrapeledger.cli.plot import step_chart
from scrapeledger.cli.tables import print_heading, print_table
from scrapeledger.cli.terminal import reporter
from scrapeledger.config.schema import Schema
from scrapeledger.showing import printable, show_time, show_value
from scrapeledger.store.read.item import Item, Series, decode_value

_WIDEST_PLOT = 100


def write_changes(
    rows: pa.RecordBatchReader, schemas: dict[str, Schema], columns: list[str], format: Format, output: Path | None
) -> None:
    """`columns` are those of the table. The other formats keep every column, with exact values."""
    if format is Format.TABLE:
        with text_destination(output) as file:
            print_changes(rows, schemas, columns, file)
    else:
        write_rows(rows, format, output)


def print_changes(rows: pa.RecordBatchReader, schemas: dict[str, Schema], columns: list[str], file: TextIO) -> None:
    records: Iterator[dict[str, Any]] = (record for batch in rows for record in batch.to_pylist())
    if (first := next(records, None)) is None:
        reporter.note("No changes.")
        return
    shown = (_cells(record, schemas[record["table_name"]]) for record in chain([first], records))
    print_table(columns, ([cells[column] for column in columns] for cells in shown), file=file)


def print_item(item: Item, series: Series | None, file: TextIO) -> None:
    present = item.present
    title = f": {present.title}" if present and present.title else ""
    print_heading(f"{item.source} {item.source_id}{title}", file)
    if present is None:
        print("A repair withdrew this item.", file=file)
        return
    state = "" if present.logged["listed"] else ", now delisted"
    lines = [
        *filter(None, [present.url]),
        f"Seen from {show_time(present.first_seen)} to {show_time(present.last_seen)}{state}",
        "",
    ]
    if series:
        width = min(shutil.get_terminal_size().columns, _WIDEST_PLOT)
        chart = step_chart(
            series.steps, lambda value: show_value(item.schema, series.field, value, series.currency), width
        )
        lines += [series.field, *chart, ""]
    print(printable("\n".join(lines)), file=file, flush=True)


def _cells(record: dict[str, Any], schema: Schema) -> dict[str, object]:
    cells = record | {"when": show_time(record["changed_at"]), "id": record["source_id"]}
    if (field := record["field"]) is None:
        return cells | dict.fromkeys(("old", "new", "change"))
    old, new = (decode_value(schema, field, record[side]) for side in ("old_value", "new_value"))
    numeric = field in schema.fields and schema.fields[field].numeric
    comparable = numeric and old and new is not None and record["old_currency"] == record["currency"]
    # Doubt is rare, so it goes beside the field and takes no column of its own.
    doubt = " (cause unknown)" if record["cause"] == "unknown" else ""
    return cells | {
        "field": field + doubt,
        "old": show_value(schema, field, old, record["old_currency"]),
        "new": show_value(schema, field, new, record["currency"]),
        "change": f"{(new - old) / abs(old):+,.1%}" if comparable else None,
    }
