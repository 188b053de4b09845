"""Opening the store safely while other processes and threads use it, some of them all day.

The store is never written in place. A writer works on a copy, which then takes the store's name, so every client finds
a whole file and none has to wait. Each connection is a DuckDB of its own, and shares no settings with any other.
"""

import fcntl
import os
import re
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import duckdb
import msgspec

from scrapeledger.errors import BusyError, Error
from scrapeledger.sql import Connection, connect, count, literal, row, transaction, translated
from scrapeledger.store import ledger, past
from scrapeledger.store.tables import widen_items
from scrapeledger.store.views import create_views
from scrapeledger.workspace import locks
from scrapeledger.workspace.files import DRAFT_SUFFIX, decode_versioned, draft_for, publish, sweep_drafts, sync
from scrapeledger.workspace.layout import Layout, scratch_folder

_CLOSE_IT = "Nothing is lost: close that connection, and try again. A read-only one never gets in the way."


class _Undo(msgspec.Struct):
    """`store.duckdb.undo`, which release 0.2.0 left if it was killed while it wrote: the blocks as they were before."""

    format: int
    header: bytes
    blocks: dict[int, bytes]


@contextmanager
def reading(workspace: Layout, wait: float = locks.DEFAULT_WAIT) -> Iterator[Connection]:
    """The store, read-only. It waits only for another program that has the store open for writing."""
    if not workspace.store.exists():
        raise Error(f"There is no store at {workspace.store}. Run `scrape-cli run`, or name the workspace with -C.")
    path = workspace.store.resolve()
    with (
        translated(workspace.store),
        scratch_folder(workspace, make=False) as spill,
        _held(path, spill, wait) as db,
    ):
        if db and ledger.check_format(db, workspace.store):
            yield db
            return
        # A reader changes nothing, and may not be allowed to. So until the next `ingest`, it upgrades a copy.
        spill.mkdir(mode=0o700, exist_ok=True)
        with _up_to_date_copy(path, spill / path.name, spill, is_torn=db is None):
            pass
        with _held(spill / path.name, spill, wait) as copy:
            assert copy
            yield copy


@contextmanager
def writing(workspace: Layout, wait: float = locks.DEFAULT_WAIT) -> Iterator[Connection]:
    """A copy of the store, or a new one, for one writer at a time. It becomes the store if the block succeeds."""
    path = workspace.store.resolve()
    with (
        locks.writing_store(workspace, wait),
        translated(path),
        scratch_folder(workspace, make=False) as spill,
        ExitStack() as stack,
    ):
        _sweep(workspace, path)
        before, is_torn = None, False
        if path.exists():
            original = stack.enter_context(_held(path, spill, wait))
            is_torn = original is None
            if original and ledger.check_format(original, path):
                before = _progress(original)
        draft = stack.enter_context(draft_for(path))
        with _up_to_date_copy(path, draft, spill, is_torn=is_torn) as db:
            yield db
            has_changed = _progress(db) != before
        if has_changed:
            sync(draft)
            # These are in the copy, and would stop it from opening.
            for suffix in ("wal", "undo"):
                _beside(path, suffix).unlink(missing_ok=True)
            publish(draft, path, replace=True)


def _progress(db: Connection) -> tuple[object, ...]:
    return row(db, "FROM _ledger.store")


@contextmanager
def _held(path: Path, spill: Path, wait: float) -> Iterator[Connection | None]:
    """Open the file read-only, with a lock that keeps other programs from writing. None if it is half-written."""
    try:
        with connect(spill) as db:
            yield db if _attach_to_read(db, path, time.monotonic() + wait) else None
    finally:
        _lock_again(path)


def _attach_to_read(db: Connection, path: Path, deadline: float) -> bool:
    while True:
        try:
            _attach(db, path, "READ_ONLY")
            return True
        except duckdb.Error as error:
            writer = _writer_in(str(error))
            if not writer and _beside(path, "undo").exists():
                return False
            if not writer:
                raise
            if time.monotonic() >= deadline:
                raise BusyError(f"{path} is open for writing in {writer}. {_CLOSE_IT}") from None
            time.sleep(0.1)


def _attach(db: Connection, path: Path, mode: str) -> None:
    # Without the type, DuckDB opens and closes the file to find it out, which drops the process's lock.
    db.execute(f"ATTACH {literal(path)} AS store (TYPE duckdb, {mode}); USE store")


