"""Reading a run's captures into tables of rows. Workers read the pages, and unchanged pages reuse their rows."""

import re
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Executor, Future
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from itertools import chain, groupby, islice, pairwise
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
from msgspec import structs

from scrapeledger.archive.model import GIT_SCHEME, Capture, PageCards, Pointer, Role
from scrapeledger.archive.revisits import with_losses_failed
from scrapeledger.archive.storage import archive_of
from scrapeledger.batch.columns import FAILED, GONE, ITEM, ITEMLESS, PAGE_ERROR
from scrapeledger.batch.info import Batch
from scrapeledger.batch.rows import RowGroups
from scrapeledger.config.source import Source
from scrapeledger.errors import Error
from scrapeledger.extract.card_join import CardJoin
from scrapeledger.extract.extractor import Extractor, load_extractor
from scrapeledger.extract.rows import storable
from scrapeledger.extract.task import PageResult, ParseJob, TaskResult, read_captures, stamped
from scrapeledger.extract.totals import Totals
from scrapeledger.page.block_pages import SAYS
from scrapeledger.workers.pool import WorkerDiedError, usable_cores
from scrapeledger.workspace.layout import Layout
from scrapeledger.workspace.times import now

_CLOCK_SKEW = timedelta(minutes=10)
_LISTS_NAMED = 5
_DISTINCT_REASONS = 100
_OTHER_REASONS = "other reasons"
_DIGEST = "input_digest"
_LARGEST_TASK = 128
_TASKS_PER_WORKER = 4
_REUSE_CHUNK = 8192
_FEW_PAGES = 32
_FEW_BYTES = 300_000


@dataclass
class ParseCounts:
    """Counts of a run's pages and rows. `extract_runs` fills them in as it goes."""

    pages: int = 0
    """This includes list pages and sitemaps, but not the pages that `match` leaves out."""
    reused_pages: int = 0
    failed_pages: int = 0
    stopped_pages: int = 0
    """Failed pages whose worker ran out of time or memory, or died."""
    items: int = 0
    gone: int = 0
    failed: int = 0
    """`items`, `gone` and `failed` count rows."""
    unreadable: Counter[str] = field(default_factory=Counter)
    """How many items have an unreadable value, by field."""
    itemless: int = 0
    failed_list_count: int = 0
    """Any failed list page makes the run partial."""
    failed_lists: list[str] = field(default_factory=list)
    """The first few, as "URL: reason"."""
    first_failed_list: Capture | None = field(default=None, compare=False)
    itemless_pages: set[str] = field(default_factory=set)
    reasons: Counter[str] = field(default_factory=Counter)
    """Why rows failed, and why pages that have no row did."""
    examples: dict[str, str] = field(default_factory=dict)
    """A URL for each reason, with what that page says."""
    damage: list[str] = field(default_factory=list)
    """A line for each capture whose body is damaged or missing, apart from those in the run's own `damage`."""
    notes: dict[str, str] = field(default_factory=dict)
    """The guesses that were made in reading pages, each with an example URL."""
    totals: Totals = field(default_factory=Totals, compare=False)
    rowless_lists: set[str] = field(default_factory=set)
    """The URLs of the list pages and sitemaps that did not fail and have no row of their own."""
    linking_lists: set[str] = field(default_factory=set)
    """The URLs of the list pages that some row was linked from."""
    first_at: datetime | None = None
    last_at: datetime | None = None
    """The times of the first and last pages, including pages that give no row."""

    def timed(self, capture: Capture) -> Capture:
        """Widen `first_at` and `last_at` to include the capture, and return it."""
        if capture.fetched_at:
            self.first_at = min(self.first_at or capture.fetched_at, capture.fetched_at)
            self.last_at = max(self.last_at or capture.fetched_at, capture.fetched_at)
        return capture

    def count_page(self, capture: Capture, role: Role, page: PageResult) -> None:
        """Counts a page that was read, with the reason if it failed."""
        self.pages += 1
        if page.damage:
            self.damage.append(page.damage)
        if page.note:
            self.notes.setdefault(page.note, storable(capture.url))
        self.rowless_lists.update(page.rowless_lists)
        if page.total:
            self.totals.add(page.total)
        failure = page.failure
        if failure is None:
            return
        if page.was_stopped:
            self.stopped_pages += 1
        self.failed_pages += 1
        if role is not Role.ITEM:
            self.failed_list_count += 1
            self.first_failed_list = self.first_failed_list or capture
            if len(self.failed_lists) < _LISTS_NAMED:
                place = capture.url
                if capture.requested_url != capture.url:
                    place = f"{capture.requested_url}: redirected to {capture.url}"
                self.failed_lists.append(f"{storable(place)}: {failure}")
        if role not in (Role.ITEM, Role.LIST):
            self._count_reason(failure, storable(capture.url))

    def count_rows(self, table: pa.Table) -> None:
        """Counts rows by outcome, with the reasons for failed ones and the unreadable values."""
        self.linking_lists.update(pc.unique(table["_linked_from"]).drop_null().to_pylist())
        for batch in table.select(["outcome", "errors", "url"]).to_batches():
            self.itemless_pages.update(batch["url"].filter(pc.equal(batch["outcome"], ITEMLESS)).to_pylist())
            counted = pc.value_counts(batch["outcome"]).to_pylist()
            outcomes = Counter({each["values"]: each["counts"] for each in counted})
            self.items += outcomes[ITEM]
            self.gone += outcomes[GONE]
            self.failed += outcomes[FAILED]
            self.itemless += outcomes[ITEMLESS]
            if len(batch["errors"].keys):
                self._count_errors(batch)

    def _count_errors(self, batch: pa.RecordBatch) -> None:
        for outcome, errors, url in zip(*batch.to_pydict().values(), strict=True):
            if errors and outcome == ITEM:
                self.unreadable.update(name for name, _ in errors)
            elif outcome == FAILED:
                self._count_reason(dict(errors)[PAGE_ERROR], url)

    def _count_reason(self, reason: str, url: str) -> None:
        # Pages that fail for one reason may say different things, so their words are not counted as part of it.
        reason, _, words = reason.partition(SAYS)
        if words:
            url += f", which says {words.removesuffix(')')}"
        if reason not in self.reasons and len(self.reasons) >= _DISTINCT_REASONS:
            reason = _OTHER_REASONS
        self.reasons[reason] += 1
        self.examples.setdefault(reason, url)


