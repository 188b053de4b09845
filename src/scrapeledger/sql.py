"""Names, values and field types as SQL."""

from collections.abc import Iterable
from datetime import datetime
from decimal import Decimal
from pathlib import Path
from typing import Any

from duckdb import DuckDBPyConnection

from scrapeledger.config.schema import DECIMAL_DIGITS, DECIMAL_PLACES, FieldType

Connection = DuckDBPyConnection

DECIMAL = f"DECIMAL({DECIMAL_DIGITS}, {DECIMAL_PLACES})"
TYPES: dict[FieldType, str] = {
    "text": "VARCHAR",
    "integer": "BIGINT",
    "decimal": DECIMAL,
    "money": "BIGINT",
    "boolean": "BOOLEAN",
    "timestamp": "TIMESTAMPTZ",
    "json": "JSON",
}


def name(identifier: str) -> str:
    return '"' + identifier.replace('"', '""') + '"'


def literal(value: str | Path | datetime | Decimal | int | None) -> str:
    """For views and generated expressions, which cannot take parameters."""
    match value:
        case None:
            return "NULL"
        case datetime():
            return f"TIMESTAMPTZ '{value.isoformat()}'"
        case Decimal():
            return f"{value:f}"
        case int():
            return str(value)
    return "'" + str(value).replace("'", "''") + "'"


def commas(parts: Iterable[str]) -> str:
    return ", ".join(parts)


def one_of(column: str, values: Iterable[str | int]) -> str:
    listed = commas(map(literal, values))
    return f"{column} IN ({listed})" if listed else "false"


def parquet(*paths: Path) -> str:
    """A scan of exactly these files, whatever characters their paths hold."""
    unglobbed = ("".join(f"[{char}]" if char in "*?[" else char for char in str(path)) for path in paths)
    union = ", union_by_name = true" if len(paths) > 1 else ""
    return f"read_parquet([{commas(map(literal, unglobbed))}], hive_partitioning = false{union})"


def to_json(value: str, kind: FieldType) -> str:
    """A typed value as the JSON in the change log. Equal values give equal text."""
    match kind:
        case "decimal":
            return f"rtrim(rtrim(({value})::VARCHAR, '0'), '.')::JSON"
        case "timestamp":
            return (
                f"to_json(replace(strftime(make_timestamp(epoch_us({value})), '%Y-%m-%dT%H:%M:%S.%fZ'), '.000000', ''))"
            )
        case "json":
            return f"({value})::JSON"
    return f"to_json({value})"


def from_json(value: str, kind: FieldType) -> str:
    if kind == "json":
        return value
    # `->>` would round a long number through a double.
    text = f"(({value}) ->> '$')" if kind in ("text", "timestamp") else f"({value})::VARCHAR"
    return f"{text}::{TYPES[kind]}"


def row(db: Connection, statement: str, parameters: object = None) -> tuple[Any, ...]:
    """The only row of a result. A write gives the number of rows that it touched."""
    (only,) = db.execute(statement, parameters).fetchall()
    return only


def count(db: Connection, statement: str, parameters: object = None) -> int:
    return int(row(db, statement, parameters)[0])


def column(db: Connection, statement: str, parameters: object = None) -> list[Any]:
    return [values[0] for values in db.execute(statement, parameters).fetchall()]


def copy_to(db: Connection, select: str, path: Path) -> None:
    db.execute(f"COPY ({select}) TO {literal(path)} (FORMAT parquet, COMPRESSION zstd, USE_TMP_FILE false)")
