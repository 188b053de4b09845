"""What `init` works with: a look at a site, and a source file in the making."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple
from urllib.parse import urlsplit

from scrapeledger.config.editing import toml_value
from scrapeledger.config.schema import BUILT_IN, Schema, built_in_file, load_schema
from scrapeledger.config.source import ExtractSettings, FetchSettings, Limits, Rendering, Source
from scrapeledger.errors import Error
from scrapeledger.fetch.crawl import fetch_page, stored_url
from scrapeledger.fetch.secrets import has_credential_name, is_secret
from scrapeledger.fetch.urls import PLACEHOLDER, origin_of, resolve
from scrapeledger.page.page import Page
from scrapeledger.workspace.layout import Layout

PAUSE_SECONDS = 1.0
_MOST_LOOKS = 8
_SCHEME = re.compile(r"^(?:Bearer|Basic|Token) +", re.IGNORECASE)
_ONLY_A_VARIABLE = re.compile(r"(^|; *)([\w.-]+=)?\$\{\w+\}(?=;|$)")


class SitePreview:
    """The start page, and a few more on request, fetched politely and stored nowhere."""

    def __init__(
        self, workspace: Layout, name: str, given: str, headers: Mapping[str, str], saved: Page | None = None
    ) -> None:
        """Fetches the start page, and raises `Error` unless it comes. With a `saved` one, nothing is ever fetched."""
        self.is_saved = saved is not None
        self.url = stored_url(given)
        """With placeholders in place of its secrets."""
        self._name = name
        self._given = given.strip()
        self._headers = dict(headers)
        self._looks = 0
        self.source = Source(
            name=name,
            path=workspace.source_file(name),
            schema=load_schema(built_in_file()),
            schema_path=built_in_file(),
            delist_after_days=0,
            whole_crawls=False,
            fetch=FetchSettings(urls=(given,), headers=self._headers, delay=PAUSE_SECONDS, retries=0),
            extract=ExtractSettings(),
            limits=Limits(),
        )
        """A source with no rules yet."""
        self.sitemaps: list[str] = []
        if saved:
            self.page = saved
        else:
            self.page, sitemaps = fetch_page(self.url, self.source)
            self.sitemaps += sitemaps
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
        """Another page, unless it fails or too many were asked for."""
        self._looks += 1
        if self.is_saved or self._looks > _MOST_LOOKS:
            return None
        try:
            return fetch_page(url, self.source)[0]
        except Error:
            return None

    def rendered(self) -> Page:
        """The start page as a browser shows it. Raises `Error` where there is no browser."""
        if self.is_saved:
            raise Error("its scripts have not run. Save the page as the browser shows it, or give init the URL.")
        settings = FetchSettings(
            urls=(self._given,), headers=self._headers, delay=PAUSE_SECONDS, retries=0, render=Rendering()
        )
        return fetch_page(self.url, replace(self.source, fetch=settings))[0]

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


class SettingLine(NamedTuple):
    """One line of a source file."""

    key: str
    value: object
    comment: str = ""
    active: bool = True
    """If not, it is written as a comment, for a person to finish."""


@dataclass
class Proposal:
    """A source file in the making, by its tables."""

    kind: str
    """What the page is, such as "a product page". Like a comment, it is never text from the page."""
    fetch: list[SettingLine] = field(default_factory=list)
    extract: list[SettingLine] = field(default_factory=list)
    fields: list[SettingLine] = field(default_factory=list)
    start_key: str = "urls"
    start_urls: list[str] = field(default_factory=list)
    """If not the URL that was given."""
    sample: Page | None = None
    """A page that gives rows."""
    to_do: list[str] = field(default_factory=list)
    schema: Schema | None = None
    """A new one, for items that are not products."""
    page_size: tuple[str, int] | None = None
    """A parameter for the start URL, which makes the list's pages longer."""

    def text(self, name: str, url: str) -> str:
        """The source file, with `url` as its start."""
        lines = [f"# Made by `scrape-cli init` from {self.kind}. After an edit, check it with `scrape-cli try {name}`."]
        lines += [f"# To do: {''.join(filter(str.isprintable, task))}" for task in self.to_do]
        schema = self.schema.name if self.schema else BUILT_IN
        lines.append(_line(SettingLine("schema", schema, f"the fields are in schema/{schema}.toml")))
        if self.page_size:
            url += f"{'&' if '?' in url else '?'}{self.page_size[0]}={self.page_size[1]}"
        fetch = [SettingLine(self.start_key, self.start_urls or [url]), *self.fetch]
        fetch.append(SettingLine("delay", 1.0, "seconds between requests"))
        for title, settings in (("fetch", fetch), ("extract", self.extract), ("extract.fields", self.fields)):
            if settings:
                is_used = any(setting.active for setting in settings) or title == "extract"
                lines += ["", f"{'' if is_used else '# '}[{title}]", *map(_line, settings)]
        if not self.fields:
            lines += ["", "# With no [extract.fields], the built-in reader takes each product from its page."]
        return "\n".join(lines) + "\n"


def json_path(keys: tuple[str, ...]) -> str:
    """The query for the value under these keys."""
    return ".".join(key if re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", key) else json.dumps(key) for key in keys)


def _line(setting: SettingLine) -> str:
    if isinstance(setting.value, tuple) and len(setting.value) > 1:
        comment = f"  # {setting.comment}" if setting.comment else ""
        return f"{setting.key} = [{comment}\n" + "".join(f"    {toml_value(rule)},\n" for rule in setting.value) + "]"
    line = f"{'' if setting.active else '# '}{setting.key} = {toml_value(setting.value)}"
    return f"{line}  # {setting.comment}" if setting.comment else line
