import json

import pytest

from scrapeledger import UsageError, Workspace

from support.archives import SHOP, crawl
from support.command import cli
from support.folders import write
from support.products import json_ld

SOURCE = "# Ours.\n[extract.fields]\nsource_id = {url=true}  # the address\n\n[limits]\nbody_mb = 5\n"


def product(n):
    return f'<h1>Pan {n}</h1><p class="price">${n + 10}.00</p>'


@pytest.fixture
def shop(workspace):
    workspace.source_file("shop").parent.mkdir()
    workspace.source_file("shop").write_text(SOURCE)
    crawl(workspace, {f"/p/{n}": product(n).encode() for n in range(5)})
    (workspace.root / "e.csv").write_text(
        f"URL;Title;Price Cents;Note\n{SHOP}/p/0;Pan 0;$10.00;x\n{SHOP}/p/1;Pan 1;;\n"
    )
    return workspace


def test_only_write_touches_the_file_and_it_keeps_the_rest(shop):
    shown = cli(shop, "learn", "shop", "e.csv").stdout
    assert '+price_cents = { css = ".price" }' in shown
    assert "title: 2 of 2 examples agree; found in 3 of 3 other items" in shown
    assert shop.source_file("shop").read_text() == SOURCE
    assert json.loads(cli(shop, "learn", "shop", "e.csv", "--write", "--json").stdout)["written"]
    added = 'address\ntitle = { css = "h1" }\nprice_cents = { css = ".price" }\n'
    assert shop.source_file("shop").read_text() == SOURCE.replace("address\n", added)


def test_an_example_that_disagrees_is_shown_beside_what_the_rule_reads(shop):
    write(shop, "e.csv", f"url,title\n{SHOP}/p/0,Pan 0\n{SHOP}/p/1,Pan 1\n{SHOP}/p/2,Wok\n")
    assert 'line 4: reads "Pan 2"; the example says "Wok"' in cli(shop, "learn", "shop", "e.csv", exits=3).stdout


def test_a_page_that_is_not_kept_is_fetched(shop, site):
    site.routes["/p/9"] = product(9)
    (shop.root / "e.jsonl").write_text(json.dumps({"url": f"{site.url}/p/9", "price_cents": 1900, "brand": "Acme"}))
    edit = Workspace(shop.root).learn("shop", "e.jsonl")
    assert edit.rules == {"extract.fields.price_cents": [{"css": ".price"}]}
    assert [finding.field for finding in edit.findings] == ["brand"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "has no example"),
        ("title\nPan\n", "line 2 has no `url`"),
        (f"url,titel\n{SHOP}/p/0,Pan\n", "line 2: .*Did you mean 'title'"),
        (f"url,price_cents\n{SHOP}/p/0,cheap\n", "line 2: 'cheap' does not suit"),
        (f"url,price_cents\n{SHOP}/p/0,$1,299\n", "line 2 has more cells"),
        (f'```\n{{"url": "{SHOP}/p/0", "title": "Pan"}}\n```\n', "line 1: .* is not valid JSON"),
        ("%PDF-1.7\n", "it is not text"),
        ("url,title\np/0,Pan\n", "line 2: "),
    ],
)
def test_a_mistake_in_the_examples_names_its_line(shop, text, message):
    (shop.root / "e.csv").write_text(text)
    with pytest.raises(UsageError, match=message):
        Workspace(shop.root).learn("shop", "e.csv")


@pytest.mark.parametrize("text", ["", '[extract]\nreader = "product"\n', '[extract.fields]\ngtin = { css = "q" }\n'])
@pytest.mark.parametrize(("field", "key"), [("category", "K7"), ("source_id", "Range 7")])
def test_rules_add_to_a_reader_that_works(workspace, text, field, key):
    def marked(n):
        data = {"@type": "Product", "name": f"Pan {n}", "sku": f"K{n}", "offers": {"price": "12.00"}}
        return f'{json_ld(data)}<h1>Pan {n}</h1><p class="range">Range {n}</p>'

    write(workspace, "sources/shop.toml", text)
    crawl(workspace, {f"/p/{n}": marked(n).encode() for n in range(3)})
    write(workspace, "e.csv", f"url,{field}\n{SHOP}/p/0,Range 0\n{SHOP}/p/1,Range 1\n")
    shop = Workspace(workspace.root)
    assert list(shop.learn("shop", "e.csv", write=True).rules) == [f"extract.fields.{field}"]
    (row,) = shop.extract("shop", marked(7), url=f"{SHOP}/p/7")
    assert (row["source_id"], row[field], row["title"], row["price_cents"]) == (key, "Range 7", "Pan 7", 1200)


def test_a_key_is_added_where_the_reader_finds_nothing(workspace):
    write(workspace, "sources/shop.toml", "")
    crawl(workspace, {f"/p/{n}": f"<h1>Pan {n}</h1>".encode() for n in range(3)})
    write(workspace, "e.csv", f"url,title\n{SHOP}/p/0,Pan 0\n{SHOP}/p/1,Pan 1\n")
    assert Workspace(workspace.root).learn("shop", "e.csv").rules["extract.fields.source_id"] == [{"url": True}]
