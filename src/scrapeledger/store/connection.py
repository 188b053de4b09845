"""Opening the store beside other processes and threads, some of which keep it open all day.

Each connection is a DuckDB of its own with the store attached, so it shares no settings with any other, and always
finds the file that is at the path now. Readers wait for a writer. A writer leaves readers behind on the old file.
"""

import re
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import duckdb

from scrapeledger.errors import BusyError, Error
from scrapeledger.sql import Connection, connect, literal, translated
from scrapeledger.store import ledger, store_file
from scrapeledger.store.undo import save_undo, torn_blocks, undo_checkpoint, undo_file
from scrapeledger.store.upgrade import upgrade
from scrapeledger.workspace import locks
from scrapeledger.workspace.files import DRAFT_SUFFIX, atomic, sweep_drafts
from scrapeledger.workspace.layout import Layout, scratch_folder

_THIS_PROCESS = "another connection of this process"
_PATIENCE = 1.0
"""Seconds that a writer waits for this process's readers, before it goes to the cost of a copy."""


@contextmanager
def reading(workspace: Layout, wait: float = locks.DEFAULT_WAIT) -> Iterator[Connection]:
    """The store, read-only, once any writer has finished."""
    if not workspace.store.exists():
        raise Error(f"There is no store at {workspace.store}. Run `scrape-cli run`, or name the workspace with -C.")
    path = workspace.store.resolve()
    deadline = time.monotonic() + wait
    with translated(workspace.store), scratch_folder(workspace, make=False) as spill, connect(spill) as db:
        _undo_if_abandoned(workspace, path)
        while holder := _attach(db, path, read_only=True):
            _pause(workspace.store, holder, deadline)
            _undo_if_abandoned(workspace, path)
        try:
            if not ledger.check_format(db, workspace.store):
                _use_upgraded_copy(db, path, spill)
            yield db
        finally:
            store_file.close_reader(db, path)


@contextmanager
def writing(workspace: Layout, wait: float = locks.DEFAULT_WAIT) -> Iterator[Connection]:
    """The store, made if need be, for one writer at a time."""
    path = workspace.store.resolve()
    with (
        locks.writing_store(workspace, wait),
        translated(path),
        scratch_folder(workspace, make=False) as spill,
        ExitStack() as afterwards,
        connect(spill) as db,
    ):
        _sweep(workspace, path)
        undo_checkpoint(path)
        if not can_write_in(path.parent):
            folder = Path(afterwards.enter_context(tempfile.TemporaryDirectory()))
            path = afterwards.enter_context(_working_copy(path, folder))
        if not path.exists():
            _create(path, spill)
        began = time.monotonic()
        while holder := _attach(db, path, read_only=False):
            out_of_patience = time.monotonic() - began >= min(wait, _PATIENCE)
            if holder != _THIS_PROCESS:
                if _leave_readers_behind(path, afterwards):
                    continue
            elif out_of_patience and _only_read_here(path, spill):
                # DuckDB lets no one in a process write to a path that the process reads, whatever file is there.
                folder = afterwards.enter_context(scratch_folder(workspace))
                path = afterwards.enter_context(_working_copy(path, folder))
                continue
            _pause(path, holder, began + wait)
        if _write_ahead_log(path).exists():
            save_undo(db)
        if not ledger.check_format(db, path):
            save_undo(db)
            upgrade(db)
        yield db
        if _write_ahead_log(path).exists():
            save_undo(db)
            # Closing would do this too, but would hide a failure.
            db.execute("CHECKPOINT")
        undo_file(path).unlink(missing_ok=True)


def _use_upgraded_copy(db: Connection, path: Path, folder: Path) -> None:
    """A reader changes nothing, and may not be allowed to. So until the next `ingest`, it upgrades a copy."""
    folder.mkdir(mode=0o700, exist_ok=True)
    copy = folder / "upgraded.duckdb"
    with store_file.opened(path) as original:
        _copy(original, copy)
    if _write_ahead_log(path).exists():
        shutil.copyfile(_write_ahead_log(path), _write_ahead_log(copy))
    attach = f"ATTACH {literal(copy)} AS upgraded"
    db.execute(f"{attach}; USE upgraded")
    upgrade(db)
    db.execute(f"USE store; DETACH upgraded; {attach} (READ_ONLY); USE upgraded")


