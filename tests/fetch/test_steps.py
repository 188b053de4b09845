"""The steps before a crawl, and the session that they open."""

import html
import json
import threading
from urllib.parse import parse_qs, quote

import pytest

from scrapeledger import Workspace
from scrapeledger.errors import Error

from support.crawling import crawl, redirect, source_for
from support.site import Answer, Site

PASSWORD = "hünter 2&'x"
OUT = '<a class="out">Sign out</a>'
FIELDS = '[extract.fields]\nsource_id = { url = true }\nprice_cents = { css = "b" }\n'


class TradeShop:
    """Shows trade prices to those signed in. `lives` gives how many pages each session lasts; the rest never end."""

    def __init__(self, site, pages=6):
        self.site, self.sign_ins, self.lives, self.left = site, 0, [], {}
        self.lock, self.marks_pages, self.signed_out = threading.Lock(), True, "<html><b>$10.00</b>"
        self.urls = [f"{site.url}/p/{number}" for number in range(pages)]
        form = "<form method=post action=/session><input type=hidden name=csrf value=c><input type=password name=k>"
        site.routes |= {"/login": form, "/session": self.sign_in, "/account": self.account}
        site.routes |= {f"/p/{number}": self.page for number in range(pages)}
        self.step = (
            f'[[fetch.setup]]\nurl = "{site.url}/login"\nsubmit = "form"\nform = {{ k = "${{WORD}}" }}\n'
            'check = { css = ".out" }\n'
        )

    def sign_in(self, visit):
        if parse_qs(visit.body.decode()) != {"csrf": ["c"], "k": [PASSWORD]}:
            return f"<html>{visit.body.decode()} is wrong"
        self.sign_ins += 1
        cookie = f"sid=s3ss{self.sign_ins}f00d9c"
        self.left[cookie] = self.lives.pop(0) if self.lives else 1000
        return Answer(status=303, headers={"Location": "/account", "Set-Cookie": cookie})

    def account(self, visit):
        return f"<html>{OUT}" if self.left.get(visit.headers["Cookie"]) else redirect("/login")

    def page(self, visit):
        with self.lock:
            if not self.left.get(visit.headers["Cookie"]):
                return self.signed_out
            self.left[visit.headers["Cookie"]] -= 1
        return f"<html>{OUT * self.marks_pages}<b>$7.00</b><i>{visit.headers['Cookie']}</i>"

    def crawl(self, workspace, more="", **options):
        return crawl(workspace, self.urls, more + self.step, **options)

    def trade_pages(self, done):
        return sum(b"$7" in done.body(url) for url in self.urls if not done[url].failure)


@pytest.fixture
def trade(site, monkeypatch):
    monkeypatch.setenv("WORD", PASSWORD)
    return TradeShop(site)


def test_no_secret_is_stored_and_a_new_session_is_a_revisit(workspace, site, trade):
    echoes = [PASSWORD, html.escape(PASSWORD), quote(PASSWORD), json.dumps(PASSWORD), "h&#252;nter 2&amp;&#39;x"]
    echoes += [
        "h&uuml;nter&#x20;2&amp;&apos;x",
        "h&#xFC;nter 2&#38;&#x27;x",
        r"h\u00FCnter 2\u0026\'x",
        "h%fcnter+2%26'x",
    ]
    echoes += [html.escape(html.escape(PASSWORD)), json.dumps(json.dumps(PASSWORD))]
    site.routes["/p/0"] = f"<html>{OUT}$7 Store 123456 {' '.join(echoes)}"
    site.routes["/store"] = Answer(headers={"Set-Cookie": "store=123456"})
    trade.step += f'[[fetch.setup]]\nurl = "{site.url}/store"\n'
    site.routes["/p/1"] = lambda visit: f"<html>{OUT}$7 {visit.headers['Cookie']}"
    trade.urls = trade.urls[:2]
    first, second = trade.crawl(workspace), trade.crawl(workspace)
    assert "nter" not in first.everything.replace("interrupted", "") and "f00d9c" not in first.everything
    assert b"Store 123456" in first.body("/p/0") and first.body("/p/1").endswith(b"sid=${cookie.sid}; store=123456")
    assert second["/p/1"].body_at and trade.sign_ins == 2


