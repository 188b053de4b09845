import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import scrapeledger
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
        from scrapeledger.workers.pool import Limits, WorkerPool
        pool = WorkerPool(Limits(), 1)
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
