import json
import re
import tomllib

import pytest

from scrapeledger import Workspace
from scrapeledger.commands.init import site as preview
from scrapeledger.commands.init.new_source import init
from scrapeledger.commands.run import run
from scrapeledger.config.editing import toml_value
from scrapeledger.config.source import load_source
from scrapeledger.errors import Error
from scrapeledger.extract.extractor import load_extractor
from scrapeledger.fetch.browser import find_chromium
from scrapeledger.page.page import Page
from scrapeledger.workspace.reporting import Listener, Reporter

from support.command import select
from support.findings import warnings
from support.folders import write
from support.site import Answer


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr(preview, "PAUSE_SECONDS", 0)


def product(sku, price):
    offer = {"@type": "Offer", "price": price, "priceCurrency": "EUR"}
    data = {"@type": "Product", "sku": sku, "name": f"Thing {sku}", "offers": offer}
    return f'<html><script type="application/ld+json">{json.dumps(data)}</script><h1>Thing {sku}</h1></html>'


def listing(cards, more=""):
    menu = '<nav><ul class="menu"><li><a href="/a">About</a></li><li><a href="/b">Blog</a></li></ul></nav>'
    tiles = (
        f'<div class="col tile"><h3><a href="/p/{key}?pos=1">Thing {key}</a></h3>{inner}</div>' for key, inner in cards
    )
    return f"<html><body>{menu}<h1>All things</h1><main>{''.join(tiles)}</main>{more}</body></html>"


def sitemap(root, entry, urls):
    return f"<{root}>{''.join(f'<{entry}><loc>{url}</loc></{entry}>' for url in urls)}</{root}>"


def prices_after(workspace, url):
    """What a run of the written source gives, which must need no look."""
    path = init(workspace, "shop", url).path
    path.write_text(path.read_text().replace("delay = 1.0", "delay = 0"))
    run(workspace, [], reporter := Reporter())
    assert warnings(reporter) == []
    return dict(select(workspace, "SELECT source_id, price_cents FROM products"))


def test_a_product(workspace, site):
    site.routes["/p/A"] = product("A", "19.99")
    assert prices_after(workspace, site.url + "/p/A") == {"A": 1999}
    assert workspace.schema_file("product").is_file()
    assert "/captures/" in (workspace.root / ".gitignore").read_text()


@pytest.mark.parametrize("onward", ['<a rel="next" href="/two">2</a>', '<p><a href="/two">Next »</a></p>'])
def test_a_list_of_links(workspace, site, onward):
    site.routes = {f"/p/{key}?pos=1": product(key, 5) for key in "ABC"}
    site.routes |= {"/one": listing([("A", ""), ("B", "")], onward), "/two": listing([("C", "")])}
    assert prices_after(workspace, site.url + "/one") == dict.fromkeys("ABC", 500)


def test_cards_give_the_price_to_pay(workspace, site):
    sale = '<del><b class="price">9,00 €</b></del> <b class="price">7,50 €</b>'
    site.routes["/all"] = listing([("A", sale), ("B", '<b class="price">1.200,00 €</b>')])
    assert prices_after(workspace, site.url + "/all") == {f"{site.url}/p/A": 750, f"{site.url}/p/B": 120000}


@pytest.mark.parametrize(
    "inner",
    [
        '<b class="a">$9.00</b><b class="b">$7.00</b>',
        '<b class="shipping">$4.00</b>',
    ],
)
def test_a_doubtful_price_on_a_card_is_left_to_a_person(workspace, site, inner):
    site.routes["/all"] = listing([("A", inner), ("B", inner)])
    start = init(workspace, "shop", site.url + "/all")
    assert "price_cents" not in load_source(workspace, "shop").extract.fields
    assert "Fill in price_cents" in start.to_do[0]


@pytest.mark.parametrize("start", ["/index.xml", "/"])
def test_a_sitemap(workspace, site, start):
    site.routes = {
        "/": "<h1>Welcome</h1>",
        "/robots.txt": f"Sitemap: {site.url}/index.xml",
        "/index.xml": sitemap("sitemapindex", "sitemap", [f"{site.url}/pages.xml", f"{site.url}/products.xml"]),
        "/pages.xml": sitemap("urlset", "url", [f"{site.url}/"]),
        "/products.xml": sitemap("urlset", "url", [f"{site.url}/products/A"]),
        "/products/A": product("A", 3),
    }
    assert prices_after(workspace, site.url + start) == {"A": 300}