def _writer_in(message: str) -> str | None:
    """Who has the file open for writing, if that is what DuckDB's message says."""
    if "Unique file handle conflict" in message:
        return "another connection of this process"
    if "Could not set lock" not in message:
        return None
    holder = re.search(r"held in (.+?) \(PID (\d+)\)", message)
    return f"process {holder[2]} ({holder[1]})" if holder else "another process"


def _lock_again(path: Path) -> bool:
    """Restore the lock of this process's other readers. Returns False if a writer took it first.

    DuckDB's lock belongs to the process, and the kernel drops it when the process closes any descriptor of the file.
    """
    for descriptor in (int(entry.name) for entry in Path("/dev/fd").iterdir()):
        try:
            is_reader = fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY
            if is_reader and os.path.samestat(os.fstat(descriptor), path.stat()):
                fcntl.lockf(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        except OSError:
            continue  # It has been closed since it was listed.
    return True


@contextmanager
def _up_to_date_copy(path: Path, target: Path, spill: Path, *, is_torn: bool) -> Iterator[Connection]:
    """A copy of the store in today's format, open for writing. Afterwards all of it is in the file `target`."""
    with ExitStack() as stack:
        copy = target
        if not can_write_in(target.parent):
            copy = Path(stack.enter_context(tempfile.TemporaryDirectory())) / target.name
        stack.callback(_beside(copy, "wal").unlink, missing_ok=True)
        if path.exists():
            _copy(path, copy, is_torn=is_torn)
        with connect(spill) as db:
            _attach(db, copy, "READ_WRITE")
            if not ledger.check_format(db, path):
                upgrade(db)
            yield db
            # Closing would do this too, but would hide a failure.
            db.execute("CHECKPOINT")
        if copy != target:
            shutil.copy(copy, target)


def _copy(path: Path, copy: Path, *, is_torn: bool) -> None:
    shutil.copy(path, copy)
    if not _lock_again(path):
        raise BusyError(f"{path} is open for writing in another process. {_CLOSE_IT}")
    copy.chmod(copy.stat().st_mode | 0o200)
    with suppress(FileNotFoundError):
        shutil.copyfile(_beside(path, "wal"), _beside(copy, "wal"))
    if is_torn:
        with suppress(msgspec.MsgspecError), copy.open("r+b") as file:
            undo = decode_versioned(_beside(path, "undo").read_bytes(), _Undo, 1, _beside(path, "undo"))
            # The header is written last, so for as long as that is unchanged, the old blocks are the right ones.
            if file.read(len(undo.header)) == undo.header:
                for offset, block in undo.blocks.items():
                    os.pwrite(file.fileno(), block, offset)


def can_write_in(folder: Path) -> bool:
    """DuckDB takes a `?` in a path for a URL's query, and puts its write-ahead log in a folder that does not exist."""
    return "?" not in str(folder)


def _beside(path: Path, suffix: str) -> Path:
    return path.with_name(f"{path.name}.{suffix}")


def _sweep(workspace: Layout, path: Path) -> None:
    """Remove what killed commands left. A young spill folder may be a running reader's."""
    for draft in path.parent.glob(f".{path.name}.*{DRAFT_SUFFIX}*"):
        draft.unlink()
    sweep_drafts(workspace.scratch / "checkpoints")
    for folder in workspace.scratch.glob("spill-*"):
        with suppress(FileNotFoundError):
            if time.time() - folder.stat().st_mtime > 86400:
                shutil.rmtree(folder)


def upgrade(db: Connection) -> None:
    """Add the tables and columns that the store lacks, and recreate the views. No item or event changes."""
    if not count(db, "SELECT count(*) FROM duckdb_tables()"):
        db.execute(ledger.CREATE_TABLES + ledger.CREATE_TABLES_FOR_KNOWN_AT + ledger.CREATE_RUNS_VIEW)
        return
    found = count(db, "SELECT format FROM _ledger.store")
    with transaction(db):
        if found == 1:
            db.execute(ledger.CREATE_TABLES_FOR_KNOWN_AT)
            past.recover_commits(db, list(ledger.schemas(db).values()))
        timelines = ledger.timelines(db)
        for schema in ledger.schemas(db).values():
            sharing = [timeline for timeline in timelines if timeline.table == schema.table]
            for timeline in sharing:
                widen_items(db, timeline.items, schema)
                if found == 1:
                    past.recover_former_items(db, schema, timeline)
            create_views(db, schema, sharing, first_time=False)
        db.execute("ALTER TABLE _ledger.batches ADD COLUMN IF NOT EXISTS voided_at TIMESTAMPTZ")
        db.execute(ledger.CREATE_RUNS_VIEW)
        db.execute("UPDATE _ledger.store SET format = ?", [ledger.FORMAT])