@pytest.mark.parametrize("lives", [[1], [3]])
@pytest.mark.parametrize("signed_out", ["<html><b>$10.00</b>", redirect("/login"), Answer(status=401)])
def test_a_session_that_ends_is_opened_once_more(workspace, site, trade, lives, signed_out):
    trade.lives, trade.signed_out = list(lives), signed_out
    done = trade.crawl(workspace)
    assert (trade.trade_pages(done), trade.sign_ins, done.stopped) == (6, 2, None)


def test_pages_that_stay_signed_out_fail_by_what_earlier_runs_showed(workspace, site, trade):
    trade.crawl(workspace)
    site.routes |= dict.fromkeys((f"/p/{number}" for number in range(6)), trade.signed_out)
    done = trade.crawl(workspace)
    assert all("signed out" in done[url].failure for url in trade.urls) and trade.sign_ins == 3


def test_pages_that_never_show_the_mark_raise_no_alarm(workspace, site, trade):
    site.routes |= {"/api": Answer.json([1]), "/help/a": "<html>Help", "/help/b": "<html>Help"}
    site.routes["/p/more"] = "<li>A fragment</li>"
    trade.urls += [f"{site.url}{path}" for path in ("/api", "/p/gone", "/p/more", "/help/a", "/help/b")]
    for runs in (1, 2):
        done = trade.crawl(workspace)
        assert [capture.failure for capture in done.captures if capture.failure] == [] and trade.sign_ins == runs


def test_pages_that_are_always_401_cost_one_sign_in_and_hide_no_expiry(workspace, site, trade):
    barred = [f"/barred/{number}" for number in range(8)]
    site.routes |= dict.fromkeys(barred, Answer(status=401))
    trade.urls[1:1] = [site.url + path for path in barred]
    trade.lives, trade.signed_out = [1000, 11], Answer(status=401)
    done = trade.crawl(workspace, "concurrency = 1\n")
    assert (trade.trade_pages(done), trade.sign_ins) == (6, 3)


def test_a_failed_step_crawls_nothing_delists_nothing_and_shows_in_status(workspace, site, trade, monkeypatch):
    source = source_for(workspace, trade.urls, trade.step + FIELDS)
    source.path.write_text("delist_after_days = 0\n" + source.path.read_text())
    prices = Workspace(workspace.root)
    prices.run()
    monkeypatch.setenv("WORD", "out-of-date")
    site.visits.clear()
    result = prices.run()
    assert site.paths == ["/robots.txt", "/login", "/session"]
    said = repr(prices.status())
    assert "does not match `check`" in said and "out-of-date" not in said + repr(result)
    assert len(prices.changes()) == 0


def test_a_password_goes_to_no_other_host(workspace, site, trade):
    with Site() as other:
        site.routes["/session"] = redirect(f"{other.url}/take", 307)
        assert "its redirect leads to" in trade.crawl(workspace).stopped
        site.routes["/login"] = f"<form method=post action={other.url}/take><input name=k>"
        assert "its form leads to" in trade.crawl(workspace).stopped
        assert other.visits == []


def test_robots_txt_binds_a_step(workspace, site, trade):
    site.routes["/robots.txt"] = "User-agent: *\nDisallow: /session"
    assert "robots.txt forbids it" in trade.crawl(workspace).stopped and "/session" not in site.paths


