"""The cookies of one crawl, by RFC 6265.

aiohttp's jar will not do: it takes the quotes off values, sends one cookie for each name, and does not tell the scope
and expiry that a browser needs.
"""

import re
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from email.utils import mktime_tz, parsedate_tz
from typing import NamedTuple

from scrapeledger.fetch.urls import UrlOrigin

_MOST_BYTES = 4096
_MOST_FOR_A_DOMAIN = 180
_LEAST_TELLING = 6
_LONGEST_LIFE = 400 * 86_400
_UNSENDABLE = re.compile("[\x00-\x08\x0a-\x1f\x7f\ud800-\udfff]")
_IP_ADDRESS = re.compile(r"[\d.]+|.*:.*")

CookieKey = tuple[str, str, str]


class Cookie(NamedTuple):
    """One cookie. Its value is as it came, with any quotes."""

    name: str
    value: str
    domain: str
    """With a dot before it if it covers subdomains."""
    path: str
    expires: float | None
    """In seconds since 1970. None for one that lasts for the crawl."""
    secure: bool
    http_only: bool

    @property
    def key(self) -> CookieKey:
        """A cookie replaces the one with the same key."""
        return self.domain, self.path, self.name

    @property
    def has_expired(self) -> bool:
        return self.expires is not None and self.expires <= time.time()

    def shows_in(self, text: str) -> bool:
        """Whether the text holds its value. A short value may be there by chance, so it counts only with its name."""
        return self.pair() in text or (len(self.value) >= _LEAST_TELLING and self.value in text)

    def expired(self) -> "Cookie":
        """What deletes it."""
        return self._replace(expires=1)

    def pair(self, value: str | None = None) -> str:
        """As a Cookie header has it, with its own value or another."""
        shown = self.value if value is None else value
        return f"{self.name}={shown}" if self.name else shown


class CookieJar:
    """Stricter than a browser: a cookie stays on its port, and one set over https is never sent over http."""

    def __init__(self) -> None:
        self._jars: defaultdict[tuple[bool, int | None], dict[str, dict[CookieKey, Cookie]]] = defaultdict(dict)
        """By whether the origin is secure and its port, and then by domain."""

    def __iter__(self) -> Iterator[Cookie]:
        """Every cookie that is held, for any origin."""
        for jar in self._jars.values():
            for cookies in jar.values():
                yield from cookies.values()

    def clear(self) -> None:
        """Forget every cookie."""
        self._jars.clear()

    def for_request(self, origin: UrlOrigin, path: str) -> list[Cookie]:
        """The cookies to send, those with longer paths first."""
        jar = self._jars[origin.secure, origin.port]
        if not jar:
            return []
        cookies = [cookie for domain in _domains_of(origin.host) for cookie in jar.get(domain, {}).values()]
        sent = [cookie for cookie in cookies if _covers(cookie.path, path) and not cookie.has_expired]
        return sorted(sent, key=lambda cookie: -len(cookie.path))

    def for_browser(self, origin: UrlOrigin) -> list[Cookie]:
        """The cookies of every host, under the origin's scheme and port."""
        jar = self._jars[origin.secure, origin.port]
        return [cookie for cookies in jar.values() for cookie in cookies.values() if not cookie.has_expired]

    def receive(self, origin: UrlOrigin, path: str, set_cookies: Iterable[str]) -> None:
        """Take the Set-Cookie headers of a response."""
        for header in set_cookies:
            cookie = _parse(header, origin.host, path)
            if cookie:
                self.keep(origin, cookie)

    def keep(self, origin: UrlOrigin, cookie: Cookie) -> None:
        """Take a cookie that was set at this origin. One that has expired deletes its namesake."""
        if _UNSENDABLE.search(cookie.pair()) or len((cookie.name + cookie.value).encode()) > _MOST_BYTES:
            return
        for secure in {origin.secure or cookie.secure, True}:
            cookies = self._jars[secure, origin.port].setdefault(cookie.domain, {})
            cookies[cookie.key] = cookie
            if cookie.has_expired:
                del cookies[cookie.key]
            elif len(cookies) > _MOST_FOR_A_DOMAIN:
                # The oldest goes, but a session's cookie, which is seldom open to scripts, goes last.
                del cookies[min(cookies.values(), key=lambda held: held.http_only).key]


def names_in(cookie_header: str) -> set[str]:
    """The names of the cookies in a Cookie header."""
    return {pair.partition("=")[0].strip() for pair in cookie_header.split(";") if pair.strip()}


def _parse(header: str, host: str, request_path: str) -> Cookie | None:
    """None for one that is empty, or that names another site's domain."""
    pair, *rest = header.split(";")
    name, value = _name_and_value(pair if "=" in pair else f"={pair}")
    attributes = {key.lower(): text for key, text in map(_name_and_value, rest)}
    named = attributes.get("domain", "").lower().removeprefix(".")
    domain = host
    if f".{named}" in _domains_of(host):
        domain = f".{named}"
    elif named not in ("", host):
        return None
    if not name and not value:
        return None
    path = attributes.get("path", "")
    if not path.startswith("/"):
        path = request_path.rpartition("/")[0] or "/"
    return Cookie(name, value, domain, path, _expiry(attributes), "secure" in attributes, "httponly" in attributes)


def _name_and_value(pair: str) -> tuple[str, str]:
    name, _, value = pair.partition("=")
    return name.strip(" \t"), value.strip(" \t")


def _expiry(attributes: dict[str, str]) -> float | None:
    now = time.time()
    if re.fullmatch(r"-?[0-9]+", attributes.get("max-age", "")):
        return now + min(float(attributes["max-age"]), _LONGEST_LIFE)
    try:
        date = parsedate_tz(attributes.get("expires", ""))
        return None if date is None else min(mktime_tz(date), now + _LONGEST_LIFE)
    except (ValueError, OverflowError):
        return None


def _domains_of(host: str) -> list[str]:
    """Each `Cookie.domain` that covers the host. A top-level domain covers nothing."""
    if _IP_ADDRESS.fullmatch(host):
        return [host]
    labels = host.split(".")
    return [host, *("." + ".".join(labels[start:]) for start in range(len(labels) - 1))]


def _covers(cookie_path: str, path: str) -> bool:
    return path == cookie_path or path.startswith(cookie_path.removesuffix("/") + "/")
