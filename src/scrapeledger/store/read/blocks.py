"""The public tables in blocks of neighbouring ids, so that a mirror can be sent only the blocks that it lacks.

The delivery feed tells of tracked values. A mirror also needs all that moves with no event: stamps, untracked fields,
readings within a tolerance, and changes that a repair restamps. A digest of the rows themselves misses none of that.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from scrapeledger.config.schema import Schema
from scrapeledger.sql import Connection, commas, count, literal, name, one_of
from scrapeledger.store import ledger

BLOCK_SIZE = 1024
"""A row's block is its id divided by this. Mirrors keep block numbers, so it is part of their format."""

Digests = dict[int, str]
"""A digest of one source's rows in each block that has any."""


@dataclass(frozen=True)
class PublicTable:
    """A schema's items or its changes."""

    name: str
    columns: dict[str, str]
    """The DuckDB type of each."""
    rows: str
    """A query for the columns, and `_source`."""


def public_tables(db: Connection) -> list[tuple[Schema, PublicTable, PublicTable]]:
    """Each schema in the store, with its items and its changes."""
    found = []
    for schema in ledger.schemas(db).values():
        items, changes = schema.table, f"{schema.entity}_changes"
        item_rows = f"SELECT *, source AS _source FROM main.{name(items)}"
        change_rows = f"""SELECT change.*, item.source AS _source FROM main.{name(changes)} change
            JOIN main.{name(items)} item ON item.id = change.{name(f"{schema.entity}_id")}"""
        found.append((schema, _described(db, items, item_rows), _described(db, changes, change_rows)))
    return found


def runs_by_source(db: Connection) -> dict[str, list[str]]:
    """The ids of the runs that each source in the store has had, oldest first. They outlast a rebuild."""
    runs = db.execute(
        """SELECT source, info ->> '$.run.id' AS run FROM _ledger.batches
           GROUP BY ALL ORDER BY min((info ->> '$.run.started_at')::TIMESTAMPTZ), run"""
    ).fetchall()
    found: dict[str, list[str]] = {timeline.source: [] for timeline in ledger.timelines(db)}
    for source, run in runs:
        found.setdefault(source, []).append(run)
    return found


def survey(db: Connection, table: PublicTable, sources: Collection[str]) -> dict[str, tuple[int, Digests]]:
    """The number of rows and the digests of each of `sources` that has rows in the table."""
    # Hashed twice, since one hash of many columns mixes the last one too little to be summed.
    blocks = db.execute(
        f"""SELECT _source, id // {BLOCK_SIZE}, count(*), sum(hash(hash({commas(map(name, table.columns))})))
            FROM ({table.rows}) WHERE {one_of("_source", sources)} GROUP BY ALL"""
    ).fetchall()
    found: dict[str, tuple[int, Digests]] = {}
    for source, block, rows, digest in blocks:
        total, digests = found.get(source, (0, {}))
        digests[block] = f"{digest % 2**64:x}"
        found[source] = total + rows, digests
    return found


def write_csv(db: Connection, table: PublicTable, values: list[str], blocks: Mapping[str, set[int]], path: Path) -> int:
    """Write the SQL `values` of the rows in these blocks of each source, and count them. Only a null is unquoted."""
    pairs = [{"_source": source, "_block": block} for source, numbers in blocks.items() for block in numbers]
    db.register("wanted", pa.Table.from_pylist(pairs, pa.schema({"_source": pa.string(), "_block": pa.int64()})))
    written = count(
        db,
        f"""COPY (
                SELECT {commas(values)}
                FROM (SELECT *, id // {BLOCK_SIZE} AS _block FROM ({table.rows}) WHERE {one_of("_source", blocks)})
                SEMI JOIN wanted USING (_source, _block)
            ) TO {literal(path)} (FORMAT csv, HEADER false, FORCE_QUOTE *, PRESERVE_ORDER false, USE_TMP_FILE false)""",
    )
    db.unregister("wanted")
    return written


def _described(db: Connection, view: str, rows: str) -> PublicTable:
    described = db.execute(f"DESCRIBE main.{name(view)}").fetchall()
    return PublicTable(view, {column: kind for column, kind, *_ in described}, rows)
