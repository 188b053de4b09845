"""A page that both `follow` and `links` lead to."""

import threading
from collections import Counter

import pytest

from scrapeledger import Error, Workspace

from support.crawling import crawl, links, source_for
from support.site import Answer

RULES = """concurrency = 1
conditional = true
follow = { css = "a.list" }
links = { css = "a.item" }
[extract.fields]
source_id = { css = "h1" }
"""


def unchanging(body):
    return lambda visit: Answer(status=304) if visit.headers["If-None-Match"] else Answer(body, headers={"ETag": '"1"'})


def keys(ours):
    return sorted(ours.sql("SELECT source_id FROM products WHERE delisted_at IS NULL")["source_id"].to_pylist())


@pytest.mark.parametrize(("first", "later"), [("item list", ""), ("list", "item"), ("item", "list")])
def test_it_is_fetched_once_and_gives_rows_and_links(workspace, site, first, later):
    products = ("/pan", "/plain", "/gone")
    site.routes = {
        "/": links(*products, kind=first) + links("/2", kind="list") + links("/red"),
        "/2": links(*products, kind=later) + links("/red"),
        "/pan": unchanging("<h1>pan</h1>" + links("/red", "/blue")),
    }
    site.routes |= {f"/{name}": f"<h1>{name}</h1>" for name in ("plain", "red", "blue")}
    source_for(workspace, [site.url], RULES)
    ours = Workspace(workspace.root)
    for _ in range(2):
        site.visits.clear()
        assert ours.run().findings == []
        assert set(Counter(site.paths).values()) == {1}
        assert keys(ours) == ["blue", "pan", "plain", "red"]
    assert ours.verify().ok
    assert b"<h1>pan" in ours.trace("shop", "pan", body=True, bundle=True).body


def test_when_it_fails_its_links_are_not_taken_for_gone(workspace, site):
    site.routes = {"/": links("/pan", kind="item list"), "/pan": Answer("Down", 500)}
    source_for(workspace, [site.url], RULES)
    ours = Workspace(workspace.root)
    ours.fetch("shop")
    assert "partial run" in [finding.rule for finding in ours.parse("shop").findings]


def test_its_second_role_outlasts_an_interruption(workspace, site):
    stop, released = threading.Event(), threading.Event()
    site.routes = {"/": links("/pan", kind="item list"), "/pan": "<h1>pan</h1>" + links("/red")}
    site.routes["/red"] = lambda _: (stop.set(), released.wait(10), "<h1>red</h1>")[-1]
    with pytest.raises(Error, match="--resume"):
        crawl(workspace, [site.url], RULES, stop=stop)
    released.set()
    ours = Workspace(workspace.root)
    assert ours.run(resume=True).ok
    assert (site.paths.count("/pan"), keys(ours)) == (1, ["pan", "red"])
