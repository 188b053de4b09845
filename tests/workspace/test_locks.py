import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from subprocess import PIPE, Popen, run

import pytest

from scrapeledger.errors import BusyError
from scrapeledger.workspace import locks

HOLDER = """
import sys
from scrapeledger.workspace import layout, locks
with locks.fetching(layout.Layout.at(sys.argv[1]), "shop"):
    print(flush=True)
    sys.stdin.read()
"""


def test_a_lock_names_its_holder_spares_other_sources_and_dies_with_it(workspace):
    with Popen([sys.executable, "-c", HOLDER, workspace.root], stdin=PIPE, stdout=PIPE) as holder:
        holder.stdout.readline()
        with pytest.raises(BusyError, match=f"process {holder.pid}"), locks.fetching(workspace, "shop"):
            pass
        with locks.fetching(workspace, "other"):
            holder.kill()
    with locks.fetching(workspace, "shop"):
        assert holder.returncode == -9


def test_readers_share_and_keep_prune_out(workspace):
    with locks.using_files(workspace), locks.using_files(workspace, wait=0):
        pruning = locks.removing_files(workspace, wait=0)
        with pytest.raises(BusyError, match="using the captures"), pruning:
            pass


def test_threads_take_turns(workspace):
    inside = []

    def company(_):
        with locks.writing_store(workspace):
            inside.append(1)
            time.sleep(0.01)
            count = len(inside)
            inside.pop()
        return count

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(company, range(8))) == [1] * 8


def test_a_thread_that_is_refused_leaves_the_lock_held(workspace):
    with locks.fetching(workspace, "shop"), ThreadPoolExecutor(1) as thread:
        for _ in range(2):
            with pytest.raises(BusyError, match=f"process {os.getpid()}"):
                thread.submit(locks.fetching(workspace, "shop").__enter__).result()


def test_a_lock_is_free_at_once_while_another_thread_starts_programs(workspace):
    with ThreadPoolExecutor(1) as thread:
        programs = thread.submit(lambda: [run(["true"], check=True) for _ in range(100)])
        while not programs.done():
            with locks.fetching(workspace, "shop"):
                pass
        assert len(programs.result()) == 100


FORKER = """
import os, sys
from scrapeledger.workspace import layout, locks
workspace = layout.Layout.at(sys.argv[1])
with locks.fetching(workspace, "shop"):
    if os.fork() == 0:
        sys.exit()
    print(os.wait()[1])
    with locks.fetching(workspace, "shop"):
        pass
"""


def test_a_forked_child_leaves_the_block_without_freeing_its_parents_lock(workspace):
    done = run([sys.executable, "-c", FORKER, workspace.root], capture_output=True, text=True, check=False)
    assert done.stdout == "0\n"
    assert "already running" in done.stderr
