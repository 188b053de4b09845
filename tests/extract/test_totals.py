import json
from decimal import Decimal

import pytest

from scrapeledger.extract.page_totals import read_total

from support.command import cli, select
from support.crawling import LINKS, links, source_for
from support.site import Answer

FIELDS = '[extract.fields]\nsource_id = { json = "id" }\n'
API = 'items = { json = "rows" }\ntotal = { json = "total" }\n' + FIELDS


@pytest.mark.parametrize(
    ("value", "total"),
    [
        (1204, 1204),
        (Decimal("12.0"), 12),
        ("Showing 1-20 of 1,204 results", 1204),
        ("Showing 1,001 – 1,020 of 1,204", 1204),
        ("1 bis 20 von 1.204 Artikeln", 1204),
        ("1\u202f204 résultats", 1204),
        ("Showing 20 of 45", 45),
        ("45 results - showing 1 to 20.", 45),
        ("Page 1 of 61 (1,204 items)", 1204),
        ("24 results for “best of 2024”", 24),
        ("items 0-24/319", 319),
        ("10,000+", 10_000),
        ("Page 1 of 61", None),
        ("1.2k", None),
        ("No results", None),
        (-1, None),
        (True, None),
    ],
)
def test_a_total_is_read_from_what_sites_write(value, total):
    assert read_total(value) == total


@pytest.fixture
def shortfall(extractor, captures, extract):
    """Takes each page as its keys and its total."""

    def judge(pages, table=API, row=lambda key: {"id": key}):
        answers = {
            at: Answer.json({"rows": list(map(row, keys)), "total": total}) for at, (keys, total) in pages.items()
        }
        return extract(extractor(table), captures(answers))[1].totals.shortfall()

    return judge


@pytest.mark.parametrize(
    "urls",
    [
        ("l", "l?page=2", "l?page=3"),
        ("l/", "l/page/2/", "l/page/3/"),
        ("l/1", "l/2", "l/3"),
        ("l/index.html", "l/page-2.html", "l/page-3.html"),
        ("l?q=a&at=0", "l?q=a&at=3", "l?q=a&at=6"),
        ("l", "l?c=xq", "l?c=zr"),
        ("l", "l?page=2&sort=new", "l?page=3&sort=new"),
    ],
)
@pytest.mark.parametrize("is_repeated", [True, False])
def test_a_list_is_counted_over_its_pages(shortfall, urls, is_repeated):
    def pages(total):
        later = total if is_repeated else None
        return dict(zip(urls, [("ABC", total), ("DEF", later), ("G", later)], strict=True))

    assert shortfall(pages(7)) is None
    assert "claims 8 items and gave 7" in shortfall(pages(8))


@pytest.mark.parametrize(
    "pages",
    [
        {"l": ("ABC", 6), "l?page=2": ("DE", 5)},
        {"l": ("ABC", 5), "l?page=2": ("CDE", 6)},
        {"l": ("ABC", 3), "l?page=2": ("", 0)},
        {"first": ("ABC", 5), "second": ("DE", 5)},
        {"hats": ("ABC", 3), "sale": ("BC", 2), "new": ("D", None)},
        {"l": ("AAB", 3)},
        {"l": (["A", None], 1)},
        {"l": ("ABCDEFGHIJ", "about 11")},
        {"l": ("A", "the only result")},
        {"l": ("", 0)},
    ],
)
def test_healthy_lists_are_quiet(shortfall, pages):
    assert shortfall(pages) is None


@pytest.mark.parametrize(
    ("pages", "said"),
    [
        ({"l": ("ABC", 6), "l?page=2": ("CDE", 6)}, "claims 6 items and gave 5"),
        ({"l": ("ABC", 9), "l?page=2": ("D", 4)}, "claims 9 items and gave 4"),
        ({"hats": ("ABCD", 4), "caps": ("EF", 4)}, "/caps claims 4 items and gave 2"),
        ({"l?cat=1&page=1": ("ABC", 4), "l?cat=2&page=1": ("DEF", 4)}, "2 lists fall short"),
        ({"l": ("", 5)}, "claims 5 items and gave 0"),
        ({"l": ("ABC", "10,000+")}, "claims 10,000 items"),
        ({"l": ("ABC", None)}, "finds no count"),
    ],
)
def test_a_list_that_falls_short_is_named(shortfall, pages, said):
    assert said in shortfall(pages)


def test_a_row_that_failed_was_on_the_list(shortfall):
    table = 'required = ["count"]\n' + API + 'count = { json = "n" }'
    assert shortfall({"l": ("AB", 2)}, table, lambda key: {"id": key, "n": {"A": 1}.get(key)}) is None


@pytest.mark.parametrize(("total", "is_short"), [(2, False), (3, True), (8, False), (9, True)])
def test_a_total_may_count_products_or_their_variants(shortfall, total, is_short):
    table = API.replace('"rows" }', '"rows", each = { json = "sizes" } }')
    found = shortfall({"l": ("AB", total)}, table, lambda key: {"sizes": [{"id": key + size} for size in "smlx"]})
    assert bool(found) is is_short


def test_a_total_in_a_header_is_heeded_on_an_unchanged_page(workspace, site):
    table = API.replace('json = "total"', 'header = "X-Total-Count"')
    source_for(workspace, [site.url], f"[extract]\n{table}")
    for total, exits in [(1, 0), (2, 3)]:
        site.routes["/"] = Answer(json.dumps({"rows": [{"id": "A"}]}), headers={"X-Total-Count": total})
        said = cli(workspace, "run", exits=exits).stderr
    assert "claims 2 items and gave 1" in said
    assert select(workspace, "SELECT complete FROM runs ORDER BY started_at") == [(True,), (False,)]


def test_a_list_of_links_is_counted_by_them(workspace, site):
    table = '[extract]\ntotal = { css = "h2" }\n[extract.fields]\nsource_id = { css = "h1" }'
    source_for(workspace, [site.url], LINKS + table)
    for total, exits in [(2, 0), (3, 3)]:
        site.routes = {"/": links("/a", "/a#reviews", "/b") + f"<h2>{total} hats", "/a": "<h1>A", "/b": "<h1>B"}
        said = cli(workspace, "run", exits=exits).stderr
    assert "claims 3 items and gave 2" in said


def test_a_menu_page_may_show_the_total_of_its_lists(extractor, captures, extract):
    bodies = {"shop": {"rows": [], "total": 5}, "hats": {"rows": [{"id": "A"}], "total": 1}}
    pages = captures({at: Answer.json(body) for at, body in bodies.items()})
    pages = [page._replace(gave_links=page.url.endswith("/shop")) for page in pages]
    assert extract(extractor(API), pages)[1].totals.shortfall() is None
