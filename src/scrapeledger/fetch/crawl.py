"""The fetch stage: a source's crawl into one WARC, or one page into memory."""

import asyncio
import threading
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from datetime import datetime
from importlib.util import find_spec
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from scrapeledger.archive.model import PageNote, Role, UnreadableCaptureError
from scrapeledger.archive.runs import last_keys
from scrapeledger.archive.writer import ArchiveWriter, seal_abandoned
from scrapeledger.config.source import Source
from scrapeledger.errors import Error
from scrapeledger.fetch.client import Answer, Hop
from scrapeledger.fetch.discovery import Discovery, ItemProbe, Leads
from scrapeledger.fetch.frontier import Frontier, Request
from scrapeledger.fetch.plan import CrawlPlan
from scrapeledger.fetch.urls import resolve
from scrapeledger.fetch.visitor import Record, Trip, Visitor, open_visitor
from scrapeledger.page.page import Page
from scrapeledger.showing import byte_size, counted
from scrapeledger.workspace import locks, times
from scrapeledger.workspace.layout import Layout
from scrapeledger.workspace.reporting import Reporter

__all__ = ["ItemProbe", "fetch_page", "fetch_source", "links_from", "start_urls", "stored_url"]

_REASONS_SHOWN = 3


class CrawlCounts:
    def __init__(self) -> None:
        self.pages = self.failed = self.bytes = 0
        self._first_failure = ""
        self._gaps: dict[str, None] = {}

    def count(self, url: str, role: Role, problem: str | None) -> None:
        self.pages += 1
        if problem is None:
            return
        self.failed += 1
        self._first_failure = self._first_failure or f"{url}: {problem}"
        if role is not Role.ITEM:
            self.add_gap(f"{url}: {problem}")

    def add_gap(self, reason: str) -> None:
        """A reason why the crawl may not have reached every page."""
        self._gaps[reason] = None

    @property
    def stopped(self) -> str | None:
        shown = list(self._gaps)[:_REASONS_SHOWN]
        more = len(self._gaps) - len(shown)
        return "; ".join([*shown, f"and {more:,} more"] if more else shown) or None

    def report(self, reporter: Reporter, label: str, seconds: float, other_hosts: Counter[str]) -> None:
        summary = f"{counted(self.pages, 'page')}, {self.failed:,} failed, {byte_size(self.bytes)} in {seconds:.1f} s"
        if other_hosts:
            ((host, _),) = other_hosts.most_common(1)
            summary += f"; left out {counted(other_hosts.total(), 'link')} to hosts such as {host} (see fetch.hosts)"
        reporter.note(f"{label}: {summary}")
        if self.stopped:
            reporter.warn(f"{label}: the run is partial: {self.stopped}.")
        elif self.failed * 10 > self.pages:
            failed = f"{self.failed:,} of {counted(self.pages, 'page')} failed"
            reporter.warn(f"{label}: {failed}. The first was {self._first_failure}.")


if TYPE_CHECKING:
    from scrapeledger.fetch.browser import Renderer


class Loader:
    def __init__(self, visitor: Visitor, renderer: "Renderer | None") -> None:
        self.visitor = visitor
        self._renderer = renderer

    async def load(self, request: Request, validators: Mapping[str, str]) -> Answer:
        hop = Hop(request.url, "GET" if request.body is None else "POST", request.body, validators)
        is_sitemap = request.role is Role.SITEMAP
        answer = await self.visitor.visit(hop, Trip(request.may_be_private, for_sitemap=is_sitemap))
        if self._renderer and not is_sitemap:
            await self._renderer.render(answer)
        return answer


@asynccontextmanager
async def open_loader(plan: CrawlPlan, clock: Callable[[], datetime], record: Record) -> AsyncIterator[Loader]:
    async with open_visitor(plan, clock, record) as visitor:
        if plan.settings.render is None:
            yield Loader(visitor, None)
            return
        if find_spec("playwright") is None:
            raise Error('`render` needs the browser extra. In the checkout, run: pip install ".[browser]"')
        from scrapeledger.fetch.browser import open_renderer

        async with open_renderer(plan, visitor) as renderer:
            yield Loader(visitor, renderer)


