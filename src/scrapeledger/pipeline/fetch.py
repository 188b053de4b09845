"""Fetching sources side by side, in a way that Ctrl-C and SIGTERM can stop cleanly."""

import threading
from collections.abc import Callable, Generator
from concurrent.futures import Future, ThreadPoolExecutor, as_completed
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from urllib.parse import urlsplit

from scrapeledger.fetch.crawl import fetch_source, start_urls
from scrapeledger.page.page import Page
from scrapeledger.workspace.errors import UsageError
from scrapeledger.workspace.layout import Workspace
from scrapeledger.workspace.reporting import Reporter
from scrapeledger.workspace.source import Source
from scrapeledger.workspace.times import now

MOST_AT_ONCE = 8


def fetch_all(
    workspace: Workspace,
    sources: list[Source],
    reporter: Reporter,
    *,
    resume: bool = False,
    clock: Callable[[], datetime] = now,
) -> Generator[tuple[Source, Future[Path]], None, None]:
    """Each source as its crawl ends. Sources that start on the same host take turns, so that its delay holds."""
    stop = threading.Event()
    turns: dict[str, threading.Lock] = {}

    def crawl(source: Source, turn: threading.Lock) -> Path:
        has_items = _item_test(workspace, source)
        with turn:
            return fetch_source(workspace, source, reporter, resume=resume, has_items=has_items, clock=clock, stop=stop)

    with ThreadPoolExecutor(MOST_AT_ONCE) as pool:
        try:
            crawls = {
                pool.submit(crawl, each, turns.setdefault(_host(each), threading.Lock())): each for each in sources
            }
            for future in as_completed(crawls):
                yield crawls[future], future
        finally:
            stop.set()
            pool.shutdown(cancel_futures=True)


def _host(source: Source) -> str:
    with suppress(UsageError, ValueError, IndexError):  # The crawl itself reports a mistake.
        return urlsplit(start_urls(source)[0]).netloc.lower().removeprefix("www.")
    return source.name


def _item_test(workspace: Workspace, source: Source) -> Callable[[Page], bool] | None:
    """Only a `pages` count needs the extractor, to know an empty page."""
    if not (source.fetch and source.fetch.pages):
        return None
    from scrapeledger.extract.extractor import load_extractor

    return load_extractor(workspace, source).has_items
