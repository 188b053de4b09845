"""Checksums and copies of the public tables, for the mirror in Postgres.

The mirror cannot use the delivery feed, because much changes without an event: `last_seen`, untracked fields and values
within a tolerance. A checksum of the rows themselves misses none of that.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from scrapeledger.config.schema import Schema
from scrapeledger.sql import Connection, commas, count, literal, name, row
from scrapeledger.store import ledger


class RowsDigest(NamedTuple):
    """The count, the last id and two checksums of one source's rows in a table."""

    rows: int
    last_id: int
    ids: str
    values: str
    """A checksum of their ids, and one of all that is in them."""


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


def digests(db: Connection, table: PublicTable, source: str, last_id: int) -> tuple[RowsDigest, RowsDigest]:
    """The digest of a source's rows up to `last_id`, and that of all of its rows."""
    # Hashed twice, since one hash of many columns mixes the last one too little to be summed.
    hashed = f"""SELECT id, hash(hash({commas(map(name, table.columns))})) AS _hash
        FROM ({table.rows}) WHERE _source = {literal(source)}"""
    measures = ("count(*)", "max(id)", "sum(hash(id))", "sum(_hash)")
    both = commas(f"coalesce({each} FILTER ({test}), 0)" for test in (f"id <= {last_id}", "true") for each in measures)
    found = row(db, f"SELECT {both} FROM ({hashed})")
    then, today = (RowsDigest(rows, last, str(ids), str(values)) for rows, last, ids, values in (found[:4], found[4:]))
    return then, today


def write_csv(db: Connection, table: PublicTable, values: list[str], after: Mapping[str, int], path: Path) -> int:
    """Write the SQL `values` of each source's rows `after` an id, and count them. Empty text is quoted."""
    wanted = " OR ".join(f"(_source = {literal(source)} AND id > {last_id})" for source, last_id in after.items())
    return count(
        db,
        f"""COPY (SELECT {commas(values)} FROM ({table.rows}) WHERE {wanted})
            TO {literal(path)} (FORMAT csv, HEADER false, PRESERVE_ORDER false, USE_TMP_FILE false)""",
    )


def _described(db: Connection, view: str, rows: str) -> PublicTable:
    described = db.execute(f"DESCRIBE main.{name(view)}").fetchall()
    return PublicTable(view, {column: kind for column, kind, *_ in described}, rows)
