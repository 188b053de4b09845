"""The crawl's loop: take a page from the queue, load it, write its capture, and queue the pages that it leads to.

A strategy chooses the pages: `RuleCrawl`, or `ShopWalk` for a source with `walk`. Neither does I/O, and what they learn
from a page is stored with it, so that a crawl can be resumed. Both have these methods:

starts   The first requests.
reads    Whether `examine` needs the page itself.
examine  The note to store with a page's capture. None if there is nothing to store.
add      Takes in a stored note, and gives the requests that the page leads to, and why it failed if it did.
more     Further requests, each time that the queue is empty.
gaps     The reasons, apart from failed pages, why the crawl may have left items out.
memory   What the next crawl starts from.
"""

import asyncio
from collections import Counter, deque
from collections.abc import Callable, Iterable
from datetime import datetime
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from scrapeledger.archive.model import GONE_STATUSES, PageNote, Role, UnreadableCaptureError
from scrapeledger.archive.recovery import seal_abandoned
from scrapeledger.archive.writer import ArchiveWriter
from scrapeledger.config.source import Source
from scrapeledger.errors import Error
from scrapeledger.fetch.client import LiveExchange
from scrapeledger.fetch.discovery import Discovery, ItemProbe
from scrapeledger.fetch.memory import Memory, Request, load_memory
from scrapeledger.fetch.plan import CrawlPlan
from scrapeledger.fetch.rule_crawl import UNLINKED, ListJudge, RuleCrawl
from scrapeledger.fetch.session import Session, open_session
from scrapeledger.fetch.urls import origin_of
from scrapeledger.page.page import Page
from scrapeledger.results import Finding, lost_link, remedy_for
from scrapeledger.showing import byte_size, counted
from scrapeledger.workspace.layout import Layout
from scrapeledger.workspace.reporting import Reporter

if TYPE_CHECKING:
    from scrapeledger.fetch.walk import ShopWalk

_MOST_HOSTS_AT_ONCE = 64
_FLUSH_SECONDS = 1
_GAPS_SHOWN = 3


