from decimal import Decimal
from itertools import permutations

import pytest

from scrapeledger.products.reader import read_products
from scrapeledger.products.values import FoundValue

from support.products import URL, json_ld, meta, offer, page_of, prices, product, read


def specification(price, **more):
    return {"@type": "UnitPriceSpecification", "price": price, "priceCurrency": "EUR"} | more


def test_every_field():
    sale = [specification("12.50"), specification(20, priceType="https://schema.org/StrikethroughPrice")]
    markup = product(
        7001,
        {"priceSpecification": sale, "availability": "http://schema.org/PreOrder"},
        name="Salt &amp; pepper",
        gtin13="0012345678905",
        brand={"@type": "Brand", "name": "Kiln"},
        category=["Kitchen"],
        description="<p>Two\n pots</p>",
        image=[{"url": "/pots.jpg"}],
        aggregateRating={"ratingValue": "4,5", "reviewCount": "1,204"},
    )
    assert read(json_ld(markup)) == [
        {
            "source_id": "7001",
            "title": "Salt & pepper",
            "price_cents": Decimal("12.50"),
            "list_price_cents": 20,
            "currency": "EUR",
            "in_stock": True,
            "availability": "PreOrder",
            "sku": "7001",
            "gtin": "0012345678905",
            "brand": "Kiln",
            "category": "Kitchen",
            "rating": Decimal("4.5"),
            "review_count": 1204,
            "product_url": URL,
            "description": "Two pots",
            "image_url": "https://shop.example/pots.jpg",
        }
    ]


@pytest.mark.parametrize(
    "markup",
    [
        [{"@type": "WebSite"}, product("A", offer(9))],
        {"@type": "ItemPage", "mainEntity": product("A", [None, offer("9,00")])},
        {"@type": ["http://schema.org/Product", "Thing"], "schema:sku": "A", "Offers": offer("9.000")},
        offer(9, itemOffered={"@type": "Product", "sku": "A"}),
        product("A", {"@type": "AggregateOffer", "lowPrice": 2, "offers": [offer(9)]}),
        product("A", {"@type": "AggregateOffer", "lowPrice": 9, "highPrice": 12}),
        product("A", offer(9), isRelatedTo=product("B", offer(2))),
        product("A", offer("8.99917")),
        product("A", {"priceSpecification": [specification(2, validForMemberTier="gold"), specification(9)]}),
        product("A", {"priceSpecification": [specification(2, referenceQuantity={"value": 1}), specification(9)]}),
        [product("B", offer(2), url="/p/other"), product("A", offer(9), url="/p/mug/")],
        [{"@type": "Product", "name": "Reviews", "url": URL}, product("A", offer(9))],
        [product("A", offer(9)), product("A", offer(9))],
        [product("A", offer(9)), product("A", offer(7), aggregateRating={"ratingValue": 4})],
        [product("A", offer(9), url=URL), product(None, offer(9), url=URL)],
        [product("B", offer(2)), {"@type": "WebPage", "mainEntity": product("A", offer(9))}],
        [product("B", offer(2)), product("A", offer(9), **{"@id": f"{URL}#product"})],
        product("A", {"1": offer(9)}),
        product("sku:A", offer(9)),
        [product("A", offer(9)), {"@type": "Review", "name": "Lovely"}],
    ],
)
def test_forms_of_one_product(markup):
    assert prices(json_ld(markup)) == {"A": "9.00"}


@pytest.mark.parametrize(
    "markup",
    [
        {"@type": "ProductGroup", "hasVariant": [product("S", offer(9)), product("L", offer(11)), {"url": "/p/red"}]},
        product("P", [offer(9, sku="S"), offer(11, sku="L")]),
        product("P", None, model=[product("S", offer(9)), product("L", offer(11))]),
        [
            {"@type": "ProductGroup", "@id": "#mugs", "sku": "P", "offers": {"lowPrice": 9}},
            *(product(sku, offer(price), isVariantOf={"@id": "#mugs"}) for sku, price in [("S", 9), ("L", 11)]),
        ],
        [product(sku, offer(price), isVariantOf={"@id": "#mugs"}) for sku, price in [("S", 9), ("L", 11)]],
        [
            {"@type": "ProductGroup", "hasVariant": [{"@id": "#S"}, {"@id": "#L"}]},
            *(product(sku, offer(price), **{"@id": f"#{sku}"}) for sku, price in [("S", 9), ("L", 11)]),
        ],
    ],
)
def test_forms_of_variants(markup):
    assert prices(json_ld(markup)) == {"S": "9.00", "L": "11.00"}


