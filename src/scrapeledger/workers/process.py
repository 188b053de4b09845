"""The inside of a worker process. The kernel enforces its limits, so they hold in C code as well."""

import fcntl
import gc
import mmap
import os
import pickle
import resource
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

OUT_OF_MEMORY = 86
"""The exit status after a MemoryError, which leaves a process unfit for more work."""

_steps: int | None = None
"""A pipe to the pool, with a byte for each step begun. None outside a worker."""
_fork_is_done: mmap.mmap | None = None
"""In a fork of a worker, a byte that it shares with its parent."""


def serve() -> None:
    """The worker's main function: run the tasks that the pool sends, until it closes the channel."""
    global _steps
    channel, _steps, lifeline, memory_mb = map(int, sys.argv[1:])
    for descriptor in (channel, _steps, lifeline):
        os.set_inheritable(descriptor, False)
    _die_when_closed(lifeline)
    _lower_limit(resource.RLIMIT_DATA, memory_mb * 10**6)
    _lower_limit(resource.RLIMIT_CORE, 0)
    # A feed makes millions of objects and next to no cycles.
    gc.set_threshold(200_000, 20, 20)
    try:
        _answer_tasks(channel)
    except MemoryError:
        os._exit(OUT_OF_MEMORY)
    except (EOFError, ConnectionError):
        os._exit(0)


def begin_fork() -> None:
    """Fork. The child answers this task and those that follow, and the parent answers `end_fork`.

    If the child ends in any other way, the parent ends in the same way, so that the pool learns the cause.
    """
    global _fork_is_done
    is_done = mmap.mmap(-1, 1)
    child = os.fork()
    if child == 0:
        _fork_is_done = is_done
        return
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if is_done[0]:
        return
    if status < 0:
        with suppress(OSError):  # SIGKILL has no handler to reset.
            signal.signal(-status, signal.SIG_DFL)
        signal.raise_signal(-status)
    os._exit(status)


def end_fork() -> None:
    """End the fork, and with it whatever its tasks left in memory."""
    assert _fork_is_done is not None
    _fork_is_done[0] = 1
    os._exit(0)


def begin_step() -> None:
    """Count a step, so that the pool knows how far a task got if this process dies."""
    if _steps is not None:
        os.write(_steps, b".")


@contextmanager
def time_limit(seconds: float) -> Iterator[None]:
    """In a worker, the process ends if the block takes longer."""
    if _steps is None:
        yield
        return
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


def _answer_tasks(channel: int) -> None:
    # The channel stays open until the exit: the pool kills a worker that closes it, and would lose its exit status.
    with open(channel, "rb", closefd=False) as tasks, open(channel, "wb", closefd=False) as answers:
        while True:
            pickle.dump(_run(pickle.load(tasks)), answers, pickle.HIGHEST_PROTOCOL)
            answers.flush()


def _run(task: bytes) -> tuple[object, Exception | None]:
    try:
        return pickle.loads(task)(), None
    except MemoryError:
        raise
    except Exception as error:
        return None, error


def _die_when_closed(pipe: int) -> None:
    """Die with the parent. Nothing is written to this pipe, so SIGIO comes only when the parent has closed it.

    Only Linux ends a process for that. Elsewhere an orphan ends with its task, when it finds the channel closed.
    """
    signal.signal(signal.SIGIO, signal.SIG_DFL)
    with suppress(OSError):
        fcntl.fcntl(pipe, fcntl.F_SETOWN, -os.getpgrp())  # The whole group, so that a fork dies too.
        fcntl.fcntl(pipe, fcntl.F_SETFL, os.O_ASYNC)


def _lower_limit(kind: int, limit: int) -> None:
    hard = resource.getrlimit(kind)[1]
    if hard != resource.RLIM_INFINITY:
        limit = min(limit, hard)
    # macOS and some sandboxes refuse. The time limit still ends a page that runs away.
    with suppress(ValueError, OSError):
        resource.setrlimit(kind, (limit, hard))
