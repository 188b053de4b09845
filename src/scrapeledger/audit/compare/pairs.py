"""Finding both versions' rows for each run, or the reason why one version's are not to be had."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from concurrent.futures import Executor
from contextlib import closing
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import cast

from scrapeledger.archive.model import Run, UnreadableCaptureError
from scrapeledger.archive.runs import RunFinder
from scrapeledger.audit.compare.comparison import Obstacle, RunsLeftOut
from scrapeledger.audit.compare.versions import ComparedVersion
from scrapeledger.audit.tallies import IS_ITEM
from scrapeledger.batch.columns import arrow_schema
from scrapeledger.batch.files import check_intact, run_order
from scrapeledger.batch.info import Batch, BatchInfo, RunInfo
from scrapeledger.batch.rows import other_readings_of, rows_of, unpacked
from scrapeledger.batch.writer import BatchWriter, new_batch_id
from scrapeledger.errors import Error
from scrapeledger.extract.extractor import Extractor
from scrapeledger.extract.stage import ParseCounts, extract_captures
from scrapeledger.results import Finding
from scrapeledger.showing import show_days
from scrapeledger.sql import Connection, count, literal
from scrapeledger.workspace.layout import Layout
from scrapeledger.workspace.reporting import Reporter
from scrapeledger.workspace.times import Window, now

RowPair = tuple[str, str]
"""Two SQL relations of rows from the same captures."""


@dataclass
class Pairing:
    """Goes through a source's runs, finding the old and the new version's rows for each."""

    db: Connection
    workspace: Layout
    source: str
    versions: tuple[ComparedVersion, ComparedVersion]
    batches: list[Batch]
    """In the order of parsing, pruned ones included."""
    window: Window
    readers: "list[RunReader | None]"
    """One for each version that can be run."""
    reporter: Reporter

    def __post_init__(self) -> None:
        self._finder = RunFinder(self.workspace, self.source, (batch.run.file for batch in self.batches))
        self._left_out: defaultdict[Obstacle, list[RunInfo]] = defaultdict(list)

    def pairs(self, unparsed: Iterable[Run]) -> Iterator[RowPair]:
        """Oldest first, and then the runs that have no batch. Each pair is good until the next is asked for."""
        runs: defaultdict[str, dict[str, Batch]] = defaultdict(dict)
        for batch in sorted(self.batches, key=run_order):
            if self.window.overlaps(batch.run.started_at, batch.run.ended_at):
                runs[batch.run.id][batch.version] = batch
        for done, by_version in enumerate(self._unpacking(runs.values()), 1):
            found = self._pair(by_version)
            if isinstance(found, Obstacle):
                self._left_out[found].append(next(iter(by_version.values())).run)
            else:
                yield found
            self.reporter.progress("compare runs", done, len(runs))
        for run in unparsed:
            info = RunInfo(id=run.id, origin="fetch", file=run.file)
            found = self._completed([None, None], info, run)
            if isinstance(found, Obstacle):
                self._left_out[found].append(info)
            else:
                yield found

    def _unpacking(self, runs: Iterable[dict[str, Batch]]) -> Iterator[dict[str, Batch]]:
        compared = {version.id for version in self.versions}
        for _, neighbours in groupby(runs, lambda by_version: next(iter(by_version.values())).path.parent):
            of_month = list(neighbours)
            batches = [by_version[version] for by_version in of_month for version in compared.intersection(by_version)]
            with unpacked(self.db, batches):
                yield from of_month

    def left_out(self) -> list[RunsLeftOut]:
        """The runs that `pairs` could not give in full."""
        return [
            RunsLeftOut(
                reason, len(runs), show_days(time for run in runs for time in (run.started_at, run.ended_at) if time)
            )
            for reason, runs in self._left_out.items()
        ]

    def _pair(self, by_version: dict[str, Batch]) -> RowPair | Obstacle:
        old, new = (by_version.get(version.id) for version in self.versions)
        if any(batch.run.origin == "import" for batch in by_version.values()):
            return Obstacle.IMPORTED
        if not (old or new or all(self.readers)):
            return Obstacle.OTHER_VERSION
        if not all(batch.exists() for batch in (old, new) if batch):
            return Obstacle.ROWS_PRUNED
        if not all(self._is_intact(batch) for batch in (old, new) if batch):
            return Obstacle.DAMAGED
        if old and new:
            return self._rows(old), self._rows(new)
        found: RowPair | Obstacle = Obstacle.ONE_VERSION
        if self.readers[1 if old else 0]:
            found = self._completed([old, new], (old or new or next(iter(by_version.values()))).run)
        # Only OLD's batches are paired so. What OLD read beside a batch of NEW never reached the store.
        if old and found in (Obstacle.ONE_VERSION, Obstacle.CAPTURES_GONE):
            return self._read_at_version_change(old, self.versions[1]) or found
        return found

    def _completed(self, batches: list[Batch | None], info: RunInfo, run: Run | None = None) -> RowPair | Obstacle:
        """The two versions' rows, where each that has no batch reads the run now."""
        try:
            run = run or self._finder.find(info.id, info.file, info.needs)
            if run is None:
                return Obstacle.CAPTURES_GONE
            old, new = (
                self._rows(batch or cast(RunReader, reader).read(run, info, self.reporter))
                for batch, reader in zip(batches, self.readers, strict=True)
            )
        except UnreadableCaptureError as error:
            self._warn_once(error)
            return Obstacle.DAMAGED
        return old, new

    def _read_at_version_change(self, stored: Batch, other: ComparedVersion) -> RowPair | None:
        """The stored rows that `other` also read when it was first used, and its rows for the same captures."""
        batches = [batch for batch in self.batches if batch.version == other.id and batch.info.has_other_readings]
        batches = [batch for batch in batches if batch.exists() and self._is_intact(batch)]
        if not batches:
            return None
        pair = _pair_with_other_readings(self._rows(stored), batches)
        if not count(self.db, f"SELECT count(*) FROM {pair[0]}"):
            return None
        self._left_out[Obstacle.IN_PART].append(stored.run)
        return pair

    def _rows(self, batch: Batch) -> str:
        conditions = ["true"]
        if self.window.since:
            conditions.append(f"fetched_at >= {literal(self.window.since)}")
        if self.window.until:
            conditions.append(f"fetched_at <= {literal(self.window.until)}")
        return f"(FROM {rows_of(batch)} WHERE {' AND '.join(conditions)})"

    def _is_intact(self, batch: Batch) -> bool:
        try:
            check_intact(batch.path)
        except Error as error:
            self._warn_once(error)
            return False
        return True

    def _warn_once(self, error: Error) -> None:
        """Warn of a damaged file only once, although many runs may need it."""
        finding = Finding("damaged file", str(error), source=self.source)
        if finding not in self.reporter.result.findings:
            self.reporter.warn(finding)


