"""Files that appear whole or not at all, and text as people save it."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from w3lib.encoding import html_to_unicode

from scrapeledger.workspace.errors import UsageError

DRAFT_SUFFIX = ".draft"


def read_text(path: Path) -> str:
    """A file that a person saved, in whatever encoding their editor chose."""
    try:
        return html_to_unicode(None, path.read_bytes())[1]
    except OSError as error:
        raise UsageError(f"{path}: cannot be read: {error.strerror}. Check the path.") from error


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def sync(path: Path) -> None:
    """Push a file, or a folder's list of names, to the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def publish(draft: Path, final: Path) -> None:
    """Give a finished file its name, in the order that survives a power cut."""
    sync(draft)
    draft.replace(final)
    sync(final.parent)


@contextmanager
def draft_for(final: Path) -> Iterator[Path]:
    """A hidden path beside `final`, removed on the way out unless it was published."""
    final.parent.mkdir(parents=True, exist_ok=True)
    draft = final.with_name(f".{final.name}.{os.urandom(4).hex()}{DRAFT_SUFFIX}")
    try:
        yield draft
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def atomic(final: Path) -> Iterator[Path]:
    """A path to write to, which becomes `final` if the block succeeds."""
    with draft_for(final) as draft:
        yield draft
        publish(draft, final)


def sweep_drafts(folder: Path) -> None:
    """Remove what killed writers left. The caller holds the lock that those writers held."""
    for draft in folder.rglob(f".*{DRAFT_SUFFIX}"):
        draft.unlink(missing_ok=True)
