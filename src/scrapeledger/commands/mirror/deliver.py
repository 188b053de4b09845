"""`deliver`: working out what the mirror lacks, and sending it in one transaction.

If the rows that a source delivered last time are as they were, only its newer ones are sent, and otherwise all.
"""

import time
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

from scrapeledger.commands.mirror import positions, server, tables
from scrapeledger.commands.mirror.positions import Position, Share
from scrapeledger.commands.mirror.server import Database
from scrapeledger.commands.mirror.tables import MirrorTable
from scrapeledger.errors import BusyError, Error
from scrapeledger.results import Delivery
from scrapeledger.showing import counted
from scrapeledger.sql import Connection
from scrapeledger.store import connection
from scrapeledger.store.read import public_tables
from scrapeledger.store.read.changes import Selection
from scrapeledger.store.read.feed import newest_cursor, why_void
from scrapeledger.workspace.layout import Layout, scratch_folder
from scrapeledger.workspace.reporting import Reporter

_PAUSE_SECONDS = 1
_RUNS_KEPT = 20
"""Of a source's oldest runs, and of its newest."""


@dataclass
class _Parcel:
    """What is due to one table."""

    table: MirrorTable
    present: dict[str, str]
    """The columns that Postgres has, if it has the table."""
    after: dict[str, int] = field(default_factory=dict)
    """For each source that has rows due, the id after which they begin. With 0, all of its rows are."""
    may_have_lost: list[str] = field(default_factory=list)
    """The sources of which the mirror may have rows that the store has not."""
    file: Path | None = None
    rows: int = 0


@dataclass
class _Plan:
    """What is due to the mirror."""

    parcels: list[_Parcel]
    reached: dict[str, Position]
    afresh: bool
    """The mirror's rows cannot be trusted, so the parcels are all that it is to hold."""


def deliver(
    workspace: Layout, url: str | None, sources: Collection[str], reporter: Reporter, *, replace: bool, wait: float
) -> Delivery:
    """Bring the mirror into line with the store, for these sources or else all."""
    deadline = time.monotonic() + wait
    while True:
        try:
            with server.transaction(url, wait) as database:
                if result := _try_delivery(workspace, database, sources, reporter, replace=replace, wait=wait):
                    break
        except BusyError:
            if time.monotonic() >= deadline:
                raise
            time.sleep(_PAUSE_SECONDS)
    reporter.note(f"deliver: {_summary(result)}")
    return result


def _try_delivery(
    workspace: Layout, database: Database, sources: Collection[str], reporter: Reporter, *, replace: bool, wait: float
) -> Delivery | None:
    """None if columns had to be changed first. That locks readers out, so it has a short transaction to itself."""
    saved = positions.read_positions(database)
    in_doubt = replace or _was_edited(database, saved)
    with scratch_folder(workspace) as folder:
        with connection.reading(workspace, wait) as db:
            if not replace:
                _refuse_others_rows(db, workspace, database, saved, sources)
            plan = _plan(db, workspace, database, saved, sources, afresh=in_doubt)
            if plan.afresh and not saved and not replace:
                _refuse_rows_without_position(database, plan)
            adapted = [tables.adapt(database, each.table, each.present) for each in plan.parcels if each.present]
            if any(adapted):
                # A column that was dropped or retyped is now empty, so all rows are due.
                positions.save_positions(database, _in_doubt(saved) if plan.afresh else {}, forget_others=False)
                return None
            for number, parcel in enumerate(plan.parcels):
                if parcel.after:
                    table, parcel.file = parcel.table, folder / f"{number}.csv"
                    parcel.rows = public_tables.write_csv(db, table.origin, table.values, parcel.after, parcel.file)
        result = _apply(database, plan, saved)
    positions.save_positions(database, plan.reached, forget_others=plan.afresh)
    if plan.afresh and saved and not replace:
        reporter.note(
            "deliver: the store was rebuilt or restored, or the mirror was edited, so all of it was compared."
        )
    return result


def _in_doubt(saved: dict[str, Position]) -> dict[str, Position]:
    """The positions, with a number of rows that no table has."""
    for share in (share for position in saved.values() for share in position.tables.values()):
        share.rows = -1
    return saved


def _was_edited(database: Database, saved: dict[str, Position]) -> bool:
    """Whether somebody has dropped a table or a column, or added or removed rows."""
    rows: Counter[str] = Counter()
    for position in saved.values():
        rows.update({table: share.rows for table, share in position.tables.items()})
    for table, expected in rows.items():
        if not _our_columns(saved, table) <= database.columns_of(table).keys():
            return True
        if database.execute(f"SELECT count(*) FROM {database.qualified(table)}").fetchone() != (expected,):
            return True
    return False


def _was_retyped(database: Database, saved: dict[str, Position], table: MirrorTable) -> bool:
    """Whether one of our columns has another type than it should. Changing that back empties it in every row."""
    if not _our_columns(saved, table.name):
        return False
    present = database.columns_of(table.name)
    return any(present.get(column, kind) != kind for column, kind in table.columns.items())


def _our_columns(saved: dict[str, Position], table: str) -> set[str]:
    shares = [position.tables[table] for position in saved.values() if table in position.tables]
    return {column for share in shares for column in share.columns}


