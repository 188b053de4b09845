"""The browser behind `render`, which gives a page as it is after its scripts have run.

It has no network of its own. Each request that it makes is answered through the downloader, so robots.txt, the delay,
the address rules and the handling of secrets hold for it too.
"""

import asyncio
import json
import os
import re
import shutil
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import NamedTuple

import msgspec
from msgspec.structs import replace
from multidict import CIMultiDict
from playwright.async_api import Browser, BrowserContext, Playwright, Route, async_playwright
from playwright.async_api import Error as BrowserError
from playwright.async_api import Page as Tab
from playwright.async_api import TimeoutError as BrowserTimeoutError

from scrapeledger.errors import Error
from scrapeledger.fetch.client import Hop, LiveExchange
from scrapeledger.fetch.cookies import Cookie, CookieJar, CookieKey, names_in
from scrapeledger.fetch.downloader import FORBIDDEN, Downloader
from scrapeledger.fetch.plan import CrawlPlan
from scrapeledger.fetch.urls import UrlOrigin, normalise, origin_of, with_login_of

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
_NOT_CACHED = re.compile(r"no-store|no-cache|\bmax-age=0\b", re.IGNORECASE)
_MODULE = re.compile(
    rb"""(?:^|[;}])\s*(?:import\s*[{*"']|import \w+[ ,]|export\s*[{*]|export \w+ )|import\.meta\b""", re.M
)
_OUR_HEADERS = ("host", "cookie", "user-agent", "accept-encoding", "content-length", "connection")
_WIRE_HEADERS = ("content-encoding", "content-length", "transfer-encoding", "set-cookie", "link")
_MOST_TABS = 4
_MOST_REQUESTS = 500
_MOST_CACHED_BYTES = 64_000_000
_LOOK_AGAIN_MS = 500

# A copy of the document as it is shown, or null if it has no open shadow root. A host holds its shadow root's content,
# and a slot what is assigned to it. The copy's own document runs no scripts and loads nothing.
_FLATTENED = """(() => {
  if (!Array.prototype.some.call(document.querySelectorAll("*"), element => element.shadowRoot)) return null;
  const inert = document.implementation.createHTMLDocument();
  const isData = element => !element.assignedSlot && element.matches("script, meta, link, template");
  const shownIn = node => {
    if (node.shadowRoot) return [...node.shadowRoot.childNodes, ...[...node.children].filter(isData)];
    const assigned = node instanceof HTMLSlotElement ? node.assignedNodes() : [];
    return assigned.length ? assigned : node.childNodes;
  };
  const copyOf = node => {
    const copy = inert.importNode(node, node instanceof HTMLTemplateElement);
    for (const child of shownIn(node)) copy.appendChild(copyOf(child));
    return copy;
  };
  return copyOf(document.documentElement);
})()"""
_FLATTENED_HTML = f"""() => {{
  const root = {_FLATTENED};
  return root && (document.doctype ? new XMLSerializer().serializeToString(document.doctype) : "") + root.outerHTML;
}}"""
_FLATTENED_HAS = f"selector => Boolean(({_FLATTENED} ?? document).querySelector(selector))"


class _Resource(NamedTuple):
    """A response as the browser is given it."""

    status: int
    headers: dict[str, str]
    body: bytes

    @classmethod
    def of(cls, exchange: LiveExchange) -> "_Resource":
        page = exchange.page()
        headers = {name: value for name, value in page.headers.items() if name not in _WIRE_HEADERS}
        return cls(page.status, headers | exchange.issued, page.body)

    @property
    def may_be_shared(self) -> bool:
        """Whether a browser would use it again for another page without asking."""
        varies_by = set(re.findall(r"[^,\s]+", self.headers.get("vary", "").lower())) - {"accept-encoding", "origin"}
        return self.status == 200 and not varies_by and not _NOT_CACHED.search(self.headers.get("cache-control", ""))

    def forwarding_to(self, url: str) -> "_Resource":
        """A JavaScript module that re-exports the one at `url`, whose own imports then start from there."""
        name = json.dumps(url)
        body = f"import * as module from {name}; export * from {name}; export default module.default;"
        return self._replace(body=body.encode())


