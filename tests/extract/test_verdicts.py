import pytest

from scrapeledger.archive.model import Role, Route
from scrapeledger.extract.verdicts import CrawlInfo
from scrapeledger.page.page import Page

from support.folders import write

VERDICTS = 'gone = { css = ".gone" }\nempty = { css = ".none" }\nblocked = [{ json = "wall" }, { css = "#wall" }]\n'
FIELDS = '[extract.fields]\nsource_id = { css = "b" }\nprice = { css = "i" }\n'
CARDS = VERDICTS + 'items = { css = "p" }\nrequired = ["price"]\n' + FIELDS
API = 'items = { json = "rows" }\n[extract.fields]\nsource_id = { json = "id" }\n'
CARD = "<p><b>A</b><i>$1</i></p>"


def verdict(reading):
    return [row.outcome for row in reading.rows], reading.failure is not None


@pytest.mark.parametrize(
    ("body", "status", "outcomes", "fails"),
    [
        (CARD, 200, ["item"], False),
        (CARD, 404, ["gone"], False),
        (CARD, 410, ["gone"], False),
        (CARD, 206, ["failed"], True),
        (CARD, 302, ["failed"], True),
        (CARD + '<a class="gone">', 200, ["gone"], False),
        ('<a class="gone">', 503, ["failed"], True),
        ('<a id="wall">', 404, ["failed"], True),
        ('{"wall": true}', 404, ["failed"], True),
        ('{"wall": false}', 404, ["gone"], False),
        ("One moment", 200, ["failed"], True),
        ("<div>" * 6000 + CARD, 200, ["failed"], True),
    ],
    ids=lambda value: str(value)[:30],
)
def test_an_item_page(read, body, status, outcomes, fails):
    assert verdict(read(VERDICTS + FIELDS, body, status=status)) == (outcomes, fails)


@pytest.mark.parametrize(
    ("table", "body", "options", "outcomes", "fails"),
    [
        (CARDS, CARD, {"status": 404}, ["failed"], True),
        (CARDS, '<a class="gone">', {}, ["failed"], True),
        (CARDS, "One moment", {}, ["failed"], True),
        (CARDS, "Departments", {"gave_links": True}, [], False),
        (CARDS, '<a class="none">', {}, [], False),
        (CARDS, CARD + '<a class="none" hidden>', {}, ["item"], False),
        (CARDS, CARD + "<p><b>B</b>", {}, ["item", "failed"], False),
        (CARDS, "<p><b>B</b>", {"gave_links": True}, ["failed"], False),
        (CARDS, "<p><i>$1</i>", {"gave_links": True}, ["failed"], True),
        (CARDS, "<rss><p><b>A</b><i>$1</i></p>", {"gave_links": True}, ["failed"], True),
        (API, {"rows": []}, {}, [], False),
        (API, {"errors": []}, {}, ["failed"], True),
        (API, '{"rows": [{"id": 1}, ', {}, ["failed"], True),
        (API.replace('"rows"', '"rows[].node"'), {"rows": []}, {}, [], False),
        (API.replace('"rows"', '"rows[].node"'), {"rows": [{"renamed": {"id": 1}}]}, {}, ["failed"], True),
        (API.replace('"rows"', '"rows[?on]"'), {"rows": [{"on": False}]}, {}, [], False),
        (API.replace('"rows"', '"@"'), "Sorry, try later", {"content_type": "text/plain"}, ["failed"], True),
        (CARDS, CARD, {"role": Role.LINKS, "gave_links": True}, [], False),
        (CARDS, CARD, {"role": Role.LINKS}, [], True),
        (CARDS, '<a id="wall">', {"role": Role.LINKS, "gave_links": True}, [], True),
        (CARDS, {"error": "busy", "details": []}, {"role": Role.LINKS}, [], True),
        (API.replace('"rows"', '"d.rows[*].node"'), {"d": {"rows": [{"renamed": 1}]}}, {}, ["failed"], True),
        (API.replace('"rows"', '"rows[?on].node"'), {"rows": [{"on": True}]}, {}, ["failed"], True),
        (CARDS, {"tags": [], "rows": [{"renamed": "/p/A"}]}, {"role": Role.LINKS}, [], True),
        (CARDS, "", {"role": Role.SITEMAP, "status": 404}, [], True),
    ],
)
def test_a_list_page(read, table, body, options, outcomes, fails):
    assert verdict(read(table, body, **options)) == (outcomes, fails)


def test_a_list_with_no_item_is_quoted_by_its_title_and_heading(read):
    failure = read(CARDS, "<title>Pots</title><h1>We open at noon</h1>").failure
    assert failure == '`items` matched nothing (the page says "Pots: We open at noon")'