def _refuse_others_rows(
    db: Connection, workspace: Layout, database: Database, saved: dict[str, Position], sources: Collection[str]
) -> None:
    """Ids are unique only within a store, so two stores cannot share tables."""
    runs = public_tables.runs_by_source(db)
    store = newest_cursor(db).store
    for source, position in saved.items():
        if source in runs:
            is_ours = bool(set(position.runs).intersection(runs[source])) or not why_void(db, position.cursor)
        else:
            # A backup from before the source's first run.
            is_ours = position.cursor.store == store and not sources and source in workspace.stored_source_names()
        if not is_ours:
            raise Error(
                f"The mirror in the Postgres schema {database.namespace} has runs of {source!r} that this store lacks, "
                f"so nothing was changed. If they are another workspace's, {server.OWN_SCHEMA}. If the store is "
                "behind, run `scrape-cli ingest`. To remove them from the mirror, deliver with --replace."
            )


def _refuse_rows_without_position(database: Database, plan: _Plan) -> None:
    for parcel in plan.parcels:
        target = database.qualified(parcel.table.name)
        if parcel.present and database.execute(f"SELECT 1 FROM {target} LIMIT 1").fetchone():
            raise Error(
                f"{database.namespace}.{parcel.table.name} in Postgres has rows, and {positions.TABLE} does not say "
                "whose, so nothing was changed. To put this store's in their place, deliver with --replace."
            )


def _plan(
    db: Connection,
    workspace: Layout,
    database: Database,
    saved: dict[str, Position],
    sources: Collection[str],
    *,
    afresh: bool,
) -> _Plan:
    scopes = Selection(sources=frozenset(sources)).scopes(db, workspace)
    chosen = {timeline.source for scope in scopes for timeline in scope.timelines}
    runs = public_tables.runs_by_source(db)
    cursor = newest_cursor(db)
    public = [
        (schema.table, table)
        for schema, items, changes in public_tables.public_tables(db)
        for table in tables.mirror_tables(schema, items, changes)
    ]
    afresh = afresh or any(_was_retyped(database, saved, table) for _, table in public)
    afresh = afresh or not saved or any(why_void(db, each) for each in {position.cursor for position in saved.values()})
    if afresh:
        # The ids of the sources that were not asked for may be other items' by now.
        due, known = chosen | (saved.keys() & runs.keys()), {}
    else:
        due, known = {source for source in chosen if source not in saved or saved[source].cursor != cursor}, saved
    reached = {source: Position(cursor, _ends_of(runs[source]), {}) for source in due}
    filled = {scope.schema.table for scope in Selection(sources=frozenset(due)).scopes(db, workspace) if due}
    parcels = [_Parcel(table, database.columns_of(table.name)) for owner, table in public if owner in filled]
    _refuse_shared_names(parcels)
    for parcel in parcels:
        table = parcel.table
        for source in due:
            had = known[source].tables.get(table.name) if source in known else None
            then, today = public_tables.digests(db, table.origin, source, had.last_id if had else 0)
            reached[source].tables[table.name] = Share(list(table.columns), *today)
            if not had or then != (had.rows, had.last_id, had.ids, had.values):
                parcel.after[source] = 0
            elif today != then:
                parcel.after[source] = had.last_id
            if had and (then.ids, then.rows) != (had.ids, had.rows):
                parcel.may_have_lost.append(source)
    return _Plan(parcels, reached, afresh)


def _ends_of(runs: list[str]) -> list[str]:
    return sorted({*runs[:_RUNS_KEPT], *runs[-_RUNS_KEPT:]})


def _refuse_shared_names(parcels: list[_Parcel]) -> None:
    taken = {positions.TABLE}
    for parcel in parcels:
        if parcel.table.name in taken:
            raise Error(
                f"In Postgres, {parcel.table.origin.name} and another table would both be named {parcel.table.name}. "
                "Deliver its sources to a Postgres schema of their own, with --source."
            )
        taken.add(parcel.table.name)


def _apply(database: Database, plan: _Plan, saved: dict[str, Position]) -> Delivery:
    result = Delivery(sorted(plan.reached))
    if plan.afresh:
        mirrored = {table for position in saved.values() for table in position.tables}
        for lost in sorted(mirrored - {parcel.table.name for parcel in plan.parcels}):
            if database.columns_of(lost):
                result.removed += database.execute(f"DELETE FROM {database.qualified(lost)}").rowcount
    for parcel in plan.parcels:
        if parcel.present:
            lost_columns = _our_columns(saved, parcel.table.name) - parcel.table.columns.keys()
            tables.empty_columns(database, parcel.table, lost_columns & parcel.present.keys())
        else:
            tables.create(database, parcel.table)
    for parcel in plan.parcels:
        written, removed = 0, 0
        if not parcel.present:
            tables.fill(database, parcel.table, parcel.file)
            written = parcel.rows
        elif plan.afresh:
            written, removed = tables.merge(database, parcel.table, parcel.file, None)
        elif parcel.after:
            written, removed = tables.merge(database, parcel.table, parcel.file, parcel.may_have_lost)
        result.removed += removed
        if parcel.table.items:
            result.changes += written
        else:
            result.items += written
    return result


def _summary(result: Delivery) -> str:
    if not (result.items or result.changes or result.removed):
        return "nothing new"
    summary = f"{counted(result.items, 'item')} and {counted(result.changes, 'change')} written"
    if result.removed:
        summary += f", {counted(result.removed, 'row')} removed"
    return summary
