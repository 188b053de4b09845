"""From a site on loopback to the store: bare list pages, and the cause of a delisting."""

import json

import pytest

from scrapeledger.commands.parse import parse
from scrapeledger.commands.run import run
from scrapeledger.fetch.crawl import fetch_source
from scrapeledger.store.ingest import ingest
from scrapeledger.workspace.reporting import Reporter

from support.archives import response
from support.batches import DOZEN, Reading, Row, day_of, take
from support.command import change_log, cli, select
from support.crawling import redirect
from support.folders import on_day, write_archive, write_source
from support.shop import load
from support.site import Answer

FIELDS = '[extract.fields]\nsource_id = { css = "b" }\ntitle = { css = "b" }\n'
FOLLOW = 'follow = { css = "nav a", attr = "href" }\n'
LINKS = FOLLOW + 'links = { css = "p a", attr = "href" }\n'
CARDS = 'items = { css = "p" }\n'
EMPTY = 'empty = { css = ".none" }\n'


def listing(keys, menu=("/a", "/b")):
    """Each of `keys` is a card, with a link to the item's page."""
    nav = "".join(f'<a href="{path}">Aisle</a>' for path in menu)
    cards = "".join(f'<p><a href="/item/{key}"><b>{key}</b></a></p>' for key in keys)
    return f"<html><nav>{nav}</nav>{cards}</html>"


class Shop:
    """A source that is crawled on a day of the test's choosing."""

    def __init__(self, workspace, site):
        self.workspace, self.site, self.pages = workspace, site, site.routes
        self.pages |= {f"/item/{key}": f"<html><b>{key}</b></html>" for key in "ABCDEFGHXY"}
        self.pages |= {"/": listing(""), "/a": listing("AB"), "/b": listing("CD")}
        self.set_up()

    def set_up(self, paths=("/a",), fetch=FOLLOW, extract=CARDS, grace=0):
        urls = json.dumps([self.site.url + path for path in paths])
        text = f"delist_after_days = {grace}\n[fetch]\nurls = {urls}\ndelay = 0\n{fetch}[extract]\n{extract}{FIELDS}"
        self.source = write_source(self.workspace, text)

    def run(self, day):
        """The day's findings, as one text."""
        reporter = Reporter()
        fetch_source(self.workspace, self.source, reporter, clock=lambda: on_day(day))
        parse(self.workspace, self.source, reporter)
        ingest(self.workspace, reporter)
        return " ".join(f"{found.rule}: {found.problem} {found.remedy}" for found in reporter.of("shop").findings)

    def accept(self):
        ((file,),) = select(self.workspace, "SELECT arg_max(batch_file, started_at) FROM runs WHERE held")
        ingest(self.workspace, Reporter(), files=[self.workspace.root / file], lift_guards=True)

    @property
    def delisted(self):
        """The cause, by key."""
        changes = "product_changes JOIN products ON products.id = product_id"
        return dict(select(self.workspace, f"SELECT source_id, cause FROM {changes} WHERE new_value = 'false'"))


@pytest.fixture
def shop(workspace, site):
    return Shop(workspace, site)


STYLES = pytest.mark.parametrize("style", [{}, {"fetch": LINKS, "extract": ""}], ids=["cards", "links"])


@STYLES
@pytest.mark.parametrize("breakage", ["menu", "no link", "home", "sibling"])
def test_a_bare_page_holds_its_items_for_a_week(shop, style, breakage):
    shop.set_up(**style)
    assert shop.run(0) == ""
    shop.pages["/"] = listing("A")
    broken = {"menu": listing(""), "no link": "<html>Hello", "home": redirect("/"), "sibling": redirect("/a")}
    shop.pages["/b"] = broken[breakage]
    for day in (1, 7):
        said = shop.run(day)
        assert said.count(f"{shop.site.url}/b") == 1 and "`empty` rule" in said and shop.delisted == {}
        assert ("partial run" if breakage == "no link" else "2 missing items") in said
    assert "held misses" not in shop.run(8) and sorted(shop.delisted) == ["C", "D"]


