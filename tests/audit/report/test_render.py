import tomllib
from decimal import Decimal
from types import SimpleNamespace

import pytest
from selectolax.lexbor import LexborHTMLParser

from scrapeledger import Workspace
from scrapeledger.audit.report.charts import step_plots
from scrapeledger.audit.report.gather import gather
from scrapeledger.audit.report.render import link, render
from scrapeledger.batch.info import ExtractorInfo
from scrapeledger.showing import plain_link
from scrapeledger.workspace.reporting import Reporter
from scrapeledger.workspace.times import Window

from support.command import cli
from support.folders import on_day
from support.histories import JOB, catalogue, take_in, write_run


def page_of(workspace, sources=(), since=None):
    take_in(workspace)
    return LexborHTMLParser(render(gather(workspace, sources, Window(since), Reporter())))


def words(node):
    return " ".join(node.text().split())


def section(page, heading):
    return next((found for found in page.css("section") if words(found.css_first("h2")).startswith(heading)), None)


def lines(page, heading):
    return [[words(cell) for cell in line.css("td")] for line in section(page, heading).css("tbody tr")]


def bullets(page, heading):
    return [words(line) for line in section(page, heading).css("li")]


def links(page, heading):
    return {words(each): each.attributes["href"] for each in section(page, heading).css("a")}


def clock_at(monkeypatch, day):
    monkeypatch.setattr("scrapeledger.audit.report.gather.now", lambda: on_day(day))


def test_each_change_is_in_one_list(workspace):
    items = catalogue(6)
    write_run(workspace, 0, items)
    items["K000"]["price_cents"], items["K001"]["price_cents"], items["K002"]["price_cents"] = 900, 550, 1500
    items["K003"] |= {"price_cents": 5, "currency": "JPY"}
    items["NEW"] = items.pop("K004")
    write_run(workspace, 1, items)
    page = page_of(workspace)
    assert lines(page, "Biggest drops") == [
        ["Thing 1 K001", "11.00 EUR", "5.50 EUR", "−50.0%", "2 Mar"],
        ["Thing 0 K000", "10.00 EUR", "9.00 EUR", "−10.0%", "2 Mar"],
    ]
    assert lines(page, "Biggest rises") == [["Thing 2 K002", "12.00 EUR", "15.00 EUR", "+25.0%", "2 Mar"]]
    assert lines(page, "New") == [["Thing 4 NEW", "14.00 EUR", "2 Mar"]]
    assert lines(page, "Delisted") == [["Thing 4 K004", "14.00 EUR", "2 Mar"]]
    others = [line[1:4] for line in lines(page, "Other changes")]
    assert others == [["currency", "EUR", "JPY"], ["price", "13.00 EUR", "5 JPY"]]
    assert len(section(page, "Price history").css("svg")) == 3
    assert "12 rows read became 13" in words(section(page, "Storage"))


def test_a_long_list_is_capped_and_a_busy_field_hides_no_other(workspace):
    write_run(workspace, 0, catalogue(50, brand="A"))
    write_run(workspace, 1, catalogue(50, brand="B", title=lambda n: f"Thing {n}" + "!" * (n == 49)))
    page = page_of(workspace)
    assert "Showing 20 of 51" in words(section(page, "Other changes"))
    assert "Thing 49!" in [line[3] for line in lines(page, "Other changes")]


def test_a_repair_shows_as_corrections_and_a_deploy(workspace):
    write_run(workspace, 0, catalogue(2))
    write_run(workspace, 1, catalogue(2, price_cents=lambda n: 1000))
    take_in(workspace)
    for day, version in enumerate(["v2", "v2", "v3"]):
        write_run(workspace, day, catalogue(2), version=version)
    page = page_of(workspace)
    assert section(page, "Biggest drops") is None
    assert bullets(page, "Corrections") == [
        "1 change of “price” withdrawn, for 1 item, seen on 2 Mar. Thing 1 K001 did not go from 11.00 EUR to 10.00 EUR."
    ]
    assert page.css("path.deploy") and "New extractor versions: 3 Mar (v3)" in words(section(page, "Field health"))