class Crawler:
    """One crawl of one source. Each host that has pages waiting gets `concurrency` tasks, which end with its queue."""

    _session: Session
    _writer: ArchiveWriter
    _strategy: "RuleCrawl | ShopWalk"

    def __init__(
        self,
        source: Source,
        reporter: Reporter,
        clock: Callable[[], datetime],
        item_keys: ItemProbe | None,
        judge: ListJudge | None,
    ) -> None:
        self._source = source
        self._label = f"fetch {source.name}"
        self._reporter = reporter
        self._clock = clock
        self._judge = judge
        self._plan = plan = CrawlPlan.of(source)
        self._discovery = Discovery(source, plan, item_keys)
        if not any(self._discovery.starts()):
            problem = "there is no start URL. Add `urls`, `urls_file` or `sitemaps` that `deny` lets by"
            raise source.mistake("fetch", problem)
        self._asked_with = plan.header_digits() if plan.settings.conditional else ""
        self._frontier = _Frontier()
        self._counts = _Counts()
        self._pages_taken = 0
        """How many count towards `max_pages`."""
        self._group = asyncio.TaskGroup()
        self._tasks_by_site: Counter[str] = Counter()
        self._waiting_sites: dict[str, None] = {}
        self._all_done = asyncio.Event()
        self._public_sites: set[str] = set()
        self._lost_links: list[tuple[str, str]] = []

    async def crawl(self, workspace: Layout, *, resume: bool) -> Path:
        """Ask for every page, and give the finished archive."""

        def record(exchange: LiveExchange, note: PageNote | None) -> None:
            self._writer.write(exchange, note)

        # The session opens first, so that a browser that will not start leaves no file behind.
        async with open_session(self._plan, self._clock, record, self._note) as session:
            self._session = session
            self._writer, finished = self._open_archive(workspace, resume=resume)
            try:
                # By now an abandoned archive is sealed, and so remembered.
                memory = load_memory(workspace, self._source.name, self._clock())
                self._strategy = self._new_strategy(memory)
                self._queue_starts(finished)
                session.restore(memory.marks)
                await session.sign_in()
                if session.failure:
                    return self._give_up(session.failure)
                await self._fetch_all()
                memory = replace(self._strategy.memory(), marks=session.memory())
                return self._writer.finish(ended_at=self._clock(), stopped=self._counts.why_partial(), memory=memory)
            except asyncio.CancelledError:
                self._writer.flush()
                raise
            finally:
                self._writer.abandon()

    def report(self, seconds: float) -> None:
        """Give the reporter the finished crawl's counts, its summary and any finding."""
        counts, reporter, name = self._counts, self._reporter, self._source.name
        result = reporter.of(name)
        result.pages = counts.pages
        result.failed_pages = counts.failed
        reporter.progress(self._label, counts.pages, counts.pages)

        pages = counted(counts.pages, "page")
        summary = f"{pages}, {counts.failed:,} failed, {byte_size(counts.bytes)} in {seconds:.1f} s"
        if other_hosts := self._discovery.other_hosts:
            ((host, _),) = other_hosts.most_common(1)
            summary += f"; left out {counted(other_hosts.total(), 'link')} to hosts such as {host} (see fetch.hosts)"
        self._note(summary)

        if lost := self._lost_links:
            reporter.warn(lost_link(name, *lost[0], pages=len(lost)))
        if why := counts.why_partial():
            remedy = remedy_for(name, "failed list" if counts.refused.isdisjoint(counts.failed_lists) else "refused")
            reporter.warn(Finding("partial run", f"the run is partial: {why}.", remedy, source=name))
        elif counts.failed * 10 > counts.pages:
            url, problem = counts.first_failure
            problem = f"{counts.failed:,} of {pages} failed. The first was {url}: {problem}."
            remedy = remedy_for(name, "refused" if url in counts.refused else "other")
            reporter.warn(Finding("failed requests", problem, remedy, source=name))

    def _note(self, message: str) -> None:
        self._reporter.note(f"{self._label}: {message}")

    def _open_archive(self, workspace: Layout, *, resume: bool) -> tuple[ArchiveWriter, Iterable[PageNote]]:
        """The archive to write, and the pages that it holds already."""
        name, settings, scope = self._source.name, self._plan.settings, self._plan.scope_hash()
        if resume and (resumed := ArchiveWriter.resume(workspace, name)):
            return resumed
        seal_abandoned(workspace, name)
        writer = ArchiveWriter.create(
            workspace, name, started_at=self._clock(), compression=settings.compression, scope=scope, deny=settings.deny
        )
        return writer, ()

    def _new_strategy(self, memory: Memory) -> "RuleCrawl | ShopWalk":
        source, plan, discovery = self._source, self._plan, self._discovery
        if not plan.settings.walk:
            return RuleCrawl(source, plan, discovery, memory, self._judge, self._stored_page, self._clock())
        from scrapeledger.fetch.walk import ShopWalk

        return ShopWalk(source, plan, discovery, memory, self._clock())

    def _give_up(self, why: str) -> Path:
        """End a crawl whose steps failed. It is kept as a partial run, so that `status` can tell of it."""
        if self._counts.pages:
            again = f"scrape-cli fetch {self._source.name} --resume"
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
        self._queue(self._strategy.starts() + pending)

    async def _fetch_all(self) -> None:
        try:
            async with self._group:
                flushing = self._group.create_task(self._flush_regularly())
                await self._empty_queue()
                for requests in self._strategy.more(self._has_room):
                    self._queue(requests)
                    await self._empty_queue()
                    await asyncio.sleep(0)
                flushing.cancel()
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None
        for gap in self._strategy.gaps():
            self._counts.add_gap(gap)
        if self._session.failure:
            self._counts.add_gap(self._session.failure)
        for site, why in self._session.downloader.closed_hosts():
            is_said = any(why in problem for problem in self._counts.failed_lists.values())
            if site in self._plan.scope.own.sites and not is_said:
                self._counts.add_gap(f"{site} was given up: {why}")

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
        """Handle a page that is both a list page and an item page, from the capture that it already has."""
        capture = self._writer.capture_of(request.key)
        if capture is None:
            return
        # A capture does not say whether its address was private, so the host's other answers must.
        private = request.may_be_private and origin_of(capture.url).site not in self._public_sites
        exchange = LiveExchange(url=capture.url, started_at=self._clock(), request_head=b"", status=capture.status)
        exchange.redirects, exchange.moved, exchange.private = capture.redirects, capture.route.moved, private
        page = None
        # A page that is gone is news of an item, and no list is missing.
        if capture.status not in GONE_STATUSES and self._strategy.reads(request):
            page = self._stored_page(request.key)
            if page is None:
                exchange.failure = capture.failure or "its capture cannot be read"
        if note := await self._strategy.examine(request, exchange, page):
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
        if exchange.status in (401, 403):
            self._counts.refused.add(request.url)
        page = None
        if not exchange.failure and self._strategy.reads(request):
            try:
                is_unchanged = exchange.status == 304
                page = Page(exchange.url, *self._writer.earlier_response(key)) if is_unchanged else exchange.page()
            except UnreadableCaptureError as error:
                exchange.failure = str(error)
        note = await self._strategy.examine(request, exchange, page)
        if note is None:
            return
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
        requests, problem = self._strategy.add(note)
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
        exchange = await self._session.load(request, validators)
        if exchange.status == 304 and validators:
            if not exchange.redirects and self._writer.is_confirmed(key, exchange):
                return exchange
            self._writer.write(exchange, None)
            exchange = await self._session.load(request)
        if exchange.status == 304:
            exchange.failure = exchange.failure or "status 304, to a request that was not conditional"
        return exchange

    def _stored_key(self, request: Request) -> str:
        """The key with a hash of its secrets: in another run, the same placeholder may stand for another page."""
        return " ".join([request.key, *self._plan.check_digits(request.url)])