class RunCaptures(NamedTuple):
    """The captures of one run, and the counts to fill in as they are read."""

    captures: Iterable[Capture]
    counts: ParseCounts
    whole: Iterable[Capture] | None = None
    """All of the run's captures, if only some are to be read."""


def load_in_worker(executor: Executor, workspace: Layout, source: Source) -> Extractor:
    """As `load_extractor`, but a Python extractor is loaded in a worker, where a crash cannot harm other sources."""
    if not source.extract.python:
        return load_extractor(workspace, source)
    try:
        return executor.submit(load_extractor, workspace, source).result()
    except WorkerDiedError as death:
        raise source.mistake("extract.python", f"loading it failed: {death}") from None


def extract_captures(
    workspace: Layout,
    extractor: Extractor,
    captures: Iterable[Capture],
    executor: Executor,
    counts: ParseCounts,
    *,
    parsed_at: datetime,
    reuse: Batch | None = None,
    whole_run: Iterable[Capture] | None = None,
) -> Iterator[pa.Table]:
    """`extract_runs`, for one run. If `captures` are only part of it, their cards are sought in `whole_run`."""
    job = ParseJob(workspace, extractor, parsed_at)
    for tables in extract_runs(job, [RunCaptures(captures, counts, whole_run)], executor, reuse):
        yield from tables


def extract_runs(
    job: ParseJob, runs: Sequence[RunCaptures], executor: Executor, reuse: Batch | None = None
) -> Generator[Iterator[pa.Table], None, None]:
    """For each run in turn, the tables of its rows. Runs share tasks, since a task costs more than a small page.

    Rows come in capture order, except those copied from `reuse`, an earlier batch. That needs a single run.
    """
    with closing(_numbered_tables(job, runs, executor, reuse)) as tables:
        groups = groupby(tables, itemgetter(0))
        group = next(groups, None)
        for number in range(len(runs)):
            if group and group[0] == number:
                yield (rows for _, rows in group[1])
                group = next(groups, None)
            else:
                yield iter(())


