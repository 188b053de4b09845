"""A pool of processes, of which any may die without harm to the others."""

import fcntl
import os
import pickle
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from scrapeledger.config.source import Limits
from scrapeledger.errors import Error
from scrapeledger.workers.process import OUT_OF_MEMORY, begin_fork, end_fork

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
_START_SECONDS = 0.5
"""Roughly how long a worker takes to start, and so how long it is worth waiting for a busy one."""
_FORK_END_SECONDS = 5
"""How long to wait for a fork to end. A thread that an extractor left running can hold it up."""
_CAN_FORK = sys.platform == "linux"
"""The system libraries of macOS do not survive a fork."""


class Workers:
    """The worker processes of one command. Its pools borrow them, so that many sources start only a few."""

    def __init__(self, enough: int | None = None) -> None:
        self._enough = enough or usable_cores()
        # Saved now, since loading an extractor may change the environment.
        self._environment = os.environ | _ENVIRONMENT
        self._idle: list[_Worker] = []
        self._lent = 0
        self._returned = threading.Condition()

    def take(self, memory_mb: int) -> "_Worker":
        """An idle worker with this limit, or else a new one."""
        with self._returned:
            self._returned.wait_for(lambda: self._lent < self._enough, _START_SECONDS)
            fitting = [worker for worker in self._idle if worker.memory_mb == memory_mb]
            if fitting:
                worker = fitting[-1]
                self._idle.remove(worker)
            else:
                if self._idle and len(self._idle) + self._lent >= self._enough:
                    self._idle.pop(0).close()
                worker = _Worker(memory_mb, self._environment)
            self._lent += 1
            return worker

    def give_back(self, worker: "_Worker") -> None:
        """Take back a worker, alive or closed."""
        with self._returned:
            self._lent -= 1
            if worker.status is None:
                self._idle.append(worker)
            self._returned.notify()

    def close(self) -> None:
        """End the processes. Every pool must have been shut down."""
        while self._idle:
            self._idle.pop().close()


