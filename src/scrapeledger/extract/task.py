"""The work that a worker is given, here or on a cluster: some captures in, a table out."""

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
from scrapeledger.extract.card_pages import CutCard
from scrapeledger.extract.claims import Claim, ClaimReader
from scrapeledger.extract.extractor import Extractor
from scrapeledger.extract.field_types import field_types
from scrapeledger.extract.rows import Columns, PageReading, Rows, failed_page, storable
from scrapeledger.extract.verdicts import Arrival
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
    """The pages are only searched for cards, and give no rows."""

    @property
    def schema(self) -> pa.Schema:
        return arrow_schema(self.extractor.source.schema)

    def input_digest(self, capture: Capture) -> bytes | None:
        """A hash of all that decides a capture's rows, or None: only our own archives' digests are known to be true."""
        if capture.role is None or capture.failure or not capture.payload_digest:
            return None
        seen = (capture.url, capture.status, capture.content_type, capture.payload_digest)
        setting = (self.extractor.version, self.extractor.source.limits)
        how = Arrival.of(capture, capture.role)
        role = (how.role.value, how.gave_links, how.ends_count, how.led_back)
        route = (how.route.recheck, how.route.moved, how.route.menu_only, how.route.vouched)
        cards = ([card.digest for card in capture.cards.found], capture.cards.some_lost)
        return hashlib.blake2b(ascii((seen, setting, role, route, cards)).encode(), digest_size=16).digest()


class PageResult(NamedTuple):
    """What came of one capture."""

    failure: str | None
    row_count: int = 0
    damage: Sequence[str] = ()
    """A line, if its record is damaged."""
    claims: Sequence[Claim] = ()
    rowless_lists: Sequence[str] = ()
    """Its addresses, if it is a sound list page or sitemap that has no row of its own."""
    cards: list[CutCard] | None = None
    """Only if the job finds cards."""
    note: str | None = None
    """What to tell the user of a choice that was made in reading it."""
    was_stopped: bool = False
    """It failed by ending its worker, as only the sender knows."""


class TaskResult(NamedTuple):
    """What a worker sends back."""

    pages: list[PageResult]
    """For each capture that was read. After large feeds, the task leaves the rest unread."""
    columns: dict[str, pa.Array]
    """Of their rows."""
    stamps: dict[str, pa.Array]
    """Of the captures that gave rows. They travel once for each, since they are longer than a row of a feed."""

    def table(self, job: ParseJob) -> pa.Table:
        """The stamped rows."""
        capture_of_row: list[int] = []
        for number, page in enumerate(page for page in self.pages if page.row_count):
            capture_of_row += [number] * page.row_count
        return _table(job, self.columns, self.stamps, capture_of_row)


class _PageRows(NamedTuple):
    capture: Capture
    input_digest: bytes | None
    rows: Rows
    """At least one."""


def read_captures(job: ParseJob, captures: Sequence[Capture], shared: Sequence[Path]) -> TaskResult:
    """One task: the stamped rows of some captures.

    `shared` are paths that the sender can see. If this worker cannot, that is no fault of the pages.
    """
    for path in shared:
        if not path.exists():
            raise Error(f"{_this_worker()} cannot see {path}. Mount the storage there at the same path.")
    reader = _JobReader.set_up_for(job)
    if job.finds_cards:
        return _find_cards(job, reader, captures)
    pages: list[_PageRows] = []
    results = []
    row_count = 0
    for capture in captures:
        begin_step()
        damage: list[str] = []
        claims: list[Claim] = []
        rowless_lists: list[str] = []
        reading, digest = reader.read(capture, damage, claims)
        if reading.rows:
            pages.append(_PageRows(capture, digest, reading.rows))
        is_list = job.extractor.role_of(capture.role) is not Role.ITEM and not capture.route.recheck
        if is_list and not reading.failure and set(reading.rows.outcomes) <= {MOVED}:
            rowless_lists += map(storable, {capture.requested_url, capture.url})
        results.append(PageResult(reading.failure, len(reading.rows), damage, claims, rowless_lists, note=reading.note))
        row_count += len(reading.rows)
        if row_count >= _ENOUGH_ROWS:
            break
    # A reader written in C opens its file unseen, and at any time.
    _check_inputs(job.extractor)
    return _task_result(job, pages, results)


def _find_cards(job: ParseJob, reader: "_JobReader", captures: Sequence[Capture]) -> TaskResult:
    results = []
    card_count = 0
    for capture in captures:
        begin_step()
        cards, failure = reader.cards_on(capture)
        results.append(PageResult(failure, cards=cards))
        card_count += len(cards)
        if card_count >= _ENOUGH_ROWS:
            break
    return _task_result(job, [], results)


