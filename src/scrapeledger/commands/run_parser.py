"""Making a batch of each of a source's runs, for `parse`, `reparse` and `import --git`."""

import dataclasses
import hashlib
import re
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Executor
from contextlib import ExitStack, closing, contextmanager, suppress
from datetime import datetime
from itertools import groupby, islice

import pyarrow as pa
from msgspec.structs import asdict, astuple, replace

from scrapeledger.archive.model import Capture, Role, Run, UnreadableCaptureError
from scrapeledger.archive.reader import CaptureReader
from scrapeledger.archive.runs import signature
from scrapeledger.archive.storage import is_kept
from scrapeledger.batch.columns import TIME
from scrapeledger.batch.files import accept, read_batch
from scrapeledger.batch.info import FORMAT, Batch, BatchInfo, RunInfo
from scrapeledger.batch.pack_writer import publish_as_pack
from scrapeledger.batch.rows import rows_of
from scrapeledger.batch.writer import drafting, new_batch_id
from scrapeledger.commands.parse_log import ParseLog
from scrapeledger.commands.shared_skus import with_distinct_keys
from scrapeledger.commands.source_batches import SourceBatches, open_batches
from scrapeledger.commands.source_pool import pool_for
from scrapeledger.commands.version_changes import VersionChanges, with_reading
from scrapeledger.config.source import Source
from scrapeledger.errors import Error, Failures
from scrapeledger.extract.extractor import Extractor, load_extractor
from scrapeledger.extract.stage import ParseCounts, RunCaptures, extract_runs, load_in_worker
from scrapeledger.extract.task import ParseJob
from scrapeledger.results import Cause
from scrapeledger.showing import counted
from scrapeledger.sql import commas, count, in_memory, name
from scrapeledger.workers.cluster import open_executor
from scrapeledger.workers.pool import Workers
from scrapeledger.workspace.layout import Layout
from scrapeledger.workspace.reporting import Reporter

_MOST_ROWLESS_LISTS = 1000
_LISTS_LOOKED_AT = 20

# Thousands of runs may be so small that a task or a file for each would cost more than their pages.
_SMALL_ARCHIVE_BYTES = 300_000
_FEW_CAPTURES = 8
_FEW_ROWS = 500
_MANY_RUNS = 8
_LONG_HISTORY = 100
_RUNS_AT_ONCE = 1000

_FEED = re.compile(rb"\s*(?:<[?!](?:--.*?--|[^>]*)>\s*)*+<(?:rss|(?:\w+:)?feed|rdf:RDF)\b", re.DOTALL)
_MERCHANT = b"base.google.com/ns"


@contextmanager
def open_parser(
    workspace: Layout,
    source: Source,
    reporter: Reporter,
    cluster: str | None,
    workers: Workers | None = None,
    *,
    thorough: bool = False,
) -> Iterator["RunParser"]:
    """A parser with today's extractor, which holds the source's lock and its workers until the block ends.

    `workers` are those of a command that has other sources too.
    """
    with ExitStack() as stack:
        executor: Executor
        if workers:
            executor = stack.enter_context(pool_for(source, workers))
            extractor = load_in_worker(executor, workspace, source)
        else:
            extractor = load_extractor(workspace, source)
            executor = stack.enter_context(open_executor(source.limits, cluster))
        stored = stack.enter_context(open_batches(workspace, source, reporter, thorough=thorough))
        yield RunParser(stored, extractor, executor)


@dataclasses.dataclass
class _Reading:
    """One run that is being parsed: its counts, and facts collected from its captures."""

    run: Run
    parsed_at: datetime
    counts: ParseCounts = dataclasses.field(default_factory=ParseCounts)
    body_files: set[str] = dataclasses.field(default_factory=set)
    has_future_date: bool = False
    lost_links: list[tuple[str, str]] = dataclasses.field(default_factory=list)
    first_lists: list[Capture] = dataclasses.field(default_factory=list)

    @property
    def damage(self) -> list[str]:
        return [*map(str, self.run.damage), *self.counts.damage]

    def gather(self, captures: Iterable[Capture]) -> Iterator[Capture]:
        """Yield the captures, and collect facts about them."""
        for capture in captures:
            if capture.body_at:
                self.body_files.add(capture.body_at.file)
            if capture.fetched_at and capture.fetched_at > self.parsed_at:
                self.has_future_date = True
            if capture.role not in (Role.ITEM, Role.ROBOTS) and len(self.first_lists) < _LISTS_LOOKED_AT:
                self.first_lists.append(capture)
            if capture.route.lost_from:
                self.lost_links.append((capture.requested_url, capture.route.lost_from))
            yield capture