def test_another_list_is_still_believed_and_status_tells_of_the_bare_one(shop):
    shop.set_up(["/"])
    assert shop.run(0) == ""
    shop.pages |= {"/a": listing("A"), "/b": listing("")}
    shop.run(1)
    assert shop.delisted == {"B": "site"}
    assert select(shop.workspace, "SELECT list(held ORDER BY started_at) FROM runs") == [([False, True],)]
    assert "/b gave no item" in cli(shop.workspace, "status", "--json", exits=3).stdout


@pytest.mark.parametrize(("parent", "delisted"), [("category", {"B": "site"}), ("pans", {})])
def test_a_last_number_may_be_a_lists_own(shop, parent, delisted):
    first, second = paths = [f"/{parent}/1", f"/{parent}/2"]
    shop.set_up(paths)
    for day, (one, two) in enumerate([("AB", "CD"), ("A", "")]):
        shop.pages |= {first: listing(one, paths), second: listing(two, paths)}
        shop.run(day)
    assert shop.delisted == delisted


def test_an_accept_ends_the_hold_for_good_and_leaves_the_grace(shop):
    shop.set_up(grace=2)
    shop.run(0)
    shop.pages["/b"] = listing("")
    shop.run(1)
    shop.accept()
    assert shop.run(2) == "" and shop.delisted == {}
    assert shop.run(3) == "" and sorted(shop.delisted) == ["C", "D"]


@pytest.mark.parametrize(("back", "gone"), [(listing("C"), "D"), (listing("") + '<i class="none">', "CD")])
def test_the_grace_starts_when_the_page_speaks_again(shop, back, gone):
    shop.set_up(grace=2, extract=CARDS + EMPTY)
    shop.run(0)
    shop.pages["/b"] = listing("")
    shop.run(1)
    shop.pages["/b"] = back
    assert shop.run(5) == "" and shop.delisted == {}
    assert shop.run(7) == "" and sorted(shop.delisted) == list(gone)


@STYLES
@pytest.mark.parametrize(("answer", "delisted"), [(listing("", ["/"]), ""), (Answer(status=404), "CD")])
def test_a_page_that_its_menu_dropped_is_still_bare(workspace, shop, style, answer, delisted):
    shop.set_up(["/"], **style)
    shop.pages |= {"/": listing("", ["/a", "/hub"]), "/a": listing("AB", ["/"]), "/hub": listing("", ["/b", "/"])}
    for day in range(3):
        reporter = Reporter()
        run(workspace, ["shop"], reporter, clock=lambda day=day: on_day(day))
        assert reporter.result.ok == bool(day == 0 or delisted)
        shop.pages |= {"/hub": listing("", ["/"]), "/b": answer}
    assert "".join(sorted(shop.delisted)) == delisted


def paged(*pages):
    paths = ["/a", *(f"/a?page={number}" for number in range(2, len(pages) + 1))]
    return {path: listing(keys, paths) for path, keys in zip(paths, pages, strict=True)}


@pytest.mark.parametrize("pages", [("XA", "", "DE", "F"), ("XY", "", "CD", "EF")])
def test_items_may_have_shifted_on_to_the_bare_page(shop, pages):
    shop.pages |= paged("AB", "CD", "EF")
    shop.run(0)
    shop.pages |= paged(*pages)
    assert "2 missing items" in shop.run(1) and shop.delisted == {}


@pytest.mark.parametrize(("second", "delisted"), [("", ""), ("C", "D")])
def test_a_bare_page_is_known_under_a_new_cursor(shop, second, delisted):
    for day, keys in enumerate(["CD", second, second]):
        path = f"/a?continuation=x{day}Y"
        shop.pages |= {"/a": listing("AB", [path]), path: listing(keys, ["/a"])}
        assert ("2 missing items" in shop.run(day)) == (not keys)
    assert "".join(shop.delisted) == delisted


