import random
from datetime import datetime

import pytest

from scrapeledger import Workspace
from scrapeledger.page.page import Page
from scrapeledger.products.reader import read_product, read_products

from support.products import URL, json_ld, meta, offer, page_of, prices, product, read

USED = {"itemCondition": "https://schema.org/UsedCondition"}
MARCH = {"validFrom": "2024-03-01", "validThrough": "2024-03-31"}
BUY = "<button>Add to cart</button>"


def captured(when, *parts):
    return Page(URL, 200, [], page_of(*parts).body, datetime.fromisoformat(when))


def price_on(when, offers):
    found = read_product(captured(when, json_ld(product("A", offers)))).get("price_cents")
    return found and found.value


def specified(*parts, **more):
    return {"priceSpecification": list(parts)} | more


@pytest.mark.parametrize(
    "offers",
    [
        [offer(15, **MARCH), offer(20)],
        [offer(15, validFrom="2024-03-01", priceValidUntil="2024-03-31"), offer(20, priceValidUntil="2030-01-01")],
        specified(offer(15, **MARCH), offer(20)),
        specified(offer(15, priceType="SalePrice", **MARCH), offer(20, priceType="ListPrice")),
        specified(offer(15, **MARCH), **offer(20)),
        [specified(offer(15, **MARCH)), specified(offer(20))],
        {"@type": "AggregateOffer", "lowPrice": 15, "offers": [offer(15, **MARCH), offer(20)]},
    ],
)
def test_a_sale_lasts_from_its_first_day_through_its_last(offers):
    times = ["2024-02-29T23:59Z", "2024-03-01T00:00Z", "2024-03-31T23:59Z", "2024-04-01T00:00Z"]
    assert [price_on(when, offers) for when in times] == [20, 15, 15, 20]


@pytest.mark.parametrize("end", ["2024-03-31T23:59:59-05:00", "2024-03-31-05:00"])
def test_a_zone_moves_the_end_of_the_day(end):
    offers = [offer(15, priceValidUntil=end), offer(20)]
    assert [price_on(when, offers) for when in ("2024-04-01T04:59Z", "2024-04-01T05:00Z")] == [15, 20]


@pytest.mark.parametrize(
    ("offers", "expected"),
    [
        (offer(20, priceValidUntil="2020-01-01"), 20),
        (offer(20, priceValidUntil="soon", validFrom="0000-00-00"), 20),
        (specified(offer(15, **MARCH), offer(20, priceType="ListPrice", **MARCH)), 15),
        ([offer(15, priceValidUntil="2020-01-01"), offer(20, priceValidUntil="2021-01-01")], 20),
        ([offer(15, validFrom="2020-01-01"), offer(20, validFrom="2021-01-01")], 20),
        (offer(15, validFrom="2030-01-01"), None),
    ],
)
def test_dates_that_are_stale_or_yet_to_come(offers, expected):
    assert price_on("2025-01-01T12:00Z", offers) == expected


@pytest.mark.parametrize(
    ("offers", "needed"), [([offer(9, priceValidUntil="2020-01-01")], False), ([offer(9, **MARCH), offer(12)], True)]
)
def test_the_time_is_read_only_where_it_decides(offers, needed):
    page = captured("2025-01-01T12:00Z", json_ld(product("A", offers)))
    read_products(page)
    assert page.time_was_read is needed


@pytest.mark.parametrize(
    "other",
    [
        offer(2, **USED),
        offer(2, itemCondition="RefurbishedCondition"),
        offer(2, itemOffered={"itemCondition": {"@id": "schema:DamagedCondition"}}),
        offer(2, eligibleQuantity={"minValue": 10}),
        offer(2, validForMemberTier={"@id": "#gold"}),
        {"@type": "AggregateOffer", "lowPrice": 2, "priceCurrency": "EUR"} | USED,
        {"@type": "AggregateOffer", "offers": [offer(2)]} | USED,
        specified(offer(2, referenceQuantity={"value": 100, "unitCode": "GRM"})),
        specified(offer(2, eligibleQuantity={"value": 12})),
        specified(offer(2, billingDuration=12)),
    ],
)
def test_a_price_on_other_terms_is_not_taken_even_when_it_is_left_alone(other):
    assert prices(json_ld(product("A", [other, offer(9)]))) == {"A": "9.00"}
    assert prices(json_ld(product("A", [other]))) == {"A": None}