def warm_up() -> None:
    """Do what is slow only the first time in a process, for any Python extractor to come."""
    pa.array([])  # Arrow looks for other libraries.
    decode_text(b"")
    import_module("scrapeledger.extract.python_rows")
    look_up_libraries()


def ask_for_items(executor: Executor, extractor: Extractor, page: Page) -> Future[list[str]]:
    """Has a worker find the keys on a list page, under the limits on time and memory."""
    return executor.submit(_item_keys, pickle.dumps(extractor), page)


def _item_keys(pickled: bytes, page: Page) -> list[str]:
    extractor = _unpickled(pickled)
    judge = extractor.judge  # Importing a Python extractor is not the page's time.
    with time_limit(extractor.source.limits.page_seconds):
        return judge.item_keys(page)


def ask_for_state(
    executor: Executor, extractor: Extractor, page: Page, role: Role
) -> Future[Literal["empty", "blocked"] | None]:
    """Has a worker tell whether a page keeps the crawl out, or is a list that says it is empty."""
    return executor.submit(_state, pickle.dumps(extractor), page, role)


def _state(pickled: bytes, page: Page, role: Role) -> Literal["empty", "blocked"] | None:
    extractor = _unpickled(pickled)
    judge = extractor.judge
    with time_limit(extractor.source.limits.page_seconds):
        if judge.read(page, Arrival(role, route=Route(recheck=True))).failure:
            return "blocked"
        if role is Role.ITEM:
            return None
        reading = judge.read(page, Arrival(role))
    return None if reading.failure or reading.rows else "empty"


@lru_cache(maxsize=1)
def _unpickled(pickled: bytes) -> Extractor:
    """Kept, so that it is compiled once and not for each page."""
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
        self._claims = ClaimReader(job.extractor.source)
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

    def cards_on(self, capture: Capture) -> tuple[list[CutCard], str | None]:
        """A page's cards, and why it fails as a list if it does."""
        try:
            response = self._archives.read(capture)
        except UnreadableCaptureError as error:
            return [], str(error)
        page = Page(capture.url, response.status, response.headers, response.body, capture.fetched_at)
        with time_limit(self._limits.page_seconds):
            cards = self._judge.cards_on(page)
            if cards or capture.role is None:
                return cards, None
            return [], self._judge.read(page, Arrival.of(capture, capture.role)).failure

    def read(self, capture: Capture, damage: list[str], claims: list[Claim]) -> tuple[PageReading, bytes | None]:
        """The reading, and its input digest if it may stand for the same page in a later run."""
        role = self._job.extractor.role_of(capture.role)
        if capture.failure or capture.status is None:
            return failed_page(role, capture.failure or "no response"), None
        try:
            response = self._archives.read(capture)
        except UnreadableCaptureError as error:
            if isinstance(error, DamagedCaptureError):
                damage.append(loss_of(capture, str(error)))
            return failed_page(role, str(error)), None
        page = Page(self._address(capture), capture.status, response.headers, response.body, capture.fetched_at)
        with time_limit(self._limits.page_seconds):
            reading = self._judge.read(page, Arrival.of(capture, role))
        if self._claims.applies_to(role) and not (reading.failure or capture.ends_count or capture.route.recheck):
            with time_limit(self._limits.page_seconds):
                claim = self._claims.read(page, role, reading.rows)
            # A menu page may show the total of the lists below it.
            if claim and (claim.entries or not capture.gave_links):
                claims.append(claim)
            # Rows do not hold the claim, so the page must be read again in the next run.
            return reading, None
        if reading.failure or page.headers_were_read or page.time_was_read:
            return reading, None
        return reading, self._job.input_digest(capture)

    def _address(self, capture: Capture) -> str:
        """A file from git is read as if from the first start URL, so that its links come out as a crawl's do."""
        fetch = self._job.extractor.source.fetch
        if fetch and fetch.urls and capture.url.startswith(GIT_SCHEME):
            return fetch.urls[0]
        return capture.url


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
    """The URLs that lead to the capture's own, by which the store sees a move."""
    return [storable(url) for url in (capture.route.former_url, *capture.redirects) if url]


# Rows as Arrow arrays


def row_arrays(rows: Rows, fields: list[str], schema: pa.Schema) -> dict[str, pa.Array]:
    """All that an extractor says of its rows, by column. Each map lists its entries in the order of `fields`."""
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
