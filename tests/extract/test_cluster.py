import os
import socket
import subprocess
import sys
from dataclasses import replace

import pytest

from scrapeledger.batch.columns import PAGE_ERROR
from scrapeledger.config.source import Limits
from scrapeledger.errors import Error, UsageError
from scrapeledger.workers import cluster
from scrapeledger.workers.cluster import open_executor

from support.folders import write

FIELDS = "[extract.fields]\nsource_id = { css = 'body' }"
EXTRACTOR = """
import os, pathlib, signal
def extract(page):
    if page.text == "7":
        os.abort()
    if page.text == "30" and (order := pathlib.Path(__file__).with_name("kill")).exists():
        order.unlink()
        os.kill(os.getppid(), signal.SIGKILL)
    yield {"source_id": page.text}
"""


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return f"tcp://127.0.0.1:{listener.getsockname()[1]}"


@pytest.fixture(scope="module")
def dask(tmp_path_factory):
    """The address of a scheduler, and its two workers."""
    address, folder = free_address(), tmp_path_factory.mktemp("dask")

    def start(*arguments):
        command = [sys.executable, "-m", "dask", *arguments, "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        return subprocess.Popen(
            command, cwd=folder, env=os.environ | {"TMPDIR": str(folder)}, stderr=subprocess.DEVNULL
        )

    processes = [start("scheduler", "--host", "127.0.0.1", "--port", address.rpartition(":")[2])]
    processes += [start("worker", address, "--host", "127.0.0.1", "--nthreads", "1", "--no-nanny") for _ in range(2)]
    try:
        from distributed import Client

        with Client(address, timeout=60, set_as_default=False) as client:
            client.wait_for_workers(2, timeout=60)
        yield address, processes[1:]
    finally:
        for process in processes:
            process.kill()
            process.wait()


def test_a_worker_that_differs_or_lacks_the_workspace_is_refused(dask, workspace, extractor, captures, extract):
    shop, pages = extractor(FIELDS), captures({"p": "A"})
    with open_executor(Limits(), dask[0]) as executor:
        with pytest.raises(Error, match=r"another extractor version: it has lxml .*, not 0\.1"):
            extract(replace(shop, libraries=shop.libraries | {"lxml": "0.1"}), pages, executor)
        workspace.root.rename(workspace.root.with_name("unmounted"))
        with pytest.raises(Error, match="cannot see"):
            extract(shop, pages, executor)


def test_rows_equal_a_local_runs_even_when_a_worker_is_killed(dask, workspace, extractor, captures, extract):
    address, workers = dask
    write(workspace, "sources/shop.py", EXTRACTOR)
    shop, pages = extractor('python = "shop.py"'), captures({f"p/{number}": str(number) for number in range(60)})
    local = extract(shop, pages)
    assert "Abort" in local[0][7]["errors"][PAGE_ERROR]
    with open_executor(Limits(), address) as executor:
        assert extract(shop, pages, executor) == local
        write(workspace, "sources/kill", "")
        assert extract(shop, pages, executor) == local
    assert {worker.poll() for worker in workers} == {None, -9}


def test_a_cluster_that_loses_its_last_worker_fails(dask, monkeypatch):
    monkeypatch.setattr(cluster, "_WORKERLESS_SECONDS", 0.5)
    with open_executor(Limits(), dask[0]) as executor:
        for worker in dask[1]:
            worker.kill()
        with pytest.raises(Error, match="has had no workers"):
            executor.submit(abs, 1).result(timeout=60)


def test_an_unreachable_scheduler_is_named(monkeypatch):
    monkeypatch.setattr(cluster, "_CONNECT_SECONDS", 0.2)
    address = free_address()
    with pytest.raises(Error, match=f"no Dask scheduler at {address}"), open_executor(Limits(), address):
        pass


def test_without_dask_the_error_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(UsageError, match=r'pip install "\.\[cluster\]"'), open_executor(Limits(), free_address()):
        pass
