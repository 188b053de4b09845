import sys

import pytest

from scrapeledger.errors import Error, UsageError
from scrapeledger.fetch.browser import find_chromium

from support.crawling import crawl, redirect, socket_server
from support.site import Answer, Site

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
