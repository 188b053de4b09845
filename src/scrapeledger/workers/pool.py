"""A pool of processes, of which any may die without harm to the others."""

import fcntl
import os
import pickle
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from scrapeledger.config.source import Limits
from scrapeledger.errors import Error
from scrapeledger.workers.process import OUT_OF_MEMORY

# A worker is a new interpreter: a fork would inherit the locks of the parent's threads, and multiprocessing would run
# the user's script again. Our own folder goes first on its path only to find this package, so that it shadows no other.
_START = f"""
import sys
sys.path.insert(0, {str(Path(__file__).absolute().parents[2])!a})
import scrapeledger
sys.path.append(sys.path.pop(0))
from scrapeledger.workers.process import serve
serve()
"""
_COMMAND = [sys.executable, "-P", "-u", "-c", _START]  # -P keeps the working folder off its path.
_ENVIRONMENT = {
    # An extractor that walks a set must give the same rows tomorrow.
    "PYTHONHASHSEED": "0",
    # These libraries otherwise reserve memory up front, which would count against the cap.
    "ARROW_DEFAULT_MEMORY_POOL": "system",
    "OPENBLAS_NUM_THREADS": "1",
    # Otherwise glibc hands each page's tree back to the kernel, and getting it again takes a quarter of the time.
    "MALLOC_TRIM_THRESHOLD_": str(64 << 20),
    "MALLOC_MMAP_THRESHOLD_": str(16 << 20),
}
_STANDARD_ERROR = 2


class WorkerPool(ThreadPoolExecutor):
    """An executor whose tasks run in processes, within `limits`. A task that loses its process raises WorkerDiedError.

    Each thread waits on one process, started when first needed.
    """

    def __init__(self, limits: Limits, width: int | None = None) -> None:
        self.width = width or usable_cores()
        super().__init__(self.width, thread_name_prefix="worker")
        self._limits = limits
        self._workers: dict[int, _Worker] = {}
        self._lock = threading.Lock()
        self._closed = False

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        return super().submit(self._run, partial(function, *args, **kwargs))

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Ends the processes at once: nobody is left to want their results."""
        with self._lock:
            self._closed = True
            for worker in self._workers.values():
                worker.kill()
        super().shutdown(cancel_futures=True)
        while self._workers:
            self._workers.popitem()[1].close()

    def _run(self, task: Callable[[], Any]) -> Any:
        worker = self._worker()
        try:
            return worker.run(task)
        except WorkerDiedError:
            if worker.status not in (-signal.SIGKILL, -signal.SIGTERM):
                raise
        # Killed from outside, which need not be the task's fault.
        return self._worker().run(task)

    def _worker(self) -> "_Worker":
        thread = threading.get_ident()
        with self._lock:
            if self._closed:
                raise Error("The workers were stopped.")
            if thread not in self._workers or self._workers[thread].status is not None:
                self._workers[thread] = _Worker(self._limits)
            return self._workers[thread]


class WorkerDiedError(Error):
    """A task's process ended: it crashed, or passed a limit. `steps_begun` counts its calls of `begin_step`."""

    def __init__(self, reason: str, steps_begun: int) -> None:
        super().__init__(reason, steps_begun)
        self.reason = reason
        self.steps_begun = steps_begun

    def __str__(self) -> str:
        return self.reason


def usable_cores() -> int:
    """How many cores this process may run on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class _Worker:
    """One process. It takes tasks over the channel, counts its steps on a pipe, and dies when the lifeline closes."""

    def __init__(self, limits: Limits) -> None:
        self.status: int | None = None
        self._limits = limits
        channel, their_channel = (_past_streams(end.detach()) for end in socket.socketpair())
        steps, their_steps = map(_past_streams, os.pipe())
        their_lifeline, lifeline = map(_past_streams, os.pipe())
        os.set_blocking(steps, False)
        self._channel = socket.socket(fileno=channel)
        self._channel.settimeout(None)  # The program that we are part of may have set a default.
        self._steps = os.fdopen(steps, "rb", buffering=0)
        self._lifeline = os.fdopen(lifeline, "wb")
        self._answers = self._channel.makefile("rb")
        os.set_blocking(their_channel, True)
        theirs = (their_channel, their_steps, their_lifeline)
        output = _standard_error()
        try:
            self._process = subprocess.Popen(
                [*_COMMAND, *map(str, theirs), str(limits.memory_mb)],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                pass_fds=theirs,
                env=os.environ | _ENVIRONMENT,
                # Ctrl-C is for the parent to handle.
                start_new_session=True,
            )
        finally:
            for descriptor in theirs:
                os.close(descriptor)

    def run(self, task: Callable[[], Any]) -> Any:
        self._steps.read()
        # Pickled twice, so that a task which the worker cannot load leaves the stream in step.
        message = pickle.dumps(pickle.dumps(task))
        try:
            self._channel.sendall(message)
            result, error = pickle.load(self._answers)
        except (ConnectionError, EOFError, pickle.UnpicklingError):
            steps_begun = len(self._steps.read() or b"")
            raise WorkerDiedError(self._cause(self.close()), steps_begun) from None
        if error:
            raise error
        return result

    def kill(self) -> None:
        if self.status is None:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)

    def close(self) -> int:
        self.kill()
        self.status = self._process.wait()
        for end in (self._answers, self._channel, self._steps, self._lifeline):
            end.close()
        return self.status

    def _cause(self, status: int) -> str:
        if status == -signal.SIGALRM:
            return f"reading it took more than {self._limits.page_seconds:g} seconds (limits.page_seconds)"
        if status == OUT_OF_MEMORY:
            return f"reading it took more than {self._limits.memory_mb:,} MB of memory (limits.memory_mb)"
        ending = signal.strsignal(-status) if status < 0 else f"exit status {status}"
        return f"the process that read it ended ({ending})"


def _past_streams(descriptor: int) -> int:
    """Move it off the numbers of the standard streams, one of which it gets if that stream is closed."""
    moved = fcntl.fcntl(descriptor, fcntl.F_DUPFD_CLOEXEC, _STANDARD_ERROR + 1)
    os.close(descriptor)
    return moved


def _standard_error() -> int:
    """Where a worker's output goes. A file that only took the number of a closed stream is not inheritable."""
    with suppress(OSError):
        if os.get_inheritable(_STANDARD_ERROR):
            return _STANDARD_ERROR
    return subprocess.DEVNULL