def test_a_shopify_style_api(workspace, site):
    def page(*ids):
        variants = [{"id": each, "title": "S", "price": "12.00", "compare_at_price": "0.00"} for each in ids]
        return Answer.json({"products": [{"id": 1, "handle": "x", "title": "Shirt", "variants": variants}][: len(ids)]})

    pages = {"": page(1, 2), "?page=1": page(1, 2), "?page=2": page(3), "?page=3": page()}
    site.routes = {f"/products.json{query}": answer for query, answer in pages.items()}
    assert prices_after(workspace, site.url + "/products.json") == dict.fromkeys("123", 1200)
    assert select(workspace, "SELECT DISTINCT title, list_price_cents FROM products") == [("Shirt", None)]


@pytest.mark.parametrize(
    ("more", "cents"),
    [
        ({"price": 2.5}, 250),
        ({"price": {"amount": "2.50", "currency": "USD"}}, 250),
        ({"priceCents": 250}, 250),
        ({"price": 250}, None),
        ({"price": 2.5, "sale_price": 2.2}, 220),
        ({"price": 2.5, "sale_price": 2.2, "on_sale": False}, None),
        ({"price_cents": 250, "currency": "JPY"}, None),
    ],
)
def test_any_list_of_objects(workspace, site, more, cents):
    site.routes["/api"] = Answer.json({"data": {'my "rows"\n': [{"id": "A"} | more]}, "next": "/api?after=A"})
    site.routes["/api?after=A"] = Answer.json({"data": {'my "rows"\n': [{"id": "B"} | more]}, "next": None})
    assert prices_after(workspace, site.url + "/api") == dict.fromkeys("AB", cents)


@pytest.mark.parametrize(
    ("kind", "body"),
    [
        ("text/csv", 'ID;Product name;Price\nA;Pan;"2,50"\n'),
        (
            "text/xml",
            '<rss xmlns:g="urn:g"><item><g:id>A</g:id><g:shipping><g:price>9.00 EUR</g:price></g:shipping>'
            "<g:price>2.50 EUR</g:price></item></rss>",
        ),
    ],
)
def test_a_feed(workspace, site, kind, body):
    site.routes["/feed"] = Answer(body, headers={"Content-Type": kind})
    assert prices_after(workspace, site.url + "/feed") == {"A": 250}


@pytest.mark.parametrize(("script", "is_rendered"), [("start()", False), ("app.innerHTML = cards", True)])
@pytest.mark.sweep
def test_a_browser_is_chosen_only_if_it_gives_more(workspace, site, script, is_rendered):
    try:
        find_chromium()
    except Error:
        pytest.skip("needs Chromium")
    cards = json.dumps(listing([(key, "<b>£5.00</b>") for key in "ABC"]))
    site.routes["/all"] = f'<html><body><div id="app"></div><script>cards = {cards}; {script}</script></body></html>'
    new = init(workspace, "shop", site.url + "/all")
    assert (load_source(workspace, "shop").fetch.render is not None, new.ok) == (is_rendered, is_rendered)
    assert len(new.rows) == 3 * is_rendered


def test_a_product_is_no_list_for_being_among_those_bought_together(workspace, site):
    notices = "".join(f"<h1 hidden>{text}</h1>" for text in ("Adding to cart", "Added to cart", "Not added"))
    together = listing([(key, "<b>5,00 €</b>") for key in "ABC"]).replace("<h1>All things</h1>", notices)
    site.routes["/p/A"] = product("A", "19.99").replace("</html>", f"<title>Thing A</title>{together}")
    assert prices_after(workspace, site.url + "/p/A") == {"A": 1999}


@pytest.mark.parametrize(
    "feed",
    [
        "<rss><channel><title>News</title><item><title>Open &amp; shut</title><link>{0}/a</link><guid>a</guid>"
        "<pubDate>Tue, 03 Mar 2026 06:00:00 GMT</pubDate></item></channel></rss>",
        '<feed xmlns="http://www.w3.org/2005/Atom"><entry><source><title>News</title></source><id>a</id>'
        '<title>Open &amp; shut</title><link rel="edit" href="{0}/e"/><link href="{0}/a"/>'
        "<updated>2026-03-04T06:00:00Z</updated><published>2026-03-03T06:00:00Z</published></entry></feed>",
    ],
    ids=["rss", "atom"],
)
def test_a_news_feed(workspace, site, feed):
    site.routes = {"/feed": Answer(feed.format(site.url), headers={"Content-Type": "text/xml"}), "/a": "<h1>News</h1>"}
    assert init(workspace, "news", site.url + "/feed").ok
    run(workspace, [], Reporter())
    rows = select(workspace, "SELECT source_id, title, item_url, published::DATE::VARCHAR FROM news")
    assert rows == [("a", "Open & shut", site.url + "/a", "2026-03-03")]


