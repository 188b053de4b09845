"""The task that a worker runs, locally or on a cluster: reading some captures into a table."""

import hashlib
import os
import pickle
import threading
from collections.abc import Sequence
from concurrent.futures import Executor, Future
from contextlib import ExitStack
from dataclasses import dataclass, field
from datetime import datetime
from functools import lru_cache
from importlib import import_module
from itertools import chain
from pathlib import Path
from typing import Any, Literal, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from scrapeledger.archive.model import (
    GIT_SCHEME,
    Capture,
    DamagedCaptureError,
    Role,
    Route,
    UnreadableCaptureError,
    loss_of,
)
from scrapeledger.archive.reader import CaptureReader
from scrapeledger.batch.columns import MOVED, PAGE_ERROR, STAMP_COLUMNS, arrow_schema
from scrapeledger.errors import Error
from scrapeledger.extract.card_pages import LinkedCard
from scrapeledger.extract.extractor import Extractor
from scrapeledger.extract.field_types import field_types
from scrapeledger.extract.page_totals import PageTotal, TotalReader
from scrapeledger.extract.rows import Columns, Rows, failed_page, storable
from scrapeledger.extract.verdicts import CrawlInfo
from scrapeledger.extract.version import libraries_for, look_up_libraries
from scrapeledger.formats.text import decode_text
from scrapeledger.page.page import Page
from scrapeledger.workers.process import begin_step, time_limit
from scrapeledger.workspace.layout import Layout

_ENOUGH_ROWS = 20_000


@dataclass(frozen=True)
class ParseJob:
    """One extractor over one run, or over many small ones."""

    workspace: Layout
    extractor: Extractor
    parsed_at: datetime
    id: str = field(default_factory=lambda: os.urandom(8).hex())
    finds_cards: bool = False
    """If set, the pages are only searched for cards, and give no rows."""

    @property
    def schema(self) -> pa.Schema:
        return arrow_schema(self.extractor.source.schema)

    def input_digest(self, capture: Capture) -> bytes | None:
        """A hash of everything that decides a capture's rows. None for another tool's, whose digests may be wrong."""
        if capture.role is None or capture.failure or not capture.payload_digest:
            return None
        seen = (capture.url, capture.status, capture.content_type, capture.payload_digest)
        setting = (self.extractor.version, self.extractor.source.limits)
        crawl = CrawlInfo.of(capture, capture.role)
        role = (crawl.role.value, crawl.gave_links, crawl.ends_count, crawl.led_back)
        route = (crawl.route.recheck, crawl.route.moved, crawl.route.menu_only, crawl.route.vouched)
        cards = ([card.digest for card in capture.cards.found], capture.cards.some_lost)
        return hashlib.blake2b(ascii((seen, setting, role, route, cards)).encode(), digest_size=16).digest()


class PageResult(NamedTuple):
    """The result of reading one capture, without its rows."""

    failure: str | None
    row_count: int = 0
    damage: str | None = None
    """A line for the user, if its record in the archive is damaged."""
    total: PageTotal | None = None
    rowless_lists: Sequence[str] = ()
    """Its URLs, if it is a list page or sitemap that did not fail and has no row of its own."""
    cards: Sequence[LinkedCard] = ()
    """Only for a job that finds cards."""
    note: str | None = None
    """A note for the user about a guess that was made in reading it."""
    was_stopped: bool = False
    """Whether it failed by killing its worker. The parent process sets this."""


class TaskResult(NamedTuple):
    """What a worker sends back."""

    pages: list[PageResult]
    """One for each capture that was read. A task stops early once it has many rows."""
    columns: dict[str, pa.Array]
    """The columns of their rows."""
    stamps: dict[str, pa.Array]
    """The stamps of the captures that gave rows. They are sent once per capture, since they are longer than a row."""

    def table(self, job: ParseJob) -> pa.Table:
        """The rows, each with the stamps of its capture."""
        capture_of_row: list[int] = []
        for number, page in enumerate(page for page in self.pages if page.row_count):
            capture_of_row += [number] * page.row_count
        return _table(job, self.columns, self.stamps, capture_of_row)


class _PageRows(NamedTuple):
    capture: Capture
    input_digest: bytes | None
    rows: Rows


