"""`render`: a page after its scripts have run.

The browser has no network of its own. Each request that it makes is answered through the visitor, so robots.txt, the
pace, the address rules and the care of secrets hold for it too.
"""

import asyncio
import os
import re
import shutil
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import NamedTuple

from playwright.async_api import Browser, Playwright, Route, async_playwright
from playwright.async_api import Error as BrowserError
from playwright.async_api import Page as Tab

from scrapeledger.errors import Error
from scrapeledger.fetch.client import Answer, Hop
from scrapeledger.fetch.plan import CrawlPlan
from scrapeledger.fetch.urls import normalise, origin_of, with_login_of
from scrapeledger.fetch.visitor import FORBIDDEN, Trip, Visitor

_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND",
    "--force-webrtc-ip-handling-policy=disable_non_proxied_udp",
]
_LOADED = ("document", "script", "stylesheet", "xhr", "fetch")
_DATA = ("xhr", "fetch")
_TRACKER = re.compile(
    r"analytics|telemetry|doubleclick|\b(ads?|beacon|collect|metrics|pixel|sentry|track(er|ing)?)\b", re.IGNORECASE
)
_CACHED = ("script", "stylesheet")
_OUR_HEADERS = ("host", "cookie", "user-agent", "accept-encoding", "content-length", "connection")
_WIRE_HEADERS = ("content-encoding", "content-length", "transfer-encoding", "set-cookie", "link")
_MOST_TABS = 4
_MOST_REQUESTS = 500
_MOST_CACHED_BYTES = 64_000_000


class Resource(NamedTuple):
    status: int
    headers: dict[str, str]
    body: bytes

    @classmethod
    def of(cls, answer: Answer) -> "Resource":
        page = answer.page()
        headers = {name: value for name, value in page.headers.items() if name not in _WIRE_HEADERS}
        return cls(page.status, headers | answer.issued, page.body)


class Renderer:
    def __init__(self, plan: CrawlPlan, visitor: Visitor, browser: Browser) -> None:
        self.plan = plan
        self.visitor = visitor
        self.cache: dict[tuple[str, bool], Resource] = {}
        self._browser = browser
        self._tabs = asyncio.Semaphore(_MOST_TABS)

    async def render(self, answer: Answer) -> None:
        """Give an HTML answer its rendered document, or a failure."""
        if answer.failure or answer.status != 200 or "html" not in answer.header(b"content-type").lower():
            return
        async with self._tabs:
            try:
                await self._render(answer)
            except TimeoutError:
                wait_for = self.plan.settings.render and self.plan.settings.render.wait_for
                waited = f"{wait_for!r} did not appear" if wait_for else "the page did not settle"
                answer.failure = f"in the browser, {waited} in {self.plan.settings.timeout:g} s (fetch.timeout)"
            except BrowserError as error:
                answer.failure = f"the browser failed: {error.message.splitlines()[0][:200]}"

    def remember(self, key: tuple[str, bool], resource: Resource) -> None:
        if sum(len(kept.body) for kept in self.cache.values()) + len(resource.body) <= _MOST_CACHED_BYTES:
            self.cache[key] = resource

    async def _render(self, answer: Answer) -> None:
        context = await self._browser.new_context(
            user_agent=self.plan.user_agent, service_workers="block", accept_downloads=False
        )
        load = _Load(self, answer)
        try:
            context.set_default_timeout(0)
            await context.route("**/*", load.serve)
            await context.route_web_socket("**/*", lambda socket: socket.close())
            document = await load.run(await context.new_page())
        finally:
            load.cancel()
            await context.close()
        if load.problem:
            answer.failure = f"in the browser, {load.problem}"
        elif len(document) > self.plan.limits.body_bytes:
            answer.failure = "the rendered document is larger than limits.body_mb"
        else:
            answer.rendered = self.plan.secrets.echoes(answer.url).hide(document)


