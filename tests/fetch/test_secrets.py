import base64
import gzip
import json
from urllib.parse import quote

import pytest

from scrapeledger.errors import UsageError
from scrapeledger.fetch.client import CHUNK
from scrapeledger.fetch.crawl import start_urls

from support.crawling import LINKS, crawl, links, redirect, source_for
from support.folders import on_day
from support.site import Answer, Site

SECRET = "t0p+s3cret/="
IN_URL = quote(SECRET)
TOKEN = "9f8e7d6c5b4a39281706"
SKUS = [f"0b7e4d12-93ac-4f60-8d1{number}-77c5a0e9b3f2" for number in range(3)]


@pytest.fixture(autouse=True)
def _environment(monkeypatch):
    monkeypatch.setenv("SHOP_KEY", SECRET)


@pytest.mark.parametrize(
    ("path", "more"),
    [
        ("/p", 'headers = { X-Shop = "${SHOP_KEY}" }'),
        ("/p", f'headers = {{ Authorization = "Bearer {SECRET}" }}'),
        ("/p", f'headers = {{ Cookie = "lang=de; session={SECRET}" }}'),
        ("/p", 'body = { login = ["${SHOP_KEY}"] }'),
        ("/p", f'body = {{ password = "{SECRET}" }}'),
        ("/p?k=${SHOP_KEY}", ""),
        (f"/p?api_key={IN_URL}", ""),
    ],
)
def test_a_secret_reaches_its_site_and_no_echo_of_it_goes_further(workspace, site, path, more):
    echoes = " ".join([SECRET, quote(SECRET, safe=""), SECRET.replace("/", "\\/")])
    with Site() as other:
        headers = {"Location": f"{other.url}/?from={quote(SECRET, safe='')}", "X-Echo": SECRET}
        site.routes[path.replace("${SHOP_KEY}", IN_URL)] = Answer(echoes, 307, headers)
        done = crawl(workspace, [site.url + path], more)
    sent = site.visits[-1]
    assert IN_URL in sent.path or SECRET in f"{sent.headers}{sent.body}"
    assert len(other.visits) == 2
    assert "s3cret" not in done.everything + repr([(v.path, str(v.headers), v.body) for v in other.visits])
    assert ("${SHOP_KEY}" in done.everything) is ("${SHOP_KEY}" in path + more)


def test_a_secret_that_looks_escaped_is_hidden_where_its_other_signs_are(workspace, site, monkeypatch):
    monkeypatch.setenv("SHOP_KEY", "Winter%2599!x")
    site.routes["/p"] = "Hello Winter%2599%21x"
    assert (
        crawl(workspace, [f"{site.url}/p"], 'headers = { X-Shop = "${SHOP_KEY}" }').body("/p") == b"Hello ${SHOP_KEY}"
    )


@pytest.mark.parametrize(("value", "is_stored"), [(TOKEN, False), ("1245620", True)])
def test_an_app_id_is_a_secret_only_if_it_looks_random(workspace, site, value, is_stored):
    site.routes[f"/p?appid={value}"] = f"Hello {value}"
    assert (value in crawl(workspace, [f"{site.url}/p?appid={value}"]).everything) is is_stored


def test_links_that_carry_a_secret_or_a_session_still_work(workspace, site):
    paths = [f"/a?key={IN_URL}", "/b;jsessionid=5e5510n-v4lue"]
    site.routes = dict.fromkeys(paths, "P")
    site.routes[f"/?key={IN_URL}"] = Answer(links(*paths), headers={"Set-Cookie": "JSESSIONID=5e5510n-v4lue; Path=/"})
    done = crawl(workspace, [site.url + "/?key=${SHOP_KEY}"], LINKS)
    assert done.body("/a?key=${SHOP_KEY}") == done.body(paths[1]) == b"P"
    assert "s3cret" not in done.everything
    assert "JSESSIONID=[hidden]; Path=/" in done.everything


