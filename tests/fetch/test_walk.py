"""A whole shop from its home page."""

import itertools
import threading
import zlib
from datetime import timedelta
from urllib.parse import parse_qsl, urlencode, urlsplit

import pytest

from scrapeledger import Error, Workspace
from scrapeledger.commands.fetch import fetch
from scrapeledger.commands.run import run
from scrapeledger.fetch.site_links import links_on
from scrapeledger.fetch.urls import normalise
from scrapeledger.workspace.reporting import Reporter
from scrapeledger.workspace.times import now

from support.crawling import redirect
from support.folders import write_source
from support.products import json_ld, offer, page_of, product
from support.site import Answer

BUY = "<button>Add to cart</button>"
GONE = Answer("No such page", 404)


class Shop:
    """Lists of five lamps at /c/NAME, and each lamp at /p/NUMBER. A test changes how its pages are drawn."""

    def __init__(self, workspace, site):
        self.workspace, self.site = workspace, site
        self.prices = {number: 10 + number for number in range(24)}
        self.lists = {"desk": range(12), "floor": range(12, 24)}
        self.pages = {}
        self.button, self.footer, self.size = BUY, "", 5
        self.day = -30
        site.routes = self
        self.source()

    def source(self, more=""):
        settings = f'urls = ["{self.site.url}/"]\nwalk = true\ndelay = 0\nretries = 0\n{more}'
        return write_source(self.workspace, f"delist_after_days = 0\n[fetch]\n{settings}")

    def get(self, path, missing):
        if path in self.pages:
            return self.pages[path]
        parts = urlsplit(path)
        folder, *rest = parts.path.strip("/").split("/")
        query = dict(parse_qsl(parts.query))
        body = None
        if not folder:
            body = "<h1>Welcome</h1>"
        elif folder == "c" and rest[0] in self.lists:
            body = self.list_page(rest[0], rest[1:], query)
        elif folder == "p" and int(rest[-1]) in self.prices:
            body = self.product_page(int(rest[-1]))
        else:
            body = self.other_page(path)
        return missing if body is None else self.framed(body)

    def framed(self, body):
        menu = "".join(f'<a href="/c/{name}">{name}</a>' for name in self.lists)
        return f"<html><body><nav>{menu}</nav><main>{body}</main><footer>{self.footer}</footer>"

    def list_page(self, name, filters, query):
        numbers = [number for number in self.lists[name] if number in self.prices]
        page = int(query.get("page", 1))
        shown = numbers[(page - 1) * self.size : page * self.size]
        cards = "".join(self.card(number, name) for number in shown)
        return f"<h1>{name}</h1><ul>{cards}</ul>{self.pager(name, page, len(numbers), query)}"

    def card(self, number, name):
        link = f'<a href="{self.link(number, name)}">Lamp no. {number}</a>'
        return f'<li class="tile"><h3>{link}</h3><b>€{self.prices[number]}.00</b></li>'

    def link(self, number, name):
        return f"/p/{number}"

    def pager(self, name, page, total, query):
        return f'<a href="?{urlencode(query | {"page": page + 1})}">Next</a>' * (page * self.size < total)

    def product_page(self, number):
        return f'<h1>Lamp no. {number}</h1><p class="price">€{self.prices[number]}.00</p>{self.button}'

    def other_page(self, path):
        return None

    def run(self):
        """One day's run. Gives its findings."""
        self.site.visits.clear()
        self.day += 1
        reporter = Reporter()
        run(self.workspace, ["shop"], reporter, clock=lambda: now() + timedelta(days=self.day))
        return [f"{finding.rule}: {finding.problem}" for finding in reporter.result.findings if finding.rule != "late"]

    def sql(self, query):
        return [tuple(row.values()) for row in Workspace(self.workspace.root).sql(query).to_pylist()]

    @property
    def tracked(self):
        found = self.sql("SELECT title, price_cents FROM products WHERE delisted_at IS NULL")
        return sorted((int(title.split()[-1]), cents // 100) for title, cents in found)

    @property
    def is_right(self):
        return self.tracked == sorted(self.prices.items())

    @property
    def changes(self):
        return self.sql("SELECT title, field FROM product_changes c JOIN products p ON p.id = product_id ORDER BY ALL")

    @property
    def is_within_allowance(self):
        return len(self.site.paths) <= 3 * len(self.prices) + 60


@pytest.fixture
def shop(workspace, site):
    return Shop(workspace, site)


def sitemap(site, paths):
    return f"<urlset>{''.join(f'<url><loc>{site.url}{path}</loc></url>' for path in paths)}</urlset>"


@pytest.mark.parametrize("button", [BUY, '<div id="app"></div>'])
def test_cards_vouch_for_their_pages_and_other_pages_are_no_alarm(shop, button):
    shop.button = button
    shop.footer = '<a href="/dead">Jobs</a><a href="/broken">Press</a><a href="/delivery">Delivery</a>'
    shop.pages = {"/broken": Answer("Oops", 500), "/delivery": '<h1>Delivery</h1><p class="price">€4.95</p>'}
    assert shop.run() == [] and shop.is_right
    shop.prices[3] = 9
    shop.prices[30], shop.lists["desk"] = 40, [*range(12), 30]
    assert shop.run() == [] and shop.is_right and shop.changes == [("Lamp no. 3", "price_cents")]


def test_a_redesign_changes_nothing(shop):
    shop.run()
    shop.lists = {"lamps": range(24)}
    shop.card = lambda n, _: f'<a href="/p/{n}"><img alt="Lamp no. {n}"><i>{shop.prices[n]},00 €</i></a>'
    shop.prices[30], shop.lists["lamps"] = 40, [*range(24), 30]
    assert shop.run() == [] and shop.is_right and shop.changes == []


@pytest.mark.parametrize(
    "link",
    [
        *(f'<a href="{url}">Go</a>' for url in ["/cart/add/3", "/?add-to-cart=3", "/i.php?action=buy_now&id=3"]),
        *(f'<a href="{url}">Go</a>' for url in ["/logoff.php", "/i?route=account/wishlist.add", "/?currency=EUR"]),
        *(f'<a href="{url}">Go</a>' for url in ["/changecurrency/2", "/?SubmitCurrency=1", "/search?q=a", "/a.jpg"]),
        *(f'<a href="{url}">Go</a>' for url in ["/cart/add-12.html", "/p/3/print", "/lost-password"]),
        '<a href="/x/3">Add to basket</a>',
        '<a href="/x/3"><img alt="Buy now"></a>',
        '<a href="/x/3" class="wishlist-icon"></a>',
        '<a href="/x/3" data-method="delete">Go</a>',
        *(f'<a href="/x/3">{text}</a>' for text in ["Sign out", "Log out (ann)", "Remove this item", "Compare (2)"]),
        *(f'<a href="/x/3">{text}</a>' for text in ["Ajouter au panier", "In den Warenkorb legen", "Add to wish list"]),
        '<a href="/x/3" aria-label="Remove Blue mug"></a>',
        '<p>£9.00 <a href="/x/3">Remove<i> Blue mug</i></a></p>',
        '<a href="/delete-my-data">Delete my data</a>',
        '<ul class="currency-switcher"><li><a href="/x/2">Euro</a></li></ul>',
        '<a href="/x/EUR">EUR</a>',
        '<a href="/de/" hreflang="de">Deutsch</a>',
    ],
)
def test_a_link_that_acts_is_left(link):
    pages = ["/c/basket", "/golf-cart", "/action-figures", "/i.php?action=view_category&id=2", "/i.php?sid=4"]
    pages += ["/basket/7-ball.html", "/print.html", "/password-book.html", "/easy-write"]
    page = page_of(link, *(f'<a href="{path}">Toys</a>' for path in pages))
    assert list(links_on(page, page.url, normalise)) == [f"https://shop.example{path}" for path in pages]


@pytest.mark.parametrize("name", ["Photo Cartridge", "Wish List Notebook", "DPF Delete"])
def test_a_name_with_the_words_of_a_button_is_followed(name):
    links = [f'<h3><a href="/p/1">{name}</a></h3>', f'<a href="/{name.lower().replace(" ", "-")}">{name}</a>']
    page = page_of(*(f"<div>{link} £9.00</div>" for link in links))
    assert len(links_on(page, page.url, normalise)) == 2


def test_a_language_that_every_link_names_is_no_switch():
    page = page_of(*(f'<a href="/{n}?language=en">Toys</a>' for n in range(12)), '<a href="/?language=de">de</a>')
    assert len(links_on(page, page.url, normalise)) == 12


@pytest.mark.parametrize("trap", ["query", "path", "calendar"])
def test_filters_and_calendars_are_given_up(shop, trap):
    plain = shop.list_page

    def with_filters(name, filters, query):
        words = [f"{kind}{number}" for kind in "abcdef" for number in range(6)]
        links = [f"?{urlencode(query | {word[0]: word[1]})}" for word in words] + ["?sort=price", "?limit=50"]
        if trap == "path":
            links = [f"/c/{name}/{'/'.join(sorted({*filters, word}))}" for word in words]
        return plain(name, filters, query) + "".join(f'<a href="{link}">Only these</a>' for link in links)

    if trap == "calendar":
        shop.footer = '<a href="/events/0">Events</a>'
        shop.other_page = lambda path: "".join(f'<a href="{path}{n}">Day {n}</a>' for n in range(9))
    else:
        shop.list_page = with_filters
    assert shop.run() == [] and shop.is_right and len(shop.site.paths) < 350
    assert not any("sort" in path or "limit" in path for path in shop.site.paths)
    for _ in range(2):
        assert shop.run() == [] and shop.is_within_allowance


@pytest.mark.parametrize("name", ["PHPSESSID", "visit"])
def test_session_ids_are_left_out(shop, name):
    plain, counter = shop.framed, itertools.count(1)

    def with_session(body):
        pair = f"{name}=f{next(counter)}"
        return plain(body).replace('">Next', f'&{pair}">Next').replace('">Lamp', f'?{pair}">Lamp').replace(
            '">desk', f'?{pair}">desk').replace('">floor', f'?{pair}">floor')  # fmt: skip

    shop.framed = with_session
    assert shop.run() == shop.run() == [] and shop.is_right and shop.changes == []
    assert not any(name in path for path in shop.site.paths)


@pytest.mark.parametrize("form", ["/p/{name}/{number}", "/p/{number}?from={name}"])
@pytest.mark.parametrize("canonical", [True, False])
def test_a_product_with_many_urls_is_one_item(shop, form, canonical):
    plain = shop.product_page
    shop.link = lambda number, name: form.format(number=number, name=name)
    shop.product_page = lambda n: f'<link rel="canonical" href="/p/{n}">' * canonical + plain(n)
    shop.lists |= {"all": range(24), "sale": range(0, 24, 2)}
    assert shop.run() == [] and shop.is_right
    shop.lists = dict(reversed(shop.lists.items()))
    assert shop.run() == [] and shop.is_right and shop.changes == []
    assert sum(path.startswith("/p/") for path in shop.site.paths) == 24


def test_two_products_with_one_title_and_price_are_two(shop):
    shop.prices = dict.fromkeys(range(24), 10)
    plain = shop.framed
    shop.framed = lambda body: plain(body).replace("Lamp no. 7<", "Lamp no. 8<")
    assert shop.run() == [] and len(shop.tracked) == 24


def test_a_list_that_declares_its_first_card_is_no_product(shop):
    plain = shop.list_page
    markup = json_ld(product("first", offer(10), name="Lamp no. 0"))
    shop.list_page = lambda name, *rest: markup * (name == "desk") + plain(name, *rest) + BUY
    assert shop.run() == [] and shop.is_right


@pytest.mark.parametrize("says", ["<p>Showing {0} - {1} of {2}</p>", "<p>{2} products</p>", ""])
def test_a_pager_that_is_a_script(shop, says):
    shop.size = 8
    shop.pager = lambda name, page, total, query: says.format(page * 8 - 7, min(page * 8, total), total)
    assert shop.run() == [] and shop.is_right


def test_a_list_whose_rest_cannot_be_had_is_partial_unless_a_sitemap_has_it(shop):
    plain = shop.list_page
    shop.pager = lambda *_: "<p>Showing 1 - 5 of 12</p>"
    shop.list_page = lambda name, filters, query: plain(name, filters, {})
    (finding,) = shop.run()
    assert "claims 12 items and gave 5" in finding and len(shop.tracked) == 10
    shop.pages["/sitemap.xml"] = sitemap(shop.site, ["/cart", *(f"/p/{number}" for number in shop.prices)])
    assert shop.run() == [] and shop.is_right and "/cart" not in shop.site.paths


@pytest.mark.parametrize("answer", [GONE, redirect("/"), "<h1>Product not found</h1>", "<h1>Our lamps</h1>"])
def test_a_product_is_delisted_when_its_own_page_is_gone(shop, answer):
    shop.run()
    del shop.prices[3]
    shop.pages["/p/3"] = answer
    shop.lists["floor"] = range(13, 24)
    assert shop.run() == [] and shop.is_right and shop.changes == [("Lamp no. 3", "listed")]
    shop.prices[3] = 13
    del shop.pages["/p/3"]
    assert shop.run() == [] and shop.is_right


def test_the_page_of_a_product_that_is_gone_is_asked_for_only_for_a_week(shop):
    shop.run()
    del shop.prices[3]
    asked = []
    for days_later in (0, 5, 5, 0):
        shop.day += days_later
        shop.run()
        asked.append("/p/3" in shop.site.paths)
    assert asked == [True, True, True, False]


def test_a_remembered_page_that_is_denied_is_left(shop):
    shop.run()
    shop.source('deny = ["/p/3$", "/c/floor"]')
    assert shop.run() == [] and {"/p/3", "/c/floor"}.isdisjoint(shop.site.paths)


def test_the_plainest_url_of_a_product_is_kept(shop):
    shop.size, shop.lists = 24, {"sale": range(24), "all": range(24)}
    shop.link = lambda number, name: f"/p/{number}" if name == "all" else f"/p/{name}/{number}"
    shop.run()
    assert set(shop.sql("SELECT url FROM products")) == {(f"{shop.site.url}/p/{number}",) for number in range(24)}


def test_a_pager_that_repeats_its_products_under_new_urls_is_given_up(shop):
    plain = shop.list_page

    def endless(name, filters, query):
        page = int(query.get("page", 1))
        shop.link = lambda number, _: f"/p/{page}/{number}"
        return plain(name, filters, {}) + f'<a href="?page={page + 1}">Next</a>' * (page < 120)

    shop.prices = {number: 10 + number for number in range(4)}
    shop.lists, shop.list_page = {"desk": range(4)}, endless
    shop.run()
    assert shop.is_right and "/c/desk?page=100" not in shop.site.paths


def test_a_page_number_that_the_shop_ignores_is_not_tried_on_every_list(shop):
    plain = shop.list_page
    shop.prices = {number: 10 + number for number in range(72)}
    shop.size, shop.lists = 6, {f"range{letter}": range(6 * n, 6 * n + 6) for n, letter in enumerate("abcdefghijkl")}
    shop.list_page = lambda name, filters, query: plain(name, filters, {})
    assert shop.run() == [] and shop.is_right
    assert sum(path.endswith("?page=2") for path in shop.site.paths) == 3


def test_other_urls_of_known_products_do_not_make_a_kind_of_link_a_trap(shop):
    plain = shop.product_page
    shop.product_page = lambda n: json_ld(product(f"L{n}", offer(shop.prices[n]), name=f"Lamp no. {n}")) + plain(n)
    shop.prices[30] = 40
    shop.pages = {f"/go/{number}": redirect(f"/p/{number % 3}") for number in range(90)}
    last = max(shop.pages, key=lambda path: zlib.crc32(path[1:].encode()))
    shop.pages["/tips"] = "".join(f'<a href="{path}">More</a>' for path in shop.pages)
    shop.footer = '<a href="/tips">Tips</a>'
    shop.pages[last] = redirect("/p/30")
    assert shop.run() == [] and shop.is_right


@pytest.mark.parametrize("path", ["/", "/c/desk", "/c/desk?page=2"])
@pytest.mark.parametrize("answer", [Answer("Busy", 503), "<title>Access denied</title><h1>Access denied</h1>"])
def test_a_list_that_fails_makes_the_run_partial_and_loses_nothing(shop, path, answer):
    shop.run()
    shop.pages[path] = answer
    shop.prices[7] = 5
    assert shop.run()[0].startswith("partial run") and shop.is_right


@pytest.mark.parametrize("body", ["<div id='app'></div>", "<h1>Error</h1>"])
def test_a_product_page_that_cannot_be_read_changes_nothing(shop, body):
    shop.run()
    shop.pages = {"/p/1": Answer("Oops", 500), "/p/2": body}
    for _ in range(2):
        assert shop.run() == [] and shop.is_right


def test_a_product_that_the_home_page_has_featured_is_read_afterwards(shop):
    for number in (0, 1, 2):
        markup = json_ld(product(f"L{number}", offer(shop.prices[number]), name=f"Lamp no. {number}"))
        shop.pages["/"] = shop.framed(f"<h2>Lamp no. {number}</h2>{markup}")
        shop.pages[f"/p/{number}"] = shop.framed(shop.product_page(number) + markup)
        shop.run()
        assert f"/p/{number - 1}" in shop.site.paths or not number


def test_a_category_that_is_marked_up_as_a_product_is_a_list(shop):
    plain = shop.list_page
    offers = {"@type": "AggregateOffer", "lowPrice": "10.00", "priceCurrency": "EUR"}
    shop.list_page = lambda name, *rest: (
        plain(name, *rest) + json_ld({"@type": "Product", "name": name, "offers": offers})
    )
    assert shop.run() == [] and shop.is_right


def test_a_product_with_a_card_at_its_own_price_is_no_list(shop):
    markup = json_ld({"@type": "Product", "name": "Lamp no. 30", "offers": offer(11, priceCurrency="EUR")})
    cards = "".join(shop.card(number, "desk") for number in range(5))
    shop.pages["/p/30"] = shop.framed(f"<h1>Lamp no. 30</h1><ul>{cards}</ul>{markup}")
    shop.pages["/sitemap.xml"], shop.prices[30] = sitemap(shop.site, ["/p/30"]), 11
    assert shop.run() == [] and shop.is_right


def test_a_picture_link_and_a_number_for_a_name_are_not_part_of_the_pager(shop):
    plain, card = shop.list_page, shop.card
    shop.framed = lambda body: f'<html><body><nav><a href="/c/desk">desk</a></nav><main>{body}</main>'
    shop.list_page = lambda *page: '<a href="/c/floor"><img src="f.jpg"></a>' + plain(*page)
    shop.card = lambda number, name: card(number, name).replace("Lamp no. 7", "7")
    shop.pages["/p/7"] = shop.framed(shop.product_page(7).replace("Lamp no. ", ""))
    assert shop.run() == [] and shop.is_right


def test_a_product_with_an_apology_for_a_name_can_sell_out(shop):
    shop.pages["/p/7"] = shop.framed(shop.product_page(7).replace("Lamp", "Sorry lamp"))
    shop.run()
    shop.pages["/p/7"] = shop.framed("<h1>Sorry lamp no. 7</h1><p>Sold out</p>")
    shop.run()
    assert ("Sorry lamp no. 7", "in_stock") in shop.changes


def test_a_walk_that_is_cut_short_is_partial_and_forgets_nothing(shop):
    shop.run()
    shop.source("max_pages = 12")
    assert "max_pages" in shop.run()[0] and shop.is_right
    shop.source()
    shop.lists["floor"] = []
    assert shop.run() == [] and shop.is_right


def test_a_site_with_no_product_says_so(shop):
    shop.lists = {}
    assert "found no product" in shop.run()[0]


def test_a_shop_that_had_products_is_not_told_to_use_a_browser(shop):
    shop.run()
    shop.get = lambda *_: "<h1>We will be right with you</h1>"
    warnings = " ".join(shop.run())
    assert "may be down" in warnings and "render" not in warnings and shop.changes == []


def test_another_language_is_no_other_product(shop):
    plain = shop.framed
    shop.framed = lambda body: plain(body).replace("<html>", '<html lang="en">')
    translated = '<html lang="de"><link rel="alternate" hreflang="en" href="/p/1"><h1>Lampe 1</h1><b>€11.00</b>'
    shop.pages = {"/de/p/1": translated + BUY, "/sitemap.xml": sitemap(shop.site, ["/de/p/1"])}
    assert shop.run() == [] and shop.is_right


def test_an_interrupted_walk_goes_on(shop):
    stop = threading.Event()
    shop.pages["/p/5"] = lambda _: (stop.set(), threading.Event().wait(0.3), GONE)[-1]
    with pytest.raises(Error, match="--resume"):
        fetch(shop.workspace, shop.source("concurrency = 1"), Reporter(), stop=stop)
    shop.pages.clear()
    assert Workspace(shop.workspace.root).run(resume=True).ok and shop.is_right
    assert shop.site.paths.count("/c/desk") == 1 and shop.site.paths.count("/p/6") == 1


def test_walk_does_not_go_with_rules_for_links(shop):
    with pytest.raises(Error, match=r"fetch\.links"):
        fetch(shop.workspace, shop.source('links = { css = "a" }'), Reporter())


def test_init_on_a_home_page_writes_a_walk_and_not_the_featured_list(shop, monkeypatch):
    monkeypatch.setattr("scrapeledger.commands.init.site.PAUSE_SECONDS", 0)
    shop.prices = {number: 10 + number for number in range(90)}
    shop.lists, shop.size = {"desk": range(45), "floor": range(45, 90)}, 15
    shop.pages["/"] = shop.framed(f"<h1>Welcome</h1><ul>{''.join(shop.card(n, '') for n in range(6))}</ul>")
    new = Workspace(shop.workspace.root).init("new", f"{shop.site.url}/")
    assert new.ok and "walk = true" in new.path.read_text() and "css" not in new.path.read_text()
    assert new.coverage == "90 items or more" and len(shop.site.paths) < 50


def test_init_says_so_if_it_can_read_only_the_home_pages_cards(shop, monkeypatch):
    monkeypatch.setattr("scrapeledger.commands.init.site.PAUSE_SECONDS", 0)
    shop.pages["/"] = shop.framed(f"<h1>Welcome</h1><ul>{''.join(shop.card(n, '') for n in range(6))}</ul>")
    shop.product_page = lambda _: "<p>Loading</p>"
    (problem,) = Workspace(shop.workspace.root).init("new", f"{shop.site.url}/").problems
    assert "the site shows 24 products, and this reads 6" in problem


def test_try_shows_where_a_walk_would_go_and_what_it_read(shop):
    api = Workspace(shop.workspace.root)
    home = api.try_("shop")
    assert home.verdict == "links" and f"{shop.site.url}/c/desk" in home.links["walk"]
    assert api.try_("shop", f"{shop.site.url}/p/3").rows[0].fields["price_cents"].value == 1300
    shop.button = ""
    shop.run()
    assert api.try_("shop").verdict == "items"
