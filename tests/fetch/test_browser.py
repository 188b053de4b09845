import sys

import pytest

from scrapeledger import Workspace
from scrapeledger.errors import Error, UsageError
from scrapeledger.fetch.browser import find_chromium
from scrapeledger.page.markup import folded_text
from scrapeledger.page.page import Page

from support.command import select
from support.crawling import LINKS, crawl, links, redirect, socket_server, source_for
from support.site import Answer, Site

pytestmark = pytest.mark.sweep

WRITES_PRICE = """
fetch('/api' + location.pathname).then(answer => answer.json()).then(data => {
  document.body.insertAdjacentHTML('beforeend', `<b class="price">${data.price}</b><i>${data.echo}</i>`)
})"""


@pytest.fixture
def chromium():
    try:
        find_chromium()
    except Error as error:
        pytest.skip(str(error))


def script(text):
    return Answer(text, headers={"Content-Type": "text/javascript"})


def test_the_rendered_document_is_kept_and_the_browser_obeys_our_rules(workspace, site, chromium):
    connections = []
    with Site() as other, socket_server(connections.append) as port:
        page = f"""<html><head><link rel="preconnect" href="http://127.0.0.1:{port}">
            <link rel="prefetch" href="{other.url}/pre">
            </head><body><img src="/photo.png"><script src="/no/track.js"></script><script src="/moved.js"></script>
            <script>new WebSocket('ws://127.0.0.1:{port}/')</script><script src="/shop.js"></script>"""
        site.routes = {
            "/robots.txt": "User-agent: *\nDisallow: /no/",
            "/a": page,
            "/b": page,
            "/shop.js": script(WRITES_PRICE),
            "/moved.js": redirect(f"{other.url}/lib.js"),
            "/api/a": lambda visit: Answer.json({"price": "9,99 €", "echo": visit.headers["X-Api-Key"]}),
            "/api/b": Answer.json({"price": "5 €"}),
        }
        other.routes["/lib.js"] = script("")
        more = 'render = { wait_for = ".price" }\nconcurrency = 1\nheaders = { X-Api-Key = "t0p-s3cret" }'
        done = crawl(workspace, [f"{site.url}/a", f"{site.url}/b", f"{site.url}/gone"], more)
    assert '<b class="price">9,99 €</b><i>${header.X-Api-Key}</i>' in done.body("/a").decode()
    assert '<b class="price">5 €</b>' in done.body("/b").decode() and done["/gone"].status == 404
    assert sorted(site.paths) == sorted([*site.routes, "/gone"]) and other.paths == ["/robots.txt", "/lib.js"]
    assert "t0p-s3cret" not in done.everything and other.visits[-1].headers["X-Api-Key"] is None
    assert connections == []


@pytest.mark.parametrize(
    ("more", "said"),
    [("render = {}", "status 503"), ('render = { wait_for = ".price" }\ntimeout = 1', "did not appear")],
)
def test_a_page_whose_price_never_came_has_failed(workspace, site, chromium, more, said):
    site.routes = {"/a": f"<body><script>{WRITES_PRICE}</script>", "/api/a": Answer(status=503)}
    assert said in crawl(workspace, [f"{site.url}/a"], more)["/a"].failure


def test_a_page_fails_with_the_data_that_it_asked_for_but_not_with_a_tracker(workspace, site, chromium):
    with Site() as other:
        other.routes = {"/api": Answer(status=503), "/collect": Answer(status=503)}
        asked = {"/own": "/api", "/far": f"{other.url}/api", "/tracked": f"{other.url}/collect"}
        site.routes = {path: f"<script>fetch('{url}')</script>" for path, url in asked.items()}
        site.routes["/api"] = Answer(status=403)
        done = crawl(workspace, [site.url + path for path in asked], "render = {}")
    assert "status 403" in done["/own"].failure and "status 503" in done["/far"].failure
    assert done["/tracked"].failure is None


def test_wait_for_shows_that_the_content_came(workspace, site, chromium):
    site.routes = {"/a": '<script src="/extra.js"></script><b>5 €</b>', "/extra.js": Answer(status=403)}
    assert crawl(workspace, [f"{site.url}/a"], 'render = { wait_for = "b" }')["/a"].failure is None