def _numbered_tables(
    job: ParseJob, runs: Sequence[RunCaptures], executor: Executor, reuse: Batch | None
) -> Generator[tuple[int, pa.Table], None, None]:
    run_of_file: dict[str, int] = {}

    def pages() -> Iterator[Capture]:
        for number, run in enumerate(runs):
            for page in _pages(job, run, executor):
                run_of_file[storable(page.at.file)] = number
                yield page

    def count_page(capture: Capture, page: PageResult) -> None:
        counts = runs[run_of_file[storable(capture.at.file)]].counts
        counts.count_page(capture, job.extractor.role_of(capture.role), page)

    with closing(_Tasks(job, executor, count_page)) as tasks:
        tables = _with_reuse(job, reuse, pages(), tasks, runs[0].counts) if reuse else tasks.read(pages())
        for table in chain(tables, tasks.finish()):
            files = pc.run_end_encode(table["capture_file"].combine_chunks())
            ends = dict(zip(map(run_of_file.get, files.values.to_pylist()), files.run_ends.to_pylist(), strict=True))
            for number, (start, end) in zip(ends, pairwise([0, *ends.values()]), strict=True):
                assert number is not None
                runs[number].counts.count_rows(table[start:end])
                yield number, table[start:end]


def _pages(job: ParseJob, run: RunCaptures, executor: Executor) -> Iterator[Capture]:
    """The captures that are to be read, each with its cards."""
    source = job.extractor.source
    # This comes before `match` and reuse, so that neither can hide a loss.
    captures = _with_both_roles_marked(with_losses_failed(job.workspace, run.captures, run.counts.damage.append))
    with ExitStack() as stack:
        if source.extract.card:
            join = stack.enter_context(closing(CardJoin(source)))
            _find_cards(job, executor, join, captures if run.whole is None else run.whole)
            captures = map(join.with_cards, join.captures() if run.whole is None else captures)
        for capture in _matching(captures, source.extract.match):
            yield run.counts.timed(_dated(capture, job.parsed_at))


def cards_of(
    workspace: Layout, extractor: Extractor, page: Capture, run: Iterable[Capture], executor: Executor
) -> PageCards:
    """The cards in `run` that link to one of its pages."""
    with closing(CardJoin(extractor.source)) as join:
        _find_cards(ParseJob(workspace, extractor, now()), executor, join, run)
        return join.with_cards(page).cards


def _find_cards(job: ParseJob, executor: Executor, join: CardJoin, run: Iterable[Capture]) -> None:
    """Has workers search the run's list pages, since an item's card may come before or after its page."""
    matches = re.compile(job.extractor.source.extract.match or "").search
    join.hold(
        _with_both_roles_marked(run), lambda capture: bool(matches(capture.url) or matches(capture.requested_url))
    )

    def add_cards(capture: Capture, page: PageResult) -> None:
        join.add(capture, page.cards, page.failure)

    with closing(_Tasks(replace(job, finds_cards=True), executor, add_cards)) as tasks:
        for _ in chain(tasks.read(join.list_pages()), tasks.finish()):
            pass
    join.settle()


def _with_both_roles_marked(captures: Iterable[Capture]) -> Iterator[Capture]:
    """Mark a list page that gave no link as `repeated` if it is also an item page, whichever capture came first.

    Such pages are yielded last, since it may take a later capture to show this.
    """
    both = set()
    waiting = []
    for capture in captures:
        if capture.route.repeated:
            both.add(capture.requested_url)
        if capture.role is Role.LINKS and not (capture.failure or capture.gave_links):
            waiting.append(capture)
        else:
            yield capture
    for capture in waiting:
        yield capture._replace(route=structs.replace(capture.route, repeated=capture.requested_url in both))


