"""One page: its redirects and retries, with the address rules, robots.txt and the host's pace at every hop."""

import asyncio
import math
import random
import re
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime

from scrapeledger.fetch import robots
from scrapeledger.fetch.addresses import AddressGuard
from scrapeledger.fetch.client import Client, Hop, LiveExchange, SizeLimit, open_client
from scrapeledger.fetch.plan import CrawlPlan
from scrapeledger.fetch.robots import Robots
from scrapeledger.fetch.urls import UrlOrigin, origin_of, resolve, split_login_tag, with_login_of
from scrapeledger.formats.text import is_markup
from scrapeledger.page.page import PageLimitError
from scrapeledger.workspace import times

# A host's pace. Slowdowns are in seconds.
_MOST_REFUSALS = 10
_MOST_SILENT_PAGES = 10
_FIRST_SLOWDOWN = 0.25
_LEAST_SLOWDOWN = 0.001
_LONGEST_SLOWDOWN = 20.0
_RECOVERY = 0.9

REDIRECTS = frozenset({301, 302, 303, 307, 308})
_PERMANENT = frozenset({301, 308})
_SAME_METHOD = frozenset({307, 308})
_STAYS_BEHIND = re.compile(r"content-type$|if-", re.IGNORECASE)
_RETRIED = frozenset({408, 425, 429, 500, 502, 503, 504, 520, 521, 522, 523, 524})
FORBIDDEN = "robots.txt forbids it"
_REFRESH = re.compile(r"""\s*(\d{1,9}(?:\.\d*)?)\s*[;,]\s*(?:url\s*=\s*)?['"]?(.+?)['"]?\s*""", re.IGNORECASE)
_LONGEST_REFRESH = 10
_HEAD_BYTES = 8192
_FIRST_BACKOFF = 0.5
_LONGEST_BACKOFF = 60.0

OnTheWay = Callable[[LiveExchange, bool], None]
"""Takes each exchange that is not a page's last: a redirect, a failed try, or (with True) the last for a robots.txt."""


@dataclass(slots=True)
class Trip:
    """What holds for all the hops of one page."""

    may_be_private: bool
    for_sitemap: bool = False
    for_robots: bool = False
    for_script: bool = False
    may_post_to: Callable[[str], bool] | None = None
    """For a step, whether an origin may be sent its fields."""

    def objection(self, came_from: str, url: str) -> str | None:
        """Why a step's fields may not go to `url`, if so."""
        if self.may_post_to is None:
            return None
        origin = origin_of(url)
        if origin_of(came_from).secure and not origin.secure:
            return f"leads from https to {origin.url}, where nothing is sent"
        if not self.may_post_to(origin.url):
            return f"leads to {origin.url}, where nothing is sent. If you trust that, add it to fetch.hosts"
        return None


