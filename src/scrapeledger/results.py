"""What the stages give back, and the findings that any command may have."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, TypeVar

_Entry = TypeVar("_Entry")


@dataclass(frozen=True)
class Finding:
    """Something that a person should look at. A command that has one exits 3."""

    rule: str
    """Its kind, in a few words that a program can go by: `partial run`, `held field`."""
    problem: str
    remedy: str = ""
    field: str | None = None
    source: str | None = None

    def __str__(self) -> str:
        text = f"{self.problem} {self.remedy}".rstrip()
        return f"{self.source}: {text}" if self.source else text


def lost_link(source: str, url: str, lost_from: str, *, pages: int) -> Finding:
    """The warning for list pages that nothing links to any more. `url` is the first of `pages` such pages."""
    problem = f"{lost_from} no longer leads to {url}, which still gives items, so it was asked for from memory."
    if pages > 1:
        problem += f" It is the first of {pages:,} such pages."
    remedy = "If it lasts, correct `follow` or `pages` in the source file, add the page to `urls`, or `deny` it."
    return Finding("lost link", problem, remedy, source=source)


def unreadable(source: str, error: str) -> Finding:
    """The warning for a file that a command had to go on without."""
    return Finding("unreadable", error, "`scrape-cli verify` checks the other files.", source=source)


Cause = Literal["bare list", "refused", "failed list", "other"]
"""Why a run is partial. `bare list` is an empty list page beside others with items. With none, the site may be down."""

_REMEDIES: dict[Cause | None, str] = {
    "bare list": "If the list is really empty, add an `empty` rule that matches its page. "
    "Until then, its items are delisted a week later than usual.",
    "refused": "If the site wants you to sign in, that takes `setup` steps or `headers` in the source file.",
}
_GENERAL_REMEDY = (
    "If the trouble passes, the next run catches up. "
    "If it lasts, correct the source file: `scrape-cli try {source} URL` shows what a page gives."
)


def remedy_for(source: str, cause: Cause | None) -> str:
    """What to do about a partial run."""
    return _REMEDIES.get(cause, _GENERAL_REMEDY).format(source=source)


@dataclass
class SourceResult:
    """What a command did for one source. The counts of a stage that did not run are 0."""

    source: str
    pages: int = 0
    """The pages that were read, or for `fetch` alone, asked for."""
    failed_pages: int = 0
    items: int = 0
    """The item rows that were read, or for `ingest` alone, taken in."""
    gone: int = 0
    failed_rows: int = 0
    new_items: int = 0
    changes: int = 0
    withdrawn: int = 0
    """Changes that were logged before, and proved wrong."""
    corrections: int = 0
    files: list[Path] = field(default_factory=list)
    """The archives, batches or copies that it made."""
    findings: list[Finding] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)

    @property
    def ok(self) -> bool:
        """Nothing failed, and nobody needs to look."""
        return not (self.findings or self.errors)


@dataclass
class StageResult:
    """What `run`, `fetch`, `parse`, `reparse`, `ingest`, `import_` or `export` did."""

    sources: list[SourceResult] = field(default_factory=list)
    files: list[Path] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    """Empty, unless this is the `result` of an error."""

    @property
    def ok(self) -> bool:
        """Nothing failed, and nobody needs to look: the command would exit 0."""
        return not (self.findings or self.errors)

    @property
    def pages(self) -> int:
        return sum(source.pages for source in self.sources)

    @property
    def items(self) -> int:
        return sum(source.items for source in self.sources)

    @property
    def new_items(self) -> int:
        return sum(source.new_items for source in self.sources)

    @property
    def changes(self) -> int:
        return sum(source.changes for source in self.sources)


@dataclass
class Delivery:
    """What `deliver` did to the mirror."""

    sources: list[str]
    """The sources that were brought up to date."""
    items: int = 0
    """Rows of items that were added or updated."""
    changes: int = 0
    """Rows of changes that were added or updated."""
    removed: int = 0
    """Rows of either kind."""


class Results(list[_Entry]):
    """A report with an entry for each source, day or version, and the findings that came with it."""

    def __init__(self, entries: Iterable[_Entry], findings: list[Finding]) -> None:
        super().__init__(entries)
        self.findings = findings

    @property
    def ok(self) -> bool:
        """Nobody needs to look."""
        return not self.findings
