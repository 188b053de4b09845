"""Finding a source's runs, opening one, and telling which have been parsed."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from concurrent.futures import Executor
from contextlib import AbstractContextManager, nullcontext, suppress
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Generic, Protocol, TypeVar

from scrapeledger.archive import native
from scrapeledger.archive.foreign import ResponseRecord, fold_into_pages, may_be_page, read_responses
from scrapeledger.archive.model import Capture, PageNote, Run
from scrapeledger.archive.records import RecordCursor
from scrapeledger.archive.recovery import notes_in
from scrapeledger.archive.revisits import OriginalFinder
from scrapeledger.archive.seek import first_record
from scrapeledger.archive.storage import (
    ColdCheck,
    all_kept,
    archive_of,
    archives_in,
    archives_under,
    content_hash,
    files_of,
    folders_in,
    is_cold,
    is_kept,
    run_id_in,
    warc_names,
)
from scrapeledger.errors import Error
from scrapeledger.workspace.layout import Layout
from scrapeledger.workspace.reporting import Reporter

_ID_DIGITS = 20
_MOST_CRAWLS_READ = 14


def find_runs(workspace: Layout, source_name: str) -> list[Path]:
    """The paths of a source's runs: each archive, and each folder of another tool's archives."""
    if source_name in workspace.recent:
        since = workspace.recent[source_name].archives_since
        runs = find_runs(Layout(workspace.root), source_name)
        return [run for run in runs if not is_cold(run) and _last_touched(run) >= since]
    runs = archives_in(workspace.captures(source_name))
    for folder in folders_in(workspace.captures(source_name)):
        members = archives_under(folder)
        if all(run_id_in(member.name) for member in members):
            runs += members
        else:
            runs.append(folder)
    return sorted(runs)


def _last_touched(run: Path) -> int:
    return max(file.lstat().st_ctime_ns for file in (run, *files_of(run)) if not is_cold(file))


def open_run(workspace: Layout, path: Path, reporter: Reporter, source_name: str | None = None) -> Run:
    """The run in an archive or a folder. With `source_name`, originals are sought among that source's archives too."""
    file = workspace.relative(path)
    names = warc_names(workspace, path)
    first = next(filter(None, (first_record(workspace, name) for name in names)), None)
    if names == [file] and (run := native.as_native_run(workspace, path, first, source_name)):
        return run
    if first is None:
        raise Error(f"{file} holds no WARC or ARC record. Give a WARC, ARC or WACZ file, or a folder of them.")
    return ForeignRun(workspace, path, source_name, reporter)


def earlier_crawls(
    workspace: Layout, source_name: str, today: datetime, void: Container[str]
) -> tuple[bytes, Iterator[Iterator[PageNote]]]:
    """The newest memory that a crawl saved on this disk, if any, and the pages of each later crawl, oldest first.

    Interrupted crawls and those in format 1 save no memory, so a complete crawl in format 1 ends the search. The runs
    in `void` are skipped.
    """
    memory = None
    later: list[Path] = []
    for run in native.crawls_in(workspace, workspace.captures(source_name), today):
        if run.id in void:
            continue
        path = workspace.root / run.file
        with suppress(Error, OSError), path.open("rb") as file:
            cursor = RecordCursor(file, path.name)
            memory = native.stored_memory(cursor)
            if memory is not None:
                break
            index = native.find_index(cursor)
            is_whole = index is not None and not native.stopped_of(index[0])
            if is_whole or len(later) < _MOST_CRAWLS_READ:
                later.append(path)
            if is_whole:
                break
    return memory or b"{}", map(notes_in, reversed(later))


class ForeignRun(Run):
    """A run that another tool wrote: one archive, or a folder of them."""

    is_native = False

    def __init__(self, workspace: Layout, path: Path, source_name: str | None, reporter: Reporter) -> None:
        super().__init__(workspace.relative(path))
        self._workspace, self._path, self._source_name = workspace, path, source_name
        self._reporter = reporter

    @cached_property
    def id(self) -> str:
        if not self._path.is_dir():
            return content_hash(self._path)[:_ID_DIGITS]
        hashes = sorted(content_hash(member) for member in archives_under(self._path))
        if len(hashes) == 1:
            return hashes[0][:_ID_DIGITS]
        return hashlib.sha256("".join(hashes).encode()).hexdigest()[:_ID_DIGITS]

    def captures(self, executor: Executor | None = None) -> Iterator[Capture]:
        captures = fold_into_pages(self.responses(executor, pages_only=True))
        dates = [capture.fetched_at for capture in captures if capture.fetched_at]
        self.started_at, self.ended_at = min(dates, default=None), max(dates, default=None)
        yield from captures

    def needs(self) -> set[str]:
        wanted = {capture.body_at.file for capture in self.captures() if capture.body_at}
        others = wanted - set(warc_names(self._workspace, self._path))
        return {archive_of(self._workspace, name) for name in others}

    def responses(self, executor: Executor | None = None, *, pages_only: bool) -> list[ResponseRecord]:
        """Every response, with each revisit linked to its original."""
        self.damage = []
        responses = []
        names = warc_names(self._workspace, self._path)
        for done, name in enumerate(names, 1):
            responses += read_responses(self._workspace, name, self.damage, executor)
            self._reporter.progress("Scanning archives", done, len(names))
        originals = OriginalFinder(
            self._workspace, self._path, self._source_name, responses, self.raises_on_cold_outage
        )
        for response in responses:
            if response.is_revisit and not response.body_at and (may_be_page(response) or not pages_only):
                originals.link(response)
        return responses


