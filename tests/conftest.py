import gc
import os

import pytest

from scrapeledger.workers.pool import WorkerPool, Workers
from scrapeledger.workspace.layout import Layout

from support.site import Site

SET_BY_EACH_TEST = ("PYTEST_CURRENT_TEST", "COLUMNS")


@pytest.fixture
def workspace(tmp_path):
    # The space and the quote catch paths that reach SQL or a shell unescaped.
    root = tmp_path / "ann's shop"
    root.mkdir()
    return Layout.at(root)


@pytest.fixture
def site():
    with Site() as running:
        yield running


class KeptWorkers(Workers):
    """Worker processes that outlast a command."""

    def close(self):
        pass


@pytest.fixture(scope="session")
def kept_workers():
    """The workers that were last used, under the environment that they were started with."""
    kept = {}
    yield kept
    for workers in kept.values():
        Workers.close(workers)


@pytest.fixture(autouse=True)
def workers_are_shared(request, kept_workers):
    """Tests borrow their workers as the sources of one `run` do, since starting them took a quarter of the time."""
    if request.node.get_closest_marker("own_workers"):
        yield
        return

    def workers():
        environment = frozenset(os.environ.items() - {(name, os.environ.get(name)) for name in SET_BY_EACH_TEST})
        if environment not in kept_workers:
            for outdated in kept_workers.values():
                Workers.close(outdated)
            kept_workers.clear()
            kept_workers[environment] = KeptWorkers()
        return kept_workers[environment]

    def start(pool, *args, shared=None, **options):
        start_pool(pool, *args, shared=workers(), **options)

    start_pool = WorkerPool.__init__
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(WorkerPool, "__init__", start)
        yield


def pytest_collection_finish():
    """The modules and the tests last until the end, so the garbage collector need not go through them again."""
    gc.freeze()


def pytest_make_parametrize_id(val, argname):
    """Bytes and long texts make unreadable test names, and gzip's would change every second."""
    return argname if isinstance(val, bytes) or (isinstance(val, str) and len(val) > 60) else None