MOST_HOSTS_AT_ONCE = 64
_TICK_SECONDS = 0.1
_TICKS_PER_FLUSH = 10
_GONE = (404, 410)
_NOTHING = Leads()


class StoppedError(Exception):
    """The caller asked the crawl to stop."""


@dataclass
class Crawler:
    plan: CrawlPlan
    discovery: Discovery
    writer: ArchiveWriter
    loader: Loader
    progress: Callable[[int, int], None]
    tally: CrawlCounts = field(default_factory=CrawlCounts)

    def __post_init__(self) -> None:
        self._frontier = Frontier()
        self._tasks = asyncio.TaskGroup()
        self._workers: Counter[str] = Counter()
        self._waiting_hosts: dict[str, None] = {}
        self._pages_taken = 0
        self._idle: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    def start(self, finished: Iterable[PageNote]) -> None:
        """Queue the start URLs, and all that an interrupted crawl found and did not finish."""
        pending = list(self.discovery.starts())
        for note in finished:
            found = msgspec.json.decode(note.found, type=Leads) if note.found else _NOTHING
            if note.role is not Role.ROBOTS and self._frontier.mark_seen(note.key.partition(" ")[0], note.role):
                self._pages_taken += note.role is not Role.SITEMAP
                self.tally.count(note.requested_url, note.role, found.problem)
                self.discovery.remember(found)
                pending += found.requests
        self._queue(pending)

    async def run(self, stop: threading.Event) -> None:
        try:
            async with self._tasks:
                self._staff()
                self._tasks.create_task(self._keep_watch(stop))
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None
        for site, why in self.loader.visitor.closed_hosts():
            if site in self.plan.scope.own.sites:
                self.tally.add_gap(f"{site} was given up: {why}")

    async def _keep_watch(self, stop: threading.Event) -> None:
        ticks = 0
        while self._workers:
            if stop.is_set():
                raise StoppedError
            if (ticks := ticks + 1) % _TICKS_PER_FLUSH == 0:
                self.writer.flush()
            await asyncio.wait([self._idle], timeout=_TICK_SECONDS)

    def _queue(self, requests: list[Request]) -> None:
        for request in requests:
            if site := self._frontier.add(request):
                self._waiting_hosts[site] = None

    def _staff(self) -> None:
        """Start workers for hosts that have pages waiting."""
        for site in list(islice(self._waiting_hosts, MOST_HOSTS_AT_ONCE)):
            if site in self._workers or len(self._workers) < MOST_HOSTS_AT_ONCE:
                del self._waiting_hosts[site]
                for _ in range(self.plan.settings.concurrency - self._workers[site]):
                    self._workers[site] += 1
                    self._tasks.create_task(self._work(site))

    async def _work(self, site: str) -> None:
        while (request := self._frontier.take(site)) and self._has_room_for(request):
            await self._fetch(request)
            await asyncio.sleep(0)  # A run of refused pages never waits, and would keep the watch from its turn.
        self._workers[site] -= 1
        if not self._workers[site]:
            del self._workers[site]
            self._staff()
        if not self._workers:
            self._idle.set_result(None)

    def _has_room_for(self, request: Request) -> bool:
        if self._pages_taken == self.plan.settings.max_pages:
            self.tally.add_gap(f"it reached fetch.max_pages ({self._pages_taken:,})")
            return False
        self._pages_taken += request.role is not Role.SITEMAP
        return True

    async def _fetch(self, request: Request) -> None:
        # A rendered page may change while its HTML does not.
        is_conditional = request.body is None and self.plan.settings.render is None
        key = self._stored_key(request)
        validators = self.writer.validators(key) if is_conditional else {}
        answer = await self.loader.load(request, validators)
        found = await self._read(request, answer, bool(validators))
        kept = b"" if found is _NOTHING else msgspec.json.encode(found)
        note = PageNote(request.role, request.url, key, answer.redirects, found.gave_links, found.ends_count, kept)
        self.writer.write(answer.exchange(), note)
        answer.body.close()
        self.tally.bytes += answer.body.size
        self.tally.count(request.url, request.role, found.problem)
        self.discovery.remember(found)
        if found.requests:
            self._queue(found.requests)
            self._staff()
        self.progress(self.tally.pages, self._frontier.total)

    def _stored_key(self, request: Request) -> str:
        """In another run, the same placeholder may stand for another value, and so for another page."""
        return " ".join([request.key, *self.plan.check_digits(request.url)])

    async def _read(self, request: Request, answer: Answer, was_conditional: bool) -> Leads:
        if answer.failure or answer.status is None:
            return Leads(problem=answer.failure)
        unchanged = answer.status == 304 and was_conditional
        if request.role is Role.ITEM:
            is_fine = unchanged or answer.status < 300 or answer.status in _GONE
            return _NOTHING if is_fine else Leads(problem=f"status {answer.status}")
        try:
            key = self._stored_key(request)
            page = Page(answer.url, *self.writer.earlier_response(key)) if unchanged else answer.page()
        except UnreadableCaptureError as error:
            return Leads(problem=str(error))
        return await self.discovery.examine(request, page, private=answer.private)


