"""`parse`: a batch for each run that has none."""

from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import contextmanager, suppress
from datetime import datetime, timedelta
from pathlib import Path

import pyarrow as pa
from msgspec.structs import astuple, replace

from scrapeledger.archive.model import Capture, ColdStorageError, Run, UnreadableCaptureError, pointers_in
from scrapeledger.archive.reader import CaptureReader
from scrapeledger.archive.runs import ParsedFiles, find_runs, likely_ids, open_run, signature
from scrapeledger.archive.storage import ColdCheck, is_cold, is_kept, unfinished_files
from scrapeledger.batch.base import newest_schemas, read_bases
from scrapeledger.batch.files import check_intact, check_owner, list_batches
from scrapeledger.batch.info import Batch, BatchInfo, RunInfo
from scrapeledger.batch.rows import rows_of
from scrapeledger.batch.writer import drafting, new_batch_id, publish_batch
from scrapeledger.config.schema import first_breach
from scrapeledger.config.source import Source
from scrapeledger.errors import BusyError, Error, Failures, UsageError
from scrapeledger.extract.extractor import Extractor, load_extractor
from scrapeledger.extract.stage import ParseCounts, extract_captures
from scrapeledger.showing import counted
from scrapeledger.sql import commas, count, in_memory, name
from scrapeledger.store.neighbours import find_neighbours, neighbour_pointers, with_readings
from scrapeledger.store.plan import make_plan
from scrapeledger.workers.cluster import open_executor
from scrapeledger.workspace import locks
from scrapeledger.workspace.files import sweep_drafts
from scrapeledger.workspace.layout import Layout
from scrapeledger.workspace.reporting import Reporter
from scrapeledger.workspace.times import Window, now


class SourceBatches:
    """What a source has stored so far: its batches, and the bases of those pruned. The caller holds `locks.parsing`."""

    def __init__(self, workspace: Layout, source: Source, reporter: Reporter) -> None:
        self.workspace, self.source = workspace, source
        sweep_drafts(workspace.rows(source.name))
        self.bases = read_bases(workspace, source.name)
        self.pruned = [batch for base in self.bases for batch in base.batches]
        self.closed_runs = {batch.run.id for batch in self.pruned}
        self.batches = list_batches(workspace, source.name, reporter.warn)
        check_owner(workspace, source.name, [*self.batches, *self.pruned])
        self.cold = ColdCheck(workspace)
        self._check_contract()

    def last_of(self, run_id: str) -> Batch | None:
        return next((batch for batch in reversed(self.batches) if batch.run.id == run_id), None)

    def next_parse_time(self, run_id: str) -> datetime:
        """The batch parsed last counts, so a clock that was set back must not reorder them."""
        last = self.last_of(run_id)
        return max(now(), last.info.parsed_at + timedelta(microseconds=1)) if last else now()

    def reusable(self, version: str) -> Batch | None:
        """The newest crawl that this version has read."""
        alike = [batch for batch in self.batches if batch.version == version and batch.run.origin == "fetch"]
        with suppress(Error):
            if newest := max(alike, key=lambda batch: batch.run.id, default=None):
                check_intact(newest)
                return newest
        return None

    def _check_contract(self) -> None:
        own = (batch.info.schema for batch in (*self.pruned, *self.batches))
        if problem := first_breach((*own, *newest_schemas(self.workspace)), self.source.schema):
            raise UsageError(f"{self.source.schema_path}: {problem}")


def publish_with_bridge(shelf: SourceBatches, draft: Batch, extractor: Extractor, executor: Executor) -> Batch:
    """Publish `draft` with its version's readings of the neighbouring captures, as far as those can be had."""
    try:
        return _publish(shelf, draft, extractor, executor)
    except ColdStorageError as error:
        # The storage failed after it had answered, and that must not hold up the run either.
        shelf.cold.give_up(error)
        return _publish(shelf, draft, extractor, executor)