class RunParser:
    """Reads a source's runs in turn, each into a batch."""

    def __init__(self, stored: SourceBatches, extractor: Extractor, executor: Executor) -> None:
        self.stored = stored
        self.extractor = extractor
        self.executor = executor
        self.log = ParseLog(stored, extractor.version)
        self._extractor_info = extractor.info
        self._workspace = stored.workspace
        self._source = stored.source
        self._versions = VersionChanges(stored, extractor, executor)
        self._compared_among: int | None = None
        """The fingerprint of the source's batches, once no comparison among them is missing."""
        self._newest_crawl: Batch | None = None
        """The newest crawl that this version has parsed. Its rows are reused for unchanged pages."""
        for batch in stored.batches:
            self._note_crawl(batch)

    def is_current(self, batch: Batch) -> bool:
        """Whether parsing the batch's run again is certain to give nothing better."""
        was_whole_crawl = bool(batch.run.complete or batch.run.problem)
        return (
            batch.version == self.extractor.version
            and batch.run.id not in self.stored.lost
            and batch.info.format == FORMAT
            and batch.info.delist_after_days in {self._source.grace(is_news_feed=each) for each in (False, True)}
            and (batch.run.origin not in ("archive", "git") or was_whole_crawl == self._source.whole_crawls)
            and not batch.info.worth_retrying
            and not self._may_have_met_a_lower_limit(batch)
        )

    def add_missing_comparisons(self) -> None:
        """Compare versions that were parsed separately. New batches record this, so that it is checked only once."""
        self._compared_among = self._versions.add_missing_comparisons()

    def parse(self, run: Run, *, force: bool = False, captures: Iterable[Capture] | None = None) -> Batch:
        """Parse the run. Returns its new batch, or its last one if the result is the same.

        `force` reads every page, and always writes. `captures` are the run's, if the caller has listed them.
        """
        (batch,) = self._parse_together([(run, captures)], force)
        return batch

    def parse_each(self, runs: Iterable[Run], failures: Failures, *, force: bool = False) -> Iterator[Batch]:
        """The batch of each run that can be read. Where many in a row are small, they are read together."""
        listed = ((run, self._captures_if_few(run)) for run in runs)
        for is_small, alike in groupby(listed, lambda each: each[1] is not None):
            while waiting := deque(islice(alike, _RUNS_AT_ONCE if is_small else 1)):
                if len(waiting) >= _MANY_RUNS:
                    # On an error, the loop below retries one run at a time, so that only the bad run fails.
                    with suppress(Error, OSError):
                        for batch in self._parse_together(list(waiting), force):
                            waiting.popleft()
                            yield batch
                for run, captures in waiting:
                    with failures.caught():
                        yield self.parse(run, force=force, captures=captures)

    def _captures_if_few(self, run: Run) -> list[Capture] | None:
        """The run's captures, if it has only a few. Large archives are not opened to find out."""
        path = self._workspace.root / run.file
        run.raises_on_cold_outage = False
        with suppress(Error, OSError):
            if path.is_file() and path.stat().st_size <= _SMALL_ARCHIVE_BYTES:
                captures = list(islice(run.captures(), _FEW_CAPTURES + 1))
                if len(captures) <= _FEW_CAPTURES:
                    return captures
        return None

    def _parse_together(self, runs: Sequence[tuple[Run, Iterable[Capture] | None]], force: bool) -> Iterator[Batch]:
        readings, inputs = [], []
        for run, captures in runs:
            run.raises_on_cold_outage = False
            reading = _Reading(run, self.stored.next_parse_time(run.id))
            readings.append(reading)
            captures = run.captures(self.executor) if captures is None else captures
            inputs.append(RunCaptures(reading.gather(captures), reading.counts))
        first, newest = readings[0], self._newest_crawl
        may_reuse = len(runs) == 1 and first.run.is_native and not first.run.from_git and not force
        reuse = newest if may_reuse and newest and newest.is_sound() else None
        job = ParseJob(self._workspace, self.extractor, first.parsed_at)
        with closing(extract_runs(job, inputs, self.executor, reuse)) as results:
            read = ((each, self._finished_rows(each, tables)) for each, tables in zip(readings, results, strict=True))
            if len(runs) < _LONG_HISTORY or self._versions.may_have_other_versions:
                yield from (self._write(reading, tables, force) for reading, tables in read)
                return
            # A long history from git goes straight into the packs in which it would soon end up.
            for month, alike in groupby(((reading, list(tables)) for reading, tables in read), self._month_of_pack):
                if month:
                    yield from self._write_pack(list(alike))
                else:
                    yield from (self._write(reading, tables, force) for reading, tables in alike)

    def _finished_rows(self, reading: _Reading, tables: Iterator[pa.Table]) -> Iterator[pa.Table]:
        def stamped() -> Iterator[pa.Table]:
            for rows in tables:
                self.log.progress(reading.run, reading.counts, is_done=False)
                times = pa.repeat(pa.scalar(reading.parsed_at, TIME), len(rows))
                yield rows.set_column(rows.column_names.index("parsed_at"), "parsed_at", times)
            self.log.progress(reading.run, reading.counts, is_done=True)

        return with_distinct_keys(self._workspace, self._source, stamped())

    def _month_of_pack(self, read: tuple[_Reading, list[pa.Table]]) -> str | None:
        reading, tables = read
        run, start = reading.run, reading.counts.first_at
        if run.from_git and start and not self.stored.last_of(run.id) and sum(map(len, tables)) <= _FEW_ROWS:
            return f"{start:%Y-%m}"
        return None

    def _write(self, reading: _Reading, tables: Iterable[pa.Table], force: bool) -> Batch:
        source, run = self._source, reading.run
        with drafting(self._workspace, source.name, source.schema) as writer:
            for rows in tables:
                writer.write(rows)
            draft = writer.seal(self._info(reading, self._compared_among))
            last = self.stored.last_of(run.id)
            if last and draft.run.damaged > last.run.damaged:
                raise Error(
                    f"{reading.damage[0]} It was intact when it was first parsed, so that batch is kept. "
                    "Restore the archive from a backup to parse it again."
                )
            lost = self.stored.lost.get(run.id)
            if last and not (force or lost) and _have_same_content(self._workspace, last, draft):
                return last
            batch = self._versions.publish(draft)
            if (lost and lost.accepted) or (last and last.accepted and _has_all_of(last, batch)):
                accept(batch.path)
                batch = read_batch(batch.path)
        self._add(batch, reading, was_partial=bool(last and last.run.problem))
        return batch

    def _write_pack(self, runs: list[tuple[_Reading, list[pa.Table]]]) -> list[Batch]:
        """As `_write`, into one file. The runs are of one month, and no other version has read the source."""
        drafts = []
        among = self._compared_among
        for reading, tables in runs:
            info = self._info(reading, among)
            among = with_reading(among, info)
            drafts.append((info, tables))
        batches = publish_as_pack(self._workspace, drafts)
        for batch, (reading, _) in zip(batches, runs, strict=True):
            self._add(batch, reading, was_partial=False)
        return batches

    def _reads_news_feeds(self, reading: _Reading) -> bool:
        """Whether the run's lists are all news feeds. Their bodies are read only if that decides anything."""
        lists = [capture for capture in reading.first_lists if capture.status == 200 and not capture.failure]
        is_plainly_not = any(re.search("html|json|csv", capture.content_type or "") for capture in lists)
        if not lists or is_plainly_not or self._source.delist_after_days is not None:
            return False
        with (
            CaptureReader(self._workspace, max_body_bytes=self._source.limits.body_bytes) as reader,
            suppress(UnreadableCaptureError),
        ):
            return all(is_news_feed(reader.read(capture).body) for capture in lists)
        return False

    def _info(self, reading: _Reading, compared_among: int | None) -> BatchInfo:
        source, run = self._source, self._describe(reading)
        self.stored.require_recent(run)
        return BatchInfo(
            id=new_batch_id(),
            source=source.name,
            run=run,
            extractor=self._extractor_info,
            parsed_at=reading.parsed_at,
            schema=source.schema,
            delist_after_days=source.grace(is_news_feed=self._reads_news_feeds(reading)),
            limits=source.limits,
            worth_retrying=bool(reading.damage or reading.counts.stopped_pages or reading.has_future_date),
            compared_among=compared_among,
        )

    def _add(self, batch: Batch, reading: _Reading, *, was_partial: bool) -> None:
        self.stored.add(batch)
        self._note_crawl(batch)
        self._compared_among = with_reading(self._compared_among, batch.info)
        self.log.add(batch, reading.counts, reading.damage, was_partial=was_partial)

    def _note_crawl(self, batch: Batch) -> None:
        run, newest = batch.run, self._newest_crawl
        is_reusable = batch.version == self.extractor.version and run.origin == "fetch"
        if is_reusable and (newest is None or run.id > newest.run.id):
            self._newest_crawl = batch

    def _may_have_met_a_lower_limit(self, batch: Batch) -> bool:
        if not (batch.info.counts.failed or batch.run.problem):
            return False
        if batch.info.limits is None:
            return True
        limits = zip(astuple(batch.info.limits), astuple(self._source.limits), strict=True)
        return any(then < today for then, today in limits)

    def _describe(self, reading: _Reading) -> RunInfo:
        run, counts, damage = reading.run, reading.counts, reading.damage
        root = self._workspace.root
        should_be_whole = (run.is_native and not run.from_git) or self._source.whole_crawls
        problem = _why_partial(run, counts, damage) if should_be_whole else None
        info = RunInfo(
            id=run.id,
            origin="archive",
            file=run.file,
            file_signature=signature(root / run.file),
            complete=should_be_whole and not problem,
            problem=problem,
            cause=_cause(counts) if problem else None,
            needs=tuple(
                sorted(file for file in (reading.body_files | run.unparsed_needs) - {run.file} if is_kept(root / file))
            ),
            pages=counts.pages,
            damaged=len(damage),
            rowless_lists=tuple(sorted(counts.rowless_lists - counts.linking_lists)[:_MOST_ROWLESS_LISTS]),
            lost_link=next(iter(reading.lost_links), None),
            lost_pages=len(reading.lost_links),
        )
        if run.from_git:
            info = replace(info, origin="git", from_git=asdict(run.from_git), imported_at=run.imported_at)
        elif run.is_native:
            info = replace(info, scope=_scope(run, self._source), deny=run.deny, match=self._source.extract.match)
            return replace(info, origin="fetch", started_at=run.started_at, ended_at=run.ended_at)
        # Another tool's run lasts as long as its pages do.
        return replace(info, started_at=counts.first_at, ended_at=counts.last_at)


