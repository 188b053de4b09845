import json

from support.command import cli
from support.folders import write, write_source
from support.shop import SALE_AWARE, SOURCE, product_page, url_of, write_day
from support.site import Answer


def tried(workspace, *words, exits=0):
    return json.loads(cli(workspace, "try", "shop", *words, "--json", exits=exits).stdout)


def test_init_makes_the_folder_shows_rows_and_says_what_is_next(workspace, site):
    site.routes["/api"] = Answer.json([{"id": 7, "name": "Pan\x1b[2J", "price": 19.99, "currency": "EUR"}])
    done = cli(workspace, "-C", "new/prices", "init", "shop", site.url + "/api")
    assert "19.99 EUR" in done.stdout
    assert "\x1b" not in done.stdout
    assert "new/prices' run shop" in done.stderr
    assert "Result: 1 item" in cli(workspace, "-C", "new/prices", "try", "shop").stdout


def test_init_exits_3_if_no_idea_passes_and_says_what_to_do(workspace):
    cards = "".join(f'<li><a href="/p/{n}">Lamp {n}</a><b>£5.00</b></li>' for n in range(3))
    write(workspace, "saved.html", f"<p>30 products</p><ul>{cards}</ul>")
    said = cli(workspace, "init", "shop", "saved.html", "--url", "https://shop.example/all", exits=3).stderr
    assert said.count("Fill in follow or pages") == 1
    assert "It expects to cover 3 of the 30 items that the site claims." in said


def test_try_reads_the_newest_capture_and_writes_nothing(workspace):
    write_source(workspace, SALE_AWARE)
    write_day(workspace, 0, {"A": 9})
    write_day(workspace, 1, {"A": (9, 7), "B": 3})
    before = sorted(workspace.root.rglob("*"))
    price = tried(workspace)["rows"][0]["fields"]["price_cents"]
    assert price == {"value": 700, "raw": "7 €", "branch": "sale", "error": None}
    assert tried(workspace, "--url", url_of("B"))["rows"][0]["fields"]["price_cents"]["value"] == 300
    assert sorted(workspace.root.rglob("*")) == before


def test_try_shows_why_a_saved_page_fails(workspace):
    write_source(
        workspace, SOURCE.replace("[extract.fields]", '[extract]\nrequired = ["price_cents"]\n[extract.fields]')
    )
    write(workspace, "saved.html", product_page("A", "5 € or 6"))
    shown = cli(workspace, "try", "shop", "saved.html", exits=3).stdout
    assert "more than one price" in shown
    assert "Result: failed (price_cents is required, and is unreadable" in shown


def test_try_shows_the_links_of_a_list_and_the_rows_of_an_item(workspace, site):
    fetch = f'[fetch]\nurls = ["{site.url}/1"]\nfollow = {{ css = ".next" }}\nlinks = {{ css = ".item" }}\n'
    write_source(workspace, SOURCE + fetch)
    links = '<a class="item" href="/p/A">A</a><a class="next" href="/3">3</a>'
    site.routes = {"/2": links, "/p/A": product_page("A", 5) + links}
    assert tried(workspace, site.url + "/2")["links"] == {"follow": [site.url + "/3"], "links": [site.url + "/p/A"]}
    assert tried(workspace, site.url + "/p/A")["verdict"] == "items"
    assert tried(workspace, site.url + "/p/B")["verdict"] == "gone"


def test_try_ends_an_extractor_that_hangs(workspace):
    write(workspace, "sources/shop.py", "def extract(page):\n    while True:\n        pass\n    yield {}\n")
    write_source(workspace, '[extract]\npython = "shop.py"\n[limits]\npage_seconds = 0.2\n')
    write(workspace, "saved.html", "<p>")
    assert "limits.page_seconds" in tried(workspace, "saved.html", exits=3)["reason"]