class Visitor:
    """Asks for pages as a polite guest does. Every request of a crawl goes through it, a browser's too."""

    def __init__(self, plan: CrawlPlan, client: Client, guard: AddressGuard, on_the_way: OnTheWay) -> None:
        self._plan = plan
        self._client = client
        self.cookies = client.cookies
        self._guard = guard
        self._on_the_way = on_the_way
        self._body_limit = SizeLimit("limits.body_mb", plan.limits.body_mb)
        self._sitemap_limit = SizeLimit("limits.sitemap_mb", plan.limits.sitemap_mb)
        self._paces: dict[str, Pace] = {}
        self._robots: dict[str, Robots | str] = {}
        """By origin, its rules or why they could not be read."""
        self._robots_expire: dict[str, float] = {}
        self._robots_locks: dict[str, asyncio.Lock] = {}

    async def visit(self, hop: Hop, trip: Trip) -> LiveExchange:
        """The page's last exchange, after its redirects and retries."""
        passed: list[str] = []
        statuses: set[int] = set()
        limit = robots.MOST_REDIRECTS if trip.for_robots else self._plan.limits.redirects
        exchange = await self._with_retries(hop, trip)
        while onward := _onward(exchange, trip):
            status, location = onward
            target = resolve(hop.url, location)
            if target is None:
                exchange.failure = "it redirects to something that is not an http or https URL"
            elif hop.body is not None and status in _SAME_METHOD and trip.objection(hop.url, target):
                exchange.failure = f"its redirect {trip.objection(hop.url, target)}"
            elif not (trip.for_robots or hop.is_step) and self._plan.scope.denies(target):
                exchange.failure = f"it redirects to {target}, which fetch.deny leaves out"
            elif passed.count(hop.url) > 1:  # Coming back once or twice is how sites check for cookies.
                exchange.failure = "its redirects go round in a loop"
            elif len(passed) >= limit:
                exchange.failure = f"it redirects more than {limit} times (limits.redirects)"
            if target is None or exchange.failure:
                break
            self._pass_on(hop, exchange)
            passed.append(hop.url)
            statuses.add(status)
            hop = _redirected(hop, with_login_of(hop.url, target), status)
            trip.may_be_private = exchange.private
            exchange = await self._with_retries(hop, trip)
        exchange.redirects = tuple(passed)
        exchange.moved = bool(statuses) and statuses <= _PERMANENT
        return exchange

    def closed_hosts(self) -> Iterator[tuple[str, str]]:
        """Each host that was given up or whose robots.txt was unreachable, and why."""
        yield from ((site, pace.given_up) for site, pace in self._paces.items() if pace.given_up)
        for origin_url, rules in self._robots.items():
            if isinstance(rules, str):
                yield origin_of(f"{origin_url}/").site, rules

    def pace(self, origin: UrlOrigin) -> "Pace":
        if origin.site not in self._paces:
            settings = self._plan.settings
            self._paces[origin.site] = Pace(settings.delay, settings.concurrency, self._plan.limits.wait_seconds)
        return self._paces[origin.site]

    def not_sent(self, url: str, why: str) -> LiveExchange:
        """The record of a URL that was not asked for."""
        return self._client.not_sent(url, why)

    def _pass_on(self, hop: Hop, exchange: LiveExchange) -> None:
        if not hop.is_step:
            self._on_the_way(exchange, False)

    async def _with_retries(self, hop: Hop, trip: Trip) -> LiveExchange:
        origin = origin_of(hop.url)
        pace = self.pace(origin)
        exchange = await self._try_once(hop, trip, origin, pace)
        # The server may have acted on it, and a sign-in that is repeated can lock an account.
        is_steps_post = hop.is_step and hop.method == "POST"
        for number in range(0 if is_steps_post else self._plan.settings.retries):
            if pace.given_up or not (exchange.transient or exchange.status in _RETRIED):
                break
            self._pass_on(hop, exchange)
            backoff = min(_FIRST_BACKOFF * 2**number, _LONGEST_BACKOFF, self._plan.limits.wait_seconds)
            await asyncio.sleep(backoff * random.uniform(1, 1.25))
            exchange = await self._try_once(hop, trip, origin, pace)
        if exchange.status is not None:
            pace.note_page(silence=None)
        elif exchange.transient:
            pace.note_page(silence=exchange.failure)
        return exchange

    async def _try_once(self, hop: Hop, trip: Trip, origin: UrlOrigin, pace: "Pace") -> LiveExchange:
        if pace.given_up:
            return self._given_up(hop, pace)
        try:
            private = await self._guard.is_private(origin.host)
        except OSError as error:
            return self._client.not_sent(hop.url, f"cannot look up {origin.host}: {error.strerror}", transient=True)
        if private and not trip.may_be_private:
            return self._client.not_sent(hop.url, "refused: a public site led to this private address")
        if not trip.for_robots and (objection := await self._robots_objection(hop.url, origin, private)):
            return self._client.not_sent(hop.url, objection)
        async with pace.slots:
            started = await pace.turn()
            if pace.given_up:
                return self._given_up(hop, pace)
            exchange = await self._client.send(hop, self._sitemap_limit if trip.for_sitemap else self._body_limit)
        exchange.private = private
        if exchange.status is not None:
            pace.note_status(exchange.status, started)
        if exchange.status in REDIRECTS and exchange.location:
            # Its head says all. Servers often get the length or the encoding of such a body wrong.
            exchange.failure, exchange.transient = None, False
        if exchange.status in _RETRIED or exchange.status in REDIRECTS:
            pace.obey_retry_after(_retry_after_seconds(exchange))
        return exchange

    def _given_up(self, hop: Hop, pace: "Pace") -> LiveExchange:
        return self._client.not_sent(hop.url, f"the host was given up: {pace.given_up}")

    async def _robots_objection(self, url: str, origin: UrlOrigin, private: bool) -> str | None:
        """Why the URL may not be asked for, if so."""
        if self._robots_are_due(origin):
            async with self._robots_locks.setdefault(origin.url, asyncio.Lock()):
                if self._robots_are_due(origin):
                    await self._renew_robots(origin, private)
        rules = self._robots[origin.url]
        if isinstance(rules, str):
            return rules
        sent = self._plan.secrets.reveal_in_url(split_login_tag(url)[0], origin.url)
        return None if rules.allows(sent) else FORBIDDEN

    def _robots_are_due(self, origin: UrlOrigin) -> bool:
        return time.monotonic() > self._robots_expire.get(origin.url, -math.inf)

    async def _renew_robots(self, origin: UrlOrigin, private: bool) -> None:
        """If it has become unreachable, its earlier rules stand."""
        exchange = await self.visit(Hop(f"{origin.url}/robots.txt"), Trip(private, for_robots=True))
        rules = self._read_robots(exchange) or self._robots.get(origin.url)
        if isinstance(rules, Robots):
            self.pace(origin).obey_crawl_delay(rules.crawl_delay)
        elif exchange.status is None:
            rules = f"the site cannot be reached ({exchange.failure}, on asking for robots.txt)"
        else:
            why = exchange.failure or f"status {exchange.status}"
            rules = f"the site's robots.txt failed ({why}), and no page is asked for without it"
        self._robots[origin.url] = rules
        self._robots_expire[origin.url] = time.monotonic() + robots.LIFETIME_SECONDS
        self._on_the_way(exchange, True)

    def _read_robots(self, exchange: LiveExchange) -> Robots | None:
        """None if it is unreachable. One that is absent, or lost in redirects, allows everything."""
        status = exchange.status
        if status is None or status >= 500 or status == 429 or (status < 300 and exchange.failure):
            return None
        body = exchange.read_body(robots.MOST_BYTES) if status < 300 else b""
        return Robots(body, self._plan.robots_token)


