"""`deliver`: working out what the mirror lacks, and sending it in one transaction.

If the rows that a source delivered last time are as they were, only its newer ones are sent, and otherwise all.
"""

import time
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from scrapeledger.commands.mirror import server, tables
from scrapeledger.commands.mirror.server import Database
from scrapeledger.commands.mirror.tables import MirrorTable
from scrapeledger.errors import BusyError, Error, newer_format
from scrapeledger.results import Delivery
from scrapeledger.showing import counted
from scrapeledger.sql import Connection
from scrapeledger.store import connection
from scrapeledger.store.read import public_tables
from scrapeledger.store.read.feed import Cursor, cursor_problem, newest_cursor
from scrapeledger.store.read.selection import stored_tables
from scrapeledger.workspace.layout import Layout, scratch_folder
from scrapeledger.workspace.reporting import Reporter

_CURSORS = "scrape_cli_cursors"
_FORMAT = 2

_PAUSE_SECONDS = 1
_RUNS_KEPT = 20
"""How many of a source's oldest runs are remembered, and how many of its newest."""


class _TableProgress(msgspec.Struct):
    """What one source has delivered to one of the mirror's tables."""

    columns: list[str]
    rows: int
    last_id: int = 0
    ids: str = ""
    values: str = ""
    """The last four are a `RowsDigest`. Format 1 has only `rows`, so all its rows are compared once."""


class _Progress(msgspec.Struct):
    """What one source has delivered. It is stored in Postgres under these names, in one transaction with the rows."""

    cursor: Cursor
    runs: list[str]
    """Some of its runs. They tell a rebuilt store from another workspace that has a source of the same name."""
    tables: dict[str, _TableProgress]


@dataclass
class _TableUpdate:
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

    updates: list[_TableUpdate]
    reached: dict[str, _Progress]
    from_scratch: bool
    """The mirror's rows cannot be trusted, so the updates are all that it is to hold."""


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
    """Deliver, or return None if columns had to be changed first. That locks readers out, so it is committed alone."""
    saved = _read_progress(database)
    is_untrusted = replace or _was_edited(database, saved)
    with scratch_folder(workspace) as folder:
        with connection.reading(workspace, wait) as db:
            if not replace:
                _refuse_others_rows(db, workspace, database, saved, sources)
            plan = _plan(db, workspace, database, saved, sources, from_scratch=is_untrusted)
            if plan.from_scratch and not saved and not replace:
                _refuse_unknown_rows(database, plan)
            adapted = [tables.adapt(database, each.table, each.present) for each in plan.updates if each.present]
            if any(adapted):
                # A column that was dropped or retyped is now empty, so all rows are due.
                _save_progress(database, _untrusted(saved) if plan.from_scratch else {}, forget_others=False)
                return None
            for number, update in enumerate(plan.updates):
                if update.after:
                    table, update.file = update.table, folder / f"{number}.csv"
                    update.rows = public_tables.write_csv(db, table.origin, table.values, update.after, update.file)
        result = _apply(database, plan, saved)
    _save_progress(database, plan.reached, forget_others=plan.from_scratch)
    if plan.from_scratch and saved and not replace:
        reporter.note(
            "deliver: the store was rebuilt or restored, or the mirror was edited, so all of it was compared."
        )
    return result


def _untrusted(saved: dict[str, _Progress]) -> dict[str, _Progress]:
    """The same records, with an impossible number of rows, so that the next delivery compares everything."""
    for part in (part for progress in saved.values() for part in progress.tables.values()):
        part.rows = -1
    return saved


def _was_edited(database: Database, saved: dict[str, _Progress]) -> bool:
    """Whether somebody has dropped a table or a column, or added or removed rows."""
    rows: Counter[str] = Counter()
    for progress in saved.values():
        rows.update({table: part.rows for table, part in progress.tables.items()})
    for table, expected in rows.items():
        if not _our_columns(saved, table) <= database.columns_of(table).keys():
            return True
        if database.execute(f"SELECT count(*) FROM {database.qualified(table)}").fetchone() != (expected,):
            return True
    return False


def _was_retyped(database: Database, saved: dict[str, _Progress], table: MirrorTable) -> bool:
    """Whether one of our columns has another type than it should. Changing that back empties it in every row."""
    if not _our_columns(saved, table.name):
        return False
    present = database.columns_of(table.name)
    return any(present.get(column, kind) != kind for column, kind in table.columns.items())


def _our_columns(saved: dict[str, _Progress], table: str) -> set[str]:
    parts = [progress.tables[table] for progress in saved.values() if table in progress.tables]
    return {column for part in parts for column in part.columns}


def _refuse_others_rows(
    db: Connection, workspace: Layout, database: Database, saved: dict[str, _Progress], sources: Collection[str]
) -> None:
    """Refuse a mirror that holds another store's rows. Ids are unique only within a store."""
    runs = public_tables.runs_by_source(db)
    store = newest_cursor(db).store
    for source, progress in saved.items():
        if source in runs:
            is_ours = bool(set(progress.runs).intersection(runs[source])) or not cursor_problem(db, progress.cursor)
        else:
            # A backup from before the source's first run.
            is_ours = progress.cursor.store == store and not sources and source in workspace.stored_source_names()
        if not is_ours:
            raise Error(
                f"The mirror in the Postgres schema {database.namespace} has runs of {source!r} that this store lacks, "
                f"so nothing was changed. If they are another workspace's, {server.OWN_SCHEMA}. If the store is "
                "behind, run `scrape-cli ingest`. To remove them from the mirror, deliver with --replace."
            )


