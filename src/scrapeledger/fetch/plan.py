"""A source's [fetch] table, checked, with its secrets set aside."""

import hashlib
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import msgspec
from yarl import URL

from scrapeledger import __version__
from scrapeledger.config.source import FetchSettings, Limits, Source
from scrapeledger.errors import UsageError
from scrapeledger.fetch.credentials import Credentials, Mistake, PlaceholderNames, check_digits
from scrapeledger.fetch.robots import product_token
from scrapeledger.fetch.secrets import is_marked
from scrapeledger.fetch.url_list import read_url_list
from scrapeledger.fetch.urls import CrawlScope, normalise, origin_of, split_login_tag
from scrapeledger.page.markup import Selector

_USER_AGENT = f"scrape-cli/{__version__}"
_PROXY_SCHEMES = ("http", "https", "socks4", "socks5", "socks5h")
_OUR_HEADERS = ("content-length", "transfer-encoding", "connection")


class CrawlPlan:
    """What a crawl sends, and where it may go.

    Every URL, header and body here holds placeholders in place of secrets; only `proxy` is real.
    """

    def __init__(self, settings: FetchSettings, limits: Limits, mistake: Mistake) -> None:
        self.settings = settings
        self.limits = limits
        self.mistake = mistake
        self.scope = CrawlScope(settings.deny, settings.strip_params)
        self.written_hosts: set[str] = set()
        """The hosts of the URLs that the user wrote."""
        self._credentials = Credentials(self.scope.own, mistake)
        self._names = PlaceholderNames(tuple)
        self.secrets = self._credentials.secrets
        self.logins = self._credentials.logins
        self.urls = [self._own_url("fetch.urls", url) for url in settings.urls]
        self.sitemaps = [self._own_url("fetch.sitemaps", url) for url in settings.sitemaps]
        self.headers = dict(self._headers())
        self.user_agent = self.headers.pop("User-Agent", _USER_AGENT)
        self.robots_token = product_token(self.user_agent)
        self.body: dict[str, Any] | None = self._credentials.body(settings.body)
        self.proxy = None if settings.proxy is None else self._proxy(settings.proxy)
        if settings.render and settings.render.wait_for is not None:
            self._check_selector("fetch.render.wait_for", settings.render.wait_for)

    @classmethod
    def of(cls, source: Source, earlier_keys: Callable[[], Iterable[str]] = tuple) -> "CrawlPlan":
        """The source's plan. `earlier_keys` gives the pages of the last run, whose placeholders are kept."""
        plan = cls(source.fetch or FetchSettings(), source.limits, source.mistake)
        if plan.settings.urls_file is not None:
            plan._add_url_list(source, plan.settings.urls_file)
        plan._add_hosts()
        plan._names = PlaceholderNames(earlier_keys)
        stored = plan._credentials.with_placeholders([*plan.urls, *plan.sitemaps], plan._names)
        plan.urls, plan.sitemaps = stored[: len(plan.urls)], stored[len(plan.urls) :]
        return plan

    @classmethod
    def default(cls) -> "CrawlPlan":
        """The plan for a page that belongs to no source."""
        return cls(FetchSettings(), Limits(), lambda _key, problem: UsageError(f"{problem[0].upper()}{problem[1:]}."))

    def scope_hash(self) -> str:
        """A hash of all that says which pages are wanted. Pace, limits, order and the values of secrets are no part."""
        settings = self.settings
        lists = (self.urls, self.sitemaps, settings.hosts, settings.deny, settings.strip_params)
        pages = settings.pages and msgspec.structs.replace(settings.pages, ends_with=None)
        rules = (settings.follow, settings.links, pages, self.body)
        wanted = [[sorted(set(each)) for each in lists], rules]
        return hashlib.sha256(msgspec.json.encode(wanted, order="sorted")).hexdigest()[:16]

    def stored_url(self, written: str) -> str:
        """A URL that is not one of the source's, with placeholders for its secrets."""
        return self._credentials.with_placeholders([self._checked_url("", written)], self._names)[0]

    def check_digits(self, url: str) -> list[str]:
        """For each secret that `url` is asked for with and whose name has no mark, digits that change with it."""
        if not split_login_tag(url)[1]:
            url += self.logins.get(origin_of(url).site, "")
        return [check_digits(secret.value) for name, secret in self.secrets.named_in(url) if not is_marked(name)]

    def header_digits(self) -> str:
        """Digits that change with the headers that the source sends."""
        headers = repr((self.user_agent, sorted(self.headers.items())))
        return check_digits(repr((headers, [secret.value for _, secret in self.secrets.named_in(headers)])))

    def _own_url(self, key: str, written: str) -> str:
        url = self._checked_url(key, written)
        self.scope.own.add(origin_of(url))
        return url

    def _checked_url(self, key: str, written: str) -> str:
        if (url := self._credentials.url(key, written)) is None:
            shown = re.sub(r"[^/]*@|(?<=\?).*", "…", written)  # Either part may hold a secret.
            raise self.mistake(key, f"{shown!r} is not a URL. Write it in full, as in https://shop.example/catalog")
        self.written_hosts.add(origin_of(url).host)
        return self.scope.stripped(url)

    def _add_url_list(self, source: Source, name: str) -> None:
        path = source.path.parent / name
        if not path.is_file():
            raise self.mistake("fetch.urls_file", f"there is no file {path}. Paths are relative to the source file")
        before = len(self.urls)
        self.urls += (self._own_url(f"fetch.urls_file: {name} line {line}", url) for line, url in read_url_list(path))
        if len(self.urls) == before:
            raise self.mistake("fetch.urls_file", f"{path} holds no URL. Each must start with https:// or http://")

    def _add_hosts(self) -> None:
        scheme = "https" if any(url.startswith("https:") for url in (*self.urls, *self.sitemaps)) else "http"
        for host in self.settings.hosts:
            url = normalise(host if "://" in host else f"{scheme}://{host}")
            if url is None or url != f"{origin_of(url).url}/":
                raise self.mistake("fetch.hosts", f"{host!r} is not a host. Name each in full, as in eu.shop.example")
            self.scope.own.add(origin_of(url))

    def _headers(self) -> Iterator[tuple[str, str]]:
        for name, value in self.settings.headers.items():
            if name.lower() in _OUR_HEADERS:
                raise self.mistake(f"fetch.headers.{name}", "this header is set for each request. Remove it")
            known = name.title() if name.lower() in ("user-agent", "cookie") else name
            yield known, self._credentials.header(name, value)
        if (user_agent := self.settings.user_agent) is not None:
            if not user_agent.strip() or not user_agent.isprintable():
                raise self.mistake(
                    "fetch.user_agent", "write one line of text, such as 'pricebot/1.0 (me@shop.example)'"
                )
            yield "User-Agent", self._credentials.header("User-Agent", user_agent)

    def _check_selector(self, key: str, css: str) -> None:
        try:
            selector = Selector.of(css)
        except ValueError as error:
            raise self.mistake(key, str(error)) from None
        if not selector.is_standard:
            raise self.mistake(key, "takes a browser's selector, with no ::text, ::attr() or :contains(). Remove that")

    def _proxy(self, written: str) -> URL:
        try:
            proxy = URL(self._credentials.proxy(written))
            usable = proxy.scheme in _PROXY_SCHEMES and proxy.host and proxy.port
        except ValueError:
            usable = False
        if not usable:
            raise self.mistake("fetch.proxy", "write it as http://HOST:PORT or socks5://USER:PASSWORD@HOST:PORT")
        return proxy
