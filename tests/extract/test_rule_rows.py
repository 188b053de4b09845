import json
from decimal import Decimal

import pytest

from support.folders import workbook

KEY = '[extract.fields]\nsource_id = { value = "A" }\n'
FIELDS = '\n[extract.fields]\nsource_id = { json = "id" }\nprice = { json = "price" }\n'
UNREADABLE = object()


def reading(row, name):
    return UNREADABLE if name in row.errors else row.values.get(name)


@pytest.mark.parametrize(
    ("rule", "body", "expected"),
    [
        ('text = { css = "b" }', "<b></b><b> two\n words </b><b>later</b>", "two words"),
        ('text = { css = "b", attr = "data-Id" }', '<b></b><b data-id=" 7 ">', "7"),
        ('text = { css = "b", regex = "SKU (\\\\w+)|#(\\\\w+)" }', "<b>none</b><b>#X1</b>", "X1"),
        ('text = { url = true, regex = "[A-Z]$" }', "", "A"),
        ('text = { css = "b" }', "<i>other</i>", None),
        ('text = { json = "n", unescape = true }', {"n": "10&#215;20 &amp; more"}, "10×20 & more"),
        ('price = { json = "p", during = { json = "d" } }', {"p": 2, "d": "2020-01-01/2999-01-01"}, 200),
        ('price = { json = "p", during = { json = "d" } }', {"p": 2, "d": "2020-01-01/2020-01-02"}, None),
        ('price = [{ json = "p", during = { json = "d" } }, { json = "p" }]', {"p": 2, "d": "soon"}, UNREADABLE),
        ('price = { css = "b" }', "<b>$19<sup>99</sup></b>", 1999),
        ("price = { css = 'b', regex = 'Now (.+)' }", "<b>Was $30, Now $19<sup>99</sup></b>", 1999),
        ("price = { css = 'b', regex = 'Now .([\\d.]+)' }", "<b>Was $30, Now $19<sup>99</sup></b>", 1999),
        ('price = { css = "b" }', "<b><s>$30</s> $19</b>", 1900),
        ('price = { css = "b" }', "<b><del>$30</del> It was $30. <ins>$19</ins> It is $19.</b>", 1900),
        ('price = { css = "b" }', "<b><s>$30</s> -$10</b>", UNREADABLE),
        ('price = { css = "b" }', "<b><s>$30</s> 2 for $50</b>", UNREADABLE),
        ('price = { css = "b" }', "<b><s>$30</s> Sold</b>", 3000),
        ("price = { css = 'b', regex = '\\d+' }", "<b><s>$30</s> $19</b>", 3000),
        ('price = { json = "p", scale = 0.01 }', {"p": 1999}, 1999),
        ('price = { json = "p[*].a" }', {"p": [{"a": 2}, {"a": 2}]}, 200),
        ('price = { json = "p[*].a" }', {"p": [{"a": 2}, {"a": 3}]}, UNREADABLE),
        ('price = { json = "p" }', "<p>Not JSON</p>", UNREADABLE),
        ('flag = { css = "b", exists = true }', "<b></b>", True),
        ('flag = { css = "b", attr = "hidden", exists = true }', "<b></b>", False),
        ('flag = { json = "a", exists = true }', {"a": False}, False),
        ('flag = { json = "a", exists = true }', {"a": 0}, True),
        ('flag = { css = "b", exists = true, map = { true = false, false = true } }', "<i></i>", True),
        ('flag = [{ css = "b", exists = true }, { css = "i", exists = true }]', "<i></i>", True),
        ('flag = { css = "b", map = { "In stock" = true } }', "<b>IN STOCK</b>", True),
        ('flag = { css = "b", map = { "In stock" = true } }', "<b>Soon</b>", UNREADABLE),
        ('text = { json = "a", map = { 1 = "one" } }', {"a": 1.0}, "one"),
        ('data = { css = "b, .x", all = true }', '<b class="x">1</b><b></b><b>2</b>', '["1","2"]'),
        ('data = { css = "b", regex = "[SML]", all = true }', "<b>S M</b><b>L</b>", '["S","M","L"]'),
        ('data = { json = "a" }', {"a": {"z": 1.50, "b": []}}, '{"b":[],"z":1.5}'),
        ('count = { css = "script", json = "n" }', '<script>{"n":,}</script><script>{"n": 3}</script>', 3),
        ('count = { css = "script", json = "n" }', '<script>go()</script><script>{"n":,}</script>', UNREADABLE),
        ('count = { css = "script", json = "n" }', "<script>go()</script>", None),
        ('count = { after = "var a =", json = "n" }', '<script>var a={"n": 3};</script>', 3),
        ('count = { css = "b", attr = "data-p", json = "n" }', '<b data-p="{&quot;n&quot;: 3}">', 3),
    ],
)
def test_a_rule(read, rule, body, expected):
    (row,) = read(KEY + rule, body).rows
    assert reading(row, rule.split()[0]) == expected


