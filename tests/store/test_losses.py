import random

import pytest

from scrapeledger import Workspace
from scrapeledger.store.ingest import ingest
from scrapeledger.workspace.reporting import Reporter

from support.batches import UNREADABLE, OtherReading, day_of, prices, take, write_batch
from support.command import change_log, select
from support.findings import warnings
from support.folders import on_day

HISTORY = """SELECT source_id, field, old_value, new_value, changed_at, cause, c.id
             FROM product_changes c JOIN products ON product_id = products.id ORDER BY ALL"""
ITEMS = "SELECT id, title, price_cents, first_seen, last_seen, delisted_at, stale_fields FROM products ORDER BY id"


def ingested(workspace, **options):
    reporter = Reporter()
    ingest(workspace, reporter, **options)
    return warnings(reporter)


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 8] ^= 1
    path.write_bytes(data)


def repaired(workspace):
    """The files of a repair, by which the price never changed."""
    take(workspace, *prices(1, 2))
    paths = [write_batch(workspace, day_of(day, {"A": {"price_cents": 1}}, version="v2")) for day in (0, 1)]
    ingested(workspace)
    return paths


@pytest.mark.parametrize("lose, state", [(lambda path: path.unlink(), "missing"), (flip_a_bit, "damaged")])
def test_a_lost_repair_is_named_and_stands_until_it_is_given_up(workspace, lose, state):
    path = repaired(workspace)[1]
    lose(path)
    for _ in range(2):
        (warning,) = ingested(workspace)
        assert f"{path.name} is {state}" in warning and "--give-up" in warning
    assert not Workspace(workspace.root).verify().sound
    assert ingested(workspace, give_up=True) == []
    assert take(workspace, day_of(2, {"A": {"price_cents": 3}}, version="v2")) == []
    assert change_log(workspace) == [("A", "price_cents", 1, 3, on_day(2))]
    assert not path.exists()


def test_a_rebuild_names_a_lost_repair_and_does_not_bring_the_bug_back(workspace):
    path = repaired(workspace)[1]
    path.unlink(), workspace.store.unlink()
    (warning,) = ingested(workspace)
    assert path.name in warning and "lacks 1 run" in warning
    assert change_log(workspace) == []


def story(seed):
    choose = random.Random(seed)
    shown, items = {}, {key: {"title": key, "price_cents": 100} for key in "ABCDEF"}
    for day in range(12):
        for key, values in items.items():
            shown[key] = shown.get(key, choose.random() < 0.7) != (choose.random() < 0.2)
            items[key] = values | {"price_cents": values["price_cents"] + choose.choice([0, 0, 1, -1])}
        today = {key: values for key, values in items.items() if shown[key]} | {"always": {"title": "Always"}}
        if choose.random() < 0.3 and "A" in today:
            today["A"] = today["A"] | {"price_cents": UNREADABLE}
        yield day_of(day, today, delist_after_days=seed % 3)


@pytest.mark.parametrize("seed", range(9))
@pytest.mark.sweep
def test_a_replay_past_lost_batches_keeps_the_logged_history(workspace, seed):
    paths = [write_batch(workspace, reading) for reading in story(seed)]
    ingested(workspace)
    before = select(workspace, HISTORY), select(workspace, ITEMS)
    lost = {path: path.read_bytes() for path in random.Random(seed).sample(paths[1:], 1 + seed % 4)}
    for path in lost:
        path.unlink()
    take(workspace, next(story(seed)))
    assert (select(workspace, HISTORY), select(workspace, ITEMS)) == before

    for path, data in lost.items():
        path.write_bytes(data)
    assert take(workspace, day_of(12, {"always": {"title": "Always"}}, delist_after_days=30)) == []
    verification = Workspace(workspace.root).verify()
    assert verification.sources_replayed == ["shop"]
    assert [finding for finding in verification.findings if finding.file == "store.duckdb"] == []


def test_the_times_before_and_after_a_loss_can_be_repaired(workspace):
    paths = [write_batch(workspace, reading) for reading in prices(10, 99, 10, 11, 11, 98, 11)]
    ingested(workspace)
    paths[3].unlink()
    take(workspace, day_of(1, {"A": {"price_cents": 10}}), day_of(5, {"A": {"price_cents": 11}}))
    assert change_log(workspace) == [("A", "price_cents", 10, 11, on_day(3))]


@pytest.mark.parametrize(("late", "expected"), [(2, [(1, 2, 1), (2, 3, 2)]), (3, [(1, 3, 1)]), (1, [(1, 3, 2)])])
def test_a_late_run_among_lost_ones_takes_its_place_in_the_history(workspace, late, expected):
    first, second, *rest = prices(1, late, 3, 3)
    paths = [write_batch(workspace, reading) for reading in (first, *rest)]
    ingested(workspace)
    for path in paths:
        path.unlink()
    assert ingested(workspace, files=[write_batch(workspace, second)]) == []
    assert change_log(workspace) == [("A", "price_cents", old, new, on_day(day)) for old, new, day in expected]
    assert "is missing" in ingested(workspace)[0]


def test_a_deploy_just_after_a_loss_is_still_no_change(workspace):
    first, second, _ = prices(10, 10, 10)
    reread = OtherReading("A", second.capture_id(second.rows[0]), {"price_cents": 12})
    deploy = day_of(2, {"A": {"price_cents": 12}}, version="v2", other_readings=[reread])
    paths = [write_batch(workspace, reading) for reading in (first, second, deploy)]
    ingested(workspace)
    paths[1].unlink()
    take(workspace, first)
    assert change_log(workspace) == []
