"""The downloader, which gets one page through its redirects and retries.

Before each request it checks the address and robots.txt, and waits for the host's delay.
"""

import asyncio
import math
import random
import re
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime

from scrapeledger.archive.model import PageNote, Role
from scrapeledger.fetch import robots
from scrapeledger.fetch.client import Client, Hop, LiveExchange
from scrapeledger.fetch.plan import CrawlPlan
from scrapeledger.fetch.robots import Robots
from scrapeledger.fetch.urls import UrlOrigin, origin_of, resolve, split_login_tag, with_login_of
from scrapeledger.formats.text import is_markup
from scrapeledger.page.page import PageLimitError
from scrapeledger.workspace import times

# For `Throttle`. Slowdowns are in seconds.
_MOST_REFUSALS = 10
_MOST_UNANSWERED_PAGES = 10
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
_LONGEST_SILENT_PAUSE = 20.0

Recorder = Callable[[LiveExchange, PageNote | None], None]
"""Stores an exchange that is not a page's own: a redirect, a failed try, or with a note a robots.txt."""


class Downloader:
    """Downloads pages politely. Every request of a crawl goes through it, also those of the browser."""

    def __init__(self, plan: CrawlPlan, client: Client, record: Recorder, note: Callable[[str], None]) -> None:
        self.client = client
        self.record = record
        self._note = note
        self._plan = plan
        self._throttles: dict[str, Throttle] = {}
        self._robots: dict[str, Robots | str] = {}
        """By origin, its rules or why they could not be read."""
        self._robots_expire: dict[str, float] = {}
        self._robots_locks: dict[str, asyncio.Lock] = {}

    async def download(self, hop: Hop) -> LiveExchange:
        """The page's last exchange, after its redirects and retries."""
        passed: list[str] = []
        statuses: set[int] = set()
        limit = robots.MOST_REDIRECTS if hop.purpose == "robots" else self._plan.limits.redirects
        exchange = await self._with_retries(hop)
        while redirect := _redirect_in(exchange, hop):
            status, location = redirect
            target = resolve(hop.url, location)
            resends_fields = hop.purpose == "step" and hop.body is not None and status in _SAME_METHOD
            if target is None:
                exchange.failure = "it redirects to something that is not an http or https URL"
            elif resends_fields and (objection := self._plan.objection_to_form(hop.step_url, hop.url, target)):
                exchange.failure = f"its redirect {objection}"
            elif hop.purpose not in ("robots", "step") and self._plan.scope.denies(target):
                exchange.failure = f"it redirects to {target}, which fetch.deny leaves out"
            elif passed.count(hop.url) > 1:  # Coming back once or twice is how sites check for cookies.
                exchange.failure = "its redirects go round in a loop"
            elif len(passed) >= limit:
                exchange.failure = f"it redirects more than {limit} times (limits.redirects)"
            if target is None or exchange.failure:
                break
            self._record_unless_step(hop, exchange)
            passed.append(hop.url)
            statuses.add(status)
            hop = _redirected(hop, with_login_of(hop.url, target), status)
            hop.may_be_private = exchange.private
            exchange = await self._with_retries(hop)
        exchange.redirects = tuple(passed)
        exchange.moved = bool(statuses) and statuses <= _PERMANENT
        return exchange

    def closed_hosts(self) -> Iterator[tuple[str, str]]:
        """Each host that was given up or whose robots.txt was unreachable, and why."""
        yield from ((site, throttle.given_up) for site, throttle in self._throttles.items() if throttle.given_up)
        for origin_url, rules in self._robots.items():
            if isinstance(rules, str):
                yield origin_of(f"{origin_url}/").site, rules

    def throttle(self, origin: UrlOrigin) -> "Throttle":
        if origin.site not in self._throttles:
            settings = self._plan.settings
            self._throttles[origin.site] = Throttle(
                settings.delay, settings.concurrency, self._plan.limits.wait_seconds
            )
        return self._throttles[origin.site]

    def _record_unless_step(self, hop: Hop, exchange: LiveExchange) -> None:
        if hop.purpose != "step":
            self.record(exchange, None)

    async def _with_retries(self, hop: Hop) -> LiveExchange:
        origin = origin_of(hop.url)
        throttle = self.throttle(origin)
        exchange = await self._try_once(hop, origin, throttle)
        # The server may have acted on it, and a sign-in that is repeated can lock an account.
        is_steps_post = hop.purpose == "step" and hop.method == "POST"
        for number in range(0 if is_steps_post else self._plan.settings.retries):
            if throttle.given_up or not (exchange.transient or exchange.status in _RETRIED):
                break
            self._record_unless_step(hop, exchange)
            backoff = min(_FIRST_BACKOFF * 2**number, _LONGEST_BACKOFF, self._plan.limits.wait_seconds)
            await asyncio.sleep(backoff * random.uniform(1, 1.25))
            exchange = await self._try_once(hop, origin, throttle)
        if exchange.status is not None:
            throttle.unanswered_pages = 0
        elif exchange.transient:
            throttle.note_no_response(exchange.failure)
        return exchange

    async def _try_once(self, hop: Hop, origin: UrlOrigin, throttle: "Throttle") -> LiveExchange:
        if throttle.given_up:
            return self._given_up(hop, throttle)
        try:
            private = await self.client.guard.is_private(origin.host)
        except OSError as error:
            return self.client.not_sent(hop.url, f"cannot look up {origin.host}: {error.strerror}", transient=True)
        if private and not hop.may_be_private:
            return self.client.not_sent(hop.url, "refused: a public site led to this private address")
        if hop.purpose != "robots" and (objection := await self._robots_objection(hop.url, origin, private)):
            return self.client.not_sent(hop.url, objection)
        async with throttle.slots:
            started = await throttle.turn()
            if throttle.given_up:
                return self._given_up(hop, throttle)
            exchange = await self.client.send(hop)
        exchange.private = private
        if exchange.status is not None:
            throttle.note_status(exchange.status, started)
        if exchange.status in REDIRECTS and exchange.location:
            # The headers say all. Servers often get the length or the encoding of such a body wrong.
            exchange.failure, exchange.transient = None, False
        if exchange.status in _RETRIED or exchange.status in REDIRECTS:
            pause = _retry_after_seconds(exchange)
            if throttle.obey_retry_after(pause) and pause > _LONGEST_SILENT_PAUSE:
                self._note(f"waiting {pause:,.0f} s, as {origin.site} asks with status {exchange.status}")
        return exchange

    def _given_up(self, hop: Hop, throttle: "Throttle") -> LiveExchange:
        return self.client.not_sent(hop.url, f"the host was given up: {throttle.given_up}")

    async def _robots_objection(self, url: str, origin: UrlOrigin, private: bool) -> str | None:
        """Why the URL may not be asked for, if so."""
        async with self._robots_locks.setdefault(origin.url, asyncio.Lock()):
            if time.monotonic() > self._robots_expire.get(origin.url, -math.inf):
                await self._renew_robots(origin, private)
        rules = self._robots[origin.url]
        if isinstance(rules, str):
            return rules
        sent = self._plan.secrets.reveal_in_url(split_login_tag(url)[0], origin.url)
        return None if rules.allows(sent) else FORBIDDEN

    async def _renew_robots(self, origin: UrlOrigin, private: bool) -> None:
        """Fetch the host's robots.txt. If it has become unreachable, its earlier rules stand."""
        url = f"{origin.url}/robots.txt"
        exchange = await self.download(Hop(url, purpose="robots", may_be_private=private))
        rules = self._read_robots(exchange) or self._robots.get(origin.url)
        if isinstance(rules, Robots):
            self.throttle(origin).obey_crawl_delay(rules.crawl_delay)
        elif exchange.status is None:
            rules = f"the site cannot be reached ({exchange.failure}, on asking for robots.txt)"
        else:
            why = exchange.failure or f"status {exchange.status}"
            rules = f"the site's robots.txt failed ({why}), and no page is asked for without it"
        self._robots[origin.url] = rules
        self._robots_expire[origin.url] = time.monotonic() + robots.LIFETIME_SECONDS
        self.record(exchange, PageNote(Role.ROBOTS, url, url, exchange.redirects))

    def _read_robots(self, exchange: LiveExchange) -> Robots | None:
        """The rules, or None if robots.txt is unreachable. If it is absent or lost in redirects, all is allowed."""
        status = exchange.status
        if status is None or status >= 500 or status == 429 or (status < 300 and exchange.failure):
            return None
        body = exchange.read_body(robots.MOST_BYTES) if status < 300 else b""
        return Robots(body, self._plan.robots_token)


