"""For each run, the two versions' readings of it, or the reason why there are not two."""

import re
import subprocess
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from scrapeledger.archive.model import Run, UnreadableCaptureError
from scrapeledger.archive.runs import RunFinder
from scrapeledger.audit.compare.comparison import Gap, Obstacle, Setting
from scrapeledger.batch.columns import ITEM, arrow_schema
from scrapeledger.batch.files import check_intact, parse_order, run_order
from scrapeledger.batch.info import Batch, ExtractorInfo, RunInfo
from scrapeledger.batch.rows import (
    other_readings_of,
    rows_of,
)
from scrapeledger.batch.writer import BatchWriter
from scrapeledger.config.schema import Schema, breach
from scrapeledger.config.source import load_source
from scrapeledger.errors import Error, UsageError, suggest
from scrapeledger.extract.extractor import Extractor, load_extractor
from scrapeledger.extract.stage import ParseCounts, extract_captures
from scrapeledger.showing import show_days
from scrapeledger.sql import Connection, count, literal, row
from scrapeledger.workspace.layout import Layout
from scrapeledger.workspace.reporting import Reporter
from scrapeledger.workspace.times import Window, now

IS_ITEM = f"outcome = {literal(ITEM)}"
SLICE_ROWS = 200_000

_STAMPS = "outcome, capture_id, source_id, position, capture_offset, url, fetched_at"
_NO_DETAIL = "NULL::MAP(VARCHAR, VARCHAR) AS branches, NULL::MAP(VARCHAR, VARCHAR) AS errors"


def rows_in(batch: Batch, window: Window) -> str:
    bounds = [
        f"fetched_at {sign} {literal(moment)}" for sign, moment in zip((">=", "<="), window, strict=True) if moment
    ]
    return f"FROM {rows_of(batch)} WHERE {' AND '.join(bounds) or 'true'}"


def slices(db: Connection, rows: str) -> Iterator[str]:
    """Conditions that cut a large run into stretches of time, each of which can be joined in memory.

    A capture's rows share their time, and batches are nearly in time order, so a slice reads little of either file.
    """
    parts = count(db, f"SELECT count(*) FROM ({rows})") // SLICE_ROWS + 1
    shares = [number / parts for number in range(1, parts)]
    cuts = shares and row(db, f"SELECT approx_quantile(fetched_at, {shares}::FLOAT[]) FROM ({rows})")[0]
    since = "true"
    for cut in sorted(set(cuts or ())):
        yield f"{since} AND fetched_at < {literal(cut)}"
        since = f"fetched_at >= {literal(cut)}"
    yield since


def read_at_deploy(rows: str, carriers: list[Batch]) -> tuple[str, str]:
    """Those of `rows` that the version of `carriers` also read when it took over, and how it read them.

    Such readings record neither branches nor the order of duplicates, so both are left out on both sides.
    """
    only_once = "QUALIFY count(*) OVER (PARTITION BY capture_id, source_id) = 1"
    readings = f"""
        FROM (SELECT DISTINCT * FROM {other_readings_of(*carriers)})
        {only_once}"""
    items = f"FROM ({rows}) WHERE {IS_ITEM} {only_once}"
    return (
        f"""SELECT * EXCLUDE (branches, errors), {_NO_DETAIL}
            FROM ({items}) SEMI JOIN ({readings}) USING (capture_id, source_id)""",
        f"""SELECT *, {_NO_DETAIL}
            FROM (SELECT {_STAMPS} FROM ({items})) JOIN ({readings}) USING (capture_id, source_id)""",
    )


WORKING = "working"
_COMMIT_LENGTH = 7
_WHOLE_HASH = re.compile("[0-9a-f]{40}")


@dataclass(frozen=True)
class Version:
    info: ExtractorInfo
    schema: Schema
    extractor: Extractor | None = None
    """Only the version on disk can be run."""

    @property
    def id(self) -> str:
        return self.info.version

    def __str__(self) -> str:
        details = [WORKING] * bool(self.extractor) + [f"commit {self.info.git_commit}"] * bool(self.info.git_commit)
        return f"{self.id} ({', '.join(details)})" if details else self.id


