"""Locks that the kernel releases when their process ends, so none is ever stale.

The lock file is opened anew each time, so threads exclude each other just as processes do. Only the shared
ones, `using_...`, may be taken again by their holder. A lock that is not free in time raises BusyError.
"""

import fcntl
import os
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from io import FileIO
from pathlib import Path

from scrapeledger.errors import BusyError
from scrapeledger.workspace.layout import Layout

DEFAULT_WAIT = 300.0
_POLL_SECONDS = 0.05

_open_files: set[FileIO] = set()
# Held across a fork too, so that the child knows every lock file that it inherits.
_open_files_guard = threading.RLock()


def fetching(workspace: Layout, source: str) -> AbstractContextManager[None]:
    """One crawl of a source at a time. Whoever holds this may seal the source's `.open` files."""
    return _lock(workspace, f"fetch-{source}", f"A fetch of {source!r} is already running", wait=0)


def parsing(workspace: Layout, source: str, wait: float = DEFAULT_WAIT) -> AbstractContextManager[None]:
    """One writer of a source's batches at a time."""
    return _lock(workspace, f"parse-{source}", f"Another command is parsing {source!r}", wait)


def writing_store(workspace: Layout, wait: float = DEFAULT_WAIT) -> AbstractContextManager[None]:
    """One writer of the store at a time."""
    return _lock(workspace, "store", "Another command is writing the store", wait)


def notifying(workspace: Layout, wait: float = DEFAULT_WAIT) -> AbstractContextManager[None]:
    """One sender of alerts at a time, from reading their state to writing it."""
    return _lock(workspace, "alerts", "Another command is sending alerts", wait)


@contextmanager
def using_files(workspace: Layout, wait: float = DEFAULT_WAIT) -> Iterator[None]:
    """Shared by the commands that read captures and batches, to keep each file where it is."""
    with using_captures(workspace, wait), using_rows(workspace):
        yield


def using_captures(workspace: Layout, wait: float = DEFAULT_WAIT) -> AbstractContextManager[None]:
    """Keeps `prune` out but lets packing go on. That is enough for a crawl, and for whoever holds `parsing`."""
    return _lock(workspace, "files", "A prune is running", wait, shared=True)


def using_rows(workspace: Layout) -> AbstractContextManager[None]:
    """Shared by readers of `rows/`, so that they see each row once. `moving_rows` blocks them only briefly."""
    return _lock(workspace, "rows", "Another command is packing old batches", DEFAULT_WAIT, shared=True)


def moving_rows(workspace: Layout, wait: float = DEFAULT_WAIT) -> AbstractContextManager[None]:
    """For the moment in which a pack takes the place of other files."""
    return _lock(workspace, "rows", "Another command is reading the batches", wait)


def removing_files(workspace: Layout, wait: float = DEFAULT_WAIT) -> AbstractContextManager[None]:
    """For `prune`, which must be alone with the captures and batches."""
    return _lock(workspace, "files", "Another command is using the captures or batches", wait)


@contextmanager
def _lock(workspace: Layout, name: str, busy: str, wait: float, *, shared: bool = False) -> Iterator[None]:
    if shared and not os.access(workspace.root, os.W_OK):
        yield  # A read-only copy can still be audited.
        return
    with _lock_file(workspace.make_scratch() / f"{name}.lock") as file:
        deadline = time.monotonic() + wait
        while not _try_lock(file, shared):
            if time.monotonic() >= deadline:
                raise BusyError(f"{busy}{_holder(file)}. Try again when it has finished.")
            time.sleep(_POLL_SECONDS)
        # The process id is only for messages, and `prune` must start on a full disk.
        with suppress(OSError):
            os.pwrite(file.fileno(), f"{os.getpid():<16}".encode(), 0)
        yield


@contextmanager
def _lock_file(path: Path) -> Iterator[FileIO]:
    with _open_files_guard:
        file = FileIO(os.open(path, os.O_RDWR | os.O_CREAT, 0o666), "r+")
        _open_files.add(file)
    try:
        yield file
    finally:
        with _open_files_guard:
            if file in _open_files:  # In a forked child it is not.
                _open_files.remove(file)
                with file:
                    # Closing is not enough: a program that another thread is starting shares the file for a moment.
                    fcntl.flock(file, fcntl.LOCK_UN)


def _try_lock(file: FileIO, shared: bool) -> bool:
    try:
        fcntl.flock(file, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _holder(file: FileIO) -> str:
    """The last process to take the lock, as words for a message."""
    process = os.pread(file.fileno(), 16, 0).decode().strip()
    return f" (process {process})" if process else ""


def _close_inherited() -> None:
    """A forked child that outlived a killed parent would otherwise keep the parent's locks."""
    while _open_files:
        _open_files.pop().close()
    _open_files_guard.release()


os.register_at_fork(
    before=_open_files_guard.acquire, after_in_parent=_open_files_guard.release, after_in_child=_close_inherited
)
