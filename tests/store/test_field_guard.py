"""Breakage that the field guard and the test for block pages hold back, and the healthy days that look like it."""

import pytest
from msgspec.structs import replace

from scrapeledger.config.schema import Field, Schema
from scrapeledger.store.apply import working_set
from scrapeledger.store.ingest import ingest
from scrapeledger.workspace.reporting import Reporter

from support.command import cli, select
from support.histories import PRODUCT, catalogue, take_in, write_run

SALE = replace(PRODUCT, fields=PRODUCT.fields | {"on_sale": Field("boolean", "Reduced.")})
SOLD_OUT = {"price_cents": None, "in_stock": False}
BLOCKED = SOLD_OUT | {"title": "One moment"}


class Shop:
    """Takes in a run a day."""

    def __init__(self, workspace):
        self.workspace = workspace
        self.batches = []

    def day(self, items, **run):
        """What the guards held."""
        self.batches.append(write_run(self.workspace, len(self.batches), items, **run))
        reporter = Reporter()
        ingest(self.workspace, reporter)
        return sorted(finding.field or finding.rule for finding in reporter.result.sources[0].findings)

    def changes(self):
        return dict(select(self.workspace, "SELECT field, count(*) FROM product_changes GROUP BY 1"))


@pytest.fixture(params=["small", pytest.param("as if large", marks=pytest.mark.sweep)])
def shop(workspace, request, monkeypatch):
    if request.param != "small":
        monkeypatch.setattr(working_set, "FEW_ROWS", 0)
        monkeypatch.setattr(working_set, "PART_ROWS", 8)
    return Shop(workspace)


def first(number, items, **values):
    """The items, with other values in the first few."""
    return items | {key: items[key] | values for key in list(items)[:number]}


def some(items, number):
    return dict(list(items.items())[:number])


@pytest.mark.parametrize(
    ("before", "after", "held"),
    [
        (catalogue(), catalogue(in_stock=False), ["in_stock"]),
        (catalogue(20, in_stock=lambda n: n < 8), catalogue(20, in_stock=False), ["in_stock"]),
        (catalogue(in_stock=lambda n: n < 10), catalogue(), ["in_stock"]),
        (catalogue(3), catalogue(3, in_stock=False), ["in_stock"]),
        (catalogue(3), catalogue(3, price_cents=None), ["price_cents"]),
        (catalogue(20), first(4, catalogue(20), price_cents=None), ["price_cents"]),
        (catalogue(), catalogue(**SOLD_OUT), ["in_stock", "price_cents"]),
        (catalogue(), first(9, catalogue(in_stock=False), price_cents=None), ["in_stock", "price_cents"]),
        (catalogue(list_price_cents=9000), catalogue(), ["list_price_cents"]),
        (catalogue(1), catalogue(1, **BLOCKED), ["hollow page"]),
        (catalogue(), first(15, catalogue(), **BLOCKED), ["hollow page"]),
        (catalogue(), first(1, catalogue(), title=None, **SOLD_OUT), ["hollow page"]),
        (catalogue(brand="Acme"), first(1, catalogue(brand="Acme"), **BLOCKED), ["hollow page"]),
        (
            catalogue(sku=lambda n: f"K{n:03}"),
            first(1, catalogue(sku=lambda n: f"K{n:03}"), **BLOCKED),
            ["hollow page"],
        ),
    ],
)
def test_breakage_is_held_for_as_long_as_it_lasts(shop, before, after, held):
    shop.day(before)
    assert shop.day(after) == shop.day(after) == held
    assert shop.day(before) == []
    assert shop.changes() == {}


@pytest.mark.parametrize(
    ("before", "after", "logged"),
    [
        (catalogue(2), catalogue(2, **SOLD_OUT), {"in_stock": 2, "price_cents": 2}),
        (catalogue(8), first(5, catalogue(8), in_stock=False), {"in_stock": 5}),
        (catalogue(), first(14, catalogue(), **SOLD_OUT), {"in_stock": 14, "price_cents": 14}),
        (catalogue(in_stock=lambda n: n >= 15), catalogue(), {"in_stock": 15}),
        (catalogue(**SOLD_OUT), catalogue(), {"in_stock": 40, "price_cents": 40}),
        (catalogue(in_stock=lambda n: n < 3), catalogue(in_stock=False), {"in_stock": 3}),
        (first(15, catalogue(), brand="Acme"), catalogue(), {"brand": 15}),
        (
            catalogue(price_cents=800, list_price_cents=1000, on_sale=True),
            catalogue(price_cents=1000, on_sale=False),
            {"price_cents": 40, "list_price_cents": 40, "on_sale": 40},
        ),
        (
            catalogue(price_cents=1000, on_sale=False),
            catalogue(price_cents=800, on_sale=True),
            {"price_cents": 40, "on_sale": 40},
        ),
        (catalogue(1, **SOLD_OUT), catalogue(1, **BLOCKED), {"title": 1}),
        (catalogue(1), catalogue(1, title="Thing 0 (gone)", **SOLD_OUT), {"title": 1, "in_stock": 1, "price_cents": 1}),
        (
            catalogue(brand=str),
            first(1, catalogue(brand=lambda n: f"{n}"), title="Kettle", price_cents=None),
            {"title": 1, "price_cents": 1},
        ),
    ],
)
def test_news_is_logged_on_the_day(shop, before, after, logged):
    shop.day(before, schema=SALE)
    assert shop.day(after, schema=SALE) == []
    assert shop.changes() == logged


