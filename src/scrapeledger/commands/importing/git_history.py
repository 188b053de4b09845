"""`import --git`: a run for each version of a file in a repository, and a batch of each."""

import hashlib
from bisect import bisect_right
from collections import Counter
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import NamedTuple

from scrapeledger.archive.history import HistoryWriter
from scrapeledger.archive.model import GitOrigin
from scrapeledger.archive.storage import archives_in, pruned_files
from scrapeledger.commands.importing.repository import FileVersion, Repository
from scrapeledger.commands.run_parser import open_parser
from scrapeledger.commands.source_batches import SourceBatches
from scrapeledger.config.source import Source
from scrapeledger.errors import Failures
from scrapeledger.results import Finding
from scrapeledger.showing import counted, show_days
from scrapeledger.store.ingested import CLOCK_SKEW
from scrapeledger.workspace import locks
from scrapeledger.workspace.layout import Layout
from scrapeledger.workspace.reporting import Reporter
from scrapeledger.workspace.times import file_stamp, now

_TICK = timedelta(microseconds=1)
_BEFORE_THE_WEB = datetime(1990, 1, 1, tzinfo=UTC).timestamp()
_LAST_SECOND = datetime(9999, 1, 1, tzinfo=UTC).timestamp()


class _VersionRun(NamedTuple):
    """A version, and the run that it is or will be."""

    version: FileVersion
    run_id: str
    moment: datetime | None
    """None if it has no plausible date."""
    is_new: bool


def import_history(workspace: Layout, source: Source, folder: Path, path: str, reporter: Reporter) -> None:
    """Save each version of `path` that the source lacks, and parse every saved version that has no batch."""
    repository = Repository(folder)
    path = repository.from_root(path)
    versions = repository.versions(path)
    with Failures() as failures, open_parser(workspace, source, reporter, None) as parser:
        with failures.caught(), locks.fetching(workspace, source.name):
            _keep_new(parser.stored, repository, path, versions)
        runs = [run for run in parser.stored.unparsed_runs(failures, leave_cold=True) if run.from_git]
        parser.log.versions_to_read = len(runs)
        for batch in parser.parse_each(runs, failures):
            reporter.wrote(source.name, batch.path)
        if runs:
            parser.log.summarise("parse")


def _keep_new(stored: SourceBatches, repository: Repository, path: str, versions: list[FileVersion]) -> None:
    source, reporter = stored.source, stored.reporter
    label = f"import {source.name}"
    started_at = now()
    history = _as_runs(_with_new_content(versions), _known_runs(stored), started_at + CLOCK_SKEW)
    compression = source.fetch.compression if source.fetch else "zstd"
    writer = HistoryWriter(stored.workspace, source.name, path, compression=compression, imported_at=started_at)
    kept: list[tuple[FileVersion, datetime]] = []
    undated, in_lfs = [], []
    with closing(writer), repository.reading() as blobs:
        for done, (version, run_id, moment, is_new) in enumerate(history, 1):
            if not is_new:
                writer.skip(run_id)
            elif moment is None:
                undated.append(version)
            else:
                with blobs.content(version) as body:
                    if body is None:
                        in_lfs.append(version)
                    else:
                        writer.write(run_id, moment, GitOrigin(repository.name, version.path, version.commit), body)
                        kept.append((version, moment))
            reporter.progress(label, done, len(history))
    reporter.note(f"{label}: {path}: {_summary(kept, versions)}")

    def left_out(rule: str, some: list[FileVersion], why: str, remedy: str) -> None:
        if some:
            problem = f"Left out: {counted(len(some), 'version')} of {path} {why}, from commit {some[0].commit[:12]}."
            reporter.warn(Finding(rule, problem, remedy, source=source.name))

    left_out("undated commit", undated, "dated in the future or before 1990", "Check the clock that made it.")
    left_out("git lfs", in_lfs, "whose content is in Git LFS", "Run `git lfs fetch --all` there, and import again.")
    if repository.is_shallow and history[0].is_new:
        problem = f"{repository.name} is a shallow clone, without the commits before {versions[0].commit[:12]}."
        remedy = "Run `git fetch --unshallow` there, and import again."
        reporter.warn(Finding("shallow clone", problem, remedy, source=source.name))