def choose_versions(
    workspace: Layout, source: str, batches: list[Batch], old: str | None, new: str | None
) -> tuple[Version, Version]:
    """OLD alone is compared with the working extractor."""
    versions = _Versions(workspace, source, batches)
    chosen = (versions.named(old), versions.named(new or WORKING)) if old else versions.default()
    if problem := breach(chosen[0].schema, chosen[1].schema):
        raise UsageError(f"The schema of {chosen[1]} breaks the contract: {problem}")
    return chosen


class _Versions:
    def __init__(self, workspace: Layout, source: str, batches: list[Batch]) -> None:
        self._workspace, self._source = workspace, source
        newest_first = sorted((b for b in batches if b.run.origin != "import"), key=parse_order, reverse=True)
        if not newest_first:
            raise Error(f"No capture of {source!r} has been parsed yet. Run `scrape-cli run {source}` first.")
        self._stamps = [batch.info.extractor for batch in newest_first]
        self._by_id: dict[str, Version] = {}
        for batch in newest_first:
            self._by_id.setdefault(batch.version, Version(batch.info.extractor, batch.info.schema))
        self._stored = list(self._by_id)
        # Stored versions can be audited even if the source file is gone or half edited.
        with suppress(UsageError):
            working = self._working()
            self._by_id[working.id] = working
            self._stamps.append(working.info)

    def default(self) -> tuple[Version, Version]:
        newest, *earlier = (self._by_id[version] for version in self._stored)
        if newest.extractor or not self._workspace.source_file(self._source).exists():
            return next(iter(earlier), newest), newest
        return newest, self.named(WORKING)

    def named(self, name: str) -> Version:
        if name == WORKING:
            return next((version for version in self._by_id.values() if version.extractor), None) or self._working()
        found = {version for version in self._by_id if version.startswith(name.lower())} | self._at_commit(name)
        found = found or self._at_commit(self._resolved_by_git(name))
        if len(found) > 1:
            rivals = ", ".join(str(self._by_id[version]) for version in sorted(found))
            raise UsageError(f"{name!r} fits more than one version of {self._source!r}: {rivals}. Name one of them.")
        if not found:
            names = [WORKING, *self._by_id, *(stamp.git_commit for stamp in self._stamps if stamp.git_commit)]
            raise UsageError(f"No version of {self._source!r} is known as {name!r}. {suggest(name, names)}")
        return self._by_id[found.pop()]

    def _at_commit(self, name: str | None) -> set[str]:
        """A commit means the extractor as it was committed, rather than the edits that were made on top of it."""
        if not name:
            return set()
        stamped = [(stamp.git_commit, stamp.version) for stamp in self._stamps if stamp.git_commit]
        short = name[:_COMMIT_LENGTH] if _WHOLE_HASH.fullmatch(name) else name
        fitting = [(commit, version) for commit, version in stamped if commit.startswith((name, short))]
        clean = {version for commit, version in fitting if not commit.endswith("-dirty")}
        return clean or {version for _, version in fitting}

    def _resolved_by_git(self, name: str) -> str | None:
        """A tag, a branch or `HEAD~2`, as the short commit that stamps hold."""
        command = ["git", "rev-parse", "--verify", "--quiet", "--end-of-options", f"{name}^{{commit}}"]
        try:
            done = subprocess.run(command, cwd=self._workspace.root, capture_output=True, check=True, text=True)
        except (OSError, subprocess.CalledProcessError):
            return None
        return done.stdout[:_COMMIT_LENGTH]

    def _working(self) -> Version:
        extractor = load_extractor(self._workspace, load_source(self._workspace, self._source))
        return Version(extractor.info, extractor.source.schema, extractor)


def differing_settings(old: Version, new: Version) -> list[Setting]:
    before, after = dict(_settings(old)), dict(_settings(new))
    return [
        Setting(key, before.get(key), after.get(key)) for key in before | after if before.get(key) != after.get(key)
    ]


