"""Finding a source's runs, and opening one."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Generic, Protocol, TypeVar

from scrapeledger.archive import format
from scrapeledger.archive.foreign import ForeignRun
from scrapeledger.archive.model import (
    Run,
)
from scrapeledger.archive.own import OwnRun
from scrapeledger.archive.storage import (
    RUN_ID,
    ColdCheck,
    all_kept,
    archives_in,
    archives_under,
    folders_in,
    is_cold,
    is_kept,
    open_warc,
    warc_names,
)
from scrapeledger.archive.warc.records import Record
from scrapeledger.archive.warc.walk import DOUBLED_LINE_ENDS, Fault, Walk
from scrapeledger.errors import Error
from scrapeledger.workspace.layout import Layout
from scrapeledger.workspace.reporting import Reporter


class _Described(Protocol):
    @property
    def file(self) -> str: ...
    @property
    def file_signature(self) -> str: ...


Described = TypeVar("Described", bound=_Described)


def signature(path: Path) -> str:
    """The size, a dash, and the time of the last write."""
    files = archives_under(path) if path.is_dir() else [path]
    stats = [file.stat() for file in files if not is_cold(file)]
    return f"{sum(stat.st_size for stat in stats)}-{max((stat.st_mtime_ns for stat in stats), default=0)}"


class ParsedFiles(Generic[Described]):
    def __init__(self, workspace: Layout, runs: Iterable[Described]) -> None:
        self._by_path: defaultdict[Path, list[Described]] = defaultdict(list)
        for run in runs:
            self._by_path[workspace.root / run.file].append(run)

    def run_in(self, path: Path) -> Described | None:
        """The run that was read from this very file, if it has not been touched since."""
        alike = (run for run in reversed(self._by_path[path]) if is_cold(path) or run.file_signature == signature(path))
        return next(alike, None)


def find_runs(workspace: Layout, source_name: str) -> list[Path]:
    """Each archive is a run, and so is each folder of another tool's archives."""
    runs = archives_in(workspace.captures(source_name))
    for folder in folders_in(workspace.captures(source_name)):
        members = archives_under(folder)
        runs += members if all(RUN_ID.match(member.name) for member in members) else [folder]
    return sorted(runs)


def open_run(workspace: Layout, path: Path, reporter: Reporter, source_name: str | None = None) -> Run:
    """With `source_name`, the revisits of an archive from elsewhere are looked up among that source's too."""
    file, names = workspace.relative(path), warc_names(workspace, path)
    first = next(filter(None, (_first_record(workspace, name) for name in names)), None)
    if names == [file]:
        if first and first.type == "warcinfo" and (run_id := format.run_id_of(first, file)):
            return OwnRun(workspace, file, run_id, first.date, source_name)
        stem = path.name.partition(".")[0]
        if RUN_ID.fullmatch(stem) and not (first and first.type == "warcinfo"):
            return OwnRun(workspace, file, stem, None, source_name)  # Ours, with its first record damaged.
    if first is None:
        raise Error(f"{file} holds no WARC or ARC record. Give a WARC, ARC or WACZ file, or a folder of them.")
    return ForeignRun(workspace, path, source_name, reporter)


def _first_record(workspace: Layout, name: str) -> Record | None:
    with open_warc(workspace, name) as file:
        walk = Walk(file, name)
        damaged, is_doubled = None, False
        while isinstance(found := walk.step(), Fault):
            damaged = damaged or found.record
            is_doubled |= found.problem == DOUBLED_LINE_ENDS
        if is_doubled and not (found or damaged):
            raise Error(f"{name} cannot be read: {DOUBLED_LINE_ENDS}.")
        return found or damaged


def likely_ids(workspace: Layout, path: Path) -> set[str]:
    """The ids that a run in cold storage may have, told without opening it: ours by name, another tool's by hash."""
    return {path.name.partition(".")[0], ForeignRun(workspace, path, None, Reporter()).id}


class RunFinder:
    """Opens the runs of a source's batches, wherever their archives are kept."""

    def __init__(self, workspace: Layout, source: str, claimed: Iterable[str]) -> None:
        """`claimed` are the files that batches name, and so are not worth searching."""
        self._workspace, self._source = workspace, source
        self._claimed = {workspace.root / file for file in claimed}
        self._cold = ColdCheck(workspace)

    def find(self, run_id: str, file: str, needs: Sequence[str]) -> Run | None:
        """Where it was, or under another name in `captures/`. Without the bodies that it `needs`, it is gone."""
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
            with suppress(Error):  # What is no archive is no batch's run.
                if is_cold(path):
                    paths = dict.fromkeys(likely_ids(self._workspace, path), path) | paths
                else:
                    paths[self._open(path).id] = path
        return paths

    def _open(self, path: Path) -> Run:
        run = open_run(self._workspace, path, Reporter(), self._source)
        run.insists_on_cold = False  # What it `needs` is known, and no other archive may stand in its way.
        return run


def last_keys(workspace: Layout, source_name: str) -> Iterator[str]:
    """The keys of the pages in a source's last whole run on this disk, and in any partial ones since."""
    for path in sorted(archives_in(workspace.captures(source_name)), reverse=True):
        if not RUN_ID.match(path.name) or not path.exists():
            continue
        with suppress(Error, OSError):
            run = open_run(workspace, path, Reporter())
            if isinstance(run, OwnRun):
                yield from (entry.facts.key for entry in run.entries())
                if not run.stopped and not run.damage:
                    return
