"""`try`: what a source makes of one page. Nothing is written."""

import json
import mimetypes
import re
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from pathlib import Path
from typing import Any, NamedTuple

from scrapeledger.archive.model import Capture, Role
from scrapeledger.archive.reader import CaptureReader
from scrapeledger.archive.runs import find_runs, open_run
from scrapeledger.archive.storage import is_archive_name
from scrapeledger.batch.columns import FAILED, GONE, ITEM
from scrapeledger.config.source import Source
from scrapeledger.errors import Error, UsageError
from scrapeledger.extract.extractor import Extractor, load_extractor
from scrapeledger.extract.rows import SOURCE_ID, PageReading, Row, failed_page
from scrapeledger.page.page import Page
from scrapeledger.showing import counted, show_time
from scrapeledger.workers.cluster import open_executor
from scrapeledger.workers.pool import WorkerDiedError
from scrapeledger.workers.process import time_limit
from scrapeledger.workspace.layout import Layout
from scrapeledger.workspace.reporting import Reporter

_URL = re.compile(r"https?://|\$\{", re.IGNORECASE)


class TrialPage(NamedTuple):
    page: Page
    origin: str
    """Where it came from, for a person."""
    role: Role | None = None
    """None where only the page itself can tell."""


def is_url(text: str) -> bool:
    return bool(_URL.match(text))


def find_specimen(workspace: Layout, source: Source, target: str | Path | None, url: str | None) -> TrialPage:
    """`url` is a saved page's address, or picks the page in an archive."""
    if isinstance(target, str):
        return _fetched(source, target)
    if target and not (target.is_dir() or is_archive_name(target.name)):
        return _saved(source, target, url)
    for path in [target] if target else _newest_first(find_runs(workspace, source.name)):
        if found := _captured(workspace, source, path, url):
            return found
    if target or url:
        wanted = f"capture of {url}" if url else "page that is meant to give items"
        raise Error(f"{target or workspace.captures(source.name)} has no {wanted}. Give a URL to fetch instead.")
    return _fetched(source, None)


def _fetched(source: Source, url: str | None) -> TrialPage:
    from scrapeledger.fetch.crawl import fetch_page, start_urls

    settings = source.fetch
    starts, sitemaps = start_urls(source), settings.sitemaps if settings else ()
    if (url := url or next(iter([*starts, *sitemaps]), None)) is None:
        raise UsageError(f"{source.name} has no capture yet, and no start URL. Give a URL or a saved page to try.")
    role = Role.SITEMAP if url in sitemaps else Role.LINKS if url in starts and settings and settings.links else None
    return TrialPage(fetch_page(url, source)[0], "fetched now", role)


def _saved(source: Source, path: Path, url: str | None) -> TrialPage:
    if path.stat().st_size > source.limits.body_bytes:
        raise Error(f"{path} is over {source.limits.body_mb:,} MB. To read it, raise body_mb under [limits].")
    headers = [("Content-Type", kind)] if (kind := mimetypes.guess_type(path.name)[0]) else []
    return TrialPage(Page(url or path.as_uri(), 200, headers, path.read_bytes()), "a saved page")


def _newest_first(runs: list[Path]) -> list[Path]:
    """A run in cold storage has no file here, and comes last."""
    return sorted(runs, key=lambda path: (path.stat().st_mtime if path.exists() else 0, path.name), reverse=True)


def _captured(workspace: Layout, source: Source, path: Path, url: str | None) -> TrialPage | None:
    """A page that came whole is preferred, since the rules have nothing to show on any other."""
    chosen = None
    for capture in _candidates(workspace, source, path, url):
        if capture.status == 200 or chosen is None:
            chosen = capture
        if capture.status == 200:
            break
    if chosen is None:
        return None
    with CaptureReader(workspace, max_body_bytes=source.limits.body_bytes) as reader:
        response = reader.read(chosen)
    when = f" {show_time(chosen.fetched_at)}" if chosen.fetched_at else ""
    page = Page(chosen.url, response.status, response.headers, response.body)
    return TrialPage(page, f"captured{when}, in {chosen.at.file}", chosen.role)


def _candidates(workspace: Layout, source: Source, path: Path, url: str | None) -> Iterator[Capture]:
    matches = re.compile(source.extract.match or "").search
    for capture in open_run(workspace, path, Reporter(), source.name).captures():
        addresses = (capture.url, capture.requested_url)
        gives_items = capture.role in (None, Role.ITEM, Role.LIST) and any(map(matches, addresses))
        if not capture.failure and not capture.ends_count and (url in addresses if url else gives_items):
            yield capture


