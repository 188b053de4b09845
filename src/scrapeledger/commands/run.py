"""`run`: fetch, parse and ingest in a row, for cron."""

import threading
from collections import defaultdict
from collections.abc import Callable, Generator
from concurrent import futures
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from datetime import datetime
from functools import partial
from pathlib import Path

from scrapeledger.alerts.notify import begin_alerts, notify
from scrapeledger.audit.health.status import tell_news
from scrapeledger.batch.packing import pack_source
from scrapeledger.commands.fetch import fetch
from scrapeledger.commands.learning.mend import mend_advice
from scrapeledger.commands.parse import parse
from scrapeledger.config.source import Source, load_source
from scrapeledger.errors import BusyError, Failures, UsageError
from scrapeledger.fetch.crawl import first_site
from scrapeledger.rivals.matches_file import load_matches
from scrapeledger.rivals.watchlist import follow_sheets, with_shops
from scrapeledger.store.ingest import ingest
from scrapeledger.store.recent import first_without_older_runs, only_recent
from scrapeledger.workers.pool import Workers
from scrapeledger.workspace import locks
from scrapeledger.workspace.layout import Layout
from scrapeledger.workspace.reporting import Reporter
from scrapeledger.workspace.times import now

_MOST_AT_ONCE = 8
_GATHERING_SECONDS = 5
"""How long a finished crawl waits for others, so that they can be ingested together."""
_ABOUT_FILES = {"lost batch", "damaged batch", "lost base", "unreadable", "not parsed", "not packed", "future run"}


def run(
    workspace: Layout,
    names: list[str],
    reporter: Reporter,
    *,
    resume: bool = False,
    wait: float = locks.DEFAULT_WAIT,
    clock: Callable[[], datetime] = now,
) -> None:
    """Fetch, parse and ingest these sources, or else all. Then report new warnings and send the alerts.

    Older batches are packed last, when nobody is waiting. A source or stage that fails does not stop the rest.
    """
    workspace = Layout(workspace.root)  # A copy, since `only_recent` changes what it lists.
    with Failures() as failures, closing(Workers()) as workers, ExitStack() as long_histories:
        follow_sheets(workspace, reporter, failures)
        names = list(dict.fromkeys(with_shops(workspace, names) or workspace.source_names()))
        if not names:
            folder = workspace.root / "sources"
            raise UsageError(f"There are no source files in {folder}. Start one with `scrape-cli init`.")
        sources: dict[str, Source] = {}
        for name in names:
            with reporter.carrying_on(failures, name):
                sources[name] = load_source(workspace, name)
        fetchable = (sources.get(name) or _fetchable(workspace, name) for name in names)
        to_fetch = [source for source in fetchable if source and source.fetch]

        def take_in(names: list[str]) -> None:
            ready = [sources.pop(name) for name in names if name in sources]
            for source in ready:
                long_histories.enter_context(
                    only_recent(workspace, source.name, partial(_is_in_order, reporter, source))
                )
            if ready:
                _parse_and_ingest(workspace, ready, reporter, failures, workers, wait)

        with closing(_fetch_all(workspace, to_fetch, reporter, workers, resume, clock)) as rounds:
            for ended in rounds:
                for name, crawl in ended.items():
                    with reporter.carrying_on(failures, name):
                        crawl.result()
                take_in(list(ended))
        take_in(list(sources))
        if any(isinstance(error, BusyError) for error in failures.errors):
            wait = 0
        if workspace.matches_file.exists():
            with failures.caught():
                load_matches(workspace, reporter, wait)
        if workspace.alerts_file.exists():
            with failures.caught():
                notify(Layout(workspace.root), reporter, [], mend_advice, wait=wait)
        for name in sorted(set(names).intersection(workspace.stored_source_names())):
            pack_source(workspace, name, reporter, clock(), wait)


def _is_in_order(reporter: Reporter, source: Source) -> bool:
    result = reporter.of(source.name)
    return not result.errors and _ABOUT_FILES.isdisjoint(finding.rule for finding in result.findings)


def _parse_and_ingest(
    workspace: Layout, sources: list[Source], reporter: Reporter, failures: Failures, workers: Workers, wait: float
) -> None:
    """Parse each source and ingest them together, since opening the store costs as much as a small source does."""
    names = [source.name for source in sources]
    for source in sources:
        with reporter.carrying_on(failures, source.name):
            work = partial(parse, workspace, source, reporter, workers=workers)
            first_without_older_runs(workspace, source.name, work)
    if workspace.alerts_file.exists():
        begin_alerts(workspace, wait)
    began = now()
    with reporter.carrying_on(failures, *names):
        ingest(workspace, reporter, sources=names, wait=wait)
    # An ingest that failed may still have taken in today's run, but a busy store is not waited for twice.
    if all(reporter.of(name).errors for name in names):
        wait = 0
    with reporter.carrying_on(failures, *names), suppress(BusyError):
        tell_news(workspace, names, reporter, failures, began, wait)
    for name in names:
        with reporter.carrying_on(failures, name):
            for finding in mend_advice(Layout(workspace.root), name, reporter.of(name).findings):
                reporter.warn(finding)


def _fetch_all(
    workspace: Layout,
    sources: list[Source],
    reporter: Reporter,
    workers: Workers,
    resume: bool,
    clock: Callable[[], datetime],
) -> Generator[dict[str, Future[Path]], None, None]:
    """Run the crawls, and yield them in groups as they finish. Crawls of one host take turns, to respect its delay."""
    stop = threading.Event()
    crawls: dict[str, Future[Path]] = {source.name: Future() for source in sources}
    by_host: defaultdict[str, list[tuple[Source, Future[Path]]]] = defaultdict(list)
    for source in sources:
        # Finding a source's host means reading its whole list of URLs, which a lone one can be spared.
        host = _host(source) if len(sources) > 1 else source.name
        by_host[host].append((source, crawls[source.name]))

    def crawl_in_turn(turns: list[tuple[Source, Future[Path]]]) -> None:
        for source, crawl in turns:
            if stop.is_set():
                return
            try:
                path = fetch(workspace, source, reporter, resume=resume, workers=workers, clock=clock, stop=stop)
            except BaseException as error:
                crawl.set_exception(error)
            else:
                crawl.set_result(path)

    with ThreadPoolExecutor(_MOST_AT_ONCE) as threads:
        try:
            for turns in by_host.values():
                threads.submit(crawl_in_turn, turns)
            while crawls:
                futures.wait(crawls.values(), return_when=futures.FIRST_COMPLETED)
                ended = futures.wait(crawls.values(), _GATHERING_SECONDS).done
                yield {name: crawls.pop(name) for name in list(crawls) if crawls[name] in ended}
        finally:
            stop.set()
            threads.shutdown(cancel_futures=True)


def _host(source: Source) -> str:
    with suppress(UsageError):  # The crawl itself reports a mistake.
        return first_site(source) or source.name
    return source.name


def _fetchable(workspace: Layout, name: str) -> Source | None:
    """Load only the fetch settings. A broken extractor can be fixed tomorrow, but today's pages cannot wait."""
    with suppress(UsageError):
        source = load_source(workspace, name, fetch_only=True)
        if source.fetch and (source.extract.items or not source.fetch.pages):
            return source
    return None