def test_nothing_else_on_the_page_brings_the_used_price_back():
    shown = f'<h1>Mug A</h1><p class="price">€2.00</p>{BUY}'
    assert prices(json_ld(product("A", [offer(2, **USED)])), meta({"product:price:amount": 2}), shown) == {"A": None}


@pytest.mark.parametrize(
    ("markup", "title"),
    [
        (product("A", [offer(2, **USED)], **USED), "Shop"),
        (product("A", [offer(2, **USED)]), "Emma | Second-hand books"),
        (product("A", offer(2, seller="Ann", **USED)), "Shop"),
        (product("A", offer(2, **USED)) | {"@type": "Book"}, "Shop"),
        (product("P", [offer(2, sku="A", **USED)]), "Shop"),
    ],
)
def test_a_second_hand_item_has_its_price(markup, title):
    assert prices(json_ld(markup), title=title) == {"A": "2.00"}


def test_a_shop_of_new_and_used_goods_is_not_second_hand():
    assert prices(json_ld(product("A", [offer(2, **USED)])), title="Mugs, new & used") == {"A": None}


@pytest.mark.parametrize(
    ("scope", "name"), [('itemscope itemtype="https://schema.org/{}"', "itemprop"), ('typeof="{}"', "property")]
)
def test_terms_in_microdata_and_rdfa(scope, name):
    def marked(price, more=""):
        return f'<div {name}="offers" {scope.format("Offer")}><meta {name}="price" content="{price}">{more}</div>'

    offers = [
        marked(2, f'<link {name}="itemCondition" href="https://schema.org/UsedCondition">'),
        marked(3, f'<time {name}="priceValidUntil" datetime="2020-01-31">January</time>'),
        marked(9),
    ]
    assert prices(f'<div {scope.format("Product")}><h1 {name}="name">Mug</h1>{"".join(offers)}</div>') == {URL: "9.00"}


@pytest.mark.parametrize(
    "box",
    [
        f'<p>Sold out</p><div><h2>Ours too</h2><span class="price">€19.00</span>{BUY}</div>',
        f'<p>Discontinued. See the <a href="/p/jug">Steel jug</a></p><p class="price">€19.00</p>{BUY}',
        f'<p>Replaced by the Steel jug: <b class="price">€19.00</b></p>{BUY}',
        f'<div><a href="/p/jug">Steel jug</a><b class="price">€19.00</b>{BUY}</div><p>No longer available</p>',
        f'<div><h2>Newer model</h2><p>Steel jug</p><p class="price">€19.00</p>{BUY}</div><p>Sold out</p>',
        '<div itemscope itemtype="https://schema.org/Product"><p>Sold out</p><h2>Try this instead</h2>'
        '<p itemprop="offers" itemscope><b itemprop="price">€19.00</b></p></div>',
        '<p>Sold out</p><a href="/p/jug">Steel jug</a>' + json_ld(product("J", offer(19), name="Steel jug")),
        json_ld([product("K", None, name="Copper kettle"), product("J", offer(19), name="Steel jug")]),
        json_ld(product("K", [offer(0, availability="Discontinued"), offer(19, url="/p/jug")], name="Copper kettle")),
    ],
)
def test_a_sold_out_page_gives_no_other_products_price(box):
    assert not any(prices(meta({"og:type": "product"}), f"<main><h1>Copper kettle</h1>{box}</main>").values())


@pytest.mark.parametrize(
    "own",
    [
        '<p>Sold out</p><p><b class="price">€80.00</b> plus <a href="/shipping">shipping</a></p>',
        '<p>Sold out</p><h3>Price</h3><p class="price">€80.00</p>',
        '<div><p class="price">€80.00</p><a href="/finance">Finance</a></div><p>Sold out</p>',
    ],
)
def test_a_sold_out_page_keeps_its_own_price(own):
    other = f'<div><h2>Try this</h2><b class="price">€19.00</b>{BUY}</div>'
    assert prices(f"<main><h1>Kettle</h1>{own}{other}</main>") == {URL: "80.00"}


