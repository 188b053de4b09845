import gzip

import pytest

from scrapeledger.archive.model import Role
from scrapeledger.fetch.sitemaps import Sitemap, read_sitemap

from support.crawling import crawl
from support.site import Answer, Site

HERE = "https://shop.example/map.xml"
A, B = "https://shop.example/a", "https://shop.example/b?x=1&copy=2"


def listing(*urls, root="urlset", entry="url"):
    entries = "".join(f"<{entry}><loc>\n {url} </loc></{entry}>" for url in urls)
    return f'<?xml version="1.0"?><{root} xmlns="http://www.sitemaps.org/schemas/sitemap/0.9">{entries}</{root}>'


def index(*urls):
    return listing(*urls, root="sitemapindex", entry="sitemap")


@pytest.mark.parametrize(
    "body",
    [
        listing(A, B.replace("&", "&amp;")),
        listing("/a", f"<![CDATA[{B}]]>"),
        "\n<b>Warning</b>: oops\n" + listing(A, B) + "<!-- cached <url> -->",
        listing(A, B).encode("utf-16"),
        gzip.compress(listing(A, B).encode()),
        listing(A, B).replace(
            "</url>", "<image:image><image:loc>https://shop.example/i</image:loc></image:image></url>"
        ),
        f"\ufeff{A}\r\n\r\n{B}",
        f"<rss><channel><link>{HERE}</link><item><link>{A}</link></item><item><link>{B}</link></item></channel></rss>",
        f'<feed><entry><link href="{A}"/><link rel="edit" href="/e"/></entry><entry><link href="{B}"/></entry></feed>',
        f"<s:urlset xmlns:s='x'><s:url>{A}</s:url><s:url><s:loc>{B}</s:loc></s:url></s:urlset>",
    ],
    ids=range(10),
)
def test_the_forms_of_a_sitemap(body):
    assert read_sitemap(HERE, Answer.of(body).body) == Sitemap([A, B])


@pytest.mark.parametrize(
    ("body", "pages", "said"),
    [
        (listing(A, B)[:-30], [A], "cut short"),
        (gzip.compress(listing(A).encode())[:-9], [], "gzip"),
        (gzip.compress(bytes(10**6)) * 50, [], "limits.sitemap_mb"),
        (f"<html><p>One moment\n{A}\n</html>", [], "not a sitemap"),
        ("", [], "not a sitemap"),
        (f"<urlset><url><loc>{A}</loc></url><loc>{B}</loc></urlset>", [A], "malformed"),
        ("<urlset><url never closed</urlset>", [], "malformed"),
    ],
    ids=range(7),
)
def test_a_sitemap_that_may_lack_urls_says_so(body, pages, said):
    sitemap = read_sitemap(HERE, Answer.of(body).body, most_mb=1)
    assert sitemap.pages == pages and said in sitemap.problem


def test_entities_are_not_expanded():
    body = f'<!DOCTYPE urlset [<!ENTITY e "expanded">]><urlset><url><loc>{A}?&e;</loc></url></urlset>'
    assert read_sitemap(HERE, body.encode()).pages == [f"{A}?&e;"]


@pytest.mark.parametrize("start", ["", "/robots.txt", "/index.xml"])
def test_sitemaps_lead_to_item_pages(workspace, site, start):
    with Site() as cdn:
        cdn.routes["/part"] = listing(f"{site.url}/a", f"{site.url}/blog/b")
        site.routes = {
            "/robots.txt": f"Sitemap: {site.url}/index.xml",
            "/index.xml": index(f"{cdn.url}/part", "/empty.xml", "/index.xml"),
            "/empty.xml": listing(),
        }
        done = crawl(workspace, [], f'sitemaps = ["{site.url}{start}"]\ndeny = ["/blog/"]')
    assert [capture.url for capture in done.captures if capture.role is Role.ITEM] == [f"{site.url}/a"]
    assert done["/part"].role is Role.SITEMAP and not done["/empty.xml"].gave_links and done.stopped is None


@pytest.mark.parametrize(
    "part", [Answer(status=404), "<html>Wait", listing("/a", "/b")[:-20], listing("http://127.0.0.1:1/")]
)
def test_a_lost_part_makes_the_run_partial(workspace, site, part):
    site.routes = {"/index.xml": index("/part"), "/part": part}
    assert "/part: " in crawl(workspace, [], f'sitemaps = ["{site.url}/index.xml"]').stopped
