"""The crawl's loop: take a page from the queue, load it, write its capture, and queue the pages that it leads to."""

import asyncio
from collections import Counter, deque
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass
from datetime import datetime
from importlib.util import find_spec
from itertools import islice
from pathlib import Path

from msgspec.structs import replace

from scrapeledger.archive.model import GONE_STATUSES, PageNote, Role, UnreadableCaptureError
from scrapeledger.archive.writer import ArchiveWriter
from scrapeledger.errors import Error
from scrapeledger.fetch.client import Hop, LiveExchange
from scrapeledger.fetch.discovery import Request
from scrapeledger.fetch.forms import URL_ENCODED
from scrapeledger.fetch.guide import UNLINKED, Answer, Guide
from scrapeledger.fetch.memory import Memory
from scrapeledger.fetch.plan import CrawlPlan
from scrapeledger.fetch.session import Session
from scrapeledger.fetch.urls import origin_of
from scrapeledger.fetch.visitor import OnTheWay, Trip, Visitor, open_visitor
from scrapeledger.page.page import Page
from scrapeledger.results import Finding, after_failed_pages, lost_link
from scrapeledger.showing import byte_size, counted
from scrapeledger.workspace.reporting import Reporter

_MOST_HOSTS_AT_ONCE = 64
_FLUSH_SECONDS = 1
_GAPS_SHOWN = 3


