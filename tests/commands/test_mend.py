import json

import pytest

from scrapeledger import Workspace

from support.command import change_log, cli
from support.folders import write

SOURCE = """\
[fetch]
urls = ["{url}/list"]
delay = 0

[extract]
items = {{ css = ".card" }}  # each product

[extract.fields]
source_id = {{ css = ".sku" }}
price_cents = [
    # The usual one.
    {{ css = ".price" }},
]
"""


def cards(count, first=10):
    prices = [first, *range(11, 10 + count)]
    return "".join(
        f'<p class="card"><i class="sku">K{n}</i><b class="price">${p}.00</b></p>' for n, p in enumerate(prices)
    )


@pytest.fixture
def shop(workspace, site):
    workspace.source_file("shop").parent.mkdir()
    workspace.source_file("shop").write_text(SOURCE.format(url=site.url))
    return Workspace(workspace.root)


@pytest.mark.parametrize(("count", "renamed"), [(20, 'class="'), (4, 'class="price')])
@pytest.mark.sweep
def test_the_lost_days_are_recovered(workspace, shop, site, count, renamed):
    site.routes["/list"] = cards(count)
    shop.run()
    assert not shop.mend("shop", write=True).written
    site.routes["/list"] = cards(count, first=5).replace(renamed, renamed.replace('"', '"new-'))
    assert "redesign" in [each.rule for each in shop.run().findings]
    shop.run()
    assert "redesign" in [each.rule for each in shop.status().findings]
    assert shop.mend("shop", write=True).ok
    shop.reparse("shop")
    shop.ingest()
    assert [change[:4] for change in change_log(workspace)] == [("K0", "price_cents", 1000, 500)]
    assert shop.status().ok
    text = workspace.source_file("shop").read_text()
    assert "# each product" in text
    assert '    # The usual one.\n    { css = ".price" },\n' in text


def test_a_health_alert_names_mend_once(workspace, shop, site):
    write(workspace, "alerts.toml", f'[broken]\nto = "json://127.0.0.1:{site.server_port}/hook"\nhealth = true')
    site.routes = {"/list": cards(20), "/hook": "ok"}
    shop.run()
    site.routes["/list"] = cards(20).replace('"price', '"amount')
    shop.run()
    [message] = [json.loads(visit.body)["message"] for visit in site.visits if visit.path == "/hook"]
    assert message.splitlines()[:2] == [
        "• shop: redesign. The site seems to have been redesigned: price_cents stopped working.",
        "`scrape-cli mend shop` shows rules for the new layout.",
    ]
    assert shop.notify() == []


def test_mend_is_not_named_where_it_cannot_help(shop, site):
    site.routes["/list"] = cards(20)
    shop.run()
    site.routes["/list"] = "<h1>Access denied</h1>"
    assert "redesign" not in [each.rule for each in shop.run().findings]
    assert [each.rule for each in shop.mend("shop").findings] == ["broken rule"]


def test_the_store_stands_in_for_captures_that_are_gone(workspace, shop, site):
    site.routes["/list"] = cards(20)
    shop.run()
    for archive in workspace.captures("shop").rglob("*.warc.zst"):
        archive.unlink()
    site.routes["/list"] = cards(20).replace('"price', '"amount')
    shop.run()
    assert shop.mend("shop").rules["extract.fields.price_cents"][1]["css"] == ".amount"


def test_a_cards_rule_is_called_broken_only_when_it_is(workspace, site):
    rules = 'source_id = { url = true }\ntitle = { css = "h1" }\nprice_cents = { from = "card", css = ".pay" }'
    fetch = f'urls = ["{site.url}/list"]\ndelay = 0\nlinks = {{ css = "li a", attr = "href" }}'
    write(
        workspace,
        "sources/shop.toml",
        f'[fetch]\n{fetch}\n[extract]\ncard = {{ css = "li" }}\n[extract.fields]\n{rules}',
    )
    site.routes["/list"] = "".join(f'<li><a href="/p/{n}">See</a><b class="pay">${n + 10}</b></li>' for n in range(5))
    site.routes |= {f"/p/{n}": f"<h1>Pan {n}</h1>" for n in range(5)}
    shop = Workspace(workspace.root)
    shop.run()
    assert shop.mend("shop").findings == []
    site.routes["/list"] = site.routes["/list"].replace("pay", "wage")
    shop.run()
    (finding,) = shop.mend("shop").findings
    assert (finding.field, "card" in finding.remedy) == ("price_cents", True)


def test_mended_links_call_for_a_run_and_not_a_reparse(workspace, site):
    fetch = f'urls = ["{site.url}/list"]\ndelay = 0\nlinks = {{ css = ".card a", attr = "href" }}'
    rules = 'source_id = { url = true }\ntitle = { css = "h1" }'
    write(workspace, "sources/shop.toml", f"[fetch]\n{fetch}\n[extract.fields]\n{rules}")
    site.routes = {f"/p/{n}": f"<h1>Pan {n}</h1>" for n in range(5)}
    for name in ("card", "tile"):
        site.routes["/list"] = "".join(f'<li class="{name}"><a href="/p/{n}">See</a></li>' for n in range(5))
        Workspace(workspace.root).run()
    said = cli(workspace, "mend", "shop", "--write").stderr
    assert "scrape-cli run shop" in said and "reparse" not in said