@asynccontextmanager
async def open_visitor(plan: CrawlPlan, clock: Callable[[], datetime], on_the_way: OnTheWay) -> AsyncIterator[Visitor]:
    """A visitor whose connections last for the block."""
    guard = AddressGuard(proxied=plan.proxy is not None, written_hosts=plan.written_hosts)
    async with open_client(plan, guard, clock) as client:
        yield Visitor(plan, client, guard, on_the_way)


def _onward(exchange: LiveExchange, trip: Trip) -> tuple[int, str] | None:
    """The status and target of a redirect. As for search engines, a refresh with no wait is a permanent one."""
    if exchange.status in REDIRECTS and exchange.location:
        return exchange.status, exchange.location
    if exchange.status != 200 or exchange.failure or trip.for_robots or trip.for_sitemap or trip.for_script:
        return None
    content = exchange.header(b"refresh")
    head = exchange.read_body(_HEAD_BYTES)
    if not content and (b"efresh" in head or b"EFRESH" in head) and is_markup(head):
        page = exchange.response()
        with suppress(PageLimitError):
            tag = page.html.css_first("meta[http-equiv=refresh i][content]:not(noscript *)")
            content = (tag and tag.attributes["content"]) or ""
    refresh = _REFRESH.fullmatch(content)
    # A longer wait is a page's time-out, or its way of staying fresh.
    if not refresh or float(refresh[1]) > _LONGEST_REFRESH or resolve(exchange.url, refresh[2]) in (None, exchange.url):
        return None
    return 302 if float(refresh[1]) else 301, refresh[2]