def test_cards_are_read_where_the_products_pages_share_one_key(workspace, site):
    site.routes = {f"/p/{key}?pos=1": product("N/A", n + 1) for n, key in enumerate("ABC")}
    site.routes["/all"] = listing([(key, f"<b>{n + 1},00 €</b>") for n, key in enumerate("ABC")])
    assert sorted(prices_after(workspace, site.url + "/all").values()) == [100, 200, 300]


def test_the_products_pages_are_read_where_the_cards_leave_the_price_open(workspace, site):
    page = '<h1>Thing {}</h1><p class="price">£7.00</p><button>Add to cart</button>'
    site.routes = {f"/p/{key}?pos=1": page.format(key) for key in "ABC"}
    site.routes["/all"] = listing([(key, "<b>£9.00</b><b>£7.00</b>") for key in "ABC"])
    assert list(prices_after(workspace, site.url + "/all").values()) == [700] * 3


@pytest.mark.parametrize(
    ("pages", "claim", "coverage", "ok"),
    [
        (2, "", "4 items", True),
        (2, "4 products", "the 4 items that the site claims", True),
        (2, "9 products", "4 of the 9 items that the site claims", False),
        (50, "", "8 items or more", True),
        (50, "1-2 of 100", "the 100 items that the site claims", True),
    ],
)
def test_coverage_is_told_from_a_bounded_sample(workspace, site, pages, claim, coverage, ok):
    for n in range(pages):
        onward = f'<a rel="next" href="/{n + 1}">More</a>' * (n + 1 < pages)
        site.routes[f"/{n}"] = listing([(f"{key}{n}", "<b>£5.00</b>") for key in "AB"], f"<p>{claim}</p>{onward}")
    heard = []
    listener = Listener()
    listener.progress = lambda label, done, total: heard.append((done, total))
    new = init(workspace, "shop", site.url + "/0", reporter=Reporter(listener))
    assert (new.coverage, new.ok) == (coverage, ok)
    assert heard[0] == (1, None) and heard[-1][0] == heard[-1][1] <= 5


def test_a_sitemap_of_mostly_other_pages_does_not_pass(workspace, site):
    site.routes = {f"/{key}": "<h1>Our story</h1>" for key in "abc"} | {"/pan": product("A", 3)}
    site.routes["/map.xml"] = sitemap("urlset", "url", [site.url + path for path in site.routes])
    (problem,) = init(workspace, "shop", site.url + "/map.xml").problems
    assert "3 of 4 pages gave no item" in problem and "fetch.deny" in problem


def test_a_page_with_no_heading_passes(workspace, site):
    site.routes["/p"] = product("A", 3).replace("<h1>Thing A</h1>", "<title>Shop</title>")
    assert init(workspace, "shop", site.url + "/p").ok


def test_a_title_that_is_not_the_pages_heading_does_not_pass(workspace, site):
    site.routes["/p"] = product("A", 3).replace('"Thing A"', '"Acme Stores"')
    assert "not the heading" in init(workspace, "shop", site.url + "/p").problems[0]


@pytest.mark.parametrize(("market", "cart", "code"), [("", None, "USD"), ("/ja", "JPY", "JPY"), ("/ja", None, None)])
def test_shopifys_currency_is_the_markets(workspace, site, market, cart, code):
    products = [{"handle": "hat", "title": "Hat", "variants": [{"id": 1, "price": "3100"}]}]
    site.routes = {f"{market}/products.json": Answer.json({"products": products})}
    site.routes["/meta.json"] = Answer.json({"currency": "USD"})
    if cart:
        site.routes[f"{market}/cart.js"] = Answer.json({"currency": cart})
    (row,) = init(workspace, "shop", f"{site.url}{market}/products.json").rows
    assert row.fields["currency"].value == code


def test_a_page_of_prose_says_what_to_fill_in(workspace, site):
    site.routes["/about"] = "<h1>About us</h1>"
    start = init(workspace, "shop", site.url + "/about")
    assert start.rows == []
    assert "--example" in start.to_do[0]


@pytest.mark.parametrize("first", [product("A", 1), "<h1>Kettle</h1>"])
def test_a_block_page_gives_no_item_under_what_init_wrote(workspace, site, first):
    site.routes["/p"] = first
    path = init(workspace, "shop", site.url + "/p").path
    path.write_text(re.sub(r"(?m)^# (?=\[extract|\w+ = )", "", path.read_text()))
    blocked = Page(site.url + "/p", 200, [], b"<h1>Access denied</h1>")
    assert load_extractor(workspace, load_source(workspace, "shop")).read(blocked).failure


