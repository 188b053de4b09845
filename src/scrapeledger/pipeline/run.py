"""`run`: fetch, parse and ingest, for cron. A source or stage that fails does not stop the rest."""

from collections.abc import Callable
from contextlib import closing, suppress
from datetime import datetime

from scrapeledger.pipeline.fetch import fetch_all
from scrapeledger.pipeline.parse import parse
from scrapeledger.store.ingest import ingest
from scrapeledger.workspace import locks
from scrapeledger.workspace.errors import Failures, UsageError
from scrapeledger.workspace.layout import Workspace
from scrapeledger.workspace.reporting import Reporter
from scrapeledger.workspace.source import Source, load_source
from scrapeledger.workspace.times import now


def run(
    workspace: Workspace,
    names: list[str],
    reporter: Reporter,
    *,
    resume: bool = False,
    wait: float = locks.DEFAULT_WAIT,
    clock: Callable[[], datetime] = now,
) -> None:
    names = list(dict.fromkeys(names or workspace.source_names()))
    if not names:
        raise UsageError(
            f"There are no source files in {workspace.root / 'sources'}. Start one with `scrape-cli init`."
        )
    with Failures() as failures:
        sources: dict[str, Source] = {}
        for name in names:
            with failures.caught():
                sources[name] = load_source(workspace, name)
        to_fetch = [
            source for name in names if (source := sources.get(name) or _fetchable(workspace, name)) and source.fetch
        ]

        def load(name: str) -> None:
            if source := sources.pop(name, None):
                with failures.caught():
                    parse(workspace, source, reporter)
                with failures.caught():
                    ingest(workspace, reporter, sources=[name], wait=wait)

        with closing(fetch_all(workspace, to_fetch, reporter, resume=resume, clock=clock)) as crawls:
            for fetched, crawl in crawls:
                with failures.caught():
                    crawl.result()
                load(fetched.name)
        for name in list(sources):
            load(name)


def _fetchable(workspace: Workspace, name: str) -> Source | None:
    """Today's pages can be had only today, while a mistake in the extractor can be mended tomorrow."""
    with suppress(UsageError):
        source = load_source(workspace, name, fetch_only=True)
        if source.fetch and (source.extract.items or not source.fetch.pages):
            return source
    return None
