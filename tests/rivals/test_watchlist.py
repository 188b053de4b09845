import json

import pytest

from scrapeledger import UsageError, Workspace

from support.command import select
from support.folders import write
from support.products import json_ld, offer, product
from support.site import Site


def page(title, price):
    return json_ld(product("1001", offer(price), name=title))


@pytest.fixture
def other():
    with Site() as site:
        yield site


def run(workspace):
    """With no delay, which a new shop's file has."""
    for path in (workspace.root / "sources").glob("*.toml"):
        path.write_text(path.read_text().replace("delay = 1.0", "delay = 0"))
    return Workspace(workspace.root).run()


def test_a_sheet_is_followed_and_an_undercut_is_told_once(workspace, site, other):
    api, told = Workspace(workspace.root), []
    site.routes["/a"], other.routes["/b"] = page("Water boiler", 45), page("Pitcher", 12)
    site.routes["/hook"] = lambda visit: told.append(json.loads(visit.body)["message"]) or "ok"
    north, south = f"1,M1,{site.url}/a\n", f"2,M2,{other.url}/b\n"
    sheet = write(workspace, "links.csv", f"No.,Article,Link\n{north}")
    assert api.init("watch", sheet).ok
    write(workspace, "sources/mine.toml", "")
    ours = write(
        workspace, "2026-03-01.csv", "source_id,title,price_cents,currency\nM1,Kettle,4000,EUR\nM2,Jug,1000,EUR\n"
    )
    api.import_("mine", ours, time_from_name="%Y-%m-%d")
    write(workspace, "alerts.toml", f'[a]\nto = "json://127.0.0.1:{site.server_port}/hook"\nundercut = "mine"')

    sheet.write_text(f"No.,Article,Link\n{north}{south}")
    assert run(workspace).ok
    api.match("mine", "watch", write=True)
    assert api.rivals("mine")["other_price_cents"].to_pylist() == [4500, 1200]

    # A night on which the price cannot be read does not end the undercut.
    for price in (36, "ask 1 or 2", 35):
        site.routes["/a"] = page("Water boiler", price)
        run(workspace)
    name = f"watch-127.0.0.1-{site.server_port}"
    assert [text.replace("․", ".") for text in told] == [
        f"• Kettle: 36.00 EUR at {name}, against our 40.00 EUR (-10%)\n{site.url}/a"
    ]

    sheet.write_text(f"No.,Article,Link\n{south}")
    assert run(workspace).ok and api.rivals("mine")["source_id"].to_pylist() == ["M2"]
    sheet.write_text(f"No.,Article,Link\n{north}{south}")
    assert run(workspace).ok and len(api.rivals("mine")) == 2


def watch(workspace, site, link="/a"):
    """Match our kettle, at 40.00, with the one at the link. It gives the list that alerts are added to."""
    api, told = Workspace(workspace.root), []
    site.routes["/hook"] = lambda visit: told.append(json.loads(visit.body)["message"].replace("․", ".")) or "ok"
    api.init("watch", write(workspace, "links.csv", f"Article,Link\nM1,{site.url}{link}\n"))
    write(workspace, "sources/mine.toml", "")
    ours = write(workspace, "2026-03-01.csv", "source_id,title,price_cents,currency\nM1,Kettle,4000,EUR\nM2,Jug,9,EUR")
    api.import_("mine", ours, time_from_name="%Y-%m-%d")
    write(workspace, "alerts.toml", f'[a]\nto = "json://127.0.0.1:{site.server_port}/hook"\nundercut = "mine"')
    run(workspace)
    api.match("mine", write=True)
    return told


def test_a_link_to_one_variant_is_a_certain_match(workspace, site):
    sizes = [product(size, offer(cents), url=f"{site.url}/a?variant={size}") for size, cents in (("S", 45), ("L", 55))]
    site.routes["/a?variant=L"] = site.routes["/a"] = json_ld({"@type": "ProductGroup", "hasVariant": sizes})
    watch(workspace, site, "/a?variant=L")
    assert Workspace(workspace.root).rivals("mine")["other_source_id"].to_pylist() == ["L"]


def test_a_pair_that_the_sheet_no_longer_has_is_pointed_out(workspace, site):
    site.routes["/a"] = page("Kettle", 45)
    watch(workspace, site)
    write(workspace, "links.csv", f"Article,Link\nM2,{site.url}/a\n")
    why = Workspace(workspace.root).match("mine")["why"].to_pylist()
    assert why == ["confirmed in matches.csv, but the watchlist has it beside M2", "beside its link in the watchlist"]


def test_an_absurd_undercut_says_so_and_is_not_sent_again_under_a_new_key(workspace, site):
    site.routes["/a"] = page("Kettle", 0.45)
    told, api = watch(workspace, site), Workspace(workspace.root)
    api.notify()
    name = f"watch-127.0.0.1-{site.server_port}"
    with workspace.source_file(name).open("a") as file:
        file.write('[extract]\nreader = "product"\n[extract.fields]\nsource_id = { product = "title" }\n')
    api.reparse(name)
    api.ingest()
    api.match("mine", write=True)
    api.notify()
    assert api.rivals("mine")["other_source_id"].to_pylist() == ["Kettle"]
    assert len(told) == 1 and "which may be a mistake" in told[0]


def test_an_undercut_that_proves_wrong_is_taken_back_and_one_that_ends_is_not(workspace, site):
    site.routes["/a"] = page("Kettle", 45)
    told, api = watch(workspace, site), Workspace(workspace.root)
    for price in (36, 45):
        site.routes["/a"] = page("Kettle", price)
        run(workspace)
    assert len(told) == 1

    name = f"watch-127.0.0.1-{site.server_port}"
    (start,) = select(workspace, f"SELECT started_at FROM runs WHERE source = '{name}' ORDER BY 1 LIMIT 1 OFFSET 1")[0]
    (end,) = select(workspace, "SELECT min(changed_at) FROM product_changes")[0]
    api.void(name, since=start, until=end)
    api.notify()
    api.notify()
    assert told[1:] == [f"• Taken back: Kettle: “36.00 EUR at {name}” on {end:%Y-%m-%d} was no undercut."]


def test_a_sheet_with_no_link_is_refused(workspace):
    with pytest.raises(UsageError, match=r"links\.csv has no link"):
        Workspace(workspace.root).init("watch", write(workspace, "links.csv", "sku,name\n1,Kettle\n"))