def test_secrets_in_the_url_become_variables(workspace, site, monkeypatch):
    site.routes["/p?token=opensesame"] = product("A", 1)
    monkeypatch.setenv("SHOP_LOGIN", "ann:hunter22")
    monkeypatch.setenv("SHOP_TOKEN", "opensesame")
    assert prices_after(workspace, site.url.replace("//", "//ann:hunter22@") + "/p?token=opensesame") == {"A": 100}
    text = workspace.source_file("shop").read_text()
    assert "hunter22" not in text
    assert "opensesame" not in text
    assert "Authorization" in site.visits[-1].headers


def test_pages_are_counted_with_the_urls_secret(workspace, site):
    for query, key in (("", "A"), ("&page=1", "A"), ("&page=2", "B")):
        site.routes[f"/api?token=opensesame{query}"] = Answer.json({"rows": [{"id": key}], "total_pages": 2})
    init(workspace, "shop", site.url + "/api?token=opensesame")
    assert load_source(workspace, "shop").fetch.pages.param == "page"


def test_a_link_cannot_ask_for_an_environment_variable(workspace, site, monkeypatch):
    monkeypatch.setenv("PRIVATE", "not-for-the-site")
    site.routes["/all"] = listing([("A${PRIVATE}", ""), ("B$%7BPRIVATE%7D", "")])
    init(workspace, "shop", site.url + "/all")
    assert len(site.paths) > 2
    assert not any("not-for-the-site" in path for path in site.paths)


def test_nothing_is_written_if_the_page_does_not_come(workspace, site):
    with pytest.raises(Error, match="status 404"):
        init(workspace, "shop", site.url + "/missing")
    assert list(workspace.root.iterdir()) == []


def test_nothing_is_replaced(workspace, site):
    site.routes["/p"] = product("A", 1)
    mine = write(workspace, ".gitignore", "mine")
    init(workspace, "shop", site.url + "/p")
    with pytest.raises(Error, match="exists already"):
        init(workspace, "shop", site.url + "/p")
    assert mine.read_text() == "mine"


@pytest.mark.parametrize("text", ['a"b', "a'b\\\"", "x\n[fetch]\nproxy = 1", "\x1b\x7f\u2028é😀", "'''"])
def test_text_stays_in_its_string(text):
    assert tomllib.loads(f"key = {toml_value([{'css': text}])}") == {"key": [{"css": text}]}


@pytest.mark.parametrize("text", ['[{"title": "Baker"},]', '// saved\n[{"title": "Baker"}]'])
def test_json_that_is_not_valid_is_named_and_gets_no_rules(workspace, text):
    saved = workspace.root / "jobs.json"
    saved.write_text(text)
    with pytest.raises(Error, match="not valid JSON"):
        init(workspace, "jobs", saved, url="https://jobs.example/all", examples={"title": "Baker"})
    assert not workspace.source_file("jobs").exists()


@pytest.mark.parametrize("paging", ["offset", "from_zero", "links"])
def test_further_pages_are_found_under_other_names(workspace, site, paging):
    jobs = [{"id": n, "title": f"Job {n}"} for n in range(100, 109)]
    links = "".join(f'<a href="?page={number}">{number}</a>' for number in (1, 2, 3))
    for page in range(4):
        shown = jobs[page * 3 : page * 3 + 3]
        cards = "".join(f'<li class=job><a href="/job/{job["id"]}">{job["title"]}</a>' for job in shown)
        query, body = {
            "offset": (f"offset={page * 3}", json.dumps({"offset": page * 3, "limit": 3, "jobs": shown})),
            "from_zero": (f"page={page}", json.dumps({"page": page, "nbHits": 9, "jobs": shown})),
            "links": (f"page={page + 1}", f"<html><h1>Jobs</h1><ul>{cards}</ul>{links}"),
        }[paging]
        site.routes[f"/jobs?{query}"] = body
        site.routes.setdefault("/jobs", body)
    api = Workspace(workspace.root)
    assert api.init("jobs", f"{site.url}/jobs", examples={"title": "Job 100"} if paging == "links" else None).ok
    path = workspace.source_file("jobs")
    path.write_text(path.read_text().replace("delay = 1.0", "delay = 0"))
    api.run()
    assert len(api.items()) == 9