def _matching(captures: Iterable[Capture], match: str | None) -> Iterator[Capture]:
    """Filter by `match`. A list page that it leaves out is still read for links, since its failure matters."""
    wanted = re.compile(match or "").search
    for capture in captures:
        if capture.role is Role.ROBOTS:
            continue
        if capture.role in (Role.LINKS, Role.SITEMAP) or wanted(capture.url) or wanted(capture.requested_url):
            yield capture
        elif capture.url.startswith(GIT_SCHEME):
            yield capture  # `match` is about the site's URLs, and not about files in git.
        elif capture.role is Role.LIST:
            yield capture._replace(role=Role.LINKS)


def _dated(capture: Capture, parsed_at: datetime) -> Capture:
    """Fail a capture whose date is unreadable or in the future, since history is ordered by date."""
    if capture.fetched_at is None:
        return capture._replace(failure=capture.failure or "the capture's date is unreadable")
    if capture.fetched_at > parsed_at + _CLOCK_SKEW:
        return capture._replace(fetched_at=None, failure="the capture's date is in the future; check the clocks")
    return capture


def _with_reuse(
    job: ParseJob, batch: Batch, pages: Iterator[Capture], tasks: "_Tasks", counts: ParseCounts
) -> Iterator[pa.Table]:
    with closing(_EarlierBatch(job, batch)) as earlier:
        while chunk := list(islice(pages, _REUSE_CHUNK)):
            unchanged, others = earlier.split(chunk)
            yield from tasks.read(iter(others))
            counts.pages += len(chunk) - len(others)
            counts.reused_pages += len(chunk) - len(others)
            yield from earlier.copies(unchanged)


