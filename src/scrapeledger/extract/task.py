"""The work that a worker is given, here or on a cluster: some captures in, a table out."""

import os
import threading
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from scrapeledger.archive.model import Capture, DamagedCaptureError, UnreadableCaptureError, loss_of
from scrapeledger.archive.reader import CaptureReader
from scrapeledger.extract.extractor import Extractor
from scrapeledger.extract.rows import PageReading, Row
from scrapeledger.extract.tables import Job, rows_table
from scrapeledger.extract.verdicts import failed_page
from scrapeledger.extract.version import libraries_for
from scrapeledger.page.page import Page
from scrapeledger.page.worker_process import begin_step, time_limit
from scrapeledger.workspace.errors import ScrapeError

_ENOUGH_ROWS = 20_000


class TaskResult(NamedTuple):
    table: pa.Table
    failures: list[str | None]
    """For each capture that was read, why its page failed. After large feeds, the task leaves the rest unread."""
    damage: list[str]


def read_captures(job: Job, captures: Sequence[Capture], shared: Sequence[Path]) -> TaskResult:
    """`shared` are paths that the sender can see. If this worker cannot, that is no fault of the pages."""
    for path in shared:
        if not path.exists():
            raise ScrapeError(f"{_this_worker()} cannot see {path}. Mount the storage there at the same path.")
    bench = _Bench.set_up_for(job)
    pages: list[tuple[Capture, bytes | None, list[Row]]] = []
    failures = []
    damage: list[str] = []
    row_count = 0
    for capture in captures:
        begin_step()
        reading, digest = bench.read(capture, damage)
        failures.append(reading.failure)
        if reading.rows:
            pages.append((capture, digest, reading.rows))
        row_count += len(reading.rows)
        if row_count >= _ENOUGH_ROWS:
            break
    # A reader written in C opens its file unseen, and at any time.
    _check_inputs(job.extractor)
    return TaskResult(rows_table(job, pages), failures, damage)


class _Bench:
    """What a worker keeps from one task of a job to the next: the compiled extractor and the open archives."""

    _local = threading.local()

    def __init__(self, job: Job) -> None:
        _check_version(job.extractor)
        _check_inputs(job.extractor)
        self._job = job
        self._judge = job.extractor.judge
        self._limits = job.extractor.source.limits
        self._open_files = ExitStack()
        reader = CaptureReader(job.workspace, max_body_bytes=self._limits.body_bytes)
        self._archives = self._open_files.enter_context(reader)

    @classmethod
    def set_up_for(cls, job: Job) -> "_Bench":
        bench: _Bench | None = getattr(cls._local, "bench", None)
        if bench is None or bench._job.id != job.id:
            cls._local.bench = None
            if bench:
                bench._open_files.close()
            bench = cls._local.bench = cls(job)
        return bench

    def read(self, capture: Capture, damage: list[str]) -> tuple[PageReading, bytes | None]:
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
        page = Page(capture.url, capture.status, response.headers, response.body)
        with time_limit(self._limits.page_seconds):
            reading = self._judge.read(page, role, gave_links=capture.gave_links, ends_count=capture.ends_count)
        return reading, None if reading.failure or page.headers_were_read else self._job.input_digest(capture)


def _check_version(extractor: Extractor) -> None:
    here = libraries_for(extractor.source, extractor.code)
    for name in sorted(here.keys() | extractor.libraries.keys()):
        if (found := here.get(name, "none")) != (wanted := extractor.libraries.get(name, "none")):
            raise ScrapeError(
                f"{_this_worker()} would have another extractor version: it has {name} {found}, not {wanted}. "
                "Install the same versions everywhere, and run the command again."
            )


def _check_inputs(extractor: Extractor) -> None:
    changed = extractor.code and extractor.code.inputs.first_changed()
    if changed:
        raise ScrapeError(
            f"{_this_worker()} would have another extractor version: {changed} is not as it was when the command "
            "began. Run the command again, with the same file at the same path for every worker."
        )


def _this_worker() -> str:
    return f"The worker on {os.uname().nodename}"