class Renderer:
    """The browser of one crawl, with the scripts and styles that its pages share."""

    def __init__(self, plan: CrawlPlan, downloader: Downloader, browser: Browser) -> None:
        self.plan = plan
        self.downloader = downloader
        self.cache: dict[tuple[str, bool], _Resource] = {}
        """Scripts and styles, by URL and whether the page that asked was at a private address."""
        self.wait_for = plan.settings.render.wait_for if plan.settings.render else None
        self._browser = browser
        self._tabs = asyncio.Semaphore(_MOST_TABS)

    async def render(self, exchange: LiveExchange) -> None:
        """Give an HTML exchange its rendered document, or a failure."""
        if exchange.failure or exchange.status != 200 or "html" not in exchange.header(b"content-type").lower():
            return
        async with self._tabs:
            try:
                await self._render(exchange)
            except TimeoutError:
                waited = f"{self.wait_for!r} did not appear" if self.wait_for else "the page did not settle"
                exchange.failure = f"in the browser, {waited} in {self.plan.settings.timeout:g} s (fetch.timeout)"
            except BrowserError as error:
                exchange.failure = f"the browser failed: {error.message.splitlines()[0][:200]}"

    def remember(self, key: tuple[str, bool], resource: _Resource) -> None:
        """Keep a script or style for the rest of the run, while there is room."""
        if sum(len(kept.body) for kept in self.cache.values()) + len(resource.body) <= _MOST_CACHED_BYTES:
            self.cache[key] = resource

    async def _render(self, exchange: LiveExchange) -> None:
        context = await self._browser.new_context(
            user_agent=self.plan.user_agent, service_workers="block", accept_downloads=False
        )
        origin = origin_of(exchange.url)
        configured = self.plan.secrets.reveal(CIMultiDict(self.plan.headers).get("Cookie", ""), origin.url)
        cookies = _SharedCookies(self.downloader.client.cookies, context, origin, names_in(configured))
        rendering = _Rendering(self, exchange, cookies)
        try:
            context.set_default_timeout(0)
            await context.route("**/*", rendering.serve)
            await context.route_web_socket("**/*", lambda socket: socket.close())
            document = await rendering.run(await context.new_page())
        finally:
            rendering.cancel()
            await context.close()
        if rendering.problem:
            exchange.failure = f"in the browser, {rendering.problem}"
        elif len(document) > self.plan.limits.body_bytes:
            exchange.failure = "the rendered document is larger than limits.body_mb"
        else:
            encoding = exchange.page().query_encoding
            if encoding != "utf-8":
                exchange.rendered_type += f"; queries={encoding}"
            exchange.rendered = self.plan.secrets.echoes(exchange.url).hide(document)


@asynccontextmanager
async def open_renderer(plan: CrawlPlan, downloader: Downloader) -> AsyncIterator[Renderer]:
    """A renderer whose browser runs for the block."""
    async with async_playwright() as playwright:
        browser = await _launch(playwright, find_chromium(), sandbox=os.geteuid() != 0)
        try:
            yield Renderer(plan, downloader, browser)
        finally:
            await browser.close()


def find_chromium() -> str:
    """The path of the browser. Raises Error if there is none."""
    named = os.environ.get("SCRAPE_CLI_CHROMIUM")
    for name in [named] if named else ["chromium", "chromium-browser", "google-chrome", "google-chrome-stable"]:
        if path := shutil.which(name):
            return path
    where = f"SCRAPE_CLI_CHROMIUM names {named}, which is not a program" if named else "it is not on PATH"
    raise Error(f"`render` needs Chromium, and {where}. Install it (apt install chromium), or set SCRAPE_CLI_CHROMIUM.")