def _publish(shelf: SourceBatches, draft: Batch, extractor: Extractor, executor: Executor) -> Batch:
    workspace, source = shelf.workspace, shelf.source
    plan = make_plan(source.schema.table, shelf.batches, shelf.bases)
    with in_memory(workspace) as db:
        if not find_neighbours(db, workspace, draft, plan):
            return publish_batch(workspace, draft)
        with (
            drafting(workspace, source.name, source.schema) as reread,
            drafting(workspace, source.name, source.schema, other_readings=True) as whole,
        ):
            captures = _captures(shelf, neighbour_pointers(db))
            parsed_at = draft.info.parsed_at
            for rows in extract_captures(workspace, extractor, captures, executor, ParseCounts(), parsed_at=parsed_at):
                reread.write(rows)
            for rows in with_readings(db, draft, reread.seal(draft.info)):
                whole.write(rows)
            return publish_batch(workspace, whole.seal(draft.info))


def _captures(shelf: SourceBatches, pointers: pa.Table) -> Iterator[Capture]:
    with CaptureReader(shelf.workspace, max_body_bytes=shelf.source.limits.body_bytes) as reader:
        for row in (row for rows in pointers.to_batches(10_000) for row in rows.to_pylist()):
            at, body_at = pointers_in(row)
            # Without the capture, a difference is logged with the cause `unknown`.
            if any(shelf.cold.obstacle(pointer.file) for pointer in (at, body_at) if pointer):
                continue
            with suppress(UnreadableCaptureError):
                capture = reader.locate(at, body_at)
                if capture.capture_id == row["capture_id"]:
                    yield capture._replace(requested_url=row["requested_url"])


DAMAGE_NAMED = 5


