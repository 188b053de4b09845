"""Which hosts are a source's own, and which URLs it leaves out."""

import fnmatch
import re
from collections.abc import Iterable

from scrapeledger.fetch.urls import Origin, origin_of, without_params


class OwnHosts:
    """Hosts, with or without `www.`. As a container of origins, it holds those that may be told a secret."""

    def __init__(self, origins: Iterable[Origin] = ()) -> None:
        self.sites: set[str] = set()
        self._plain_http: set[str] = set()
        for origin in origins:
            self.add(origin)

    def add(self, origin: Origin) -> None:
        self.sites.add(origin.site)
        if not origin.secure:
            self._plain_http.add(origin.site)

    def __contains__(self, origin_url: object) -> bool:
        origin = origin_of(f"{origin_url}/")
        return origin.site in (self.sites if origin.secure else self._plain_http)


class Scope:
    def __init__(self, deny: Iterable[str], strip_params: Iterable[str]) -> None:
        self.own = OwnHosts()
        self._deny = [re.compile(pattern) for pattern in deny]
        names = "|".join(fnmatch.translate(name.replace("[", "[[]")) for name in strip_params)
        self._stripped = re.compile(names) if names else None

    def owns(self, url: str) -> bool:
        return origin_of(url).site in self.own.sites

    def denies(self, url: str) -> bool:
        return any(pattern.search(url) for pattern in self._deny)

    def stripped(self, url: str) -> str:
        return without_params(url, self._stripped) if self._stripped and "?" in url else url
