"""Knowing an archive that has been parsed without opening it, since another tool's must be hashed to be known."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Generic, Protocol, TypeVar

from scrapeledger.archive.cold import is_cold
from scrapeledger.archive.names import archives_under
from scrapeledger.workspace.layout import Workspace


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
    def __init__(self, workspace: Workspace, runs: Iterable[Described]) -> None:
        self._by_path: defaultdict[Path, list[Described]] = defaultdict(list)
        for run in runs:
            self._by_path[workspace.root / run.file].append(run)

    def run_in(self, path: Path) -> Described | None:
        """The run that was read from this very file, if it has not been touched since."""
        alike = (run for run in reversed(self._by_path[path]) if is_cold(path) or run.file_signature == signature(path))
        return next(alike, None)