class _Frontier:
    """The pages still to ask for: a queue for each host, so that a slow one holds up no other. Each enters once."""

    def __init__(self) -> None:
        self.total = 0
        self._seen_items: set[str] = set()
        self._seen_lists: set[str] = set()
        self._repeats: list[Request] = []
        self._queues: dict[str, tuple[deque[Request], deque[Request]]] = {}

    def mark_seen(self, key: str, role: Role) -> bool:
        """Note that the page has been seen in this role, and say whether that is new."""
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
        """The host's next page. Lists go first: the longer they take to read, the more their items shift."""
        for queue in self._queues.get(site, ()):
            if queue:
                return queue.popleft()
        self._queues.pop(site, None)
        return None


class _Counts:
    """The counts of a crawl's pages and failures. A gap is a reason why it may not have reached every page."""

    def __init__(self) -> None:
        self.pages = self.failed = self.bytes = 0
        self.first_failure: tuple[str, ...] = ()
        """Its URL and its problem."""
        self.refused: set[str] = set()
        """The URLs that answered 401 or 403."""
        self.failed_lists: dict[str, str] = {}
        """The problem of each list page that failed, by its URL."""
        self._other_gaps: dict[str, None] = {}

    def add_page(self, url: str, role: Role, problem: str | None) -> None:
        self.pages += 1
        if problem is None:
            return
        self.failed += 1
        self.first_failure = self.first_failure or (url, problem)
        if role is not Role.ITEM:
            self.failed_lists[url] = problem

    def add_repeat(self, note: PageNote, problem: str | None) -> None:
        """Take in a page's second role. If it is gone, that is news of an item, and no list is missing."""
        url = note.requested_url
        if self.failed_lists.get(url, "").startswith(tuple(f"status {status}" for status in GONE_STATUSES)):
            del self.failed_lists[url]
            self.failed -= 1
        elif problem:
            self.failed_lists.setdefault(url, problem)

    def add_gap(self, reason: str) -> None:
        self._other_gaps[reason] = None

    def why_partial(self) -> str | None:
        """Why the run is partial: each cause once, with the first page that had it. None for a complete run."""
        # Behind a page that failed, it is no wonder that no link led on, and no reason to deny anything.
        a_linked_page_failed = not all(problem.endswith(UNLINKED) for problem in self.failed_lists.values())
        urls_by_cause: dict[str, list[str]] = {}
        for url, problem in self.failed_lists.items():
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
