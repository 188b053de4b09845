"""`sql`: a person's own statements, which may read anything and write nothing."""

import re
from collections.abc import Iterator
from contextlib import chdir, contextmanager

import duckdb
import pyarrow as pa
from duckdb import DuckDBPyRelation, StatementType

from scrapeledger.audit.results import stream
from scrapeledger.store.connection import reading
from scrapeledger.store.sql import Connection, commas, name
from scrapeledger.workspace.errors import UsageError
from scrapeledger.workspace.layout import Workspace

# With the store read-only and the settings locked, CREATE and SET reach only temporary objects and variables.
_HARMLESS = (StatementType.SELECT, StatementType.CREATE, StatementType.SET, StatementType.EXPLAIN)
_LOCK = "SET allow_persistent_secrets = false; SET lock_configuration = true"
_WRITES_A_FILE = re.compile(r"\s*(copy|export)\s+[\w(\"]", re.I)
_SHOWN_AS_TEXT = {"INTERVAL", "BIT", "BIGNUM", "TIME WITH TIME ZONE", "VARIANT", "UHUGEINT"}
_READ_ONLY = (
    "`sql` only reads. To save a result, use --output FILE; to add a table of your own, open store.duckdb in DuckDB."
)


@contextmanager
def query(workspace: Workspace, script: str, wait: float) -> Iterator[pa.RecordBatchReader]:
    """The result of the last statement. Within the block, the workspace is the current folder."""
    with reading(workspace, wait) as db, chdir(workspace.root):
        db.execute(_LOCK)
        with _as_usage_error():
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
    return result


def _only_reads(statement: duckdb.Statement) -> bool:
    """EXPLAIN ANALYZE runs its statement, so the type alone does not tell."""
    text = statement.query.encode()
    keywords = (at for at, kind in duckdb.tokenize(statement.query) if kind == duckdb.token_type.keyword)
    explains_a_write = statement.type == StatementType.EXPLAIN and any(
        _WRITES_A_FILE.match(text[at:].decode(errors="replace")) for at in keywords
    )
    return statement.type in _HARMLESS and not explains_a_write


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
    with _as_usage_error(pa.ArrowException, OSError):
        yield from rows


@contextmanager
def _as_usage_error(*more: type[Exception]) -> Iterator[None]:
    try:
        yield
    except duckdb.OutOfMemoryException:
        raise
    except (duckdb.Error, *more) as error:
        lines = [line for line in str(error).splitlines() if line.strip()]
        raise UsageError(_READ_ONLY if "read-only mode" in lines[0] else "\n".join(lines)) from None
