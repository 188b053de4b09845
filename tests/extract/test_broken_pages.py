import pytest

from scrapeledger.archive.model import Role, Route
from scrapeledger.extract.verdicts import CrawlInfo
from scrapeledger.page.page import Page

from support.folders import write

API = 'items = { json = "rows" }\n[extract.fields]\nsource_id = { json = "id" }\n'
FEED = 'items = { json = "@" }\n[extract.fields]\nsource_id = { json = "id" }\nprice = { json = "price" }\n'
BY_URL = "[extract.fields]\nsource_id = { url = true, regex = '/p/(\\w+)' }\n"
PAGE = BY_URL + 'text = { css = "h1" }\nprice = { css = "i" }\nflag = { css = "button", exists = true }\n'
CARDS = 'items = { css = "p" }\n[extract.fields]\nsource_id = { css = "b" }\nprice = { css = "i" }\n'
ITEM_PAGE = {"role": Role.ITEM, "gave_links": False}
LIST_PAGE = {"role": Role.LIST, "gave_links": True}


def outcomes(reading):
    return [row.outcome for row in reading.rows]


@pytest.mark.parametrize("rows", [[], [{"id": "A"}]])
@pytest.mark.parametrize("role", [Role.LIST, Role.LINKS])
@pytest.mark.parametrize(
    "error",
    [
        {"errors": [{"message": "Timed out"}]},
        {"error": "Timed\n\x1b out"},
        {"error": {"code": 503, "message": "Timed out"}},
        {"error": True, "msg": "Timed out"},
        {"Success": False, "Message": "Timed out"},
        {"status": "error", "message": "Timed out"},
        {"meta": {"errorMessage": "Timed out"}},
    ],
)
def test_a_declared_error_fails_the_page_in_its_own_words(read, error, role, rows):
    reading = read(API, {"rows": rows} | error, role=role, gave_links=True)
    assert "item" not in outcomes(reading)
    assert " ".join(reading.failure.split()) == 'the answer declares an error: "Timed out"'


@pytest.mark.parametrize(
    "error", [[], {}, None, False, 0, "", "0", "none", {"code": 0, "message": "Done"}, {"code": 200}, {"name": []}]
)
def test_an_error_that_says_all_is_well(read, error):
    assert outcomes(read(API, {"rows": [{"id": "A", "error": "E4"}], "error": error}, **LIST_PAGE)) == ["item"]


def test_an_error_that_is_the_items_own_or_that_a_rule_explains(read):
    rules = BY_URL + 'text = { json = "error" }\ncount = { json = "runs" }\n'
    assert outcomes(read(rules, {"error": "Disk full", "runs": 3}, **ITEM_PAGE)) == ["item"]
    assert outcomes(read(rules, {"error": "Slow down"}, **ITEM_PAGE)) == ["failed"]
    assert outcomes(read('gone = { json = "error" }\n' + rules, {"error": "Unknown"}, **ITEM_PAGE)) == ["gone"]
    assert read('empty = { json = "error" }\n' + API, {"error": "No more"}, **LIST_PAGE).failure is None


@pytest.mark.parametrize(
    "body",
    [
        "<h1>Access denied</h1>",
        "<title>Just a moment...</title><h1>shop.example</h1>",
        "<H1>Oops! 404 – Page <b>not</b> found</H1>",
        "<h1>We&rsquo;re down for maintenance</h1>",
        "<title>Sign in | Shop</title><h1>Shop</h1>",
        "<h1>Before you continue to Shop</h1>",
        "<h1>Accès refusé</h1>",
        "<title>Page not found | Shop</title><h1>Page not found</h1><h2>Try this</h2><i>$3</i>",
        "<title>Shop</title><h1>Sorry, we could not find that page</h1><i>$3</i>",
        "<h1>Страница не найдена</h1>",
        "<h1>ページが見つかりません</h1>",
        "<h1>shop.example</h1><script>window._cf_chl_opt = {}</script>",
    ],
)
def test_a_block_page_fails_with_no_rule(read, workspace, body):
    write(workspace, "sources/x.py", "def extract(page):\n yield {'source_id': 'A', 'text': page.css('h1')[0].text()}")
    for table in (PAGE, 'python = "x.py"'):
        reading = read(table, body, **ITEM_PAGE)
        assert outcomes(reading) == ["failed"]
        assert "block, consent or error page" in reading.failure
    failure = read(CARDS, body, role=Role.LIST, gave_links=False).failure
    assert "block, consent or error page" in failure
    assert "`empty`" not in failure