def _likely_ids(workspace: Layout, path: Path) -> set[str]:
    """The ids that a run in cold storage may have, without opening it: ours by name, another tool's by hash."""
    return {path.name.partition(".")[0], ForeignRun(workspace, path, None, Reporter()).id}


class RunFinder:
    """Opens the runs of a source's batches, wherever their archives are kept."""

    def __init__(self, workspace: Layout, source: str, claimed: Iterable[str]) -> None:
        """`claimed` are the files that batches already point to, which need not be searched."""
        self._workspace, self._source = workspace, source
        self._claimed = {workspace.root / file for file in claimed}
        self._cold = ColdCheck(workspace)

    def find(self, run_id: str, file: str, needs: Sequence[str]) -> Run | None:
        """The run, under its old name or a new one in `captures/`. None if it or a file that it `needs` is gone."""
        path = self._workspace.root / file
        run = self._open(path) if is_kept(path) else None
        if run is None or run.id != run_id:
            renamed = self._renamed.get(run_id)
            run = self._open(renamed) if renamed else None
        if run is None or not all_kept(self._workspace, needs):
            return None
        for needed in needs:
            if obstacle := self._cold.obstacle(needed):
                raise obstacle
        return run

    @cached_property
    def _renamed(self) -> dict[str, Path]:
        paths: dict[str, Path] = {}
        for path in sorted(set(find_runs(self._workspace, self._source)) - self._claimed):
            with suppress(Error):  # A file that is not an archive cannot be a batch's run.
                if is_cold(path):
                    for run_id in _likely_ids(self._workspace, path):
                        paths.setdefault(run_id, path)
                else:
                    paths[self._open(path).id] = path
        return paths

    def _open(self, path: Path) -> Run:
        run = open_run(self._workspace, path, Reporter(), self._source)
        run.raises_on_cold_outage = False  # Its `needs` are known, so an unrelated cold archive must not block it.
        return run


def signature(path: Path) -> str:
    """A cheap fingerprint of a run's files: their total size and the time of the last write."""
    stats = [file.stat() for file in files_of(path) if not is_cold(file)]
    return f"{sum(stat.st_size for stat in stats)}-{max((stat.st_mtime_ns for stat in stats), default=0)}"


class _ParsedRun(Protocol):
    @property
    def id(self) -> str: ...
    @property
    def file(self) -> str: ...
    @property
    def file_signature(self) -> str: ...


_Parsed = TypeVar("_Parsed", bound=_ParsedRun)


class ParsedFiles(Generic[_Parsed]):
    """Maps archives to the runs that were parsed from them, so that they need not be opened again."""

    def __init__(self, workspace: Layout, runs: Iterable[_Parsed]) -> None:
        self._by_path: defaultdict[Path, list[_Parsed]] = defaultdict(list)
        for run in runs:
            self._by_path[workspace.root / run.file].append(run)

    def run_in(self, path: Path) -> _Parsed | None:
        """The run that was parsed from this file, if the file has not changed since."""
        alike = (run for run in reversed(self._by_path[path]) if is_cold(path) or run.file_signature == signature(path))
        return next(alike, None)


def unparsed_runs(
    workspace: Layout,
    source: str,
    parsed: Sequence[_ParsedRun],
    reporter: Reporter,
    catch: Callable[[], AbstractContextManager[None]] = nullcontext,
    wants_cold: Callable[[str], bool] | None = None,
) -> Iterator[Run]:
    """Open each of a source's runs that is not among `parsed`, once even if it has several copies.

    Each is opened within `catch`. One in cold storage is opened only if `wants_cold` says so.
    """
    files, seen = ParsedFiles(workspace, parsed), {run.id for run in parsed}
    for path in find_runs(workspace, source):
        with catch():
            if files.run_in(path):
                continue
            if is_cold(path):
                file = workspace.relative(path)
                if not wants_cold or seen & _likely_ids(workspace, path) or not wants_cold(file):
                    continue
            run = open_run(workspace, path, reporter, source)
            if run.id not in seen:
                seen.add(run.id)
                yield run
