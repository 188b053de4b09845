"""An item keyed by its URL keeps its history when the URL moves, and only then."""

from dataclasses import replace
from datetime import timedelta

import pytest
from msgspec.structs import replace as with_changes

from scrapeledger.config.schema import Field
from scrapeledger.store.ingest import ingest
from scrapeledger.workspace.reporting import Reporter

from support.batches import SCHEMA, Reading, Row, take, write_batch
from support.command import select
from support.folders import on_day

SHOP = "https://shop.example/"
CODES = {"gtin": Field("text", "Barcode.", track=False), "sku": Field("text", "Code.", track=False)}
WITH_CODES = with_changes(SCHEMA, fields=SCHEMA.fields | CODES)


def page(path, title="Kettle", price=30, key=None, asked=None, **codes):
    """The row of an item's own page."""
    return Row(key or SHOP + path, None, {"title": title, "price_cents": price} | codes, page=path, asked=asked)


def card(key, title="Kettle", price=30, **codes):
    return page("list", title, price, key, **codes)


def moved(old, new):
    return Row(None, None, outcome="moved", page=new, asked=old)


def runs(*days, **settings):
    settings["extract"] = {"items": ["a rule"]} if days[0][0].page == "list" else {}
    return [
        Reading(f"day-{day}", [replace(row, at=on_day(day)) for row in rows], schema=WITH_CODES, **settings)
        for day, rows in enumerate(days)
    ]


def log(workspace):
    changes = """SELECT source_id, field, new_value::VARCHAR FROM product_changes
                 JOIN products ON products.id = product_id WHERE field <> 'title' ORDER BY changed_at, 1, 2"""
    return [(key.removeprefix(SHOP), *rest) for key, *rest in select(workspace, changes)]


def items(workspace):
    found = select(workspace, "SELECT source_id, url FROM products WHERE delisted_at IS NULL")
    return {key.removeprefix(SHOP): url.removeprefix(SHOP) for key, url in found}


def renamed(old, new):
    """Two days of a watched page, whose price is cut as it moves."""
    new = replace(new, asked=old.page, values=new.values | {"price_cents": 25})
    return [old], [new, moved(old.page, new.page)]


MOVES = {
    "title": renamed(page("p/kettle"), page("p/copper-kettle", " KETTLE")),
    "gtin": renamed(page("p/a", gtin="012345678905"), page("p/b", "Pot", gtin="0012345678905")),
    "sku": renamed(page("p/a", sku="K1"), page("p/b", "Pot", sku="K1")),
    "leading id": renamed(page("p/41-kettle"), page("p/41-copper-kettle", "Copper kettle")),
    "trailing id": renamed(page("catalogue/kettle_7/"), page("catalogue/pot_7/", "Pot")),
    "id as a folder": renamed(page("c/12/41/kettle"), page("shop/41/pot.html", "Pot")),
    "code as an id": renamed(page("kettle/dp/B08XYZ1234"), page("pot/dp/B08XYZ1234", "Pot")),
    "keyed by sku": renamed(page("p/kettle", key="old-code"), page("p/pot", key="new-code")),
    "sku in the path": renamed(page("p/KT-100", key="KT-100"), page("p/KT-200", key="KT-200")),
    "query": renamed(page("?p=41"), page("kettle")),
    "another query": renamed(page("item.php?id=41"), page("item.php?id=97")),
    "canonical link": renamed(page("x?n=1", key=SHOP + "p/kettle"), page("x?n=2", key="https://new.example/k")),
    "path": renamed(page("en/p/kettle", key="/p/kettle"), page("en/p/pot", key="/p/pot")),
    "slug": renamed(page("p/kettle.html", key="kettle"), page("p/tea-kettle.html", key="tea-kettle")),
    "card": ([card("/p/kettle")], [card("/p/pot", price=25), moved("p/kettle", "p/pot")]),
    "relative card": ([card("../p/kettle/index.html")], [card("../p/pot/", price=25), moved("p/kettle/", "p/pot/")]),
    "scheme": ([card("http://shop.example/kettle")], [card(SHOP + "kettle", price=25), moved("kettle", "kettle")]),
}
NO_MOVES = {
    "successor": renamed(page("p/kettle"), page("p/kettle-2", "Kettle 2")),
    "another gtin": renamed(page("p/41-a", gtin="1"), page("p/41-b", gtin="2")),
    "another sku": renamed(page("p/a", sku="1"), page("p/b", sku="2")),
    "year": renamed(page("p/kettle-2024"), page("p/pot-2024", "Pot")),
    "size": renamed(page("p/kettle-500-ml"), page("p/pot-500-ml", "Pot")),
    "joined size": renamed(page("p/rug-160x230cm"), page("p/mat-160x230cm", "Mat")),
    "model": renamed(page("p/kettle-500", "Kettle 500"), page("p/kettle-500-pro", "Kettle 500 Pro")),
    "copy number": renamed(page("p/kettle-2"), page("p/pot-2", "Pot")),
    "category's number": renamed(page("c/12/kettle"), page("c/12/pot", "Pot")),
    "two ids": renamed(page("p/12-41-kettle"), page("p/12-97-pot", "Pot")),
    "parent": renamed(page("shop/12/kettle"), page("shop/12", "Kitchen")),
    "another colour": renamed(page("a", key=SHOP + "a#red"), page("b", key=SHOP + "b#green")),
    "temporary": ([page("p/kettle")], [page("p/pot", asked="p/kettle")]),
    "home": ([page("p/kettle")], [page("?", key=SHOP + "p/pot", asked="p/kettle"), moved("p/kettle", "?")]),
    "category": ([card("/p/kettle")], [card("/p/pot"), moved("p/kettle", "list")]),
}


