"""Here 127.0.0.1 plays the public internet and 127.0.0.2 a private network, and no name leads anywhere else."""

import socket

import pytest

from scrapeledger.fetch import addresses

from support.crawling import LINKS, crawl, links, redirect, socket_server
from support.site import Answer, Site

PUBLIC, PRIVATE = "127.0.0.1", "127.0.0.2"


@pytest.fixture
def dns(monkeypatch):
    """Each name's answers in turn; the last one repeats."""
    names = {"shop.example": [[PUBLIC]], "intranet.example": [[PRIVATE]]}

    def getaddrinfo(host, port, *_, **__):
        if host not in names:
            raise socket.gaierror(socket.EAI_NONAME, "no such name")
        found = names[host].pop(0) if len(names[host]) > 1 else names[host][0]
        return [(socket.AF_INET, socket.SOCK_STREAM, 6, "", (address, port)) for address in found]

    monkeypatch.setattr(socket, "getaddrinfo", getaddrinfo)
    monkeypatch.setattr(addresses, "is_public", lambda address: address == PUBLIC)
    return names


@pytest.fixture
def inside():
    """A site on the private address."""
    with Site() as site, socket_server(lambda connection: site.finish_request(connection, None), PRIVATE) as port:
        site.port = port
        yield site


@pytest.mark.parametrize(
    "address",
    [
        *("10.0.0.1", "127.0.0.1", "169.254.0.1", "100.64.0.1", "0.0.0.0", "224.0.0.1"),
        *("::", "::1", "fe80::1%lo", "fec0::1", "fd00::1", "ff02::1"),
        *("::ffff:100.64.0.1", "::127.0.0.1", "64:ff9b::7f00:1", "64:ff9b:1::1", "2002:7f00:1::"),
    ],
)
def test_private_addresses(address):
    assert not addresses.is_public(address)


@pytest.mark.parametrize("address", ["93.184.216.34", "2606:2800:220::1", "::ffff:93.184.216.34", "64:ff9b::5db8:d822"])
def test_public_addresses(address):
    assert addresses.is_public(address)


@pytest.mark.parametrize("host", [PRIVATE, "intranet.example", "127.2", "0x7f000002", f"[::ffff:{PRIVATE}]"])
def test_a_public_site_cannot_redirect_inside(workspace, site, dns, inside, host):
    site.routes["/p"] = site.routes["/robots.txt"] = redirect(f"http://{host}:{inside.port}/admin")
    assert "private address" in crawl(workspace, [f"{site.url}/p"])["/p"].failure
    del site.routes["/robots.txt"]
    assert "private address" in crawl(workspace, [f"{site.url}/p"])["/p"].failure and inside.paths == []


def test_a_private_start_url_is_crawled_but_public_links_and_sitemaps_do_not_reach_it(workspace, site, dns, inside):
    intranet = f"http://intranet.example:{inside.port}"
    inside.routes["/"] = links("/p")
    site.routes["/"] = links(f"{intranet}/linked")
    site.routes["/map"] = f"<sitemapindex><sitemap><loc>{intranet}/part</loc></sitemap></sitemapindex>"
    done = crawl(workspace, [intranet, site.url], LINKS + f'sitemaps = ["{site.url}/map"]')
    assert inside.paths == ["/robots.txt", "/", "/p"]
    assert "private address" in done["/linked"].failure and "private address" in done["/part"].failure


@pytest.mark.parametrize("answers", [[[PUBLIC], [PRIVATE]], [[PRIVATE, PUBLIC]]], ids=["rebinding", "mixed"])
def test_dns_cannot_move_a_public_name_inside(workspace, dns, inside, answers):
    dns["shop.example"] = answers
    assert crawl(workspace, [f"http://shop.example:{inside.port}/p"])["/p"].failure and inside.paths == []


def test_a_name_that_does_not_exist(workspace, dns):
    assert "cannot look up gone.example" in crawl(workspace, ["http://gone.example/p"])["/p"].failure


@pytest.mark.parametrize("host", [PRIVATE, "intranet.example", "localhost", "wiki"])
def test_a_proxy_is_not_asked_for_a_private_address(workspace, site, dns, host):
    site.routes["http://shop.example/p"] = Answer(status=302, headers={"Location": f"http://{host}/admin"})
    done = crawl(workspace, ["http://shop.example/p"], f'proxy = "{site.url}"')
    assert "private address" in done["/p"].failure and len(site.paths) == 2