class Crawler:
    """One crawl of one source. Each host that has pages waiting gets `concurrency` tasks, which end with its queue."""

    _loader: "Loader"
    _writer: ArchiveWriter
    _guide: Guide

    def __init__(self, source: str, plan: CrawlPlan, reporter: Reporter, clock: Callable[[], datetime]) -> None:
        self._source = source
        self._label = f"fetch {source}"
        self._plan = plan
        self._reporter = reporter
        self._clock = clock
        self._asked_with = plan.header_digits() if plan.settings.conditional else ""
        self._frontier = _Frontier()
        self._counts = _Counts()
        self._pages_taken = 0
        """Towards `max_pages`."""
        self._group = asyncio.TaskGroup()
        self._tasks_by_site: Counter[str] = Counter()
        self._waiting_sites: dict[str, None] = {}
        self._all_done = asyncio.Event()
        self._public_sites: set[str] = set()
        self._lost_links: list[tuple[str, str]] = []

    async def crawl(
        self,
        open_archive: Callable[[], tuple[ArchiveWriter, Iterable[PageNote]]],
        load_memory: Callable[[], Memory],
        make_guide: Callable[[Memory], Guide],
    ) -> Path:
        """Ask for every page, and give the finished archive. `open_archive` also gives the pages that it holds."""
        # The loader opens first, so that a browser that will not start leaves no file behind.
        async with open_loader(self._plan, self._clock, self._write_on_the_way) as self._loader:
            self._writer, finished = open_archive()
            try:
                memory = load_memory()  # By now an abandoned archive is sealed, and so remembered.
                self._guide = make_guide(memory)
                self._queue_starts(finished)
                session = self._loader.session
                session.recall(memory.marks)
                await session.open()
                if session.failure:
                    return self._give_up(session.failure)
                await self._fetch_all()
                memory = replace(self._guide.memory(), marks=session.memory())
                return self._writer.finish(ended_at=self._clock(), stopped=self._counts.why_partial(), memory=memory)
            except asyncio.CancelledError:
                self._writer.flush()
                raise
            finally:
                self._writer.abandon()

    def report(self, seconds: float, other_hosts: Counter[str]) -> None:
        """Give the reporter the finished crawl's counts, its summary and any finding.

        `other_hosts` counts the links that were left out, by the host that they lead to.
        """
        counts, reporter = self._counts, self._reporter
        result = reporter.of(self._source)
        result.pages = counts.pages
        result.failed_pages = counts.failed
        reporter.progress(self._label, counts.pages, counts.pages)

        pages = counted(counts.pages, "page")
        summary = f"{pages}, {counts.failed:,} failed, {byte_size(counts.bytes)} in {seconds:.1f} s"
        if other_hosts:
            ((host, _),) = other_hosts.most_common(1)
            summary += f"; left out {counted(other_hosts.total(), 'link')} to hosts such as {host} (see fetch.hosts)"
        reporter.note(f"{self._label}: {summary}")

        if lost := self._lost_links:
            reporter.warn(lost_link(self._source, *lost[0], pages=len(lost)))
        if why := counts.why_partial():
            remedy = after_failed_pages(self._source, why)
            reporter.warn(Finding("partial run", f"the run is partial: {why}.", remedy, source=self._source))
        elif counts.failed * 10 > counts.pages:
            problem = f"{counts.failed:,} of {pages} failed. The first was {counts.first_failure}."
            remedy = after_failed_pages(self._source, problem)
            reporter.warn(Finding("failed requests", problem, remedy, source=self._source))

    def _give_up(self, why: str) -> Path:
        """End a crawl whose steps failed. It is kept as a partial run, so that `status` can tell of it."""
        if self._counts.pages:
            again = f"scrape-cli fetch {self._source} --resume"
            raise Error(
                f"Cannot resume: {why.rstrip('.')}. The pages so far are kept; once that is mended, run `{again}`."
            )
        self._counts.add_gap(why)
        return self._writer.finish(ended_at=self._clock(), stopped=why)

    def _queue_starts(self, finished: Iterable[PageNote]) -> None:
        """Queue the start URLs, and all that an interrupted crawl found and did not finish."""
        pending = []
        for note in finished:
            if note.role is Role.ROBOTS or not self._frontier.mark_seen(note.request_key, note.role):
                continue
            if note.role is not Role.SITEMAP and not note.route.repeated:
                self._pages_taken += 1
            pending += self._add(note)
        self._queue(self._guide.starts() + pending)

    async def _fetch_all(self) -> None:
        try:
            async with self._group:
                flushing = self._group.create_task(self._flush_regularly())
                await self._empty_queue()
                for requests in self._guide.more(self._has_room, self._stored_page):
                    self._queue(requests)
                    await self._empty_queue()
                    await asyncio.sleep(0)
                flushing.cancel()
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None
        for gap in self._guide.gaps():
            self._counts.add_gap(gap)
        if self._loader.session.failure:
            self._counts.add_gap(self._loader.session.failure)
        for site, why in self._loader.visitor.closed_hosts():
            if site in self._plan.scope.own.sites:
                self._counts.add_closed_host(site, why)

    async def _empty_queue(self) -> None:
        while True:
            self._all_done.clear()
            self._start_tasks()
            if self._tasks_by_site:
                await self._all_done.wait()
            repeats = self._frontier.take_repeats()
            if not repeats:
                return
            for request in repeats:
                await self._repeat(request)
                await asyncio.sleep(0)

    async def _repeat(self, request: Request) -> None:
        """Serve a page in its second role from the capture that it has in its first."""
        capture = self._writer.capture_of(request.key)
        if capture is None:
            return
        # A capture does not say whether its address was private, so the host's other answers must.
        private = request.may_be_private and origin_of(capture.url).site not in self._public_sites
        answer = Answer(capture.url, capture.status, None, capture.redirects, capture.route.moved, private)
        # A page that is gone is news of an item, and no list is missing.
        if capture.status not in GONE_STATUSES and self._guide.reads(request):
            answer.page = self._stored_page(request.key)
            if answer.page is None:
                answer.failure = capture.failure or "its capture cannot be read"
        if note := await self._guide.examine(request, answer):
            note.key = self._stored_key(request)
            note.route = replace(note.route, repeated=True)
            self._writer.repeat(capture, note)
            self._queue(self._add(note))

    def _stored_page(self, key: str) -> Page | None:
        """A page of this crawl, read back from the archive."""
        capture = self._writer.capture_of(key)
        try:
            return capture and Page(capture.url, *self._writer.response_of(capture))
        except UnreadableCaptureError:
            return None

    async def _flush_regularly(self) -> None:
        while True:
            await asyncio.sleep(_FLUSH_SECONDS)
            self._writer.flush()

    def _queue(self, requests: list[Request]) -> None:
        for request in requests:
            if site := self._frontier.add(request):
                self._waiting_sites[site] = None

    def _start_tasks(self) -> None:
        for site in list(islice(self._waiting_sites, _MOST_HOSTS_AT_ONCE)):
            if site in self._tasks_by_site or len(self._tasks_by_site) < _MOST_HOSTS_AT_ONCE:
                del self._waiting_sites[site]
                for _ in range(self._plan.settings.concurrency - self._tasks_by_site[site]):
                    self._tasks_by_site[site] += 1
                    self._group.create_task(self._work_through(site))

    async def _work_through(self, site: str) -> None:
        while request := self._take(site):
            await self._fetch(request)
            await asyncio.sleep(0)  # A run of refused pages never waits, and could not be stopped.
        self._tasks_by_site[site] -= 1
        if not self._tasks_by_site[site]:
            del self._tasks_by_site[site]
            self._start_tasks()
        if not self._tasks_by_site:
            self._all_done.set()

    def _take(self, site: str) -> Request | None:
        """The host's next page, if it has one and `max_pages` leaves room."""
        request = self._frontier.take(site)
        if request is None:
            return None
        if not self._has_room():
            self._counts.add_gap(f"it reached fetch.max_pages ({self._pages_taken:,})")
            return None
        if request.role is not Role.SITEMAP:
            self._pages_taken += 1
        return request

    def _has_room(self) -> bool:
        return self._pages_taken != self._plan.settings.max_pages

    async def _fetch(self, request: Request) -> None:
        key = self._stored_key(request)
        exchange = await self._load(request, key)
        if exchange.status and not exchange.private:
            self._public_sites.add(origin_of(exchange.url).site)
        answer = Answer.of(exchange, with_page=self._guide.reads(request))
        if answer.page and exchange.status == 304:
            try:
                answer.page = Page(exchange.url, *self._writer.earlier_response(key))
            except UnreadableCaptureError as error:
                answer.page, answer.failure = None, str(error)
        note = await self._guide.examine(request, answer)
        if note is None:
            return
        if answer.failure is None:
            exchange.failure = None  # The guide may have taken a refused redirect for an answer.
        note.key, note.asked_with = key, self._asked_with
        self._writer.write(exchange, note)
        self._frontier.mark_seen(request.key, note.role)
        self._counts.bytes += exchange.body_size()
        if requests := self._add(note):
            self._queue(requests)
            self._start_tasks()
        self._reporter.progress(self._label, self._counts.pages, self._frontier.total)

    def _add(self, note: PageNote) -> list[Request]:
        """Count a page that is in the archive, and give the pages that it leads to."""
        requests, problem = self._guide.add(note)
        if note.route.repeated:
            self._counts.add_repeat(note, problem)
        else:
            self._counts.add_page(note.requested_url, note.role, problem)
        if note.route.lost_from:
            self._lost_links.append((note.requested_url, note.route.lost_from))
        return requests

    async def _load(self, request: Request, key: str) -> LiveExchange:
        """The page's last exchange. A 304 that has not failed confirms the response that is kept for `key`."""
        settings = self._plan.settings
        # A rendered page may change while its HTML does not.
        is_conditional = settings.conditional and request.body is None and settings.render is None
        validators = self._writer.validators(key, self._asked_with) if is_conditional else {}
        exchange = await self._loader.load(request, validators)
        if exchange.status == 304 and validators:
            if not exchange.redirects and self._writer.is_confirmed(key, exchange):
                return exchange
            self._write_on_the_way(exchange, False)
            exchange = await self._loader.load(request, {})
        if exchange.status == 304:
            exchange.failure = exchange.failure or "status 304, to a request that was not conditional"
        return exchange

    def _stored_key(self, request: Request) -> str:
        """In another run, the same placeholder may stand for another value, and so for another page."""
        return " ".join([request.key, *self._plan.check_digits(request.url)])

    def _write_on_the_way(self, exchange: LiveExchange, is_robots: bool) -> None:
        note = None
        if is_robots:
            url = exchange.redirects[0] if exchange.redirects else exchange.url
            note = PageNote(Role.ROBOTS, url, url, exchange.redirects)
        self._writer.write(exchange, note)


