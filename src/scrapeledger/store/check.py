"""The store checks of `verify`: that all of it can be read, and that it equals a replay of its batches."""

from dataclasses import dataclass
from pathlib import Path

from scrapeledger.config.schema import Schema
from scrapeledger.showing import counted
from scrapeledger.sql import Connection, column, commas, copy_to, in_memory, literal, name, parquet, row
from scrapeledger.store import connection, ledger
from scrapeledger.store.apply.replay import replay, scratch_work, start_from_files
from scrapeledger.store.ingested import IngestedBatch, ingested_batches
from scrapeledger.store.ledger import Timeline
from scrapeledger.store.plan import Plan
from scrapeledger.store.tables import ON_TIMELINE, log_table
from scrapeledger.workspace.layout import Layout
from scrapeledger.workspace.reporting import Reporter

_DEPENDS_ON_INGEST = {"id", "item_id", "_digest", "_learned"}


@dataclass(frozen=True)
class TimelineCopy:
    """One timeline's items and live events, in scratch files."""

    table: str
    applied: list[str]
    schema: Schema
    items: Path
    events: Path
    is_from_log: bool
    """Some runs were lost, so their events were copied from the log instead of being replayed."""


@dataclass(frozen=True)
class SourceCopy:
    """A snapshot of one source in the store, so that the store need not stay open while it is checked."""

    known: list[IngestedBatch]
    copies: list[TimelineCopy]


def read_whole(workspace: Layout) -> set[str]:
    """Read every value, since DuckDB checks a block's checksum only then. Returns the store's sources."""
    with connection.reading(workspace) as db:
        for schema, table in db.execute("SELECT schema_name, table_name FROM duckdb_tables()").fetchall():
            db.execute(f"SELECT bit_xor(hash(COLUMNS(*))) FROM {name(schema)}.{name(table)}").fetchall()
        for stored in ledger.schemas(db).values():
            for view in (stored.table, f"{stored.entity}_changes", f"{stored.entity}_corrections", "runs"):
                db.execute(f"FROM main.{name(view)} LIMIT 0").fetchall()
        return {timeline.source for timeline in ledger.timelines(db)}


def copy_source(workspace: Layout, source: str, folder: Path) -> SourceCopy:
    """Copy the source's timelines into `folder`."""
    with connection.reading(workspace) as db:
        copies = [_copy(db, timeline, folder) for timeline in ledger.timelines(db, [source])]
        return SourceCopy(ingested_batches(db, workspace, source), copies)


def compare_with_replay(workspace: Layout, plan: Plan, copy: TimelineCopy, reporter: Reporter) -> list[str]:
    """Describe each way in which `copy` differs from a replay of `plan`."""
    if plan.keys != copy.applied:
        return ["it has applied other runs than those that it lists"]
    start = start_from_files(plan, with_events=True)
    # The workspace's own scratch tables belong to whoever holds the store's lock.
    elsewhere = Layout(copy.items.parent)
    elsewhere.make_scratch()
    with in_memory(workspace) as db, scratch_work(db, elsewhere, copy.schema, start) as work:
        replay(work, plan, range(start.done, len(plan.groups)), reporter)
        state = _difference(db, "state", work.items, copy.items)
        history = _difference(db, "history", work.events, copy.events)
    return [found for found in (state, history) if found]


def _copy(db: Connection, timeline: Timeline, folder: Path) -> TimelineCopy:
    items = folder / f"items-{timeline.number}.parquet"
    events = folder / f"events-{timeline.number}.parquet"
    copy_to(db, f"FROM {timeline.items}", items)
    copy_to(db, f"FROM {log_table(timeline.table)} WHERE source = {literal(timeline.source)} AND {ON_TIMELINE}", events)
    schema = ledger.schemas(db)[timeline.table]
    return TimelineCopy(timeline.table, timeline.applied, schema, items, events, bool(timeline.from_log()))


def _difference(db: Connection, what: str, replayed: str, stored: Path) -> str | None:
    # A store that has not been upgraded lacks the newest columns.
    compared = set(column(db, f"DESCRIBE FROM {parquet(stored)}")).difference(_DEPENDS_ON_INGEST)
    columns = commas(name(each) for each in column(db, f"DESCRIBE {replayed}") if each in compared)
    items, example = row(
        db,
        f"""SELECT count(DISTINCT source_id), min(source_id) FROM (
                SELECT source_id FROM (
                    SELECT {columns}, 1 AS _side FROM {replayed} UNION ALL SELECT {columns}, -1 FROM {parquet(stored)}
                ) GROUP BY {columns} HAVING sum(_side) <> 0
            )""",
    )
    return f"the {what} of {counted(items, 'item')}, such as {example!r}" if items else None
