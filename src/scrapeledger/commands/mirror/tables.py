"""The mirror's tables: their names and types in Postgres, and the SQL that makes and fills them.

A table is never dropped, and a row that stays is updated in place, so what people have built on them goes on working.
"""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from scrapeledger.commands.mirror.server import Database
from scrapeledger.config.schema import Schema
from scrapeledger.sql import commas, name, to_json
from scrapeledger.store.read.public_tables import PublicTable

_LONGEST_NAME = 63
_SYSTEM_COLUMNS = {"tableoid", "xmin", "cmin", "xmax", "cmax", "ctid"}
_TYPES = {
    "VARCHAR": "text",
    "VARCHAR[]": "text[]",
    "BIGINT": "bigint",
    "INTEGER": "integer",
    "DECIMAL": "numeric",
    "BOOLEAN": "boolean",
    "TIMESTAMP WITH TIME ZONE": "timestamp with time zone",
    "JSON": "jsonb",
}
_BYTES_AT_ONCE = 1 << 17


@dataclass(frozen=True)
class MirrorTable:
    """One of the store's public tables, as Postgres has it."""

    origin: PublicTable
    name: str
    columns: dict[str, str]
    """The Postgres type of each, in the order of the origin's."""
    identity: list[str]
    """The columns that agree if two rows are the same one. A rebuilt store gives an id to another item."""
    indexes: list[str]
    items: "MirrorTable | None" = None
    """For a table of changes: that of their items, which says what source each is from."""

    @property
    def values(self) -> list[str]:
        """DuckDB's SQL for each column, as text that Postgres reads."""
        return [
            _as_text(name(column), kind)
            for column, kind in zip(self.origin.columns, self.columns.values(), strict=True)
        ]


def mirror_tables(schema: Schema, items: PublicTable, changes: PublicTable) -> list[MirrorTable]:
    """A schema's changes and then its items, which is the order to fill them in."""
    names = _fitted([items.name, changes.name])
    # By age, so that a new field never takes the name of an older one.
    by_age = sorted(schema.fields, key=lambda field: (schema.fields[field].since, field))
    columns = _fitted([*(column for column in items.columns if column not in schema.fields), *by_age])
    item_table = MirrorTable(
        items,
        names[items.name],
        {columns[column]: _type_of(kind) for column, kind in items.columns.items()},
        identity=["id", "source", "source_id"],
        # A key may be a URL that is too long for a B-tree.
        indexes=["USING hash (source_id)"],
    )
    columns = _fitted(changes.columns)
    item_id = columns[f"{schema.entity}_id"]
    change_table = MirrorTable(
        changes,
        names[changes.name],
        {columns[column]: _type_of(kind) for column, kind in changes.columns.items()},
        identity=["id", item_id],
        indexes=[f"({name(item_id)}, changed_at)", "(field, changed_at)"],
        items=item_table,
    )
    return [change_table, item_table]


def create(database: Database, table: MirrorTable) -> None:
    """Make the table. `fill` adds its indexes, which is quicker once it has rows."""
    columns = commas(f"{name(column)} {kind}" for column, kind in table.columns.items())
    # Each run updates every item's `last_seen`. With room on its page, that touches no index and wastes no space.
    database.create(table.name, columns, "" if table.items else "WITH (fillfactor = 45)")


def fill(database: Database, table: MirrorTable, rows: Path | None) -> None:
    """Give a table that was just made its rows and indexes."""
    target = database.qualified(table.name)
    if rows:
        _copy(database, table, target, rows)
    database.execute(f"ALTER TABLE {target} ADD PRIMARY KEY (id)")
    for index in table.indexes:
        database.execute(f"CREATE INDEX ON {target} {index}")
    database.execute(f"ANALYZE {target}")


def adapt(database: Database, table: MirrorTable, present: dict[str, str]) -> bool:
    """Add or retype columns until the `present` ones fit, and say whether any had to be.

    Readers queue behind a statement that waits for its lock, so this raises LockNotAvailable if a reader is at work.
    """
    changes = [
        f"ALTER COLUMN {name(column)} TYPE {kind} USING NULL"
        if column in present
        else f"ADD COLUMN {name(column)} {kind}"
        for column, kind in table.columns.items()
        if present.get(column) != kind
    ]
    if changes:
        target = database.qualified(table.name)
        database.execute(f"LOCK TABLE {target} NOWAIT; ALTER TABLE {target} {commas(changes)}")
    return bool(changes)


