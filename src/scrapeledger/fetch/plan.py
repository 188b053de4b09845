"""The plan of a crawl: a source's [fetch] table, checked, and with placeholders in place of its secrets."""

import hashlib
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import msgspec
from yarl import URL

from scrapeledger.config.source import FetchSettings, Limits, Rules, SetupStep, Source
from scrapeledger.errors import UsageError
from scrapeledger.fetch.credentials import Credentials, Mistake, check_digits
from scrapeledger.fetch.robots import product_token
from scrapeledger.fetch.secrets import has_hash
from scrapeledger.fetch.url_list import read_url_list
from scrapeledger.fetch.urls import CrawlScope, OwnHosts, normalise, origin_of, split_login_tag
from scrapeledger.page.markup import Selector
from scrapeledger.page.page import Page, PageLimitError
from scrapeledger.page.rules import Matcher, Place, keyed
from scrapeledger.version import VERSION

_USER_AGENT = f"scrape-cli/{VERSION}"
_PROXY_SCHEMES = ("http", "https", "socks4", "socks5", "socks5h")
_OUR_HEADERS = ("content-length", "transfer-encoding", "connection")


@dataclass(frozen=True)
class PlannedStep:
    """One `[[fetch.setup]]` table, with its rules compiled and placeholders for its variables."""

    key: str
    url: str
    headers: dict[str, str]
    form: dict[str, Any] | None
    body: dict[str, Any] | None
    submit: str | None
    check: list[Matcher]
    keep: dict[str, list[Matcher]]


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
        self.credentials = Credentials(self.scope.own, mistake)
        self.credentials.expect(name for step in settings.setup for name in step.keep)
        self.steps: list[PlannedStep] = []
        self.secrets = self.credentials.secrets
        self.logins = self.credentials.logins
        self.urls = [self._own_url("fetch.urls", url) for url in settings.urls]
        self.sitemaps = [self._own_url("fetch.sitemaps", url) for url in settings.sitemaps]
        self.headers = dict(self._headers())
        self.user_agent = self.headers.pop("User-Agent", _USER_AGENT)
        self.robots_token = product_token(self.user_agent)
        self.body: dict[str, Any] | None = self.credentials.body("fetch.body", settings.body)
        """What the start URLs are sent: `body`, or `form`."""
        if settings.form is not None:
            self.body = self.credentials.body("fetch.form", settings.form)
        self.proxy = None if settings.proxy is None else self._proxy(settings.proxy)
        if settings.render and settings.render.wait_for is not None:
            self._check_selector("fetch.render.wait_for", settings.render.wait_for)

    @classmethod
    def of(cls, source: Source) -> "CrawlPlan":
        plan = cls(source.fetch or FetchSettings(), source.limits, source.mistake)
        if plan.settings.urls_file is not None:
            plan._add_url_list(source, plan.settings.urls_file)
        if plan.settings.walk:
            plan._check_walk()
        plan._add_hosts()
        stored = plan.credentials.with_placeholders([*plan.urls, *plan.sitemaps])
        plan.urls, plan.sitemaps = stored[: len(plan.urls)], stored[len(plan.urls) :]
        for number, step in enumerate(plan.settings.setup):
            plan._add_step(source, f"fetch.setup[{number}]", step)
        return plan

    @classmethod
    def default(cls) -> "CrawlPlan":
        """The plan for a page that belongs to no source."""
        return cls(FetchSettings(), Limits(), lambda _key, problem: UsageError(f"{problem[0].upper()}{problem[1:]}."))

    def scope_hash(self) -> str:
        """Three hashes, with dots between them, which show whether two runs were meant to cover the same pages.

        The first is of all that says which pages are wanted, without delays, limits, order and the values of secrets.
        The second is of the steps, which can change what every page shows, as by choosing a store. The third is of
        the settings that can change where one and the same list page leads.
        """
        settings = self.settings
        lists = (self.urls, self.sitemaps, settings.hosts, settings.deny, settings.strip_params)
        pages = settings.pages and msgspec.structs.replace(settings.pages, ends_with=None)
        rules = (settings.follow, settings.links, pages, self.body, *["walk"] * settings.walk)
        wanted = _short_hash([[sorted(set(each)) for each in lists], rules])
        steps = _short_hash([(step.url, step.form, step.body) for step in self.steps]) if self.steps else ""
        link_settings = [settings.links, sorted(set(settings.hosts)), sorted(set(settings.strip_params)), self.body]
        return f"{wanted}.{steps}.{_short_hash(link_settings)}"

    def stored_url(self, written: str) -> str:
        """A URL that is not one of the source's, with placeholders for its secrets."""
        return self.credentials.with_placeholders([self._checked_url("", written)])[0]

    def check_digits(self, url: str) -> list[str]:
        """A short hash of each secret that `url` is sent with, unless the secret's name holds a hash already."""
        if not self.secrets:
            return []
        if not split_login_tag(url)[1]:
            url += self.logins.get(origin_of(url).site, "")
        named = self.secrets.named_in(url)
        return [check_digits(secret.value) for name, secret in named if not has_hash(name) and not secret.is_issued]

    def header_digits(self) -> str:
        """A short hash of the headers that the source sends."""
        headers = repr((self.user_agent, sorted(self.headers.items())))
        values = [secret.value for _, secret in self.secrets.named_in(headers) if not secret.is_issued]
        return check_digits(repr((headers, values)))

    def available_headers(self) -> dict[str, str]:
        """`headers`, without those that need what a step has yet to get."""
        if not self.steps:
            return self.headers
        pending_in = self.credentials.pending_in
        headers = dict(self.headers)
        if "Cookie" in headers and pending_in(headers["Cookie"]):
            pairs = [pair for pair in headers["Cookie"].split("; ") if not pending_in(pair)]
            headers["Cookie"] = "; ".join(pairs) or headers["Cookie"]
        return {name: value for name, value in headers.items() if not pending_in(value)}

    def objection_to_form(self, step_url: str, came_from: str, url: str) -> str | None:
        """Why a step's fields may not be sent on to `url`, if so."""
        origin = origin_of(url)
        if origin_of(came_from).secure and not origin.secure:
            return f"leads from https to {origin.url}, where nothing is sent"
        if origin.url not in OwnHosts([origin_of(step_url)]) and origin.url not in self.scope.own:
            return f"leads to {origin.url}, where nothing is sent. If you trust that, add it to fetch.hosts"
        return None

    def _add_step(self, source: Source, key: str, step: SetupStep) -> None:
        credentials = self.credentials
        url, login = credentials.step_url(self._checked_url(f"{key}.url", step.url, strip=False))
        headers = {"Authorization": f"Basic {login}"} if login else {}
        headers |= self._written_headers(key, step.headers)
        form, body = credentials.body(f"{key}.form", step.form), credentials.body(f"{key}.body", step.body)
        sent = repr((url, headers, form, body))
        for name in credentials.pending_in(sent):
            if not any(name in earlier.keep for earlier in self.steps):
                raise self.mistake(key, f"${{{name}}} is used before the step that keeps it. Put that step first")
        credentials.allow_for_step(origin_of(url), sent)
        if step.submit is not None:
            self._check_selector(f"{key}.submit", step.submit)
        check = _matchers(source, f"{key}.check", step.check)
        keep = {name: _matchers(source, f"{key}.keep.{name}", rules) for name, rules in step.keep.items()}
        self.steps.append(PlannedStep(key, url, headers, form, body, step.submit, check, keep))

    def _own_url(self, key: str, written: str) -> str:
        url = self._checked_url(key, written)
        self.scope.own.add(origin_of(url))
        return url

    def _checked_url(self, key: str, written: str, *, strip: bool = True) -> str:
        if (url := self.credentials.url(key, written)) is None:
            shown = re.sub(r"[^/]*@|(?<=\?).*", "…", written)  # Either part may hold a secret.
            raise self.mistake(key, f"{shown!r} is not a URL. Write it in full, as in https://shop.example/catalog")
        self.written_hosts.add(origin_of(url).host)
        return self.scope.stripped(url) if strip else url

    def _add_url_list(self, source: Source, name: str) -> None:
        path = source.path.parent / name
        if not path.is_file():
            raise self.mistake("fetch.urls_file", f"there is no file {path}. Paths are relative to the source file")
        before = len(self.urls)
        listed = read_url_list(path, self.settings.site)
        self.urls += (self._own_url(f"fetch.urls_file: {name} line {line}", url) for line, url in listed)
        if len(self.urls) == before and self.settings.site:
            raise self.mistake("fetch.site", f"{path} has no link to it. Write a host, as in shop.example")
        if len(self.urls) == before:
            raise self.mistake("fetch.urls_file", f"{path} holds no URL. Each must start with https:// or http://")

    def _add_hosts(self) -> None:
        scheme = "https" if any(url.startswith("https:") for url in (*self.urls, *self.sitemaps)) else "http"
        for host in self.settings.hosts:
            url = normalise(host if "://" in host else f"{scheme}://{host}")
            if url is None or url != f"{origin_of(url).url}/":
                raise self.mistake("fetch.hosts", f"{host!r} is not a host. Name each in full, as in eu.shop.example")
            self.scope.own.add(origin_of(url))

    def _written_headers(self, table: str, headers: dict[str, str]) -> Iterator[tuple[str, str]]:
        for name, value in headers.items():
            if name.lower() in _OUR_HEADERS:
                raise self.mistake(f"{table}.headers.{name}", "this header is set for each request. Remove it")
            known = name.title() if name.lower() in ("user-agent", "cookie") else name
            yield known, self.credentials.header(name, value, table)

    def _headers(self) -> Iterator[tuple[str, str]]:
        yield from self._written_headers("fetch", self.settings.headers)
        if (user_agent := self.settings.user_agent) is not None:
            if not user_agent.strip() or not user_agent.isprintable():
                raise self.mistake(
                    "fetch.user_agent", "write one line of text, such as 'pricebot/1.0 (me@shop.example)'"
                )
            yield "User-Agent", self.credentials.header("User-Agent", user_agent)

    def _check_walk(self) -> None:
        for key in ("links", "follow", "pages", "body", "form"):
            if getattr(self.settings, key):
                raise self.mistake(f"fetch.{key}", "`walk` finds the pages by itself. Remove one of the two")
        if not self.urls:
            raise self.mistake("fetch.walk", "it starts from the shop's home page. Put that in fetch.urls")

    def _check_selector(self, key: str, css: str) -> None:
        try:
            selector = Selector.of(css)
        except ValueError as error:
            raise self.mistake(key, str(error)) from None
        if not selector.is_standard:
            raise self.mistake(key, "takes a browser's selector, with no ::text, ::attr() or :contains(). Remove that")

    def _proxy(self, written: str) -> URL:
        try:
            proxy = URL(self.credentials.proxy(written))
            usable = proxy.scheme in _PROXY_SCHEMES and proxy.host and proxy.port
        except ValueError:
            usable = False
        if not usable:
            raise self.mistake("fetch.proxy", "write it as http://HOST:PORT or socks5://USER:PASSWORD@HOST:PORT")
        return proxy


def any_matches(matchers: list[Matcher], page: Page) -> bool:
    """Whether any of the rules matches. One that cannot read the page does not."""
    for matcher in matchers:
        with suppress(ValueError, PageLimitError):
            if matcher.matches(Place(page)):
                return True
    return False


def _matchers(source: Source, key: str, rules: Rules) -> list[Matcher]:
    if any(rule.product or rule.map or rule.scale or rule.format or rule.all for rule in rules):
        raise source.mistake(key, "`product`, `map`, `scale`, `format` and `all` are for fields. Remove them")
    return [Matcher(source, rule_key, rule) for rule_key, rule in keyed(key, rules)]


def _short_hash(settings: object) -> str:
    return hashlib.sha256(msgspec.json.encode(settings, order="sorted")).hexdigest()[:16]
