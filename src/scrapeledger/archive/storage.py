"""Where archives are kept, and how to open them: on disk, inside a WACZ, or in cold storage.

An archive keeps the same path wherever it is stored. `NAME.open` is an unfinished archive, `NAME.cold` is the stub of
one in cold storage, and `captures/.pruned/` has a marker for each that `prune` deleted.
"""

import hashlib
import io
import os
import re
import shlex
import shutil
import struct
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO
from urllib.parse import quote, unquote, urlsplit

import msgspec

from scrapeledger.archive.model import ColdStorageError, DamagedCaptureError, NotRestoredError, UnreadableCaptureError
from scrapeledger.errors import Error, UsageError, newer_format
from scrapeledger.workspace.files import atomic, sha256_of, sync
from scrapeledger.workspace.layout import Layout

RUN_ID = re.compile(r"\d{8}T\d{6}Z-\d{6}[0-9a-f]{4}")
OPEN_SUFFIX = ".open"
_STUB_SUFFIX = ".cold"
_STUB_VERSION = 1
_SUFFIXES = r"\.(?:w?arc(?:\.gz|\.zstd?)?|wacz)"
_ARCHIVE = re.compile(rf"[^.].*{_SUFFIXES}", re.IGNORECASE | re.DOTALL)
_RANGE_BYTES = 1 << 20
_ONE_SHORT_TRY = {"connect_timeout": 3, "read_timeout": 5, "retries": {"total_max_attempts": 1}}
_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, struct.error, EOFError, KeyError, RuntimeError, ValueError, OSError)

# Names


def is_archive_name(name: str) -> bool:
    """Whether a file of this name in `captures/` counts as a finished archive."""
    return bool(_ARCHIVE.fullmatch(name))


def archive_stem(name: str) -> str:
    """A file's name without the suffixes that make it an archive."""
    return re.sub(rf"{_SUFFIXES}$", "", name, flags=re.IGNORECASE)


def run_id_in(name: str) -> str | None:
    """The run id at the start of a file name or id. None if another tool wrote the run."""
    found = RUN_ID.match(name)
    return found[0] if found else None


def archive_of(workspace: Layout, name: str) -> str:
    """The archive that holds a pointer's file: that file, or the WACZ of which it is a member."""
    return _split_name(workspace, name)[0]


def possible_archives(name: str) -> set[str]:
    """Every name that `archive_of` could return for a file that may be gone. File names can contain `#`."""
    return {name, *(name[:at] for at, character in enumerate(name) if character == "#")}


def _split_name(workspace: Layout, name: str) -> tuple[str, str | None]:
    """A pointer's file, and the member of it if it is a WACZ. A file's own name may hold a `#` too."""
    for at in (at for at, character in enumerate(name) if character == "#"):
        if (workspace.root / name[:at]).is_file() or is_cold(workspace.root / name[:at]):
            return name[:at], name[at + 1 :]
    return name, None


# What a workspace holds


def archives_in(folder: Path) -> list[Path]:
    """The finished archives directly in a folder. One in cold storage is listed under its original name."""
    names = {path.name.removesuffix(_STUB_SUFFIX) for path in folder.glob("*") if path.is_file()}
    return [folder / name for name in sorted(names) if is_archive_name(name)]


def folders_in(folder: Path) -> list[Path]:
    """The folders directly in a folder, except hidden ones."""
    return sorted(path for path in folder.glob("[!.]*") if path.is_dir())


def archives_under(folder: Path) -> list[Path]:
    """The finished archives in a folder and all its subfolders."""
    inner = (path for child in folders_in(folder) if not child.is_symlink() for path in archives_under(child))
    return [*archives_in(folder), *inner]


def files_of(path: Path) -> list[Path]:
    """The archives of the run at `path`: itself, or all those in a folder."""
    return archives_under(path) if path.is_dir() else [path]