def _undo_if_abandoned(workspace: Layout, path: Path) -> None:
    """For a reader, who may be the first to come after a writer was cut off, or may not be allowed to write."""
    with suppress(BusyError, OSError):
        if torn_blocks(path):
            with locks.writing_store(workspace, 0):
                undo_checkpoint(path)


def can_write_in(folder: Path) -> bool:
    """DuckDB takes a `?` in a path for a URL's query, and puts its write-ahead log in a folder that does not exist."""
    return "?" not in str(folder)


def _attach(db: Connection, path: Path, *, read_only: bool) -> str | None:
    """Make the store the database of `db`, or else say who has it open."""
    mode = "READ_ONLY" if read_only else "READ_WRITE"
    try:
        with store_file.one_at_a_time:
            # Without the type, DuckDB opens and closes the file to find it out, which drops the process's lock.
            db.execute(f"ATTACH {literal(path)} AS store (TYPE duckdb, {mode}); USE store")
    except duckdb.Error as error:
        if "Unique file handle conflict" in str(error):
            return _THIS_PROCESS
        if "Could not set lock" not in str(error):
            raise
        holder = re.search(r"held in (.+?) \(PID (\d+)\)", str(error))
        return f"process {holder[2]} ({holder[1]})" if holder else "another process"
    return None


def _pause(path: Path, holder: str, deadline: float) -> None:
    if time.monotonic() < deadline:
        time.sleep(0.1)
    elif holder == _THIS_PROCESS:
        raise BusyError(f"{path} is open in {holder}. Nothing is lost: close that connection, and try again.")
    else:
        raise BusyError(
            f"{path} is open for writing in {holder}. Nothing is lost: try again when that has closed it. "
            "A session opened with `duckdb -readonly` never gets in the way."
        )


def _create(path: Path, spill: Path) -> None:
    # The log of a deleted store would stop the new one from opening.
    _write_ahead_log(path).unlink(missing_ok=True)
    with atomic(path) as draft, connect(spill) as db:
        _attach(db, draft, read_only=False)
        ledger.create(db)
        db.execute("CHECKPOINT")


def _leave_readers_behind(path: Path, afterwards: ExitStack) -> bool:
    """If only readers hold the file, put an identical copy in its place; they keep the old one.

    Because the copy is identical, a write-ahead log beside it stays valid, and a crash at any point loses nothing.
    """
    with ExitStack() as held:
        old = held.enter_context(store_file.opened(path))
        if not store_file.lock_as_reader(old):
            return False
        with atomic(path, replace=True) as draft:
            _copy(old, draft)
            shutil.copymode(path, draft)
        # Stay locked to the end, so that no writer can start on the file that is being left.
        afterwards.enter_context(held.pop_all())
    return True


def _only_read_here(path: Path, spill: Path) -> bool:
    """Nobody has the store open for writing, and all of it is in the one file."""
    with connect(spill) as db:
        if _attach(db, path, read_only=True):
            return False
        store_file.close_reader(db, path)
    return not _write_ahead_log(path).exists()


@contextmanager
def _working_copy(path: Path, folder: Path) -> Iterator[Path]:
    """The store, copied into `folder`. The copy takes the original's place if the block succeeds."""
    copy = folder / path.name
    with ExitStack() as held:
        if path.exists():
            original = held.enter_context(store_file.opened(path))
            # What another writer did to the original from now on would be lost.
            if not store_file.lock_as_reader(original):
                raise BusyError(f"{path} is open for writing in another process. Try again when that has closed it.")
            _copy(original, copy)
            shutil.copymode(path, copy)
        yield copy
        with atomic(path, replace=True) as draft:
            shutil.copy(copy, draft)


def _copy(descriptor: int, target: Path) -> None:
    with open(descriptor, "rb", closefd=False) as original, target.open("wb") as copy:
        original.seek(0)
        shutil.copyfileobj(original, copy, 1 << 22)


def _write_ahead_log(path: Path) -> Path:
    return path.with_name(f"{path.name}.wal")


def _sweep(workspace: Layout, path: Path) -> None:
    """Remove what killed commands left. A young spill folder may be a running reader's."""
    for draft in path.parent.glob(f".{path.name}.*{DRAFT_SUFFIX}*"):
        draft.unlink()
    sweep_drafts(workspace.scratch / "checkpoints")
    for folder in workspace.scratch.glob("spill-*"):
        with suppress(FileNotFoundError):
            if time.time() - folder.stat().st_mtime > 86400:
                shutil.rmtree(folder)
