"""Working out a source's items and events away from the store, from the nearest saved state."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from scrapeledger.batch.base import EVENTS, ITEMS, Outcome
from scrapeledger.batch.files import check_intact
from scrapeledger.config.schema import Schema
from scrapeledger.errors import Error
from scrapeledger.showing import counted
from scrapeledger.sql import Connection, copy_to, count, literal, parquet, transaction
from scrapeledger.store import ledger
from scrapeledger.store.apply.stretch import apply_stretch
from scrapeledger.store.connection import can_write_in
from scrapeledger.store.plan import Plan
from scrapeledger.store.tables import EVENT_COLUMNS, WorkTables, create_items
from scrapeledger.workspace.files import draft_for, publish, sha256_of
from scrapeledger.workspace.layout import Layout
from scrapeledger.workspace.reporting import Reporter

# Copies of a source's items at earlier times, so that repairing last week does not replay a year.
#
# They are a cache: each is named by the key of its stretch, and without one a replay starts further back.

SPACING = 8


class Checkpoints:
    def __init__(self, workspace: Layout, source: str, table: str, plan: Plan) -> None:
        self._folder = workspace.scratch / "checkpoints" / str(ledger.FORMAT) / source / table
        self._plan = plan
        self._keys = plan.keys

    def newest(self, at_most: int) -> tuple[int, Path] | None:
        """The latest sound checkpoint within the first `at_most` stretches, and how many stretches it covers."""
        by_key = {path.stem.partition("-")[0]: path for path in self._folder.glob("[!.]*.parquet")}
        for done in range(at_most, self._plan.stretches_in_base, -1):
            path = by_key.get(self._keys[done - 1])
            if path and _is_sound(path):
                return done, path
        return None

    def offer(self, db: Connection, items: str, done: int) -> None:
        """`items` holds the state after `done` stretches. Save it if it is worth keeping."""
        if not self._worth_keeping(done):
            return
        with draft_for(self._folder / "items") as draft:
            copy_to(db, f"FROM {items}", draft)
            name = f"{self._keys[done - 1]}-{sha256_of(draft)[:16]}.parquet"
            publish(draft, self._folder / name, replace=True)

    def thin(self) -> None:
        wanted = {key for done, key in enumerate(self._keys, 1) if self._worth_keeping(done)}
        for path in self._folder.glob("[!.]*.parquet"):
            if path.stem.partition("-")[0] not in wanted:
                path.unlink()

    def _worth_keeping(self, done: int) -> bool:
        """The gaps double with age: few files, and a replay is never much longer than the repair itself."""
        gap = done & -done
        return gap >= SPACING and len(self._keys) - done < 3 * gap and done > self._plan.stretches_in_base


def _is_sound(path: Path) -> bool:
    try:
        return sha256_of(path).startswith(path.stem.partition("-")[2])
    except FileNotFoundError:
        return False  # An ingest thinned it out just now.


class UnusableBatchError(Error):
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
    batches = [run.batch for stretch in plan.stretches[first:last] for run in stretch.runs]
    if missing := [batch.path for batch in batches if not batch.exists()]:
        more = f" and {counted(len(missing) - 1, 'other batch', 'other batches')}" if missing[1:] else ""
        raise UnusableBatchError(
            f"Replaying history needs {missing[0]}{more}, which the store has applied but rows/ no longer holds. "
            "Restore the files from a backup, or make them again from their captures with `scrape-cli parse`."
        )
    try:
        for batch in batches:
            check_intact(batch)
    except Error as error:
        raise UnusableBatchError(str(error)) from None


@contextmanager
def scratch_work(db: Connection, workspace: Layout, schema: Schema, start: Start) -> Iterator[WorkTables]:
    """Tables in a file, which DuckDB can compress between stretches. The caller holds `locks.writing_store`."""
    folder = workspace.scratch / "replay"
    shutil.rmtree(folder, ignore_errors=True)
    if can_write_in(folder):
        folder.mkdir()
    else:
        folder = Path(tempfile.mkdtemp())
    try:
        db.execute(f"ATTACH {literal(folder / 'replay.duckdb')} AS replay")
        work = WorkTables(db, schema, "replay.items", "replay.events")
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
    work: WorkTables, plan: Plan, stretches: range, reporter: Reporter, checkpoints: Checkpoints | None = None
) -> dict[int, Outcome]:
    outcomes: dict[int, Outcome] = {}
    for number in stretches:
        with transaction(work.db):
            outcomes |= apply_stretch(work, plan, plan.stretches[number])
        if checkpoints:
            checkpoints.offer(work.db, work.items, number + 1)
        reporter.progress("apply runs", number - stretches.start + 1, len(stretches))
    return outcomes