def is_kept(path: Path) -> bool:
    """Whether an archive, a folder of them or a pointer's file is here or in cold storage."""
    if path.is_dir():
        return bool(archives_under(path))
    container = Path(str(path).rpartition("#")[0] or path)
    return any(file.exists() or is_cold(file) for file in (path, container))


def all_kept(workspace: Layout, files: Iterable[str]) -> bool:
    """Whether each of these names is here or in cold storage."""
    return all(is_kept(workspace.root / file) for file in files)


def stored_bytes(path: Path) -> int:
    """The size of an archive or a folder of them, wherever it is kept."""
    if path.is_dir():
        return sum(map(stored_bytes, archives_under(path)))
    return read_stub(path).size if is_cold(path) else path.stat().st_size


def content_hash(path: Path) -> str:
    """The SHA-256 of an archive, wherever it is kept."""
    return read_stub(path).sha256 if is_cold(path) else sha256_of(path)


def pruned_files(workspace: Layout) -> set[str]:
    """The archives that `prune` deleted, as `Layout.relative` names them. They do not count as lost."""
    return {unquote(marker.name) for marker in _markers(workspace).glob("*")}


def record_pruned(workspace: Layout, files: Iterable[str]) -> None:
    """Mark archives as deleted on purpose. The markers are empty files, so that this works on a full disk."""
    folder = _markers(workspace)
    folder.mkdir(parents=True, exist_ok=True)
    for file in files:
        (folder / quote(file, safe="")).touch()
    sync(folder)


def _markers(workspace: Layout) -> Path:
    return workspace.root / "captures" / ".pruned"


# Unfinished archives


def unfinished_files(workspace: Layout, source: str) -> list[Path]:
    """A source's archives that are being written, or whose crawl was interrupted."""
    return sorted(workspace.captures(source).glob(f"[!.]*{OPEN_SUFFIX}"))


def finished_name(path: Path) -> Path:
    """What an `.open` file is called once it is finished."""
    return path.with_name(path.name.removesuffix(OPEN_SUFFIX))


def has_unfinished_copy(path: Path) -> bool:
    """Whether a finished archive also has an `.open` copy next to it, as after restoring a backup."""
    return path.with_name(path.name + OPEN_SUFFIX).exists()


def is_superseded(workspace: Layout, path: Path) -> bool:
    """Whether the finished version of this `.open` file exists, is in cold storage or was pruned."""
    finished = finished_name(path)
    if finished.exists() or stub_path(finished).exists():
        return True
    return workspace.relative(finished) in pruned_files(workspace)


def is_dead_copy(workspace: Layout, path: Path) -> bool:
    """Whether an `.open` file is a copy of a run that was pruned or moved, and so will never be read."""
    return is_superseded(workspace, path) and not finished_name(path).exists()


# Opening


def warc_names(workspace: Layout, path: Path) -> list[str]:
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


@contextmanager
def open_warc(workspace: Layout, name: str) -> Iterator[BinaryIO]:
    """The file that a pointer names, seekable, wherever it is kept."""
    archive, member = _split_name(workspace, name)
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
        raise Error(f"{name} cannot be read: {error.strerror}. Check the path and its permissions.") from error


def _open_member(file: BinaryIO, name: str, member: str) -> BinaryIO:
    with _unzipping(name), zipfile.ZipFile(file) as package:
        entry = package.getinfo(member)
        if entry.compress_type == zipfile.ZIP_STORED:
            file.seek(entry.header_offset + 26)
            name_size, extra_size = struct.unpack("<HH", file.read(4))
            base = file.tell() + name_size + extra_size

            def fetch(start: int, end: int) -> bytes:
                file.seek(base + start)
                return file.read(end - start)

            return io.BufferedReader(_Ranges(fetch, entry.file_size))
        # A compressed member is not seekable.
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