@dataclass(frozen=True)
class Trial:
    source: Source
    specimen: TrialPage
    extractor_version: str
    reading: PageReading
    links: dict[str, list[str]] = field(default_factory=dict)
    """By the key of [fetch] that leads there."""

    @property
    def rows(self) -> list[Row]:
        return self.reading.rows

    @property
    def verdict(self) -> str:
        outcomes = {row.outcome for row in self.rows}
        if self.reading.failure:
            return FAILED
        if outcomes:
            return "items" if ITEM in outcomes else GONE if GONE in outcomes else FAILED
        return "links" if self.links else "empty"

    @property
    def reason(self) -> str | None:
        return self.reading.failure or (None if self.verdict == "items" else next((r.reason for r in self.rows), None))

    def report(self, source: Source, reporter: Reporter) -> None:
        url, failed = self.specimen.page.url, [row for row in self.rows if row.outcome == FAILED]
        if url.startswith("file:") and any(rule.url for rules in source.extract.fields.values() for rule in rules):
            reporter.note("A saved page has no address for the `url` rules to read. Give it with --url.")
        elif self.rows and not url.startswith("file:") and not re.search(source.extract.match or "", url):
            reporter.note("extract.match does not match this URL, so `parse` would take no rows from it.")
        if pages := self.links.get("links"):
            reporter.note(f"To see an item's fields: scrape-cli try {source.name} {shlex.quote(pages[0])}")
        if self.verdict == FAILED:
            reporter.warn(f"The page failed: {self.reason}")
        elif len(failed) * 10 > len(self.rows):
            reporter.warn(f"{len(failed):,} of {counted(len(self.rows), 'row')} failed: {failed[0].reason}")


def try_page(workspace: Layout, source: Source, target: str | Path | None, *, url: str | None = None) -> Trial:
    """`target` is a URL to fetch, a file, or None for a recent capture."""
    extractor = load_extractor(workspace, source)
    specimen = find_specimen(workspace, source, target, url)
    # In a worker, as in `parse`, so that the same limits end an extractor that hangs.
    with open_executor(source.limits) as executor:
        try:
            reading, links = executor.submit(_read, extractor, specimen.page, specimen.role).result()
        except WorkerDiedError as death:
            reading, links = failed_page(Role.ITEM, death.reason), {}
    return Trial(source, specimen, extractor.version, reading, links)


def _read(extractor: Extractor, page: Page, role: Role | None) -> tuple[PageReading, dict[str, list[str]]]:
    source = extractor.source
    with time_limit(source.limits.page_seconds):
        if role is None and source.fetch and source.fetch.links:
            # Item pages link to other items too, so only a page with no item is taken for a list.
            as_item = extractor.read(page, Role.ITEM)
            if not as_item.failure or not _links(source, page, Role.LINKS):
                return as_item, {}
            role = Role.LINKS
        role = role or (Role.LIST if source.fetch and source.fetch.follow else extractor.role_of(None))
        links = {} if role is Role.ITEM else _links(source, page, role)
        return extractor.read(page, role, gave_links=bool(links)), links


def _links(source: Source, page: Page, role: Role) -> dict[str, list[str]]:
    """As the crawl would take them: within the source's hosts, and less those that it denies."""
    if not source.fetch or not (source.fetch.follow or source.fetch.links or role is Role.SITEMAP):
        return {}
    from scrapeledger.fetch.crawl import links_from

    return links_from(source, page, role)


def extract_rows(
    workspace: Layout, source: Source, body: bytes | str, url: str, status: int, headers: Mapping[str, str]
) -> list[dict[str, Any]]:
    """One saved page's rows as dicts, read in this process."""
    if isinstance(body, str):
        # The BOM outranks any charset that the page or its headers name.
        body = body.removeprefix("\ufeff").encode("utf-8-sig")
    page = Page(url or "file:///", status, list(headers.items()), body)
    reading, _ = _read(load_extractor(workspace, source), page, None)
    rows = []
    for row in reading.rows:
        values = {name: row.values.get(name) for name in (SOURCE_ID, *source.schema.fields)}
        for name, spec in source.schema.fields.items():
            if spec.type == "json" and name in row.values:
                values[name] = json.loads(row.values[name], parse_float=Decimal)
        rows.append({"outcome": row.outcome, **values, "errors": row.errors})
    return rows
