import os
import shutil
import signal
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

import scrapeledger
from scrapeledger.config.source import Limits
from scrapeledger.workers.pool import WorkerDiedError, WorkerPool, Workers

pytestmark = pytest.mark.own_workers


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


def test_pools_that_share_workers_start_one_for_each_limit_on_memory():
    def process_of(limits):
        with WorkerPool(limits, shared=workers) as pool:
            return pool.submit(os.getpid).result()

    with closing(Workers(2)) as workers:
        first = process_of(Limits())
        assert process_of(Limits(memory_mb=900)) != first == process_of(Limits(page_seconds=1))
    with pytest.raises(ProcessLookupError):
        os.kill(first, 0)


@pytest.mark.skipif(sys.platform != "linux", reason="Only there is a worker forked.")
def test_a_pool_that_is_apart_leaves_its_worker_as_it_was(tmp_path):
    with closing(Workers(1)) as workers:
        with WorkerPool(Limits(), shared=workers, fork_after=int) as pool:
            pool.submit(os.chdir, tmp_path).result()
            assert pool.submit(os.getcwd).result() == str(tmp_path)
            original = pool.submit(os.getppid).result()
        with WorkerPool(Limits(), shared=workers) as pool:
            assert (pool.submit(os.getpid).result(), pool.submit(Path.cwd).result()) == (original, Path.cwd())


@pytest.mark.parametrize(
    ("task", "cause"), [((os._exit, 0), "exit status 0"), ((os.abort,), "Abort"), ((bytearray, 10**11), "memory_mb")]
)
def test_a_pool_that_is_apart_tells_why_a_task_died(task, cause):
    with closing(Workers()) as workers, WorkerPool(Limits(), shared=workers, fork_after=int) as pool:
        assert cause in str(pool.submit(*task).exception())
        assert pool.submit(abs, -1).result() == 1


@pytest.mark.parametrize("fork_after", ["None", "int"])
@pytest.mark.parametrize("ending", ["os.kill(os.getpid(), 9)", "pool.shutdown()"])
def test_a_busy_worker_ends_with_its_parent(ending, fork_after):
    script = f"""if True:
        import os, time
        from scrapeledger.workers.pool import Limits, WorkerPool, Workers
        pool = WorkerPool(Limits(), 1, shared=Workers(), fork_after={fork_after})
        pool.submit(os.write, 2, b"up").result()
        pool.submit(time.sleep, 60)
        time.sleep(0.1)
        {ending}"""
    # The worker shares the pipe, so this returns only when both are gone.
    assert subprocess.run([sys.executable, "-c", script], stderr=subprocess.PIPE, timeout=30).stderr == b"up"


def run_script(tmp_path, text):
    """What a script with no `__main__` guard leaves in `answer`, given a pool."""
    script = tmp_path / "job.py"
    script.write_text(f"import io, os, socket, sys\n{text}\nopen({str(tmp_path / 'answer')!r}, 'w').write(str(answer))")
    subprocess.run([sys.executable, script], check=True, timeout=60)
    return (tmp_path / "answer").read_text()


POOL = "from scrapeledger.workers.pool import Limits, WorkerPool\npool = WorkerPool(Limits(), 1)\n"


def test_a_worker_has_the_package_that_its_parent_found_on_sys_path(tmp_path):
    copy = shutil.copytree(Path(scrapeledger.__file__).parent, tmp_path / "vendored" / "scrapeledger")
    task = "answer = pool.submit(eval, '__import__(\"scrapeledger\").__file__').result()"
    assert run_script(tmp_path, f"sys.path.insert(0, {str(copy.parent)!r})\n{POOL}{task}") == str(copy / "__init__.py")


@pytest.mark.parametrize(
    "change",
    [
        "os.closerange(0, 3)",
        "os.close(2); log = open(__file__ + '.log', 'w')",
        "sys.stdin = None; sys.stdout = sys.stderr = io.StringIO()",
        "socket.setdefaulttimeout(0.001)",
    ],
)
def test_a_worker_starts_and_prints_whatever_the_parent_did_to_its_streams(tmp_path, change):
    tasks = "pool.submit(print, 'noise').result()\nanswer = pool.submit(os.write, 2, b'noise').result()"
    assert run_script(tmp_path, f"{POOL}{change}\n{tasks}") == "5"
    assert not any(log.read_text() for log in tmp_path.glob("*.log"))