class _Ranges(io.RawIOBase):
    """A seekable file of `size` bytes that reads by calling `fetch(start, end)`."""

    def __init__(self, fetch: Callable[[int, int], bytes], size: int) -> None:
        self._fetch = fetch
        self._size = size
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        origins = {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self._size}
        self._position = origins[whence] + offset
        return self._position

    def readinto(self, buffer: Any) -> int:
        end = min(self._position + len(buffer), self._size)
        if end <= self._position:
            return 0
        data = self._fetch(self._position, end)
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)


# Cold storage


class Stub(msgspec.Struct):
    """The small file that stays in the workspace when an archive moves to cold storage."""

    format_version: int
    url: str = ""
    size: int = 0
    sha256: str = ""


def stub_path(path: Path) -> Path:
    """Where the stub of the archive at `path` is, if it has one."""
    return path.with_name(path.name + _STUB_SUFFIX)


def read_stub(path: Path) -> Stub:
    """The stub of the archive at `path`."""
    try:
        stub = msgspec.json.decode(stub_path(path).read_bytes(), type=Stub)
    except (msgspec.DecodeError, UnicodeError) as error:
        raise Error(f"{stub_path(path)} is damaged: {error}. Restore it from a backup.") from error
    if stub.format_version > _STUB_VERSION:
        raise newer_format(stub_path(path), stub.format_version, _STUB_VERSION)
    return stub


def is_cold(path: Path) -> bool:
    """Whether an archive, or every archive in a folder, exists only in cold storage."""
    if path.is_dir():
        members = archives_under(path)
        return bool(members) and all(map(is_cold, members))
    return not path.exists() and stub_path(path).exists()


def archives_with_stubs(workspace: Layout, source: str) -> list[Path]:
    """The original paths of a source's archives that were sent to cold storage."""
    return [stub.with_suffix("") for stub in sorted(workspace.captures(source).rglob(f"*{_STUB_SUFFIX}"))]


def check_destination(url: str) -> None:
    """Refuse a URL that is not s3:// or file://. fsspec also has temporary stores, and chains URLs with "::"."""
    if not url.startswith(("s3://", "file:///")) or "::" in url:
        raise UsageError("The cold storage URL must look like s3://bucket/folder or file:///mnt/archive.")
    if "@" in url.partition("://")[2].partition("/")[0] or urlsplit(url).query:
        raise UsageError(
            "The cold storage URL is saved in the workspace, so it must not contain a login or query. "
            "Give credentials through the environment, as in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
        )


def move_to_cold(workspace: Layout, path: Path, url: str) -> int:
    """Upload an archive, read it back, leave a stub, and only then delete it. Returns the bytes freed."""
    check_destination(url)
    if path.is_dir():
        return sum(move_to_cold(workspace, member, url) for member in archives_under(path))
    if is_cold(path):
        return 0
    if not path.parent.resolve().is_relative_to(workspace.root):
        raise Error(f"{path} is outside the workspace, so it stays where it is.")
    digest = sha256_of(path)
    size = path.stat().st_size
    if stub_path(path).exists() and read_stub(path).sha256 != digest:
        raise Error(f"{path} differs from the archive that {stub_path(path).name} stands for. Rename {path.name}.")
    folder = path.parent.resolve().relative_to(workspace.root).as_posix()
    # The digest in the name keeps workspaces that share a bucket from overwriting each other.
    target = f"{url.rstrip('/')}/{folder}/{digest[:16]}/{path.name}"
    if _upload(path, target) != digest:
        raise Error(f"{target} did not read back as it was sent, so {path} was kept. Try again.")
    with atomic(stub_path(path), replace=True) as draft:
        draft.write_bytes(msgspec.json.encode(Stub(_STUB_VERSION, target, size, digest)) + b"\n")
    path.unlink()
    sync(path.parent)
    return size


def open_cold(path: Path) -> "io.BufferedReader[_Ranges]":
    """An archive in cold storage, as a file that is read by range requests."""
    return io.BufferedReader(_stored_object(read_stub(path)), _RANGE_BYTES)