def test_page_text_stays_text_and_nothing_is_loaded(workspace):
    hostile = '"><script>go()</script><img src=x>\u202e\x1b'
    write_run(workspace, 0, {hostile: {"title": "Pan", "price_cents": 9}})
    changed = {"title": hostile, "price_cents": 5, "product_url": "javascript:go()", "via": hostile}
    write_run(workspace, 1, {hostile: changed})
    page = page_of(workspace)
    assert page.css("script, img, link, [src], [href]:not([href^='#'])") == []
    assert "<script>go()" in lines(page, "Other changes")[0][3]
    assert not any(text in page.html for text in ("\u202e", "\x1b", workspace.root.name))


def test_long_texts_are_cut_to_where_they_differ(workspace):
    for day, end in enumerate(["red", "blue"]):
        write_run(workspace, day, catalogue(1, title="very " * 100 + end))
    ((_, _, old, new, _),) = lines(page_of(workspace), "Other changes")
    assert old.endswith("very red") and new.endswith("very blue") and len(new) < 60


def test_sources_and_schemas_share_a_page_unless_one_is_named(workspace):
    for day in range(2):
        write_run(workspace, day, catalogue(2))
        jobs = {f"J{n}": {"name": "Cook", "tags": f'["day {day}"]'} for n in range(day + 1)}
        write_run(workspace, day, jobs, source="board", schema=JOB)
    assert [words(heading) for heading in page_of(workspace).css("h2.table")] == ["Jobs", "Products"]
    page = page_of(workspace, ["board"])
    assert lines(page, "Other changes") == [["Cook J0", "tags", "removed day 0", "added day 1", "2 Mar"]]
    assert "drops" not in words(page.body) and "Thing" not in words(page.body)


def test_a_period_without_runs_says_so(workspace):
    write_run(workspace, 0, catalogue(2))
    assert "No run falls in this period" in words(page_of(workspace, since=on_day(5)).body)


@pytest.mark.parametrize(
    "url", [None, "data:text/html,x", "//a.example", "https://u:p@a.example", "http://[", "https://a.example/${KEY}"]
)
def test_only_ordinary_web_addresses_are_linked(url):
    assert plain_link(url) is None


def test_a_missing_value_is_a_gap_in_the_line():
    history = [(on_day(day), value) for day, value in ((0, Decimal(5)), (1, None), (2, Decimal(3)), (4, Decimal(3)))]
    assert step_plots([history]).line == "M0.0 10.0L25.0 10.0h0M50.0 90.0L100.0 90.0h0"


def test_an_item_that_is_not_asked_for_is_not_among_the_delistings(workspace):
    write_run(workspace, 0, catalogue(6), scope="wide")
    write_run(workspace, 1, catalogue(5), scope="narrow")
    write_run(workspace, 2, catalogue(4), scope="narrow")
    assert [line[0] for line in lines(page_of(workspace), "Delisted")] == ["Thing 4 K004"]
    assert "listed (cause unasked)" in cli(workspace, "changes", "--format", "table").stdout


def test_an_item_counts_by_its_last_change_of_stock(workspace):
    for day, out in enumerate([{1}, {0, 2, 3}, {0, 3}]):
        items = catalogue(20)
        for number, values in enumerate(items.values()):
            values |= {"in_stock": number not in out, "availability": "OutOfStock" if number in out else "InStock"}
        if day == 2:
            items["K003"]["in_stock"] = None
        write_run(workspace, day, items)
    page = page_of(workspace)
    assert lines(page, "Sold out") == [["Thing 0 K000", "10.00 EUR", "2 Mar"]]
    assert [line[0] for line in lines(page, "Back in stock")] == ["Thing 2 K002 changed 2 times", "Thing 1 K001"]
    assert {line[0] for line in lines(page, "Other changes")} == {"Thing 3 K003"}


def test_each_source_has_totals_that_count_past_the_end_of_a_list(workspace):
    for day in range(2):
        write_run(workspace, day, catalogue(30, price_cents=lambda n, day=day: 2000 - day * (n + 1)))
        write_run(workspace, day, catalogue(5 + day, in_stock=lambda n, day=day: n >= day), source="outlet")
    assert lines(page_of(workspace), "By source") == [
        ["outlet", "6", "0", "0", "1", "0", "1", "0", "0"],
        ["shop", "30", "30", "0", "0", "0", "0", "0", "0"],
    ]


