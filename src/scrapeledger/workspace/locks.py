"""Locks that the kernel releases when their process ends, so none is ever stale."""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from scrapeledger.errors import BusyError
from scrapeledger.workspace.layout import Layout

DEFAULT_WAIT = 300.0
POLL_SECONDS = 0.05

_held: set[int] = set()


def fetching(workspace: Layout, source: str) -> AbstractContextManager[None]:
    """One crawl of a source at a time. Whoever holds this may seal the source's `.open` files."""
    return _lock(workspace, f"fetch-{source}", f"A fetch of {source!r} is already running", wait=0)


def parsing(workspace: Layout, source: str) -> AbstractContextManager[None]:
    """One writer of a source's batches at a time."""
    return _lock(workspace, f"parse-{source}", f"Another command is parsing {source!r}", DEFAULT_WAIT)


def writing_store(workspace: Layout, wait: float = DEFAULT_WAIT) -> AbstractContextManager[None]:
    return _lock(workspace, "store", "Another command is writing the store", wait)


def using_files(workspace: Layout, wait: float = DEFAULT_WAIT) -> AbstractContextManager[None]:
    """Shared by every command that reads captures or batches, to keep `prune` out."""
    return _lock(workspace, "files", "A prune is running", wait, shared=True)


def removing_files(workspace: Layout, wait: float = DEFAULT_WAIT) -> AbstractContextManager[None]:
    return _lock(workspace, "files", "Another command is using the captures or batches", wait)


@contextmanager
def _lock(workspace: Layout, name: str, busy: str, wait: float, *, shared: bool = False) -> Iterator[None]:
    if shared and not os.access(workspace.root, os.W_OK):
        yield  # A read-only copy can still be audited.
        return
    path = workspace.make_scratch() / f"{name}.lock"
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
    _held.add(descriptor)
    try:
        deadline = time.monotonic() + wait
        while not _try_lock(descriptor, shared):
            if time.monotonic() >= deadline:
                holder = os.pread(descriptor, 16, 0).decode().strip()
                raise BusyError(f"{busy}{f' (process {holder})' if holder else ''}. Try again when it has finished.")
            time.sleep(POLL_SECONDS)
        _sign(descriptor)
        yield
    finally:
        _held.discard(descriptor)
        os.close(descriptor)


def _try_lock(descriptor: int, shared: bool) -> bool:
    try:
        fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _sign(descriptor: int) -> None:
    try:
        os.pwrite(descriptor, f"{os.getpid():<16}".encode(), 0)
    except OSError:
        return  # The name is a courtesy, and `prune` must start on a full disk.


def _drop_inherited() -> None:
    """A worker that outlived a killed parent would otherwise keep the parent's locks."""
    while _held:
        os.close(_held.pop())


os.register_at_fork(after_in_child=_drop_inherited)
