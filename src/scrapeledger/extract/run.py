"""The extract stage: captures in, tables of stamped rows out, with only a few tasks in flight at a time."""

import os
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Executor, Future
from contextlib import closing
from datetime import datetime
from itertools import chain, islice
from pathlib import Path

import pyarrow as pa

from scrapeledger.archive.losses import with_losses_failed
from scrapeledger.archive.model import Capture
from scrapeledger.extract.admission import admitted
from scrapeledger.extract.extractor import Extractor
from scrapeledger.extract.tables import Job
from scrapeledger.extract.tally import Tally
from scrapeledger.extract.task import TaskResult, read_captures
from scrapeledger.page.workers import WorkerDiedError, usable_cores
from scrapeledger.workspace.errors import ScrapeError
from scrapeledger.workspace.layout import Workspace

_LARGEST_TASK = 128
_TASKS_PER_WORKER = 4
_REUSE_STRETCH = 8192


def extract_captures(
    workspace: Workspace,
    extractor: Extractor,
    captures: Iterable[Capture],
    executor: Executor,
    tally: Tally,
    *,
    parsed_at: datetime,
    reuse: Path | None = None,
) -> Iterator[pa.Table]:
    """Rows come in the order of their captures, except those copied from `reuse`, an earlier batch."""
    job = Job(workspace, extractor, parsed_at, os.urandom(8).hex())
    # Before `match` and reuse, so that neither can hide a loss.
    captures = with_losses_failed(workspace, captures, tally.damage.append)
    pages = admitted(captures, extractor.source.extract.match, parsed_at)
    with closing(_Tasks(job, executor, tally)) as tasks:
        tables = _with_reuse(job, reuse, pages, tasks, tally) if reuse else tasks.read(pages)
        for table in chain(tables, tasks.finish()):
            if table.num_rows:
                tally.count_rows(table)
                yield table


def _with_reuse(job: Job, path: Path, pages: Iterator[Capture], tasks: "_Tasks", tally: Tally) -> Iterator[pa.Table]:
    from scrapeledger.extract.reuse import EarlierBatch

    with closing(EarlierBatch(job, path)) as earlier:
        while stretch := list(islice(pages, _REUSE_STRETCH)):
            unchanged, others = earlier.split(stretch)
            yield from tasks.read(iter(others))
            tally.pages += len(stretch) - len(others)
            tally.reused_pages += len(stretch) - len(others)
            yield from earlier.copies(unchanged)


class _Tasks:
    def __init__(self, job: Job, executor: Executor, tally: Tally) -> None:
        self._job = job
        self._executor = executor
        self._tally = tally
        self._most_in_flight = _TASKS_PER_WORKER * getattr(executor, "width", usable_cores())
        self._in_flight: deque[tuple[list[Capture], Future[TaskResult]]] = deque()
        self._submitted = 0

    def read(self, captures: Iterator[Capture]) -> Iterator[pa.Table]:
        """Tasks are small at both ends, so that the cores start and finish together, and large in between."""
        ahead: list[Capture] = []
        while ahead := [*ahead, *islice(captures, _LARGEST_TASK * self._most_in_flight - len(ahead))]:
            size = min(1 + min(self._submitted, len(ahead)) // self._most_in_flight, _LARGEST_TASK)
            task, ahead = ahead[:size], ahead[size:]
            self._submitted += len(task)
            self._in_flight.append(self._submit(task))
            while len(self._in_flight) >= self._most_in_flight:
                yield from self._take_oldest()

    def finish(self) -> Iterator[pa.Table]:
        while self._in_flight:
            yield from self._take_oldest()

    def close(self) -> None:
        for _, future in self._in_flight:
            future.cancel()

    def _submit(self, captures: list[Capture]) -> tuple[list[Capture], Future[TaskResult]]:
        root = self._job.workspace.root
        archives = (root / file.partition("#")[0] for file in {capture.at.file for capture in captures})
        return captures, self._executor.submit(
            read_captures, self._job, captures, [root, *filter(Path.exists, archives)]
        )

    def _take_oldest(self) -> Iterator[pa.Table]:
        captures, future = self._in_flight.popleft()
        try:
            table, failures, damage = future.result()
        except WorkerDiedError as death:
            self._put_back(_with_culprit_failed(captures, death), death.steps_begun)
            self._tally.stopped_pages += 1
            return
        self._tally.damage += damage
        for capture, failure in zip(captures, failures, strict=False):
            self._tally.count_page(capture.url, self._job.extractor.role_of(capture.role), failure)
        if unread := captures[len(failures) :]:
            self._put_back(unread, len(failures))
        yield table

    def _put_back(self, captures: list[Capture], first: int) -> None:
        """In parts, since the rest may be as heavy as the first few, and should not wait for one worker."""
        rest = captures[first:]
        middle = first + (len(rest) + 1) // 2
        parts = filter(None, (captures[:first], captures[first:middle], captures[middle:]))
        self._in_flight.extendleft(reversed([self._submit(part) for part in parts]))


def _with_culprit_failed(captures: list[Capture], death: WorkerDiedError) -> list[Capture]:
    at = death.steps_begun - 1
    if at < 0 or captures[at].failure:
        raise ScrapeError(f"A worker stopped before it came to a page: {death}. Check [limits] and the installation.")
    return [*captures[:at], captures[at]._replace(failure=death.reason), *captures[at + 1 :]]
