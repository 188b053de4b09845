"""One page: its redirects and retries, with the address rules, robots.txt and the host's pace at every hop."""

import asyncio
import math
import random
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime

from scrapeledger.fetch import robots
from scrapeledger.fetch.addresses import AddressGuard
from scrapeledger.fetch.client import Answer, Client, Hop, SizeLimit, open_session
from scrapeledger.fetch.plan import CrawlPlan
from scrapeledger.fetch.robots import Robots
from scrapeledger.fetch.urls import Origin, origin_of, resolve, split_login_tag, with_login_of
from scrapeledger.workspace import times

MOST_REFUSALS = 10
MOST_SILENT_PAGES = 10
_FIRST_SLOWDOWN = 0.25
_LONGEST_SLOWDOWN = 20.0
_RECOVERY = 0.9


class Pace:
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
        if seconds > max(self._delay, self._longest_wait):
            self._too_long("its robots.txt asks for a Crawl-delay", seconds)
        else:
            self._delay = max(self._delay, seconds)

    def obey_retry_after(self, header: str) -> None:
        seconds = retry_after_seconds(header)
        if seconds > self._longest_wait:
            self._too_long("it asks for a pause (Retry-After)", seconds)
        else:
            self._paused_until = max(self._paused_until, time.monotonic() + seconds)

    def note_status(self, status: int, started: float) -> None:
        if started < self._slowed_at:
            return  # It was already on its way, and says nothing of the new pace.
        if status != 429:
            self._refusals = 0
            self._slowdown *= _RECOVERY if self._slowdown > 0.001 else 0
            return
        self._slowed_at = time.monotonic()
        self._slowdown = min(max(2 * self.delay, _FIRST_SLOWDOWN), _LONGEST_SLOWDOWN, self._longest_wait)
        self._refusals += 1
        if self._refusals >= MOST_REFUSALS:
            self.given_up = f"it answered 429 (too many requests) {MOST_REFUSALS} times in a row. Raise fetch.delay"

    def note_page(self, silence: str | None) -> None:
        """`silence` is why a page's last try got no response at all."""
        self._silent_pages = self._silent_pages + 1 if silence else 0
        if self._silent_pages >= MOST_SILENT_PAGES:
            self.given_up = f"{MOST_SILENT_PAGES} pages in a row got no response ({silence})"

    def _next_start(self) -> float:
        return max(self._last_start + self.delay, self._paused_until)

    def _too_long(self, request: str, seconds: float) -> None:
        self.given_up = f"{request} of {seconds:,.0f} s, which is over limits.wait_seconds"


def retry_after_seconds(header: str) -> float:
    """0 for a value that cannot be read."""
    try:
        if header.strip().replace(".", "", 1).isdecimal():
            return float(header)
        moment = parsedate_to_datetime(header)
        return (moment.replace(tzinfo=moment.tzinfo or UTC) - times.now()).total_seconds()
    except (ValueError, OverflowError):
        return 0.0


REDIRECTS = frozenset({301, 302, 303, 307, 308})
RETRIED = frozenset({408, 425, 429, 500, 502, 503, 504, 520, 521, 522, 523, 524})
FORBIDDEN = "robots.txt forbids it"
_FIRST_BACKOFF = 0.5
_LONGEST_BACKOFF = 60.0

Record = Callable[[Answer, bool], None]
"""Takes each answer that is not a page's last, and whether it is the last for a robots.txt."""


@dataclass(slots=True)
class Trip:
    """What holds for all the hops of one page."""

    may_be_private: bool
    for_sitemap: bool = False
    for_robots: bool = False


