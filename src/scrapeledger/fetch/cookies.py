"""The cookies of one crawl, kept by `http.cookiejar`.

aiohttp's jar will not do: it takes the quotes off values, sends one cookie for each name, and does not tell the scope
and expiry that a browser needs.
"""

import re
from collections import defaultdict
from collections.abc import Iterable
from email.message import Message
from email.utils import formatdate
from functools import cache
from http import cookiejar
from types import SimpleNamespace
from typing import Any
from urllib.parse import urlsplit
from urllib.request import Request

from msgspec import Struct

from scrapeledger.fetch.urls import UrlOrigin, origin_of

_MOST_BYTES = 4096
_MOST_COOKIES = 180
_CONTROL_CHARACTER = re.compile("[\x00-\x08\x0a-\x1f\x7f]")
_ASCTIME = re.compile(r"(;\s*expires=)\w{3} (\w{3}) +(\d+) ([\d:]{8}) (\d{4})", re.IGNORECASE)

CookieKey = tuple[str, str, str]


class Cookie(Struct, frozen=True, rename="camel"):
    """One cookie, as Playwright gives and takes it. Its value is as it came, with any quotes."""

    name: str
    value: str
    domain: str
    """With a dot before it if it covers subdomains."""
    path: str
    expires: float
    """In seconds since 1970. It is -1 for one that lasts for the crawl."""
    secure: bool
    http_only: bool

    @property
    def key(self) -> CookieKey:
        """A cookie replaces the one with the same key."""
        return self.domain, self.path, self.name


class CookieJar:
    """A crawl's cookies. Unlike a browser's, each stays on its port, and one set over https is never sent over http."""

    def __init__(self) -> None:
        self._jars: defaultdict[tuple[bool, int | None], cookiejar.CookieJar] = defaultdict(_new_jar)
        """By whether the origin is secure, and its port."""

    def clear(self) -> None:
        self._jars.clear()

    def for_request(self, origin: UrlOrigin, path: str) -> list[str]:
        """Each cookie to send, as `name=value`."""
        if not self._jars:
            return []
        request = Request(origin.url + path)
        self._jars[origin.secure, origin.port].add_cookie_header(request)
        return list(filter(None, _as_text(request.get_header("Cookie", "")).split("; ")))

    def for_browser(self, origin: UrlOrigin) -> list[Cookie]:
        """The cookies of every host, under the origin's scheme and port."""
        cookies = []
        for held in self._jars[origin.secure, origin.port]:
            # The jar adds ".local" to a host with no dot.
            domain = origin.host if held.domain == f"{origin.host}.local" else held.domain
            name, value = ("", held.name) if held.value is None else (held.name, held.value)
            name, value = _as_text(name), _as_text(value)
            if not held.is_expired():
                expires = held.expires or -1
                cookies.append(Cookie(name, value, domain, held.path, expires, held.secure, _is_http_only(held)))
        return cookies

    def receive(self, origin: UrlOrigin, path: str, set_cookies: Iterable[str]) -> None:
        """Take the Set-Cookie headers of a response."""
        responses = [_response(header) for header in set_cookies if len(header) <= _MOST_BYTES]
        for secure in {origin.secure, True}:
            jar = self._jars[secure, origin.port]
            # One at a time, since the jar would take a response's deletions before its other cookies.
            for response in responses:
                jar.extract_cookies(response, Request(origin.url + path))
            own = [held for held in jar if f".{origin.host}".endswith(held.domain.removesuffix(".local"))]
            # The oldest go, but a session's cookie, which is seldom open to scripts, goes last.
            for held in sorted(own, key=_is_http_only)[:-_MOST_COOKIES]:
                jar.clear(held.domain, held.path, held.name)

    def keep(self, origin: UrlOrigin, cookie: Cookie) -> None:
        """Take a cookie that a script has set in a page at this origin. If it has expired, it is deleted."""
        parts = [f"{cookie.name}={cookie.value}".removeprefix("="), f"Path={cookie.path}"]
        if cookie.domain.startswith("."):
            parts.append(f"Domain={cookie.domain}")
        if cookie.expires >= 0:
            parts.append(f"Expires={formatdate(cookie.expires, usegmt=True)}")
        parts += ["Secure"] * cookie.secure + ["HttpOnly"] * cookie.http_only
        home = origin_of(origin.url.replace(origin.host, cookie.domain.removeprefix("."), 1) + "/")
        self.receive(home, cookie.path, ["; ".join(parts)])


def names_in(cookie_header: str) -> set[str]:
    """The names of the cookies in a Cookie header."""
    return {pair.partition("=")[0].strip() for pair in cookie_header.split(";") if pair.strip()}


class _BrowserPolicy(cookiejar.DefaultCookiePolicy):
    """Refuses a cookie for a whole public suffix, such as co.uk, which other sites would get."""

    def set_ok(self, cookie: cookiejar.Cookie, request: Request) -> bool:
        domain = cookie.domain.removeprefix(".")
        is_for_others = cookie.domain_specified and domain != urlsplit(request.full_url).hostname
        return not (is_for_others and _public_suffixes().is_public(domain)) and super().set_ok(cookie, request)


def _response(set_cookie: str) -> Any:
    """A header, in the shape of urllib's responses."""
    headers = Message()
    if not _CONTROL_CHARACTER.search(set_cookie):
        set_cookie = _ASCTIME.sub(r"\1\3 \2 \5 \4 GMT", set_cookie)  # The jar cannot read this old form of a date.
        headers["Set-Cookie"] = set_cookie.encode(errors="surrogateescape").decode("latin-1")
    return SimpleNamespace(info=lambda: headers)


def _as_text(held: str) -> str:
    """The jar holds each byte as one character. A byte that is not UTF-8 becomes a surrogate, as in aiohttp."""
    return held.encode("latin-1").decode(errors="surrogateescape")


def _new_jar() -> cookiejar.CookieJar:
    # Without this, a cookie that names no domain would go to subdomains too.
    return cookiejar.CookieJar(_BrowserPolicy(strict_ns_domain=_BrowserPolicy.DomainStrictNonDomain))


@cache
def _public_suffixes() -> Any:
    from publicsuffixlist import PublicSuffixList

    return PublicSuffixList()


def _is_http_only(cookie: cookiejar.Cookie) -> bool:
    return any(map(cookie.has_nonstandard_attr, ("HttpOnly", "httponly", "HTTPOnly")))
