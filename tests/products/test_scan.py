import random

from selectolax.lexbor import LexborHTMLParser

from scrapeledger.products.reader import read_products
from scrapeledger.products.scan import scan

from support.products import json_ld, offer, page_of, product

PIECES = [
    '<script type="application/ld+json">{"a": "<b>"}</script>',
    "<SCRIPT data-x='>' TYPE=application/LD+JSON>[1]</SCRIPT >",
    '<script type="application/ld&#x2B;json; charset=utf-8">[2]</script>',
    '<script data-type="application/ld+json">[3]</script>',
    """<script>write('<script type="application/ld+json">[4]<\\/script> <!-' + '-')</script>""",
    '<!-- <script type="application/ld+json">[5]</script> -->',
    '<textarea><script type="application/ld+json">[6]</script></textarea>',
    '<template><script type="application/ld+json">[7]</script></template>',
    '<meta content="a > b" property="og:title">',
    "<meta property=og:title content=plain>",
    '<style>/* <meta property="og:title" content="no"> */</style>',
    "<scripture>1 < 2</scripture>",
    "<!-->",
]


def test_the_scan_finds_what_a_dom_would():
    chance = random.Random(1)
    for _ in range(500):
        text = "".join(chance.choices(PIECES, k=6))
        found, tree = scan(text), LexborHTMLParser(text)
        assert found.json_ld == [script.text() for script in tree.css('script[type*="ld+json" i]')]
        title = tree.css_first('meta[property="og:title"]')
        assert found.meta.get("og:title") == (title and title.attributes["content"])


def test_json_ld_settles_a_page_without_a_dom():
    page = page_of(json_ld(product("A", offer(9))), '<p itemscope itemtype="https://schema.org/Product"></p>')
    assert read_products(page)[0]["price_cents"].value == 9
    assert "html" not in vars(page)