class Visitor:
    def __init__(self, plan: CrawlPlan, client: Client, guard: AddressGuard, record: Record) -> None:
        self._plan = plan
        self._client = client
        self._guard = guard
        self._record = record
        self._body_limit = SizeLimit("limits.body_mb", plan.limits.body_mb)
        self._sitemap_limit = SizeLimit("limits.sitemap_mb", plan.limits.sitemap_mb)
        self._paces: dict[str, Pace] = {}
        self._robots: dict[str, tuple[float, Robots | str]] = {}
        self._robots_locks: dict[str, asyncio.Lock] = {}

    async def visit(self, hop: Hop, trip: Trip) -> Answer:
        """The page's last answer. The caller closes its body."""
        passed: list[str] = []
        limit = robots.MOST_REDIRECTS if trip.for_robots else self._plan.limits.redirects
        while (answer := await self._with_retries(hop, trip)).status in REDIRECTS and answer.location:
            target = resolve(hop.url, answer.location)
            if target is None:
                answer.failure = "it redirects to something that is not an http or https URL"
            elif not trip.for_robots and self._plan.scope.denies(target):
                answer.failure = f"it redirects to {target}, which fetch.deny leaves out"
            elif passed.count(hop.url) > 1:  # Coming back once or twice is how sites check for cookies.
                answer.failure = "its redirects go round in a loop"
            elif len(passed) >= limit:
                answer.failure = f"it redirects more than {limit} times (limits.redirects)"
            if target is None or answer.failure:
                break
            self._pass_on(answer)
            passed.append(hop.url)
            hop = _redirected(hop, with_login_of(hop.url, target), answer.status)
            trip.may_be_private = answer.private
        answer.redirects = tuple(passed)
        return answer

    def known_robots(self, url: str) -> Robots | None:
        _, rules = self._robots.get(origin_of(url).url, (0, None))
        return rules if isinstance(rules, Robots) else None

    def closed_hosts(self) -> Iterator[tuple[str, str]]:
        """Each host that was given up or whose robots.txt was unreachable, and why."""
        yield from ((site, pace.given_up) for site, pace in self._paces.items() if pace.given_up)
        for origin_url, (_, rules) in self._robots.items():
            if isinstance(rules, str):
                yield origin_of(f"{origin_url}/").site, rules

    def pace(self, origin: Origin) -> Pace:
        if origin.site not in self._paces:
            settings = self._plan.settings
            self._paces[origin.site] = Pace(settings.delay, settings.concurrency, self._plan.limits.wait_seconds)
        return self._paces[origin.site]

    async def _with_retries(self, hop: Hop, trip: Trip) -> Answer:
        origin = origin_of(hop.url)
        pace = self.pace(origin)
        answer = await self._try_once(hop, trip, origin, pace)
        for number in range(self._plan.settings.retries):
            if pace.given_up or not (answer.transient or answer.status in RETRIED):
                break
            self._pass_on(answer)
            backoff = min(_FIRST_BACKOFF * 2**number, _LONGEST_BACKOFF, self._plan.limits.wait_seconds)
            await asyncio.sleep(backoff * random.uniform(1, 1.25))
            answer = await self._try_once(hop, trip, origin, pace)
        if answer.transient or answer.status is not None:
            pace.note_page(answer.failure if answer.status is None else None)
        return answer

    async def _try_once(self, hop: Hop, trip: Trip, origin: Origin, pace: Pace) -> Answer:
        if pace.given_up:
            return self._not_asked(hop, pace)
        try:
            private = await self._guard.is_private(origin.host)
        except OSError as error:
            return self._client.refusal(hop.url, f"cannot look up {origin.host}: {error.strerror}", transient=True)
        if private and not trip.may_be_private:
            return self._client.refusal(hop.url, "refused: a public site led to this private address")
        if not trip.for_robots and (objection := await self._robots_objection(hop.url, origin, private)):
            return self._client.refusal(hop.url, objection)
        async with pace.slots:
            started = await pace.turn()
            if pace.given_up:
                return self._not_asked(hop, pace)
            answer = await self._client.send(hop, self._sitemap_limit if trip.for_sitemap else self._body_limit)
        answer.private = private
        if answer.status is not None:
            pace.note_status(answer.status, started)
        if (answer.status in RETRIED or answer.status in REDIRECTS) and (pause := answer.header(b"retry-after")):
            pace.obey_retry_after(pause)
        return answer

    def _not_asked(self, hop: Hop, pace: Pace) -> Answer:
        return self._client.refusal(hop.url, f"the host was given up: {pace.given_up}")

    async def _robots_objection(self, url: str, origin: Origin, private: bool) -> str | None:
        if self._robots_are_due(origin):
            async with self._robots_locks.setdefault(origin.url, asyncio.Lock()):
                if self._robots_are_due(origin):
                    await self._renew_robots(origin, private)
        _, rules = self._robots[origin.url]
        if isinstance(rules, str):
            return rules
        sent = self._plan.secrets.reveal_in_url(split_login_tag(url)[0], origin.url)
        return None if rules.allows(sent) else FORBIDDEN

    def _robots_are_due(self, origin: Origin) -> bool:
        return origin.url not in self._robots or time.monotonic() > self._robots[origin.url][0]

    async def _renew_robots(self, origin: Origin, private: bool) -> None:
        trip = Trip(private, for_robots=True)
        answer = await self.visit(Hop(f"{origin.url}/robots.txt"), trip)
        rules: Robots | str | None = self._read_robots(answer) or self.known_robots(f"{origin.url}/")
        if isinstance(rules, Robots):
            self.pace(origin).obey_crawl_delay(rules.crawl_delay)
        else:
            rules = (
                f"robots.txt could not be read ({answer.failure or f'status {answer.status}'}), so nothing is allowed"
            )
        self._robots[origin.url] = (time.monotonic() + robots.LIFETIME_SECONDS, rules)
        self._pass_on(answer, is_robots=True)

    def _read_robots(self, answer: Answer) -> Robots | None:
        """None if it is unreachable. One that is absent, or lost in redirects, allows everything."""
        status = answer.status
        if status is None or status >= 500 or status == 429 or (status < 300 and answer.failure):
            return None
        return Robots(answer.body.rewound().read(robots.MOST_BYTES) if status < 300 else b"", self._plan.robots_token)

    def _pass_on(self, answer: Answer, *, is_robots: bool = False) -> None:
        self._record(answer, is_robots)
        answer.body.close()


def _redirected(hop: Hop, target: str, status: int | None) -> Hop:
    """Of the hop's own headers only the body's type goes on: a validator means nothing at another URL."""
    if status not in (307, 308):
        return Hop(target)
    headers = {name: value for name, value in hop.headers.items() if name.lower() == "content-type"}
    return Hop(target, hop.method, hop.body, headers)


@asynccontextmanager
async def open_visitor(plan: CrawlPlan, clock: Callable[[], datetime], record: Record) -> AsyncIterator[Visitor]:
    guard = AddressGuard(proxied=plan.proxy is not None, written_hosts=plan.written_hosts)
    async with open_session(plan, guard) as session:
        yield Visitor(plan, Client(plan, session, clock), guard, record)
