"""Working out a source's items and events away from the store, from the nearest saved state."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from scrapeledger.batch.base import EVENTS, ITEMS, Outcome
from scrapeledger.batch.files import check_intact
from scrapeledger.store.checkpoints import Checkpoints
from scrapeledger.store.connection import can_write_in, transaction
from scrapeledger.store.plan import Plan
from scrapeledger.store.sql import Connection, count, literal, parquet
from scrapeledger.store.stretch import apply_stretch
from scrapeledger.store.tables import EVENT_COLUMNS, Work, create_items
from scrapeledger.workspace.errors import ScrapeError
from scrapeledger.workspace.layout import Workspace
from scrapeledger.workspace.reporting import Reporter, counted
from scrapeledger.workspace.schema import Schema


class UnusableBatchError(ScrapeError):
    """History cannot be worked out again without every batch in it."""


@dataclass(frozen=True)
class Start:
    """Where a replay begins."""

    done: int = 0
    """Stretches that `items` covers."""
    items: str | None = None
    events: str | None = None
    """The events of those stretches, if the replay must supply them too."""


def start_from_files(plan: Plan, *, with_events: bool) -> Start:
    if plan.base is None:
        return Start()
    plan.base.check_intact()
    events = parquet(plan.base.folder / EVENTS) if with_events else None
    return Start(plan.stretches_in_base, parquet(plan.base.folder / ITEMS), events)


def require_batches(plan: Plan, first: int, last: int | None = None) -> None:
    paths = [run.batch.path for stretch in plan.stretches[first:last] for run in stretch.runs]
    if missing := [path for path in paths if not path.exists()]:
        more = f" and {counted(len(missing) - 1, 'other batch', 'other batches')}" if missing[1:] else ""
        raise UnusableBatchError(
            f"Replaying history needs {missing[0]}{more}, which the store has applied but rows/ no longer holds. "
            "Restore the files from a backup, or make them again from their captures with `scrape-cli parse`."
        )
    try:
        for path in paths:
            check_intact(path)
    except ScrapeError as error:
        raise UnusableBatchError(str(error)) from None


@contextmanager
def scratch_work(db: Connection, workspace: Workspace, schema: Schema, start: Start) -> Iterator[Work]:
    """Tables in a file, which DuckDB can compress between stretches. The caller holds `locks.writing_store`."""
    folder = workspace.scratch / "replay"
    shutil.rmtree(folder, ignore_errors=True)
    if can_write_in(folder):
        folder.mkdir()
    else:
        folder = Path(tempfile.mkdtemp())
    try:
        db.execute(f"ATTACH {literal(folder / 'replay.duckdb')} AS replay")
        work = Work(db, schema, "replay.items", "replay.events")
        create_items(db, work.items, schema)
        db.execute(f"CREATE TABLE {work.events} ({EVENT_COLUMNS})")
        for table, rows in ((work.items, start.items), (work.events, start.events)):
            if rows:
                db.execute(f"INSERT INTO {table} BY NAME FROM {rows}")
        work.last_item_id = count(db, f"SELECT coalesce(max(id), 0) FROM {work.items}")
        yield work
    finally:
        try:
            db.execute("DETACH DATABASE IF EXISTS replay")
        finally:
            shutil.rmtree(folder, ignore_errors=True)


def replay(
    work: Work, plan: Plan, stretches: range, reporter: Reporter, checkpoints: Checkpoints | None = None
) -> dict[int, Outcome]:
    outcomes: dict[int, Outcome] = {}
    for number in stretches:
        with transaction(work.db):
            outcomes |= apply_stretch(work, plan, plan.stretches[number])
        if checkpoints:
            checkpoints.offer(work.db, work.items, number + 1)
        reporter.progress("apply runs", number - stretches.start + 1, len(stretches))
    return outcomes