def test_a_last_page_that_shrinking_left_bare_holds_nothing(shop):
    shop.pages |= paged("AB", "CD", "E")
    shop.run(0)
    shop.pages |= paged("BC", "DE", "")
    assert shop.run(1) == "" and shop.delisted == {"A": "site"}


@STYLES
def test_a_page_that_always_redirects_home_is_believed(shop, style):
    shop.set_up(["/shop"], **style)
    shop.pages |= {"/shop": redirect("/"), "/": listing("AB", [])}
    shop.run(0)
    shop.pages["/"] = listing("A", [])
    assert shop.run(1) == "" and shop.delisted == {"B": "site"}


def test_time_delists_nothing_while_no_page_gives_an_item(shop):
    shop.set_up(["/"])
    shop.run(0)
    shop.pages |= {"/": listing("", ["/new"]), "/new": listing("", ["/"]), "/a": listing(""), "/b": listing("")}
    for day in (1, 30):
        assert "4 missing items" in shop.run(day) and shop.delisted == {}
    shop.accept()
    assert len(shop.delisted) == 4


def test_a_blocked_page_is_never_bare(shop):
    shop.set_up(extract=CARDS + 'blocked = { css = "#wall" }\n')
    shop.run(0)
    shop.pages["/b"] = '<html><i id="wall">'
    for day in (1, 30):
        assert "held misses" not in shop.run(day) and shop.delisted == {}


@pytest.mark.parametrize("answer", [listing(""), redirect("https://shop.example/")], ids=["menu", "home"])
def test_a_bare_page_in_another_tools_archive(workspace, answer):
    write_source(workspace, f"whole_crawls = true\ndelist_after_days = 0\n[extract]\n{CARDS}{FIELDS}")
    for day, page, listed in [(0, listing("CD"), 4), (1, answer, 4), (8, answer, 2)]:
        write_archive(workspace, on_day(day), {"https://shop.example/": listing("AB"), "https://shop.example/b": page})
        load(workspace)
        assert select(workspace, "SELECT count(*) FROM products WHERE delisted_at IS NULL") == [(listed,)]


@pytest.mark.parametrize(
    ("home", "aisle", "complete"),
    [
        (listing(""), listing("A"), True),
        ('<html>Hold tight <a href="https://guard.example/why">Why?</a>', listing("A"), False),
        (listing(""), listing(""), False),
    ],
)
def test_a_menu_leaves_another_tools_crawl_complete(workspace, home, aisle, complete):
    write_source(workspace, f"whole_crawls = true\n[extract]\n{CARDS}{FIELDS}")
    write_archive(workspace, on_day(0), {"https://shop.example/": home, "https://shop.example/a": aisle})
    load(workspace)
    assert select(workspace, "SELECT complete FROM runs") == [(complete,)]


@STYLES
def test_a_start_url_that_is_removed_is_not_the_sites_doing(shop, style):
    shop.pages |= {"/a": listing("AB", []), "/b": listing("CD", [])}
    shop.set_up(["/a", "/b"], grace=2, **style)
    shop.run(0)
    shop.pages["/a"] = listing("A", [])
    shop.set_up(["/a"], grace=2, **style)
    for day in (1, 3):
        shop.run(day)
    assert shop.delisted == {"B": "site", "C": "unasked", "D": "unasked"}


@pytest.mark.parametrize("narrower", [{"fetch": LINKS + 'deny = ["/item/C$"]\n'}, {"extract": 'match = "/[ABD]$"\n'}])
def test_an_item_page_that_the_settings_leave_out(shop, narrower):
    settings = {"fetch": LINKS, "extract": ""}
    shop.set_up(**settings)
    shop.run(0)
    shop.pages["/b"] = listing("CX")
    shop.set_up(**settings | narrower)
    shop.run(1)
    assert shop.delisted["C"] == "unasked" != shop.delisted["D"]


