"""A card's values on its item, from the crawl to `trace`."""

import pytest

from scrapeledger import UsageError, Workspace

from support.folders import on_day, write, write_archive, write_source
from support.site import Answer

FIELDS = """card = { css = ".job" }
[extract.fields]
source_id = { url = true, regex = '/job/(\\d+)' }
text = { css = "h1" }
count = { from = "card", css = "b" }
"""
JOBS = {f"job/{number}": f"<h1>Job {number}</h1>" for number in (1, 2)}


def card(href, pay="", more=""):
    return f'<div class="job"><a href="{href}">More</a><b>{pay}</b>{more}</div>'


def counts(rows):
    return {row["source_id"]: row["errors"].get("count", row["count"]) for row in rows if row["outcome"] == "item"}


def test_cards_find_their_pages_by_any_link_but_a_shared_one(extractor, captures, extract):
    employer = '<a href="/job/99">Acme</a>'
    listed = '<base href="/job/">' + card("1#top", 40, employer) + card("../old?utm_source=x", 50, employer)
    moved = Answer(status=301, headers={"Location": "/job/2"})
    pages = {"old": moved, "job/2": JOBS["job/2"], "job/1": JOBS["job/1"], "job/99": "<h1>Acme</h1>", "all": listed}
    rows, tally = extract(extractor(FIELDS), captures(pages))
    assert counts(rows) == {"1": 40, "2": 50, "99": "no card links to this page"}
    assert tally.failed_pages == 0
    assert "failed" not in {row["outcome"] for row in rows}


@pytest.mark.parametrize("step", [1, -1])
def test_several_cards_agree_or_are_unreadable(extractor, captures, extract, step):
    lists = {"a": card("/job/1") + card("/job/2", 50), "b": card("/job/1", 40) + card("/job/2", 60)}
    rows, _ = extract(extractor(FIELDS), captures(dict([*lists.items(), *JOBS.items()][::step])))
    found = counts(rows)
    assert found["1"] == 40
    assert found["2"].startswith("its cards disagree")
    (first,) = (row for row in rows if row["source_id"] == "1")
    assert first["_card_captures"][first["_card_fields"]["count"]]["url"].endswith("/b")


@pytest.mark.parametrize(
    ("finder", "rule", "listed"),
    [
        ('json = "jobs"', 'json = "pay"', Answer.json({"jobs": [{"to": "job/1", "pay": 40}]})),
        ('json = "@"', 'json = "pay"', Answer("Link,Pay\n/job/1,40\n", headers={"Content-Type": "text/csv"})),
        ('css = "tr"', 'css = "tr > td + td"', '<table><tr data-href="/job/1"><td>1<td>40</table>'),
        ('css = "p"', 'css = "p", attr = "title"', '<a href="/job/1"><p title="40">One</p></a>'),
        ('xpath = "//tr"', 'xpath = "td[2]"', '<table><tr><td><a href="/job/1">1</a><td>40</table>'),
        ('css = "p"', 'xpath = "//a/following-sibling::b"', '<b>9</b><p><a href="/job/1">1</a><b>40</b>'),
        ('css = "item"', 'css = "pay"', "<rss><item><link>/job/1</link><pay>40</pay></item></rss>"),
    ],
)
def test_cards_of_each_kind(extractor, captures, extract, finder, rule, listed):
    table = FIELDS.replace('css = ".job"', finder).replace('css = "b"', rule)
    rows, _ = extract(extractor(f'match = "/job/"\n{table}'), captures({"all": listed, "job/1": JOBS["job/1"]}))
    assert counts(rows) == {"1": 40}


def test_a_card_does_not_vouch_for_its_page(extractor, captures, extract):
    blocked = "<title>Just a moment...</title><h1>Checking your browser before accessing the site</h1>"
    pages = {"all": card("/job/1", 40) + card("/job/2", 50), "job/1": blocked, "job/2": "<p>Soon</p>"}
    (first, second), _ = extract(extractor(FIELDS), captures(pages))
    assert first["outcome"] == "failed"
    assert (second["count"], list(second["errors"])) == (50, ["text"])