class ColdCheck:
    """Checks which cold archives can be read. Answers are cached, and after an outage it stops asking."""

    def __init__(self, workspace: Layout) -> None:
        self._workspace = workspace
        self._obstacles: dict[str, Error | None] = {}
        self._outage: ColdStorageError | None = None

    def obstacle(self, name: str) -> Error | None:
        """Why the archive, folder or WACZ member `name` cannot be read. None if it can, or is not in cold storage."""
        if name not in self._obstacles:
            path = self._workspace.root / archive_of(self._workspace, name)
            members = filter(is_cold, files_of(path))
            self._obstacles[name] = next(filter(None, map(self._try, members)), None)
        return self._obstacles[name]

    def give_up(self, outage: ColdStorageError) -> None:
        """Treat all of cold storage as unreachable from now on."""
        self._outage = outage
        self._obstacles.clear()

    def _try(self, path: Path) -> Error | None:
        if self._outage:
            return self._outage
        try:
            _stored_object(read_stub(path), patient=False).read(1)
        except Error as error:
            if isinstance(error, ColdStorageError) and not isinstance(error, NotRestoredError):
                self._outage = error
            return error
        return None


def _stored_object(stub: Stub, *, patient: bool = True) -> _Ranges:
    storage, key = _connect(stub.url, patient=patient)

    def fetch(start: int, end: int) -> bytes:
        with _reaching(stub.url):
            try:
                return bytes(storage.cat_file(key, start=start, end=end))
            except FileNotFoundError:
                raise UnreadableCaptureError(f"{stub.url} is no longer in cold storage.") from None

    return _Ranges(fetch, stub.size)


def _upload(path: Path, url: str) -> str:
    """Upload a file, and return the digest of what the storage then holds."""
    storage, key = _connect(url)
    is_local = url.startswith("file:")
    with _reaching(url):
        if is_local:
            with atomic(Path(key), replace=True) as draft:
                shutil.copyfile(path, draft)
        else:
            with path.open("rb") as source, storage.open(key, "wb") as target:
                shutil.copyfileobj(source, target, _RANGE_BYTES)
        with storage.open(key, "rb") as stored:
            return hashlib.file_digest(stored, "sha256").hexdigest()


def _connect(url: str, *, patient: bool = True) -> tuple[Any, str]:
    try:
        import fsspec

        if patient or not url.startswith("s3:"):
            storage, key = fsspec.url_to_fs(url)
        else:
            storage, key = fsspec.url_to_fs(url, config_kwargs=_ONE_SHORT_TRY)
            storage.retries = 1
    except ImportError as error:
        raise ColdStorageError(
            f'Cold storage at {url} needs the s3 extra ({error}). In the project\'s checkout, run: pip install ".[s3]"'
        ) from error
    except ValueError as error:
        raise UsageError(f"{url}: {error}. Use an s3:// or file:// URL.") from error
    return storage, key


@contextmanager
def _reaching(url: str) -> Iterator[None]:
    """Turn driver errors into ColdStorageError, so that an outage fails the command and not a page."""
    try:
        yield
    except Error:
        raise
    except Exception as error:  # Each storage driver has exceptions of its own.
        if "InvalidObjectState" in f"{error} {error.__cause__}":
            raise NotRestoredError(_how_to_restore(url)) from error
        raise ColdStorageError(f"Cannot use {url}: {error}. Check the address and the credentials.") from error


def _how_to_restore(url: str) -> str:
    bucket, _, key = url.removeprefix("s3://").partition("/")
    command = ["aws", "s3api", "restore-object", "--bucket", bucket, "--key", key, "--restore-request", "Days=7"]
    return (
        f"{url} is in Glacier or another archive class, and cannot be read until you restore it: "
        f"`{shlex.join(command)}`. That can take hours; then run this command again."
    )