def _redirect_in(exchange: LiveExchange, hop: Hop) -> tuple[int, str] | None:
    """The status and target of a redirect. As for search engines, a refresh with no wait is a permanent one."""
    if exchange.status in REDIRECTS and exchange.location:
        return exchange.status, exchange.location
    if exchange.status != 200 or exchange.failure or hop.purpose not in ("page", "step"):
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
    """The request after a redirect. As in a browser, headers stay on their origin, and validators at their URL."""
    headers = {}
    if origin_of(target) == origin_of(hop.url):
        headers = {name: value for name, value in hop.headers.items() if not _STAYS_BEHIND.match(name)}
    if status in _SAME_METHOD:
        headers |= {name: value for name, value in hop.headers.items() if name.lower() == "content-type"}
        return replace(hop, url=target, headers=headers)
    return replace(hop, url=target, method="GET", body=None, headers=headers)


class Throttle:
    """The delay between requests to one host. It grows when the host asks for that, and may end in giving up."""

    def __init__(self, delay: float, concurrency: int, longest_wait: float) -> None:
        self.given_up: str | None = None
        """Why the host is asked for nothing more in this run."""
        self.slots = asyncio.Semaphore(concurrency)
        self._delay = delay
        self._longest_wait = longest_wait
        self._queue = asyncio.Lock()
        self._slowdown = 0.0
        self._last_start = self._paused_until = self._slowed_at = -math.inf
        self._paused_for = 0.0
        self._refusals = 0
        self.unanswered_pages = 0
        """How many pages in a row got no response at all."""

    @property
    def delay(self) -> float:
        return max(self._delay, self._slowdown)

    async def turn(self) -> float:
        """Wait until the next request may start, and give that moment."""
        async with self._queue:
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

    def obey_retry_after(self, seconds: float) -> bool:
        """Pause every request to the host, and say whether a pause began. Pauses in a row count as one."""
        now = time.monotonic()
        is_new = now >= self._paused_until
        self._paused_for += seconds if is_new else 0
        if (total := max(seconds, self._paused_for)) > self._longest_wait:
            self._too_long("it asks for a pause (Retry-After)", total)
            return False
        self._paused_until = max(self._paused_until, now + seconds)
        return is_new

    def note_status(self, status: int, started: float) -> None:
        """Slow down after a 429, and speed up again after any other status. `started` is what `turn` gave."""
        if status not in _RETRIED:
            self._paused_for = 0.0
        if started < self._slowed_at:
            return  # It was already on its way, and says nothing of the new delay.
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

    def note_no_response(self, why: str | None) -> None:
        self.unanswered_pages += 1
        if self.unanswered_pages >= _MOST_UNANSWERED_PAGES:
            self.given_up = f"{_MOST_UNANSWERED_PAGES} pages in a row got no response ({why})"

    def _next_start(self) -> float:
        return max(self._last_start + self.delay, self._paused_until)

    def _too_long(self, request: str, seconds: float) -> None:
        self.given_up = f"{request} of {seconds:,.0f} s, which is over limits.wait_seconds"


def _retry_after_seconds(exchange: LiveExchange) -> float:
    """The pause that Retry-After asks for, or 0. A date is by the server's clock, which may be hours from ours."""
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
