import pytest

from support.products import URL, json_ld, offer, prices, product, read

PRICE = '<b itemprop="price">€9.00</b>'
CARD = """
<div itemscope itemtype="https://schema.org/Product"><a href="/p/bowl"><b itemprop="name">Bowl</b></a>
  <meta itemprop="sku" content="B"><p itemprop="offers" itemscope><b itemprop="price">€2.00</b></p></div>"""
RDFA = """
<div typeof="schema:Product"><h1 property="schema:name">Blue mug</h1><i property="schema:sku" content="A"></i>
  <div rel="schema:aggregateRating"><p typeof="schema:AggregateRating"><b property="schema:ratingValue">4</b></p></div>
  <div property="schema:offers" typeof="schema:Offer"><b property="schema:price" content="9.00">Nine</b></div></div>"""


def item(inner, attributes=""):
    named = '<h1 itemprop="name">Blue mug</h1><p itemprop="sku">Item no.: A</p>'
    return f'<div itemscope itemtype="https://schema.org/Product" {attributes}>{named}{inner}</div>'


def offered(inner, attributes=""):
    return f'<div itemprop="offers" itemscope {attributes}>{inner}</div>'


@pytest.mark.parametrize(
    "body",
    [
        item("", 'itemref="buy"') + offered(PRICE, 'id="buy"'),
        item(offered("", 'itemref="buy"')) + f'<p id="buy">{PRICE}</p>',
        item(offered('<input type="hidden" itemprop="price" value="9">')),
        item(offered('<p itemprop="price" content="€12.00 €9.00"><s>€12.00</s> €9.00</p>')),
        item(offered(PRICE) + '<div class="related">' + offered('<b itemprop="price">€2.00</b>') + "</div>"),
        item(offered(PRICE)) + CARD,
        '<div itemscope itemtype="https://schema.org/WebPage">' + item(offered(PRICE), 'itemprop="about"') + "</div>",
    ],
)
def test_forms_of_one_product(body):
    assert prices(body) == {"A": "9.00"}


def test_a_card_lends_nothing_to_the_pages_product():
    assert prices("<h1>Blue mug</h1>", json_ld(product(None, offer(9))), CARD) == {URL: "9.00"}


def test_rdfa():
    [row] = read(RDFA)
    assert (row["source_id"], row["price_cents"], row["rating"]) == ("A", 9, 4)
