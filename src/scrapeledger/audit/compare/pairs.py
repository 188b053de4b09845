"""For each run, the two versions' readings of it, or the reason why there are not two."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from scrapeledger.archive.model import UnreadableCaptureError
from scrapeledger.audit.compare.readings import read_at_deploy, rows_in
from scrapeledger.audit.compare.report import Gap, Obstacle
from scrapeledger.audit.compare.versions import Version
from scrapeledger.audit.compare.working import WorkingReader
from scrapeledger.batch.files import check_intact, run_order
from scrapeledger.batch.info import Batch, RunInfo
from scrapeledger.store.sql import Connection, count
from scrapeledger.workspace.errors import ScrapeError
from scrapeledger.workspace.reporting import Reporter
from scrapeledger.workspace.times import Window, show_days

Pair = tuple[str, str]
"""Two queries for rows of the same captures."""


class Pairing:
    def __init__(
        self,
        db: Connection,
        versions: tuple[Version, Version],
        batches: list[Batch],
        window: Window,
        working: WorkingReader | None,
        reporter: Reporter,
    ) -> None:
        """`batches` are in the order of parsing, pruned ones included."""
        self._db, self._versions, self._batches = db, versions, batches
        self._window, self._working, self._reporter = window, working, reporter
        self._left_out: defaultdict[Obstacle, list[RunInfo]] = defaultdict(list)

    def pairs(self) -> Iterator[Pair]:
        """Oldest first. Each pair is good only until the next is asked for."""
        runs: defaultdict[str, dict[str, Batch]] = defaultdict(dict)
        for batch in sorted(self._batches, key=run_order):
            if self._window.overlaps(batch.run.started_at, batch.run.ended_at):
                runs[batch.run.id][batch.version] = batch
        for done, by_version in enumerate(runs.values(), 1):
            found = self._pair(by_version)
            if isinstance(found, Obstacle):
                self._left_out[found].append(next(iter(by_version.values())).run)
            else:
                yield found
            self._reporter.progress("compare runs", done, len(runs))

    def gaps(self) -> list[Gap]:
        return [
            Gap(reason, len(runs), show_days(time for run in runs for time in (run.started_at, run.ended_at) if time))
            for reason, runs in self._left_out.items()
        ]

    def _pair(self, by_version: dict[str, Batch]) -> Pair | Obstacle:
        old, new = (by_version.get(version.id) for version in self._versions)
        if any(batch.run.origin == "import" for batch in by_version.values()):
            return Obstacle.IMPORTED
        if (stored := old or new) is None:
            return Obstacle.OTHER_VERSION
        if not all(batch.path.exists() for batch in (old, new) if batch):
            return Obstacle.ROWS_PRUNED
        if not all(self._is_intact(batch) for batch in (old, new) if batch):
            return Obstacle.DAMAGED
        if old and new:
            return self._rows(old.path), self._rows(new.path)
        found = self._complete(stored, self._versions[1 if old else 0])
        return found if old or isinstance(found, Obstacle) else (found[1], found[0])

    def _complete(self, stored: Batch, other: Version) -> Pair | Obstacle:
        """The stored rows, and then the other version's, which has no batch of this run."""
        working = self._working if other.extractor else None
        try:
            if working and (run := working.find(stored)):
                return self._rows(stored.path), self._rows(working.read(run, stored, self._reporter))
        except UnreadableCaptureError as error:
            self._warn_once(error)
            return Obstacle.DAMAGED
        # What OLD read only on the side was never stored, so it would overstate the damage.
        in_part = self._read_at_deploy(stored, other) if other is self._versions[1] else None
        return in_part or (Obstacle.CAPTURES_GONE if working else Obstacle.ONE_VERSION)

    def _read_at_deploy(self, stored: Batch, other: Version) -> Pair | None:
        carriers = [batch for batch in self._batches if batch.version == other.id and batch.info.has_other_readings]
        if carriers := [batch for batch in carriers if batch.path.exists() and self._is_intact(batch)]:
            pair = read_at_deploy(self._rows(stored.path), carriers)
            if count(self._db, f"SELECT count(*) FROM ({pair[0]})"):
                self._left_out[Obstacle.IN_PART].append(stored.run)
                return pair
        return None

    def _rows(self, path: Path) -> str:
        return rows_in(path, self._window)

    def _is_intact(self, batch: Batch) -> bool:
        try:
            check_intact(batch.path)
        except ScrapeError as error:
            self._warn_once(error)
            return False
        return True

    def _warn_once(self, error: ScrapeError) -> None:
        """One damaged file may stand in the way of many runs."""
        if str(error) not in self._reporter.warnings:
            self._reporter.warn(str(error))
