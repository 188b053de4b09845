import sys
from subprocess import PIPE, Popen

import pytest

from scrapeledger.errors import BusyError
from scrapeledger.workspace import locks

HOLDER = """
import sys
from scrapeledger.workspace import layout, locks
with locks.fetching(layout.Workspace.at(sys.argv[1]), "shop"):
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