def record_on_the_way(writer: ArchiveWriter, answer: Answer, is_robots: bool) -> None:
    """Write a redirect, an answer that was retried, or a robots.txt."""
    url = answer.redirects[0] if answer.redirects else answer.url
    writer.write(answer.exchange(), PageNote(Role.ROBOTS, url, url, answer.redirects) if is_robots else None)


def fetch_source(
    workspace: Layout,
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
    plan = CrawlPlan.of(source, lambda: last_keys(workspace, source.name))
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
    plan = CrawlPlan.default() if source is None else CrawlPlan.of(source)
    url = url if url in plan.urls else plan.written_url("", url)
    request = Request(url, Role.ITEM, may_be_private=True)
    if source and url in plan.urls:
        request = Discovery(source, plan, None).start(url)
    return asyncio.run(_load_one(plan, request))


def start_urls(source: Source) -> list[str]:
    """`urls` and `urls_file`, with placeholders for their secrets, as `fetch_page` takes them."""
    return list(dict.fromkeys(CrawlPlan.of(source).urls))


def stored_url(written: str) -> str:
    """A URL as a capture would hold it, with placeholders for its secrets. Raises UsageError if it is no URL."""
    return CrawlPlan.default().written_url("", written)


def links_from(source: Source, page: Page, role: Role) -> dict[str, list[str]]:
    """The URLs that a crawl would go on to from `page`, by the key of [fetch] that leads there."""
    plan = CrawlPlan.of(source)
    if page.url.startswith("file:") and plan.urls:
        page = Page(plan.urls[0], page.status, page.headers.items(), page.body)
    links: dict[str, list[str]] = {}
    for request in Discovery(source, plan, None).read(Request(page.url, role), page, private=False).requests:
        key = "sitemaps" if role is Role.SITEMAP else "links" if request.role is Role.ITEM else "follow"
        links.setdefault(key, []).append(request.url)
    return links


async def _load_one(plan: CrawlPlan, request: Request) -> tuple[Page, list[str]]:
    async with open_loader(plan, times.now, lambda *_: None) as loader:
        answer = await loader.load(request, {})
    if answer.failure:
        raise Error(f"Cannot fetch {request.url}: {answer.failure}.")
    page, robots = answer.page(), loader.visitor.known_robots(answer.url)
    answer.body.close()
    return page, [url for link in (robots.sitemaps if robots else ()) if (url := resolve(answer.url, link))]


@dataclass
class _Run:
    workspace: Layout
    name: str
    plan: CrawlPlan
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
                raise Error(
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
