"""`try`: what a source makes of one page. Nothing is written."""

import re
import shlex
from dataclasses import dataclass, field
from pathlib import Path

from scrapeledger.archive.model import Role
from scrapeledger.batch.columns import FAILED, GONE, ITEM
from scrapeledger.extract.executors import open_executor
from scrapeledger.extract.extractor import Extractor, load_extractor
from scrapeledger.extract.rows import PageReading, Row
from scrapeledger.extract.verdicts import failed_page
from scrapeledger.page.page import Page
from scrapeledger.page.worker_process import time_limit
from scrapeledger.page.workers import WorkerDiedError
from scrapeledger.pipeline.specimen import Specimen, find_specimen
from scrapeledger.workspace.layout import Workspace
from scrapeledger.workspace.reporting import Reporter, counted
from scrapeledger.workspace.source import Source


@dataclass(frozen=True)
class Trial:
    specimen: Specimen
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


def try_page(workspace: Workspace, source: Source, target: str | Path | None, *, url: str | None = None) -> Trial:
    """`target` is a URL to fetch, a file, or None for a recent capture."""
    extractor = load_extractor(workspace, source)
    specimen = find_specimen(workspace, source, target, url)
    # In a worker, as in `parse`, so that the same limits end an extractor that hangs.
    with open_executor(source.limits) as executor:
        try:
            reading, links = executor.submit(_read, extractor, specimen.page, specimen.role).result()
        except WorkerDiedError as death:
            reading, links = failed_page(Role.ITEM, death.reason), {}
    return Trial(specimen, extractor.version, reading, links)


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
    from scrapeledger.fetch.discovery import Discovery
    from scrapeledger.fetch.frontier import Request
    from scrapeledger.fetch.plan import Plan

    plan = Plan.of(source)
    if page.url.startswith("file:") and plan.urls:
        page = Page(plan.urls[0], page.status, page.headers.items(), page.body)
    links: dict[str, list[str]] = {}
    for request in Discovery(source, plan, None).read(Request(page.url, role), page, private=False).requests:
        key = "sitemaps" if role is Role.SITEMAP else "links" if request.role is Role.ITEM else "follow"
        links.setdefault(key, []).append(request.url)
    return links
