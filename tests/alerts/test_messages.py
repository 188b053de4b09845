import json
import re
import smtplib
import sys
from email import message_from_string, policy
from unittest.mock import MagicMock

import pytest
import requests

from scrapeledger import UsageError
from scrapeledger.alerts.inert import inert, inert_finding, link_to
from scrapeledger.results import Finding

from support.batches import day_of, take
from support.folders import write

TITLE = "@everyone <at>x</at> [a](http://e.test) *b* _i_ `c` e.test\r\nBcc: x &lt;"
SERVICES = [
    "slack://T1JJ3T3L2/A1BRTD4JD/TIiajkdnlazkcOXrIdevi7FQ",
    "slack://T1JJ3T3L2/A1BRTD4JD/TIiajkdnlazkcOXrIdevi7FQ?format=markdown",
    f"discord://{'1' * 24}/{'t' * 64}",
    "tgram://123456789:abcdefg_hijklmnop/42",
    "workflow://127.0.0.1:443/workflow/signature",
]


def test_no_service_gets_markup_or_more_than_it_takes(hooks, workspace, monkeypatch):
    posted = []

    def capture(_session, data=None, **_):
        posted.append(data)
        response = requests.Response()
        response.status_code, response._content = 200, b"ok"
        return response

    monkeypatch.setattr(requests.Session, "request", capture)
    server = MagicMock()
    server.return_value.sendmail.return_value = {}
    monkeypatch.setattr(smtplib, "SMTP", server)
    mail = "mailto://127.0.0.1?from=a@shop.example&to=b@shop.example&format=html"
    write(workspace, "alerts.toml", f"[a]\nto = {json.dumps([*SERVICES, mail])}\ndrop = true")
    for number, cents in enumerate([100, 50]):
        take(
            workspace,
            day_of(number, {f"K{key}": {"title": TITLE, "price_cents": cents + 9 * key} for key in range(30)}),
        )
        hooks.notify()
    assert len(posted) == len(SERVICES)
    letter = message_from_string(server.return_value.sendmail.call_args.args[2], policy=policy.default)
    assert letter["Subject"] == "a: 30 changes" and "Bcc" not in letter
    for text in [*posted, letter.get_body().get_content()]:
        assert "everyone" in text and " more" in text.replace("&nbsp;", " ")
        assert not re.search(r"@every|<at>|\[a\]|e\.test|\*b\*|_i_|`|&lt;", text)
    teams = json.loads(posted[-1])["attachments"][0]["content"]["body"][-1]["text"]
    assert 500 < len(teams) <= 1000


@pytest.mark.parametrize(
    "text", ["Kettle 1.7 l, 50% off (black & white)", "USB-C 16:9 #2 A/B", "price_cents", "湯沸かし"]
)
def test_ordinary_text_is_left_alone(text):
    assert inert(text) == text


@pytest.mark.parametrize(
    ("fetched", "stated", "link"),
    [
        ("https://api.shop.example/all", "https://www.shop.example/p", "https://www.shop.example/p"),
        ("https://shop.example/all", "https://other.example/p", "https://shop.example/all"),
        ("https://shop.example/all", "javascript://shop.example/p", "https://shop.example/all"),
        ("https://shop.example/a) @here<", None, "https://shop.example/a%29%20%40here%3C"),
        ("https://shop.example/?key=${KEY}", None, None),
        ("https://shop.example/?key=%24%7BKEY%7D", None, None),
        ("https://ann:pw@shop.example/", None, None),
        (None, None, None),
    ],
)
def test_a_link_is_a_plain_url_on_the_site(fetched, stated, link):
    assert link_to(fetched, [page for page in (stated, fetched) if page]) == link


def test_without_the_extra_nothing_is_lost(hooks, workspace, monkeypatch):
    take(workspace, day_of(0, {"A": {"price_cents": 100}}))
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "apprise", None)
        with pytest.raises(UsageError, match=r"a\.to: sending needs the notify extra"):
            hooks.watch("drop = true")
        take(workspace, day_of(1, {"A": {"price_cents": 50}}))
        with pytest.raises(UsageError):
            hooks.notify()
    assert hooks.lines() == ["A (shop): 1.00 → 0.50 (-50%)"]


def test_a_finding_keeps_what_a_person_would_copy_and_nothing_from_a_page():
    remedy = "Add it to fetch.deny, or see [fetch]. Run `scrape-cli reparse shop.de | scrape-cli ingest --accept -`."
    problem = "extract.fields.title: shop.de\u200b gave 'fetch.deny.example', `scrape-cli e.test` and [fetch](e.test)"
    assert inert_finding(Finding("lost link", problem, remedy, "title", "shop.de")) == (
        "extract.fields.title: shop.de gave 'fetch․deny․example', 'scrape-cli e․test' and (fetch)(e․test)",
        remedy,
    )


@pytest.mark.parametrize("between", [",", ", ", " ", "\n"])
def test_several_urls_in_one_place_are_refused_and_none_is_sent_to_another(hooks, workspace, monkeypatch, between):
    monkeypatch.setenv("URLS", hooks.url() + between + hooks.url("secret"))
    write(workspace, "alerts.toml", '[a]\nto = "${URLS}"\nnew = true')
    with pytest.raises(UsageError, match=r"a\.to\[0\]: holds several URLs"):
        hooks.api.notify(test=True)
    assert hooks.site.visits == []


def test_a_finding_keeps_links_to_the_sources_own_site():
    problem = "https://shop.example/list?page=2 failed, and https://e.test/x too."
    remedy = "Raise limits.body_mb or fetch.pages.step, add an `empty` rule, or set `whole_crawls = true`."
    assert inert_finding(Finding("partial run", problem, remedy), ["https://www.shop.example/"]) == (
        "https://shop.example/list?page=2 failed, and https꞉//e․test/x too.",
        remedy,
    )