@pytest.mark.parametrize("name", MOVES)
def test_a_move_keeps_the_item_and_logs_the_price_cut(workspace, name):
    before, after = MOVES[name]
    only_linked = [replace(after[0], asked=None)]
    take(workspace, *runs(before, after, only_linked))
    key = before[0].key.removeprefix(SHOP)
    assert log(workspace) == [(key, "price_cents", "25")]
    assert items(workspace) == {key: after[0].page}


@pytest.mark.parametrize(("title", "keys"), [("Copper kettle", ["p/a"]), ("Kettle 2", ["p/b"])])
def test_a_reworded_title_at_the_same_price_follows_a_redirect(workspace, title, keys):
    take(workspace, *runs([page("p/a")], [page("p/b", title, asked="p/a"), moved("p/a", "p/b")]))
    assert list(items(workspace)) == keys


@pytest.mark.parametrize("name", NO_MOVES)
def test_any_other_redirect_is_a_delisting(workspace, name):
    before, after = NO_MOVES[name]
    take(workspace, *runs(before, after))
    assert log(workspace) == [(before[0].key.removeprefix(SHOP), "listed", "false")]
    assert list(items(workspace)) == [after[0].key.removeprefix(SHOP)]


@pytest.mark.parametrize("name", ["keyed by sku", "sku in the path"])
def test_batches_of_format_2_move_only_keys_that_are_urls(workspace, name):
    before, after = MOVES[name]
    take(workspace, *runs(before, after, format=2))
    assert log(workspace) == [(before[0].key, "listed", "false")]


def test_a_number_that_another_item_has_is_no_id(workspace):
    other = page("shop/12/pan", "Pan")
    before, after = renamed(page("shop/12/kettle"), page("shop/12/pot", "Pot"))
    take(workspace, *runs([other, *before], [other, *after]))
    assert log(workspace) == [("shop/12/kettle", "listed", "false")]


def test_a_known_sibling_and_a_merger_are_no_moves(workspace):
    before = [page("a"), page("b"), page("c"), page("d")]
    take(workspace, *runs(before, [page("b"), moved("a", "b"), page("e"), moved("c", "e"), moved("d", "e")]))
    assert log(workspace) == [(key, "listed", "false") for key in "acd"]


def test_a_whole_site_moves_with_its_list(workspace):
    before = [page("old", f"Thing {n}", key=f"/old/thing-{n}.php") for n in range(30)]
    after = [page("new", f"Thing {n}", key=f"/new/{n}/thing", asked="old") for n in range(29)]
    after += [moved("old", "new"), *(moved(f"old/thing-{n}.php", f"new/{n}/thing") for n in range(29))]
    assert take(workspace, *runs(before, after)) == []
    assert log(workspace) == [("/old/thing-29.php", "listed", "false")] and len(items(workspace)) == 29


@pytest.mark.parametrize("joint", ["#", "?variant="])
def test_variants_move_together(workspace, joint):
    before = [page("a", price=n, key=f"{SHOP}a{joint}{n}") for n in (1, 2, 3)]
    after = [page("b", price=price, key=f"{SHOP}b{joint}{n}", asked="a") for n, price in ((4, 4), (2, 9), (1, 1))]
    take(workspace, *runs(before, [*after, moved("a", "b")]))
    assert log(workspace) == [(f"a{joint}2", "price_cents", "9"), (f"a{joint}3", "listed", "false")]


JOURNEY = (
    [page("a")],
    [page("b", asked="a"), moved("a", "b")],
    [page("c", price=20, asked="a"), moved("a", "c")],
    [page("a", price=10)],
    [page("b", price=10), moved("a", "b")],
    [page("b", price=10), page("a", price=10)],
    [page("b", price=10), page("a", "Toaster", 70)],
    [page("b", price=5), page("a", "Toaster", 60)],
    [replace(page("b"), outcome="failed", page="list"), page("list", "Pan"), page("a", "Toaster", 60)],
)


@pytest.mark.parametrize("order", [1, -1])
def test_an_item_moves_on_and_back_and_its_address_is_reused(workspace, order):
    for run in runs(*JOURNEY)[::order]:
        take(workspace, run)
    prices = [("a", "20"), ("a", "10"), ("a", "5"), ("a (2)", "60")]
    assert log(workspace) == [(key, "price_cents", price) for key, price in prices]
    assert items(workspace) == {"a": "b", "a (2)": "a", "list": "list"}


def test_a_delisted_item_comes_back_at_another_address(workspace):
    other = page("pan", "Pan")
    take(workspace, *runs([page("a"), other], [other], [page("b", asked="a"), moved("a", "b"), other]))
    assert log(workspace) == [("a", "listed", "false"), ("a", "listed", "true")]


def test_a_key_that_an_overlapping_run_is_about_to_add_is_known(workspace):
    first, second = runs([page("a")], [page("b", asked="a"), moved("a", "b")])
    hour = timedelta(hours=1)
    rows = [Row(None, on_day(1) - hour, outcome="failed", page="about"), replace(page("b"), at=on_day(1) + hour)]
    take(workspace, first, second, Reading("long", rows, complete=False, schema=WITH_CODES))
    assert log(workspace) == [("a", "listed", "false")] and list(items(workspace)) == ["b"]


def test_the_summary_counts_moves(workspace):
    said = []
    reporter = Reporter()
    reporter.note = said.append
    for run in runs(*JOURNEY[:2]):
        ingest(workspace, reporter, files=[write_batch(workspace, run)])
    assert said[-1] == "ingest shop: 1 batch, 1 row: 0 new items, 0 changes, 1 item moved"
