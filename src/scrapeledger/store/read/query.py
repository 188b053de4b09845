"""`sql`: running the user's own statements, which may read anything and write nothing.

Paths in them start from the workspace. DuckDB has no setting for that: `file_search_path` prefers a file in the working
folder, and splits at commas. So statements that open a file run in a child process, which starts in the workspace.
"""

import json
import pickle
import re
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import chain
from os.path import abspath
from typing import Any, BinaryIO

import duckdb
import pyarrow as pa
from duckdb import DuckDBPyRelation, StatementType

from scrapeledger.errors import Error, UsageError, from_os_error
from scrapeledger.formats.units import Units, with_units
from scrapeledger.sql import Connection, commas, name, row
from scrapeledger.store import ledger
from scrapeledger.store.connection import reading
from scrapeledger.store.read.changes import money_of, stream
from scrapeledger.workspace import locks
from scrapeledger.workspace.layout import Layout

# With the store read-only and the settings locked, CREATE and SET reach only temporary objects and variables.
_HARMLESS = {"SELECT", "EXPLAIN", "PRAGMA", "CALL", "CREATE", "SET", "MULTI"}
"""A PIVOT is MULTI: it first makes a temporary type."""
_WORD = re.compile(rb"\w+")
_WRITES_A_FILE = re.compile(rb"\bcopy\b.*\bto\b|\bexport database\b", re.I)
_SHOWN_AS_TEXT = {"INTERVAL", "BIT", "BIGNUM", "TIME WITH TIME ZONE", "VARIANT", "UHUGEINT"}
_READ_ONLY = (
    "`sql` only reads. To save a result, use --output FILE; to add a table of your own, open store.duckdb in DuckDB."
)
_START_CHILD = f"import sys; sys.path[:] = sys.argv[2:]; from {__name__} import _serve; _serve(int(sys.argv[1]))"

_Money = dict[str, str | None]
"""Each money column, with the column of its currency."""
_Parsed = dict[str, Any]
"""A part of DuckDB's parse tree."""

_OF_PRICE_CHANGES: _Money = {
    "old_value": "old_currency",
    "new_value": "currency",
    "difference": "currency",
    "low_30d": "currency",
}


@contextmanager
def query(workspace: Layout, script: str, wait: float) -> Iterator[pa.RecordBatchReader]:
    """The result of the last statement, which can be read within the block."""
    with reading(workspace, wait) as db:
        db.execute("SET enable_external_access = false")
        rows = None
        with _as_usage_error(duckdb.Error), suppress(duckdb.PermissionException):
            rows = _answer(db, script)
        if rows is not None:
            yield rows
            return
    with locks.using_rows(workspace), _in_child(workspace, script, wait) as rows:
        yield rows


def _answer(db: Connection, script: str) -> pa.RecordBatchReader:
    db.execute("SET allow_persistent_secrets = false; SET lock_configuration = true")
    result = _presentable(_run(db, script))
    units = Units(money=_money_columns(db, script, result.columns))
    rows = stream(result)
    return with_units(pa.RecordBatchReader.from_batches(rows.schema, _batches(rows)), units)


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
    words = (_WORD.match(text, at) for at in starts)
    keywords = b" ".join(word[0] for word in words if word)
    return statement.type.name in _HARMLESS and not _WRITES_A_FILE.search(keywords)


def _presentable(result: DuckDBPyRelation) -> DuckDBPyRelation:
    """Distinct column names, and text for the types that Arrow would hand over as their raw parts."""
    names: list[str] = []
    for given in result.columns:
        spellings = [given, *(f"{given}_{number + 1}" for number in range(len(names)))]
        names.append(next(spelling for spelling in spellings if spelling not in names))
    casts = ["::VARCHAR" if str(kind) in _SHOWN_AS_TEXT else "" for kind in result.types]
    if names == result.columns and not any(casts):
        return result
    columns = enumerate(zip(casts, names, strict=True), 1)
    return result.project(commas(f"#{position}{cast} AS {name(label)}" for position, (cast, label) in columns))


def _batches(rows: pa.RecordBatchReader) -> Iterator[pa.RecordBatch]:
    """The same rows. An error in a later row is raised by Arrow and not by DuckDB, so it is caught here."""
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


@contextmanager
def _in_child(workspace: Layout, script: str, wait: float) -> Iterator[pa.RecordBatchReader]:
    ours, theirs = socket.socketpair()
    with ours, ours.makefile("rb") as answers:
        with theirs:
            child = subprocess.Popen(
                [sys.executable, "-P", "-c", _START_CHILD, str(theirs.fileno()), *map(abspath, sys.path)],
                cwd=workspace.root,
                pass_fds=[theirs.fileno()],
                start_new_session=True,  # Ctrl-C is for the parent to handle.
            )
        try:
            ours.sendall(pickle.dumps((workspace, script, wait)))
            messages = _received(answers)
            yield pa.RecordBatchReader.from_batches(next(messages), messages)
        finally:
            child.kill()
            child.wait()


