"""DuckDB helpers: a connection with our settings, and names, values and types written as SQL."""

import glob
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import datetime
from decimal import Decimal
from pathlib import Path
from typing import Any

import duckdb

from scrapeledger.config.schema import DECIMAL_DIGITS, DECIMAL_PLACES, FieldType
from scrapeledger.errors import Error
from scrapeledger.workspace.layout import Layout, scratch_folder

Connection = duckdb.DuckDBPyConnection

_MEMORY_VARIABLE = "SCRAPE_CLI_SQL_MEMORY"
_DEFAULT_MEMORY = "1GB"
_MOST_THREADS = 8
"""Each thread needs its share of the memory limit."""
_OLDEST_READER = "v1.4.0"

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


@contextmanager
def in_memory(workspace: Layout) -> Iterator[Connection]:
    """A connection for work on Parquet files, with no store behind it."""
    with translated(workspace.root), scratch_folder(workspace, make=False) as spill, connect(spill) as db:
        yield db


def connect(spill: Path) -> Connection:
    """A DuckDB of its own, whose settings no other connection shares. Large queries spill into `spill`."""
    db = duckdb.connect(
        ":memory:",
        config={
            "storage_compatibility_version": _OLDEST_READER,
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "memory_limit": _memory_limit(),
            "threads": min(os.cpu_count() or 1, _MOST_THREADS),
            "temp_directory": str(spill),
        },
    )
    db.execute("SET GLOBAL TimeZone = 'UTC'; SET enable_progress_bar = false")
    return db


@contextmanager
def transaction(db: Connection) -> Iterator[None]:
    """The block's writes are kept together, or not at all."""
    db.execute("BEGIN")
    try:
        yield
    except BaseException:
        db.execute("ROLLBACK")
        raise
    db.execute("COMMIT")


@contextmanager
def registered(db: Connection, table: str, rows: object) -> Iterator[None]:
    """Within the block, queries can read the Arrow table `rows` by that name."""
    db.register(table, rows)
    yield
    db.unregister(table)


@contextmanager
def translated(path: Path) -> Iterator[None]:
    """Turn DuckDB's errors into ours, which name `path` and a remedy."""
    try:
        yield
    except duckdb.Error as error:
        cause = str(error).splitlines()[0]
        if isinstance(error, duckdb.OutOfMemoryException):
            remedy = f"Allow more than {_memory_limit()}, as in {_MEMORY_VARIABLE}=4GB."
        elif re.search("No space left|too large|quota", cause):
            remedy = "Free some disk space and run the command again; nothing was lost."
        else:
            remedy = "Run `scrape-cli verify`. If the store is damaged, restore it from a backup and ingest again."
        raise Error(f"{path}: {cause}. {remedy}") from error


def _memory_limit() -> str:
    return os.environ.get(_MEMORY_VARIABLE, _DEFAULT_MEMORY)


def ran_out_of_memory(error: Error) -> bool:
    """Whether an error from `translated` is due to the memory limit, and so says nothing about the file."""
    return isinstance(error.__cause__, duckdb.OutOfMemoryException)


def name(identifier: str) -> str:
    """A table's or column's name, quoted."""
    return '"' + identifier.replace('"', '""') + '"'


def literal(value: str | Path | datetime | Decimal | int | None) -> str:
    """A value as an SQL literal, for views and generated expressions, which cannot take parameters."""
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
    """The test that `column` holds one of `values`, of which there may be none."""
    listed = commas(map(literal, values))
    if not listed:
        return "false"
    return f"{column} IN ({listed})"


def parquet(*paths: Path) -> str:
    """A scan of exactly these files, whatever characters their paths hold."""
    unglobbed = (glob.escape(str(path)) for path in paths)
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
    """The typed value of JSON from the change log."""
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
    """The one number that a statement gives."""
    return int(row(db, statement, parameters)[0])


def column(db: Connection, statement: str, parameters: object = None) -> list[Any]:
    """The first column of a result."""
    return [values[0] for values in db.execute(statement, parameters).fetchall()]


def copy_to(db: Connection, select: str, path: Path) -> None:
    """Write a query's result as Parquet."""
    db.execute(f"COPY ({select}) TO {literal(path)} (FORMAT parquet, COMPRESSION zstd, USE_TMP_FILE false)")
