from datetime import timedelta

import pytest

from scrapeledger import Error, UsageError, Workspace
from scrapeledger.commands import source_batches
from scrapeledger.workspace.times import now

from support.command import change_log, cli, select
from support.folders import on_day, write, write_archive, write_source
from support.shop import SALE_AWARE, SOURCE, load, load_day, product_page, url_of, write_day

WHOLE = [("A", 1000, 9900), ("A", 9900, 900)]


@pytest.fixture
def shop(workspace):
    """Days 1 and 2 came from the wrong market, which also has an item X."""
    write_source(workspace, SOURCE.replace("delist_after_days = 0", ""))
    for day, prices in enumerate([{"A": 10}, {"A": 99, "X": 1}, {"A": 99, "X": 1}, {"A": 9}]):
        write_day(workspace, day, prices)
    shop = Workspace(workspace.root)
    shop.run()
    return shop


def moves(workspace):
    return [(key, old, new) for key, _, old, new, _ in change_log(workspace)]


def test_void_runs_leave_history_outlast_a_repair_and_come_back(shop, workspace, tmp_path):
    shop.changes(cursor=tmp_path / "cursor")
    files, before = set(workspace.root.glob("[cr]*/**/*.*")), now()
    result = shop.void("shop", since=on_day(1).date(), until=on_day(2).date())
    assert result.ok and moves(workspace) == [("A", 1000, 900)] and files <= set(workspace.root.glob("[cr]*/**/*.*"))
    feed = shop.changes(cursor=tmp_path / "cursor").to_pylist()
    assert sorted((row["op"], row["source_id"]) for row in feed) == [
        ("change", "A"),
        *[("retract", key) for key in "AAX"],
    ]
    assert shop.trace("shop", "A", field="price_cents", at=on_day(2)).value == 1000
    assert shop.trace("shop", "A", field="price_cents", at=on_day(2), known_at=before).value == 9900
    assert len(shop.stats("shop")) == 2 and shop.verify().ok

    write_source(workspace, SOURCE.replace('"h1"', '"body h1"'))
    assert shop.compare_versions("shop").runs_compared == 2
    shop.ingest(shop.reparse("shop").files)
    assert moves(workspace) == [("A", 1000, 900)]
    workspace.store.unlink()
    shop.ingest()
    assert moves(workspace) == [("A", 1000, 900)] and select(workspace, "SELECT count(*) FROM runs") == [(2,)]

    cli(workspace, "void", "shop", "--since", on_day(1).date(), "--undo")
    assert [move for move in moves(workspace) if move[0] == "A"] == WHOLE and shop.verify().ok


def test_an_open_window_takes_unparsed_runs_and_no_later_ones(shop, workspace):
    write_day(workspace, 4, {"A": 50})
    shop.void("shop", since=on_day(1))
    write_day(workspace, 5, {"A": 8})
    shop.run()
    assert moves(workspace) == [("A", 1000, 800)]


def test_every_run_can_be_void(shop, workspace):
    shop.void("shop", since=on_day(0))
    workspace.store.unlink()
    shop.ingest()
    assert select(workspace, "FROM products") == [] and shop.verify().ok


def test_a_long_import_is_not_voided_for_one_day(shop, workspace):
    old = write(workspace, "old.csv", f"source_id,price_cents,at\nB,1,{on_day(-30)}\nB,2,{on_day(3)}\n")
    shop.ingest(shop.import_("shop", old, time_field="at").files)
    shop.void("shop", since=on_day(1), until=on_day(2))
    assert ("B", 1, 2) in moves(workspace)


def test_a_window_with_no_run_or_a_closed_one_is_refused(shop, workspace):
    with pytest.raises(UsageError, match="no run"):
        shop.void("shop", since=on_day(9))
    shop.prune(older_than=on_day(2), rows=True)
    with pytest.raises(Error, match="has pruned the runs"):
        shop.void("shop", since=on_day(1))
    assert moves(workspace) == WHOLE


def test_a_run_from_a_clock_that_was_ahead_is_named_with_a_remedy_that_works(shop, workspace, monkeypatch):
    next_year = now() + timedelta(days=365)
    with monkeypatch.context() as wrong_clock:
        wrong_clock.setattr(source_batches, "now", lambda: next_year)
        write_archive(workspace, next_year, {url_of("A"): product_page("A", 9)})
        shop.run()
    write_archive(workspace, now(), {url_of("A"): product_page("A", 5)})
    (finding,) = [finding for finding in shop.run().findings if finding.rule == "future run"]
    assert "future run" in [finding.rule for finding in shop.status().findings]
    cli(workspace, *finding.remedy.split("`")[1].split()[1:])
    assert select(workspace, "SELECT price_cents FROM products WHERE source_id = 'A'") == [(500,)]
    assert "future run" not in [finding.rule for finding in shop.status().findings]


def test_a_void_run_that_waits_to_be_parsed_is_no_neighbour_at_a_deploy(workspace):
    api = Workspace(workspace.root)
    load_day(workspace, SOURCE, 0, {"B": (5, 4)})
    write_source(workspace, SALE_AWARE)
    for day in (1, 2, 3):
        write_day(workspace, day, {"B": (5, 4)})
    api.void("shop", since=on_day(1), until=on_day(1))
    load(workspace)
    assert change_log(workspace) == []
