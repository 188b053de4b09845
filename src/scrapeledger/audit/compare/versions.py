"""Which two versions a comparison is of, and how their settings differ."""

import io
import subprocess
import tarfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from scrapeledger.audit.compare.comparison import SettingDifference
from scrapeledger.batch.files import parse_order
from scrapeledger.batch.info import Batch, ExtractorInfo
from scrapeledger.config.schema import Schema, schema_conflict
from scrapeledger.config.source import load_source
from scrapeledger.errors import Error, UsageError, suggest
from scrapeledger.extract.extractor import Extractor, load_extractor
from scrapeledger.workspace.layout import Layout

_WORKING = "working"
_COMMIT_LENGTH = 7


@dataclass(frozen=True)
class ComparedVersion:
    """One side of a comparison: a version that has batches, the one on disk, or that of a git commit."""

    info: ExtractorInfo
    schema: Schema
    extractor: Extractor | None = None
    """None for a version that is known only from its batches, and so cannot be run."""
    is_working: bool = False

    @property
    def id(self) -> str:
        return self.info.version

    def __str__(self) -> str:
        details = []
        if self.is_working:
            details.append(_WORKING)
        if self.info.git_commit:
            details.append(f"commit {self.info.git_commit}")
        return f"{self.id} ({', '.join(details)})" if details else self.id


def choose_versions(
    workspace: Layout, source: str, batches: list[Batch], old: str | None, new: str | None, scratch: Path
) -> tuple[ComparedVersion, ComparedVersion]:
    """The old version and the new, by their names or by default. OLD alone is compared with the working extractor.

    The files of a commit are put under `scratch`.
    """
    versions = _Versions(workspace, source, batches, scratch)
    chosen = (versions.named(old), versions.named(new or _WORKING)) if old else versions.default()
    if problem := schema_conflict(chosen[0].schema, chosen[1].schema):
        raise UsageError(f"The schema of {chosen[1]} breaks the contract: {problem}")
    return chosen