def read_captures(job: ParseJob, captures: Sequence[Capture], shared: Sequence[Path]) -> TaskResult:
    """One task: the stamped rows of some captures.

    `shared` are paths that the parent can see. If this worker cannot, the task fails, and not its pages.
    """
    for path in shared:
        if not path.exists():
            raise Error(f"{_this_worker()} cannot see {path}. Mount the storage there at the same path.")
    reader = _JobReader.set_up_for(job)
    pages: list[_PageRows] = []
    results = []
    size = 0
    for capture in captures:
        begin_step()
        if job.finds_cards:
            result = reader.find_cards(capture)
        else:
            result, page = reader.read(capture)
            if page.rows:
                pages.append(page)
        results.append(result)
        size += result.row_count + len(result.cards)
        if size >= _ENOUGH_ROWS:
            break
    # The audit hook misses files that C code opens, so the inputs are checked again.
    _check_inputs(job.extractor)
    return _task_result(job, pages, results)


def warm_up() -> None:
    """Do a process's slow one-time setup now, so that each Python extractor need not."""
    pa.array([])  # Arrow looks for other libraries.
    decode_text(b"")
    import_module("scrapeledger.extract.python_rows")
    look_up_libraries()


def ask_for_items(executor: Executor, extractor: Extractor, page: Page) -> Future[list[str]]:
    """Has a worker find the keys on a list page, under the limits on time and memory."""
    return executor.submit(_item_keys, pickle.dumps(extractor), page)


def _item_keys(pickled: bytes, page: Page) -> list[str]:
    extractor = _unpickled(pickled)
    judge = extractor.judge  # Importing a Python extractor does not count towards the time limit.
    with time_limit(extractor.source.limits.page_seconds):
        return judge.item_keys(page)


def ask_for_state(
    executor: Executor, extractor: Extractor, page: Page, role: Role
) -> Future[Literal["empty", "blocked"] | None]:
    """Has a worker check whether a page is a block page, or a list that says it is empty."""
    return executor.submit(_state, pickle.dumps(extractor), page, role)


def _state(pickled: bytes, page: Page, role: Role) -> Literal["empty", "blocked"] | None:
    extractor = _unpickled(pickled)
    judge = extractor.judge
    with time_limit(extractor.source.limits.page_seconds):
        if judge.read(page, CrawlInfo(role, route=Route(recheck=True))).failure:
            return "blocked"
        if role is Role.ITEM:
            return None
        reading = judge.read(page, CrawlInfo(role))
    return None if reading.failure or reading.rows else "empty"


@lru_cache(maxsize=1)
def _unpickled(pickled: bytes) -> Extractor:
    """Cached, so that the extractor is compiled once and not for each page."""
    extractor: Extractor = pickle.loads(pickled)
    return extractor


class _JobReader:
    """What a worker keeps from one task of a job to the next: the compiled extractor and the open archives."""

    _local = threading.local()

    def __init__(self, job: ParseJob) -> None:
        _check_version(job.extractor)
        _check_inputs(job.extractor)
        self._job = job
        self._judge = job.extractor.judge
        self._totals = TotalReader(job.extractor.source)
        self._limits = job.extractor.source.limits
        self._open_files = ExitStack()
        archives = CaptureReader(job.workspace, max_body_bytes=self._limits.body_bytes)
        self._archives = self._open_files.enter_context(archives)

    @classmethod
    def set_up_for(cls, job: ParseJob) -> "_JobReader":
        reader: _JobReader | None = getattr(cls._local, "reader", None)
        if reader is None or reader._job.id != job.id:
            cls._local.reader = None
            if reader:
                reader._open_files.close()
            reader = cls(job)
            cls._local.reader = reader
        return reader

    def find_cards(self, capture: Capture) -> PageResult:
        """A page's cards. If it has none, the result says whether it fails as a list page."""
        try:
            response = self._archives.read(capture)
        except UnreadableCaptureError as error:
            return PageResult(str(error))
        page = Page(capture.url, response.status, response.headers, response.body, capture.fetched_at)
        with time_limit(self._limits.page_seconds):
            cards = self._judge.cards_on(page)
            if cards or capture.role is None:
                return PageResult(None, cards=cards)
            return PageResult(self._judge.read(page, CrawlInfo.of(capture, capture.role)).failure)

    def read(self, capture: Capture) -> tuple[PageResult, _PageRows]:
        """Read one capture. Its rows get an input digest only if a later run may reuse them."""
        role = self._job.extractor.role_of(capture.role)
        if capture.failure or capture.status is None:
            return _failed(capture, role, capture.failure or "no response")
        try:
            response = self._archives.read(capture)
        except UnreadableCaptureError as error:
            damage = loss_of(capture, str(error)) if isinstance(error, DamagedCaptureError) else None
            return _failed(capture, role, str(error), damage)
        page = Page(self._address(capture), capture.status, response.headers, response.body, capture.fetched_at)
        with time_limit(self._limits.page_seconds):
            reading = self._judge.read(page, CrawlInfo.of(capture, role))
        is_sound = not (reading.failure or capture.route.recheck)
        total = digest = None
        if is_sound and role in self._totals.roles and not capture.ends_count:
            # Rows do not hold the total, so this page gets no digest, and is read again in the next run.
            with time_limit(self._limits.page_seconds):
                total = self._totals.read(page, role, reading.rows)
            if total and capture.gave_links and not total.entries:
                total = None  # A menu page may show the total of the lists below it.
        elif not (reading.failure or page.headers_were_read or page.time_was_read):
            digest = self._job.input_digest(capture)
        is_rowless_list = is_sound and role is not Role.ITEM and set(reading.rows.outcomes) <= {MOVED}
        urls = list(map(storable, {capture.requested_url, capture.url})) if is_rowless_list else []
        result = PageResult(reading.failure, len(reading.rows), None, total, urls, note=reading.note)
        return result, _PageRows(capture, digest, reading.rows)

    def _address(self, capture: Capture) -> str:
        """A file from git is read as if from the first start URL, so that its links come out as a crawl's do."""
        fetch = self._job.extractor.source.fetch
        if fetch and fetch.urls and capture.url.startswith(GIT_SCHEME):
            return fetch.urls[0]
        return capture.url


