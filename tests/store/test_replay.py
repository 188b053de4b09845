from support.batches import day_of, prices, take
from support.command import change_log


def test_a_late_run_is_taken_in_although_an_earlier_batch_is_lost(workspace):
    first, late, third, fourth = prices(1, 2, 3, 4)
    take(workspace, first, third)
    min(workspace.root.glob("rows/**/*.parquet")).unlink()
    take(workspace, late, fourth)
    assert [change[2:4] for change in change_log(workspace)] == [(1, 2), (2, 3), (3, 4)]


def test_repairing_the_last_runs_does_not_replay_the_first(workspace):
    days = prices(*range(1, 12))
    take(workspace, *days)
    for path in sorted(workspace.root.glob("rows/**/*.parquet"))[:8]:
        path.unlink()
    take(workspace, day_of(9, {"A": {"price_cents": 50}}))
    assert [change[2:4] for change in change_log(workspace)][-3:] == [(8, 9), (9, 50), (50, 11)]
