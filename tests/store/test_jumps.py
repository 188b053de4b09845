"""Numbers that more than halve or double in most items at once."""

import pytest

from scrapeledger.api import Workspace

from support.batches import OtherReading, day_of, take
from support.command import change_log, select
from support.folders import write


def scaled(day, factor, items=12, currency="EUR", **settings):
    by_item = factor if callable(factor) else lambda _: factor
    values = {f"K{n}": {"price_cents": round((1000 + n) * by_item(n)), "currency": currency} for n in range(items)}
    return day_of(day, values, **settings)


def held(workspace):
    return select(workspace, "SELECT list(held ORDER BY started_at) FROM runs")[0][0]


def test_the_whole_field_is_held_until_it_comes_back(workspace):
    take(workspace, scaled(0, 1))
    (warning,) = take(workspace, scaled(1, lambda n: 0.1 if n else 0.9))
    assert "price_cents more than halved or doubled in 11 items" in warning
    take(workspace, scaled(2, 0.1, items=3, complete=False), scaled(3, 1))
    assert held(workspace) == [False, True, True, False] and change_log(workspace) == []


@pytest.mark.parametrize(
    "second",
    [
        scaled(1, 0.5),
        scaled(1, 2),
        scaled(1, lambda n: 3 if n % 2 else 0.3),
        scaled(1, 11, currency="SEK"),
        scaled(1, 100, format=2),
        scaled(1, 100, version="v2"),
    ],
    ids=["half", "double", "both ways", "another currency", "format 2", "a deploy"],
)
def test_what_is_no_jump(workspace, second):
    assert take(workspace, scaled(0, 1), second) == []
    assert select(workspace, "SELECT count(*) FROM product_price_changes") == [(12,)]


def test_a_jump_that_one_version_sees_is_held_at_a_deploy_too(workspace):
    first, second = scaled(0, 1), scaled(1, 100, version="v2")
    second.other_readings = [OtherReading(row.key, first.capture_id(row), row.values) for row in first.rows]
    take(workspace, first, second)
    assert held(workspace) == [False, True]


@pytest.mark.parametrize(
    ("factors", "holds"), [([1, 3, 9, 27, 81, 243], [1]), ([1, 5, 1, 5, 1, 5, 1, 5], [1, 3])], ids=["grows", "swings"]
)
def test_a_source_that_always_moves_so_is_soon_left_alone(workspace, factors, holds):
    take(workspace, *(scaled(day, factor) for day, factor in enumerate(factors)))
    assert [day for day, is_held in enumerate(held(workspace)) if is_held] == holds


def test_accepting_the_source_dates_the_change_from_the_start_of_the_hold(workspace):
    write(workspace, "sources/shop.toml", "")
    take(workspace, *(scaled(day, factor) for day, factor in enumerate([1, 10, 1, 100, 100])))
    Workspace(workspace.root).ingest(accept=True, source="shop")
    assert held(workspace) == [False, True, False, False, False]
    assert select(workspace, "SELECT list(changes ORDER BY started_at) FROM runs") == [([0, 0, 0, 12, 0],)]
    before = change_log(workspace)
    workspace.store.unlink()
    Workspace(workspace.root).ingest()
    assert change_log(workspace) == before