def _refuse_unknown_rows(database: Database, plan: _Plan) -> None:
    for update in plan.updates:
        target = database.qualified(update.table.name)
        if update.present and database.execute(f"SELECT 1 FROM {target} LIMIT 1").fetchone():
            raise Error(
                f"{database.namespace}.{update.table.name} in Postgres has rows, and {_CURSORS} does not say "
                "whose, so nothing was changed. To put this store's in their place, deliver with --replace."
            )


def _plan(
    db: Connection,
    workspace: Layout,
    database: Database,
    saved: dict[str, _Progress],
    sources: Collection[str],
    *,
    from_scratch: bool,
) -> _Plan:
    chosen = {source for table in stored_tables(db, workspace, sources) for source in table.sources}
    runs = public_tables.runs_by_source(db)
    cursor = newest_cursor(db)
    public = [
        (schema.table, table)
        for schema, items, changes in public_tables.public_tables(db)
        for table in tables.mirror_tables(schema, items, changes)
    ]
    from_scratch = from_scratch or any(_was_retyped(database, saved, table) for _, table in public)
    cursors = {progress.cursor for progress in saved.values()}
    from_scratch = from_scratch or not saved or any(cursor_problem(db, each) for each in cursors)
    if from_scratch:
        # The ids of the sources that were not asked for may be other items' by now.
        due, known = chosen | (saved.keys() & runs.keys()), {}
    else:
        due, known = {source for source in chosen if source not in saved or saved[source].cursor != cursor}, saved
    reached = {source: _Progress(cursor, _oldest_and_newest(runs[source]), {}) for source in due}
    filled = {table.schema.table for table in stored_tables(db, workspace, due) if due}
    updates = [_TableUpdate(table, database.columns_of(table.name)) for owner, table in public if owner in filled]
    _refuse_shared_names(updates)
    for update in updates:
        table = update.table
        for source in due:
            had = known[source].tables.get(table.name) if source in known else None
            then, today = public_tables.digests(db, table.origin, source, had.last_id if had else 0)
            reached[source].tables[table.name] = _TableProgress(list(table.columns), *today)
            if not had or then != (had.rows, had.last_id, had.ids, had.values):
                update.after[source] = 0
            elif today != then:
                update.after[source] = had.last_id
            if had and (then.ids, then.rows) != (had.ids, had.rows):
                update.may_have_lost.append(source)
    return _Plan(updates, reached, from_scratch)


def _oldest_and_newest(runs: list[str]) -> list[str]:
    return sorted({*runs[:_RUNS_KEPT], *runs[-_RUNS_KEPT:]})


def _refuse_shared_names(updates: list[_TableUpdate]) -> None:
    taken = {_CURSORS}
    for update in updates:
        if update.table.name in taken:
            raise Error(
                f"In Postgres, {update.table.origin.name} and another table would both be named {update.table.name}. "
                "Deliver its sources to a Postgres schema of their own, with --source."
            )
        taken.add(update.table.name)


def _apply(database: Database, plan: _Plan, saved: dict[str, _Progress]) -> Delivery:
    result = Delivery(sorted(plan.reached))
    if plan.from_scratch:
        mirrored = {table for progress in saved.values() for table in progress.tables}
        for lost in sorted(mirrored - {update.table.name for update in plan.updates}):
            if database.columns_of(lost):
                result.removed += database.execute(f"DELETE FROM {database.qualified(lost)}").rowcount
    for update in plan.updates:
        if update.present:
            lost_columns = _our_columns(saved, update.table.name) - update.table.columns.keys()
            tables.empty_columns(database, update.table, lost_columns & update.present.keys())
        else:
            tables.create(database, update.table)
    for update in plan.updates:
        written, removed = 0, 0
        if not update.present:
            tables.fill(database, update.table, update.file)
            written = update.rows
        elif plan.from_scratch:
            written, removed = tables.merge(database, update.table, update.file, None)
        elif update.after:
            written, removed = tables.merge(database, update.table, update.file, update.may_have_lost)
        result.removed += removed
        if update.table.items:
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


def _read_progress(database: Database) -> dict[str, _Progress]:
    """What each source has delivered. The table that holds this is made if it is missing."""
    if not database.columns_of(_CURSORS):
        database.create(_CURSORS, "source text PRIMARY KEY, format integer, delivered_at timestamptz, position json")
    place = f"{database.namespace}.{_CURSORS} in Postgres"
    saved = database.execute(f'SELECT source, format, "position"::text FROM {database.qualified(_CURSORS)}').fetchall()
    found = {}
    for source, format, text in saved:
        if format > _FORMAT:
            raise newer_format(place, format, _FORMAT)
        try:
            found[source] = msgspec.json.decode(text, type=_Progress)
        except msgspec.MsgspecError as error:
            raise Error(f"{place} is damaged ({error}). Drop it, and deliver again with --replace.") from None
    return found


def _save_progress(database: Database, reached: dict[str, _Progress], *, forget_others: bool) -> None:
    """Record what these sources have delivered, in place of their earlier records."""
    table = database.qualified(_CURSORS)
    database.execute(f"DELETE FROM {table} WHERE $1 OR source = ANY($2)", [forget_others, list(reached)])
    for source, progress in reached.items():
        text = msgspec.json.encode(progress).decode()
        database.execute(f"INSERT INTO {table} VALUES ($1, $2, now(), $3)", [source, _FORMAT, text])
