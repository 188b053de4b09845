"""Fetching sources side by side, in a way that Ctrl-C and SIGTERM can stop cleanly."""

import asyncio
import threading
from collections import defaultdict
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, as_completed
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path
from urllib.parse import urlsplit

from scrapeledger.fetch.crawl import fetch_source, start_urls
from scrapeledger.fetch.discovery import ItemProbe
from scrapeledger.page.workers import WorkerPool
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
    turns: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)

    def crawl(source: Source, turn: threading.Lock) -> Path:
        with _item_probe(workspace, source) as item_keys, turn:
            return fetch_source(workspace, source, reporter, resume=resume, item_keys=item_keys, clock=clock, stop=stop)

    with ThreadPoolExecutor(MOST_AT_ONCE) as pool:
        try:
            # Finding a source's host means reading its whole list of URLs, which a lone one can be spared.
            hosts = map(_host, sources) if len(sources) > 1 else (each.name for each in sources)
            crawls = {pool.submit(crawl, each, turns[host]): each for each, host in zip(sources, hosts, strict=True)}
            for future in as_completed(crawls):
                yield crawls[future], future
        finally:
            stop.set()
            pool.shutdown(cancel_futures=True)


def _host(source: Source) -> str:
    with suppress(UsageError, ValueError, IndexError):  # The crawl itself reports a mistake.
        return urlsplit(start_urls(source)[0]).netloc.lower().removeprefix("www.")
    return source.name


@contextmanager
def _item_probe(workspace: Workspace, source: Source) -> Iterator[ItemProbe | None]:
    """Only a `pages` count needs the extractor, to know an empty or a repeated page."""
    if not (source.fetch and source.fetch.pages):
        yield None
        return
    from scrapeledger.extract.extractor import load_extractor
    from scrapeledger.extract.probe import ask_for_items

    extractor = load_extractor(workspace, source)
    with WorkerPool(source.limits, width=1) as pool:
        yield lambda page: asyncio.wrap_future(ask_for_items(pool, extractor, page))
