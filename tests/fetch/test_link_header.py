import pytest

from scrapeledger.fetch.paging import next_page
from scrapeledger.page.page import Page

from support.crawling import FOLLOW, LINKS, crawl, links
from support.site import Answer

ITEMS = '[extract]\nitems = { css = ".card" }'


def leading_to(url, body='<p class="card">A'):
    return Answer(body, headers={"Link": f'<{url}>; rel="next"'})


@pytest.mark.parametrize(
    ("headers", "path"),
    [
        (['</l?p=1>; rel="prev", <?p=3>; rel="next"'], "/l?p=3"),
        (["</s.css>; rel=preload", "<more>;REL=Next"], "/more"),
        (['</x?a=1,2;3>; title="a, <b>; rel=prev"; rel="last next"'], "/x?a=1,2;3"),
        (['</x>; title="\\"; rel=next"; rel="prev"; rel="next"'], None),
        (['</x>; rel="next-archive", </y>; rel="next"; anchor="/other"'], None),
        (["<mailto:a@shop.example>; rel=next", "<"], None),
    ],
)
def test_the_header_is_read_by_its_standard(headers, path):
    page = Page("https://shop.example/l?p=2", 200, [("Link", value) for value in headers], b"")
    assert next_page(page) == (path and f"https://shop.example{path}")


def test_a_link_in_utf_8_is_escaped_once(workspace, site):
    site.routes = {"/": leading_to("/é?page=2".encode().decode("latin-1"), links("/a")), "/%C3%A9?page=2": links("/a")}
    assert crawl(workspace, [site.url], LINKS).stopped is None


def test_it_leads_on_from_a_list_and_not_from_an_item(workspace, site):
    site.routes = {"/": leading_to("/2", links("/a")), "/2": links("/b"), "/a": leading_to("/z"), "/b": "B"}
    assert crawl(workspace, [site.url], LINKS).stopped is None
    assert sorted(site.paths) == ["/", "/2", "/a", "/b", "/robots.txt"]


@pytest.mark.parametrize(
    ("followed", "is_taken"),
    [
        (["/l/page/2", "/hats"], False),
        (["/l?cat=2&page=1"], True),
        (["/l?after=x"], False),
        (["/hats"], True),
        (["/l?cat=2", "/l?cat=3", "/"], True),
    ],
)
def test_it_does_not_double_what_follow_finds(workspace, site, followed, is_taken):
    site.routes["/l"] = leading_to("/l?page=2", links(*followed, kind="next"))
    crawl(workspace, [f"{site.url}/l"], FOLLOW + ITEMS)
    assert ("/l?page=2" in site.paths) is is_taken


def test_it_does_not_double_a_count(workspace, site):
    site.routes["/?page=1"] = leading_to("/?p=2")
    crawl(workspace, [site.url], 'pages = { param = "page" }')
    assert site.paths[1:] == ["/?page=1", "/?page=2"]


def test_a_post_stays_one_at_its_own_address(workspace, site):
    site.routes = {"/find": leading_to("/find?p=2"), "/find?p=2": leading_to("/results/3"), "/results/3": "End"}
    crawl(workspace, [f"{site.url}/find"], 'body = { q = "hat" }\n' + ITEMS)
    assert [visit.body for visit in site.visits[1:]] == [b'{"q":"hat"}', b'{"q":"hat"}', b""]


@pytest.mark.parametrize("link", ["/?p=2", "/?p=2&api_key=s3cr3tValue99"])
def test_the_start_urls_secret_goes_along_and_is_not_stored(workspace, site, link):
    site.routes = {"/?api_key=s3cr3tValue99": leading_to(link), "/?p=2&api_key=s3cr3tValue99": "End"}
    done = crawl(workspace, [f"{site.url}/?api_key=s3cr3tValue99"], ITEMS)
    assert site.paths[1:] == list(site.routes) and "s3cr3tValue99" not in done.everything


def test_a_next_page_on_another_host_is_missed_unless_it_is_denied(workspace, site):
    site.routes["/"] = leading_to(f"http://localhost:{site.server_port}/2")
    assert "fetch.hosts" in crawl(workspace, [site.url], ITEMS).stopped
    assert crawl(workspace, [site.url], 'deny = ["localhost"]\n' + ITEMS).stopped is None
    assert "/2" not in site.paths