def _settings(version: Version) -> Iterator[tuple[str, Any]]:
    info, schema = version.info, version.schema
    yield from ((f"extract.{key}", value) for key, value in info.extract.items() if key != "fields")
    yield from ((f"extract.fields.{name}", rules) for name, rules in info.extract.get("fields", {}).items())
    yield from ((f"python.{name}", digest[:12]) for name, digest in info.python_files.items())
    yield from ((f"libraries.{name}", release) for name, release in info.libraries.items())
    yield from (("schema.table", schema.table), ("schema.version", schema.version))
    yield from ((f"schema.fields.{name}", msgspec.to_builtins(field)) for name, field in schema.fields.items())


class WorkingReader:
    def __init__(
        self, workspace: Layout, extractor: Extractor, executor: Executor, folder: Path, batches: list[Batch]
    ) -> None:
        self._workspace, self._extractor, self._executor, self._folder = workspace, extractor, executor, folder
        self._finder = RunFinder(workspace, extractor.source.name, (batch.run.file for batch in batches))
        self._previous: Batch | None = None

    def find(self, stored: Batch) -> Run | None:
        return self._finder.find(stored.run.id, stored.run.file, stored.run.needs)

    def read(self, run: Run, stored: Batch, reporter: Reporter) -> Batch:
        """A draft, which lasts until the next is read. Raises if the run has been damaged since `stored`."""
        schema, tally = self._extractor.source.schema, ParseCounts()
        path, reuse = self._folder / f"{stored.info.id}.parquet", self._previous if run.own else None
        with closing(BatchWriter(path, schema, arrow_schema(schema))) as writer:
            captures = run.captures(self._executor)
            for table in extract_captures(
                self._workspace, self._extractor, captures, self._executor, tally, parsed_at=now(), reuse=reuse
            ):
                writer.write(table)
                reporter.progress("read pages", tally.pages)
            reporter.progress("read pages", tally.pages, tally.pages)
            draft = writer.seal(replace(stored.info, schema=schema))
        if self._previous:
            self._previous.path.unlink()
        self._previous = draft
        damage = [*map(str, run.damage), *tally.damage]
        if len(damage) > stored.run.damaged:
            raise UnreadableCaptureError(f"{min(damage).rstrip('.')}. `scrape-cli verify` tells more.")
        return draft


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
        if not all(batch.exists() for batch in (old, new) if batch):
            return Obstacle.ROWS_PRUNED
        if not all(self._is_intact(batch) for batch in (old, new) if batch):
            return Obstacle.DAMAGED
        if old and new:
            return self._rows(old), self._rows(new)
        found = self._complete(stored, self._versions[1 if old else 0])
        return found if old or isinstance(found, Obstacle) else (found[1], found[0])

    def _complete(self, stored: Batch, other: Version) -> Pair | Obstacle:
        """The stored rows, and then the other version's, which has no batch of this run."""
        working = self._working if other.extractor else None
        try:
            if working and (run := working.find(stored)):
                return self._rows(stored), self._rows(working.read(run, stored, self._reporter))
        except UnreadableCaptureError as error:
            self._warn_once(error)
            return Obstacle.DAMAGED
        # What OLD read only on the side was never stored, so it would overstate the damage.
        in_part = self._read_at_deploy(stored, other) if other is self._versions[1] else None
        return in_part or (Obstacle.CAPTURES_GONE if working else Obstacle.ONE_VERSION)

    def _read_at_deploy(self, stored: Batch, other: Version) -> Pair | None:
        carriers = [batch for batch in self._batches if batch.version == other.id and batch.info.has_other_readings]
        if carriers := [batch for batch in carriers if batch.exists() and self._is_intact(batch)]:
            pair = read_at_deploy(self._rows(stored), carriers)
            if count(self._db, f"SELECT count(*) FROM ({pair[0]})"):
                self._left_out[Obstacle.IN_PART].append(stored.run)
                return pair
        return None

    def _rows(self, batch: Batch) -> str:
        return rows_in(batch, self._window)

    def _is_intact(self, batch: Batch) -> bool:
        try:
            check_intact(batch)
        except Error as error:
            self._warn_once(error)
            return False
        return True

    def _warn_once(self, error: Error) -> None:
        """One damaged file may stand in the way of many runs."""
        if str(error) not in map(str, self._reporter.result.findings):
            self._reporter.warn(str(error))
