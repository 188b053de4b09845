"""Opening the file that a pointer names: on disk, in cold storage, or inside a WACZ."""

import io
import os
import shutil
import struct
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from scrapeledger.archive.cold import is_cold, open_cold, read_stub, try_reading
from scrapeledger.archive.model import ColdStorageError, DamagedCaptureError, NotRestoredError, UnreadableCaptureError
from scrapeledger.archive.names import archives_under, is_archive_name
from scrapeledger.workspace.errors import ScrapeError
from scrapeledger.workspace.files import sha256_of
from scrapeledger.workspace.layout import Workspace

_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, struct.error, EOFError, KeyError, RuntimeError, ValueError, OSError)


def split_name(workspace: Workspace, name: str) -> tuple[str, str | None]:
    """A pointer's file, and the member of it if it is a WACZ. A file's own name may hold a `#` too."""
    for at in (at for at, character in enumerate(name) if character == "#"):
        if (workspace.root / name[:at]).is_file() or is_cold(workspace.root / name[:at]):
            return name[:at], name[at + 1 :]
    return name, None


class ColdCheck:
    """Finds out quickly which archives cold storage will not give. It asks once, and after an outage no more."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._obstacles: dict[str, ScrapeError | None] = {}
        self._outage: ColdStorageError | None = None

    def obstacle(self, name: str) -> ScrapeError | None:
        """Why the archive, folder or WACZ member `name` cannot be read. None if it can, or is not in cold storage."""
        if name not in self._obstacles:
            path = self._workspace.root / split_name(self._workspace, name)[0]
            members = filter(is_cold, archives_under(path) if path.is_dir() else [path])
            self._obstacles[name] = next(filter(None, map(self._try, members)), None)
        return self._obstacles[name]

    def give_up(self, outage: ColdStorageError) -> None:
        """Take all of cold storage to be out of reach."""
        self._outage = outage
        self._obstacles.clear()

    def _try(self, path: Path) -> ScrapeError | None:
        if self._outage:
            return self._outage
        try:
            try_reading(path)
        except ScrapeError as error:
            if isinstance(error, ColdStorageError) and not isinstance(error, NotRestoredError):
                self._outage = error
            return error
        return None


def warc_names(workspace: Workspace, path: Path) -> list[str]:
    """The names that pointers use for the WARC and ARC files at `path`."""
    if path.is_dir():
        return [name for member in archives_under(path) for name in warc_names(workspace, member)]
    name = workspace.relative(path)
    with _open_path(path, name) as file:
        if file.read(2) != b"PK":
            return [name]
        with _unzipping(name), zipfile.ZipFile(file) as package:
            members = sorted(set(package.namelist()))
    return [f"{name}#{member}" for member in members if is_archive_name(member.rpartition("/")[2])]


def content_hash(path: Path) -> str:
    return read_stub(path).sha256 if is_cold(path) else sha256_of(path)


@contextmanager
def open_warc(workspace: Workspace, name: str) -> Iterator[BinaryIO]:
    archive, member = split_name(workspace, name)
    with _open_path(workspace.root / archive, archive) as file:
        if member is None:
            yield file
        else:
            with _open_member(file, name, member) as inner:
                yield inner


def _open_path(path: Path, name: str) -> BinaryIO:
    try:
        return open_cold(path) if is_cold(path) else path.open("rb")
    except FileNotFoundError:
        raise DamagedCaptureError(f"{name} is not there. It may have been pruned or moved.") from None
    except OSError as error:
        raise ScrapeError(f"{name} cannot be read: {error.strerror}. Check the path and its permissions.") from error


def _open_member(file: BinaryIO, name: str, member: str) -> BinaryIO:
    with _unzipping(name), zipfile.ZipFile(file) as package:
        entry = package.getinfo(member)
        if entry.compress_type == zipfile.ZIP_STORED:
            file.seek(entry.header_offset + 26)
            name_size, extra_size = struct.unpack("<HH", file.read(4))
            return io.BufferedReader(_Window(file, file.tell() + name_size + extra_size, entry.file_size))
        # A deflated member cannot be entered in the middle.
        copy = tempfile.TemporaryFile()  # noqa: SIM115
        with package.open(entry) as content:
            shutil.copyfileobj(content, copy)
        return copy


@contextmanager
def _unzipping(name: str) -> Iterator[None]:
    try:
        yield
    except _ZIP_ERRORS as error:
        raise UnreadableCaptureError(f"{name} cannot be read as a WACZ: {error}. Get a new copy of it.") from error


class _Window(io.RawIOBase):
    """A stretch of a file, as a file."""

    def __init__(self, file: BinaryIO, start: int, size: int) -> None:
        self._file, self._start, self._size, self._position = file, start, size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        self._file.seek(self._start + self._position)
        data = self._file.read(max(0, min(len(buffer), self._size - self._position)))
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)
