"""Opening the store beside other processes, some of which keep it open all day."""

import fcntl
import re
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import duckdb

from scrapeledger.errors import BusyError, Error
from scrapeledger.sql import Connection, connect, translated
from scrapeledger.store import ledger
from scrapeledger.workspace import locks
from scrapeledger.workspace.files import DRAFT_SUFFIX, atomic, sweep_drafts
from scrapeledger.workspace.layout import Layout, scratch_folder


@contextmanager
def reading(workspace: Layout, wait: float = locks.DEFAULT_WAIT) -> Iterator[Connection]:
    """The store, read-only, once any writer has finished."""
    if not workspace.store.exists():
        raise Error(f"There is no store at {workspace.store}. Run `scrape-cli run`, or name the workspace with -C.")
    deadline = time.monotonic() + wait
    with translated(workspace.store), scratch_folder(workspace, make=False) as spill:
        while isinstance(db := _try_connect(workspace.store, spill, read_only=True), str):
            _pause(workspace.store, db, deadline)
        with db:
            ledger.check_format(db, workspace.store)
            yield db


@contextmanager
def writing(workspace: Layout, wait: float = locks.DEFAULT_WAIT) -> Iterator[Connection]:
    """The store, made if need be. The caller holds `locks.writing_store`."""
    path = workspace.store.resolve()
    deadline = time.monotonic() + wait
    with translated(path), scratch_folder(workspace, make=False) as spill, ExitStack() as old_files:
        _sweep(workspace, path)
        if not can_write_in(path.parent):
            path = old_files.enter_context(_working_copy(path))
        if not path.exists():
            _create(path, spill)
        while isinstance(db := _try_connect(path, spill, read_only=False), str):
            if not _leave_readers_behind(path, old_files):
                _pause(path, db, deadline)
        with db:
            ledger.check_format(db, path)
            yield db
            # Closing would do this too, but would hide a failure.
            db.execute("CHECKPOINT")


def can_write_in(folder: Path) -> bool:
    """DuckDB takes a `?` in a path for a URL's query, and puts its write-ahead log in a folder that does not exist."""
    return "?" not in str(folder)


@contextmanager
def _working_copy(path: Path) -> Iterator[Path]:
    """The store in a temporary folder. It takes the original's place if the block succeeds."""
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, path.name)
        if path.exists():
            shutil.copy(path, copy)
        yield copy
        with atomic(path, replace=True) as draft:
            shutil.copy(copy, draft)


def _try_connect(path: Path, spill: Path, *, read_only: bool) -> Connection | str:
    """A connection, or a description of the process that prevents one."""
    try:
        return connect(path, spill, read_only=read_only)
    except duckdb.IOException as error:
        if "Could not set lock" not in str(error):
            raise
        holder = re.search(r"held in (.+?) \(PID (\d+)\)", str(error))
        return f"process {holder[2]} ({holder[1]})" if holder else "another process"


def _pause(path: Path, holder: str, deadline: float) -> None:
    if time.monotonic() >= deadline:
        raise BusyError(
            f"{path} is open for writing in {holder}. Nothing is lost: try again when that has closed it. "
            "A session opened with `duckdb -readonly` never gets in the way."
        )
    time.sleep(0.1)


def _sweep(workspace: Layout, path: Path) -> None:
    """Remove what killed commands left. A young spill folder may be a running reader's."""
    for draft in path.parent.glob(f".{path.name}.*{DRAFT_SUFFIX}*"):
        draft.unlink()
    sweep_drafts(workspace.scratch / "checkpoints")
    for folder in workspace.scratch.glob("spill-*"):
        with suppress(FileNotFoundError):
            if time.time() - folder.stat().st_mtime > 86400:
                shutil.rmtree(folder)


def _create(path: Path, spill: Path) -> None:
    # The log of a deleted store would stop the new one from opening.
    path.with_name(f"{path.name}.wal").unlink(missing_ok=True)
    with atomic(path) as draft, connect(draft, spill) as db:
        ledger.create(db)
        db.execute("CHECKPOINT")


def _leave_readers_behind(path: Path, old_files: ExitStack) -> bool:
    """If only readers hold the file, put an identical copy in its place; they keep the old one.

    Because the copy is identical, a write-ahead log beside it stays valid, and a crash at any point loses nothing.
    """
    old = path.open("rb")
    try:
        fcntl.lockf(old, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        old.close()
        return False
    # Stay locked to the end, so that no writer can start on the file that is being left.
    old_files.enter_context(old)
    with atomic(path, replace=True) as draft:
        with draft.open("wb") as copy:
            shutil.copyfileobj(old, copy, 1 << 22)
        shutil.copymode(path, draft)
    return True
