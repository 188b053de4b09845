import pytest

from support.products import json_ld, offer, product

SIZES = json_ld(product("M", [offer(900, sku="S", priceCurrency="JPY"), offer(1200, sku="L", priceCurrency="JPY")]))
MICRODATA = (
    '<li itemprop="itemListElement" itemscope itemtype="https://schema.org/Product"><b itemprop="name">Jug</b>'
    '<meta itemprop="sku" content="J"><p itemprop="offers" itemscope><i itemprop="price">7.00</i></li>'
)
SHOWN = (
    '<li><a href="/brands/acme">Acme</a><h3><a href="/p/bowl?utm_source=list">Bowl R100</a></h3>'
    '<p class="price"><s>£12.00</s> £9.50</p><a href="?add-to-cart=4">Add</a></li>'
)
CARDS = f"<h1>All</h1><ul>{MICRODATA}{SHOWN}<li>{json_ld(product('M', offer(3)))}</li></ul>"


@pytest.fixture
def values(read):
    def of(table, body, *names):
        return [tuple(map(row.values.get, names)) for row in read(table, body, schema="product").rows]

    return of


def test_each_variant_gets_a_rules_value_in_its_currency(values):
    rules = 'required = ["price_cents"]\nfields.list_price_cents = { css = "s" }\nfields.title = { css = "h2" }'
    found = values(rules, f"{SIZES}<s>1,500</s>", "source_id", "price_cents", "list_price_cents", "title")
    assert found == [("S", 900, 1500, None), ("L", 1200, 1500, None)]


def test_a_rule_for_the_key_gives_one_row(values):
    rules = "fields.source_id = { url = true, regex = '/p/(.+)' }\n"
    assert values(rules + 'reader = "product"', SIZES, "source_id", "price_cents") == [("A", 1200)]
    assert values(rules + 'fields.title = { css = "b" }', f"{SIZES}<b>Mug</b>", "price_cents") == [(None,)]


def test_the_readers_price_is_not_taken_into_a_rules_currency(read):
    row = read('fields.currency = { value = "EUR" }', SIZES, schema="product").rows[0]
    assert "the page gives it in JPY" in row.errors["price_cents"]


@pytest.mark.parametrize(
    "rules",
    [
        'reader = "product"',
        "\n".join(f'fields.{name} = {{ product = "{name}" }}' for name in ("source_id", "title", "price_cents")),
    ],
)
def test_cards(values, rules):
    assert values('items = { css = "li" }\n' + rules, CARDS, "source_id", "title", "price_cents") == [
        ("J", "Jug", 700),
        ("https://shop.example/p/bowl", "Bowl R100", 950),
        ("M", "Mug M", 300),
    ]


def test_cards_that_differ_from_their_page_only_in_the_query(values):
    card = '<li><a href="?id={0}"><h3>Pan {0}</h3></a><span class="price">${0}.00</span></li>'
    page = json_ld(product("OWN", offer(9))) + card.format(1) + card.format(2)
    rules = 'items = { css = "li" }\nfields.source_id.css = "h3"\nfields.price_cents = { product = "price_cents" }'
    assert values(rules, page, "price_cents") == [(100,), (200,)]


def test_items_that_are_schema_org_products(values):
    listed = json_ld({"itemListElement": [{"@type": "ListItem", "item": product("M", offer(3))}]})
    rules = 'reader = "product"\nitems = { css = "script", json = "itemListElement" }'
    assert values(rules, listed, "source_id", "price_cents") == [("M", 300)]


def test_an_item_that_is_a_part_of_the_pages_product(values):
    rules = 'items = { css = "li" }\nfields.source_id = { css = "li" }\nfields.title = { product = "title" }'
    assert values(rules, f"{SIZES}<li><h3>Tall</h3></li>", "source_id", "title") == [("Tall", "Mug M")]


def test_the_version_covers_the_reader(extractor):
    rule = 'fields.title = { css = "h1" }\n'
    alone, added, keyed = (extractor(table, "product") for table in ("", rule, rule + "fields.source_id.url = true"))
    assert alone.libraries == added.libraries != keyed.libraries
