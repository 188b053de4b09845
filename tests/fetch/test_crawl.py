import asyncio
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from scrapeledger.archive.model import Role
from scrapeledger.errors import BusyError, Error, UsageError
from scrapeledger.fetch.crawl import fetch_page, fetch_source, start_urls
from scrapeledger.workspace import locks
from scrapeledger.workspace.reporting import Reporter

from support.crawling import FOLLOW, LINKS, closed_port, crawl, links, redirect, source_for
from support.findings import warnings
from support.folders import on_day, write_source
from support.site import Answer, Site


def test_lists_lead_to_lists_and_items_and_items_lead_nowhere(workspace, site):
    site.routes = {
        "/list/1": links("/p/A#top", "/p/A", "mailto:a@shop.example") + links("2", kind="next"),
        "/list/2": links("../p/B", "/p/gone") + links("1", kind="next"),
        "/p/A": links("/p/Z"),
        "/p/B": "B",
    }
    done = crawl(workspace, [f"{site.url}/list/1"], FOLLOW + LINKS)
    assert {c.url.removeprefix(site.url): (c.role, c.status, c.gave_links) for c in done.captures} == {
        "/list/1": (Role.LINKS, 200, True),
        "/list/2": (Role.LINKS, 200, True),
        "/p/A": (Role.ITEM, 200, False),
        "/p/B": (Role.ITEM, 200, False),
        "/p/gone": (Role.ITEM, 404, False),
    }
    assert len(site.paths) == 6 and done.stopped is None and warnings(done.reporter) == []
    assert done.reporter.notes[0].startswith("fetch shop: 5 pages, 0 failed, ")
    assert site.visits[0].headers["User-Agent"].startswith("scrape-cli/")


@pytest.mark.parametrize(
    ("more", "role"), [("", Role.ITEM), (FOLLOW, Role.LIST), ('[extract]\nitems = { css = "p" }', Role.LIST)]
)
def test_the_role_of_a_start_url(workspace, site, more, role):
    site.routes["/"] = "<p>Hello"
    assert crawl(workspace, [site.url], more)["/"].role is role


def test_links_stay_on_own_hosts_without_denied_pages_or_tracking(workspace, site):
    with Site() as partner, Site() as stranger:
        site.routes["/"] = links("/p?utm_a=1&id=1", "/p?id=1&ref=x", "/cart", f"{partner.url}/q", f"{stranger.url}/r")
        more = f'hosts = ["{partner.url[7:]}"]\ndeny = ["/cart$"]\nstrip_params = ["utm_*", "ref"]\n'
        done = crawl(workspace, [site.url], LINKS + more)
    assert (site.paths, partner.paths, stranger.paths) == (["/robots.txt", "/", "/p?id=1"], ["/robots.txt", "/q"], [])
    assert f"1 link to hosts such as {stranger.url[7:]}" in done.reporter.notes[0]


@pytest.mark.parametrize(("most", "partial"), [(2, True), (3, False)])
def test_max_pages_makes_the_run_partial_if_pages_are_left(workspace, site, most, partial):
    done = crawl(workspace, [f"{site.url}/{number}" for number in range(3)], f"max_pages = {most}")
    assert len(done.captures) == most and ("max_pages" in (done.stopped or "")) is partial
    assert bool(warnings(done.reporter)) is partial


@pytest.mark.parametrize("broken", [Answer(status=403), "<div>" * 20_000], ids=["status", "nesting"])
def test_a_failed_list_page_makes_the_run_partial(workspace, site, broken):
    site.routes = {"/1": links("2", kind="next"), "/2": broken}
    done = crawl(workspace, [f"{site.url}/1"], FOLLOW)
    assert f"{site.url}/2" in done.stopped and "partial" in warnings(done.reporter)[0]


@pytest.mark.parametrize(("failures", "warned"), [(1, False), (2, True)])
def test_over_a_tenth_failed_needs_a_look(workspace, site, failures, warned):
    site.routes = {f"/{number}": Answer(status=403 if number < failures else 200) for number in range(10)}
    done = crawl(workspace, [site.url + path for path in site.routes])
    assert done.stopped is None and bool(warnings(done.reporter)) is warned


