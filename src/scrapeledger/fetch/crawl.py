"""The fetch stage: a source's crawl into one WARC, or one page into memory."""

import asyncio
import threading
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from scrapeledger.archive.earlier import last_keys
from scrapeledger.archive.model import Role
from scrapeledger.archive.writer import ArchiveWriter, PageNote, seal_abandoned
from scrapeledger.fetch.crawler import Crawler, StoppedError, record_on_the_way
from scrapeledger.fetch.discovery import Discovery, ItemProbe
from scrapeledger.fetch.frontier import Request
from scrapeledger.fetch.loader import open_loader
from scrapeledger.fetch.plan import Plan
from scrapeledger.fetch.urls import resolve
from scrapeledger.page.page import Page
from scrapeledger.workspace import locks, times
from scrapeledger.workspace.errors import ScrapeError
from scrapeledger.workspace.layout import Workspace
from scrapeledger.workspace.reporting import Reporter
from scrapeledger.workspace.source import Source


def fetch_source(
    workspace: Workspace,
    source: Source,
    reporter: Reporter,
    *,
    resume: bool = False,
    item_keys: ItemProbe | None = None,
    clock: Callable[[], datetime] = times.now,
    stop: threading.Event | None = None,
) -> Path:
    """Crawl the source and give its finished WARC. Threads may do this side by side, for different sources.

    `item_keys` tells when a `pages` count has ended or repeats. Setting `stop` leaves the file to be resumed.
    """
    if source.fetch is None:
        raise source.mistake("fetch", "there is no [fetch] table. Add one with `urls`, or give `parse` an archive")
    plan = Plan.of(source, lambda: last_keys(workspace, source.name))
    discovery = Discovery(source, plan, item_keys)
    if not any(discovery.starts()):
        raise source.mistake(
            "fetch", "there is no start URL. Add `urls`, `urls_file` or `sitemaps` that `deny` lets by"
        )
    with locks.fetching(workspace, source.name), locks.using_files(workspace):
        run = _Run(workspace, source.name, plan, reporter, clock)
        return asyncio.run(run.crawl(discovery, resume, stop or threading.Event()))


def fetch_page(url: str, source: Source | None = None) -> tuple[Page, list[str]]:
    """One page as a crawl would get it, and the sitemaps that its host's robots.txt names. Nothing is written."""
    plan = Plan.default() if source is None else Plan.of(source)
    url = url if url in plan.urls else plan.written_url("", url)
    request = Request(url, Role.ITEM, may_be_private=True)
    if source and url in plan.urls:
        request = Discovery(source, plan, None).start(url)
    return asyncio.run(_load_one(plan, request))


def start_urls(source: Source) -> list[str]:
    """`urls` and `urls_file`, with placeholders for their secrets, as `fetch_page` takes them."""
    return list(dict.fromkeys(Plan.of(source).urls))


async def _load_one(plan: Plan, request: Request) -> tuple[Page, list[str]]:
    async with open_loader(plan, times.now, lambda *_: None) as loader:
        answer = await loader.load(request, {})
    if answer.failure:
        raise ScrapeError(f"Cannot fetch {request.url}: {answer.failure}.")
    page, robots = answer.page(), loader.visitor.known_robots(answer.url)
    answer.body.close()
    return page, [url for link in (robots.sitemaps if robots else ()) if (url := resolve(answer.url, link))]


@dataclass
class _Run:
    workspace: Workspace
    name: str
    plan: Plan
    reporter: Reporter
    clock: Callable[[], datetime]

    async def crawl(self, discovery: Discovery, resume: bool, stop: threading.Event) -> Path:
        began, label = time.monotonic(), f"fetch {self.name}"

        def progress(done: int, total: int) -> None:
            self.reporter.progress(label, done, total)

        # The loader opens first, so that a browser that will not start leaves no file behind.
        async with open_loader(self.plan, self.clock, lambda *answer: record_on_the_way(writer, *answer)) as loader:
            writer, finished = self._open_archive(resume)
            try:
                crawler = Crawler(self.plan, discovery, writer, loader, progress)
                crawler.start(finished)
                await crawler.run(stop)
                path = writer.finish(ended_at=self.clock(), stopped=crawler.tally.stopped)
            except StoppedError:
                writer.flush()
                raise ScrapeError(
                    f"The fetch of {self.name!r} was stopped. Its pages are kept: `scrape-cli fetch {self.name} "
                    f"--resume` goes on from them, and `scrape-cli parse {self.name}` takes them as a partial run."
                ) from None
            finally:
                writer.abandon()
        progress(crawler.tally.pages, crawler.tally.pages)
        crawler.tally.report(self.reporter, label, time.monotonic() - began, discovery.other_hosts)
        return path

    def _open_archive(self, resume: bool) -> tuple[ArchiveWriter, Iterable[PageNote]]:
        if resume and (resumed := ArchiveWriter.resume(self.workspace, self.name)):
            return resumed
        seal_abandoned(self.workspace, self.name)
        compression = self.plan.settings.compression
        return ArchiveWriter.create(self.workspace, self.name, started_at=self.clock(), compression=compression), ()
