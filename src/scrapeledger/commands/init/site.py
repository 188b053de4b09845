"""The site as `init` sees it: the start page, and a bounded sample of others."""

import re
import time
from collections.abc import Mapping
from contextlib import suppress
from copy import copy
from dataclasses import replace
from urllib.parse import urlsplit

from msgspec import structs

from scrapeledger.config.schema import BUILT_IN, find_schema, load_schema
from scrapeledger.config.source import ExtractSettings, FetchSettings, Limits, Rendering, Source
from scrapeledger.errors import Error
from scrapeledger.fetch.crawl import WalkSample, fetch_page, sample_walk, stored_url
from scrapeledger.fetch.secrets import has_credential_name, is_secret
from scrapeledger.fetch.urls import PLACEHOLDER, origin_of, resolve
from scrapeledger.page.links import is_home_page
from scrapeledger.page.page import Page
from scrapeledger.workspace.layout import Layout
from scrapeledger.workspace.reporting import Reporter

PAUSE_SECONDS = 1.0
_MOST_PAGES = 30
_MOST_WALKED = 40
_MOST_SECONDS = 50
_SCHEME = re.compile(r"^(?:Bearer|Basic|Token) +", re.IGNORECASE)
_ONLY_A_VARIABLE = re.compile(r"(^|; *)([\w.-]+=)?\$\{\w+\}(?=;|$)")


class SitePreview:
    """The start page, and more on request, fetched politely and stored nowhere."""

    def __init__(
        self,
        workspace: Layout,
        name: str,
        given: str,
        headers: Mapping[str, str],
        reporter: Reporter,
        saved: Page | None = None,
    ) -> None:
        """Fetches the start page, and raises `Error` unless it comes. With a `saved` one, nothing is ever fetched."""
        self.workspace = workspace
        self.reporter = reporter
        self.is_saved = saved is not None
        self.url = stored_url(given)
        """With placeholders in place of its secrets."""
        self._name = name
        self._given = given.strip()
        self._headers = dict(headers)
        self._deadline = time.monotonic() + _MOST_SECONDS
        self._pages: dict[tuple[str, bool], Page | None] = {}
        """By their URL, and whether a browser loaded them."""
        self._asked = 0
        schema_path = find_schema(workspace, BUILT_IN)
        self._fetch = FetchSettings(urls=(given,), headers=self._headers, delay=PAUSE_SECONDS, retries=0)
        self.source = Source(
            name=name,
            path=workspace.source_file(name),
            schema=load_schema(schema_path),
            schema_path=schema_path,
            delist_after_days=0,
            whole_crawls=False,
            fetch=self._fetch,
            extract=ExtractSettings(),
            limits=Limits(),
        )
        """A source with no rules yet."""
        self.page = saved or fetch_page(self.url, self.source)
        self.products_in_sight = 0
        """How many a walk has shown the site to have."""
        if not 200 <= self.page.status < 300:
            raise Error(f"{self.url} answered with status {self.page.status}. Check it in a browser.")
        self._sites = {origin_of(url).site for url in (self.url, self.page.url)}

    @property
    def moved_to(self) -> str | None:
        """The other host that the start URL redirects to."""
        return origin_of(self.page.url).site if len(self._sites) > 1 else None

    def own_link(self, base: str, link: str | None) -> str | None:
        """Only links within the site are looked at, and none that would have a variable of ours filled in."""
        url = resolve(base, link) if link and not link.strip().startswith("#") else None
        return url if url and "${" not in url and origin_of(url).site in self._sites else None

    def look_at(self, url: str) -> Page | None:
        """Another page, fetched once. None if it does not come, or if the sample is full or its time is up."""
        key = url, self._fetch.render is not None
        may_fetch = not self.is_saved and len(self._pages) < _MOST_PAGES and time.monotonic() < self._deadline
        if may_fetch and key not in self._pages:
            self._pages[key] = None
            self._count_page()
            with suppress(Error):
                self._pages[key] = fetch_page(url, self.source)
        return self._pages.get(key)

    @property
    def is_home_page(self) -> bool:
        return not self.is_saved and is_home_page(self.url)

    def walk(self) -> WalkSample:
        """The first pages of a walk from the start page."""
        if self.is_saved:
            return WalkSample([], 0, True, [])
        hosts = tuple(filter(None, [self.moved_to]))
        settings = structs.replace(self._fetch, walk=True, hosts=hosts, max_pages=_MOST_WALKED)
        sample = sample_walk(replace(self.source, fetch=settings), self._deadline - time.monotonic(), self._count_page)
        self.products_in_sight = max(self.products_in_sight, sample.expected)
        return sample

    def _count_page(self) -> None:
        self._asked += 1
        self.reporter.progress(f"init {self._name}", self._asked)

    def finish(self) -> None:
        """Ends the display of progress."""
        self.reporter.progress(f"init {self._name}", self._asked, self._asked)

    def in_browser(self) -> "SitePreview":
        """The same site, with each page as a browser shows it. Raises `Error` where there is no browser."""
        if self.is_saved:
            raise Error("Save the page as the browser shows it, or give init the URL.")
        site = copy(self)
        site._fetch = structs.replace(self._fetch, render=Rendering())
        site.source = replace(self.source, fetch=site._fetch)
        site.page = fetch_page(self.url, site.source)
        return site

    def to_write(self) -> tuple[str, dict[str, str], dict[str, str]]:
        """The start URL and the headers with variables for their secrets, and what each variable must hold."""
        variables: dict[str, str] = {}

        def variable(label: str, meaning: str) -> str:
            name = re.sub(r"\W", "_", f"{self._name}_{label}", flags=re.ASCII).upper().lstrip("_0123456789")
            variables[name] = meaning
            return f"${{{name}}}"

        def for_parameter(found: re.Match[str]) -> str:
            label = found[1].removeprefix("param.")
            return found[0] if label == found[1] else variable(label, f"the value of the URL's {label}")

        url = PLACEHOLDER.sub(for_parameter, self.url)
        if login := urlsplit(self._given).netloc.rpartition("@")[0]:
            has_no_secret = PLACEHOLDER.fullmatch(login.split(":", 1)[-1])
            url = url.replace("://", f"://{login if has_no_secret else variable('login', 'USER:PASSWORD')}@", 1)
        headers = dict(self._headers)
        for name, value in headers.items():
            scheme = "".join(_SCHEME.findall(value))
            written_out = _ONLY_A_VARIABLE.sub("", value.removeprefix(scheme))
            if written_out and (has_credential_name(name) or is_secret(name, written_out)):
                what = f"what follows {scheme.strip()} in" if scheme else "the value of"
                headers[name] = scheme + variable(name, f"{what} the header {name}")
        return url, headers, variables