def test_a_large_repair_is_one_line_for_each_kind(workspace):
    for day in range(3):
        write_run(workspace, day, catalogue(price_cents=lambda n, day=day: 1000 + day))
    take_in(workspace)
    for day in range(3):
        write_run(workspace, day, catalogue(price_cents=1000), version="v2")
    (line,) = bullets(page_of(workspace), "Corrections")
    assert line.startswith("80 changes of “price” withdrawn, for 40 items, seen from 2 Mar to 3 Mar. For example, ")


def test_runs_that_fell_short_come_first(workspace, monkeypatch):
    for day in (0, 1, 2, 8):
        write_run(workspace, day, catalogue())
    write_run(workspace, 5, catalogue(30), problem="a list page failed: https://shop.example/?key=secret")
    write_run(workspace, 6, catalogue(1), failed=39, problem="blocked")
    write_run(workspace, 7, catalogue(price_cents=None))
    write_run(workspace, 9, catalogue(5))
    take_in(workspace)
    Workspace(workspace.root).void("shop", since=on_day(7.9), until=on_day(8.1))
    clock_at(monkeypatch, 9.5)
    page = page_of(workspace)
    assert words(page.css_first("main h2")) == "Gaps in the data" and "secret" not in page.html
    assert [line.split(". ")[0] for line in bullets(page, "Gaps")] == [
        "Delisting was held back for 35 items that went missing on 10 Mar, in case the site was at fault",
        "No run between 3 Mar and 6 Mar",
        "1 run covered only part of the site on 6 Mar.",
        "1 run failed on 7 Mar",
        "“Price” was held back for 40 items on 8 Mar",
        "1 run set aside as wrong, on 9 Mar",
    ]


def test_weekends_and_old_trouble_are_no_gaps_but_a_stop_is(workspace, monkeypatch):
    write_run(workspace, 1, catalogue(1), problem="stopped")
    for day in (2, 3, 4, 5, 8, 9, 10):  # Day 5 is a Friday.
        write_run(workspace, day, catalogue(2))
    clock_at(monkeypatch, 11)
    assert section(page_of(workspace), "Gaps") is None
    clock_at(monkeypatch, 13)
    assert bullets(page_of(workspace), "Gaps") == ["No run since 11 Mar. Its figures are from then."]
    workspace.source_file("shop").unlink()
    assert section(page_of(workspace), "Gaps") is None


def test_links_lead_to_own_pages_and_no_url_is_printed(workspace):
    site = "https://shop.example"
    on_list = {"url": f"{site}/list"}
    items = {
        "A": on_list | {"title": "Stated", "product_url": f"{site}/a"},
        "B": on_list | {"title": "Listed"},
        f"{site}/p/blue-kettle.html?size=2": on_list,
        "/p/pan": on_list | {"title": "Pan", "sku": "P-1"},
        "C": {"title": "Data", "url": f"{site}/api/c"},
    }
    write_run(workspace, 0, catalogue(4))
    write_run(workspace, 1, catalogue(5) | items)
    page = page_of(workspace)
    names = {line[0] for line in lines(page, "New")}
    assert names == {"Stated A", "Listed B", "blue kettle 2", "Pan P-1", "Data C", "Thing 4 K004"}
    assert links(page, "New") == {
        "Stated": f"{site}/a",
        "blue kettle 2": f"{site}/p/blue-kettle.html?size=2",
        "Thing 4": f"{site}/K004",
    }


@pytest.mark.parametrize(
    ("rules", "is_linked"),
    [
        ('[extract.fields]\nsource_id = { css = "h1" }', True),
        ('[extract.fields]\nsource_id = [{ css = "script", json = "id" }]', True),
        ('[extract.fields]\nsource_id = { json = "id" }', False),
        ('[extract]\nitems = { css = "li" }\n[extract.fields]\nsource_id = { css = "h1" }', False),
    ],
)
def test_the_page_that_was_read_is_linked_unless_the_rules_are_for_lists_or_json(rules, is_linked):
    batch = SimpleNamespace(extractor=ExtractorInfo(version="v1", extract=tomllib.loads(rules)["extract"]))
    line = {"source_id": "A", "stated_page": None, "url": "https://a.example/1", "batch_id": 1}
    assert bool(link(line | {"has_page_to_itself": True}, {1: batch})) == is_linked
