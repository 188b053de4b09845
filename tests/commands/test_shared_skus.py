"""The product reader keys a product by its SKU, unless the run gives that SKU to different things."""

from support.command import change_log, select
from support.folders import on_day, write_archive, write_source
from support.products import json_ld
from support.shop import load, url_of


def page(sku, name, price):
    offer = {"@type": "Offer", "price": price, "priceCurrency": "EUR"}
    return json_ld({"@context": "https://schema.org", "@type": "Product", "sku": sku, "name": name, "offers": offer})


def test_an_item_keeps_its_history_while_others_come_to_share_its_sku_and_go(workspace):
    write_source(workspace, "")
    kettle = {url_of("kettle"): page("1", "Kettle", 30), url_of("sale/kettle"): page("1", "Kettle", 30)}
    days = [
        {url_of("lamp"): page("L7", "Lamp", 10)},
        {url_of("lamp"): page("L7", "Lamp", 9), url_of("towel"): page("L7", "Tea towel", 4)},
        {url_of("towel"): page("L7", "Tea towel", 3)},
    ]
    for day, pages in enumerate(days):
        write_archive(workspace, on_day(day), kettle | pages)
    assert load(workspace).result.findings == []
    assert select(workspace, "SELECT source_id FROM products ORDER BY 1") == [("1",), ("L7",), (url_of("towel"),)]
    assert [change[:4] for change in change_log(workspace)] == [
        ("L7", "price_cents", 1000, 900),
        (url_of("towel"), "price_cents", 400, 300),
    ]