def _summary(kept: list[tuple[FileVersion, datetime]], versions: list[FileVersion]) -> str:
    summary = "no new version"
    if kept:
        summary = f"{counted(len(kept), 'new version')} ({show_days(moment for _, moment in kept)})"
    redated = sum(abs(moment.timestamp() - version.authored) >= 1 for version, moment in kept)
    if redated:
        summary += f"; {redated:,} with a date out of order, kept in the order of the commits"
    if not versions[-1].blob:
        summary += f"; commit {versions[-1].commit[:12]} deleted or renamed the file, which delists nothing"
    return summary


def _with_new_content(versions: list[FileVersion]) -> list[FileVersion]:
    """The versions whose content changed. A deletion, rename or change of mode says nothing about the site."""
    blobs_before = [None, *(version.blob for version in versions)]
    return [each for each, before in zip(versions, blobs_before, strict=False) if each.blob not in (None, before)]


def _known_runs(stored: SourceBatches) -> dict[str, datetime | None]:
    """Every run that the source has or had, with its time if a batch records it."""
    workspace = stored.workspace
    folder = workspace.captures(stored.source.name)
    pruned = (workspace.root / file for file in pruned_files(workspace))
    files = [*archives_in(folder), *(file for file in pruned if file.parent == folder)]
    known: dict[str, datetime | None] = {file.name.partition(".")[0]: None for file in files}
    return known | {batch.run.id: batch.run.started_at for batch in (*stored.pruned, *stored.batches)}


def _as_runs(versions: list[FileVersion], known: dict[str, datetime | None], latest: datetime) -> list[_VersionRun]:
    """Each version gets a time after that of the one before, so that the store follows the order of the commits."""
    runs = []
    previous = None
    for version, run_id, seconds in zip(versions, _run_ids(versions), _dates(versions, latest), strict=True):
        moment = known.get(run_id)
        if moment is None and seconds is not None:
            moment = datetime.fromtimestamp(seconds, UTC)
            if previous and moment <= previous:
                moment = previous + _TICK
        previous = moment or previous
        runs.append(_VersionRun(version, run_id, moment, is_new=run_id not in known))
    return runs


def _run_ids(versions: list[FileVersion]) -> list[str]:
    """An id for each version, from its author date and content. Those survive a rebase and match in every clone."""
    seen: Counter[tuple[int, str | None]] = Counter()
    ids = []
    for version in versions:
        identity = (version.authored, version.blob)
        seen[identity] += 1
        digest = hashlib.sha256(f"{version.blob} {seen[identity]}".encode()).hexdigest()
        stamp = file_stamp(datetime.fromtimestamp(min(version.authored, _LAST_SECOND), UTC))
        ids.append(f"{stamp}-{int(digest[4:], 16) % 10**6:06}{digest[:4]}")
    return ids


def _dates(versions: list[FileVersion], latest: datetime) -> list[int | None]:
    """A date for each version: the author date if it is in order, else the committer date, else an adjacent one."""
    end = int(latest.timestamp())
    dates = _in_order([each.authored if _BEFORE_THE_WEB <= each.authored <= end else None for each in versions])
    following: list[int | None] = [None]
    for date in reversed(dates[1:]):
        following.append(date or following[-1])
    previous = None
    for at, (version, after) in enumerate(zip(versions, reversed(following), strict=True)):
        if dates[at] is None:
            if (previous or _BEFORE_THE_WEB) <= version.committed <= (after or end):
                dates[at] = version.committed
            elif after or version.authored <= end:
                dates[at] = previous or after
        previous = dates[at] or previous
    return dates


def _in_order(dates: list[int | None]) -> list[int | None]:
    """Keep the longest non-decreasing subsequence and blank the rest, so that one wrong clock moves no other commit."""
    # Work from the end, so that when two dates conflict the earlier commit keeps its date.
    starts: list[int] = []
    negated: list[int] = []
    next_of: dict[int, int | None] = {}
    for at, date in reversed(list(enumerate(dates))):
        if date is not None:
            length = bisect_right(negated, -date)
            next_of[at] = starts[length - 1] if length else None
            starts[length : length + 1] = [at]
            negated[length : length + 1] = [-date]
    kept: list[int | None] = [None] * len(dates)
    place = starts[-1] if starts else None
    while place is not None:
        kept[place] = dates[place]
        place = next_of[place]
    return kept