def test_the_requested_variant_comes_first():
    markup = json_ld(product("P", [offer(9, sku=size, url=f"{URL}?size={size}") for size in "SML"]))
    assert list(prices(markup, url=f"{URL}?size=M&utm_source=mail")) == ["M", "S", "L"]


def test_variants_without_skus_have_keys_of_their_own():
    variants = [{"size": "S", "offers": offer(9)}, {"url": "?size=L", "offers": offer(11)}]
    markup = json_ld({"@type": "ProductGroup", "hasVariant": variants})
    assert prices(markup) == {f"{URL}#S": "9.00", f"{URL}?size=L": "11.00"}


@pytest.mark.parametrize(
    ("variants", "keys"),
    [
        ([product("P", offer(9), size=size) for size in "SL"], ["#S", "#L"]),
        ([product(None, offer(9, url=f"?v={size}")) for size in "SL"], ["?v=S", "?v=L"]),
        ([product(None, offer(9, url="?colour=red"), size=size) for size in "SL"], ["#S", "#L"]),
    ],
)
def test_variants_that_look_alike_are_kept_apart(variants, keys):
    assert list(prices(json_ld({"@type": "ProductGroup", "hasVariant": variants}))) == [URL + key for key in keys]


@pytest.mark.parametrize("sku", ["0", "false", "{{ product.sku }}"])
def test_a_placeholder_is_no_key(sku):
    assert prices(json_ld(product(sku, offer(9)))) == {URL: "9.00"}


def test_the_order_of_blocks_with_one_sku_changes_nothing():
    blocks = [product("A", offer(9), url=f"?size={n}", gtin=f"1234567{n}") for n in (1, 2)]
    assert read(json_ld(blocks)) == read(json_ld(blocks[::-1]))


def test_the_order_of_offers_changes_nothing():
    offers = [
        offer(9, availability="InStock"),
        offer(10, availability="InStock"),
        offer(4, availability="OutOfStock"),
        offer(3, itemCondition="https://schema.org/UsedCondition"),
        offer(2, priceCurrency="USD"),
    ]
    assert {prices(json_ld(product("A", list(order))))["A"] for order in permutations(offers)} == {"9.00"}


def test_the_heading_picks_among_products():
    markup = json_ld([product("B", offer(2), name="Tea towel"), product("A", offer(9), name="Blue mug")])
    assert prices("<h1>Blue mug</h1>", markup) == {"A": "9.00"}


@pytest.mark.parametrize(
    "body",
    [
        json_ld([product("A", offer(9)), product("B", offer(2))]),
        json_ld({"@type": "ItemList", "itemListElement": [product("A", offer(9))]}),
        json_ld([{"@type": "CollectionPage"}, product("A", offer(9))]),
        json_ld([{"@type": "NewsArticle"}, product("A", offer(9))]),
        json_ld(product("A", offer(9), url="/p/featured")),
        json_ld(product("A", offer(9), url="/p/featured")) + meta({"og:type": "product"}),
        json_ld([product("A", offer(9)), product("B", offer(2))]) + meta({"og:type": "product"}),
        json_ld([{"@type": "Article"}, product("A", offer(9), name="Gifts for cooks")]),
        json_ld({"@type": "Product", "name": "Gifts", "offers": {"lowPrice": 2, "offerCount": 140}}),
        json_ld({"@type": "Product", "name": "Gifts", "aggregateRating": {"ratingValue": 5}}),
    ],
)
def test_a_page_that_only_mentions_products_has_none(body):
    assert read("<h1>Ten gifts for cooks</h1>", body) == []


