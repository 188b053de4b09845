import random

import pytest

from scrapeledger import Workspace
from scrapeledger.fetch.urls import normalise, origin_of, resolve

from support.command import select
from support.crawling import LINKS, crawl, links, redirect, source_for
from support.site import Answer


@pytest.mark.parametrize(
    ("written", "sent"),
    [
        (" HTTP://Shop.Example:80#top", "http://shop.example/"),
        ("https://ann:pw@shop.example/a/../b/./%2e%2E/c/.", "https://shop.example/c/"),
        ("https://bücher.example/é x?q=%2F%2c[1]&r=é", "https://xn--bcher-kva.example/%C3%A9%20x?q=%2F%2c[1]&r=%C3%A9"),
        ("https://shop.example/a\r\nb?k=${KEY}&j={}", "https://shop.example/ab?k=${KEY}&j=%7B%7D"),
        ("http://[::1]:8080", "http://[::1]:8080/"),
    ],
)
def test_one_spelling(written, sent):
    assert normalise(written) == sent


@pytest.mark.parametrize(
    "text", ["", "ftp://a.example", "http://", "http://a b/", "http://a.example:99999", "http://a..example", "http://["]
)
def test_what_is_no_url(text):
    assert normalise(text) is None


@pytest.mark.parametrize(
    ("link", "url"),
    [
        ("", "https://a.example/b//c?d"),
        ("?", "https://a.example/b//c?"),
        ("../e", "https://a.example/b/e"),
        ("https:e", "https://a.example/b//e"),
        ("http:b.example", "http://b.example/"),
        ("/\\/b.example?e", "https://b.example/?e"),
        ("mailto:ann@a.example", None),
        ("//[", None),
    ],
)
def test_where_a_link_leads(link, url):
    assert resolve("https://a.example/b//c?d", link) == url


def test_empty_segments_and_a_bare_question_mark_are_sent(workspace, site):
    site.routes = {"/a//b?": redirect("c//d?"), "/map.xml": f"<urlset><url><loc>{site.url}/e//f?</loc></url></urlset>"}
    crawl(workspace, [f"{site.url}/a//b?"], f'sitemaps = ["{site.url}/map.xml"]\nstrip_params = ["ref"]')
    assert set(site.paths) == {"/robots.txt", "/map.xml", "/a//b?", "/a//c//d?", "/e//f?"}


@pytest.mark.parametrize("label", ["application/json", "text/html"])
def test_a_query_from_json_is_utf8(workspace, site, label):
    headers = {"Content-Type": f"{label}; charset=windows-1251"}
    site.routes["/api"] = Answer('["/p?q=ч"]'.encode("cp1251"), headers=headers)
    crawl(workspace, [f"{site.url}/api"], 'links = { json = "@" }')
    assert site.paths[-1] == "/p?q=%D1%87"


def test_what_counts_as_one_host():
    urls = ["http://www.shop.example/", "https://shop.example/", "http://shop.example:443/", "http://shop.example:81/"]
    assert [origin_of(url).site for url in urls] == ["shop.example"] * 3 + ["shop.example:81"]


def test_any_text_gives_none_or_a_url_that_stays_as_it_is():
    chance = random.Random(1)
    pieces = [*"/:@[]?#%.\\ \n\x00éß℀\udce9${}-_1", "a.example", "::1", "%2e", "..", "xn--", "${A}"]
    for _ in range(10_000):
        if url := normalise("http://" + "".join(chance.choices(pieces, k=chance.randint(1, 8)))):
            assert url.isascii() and url.isprintable() and normalise(url) == url and url.startswith(origin_of(url).url)


def test_items_keyed_by_their_urls_outlive_a_new_spelling(workspace, site):
    spellings = {"a?": "a", "b/c": "b//c?", "p?q=%D1%87%E2%98%83": "p?q=ч☃", "p?q=%D1%8F%E2%98%83": "p?q=я☃"}
    paths = [*spellings, "a", "b//c?", "p?q=%F7%26%239731%3B", "p?q=%FF%26%239731%3B"]
    rules = '[extract.fields]\nsource_id = { url = true }\ntitle = { css = "h1" }\n'
    source_for(workspace, [site.url], LINKS + rules)
    site.routes = {f"/{path}": f"<h1>Pan {number % 4}</h1>" for number, path in enumerate(paths)}
    for hrefs in (spellings, spellings.values(), spellings.values()):
        body = links(*hrefs).encode("cp1251", "xmlcharrefreplace")
        site.routes["/"] = Answer(body, headers={"Content-Type": "text/html; charset=windows-1251"})
        Workspace(workspace.root).run("shop")
    assert set(site.routes) <= set(site.paths)
    keys = select(workspace, "SELECT source_id FROM products ORDER BY title")
    assert keys == [(f"{site.url}/{path}",) for path in spellings]
    assert select(workspace, "FROM product_changes") == []
