import pytest

from scrapeledger.fetch.cookies import CookieJar
from scrapeledger.fetch.urls import origin_of

from support.crawling import crawl
from support.site import Answer

HERE = "https://www.shop.example/c/pans"


def sent(set_cookies, to, here=HERE):
    jar = CookieJar()
    jar.receive(origin_of(here), "/c/pans", set_cookies)
    return jar.for_request(origin_of(to), to.removeprefix(origin_of(to).url))


@pytest.mark.parametrize("pair", ['a="de,EUR"', r'a="x\054y"', 'a={"b": 1}', "a=b/c==", "a[b]=é", 'a=""', "path=x"])
def test_a_cookie_goes_back_as_it_came(workspace, site, pair):
    wire = pair.encode().decode("latin-1")
    site.routes["/robots.txt"] = Answer(headers={"Set-Cookie": f"{wire}; Path=/"})
    crawl(workspace, [site.url])
    assert site.visits[-1].headers["Cookie"] == wire


def test_a_cookie_that_is_not_utf_8_goes_back_byte_for_byte(workspace, site):
    site.routes["/robots.txt"] = Answer(headers={"Set-Cookie": "store=M\xfcnchen; Path=/"})
    crawl(workspace, [site.url])
    assert site.visits[-1].headers["Cookie"] == "store=M\xfcnchen"


@pytest.mark.parametrize("suffix", ["co.uk", "myshopify.com"])
def test_no_cookie_crosses_a_public_suffix(suffix):
    here, cookies = f"https://www.a.{suffix}/", [f"a=1; Domain={suffix}; Path=/", f"b=2; Domain=a.{suffix}; Path=/"]
    assert sent(cookies, f"https://b.{suffix}/", here) == [] and sent(cookies, f"https://a.{suffix}/", here) == ["b=2"]


@pytest.mark.parametrize(
    ("attributes", "to", "is_sent"),
    [
        ("", "https://www.shop.example/c", True),
        ("", "https://www.shop.example/cups", False),
        ("", "https://a.www.shop.example/c", False),
        ("", "http://www.shop.example/c", False),
        ("", "https://www.shop.example:444/c", False),
        ("Domain=.Shop.example; Path=/", "https://api.shop.example/", True),
        ("Domain=example", "https://other.example/c", False),
        ("Domain=other.example", "https://other.example/c", False),
        ("Expires=soon", HERE, True),
        ("Expires=Thu, 01-Jan-1970 00:00:00 GMT", HERE, False),
        ("Expires=Sun Nov  6 08:49:37 1994", HERE, False),
        ("Expires=Sun Nov  6 08:49:37 2094", HERE, True),
        ("Max-Age=60; Expires=Thu, 01 Jan 1970 00:00:00 GMT", HERE, True),
        ("Max-Age=-1", HERE, False),
    ],
)
def test_where_a_cookie_goes(attributes, to, is_sent):
    assert bool(sent([f"a=1; {attributes}"], to)) == is_sent


def test_namesakes_on_two_paths_both_go():
    assert sent(["a=0; Path=/", "a=1; Path=/", "a=2", "b=1", "b=; Max-Age=0"], HERE) == ["a=2", "a=1"]


def test_what_cannot_be_sent_is_not_kept():
    assert sent(["a=\x01", "c=" + "x" * 5000, "", "="], HERE) == []


def test_a_flood_of_cookies_spares_the_session():
    cookies = sent(["sid=1; HttpOnly", *(f"c{number}=1" for number in range(300))], HERE)
    assert len(cookies) == 180 and cookies[0] == "sid=1" and cookies[-1] == "c299=1"
