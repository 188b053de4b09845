import threading

import pytest

from scrapeledger.commands.fetch import fetch
from scrapeledger.workspace.reporting import Listener, Reporter

from support.crawling import closed_port, crawl, raw_site, redirect
from support.folders import write_source
from support.site import Answer, Site

QUICK = "\n[limits]\nwait_seconds = 0.01"


def test_every_hop_is_kept_and_asks_its_own_robots_file(workspace, site):
    with Site() as other:
        site.routes = {
            "/a": redirect("mid", 301),
            "/mid": redirect(f"{other.url}/p"),
            "/b": redirect(f"{other.url}/no"),
        }
        other.routes = {"/robots.txt": "User-agent: *\nDisallow: /no", "/p": "P"}
        done = crawl(workspace, [f"{site.url}/a", f"{site.url}/b"])
    assert (done["/a"].url, done["/a"].redirects) == (f"{other.url}/p", (f"{site.url}/a", f"{site.url}/mid"))
    assert done["/b"].failure == "robots.txt forbids it" and other.paths == ["/robots.txt", "/p"]
    assert f"{site.url}/mid" in [head["WARC-Target-URI"] for head, _ in done.records if head["WARC-Type"] == "response"]


def test_redirects_that_lead_nowhere(workspace, site):
    site.routes = {f"/{number}": redirect(f"/{number + 1}") for number in range(9)}
    site.routes |= {"/loop": redirect("/loop"), "/file": redirect("file:///nothing"), "/odd": redirect("http://[")}
    done = crawl(workspace, [site.url + path for path in ("/0", "/loop", "/file", "/odd")], "[limits]\nredirects = 3")
    assert "limits.redirects" in done["/0"].failure and "/3" in site.paths and "/4" not in site.paths
    assert "loop" in done["/loop"].failure and "not an http" in done["/file"].failure and done["/odd"].failure


def test_a_redirect_does_not_lead_to_a_denied_url(workspace, site):
    site.routes["/p"] = redirect("/logout")
    assert "fetch.deny" in crawl(workspace, [f"{site.url}/p"], 'deny = ["logout"]')["/p"].failure
    assert "/logout" not in site.paths


def test_a_redirect_to_itself_that_sets_a_cookie_is_no_loop(workspace, site):
    check = Answer(status=302, headers={"Location": "/p", "Set-Cookie": "seen=a/b=c"})
    site.routes["/p"] = lambda visit: "P" if visit.headers["Cookie"] == "seen=a/b=c" else check
    assert crawl(workspace, [f"{site.url}/p"]).body("/p") == b"P"


def test_a_location_goes_back_in_the_bytes_that_it_came_in(workspace, site):
    site.routes = {"/a": redirect("/café?x=%2F"), "/caf%E9?x=%2F": "P"}
    assert crawl(workspace, [f"{site.url}/a"]).body("/a") == b"P"


@pytest.mark.parametrize(("status", "sent"), [(303, ("GET", b"")), (307, ("POST", b'{"a":1}'))])
def test_a_redirected_post(workspace, site, status, sent):
    site.routes["/a"] = redirect("/b", status)
    crawl(workspace, [f"{site.url}/a"], "body = { a = 1 }")
    assert (site.visits[-1].method, site.visits[-1].body) == sent


def test_a_redirect_is_followed_whatever_is_wrong_with_its_body(workspace, site):
    site.routes = {"/a": Answer(b"\x1f\x8b\x08", 301, {"Location": "/b", "Content-Encoding": "gzip"}), "/b": "B"}
    assert crawl(workspace, [f"{site.url}/a"], "retries = 1").body("/a") == b"B"
    assert site.paths == ["/robots.txt", "/a", "/b"]


def test_a_steps_headers_follow_a_redirect_only_within_their_origin(workspace, site):
    with Site() as other:
        site.routes = {"/token": redirect("/token/", 301), "/token/": redirect(f"{other.url}/done"), "/p": "P"}
        other.routes["/done"] = "Done"
        step = f'[[fetch.setup]]\nurl = "{site.url}/token"\nbody = {{ a = 1 }}\nheaders = {{ X-Store = "north" }}'
        crawl(workspace, [f"{site.url}/p"], step)
    within = next(visit for visit in site.visits if visit.path == "/token/")
    assert (within.method, within.headers["X-Store"], within.headers["Content-Type"]) == ("GET", "north", None)
    assert (other.visits[-1].path, other.visits[-1].headers["X-Store"]) == ("/done", None)


def test_a_date_in_retry_after_goes_by_the_servers_clock(workspace):
    dates = b"Date: Fri, 01 Jan 2100 00:00:00 GMT\r\nRetry-After: Fri, 01 Jan 2100 00:00:01 GMT\r\n"
    heads = iter([b"503 Busy\r\n" + dates, b"200 OK\r\n"])

    def answer(connection):
        connection.sendall(b"HTTP/1.1 " + next(heads) + b"Connection: close\r\nContent-Length: 1\r\n\r\nP")

    with raw_site(answer) as url:
        assert crawl(workspace, [f"{url}/p"], "retries = 1")["/p"].status == 200


@pytest.mark.parametrize(("status", "allowed"), [(401, True), (404, True), (429, False), (500, False)])
def test_a_robots_file_that_is_absent_allows_and_one_that_is_unreachable_forbids(workspace, site, status, allowed):
    site.routes = {"/robots.txt": Answer("User-agent: *\nDisallow: /", status), "/p": "P"}
    done = crawl(workspace, [f"{site.url}/p"])
    assert ("/p" in site.paths, done.stopped is None) == (allowed, allowed)