async def _launch(playwright: Playwright, path: str, *, sandbox: bool) -> Browser:
    """Start Chromium, if need be without its sandbox, which does not start for root or in most containers."""
    try:
        return await playwright.chromium.launch(
            executable_path=path, args=_FLAGS, chromium_sandbox=sandbox, handle_sigint=False, handle_sigterm=False
        )
    except BrowserError as error:
        if sandbox:
            return await _launch(playwright, path, sandbox=False)
        raise Error(f"{path} did not start: {error.message.splitlines()[0]}") from None


class _SharedCookies:
    """Keeps the crawl's cookies and one tab's alike.

    The user's own `Cookie` header is kept from scripts, which may be anyone's. So are the cookies that it overrides.
    """

    def __init__(self, jar: CookieJar, context: BrowserContext, origin: UrlOrigin, overridden: set[str]) -> None:
        self._jar = jar
        self._context = context
        self._origin = origin
        self._overridden = overridden
        # Each side is compared with its own last state, since the browser rounds some cookies and refuses others.
        self._last_in_jar: dict[CookieKey, Cookie] = {}
        self._last_in_tab: dict[CookieKey, Cookie] = {}
        self._turn = asyncio.Lock()

    async def share(self) -> None:
        """Give each side what the other has set or deleted since the last time."""
        async with self._turn:
            in_tab = await self._in_tab()
            for_tab = {cookie.key: cookie for cookie in _changes(self._last_in_jar, self._in_jar())}
            for cookie in _changes(self._last_in_tab, in_tab):
                if cookie.key not in for_tab:
                    self._jar.keep(self._origin, cookie)
            self._last_in_jar, self._last_in_tab = self._in_jar(), in_tab
            if not for_tab:
                return
            await asyncio.gather(*map(self._give, for_tab.values()))
            taken = await self._in_tab()
            for key in for_tab:
                in_tab.pop(key, None)
                if key in taken:
                    in_tab[key] = taken[key]

    def _in_jar(self) -> dict[CookieKey, Cookie]:
        return {each.key: each for each in self._jar.for_browser(self._origin) if each.name not in self._overridden}

    async def _in_tab(self) -> dict[CookieKey, Cookie]:
        cookies = msgspec.convert(await self._context.cookies(), list[Cookie])
        return {cookie.key: cookie for cookie in cookies}

    async def _give(self, cookie: Cookie) -> None:
        with suppress(BrowserError):  # It refuses those that it would refuse from the site.
            await self._context.add_cookies([msgspec.to_builtins(cookie)])


def _changes(before: dict[CookieKey, Cookie], after: dict[CookieKey, Cookie]) -> list[Cookie]:
    """The cookies that, when set, turn the one state into the other."""
    deleted = [replace(cookie, expires=1) for key, cookie in before.items() if key not in after]
    return deleted + [cookie for key, cookie in after.items() if before.get(key) != cookie]


async def _wait_for(tab: Tab, selector: str) -> None:
    """Wait until the selector matches. Unlike a rule, Playwright alone misses what a shadow root shows in a slot."""
    while True:
        with suppress(BrowserTimeoutError):
            await tab.wait_for_selector(f"css={selector}", state="attached", timeout=_LOOK_AGAIN_MS)
            return
        with suppress(BrowserError):  # The page may be on its way to another.
            if await tab.evaluate(_FLATTENED_HAS, selector):
                return


