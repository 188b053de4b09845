"""What `verify` reports."""

from enum import StrEnum
from pathlib import Path

from msgspec import Struct

from scrapeledger.errors import Error
from scrapeledger.workspace.layout import Layout

RESTORE = "Restore it from a backup."


class Severity(StrEnum):
    """How bad a finding is. The worst comes first."""

    LOSS = "loss"
    UNCHECKED = "unchecked"
    """It could not be read just now, as when cold storage is down."""
    LEFTOVER = "leftover"


class FileFinding(Struct, frozen=True):
    """What is amiss with one file."""

    severity: Severity
    file: str
    problem: str
    """Goes on from the file's name, as in "is missing"."""
    remedy: str
    details: tuple[str, ...] = ()


class Verification(Struct, kw_only=True):
    """What `verify` checked and found. These fields are the keys of its `--json`."""

    sound: bool = True
    """Nothing but leftovers was found."""
    archives: int = 0
    batches: int = 0
    rows: int = 0
    """Whose pointers were followed."""
    sources_replayed: list[str] = []
    sources_not_replayed: list[str] = []
    """Their stored history rests on files that are damaged, missing or not yet ingested."""
    findings: list[FileFinding] = []

    @property
    def ok(self) -> bool:
        """Nobody needs to look."""
        return self.sound


def from_error(workspace: Layout, path: Path, error: Error, severity: Severity = Severity.LOSS) -> FileFinding:
    """An error as a finding about `path`. Our errors end with their remedy, and most begin with their file."""
    file = workspace.relative(path)
    message = str(error).replace(f"{workspace.root}/", "")
    problem, stop, remedy = message.rpartition(". ")
    if not stop:
        problem, remedy = message.rstrip("."), RESTORE
    if problem.startswith(f"{file} "):
        return FileFinding(severity, file, problem.removeprefix(f"{file} "), remedy)
    return FileFinding(severity, file, f"cannot be read: {problem}", remedy)
