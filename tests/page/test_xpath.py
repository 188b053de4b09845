import subprocess
import sys

import pytest

from scrapeledger.page.page import Page
from scrapeledger.page.xpath import XPath

TABLE = "<table id=t><tr><td>1<tr><td>2<table><tr><td>3</table></table>"
FEED = '<feed xmlns="a" xmlns:g="b"><entry g:id="7"><g:price>5</g:price><price>6<B>!</B></price></entry></feed>'
CARD = '<p class="a b">one<a href="/x" title="T">two<i>three</i>four</a>five</p><dt><b>Size</b>: a:b</dt><dd>9</dd>'


def page(body):
    return Page("https://shop.example/", 200, [], body.encode())


@pytest.mark.parametrize(
    ("body", "expression", "result"),
    [
        (TABLE, "//table[@id='t']/tr[2]/td/text()", ["2"]),
        (TABLE, "/html/body/table/tbody/tr[2]/td/text()", ["2"]),
        (TABLE, "count(//table[@id='t']/tr)", 2),
        (TABLE, "//tr/parent::table/@id", ["t"]),
        (CARD, "//P[has-class('b', 'a')]/text()", ["one", "five"]),
        (CARD, "count(//node()[has-class('a')])", 1),
        (CARD, "//a[re:test(@href, 'X$', 'i') and position() = last()]/@title", ["T"]),
        ("<div>6</div><mod>4</mod>", "//div div 2 * //mod mod 5", 2),
        ('<svg viewBox="0"><use xlink:href="#a"/></svg>', "//svg/@viewBox | //@xlink:href", ["0", "#a"]),
        ('<b @click="x" {{y}} "=1 id="\x01">a\x0cb<!-- c -- d --->e<x"y>f', "//b//text()", ["a b", "e", "f"]),
        (FEED, "/feed/entry[@g:id = 7]/g:price/text()", ["5"]),
        (FEED, "//price/text() | //b/text()", ["6"]),
        (FEED, "count(//g:*)", 1),
    ],
)
def test_xpath(body, expression, result):
    assert page(body).xpath(expression) == result


@pytest.mark.parametrize(
    ("body", "css", "result"),
    [
        (CARD, "a::text", ["two", "four"]),
        (CARD, "a ::text", ["two", "three", "four"]),
        (CARD, "a *::text", ["two", "three", "four"]),
        (CARD, "p > ::text", ["two", "four"]),
        (CARD, "i::text, :is(p, q)::text, a::attr(href)", ["one", "/x", "three", "five"]),
        (CARD, "p ::attr('title')", ["T"]),
        (CARD, "dt:contains('Size: a:b') + dd::text", ["9"]),
        (CARD, 'p > :not(:contains("x, y"))[title=t i]::attr(href)', ["/x"]),
        (CARD, "dt:contains(size)::text", []),
        (TABLE, "table#t > tr > td::text", ["1", "2"]),
        (FEED, "price ::text, g:price::text, entry::attr(g:id)", ["7", "5", "6", "!"]),
        (FEED, "entry > :contains('!')::text", ["6"]),
    ],
)
def test_scrapys_css(body, css, result):
    assert page(body).css(css) == result


@pytest.mark.parametrize(
    "expression", ["//a[", "//a[ends-with(., 'x')]", "//a[contains(.)]", "//a[. = $v]", "//a[re:test(., '(')]", "a.b c"]
)
def test_a_mistake_is_found_before_any_page(expression):
    with pytest.raises(ValueError, match="is not an XPath"):
        XPath(expression)


def test_each_method_starts_from_the_others_elements():
    card = page(CARD)
    assert card.xpath("string(../@class)", card.css("a")[0]) == "a b"
    assert card.css("::text", card.xpath("//i")[0]) == ["three"]


def test_css_on_html_loads_no_lxml():
    code = (
        "import sys, scrapeledger.page.rules as rules\n"
        "print(rules.Page('', 200, [], b'<a>x').css('a:contains(x)::text'), 'lxml' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "['x'] False\n"
