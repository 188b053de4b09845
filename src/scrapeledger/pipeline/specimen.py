"""The one page that `try` reads: from the site, a saved file or an archive."""

import mimetypes
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from scrapeledger.archive.model import Capture, Role
from scrapeledger.archive.names import is_archive_name
from scrapeledger.archive.reader import CaptureReader
from scrapeledger.archive.runs import find_runs, open_run
from scrapeledger.page.page import Page
from scrapeledger.workspace.errors import ScrapeError, UsageError
from scrapeledger.workspace.layout import Workspace
from scrapeledger.workspace.reporting import Reporter
from scrapeledger.workspace.source import Source
from scrapeledger.workspace.times import show_time

_URL = re.compile(r"https?://|\$\{", re.IGNORECASE)


class Specimen(NamedTuple):
    page: Page
    origin: str
    """Where it came from, for a person."""
    role: Role | None = None
    """None where only the page itself can tell."""


def is_url(text: str) -> bool:
    return bool(_URL.match(text))


def find_specimen(workspace: Workspace, source: Source, target: str | Path | None, url: str | None) -> Specimen:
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
        raise ScrapeError(f"{target or workspace.captures(source.name)} has no {wanted}. Give a URL to fetch instead.")
    return _fetched(source, None)


def _fetched(source: Source, url: str | None) -> Specimen:
    from scrapeledger.fetch.crawl import fetch_page, start_urls

    settings = source.fetch
    starts, sitemaps = start_urls(source), settings.sitemaps if settings else ()
    if (url := url or next(iter([*starts, *sitemaps]), None)) is None:
        raise UsageError(f"{source.name} has no capture yet, and no start URL. Give a URL or a saved page to try.")
    role = Role.SITEMAP if url in sitemaps else Role.LINKS if url in starts and settings and settings.links else None
    return Specimen(fetch_page(url, source)[0], "fetched now", role)


def _saved(source: Source, path: Path, url: str | None) -> Specimen:
    if path.stat().st_size > source.limits.body_bytes:
        raise ScrapeError(f"{path} is over {source.limits.body_mb:,} MB. To read it, raise body_mb under [limits].")
    headers = [("Content-Type", kind)] if (kind := mimetypes.guess_type(path.name)[0]) else []
    return Specimen(Page(url or path.as_uri(), 200, headers, path.read_bytes()), "a saved page")


def _newest_first(runs: list[Path]) -> list[Path]:
    """A run in cold storage has no file here, and comes last."""
    return sorted(runs, key=lambda path: (path.stat().st_mtime if path.exists() else 0, path.name), reverse=True)


def _captured(workspace: Workspace, source: Source, path: Path, url: str | None) -> Specimen | None:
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
    return Specimen(page, f"captured{when}, in {chosen.at.file}", chosen.role)


def _candidates(workspace: Workspace, source: Source, path: Path, url: str | None) -> Iterator[Capture]:
    matches = re.compile(source.extract.match or "").search
    for capture in open_run(workspace, path, Reporter(), source.name).captures():
        addresses = (capture.url, capture.requested_url)
        gives_items = capture.role in (None, Role.ITEM, Role.LIST) and any(map(matches, addresses))
        if not capture.failure and not capture.ends_count and (url in addresses if url else gives_items):
            yield capture
