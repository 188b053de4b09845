"""The entry points of fetching: a whole crawl into an archive, single pages into memory, and previews of a crawl."""

import asyncio
import dataclasses
import threading
import time
from collections.abc import Callable, Coroutine, Mapping
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from datetime import datetime
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import msgspec

from scrapeledger.archive.model import Role
from scrapeledger.config.source import FetchSettings, Source
from scrapeledger.errors import Error
from scrapeledger.fetch.crawler import Crawler
from scrapeledger.fetch.discovery import Discovery, ItemProbe
from scrapeledger.fetch.downloader import FORBIDDEN
from scrapeledger.fetch.memory import Memory, Request
from scrapeledger.fetch.plan import CrawlPlan
from scrapeledger.fetch.rule_crawl import ListJudge
from scrapeledger.fetch.session import open_session
from scrapeledger.fetch.urls import origin_of
from scrapeledger.fetch.walked_html import Link, WalkedHtml
from scrapeledger.page.page import Page
from scrapeledger.workspace import locks, times
from scrapeledger.workspace.layout import Layout
from scrapeledger.workspace.reporting import Reporter

_Result = TypeVar("_Result")
_STOP_CHECK_SECONDS = 0.1


def fetch_source(
    workspace: Layout,
    source: Source,
    reporter: Reporter,
    *,
    resume: bool = False,
    item_keys: ItemProbe | None = None,
    judge: ListJudge | None = None,
    clock: Callable[[], datetime] = times.now,
    stop: threading.Event | None = None,
) -> Path:
    """Crawl the source and give its finished archive. Threads may do this side by side, for different sources.

    `item_keys` tells when a `pages` count has ended or repeats, and `judge` whether a remembered page has items.
    Setting `stop` leaves the archive to be resumed.
    """
    name = source.name
    if source.fetch is None:
        raise source.mistake("fetch", "there is no [fetch] table. Add one with `urls`, or give `parse` an archive")
    crawler = Crawler(source, reporter, clock, item_keys, judge)
    with locks.fetching(workspace, name), locks.using_captures(workspace):
        began = time.monotonic()
        try:
            path = _in_own_loop(crawler.crawl(workspace, resume=resume), stop)
        except asyncio.CancelledError:
            raise Error(
                f"The fetch of {name!r} was stopped. Its pages are kept: `scrape-cli fetch {name} --resume` "
                f"goes on from them, and `scrape-cli parse {name}` takes them as a partial run."
            ) from None
    crawler.report(time.monotonic() - began)
    reporter.wrote(name, path)
    return path


def fetch_page(url: str, source: Source | None = None) -> Page:
    """One page as a crawl would get it after its steps. Nothing is written."""
    return fetch_pages([url], source)[0]


def fetch_pages(urls: list[str], source: Source | None) -> list[Page]:
    """As `fetch_page`, one after another and with the source's delay between them."""
    plan = CrawlPlan.default() if source is None else CrawlPlan.of(source)
    requests = []
    for given in urls:
        url = given if given in plan.urls else plan.stored_url(given)
        if source and url in plan.urls:
            requests.append(Discovery(source, plan).start(url))
        else:
            requests.append(Request(url, Role.ITEM, may_be_private=True))

    async def load() -> list[Page]:
        pages = []
        async with open_session(plan, times.now) as session:
            await session.sign_in()
            for request in requests:
                exchange = await session.load(request)
                if exchange.failure == FORBIDDEN:
                    rules = f"{origin_of(request.url).url}/robots.txt"
                    raise Error(f"Cannot fetch {request.url}: {FORBIDDEN}. Choose a page that {rules} allows.")
                if exchange.failure:
                    raise Error(f"Cannot fetch {request.url}: {exchange.failure.rstrip('.')}.")
                pages.append(exchange.page())
        return pages

    return _in_own_loop(load())


class WalkSample(NamedTuple):
    """The first pages of a walk."""

    products: list[Page]
    expected: int
    """How many products it has read, or seen on a card."""
    is_whole: bool
    gaps: list[str]
    """If it is whole, the reasons why its run would be partial."""