def test_the_end_of_a_count_is_no_failure(extractor):
    page = Page("https://shop.example/?page=9", 404, [], b"")
    assert verdict(extractor(CARDS).judge.read(page, CrawlInfo(Role.LIST, ends_count=True))) == ([], False)


def test_a_row_in_which_nothing_matched_fails_and_keeps_its_key(read):
    table = '[extract.fields]\nsource_id = { url = true }\ntext = { value = "x" }\nflag = { css = "b", exists = true }'
    (row,) = read(table, "Are you a person?").rows
    assert (row.outcome, row.reason) == ("failed", 'no rule matched the content (the page says "Are you a person?")')
    assert row.values["source_id"] == "https://shop.example/p/A"


@pytest.mark.parametrize(
    ("currency", "reason"),
    [("€", None), ("", None), ("SEK", "currency is SEK, not EUR"), ("kr", "currency is unreadable, not EUR")],
)
def test_a_row_from_the_wrong_market_fails(read, currency, reason):
    table = 'expect = { currency = "eur" }\n' + FIELDS + 'currency = { css = "u" }'
    assert read(table, f"<b>A</b><u>{currency}</u>").rows[0].reason == reason


@pytest.mark.parametrize(
    ("body", "expected"), [(CARD, ["A"]), ("<p><b>No price</b>", ["No price"]), ("<p>Advert</p>", []), ("", [])]
)
def test_item_keys(extractor, body, expected):
    assert extractor(CARDS).judge.item_keys(Page("https://shop.example/", 200, [], body.encode())) == expected


@pytest.mark.parametrize(
    ("body", "fails"), [({"rows": [], "page": 3}, False), ({"error": "busy", "details": []}, True)]
)
def test_only_the_list_that_a_python_extractor_reads_can_be_empty(workspace, read, body, fails):
    code = "def extract(page):\n    return [{'source_id': row['id']} for row in page.json().get('rows', [])]"
    write(workspace, "sources/shop.py", code)
    assert verdict(read('python = "shop.py"', body, role=Role.LIST))[1] is fails


@pytest.mark.parametrize("head", ["", '<?xml version="1.0"?>'])
def test_an_empty_sitemap_fails_unless_empty_matches(read, head):
    body = head + '<urlset xmlns="http://www.sitemaps.org/schemas/sitemap/0.9">\n</urlset>'
    assert "fetch.deny" in read(FIELDS, body, role=Role.SITEMAP).failure
    assert read('empty = { css = "urlset" }\n' + FIELDS, body, role=Role.SITEMAP).failure is None


def test_accents_have_one_spelling(read):
    table = API + 'text = { json = "name" }\ndata = { json = "tags" }'
    (row,) = read(table, {"rows": [{"id": "A", "name": "Poe\u0302le", "tags": ["e\u0301", "\n\u0303"]}]}).rows
    assert (row.values["text"], row.values["data"]) == ("Po\u00eale", '["\u00e9","\\n\u0303"]')


@pytest.mark.parametrize(
    ("route", "role", "body", "status", "outcomes", "fails"),
    [
        (Route(recheck=True), Role.ITEM, CARD, 200, [], False),
        (Route(recheck=True), Role.ITEM, CARD, 403, [], False),
        (Route(recheck=True), Role.ITEM, CARD, 410, ["gone"], False),
        (Route(recheck=True), Role.ITEM, CARD, 429, ["failed"], True),
        (Route(recheck=True), Role.ITEM, '<a id="wall">', 200, ["failed"], True),
        (Route(recheck=True, moved=True), Role.ITEM, CARD, 200, ["moved"], False),
        (Route(recheck=True, moved=True), Role.ITEM, CARD, 404, ["gone"], False),
        (Route(recheck=True), Role.LIST, CARD, 200, [], False),
        (Route(recheck=True), Role.LIST, "", 404, [], False),
        (Route(recheck=True), Role.LIST, "", 503, ["failed"], True),
        (Route(recheck=True), Role.LINKS, "Welcome", 200, [], False),
        (Route(moved=True), Role.ITEM, CARD, 200, ["item", "moved"], False),
    ],
)
def test_a_page_asked_from_memory_or_moved(extractor, route, role, body, status, outcomes, fails):
    page = Page("https://shop.example/p/A", status, [("Content-Type", "text/html")], body.encode())
    reading = extractor(VERDICTS + FIELDS).judge.read(page, CrawlInfo(role, route=route))
    assert verdict(reading) == (outcomes, fails)
