import pytest

from scrapeledger.config.source import Limits
from scrapeledger.page.nesting import is_nested_deeper
from scrapeledger.page.page import Page, PageLimitError


def dom_of(html, limit):
    page = Page("https://shop.example/", 200, [("Content-Type", "text/html")], html.encode())
    page.limits = Limits(nesting=limit)
    return page.html


@pytest.mark.parametrize(
    "repeated",
    [
        "<p>text",
        "<li><a href=x><span>text",
        "<tr><td><font>a<td>b",
        "<br><img src=x><input>",
        "<option>a",
        "<div><span>left open</div>",
        "<svg><path/><path/></svg>",
        "<!-- <div> -->",
        "<script>'<div>'</script>",
        "1 < 2 ",
    ],
)
def test_a_long_untidy_page_is_not_deep(repeated):
    assert not is_nested_deeper(("<table><ul>" + repeated * 2000).encode(), 100)


@pytest.mark.parametrize(
    "html",
    [
        "<div>" * 101,
        "<B>" * 101 + "</b>" * 101,
        "<ul><li>" * 51,
        "<table><td>" * 51,
        "<div/>" * 101,
        "<div></x>" * 1000,
    ],
    ids=lambda html: html[:10],
)
def test_a_deep_page_is_refused(html):
    with pytest.raises(PageLimitError, match=r"limits\.nesting"):
        dom_of(html, 100)


@pytest.mark.parametrize("opening", ["<b>", "<div>", '<div class="card"><h2>Pan</h2><p>' + "words " * 20 + "</p>"])
@pytest.mark.parametrize("lead", [0, 999, 2500])
def test_nesting_is_found_anywhere_in_a_large_page(opening, lead):
    filler = "<p>" + "text " * 100 + "</p>"
    with pytest.raises(PageLimitError):
        dom_of("x" * lead + filler * 500 + opening * 5001 + "</div>" * 5001 + filler * 500, 5000)