@pytest.mark.parametrize(
    ("shown", "expected"),
    [
        ("<p><del>€1,080.00</del> <ins>€60.00</ins></p>", (60, 1080)),
        ('<p class="price"><s>1.080,00 €</s> 60,00 €</p>', (60, 1080)),
        ('<p class="old-price"><b>€1080</b></p><p><b>€60</b></p><p>You save <b>€1020</b></p>', (60, 1080)),
        ("<p><del>€1,200.00</del> <ins>€1,080.00</ins></p>", (1080, 1200)),
        ("<p><del>€1,080.00</del> <ins>£60.00</ins></p>", (1080, None)),
        ('<p>€1,080.00</p><div class="related"><del>€1,080.00</del> <ins>€60.00</ins></div>', (1080, None)),
    ],
)
def test_the_markups_price_struck_out_beside_a_lower_one(shown, expected):
    [row] = read(json_ld(product("A", offer(1080))), f"<main><h1>Mug A</h1>{shown}{BUY}</main>")
    assert (row["price_cents"], row.get("list_price_cents")) == expected


def shuffled(value, chance):
    if isinstance(value, dict):
        return {name: shuffled(member, chance) for name, member in value.items()}
    if isinstance(value, list):
        return [shuffled(member, chance) for member in chance.sample(value, len(value))]
    return value


def any_markup(chance):
    def any_offer():
        terms = [{}, {}, USED, MARCH, {"priceCurrency": "USD"}, {"availability": "OutOfStock"}]
        kinds = ["", "SalePrice", "ListPrice", "ListPrice", "StrikethroughPrice"]
        parts = [
            offer(chance.randint(5, 30), priceType=kind) | chance.choice(terms) for kind in chance.sample(kinds, 3)
        ]
        return chance.choice([offer(chance.randint(5, 30)), specified(*parts)]) | chance.choice(terms)

    def any_product(sku):
        return product(
            sku,
            [any_offer() for _ in range(chance.randint(1, 3))],
            name="Mug",
            image=chance.sample(["/a.jpg", "/b.jpg", {"url": "/c.jpg"}], 2),
            brand=chance.sample(["Kiln", {"name": "Clay"}, "Pot"], 2),
            category=chance.sample(["Home", "Kitchen", "Gifts"], 2),
        )

    group = {"@type": "ProductGroup", "name": "Mug", "hasVariant": [any_product(sku) for sku in "SML"]}
    nodes = chance.choice([[group], [any_product("A")], [any_product(sku) for sku in ("A", "A", None)]])
    return {"@graph": [{"@type": "WebSite"}, *nodes]}


def test_the_order_of_lists_changes_nothing():
    def outcome(markup):
        page = captured("2024-03-15T12:00Z", json_ld(markup))
        return {row["source_id"].value: row for row in read_products(page)}, read_product(page)

    chance = random.Random(12)
    for _ in range(150):
        markup = any_markup(chance)
        expected = outcome(markup)
        assert expected[0]
        assert outcome(shuffled(markup, chance)) == expected


def test_a_saved_page_is_read_as_of_the_time_given(tmp_path):
    (tmp_path / "sources").mkdir()
    (tmp_path / "sources/shop.toml").write_text('schema = "product"\n')
    saved = tmp_path / "mug.html"
    saved.write_text(json_ld(product("A", [offer(15, **MARCH), offer(20)])))
    workspace = Workspace(tmp_path)
    assert workspace.extract("shop", saved.read_text())[0]["price_cents"] == 2000
    assert workspace.extract("shop", saved.read_text(), fetched_at="2024-03-15")[0]["price_cents"] == 1500
    assert workspace.try_("shop", saved, fetched_at="2024-03-15").rows[0].fields["price_cents"].value == 1500


def test_a_price_for_the_whole_bottle():
    quantity = {"value": 200, "unitCode": "ML", "valueReference": {"value": 100, "unitCode": "ML"}}
    whole = {"price": 80, "priceCurrency": "EUR", "referenceQuantity": quantity}
    assert prices(json_ld(product("A", {"priceSpecification": whole}))) == {"A": "80.00"}


def test_a_sum_for_tax_is_rounded_as_the_page_shows_it():
    [row] = read(json_ld(product("A", offer("19.812"))), "<h1>Mug A</h1><p>19,81 €</p>")
    assert str(row["price_cents"]) == "19.81"
