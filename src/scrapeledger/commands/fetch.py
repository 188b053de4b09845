"""`fetch`: one source's crawl, with its extractor at hand for the crawl's questions.

A crawl that asks nothing imports none of `extract`, which with Arrow would take more memory than the crawl does.
"""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Executor
from contextlib import suppress
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from scrapeledger.archive.model import Role
from scrapeledger.commands.source_pool import pool_for
from scrapeledger.config.source import FetchSettings, Source
from scrapeledger.errors import UsageError
from scrapeledger.fetch.crawl import fetch_source
from scrapeledger.page.page import Page
from scrapeledger.workers.pool import Workers
from scrapeledger.workspace.layout import Layout
from scrapeledger.workspace.reporting import Reporter
from scrapeledger.workspace.times import now

if TYPE_CHECKING:
    from scrapeledger.extract.extractor import Extractor
    from scrapeledger.extract.list_preview import ListPreview


def fetch(
    workspace: Layout,
    source: Source,
    reporter: Reporter,
    *,
    resume: bool = False,
    workers: Workers | None = None,
    clock: Callable[[], datetime] = now,
    stop: threading.Event | None = None,
) -> Path:
    """Crawl one source, and give its archive. Setting `stop` leaves that to be resumed."""
    with pool_for(source, workers, width=1) as pool:
        judge = _ExtractorJudge(workspace, source, pool)
        item_keys = judge.keys if judge.crawl_needs_keys() else None
        return fetch_source(
            workspace, source, reporter, resume=resume, item_keys=item_keys, judge=judge, clock=clock, stop=stop
        )


class _ExtractorJudge:
    """Answers a crawl's questions about a page, as a `ListJudge`. It loads the extractor only when one needs it."""

    def __init__(self, workspace: Layout, source: Source, workers: Executor) -> None:
        self._workspace = workspace
        self._source = source
        self._workers = workers
        self._extractor: Extractor | None = None

    def crawl_needs_keys(self) -> bool:
        """Whether the crawl needs `keys` to go on: in a `pages` count, and where no rule finds a list's items."""
        source = self._source
        fetch = source.fetch or FetchSettings()
        may_lead_on = fetch.follow or source.extract.python
        if not fetch.pages and (not may_lead_on or fetch.links or source.extract.items):
            return False
        try:
            self._load()
        except UsageError:
            if fetch.pages:
                raise
            return False  # Links can be followed without it, and `parse` reports the mistake.
        return True

    def cards(self, page: Page) -> tuple[bool | None, dict[str, str]]:
        if self._cards is None:
            return None, {}
        return self._cards.read(page)

    async def keys(self, page: Page) -> list[str]:
        from scrapeledger.extract.task import ask_for_items

        return await asyncio.wrap_future(ask_for_items(self._workers, self._load(), _unread(page)))

    async def state(self, page: Page, role: Role) -> Literal["empty", "blocked"] | None:
        from scrapeledger.extract.task import ask_for_state

        return await asyncio.wrap_future(ask_for_state(self._workers, self._load(), _unread(page), role))

    @cached_property
    def _cards(self) -> "ListPreview | None":
        if self._source.extract.items:
            from scrapeledger.extract.list_preview import ListPreview

            with suppress(UsageError):  # The crawl goes on, and `parse` reports the mistake.
                return ListPreview(self._source)
        return None

    def _load(self) -> "Extractor":
        from scrapeledger.extract.stage import load_in_worker

        if self._extractor is None:
            self._extractor = load_in_worker(self._workers, self._workspace, self._source)
        return self._extractor


def _unread(page: Page) -> Page:
    """A copy of the page without its parsed tree, which cannot be sent to a worker."""
    return Page(page.url, page.status, page.headers.items(), page.body)