def _failed(capture: Capture, role: Role, reason: str, damage: str | None = None) -> tuple[PageResult, _PageRows]:
    reading = failed_page(role, reason)
    return PageResult(reading.failure, len(reading.rows), damage), _PageRows(capture, None, reading.rows)


def _check_version(extractor: Extractor) -> None:
    here = libraries_for(extractor.source, extractor.code)
    for name in sorted(here.keys() | extractor.libraries.keys()):
        found = here.get(name, "none")
        wanted = extractor.libraries.get(name, "none")
        if found != wanted:
            raise Error(
                f"{_this_worker()} would have another extractor version: it has {name} {found}, not {wanted}. "
                "Install the same versions everywhere, and run the command again."
            )


def _check_inputs(extractor: Extractor) -> None:
    if extractor.code is None:
        return
    changed = extractor.code.inputs.first_changed()
    if changed:
        raise Error(
            f"{_this_worker()} would have another extractor version: {changed} is not as it was when the command "
            "began. Run the command again, with the same file at the same path for every worker."
        )


def _this_worker() -> str:
    return f"The worker on {os.uname().nodename}"


def _task_result(job: ParseJob, pages: Sequence[_PageRows], results: list[PageResult]) -> TaskResult:
    rows = Rows.joined([page.rows for page in pages])
    columns = row_arrays(rows, list(field_types(job.extractor.source.schema)), job.schema)
    positions = chain.from_iterable(range(len(page.rows)) for page in pages)
    columns["position"] = pa.array(list(positions), pa.int32())
    stamps = _stamps(job, [page.capture for page in pages])
    stamps["input_digest"] = pa.array([page.input_digest for page in pages], pa.binary())
    return TaskResult(results, columns, stamps)


def stamped(job: ParseJob, columns: dict[str, Any], captures: Sequence[Capture], capture_of_row: list[int]) -> pa.Table:
    """`columns`, with the stamps of this job and of each row's capture in place of any that they have."""
    return _table(job, columns, _stamps(job, captures), capture_of_row)


def _table(job: ParseJob, columns: dict[str, Any], stamps: dict[str, pa.Array], capture_of_row: list[int]) -> pa.Table:
    indices = pa.array(capture_of_row, pa.int64())
    spread = {name: column.take(indices) for name, column in stamps.items()}
    return pa.Table.from_pydict(columns | spread, schema=job.schema)


