"""The few requests that `init` makes, and the start URL in a form that is safe to write down."""

import re
from dataclasses import replace
from urllib.parse import urlsplit

from scrapeledger.fetch.crawl import fetch_page
from scrapeledger.fetch.plan import Plan
from scrapeledger.fetch.secrets import PLACEHOLDER
from scrapeledger.fetch.urls import origin_of, resolve
from scrapeledger.page.page import Page
from scrapeledger.workspace.errors import ScrapeError
from scrapeledger.workspace.layout import Workspace
from scrapeledger.workspace.schema import built_in_file, load_schema
from scrapeledger.workspace.settings import ExtractSettings, FetchSettings, Limits, Rendering
from scrapeledger.workspace.source import Source

PAUSE_SECONDS = 1.0
_MOST_LOOKS = 6


class Scout:
    def __init__(self, workspace: Workspace, name: str, given: str) -> None:
        """Fetches the start page. Raises ScrapeError unless it comes."""
        self.url = Plan.default().written_url("", given)
        """With placeholders in place of its secrets."""
        self._name, self._given, self._looks = name, given.strip(), 0
        self._source = Source(
            name=name,
            path=workspace.source_file(name),
            schema=load_schema(built_in_file()),
            schema_path=built_in_file(),
            delist_after_days=0,
            whole_crawls=False,
            fetch=FetchSettings(urls=(given,), delay=PAUSE_SECONDS, retries=0),
            extract=ExtractSettings(),
            limits=Limits(),
        )
        self.page, self.sitemaps = fetch_page(self.url, self._source)
        if not 200 <= self.page.status < 300:
            raise ScrapeError(f"{self.url} answered with status {self.page.status}. Check it in a browser.")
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
        self._looks += 1
        if self._looks > _MOST_LOOKS:
            return None
        try:
            return fetch_page(url, self._source)[0]
        except ScrapeError:
            return None

    def rendered(self) -> Page:
        """Raises ScrapeError where there is no browser."""
        settings = FetchSettings(urls=(self._given,), delay=PAUSE_SECONDS, retries=0, render=Rendering())
        return fetch_page(self.url, replace(self._source, fetch=settings))[0]

    def to_write(self) -> tuple[str, dict[str, str]]:
        """The start URL with variables for its secrets, and what each variable must hold."""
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
        return url, variables
