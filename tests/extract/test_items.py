import pytest

FIELDS = '\n[extract.fields]\nsource_id = { json = "id" }\nprice = { json = "price" }\n'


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
        "ID,Price\nA,19.99\n",
        "id,price\nA,1.999E+01\n",
    ],
)
def test_a_csv_feed_as_a_spreadsheet_saves_it(read, feed):
    found = read('items = { json = "@" }' + FIELDS, feed, content_type="text/csv")
    assert values(found) == [{"source_id": "A", "price": 1999}]


def test_total_is_a_key_like_any_other_in_json(read):
    assert values(read('items = { json = "@" }' + FIELDS, [{"id": "Total"}])) == [{"source_id": "Total"}]


def test_a_csv_feed_that_gives_nothing_shows_its_header(read):
    found = read('items = { json = "@" }' + FIELDS, "Date,May\ncode,cost\nA,1\n", content_type="text/csv")
    assert "header was read as ['Date', 'May']" in found.failure
