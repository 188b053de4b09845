"""`run` on the recent part of a long history does what it would do with all of it in view."""

import shutil

import pytest

from scrapeledger import Workspace
from scrapeledger.batch import history
from scrapeledger.store import recent

from support.command import change_log, select
from support.folders import on_day, write_source
from support.shop import SALE_AWARE, SOURCE, corrections, write_day

PARTIAL, PARTIAL_SALE_AWARE = (text.replace("whole_crawls = true", "") for text in (SOURCE, SALE_AWARE))


@pytest.fixture
def run(workspace, monkeypatch):
    """Five months, in whose first A was last seen. Gives a `run` that also says whether it read that month."""
    monkeypatch.setattr(recent, "RECENT_BATCHES", 2)
    read = []
    read_info = history.read_info
    monkeypatch.setattr(history, "read_info", lambda path: read.append(path.parent) or read_info(path))

    def run():
        read.clear()
        result = Workspace(workspace.root).run()
        return result, min(workspace.rows("shop").glob("2*")) in read

    write_source(workspace, PARTIAL)
    write_day(workspace, 0, {"A": (10, 8), "B": 1})
    for day in (31, 62, 93, 124):
        write_day(workspace, day, {"B": 1})
    assert run()[1] and run()[1]
    return run


def test_an_ordinary_day_reads_no_older_month(workspace, run):
    for day, price in ((125, 2), (156, 3)):
        write_day(workspace, day, {"A": (10, 8), "B": price})
        result, read_all = run()
        assert (result.changes, result.findings, read_all) == (1, [], False)
    assert change_log(workspace)[-1] == ("B", "price_cents", 200, 300, on_day(156))
    assert Workspace(workspace.root).verify().ok


def test_an_item_that_comes_back_long_after_a_deploy_is_compared(workspace, run):
    write_source(workspace, PARTIAL_SALE_AWARE)
    looks = []
    for day, prices in ((125, {"B": 1}), (126, {"B": 1}), (127, {"A": (10, 8)})):
        write_day(workspace, day, prices)
        looks.append(run()[1])
    assert looks == [True, False, True]
    assert change_log(workspace) == [] and corrections(workspace) == [("parser", 1000, 800, on_day(127))]


def test_an_item_that_was_last_seen_long_ago_is_delisted(workspace, run):
    write_source(workspace, SOURCE)
    write_day(workspace, 125, {"B": 1})
    run()
    assert change_log(workspace) == [("A", "listed", True, False, on_day(125))]


def test_a_late_archive_takes_its_place_and_a_copy_is_no_run(workspace, run):
    shutil.copy(min(workspace.captures("shop").iterdir()), workspace.captures("shop") / "copy.warc.gz")
    write_day(workspace, 1, {"A": (12, 8)})
    run()
    assert change_log(workspace) == [("A", "price_cents", 1000, 1200, on_day(1))]
    assert len(list(workspace.rows("shop").glob("*/*.parquet"))) == 6


def test_a_loss_in_an_older_month_is_told_each_day(workspace, run):
    min(workspace.rows("shop").glob("*/*.parquet")).unlink()
    min(workspace.captures("shop").iterdir()).unlink()
    for _ in range(2):
        assert [finding.rule for finding in run()[0].findings] == ["lost batch"]


def test_a_store_that_was_deleted_is_rebuilt_whole(workspace, run):
    workspace.store.unlink()
    run()
    assert select(workspace, "SELECT count(*) FROM runs") == [(5,)]
