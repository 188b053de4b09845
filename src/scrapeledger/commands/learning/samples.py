"""Samples of a source's saved pages: enough to learn from, and few enough to be read in seconds."""

import re
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from pathlib import Path

from scrapeledger.archive.model import Capture, Role
from scrapeledger.archive.reader import CaptureReader
from scrapeledger.archive.runs import ParsedFiles, find_runs, open_run
from scrapeledger.archive.storage import is_cold
from scrapeledger.batch.history import History
from scrapeledger.batch.info import Batch
from scrapeledger.batch.void import void_runs
from scrapeledger.config.source import Source
from scrapeledger.errors import Error
from scrapeledger.page.page import Page
from scrapeledger.workspace import locks
from scrapeledger.workspace.layout import Layout
from scrapeledger.workspace.reporting import Reporter

_ENOUGH_BYTES = 10_000_000
_FEWEST_PAGES = 3


@dataclass
class KeptRun:
    """A run whose archive is on this disk, with its newest batch if it has one."""

    path: Path
    started_at: datetime
    batch: Batch | None
    captures: list[Capture] | None = None


@contextmanager
def open_samples(workspace: Layout, source: Source) -> Iterator["Sampler"]:
    """A source's runs, which `prune` leaves alone until the block ends."""
    with locks.using_files(workspace), CaptureReader(workspace, max_body_bytes=source.limits.body_bytes) as reader:
        yield Sampler(workspace, source, reader)


class Sampler:
    """Picks and reads pages. What is damaged is passed over: `verify` reports it."""

    def __init__(self, workspace: Layout, source: Source, reader: CaptureReader) -> None:
        self._workspace = workspace
        self._source = source
        self._reader = reader
        self._pages: dict[object, Page] = {}

    @cached_property
    def runs(self) -> list[KeptRun]:
        """The runs, newest first, without those that are void."""
        workspace, name = self._workspace, self._source.name
        batches = {batch.run.id: batch for batch in History(workspace, name).batches}
        parsed = ParsedFiles(workspace, [batch.run for batch in batches.values()])
        void = void_runs(workspace, name)
        runs = []
        for path in find_runs(workspace, name):
            if is_cold(path):
                continue
            with suppress(Error):
                captures = None
                known = parsed.run_in(path)
                run = known or open_run(workspace, path, Reporter(), name)
                if not known:
                    captures = list(run.captures())  # type: ignore[union-attr]
                if run.started_at and run.id not in void:
                    runs.append(KeptRun(path, run.started_at, batches.get(run.id), captures))
        return sorted(runs, key=lambda run: run.started_at, reverse=True)

    def captures(self, run: KeptRun) -> list[Capture]:
        """The pages that came whole and with a success status."""
        if run.captures is None:
            run.captures = []
            with suppress(Error):
                run.captures = list(open_run(self._workspace, run.path, Reporter(), self._source.name).captures())
        return [each for each in run.captures if each.status == 200 and not each.failure]

    def with_items(self, run: KeptRun) -> list[Capture]:
        """The captures that are meant to give items, in an order that puts the same items first in every run."""
        matches = re.compile(self._source.extract.match or "").search
        captures = [
            each
            for each in self.captures(run)
            if each.role in (None, Role.ITEM, Role.LIST) and (matches(each.url) or matches(each.requested_url))
        ]
        # A page that was asked for only from memory may be one that the site has dropped.
        return sorted([each for each in captures if not each.route.recheck] or captures, key=_sampling_order)

    def with_links(self, run: KeptRun) -> list[Capture]:
        """The list pages of one of our crawls, in the order in which they came."""
        return [each for each in self.captures(run) if each.role in (Role.LIST, Role.LINKS)]

    def pages(self, captures: Iterable[Capture], most: int) -> list[Page]:
        """The first of these captures, up to `most`, and fewer if they are large. An unchanged page is one `Page`."""
        pages: list[Page] = []
        size = 0
        for capture in captures:
            if len(pages) >= most or (size > _ENOUGH_BYTES and len(pages) >= _FEWEST_PAGES):
                break
            key = identity(capture)
            page = self._pages.get(key) or self.read(capture)
            if page and page not in pages:
                self._pages[key] = page
                pages.append(page)
                size += len(page.body)
        return pages

    def read(self, capture: Capture) -> Page | None:
        """One capture as a page, unless it cannot be read."""
        try:
            response = self._reader.read(capture)
        except Error:
            return None
        page = Page(capture.url, response.status, response.headers, response.body, capture.fetched_at)
        page.limits, page.encoding = self._source.limits, self._source.extract.encoding
        return page


def identity(capture: Capture) -> object:
    """A value that is equal for captures that any rule reads alike."""
    return capture.url, capture.payload_digest or capture.capture_id


def _sampling_order(capture: Capture) -> int:
    """A hash of the URL's last part, which a redesign tends to keep."""
    last_part = capture.requested_url.rstrip("/").rpartition("/")[2].removesuffix(".html")
    return zlib.crc32(last_part.encode(errors="replace"))