def empty_columns(database: Database, table: MirrorTable, columns: Iterable[str]) -> None:
    """Set the columns that the store no longer has to null. None is dropped, since a view may use it."""
    for column in map(name, columns):
        database.execute(f"UPDATE {database.qualified(table.name)} SET {column} = NULL WHERE {column} IS NOT NULL")


def merge(database: Database, table: MirrorTable, rows: Path | None, whole: list[str] | None) -> tuple[int, int]:
    """Put `rows` in the table. They are all that it is to have of the sources in `whole`, or with None, of any.

    Gives the number of rows that were written, and of those that were removed. A row that is right is not rewritten.
    """
    target = database.qualified(table.name)
    columns = [name(column) for column in table.columns]
    database.execute(f"CREATE TEMP TABLE _sent AS SELECT {commas(columns)} FROM {target} WITH NO DATA")
    if rows:
        _copy(database, table, "pg_temp._sent", rows)
    removed = _remove_unsent(database, table, whole) if whole != [] else 0
    moving = [name(column) for column in table.columns if column not in table.identity]
    kept, sent = (commas(f"{side}.{column}" for column in moving) for side in ("kept", "excluded"))
    # This goes through the table once, in order. A join of such wide rows spills, and comes back to each page often.
    written = database.execute(
        f"""INSERT INTO {target} AS kept ({commas(columns)}) SELECT * FROM pg_temp._sent
            ON CONFLICT (id) DO UPDATE SET ({commas(moving)}) = ({sent}) WHERE ({kept}) IS DISTINCT FROM ({sent})"""
    ).rowcount
    database.execute("DROP TABLE pg_temp._sent")
    return written, removed


def _remove_unsent(database: Database, table: MirrorTable, sources: list[str] | None) -> int:
    database.execute(f"ANALYZE pg_temp._sent ({commas(map(name, table.identity))})")
    same = " AND ".join(f"sent.{column} = kept.{column}" for column in map(name, table.identity))
    is_unsent = f"NOT EXISTS (SELECT FROM pg_temp._sent sent WHERE {same})"
    delete = f"DELETE FROM {database.qualified(table.name)} kept WHERE {is_unsent}"
    if sources is None:
        return database.execute(delete).rowcount
    of_sources = "source = ANY($1)"
    if table.items:
        of_sources = (
            f"{name(table.identity[1])} IN (SELECT id FROM {database.qualified(table.items.name)} WHERE {of_sources})"
        )
    return database.execute(f"{delete} AND {of_sources}", [sources]).rowcount


def _copy(database: Database, table: MirrorTable, target: str, rows: Path) -> None:
    statement = f"COPY {target} ({commas(map(name, table.columns))}) FROM STDIN (FORMAT csv)"
    with database.connection.cursor().copy(statement) as copy, rows.open("rb") as file:
        while part := file.read(_BYTES_AT_ONCE):
            copy.write(part)


def _fitted(names: Iterable[str]) -> dict[str, str]:
    """Each name as it is in Postgres. Postgres cuts a long name in a query in the same way, so the whole one works."""
    fitted: dict[str, str] = {}
    for whole in names:
        short = whole[:_LONGEST_NAME]
        if whole in _SYSTEM_COLUMNS:
            short = f"_{whole}"
        elif short in fitted.values():
            short = f"{whole[: _LONGEST_NAME - 9]}_{hashlib.sha256(whole.encode()).hexdigest()[:8]}"
        fitted[whole] = short
    return fitted


def _type_of(kind: str) -> str:
    return _TYPES[kind.partition("(")[0]]


def _as_text(column: str, kind: str) -> str:
    """DuckDB's SQL for a column as text that Postgres reads. Postgres can hold no NUL, so that becomes U+FFFD."""
    match kind:
        case "text":
            return f"replace({column}, chr(0), chr(65533))"
        case "jsonb":
            # Escaped backslashes are spelled another way first, so that each `\u0000` that is left is a NUL.
            return rf"replace(replace({column}::VARCHAR, '\\', '\u005c'), '\u0000', chr(65533))"
        case "numeric":
            return to_json(column, "decimal")
        case "text[]":
            return f"'{{' || trim(to_json({column})::VARCHAR, '[]') || '}}'"
    return column
