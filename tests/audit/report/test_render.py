from decimal import Decimal

import pytest
from selectolax.lexbor import LexborHTMLParser

from scrapeledger.audit.report.charts import step_plot
from scrapeledger.audit.report.gather import gather
from scrapeledger.audit.report.render import render, web_link
from scrapeledger.workspace.reporting import Reporter

from support.command import cli
from support.folders import on_day
from support.histories import JOB, catalogue, take_in, write_run


def page_of(workspace, sources=(), since=None):
    take_in(workspace)
    return LexborHTMLParser(render(gather(workspace, sources, since, Reporter())))


def words(node):
    return " ".join(node.text().split())


def section(page, heading):
    return next(found for found in page.css("section") if words(found.css_first("h2")).startswith(heading))


def lines(page, heading):
    return [[words(cell) for cell in line.css("td")] for line in section(page, heading).css("tbody tr")]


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
    write_run(workspace, 0, catalogue(50))
    write_run(workspace, 1, catalogue(50, in_stock=False, title=lambda n: f"Thing {n}" + "!" * (n == 49)))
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
    assert lines(page, "Biggest drops") == []
    assert [line[2] for line in lines(page, "Corrections")] == ["Withdrawn: a change from 11.00 EUR to 10.00 EUR"]
    assert page.css("path.deploy") and "Deploys: 3 Mar (v3)" in words(section(page, "Field health"))


def test_page_text_stays_text_and_nothing_is_loaded(workspace):
    hostile = '"><script>go()</script><img src=x>\u202e\x1b'
    write_run(workspace, 0, {hostile: {"title": "Pan", "price_cents": 9}})
    changed = {"title": hostile, "price_cents": 5, "product_url": "javascript:go()", "via": hostile}
    write_run(workspace, 1, {hostile: changed})
    page = page_of(workspace)
    assert page.css("script, img, link, [src], [href]") == []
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
    assert lines(page, "Other changes") == [["Cook J0", "tags", '["day 0"]', '["day 1"]', "2 Mar"]]
    assert "drops" not in words(page.body) and "Thing" not in words(page.body)


def test_a_period_without_runs_says_so(workspace):
    write_run(workspace, 0, catalogue(2))
    assert "No run falls in this period" in words(page_of(workspace, since=on_day(5)).body)


@pytest.mark.parametrize(
    "url", [None, "data:text/html,x", "//a.example", "https://u:p@a.example", "http://[", "https://a.example/${KEY}"]
)
def test_only_ordinary_web_addresses_are_linked(url):
    assert web_link(url) is None


def test_a_missing_value_is_a_gap_in_the_line():
    history = [(on_day(day), value) for day, value in ((0, Decimal(5)), (1, None), (2, Decimal(3)), (4, Decimal(3)))]
    assert step_plot(history).line == "M0.0 10.0L25.0 10.0h0M50.0 90.0L100.0 90.0h0"


def test_an_item_that_is_not_asked_for_is_not_among_the_delistings(workspace):
    write_run(workspace, 0, catalogue(6), scope="wide")
    write_run(workspace, 1, catalogue(5), scope="narrow")
    write_run(workspace, 2, catalogue(4), scope="narrow")
    assert [line[0] for line in lines(page_of(workspace), "Delisted")] == ["Thing 4 K004"]
    assert "listed (cause unasked)" in cli(workspace, "changes", "--format", "table").stdout