def test_the_first_usable_value_wins_and_names_its_branch(read):
    rules = 'price = [{ json = "p" }, { css = "s" }, { name = "rescue", css = "b" }, { css = "i" }]'
    (row,) = read(KEY + rules, "<s>$1 - $2</s><b>$3</b><i>$4</i>").rows
    assert (row.values["price"], row.branches["price"], row.raw, row.errors) == (300, "rescue", {"price": "$3"}, {})
    assert read(KEY + rules, "<i>$4</i>").rows[0].branches["price"] == "3"


@pytest.mark.parametrize(
    ("rule", "body", "expected"),
    [
        ('{ css = "b" }', "<b>1.250</b>", 1250),
        ('{ json = "a" }', '{"a": "1.250"}', 1250),
        ('{ json = "a" }', '{"a": 1.250}', Decimal("1.25")),
        ('{ css = "b", attr = "content" }', '<b content="1.250">', Decimal("1.25")),
        (
            """{ css = '[type="application/ld+json"]', json = "a" }""",
            '<script type="application/ld+json">{"a": "1.250"}</script>',
            Decimal("1.25"),
        ),
        (
            '{ css = "script", json = "a" }',
            '<script type="application/ld+json">{"a": "1.250"}</script>',
            Decimal("1.25"),
        ),
        ('{ json = "a", regex = ".+" }', '{"a": 1.250}', Decimal("1.25")),
    ],
)
def test_only_visible_text_follows_the_locale(read, rule, body, expected):
    assert read(f'locale = "de_DE"\n{KEY}score = {rule}', body).rows[0].values["score"] == expected


@pytest.mark.parametrize(
    ("currency", "expected"), [("jpy", 1500), ("ＪＰＹ", 1500), ("€", 150000), ("", 150000), ("kr", UNREADABLE)]
)
def test_money_follows_the_rows_currency(read, currency, expected):
    (row,) = read(KEY + 'price = { json = "p" }\ncurrency = { json = "c" }', {"p": 1500, "c": currency}).rows
    assert reading(row, "price") == expected


PRODUCT = """<script type="application/ld+json">
{"@type": "Product", "name": "Pan", "sku": "P1", "offers": {"@type": "Offer", "price": "1.250", "priceCurrency": "EUR"}}
</script>"""


@pytest.mark.parametrize(("currency", "expected"), [("EUR", 125), ("SEK", UNREADABLE)])
def test_a_product_rule_keeps_to_the_rows_currency(read, currency, expected):
    rules = (
        f'price = {{ product = "price_cents" }}\ncurrency = {{ value = "{currency}" }}\ntext = {{ product = "title" }}'
    )
    (row,) = read(f'locale = "de_DE"\n{KEY}{rules}', PRODUCT).rows
    assert (reading(row, "price"), row.values["text"]) == (expected, "Pan")


def test_with_no_rules_the_product_reader_fills_the_row(read):
    (row,) = read("", PRODUCT, schema="product").rows
    assert [row.values[name] for name in ("source_id", "price_cents", "currency")] == ["P1", 125, "EUR"]
    assert read("", "<p>An article</p>", schema="product").failure == "the page declares no product"


def values(reading):
    return [row.values for row in reading.rows]


def test_nested_json_items_read_outside_themselves(read):
    table = 'items = { json = "products", each = { json = "variants" } }' + FIELDS
    table += 'text = { from = "parent", json = "title" }\ncurrency = { from = "page", json = "unit" }'
    body = {"unit": "JPY", "products": [{"title": "Pan", "variants": [{"id": 1, "price": 5}, None]}, {"title": "Pot"}]}
    assert values(read(table, body)) == [{"source_id": "1", "price": 5, "text": "Pan", "currency": "JPY"}]


