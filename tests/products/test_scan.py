import random

import pytest
from selectolax.lexbor import LexborHTMLParser

from scrapeledger.products.reader import read_products
from scrapeledger.products.scan import scan, values_in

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


@pytest.mark.parametrize(
    ("script", "values"),
    [
        ('{"price": 19.90, "rating": NaN}', [{"price": "19.90", "rating": None}]),
        ('/*<![CDATA[*/ {"url": "https://a.example"} /*]]>*/', [{"url": "https://a.example"}]),
        ('<!-- {"a": "x", // note\n "b": ["y",],} -->', [{"a": "x", "b": ["y"]}]),
        ('{"a": "x"};\n{"b": "y"}}', [{"a": "x"}, {"b": "y"}]),
        ('{"name": "24" desk, "oak", wide", "price": }', [{"name": '24" desk, "oak", wide', "price": None}]),
        ('{"name": "Cook\\\'s\n10\\%"}', [{"name": "Cook's\n10\\%"}]),
        ("{&quot;a&quot;: &quot;x&quot;}", [{"a": "x"}]),
        ('{"price": 19', []),
    ],
)
def test_what_templates_get_wrong(script, values):
    assert values_in(script) == values


@pytest.mark.parametrize("piece", ["[", '"', '" ', "/*", ", ", '{"a":', "\\"])
def test_long_runs_of_one_token(piece):
    assert values_in("{" + piece * 100_000) == []


@pytest.mark.parametrize(
    ("script", "values"),
    [
        ('\ufeff{"a":\xa0"b"}', [{"a": "b"}]),
        ('{"a": "b"\n"c": 1\n"d": 2}', [{"a": "b", "c": "1", "d": "2"}]),
        ('{"price": 9,50, "sizes": [9,50]}', [{"price": "9,50", "sizes": ["9", "50"]}]),
        ('{"a": 1}{"b": 2,}', [{"a": "1"}, {"b": "2"}]),
    ],
)
def test_stray_characters_and_lost_commas(script, values):
    assert values_in(script) == values
