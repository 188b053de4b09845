"""Which two versions a person means."""

import re
import subprocess
from contextlib import suppress
from dataclasses import dataclass

from scrapeledger.batch.files import parse_order
from scrapeledger.batch.info import Batch, ExtractorInfo
from scrapeledger.extract.extractor import Extractor, load_extractor
from scrapeledger.workspace.contract import breach
from scrapeledger.workspace.errors import ScrapeError, UsageError, suggest
from scrapeledger.workspace.layout import Workspace
from scrapeledger.workspace.schema import Schema
from scrapeledger.workspace.source import load_source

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
    workspace: Workspace, source: str, batches: list[Batch], old: str | None, new: str | None
) -> tuple[Version, Version]:
    """OLD alone is compared with the working extractor."""
    versions = _Versions(workspace, source, batches)
    chosen = (versions.named(old), versions.named(new or WORKING)) if old else versions.default()
    if problem := breach(chosen[0].schema, chosen[1].schema):
        raise UsageError(f"The schema of {chosen[1]} breaks the contract: {problem}")
    return chosen


class _Versions:
    def __init__(self, workspace: Workspace, source: str, batches: list[Batch]) -> None:
        self._workspace, self._source = workspace, source
        newest_first = sorted((b for b in batches if b.run.origin != "import"), key=parse_order, reverse=True)
        if not newest_first:
            raise ScrapeError(f"No capture of {source!r} has been parsed yet. Run `scrape-cli run {source}` first.")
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