class _Versions:
    """The versions that a source has had, and the names that they go by."""

    def __init__(self, workspace: Layout, source: str, batches: list[Batch], scratch: Path) -> None:
        self._scratch = scratch
        self._workspace = workspace
        self._source = source
        parsed = [batch for batch in batches if batch.run.origin != "import"]
        newest_first = sorted(parsed, key=parse_order, reverse=True)
        self._stamps = [batch.info.extractor for batch in newest_first]
        self._by_id: dict[str, ComparedVersion] = {}
        for batch in newest_first:
            self._by_id.setdefault(batch.version, ComparedVersion(batch.info.extractor, batch.info.schema))
        self._stored = list(self._by_id)
        # Stored versions can be audited even if the source file is gone or half edited.
        with suppress(UsageError):
            working = self._working()
            self._by_id[working.id] = working
            self._stamps.append(working.info)

    def default(self) -> tuple[ComparedVersion, ComparedVersion]:
        """The newest stored version and the working one, or if those are the same, the two newest."""
        if not self._stored:
            raise Error(
                f"No capture of {self._source!r} has been parsed yet, so there is no version to compare with. "
                f"Name a git commit, as in `scrape-cli compare-versions {self._source} origin/main`."
            )
        newest, *earlier = (self._by_id[version] for version in self._stored)
        if newest.is_working or not self._workspace.source_file(self._source).exists():
            return next(iter(earlier), newest), newest
        return newest, self.named(_WORKING)

    def named(self, name: str) -> ComparedVersion:
        """The one version that a prefix, a git commit or `working` means."""
        if name == _WORKING:
            return next((version for version in self._by_id.values() if version.is_working), None) or self._working()
        found = {version for version in self._by_id if version.startswith(name.lower())}
        if committed := self._committed(name):
            if found <= {committed.id}:
                return committed
            self._by_id.setdefault(committed.id, committed)
            found.add(committed.id)
        else:
            found |= self._stamped(name)
        if len(found) > 1:
            fitting = ", ".join(str(self._by_id[version]) for version in sorted(found))
            raise UsageError(f"{name!r} fits more than one version of {self._source!r}: {fitting}. Name one of them.")
        if not found:
            names = [_WORKING, *self._by_id, *(stamp.git_commit for stamp in self._stamps if stamp.git_commit)]
            raise UsageError(f"{name!r} is no version of {self._source!r}, and no git commit. {suggest(name, names)}")
        return self._by_id[found.pop()]

    def _stamped(self, name: str) -> set[str]:
        """The versions that record a commit which git cannot give. Those with no edits on top of it come first."""
        short = name[:_COMMIT_LENGTH] if name.isalnum() else name
        stamps = [(stamp.git_commit, stamp.version) for stamp in self._stamps if stamp.git_commit]
        fitting = [(commit, version) for commit, version in stamps if commit.startswith(short)]
        clean = {version for commit, version in fitting if not commit.endswith("-dirty")}
        return clean or {version for _, version in fitting}

    def _committed(self, name: str) -> ComparedVersion | None:
        """The extractor as a commit, a tag, a branch or `HEAD~2` has it. None if git knows no such name."""
        try:
            commit = self._git("rev-parse", "--verify", "--end-of-options", f"{name}^{{commit}}").decode().strip()
        except (OSError, subprocess.CalledProcessError):
            return None
        folder = self._scratch / commit
        try:
            files = self._git("archive", "--format=tar", commit, "--", ".", ":!captures", ":!rows", ":!store.duckdb")
            _unpack(files, folder)
            if not Layout.at(folder).source_file(self._source).exists():
                raise UsageError(f"it has no source {self._source!r}. Name a later commit.")
            extractor = _load(Layout.at(folder), self._source)
        except (UsageError, subprocess.CalledProcessError) as error:
            problem = str(error).replace(f"{folder}/", "")
            raise UsageError(f"The extractor of {name} cannot be loaded: {problem}") from None
        extractor.git_commit = commit[:_COMMIT_LENGTH]
        return ComparedVersion(extractor.info, extractor.source.schema, extractor)

    def _git(self, *arguments: str) -> bytes:
        return subprocess.run(["git", *arguments], cwd=self._workspace.root, capture_output=True, check=True).stdout

    def _working(self) -> ComparedVersion:
        extractor = _load(self._workspace, self._source)
        return ComparedVersion(extractor.info, extractor.source.schema, extractor, is_working=True)


def _unpack(tar: bytes, folder: Path) -> None:
    """Leave out any link that leads outside. `tarfile` does that itself only from Python 3.11.4, after Debian 12's."""
    with tarfile.open(fileobj=io.BytesIO(tar)) as archive:
        for member in archive:
            path = folder / member.name
            leads_to = path.parent / member.linkname if member.issym() else path
            if leads_to.resolve().is_relative_to(folder.resolve()):
                archive.extract(member, folder, set_attrs=False)


def _load(workspace: Layout, source: str) -> Extractor:
    return load_extractor(workspace, load_source(workspace, source))


def differing_settings(old: ComparedVersion, new: ComparedVersion) -> list[SettingDifference]:
    """Where the rules, Python files, libraries and schemas of two versions differ."""
    before, after = _settings(old), _settings(new)
    return [
        SettingDifference(key, before.get(key), after.get(key))
        for key in before | after
        if before.get(key) != after.get(key)
    ]


def _settings(version: ComparedVersion) -> dict[str, Any]:
    info, schema = version.info, version.schema
    return {
        **{f"extract.{key}": value for key, value in info.extract.items() if key != "fields"},
        **{f"extract.fields.{name}": rules for name, rules in info.extract.get("fields", {}).items()},
        **{f"python.{name}": digest[:12] for name, digest in info.python_files.items()},
        **{f"libraries.{name}": release for name, release in info.libraries.items()},
        "schema.table": schema.table,
        "schema.version": schema.version,
        **{f"schema.fields.{name}": msgspec.to_builtins(field) for name, field in schema.fields.items()},
    }