def test_scripts_and_the_crawl_share_cookies(workspace, site, chromium):
    first = """<body><script>
        const seen = [document.cookie];
        for (const cookie of ['market="se,SEK"', "old=; max-age=0", "deep=1; path=/c", "sid=x", "mine=script"])
            document.cookie = cookie;
        fetch("/api", {headers: {"X-Seen": document.cookie}}).then(() => {
            seen.push(document.cookie);
            document.cookie = "last=1; max-age=600";
            document.body.innerHTML = `<b>${seen.join(" | ")}</b><a class="item" href="/c/b">More</a>`;
        })</script>"""
    site.routes = {
        "/robots.txt": Answer(headers={"Set-Cookie": "sid=h1dd3n; HttpOnly", "set-cookie": "mine=site"}),
        "/a": Answer(first, headers={"Set-Cookie": "old=1", "set-cookie": "zone=2"}),
        "/api": Answer(headers={"Set-Cookie": "zone=; Max-Age=0", "set-cookie": "fresh=3"}),
        "/c/b": "<b></b><script>document.querySelector('b').append(document.cookie)</script>",
    }
    more = LINKS + 'render = { wait_for = "b" }\nheaders = { Cookie = "mine=us3rs-0wn" }'
    done = crawl(workspace, [f"{site.url}/a"], more)

    def pairs(text):
        return set(text.split("; "))

    def shown(path):
        return [pairs(text) for text in Page(site.url, 200, [], done.body(path)).css("b")[0].text().split(" | ")]

    sent = {visit.path: pairs(visit.headers["Cookie"]) for visit in site.visits}
    market, unseen = 'market="se,SEK"', {"mine=us3rs-0wn", "sid=h1dd3n"}
    assert shown("/a") == [{"old=1", "zone=2"}, {market, "mine=script", "fresh=3"}]
    assert sent["/api"] == unseen | {"zone=2", market}
    assert shown("/c/b") == [{"deep=1", market, "fresh=3", "last=1"}]
    assert sent["/c/b"] == unseen | shown("/c/b")[0]
    assert "us3rs-0wn" not in done.everything and "h1dd3n" not in done.everything


def test_open_shadow_roots_are_stored_as_they_are_shown(workspace, site, chromium):
    site.routes["/plain"] = "<!DOCTYPE html><noscript><i>On</i></noscript><p class=price><u>1</u></p>"
    site.routes[
        "/a"
    ] = """<!DOCTYPE html><x-card id=card><u slot=amount>5</u>Loading<meta itemprop=sku content=A></x-card>
        <script>
        const root = card.attachShadow({mode: "open"});
        root.innerHTML = `<style>b {}</style><x-price><slot name=amount>0</slot></x-price> <slot name=unit>each</slot>`;
        root.querySelector("x-price").attachShadow({mode: "open"}).innerHTML = "<b class=price>$<slot></slot>.99</b>";
        </script>"""
    done = crawl(workspace, [f"{site.url}/a", f"{site.url}/plain"], 'render = { wait_for = ".price u" }')
    page = Page(site.url, 200, [], done.body("/a"))
    assert folded_text(page.css("x-card")[0], mark_raised=False) == "$5.99 each"
    assert page.css("x-card x-price .price u") and page.css("x-card meta") and page.text.startswith("<!DOCTYPE html>")
    head, body = "<noscript><i>On</i></noscript>", '<p class="price"><u>1</u></p>'
    assert done.body("/plain").decode() == f"<!DOCTYPE html><html><head>{head}</head><body>{body}</body></html>"


@pytest.mark.parametrize("render", ["", 'render = { wait_for = "a" }'])
def test_links_are_asked_for_as_chromium_resolves_them(workspace, site, chromium, render):
    hrefs = ["x", "a//b", "../up", "../../../../top", "./", "y?", "?", "?p=2#f", "/r//s/..//t", "%2e%2E/z", "b\\c"]
    hrefs += [
        "http:rel",
        " s p\n",
        ";v=1",
        "é?q=é",
        "?q=чай",
        "?q=%D1%87&r=ч",
        "?q=☃😀",
        "?q=€",
        "?q=日本ソ表①",
        "?q=한",
    ]
    charsets = ["utf-8", "utf-16", "windows-1251", "iso-8859-1", "shift_jis", "euc-kr", "gb18030"]
    if render:
        hrefs, charsets = ["?q=чай"], ["windows-1251"]
    tell = """<script>const told = new XMLHttpRequest(); told.open("POST", "/told", false);
        told.send([...document.links].map(link => link.href.split("#")[0]).join(" "))</script>"""
    for name in charsets:
        body = (links(*hrefs) + tell).encode(name, "xmlcharrefreplace")
        site.routes[f"/{name}//c/1?was"] = Answer(body, headers={"Content-Type": f"text/html; charset={name}"})
    starts = [site.url + path for path in site.routes]
    crawl(workspace, starts, LINKS + render)
    ours = {site.url + path for path in site.paths if path not in ("/robots.txt", "/told")} - set(starts)
    if not render:
        crawl(workspace, starts, 'render = { wait_for = "script" }')
    told = " ".join(visit.body.decode() for visit in site.visits if visit.path == "/told")
    # Chromium leaves these bytes of Shift JIS bare. A site reads them alike either way.
    assert ours == set(told.replace("{", "%7B").replace("\\", "%5C").split())


