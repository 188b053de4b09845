"""Changes, items, and an item's history with its chart, as people read them."""

from __future__ import annotations

import shutil
from collections.abc import Iterator
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING, Any, TextIO

import pyarrow as pa

from scrapeledger.cli.chart import step_chart
from scrapeledger.cli.tables import print_heading, print_table
from scrapeledger.cli.terminal import terminal
from scrapeledger.formats.units import Units, with_units
from scrapeledger.showing import column_heading, printable, shortened, show_change, show_move, show_time, show_value

if TYPE_CHECKING:
    from scrapeledger.config.schema import Schema
    from scrapeledger.store.read.item import ItemSummary

_WIDEST_PLOT = 100
_FIELDS_AT_A_GLANCE = 4
_WIDEST_NAME, _WIDEST_VALUE = 40, 80


def print_changes(rows: pa.RecordBatchReader, schemas: dict[str, Schema], columns: list[str], file: TextIO) -> None:
    records: Iterator[dict[str, Any]] = (record for batch in rows for record in batch.to_pylist())
    if (first := next(records, None)) is None:
        terminal.note("No changes.")
        return
    shown = (_cells(record, schemas[record["table_name"]]) for record in chain([first], records))
    print_table(columns, ([cells[column] for column in columns] for cells in shown), file=file)


def with_field_types(rows: pa.RecordBatchReader, schemas: dict[str, Schema]) -> pa.RecordBatchReader:
    """Rows of changes that say how a workbook is to show them."""
    types: dict[str, dict[str, str]] = {
        table: {field: spec.type for field, spec in schema.fields.items()} for table, schema in schemas.items()
    }
    first = ["title", "sku", "field", "old_value", "new_value", "percent", "item_url", "changed_at", "source"]
    return with_units(rows, Units(field_types=types, first=first, percents=["percent"], links=["item_url"]))


def print_items(rows: pa.RecordBatchReader, schemas: dict[str, Schema], fields: list[str], file: TextIO) -> None:
    """With no `fields`, the first few tracked ones: a whole row is too wide to read."""
    records: Iterator[dict[str, Any]] = (record for batch in rows for record in batch.to_pylist())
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
        return f"{text} (stale)" if item[field] is not None and field in item["stale_fields"] else text

    def line(item: dict[str, Any]) -> list[str]:
        seen = show_time(item["last_seen"]) + (" (delisted)" if item["delisted_at"] else "")
        return [item["source"], short_key(item["source_id"]), *(value(item, field) for field in shown), seen]

    print_table(
        ["source", "id", *map(column_heading, shown), "last seen"], map(line, chain([first], records)), file=file
    )


def print_item(item: ItemSummary, file: TextIO) -> None:
    """The heading of an item's history, with its chart."""
    title = f": {shortened(item.title, _WIDEST_VALUE)}" if item.title else ""
    print_heading(f"{item.source} {item.source_id}{title}", file)
    if item.first_seen is None or item.last_seen is None:
        print("A repair withdrew this item.", file=file)
        return
    state = "" if item.listed else ", now delisted"
    lines = [item.url] if item.url else []
    lines += [f"Seen from {show_time(item.first_seen)} to {show_time(item.last_seen)}{state}"]
    lines += [
        f"{column_heading(field)} is stale: it was last read on {show_time(at)}" for field, at in item.stale.items()
    ]
    lines.append("")
    series = item.series
    if series:
        width = min(shutil.get_terminal_size().columns, _WIDEST_PLOT)
        label = partial(show_value, item.schema, series.field, currency=series.currency)
        lines += [column_heading(series.field), *step_chart(series.steps, label, width), ""]
    print(printable("\n".join(lines)), file=file, flush=True)


def _cells(record: dict[str, Any], schema: Schema) -> dict[str, object]:
    title = shortened(record["title"] or "", _WIDEST_NAME)
    cells = record | {"when": show_time(record["changed_at"]), "id": short_key(record["source_id"]), "title": title}
    if (field := record["field"]) is None:
        return cells | dict.fromkeys(("old", "new", "change"))
    currencies = record["old_currency"], record["currency"]
    old, new = show_change(schema, field, record["old_value"], record["new_value"], currencies, _WIDEST_VALUE)
    # Another cause than the site is rare, so it goes beside the field and takes no column of its own.
    cause = f" (cause {record['cause']})" if record["cause"] in ("unknown", "unasked") else ""
    move = None if record["percent"] is None else show_move(record["percent"])
    return cells | {"field": column_heading(field) + cause, "old": old, "new": new, "change": move}


def short_key(key: str) -> str:
    """A URL's end is what tells it from the others. `history` and `trace` find an item by that too."""
    return key if len(key) <= _WIDEST_NAME else f"…{key[1 - _WIDEST_NAME :]}"
