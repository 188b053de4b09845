"""Where things live in a workspace."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from scrapeledger.errors import UsageError, suggest


class RecentPart(NamedTuple):
    """The recent part of a long history. `run` reads only this, since it has checked the rest. See `store.recent`."""

    first_month: str
    archives_since: int
    """Any archive that was last touched before this time, in nanoseconds, has been parsed."""


class OlderRunsNeeded(Exception):
    """The work cannot be done from the recent part of a history alone."""


@dataclass(frozen=True)
class Layout:
    """The paths of one workspace. Nothing is made or checked until a method says so."""

    root: Path
    """Absolute, with links resolved."""
    recent: dict[str, RecentPart] = field(default_factory=dict, compare=False)
    """For these sources, older batches and archives are left out of every listing."""

    @classmethod
    def at(cls, folder: Path | str) -> "Layout":
        return cls(Path(folder).resolve())

    @property
    def store(self) -> Path:
        return self.root / "store.duckdb"

    @property
    def alerts_file(self) -> Path:
        return self.root / "alerts.toml"

    @property
    def matches_file(self) -> Path:
        return self.root / "matches.csv"

    @property
    def alerts_state(self) -> Path:
        return self.root / "alerts.state"

    @property
    def scratch(self) -> Path:
        """Locks and caches. Nothing in it needs a backup."""
        return self.root / ".scrape-cli"

    def make_scratch(self) -> Path:
        """The scratch folder, made if need be, and hidden from git."""
        if not self.scratch.exists():
            self.scratch.mkdir(exist_ok=True)
            with suppress(OSError):
                (self.scratch / ".gitignore").write_text("*\n")
        return self.scratch

    def require(self) -> "Layout":
        """Refuse a folder that is no workspace, so that a wrong cron line fails and does not report nothing to do."""
        if not any((self.root / name).exists() for name in ("sources", "rows", "base", self.store.name)):
            raise UsageError(
                f"{self.root} is not a workspace: it has no sources/ folder. "
                "Name yours with -C DIR, or start one with `scrape-cli init NAME URL`."
            )
        return self

    def source_file(self, source: str) -> Path:
        return self.root / "sources" / f"{source}.toml"

    def schema_file(self, schema: str) -> Path:
        return self.root / "schema" / f"{schema}.toml"

    def captures(self, source: str) -> Path:
        return self.root / "captures" / source

    def rows(self, source: str) -> Path:
        return self.root / "rows" / source

    def first_month(self, source: str) -> str:
        """The first month's folder in `rows/` that listings include, or "" for all of them."""
        return self.recent[source].first_month if source in self.recent else ""

    def row_files(self, source: str, pattern: str = "[!.]*.parquet") -> list[Path]:
        """The files in the source's `rows/`, by default its batches and packs."""
        folder = self.rows(source)
        months = [month for month in folder.glob("[!.]*/") if month.name >= self.first_month(source)]
        return [*folder.glob(pattern), *(file for month in months for file in month.rglob(pattern))]

    def base(self, source: str) -> Path:
        return self.root / "base" / source

    def source_names(self) -> list[str]:
        """The sources that have a source file."""
        return sorted(path.stem for path in (self.root / "sources").glob("[!.]*.toml"))

    def stored_source_names(self) -> list[str]:
        """The sources that have batches or a base, whether or not their source file is still there."""
        folders = [*self.root.glob("rows/[!.]*/"), *self.root.glob("base/[!.]*/")]
        return sorted({folder.name for folder in folders if folder.is_dir()})

    def check_source(self, name: str) -> str:
        """The name, if it has a source file or stored history. Else raises UsageError."""
        known = {*self.source_names(), *self.stored_source_names()}
        if name not in known:
            raise UsageError(f"There is no source {name!r} in {self.root}. {suggest(name, known)}")
        return name

    def relative(self, path: Path) -> str:
        """A path as it is stored in our files: relative to the root where possible, so that the workspace can move."""
        root, parts = self.root.parts, path.absolute().parts
        if parts[: len(root)] != root or ".." in parts:
            parts = path.resolve().parts
        if parts[: len(root)] != root:
            return str(Path(*parts))
        return "/".join(parts[len(root) :]) or "."


@contextmanager
def scratch_folder(workspace: Layout, *, make: bool = True) -> Iterator[Path]:
    """A temporary folder for the block. It is beside the data, since /tmp may be in memory.

    Without `make`, DuckDB makes it only if it spills, and so can start on a full disk. `ingest` removes leftovers.
    """
    parent = workspace.make_scratch() if os.access(workspace.root, os.W_OK) else Path(tempfile.gettempdir())
    folder = parent / f"spill-{os.urandom(6).hex()}"
    if make:
        folder.mkdir(mode=0o700)
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)
