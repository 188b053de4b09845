"""The cookies of one run."""

from collections import defaultdict
from collections.abc import Sequence

from aiohttp import CookieJar
from yarl import URL

from scrapeledger.fetch.urls import Origin

HIDDEN = "[hidden]"


class Cookies:
    """Stricter than a browser: a cookie stays on its port, and one set over https is never sent over http."""

    def __init__(self) -> None:
        self._jars: defaultdict[tuple[bool, int | None], CookieJar] = defaultdict(
            lambda: CookieJar(unsafe=True, quote_cookie=False)
        )

    def for_request(self, origin: Origin, url: URL) -> dict[str, str]:
        jar = self._jars.get((origin.secure, origin.port))
        return {} if jar is None else {name: cookie.coded_value for name, cookie in jar.filter_cookies(url).items()}

    def keep(self, origin: Origin, url: URL, headers: Sequence[str]) -> None:
        for secure in {origin.secure, True}:
            self._jars[secure, origin.port].update_cookies_from_headers(headers, url)


def without_value(set_cookie: bytes) -> bytes:
    pair, semicolon, attributes = set_cookie.partition(b";")
    return pair[: pair.find(b"=") + 1] + HIDDEN.encode() + semicolon + attributes
