"""`sql`: a person's own statements, which may read anything and write nothing."""

import re
from collections.abc import Iterator
from contextlib import chdir, contextmanager

import duckdb
import pyarrow as pa
from duckdb import DuckDBPyRelation, StatementType

from scrapeledger.errors import UsageError
from scrapeledger.sql import Connection, commas, name
from scrapeledger.store.connection import reading
from scrapeledger.store.read.changes import stream
from scrapeledger.workspace.layout import Layout

# With the store read-only and the settings locked, CREATE and SET reach only temporary objects and variables.
_HARMLESS = {"SELECT", "EXPLAIN", "PRAGMA", "CALL", "CREATE", "SET", "MULTI"}
"""A PIVOT is MULTI: it first makes a temporary type."""
_LOCK = "SET allow_persistent_secrets = false; SET lock_configuration = true"
_WORD = re.compile(rb"\w+")
_WRITES_A_FILE = re.compile(rb"\bcopy\b.*\bto\b|\bexport database\b", re.I)
_SHOWN_AS_TEXT = {"INTERVAL", "BIT", "BIGNUM", "TIME WITH TIME ZONE", "VARIANT", "UHUGEINT"}
_READ_ONLY = (
    "`sql` only reads. To save a result, use --output FILE; to add a table of your own, open store.duckdb in DuckDB."
)


@contextmanager
def query(workspace: Layout, script: str, wait: float) -> Iterator[pa.RecordBatchReader]:
    """The result of the last statement. Within the block, the workspace is the current folder."""
    with reading(workspace, wait) as db, chdir(workspace.root):
        db.execute(_LOCK)
        with _as_usage_error(duckdb.Error):
            rows = stream(_presentable(_run(db, script)))
        yield pa.RecordBatchReader.from_batches(rows.schema, _batches(rows))


def _run(db: Connection, script: str) -> DuckDBPyRelation:
    statements = db.extract_statements(script)
    if not all(_only_reads(statement) for statement in statements):
        raise UsageError(_READ_ONLY)
    for statement in statements[:-1]:
        db.execute(statement).fetchall()
    result = db.sql(statements[-1]) if statements else None
    if result is None:
        raise UsageError("There is no query to answer. Try: scrape-cli sql 'SHOW TABLES'")
    if statements[-1].type == StatementType.EXPLAIN:
        return result.project("unnest(string_split(explain_value, chr(10))) AS plan")
    return result


def _only_reads(statement: duckdb.Statement) -> bool:
    """A read-only connection still writes other files, also from within WITH or EXPLAIN ANALYZE."""
    text = statement.query.encode()
    starts = (at for at, kind in duckdb.tokenize(statement.query) if kind == duckdb.token_type.keyword)
    keywords = b" ".join(word[0] for at in starts if (word := _WORD.match(text, at)))
    return statement.type.name in _HARMLESS and not _WRITES_A_FILE.search(keywords)


def _presentable(result: DuckDBPyRelation) -> DuckDBPyRelation:
    """Distinct column names, and text for the types that Arrow would hand over as their raw parts."""
    names: list[str] = []
    for given in result.columns:
        spellings = (f"{given}_{number}" if number else given for number in range(len(names) + 1))
        names.append(next(spelling for spelling in spellings if spelling not in names))
    casts = ["::VARCHAR" if str(kind) in _SHOWN_AS_TEXT else "" for kind in result.types]
    if names == result.columns and not any(casts):
        return result
    columns = enumerate(zip(casts, names, strict=True), 1)
    return result.project(commas(f"#{position}{cast} AS {name(label)}" for position, (cast, label) in columns))


def _batches(rows: pa.RecordBatchReader) -> Iterator[pa.RecordBatch]:
    """An error in a late row comes through Arrow, as one of its own."""
    with _as_usage_error(duckdb.Error, pa.ArrowException, OSError):
        yield from rows


@contextmanager
def _as_usage_error(*kinds: type[Exception]) -> Iterator[None]:
    try:
        yield
    except duckdb.OutOfMemoryException:
        raise
    except kinds as error:
        lines = [line for line in str(error).splitlines() if line.strip()]
        raise UsageError(_READ_ONLY if "read-only mode" in lines[0] else "\n".join(lines)) from None
