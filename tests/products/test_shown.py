import pytest

from scrapeledger.products.reader import read_products

from support.products import URL, json_ld, meta, page_of, prices, read

CARD = '<div><a href="/p/bowl"><img src="bowl.jpg"></a><b class="price">$3.00</b><button>Add to cart</button></div>'


def buy_box(inner):
    return f"<main><div><h1>Blue mug</h1>{inner}<button>Add to cart</button></div></main>"


@pytest.mark.parametrize(
    "inner",
    [
        '<p class="price">$9.50</p>',
        '<p class="price"><del>$12.00</del> $9.50</p>',
        '<p class="price"><s class="price">$12.00</s> $9.50</p>',
        '<p class="oldPrice">$12.00</p><p id="productPrice">$9.50</p>',
        '<p class="price">$12.00</p><p class="price price--sale">$9.50</p>',
        '<p class="price"><span>$9</span><span class="price-cents">50</span></p>',
        '<p class="price">$9.50</p><p class="shipping-price">$4.00</p>',
        '<p class="price">$9.50</p><p>or 4 payments of <b class="price">$2.38</b></p>',
        '<p class="price" style="display: none">$1.00</p><p class="price">$9.50</p>',
        '<p class="text-xl">$9.50</p><p>Free delivery over <b>$50</b></p>',
        '<p class="price">$9.50</p>' + CARD,
        '<p class="price">$9.50</p><ul><li><a href="/p/bowl">Bowl</a> <b class="price">$3.00</b></ul>',
        '<p class="price d-none">$1.00</p><p class="price hidden md:block">$9.50</p>',
        '<p><b class="price">$9.50</b> + free shipping</p>',
        '<p>Free delivery <b class="price">$9.50</b></p>',
        '<p><b class="price">9,50 €</b> inkl. MwSt., zzgl. Versand</p>',
        '<p>RRP: <b class="price">$12.00</b> Now: <b class="price">$9.50</b></p>',
        '<table><tr><th>List price:<td class="price">$12.00<tr><th>Price:<td class="price">$9.50</table>',
    ],
)
def test_the_price_beside_the_heading(inner):
    assert prices('<header><b class="cart-price">$70.00</b></header>', buy_box(inner), CARD) == {URL: "9.50"}


@pytest.mark.parametrize(
    "line",
    [
        "Was {}",
        "Shipping: {}",
        "{} shipping",
        "Free shipping over {}",
        "You save {}",
        "{} off",
        "{} / kg",
        "({}/100 g)",
        "1 kg = {}",
        "{} monthly",
        "Member price {}",
        "Buy 5 for {} each",
        "Lowest price in the last 30 days: {}",
    ],
)
def test_an_amount_captioned_as_something_else(line):
    other = "<p>" + line.format('<span class="price">$12.00</span>') + "</p>"
    assert prices(buy_box(f'<p class="text-xl">$9.50</p>{other}')) == {URL: "9.50"}
    assert prices(buy_box(other)) == {URL: None}


def test_the_branch_the_raw_text_and_the_old_price():
    markup = buy_box('<s class="price">1.500 €</s> <b class="price">1.250 €</b>')
    [row] = read_products(page_of(markup), locale="de_DE")
    assert row["price_cents"] == (1250, "visible", "1.250 €", None)
    assert (row["list_price_cents"].value, row["currency"].value, row["title"].value) == (1500, "EUR", "Blue mug")


def test_two_prices_are_unreadable_not_absent():
    markup = buy_box('<b class="price">$8.00</b><b class="price">$9.60</b>')
    [row] = read_products(page_of(meta({"og:type": "product"}), markup))
    assert row["price_cents"] == (None, "visible", "$8.00 | $9.60", "the page shows more than one price")


@pytest.mark.parametrize(
    "body",
    [
        '<h1>What a mug costs</h1><p class="price">$9.50</p>',
        f"<h1>Mugs</h1>{CARD}{CARD}",
        "<h1>Oops</h1><p>Temporarily unavailable</p>",
        "<h1>Mug shop</h1><p>This page is not available</p>",
        "<h1>Mugs</h1>" + "<p>Mug <button>Add to cart</button></p>" * 5,
        "<h1>Why mugs are out of stock</h1><p>Shops say that the blue one has been sold out since the spring.</p>",
    ],
)
def test_no_evidence_no_product(body):
    assert read(body) == []


