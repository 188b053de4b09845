"""Where tasks run: in local workers, or on a Dask cluster, whose workers hand them to processes of their own."""

import logging
import pickle
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future, InvalidStateError
from contextlib import contextmanager, suppress
from functools import cache, partial
from typing import Any

from scrapeledger.config.source import Limits
from scrapeledger.errors import Error, UsageError
from scrapeledger.workers.pool import WorkerPool

_CONNECT_SECONDS = 10
_WORKERLESS_SECONDS = 30
"""Long enough for Dask to restart a worker."""


@contextmanager
def open_executor(limits: Limits, cluster: str | None = None) -> Iterator[Executor]:
    """Workers for the block: local ones, or those of the Dask scheduler at the address `cluster`."""
    if cluster is None:
        with WorkerPool(limits) as pool:
            yield pool
    else:
        with _connect(cluster, limits) as executor:
            yield executor


@contextmanager
def _connect(address: str, limits: Limits) -> Iterator[Executor]:
    try:
        from distributed import Client
        from distributed.comm.addressing import get_address_host_port
    except ImportError:
        raise UsageError('--cluster needs Dask. In the scrape-cli checkout, run: pip install ".[cluster]"') from None
    for logger in ("distributed", "distributed.client"):  # Dask gives each a level of its own.
        logging.getLogger(logger).setLevel(logging.CRITICAL)
    try:
        get_address_host_port(address)  # A client with a malformed address hangs when it is collected.
        client = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)  # type: ignore[no-untyped-call]
    except (OSError, ValueError) as error:
        raise Error(
            f"There is no Dask scheduler at {address} ({error}). Check the address, such as tcp://HOST:8786."
        ) from None
    with client:
        try:
            client.wait_for_workers(1, timeout=_CONNECT_SECONDS)
        except TimeoutError:
            raise Error(f"The cluster has no workers. Start some with `dask worker {address}`.") from None
        with _ClusterExecutor(client, limits) as executor:
            yield executor


class _ClusterExecutor(Executor):
    """Sends tasks to Dask, and turns its failures into our errors."""

    def __init__(self, client: Any, limits: Limits) -> None:
        self.width = sum(client.nthreads().values())
        self._dask = client.get_executor(pure=False)
        self._limits = limits
        self._pending: set[Future[Any]] = set()
        self._closed = threading.Event()
        threading.Thread(target=self._watch_workers, args=(client,), daemon=True).start()

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        # As bytes, because Dask would search the arguments for its own kinds of task.
        task = pickle.dumps(partial(function, *args, **kwargs))
        remote = self._dask.submit(_run_guarded, self._limits, task)
        local: Future[Any] = Future()
        self._pending.add(local)
        local.add_done_callback(self._pending.discard)
        local.add_done_callback(lambda _: remote.cancel())
        remote.add_done_callback(partial(_settle, local))
        return local

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        self._closed.set()

    def _watch_workers(self, client: Any) -> None:
        """Fail the pending tasks if the cluster loses all its workers. Dask itself would wait for ever."""
        last_seen = time.monotonic()
        while not self._closed.wait(1):
            with suppress(Exception):  # A lost scheduler fails the tasks by itself.
                if client.nthreads():
                    last_seen = time.monotonic()
            if time.monotonic() - last_seen > _WORKERLESS_SECONDS:
                problem = f"The cluster has had no workers for {_WORKERLESS_SECONDS} s. Start some, and try again."
                for task in self._pending.copy():
                    with suppress(InvalidStateError):
                        task.set_exception(Error(problem))


def _settle(local: Future[Any], remote: Future[Any]) -> None:
    """Copy a Dask future's result to ours, turning Dask's own errors into ours."""
    with suppress(InvalidStateError):
        try:
            local.set_result(remote.result())
        except Error as error:
            local.set_exception(error)
        except Exception as error:
            advice = "Check that it is up, and that its scheduler and workers have this release of scrape-cli."
            local.set_exception(Error(f"The cluster failed a task ({type(error).__name__}: {error}). {advice}"))


def _run_guarded(limits: Limits, task: bytes) -> Any:
    """On a Dask worker: run the task in a process of ours, where the limits hold."""
    return _pool(limits).submit(pickle.loads(task)).result()


@cache
def _pool(limits: Limits) -> WorkerPool:
    from distributed import get_worker

    return WorkerPool(limits, get_worker().state.nthreads)
