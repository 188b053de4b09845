from decimal import Decimal

import pytest

from support.batches import UNREADABLE, OtherReading, Reading, Row, day_of, take
from support.command import change_log, select
from support.folders import on_day


def test_a_price_read_after_its_currency_changed_is_no_drop(workspace):
    days = [{"price_cents": 20000, "currency": "SEK"}, {"price_cents": UNREADABLE, "currency": "EUR"}]
    take(workspace, *(day_of(n, {"A": v}) for n, v in enumerate([*days, {"price_cents": 1900, "currency": "EUR"}])))
    found = select(
        workspace, "SELECT old_value, old_currency, new_value, currency, difference FROM product_price_changes"
    )
    assert found == [(20000, "SEK", 1900, "EUR", None)]


def test_a_price_whose_currency_was_unknown_does_not_change_when_it_is_learned(workspace):
    days = [(100, UNREADABLE), (UNREADABLE, "EUR"), (100, "EUR")]
    take(workspace, *(day_of(n, {"A": {"price_cents": p, "currency": c}}) for n, (p, c) in enumerate(days)))
    assert change_log(workspace) == []


@pytest.mark.parametrize("reader", ["old version", "new version"])
def test_a_deploy_that_corrects_the_currency_of_a_stale_price_is_no_change(workspace, reader):
    days = [(100, "EUR", "v1"), (UNREADABLE, "EUR", "v1"), (UNREADABLE, "SEK", "v2"), (100, "SEK", "v2")]
    runs = [day_of(n, {"A": {"price_cents": p, "currency": c}}, version=v) for n, (p, c, v) in enumerate(days)]
    carrier, other = (runs[1], runs[2]) if reader == "old version" else (runs[2], runs[1])
    carrier.other_readings = [OtherReading("A", other.capture_id(other.rows[0]), carrier.rows[0].values)]
    take(workspace, *runs)
    assert change_log(workspace) == []
    assert select(workspace, "SELECT field, kind FROM product_corrections") == [("currency", "parser")]


def test_a_stale_price_is_not_shown_beside_another_currency(workspace):
    days = [(100, "EUR"), (UNREADABLE, "JPY"), (UNREADABLE, "EUR"), (900, "JPY")]
    shown = []
    for day, (price, currency) in enumerate(days):
        take(workspace, day_of(day, {"A": {"price_cents": price, "currency": currency}}))
        shown += select(workspace, "SELECT price_cents, currency, 'price_cents' IN stale_fields FROM products")
    assert shown == [(100, "EUR", False), (None, "JPY", True), (100, "EUR", True), (900, "JPY", False)]
    moves = "SELECT old_value, old_currency, new_value, currency FROM product_price_changes"
    assert select(workspace, moves) == [(100, "EUR", 900, "JPY")]


def test_a_step_of_exactly_the_tolerance_is_no_change(workspace):
    take(workspace, *(day_of(n, {"A": {"rating": Decimal(value)}}) for n, value in enumerate(["4", "4.05", "4.06"])))
    assert [change[2:4] for change in change_log(workspace)] == [(4, 4.06)]


def priced_as(day, text, cents, currency=None, items=1):
    rows = [
        Row(f"K{n}", on_day(day), {"price_cents": cents, "currency": currency}, price_text=text) for n in range(items)
    ]
    return Reading(f"day-{day}", rows)


@pytest.mark.parametrize(
    ("text", "cents", "expected"),
    [
        ("£7.00", 700, [("$", "GBP", None)]),
        ("£10.00", 1000, [("$", "GBP", None)]),
        ("70 kr", 7000, [("$", "kr", None)]),
        ("US$ 7.00", 700, [(None, None, -300)]),
        ("7.00", 700, [(None, None, -300)]),
    ],
)
def test_a_sign_that_rules_out_the_last_one_is_another_currency(workspace, text, cents, expected):
    take(workspace, priced_as(0, "$10.00", 1000), priced_as(1, text, cents))
    assert select(workspace, "SELECT old_currency, currency, difference FROM product_price_changes") == expected


@pytest.mark.parametrize(("currency", "kept"), [("GBP", None), ("CAD", "CAD")])
def test_a_hold_keeps_no_currency_that_the_sign_rules_out(workspace, currency, kept):
    take(workspace, priced_as(0, "7", 700, currency, items=12), priced_as(1, "$9", 900, items=12))
    assert select(workspace, "SELECT DISTINCT price_cents, currency FROM products") == [(900, kept)]


def test_the_past_shows_no_stale_price_beside_another_currency(workspace):
    days = [(100, "EUR"), (UNREADABLE, "JPY"), (100, "EUR"), (UNREADABLE, "SEK"), (900, "SEK")]
    for stop in (3, 5):
        take(workspace, *(day_of(n, {"A": {"price_cents": p, "currency": c}}) for n, (p, c) in enumerate(days[:stop])))
        past = [select(workspace, f"SELECT price_cents FROM products_at('{on_day(day)}')") for day in range(stop)]
        assert [price for ((price,),) in past] == [100, None, 100, None, 900][:stop]


def test_text_that_an_earlier_release_stored_with_hidden_characters_is_only_corrected(workspace):
    old = day_of(0, {"A\u200b": {"title": "Tea\xa0pot"}}, format=2)
    take(workspace, old, day_of(1, {"A": {"title": "Tea pot"}}, version="v2"))
    assert change_log(workspace) == []
    assert select(workspace, "SELECT title FROM products") == [("Tea pot",)]