class BatchMaker:
    """Reads a source's runs in turn, and keeps the totals for one summary."""

    def __init__(self, shelf: SourceBatches, extractor: Extractor, executor: Executor, reporter: Reporter) -> None:
        self.shelf, self.extractor, self.executor, self.reporter = shelf, extractor, executor, reporter
        self.workspace, self.source = shelf.workspace, shelf.source
        self.tallies: list[ParseCounts] = []

    def is_current(self, batch: Batch) -> bool:
        """Is it sure that parsing its run again would give nothing better?"""
        was_whole_crawl = bool(batch.run.complete or batch.run.problem)
        return (
            batch.version == self.extractor.version
            and batch.info.delist_after_days == self.source.delist_after_days
            and (batch.run.origin != "archive" or was_whole_crawl == self.source.whole_crawls)
            and not batch.info.worth_retrying
            and not self._may_have_met_a_lower_limit(batch)
        )

    def _may_have_met_a_lower_limit(self, batch: Batch) -> bool:
        if not (batch.info.counts.failed or batch.run.problem):
            return False
        if batch.info.limits is None:
            return True
        return any(
            then < now for then, now in zip(astuple(batch.info.limits), astuple(self.source.limits), strict=True)
        )

    def make(self, run: Run, *, force: bool = False) -> Batch:
        """The run's new batch, or its last one if that says the same. `force` reads every page, and always writes."""
        run.insists_on_cold = False
        workspace, source, tally = self.workspace, self.source, ParseCounts()
        parsed_at = self.shelf.next_parse_time(run.id)
        reuse = self.shelf.reusable(self.extractor.version) if run.own and not force else None
        notes = _Notes(parsed_at)
        with drafting(workspace, source.name, source.schema) as writer:
            captures = notes.taken_from(run.captures(self.executor))
            tables = extract_captures(
                workspace, self.extractor, captures, self.executor, tally, parsed_at=parsed_at, reuse=reuse
            )
            for table in tables:
                writer.write(table)
                self.reporter.progress(f"parse {source.name}", tally.pages)
            self.reporter.progress(f"parse {source.name}", tally.pages, tally.pages)
            damage = [*map(str, run.damage), *tally.damage]
            info = BatchInfo(
                id=new_batch_id(),
                source=source.name,
                run=self._describe(run, tally, damage, notes.body_files),
                extractor=self.extractor.info,
                parsed_at=parsed_at,
                schema=source.schema,
                delist_after_days=source.delist_after_days,
                limits=source.limits,
                worth_retrying=bool(damage or tally.stopped_pages or notes.has_future_date),
            )
            draft = writer.seal(info)
            self._refuse_new_damage(draft, damage)
            last = self.shelf.last_of(run.id)
            if last and not force and self._says_the_same(last, draft):
                return last
            batch = self._publish(draft)
        self.shelf.batches.append(batch)
        self.tallies.append(tally)
        self._warn(batch, tally, damage)
        return batch

    def summarise(self, stage: str) -> None:
        def total(name: str) -> int:
            return sum(getattr(tally, name) for tally in self.tallies)

        result = self.reporter.of(self.source.name)
        if self.tallies:
            result.pages, result.failed_pages = total("pages"), total("failed_pages")
            result.items, result.gone, result.failed_rows = total("items"), total("gone"), total("failed")
        unchanged = f" ({total('reused_pages'):,} unchanged)" if total("reused_pages") else ""
        found = [counted(total("items"), "item"), *(f"{total(n):,} {n}" for n in ("gone", "failed") if total(n))]
        for field in dict.fromkeys(field for tally in self.tallies for field in tally.unreadable):
            found.append(f"{sum(tally.unreadable[field] for tally in self.tallies):,} unreadable {field}")
        read = f"{counted(len(self.tallies), 'run')}, {counted(total('pages'), 'page')}{unchanged}"
        outcome = f"{read}: {', '.join(found)} (extractor {self.extractor.version})" if self.tallies else "nothing new"
        self.reporter.note(f"{stage} {self.source.name}: {outcome}")

    def _describe(self, run: Run, tally: ParseCounts, damage: list[str], body_files: set[str]) -> RunInfo:
        problem = run.stopped or next(iter(damage), None)
        if tally.failed_list_count and not problem:
            problem = f"{counted(tally.failed_list_count, 'list page')} failed: {tally.failed_lists[0]}"
        if not tally.pages and not problem:
            problem = "it holds no page to read"
        should_be_whole = run.own or self.source.whole_crawls
        return RunInfo(
            id=run.id,
            origin="fetch" if run.own else "archive",
            file=run.file,
            file_signature=signature(self.workspace.root / run.file),
            # Another tool's run lasts as long as its pages do, and the writer takes their times from the rows.
            started_at=run.started_at if run.own else None,
            ended_at=run.ended_at if run.own else None,
            complete=should_be_whole and not problem,
            problem=problem if should_be_whole else None,
            needs=tuple(sorted(file for file in body_files - {run.file} if is_kept(self.workspace.root / file))),
            damaged=len(damage),
        )

    def _refuse_new_damage(self, draft: Batch, damage: list[str]) -> None:
        earlier = self.shelf.last_of(draft.run.id)
        if earlier and draft.run.damaged > earlier.run.damaged:
            raise Error(
                f"{damage[0]} It was sound when it was first parsed, so that reading stays. "
                "Restore the archive from a backup to parse it again."
            )

    def _says_the_same(self, last: Batch, draft: Batch) -> bool:
        def gist(batch: Batch) -> tuple[object, ...]:
            info = batch.info
            return batch.version, info.delist_after_days, info.counts, replace(info.run, file_signature="")

        if gist(last) != gist(draft):
            return False
        try:
            check_intact(last)
        except Error:
            return False
        return _rows_hash(self.workspace, last) == _rows_hash(self.workspace, draft)

    def _publish(self, draft: Batch) -> Batch:
        if {batch.version for batch in self.shelf.batches} <= {draft.version}:
            return publish_batch(self.workspace, draft)

        return publish_with_bridge(self.shelf, draft, self.extractor, self.executor)

    def _warn(self, batch: Batch, tally: ParseCounts, damage: list[str]) -> None:
        file, warn = batch.run.file, self.reporter.warn
        for line in damage[:DAMAGE_NAMED]:
            warn(line)
        if damage[DAMAGE_NAMED:]:
            warn(f"{file} is damaged in {len(damage):,} places; `scrape-cli verify` lists them. The rest was read.")
        if batch.run.problem:
            warn(f"{file} is a partial run, so only a page that is gone can delist an item: {batch.run.problem}")
        rows = tally.items + tally.gone + tally.failed
        shares = [(tally.failed_pages, tally.pages, "page"), (tally.failed, rows, "row")]
        failed, total, noun = max(shares, key=lambda share: share[0] / (share[1] or 1))
        if failed * 10 > total:
            reasons = (f"{why} ({n:,}, such as {tally.examples[why]})" for why, n in tally.reasons.most_common(3))
            warn(f"{file}: {failed:,} of {counted(total, noun)} failed: {'; '.join(reasons)}")