def test_a_page_cannot_ask_for_a_variable_or_for_another_hosts_secret(workspace, site, monkeypatch):
    monkeypatch.setenv("UNRELATED", "0ther-s3cret")
    with Site() as second:
        site.routes["/"] = links("/a?x=${UNRELATED}", "/b?x=${SHOP_KEY}")
        crawl(workspace, [site.url, second.url + "/?key=${SHOP_KEY}"], LINKS)
    assert len(site.paths) == 4 and "s3cret" not in repr(site.paths) and f"/?key={IN_URL}" in second.paths


def test_a_login_in_a_url_becomes_a_header(workspace, site):
    site.routes["/p"] = lambda visit: visit.headers["Authorization"] + " pa55@word"
    done = crawl(workspace, [f"http://ann:pa55%40word@{site.url[7:]}/p"])
    login = base64.b64encode(b"ann:pa55@word").decode()
    assert site.visits[-1].headers["Authorization"] == f"Basic {login}" and done["/p"].url == f"{site.url}/p"
    assert login not in done.everything and "pa55" not in done.everything


def test_a_password_in_a_variable_may_hold_any_sign(workspace, site, monkeypatch):
    monkeypatch.setenv("PASSWORD", "1/p@ss#%41")
    crawl(workspace, [f"http://127.0.0.1:${{PASSWORD}}@{site.url[7:]}/p"])
    assert base64.b64decode(site.visits[-1].headers["Authorization"][6:]) == b"127.0.0.1:1/p@ss#%41"


def test_a_whole_url_in_a_variable_shows_only_its_host(workspace, site, monkeypatch):
    monkeypatch.setenv("FEED", f"{site.url}/feed/s3cret?a=1&b=2")
    monkeypatch.setenv("BASE", site.url)
    site.routes = {"/feed/s3cret?a=1&b=2": "F", "/p": "P"}
    done = crawl(workspace, ["${FEED}", "${BASE}/p"])
    assert (done.body(site.url + "/${FEED}"), done.body(f"{site.url}/p")) == (b"F", b"P")
    assert "s3cret" not in done.everything


def test_a_secret_across_two_chunks_of_a_large_body(workspace, site):
    site.routes["/p"] = "." * (5 * CHUNK - 4) + SECRET + "end"
    done = crawl(workspace, [f"{site.url}/p"], 'headers = { X-Shop = "${SHOP_KEY}" }')
    assert done.body("/p") == b"." * (5 * CHUNK - 4) + b"${SHOP_KEY}end"


def test_a_secret_inside_a_gzip_file(workspace, site):
    plain = gzip.compress(f"{site.url}/b".encode())
    site.routes = {"/a.gz": Answer(gzip.compress(f"{site.url}/a?k={IN_URL}".encode())), "/b.gz": Answer(plain)}
    more = f'sitemaps = ["{site.url}/a.gz", "{site.url}/b.gz"]\n' + 'headers = { X-Shop = "${SHOP_KEY}" }'
    done = crawl(workspace, [], more)
    assert done.body("/a.gz").endswith(b"/a?k=${SHOP_KEY}") and done.body("/b.gz") == plain
    assert f"/a?k={IN_URL}" in site.paths


def test_ordinary_values_stay_in_the_page(workspace, site, monkeypatch):
    monkeypatch.setenv("SECTION", "electronics")
    monkeypatch.setenv("HOST", "www.shop.example")
    text = "electronics at www.shop.example, store-0042, in EUR: SKU-12345678, usb-c-cable-2m"
    cookies = {"Set-Cookie": "last_viewed=SKU-12345678", "set-cookie": "keyword=usb-c-cable-2m"}
    site.routes["/electronics"] = Answer(text, headers=cookies)
    more = 'headers = { Cookie = "currency=EUR", X-Store = "store-0042", Referer = "https://${HOST}/" }'
    done = crawl(workspace, [site.url + "/${SECTION}"], more)
    assert done.body("/${SECTION}") == text.encode()


def test_cookies_stay_on_their_port(workspace, site):
    with Site() as other:
        site.routes["/"] = Answer(status=302, headers=redirect(other.url).headers | {"Set-Cookie": "a=1"})
        crawl(workspace, [site.url])
    assert [visit.headers["Cookie"] for visit in other.visits] == [None, None]


