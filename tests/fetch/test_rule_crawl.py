"""Asking for what the last crawl reached and this one did not."""

import shutil
import threading
from datetime import timedelta

import pytest

from scrapeledger.archive import writer
from scrapeledger.archive.storage import run_id_in
from scrapeledger.audit.health.status import status
from scrapeledger.batch.void import set_void
from scrapeledger.commands.fetch import fetch
from scrapeledger.commands.run import run
from scrapeledger.errors import Error
from scrapeledger.fetch.crawl import fetch_source
from scrapeledger.workspace.reporting import Reporter
from scrapeledger.workspace.times import now

from support.batches import stored_batches
from support.crawling import FOLLOW, LINKS, Crawl, Notes, links, redirect, source_for
from support.site import Answer

CARDS = '[extract]\nitems = { css = "a.item" }\n[extract.fields]\nsource_id = { css = "b" }\n'
BY_SLUG = CARDS.replace('{ css = "b" }', "{ css = 'a', attr = 'href', regex = '/p/(\\w+)' }")
API = '[extract]\nitems = { json = "items" }\n[extract.fields]\nsource_id = { json = "id" }\n'
both_kinds = pytest.mark.parametrize("rules", [FOLLOW + LINKS, FOLLOW + CARDS], ids=["links", "cards"])


def page(keys, *following, query=""):
    cards = "".join(f'<a class="item" href="/p/{key}{query}"><b>{key}</b></a>' for key in keys)
    return links(*following, kind="next") + cards


class Shop:
    """Lists of two items at /1 to /5."""

    def __init__(self, workspace, site):
        self.workspace, self.site, self.routes = workspace, site, site.routes
        self.routes.update({f"/p/{key}": key for key in "ABCDEFGHIJ"})
        self.routes.update({"/1": page("AB", "/2"), "/2": page("CD", "/3"), "/3": page("EF", "/4")})
        self.routes.update({"/4": page("GH", "/5"), "/5": page("IJ")})

    def source(self, rules, starts=("/1",)):
        return source_for(self.workspace, [self.site.url + path for path in starts], rules)

    def crawl(self, rules, starts=("/1",), **options):
        self.site.visits.clear()
        reporter = Notes()
        fetch(self.workspace, self.source(rules, starts), reporter, **options)
        result = reporter.of("shop")
        self.lost = [each.problem.replace(self.site.url, "") for each in result.findings if each.rule == "lost link"]
        self.rules = [each.rule for each in result.findings]
        done = Crawl(self.workspace, result.files[-1], reporter)
        self.rechecked = [c.requested_url.removeprefix(self.site.url) for c in done.captures if c.route.recheck]
        self.lists = [path for path in self.site.paths if not path.startswith(("/p/", "/robots"))]
        return done


@pytest.fixture
def shop(workspace, site):
    return Shop(workspace, site)


@both_kinds
def test_a_lost_link_is_gone_through_and_told_until_it_is_back(shop, rules):
    shop.crawl(rules)
    shop.routes["/3"] = page("EF")
    for _ in range(2):
        shutil.rmtree(shop.workspace.root / ".scrape-cli")
        done = shop.crawl(rules)
        assert shop.lists == ["/1", "/2", "/3", "/4", "/5"] and shop.rechecked == [] and done.stopped is None
        assert shop.lost == ["/3 no longer leads to /4, which still gives items, so it was asked for from memory."]
    shop.routes["/3"] = page("EF", "/4")
    shop.crawl(rules)
    assert shop.rules == []


@pytest.mark.parametrize("bad_run", ["void", "ahead"])
def test_a_run_that_does_not_count_is_not_remembered(shop, workspace, bad_run):
    shop.crawl(FOLLOW + CARDS)
    healthy = dict(shop.routes)
    shop.routes.update({"/4": page("GH"), "/5": Answer(status=404)})
    error = timedelta(days=365 if bad_run == "ahead" else 0)
    path = fetch_source(workspace, shop.source(FOLLOW + CARDS), Reporter(), clock=lambda: now() + error)
    if bad_run == "void":
        set_void(workspace, "shop", run_id_in(path.name), void=True)
    shop.routes["/5"] = healthy["/5"]
    shop.crawl(FOLLOW + CARDS)
    assert shop.lists[-1] == "/5" and len(shop.lost) == 1


