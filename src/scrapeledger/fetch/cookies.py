"""The cookies of one run."""

from collections import defaultdict
from collections.abc import Sequence

from aiohttp import CookieJar
from yarl import URL

from scrapeledger.fetch.scope import OwnHosts
from scrapeledger.fetch.secrets import Secrets
from scrapeledger.fetch.sensitive import is_session_cookie
from scrapeledger.fetch.urls import Origin

HIDDEN = "[hidden]"


class Cookies:
    """Stricter than a browser: a cookie stays on its port, and one set over https is never sent over http."""

    def __init__(self, secrets: Secrets) -> None:
        self._secrets = secrets
        self._jars: defaultdict[tuple[bool, int | None], CookieJar] = defaultdict(
            lambda: CookieJar(unsafe=True, quote_cookie=False)
        )

    def for_request(self, origin: Origin, url: URL) -> dict[str, str]:
        jar = self._jars.get((origin.secure, origin.port))
        return {} if jar is None else {name: cookie.coded_value for name, cookie in jar.filter_cookies(url).items()}

    def keep(self, origin: Origin, url: URL, headers: Sequence[str]) -> None:
        for secure in {origin.secure, True}:
            self._jars[secure, origin.port].update_cookies_from_headers(headers, url)
        for header in headers:
            pair, _, attributes = header.partition(";")
            name, _, value = (part.strip(' "') for part in pair.partition("="))
            if (
                is_session_cookie(name, value, guarded="httponly" in attributes.lower())
                and value not in url.raw_path_qs
            ):
                self._secrets.add_issued(f"cookie.{name}", value, OwnHosts([origin]))


def without_value(set_cookie: bytes) -> bytes:
    pair, semicolon, attributes = set_cookie.partition(b";")
    return pair[: pair.find(b"=") + 1] + HIDDEN.encode() + semicolon + attributes