@dataclass
class Loader:
    """Gets one page as the source wants it: in its session, by HTTP, and through the browser if it has `render`."""

    visitor: Visitor
    session: Session
    render: Callable[[LiveExchange], Awaitable[None]] | None = None

    async def load(self, request: Request, validators: Mapping[str, str]) -> LiveExchange:
        """The page's last exchange. `validators` are the headers that make the request conditional."""
        return await self.session.load(request, lambda: self._ask(request, validators))

    async def _ask(self, request: Request, headers: Mapping[str, str]) -> LiveExchange:
        method = "GET" if request.body is None else "POST"
        if request.body is not None:
            # A remembered request may be from before the source went from `body` to `form`.
            headers = {} if request.body.startswith("{") else {"Content-Type": URL_ENCODED}
        is_sitemap = request.role is Role.SITEMAP
        hop = Hop(request.url, method, request.body, headers)
        exchange = await self.visitor.visit(hop, Trip(request.may_be_private, for_sitemap=is_sitemap))
        if self.render and not is_sitemap:
            await self.render(exchange)
        return exchange


@asynccontextmanager
async def open_loader(plan: CrawlPlan, clock: Callable[[], datetime], on_the_way: OnTheWay) -> AsyncIterator[Loader]:
    """A loader whose connections, and browser if it has one, last for the block."""
    async with open_visitor(plan, clock, on_the_way) as visitor:
        session = Session(plan, visitor, on_the_way)
        if plan.settings.render is None:
            yield Loader(visitor, session)
            return
        if find_spec("playwright") is None:
            raise Error('`render` needs the browser extra. In the checkout, run: pip install ".[browser]"')
        from scrapeledger.fetch.browser import open_renderer

        async with open_renderer(plan, visitor) as renderer:
            yield Loader(visitor, session, renderer.render)


