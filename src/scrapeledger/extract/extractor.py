"""A source's extractor, checked and versioned. It can be pickled and sent to a worker."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from scrapeledger.archive.model import NO_CARDS, PageCards, Role, Route
from scrapeledger.batch.columns import ITEMLESS
from scrapeledger.batch.info import ExtractorInfo
from scrapeledger.config.schema import built_in_file
from scrapeledger.config.source import Source
from scrapeledger.extract.page_totals import TotalReader
from scrapeledger.extract.python_files import PythonCode, collect_code
from scrapeledger.extract.rows import PageReading
from scrapeledger.extract.verdicts import CrawlInfo, PageJudge
from scrapeledger.extract.version import git_commit, libraries_for, settings_of, version_of
from scrapeledger.page.page import Page
from scrapeledger.workspace.layout import Layout


@dataclass
class Extractor:
    """Everything that turns one source's pages into rows. `load_extractor` makes one."""

    source: Source
    code: PythonCode | None
    """None for rules and for the product reader."""
    libraries: dict[str, str]
    version: str
    git_commit: str | None
    _judge: PageJudge | None = field(default=None, repr=False, compare=False)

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
        """What a batch records about this extractor."""
        return ExtractorInfo(
            version=self.version,
            git_commit=self.git_commit,
            extract=settings_of(self.source),
            python_files=self.python_files,
            libraries=self.libraries,
            fixed_fields=self._fixed_fields(),
        )

    def _fixed_fields(self) -> tuple[str, ...] | None:
        fields = self.source.extract.fields
        if not fields:
            return None
        return tuple(
            name
            for name, rules in fields.items()
            if any(rule.url or rule.value is not None or rule.scope == "card" for rule in rules)
        )

    @property
    def judge(self) -> PageJudge:
        """The compiled extractor, which each process builds for itself."""
        if self._judge is None:
            self._judge = PageJudge(self.source, self.code)
        return self._judge

    def role_of(self, recorded: Role | None) -> Role:
        """The role in which a capture is read. Another tool's archive records none."""
        if recorded:
            return recorded
        return Role.LIST if self.source.extract.items else Role.ITEM

    def read(
        self, page: Page, role: Role | None = None, gave_links: bool = False, cards: PageCards = NO_CARDS
    ) -> PageReading:
        """Reads one page in this process, and so without the limits on time and memory."""
        reading = self.judge.read(
            page, CrawlInfo(self.role_of(role), gave_links, cards, route=Route(vouched=page.vouched))
        )
        # The row that marks an itemless page is only for the store. `try` goes by `reading.itemless`.
        reading.rows = reading.rows.without(
            at for at, outcome in enumerate(reading.rows.outcomes) if outcome == ITEMLESS
        )
        return reading

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_judge": None}


def load_extractor(workspace: Layout, source: Source) -> Extractor:
    """Compiles and versions a source's extractor. Raises UsageError for a mistake in it."""
    code = None
    if source.extract.python:
        code = collect_code(workspace, source, source.extract.python)
    # This finds the mistakes, and the files that a Python extractor reads, so it comes before the version.
    judge = PageJudge(source, code)
    TotalReader(source)
    libraries = libraries_for(source, code)
    commit = git_commit(workspace.root, _own_files(source, code))
    return Extractor(source, code, libraries, version_of(source, code, libraries), commit, judge)


def _own_files(source: Source, code: PythonCode | None) -> list[Path]:
    files = [source.path]
    if source.schema_path != built_in_file():
        files.append(source.schema_path)
    if code:
        files += [file.path for file in code.files.values()]
        files += [Path(read.path) for read in code.inputs.digests if not read.pattern]
    return files