class _Notes:
    """What a run's captures show on their way to the workers."""

    def __init__(self, parsed_at: datetime) -> None:
        self._parsed_at = parsed_at
        self.body_files: set[str] = set()
        self.has_future_date = False

    def taken_from(self, captures: Iterator[Capture]) -> Iterator[Capture]:
        for capture in captures:
            if capture.body_at:
                self.body_files.add(capture.body_at.file)
            if capture.fetched_at and capture.fetched_at > self._parsed_at:
                self.has_future_date = True
            yield capture


def _rows_hash(workspace: Layout, batch: Batch) -> int:
    """Of what was read from each capture, in any order of rows."""
    columns = ["capture_id", "position", "outcome", "source_id", "fetched_at", "errors", *batch.info.fields_read]
    with in_memory(workspace) as db:
        return count(db, f"SELECT coalesce(sum(hash({commas(map(name, columns))})), 0) FROM {rows_of(batch)}")


def parse(
    workspace: Layout,
    source: Source,
    reporter: Reporter,
    *,
    files: list[Path] | None = None,
    cluster: str | None = None,
) -> None:
    """Make a batch of each of `files`, or else of each run that has none. One bad archive does not stop the rest."""
    with Failures() as failures, parsing(workspace, source, reporter, cluster) as maker:
        shelf = maker.shelf
        if files is None:
            _seal_abandoned_runs(workspace, source.name)
            for run in unparsed_runs(shelf, reporter, failures):
                with failures.caught():
                    reporter.wrote(source.name, maker.make(run).path)
        for path in files or ():
            with failures.caught():
                run = open_run(workspace, path, reporter, source.name)
                last = shelf.last_of(run.id)
                if run.id in shelf.closed_runs:
                    reporter.note(f"{run.file} is skipped: `prune --rows` has closed the history of its time.")
                elif last and maker.is_current(last) and is_kept(workspace.root / last.run.file):
                    reporter.wrote(source.name, last.path)
                else:
                    reporter.wrote(source.name, maker.make(run).path)
        maker.summarise("parse")


@contextmanager
def parsing(workspace: Layout, source: Source, reporter: Reporter, cluster: str | None) -> Iterator[BatchMaker]:
    extractor = load_extractor(workspace, source)
    with locks.using_files(workspace), locks.parsing(workspace, source.name):
        shelf = SourceBatches(workspace, source, reporter)
        with open_executor(source.limits, cluster) as executor:
            yield BatchMaker(shelf, extractor, executor, reporter)


def unparsed_runs(
    shelf: SourceBatches, reporter: Reporter, failures: Failures, window: Window | None = None
) -> Iterator[Run]:
    """The runs that have no batch. One in cold storage is left alone if it may lie outside `window`."""
    workspace, source, batches = shelf.workspace, shelf.source.name, [*shelf.pruned, *shelf.batches]
    parsed, seen = ParsedFiles(workspace, (batch.run for batch in batches)), {batch.run.id for batch in batches}
    for path in find_runs(workspace, source):
        with failures.caught():
            if parsed.run_in(path):
                continue
            if is_cold(path):
                if seen & likely_ids(workspace, path):
                    continue
                waiting = f"{workspace.relative(path)} is in cold storage and has no batch."
                if window and any(window):
                    reporter.note(f"{waiting} `scrape-cli parse {source}` reads it.")
                    continue
                if obstacle := shelf.cold.obstacle(workspace.relative(path)):
                    reporter.warn(f"{waiting} {obstacle}")
                    continue
            run = open_run(workspace, path, reporter, source)
            if run.id not in seen:
                seen.add(run.id)
                yield run


def _seal_abandoned_runs(workspace: Layout, source: str) -> None:
    if unfinished_files(workspace, source):
        from scrapeledger.archive.writer import seal_abandoned

        # If the lock is held, the file is not abandoned: a crawl is writing it.
        with suppress(BusyError), locks.fetching(workspace, source):
            seal_abandoned(workspace, source)
