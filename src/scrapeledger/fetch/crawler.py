"""The crawl loop: take a request, load it, note where it leads, write it down."""

import asyncio
import threading
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from itertools import islice

import msgspec

from scrapeledger.archive.model import Role, UnreadableCaptureError
from scrapeledger.archive.writer import ArchiveWriter, PageNote
from scrapeledger.fetch.client import Answer
from scrapeledger.fetch.discovery import Discovery, Found
from scrapeledger.fetch.frontier import Frontier, Request
from scrapeledger.fetch.loader import Loader
from scrapeledger.fetch.plan import Plan
from scrapeledger.fetch.tally import Tally
from scrapeledger.page.page import Page

MOST_HOSTS_AT_ONCE = 64
_TICK_SECONDS = 0.1
_TICKS_PER_FLUSH = 10
_GONE = (404, 410)
_NOTHING = Found()


class StoppedError(Exception):
    """The caller asked the crawl to stop."""


@dataclass
class Crawler:
    plan: Plan
    discovery: Discovery
    writer: ArchiveWriter
    loader: Loader
    progress: Callable[[int, int], None]
    tally: Tally = field(default_factory=Tally)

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
            found = msgspec.json.decode(note.found, type=Found) if note.found else _NOTHING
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

    async def _read(self, request: Request, answer: Answer, was_conditional: bool) -> Found:
        if answer.failure or answer.status is None:
            return Found(problem=answer.failure)
        unchanged = answer.status == 304 and was_conditional
        if request.role is Role.ITEM:
            is_fine = unchanged or answer.status < 300 or answer.status in _GONE
            return _NOTHING if is_fine else Found(problem=f"status {answer.status}")
        try:
            key = self._stored_key(request)
            page = Page(answer.url, *self.writer.earlier_response(key)) if unchanged else answer.page()
        except UnreadableCaptureError as error:
            return Found(problem=str(error))
        return await self.discovery.examine(request, page, private=answer.private)


def record_on_the_way(writer: ArchiveWriter, answer: Answer, is_robots: bool) -> None:
    """Write a redirect, an answer that was retried, or a robots.txt."""
    url = answer.redirects[0] if answer.redirects else answer.url
    writer.write(answer.exchange(), PageNote(Role.ROBOTS, url, url, answer.redirects) if is_robots else None)
