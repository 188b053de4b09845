"""`fetch`, and `run`: fetch, parse and ingest in a row, for cron."""

import asyncio
import threading
from collections import defaultdict
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, as_completed
from contextlib import closing, contextmanager, suppress
from datetime import datetime
from pathlib import Path
from urllib.parse import urlsplit

from scrapeledger.alerts.notify import begin_alerts, notify
from scrapeledger.audit.health.status import news
from scrapeledger.commands.learning.mend import mend_advice
from scrapeledger.commands.list_judge import ExtractorJudge
from scrapeledger.commands.parse import parse
from scrapeledger.config.source import FetchSettings, Source, load_source
from scrapeledger.errors import BusyError, Failures, UsageError
from scrapeledger.fetch.crawl import ItemProbe, fetch_source, start_urls
from scrapeledger.store.ingest import ingest
from scrapeledger.workers.pool import WorkerPool
from scrapeledger.workspace import locks
from scrapeledger.workspace.layout import Layout
from scrapeledger.workspace.reporting import Reporter
from scrapeledger.workspace.times import now

_MOST_AT_ONCE = 8


def run(
    workspace: Layout,
    names: list[str],
    reporter: Reporter,
    *,
    resume: bool = False,
    wait: float = locks.DEFAULT_WAIT,
    clock: Callable[[], datetime] = now,
) -> None:
    """Fetch, parse and ingest these sources, or else all, say what `status` newly finds in each, and send the alerts.

    A source or stage that fails does not stop the rest.
    """
    names = list(dict.fromkeys(names or workspace.source_names()))
    if not names:
        raise UsageError(
            f"There are no source files in {workspace.root / 'sources'}. Start one with `scrape-cli init`."
        )
    with Failures() as failures:
        sources: dict[str, Source] = {}
        for name in names:
            with reporter.carrying_on(failures, name):
                sources[name] = load_source(workspace, name)
        fetchable = (sources.get(name) or _fetchable(workspace, name) for name in names)
        to_fetch = [source for source in fetchable if source and source.fetch]

        def parse_and_ingest(name: str) -> None:
            source = sources.pop(name, None)
            if source:
                with reporter.carrying_on(failures, name):
                    parse(workspace, source, reporter)
                if workspace.alerts_file.exists():
                    begin_alerts(workspace, wait)
                began = now()
                with reporter.carrying_on(failures, name):
                    ingest(workspace, reporter, sources=[name], wait=wait)
                with reporter.carrying_on(failures, name):
                    _tell_news(workspace, name, reporter, began, wait)

        with closing(fetch_all(workspace, to_fetch, reporter, resume=resume, clock=clock)) as crawls:
            for fetched, crawl in crawls:
                with reporter.carrying_on(failures, fetched.name):
                    crawl.result()
                parse_and_ingest(fetched.name)
        for name in list(sources):
            parse_and_ingest(name)
        if workspace.alerts_file.exists():
            was_busy = any(isinstance(error, BusyError) for error in failures.errors)
            notify(workspace, reporter, [], wait=0 if was_busy else wait)


def _tell_news(workspace: Layout, source: str, reporter: Reporter, since: datetime, wait: float) -> None:
    """An ingest that failed may still have taken in today's run, but a busy store is not waited for twice."""
    result = reporter.of(source)
    with suppress(BusyError):
        for finding in news(workspace, source, since, result.findings, 0 if result.errors else wait):
            reporter.warn(finding)
    for finding in mend_advice(workspace, source, result.findings):
        reporter.warn(finding)


def fetch(workspace: Layout, source: Source, reporter: Reporter, *, resume: bool = False) -> None:
    """Crawl one source into an archive."""
    with closing(fetch_all(workspace, [source], reporter, resume=resume)) as crawls:
        for _, crawl in crawls:
            crawl.result()


def fetch_all(
    workspace: Layout,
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
        with _item_probe(workspace, source) as item_keys, WorkerPool(source.limits, width=1) as workers, turn:
            judge = ExtractorJudge(workspace, source, workers)
            return fetch_source(
                workspace, source, reporter, resume=resume, item_keys=item_keys, judge=judge, clock=clock, stop=stop
            )

    with ThreadPoolExecutor(_MOST_AT_ONCE) as pool:
        try:
            crawls = {}
            for source in sources:
                # Finding a source's host means reading its whole list of URLs, which a lone one can be spared.
                host = _host(source) if len(sources) > 1 else source.name
                crawls[pool.submit(crawl, source, turns[host])] = source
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
def _item_probe(workspace: Layout, source: Source) -> Iterator[ItemProbe | None]:
    """The extractor tells an empty or a repeated page: in a `pages` count, and where no rule finds a list's items."""
    fetch = source.fetch or FetchSettings()
    may_lead_on = fetch.follow or source.extract.python
    if not fetch.pages and (not may_lead_on or fetch.links or source.extract.items):
        yield None
        return
    from scrapeledger.extract.extractor import load_extractor
    from scrapeledger.extract.task import ask_for_items

    try:
        extractor = load_extractor(workspace, source)
    except UsageError:
        if fetch.pages:
            raise
        yield None  # Links can be followed without it, and `parse` reports the mistake.
        return
    with WorkerPool(source.limits, width=1) as pool:
        yield lambda page: asyncio.wrap_future(ask_for_items(pool, extractor, page))


def _fetchable(workspace: Layout, name: str) -> Source | None:
    """Today's pages can be had only today, while a mistake in the extractor can be mended tomorrow."""
    with suppress(UsageError):
        source = load_source(workspace, name, fetch_only=True)
        if source.fetch and (source.extract.items or not source.fetch.pages):
            return source
    return None
