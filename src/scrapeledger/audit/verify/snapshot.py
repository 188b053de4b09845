"""Reading the store: all of it once, and then a copy of each source's part, so that no ingest waits for a replay."""

from dataclasses import dataclass
from pathlib import Path

from scrapeledger.store import connection, ledger
from scrapeledger.store.ledger import Known, Timeline
from scrapeledger.store.sql import Connection, copy_to, literal, name
from scrapeledger.store.tables import ON_TIMELINE, log_table
from scrapeledger.workspace.layout import Workspace
from scrapeledger.workspace.schema import Schema


@dataclass(frozen=True)
class Copy:
    """One timeline's items and live events."""

    timeline: Timeline
    schema: Schema
    items: Path
    events: Path


@dataclass(frozen=True)
class Snapshot:
    known: list[Known]
    copies: list[Copy]


def read_whole(workspace: Workspace) -> set[str]:
    """The store's sources. DuckDB checks a block's checksum only when it reads it, so every value is read."""
    with connection.reading(workspace) as db:
        for schema, table in db.execute("SELECT schema_name, table_name FROM duckdb_tables()").fetchall():
            db.execute(f"SELECT bit_xor(hash(COLUMNS(*))) FROM {name(schema)}.{name(table)}").fetchall()
        for stored in ledger.schemas(db).values():
            for view in (stored.table, f"{stored.entity}_changes", f"{stored.entity}_corrections", "runs"):
                db.execute(f"FROM main.{name(view)} LIMIT 0").fetchall()
        return {timeline.source for timeline in ledger.timelines(db)}


def take_snapshot(workspace: Workspace, source: str, folder: Path) -> Snapshot:
    with connection.reading(workspace) as db:
        copies = [_copy(db, timeline, folder) for timeline in ledger.timelines(db) if timeline.source == source]
        return Snapshot(ledger.known_batches(db, workspace, source), copies)


def _copy(db: Connection, timeline: Timeline, folder: Path) -> Copy:
    items, events = (folder / f"{part}-{timeline.number}.parquet" for part in ("items", "events"))
    copy_to(db, f"FROM {timeline.items}", items)
    copy_to(db, f"FROM {log_table(timeline.table)} WHERE source = {literal(timeline.source)} AND {ON_TIMELINE}", events)
    return Copy(timeline, ledger.schemas(db)[timeline.table], items, events)