def test_status_tells_of_a_lost_link_and_each_run_knows_its_scope(shop, workspace):
    for more in ("", "timeout = 9\n", 'deny = ["/x"]\n'):
        shop.source(more + FOLLOW + CARDS)
        run(workspace, ["shop"], Reporter())
        shop.routes["/3"] = page("EF")
    first, second, third = (batch.run for batch in stored_batches(workspace))
    assert first.scope == second.scope != third.scope
    assert first.lost_link is None and third.lost_link == (f"{shop.site.url}/4", f"{shop.site.url}/3")
    assert [finding.rule for finding in status(workspace, ["shop"], now())[0].findings] == ["lost link"]


@both_kinds
@pytest.mark.parametrize(
    "answer", [Answer(status=404), Answer(status=400), "<p>No results", page("GH"), redirect("/1"), redirect("/new")]
)
def test_a_shorter_list_is_believed_and_forgotten(shop, rules, answer):
    shop.crawl(rules)
    shop.routes.update({"/4": page("GH"), "/5": answer, "/new": page("XY")})
    assert shop.crawl(rules).stopped is None and shop.rules == []
    assert shop.rechecked == (["/5", "/p/I", "/p/J"] if "links" in rules else ["/5"])
    shop.crawl(rules)
    assert shop.rechecked == [] and "/5" not in shop.lists


@both_kinds
@pytest.mark.parametrize("outage", [Answer(status=503), Answer(status=404), "<h1>Back soon</h1>"])
def test_the_memory_outlasts_an_outage_which_costs_few_requests(shop, rules, outage):
    shop.crawl(rules)
    healthy = dict(shop.routes)
    shop.routes.update(dict.fromkeys(healthy, outage))
    for _ in range(3):
        shop.crawl(rules)
        assert shop.site.paths == ["/robots.txt", "/1", "/2", "/3"] and shop.lost == []
    shop.routes.update(healthy | {"/4": page("GH")})
    shop.crawl(rules)
    assert shop.lists[-1] == "/5" and len(shop.lost) == 1


@both_kinds
def test_pages_behind_a_failed_one_are_fetched_with_no_lost_link(shop, rules):
    shop.crawl(rules)
    shop.routes["/2"] = Answer(status=500)
    shop.crawl(rules)
    assert shop.lists == ["/1", "/2", "/3", "/4", "/5"] and shop.rules == ["partial run"] and shop.rechecked == []


@both_kinds
def test_pages_that_share_an_error_page_with_its_menu_are_ordinary_captures(shop, rules):
    shop.crawl(rules)
    shop.routes.update(dict.fromkeys(["/2", "/3", "/4", "/5"], page("", "/1")))
    for _ in range(2):
        shop.crawl(rules)
        assert shop.lists == ["/1", "/2", "/3", "/4", "/5"] and shop.rechecked == [] and shop.lost == []


@pytest.mark.parametrize("answer", [Answer(status=503), "<p class='captcha'>"])
def test_a_page_that_could_not_be_asked_is_asked_again(shop, answer):
    rules = FOLLOW + LINKS + '[extract]\nblocked = { css = ".captcha" }\n'
    shop.crawl(rules)
    shop.routes.update({"/4": page("G"), "/5": answer, "/p/H": answer})
    for _ in range(2):
        assert "add it to fetch.deny" in shop.crawl(rules).stopped and shop.rechecked == ["/5", "/p/H"]
    shop.routes.update({"/5": Answer(status=404), "/p/H": Answer(status=404)})
    assert shop.crawl(rules).stopped is None and sorted(shop.rechecked) == ["/5", "/p/H", "/p/I", "/p/J"]
    shop.crawl(rules)
    assert shop.rechecked == []