def test_kept_values_go_into_steps_headers_urls_and_bodies(workspace, site, monkeypatch):
    monkeypatch.setenv("CLIENT_SECRET", "open-sesame")
    tokens = []

    def issue(visit):
        tokens.append(f"t{len(tokens)}k9d8c7b6a")
        return Answer(json.dumps({"refresh_token": "r3fr35h-a1b2c3"}), headers={"X-Auth-Token": tokens[-1]})

    def api(visit):
        assert visit.headers["Authorization"] == f"Bearer {tokens[-1]}" and visit.body == b'{"store":"123456"}'
        return Answer.json([tokens[-1], "r3fr35h-a1b2c3", "123456"])

    with Site() as issuer:
        issuer.routes["/token"] = issue
        site.routes |= {"/store": "<html><b>123456</b>", "/api?t=t0k9d8c7b6a": api, "/api?t=t1k9d8c7b6a": api}
        more = f"""headers = {{ Authorization = "Bearer ${{T}}" }}
body = {{ store = "${{STORE}}" }}
[[fetch.setup]]
url = "{issuer.url}/token"
body = {{ secret = "${{CLIENT_SECRET}}" }}
keep = {{ T = {{ header = "X-Auth-Token" }} }}
[[fetch.setup]]
url = "{site.url}/store"
keep = {{ STORE = {{ css = "b" }} }}"""
        first, second = (crawl(workspace, [site.url + "/api?t=${T}"], more) for _ in range(2))
    assert json.loads(issuer.visits[1].body) == {"secret": "open-sesame"}
    assert json.loads(first.body("${T}")) == ["${T}", "${setup.refresh_token}", "123456"]
    assert second["${T}"].body_at and "9d8c7b6a" not in first.everything + second.everything


def test_resuming_takes_the_steps_again_and_a_failed_one_loses_nothing(workspace, site, trade, monkeypatch):
    stop, page, released = threading.Event(), trade.page, threading.Event()
    site.routes["/p/3"] = lambda visit: (stop.set(), released.wait(5), page(visit))[-1]
    with pytest.raises(Error, match="was stopped"):
        trade.crawl(workspace, "concurrency = 1\n", stop=stop)
    released.set()
    monkeypatch.setenv("WORD", "out-of-date")
    with pytest.raises(Error, match="Cannot resume"):
        trade.crawl(workspace, resume=True)
    monkeypatch.setenv("WORD", PASSWORD)
    assert trade.trade_pages(trade.crawl(workspace, resume=True)) == 6
    assert (trade.sign_ins, site.paths.count("/p/0")) == (2, 1)


def test_try_takes_the_steps_and_more_headers(workspace, site, trade):
    source_for(workspace, trade.urls, 'headers = { x-store = "${NOT_SET}" }\n' + trade.step + FIELDS)
    trial = Workspace(workspace.root).try_("shop", headers={"X-Store": "7"})
    assert trial.rows[0].fields["price_cents"].value == 700 and site.visits[-1].headers["X-Store"] == "7"


def test_init_writes_a_variable_for_a_credential(tmp_path, site):
    site.routes["/api"] = Answer.json([{"id": 1, "name": "Pan", "price": 2}, {"id": 2, "name": "Pot", "price": 3}])
    headers = {"Authorization": "Bearer abc123", "Cookie": "sid=abc123", "Accept-Language": "de"}
    new = Workspace(tmp_path).init("shop", f"{site.url}/api", headers=headers)
    assert site.visits[1].headers["Authorization"] == "Bearer abc123"
    written = '{ Authorization = "Bearer ${SHOP_AUTHORIZATION}", Cookie = "${SHOP_COOKIE}", Accept-Language = "de" }'
    assert written in new.path.read_text() and "abc123" not in new.path.read_text() + repr(new)


def test_a_steps_post_is_not_repeated(workspace, site, trade):
    site.routes["/session"] = Answer("Oops", 500)
    assert "status 500" in trade.crawl(workspace, "retries = 2\n").stopped and site.paths.count("/session") == 1


def test_a_form_that_starts_inside_a_table(workspace, site, trade):
    fields = "<tr><td><input type=hidden name=csrf value=c><tr><td><input type=password name=k></td></tr>"
    site.routes["/login"] = f"<table><form method=post action=/session>{fields}</form></table><input name=search>"
    assert trade.trade_pages(trade.crawl(workspace)) == 6