def _scope(run: Run, source: Source) -> str | None:
    """A hash of the settings that select pages: the crawl's own scope, and `extract.match`."""
    if run.scope is None:
        return None
    pages, dot, rest = run.scope.partition(".")
    return hashlib.sha256(f"{pages} {source.extract.match or ''}".encode()).hexdigest()[:16] + dot + rest


def _why_partial(run: Run, counts: ParseCounts, damage: list[str]) -> str | None:
    if run.stopped:
        return run.stopped
    if damage:
        return damage[0]
    if counts.failed_list_count:
        return f"{counted(counts.failed_list_count, 'list page')} failed: {counts.failed_lists[0]}"
    if not counts.pages:
        return "it holds no page to read"
    if not run.is_native and counts.itemless and not counts.items:
        return "no page gave an item. Fix `items`, or if such a page is just an empty list, add an `empty` rule"
    return counts.totals.shortfall()


def _cause(counts: ParseCounts) -> Cause:
    page = counts.first_failed_list
    if page is None:
        return "other"
    if page.status in (401, 403):
        return "refused"
    # "bare list" suggests an `empty` rule. On an outage notice or a redirect's target, that would delist every item.
    is_itemless = page.url in counts.itemless_pages and page.url == page.requested_url
    return "bare list" if is_itemless and counts.items else "failed list"


