"""A source's extractor: checked, versioned, and able to travel to another process."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec

from scrapeledger.archive.model import Role
from scrapeledger.batch.info import ExtractorInfo
from scrapeledger.config.schema import built_in_file
from scrapeledger.config.source import Source
from scrapeledger.extract.python_files import PythonCode, collect_code
from scrapeledger.extract.python_rows import find_inputs
from scrapeledger.extract.rows import PageReading
from scrapeledger.extract.verdicts import PageJudge
from scrapeledger.extract.version import git_commit, libraries_for, version_of
from scrapeledger.page.page import Page
from scrapeledger.workspace.layout import Layout


@dataclass(frozen=True)
class Extractor:
    source: Source
    code: PythonCode | None
    libraries: dict[str, str]
    version: str
    git_commit: str | None

    @property
    def extract_table(self) -> dict[str, Any]:
        return msgspec.json.decode(msgspec.json.encode(self.source.extract), type=dict[str, Any])

    @property
    def python_files(self) -> dict[str, str]:
        """The digest of each module, file and folder listing that a Python extractor reads, by name."""
        if self.code is None:
            return {}
        inputs = self.code.inputs
        read = {inputs.name(each): digest for each, digest in sorted(inputs.digests.items())}
        return read | {file.name: file.digest for file in self.code.files.values()}

    @property
    def info(self) -> ExtractorInfo:
        return ExtractorInfo(
            version=self.version,
            git_commit=self.git_commit,
            extract=self.extract_table,
            python_files=self.python_files,
            libraries=self.libraries,
        )

    @cached_property
    def judge(self) -> PageJudge:
        return PageJudge(self.source, self.code)

    def role_of(self, recorded: Role | None) -> Role:
        """Another tool's archive records no roles."""
        return recorded or (Role.LIST if self.source.extract.items else Role.ITEM)

    def read(self, page: Page, role: Role | None = None, gave_links: bool = False) -> PageReading:
        """In this process, and so without the limits on time and memory."""
        return self.judge.read(page, self.role_of(role), gave_links=gave_links)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "judge"}


def load_extractor(workspace: Layout, source: Source) -> Extractor:
    """Compiles and versions a source's extractor. Raises UsageError for a mistake in it."""
    code = None
    files = [source.path]
    if source.extract.python:
        code = collect_code(workspace, source, source.extract.python)
        find_inputs(source, code)
        files += [file.path for file in code.files.values()]
        files += [Path(read.path) for read in code.inputs.digests if not read.pattern]
    if source.schema_path != built_in_file():
        files.append(source.schema_path)
    libraries = libraries_for(source, code)
    extractor = Extractor(
        source, code, libraries, version_of(source, code, libraries), git_commit(workspace.root, files)
    )
    extractor.judge  # noqa: B018 - compiling the rules is what finds their mistakes.
    return extractor
