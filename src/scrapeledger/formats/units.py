"""The units of a result's columns. They are kept in its Arrow schema, so that a workbook can format money."""

from typing import TYPE_CHECKING

import msgspec

if TYPE_CHECKING:
    import pyarrow as pa

_KEY = b"scrapeledger.units"


class Units(msgspec.Struct, frozen=True):
    """Which columns of a result are certain to be money, percentages or links."""

    money: dict[str, str | None] = {}
    """Each column of minor units, with the column of its currency, or None where the schema has no currency."""
    field_types: dict[str, dict[str, str]] = {}
    """For rows of changes: each field's type, by the row's `table_name`, or under "" if rows have none."""
    percents: list[str] = []
    links: list[str] = []
    first: list[str] = []
    """The columns to show first."""


def with_units(rows: "pa.RecordBatchReader", units: Units) -> "pa.RecordBatchReader":
    """The same rows, with `units` in their schema."""
    import pyarrow as pa

    return pa.RecordBatchReader.from_batches(rows.schema.with_metadata({_KEY: msgspec.json.encode(units)}), rows)


def units_of(schema: "pa.Schema") -> Units:
    """The units that `with_units` stored, or empty ones."""
    return msgspec.json.decode((schema.metadata or {}).get(_KEY, b"{}"), type=Units)