@pytest.mark.parametrize(
    "body",
    [
        buy_box('<del class="price">$12.00</del>') + CARD,
        buy_box("") + '<div class="related"><b class="price">$3.00</b></div>',
        "<div><h1>Blue mug</h1><p>&nbsp;</p><i></i> Unavailable<form><button>Notify me</button></form></div>",
        buy_box("<table><tr><th>Price<td>–" + '<td class="price">$3.00' * 2 + "</table>"),
        "<div><h1>Blue mug</h1><p>Preis auf Anfrage</p><p>Art.-Nr.: M-100</p></div>",
        json_ld({"@type": "Product", "name": "Blue mug"}) + "<h1>Blue mug</h1>",
    ],
)
def test_a_product_that_has_lost_its_price_keeps_its_key(body):
    assert prices(body) == {URL: None}


@pytest.mark.parametrize(
    ("inner", "price"),
    [
        ('<p class="price">$9.50 – $14.00</p>', "9.50"),
        ('<p><b class="price">$9.50</b> – <b class="price">$14.00</b></p>', "9.50"),
        ('<p class="price">Was $12.00 now $9.50</p>', "9.50"),
        ("<p><span>12,00 €</span><span>9,00 €</span><span>-25%</span></p>", "9.00"),
        ("<p><span>9,52 €</span><span>10,00 €</span><span>5% VAT</span></p>", None),
        ('<p class="product-price">1 299:-</p>', "1299.00"),
        ('<p class="cena-stara">59,00 zł</p><p class="cena">1 049,90 zł</p>', "1049.90"),
        ('<p>定価 <b class="price">2,000円</b></p><p><b class="price">1,980円</b></p>', "1980.00"),
    ],
)
def test_the_amount_that_counts(inner, price):
    assert prices(buy_box(inner)) == {URL: price}


@pytest.mark.parametrize(("host", "currency"), [("shop.se", "SEK"), ("shop.dk", "DKK"), ("shop.jp", None)])
def test_a_shared_sign_is_of_the_sites_country(host, currency):
    [row] = read('<h1>Mugg</h1><b class="pris">149 kr</b><button>Köp</button>', url=f"https://{host}/mugg")
    assert (row["price_cents"], row.get("currency")) == (149, currency)


def test_a_form_of_its_own_tells_a_product_with_no_price_from_a_list():
    url = "https://shop.example/p/123456"
    others = '<h1>Blue mug</h1><i data-id="123456"></i>' + '<form action="/cart/add"></form>' * 4
    assert prices(others, '<form id="addToCart"></form>', url=url) == {url: None}
    assert prices(others, url=url) == {}


@pytest.mark.parametrize(
    ("tags", "price"),
    [
        ('<span class="normalprice">$12.00</span> <span class="productSpecialPrice">$9.00</span>', 9),
        ('<b class="normalprice">$12.00</b><b class="special-price">$9.00</b><b class="sale-price">Sale: $8.00</b>', 8),
    ],
)
def test_a_list_price_that_only_its_name_marks(tags, price):
    [row] = read(buy_box(tags))
    assert (row["price_cents"], row["list_price_cents"]) == (price, 12)


@pytest.mark.parametrize("count", [1, 3])
def test_customers_reviews_make_no_article(count):
    review = '<div itemscope itemtype="https://schema.org/Review"><p itemprop="reviewBody">Holds tea.</p></div>'
    assert prices(buy_box('<p class="price">$9.00</p>'), review * count) == {URL: "9.00"}


@pytest.mark.parametrize(
    "old",
    ['<p class="product-discount"><b class="regular-price">$12.00</b></p>', '<p class="list-price-price">$12.00</p>'],
)
def test_a_list_price_beside_markup_that_lacks_it(old):
    markup = json_ld({"@type": "Product", "name": "Blue mug", "offers": {"price": "9.50", "priceCurrency": "USD"}})
    [row] = read(markup, buy_box(f'{old}<p class="price">$9.50</p>'))
    assert row["list_price_cents"] == 12


def test_a_link_beside_a_second_price_does_not_settle_which_it_is():
    [row] = read_products(page_of(buy_box('<p>£40.00</p><div><p>£30.00</p><a href="/sale">Winter sale</a></div>')))
    assert row["price_cents"].problem == "the page shows more than one price"