def test_a_redirected_robots_file_rules_the_first_host(workspace, site):
    with Site() as other:
        other.routes["/rules"] = "User-agent: pricebot\nDisallow: /p"
        site.routes["/robots.txt"] = redirect(f"{other.url}/rules")
        done = crawl(workspace, [f"{site.url}/p"], 'user_agent = "PriceBot/2.0 (me@shop.example)"')
    assert done["/p"].failure == "robots.txt forbids it"


def test_only_passing_failures_are_tried_again_and_the_last_answer_counts(workspace, site):
    answers = iter([Answer(status=503), Answer(status=502), "P"])
    site.routes = {"/p": lambda _: next(answers), "/down": Answer(status=500), "/no": Answer(status=403)}
    done = crawl(workspace, [site.url + path for path in site.routes], "retries = 2" + QUICK)
    assert [site.paths.count(path) for path in site.routes] == [3, 3, 1]
    assert [done[path].status for path in site.routes] == [200, 500, 403]


@pytest.mark.parametrize(
    ("more", "routes"),
    [
        ("delay = 0.1", {}),
        ("", {"/robots.txt": "User-agent: *\nCrawl-delay: 0.1"}),
        ("concurrency = 1", {"/0": Answer(status=503, headers={"Retry-After": "0.2"})}),
    ],
)
def test_the_pace_is_kept(workspace, site, more, routes):
    site.routes = routes
    done = crawl(workspace, [f"{site.url}/{number}" for number in range(3)], more)
    starts = [capture.fetched_at for capture in done.captures]
    assert (max(starts) - min(starts)).total_seconds() >= 0.15


def test_concurrency_is_used_and_not_exceeded(workspace, site):
    together, room = threading.Barrier(3, timeout=10), threading.Semaphore(3)

    def answer(_):
        if not room.acquire(blocking=False):
            return Answer(status=409)
        together.wait()
        room.release()
        return "P"

    site.routes = {f"/{number}": answer for number in range(9)}
    done = crawl(workspace, [site.url + path for path in site.routes], "concurrency = 3")
    assert [capture.status for capture in done.captures] == [200] * 9


@pytest.mark.parametrize(
    ("routes", "reason"),
    [
        ({"/robots.txt": "User-agent: *\nCrawl-delay: 1e9"}, "Crawl-delay"),
        ({"/0": Answer(status=429, headers={"Retry-After": "Fri, 01 Jan 2100 00:00:00 GMT"})}, "Retry-After"),
        ({f"/{number}": Answer(status=429) for number in range(60)}, "429"),
    ],
)
def test_a_host_that_will_not_have_us_is_given_up_and_others_go_on(workspace, site, routes, reason):
    site.routes = routes
    with Site() as other:
        other.routes["/p"] = "P"
        urls = [*(f"{site.url}/{number}" for number in range(60)), f"{other.url}/p"]
        done = crawl(workspace, urls, "retries = 1\nconcurrency = 2" + QUICK)
    assert reason in done.stopped and len(site.paths) < 25
    assert "given up" in done["/59"].failure and done.body("/p") == b"P"


def test_pauses_in_a_row_count_as_one(workspace, site):
    site.routes = {f"/{number}": Answer(status=503, headers={"Retry-After": "0.05"}) for number in range(9)}
    done = crawl(workspace, [site.url + path for path in site.routes], "concurrency = 1\n[limits]\nwait_seconds = 0.05")
    assert "Retry-After" in done.stopped and len(site.paths) == 3


def test_a_long_pause_is_announced(workspace, site, monkeypatch):
    monkeypatch.setattr("scrapeledger.fetch.downloader._LONGEST_SILENT_PAUSE", 0.01)
    answers = iter([Answer(status=503, headers={"Retry-After": "1"}), "P"])
    site.routes = {"/p": lambda _: next(answers)}
    source = write_source(workspace, f'[fetch]\nurls = ["{site.url}/p"]\ndelay = 0')
    notes = []
    listener = Listener()
    listener.note = notes.append
    fetch(workspace, source, Reporter(listener))
    assert notes[0].startswith("fetch shop: waiting 1 s, as 127.0.0.1") and "1 page, 0 failed" in notes[1]


def test_a_dead_host_is_recorded_for_each_page(workspace):
    done = crawl(workspace, [f"http://127.0.0.1:{closed_port()}/p"])
    assert done["/p"].status is None and "cannot connect: refused" in done["/p"].failure and done.stopped


@pytest.mark.parametrize(
    ("head", "landing", "moved"),
    [
        ('<meta http-equiv="refresh" content="0; url=/new">', "/new", True),
        ("<META HTTP-EQUIV=Refresh CONTENT=\"3;URL='new'\">", "/new", False),
        ('<meta http-equiv="refresh" content="1800; url=/new">', "/old", False),
        ('<meta http-equiv="refresh" content="5">', "/old", False),
        ('<noscript><meta http-equiv="refresh" content="0; url=/new"></noscript>', "/old", False),
    ],
)
def test_a_refresh_is_followed_like_a_redirect(workspace, site, head, landing, moved):
    site.routes = {"/old": f"<html><head>{head}</head>", "/new": "Here"}
    capture = crawl(workspace, [f"{site.url}/old"])["/old"]
    assert (capture.url, capture.route.moved) == (site.url + landing, moved)
