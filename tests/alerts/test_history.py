"""Alerts that go by an item's past, and by what the rest of its site did."""

import pytest

from scrapeledger.batch.void import set_void
from scrapeledger.workspace.times import now

from support.batches import day_of, take
from support.command import select
from support.folders import on_day


def told(hooks, conditions, *days):
    """Each later day's lines. A day is one item's price, or all of its values, or None if it is not listed."""
    found = []
    for number, values in enumerate(days):
        values = {"price_cents": values} if isinstance(values, int) else values
        take(hooks.layout, day_of(number, {"B": {"price_cents": 9999}} | ({"A": values} if values else {})))
        found.append(hooks.lines() if number else hooks.watch(conditions))
    return [" ".join(lines).removeprefix("A (shop): ") for lines in found[1:]]


def test_a_value_that_flaps_is_told_once_a_week(hooks):
    lines = told(hooks, "drop = true", *[1000, 800] * 5)
    assert [day for day, line in enumerate(lines, 1) if line] == [1, 9]


def test_a_price_that_was_raised_before_its_sale_names_the_earlier_low(hooks):
    assert told(hooks, "drop = true", 7700, 12000, 9000)[-1].endswith("(-25%), not under its 30-day low of 77.00")


def test_the_low_is_that_of_thirty_days(workspace):
    take(
        workspace,
        *(day_of(day, {"A": {"price_cents": cents}}) for day, cents in ((0, 50), (1, 90), (31, 80), (32, 70))),
    )
    assert select(workspace, "SELECT low_30d FROM product_price_changes ORDER BY changed_at") == [(50,), (50,), (80,)]


@pytest.mark.parametrize(
    ("conditions", "cents", "expected"),
    [
        ("lowest = true", [6000, 1, 6000, 4000], ["", "", "60.00 → 40.00 (-33.3%), the lowest yet"]),
        ("drop = true", [6000, 99999900, 6000], ["", ""]),
        ("drop = true", [6000, 99999900, 4500], ["", "60.00 → 45.00 (-25%)"]),
        ("drop = true\nrise = true", [6000, 100, 6000], ["60.00 → 1.00 (-98.3%), which may be a mistake", ""]),
        (
            'source = "shop"',
            [6000, 1, 6000],
            ["60.00 → 0.01 (down over 99.9%), which may be a mistake", "0.01 → 60.00, back to its usual price"],
        ),
        ("below = 50", [4000, 99999900, 4000], ["", ""]),
    ],
)
def test_an_absurd_price_sets_no_record_and_the_way_back_is_no_news(hooks, conditions, cents, expected):
    assert told(hooks, conditions, *cents) == expected


@pytest.mark.parametrize(("cents", "line"), [(1000, "20.00 EUR → 10.00 EUR (-50%)"), (2000, "")])
def test_a_price_that_returns_is_compared_with_the_last_one_shown(hooks, cents, line):
    days = [{"price_cents": each, "currency": each and "EUR"} for each in (2000, None, cents)]
    assert told(hooks, "drop = true", *days) == ["", line]


def test_a_target_price_is_sent_once_it_can_be_bought(hooks):
    days = [{"price_cents": cents, "in_stock": stock} for cents, stock in ((8000, True), (4000, False), (4000, True))]
    assert told(hooks, "below = 50", *days) == ["", "back in stock at 40.00"]


def test_a_drop_says_that_the_item_is_sold_out(hooks):
    days = [{"price_cents": cents, "in_stock": False} for cents in (8000, 4000)]
    assert told(hooks, "drop = true", *days) == ["80.00 → 40.00 (-50%), but it is sold out"]


def test_a_move_of_most_prices_by_one_factor_is_one_line(hooks, workspace):
    take(workspace, day_of(0, {f"K{n}": {"price_cents": 1200 + 120 * n} for n in range(12)}))
    hooks.watch("drop = true")
    today = {f"K{n}": {"price_cents": 1000 + 100 * n} for n in range(12)}
    take(workspace, day_of(1, today | {"K0": {"price_cents": 600}}))
    assert hooks.lines() == [
        "shop: 11 of 12 prices fell by 16.7%. That may be tax, currency or a sale.",
        "K0 (shop): 12.00 → 6.00 (-50%)",
    ]
    page = hooks.api.report()
    assert "11 of 12 prices fell by 16.7%" in page and "K5" not in page


def test_a_repair_that_only_names_the_currency_sends_nothing(hooks, workspace):
    told(hooks, "drop = true", 2000, 1000)
    repaired = [{"A": {"price_cents": cents, "currency": "USD"}, "B": {"price_cents": 9999}} for cents in (2000, 1000)]
    take(workspace, *(day_of(day, items, version="v2") for day, items in enumerate(repaired)))
    assert hooks.lines() == []


def test_long_text_shows_the_words_that_changed(hooks):
    terms = " ".join(f"Clause {n}: the tenant keeps the garden." for n in range(40))
    (line,) = told(
        hooks, 'field = "title"', {"title": terms}, {"title": terms.replace("21: the tenant", "21: the owner")}
    )
    assert line.endswith("title …Clause 21: the tenant keeps the garden.… → …Clause 21: the owner keeps the garden.…")


def test_a_run_from_a_clock_that_was_ahead_silences_nothing_once_it_is_voided(hooks, workspace):
    ahead = (now() - on_day(0)).days + 365
    told(hooks, "drop = true", 2000)
    take(workspace, day_of(ahead, {"A": {"price_cents": 2100}, "B": {"price_cents": 9999}}))
    hooks.notify()
    set_void(workspace, "shop", day_of(ahead, {}).run, void=True)
    take(workspace, day_of(ahead - 365, {"A": {"price_cents": 1000}, "B": {"price_cents": 9999}}))
    assert hooks.lines() == ["A (shop): 20.00 → 10.00 (-50%)"]


def test_a_new_drop_after_a_voided_one_is_news_and_no_correction(hooks, workspace):
    told(hooks, "drop = true", 2000, 1500)
    set_void(workspace, "shop", day_of(1, {}).run, void=True)
    take(workspace, day_of(2, {"A": {"price_cents": 1200}, "B": {"price_cents": 9999}}))
    assert hooks.lines() == [
        "A (shop): 20.00 → 12.00 (-40%)",
        "Taken back: A (shop): “20.00 → 15.00” on 2026-03-02 proved wrong.",
    ]