def test_a_narrower_links_rule_is_not_the_sites_doing(shop):
    shop.set_up(fetch=LINKS, extract="", grace=3)
    shop.run(0)
    shop.set_up(fetch=LINKS.replace("p a", "p:first-of-type a"), extract="", grace=3)
    shop.run(1)
    shop.pages["/b"] = listing("X")
    for day in (2, 5):
        shop.run(day)
    assert shop.delisted == {"B": "unknown", "C": "site", "D": "unknown"}


def test_adding_a_url_blurs_nothing(shop):
    shop.set_up(extract=CARDS + EMPTY)
    shop.run(0)
    shop.pages |= {"/a": listing("A"), "/b": '<html><i class="none">', "/c": listing("X")}
    shop.set_up(["/a", "/c"], extract=CARDS + EMPTY)
    shop.run(1)
    assert shop.delisted == dict.fromkeys("BCD", "site")


def test_a_watch_list(shop):
    shop.set_up([f"/item/{key}" for key in "ABCD"], fetch="", extract="")
    shop.run(0)
    shop.pages |= {"/item/B": Answer(status=404), "/robots.txt": "User-agent: *\nDisallow: /item/C"}
    shop.set_up([f"/item/{key}" for key in "ABC"], fetch="", extract="")
    shop.run(1)
    assert shop.delisted == {"B": "site", "D": "unasked"}


def test_a_page_that_was_gone_before_a_deploy_is_still_the_sites_doing(workspace):
    def run(day, version, **outcomes):
        rows = [Row(key, on_day(day), outcome=outcome) for key, outcome in outcomes.items()]
        return Reading(f"day-{day}", rows, version=version, delist_after_days=1)

    take(workspace, run(0, "v1", A="item", B="item", C="item"), run(1, "v1", A="item", B="gone"))
    take(workspace, run(2, "v2", A="item"))
    causes = "SELECT source_id, cause FROM product_changes JOIN products p ON p.id = product_id ORDER BY 1"
    assert select(workspace, causes) == [("B", "site"), ("C", "unknown")]


@pytest.mark.parametrize(("format", "seconds", "day"), [(3, -40, 4), (3, 40, 4), (2, -40, 5)])
def test_a_grace_of_days_ends_on_the_same_run_whatever_the_seconds(workspace, format, seconds, day):
    days = [0, 1, 2, 3, 4 + seconds / 86400, 5]
    runs = [day_of(each, {"B" if each else "A": {}}, delist_after_days=3, format=format) for each in days]
    take(workspace, *runs)
    assert [change[4] for change in change_log(workspace)] == [on_day(days[day])]


def test_nothing_is_missed_where_items_are_never_delisted(workspace):
    runs = [day_of(0, DOZEN), day_of(30, {"Z": {}}), day_of(60, {"Y": {}})]
    for each in runs:
        each.delist_after_days = "never"
    assert take(workspace, *runs) == [] and change_log(workspace) == []


@pytest.mark.parametrize(
    ("root", "setting", "delisted"),
    [
        ('rss version="2.0"', "", 0),
        ('feed xmlns="http://www.w3.org/2005/Atom"', "", 0),
        ('rss xmlns:g="http://base.google.com/ns/1.0"', "", 1),
        ("catalogue", "", 1),
        ("rss", "delist_after_days = 3\n", 1),
    ],
)
def test_a_news_feed_delists_nothing_by_default(workspace, root, setting, delisted):
    rules = '[extract]\nitems = { css = "item" }\n[extract.fields]\nsource_id = { css = "id" }\n'
    write_source(workspace, f"whole_crawls = true\n{setting}{rules}")
    for day, key in [(0, "old"), (1, "new"), (9, "new")]:
        feed = f'<?xml version="1.0"?><!-- a > b --><{root}><item><id>{key}</id></item></{root.split()[0]}>'
        archive = workspace.captures("shop") / f"{day}.warc"
        archive.parent.mkdir(parents=True, exist_ok=True)
        archive.write_bytes(response("/feed", feed.encode(), day, headers="Content-Type: application/xml"))
    load(workspace)
    assert select(workspace, "SELECT count(*), count(delisted_at) FROM products") == [(2, delisted)]