def _pair_with_other_readings(rows: str, batches: list[Batch]) -> RowPair:
    """Pair `rows` with the values that `batches` kept from reading the same captures again.

    Those record neither the rule that was used nor the order of duplicates, so both are left out on both sides.
    """
    only_once = "QUALIFY count(*) OVER (PARTITION BY capture_id, source_id) = 1"
    readings = f"(FROM (SELECT DISTINCT * FROM {other_readings_of(*batches)}) {only_once})"
    items = f"(FROM {rows} WHERE {IS_ITEM} {only_once})"
    stamps = "outcome, capture_id, source_id, position, capture_offset, url, fetched_at"
    no_detail = "NULL::MAP(VARCHAR, VARCHAR) AS branches, NULL::MAP(VARCHAR, VARCHAR) AS errors"
    return (
        f"""(SELECT * EXCLUDE (branches, errors), {no_detail}
             FROM {items} SEMI JOIN {readings} USING (capture_id, source_id))""",
        f"""(SELECT *, {no_detail}
             FROM (SELECT {stamps} FROM {items}) JOIN {readings} USING (capture_id, source_id))""",
    )


@dataclass
class RunReader:
    """Reads saved runs with one extractor, into temporary batches in `folder`."""

    workspace: Layout
    extractor: Extractor
    executor: Executor
    folder: Path
    previous: Batch | None = None

    def read(self, run: Run, known: RunInfo, reporter: Reporter) -> Batch:
        """A temporary batch, which lasts until the next is read. Raises if the run has more damage than is `known`."""
        source = self.extractor.source
        schema = source.schema
        info = BatchInfo(
            id=new_batch_id(),
            source=source.name,
            run=known,
            extractor=self.extractor.info,
            parsed_at=now(),
            schema=schema,
            delist_after_days=0,
        )
        counts = ParseCounts()
        path = self.folder / f"{info.id}.parquet"
        reuse = self.previous if run.is_native else None
        with closing(BatchWriter(path, schema, arrow_schema(schema))) as writer:
            captures = run.captures(self.executor)
            for table in extract_captures(
                self.workspace, self.extractor, captures, self.executor, counts, parsed_at=now(), reuse=reuse
            ):
                writer.write(table)
                reporter.progress("read pages", counts.pages)
            reporter.progress("read pages", counts.pages, counts.pages)
            draft = writer.seal(info)
        if self.previous:
            self.previous.path.unlink()
        self.previous = draft
        damage = [*map(str, run.damage), *counts.damage]
        if len(damage) > known.damaged:
            raise UnreadableCaptureError(f"{min(damage).rstrip('.')}. `scrape-cli verify` tells more.")
        return draft