def _received(answers: BinaryIO) -> Iterator[Any]:
    """What `_serve` sends, up to the end."""
    while True:
        try:
            message = pickle.load(answers)
        except (EOFError, ConnectionError, pickle.UnpicklingError):
            raise Error("The statement's process ended early, as when memory runs out. Run it again.") from None
        if message is None:
            return
        if isinstance(message, Error):
            raise message
        yield message


def _serve(descriptor: int) -> None:
    """The main function of the child. It sends the result's schema, each batch of rows, and then None or an error."""
    with suppress(ConnectionError), socket.socket(fileno=descriptor) as parent, parent.makefile("rb") as request:
        workspace, script, wait = pickle.load(request)
        ending = None
        try:
            with reading(workspace, wait) as db:
                with _as_usage_error(duckdb.Error):
                    rows = _answer(db, script)
                for message in chain([rows.schema], rows):
                    parent.sendall(pickle.dumps(message, pickle.HIGHEST_PROTOCOL))
        except Error as error:
            ending = error
        except OSError as error:
            ending = from_os_error(error)
        parent.sendall(pickle.dumps(ending))


def _money_columns(db: Connection, script: str, names: list[str]) -> _Money:
    """Which of `names`, the columns that `script` gives, are certain to be money. Only a plain SELECT has any.

    A name proves nothing: `price_cents / 100 AS price_cents` has another scale, and a join may put one shop's price
    beside another's currency. So a column counts only if it and its currency come straight from one of our views.
    """
    parsed = json.loads(row(db, "SELECT json_serialize_sql(?::VARCHAR)", [script])[0])
    if len(parsed.get("statements", ())) != 1:
        return {}
    select = parsed["statements"][0]["node"]
    if select["type"] != "SELECT_NODE" or select["cte_map"]["map"] or len(select["group_sets"]) > 1:
        return {}
    views = _money_of_views(db)
    tables = dict(_tables(select["from_table"]))
    if not set(tables.values()) <= views.keys():
        return {}
    shown = dict(_origins(select["select_list"], list(tables), names))
    money: _Money = {}
    for (alias, column), label in shown.items():
        of_view = views.get(tables.get(alias, ""), {})
        if column not in of_view:
            continue
        currency = of_view[column]
        if currency is None:
            money[label] = None
        elif (alias, currency) in shown:
            money[label] = shown[alias, currency]
        elif ("", currency) in shown and sum(currency in views[view].values() for view in tables.values()) == 1:
            money[label] = shown["", currency]
    return money


def _money_of_views(db: Connection) -> dict[str, _Money]:
    views: dict[str, _Money] = {"runs": {}}
    for schema in ledger.schemas(db).values():
        views[schema.table] = views[f"{schema.table}_at()"] = money_of(schema)
        views[f"{schema.entity}_price_changes"] = _OF_PRICE_CHANGES
        views[f"{schema.entity}_changes"] = {}
    return views


def _tables(source: _Parsed) -> Iterator[tuple[str, str]]:
    """The alias and the name of each table after FROM. The name is empty for anything else."""
    if source["type"] == "JOIN" and not source.get("alias"):
        yield from _tables(source["left"])
        yield from _tables(source["right"])
        return
    table = ""
    if source["type"] == "BASE_TABLE" and source.get("schema_name", "") in ("", "main"):
        table = source["table_name"].lower()
    elif source["type"] == "TABLE_FUNCTION":
        table = source["function"]["function_name"].lower() + "()"
    alias = source.get("alias", "").lower() or table.removesuffix("()")
    yield alias, "" if source.get("column_name_alias") else table


def _origins(select_list: list[_Parsed], aliases: list[str], names: list[str]) -> Iterator[tuple[tuple[str, str], str]]:
    """For each name that is a table's column: that table's alias, or "" if it is not said, and the column."""
    only = aliases[0] if len(aliases) == 1 else ""
    stars = [each for each in select_list if each["class"] == "STAR"]
    if not stars and len(select_list) == len(names):
        named = list(zip(select_list, names, strict=True))
    elif (
        len(stars) == 1 and _is_plain(stars[0]) and all(each["class"] in ("STAR", "COLUMN_REF") for each in select_list)
    ):
        start = select_list.index(stars[0])
        end = len(names) - (len(select_list) - start - 1)
        alias = stars[0]["relation_name"].lower() or only
        yield from (((alias, label), label) for label in names[start:end] if alias)
        named = [
            *zip(select_list[:start], names, strict=False),
            *zip(select_list[start + 1 :], names[end:], strict=True),
        ]
    else:
        return
    for expression, label in named:
        if expression["class"] == "COLUMN_REF":
            *table, column = (part.lower() for part in expression["column_names"])
            yield (table[-1] if table else only, column), label


def _is_plain(star: _Parsed) -> bool:
    return not any(star.get(part) for part in ("replace_list", "rename_list", "columns", "expr"))