class _Load:
    """One page in one tab."""

    def __init__(self, renderer: Renderer, answer: Answer) -> None:
        self.problem: str | None = None
        """Why the document may lack something, which must not be taken for a change."""
        self._renderer = renderer
        self._plan = renderer.plan
        self._answer = answer
        self._requests = 0
        self._lost: str | None = None
        self._deadline = asyncio.timeout(None)
        self._visits: set[asyncio.Task[Answer]] = set()

    async def run(self, tab: Tab) -> bytes:
        async with self._deadline:
            self._allow(self._plan.settings.timeout)
            await tab.goto(self._answer.url, wait_until="domcontentloaded")
            if wait_for := self._plan.settings.render and self._plan.settings.render.wait_for:
                await tab.wait_for_selector(f"css={wait_for}", state="attached")
            else:
                await tab.wait_for_load_state("networkidle")
                self.problem = self.problem or self._lost
            if not normalise(tab.url):
                self.problem = "it went on to a page that could not be loaded"
            return (await tab.content()).encode(errors="replace")

    def cancel(self) -> None:
        self._requests = _MOST_REQUESTS
        for visit in self._visits:
            visit.cancel()

    async def serve(self, route: Route) -> None:
        self._requests += 1
        with suppress(BrowserError, asyncio.CancelledError):  # The tab may close at any moment.
            resource = Resource.of(self._answer) if self._requests == 1 else await self._resource(route)
            if resource is None:
                await route.abort()
            else:
                await route.fulfill(status=resource.status, headers=resource.headers, body=resource.body)

    async def _resource(self, route: Route) -> Resource | None:
        """The browser is never shown a redirect, which it would follow without asking us."""
        request = route.request
        url = normalise(request.url)
        if not url or request.resource_type not in _LOADED or self._plan.scope.denies(url):
            return None
        if self._requests > _MOST_REQUESTS:
            self.problem = f"it made over {_MOST_REQUESTS} requests"
            return None
        url = with_login_of(self._answer.url, url)
        key = (url, self._answer.private)
        if resource := self._renderer.cache.get(key):
            return resource
        headers = {name: value for name, value in request.headers.items() if name not in _OUR_HEADERS}
        body = request.post_data_buffer
        hop = Hop(url, request.method, body.decode(errors="replace") if body else None, headers)
        resource = await self._fetch(hop, request.resource_type)
        if resource and resource.status == 200 and request.resource_type in _CACHED:
            self._renderer.remember(key, resource)
        return resource

    async def _fetch(self, hop: Hop, kind: str) -> Resource | None:
        visitor = self._renderer.visitor
        self._allow(visitor.pace(origin_of(hop.url)).delay * _MOST_TABS)
        visit = asyncio.create_task(visitor.visit(hop, Trip(self._answer.private)))
        self._visits.add(visit)
        answer = await visit
        if (answer.failure or (answer.status or 0) >= 400) and self._is_needed(hop.url, kind, answer):
            why = answer.failure or f"status {answer.status}"
            advice = "If the page is whole without it, add it to fetch.deny, or set render.wait_for"
            self._lost = self._plan.secrets.hide(f"{hop.url} failed: {why}. {advice}")
        resource = None if answer.failure else Resource.of(answer)
        answer.body.close()
        return resource

    def _is_needed(self, url: str, kind: str, answer: Answer) -> bool:
        """Whether the page may lack content without it. Data may come from any host, but so do trackers."""
        site, home = origin_of(url).site, origin_of(self._answer.url).site
        is_own = self._plan.scope.owns(url) or f".{site}".endswith(f".{home}")
        if kind in _DATA:
            return is_own or not (answer.failure == FORBIDDEN or _TRACKER.search(url.partition("?")[0]))
        return is_own and kind != "stylesheet" and answer.failure != FORBIDDEN

    def _allow(self, seconds: float) -> None:
        """Time spent waiting for a host's pace is not the page's fault."""
        with suppress(RuntimeError):  # The deadline has passed.
            self._deadline.reschedule((self._deadline.when() or asyncio.get_running_loop().time()) + seconds)


def find_chromium() -> str:
    named = os.environ.get("SCRAPE_CLI_CHROMIUM")
    for name in [named] if named else ["chromium", "chromium-browser", "google-chrome", "google-chrome-stable"]:
        if path := shutil.which(name):
            return path
    where = f"SCRAPE_CLI_CHROMIUM names {named}, which is not a program" if named else "it is not on PATH"
    raise Error(f"`render` needs Chromium, and {where}. Install it (apt install chromium), or set SCRAPE_CLI_CHROMIUM.")


async def _launch(playwright: Playwright, path: str, *, sandbox: bool) -> Browser:
    """Chromium's sandbox does not start for root, nor in most containers."""
    try:
        return await playwright.chromium.launch(
            executable_path=path, args=_FLAGS, chromium_sandbox=sandbox, handle_sigint=False, handle_sigterm=False
        )
    except BrowserError as error:
        if sandbox:
            return await _launch(playwright, path, sandbox=False)
        raise Error(f"{path} did not start: {error.message.splitlines()[0]}") from None


@asynccontextmanager
async def open_renderer(plan: CrawlPlan, visitor: Visitor) -> AsyncIterator[Renderer]:
    async with async_playwright() as playwright:
        browser = await _launch(playwright, find_chromium(), sandbox=os.geteuid() != 0)
        try:
            yield Renderer(plan, visitor, browser)
        finally:
            await browser.close()
