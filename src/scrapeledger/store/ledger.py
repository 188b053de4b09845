"""The store's private bookkeeping in the SQL schema `_ledger`: schemas, timelines and commits."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import msgspec

from scrapeledger.batch.info import Batch
from scrapeledger.config.schema import Schema
from scrapeledger.errors import Error, newer_format
from scrapeledger.sql import Connection, column, count, one_of, row
from scrapeledger.workspace.times import now

FORMAT = 3
FROM_LOG = "~"
"""Prefix for the key of a run group whose batches were lost, so that its events were copied from the log."""

CREATE_TABLES = f"""
CREATE SCHEMA _ledger;

CREATE TABLE _ledger.store AS SELECT
    {FORMAT} AS format,
    uuid()::VARCHAR AS id,         -- new at each rebuild, which voids delivery cursors
    0::BIGINT AS commits,          -- numbers all that the store learns, for the delivery feed
    0::BIGINT AS last_item_id,
    0::BIGINT AS last_event_id;

-- The widest schema seen for each public table.
CREATE TABLE _ledger.tables (name VARCHAR, schema JSON, parsed_at TIMESTAMPTZ);

-- One source's history in one table. Its items are in _ledger.items_NUMBER.
CREATE TABLE _ledger.timelines (
    number INTEGER, table_name VARCHAR, source VARCHAR,
    applied VARCHAR[]              -- the key of each group of runs that has been applied
);

CREATE TABLE _ledger.batches (
    id BIGINT, source VARCHAR, file VARCHAR, info JSON,
    parsed_at TIMESTAMPTZ, git_commit VARCHAR, schema_version INTEGER,
    recorded_at TIMESTAMPTZ,
    accepted_at TIMESTAMPTZ,
    voided_at TIMESTAMPTZ,
    standing VARCHAR,
    outcome JSON
);

-- Items that a repair took away. They get their ids back if they return.
CREATE TABLE _ledger.retired (timeline INTEGER, source_id VARCHAR, id BIGINT);
"""

CREATE_TABLES_FOR_KNOWN_AT = """
CREATE TABLE _ledger.commits (number BIGINT, made_at TIMESTAMPTZ);

-- Items as they stood just before a replay altered or removed them.
CREATE TABLE _ledger.former_items (
    timeline INTEGER, id BIGINT, source VARCHAR, source_id VARCHAR, first_seen TIMESTAMPTZ,
    learned BIGINT,                -- the commit that first had the item
    replaced_at TIMESTAMPTZ,
    last_values MAP(VARCHAR, JSON) -- as logged, with `listed`
);
"""

CREATE_RUNS_VIEW = """
CREATE OR REPLACE VIEW main.runs AS
SELECT
    source,
    info ->> '$.run.id' AS run_id,
    (info ->> '$.run.started_at')::TIMESTAMPTZ AS started_at,
    (info ->> '$.run.ended_at')::TIMESTAMPTZ AS ended_at,
    (info ->> '$.run.complete')::BOOLEAN AS complete,
    coalesce((outcome ->> '$.held_misses')::BIGINT > 0 OR len(json_keys(outcome, '$.held_fields')) > 0, false)
        OR coalesce((outcome ->> '$.hollow')::BIGINT > 0, false)
        OR (source, info ->> '$.run.id') IN (
            SELECT (source, info ->> '$.run.id') FROM _ledger.batches WHERE standing = 'refused') AS held,
    info ->> '$.extractor.version' AS extractor_version,
    (info ->> '$.counts.items')::BIGINT AS items,
    (info ->> '$.counts.gone')::BIGINT AS gone,
    (info ->> '$.counts.failed')::BIGINT AS failed,
    (outcome ->> '$.new_items')::BIGINT AS new_items,
    (outcome ->> '$.changes')::BIGINT AS changes,
    (outcome ->> '$.delisted')::BIGINT AS delisted,
    (outcome ->> '$.conflicts')::BIGINT AS conflicts,
    info ->> '$.run.problem' AS problem,
    info ->> '$.run.file' AS run_file,
    file AS batch_file,
    parsed_at