@pytest.mark.parametrize("rules", [FOLLOW + LINKS, FOLLOW + BY_SLUG], ids=["links", "cards"])
@pytest.mark.parametrize("form", ["/list?after={day}-{n}", "/list/t{day}/{n}", "/list?page={n}&sid=s{day}"])
def test_urls_that_are_new_each_day_cost_nothing(shop, rules, form):
    for day, pages in enumerate([4, 4, 4, 3]):
        urls = ["/1", *(form.format(day=day, n=n) for n in range(1, pages))]
        for n, url in enumerate(urls):
            shop.routes[url] = page("ABCDEFGH"[2 * n : 2 * n + 2], *urls[n + 1 : n + 2], query=f"?sid={day}")
        shop.routes.update({f"/p/{key}?sid={day}": key for key in "ABCDEFGH"})
        shop.crawl(rules)
        assert shop.lists == urls and shop.rules == []
        assert shop.rechecked == ([] if pages == 4 else ["/p/G?sid=2", "/p/H?sid=2"])


def test_a_link_lost_among_session_urls_is_still_found(shop):
    for day in range(3):
        urls = ["/1", *(f"/list?page={n}&sid={day}" for n in range(2, 6))]
        for n, url in enumerate(urls):
            following = [] if day and n == 1 else urls[n + 1 : n + 2]
            shop.routes[url] = page("ABCDEFGHIJ"[2 * n : 2 * n + 2], *following)
        shop.crawl(FOLLOW + CARDS)
        assert len(shop.lists) == 5 and len(shop.lost) == min(day, 1)


def test_a_category_that_leaves_the_menu_as_another_joins_is_asked(shop):
    shop.routes.update({"/1": page("", "/c?n=a", "/c?n=b"), "/c?n=a": page("A"), "/c?n=b": page("B")})
    shop.crawl(FOLLOW + CARDS)
    shop.routes.update({"/1": page("", "/c?n=a", "/c?n=d"), "/c?n=d": page("D")})
    shop.crawl(FOLLOW + CARDS)
    assert shop.lists[-1] == "/c?n=b" and len(shop.lost) == 1


@pytest.mark.parametrize(
    ("more", "starts", "lists"),
    [
        (FOLLOW, ["/other"], ["/other"]),
        (FOLLOW + 'deny = ["/3"]\n', ["/1"], ["/1", "/2"]),
        (FOLLOW.replace("a.next", "a.next[href$='2']"), ["/1"], ["/1", "/2"]),
        ("", ["/1"], ["/1"]),
    ],
)
def test_what_the_user_stopped_asking_for_is_not_asked(shop, more, starts, lists):
    shop.routes["/other"] = page("A")
    shop.crawl(FOLLOW + LINKS, ["/1", "/other"])
    for _ in range(2):
        shop.crawl(more + LINKS, starts)
        assert shop.lists == lists and shop.rechecked == [] and shop.rules == []


def test_mending_follow_loses_nothing_even_at_the_second_try(shop):
    shop.crawl(FOLLOW + CARDS)
    shop.routes.update({path: text.replace('"next"', '"more"') for path, text in shop.routes.items()})
    for name, findings in [("next", 1), ("moar", 1), ("more", 0)]:
        shop.crawl(FOLLOW.replace("next", name) + CARDS)
        assert shop.lists == ["/1", "/2", "/3", "/4", "/5"] and len(shop.lost) == findings


@pytest.mark.parametrize("limit", ["max_pages = 3\n", "robots"])
def test_remembered_pages_are_asked_within_the_limits_and_not_forgotten(shop, limit):
    shop.crawl(FOLLOW + CARDS)
    shop.routes["/3"] = page("EF")
    if limit == "robots":
        shop.routes["/robots.txt"], limit = "User-agent: *\nDisallow: /4\nDisallow: /5", ""
    assert shop.crawl(limit + FOLLOW + CARDS).stopped and shop.lists == ["/1", "/2", "/3"]
    shop.routes["/robots.txt"] = ""
    shop.crawl(FOLLOW + CARDS)
    assert shop.lists[3:] == ["/4", "/5"]


@pytest.mark.parametrize("resume", [True, False])
def test_the_memory_outlasts_an_interruption(shop, resume):
    shop.crawl(FOLLOW + LINKS)
    stop = threading.Event()
    shop.routes.update({"/1": page("A", "/2"), "/3": page("EF")})
    shop.routes["/5"] = lambda _: (stop.set(), threading.Event().wait(0.5), page("IJ"))[-1]
    with pytest.raises(Error, match="was stopped"):
        fetch_source(shop.workspace, shop.source(FOLLOW + LINKS), Reporter(), stop=stop)
    shop.routes["/5"] = page("IJ")
    done = shop.crawl(FOLLOW + LINKS, resume=resume)
    assert len(shop.lost) == 1 and shop.rechecked == ["/p/B"] and len(done.captures) == 15
    assert shop.lists == (["/5"] if resume else ["/1", "/2", "/3", "/4", "/5"])


