"""Writing files so that they appear whole or not at all, and reading them back.

A file is written as a hidden draft, synced, and only then given its name.
"""

import fcntl
import hashlib
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

import msgspec

from scrapeledger.errors import Error, UsageError, newer_format
from scrapeledger.formats.text import decode_text

DRAFT_SUFFIX = ".draft"

_Document = TypeVar("_Document", bound=msgspec.Struct)


@contextmanager
def atomic(final: Path, *, replace: bool = False) -> Iterator[Path]:
    """A path to write to, which becomes `final` if the block succeeds. `replace` is as for `publish`."""
    with draft_for(final) as draft:
        yield draft
        publish(draft, final, replace=replace)


@contextmanager
def draft_for(final: Path) -> Iterator[Path]:
    """A hidden path beside `final`, removed on the way out unless it was published."""
    final.parent.mkdir(parents=True, exist_ok=True)
    draft = final.with_name(f".{final.name}.{os.urandom(4).hex()}{DRAFT_SUFFIX}")
    try:
        yield draft
    finally:
        draft.unlink(missing_ok=True)


def publish(draft: Path, final: Path, *, replace: bool = False, sync_name: bool = True) -> None:
    """Give a finished file its name, in the order that survives a power cut.

    An existing file is never overwritten without `replace`. After a crash the file may have both names, so a draft
    that is found beside its final file must not be written to. Without `sync_name`, the caller syncs the folder.
    """
    sync(draft)
    if replace:
        draft.replace(final)
    elif not _rename_if_free(draft, final):
        raise Error(f"{final} exists already, and is left as it is. Run the command again.")
    if sync_name:
        sync(final.parent)


def sync(path: Path) -> None:
    """Push a file, or a folder's list of names, to the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
        if sys.platform == "darwin":
            # There, fsync stops at the drive's cache. Network file systems refuse to go further.
            with suppress(OSError):
                fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
    finally:
        os.close(descriptor)


def sweep_drafts(folder: Path) -> None:
    """Remove the drafts that killed processes left. The caller must hold the lock that their writers use."""
    for draft in folder.rglob(f".*{DRAFT_SUFFIX}"):
        draft.unlink(missing_ok=True)


def read_text(path: Path) -> str:
    """A file that a person saved, in whatever encoding their editor chose."""
    try:
        return decode_text(path.read_bytes())
    except OSError as error:
        raise UsageError(f"{path}: cannot be read: {error.strerror}. Check the path.") from error


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def decode_versioned(text: bytes | str, kind: type[_Document], supported: int, path: Path) -> _Document:
    """One of our JSON documents. Its `format` is read first: a newer one may not fit `kind`, yet is not damaged."""
    found = msgspec.json.decode(text, type=_Versioned).format
    if found > supported:
        raise newer_format(path, found, supported)
    return msgspec.json.decode(text, type=kind)


class _Versioned(msgspec.Struct):
    format: int


def _rename_if_free(draft: Path, final: Path) -> bool:
    try:
        os.link(draft, final)  # Unlike a rename, this fails if the name is taken.
    except OSError:
        if os.path.lexists(final):
            return False
        # Some file systems have no hard links. There, the writers' locks keep the name free until the rename.
        draft.rename(final)
    else:
        draft.unlink(missing_ok=True)
    return True