FROM _ledger.batches
WHERE standing = 'counted';
"""


@dataclass(frozen=True)
class Timeline:
    """One source's history in one table."""

    number: int
    table: str
    source: str
    applied: list[str]

    @property
    def items(self) -> str:
        return f"_ledger.items_{self.number}"

    def from_log(self) -> set[int]:
        """The numbers of the run groups that are marked with FROM_LOG."""
        return {number for number, key in enumerate(self.applied) if key.startswith(FROM_LOG)}


@dataclass
class Commit:
    """One transaction's number and time, and the ids that it hands out."""

    number: int
    at: datetime
    last_item_id: int
    last_event_id: int


def check_format(db: Connection, path: Path) -> bool:
    """Whether the store is of today's format. A file that is no store, or that a newer release wrote, is an error."""
    if not count(db, "SELECT count(*) FROM duckdb_tables() WHERE schema_name = '_ledger' AND table_name = 'store'"):
        if count(db, "SELECT count(*) FROM duckdb_tables()"):
            raise Error(f"{path} was not made by scrape-cli. Move it aside, and run `scrape-cli ingest`.")
        return False  # It is new, or `duckdb store.duckdb` has left it before the first ingest.
    if (found := count(db, "SELECT format FROM _ledger.store")) > FORMAT:
        raise newer_format(path, found, FORMAT)
    return found == FORMAT


def next_commit(db: Connection) -> Commit:
    """The commit that the open transaction will be."""
    number, last_item_id, last_event_id = row(db, "SELECT commits + 1, last_item_id, last_event_id FROM _ledger.store")
    return Commit(number, now(), last_item_id, last_event_id)


def save_commit(db: Connection, commit: Commit) -> None:
    db.execute("INSERT INTO _ledger.commits VALUES (?, ?)", [commit.number, commit.at])
    db.execute(
        "UPDATE _ledger.store SET commits = ?, last_item_id = ?, last_event_id = ?",
        [commit.number, commit.last_item_id, commit.last_event_id],
    )


def schemas(db: Connection) -> dict[str, Schema]:
    """The widest schema of each public table, by the table's name."""
    found = column(db, "SELECT schema FROM _ledger.tables ORDER BY name")
    return {schema.table: schema for schema in (msgspec.json.decode(text, type=Schema) for text in found)}


def widest_schema(db: Connection, table: str, batches: list[Batch]) -> tuple[Schema, datetime]:
    """The table's schema once these batches are in: the highest version, as it was parsed last."""
    stored = db.execute("SELECT schema, parsed_at FROM _ledger.tables WHERE name = ?", [table]).fetchall()
    candidates = [(msgspec.json.decode(text, type=Schema), parsed_at) for text, parsed_at in stored]
    candidates += [(batch.info.schema, batch.info.parsed_at) for batch in batches]
    return max(candidates, key=lambda candidate: (candidate[0].version, candidate[1]))


def save_schema(db: Connection, schema: Schema, parsed_at: datetime) -> None:
    db.execute("DELETE FROM _ledger.tables WHERE name = ?", [schema.table])
    db.execute(
        "INSERT INTO _ledger.tables VALUES (?, ?, ?)", [schema.table, msgspec.json.encode(schema).decode(), parsed_at]
    )


def timelines(db: Connection, sources: Collection[str] = ()) -> list[Timeline]:
    """The timelines of these sources, or else of all."""
    chosen = one_of("source", sources) if sources else "true"
    found = db.execute(f"FROM _ledger.timelines WHERE {chosen} ORDER BY source, number").fetchall()
    return [Timeline(*values) for values in found]


def timeline_of(db: Connection, source: str, table: str) -> Timeline | None:
    return next((line for line in timelines(db, [source]) if line.table == table), None)


def save_timeline(db: Connection, timeline: Timeline) -> None:
    db.execute("DELETE FROM _ledger.timelines WHERE number = ?", [timeline.number])
    db.execute(
        "INSERT INTO _ledger.timelines VALUES (?, ?, ?, ?)",
        [timeline.number, timeline.table, timeline.source, timeline.applied],
    )