class WorkerPool(ThreadPoolExecutor):
    """An executor whose tasks run in processes, within `limits`. A task that loses its process raises WorkerDiedError.

    Each thread waits on one process, which is started when first needed, or borrowed from `shared`.
    `fork_after` isolates the user's code: a borrowed worker calls it, and then runs the tasks in a fork of
    itself, which serves no other pool.
    """

    def __init__(
        self,
        limits: Limits,
        width: int | None = None,
        *,
        shared: Workers | None = None,
        fork_after: Callable[[], object] | None = None,
    ) -> None:
        self.width = width or usable_cores()
        super().__init__(self.width, thread_name_prefix="worker")
        self._limits = limits
        self._workers = shared or Workers(self.width)
        self._owns_workers = shared is None
        self._fork_after = fork_after if shared else None
        self._busy: set[_Worker] = set()
        self._kept: list[_Worker] = []
        """With `fork_after`, the workers that this pool keeps between tasks."""
        self._lock = threading.Lock()
        self._closed = False

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        return super().submit(self._run, partial(function, *args, **kwargs))

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Kill the running tasks at once, since their results are no longer wanted."""
        with self._lock:
            self._closed = True
            for worker in self._busy:
                worker.kill()
        super().shutdown(cancel_futures=True)
        while self._kept:
            worker = self._kept.pop()
            worker.end_fork()
            self._workers.give_back(worker)
        if self._owns_workers:
            self._workers.close()

    def _run(self, task: Callable[[], Any]) -> Any:
        may_retry = True
        while True:
            with self._worker() as worker:
                try:
                    if self._fork_after and not worker.is_isolated:
                        worker.begin_fork(self._fork_after)
                    return worker.run(task)
                except _EndedError as ending:
                    # One that was killed from outside need not be the task's fault.
                    if not (may_retry and worker.status in (-signal.SIGKILL, -signal.SIGTERM)):
                        raise WorkerDiedError(self._cause(worker.close()), ending.steps_begun) from None
            may_retry = False

    @contextmanager
    def _worker(self) -> Iterator["_Worker"]:
        with self._lock:
            self._refuse_if_closed()
            kept = self._kept.pop() if self._kept else None
        worker = kept or self._workers.take(self._limits.memory_mb)
        try:
            with self._lock:
                self._refuse_if_closed()
                self._busy.add(worker)
            yield worker
        finally:
            with self._lock:
                self._busy.discard(worker)
                if self._closed:
                    worker.close()  # It may have been killed just as it answered.
                if self._fork_after and worker.status is None:
                    self._kept.append(worker)
                else:
                    self._workers.give_back(worker)

    def _refuse_if_closed(self) -> None:
        if self._closed:
            raise Error("The workers were stopped.")

    def _cause(self, status: int) -> str:
        if status == -signal.SIGALRM:
            return f"reading it took more than {self._limits.page_seconds:g} seconds (limits.page_seconds)"
        if status == OUT_OF_MEMORY:
            return f"reading it took more than {self._limits.memory_mb:,} MB of memory (limits.memory_mb)"
        ending = signal.strsignal(-status) if status < 0 else f"exit status {status}"
        return f"the process that read it ended ({ending})"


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


class _EndedError(Exception):
    """A worker gave no answer."""

    def __init__(self, steps_begun: int) -> None:
        self.steps_begun = steps_begun


class _Worker:
    """One process. Tasks go over `channel`, it counts its steps on a pipe, and it dies when `lifeline` closes."""

    def __init__(self, memory_mb: int, environment: dict[str, str]) -> None:
        self.memory_mb = memory_mb
        self.status: int | None = None
        self.is_isolated = False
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
        output = _stderr()
        try:
            self._process = subprocess.Popen(
                [*_COMMAND, *map(str, theirs), str(memory_mb)],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                pass_fds=theirs,
                env=environment,
                # Ctrl-C is for the parent to handle.
                start_new_session=True,
            )
        finally:
            for descriptor in theirs:
                os.close(descriptor)

    def run(self, task: Callable[[], Any]) -> Any:
        self._steps.read()
        # Pickled twice, so that a task which the worker cannot load does not corrupt the stream.
        message = pickle.dumps(pickle.dumps(task))
        try:
            self._channel.sendall(message)
            result, error = pickle.load(self._answers)
        except (ConnectionError, TimeoutError, EOFError, pickle.UnpicklingError):
            steps_begun = len(self._steps.read() or b"")
            self.close()
            raise _EndedError(steps_begun) from None
        if error:
            raise error
        return result

    def begin_fork(self, prepare: Callable[[], object]) -> None:
        """Run `prepare`, and then fork. Tasks run in the fork until `end_fork`."""
        if _CAN_FORK:
            self.run(prepare)
            self.run(begin_fork)
        self.is_isolated = True

    def end_fork(self) -> None:
        """Discard all state from since `begin_fork`, by closing the worker itself if necessary."""
        if not (_CAN_FORK and self.is_isolated):
            self.close()
            return
        self._channel.settimeout(_FORK_END_SECONDS)
        with suppress(_EndedError):
            self.run(end_fork)
            self._channel.settimeout(None)
            self.is_isolated = False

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


def _past_streams(descriptor: int) -> int:
    """Move a descriptor above 2. It may have taken the number of a standard stream that was closed."""
    moved = fcntl.fcntl(descriptor, fcntl.F_DUPFD_CLOEXEC, _STANDARD_ERROR + 1)
    os.close(descriptor)
    return moved


def _stderr() -> int:
    """Our stderr, or else DEVNULL. If stderr was closed, a file that took its number is not inheritable."""
    with suppress(OSError):
        if os.get_inheritable(_STANDARD_ERROR):
            return _STANDARD_ERROR
    return subprocess.DEVNULL
