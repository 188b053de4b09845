"""Where pages are read: in this machine's worker processes, or in those of a cluster's machines."""

from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import contextmanager

from scrapeledger.page.workers import WorkerPool
from scrapeledger.workspace.settings import Limits


@contextmanager
def open_executor(limits: Limits, cluster: str | None = None) -> Iterator[Executor]:
    """`cluster` is the address of a Dask scheduler."""
    if cluster is None:
        with WorkerPool(limits) as pool:
            yield pool
    else:
        from scrapeledger.extract.cluster import connect

        with connect(cluster, limits) as executor:
            yield executor