@both_kinds
def test_an_archive_that_stores_no_memory_is_read_for_it(shop, rules, monkeypatch):
    with monkeypatch.context() as patch:
        finish = writer.ArchiveWriter.finish
        patch.setattr(writer.ArchiveWriter, "finish", lambda self, memory, **rest: finish(self, **rest))
        shop.crawl(rules)
    shop.routes["/3"] = page("EF")
    shop.crawl(rules)
    assert shop.lists[3:] == ["/4", "/5"] and len(shop.lost) == 1


@pytest.mark.parametrize("rules", [FOLLOW + LINKS, FOLLOW + BY_SLUG], ids=["links", "cards"])
def test_a_vanished_items_address_is_asked_once(shop, rules):
    shop.crawl(rules)
    shop.routes.update({"/1": page("Z", "/2"), "/2": page("BD", "/3"), "/p/Z": "Z"})
    shop.routes.update({"/p/A": redirect("/p/Z", 301), "/p/C": Answer(status=404)})
    done = shop.crawl(rules)
    assert shop.rechecked == ["/p/A", "/p/C"] and shop.rules == []
    assert done["/p/A"].route.moved and not done["/p/C"].route.moved
    shop.crawl(rules)
    assert shop.rechecked == []


@pytest.mark.parametrize(("answer", "asked"), [("The same page", 2), (redirect("/p/A", 308), 6)])
def test_items_that_all_have_new_urls_are_asked_only_while_they_prove_to_have_moved(shop, answer, asked):
    for day in "12":
        shop.routes["/1"] = page([day + key for key in "ABCDEF"])
        shop.crawl(LINKS)
        shop.routes.update({f"/p/1{key}": answer for key in "ABCDEF"})
    assert len(shop.rechecked) == asked


def test_a_page_that_empties_in_the_middle_of_a_count_makes_the_run_partial(shop):
    def answer(*pages):
        for number, keys in enumerate([*pages, "", ""], 1):
            shop.routes[f"/1?page={number}"] = Answer.json({"items": [{"id": key} for key in keys]})
        return shop.crawl('pages = { param = "page" }\n' + API).stopped

    assert answer("AB", "CD", "EF") is None
    assert "page=2: it has lost its items" in answer("AB", "", "EF") and len(shop.lists) == 4
    assert answer("AB") is None and shop.rechecked == ["/1?page=3"] and shop.rules == []
    assert answer("AB") is None and len(shop.lists) == 2


@pytest.mark.parametrize(("first", "is_lost"), [("AB", True), ("ABCD", False)])
def test_a_part_that_leaves_a_sitemap_index_counts_unless_its_urls_went_to_other_parts(shop, first, is_lost):
    def sitemap(kind, entry, paths):
        return f"<{kind}>{''.join(f'<{entry}><loc>{shop.site.url}{path}</loc></{entry}>' for path in paths)}</{kind}>"

    for parts, keys in [(["/a.xml", "/b.xml"], "AB"), (["/a.xml"], first)]:
        shop.routes["/map.xml"] = sitemap("sitemapindex", "sitemap", parts)
        shop.routes["/a.xml"] = sitemap("urlset", "url", [f"/p/{key}" for key in keys])
        shop.routes["/b.xml"] = sitemap("urlset", "url", ["/p/C", "/p/D", "/p/E"])
        shop.crawl(f'sitemaps = ["{shop.site.url}/map.xml"]\n', [])
    assert bool(shop.lost) is is_lost and shop.rechecked == ([] if is_lost else ["/b.xml", "/p/E"])


def test_a_route_names_the_list_that_led_to_an_item_and_a_list_that_led_to_none(shop):
    shop.routes["/3"] = page("", "/4")
    done = shop.crawl(FOLLOW + LINKS)
    assert done["/p/C"].route.linked_from == f"{shop.site.url}/2" and done["/2"].route.linked_from is None
    assert done["/3"].route.menu_only and not done["/2"].route.menu_only
