"""One transaction in Postgres, which no other delivery shares. No message from here holds the URL."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import psycopg
from psycopg import errors
from psycopg.conninfo import conninfo_to_dict

from scrapeledger.errors import BusyError, Error, UsageError
from scrapeledger.sql import name

_EXAMPLE = "postgresql://USER@HOST:5432/DATABASE"
_NAMING_A_SERVER = ("PGHOST", "PGHOSTADDR", "PGPORT", "PGDATABASE", "PGUSER", "PGSERVICE")
_CONNECT_SECONDS = 30
_LONGEST_WAIT_MS = 2**31 - 1
_MARK = "made by scrape-cli"
"""The name of a constraint on each of our tables. Unlike a comment, nobody overwrites it, and it is in every dump."""


@dataclass(frozen=True)
class Database:
    """The Postgres schema that holds the mirror, within the delivery's transaction."""

    connection: psycopg.Connection[Any]
    namespace: str

    def execute(self, statement: str, parameters: list[Any] | None = None) -> psycopg.Cursor[Any]:
        """Run a statement, whose parameters are `$1`, `$2` and so on."""
        return self.connection.execute(statement, parameters)

    def qualified(self, table: str) -> str:
        """A table's name as SQL, which cannot mean one further along the search path."""
        return f"{name(self.namespace)}.{name(table)}"

    def create(self, table: str, columns: str, options: str = "") -> None:
        """Make a table that `columns_of` will know as ours."""
        self.execute(
            f"CREATE TABLE {self.qualified(table)} ({columns}, CONSTRAINT {name(_MARK)} CHECK (true)) {options}"
        )

    def columns_of(self, table: str) -> dict[str, str]:
        """The type of each column of one of our tables, or nothing if the name is free. Another's table is an error."""
        columns = self.execute(
            """SELECT attname, format_type(atttypid, atttypmod),
                   EXISTS (SELECT FROM pg_constraint WHERE conrelid = attrelid AND conname = $2)
               FROM pg_attribute WHERE attrelid = to_regclass($1) AND attnum > 0 AND NOT attisdropped""",
            [self.qualified(table), _MARK],
        ).fetchall()
        if not all(is_ours for _, _, is_ours in columns):
            raise Error(
                f"Postgres already has {self.namespace}.{table}, which scrape-cli did not make, so nothing was "
                f"changed. Rename it, or {OWN_SCHEMA}."
            )
        return {column: kind for column, kind, _ in columns}


OWN_SCHEMA = (
    "give the mirror a Postgres schema of its own: run CREATE SCHEMA prices, "
    "and add ?options=-csearch_path%3Dprices to the URL"
)


@contextmanager
def transaction(url: str | None, wait: float) -> Iterator[Database]:
    """All that the block does is kept, or none of it. It begins once any other delivery there has ended."""
    connection = _connect(_settings(url))
    try:
        # Under a stricter level, a delivery that waited would not see what it had waited for.
        connection.isolation_level = psycopg.IsolationLevel.READ_COMMITTED
        patience = max(1, int(min(wait * 1000, _LONGEST_WAIT_MS)))
        connection.execute(f"SET LOCAL lock_timeout = {patience}; SET LOCAL work_mem = '64MB'; SET LOCAL jit = off")
        [(namespace,)] = connection.execute("SELECT current_schema()").fetchall()
        if namespace is None:
            raise Error(
                "Postgres has no schema on the search_path that this user may use. "
                "Make it with CREATE SCHEMA, or grant USAGE and CREATE on it."
            )
        connection.execute("SELECT pg_advisory_xact_lock(hashtext('scrape-cli'), hashtext($1))", [namespace])
        yield Database(connection, namespace)
        connection.commit()
    except psycopg.Error as error:
        raise _in_our_words(error) from None
    finally:
        connection.close()


def _settings(url: str | None) -> dict[str, Any]:
    """libpq fills in the rest from the PG variables."""
    if url is None:
        if not any(os.environ.get(variable) for variable in _NAMING_A_SERVER):
            raise UsageError(f"Name the database: give a URL such as {_EXAMPLE}, or set PGHOST and PGDATABASE.")
        return {}
    unreadable = UsageError(
        f"That is not a Postgres URL, such as {_EXAMPLE}. Check it and its options. "
        "In a password, write @ as %40, / as %2F and % as %25, or else put the password in PGPASSWORD."
    )
    # With a bare @ or /, libpq would take part of the password for a host or a database, and quote it.
    authority, _, path = url.partition("://")[2].partition("/")
    if not url.strip() or authority.count("@") > 1 or "@" in path.partition("?")[0]:
        raise unreadable
    try:
        settings = dict(conninfo_to_dict(url))
    except (psycopg.Error, UnicodeError):
        raise unreadable from None
    # Where the host was left out, this is the password.
    if not re.fullmatch(r"[\d,]*", str(settings.get("port", ""))):
        raise unreadable
    return settings


def _connect(settings: dict[str, Any]) -> psycopg.Connection[Any]:
    defaults: dict[str, Any] = {"fallback_application_name": "scrape-cli"}
    if "PGCONNECT_TIMEOUT" not in os.environ:
        defaults["connect_timeout"] = _CONNECT_SECONDS
    settings = defaults | settings | {"client_encoding": "UTF8"}
    try:
        # Prepared statements would not get through a connection pooler.
        return psycopg.connect(cursor_factory=psycopg.RawCursor, prepare_threshold=None, **settings)
    except (psycopg.Error, UnicodeError) as error:
        raise Error(
            f"Cannot connect to Postgres: {_cause(error)}. "
            "Check that the server is running, and the host, port, database, user and password."
        ) from None


def _in_our_words(error: psycopg.Error) -> Error:
    if isinstance(error, errors.LockNotAvailable | errors.DeadlockDetected):
        return BusyError(
            "The mirror in Postgres is locked by another delivery or session. Nothing is lost: try again later."
        )
    if isinstance(error, errors.InsufficientPrivilege):
        remedy = "Deliver as the owner of the mirror's tables, with CREATE on the schema and TEMPORARY on the database."
    elif isinstance(error, errors.UntranslatableCharacter):
        remedy = "Deliver to a database whose encoding is UTF8."
    elif isinstance(error, psycopg.IntegrityError | errors.FeatureNotSupported):
        remedy = "Drop the constraint or view of your own that is in the way, and deliver again."
    else:
        remedy = "Nothing is lost: deliver again once that is put right."
    return Error(f"Postgres did not take the delivery: {_cause(error)}. {remedy}")


def _cause(error: Exception) -> str:
    """The later lines are hints, or quote whole rows."""
    return " ".join(str(error).partition("\n")[0].removeprefix("connection failed: ").split()).rstrip(".")