@pytest.mark.parametrize(
    "body",
    [
        "<title>Access Denied | Books</title><h1>Access Denied</h1><i>$9</i>",
        '<h1>Access Denied</h1><div itemtype="https://schema.org/Book">Sold out</div>',
        "<title>Access Denied - A Thriller</title><h1>Access Denied - A Thriller</h1>",
        "<h1>Kettle</h1><h1>We value your privacy</h1><h2>Sign in</h2>",
        '<h1>Kettle</h1><script src="/cdn-cgi/challenge-platform/scripts/jsd/main.js"></script><a class="g-recaptcha">',
        "<h1>404</h1><i>$9</i>",
        '<div itemtype="https://schema.org/Book"><h1 itemprop="name">Page Not Found</h1><i>$9</i></div>',
        "<h1>Kettle</h1><i>$9</i><template><h1>Page not found</h1></template>",
        "<h1>Maintenance kit</h1><svg><title>Error</title></svg>",
        "<!-- <title>Maintenance mode</title> --><title>Kettle</title><h1>Kettle</h1>",
    ],
)
def test_a_real_page_is_an_item_whatever_it_is_called(read, body):
    assert outcomes(read(PAGE, body, **ITEM_PAGE)) == ["item"]


@pytest.mark.parametrize("hiding", ["<script>show('{}')</script>", "<!-- {} -->", "<template>{}</template>"])
def test_a_heading_that_is_not_shown_fails_no_page(read, workspace, hiding):
    body = "<title>Shop</title><h2>Kettle</h2>" + hiding.format("<h1>Something went wrong</h1>")
    write(workspace, "sources/x.py", "def extract(page):\n yield {'source_id': 'A', 'text': 'Kettle'}")
    for table in (PAGE.replace("h1", "h2"), 'python = "x.py"'):
        assert outcomes(read(table, body, **ITEM_PAGE)) == ["item"]


def test_the_suggestions_on_an_error_page_are_not_the_list(read):
    cards = "<p><b>A</b><i>$1</i><p><b>B</b><i>$2</i>"
    assert read(CARDS, "<title>Page not found</title><h1>Page not found</h1>" + cards, **LIST_PAGE).failure
    assert outcomes(read(CARDS, "<title>Pans</title><h1>Sign in</h1>" + cards, **LIST_PAGE)) == ["item", "item"]


def test_a_page_asked_from_memory_may_be_missing_but_not_blocked(extractor):
    judge = extractor(PAGE).judge
    for body, expected in {b"<h1>Page not found</h1>": [], b"<h1>Just a moment</h1>": ["failed"]}.items():
        page = Page("https://shop.example/p/A", 200, [], body)
        assert outcomes(judge.read(page, CrawlInfo(Role.ITEM, route=Route(recheck=True)))) == expected


def test_a_failed_page_is_quoted(read):
    down = read(CARDS, "<title>Back at noon</title>", status=503, **LIST_PAGE)
    assert down.failure == down.rows[0].reason == 'status 503 (the page says "Back at noon")'
    refused = read(API, {"message": "Quota used up"}, role=Role.LIST, gave_links=False)
    assert refused.failure == '`items` matched nothing (the page says "Quota used up")'


@pytest.mark.parametrize(
    ("rows", "expected", "fails"),
    [
        ("A,10.00,x\nB,12", ["item", "failed"], True),
        ("A,10.00,x\nB,12.00", ["item", "failed"], True),
        ("A,10.00,x\nB", ["item", "failed"], True),
        ("A,10.00,x\nB,12\nC,5.00,y\n", ["item", "failed", "item"], False),
        ("A,10.00,\nB,12.00\n", ["item", "failed"], True),
        ("A,10.00\nB,12.00,x\nC,5.00\n", ["item"] * 3, False),
        ("A,10.00\nB,12.00,x\nC,5.00", ["item"] * 3, False),
        ("A,10.00\nB,12.00\nC,5", ["item", "item", "failed"], True),
        ("A,10.00,x\nFatal error: out of memory\n", ["item", "failed"], True),
        ("A,10.00,x\nPrices include tax", ["item"], False),
    ],
)
def test_a_short_row_was_cut_unless_the_feed_is_written_so(read, rows, expected, fails):
    reading = read(FEED, "id,price,note\n" + rows, content_type="text/csv", role=Role.LIST, gave_links=False)
    assert (outcomes(reading), reading.failure is not None) == (expected, fails)


def test_prose_that_a_python_extractor_reads_is_no_cut_feed(read, workspace):
    write(workspace, "sources/x.py", "def extract(page):\n yield {'source_id': 'A', 'text': page.text}")
    body = "Rain, wind, hail\nSun, cloud, fog\nSnow, ice"
    assert outcomes(read('python = "x.py"', body, content_type="text/plain", **ITEM_PAGE)) == ["item"]
    assert outcomes(read('python = "x.py"', body, content_type="text/csv", **ITEM_PAGE)) == ["failed"]
