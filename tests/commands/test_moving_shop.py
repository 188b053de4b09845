"""A product's slug is renamed on a live site, and in another tool's archives."""

import json

import pytest

from support.command import change_log, cli, select
from support.folders import on_day, write_archive, write_source
from support.shop import SALE_AWARE, SOURCE, causes, load, product_page, repair
from support.site import Answer

BY_CODE = 'source_id = { css = "code" }'
BY_URL = "source_id = { url = true }"
OLD, NEW = "https://shop.example/p/kettle", "https://shop.example/p/tea-kettle"
CARDS = """
[extract]
items = { css = "li" }
[extract.fields]
source_id = { css = "a", attr = "href" }
title = { css = "h1" }
currency = { value = "EUR" }
price_cents = { css = "#regular" }
"""


def redirect(to, status=301):
    return Answer("", status, {"Location": to})


def kettle(price, sale=None, title="Kettle"):
    return product_page("K", price, sale, title=title)


def traced(workspace, key, *words):
    found = json.loads(cli(workspace, "trace", "shop", key, "--field", "price_cents", "--json", *words).stdout)
    return found["source_id"], found["url"], found["value"]


@pytest.mark.parametrize(("status", "field"), [(301, "price_cents"), (308, "price_cents"), (302, "listed")])
def test_only_a_permanent_redirect_in_an_archive_is_a_move(workspace, status, field):
    write_source(workspace, SOURCE.replace(BY_CODE, BY_URL))
    write_archive(workspace, on_day(0), {OLD: kettle(30)})
    write_archive(workspace, on_day(1), {OLD: redirect(NEW, status), NEW: kettle(25)})
    load(workspace)
    assert [change[:2] for change in change_log(workspace)] == [(OLD, field)]


def test_a_moved_item_is_traced_by_any_of_its_keys(workspace):
    write_source(workspace, SOURCE.replace(BY_CODE, BY_URL))
    write_archive(workspace, on_day(0), {OLD: kettle(30)})
    write_archive(workspace, on_day(1), {OLD: redirect(NEW), NEW: kettle(25)})
    write_archive(workspace, on_day(2), {OLD: kettle(70, title="Toaster"), NEW: kettle(20)})
    load(workspace)
    assert traced(workspace, OLD) == (OLD, NEW, 2000)
    assert traced(workspace, NEW, "--at", on_day(0).isoformat()) == (OLD, OLD, 3000)
    assert traced(workspace, f"{OLD} (2)") == (f"{OLD} (2)", OLD, 7000)
    history = cli(workspace, "history", "shop", NEW, "--format", "jsonl").stdout.splitlines()
    assert [json.loads(line)["new_value"] for line in history] == [2500, 2000]
    cli(workspace, "verify")


@pytest.mark.parametrize("days", [(0, 1), (1, 0)])
def test_a_deploy_on_the_day_of_the_move_is_no_change(workspace, days):
    first_word = SALE_AWARE.replace('{ css = "h1" }', '{ css = "h1", regex = "^[A-Z]\\\\w+" }')
    sources = [SOURCE, first_word if days == (0, 1) else SALE_AWARE]
    pages = [
        {OLD: kettle(30, 20, "Kettle, steel")},
        {OLD: redirect(NEW), NEW: product_page("K", 30, 20, title="Kettle, steel", in_stock=False)},
    ]
    for day in days:
        write_source(workspace, sources[day].replace(BY_CODE, BY_URL))
        write_archive(workspace, on_day(day), pages[day])
        load(workspace)
    assert [change[:4] for change in change_log(workspace)] == [(OLD, "in_stock", True, False)]
    assert causes(workspace) == {"site"}
    write_source(workspace, sources[1].replace(BY_CODE, BY_URL))
    repair(workspace)
    assert [change[:4] for change in change_log(workspace)] == [(OLD, "in_stock", True, False)]


@pytest.mark.parametrize("keyed_by", ["links", "cards"])
def test_a_renamed_slug_in_a_crawl(workspace, site, keyed_by):
    fetch = f'[fetch]\ndelay = 0\nurls = ["{site.url}/"]\n'
    if keyed_by == "links":
        write_source(workspace, SOURCE.replace(BY_CODE, BY_URL) + fetch + 'links = { css = "a", attr = "href" }\n')
    else:
        write_source(workspace, "delist_after_days = 0\n" + CARDS + fetch)
    for path, price in [("/p/kettle", 30), ("/p/tea-kettle", 25), ("/p/tea-kettle", 25)]:
        pages = {path: kettle(price), "/p/pan": product_page("P", 9)}
        cards = "".join(f'<li><a href="{href}">More</a>{page}</li>' for href, page in pages.items())
        site.routes = {"/": cards, "/p/kettle": redirect(path)} | pages
        cli(workspace, "run")
    assert [change[1:4] for change in change_log(workspace)] == [("price_cents", 3000, 2500)]
    assert select(workspace, "SELECT count(*) FROM products") == [(2,)]


def test_the_feed_takes_back_an_item_that_a_late_run_shows_to_have_moved(workspace):
    def deliver(day, pages):
        write_archive(workspace, on_day(day), pages)
        load(workspace)
        lines = cli(workspace, "changes", "--cursor", "client.cursor", "--format", "jsonl").stdout.splitlines()
        return {(row["op"], row["source_id"], row["field"]) for row in map(json.loads, lines)}

    write_source(workspace, SOURCE.replace(BY_CODE, BY_URL))
    assert deliver(0, {OLD: kettle(30)}) == {("new", OLD, None)}
    assert deliver(2, {NEW: kettle(25)}) == {("new", NEW, None), ("change", OLD, "listed")}
    assert deliver(1, {OLD: redirect(NEW), NEW: kettle(25)}) == {
        ("retract", NEW, "listed"),
        ("retract", OLD, "listed"),
        ("change", OLD, "price_cents"),
    }
    assert deliver(3, {NEW: kettle(20)}) == {("change", OLD, "price_cents")}