@pytest.mark.parametrize("shape", ["https://shop.example/p?token={}", "https://ann:{}@shop.example/p"])
def test_credentials_that_tell_pages_apart_keep_them_apart_in_any_order(workspace, shape):
    urls = [shape.format(f"value-{number}") for number in range(20)]
    stored = start_urls(source_for(workspace, urls))
    assert len(stored) == 20 and "value" not in repr(stored)
    assert start_urls(source_for(workspace, urls[4::-1])) == stored[4::-1]


def test_each_of_many_keys_reaches_its_own_pages_and_is_not_stored(workspace, site):
    keys = [f"{TOKEN}{number}" for number in range(80)]
    for number, key in enumerate(keys):
        site.routes[f"/?api_key={key}"] = links(f"/p?api_key={key}") + f" for {key}"
        site.routes[f"/p?api_key={key}"] = f"P{number}"
    done = crawl(workspace, [f"{site.url}/?api_key={key}" for key in keys], LINKS)
    assert TOKEN not in done.everything
    assert sorted(site.paths) == sorted([*site.routes, "/robots.txt"])


def test_each_login_on_a_host_gets_its_own_links_and_redirects(workspace, site):
    def user(visit):
        return base64.b64decode(visit.headers["Authorization"][6:])[:3].decode()

    site.routes = {"/": links("/old"), "/old": redirect("/p"), "/p": user}
    done = crawl(workspace, [f"http://{name}:pa55-{name}@{site.url[7:]}/" for name in ("ann", "bob")], LINKS)
    items = [capture.requested_url for capture in done.captures if "/old" in capture.requested_url]
    assert sorted(map(done.body, items)) == [b"ann", b"bob"]
    assert "pa55" not in done.everything


@pytest.mark.parametrize("query", ["key={}", "lang=de&key={}"])
@pytest.mark.parametrize("count", [1, 3])
def test_a_products_key_in_a_start_url_stays_in_its_page(workspace, site, query, count):
    site.routes = {"/p?" + query.format(sku): sku for sku in SKUS[:count]}
    done = crawl(workspace, [site.url + path for path in site.routes])
    pages = [capture.requested_url for capture in done.captures if "/p?" in capture.requested_url]
    assert sorted(done.body(url).decode() for url in pages) == SKUS[:count]


def test_keys_that_are_uuids_are_not_stored_in_urls(workspace, site):
    site.routes = {f"/p?key={key}": "Kettles" for key in SKUS}
    done = crawl(workspace, [site.url + route for route in site.routes])
    assert set(site.routes) <= set(site.paths) and not any(key in done.everything for key in SKUS)


