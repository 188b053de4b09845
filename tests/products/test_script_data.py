import html
import json
import random

import pytest

from scrapeledger.products.literals import objects_in

from support.products import URL, prices, read

MUG = {"name": "Blue mug", "price": 9.5, "currency": "EUR"}
BOWL = {"name": "Blue mug rack", "price": 3.5}
SCRIPTS = [
    json.dumps({"props": {"pageProps": {"related": [BOWL], "product": MUG}}}),
    f"window.__INITIAL_STATE__ = JSON.parse({json.dumps(json.dumps({'product': MUG}))});",
    f"self.__next_f.push([1, {json.dumps('5:' + json.dumps(['$', 'div', None, MUG]))}])",
    "dataLayer.push({ecommerce: {items: [{item_name: 'Blue mug', /* it's net */ price: '9.50', at: f(1)}]}});",
    "var p = {name: 'Blue mug', price: 12, salePrice: 9.5}",
    json.dumps({"name": "Blue mug", "price": {"centAmount": 950, "currencyCode": "EUR"}}),
]


def page(script, shown=""):
    return f"<div><h1>Blue mug</h1>{shown}</div><script>{script}</script>"


@pytest.mark.parametrize("script", SCRIPTS)
def test_the_price_of_the_object_with_the_pages_name(script):
    assert prices(page(script)) == {URL: "9.50"}


def test_a_name_that_the_script_escapes():
    script = json.dumps({"name": "Théière & TASSE", "price": 9.5}).replace("&", "&amp;")
    assert prices(f"<div><h1>Théière &amp; tasse</h1></div><script>{script}</script>") == {URL: "9.50"}


def test_magento_and_prestashop():
    config = {"[data-role=priceBox]": {"priceBox": {"priceConfig": {"prices": {"finalPrice": {"amount": 9.5}}}}}}
    assert prices('<body class="catalog-product-view">', page(json.dumps(config))) == {URL: "9.50"}
    data = html.escape(json.dumps({"name": "Blue mug", "price": "9,50 €", "price_amount": 9.5}))
    assert prices(page("", f'<div data-product="{data}"></div>')) == {URL: "9.50"}


def test_a_page_that_only_a_script_would_draw():
    [row] = read(
        f"<script>state = {json.dumps(MUG | {'sku': 'M1', 'inStock': False})}</script>", title="Blue mug | Shop"
    )
    assert (row["source_id"], row["title"], row["currency"], row["in_stock"]) == (URL, "Blue mug", "EUR", False)


@pytest.mark.parametrize(
    ("data", "shown"),
    [
        (BOWL, ""),
        (MUG | {"price": 950}, ""),
        (MUG | {"promoPrice": 7.5}, ""),
        (MUG | {"url": "/p/other"}, ""),
        ([MUG, MUG | {"price": 8.5}], ""),
        (MUG, "<p>Sold out</p>"),
        (MUG, "<del>€9.50</del>"),
    ],
)
def test_no_price_where_the_data_is_in_doubt(data, shown):
    assert not any(prices(page(json.dumps(data), shown)).values())


def test_a_shown_price_wins_and_the_data_chooses_between_two():
    assert prices(page(json.dumps(MUG), '<b class="price">€11.40</b>')) == {URL: "11.40"}
    assert prices(page(json.dumps(MUG | {"price": 950}), "<p>€12.00</p><p>€9.50</p>")) == {URL: "9.50"}


def test_any_script_can_be_read():
    chance = random.Random(1)
    for _ in range(1000):
        script = chance.choice(SCRIPTS)
        cut = chance.randrange(len(script))
        script = script[:cut] + chance.choice(["", *"{}[]()'\",:\\"]) + script[cut + chance.randrange(3) :]
        assert all(isinstance(key, str) for node in objects_in(script) for key in node)
        assert len(read(page(script))) <= 1
