"""TLS and proxies."""

import base64
import select
import socket
import ssl

import pytest
import trustme

from support.crawling import closed_port, crawl, redirect, socket_server
from support.site import Answer, Site


@pytest.fixture(scope="module")
def authority():
    return trustme.CA()


@pytest.fixture
def trusted(authority, tmp_path, monkeypatch):
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))


def secure_site(authority, name="127.0.0.1"):
    site, context = Site(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert(name).configure_cert(context)
    site.socket = context.wrap_socket(site.socket, server_side=True)
    site.url, site.routes = site.url.replace("http", "https"), {"/p": "P"}
    return site


def test_a_trusted_certificate(workspace, authority, trusted):
    with secure_site(authority) as site:
        assert crawl(workspace, [f"{site.url}/p"]).body("/p") == b"P"


def test_bad_tls_fails(workspace, authority, trusted, site):
    with secure_site(trustme.CA()) as unknown, secure_site(authority, "shop.example") as misnamed:
        urls = [f"{unknown.url}/unknown", f"{misnamed.url}/misnamed", f"{site.url.replace('http', 'https')}/plain"]
        done = crawl(workspace, urls, "timeout = 2")
    assert "bad TLS certificate" in done["/unknown"].failure and "mismatch" in done["/misnamed"].failure
    assert done["/plain"].failure and unknown.paths == misnamed.paths == []


def test_nothing_secret_goes_from_https_down_to_http(workspace, authority, trusted, site):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)

    def both_schemes(connection):
        if connection.recv(1, socket.MSG_PEEK) == b"\x16":
            connection = context.wrap_socket(connection, server_side=True)
        site.finish_request(connection, None)

    with socket_server(both_schemes) as port:
        down = redirect(f"http://127.0.0.1:{port}/down?key=t0p-s3cret")
        site.routes["/p"] = Answer(status=302, headers=down.headers | {"Set-Cookie": "a=1"})
        crawl(workspace, [f"https://127.0.0.1:{port}/p"], 'headers = { X-Api-Key = "t0p-s3cret" }')
    secure, plain = site.visits[1], site.visits[-1]
    assert secure.headers["X-Api-Key"] == "t0p-s3cret" and plain.path.startswith("/down")
    assert "t0p-s3cret" not in f"{plain.path}{plain.headers}" and plain.headers["Cookie"] is None


def relay(client, port):
    """Whatever was asked for, the other end is a port on loopback."""
    with socket.create_connection(("127.0.0.1", port)) as server:
        while data := (ready := select.select([client, server], [], [])[0][0]).recv(65536):
            (server if ready is client else client).sendall(data)


def test_an_http_proxy_gets_its_login_and_the_archive_does_not(workspace, site, monkeypatch):
    monkeypatch.setenv("PROXY_LOGIN", "ann:pr0xy-pass")
    url = f"http://127.0.0.1:{closed_port()}/p"
    site.routes[url] = lambda visit: f"P for {visit.headers['Proxy-Authorization']}"
    done = crawl(workspace, [url], f'proxy = "http://${{PROXY_LOGIN}}@{site.url[7:]}"')
    login = base64.b64encode(b"ann:pr0xy-pass").decode()
    assert site.visits[-1].headers["Proxy-Authorization"] == f"Basic {login}"
    assert done.body("/p") == b"P for Basic ${proxy}" and login not in done.everything


@pytest.mark.parametrize("status", [200, 407])
def test_https_through_an_http_proxy(workspace, authority, trusted, status):
    def proxy(client):
        client.recv(65536)
        client.sendall(b"HTTP/1.1 %d X\r\n\r\n" % status)
        if status == 200:
            relay(client, site.server_port)

    with secure_site(authority) as site, socket_server(proxy) as port:
        done = crawl(workspace, [f"{site.url}/p"], f'proxy = "http://ann:pr0xy-pass@127.0.0.1:{port}"')
    assert done["/p"].status == 200 if status == 200 else "proxy refused with status 407" in done["/p"].failure
    assert "pr0xy-pass" not in done.everything and all("Proxy-Authorization" not in v.headers for v in site.visits)


def test_a_socks_proxy(workspace, site):
    asked = []

    def proxy(client):
        client.recv(16)
        client.sendall(b"\x05\x00")
        asked.append(client.recv(300))
        client.sendall(b"\x05\x00\x00\x01" + bytes(6))
        relay(client, site.server_port)

    site.routes["/p"] = "P"
    with socket_server(proxy) as port:
        done = crawl(workspace, [f"http://localhost:{site.server_port}/p"], f'proxy = "socks5h://127.0.0.1:{port}"')
    assert done.body("/p") == b"P" and b"localhost" in asked[0]


def test_a_bad_certificate_through_socks_is_named(workspace, authority):
    def proxy(client):
        client.recv(16)
        client.sendall(b"\x05\x00")
        client.recv(300)
        client.sendall(b"\x05\x00\x00\x01" + bytes(6))
        relay(client, site.server_port)

    with secure_site(authority) as site, socket_server(proxy) as port:
        done = crawl(workspace, [f"{site.url}/p"], f'proxy = "socks5://127.0.0.1:{port}"')
    assert "bad TLS certificate" in done["/p"].failure


@pytest.mark.parametrize("scheme", ["http", "socks5"])
def test_a_proxy_that_is_down_or_hangs_up_is_never_bypassed(workspace, site, scheme):
    with socket_server(lambda client: client.recv(999)) as rude:
        for port in (closed_port(), rude):
            done = crawl(workspace, [f"{site.url}/p"], f'proxy = "{scheme}://127.0.0.1:{port}"')
            assert done["/p"].failure and site.paths == []


def test_a_steps_password_never_goes_from_https_to_http(workspace, authority, trusted, site):
    with secure_site(authority) as secure:
        secure.routes["/in"] = redirect(f"{site.url}/take", 307)
        secure.routes["/login"] = f"<form method=post action={site.url}/take><input name=password></form>"
        for step in (f'url = "{secure.url}/in"', f'url = "{secure.url}/login", submit = "form"'):
            done = crawl(workspace, [f"{site.url}/p"], f'setup = [{{ {step}, form = {{ password = "hunter22" }} }}]')
            assert "leads from https to http://" in done.stopped and "hunter22" not in done.everything
    assert site.visits == []