class _Tasks:
    """The tasks in flight, oldest first. A page that kills its worker fails, and the others are sent again."""

    def __init__(self, job: ParseJob, executor: Executor, on_page: Callable[[Capture, PageResult], None]) -> None:
        """`on_page` is called for each capture in order, just before the table with its rows is yielded."""
        self._job = job
        self._executor = executor
        self._on_page = on_page
        self._stopped: set[Pointer] = set()
        self._most_in_flight = _TASKS_PER_WORKER * getattr(executor, "width", usable_cores())
        self._in_flight: deque[tuple[list[Capture], Future[TaskResult]]] = deque()
        self._submitted = 0

    def read(self, captures: Iterator[Capture]) -> Iterator[pa.Table]:
        """Tasks are small at both ends, so that the cores start and finish together, and large in between."""
        most_ahead = _LARGEST_TASK * self._most_in_flight
        ahead = list(islice(captures, _FEW_PAGES + 1))
        smallest = len(ahead) if self._is_little_work(ahead) else 1
        while ahead:
            size = min(smallest + min(self._submitted, len(ahead)) // self._most_in_flight, _LARGEST_TASK)
            task = ahead[:size]
            del ahead[:size]
            self._submitted += len(task)
            self._in_flight.append(self._submit(task))
            while len(self._in_flight) >= self._most_in_flight:
                yield from self._take_oldest()
            # Listing captures takes time too, so the first tasks do not wait for more than they need.
            ahead += islice(captures, min(self._submitted + _FEW_PAGES, most_ahead) - len(ahead))

    def finish(self) -> Iterator[pa.Table]:
        while self._in_flight:
            yield from self._take_oldest()

    def close(self) -> None:
        for _, future in self._in_flight:
            future.cancel()

    def _is_little_work(self, captures: list[Capture]) -> bool:
        """Whether one worker can read these before a second could start. Only whole archives have a known size."""
        if not 1 < len(captures) <= _FEW_PAGES:
            return False
        files = {pointer.file for capture in captures for pointer in (capture.at, capture.body_at) if pointer}
        try:
            return sum((self._job.workspace.root / file).stat().st_size for file in files) <= _FEW_BYTES
        except OSError:
            return False

    def _submit(self, captures: list[Capture]) -> tuple[list[Capture], Future[TaskResult]]:
        root = self._job.workspace.root
        archives = (root / archive_of(self._job.workspace, file) for file in {capture.at.file for capture in captures})
        shared = [root, *filter(Path.exists, archives)]
        return captures, self._executor.submit(read_captures, self._job, captures, shared)

    def _take_oldest(self) -> Iterator[pa.Table]:
        captures, future = self._in_flight.popleft()
        try:
            result = future.result()
        except WorkerDiedError as death:
            self._put_back(_with_culprit_failed(captures, death), death.steps_begun)
            self._stopped.add(captures[death.steps_begun - 1].at)
            return
        for capture, page in zip(captures, result.pages, strict=False):
            self._on_page(capture, page._replace(was_stopped=True) if capture.at in self._stopped else page)
        if unread := captures[len(result.pages) :]:
            self._put_back(unread, len(result.pages))
        yield result.table(self._job)

    def _put_back(self, captures: list[Capture], first: int) -> None:
        """Resubmit captures as several tasks, since the rest may be as slow as the first few."""
        rest = captures[first:]
        middle = first + (len(rest) + 1) // 2
        parts = filter(None, (captures[:first], captures[first:middle], captures[middle:]))
        self._in_flight.extendleft(reversed([self._submit(part) for part in parts]))


def _with_culprit_failed(captures: list[Capture], death: WorkerDiedError) -> list[Capture]:
    at = death.steps_begun - 1
    if at < 0 or captures[at].failure:
        raise Error(f"A worker stopped before it could read a page: {death}. Check [limits] and the installation.")
    return [*captures[:at], captures[at]._replace(failure=death.reason), *captures[at + 1 :]]


class _EarlierBatch:
    """A batch from which the rows of unchanged pages are copied.

    Only the digests stay in memory. Rows are read by row group, of which a part of the crawl touches few.
    """

    def __init__(self, job: ParseJob, batch: Batch) -> None:
        self._job = job
        self._file: RowGroups | None = None
        self._digests: list[pa.Array] = []
        try:
            self._file = RowGroups(batch)
            self._digests = [self._checked_digests(group) for group in range(len(self._file))]
        except (OSError, KeyError, pa.ArrowException):
            # A damaged batch is for `verify` to report. Here it only means that every page is read.
            pass

    def split(self, captures: list[Capture]) -> tuple[dict[bytes, list[Capture]], list[Capture]]:
        """The captures whose rows are here, by digest, and the others."""
        digests = [self._job.input_digest(capture) for capture in captures]
        wanted = pa.array(digests, pa.binary())
        held = pa.chunked_array(self._digests, pa.binary())
        present = set(held.filter(pc.is_in(held, wanted)).to_pylist())
        found: defaultdict[bytes, list[Capture]] = defaultdict(list)
        others: list[Capture] = []
        for capture, digest in zip(captures, digests, strict=True):
            if digest is not None and digest in present:
                found[digest].append(capture)
            else:
                others.append(capture)
        return found, others

    def copies(self, found: dict[bytes, list[Capture]]) -> Iterator[pa.Table]:
        """The rows of the captures that `split` found, with those captures' stamps."""
        wanted = pa.array(list(found), pa.binary())
        originals: dict[bytes, str] = {}
        for group, digests in enumerate(self._digests):
            if pc.any(pc.is_in(digests, wanted)).as_py():
                table = self._read(group)
                yield self._restamped(table.filter(pc.is_in(table[_DIGEST], wanted)), found, originals)

    def close(self) -> None:
        if self._file is not None:
            self._file.close()

    def _restamped(self, table: pa.Table, found: dict[bytes, list[Capture]], originals: dict[bytes, str]) -> pa.Table:
        rows = []
        capture_of_row = []
        numbers: dict[Capture, int] = {}
        keys = zip(table[_DIGEST].to_pylist(), table["capture_id"].to_pylist(), strict=True)
        for row, (digest, capture_id) in enumerate(keys):
            # Two URLs may lead to one page, in the earlier run as in this one.
            if originals.setdefault(digest, capture_id) == capture_id:
                for capture in found[digest]:
                    rows.append(row)
                    capture_of_row.append(numbers.setdefault(capture, len(numbers)))
        table = table.take(pa.array(rows, pa.int64()))
        columns = dict(zip(table.column_names, table.columns, strict=True))
        return stamped(self._job, columns, list(numbers), capture_of_row)

    def _checked_digests(self, group: int) -> pa.Array:
        """A row group's digests. It reads every column, so that damage shows before any row is reused."""
        return pc.unique(self._read(group)[_DIGEST]).drop_null()

    def _read(self, group: int) -> pa.Table:
        assert self._file is not None
        return self._file.read(group, self._job.schema)