def test_an_unchanged_list_still_gives_its_links(workspace, site):
    def catalogue(visit):
        return Answer(status=304) if visit.headers["If-None-Match"] else Answer(links("/p"), headers={"ETag": '"1"'})

    site.routes = {"/": catalogue, "/p": "P"}
    crawl(workspace, [site.url], LINKS + "conditional = true", clock=lambda: on_day(0))
    done = crawl(workspace, [site.url], LINKS + "conditional = true", clock=lambda: on_day(1))
    assert site.visits[-2].headers["If-None-Match"] == '"1"'
    assert done["/"].body_at and done.body("/p") == b"P" and done["/p"].fetched_at - on_day(0) == timedelta(days=1)


def interrupt(workspace, site):
    stop, released = threading.Event(), threading.Event()
    site.routes = {"/1": links("/a", "/b", "/c"), "/a": "A", "/c": "C"}
    site.routes["/b"] = lambda _: (stop.set(), released.wait(10), "B")[-1]
    with pytest.raises(Error, match="--resume"):
        crawl(workspace, [f"{site.url}/1"], LINKS + "concurrency = 1", stop=stop)
    released.set()
    site.visits.clear()


def test_a_stopped_crawl_resumes_without_asking_again(workspace, site):
    interrupt(workspace, site)
    done = crawl(workspace, [f"{site.url}/1"], LINKS, resume=True)
    assert sorted(site.paths) == ["/b", "/c", "/robots.txt"]
    assert [done.body(path) for path in ("/a", "/b", "/c")] == [b"A", b"B", b"C"] and done.stopped is None
    assert list(workspace.captures("shop").iterdir()) == [done.path] and "4 pages" in done.reporter.notes[0]


def test_without_resume_an_abandoned_file_is_sealed(workspace, site):
    interrupt(workspace, site)
    crawl(workspace, [f"{site.url}/1"], LINKS)
    assert [path.suffix for path in workspace.captures("shop").iterdir()] == [".zst", ".zst"] and "/a" in site.paths


def test_one_fetch_of_a_source_at_a_time_and_sources_side_by_side(workspace, site):
    together = threading.Barrier(2, timeout=10)
    site.routes["/"] = lambda _: str(together.wait())
    sources = [source_for(workspace, [site.url], name=name) for name in "ab"]
    with locks.fetching(workspace, "a"), pytest.raises(BusyError):
        fetch_source(workspace, sources[0], Reporter())
    with ThreadPoolExecutor() as pool:
        paths = list(pool.map(lambda source: fetch_source(workspace, source, Reporter()), sources))
    assert [path.parent.name for path in paths] == ["a", "b"] and not together.broken


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("", "no \\[fetch\\]"),
        ("[fetch]", "no start URL"),
        ('[fetch]\nurls = ["shop.example/p"]', "fetch.urls: 'shop.example/p' is not a URL"),
        ('[fetch]\nsitemaps = ["file:///map.xml"]', "fetch.sitemaps"),
        ('[fetch]\nurls_file = "none.txt"', "fetch.urls_file: there is no file"),
        ('URLS\nhosts = ["*.shop.example"]', "fetch.hosts"),
        ('URLS\nfollow = { css = "a[[" }', "fetch.follow"),
        ('URLS\nheaders = { "A B" = "c" }', "fetch.headers.A B"),
        ('URLS\nheaders = { A = "b\\r\\nC: d" }', "line break"),
        ('URLS\nheaders = { A = "${NOT_SET_ANYWHERE}" }', "NOT_SET_ANYWHERE is not set"),
        ('URLS\nproxy = "127.0.0.1:1"', "fetch.proxy"),
        ('URLS\npages = { param = "p", json = "a[[" }', "fetch.pages.json"),
        ('URLS\nbody = { a = 1 }\npages = { body = "a.b" }', "fetch.pages.body"),
    ],
)
def test_a_mistake_is_named_before_anything_is_written(workspace, site, text, said):
    source = write_source(workspace, text.replace("URLS", f'[fetch]\nurls = ["{site.url}"]'))
    with pytest.raises(UsageError, match=f"shop.toml: .*{said}"):
        fetch_source(workspace, source, Reporter())
    assert not workspace.captures("shop").exists() and site.paths == []


