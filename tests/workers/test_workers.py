import os
import signal
import subprocess
import sys

import pytest

from scrapeledger.config.source import Limits
from scrapeledger.workers.pool import WorkerDiedError, WorkerPool


@pytest.fixture
def pool():
    with WorkerPool(Limits(), width=1) as running:
        yield running


def test_an_exception_comes_back_and_the_process_stays(pool):
    process = pool.submit(os.getpid).result()
    with pytest.raises(ValueError, match="invalid literal"):
        pool.submit(int, "x").result()
    assert pool.submit(os.getpid).result() == process != os.getpid()


def test_a_death_costs_one_task(pool):
    fatal, following = pool.submit(os.abort), pool.submit(abs, -1)
    assert isinstance(fatal.exception(), WorkerDiedError)
    assert following.result() == 1


def test_a_process_killed_from_outside_costs_nothing(pool):
    os.kill(pool.submit(os.getpid).result(), signal.SIGKILL)
    assert pool.submit(abs, -1).result() == 1


@pytest.mark.parametrize("ending", ["os.kill(os.getpid(), 9)", "pool.shutdown()"])
def test_a_busy_worker_ends_with_its_parent(ending):
    script = f"""if True:
        import os, time
        from scrapeledger.page.workers import Limits, WorkerPool
        pool = WorkerPool(Limits(), 1)
        pool.submit(os.write, 2, b"up").result()
        pool.submit(time.sleep, 60)
        time.sleep(0.1)
        {ending}"""
    # The worker shares the pipe, so this returns only when both are gone.
    assert subprocess.run([sys.executable, "-c", script], stderr=subprocess.PIPE, timeout=30).stderr == b"up"