def _stamps(job: ParseJob, captures: Sequence[Capture]) -> dict[str, pa.Array]:
    extractor = job.extractor
    shared = {
        "source": extractor.source.name,
        "parsed_at": job.parsed_at,
        "extractor_version": extractor.version,
        "git_commit": extractor.git_commit,
        "schema_version": extractor.source.schema.version,
        "worker": f"{os.uname().nodename}:{os.getpid()}",
    }
    columns = {name: [value] * len(captures) for name, value in shared.items()} | _capture_stamps(captures)
    columns["_linked_from"] = [capture.route.linked_from for capture in captures]
    columns["_card_captures"] = [_card_stamps(capture) for capture in captures]
    return {name: pa.array(column, STAMP_COLUMNS.get(name, pa.string())) for name, column in columns.items()}


def _card_stamps(capture: Capture) -> list[dict[str, Any]] | None:
    if not capture.cards.found:
        return None
    stamps = _capture_stamps([card.on for card in capture.cards.found if card.on])
    return [dict(zip(stamps, values, strict=True)) for values in zip(*stamps.values(), strict=True)]


def _capture_stamps(captures: Sequence[Capture]) -> dict[str, list[Any]]:
    return {
        "requested_url": [storable(capture.requested_url) for capture in captures],
        "url": [storable(capture.url) for capture in captures],
        "redirects": list(map(_earlier_urls, captures)),
        "fetched_at": [capture.fetched_at for capture in captures],
        "capture_id": [storable(capture.capture_id) for capture in captures],
        "capture_file": [storable(capture.at.file) for capture in captures],
        "capture_offset": [capture.at.offset for capture in captures],
        "payload_digest": [storable(each.payload_digest) if each.payload_digest else None for each in captures],
        "body_file": [storable(capture.body_at.file) if capture.body_at else None for capture in captures],
        "body_offset": [capture.body_at.offset if capture.body_at else None for capture in captures],
    }


def _earlier_urls(capture: Capture) -> list[str]:
    """The URLs that led to the capture's own, from which the store learns that a page has moved."""
    return [storable(url) for url in (capture.route.former_url, *capture.redirects) if url]


# Rows as Arrow arrays


def row_arrays(rows: Rows, fields: list[str], schema: pa.Schema) -> dict[str, pa.Array]:
    """The rows as Arrow columns. Each map lists its entries in the order of `fields`."""
    arrays = {name: _array(rows.values.get(name), len(rows), schema.field(name).type) for name in fields}
    arrays["outcome"] = pa.array(rows.outcomes, pa.string())
    maps = {"branches": rows.branches, "errors": rows.errors, "raw": rows.raw, "_card_fields": rows.card_fields}
    for name, columns in maps.items():
        in_order = {key: columns[key] for key in (*fields, PAGE_ERROR) if key in columns}
        arrays[name] = _maps(in_order, len(rows), schema.field(name).type, null_if_empty=name == "_card_fields")
    return arrays


def _array(values: list[Any] | None, count: int, kind: pa.DataType) -> pa.Array:
    if values is None:
        return pa.nulls(count, kind)
    if not (pa.types.is_decimal(kind) or pa.types.is_timestamp(kind)):
        return pa.array(values, kind)
    # Arrow is slow to take a decimal or a time, so it is given each different one once.
    numbers = {value: number for number, value in enumerate(set(values))}
    return pa.array(list(numbers), kind).take(pa.array(list(map(numbers.get, values)), pa.int64()))


def _maps(columns: Columns, count: int, kind: pa.MapType, *, null_if_empty: bool) -> pa.Array:
    """For each of `count` rows, a map of the cells that it has in `columns`."""
    if count > 1 and all(column == column[:1] * count for column in columns.values()):
        first = {name: column[:1] for name, column in columns.items()}
        return _maps(first, 1, kind, null_if_empty=null_if_empty).take(pa.repeat(0, count))
    width = len(columns)
    cells: list[Any] = [None] * (count * width)
    for number, column in enumerate(columns.values()):
        cells[number::width] = column
    keys = pa.array(list(columns) * count, pa.string())
    values = pa.array(cells, kind.item_type)
    is_there = values.is_valid()
    entries_before = pc.cumulative_sum(pa.concat_arrays([pa.array([False]), is_there]).cast(pa.int32()))
    offsets = entries_before.take(pc.multiply(pa.arange(0, count + 1), width))
    if values.null_count:
        keys = keys.filter(is_there)
        values = values.filter(is_there)
    is_null = pc.equal(offsets[1:], offsets[:-1]) if null_if_empty else None
    return pa.MapArray.from_arrays(offsets, keys, values, kind, mask=is_null)
