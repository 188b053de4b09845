"""How fast one host is asked, and when it is given up."""

import asyncio
import math
import time
from datetime import UTC
from email.utils import parsedate_to_datetime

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