def _has_all_of(old: Batch, new: Batch) -> bool:
    """Whether `new` has at least the rows and values of `old`. If so, the user's acceptance carries over."""
    had, has = old.info.counts, new.info.counts
    return has.items >= had.items and all(has.filled.get(field, 0) >= filled for field, filled in had.filled.items())


def _have_same_content(workspace: Layout, last: Batch, draft: Batch) -> bool:
    def gist(batch: Batch) -> tuple[object, ...]:
        info = batch.info
        return batch.version, info.format, info.delist_after_days, info.counts, replace(info.run, file_signature="")

    if gist(last) != gist(draft) or not last.is_sound():
        return False
    return _rows_hash(workspace, last) == _rows_hash(workspace, draft)


def _rows_hash(workspace: Layout, batch: Batch) -> int:
    """A hash of what was read from each capture, independent of the order of rows."""
    columns = ["capture_id", "position", "outcome", "source_id", "fetched_at", "errors", *batch.info.fields_read]
    with in_memory(workspace) as db:
        return count(db, f"SELECT coalesce(sum(hash({commas(map(name, columns))})), 0) FROM {rows_of(batch)}")


def is_news_feed(body: bytes) -> bool:
    """Whether this is RSS or Atom. A Merchant feed is written in those too, but lists a whole catalogue."""
    return bool(_FEED.match(body.removeprefix(b"\xef\xbb\xbf"))) and _MERCHANT not in body