def test_a_price_of_zero_is_absent():
    assert "price_cents" not in read(json_ld(product("A", offer(0))), "<h1>Mug</h1><b class=price>€4.00</b>")[0]


def test_an_unreadable_price_keeps_its_text():
    [row] = read_products(page_of(json_ld(product("A", offer("on request")))))
    assert row["price_cents"] == FoundValue(None, "json-ld", "on request", "no price")


def test_a_list_price_stays_with_its_own_price():
    tags = {"product:price:amount": "7", "product:original_price:amount": "20"}
    assert "list_price_cents" not in read(json_ld(product("A", offer(9))), meta(tags))[0]


MICRODATA = """
<div itemscope itemtype="https://schema.org/Product"><h1 itemprop="name">Oak table</h1>
  <a itemprop="brand" href="/kiln">Kiln</a> <span itemprop="sku">T1</span>
  <p itemprop="offers" itemscope itemtype="https://schema.org/Offer">
    <del><span itemprop="price">1.500 €</span></del> <span itemprop="price">1.250<sup>50</sup> €</span>
    <meta itemprop="priceCurrency" content="EUR"><link itemprop="availability" href="https://schema.org/SoldOut"></p>
  <div itemscope itemtype="https://schema.org/Product">
    <a itemprop="url" href="/p/stool"><b itemprop="name">Stool</b></a>
    <p itemprop="offers" itemscope><meta itemprop="price" content="40"></p></div>
</div>"""


def test_microdata():
    [row] = read(MICRODATA, locale="de_DE")
    fields = [row[name] for name in ("source_id", "title", "brand", "price_cents", "list_price_cents", "in_stock")]
    assert fields == ["T1", "Oak table", "Kiln", Decimal("1250.50"), 1500, False]


def test_microdata_gives_the_key_whether_or_not_json_ld_has_a_price():
    for offers in (offer(9), None):
        assert list(prices(json_ld(product(None, offers)), MICRODATA)) == ["T1"]


def specified(*parts):
    return {"priceSpecification": list(parts)}


@pytest.mark.parametrize(
    "other",
    [
        {"itemCondition": "Used"},
        {"priceCurrency": "GBP"},
        {"eligibleCustomerType": "http://purl.org/goodrelations/v1#Business"},
        {"businessFunction": "http://purl.org/goodrelations/v1#LeaseOut"},
    ],
)
def test_a_cheaper_offer_on_other_terms_is_not_the_price(other):
    offers = [offer(2, **other), offer(9)]
    assert prices(json_ld(product("A", offers))) == {"A": "9.00"}
    assert prices(*(json_ld(product("A", each)) for each in offers)) == {"A": "9.00"}


@pytest.mark.parametrize(
    "other",
    [
        {"unitCode": "KGM"},
        {"priceCurrency": "GBP"},
        {"priceComponentType": "https://schema.org/Installment"},
        {"valueAddedTaxIncluded": False},
    ],
)
def test_a_cheaper_specification_on_other_terms_is_not_the_price(other):
    assert prices(json_ld(product("A", specified(offer(2, **other), offer(9))))) == {"A": "9.00"}


@pytest.mark.parametrize(
    ("part", "expected"),
    [
        (offer(9, priceType="SalePrice"), (9, 12)),
        (offer(9, priceType="SalePrice", validThrough="2020-01-01"), (12, None)),
        (offer(2000, priceType="ListPrice", priceCurrency="JPY"), (12, None)),
    ],
)
def test_a_specification_beside_the_offers_own_price(part, expected):
    [row] = read(json_ld(product("A", offer(12) | specified(part))))
    assert (row["price_cents"], row.get("list_price_cents")) == expected


@pytest.mark.parametrize(
    "offers",
    [
        specified(offer(12, priceType="MSRP")),
        [offer(4, itemCondition="UsedCondition"), offer(0, availability="OutOfStock")],
        offer("12.000", priceCurrency="CLP"),
    ],
)
def test_no_price_is_better_than_another_one(offers):
    assert prices(json_ld(product("A", offers))) == {"A": None}