def sample_walk(source: Source, seconds: float, on_page: Callable[[], None]) -> WalkSample:
    """Walk the source's site as far as its `max_pages`, or for so many seconds. Nothing is written."""
    from scrapeledger.fetch.walk import ShopWalk

    plan = CrawlPlan.of(source)
    walk = ShopWalk(source, plan, Discovery(source, plan), Memory(), times.now())
    products: list[Page] = []

    async def go() -> bool:
        deadline = time.monotonic() + seconds
        async with open_session(plan, times.now) as session:
            await session.sign_in()
            requests = chain(walk.starts(), chain.from_iterable(walk.more(lambda: False)))
            for number, request in enumerate(requests):
                if number == plan.settings.max_pages or time.monotonic() > deadline:
                    return False
                exchange = await session.load(request)
                page = None if exchange.failure else exchange.page()
                note = await walk.examine(request, exchange, page)
                walk.add(note)
                on_page()
                if note.role is Role.ITEM and page:
                    products.append(page)
        return True

    is_whole = _in_own_loop(go())
    expected = len(products) if is_whole and products else walk.products_in_sight()
    return WalkSample(products, expected, is_whole, list(walk.gaps()) if is_whole else [])


def with_headers(source: Source, headers: Mapping[str, str], url: str | None = None) -> Source:
    """The source with more headers, for a look at `url`. A host that is not its own gets these alone."""
    settings = source.fetch or FetchSettings()
    given = {name.lower() for name in headers}
    others = {name: value for name, value in settings.headers.items() if name.lower() not in given}
    user_agent = None if "user-agent" in given else settings.user_agent
    settings = msgspec.structs.replace(settings, headers=others | dict(headers), user_agent=user_agent)
    plan = CrawlPlan.of(dataclasses.replace(source, fetch=settings))
    if url and url not in plan.urls and not plan.scope.owns(plan.stored_url(url)):
        settings = FetchSettings(
            urls=(url,),
            headers=dict(headers),
            user_agent=user_agent,
            proxy=settings.proxy,
            delay=settings.delay,
            render=settings.render,
        )
    return dataclasses.replace(source, fetch=settings)


def start_urls(source: Source) -> list[str]:
    """`urls` and `urls_file`, with placeholders for their secrets, as `fetch_page` takes them."""
    return list(dict.fromkeys(CrawlPlan.of(source).urls))


def first_site(source: Source) -> str | None:
    """The host at which the source's crawl begins, without any `www.`. None if it has no start."""
    plan = CrawlPlan.of(source)
    return next((origin_of(url).site for url in (*plan.sitemaps, *plan.urls)), None)


def stored_url(written: str) -> str:
    """A URL as a capture would hold it, with placeholders for its secrets. Raises UsageError if it is no URL."""
    return CrawlPlan.default().stored_url(written)


def links_from(source: Source, page: Page, role: Role) -> dict[str, list[str]]:
    """The URLs that a crawl would go on to from `page`, by the key of [fetch] that leads there.

    A saved page has no host, so it is read as if it came from the first start URL.
    """
    plan = CrawlPlan.of(source)
    if page.url.startswith("file:") and plan.urls:
        page = Page(plan.urls[0], page.status, page.headers.items(), page.body)
    discovery, asked = Discovery(source, plan), Request(page.url, role)
    if source.fetch and source.fetch.walk and role is not Role.SITEMAP:
        html = WalkedHtml(page, Link(page.url), partial(discovery.own_link, asked), source.extract.locale)
        found = [*html.cards(), *html.further_pages, *html.other_links(is_start=True, found=True)]
        return {} if html.product(None) or not found else {"walk": [link.url for link in found]}
    links: dict[str, list[str]] = {}
    for request in discovery.read(asked, page, private=False).requests:
        if role is Role.SITEMAP:
            key = "sitemaps"
        elif request.role is Role.ITEM:
            key = "links"
        else:
            key = "follow"
        links.setdefault(key, []).append(request.url)
    return links


def _in_own_loop(work: Coroutine[Any, Any, _Result], stop: threading.Event | None = None) -> _Result:
    """Do the work on a thread of its own, and wait for it. Raises CancelledError if `stop` is set first.

    The caller's thread may have a loop running already, and on the main thread asyncio would take over Ctrl-C.
    Whatever ends the wait, Ctrl-C included, cancels the work and lets it tidy up.
    """
    stop = stop or threading.Event()
    loop = asyncio.new_event_loop()
    task = loop.create_task(work)

    def run_loop() -> None:
        with asyncio.Runner(loop_factory=lambda: loop) as runner:
            runner.run(asyncio.wait([task]))

    with ThreadPoolExecutor(1, thread_name_prefix="crawl") as thread:
        try:
            running = thread.submit(run_loop)
            while not running.done() and not stop.is_set():
                wait([running], _STOP_CHECK_SECONDS)
        finally:
            with suppress(RuntimeError):  # The work is done, and its loop closed.
                loop.call_soon_threadsafe(task.cancel)
    return task.result()
