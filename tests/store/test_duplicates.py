from support.batches import Reading, Row, take
from support.command import change_log, select
from support.folders import on_day


def test_in_another_tools_archive_two_pages_that_disagree_do_not_flap(workspace):
    visits = [(0, "b", 2), (5, "a", 1), (5.01, "b", 2), (5.5, "a", 1), (5.51, "b", 3), (9, "a", 1)]
    rows = [Row("A", on_day(day), {"price_cents": cents}, page=page) for day, page, cents in visits]
    take(workspace, Reading("old", rows, origin="archive"))
    assert [change[2:] for change in change_log(workspace)] == [(2, 3, on_day(5.51)), (3, 1, on_day(9))]
    assert select(workspace, "SELECT conflicts FROM runs") == [(2,)]
