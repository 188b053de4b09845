"""Archives kept in cold storage. A small stub stays in the workspace and says where each one went."""

import hashlib
import io
import os
import shlex
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import msgspec

from scrapeledger.archive.model import ColdStorageError, NotRestoredError, UnreadableCaptureError
from scrapeledger.archive.names import STUB_SUFFIX, archives_under
from scrapeledger.workspace.errors import ScrapeError, UsageError, newer_format
from scrapeledger.workspace.files import atomic, sha256_of, sync
from scrapeledger.workspace.layout import Workspace

STUB_VERSION = 1
_RANGE_BYTES = 1 << 20
_ONE_SHORT_TRY = {"connect_timeout": 3, "read_timeout": 5, "retries": {"total_max_attempts": 1}}


class Stub(msgspec.Struct):
    format_version: int
    url: str = ""
    size: int = 0
    sha256: str = ""


def stub_path(path: Path) -> Path:
    return path.with_name(path.name + STUB_SUFFIX)


def is_cold(path: Path) -> bool:
    """A file that is still here beside its stub, after a crash, is not cold yet."""
    if path.is_dir():
        return (members := archives_under(path)) != [] and all(map(is_cold, members))
    return not path.exists() and stub_path(path).exists()


def stored_bytes(path: Path) -> int:
    """The size of an archive or a folder of them, wherever it is kept."""
    if path.is_dir():
        return sum(map(stored_bytes, archives_under(path)))
    return read_stub(path).size if is_cold(path) else path.stat().st_size


def read_stub(path: Path) -> Stub:
    try:
        stub = msgspec.json.decode(stub_path(path).read_bytes(), type=Stub)
    except (msgspec.DecodeError, UnicodeError) as error:
        raise ScrapeError(f"{stub_path(path)} is damaged: {error}. Restore it from a backup.") from error
    if stub.format_version > STUB_VERSION:
        raise newer_format(stub_path(path), stub.format_version, STUB_VERSION)
    return stub


def move_to_cold(workspace: Workspace, path: Path, url: str) -> int:
    """Upload, read back, leave a stub, and only then delete. Returns the bytes freed."""
    check_destination(url)
    if path.is_dir():
        return sum(move_to_cold(workspace, member, url) for member in archives_under(path))
    if is_cold(path):
        return 0
    if not path.parent.resolve().is_relative_to(workspace.root):
        raise ScrapeError(f"{path} is outside the workspace, so it stays where it is.")
    digest, size = sha256_of(path), path.stat().st_size
    if stub_path(path).exists() and read_stub(path).sha256 != digest:
        raise ScrapeError(
            f"{path} differs from the archive that {stub_path(path).name} stands for. Rename {path.name}."
        )
    folder = path.parent.resolve().relative_to(workspace.root).as_posix()
    # The digest in the name keeps workspaces that share a bucket from overwriting each other.
    target = f"{url.rstrip('/')}/{folder}/{digest[:16]}/{path.name}"
    if _upload(path, target) != digest:
        raise ScrapeError(f"{target} did not read back as it was sent, so {path} was kept. Try again.")
    with atomic(stub_path(path), replace=True) as draft:
        draft.write_bytes(msgspec.json.encode(Stub(STUB_VERSION, target, size, digest)) + b"\n")
    path.unlink()
    sync(path.parent)
    return size


def open_cold(path: Path) -> "io.BufferedReader[_Ranges]":
    return io.BufferedReader(_Ranges(read_stub(path)), _RANGE_BYTES)


def try_reading(path: Path) -> None:
    """Raises what reading a cold file would, but within seconds."""
    with _Ranges(read_stub(path), patient=False) as stored:
        stored.read(1)


class _Ranges(io.RawIOBase):
    """A stored object, read by range requests."""

    def __init__(self, stub: Stub, *, patient: bool = True) -> None:
        self._stub, self._position = stub, 0
        self._storage, self._key = _connect(stub.url, patient=patient)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._stub.size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        end = min(self._position + len(buffer), self._stub.size)
        if end <= self._position:
            return 0
        with _reaching(self._stub.url):
            try:
                data = self._storage.cat_file(self._key, start=self._position, end=end)
            except FileNotFoundError:
                raise UnreadableCaptureError(f"{self._stub.url} is no longer in cold storage.") from None
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)


def check_destination(url: str) -> None:
    # fsspec knows many more, some of which keep nothing, and chains them with "::".
    if not url.startswith(("s3://", "file:///")) or "::" in url:
        raise UsageError("Cold storage is s3://bucket/folder or file:///mnt/archive. No other kind of URL is taken.")
    if "@" in url.partition("://")[2].partition("/")[0] or urlsplit(url).query:
        raise UsageError(
            "The cold storage URL is kept in the workspace, so it may hold no login or query. "
            "Give credentials through the environment, as in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
        )


def _upload(path: Path, url: str) -> str:
    """Returns the digest of what the storage then holds."""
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
    """An outage is an error of the command, and never a verdict on a page."""
    try:
        yield
    except ScrapeError:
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