def test_a_rendered_card_finds_the_page_that_its_query_led_to(workspace, site, chromium):
    body = '<li><a class="item" href="/p?q=ч">$5</a></li>'.encode("cp1251")
    site.routes = {"/": Answer(body, headers={"Content-Type": "text/html; charset=cp1251"}), "/p?q=%F7": "<a>K</a>"}
    rules = """render = { wait_for = "a" }\n[extract]\ncard = { css = "li" }\n[extract.fields]
        source_id = { css = "a" }\nprice_cents = { from = "card", css = "a" }"""
    source_for(workspace, [site.url], LINKS + rules)
    Workspace(workspace.root).run("shop")
    assert select(workspace, "SELECT source_id, price_cents FROM products") == [("K", 500)]


def test_a_mistaken_wait_for_is_named(workspace, site):
    with pytest.raises(UsageError, match=r"fetch\.render\.wait_for"):
        crawl(workspace, [site.url], 'render = { wait_for = "b[[" }')


def test_what_is_missing_is_named_before_anything_is_written(workspace, site, monkeypatch):
    monkeypatch.setenv("SCRAPE_CLI_CHROMIUM", "no-such-browser")
    with pytest.raises(Error, match="no-such-browser"):
        crawl(workspace, [site.url], "render = {}")
    monkeypatch.setitem(sys.modules, "playwright", None)
    with pytest.raises(Error, match=r'pip install "\.\[browser\]"'):
        crawl(workspace, [site.url], "render = {}")
    assert not workspace.captures("shop").exists()


def test_a_steps_cookie_reaches_scripts_and_is_renewed_after_their_401(workspace, site, chromium):
    sessions = iter(["f1r5t-9c8b7a", "s3c0nd-9c8b7a"])
    site.routes = {
        "/in": lambda _: Answer(headers={"Set-Cookie": f"sid={next(sessions)}"}),
        "/a": "<html><body><script>fetch('/api').then(r => r.text())"
        ".then(t => document.body.append(t, document.cookie))</script>",
        "/api": lambda visit: "Trade " if "s3c0nd" in visit.headers["Cookie"] else Answer(status=401),
    }
    done = crawl(workspace, [f"{site.url}/a"], f'render = {{}}\nsetup = [{{ url = "{site.url}/in" }}]')
    assert b"Trade sid=${cookie.sid}" in done.body("/a") and "9c8b7a" not in done.everything


def test_pages_share_only_what_may_be_cached_and_a_module_imports_from_where_it_landed(workspace, site, chromium):
    def own_price(visit):
        answer = script(f"document.body.append('own:{visit.headers['Referer'][-1]} ')")
        return Answer(answer.body, headers=answer.headers | {"Cache-Control": "no-store"})

    page = '<body><script src="/own.js"></script><script type="module" src="/lib"></script>'
    site.routes = {"/a": page, "/b": page, "/own.js": own_price, "/lib": redirect("/lib@2/index.js")}
    site.routes["/lib@2/index.js"] = script('import {word} from "./word.js"; document.body.append(word)')
    site.routes["/lib@2/word.js"] = script('export const word = "landed"')
    done = crawl(workspace, [f"{site.url}/a", f"{site.url}/b"], "render = {}\nconcurrency = 1")
    assert b"own:a" in done.body("/a") and b"own:b" in done.body("/b") and b"landed" in done.body("/b")
    assert site.paths.count("/lib@2/word.js") == 1