def test_one_page_with_the_sitemaps_of_its_host(workspace, site):
    site.routes = {"/robots.txt": "Sitemap: /map.xml\nUser-agent: *\nDisallow: /no", "/old": redirect("/p"), "/p": "P"}
    source = source_for(workspace, [f"{site.url}/old"] * 2)
    (url,) = start_urls(source)
    page = fetch_page(url, source)
    assert (page.url, page.body) == (f"{site.url}/p", b"P")
    with pytest.raises(Error, match=r"robots\.txt forbids"):
        fetch_page(f"{site.url}/no")
    with pytest.raises(Error, match="refused"):
        fetch_page(f"http://127.0.0.1:{closed_port()}/", source)
    with pytest.raises(UsageError, match="not a URL"):
        fetch_page("shop")
    assert [path.name for path in workspace.root.iterdir()] == ["sources"]


@pytest.mark.parametrize(("more", "kind"), [(FOLLOW, "next"), (LINKS, "item")])
def test_a_list_that_moved_to_another_host_is_partial_until_that_is_named(workspace, site, more, kind):
    with Site() as moved:
        site.routes["/"] = redirect(f"{moved.url}/1")
        moved.routes = {"/1": links("/2", kind=kind), "/2": "B"}
        assert f"Add {moved.url[7:]} to fetch.hosts" in crawl(workspace, [site.url], more).stopped
        assert crawl(workspace, [site.url], more + f'hosts = ["{moved.url[7:]}"]').stopped is None


@pytest.mark.parametrize(
    ("link", "led_back"),
    [("/c/2", True), ("/c?page=10", True), ("/c?after=x", True), ("/c?page=1", False), ("/c/page/1/", False)],
)
def test_a_list_page_that_redirects_to_an_earlier_one(workspace, site, link, led_back):
    site.routes = {"/c": links(link, kind="next"), link: redirect("/c")}
    done = crawl(workspace, [f"{site.url}/c"], FOLLOW)
    assert (done[link].route.led_back, done.stopped) == (led_back, None)


def test_the_result_has_the_counts_the_archive_and_the_finding(workspace, site):
    site.routes = {"/a": "A", "/b": Answer(status=403)}
    done = crawl(workspace, [f"{site.url}/a", f"{site.url}/b"])
    (result,) = done.reporter.result.sources
    assert (result.source, result.pages, result.failed_pages, result.files) == ("shop", 2, 1, [done.path])
    assert [finding.rule for finding in result.findings] == ["failed requests"]


def test_fetching_inside_a_running_loop(workspace, site):
    site.routes["/"] = "A"

    async def notebook_cell():
        return crawl(workspace, [site.url]).body("/"), fetch_page(site.url, source_for(workspace, [])).body

    assert asyncio.run(notebook_cell()) == (b"A", b"A")


@pytest.mark.parametrize("whole_crawl", [True, False])
def test_ctrl_c_is_left_to_the_caller_and_stops_a_request_that_hangs(workspace, site, whole_crawl):
    handlers, released, answered = [], threading.Event(), threading.Event()

    def hang(_):
        handlers.append(signal.getsignal(signal.SIGINT))
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        released.wait(20)
        answered.set()
        return "late"

    site.routes["/"] = hang
    source = source_for(workspace, [site.url])
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            fetch_source(workspace, source, Reporter()) if whole_crawl else fetch_page(site.url, source)
        assert handlers == [signal.default_int_handler] and not answered.is_set()
    finally:
        signal.signal(signal.SIGINT, before)
        released.set()
    site.routes["/"] = "A"
    done = crawl(workspace, [site.url], resume=True)
    assert done.body("/") == b"A" and list(workspace.captures("shop").iterdir()) == [done.path]


@pytest.mark.parametrize(("status", "must_sign_in"), [(403, True), (500, False)])
def test_the_remedy_goes_by_the_status_and_not_by_the_pages_words(workspace, site, status, must_sign_in):
    site.routes["/"] = Answer(b"Upstream gave status 403", status=status)
    (warning,) = warnings(crawl(workspace, [site.url], FOLLOW).reporter)
    assert ("wants you to sign in" in warning) == must_sign_in