def test_nested_elements_are_not_their_own_parent(read):
    table = 'items = [{ css = ".old" }, { css = "body > div", each = { css = "div" } }]\n[extract.fields]\n'
    table += 'source_id = { css = "div", attr = "id" }\ntext = { from = "parent", css = "h2" }'
    found = read(table, '<div id="g"><h2>Pans</h2><div id="a"></div><div id="b"></div></div>')
    assert values(found) == [{"source_id": "a", "text": "Pans"}, {"source_id": "b", "text": "Pans"}]


def test_items_come_from_every_script(read):
    scripts = "".join(f'<script>add([{{"id": {number}, "price": 2}}])</script>' for number in (1, 2))
    found = read('items = { css = "script", after = "add(", json = "@" }' + FIELDS, scripts)
    assert values(found) == [{"source_id": "1", "price": 200}, {"source_id": "2", "price": 200}]


@pytest.mark.parametrize("content_type", ["application/xml", "text/html"])
def test_an_xml_feed_is_read_by_its_written_names(read, content_type):
    table = 'items = { css = "channel > item" }\n[extract.fields]\nsource_id = { css = "g:id" }\n'
    table += 'price = { css = "g|price" }\ntext = { css = "g:link" }\ncount = { css = "Stock", attr = "g:n" }'
    body = """<?xml version="1.0" encoding="UTF-8"?><rss xmlns="urn:a" xmlns:g="urn:g"><channel><item><price>9</price>
        <stock g:n="1"/><Stock g:n="2"/><g:id><![CDATA[<A>]]></g:id><g:price>2.50 USD</g:price>
        <g:link>é<!-- x --></g:link></item></channel></rss>"""
    found = read(table, body, content_type=content_type)
    assert values(found) == [{"source_id": "<A>", "price": 250, "text": "é", "count": 2}]


def test_a_csv_row_with_a_stray_delimiter_fails_alone(read):
    found = read('items = { json = "@" }' + FIELDS, "id,price\nA,2,50\nB,3\n", content_type="text/csv")
    assert [(row.outcome, row.values["source_id"]) for row in found.rows] == [("failed", "A"), ("item", "B")]


@pytest.mark.parametrize(
    "feed",
    [
        "id,price\nA,19.99\nTotal,19.99\n",
        "Price list\n\nid,price\nA,19.99\n",
        "Prices, May;\nAll in EUR;\nid;price\nA;19,99\n",
        "name,id,price\nTotal,A,19.99\nTotal,,19.99\n",
        "ID,Price\nA,19.99\n",
        "id,price\nA,1.999E+01\n",
    ],
)
def test_a_csv_feed_as_a_spreadsheet_saves_it(read, feed):
    found = read('items = { json = "@" }' + FIELDS, feed, content_type="text/csv")
    assert values(found) == [{"source_id": "A", "price": 1999}]


def test_a_number_in_a_workbook_follows_no_locale(read):
    feed = workbook(["id", "price"], [7, 1.25], ["B", "1.250"])
    found = read('locale = "de_DE"\nitems = { json = "@" }' + FIELDS, feed)
    assert values(found) == [{"source_id": "7", "price": 125}, {"source_id": "B", "price": 125000}]


@pytest.mark.parametrize(("setting", "key"), [("", "Èaj"), ('encoding = "windows-1250"\n', "Čaj")])
def test_a_feed_that_is_not_utf_8(read, setting, key):
    found = read(setting + 'items = { json = "@" }' + FIELDS, "id\nČaj".encode("cp1250"), content_type="text/csv")
    assert values(found) == [{"source_id": key}]
    assert ("Windows-1252" in (found.note or "")) == (not setting)


@pytest.mark.parametrize("body", [b"%PDF-1.7\nPan", b"\x89PNG\r\n\x1a\n\0Pan", b"\xff\xd8\xff\xe0\0\x10JFIF"])
def test_a_pdf_or_an_image_is_not_text(read, body):
    assert "PDF or an image" in read('fields.source_id = { css = "body" }', body).failure


def test_total_is_a_key_like_any_other_in_json(read):
    assert values(read('items = { json = "@" }' + FIELDS, [{"id": "Total"}])) == [{"source_id": "Total"}]