def _redirected(hop: Hop, target: str, status: int | None) -> Hop:
    """The hop's own headers go on within their origin, as a browser's do. A validator means nothing at another URL."""
    headers = {}
    if origin_of(target) == origin_of(hop.url):
        headers = {name: value for name, value in hop.headers.items() if not _STAYS_BEHIND.match(name)}
    if status in _SAME_METHOD:
        headers |= {name: value for name, value in hop.headers.items() if name.lower() == "content-type"}
        return replace(hop, url=target, headers=headers)
    return Hop(target, headers=headers, is_step=hop.is_step)


class Pace:
    """How fast one host may be asked: the source's delay, slowed by what the host asks for, until it is given up."""

    def __init__(self, delay: float, concurrency: int, longest_wait: float) -> None:
        self.given_up: str | None = None
        """Why the host is asked for nothing more in this run."""
        self.slots = asyncio.Semaphore(concurrency)
        self._delay = delay
        self._longest_wait = longest_wait
        self._line = asyncio.Lock()
        self._slowdown = 0.0
        self._last_start = self._paused_until = self._slowed_at = -math.inf
        self._refusals = self._silent_pages = 0

    @property
    def delay(self) -> float:
        return max(self._delay, self._slowdown)

    async def turn(self) -> float:
        """Wait until the next request may start, and give that moment."""
        async with self._line:
            while not self.given_up and (wait := self._next_start() - time.monotonic()) > 0:
                await asyncio.sleep(wait)
            self._last_start = time.monotonic()
            return self._last_start

    def obey_crawl_delay(self, seconds: float) -> None:
        """Take robots.txt's delay if it is longer than ours, or give up if it is too long to wait."""
        if seconds > max(self._delay, self._longest_wait):
            self._too_long("its robots.txt asks for a Crawl-delay", seconds)
        else:
            self._delay = max(self._delay, seconds)

    def obey_retry_after(self, seconds: float) -> None:
        """Pause every request to the host, or give up if the pause is too long to wait."""
        if seconds > self._longest_wait:
            self._too_long("it asks for a pause (Retry-After)", seconds)
        else:
            self._paused_until = max(self._paused_until, time.monotonic() + seconds)

    def note_status(self, status: int, started: float) -> None:
        """Slow down after a 429, and speed up again after any other status. `started` is what `turn` gave."""
        if started < self._slowed_at:
            return  # It was already on its way, and says nothing of the new pace.
        if status != 429:
            self._refusals = 0
            self._slowdown *= _RECOVERY
            if self._slowdown < _LEAST_SLOWDOWN:
                self._slowdown = 0.0
            return
        self._slowed_at = time.monotonic()
        self._slowdown = min(max(2 * self.delay, _FIRST_SLOWDOWN), _LONGEST_SLOWDOWN, self._longest_wait)
        self._refusals += 1
        if self._refusals >= _MOST_REFUSALS:
            self.given_up = f"it answered 429 (too many requests) {_MOST_REFUSALS} times in a row. Raise fetch.delay"

    def note_page(self, silence: str | None) -> None:
        """Count the pages in a row that got no response at all. `silence` is why this one got none."""
        if not silence:
            self._silent_pages = 0
            return
        self._silent_pages += 1
        if self._silent_pages >= _MOST_SILENT_PAGES:
            self.given_up = f"{_MOST_SILENT_PAGES} pages in a row got no response ({silence})"

    def _next_start(self) -> float:
        return max(self._last_start + self.delay, self._paused_until)

    def _too_long(self, request: str, seconds: float) -> None:
        self.given_up = f"{request} of {seconds:,.0f} s, which is over limits.wait_seconds"


def _retry_after_seconds(exchange: LiveExchange) -> float:
    """0 for a value that cannot be read. A date is by the server's clock, which may be hours from ours."""
    value = exchange.header(b"retry-after").strip()
    if re.fullmatch(r"[0-9]+\.?[0-9]*", value):
        return float(value)
    until = _http_date(value)
    if until is None:
        return 0.0
    return (until - (_http_date(exchange.header(b"date")) or times.now())).total_seconds()


def _http_date(text: str) -> datetime | None:
    try:
        moment = parsedate_to_datetime(text)
    except (ValueError, OverflowError):
        return None
    return moment.replace(tzinfo=moment.tzinfo or UTC)
