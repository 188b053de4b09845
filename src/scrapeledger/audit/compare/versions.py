"""Which two versions a comparison is of, and how their settings differ."""

import re
import subprocess
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import msgspec

from scrapeledger.audit.compare.comparison import SettingDifference
from scrapeledger.batch.files import parse_order
from scrapeledger.batch.info import Batch, ExtractorInfo
from scrapeledger.config.schema import Schema, breach
from scrapeledger.config.source import load_source
from scrapeledger.errors import Error, UsageError, suggest
from scrapeledger.extract.extractor import Extractor, load_extractor
from scrapeledger.workspace.layout import Layout

_WORKING = "working"
_COMMIT_LENGTH = 7
_WHOLE_HASH = re.compile("[0-9a-f]{40}")


@dataclass(frozen=True)
class ComparedVersion:
    """One side of a comparison: a version that has batches, or the one on disk."""

    info: ExtractorInfo
    schema: Schema
    extractor: Extractor | None = None
    """Only the version on disk can be run."""

    @property
    def id(self) -> str:
        return self.info.version

    def __str__(self) -> str:
        details = []
        if self.extractor:
            details.append(_WORKING)
        if self.info.git_commit:
            details.append(f"commit {self.info.git_commit}")
        return f"{self.id} ({', '.join(details)})" if details else self.id


def choose_versions(
    workspace: Layout, source: str, batches: list[Batch], old: str | None, new: str | None
) -> tuple[ComparedVersion, ComparedVersion]:
    """The old version and the new, by their names or by default. OLD alone is compared with the working extractor."""
    versions = _Versions(workspace, source, batches)
    chosen = (versions.named(old), versions.named(new or _WORKING)) if old else versions.default()
    if problem := breach(chosen[0].schema, chosen[1].schema):
        raise UsageError(f"The schema of {chosen[1]} breaks the contract: {problem}")
    return chosen


class _Versions:
    """The versions that a source has had, and the names that they go by."""

    def __init__(self, workspace: Layout, source: str, batches: list[Batch]) -> None:
        self._workspace = workspace
        self._source = source
        parsed = [batch for batch in batches if batch.run.origin != "import"]
        newest_first = sorted(parsed, key=parse_order, reverse=True)
        if not newest_first:
            raise Error(f"No capture of {source!r} has been parsed yet. Run `scrape-cli run {source}` first.")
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
        newest, *earlier = (self._by_id[version] for version in self._stored)
        if newest.extractor or not self._workspace.source_file(self._source).exists():
            return next(iter(earlier), newest), newest
        return newest, self.named(_WORKING)

    def named(self, name: str) -> ComparedVersion:
        """The one version that a prefix, a git commit or `working` means."""
        if name == _WORKING:
            return next((version for version in self._by_id.values() if version.extractor), None) or self._working()
        found = {version for version in self._by_id if version.startswith(name.lower())} | self._at_commit(name)
        found = found or self._at_commit(self._resolved_by_git(name))
        if len(found) > 1:
            rivals = ", ".join(str(self._by_id[version]) for version in sorted(found))
            raise UsageError(f"{name!r} fits more than one version of {self._source!r}: {rivals}. Name one of them.")
        if not found:
            names = [_WORKING, *self._by_id, *(stamp.git_commit for stamp in self._stamps if stamp.git_commit)]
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

    def _working(self) -> ComparedVersion:
        extractor = load_extractor(self._workspace, load_source(self._workspace, self._source))
        return ComparedVersion(extractor.info, extractor.source.schema, extractor)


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