def test_a_csv_feed_that_gives_nothing_shows_its_header(read):
    found = read('items = { json = "@" }' + FIELDS, "Date,May\ncode,cost\nA,1\n", content_type="text/csv")
    assert "header was read as ['Date', 'May']" in found.failure


@pytest.mark.parametrize("items", ["rows", "tables[*].rows"])
def test_rows_that_are_lists_are_read_by_position(read, items):
    rules = f'items = {{ json = "{items}" }}\n[extract.fields]\nsource_id = {{ json = "[0]" }}\n'
    rows = [["A", ["a tag"], 2], ["B", None, 3]]
    page = read(rules + 'price = { json = "[2]" }', {"rows": rows, "tables": [{"rows": rows}]})
    assert [row.values["price"] for row in page.rows] == [200, 300]


def test_values_that_python_finds_equal_are_each_read_as_written(read):
    written = ["1", "1.00", "true", '"1"', '"1.00"', "1", "true"]
    feed = "".join(f'{{"id": "{number}", "a": {value}}}\n' for number, value in enumerate(written))
    rows = read('items = { json = "@" }' + FIELDS + 'flag = { json = "a" }\ncount = { json = "a" }', feed).rows
    assert [reading(row, "flag") for row in rows] == [True, UNREADABLE, True, True, UNREADABLE, True, True]
    assert [reading(row, "count") for row in rows] == [1, 1, UNREADABLE, 1, 1, 1, UNREADABLE]
    assert [row.raw.get("count") for row in rows] == [None, None, None, "1", "1.00", None, None]


def test_one_price_text_is_read_in_each_rows_own_currency(read):
    feed = "id,price,unit\nA,15,USD\nB,15,JPY\nC,15,kr\nD,15,KWD\nE,15,\n"
    rows = read('items = { json = "@" }' + FIELDS + 'currency = { json = "unit" }', feed, content_type="text/csv").rows
    assert [reading(row, "price") for row in rows] == [1500, 15, UNREADABLE, 15000, 1500]


def test_each_row_of_a_long_feed_keeps_its_own_branch_text_and_error(extractor, captures, extract):
    table = 'items = { json = "@" }\n[extract.fields]\nsource_id = { json = "id" }\ntext = { json = "names[-1]" }\n'
    table += 'price = [{ json = "sale" }, { name = "list", json = "offers[0].price" }]'
    items = [{"id": number, "offers": [{"price": number}]} for number in range(2500)]
    items[1200] |= {"sale": " $2 ", "names": ["Pot", "Poe\u0302le"]}
    items[2100] |= {"sale": "soon"}
    items[2200] = {"id": 2200, "sale": "soon"}
    items[2300] = {"advert": True}
    rows, _ = extract(extractor(table), captures({"a": json.dumps(items), "b": json.dumps(items[:1])}))

    def seen(at):
        row = rows[at]
        return row["price"], row["text"], row["branches"].get("price"), row["raw"], row["errors"]

    assert seen(1199) == (119900, None, "list", {}, {})
    assert seen(1200) == (200, "Poêle", "0", {"price": "$2"}, {})
    assert seen(2100) == (210000, None, "list", {}, {})
    assert seen(2200) == (None, None, None, {"price": "soon"}, {"price": '"soon": no price'})
    assert seen(2300) == (None, None, None, {}, {"_page": "no rule matched the content"})
    assert [(row["url"][-1], row["position"]) for row in rows[-2:]] == [("a", 2499), ("b", 0)]


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r", "\n\n"])
def test_json_lines_may_end_in_any_way(read, end):
    feed = f'{{"id": "A", "price": 1.5}}{end}{{"id": "B"}}{end}'
    assert values(read('items = { json = "@" }' + FIELDS, feed)) == [
        {"source_id": "A", "price": 150},
        {"source_id": "B"},
    ]


def test_a_feed_has_the_truths_and_day_numbers_of_a_spreadsheet(read):
    table = 'items = { json = "@" }' + FIELDS + 'flag = { json = "ok" }\nwhen = { json = "day" }'
    rows = read(table, "id,ok,day\nA,WAHR,46085\nB,f,\n", content_type="text/csv").rows
    assert [row.values["flag"] for row in rows] == [True, False]
    assert "a spreadsheet's day number" in rows[0].errors["when"]
