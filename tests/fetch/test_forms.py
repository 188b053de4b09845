"""Forms: a table as a request's body, and a page's own form filled in."""

import pytest

from scrapeledger.errors import UsageError
from scrapeledger.fetch.forms import fill_in
from scrapeledger.page.page import Page

from support.crawling import crawl
from support.site import Answer


def filled(markup, table=None, css="form", charset="utf-8"):
    headers = [("Content-Type", f"text/html; charset={charset}")]
    return fill_in(Page("https://shop.example/a/in?x=1", 200, headers, markup.encode(charset)), css, table or {})


def test_a_form_is_encoded_as_a_browser_does_and_counts_its_pages(workspace, site, monkeypatch):
    monkeypatch.setenv("API_KEY", "k&y +é-12345")
    site.routes["/s"] = lambda visit: Answer.json([1] if visit.body.endswith(b"=1") else [])
    form = 'form = { q = "Köln *~\\n", tag = ["a", 2], new = true, key = "${API_KEY}", "p.n" = 0 }\n'
    done = crawl(workspace, [f"{site.url}/s"], form + 'pages = { body = "p.n" }')
    start = b"q=K%C3%B6ln+*%7E%0D%0A&tag=a&tag=2&new=true&key=k%26y+%2B%C3%A9-12345&p.n="
    assert [visit.body for visit in site.visits[1:]] == [start + b"1", start + b"2"]
    assert site.visits[1].headers["Content-Type"] == "application/x-www-form-urlencoded"
    assert "12345" not in done.everything.replace(site.url, "") and "key=${API_KEY}" in done.everything


@pytest.mark.parametrize(
    ("more", "said"),
    [
        ("form = { a = 1 }\nbody = { a = 1 }", "either `form` or `body`"),
        ("form = { user.email = 1 }", "a form has no tables"),
        ('setup = { url = "http://127.0.0.1/" }', "two brackets"),
        ('setup = [{ url = "http://127.0.0.1/?t=${T}", keep = { T = { json = "t" } } }]', "before the step"),
        ('setup = [{ url = "http://${T}/", keep = { T = { json = "t" } } }]', "cannot give a host"),
        ('setup = [{ url = "http://127.0.0.1/", chek = 1 }]', "Did you mean 'check'"),
    ],
)
def test_mistakes_are_refused_before_any_request(workspace, site, more, said):
    with pytest.raises(UsageError, match=said):
        crawl(workspace, [f"{site.url}/s"], more)
    assert site.visits == []


def test_untouched_controls_send_their_defaults():
    form = filled(
        """<base href="/b/"><form id=f action="go?y=2" method=POST>
        <input type=hidden name=csrf value=c><input name=user value=old><input name=note><input value=nameless>
        <input type=checkbox name=on checked><input type=checkbox name=off>
        <input type=hidden name=stay value=0><input type=checkbox name=stay value=1>
        <input type=checkbox name=news checked>
        <input type=radio name=r value=1><input type=radio name=r value=2 checked>
        <select name=one><option disabled>a<option> b  c <option>d</select>
        <select name=many multiple><option selected value=1>a<option>b<option selected>c</select>
        <textarea name=t>\nline</textarea><fieldset disabled><input name=dead></fieldset>
        <button type=button name=no>x</button><button name=do value=in>In</button><input type=submit name=other>
        </form><input form=f name=outside value=o>""",
        {"user": "me", "stay": True, "news": False},
    )
    assert (form.method, form.action) == ("POST", "https://shop.example/b/go?y=2")
    assert form.body()[1] == "csrf=c&user=me&note=&on=on&stay=0&stay=1&r=2&one=b+c&many=1&many=c&t=line&do=in&outside=o"


def test_a_named_button_is_pressed_and_has_its_own_action():
    markup = "<form><input name=q><button name=a>A</button><button name=b value=1 formaction=/b formmethod=post>"
    form = filled(markup, {"b": True}, css="input[name=q]")
    assert (form.method, form.action, form.fields) == ("POST", "https://shop.example/b", [("q", ""), ("b", "1")])


def test_the_charset_and_enctype_are_the_forms():
    assert filled("<form><input name=q>", {"q": "чай€ü"}, charset="cp1251").body()[1] == "q=%F7%E0%E9%88%26%23252%3B"
    assert filled("<form accept-charset=UTF-8><input name=q>", {"q": "ü"}, charset="cp1251").body()[1] == "q=%C3%BC"
    content_type, body = filled("<form enctype=multipart/form-data><input name=q>", {"q": "a b"}).body()
    boundary = content_type.removeprefix("multipart/form-data; boundary=")
    assert body == f'--{boundary}\r\nContent-Disposition: form-data; name="q"\r\n\r\na b\r\n--{boundary}--\r\n'


def test_a_missing_form_or_a_mistyped_field_is_named():
    markup = "<form><input name=user><input type=password name=password></form>"
    with pytest.raises(ValueError, match="no form at '#in'"):
        filled(markup, css="#in")
    with pytest.raises(ValueError, match="no field 'pw'"):
        filled(markup, {"user": "me", "pw": "x"})
    assert filled(markup, {"password": "x", "js": 1}).fields == [("user", ""), ("password", "x"), ("js", "1")]
