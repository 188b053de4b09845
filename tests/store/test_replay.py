import pytest

from scrapeledger.errors import Error

from support.batches import day_of, prices, take
from support.command import change_log


def test_a_repair_that_lacks_a_batch_does_not_hold_up_the_daily_run(workspace):
    first, late, third, fourth = prices(1, 2, 3, 4)
    take(workspace, first, third)
    min(workspace.root.glob("rows/**/*.parquet")).unlink()
    with pytest.raises(Error, match="Replaying history needs"):
        take(workspace, late, fourth)
    assert [change[2:4] for change in change_log(workspace)] == [(1, 3), (3, 4)]


def test_repairing_the_last_runs_does_not_replay_the_first(workspace):
    days = prices(*range(1, 12))
    take(workspace, *days)
    for path in sorted(workspace.root.glob("rows/**/*.parquet"))[:8]:
        path.unlink()
    take(workspace, day_of(9, {"A": {"price_cents": 50}}))
    assert [change[2:4] for change in change_log(workspace)][-3:] == [(8, 9), (9, 50), (50, 11)]