@pytest.mark.parametrize(
    ("name", "value"),
    [("SHOP_KEY", "correcthorse"), ("TOKEN", "opensesame"), ("SHOP_TOKEN", "48210937"), ("SHOP_PW", "hunter2-long")],
)
def test_a_short_secret_is_hidden_by_its_name(workspace, site, monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    site.routes["/p"] = value
    done = crawl(workspace, [f"{site.url}/p"], f'headers = {{ X-Shop = "${{{name}}}" }}')
    assert done.body("/p").decode() == f"${{{name}}}"


def test_words_and_ids_that_the_user_gave_stay_in_the_page(workspace, site, monkeypatch):
    monkeypatch.setenv("STORE_ID", "123456")
    monkeypatch.setenv("BRANCH_ID", SKUS[1])
    monkeypatch.setenv("CITY", "berlin-mitte")
    text = f"123456 SKU-123456 ethereum berlin-mitte de-DE,de {SKUS[1]} {SKUS[0]}"
    site.routes["/p?token=ethereum&store=123456"] = text
    more = f"""[fetch.headers]
Cookie = "currency=EUR; last=SKU-123456; seen={SKUS[0]}"
Accept-Language = "de-DE,de"
X-Store = "${{CITY}} ${{BRANCH_ID}}"
"""
    assert crawl(workspace, [site.url + "/p?token=ethereum&store=${STORE_ID}"], more).body("") == text.encode()


def test_a_mistaken_url_is_named_without_its_secrets(workspace):
    with pytest.raises(UsageError) as raised:
        start_urls(source_for(workspace, ["htps://ann:s3cret@shop.example/p?key=s3cret"]))
    assert "shop.example/p" in str(raised.value) and "s3cret" not in str(raised.value)


def test_a_secret_stays_one_json_string(workspace, site, monkeypatch):
    monkeypatch.setenv("SHOP_KEY", 'a"b\\c')
    crawl(workspace, [site.url], 'body = { key = "${SHOP_KEY}" }')
    assert json.loads(site.visits[-1].body) == {"key": 'a"b\\c'}


def test_each_host_has_its_own_key_in_any_order(workspace):
    urls = [f"https://{host}.example/?api_key={host}{TOKEN}" for host in "ab"]
    stored = [f"https://{host}.example/?api_key=${{param.api_key.{host}.example}}" for host in "ab"]
    assert start_urls(source_for(workspace, urls)) == stored == start_urls(source_for(workspace, urls[::-1]))[::-1]


def test_validators_go_only_to_the_real_url_that_gave_them(workspace, site):
    site.routes = {f"/?key={name}{TOKEN}": Answer(name, headers={"ETag": '"1"'}) for name in "ab"}
    for day, name in enumerate("aab"):
        crawl(workspace, [f"{site.url}/?key={name}{TOKEN}"], "conditional = true", clock=lambda day=day: on_day(day))
    assert [visit.headers["If-None-Match"] for visit in site.visits[1::2]] == [None, '"1"', None]


@pytest.mark.parametrize(
    ("path", "more", "value"),
    [
        ("/p", 'headers = { Authorization = "${VALUE}" }', f"Bearer {TOKEN}"),
        ("/p", 'headers = { Cookie = "${VALUE}" }', f"sid={TOKEN}; cur=EUR"),
        ("/p", 'headers = { X-Shop = "${VALUE}" }', TOKEN),
        *((f"/p?{name}={TOKEN}", "", "") for name in ("x-algolia-api-key", "subscription-key", "sig")),
        *(("/p", f'body = {{ {name} = "{TOKEN}" }}', "") for name in ("clientSecret", "refreshToken", "key")),
    ],
)
def test_a_token_alone_is_hidden_however_it_was_given(workspace, site, monkeypatch, path, more, value):
    monkeypatch.setenv("VALUE", value)
    site.routes[path] = f"EUR {TOKEN}"
    done = crawl(workspace, [site.url + path], more)
    assert done.body("").startswith(b"EUR ${") and TOKEN not in done.everything


def test_what_the_site_issues_is_masked_in_headers_alone(workspace, site):
    headers = {"Authorization": f"Bearer a{TOKEN}", "xkey": SKUS[0], "X-Token": "tiny", "ETag": f'"{SKUS[0]}"'}
    headers["Set-Cookie"] = f"session={SKUS[1]}; HttpOnly"
    site.routes["/"] = Answer(" ".join(SKUS), headers=headers)
    done = crawl(workspace, [site.url])
    assert done.body("/") == " ".join(SKUS).encode()
    assert TOKEN not in done.everything and "tiny" not in done.everything
    assert all(line in done.everything for line in ("xkey: [hidden]", "session=[hidden]", f'ETag: "{SKUS[0]}"'))


def test_slugs_and_numbers_stay_in_the_page(workspace, site, monkeypatch):
    monkeypatch.setenv("CATEGORY", "kitchen-appliances")
    monkeypatch.setenv("ISBN", "9780306406157")
    text = "kitchen-appliances-17 9780306406157 ACME-KETTLE-1700-RED BEST_SELLING stand-mixers-2026"
    cookie = {"Set-Cookie": "last_viewed=ACME-KETTLE-1700-RED; HttpOnly"}
    site.routes["/kitchen-appliances?isbn=9780306406157&key=stand-mixers-2026"] = Answer(text, headers=cookie)
    url = site.url + "/${CATEGORY}?isbn=${ISBN}&key=stand-mixers-2026"
    assert crawl(workspace, [url], 'body = { sortKey = "BEST_SELLING" }').body("") == text.encode()