class _Rendering:
    """The rendering of one page, in a tab of its own."""

    def __init__(self, renderer: Renderer, exchange: LiveExchange, cookies: _SharedCookies) -> None:
        self.problem: str | None = None
        """Why the document may lack something, which must not be taken for a change."""
        self._renderer = renderer
        self._plan = renderer.plan
        self._exchange = exchange
        self._cookies = cookies
        self._requests = 0
        self._lost: str | None = None
        """A needed request that failed. It is a problem only where no `wait_for` shows that the content came."""
        self._deadline = asyncio.timeout(None)
        self._downloads: set[asyncio.Task[LiveExchange]] = set()

    async def run(self, tab: Tab) -> bytes:
        """The document, once it is ready. Raises TimeoutError."""
        async with self._deadline:
            self._allow(self._plan.settings.timeout)
            await self._cookies.share()
            await tab.goto(self._exchange.url, wait_until="domcontentloaded")
            if self._renderer.wait_for:
                await _wait_for(tab, self._renderer.wait_for)
            else:
                await tab.wait_for_load_state("networkidle")
                self.problem = self.problem or self._lost
            if not normalise(tab.url):
                self.problem = "it went on to a page that could not be loaded"
            document: str = await tab.evaluate(_FLATTENED_HTML) or await tab.content()
            await self._cookies.share()
            return document.encode(errors="replace")

    def cancel(self) -> None:
        self._requests = _MOST_REQUESTS
        for download in self._downloads:
            download.cancel()

    async def serve(self, route: Route) -> None:
        """Answer one of the tab's requests. The first is for the page itself, which has been fetched."""
        self._requests += 1
        with suppress(BrowserError, asyncio.CancelledError):  # The tab may close at any moment.
            resource = _Resource.of(self._exchange) if self._requests == 1 else await self._resource(route)
            if resource is None:
                await route.abort()
            else:
                await route.fulfill(status=resource.status, headers=resource.headers, body=resource.body)

    async def _resource(self, route: Route) -> _Resource | None:
        """The response to a script's request, after its redirects: the browser would follow those without us."""
        request = route.request
        url = normalise(request.url)
        if not url or request.resource_type not in _LOADED or self._plan.scope.denies(url):
            return None
        if self._requests > _MOST_REQUESTS:
            self.problem = f"it made over {_MOST_REQUESTS} requests"
            return None
        url = with_login_of(self._exchange.url, url)
        key = (url, self._exchange.private)
        if resource := self._renderer.cache.get(key):
            return resource
        headers = {name: value for name, value in request.headers.items() if name not in _OUR_HEADERS}
        body = request.post_data_buffer.decode(errors="replace") if request.post_data_buffer else None
        hop = Hop(url, request.method, body, headers, "script", self._exchange.private)
        await self._cookies.share()
        resource = await self._fetch(hop, request.resource_type)
        await self._cookies.share()
        if resource and resource.may_be_shared and request.resource_type in _CACHED:
            self._renderer.remember(key, resource)
        return resource

    async def _fetch(self, hop: Hop, kind: str) -> _Resource | None:
        downloader = self._renderer.downloader
        self._allow(downloader.throttle(origin_of(hop.url)).delay * _MOST_TABS)
        download = asyncio.create_task(downloader.download(hop))
        self._downloads.add(download)
        download.add_done_callback(self._downloads.discard)
        exchange = await download
        if exchange.status == 401 and self._plan.scope.owns(exchange.url):
            self._exchange.script_was_refused = True
        if (exchange.failure or (exchange.status or 0) >= 400) and self._is_needed(hop.url, kind, exchange):
            why = exchange.failure or f"status {exchange.status}"
            advice = "If the page is whole without it, add it to fetch.deny, or set render.wait_for"
            self._lost = self._plan.secrets.hide(f"{hop.url} failed: {why}. {advice}")
        if exchange.failure:
            return None
        resource = _Resource.of(exchange)
        is_moved_module = kind == "script" and exchange.url != hop.url and _MODULE.search(resource.body)
        return resource.forwarding_to(exchange.url) if is_moved_module else resource

    def _is_needed(self, url: str, kind: str, exchange: LiveExchange) -> bool:
        """Whether the page may lack content without it. Data may come from any host, but so do trackers."""
        site, home = origin_of(url).site, origin_of(self._exchange.url).site
        is_own = self._plan.scope.owns(url) or f".{site}".endswith(f".{home}")
        if kind in _DATA:
            return is_own or not (exchange.failure == FORBIDDEN or _TRACKER.search(url.partition("?")[0]))
        return is_own and kind != "stylesheet" and exchange.failure != FORBIDDEN

    def _allow(self, seconds: float) -> None:
        """Move the deadline back. Time spent waiting for a host's delay is not the page's fault."""
        with suppress(RuntimeError):  # The deadline has passed.
            self._deadline.reschedule((self._deadline.when() or asyncio.get_running_loop().time()) + seconds)
