import pytest

from scrapeledger.errors import UsageError

KEY = '[extract.fields]\nsource_id = { value = "A" }\n'
PRICE = "<b>$19<sup>99</sup></b>"
LIST = "<h1>All</h1><h2>Pans</h2><ul><li id=A><i>1</i><i>2</i></ul><h2>Pots</h2><ul><li id=B><i>3</i></ul>"
JSON_LD = '<script type="application/ld+json">{"p": "1.250"}</script>'


@pytest.mark.parametrize(
    ("rule", "body", "expected"),
    [
        ('price = { xpath = "//b" }', PRICE, 1999),
        ('price = { xpath = "//b/text()" }', PRICE, 1999),
        ('price = { css = "b::text" }', PRICE, 1999),
        ('price = { xpath = "normalize-space(//b)" }', PRICE, 1999),
        ('price = { css = "b::text" }', "<b>$19.50<sup>12</sup></b>", 1950),
        ('price = { xpath = "//b * 3" }', "<b>1.1</b>", 330),
        ('score = { xpath = "//meta/@content" }', '<meta content="1.250">', 1.25),
        ('score = { xpath = "//script/text()", json = "p" }', JSON_LD, 1.25),
        ('text = { xpath = "//b", attr = "id" }', "<b></b><b id=7>", "7"),
        ('text = { xpath = "//comment()", regex = "sku (.+)" }', "<b><!-- sku X1 --></b>", "X1"),
        ('count = { xpath = "count(//i)" }', LIST, 3),
        ('count = { xpath = "number(//u)" }', LIST, None),
        ('flag = { xpath = "not(//i)" }', LIST, False),
        ('flag = { xpath = "count(//u)", exists = true }', LIST, False),
        ('flag = { xpath = "//b/@hidden", exists = true }', "<b hidden>", True),
        ('data = { xpath = "//i/text()", all = true }', LIST, '["1","2","3"]'),
    ],
)
def test_a_field_by_xpath(read, rule, body, expected):
    (row,) = read(f'{KEY}when = {{ css = "time" }}\n{rule}', body + "<time>2026-01-01</time>").rows
    assert (row.values.get(rule.split()[0]), row.errors) == (expected, {})


@pytest.mark.parametrize("items", ['css = "li", each = { xpath = "i" }', 'xpath = "//li", each = { css = "i" }'])
def test_css_and_xpath_mix(read, items):
    table = f"""items = {{ {items} }}
        [extract.fields]
        source_id = {{ from = "parent", css = "[id=a i]::attr(id), li:has(i)::attr(id)" }}
        count = {{ xpath = "." }}
        text = {{ xpath = "ancestor::ul/preceding-sibling::h2[1]" }}
        data = {{ from = "page", xpath = "//h1" }}"""
    rows = [[row.values[name] for name in ("source_id", "count", "text", "data")] for row in read(table, LIST).rows]
    assert rows == [["A", 1, "Pans", '"All"'], ["A", 2, "Pans", '"All"'], ["B", 3, "Pots", '"All"']]


def test_a_count_of_nothing_is_no_content(read):
    (row,) = read(KEY + 'count = { xpath = "count(//u)" }', LIST).rows
    assert row.outcome == "failed"


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ('items = { css = "li" }\n' + KEY + 'text = { xpath = "string(//i)" }', r"fields.text.xpath: `//` .* `\.//`"),
        (KEY + 'text = { xpath = "//i[" }', r"shop.toml: extract.fields.text.xpath: '//i\['"),
        (KEY + 'text = { xpath = "//i", css = "i" }', "either `css` or `xpath`"),
        ('card = { css = "i" }\n' + KEY + 'text = { from = "card", xpath = "./../b" }', "looks outside the card"),
        (KEY + 'text = { css = "//i" }', "goes under `xpath`"),
        ('timezone = "berlin"\n' + KEY, "extract.timezone: .*Did you mean 'Europe/Berlin'"),
    ],
)
def test_mistakes_are_named(extractor, table, message):
    with pytest.raises(UsageError, match=message):
        extractor(table)
