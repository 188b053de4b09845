from decimal import Decimal

import pytest

from scrapeledger.errors import UsageError
from scrapeledger.page.json_query import compile_query
from scrapeledger.page.page import Page, PageLimitError
from scrapeledger.page.rules import LinkReader

from support.folders import write_source

HERE = "https://shop.example/list/1"


def page(body, content_type="text/html"):
    return Page(HERE, 200, [("Content-Type", content_type)], body.encode())


def links(workspace, rules, body, limits=""):
    source = write_source(workspace, f"[fetch]\nlinks = {rules}\n[limits]\n{limits}")
    return LinkReader(source, "fetch.links", source.fetch.links).read(page(body))


def test_every_match_of_every_rule_is_a_link(workspace):
    body = '<a href=" 2 ">x</a><a>off</a><a href="http://[">y</a><a href="/p?a=1&amp;b=2"></a><i data-to="3"></i>'
    assert links(workspace, '[{ css = "a" }, { json = "next" }, { css = "i", attr = "data-to" }]', body) == [
        "https://shop.example/list/2",
        "https://shop.example/p?a=1&b=2",
        "https://shop.example/list/3",
    ]


@pytest.mark.parametrize(
    ("rule", "body"),
    [
        ('{ css = "a, .x" }', '<base href="/p/"><a class="x" href="A">'),
        ('{ xpath = "//a" }', '<base href="/p/"><a href="A">B</a>'),
        ('{ xpath = "//a/@href" }', '<base href="/p/"><a href="A">'),
        ('{ css = "a::attr(href)" }', '<base href="/p/"><a href="A">'),
        ('{ json = "rows[].url" }', '{"rows": [{"url": "/p/A"}, {"url": null}]}'),
        ('{ css = "item link" }', "<rss><item><link> /p/A </link></item></rss>"),
        ('{ css = "atom:link" }', '<rss xmlns:atom="a"><atom:link href="/p/A"/><link>/no</link></rss>'),
        ("""{ css = "b", attr = "onclick", regex = "'(.+)'" }""", """<b onclick="go('/p/A')">"""),
    ],
)
def test_links_in_other_forms(workspace, rule, body):
    assert links(workspace, rule, body) == ["https://shop.example/p/A"]


def test_a_bad_selector_is_named(workspace):
    with pytest.raises(UsageError, match=r"shop.toml: fetch.links.css: 'a\[\['"):
        links(workspace, '{ css = "a[[" }', "")


def test_the_source_sets_the_nesting_limit(workspace):
    with pytest.raises(PageLimitError, match="50 deep"):
        links(workspace, '{ css = "a" }', "<div>" * 51, "nesting = 50")


def test_a_cursor_is_read_exactly_or_refused():
    assert compile_query("at.next")(page('{"at": {"next": 1.10}}').json()) == Decimal("1.10")
    with pytest.raises(ValueError, match="not valid JSON"):
        compile_query("at")(page('{"at": ').json())
    with pytest.raises(PageLimitError):
        compile_query("at")(page("[" * 100_000).json())