def test_a_hold_lasts_through_a_partial_run_and_spares_what_is_news(shop):
    shop.day(catalogue())
    broken = catalogue(41, in_stock=False)
    assert shop.day(broken) == ["in_stock"]
    assert shop.day(first(1, some(broken, 2), price_cents=5), problem="cut short") == ["in_stock"]
    assert shop.day(first(1, catalogue(41), price_cents=5, in_stock=False)) == []
    # The item that was first seen meanwhile has not come back in stock.
    assert shop.changes() == {"price_cents": 1, "in_stock": 1}


def test_a_breakage_that_spreads_stays_held(shop):
    shop.day(catalogue())
    assert [shop.day(first(broken, catalogue(), price_cents=None)) for broken in (12, 26, 40)] == [["price_cents"]] * 3
    assert shop.changes() == {}


def test_a_few_that_a_partial_run_held_are_believed_after_a_whole_one(shop):
    shop.day(catalogue())
    sold = first(3, catalogue(), in_stock=False)
    assert shop.day(some(sold, 3), problem="cut short") == ["in_stock"]
    assert shop.day(sold) == [] and shop.changes() == {"in_stock": 3}


@pytest.mark.parametrize("after", [catalogue(5, in_stock=False), first(1, catalogue(5), **BLOCKED)])
@pytest.mark.parametrize("accepted", [1, 2])
def test_one_accept_is_enough(shop, after, accepted):
    def told():
        return "ingest --accept" in cli(shop.workspace, "status", exits=(0, 3)).stderr

    shop.day(catalogue(5))
    assert shop.day(after) and shop.day(after) and told()
    take_in(shop.workspace, accept=shop.batches[accepted])
    assert shop.day(after) == [] and not told()
    assert "in_stock" in shop.changes()


def test_a_block_page_is_no_sighting_and_no_miss(shop):
    shop.day(catalogue(2))
    shop.day(first(1, catalogue(2), **BLOCKED))
    state = select(shop.workspace, "SELECT last_seen = first_seen, delisted_at FROM products ORDER BY source_id")
    assert state == [(True, None), (False, None)]
    assert "One moment" not in cli(shop.workspace, "trace", "shop", "K000").stdout


def test_a_block_page_does_not_rename_an_item_that_has_sold_out(shop):
    shop.day(catalogue(1))
    shop.day(catalogue(1, **SOLD_OUT))
    assert shop.day(catalogue(1, **BLOCKED)) == ["hollow page"]


def test_a_schema_with_no_field_called_title(shop):
    fields = {"firm": Field("text", "Who."), "role": Field("text", "What."), "pay": Field("integer", "How much.")}
    jobs = {f"J{n}": {"firm": f"Firm {n}", "role": f"Cook {n}", "pay": n} for n in range(3)}
    schema = Schema("job", "jobs", 1, fields)
    shop.day(jobs, schema=schema)
    assert shop.day(jobs | {"J0": {"role": "One moment"}}, schema=schema) == ["hollow page"]
    assert shop.day(jobs | {"J0": {"firm": "Firm 0", "role": "Chef"}}, schema=schema) == []
    # A block page has one heading, and could not fill both fields.
    assert shop.day(jobs | {"J1": {"firm": "Mill", "role": "Baker"}, "J9": {"pay": 9}}, schema=schema) == []
    assert select(shop.workspace, "SELECT firm, pay FROM jobs WHERE source_id = 'J1'") == [("Mill", None)]


@pytest.mark.parametrize(("dearer", "held"), [(20, ["list_price_cents"]), (30, [])])
def test_list_prices_may_all_go_only_if_two_in_three_prices_rise(shop, dearer, held):
    shop.day(catalogue(price_cents=1000, list_price_cents=1500))
    assert shop.day(first(dearer, catalogue(price_cents=1000), price_cents=1500)) == held


def test_trace_says_that_a_flip_was_held(shop):
    shop.day(catalogue())
    shop.day(catalogue(in_stock=False))
    assert (
        "it was false, which looked like breakage, so the old value was kept"
        in cli(shop.workspace, "trace", "shop", "K000").stdout
    )


@pytest.mark.parametrize("errors", [[], [("price_cents", "two prices")]], ids=["held", "unreadable"])
@pytest.mark.parametrize("at_once", [False, True])
def test_a_list_price_outlasts_a_page_whose_price_is_not_read(shop, errors, at_once):
    usual = first(1, catalogue(), list_price_cents=9000)
    for day, items in enumerate([usual, usual, catalogue(price_cents=None, errors=errors), usual, usual]):
        write_run(shop.workspace, day, items)
        if not at_once:
            take_in(shop.workspace)
    take_in(shop.workspace)
    assert shop.changes() == {}