@pytest.mark.parametrize("test", ["page.card", "True"])
def test_python_gets_the_card(workspace, extractor, captures, extract, test):
    code = f"""def extract(page):
    yield {{"source_id": page.url[-1], "text": "Job", "count": page.card.css("b")[0].text() if {test} else None}}"""
    write(workspace, "sources/jobs.py", code)
    table = 'match = "/job/"\ncard = { css = ".job" }\npython = "jobs.py"'
    (first, second), _ = extract(extractor(table), captures({"all": card("/job/1", 40)} | JOBS))
    assert (first["count"], first["_card_fields"]) == (40, {"count": 0})
    assert second["outcome"] == "failed" or second["errors"]["count"] == "no card links to this page"


@pytest.mark.parametrize(
    ("table", "words"),
    [
        (FIELDS.partition("\n")[2], "reads from a card"),
        ('gone = { from = "card", css = "b" }\n' + FIELDS, "only a field's rule"),
    ],
)
def test_mistakes(extractor, table, words):
    with pytest.raises(UsageError, match=words):
        extractor(table)


SHOP = """[extract]
card = { css = ".job" }
[extract.fields]
source_id = { from = "card", css = "a", attr = "href", regex = '/job/(\\d+)' }
title = { css = "h1" }
price_cents = { from = "card", css = "b" }
"""


def moves(ours):
    found = ours.sql(
        "SELECT source_id, field, old_value, new_value FROM product_changes c JOIN products p ON p.id = c.product_id"
    )
    return [tuple(map(str, row.values())) for row in found.to_pylist()]


def test_a_changed_card_on_an_unchanged_page(workspace, site):
    crawl = f'[fetch]\nurls = ["{site.url}/all"]\ndelay = 0\nlinks = {{ css = "a" }}\nstrip_params = ["ref"]\n'
    write_source(workspace, crawl + SHOP)
    ours = Workspace(workspace.root)
    site.routes |= {f"/{path}": page for path, page in JOBS.items()}
    for pay in ("$40", "$45"):
        site.routes["/all"] = card("/job/1?ref=top", pay) + card("/job/2", "$50")
        assert ours.run().ok
    assert moves(ours) == [("1", "price_cents", "4000", "4500")]
    reused = ours.trace("shop", "2", field="price_cents", body=True)
    assert (reused.url, reused.card_for) == (f"{site.url}/all", f"{site.url}/job/2")
    assert b"$45" in reused.body
    assert ours.trace("shop", "2", field="title").url == f"{site.url}/job/2"
    assert ours.verify().ok
    assert ours.try_("shop", f"{site.url}/job/1").rows[0].fields["price_cents"].value == 4500
    (row,) = ours.extract("shop", JOBS["job/2"], url=f"{site.url}/job/2", card=site.routes["/all"])
    assert (row["price_cents"], row["errors"]) == (5000, {})


def test_a_failed_list_leaves_its_values_alone(workspace, site):
    write_source(
        workspace,
        f'[fetch]\nurls = ["{site.url}/all", "{site.url}/top"]\ndelay = 0\nretries = 0\nlinks = {{ css = "a" }}\n'
        + SHOP,
    )
    ours = Workspace(workspace.root)
    site.routes |= {"/job/1": JOBS["job/1"], "/top": card("/job/1")}
    for listed in (card("/job/1", "$40"), Answer("Down", 500)):
        site.routes["/all"] = listed
        ours.run()
    assert moves(ours) == []
    assert ours.sql("SELECT price_cents, stale_fields FROM products").to_pylist() == [
        {"price_cents": 4000, "stale_fields": ["price_cents"]}
    ]


def test_a_deploy_that_adds_the_card_reads_yesterdays_too(workspace):
    by_url = SHOP.replace('from = "card", css = "a", attr = "href"', "url = true")
    without = by_url.replace('card = { css = ".job" }', 'match = "/job/"').replace('from = "card", ', "")
    ours = Workspace(workspace.root)
    for day, (source, pay) in enumerate([(without, "$40"), (by_url, "$45")]):
        write_source(workspace, source)
        pages = JOBS | {"all": card("/job/1", pay) + card("/job/2", "$50")}
        write_archive(workspace, on_day(day), {f"https://shop.example/{path}": page for path, page in pages.items()})
        ours.run()
    assert moves(ours) == [("1", "price_cents", "4000", "4500")]
