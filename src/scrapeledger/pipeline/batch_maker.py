"""One run to one batch."""

from collections.abc import Iterator
from concurrent.futures import Executor
from datetime import datetime

from msgspec.structs import astuple, replace

from scrapeledger.archive.kept import is_kept
from scrapeledger.archive.model import Capture, Run
from scrapeledger.archive.parsed import signature
from scrapeledger.batch.files import check_intact
from scrapeledger.batch.info import Batch, BatchInfo, RunInfo
from scrapeledger.batch.writer import drafting, new_batch_id, publish_batch
from scrapeledger.extract.extractor import Extractor
from scrapeledger.extract.run import extract_captures
from scrapeledger.extract.tally import Tally
from scrapeledger.pipeline.shelf import Shelf
from scrapeledger.workspace.errors import ScrapeError
from scrapeledger.workspace.layout import Workspace
from scrapeledger.workspace.reporting import Reporter, counted

DAMAGE_NAMED = 5


class BatchMaker:
    """Reads a source's runs in turn, and keeps the totals for one summary."""

    def __init__(self, shelf: Shelf, extractor: Extractor, executor: Executor, reporter: Reporter) -> None:
        self.shelf, self.extractor, self.executor, self.reporter = shelf, extractor, executor, reporter
        self.workspace, self.source = shelf.workspace, shelf.source
        self.tallies: list[Tally] = []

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
        workspace, source, tally = self.workspace, self.source, Tally()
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

        unchanged = f" ({total('reused_pages'):,} unchanged)" if total("reused_pages") else ""
        found = [counted(total("items"), "item"), *(f"{total(n):,} {n}" for n in ("gone", "failed") if total(n))]
        for field in dict.fromkeys(field for tally in self.tallies for field in tally.unreadable):
            found.append(f"{sum(tally.unreadable[field] for tally in self.tallies):,} unreadable {field}")
        read = f"{counted(len(self.tallies), 'run')}, {counted(total('pages'), 'page')}{unchanged}"
        outcome = f"{read}: {', '.join(found)} (extractor {self.extractor.version})" if self.tallies else "nothing new"
        self.reporter.note(f"{stage} {self.source.name}: {outcome}")

    def _describe(self, run: Run, tally: Tally, damage: list[str], body_files: set[str]) -> RunInfo:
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
            raise ScrapeError(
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
            check_intact(last.path)
        except ScrapeError:
            return False
        return _rows_hash(self.workspace, last) == _rows_hash(self.workspace, draft)

    def _publish(self, draft: Batch) -> Batch:
        if {batch.version for batch in self.shelf.batches} <= {draft.version}:
            return publish_batch(self.workspace, draft)
        from scrapeledger.pipeline.bridge import publish_with_bridge

        return publish_with_bridge(self.shelf, draft, self.extractor, self.executor)

    def _warn(self, batch: Batch, tally: Tally, damage: list[str]) -> None:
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


def _rows_hash(workspace: Workspace, batch: Batch) -> int:
    """Of what was read from each capture, in any order of rows."""
    from scrapeledger.store.connection import in_memory
    from scrapeledger.store.sql import commas, count, name, parquet

    columns = ["capture_id", "position", "outcome", "source_id", "fetched_at", "errors", *batch.info.fields_read]
    with in_memory(workspace) as db:
        return count(db, f"SELECT coalesce(sum(hash({commas(map(name, columns))})), 0) FROM {parquet(batch.path)}")
