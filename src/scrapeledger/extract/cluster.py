"""Tasks on a Dask cluster. Each Dask worker hands them to killable processes of its own, as a local run does."""

import logging
import pickle
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future, InvalidStateError
from contextlib import contextmanager, suppress
from functools import cache, partial
from typing import Any

from scrapeledger.page.workers import WorkerPool
from scrapeledger.workspace.errors import ScrapeError, UsageError
from scrapeledger.workspace.settings import Limits

_CONNECT_SECONDS = 10


@contextmanager
def connect(address: str, limits: Limits) -> Iterator[Executor]:
    try:
        from distributed import Client
    except ImportError:
        raise UsageError('--cluster needs Dask. In the scrape-cli checkout, run: pip install ".[cluster]"') from None
    logging.getLogger("distributed").setLevel(logging.CRITICAL)
    try:
        client = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)  # type: ignore[no-untyped-call]
    except (OSError, ValueError) as error:
        raise ScrapeError(
            f"There is no Dask scheduler at {address} ({error}). Check the address, such as tcp://HOST:8786."
        ) from None
    with client:
        try:
            client.wait_for_workers(1, timeout=_CONNECT_SECONDS)
        except TimeoutError:
            raise ScrapeError(f"The cluster has no workers. Start some with `dask worker {address}`.") from None
        yield _ClusterExecutor(client, limits)


class _ClusterExecutor(Executor):
    def __init__(self, client: Any, limits: Limits) -> None:
        self.width = sum(client.nthreads().values())
        self._dask = client.get_executor(pure=False)
        self._limits = limits

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        # As bytes, because Dask would search the arguments for its own kinds of task.
        task = pickle.dumps(partial(function, *args, **kwargs))
        remote = self._dask.submit(_run_guarded, self._limits, task)
        local: Future[Any] = Future()
        local.add_done_callback(lambda _: remote.cancel())
        remote.add_done_callback(partial(_settle, local))
        return local


def _settle(local: Future[Any], remote: Future[Any]) -> None:
    """Whatever goes wrong in Dask itself reaches the user as one of our errors."""
    with suppress(InvalidStateError):
        try:
            local.set_result(remote.result())
        except ScrapeError as error:
            local.set_exception(error)
        except Exception as error:
            advice = "Check that it is up, and that its scheduler and workers have this release of scrape-cli."
            local.set_exception(ScrapeError(f"The cluster failed a task ({type(error).__name__}: {error}). {advice}"))


def _run_guarded(limits: Limits, task: bytes) -> Any:
    return _pool(limits).submit(pickle.loads(task)).result()


@cache
def _pool(limits: Limits) -> WorkerPool:
    from distributed import get_worker

    return WorkerPool(limits, get_worker().state.nthreads)
