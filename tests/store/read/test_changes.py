from datetime import timedelta

import pytest

from scrapeledger.errors import UsageError
from scrapeledger.store.connection import reading
from scrapeledger.store.read.changes import BIGGEST_DROP_FIRST, changes
from scrapeledger.store.read.feed import feed
from scrapeledger.store.read.item import load_item, series
from scrapeledger.store.read.selection import Selection
from scrapeledger.workspace.layout import Layout
from scrapeledger.workspace.times import Window

from support.folders import on_day, write, write_archive, write_source
from support.shop import SOURCE, load, product_page, url_of

JOB = """
table = "jobs"
versions.1 = { date = 2026-01-01, note = "First." }
fields.score = { type = "decimal", meaning = "Fit." }
"""
JOBS = 'schema = "job"\n[extract.fields]\nsource_id = { value = "J" }\nscore = { css = "b" }\n'


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    workspace = Layout.at(tmp_path_factory.mktemp("shop"))
    write_source(workspace, SOURCE.replace('{ value = "EUR" }', '{ css = "i" }'))
    write(workspace, "schema/job.toml", JOB)
    write_source(workspace, JOBS, "board")
    days = [{"A": 100, "B": 100, "C": 100}, {"A": 90, "B": 50, "C": 80}, {"A": 95}, {"A": 95, "B": 50}]
    for day, prices in enumerate(days):
        pages = {
            url_of(sku): product_page(sku, price).replace(" €", "") + f"<i>{'GBP' if day and sku == 'C' else 'EUR'}</i>"
            for sku, price in prices.items()
        }
        write_archive(workspace, on_day(day), pages)
        write_archive(
            workspace, on_day(day), {url_of("J"): f"<b>1234567.12345678901234567{min(day, 1) + 1}</b>"}, "board"
        )
    load(workspace)
    load(workspace, "board")
    return workspace


def listed(workspace, *order, **filters):
    with reading(workspace) as db:
        rows = changes(db, workspace, Selection(**filters), *order).read_all().to_pylist()
    return [(row["source_id"], row["new_value"]) for row in rows]


def test_drops_ignore_rises_and_a_change_of_currency(shop):
    assert listed(shop, BIGGEST_DROP_FIRST, drops=True) == [("B", "5000"), ("A", "9000")]


def test_filters_work_across_schemas(shop):
    assert listed(shop, fields={"score"}) == listed(shop, sources={"board"}) == [("J", "1234567.123456789012345672")]
    assert listed(shop, since=on_day(2), until=on_day(2), fields={"price_cents"}) == [("A", "9500")]


def test_the_feed_keeps_every_digit(shop):
    with reading(shop) as db:
        new, change = feed(db, shop, Selection(sources=frozenset(["board"])), None).read_all().to_pylist()
    assert new["values"] == '{"listed":true,"score":1234567.123456789012345671}'
    assert change["current_value"] == "1234567.123456789012345672"


@pytest.mark.parametrize(
    ("filters", "message"),
    [
        ({"sources": {"shpo"}}, "Did you mean 'shop'"),
        ({"fields": {"price_cent"}}, "Did you mean 'price_cents'"),
        ({"fields": {"description"}}, "not logged"),
        ({"fields": {"title"}, "drops": True}, "money fields"),
    ],
)
def test_mistakes_are_named(shop, filters, message):
    with pytest.raises(UsageError, match=message):
        listed(shop, **filters)


@pytest.mark.parametrize(("key", "values"), [("B", [10000, 5000, None, 5000]), ("A", [10000, 9000, 9500, 9500])])
def test_a_series_has_a_gap_while_the_item_is_delisted(shop, key, values):
    with reading(shop) as db:
        found = series(load_item(db, shop, "shop", key), [], Window())
    assert found.steps == [(on_day(day), value) for day, value in enumerate(values)]


@pytest.mark.parametrize("typed", ["ing b", "hing B"])
def test_an_unknown_item_gets_near_matches(shop, typed):
    with reading(shop) as db, pytest.raises(UsageError, match="Did you mean 'B'"):
        load_item(db, shop, "shop", typed)


@pytest.mark.parametrize("key", "ABC")
def test_an_item_and_the_view_of_the_past_agree(shop, key):
    fields = ["listed", "price_cents", "currency", "title"]
    with reading(shop) as db:
        item = load_item(db, shop, "shop", key)
        for half_days in range(9):
            moment = on_day(0) + timedelta(hours=12 * half_days)
            past = f"SELECT {', '.join(fields)} FROM products_at(?) WHERE source_id = ?"
            values = tuple(item.logged_at(field, moment) for field in fields)
            assert db.execute(past, [moment, key]).fetchall() == [values]
