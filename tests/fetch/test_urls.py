import random

import pytest

from scrapeledger.fetch.urls import normalise, origin_of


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


def test_what_counts_as_one_host():
    urls = ["http://www.shop.example/", "https://shop.example/", "http://shop.example:443/", "http://shop.example:81/"]
    assert [origin_of(url).site for url in urls] == ["shop.example"] * 3 + ["shop.example:81"]


def test_any_text_gives_none_or_a_url_that_stays_as_it_is():
    chance = random.Random(1)
    pieces = [*"/:@[]?#%.\\ \n\x00éß℀\udce9${}-_1", "a.example", "::1", "%2e", "..", "xn--", "${A}"]
    for _ in range(10_000):
        if url := normalise("http://" + "".join(chance.choices(pieces, k=chance.randint(1, 8)))):
            assert url.isascii() and url.isprintable() and normalise(url) == url and url.startswith(origin_of(url).url)