class _Frontier:
    """The pages still to ask for: a queue for each host, so that a slow one holds up no other. Each enters once."""

    def __init__(self) -> None:
        self.total = 0
        self._seen_items: set[str] = set()
        self._seen_lists: set[str] = set()
        self._repeats: list[Request] = []
        self._queues: dict[str, tuple[deque[Request], deque[Request]]] = {}

    def mark_seen(self, key: str, role: Role) -> bool:
        """Whether the page was new."""
        seen = self._seen_items if role is Role.ITEM else self._seen_lists
        if key in seen:
            return False
        seen.add(key)
        if not self._has_both_roles(key):
            self.total += 1
        return True

    def add(self, request: Request) -> str | None:
        """The host in whose queue the request now waits, or None if the page is not new."""
        if not self.mark_seen(request.key, request.role):
            return None
        if self._has_both_roles(request.key):
            self._repeats.append(request)
            return None
        site = origin_of(request.url).site
        if site not in self._queues:
            self._queues[site] = (deque(), deque())
        lists, items = self._queues[site]
        queue = items if request.role is Role.ITEM else lists
        queue.append(request)
        return site

    def take_repeats(self) -> list[Request]:
        """The requests for pages that had already entered in their other role, as list page or item page."""
        repeats, self._repeats = self._repeats, []
        return repeats

    def _has_both_roles(self, key: str) -> bool:
        return key in self._seen_items and key in self._seen_lists

    def take(self, site: str) -> Request | None:
        """List pages go first: the longer a catalogue takes to read, the more its items shift between pages."""
        for queue in self._queues.get(site, ()):
            if queue:
                return queue.popleft()
        self._queues.pop(site, None)
        return None


class _Counts:
    """How the crawl has gone. A gap is a reason why it may not have reached every page."""

    def __init__(self) -> None:
        self.pages = self.failed = self.bytes = 0
        self.first_failure = ""
        self._failed_lists: dict[str, str] = {}
        """The problem of each list page that failed, by its URL."""
        self._other_gaps: dict[str, None] = {}

    def add_page(self, url: str, role: Role, problem: str | None) -> None:
        self.pages += 1
        if problem is None:
            return
        self.failed += 1
        self.first_failure = self.first_failure or f"{url}: {problem}"
        if role is not Role.ITEM:
            self._failed_lists[url] = problem

    def add_repeat(self, note: PageNote, problem: str | None) -> None:
        """The page has been counted. If it is gone, that is news of an item, and no list is missing."""
        url = note.requested_url
        if self._failed_lists.get(url, "").startswith(tuple(f"status {status}" for status in GONE_STATUSES)):
            del self._failed_lists[url]
            self.failed -= 1
        elif problem:
            self._failed_lists[url] = problem

    def add_closed_host(self, site: str, why: str) -> None:
        if not any(why in problem for problem in self._failed_lists.values()):
            self.add_gap(f"{site} was given up: {why}")

    def add_gap(self, reason: str) -> None:
        self._other_gaps[reason] = None

    def why_partial(self) -> str | None:
        """Each cause once, with the first page that it befell. None for a complete run."""
        # Behind a page that failed, it is no wonder that no link led on, and no reason to deny anything.
        a_linked_page_failed = not all(problem.endswith(UNLINKED) for problem in self._failed_lists.values())
        urls_by_cause: dict[str, list[str]] = {}
        for url, problem in self._failed_lists.items():
            cause = problem.removesuffix(UNLINKED) if a_linked_page_failed else problem
            urls_by_cause.setdefault(cause, []).append(url)
        reasons = []
        for cause, (url, *others) in urls_by_cause.items():
            more = f" (and {counted(len(others), 'more list page')})" if others else ""
            reasons.append(f"{url}{more}: {cause}")
        reasons += self._other_gaps
        if len(reasons) > _GAPS_SHOWN:
            reasons[_GAPS_SHOWN:] = [f"and {len(reasons) - _GAPS_SHOWN:,} more"]
        return "; ".join(reasons) or None
