"""The files and folder listings that a Python extractor reads, and the audit hook that records them."""

import glob
import hashlib
import os
import re
import sys
import sysconfig
import threading
import time
import zoneinfo
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache, lru_cache
from pathlib import Path
from types import FrameType
from typing import Any, NamedTuple
from urllib.parse import unquote

from scrapeledger.workspace.files import sha256_of

_ABSENT = "absent"
_OUR_PACKAGE = f"{Path(__file__).resolve().parents[1]}/"
_STANDARD_LIBRARY = (f"{sysconfig.get_path('stdlib')}/", f"{os.path.realpath(sysconfig.get_path('stdlib'))}/")
_SYSTEM_FILES = (
    "/dev/null",
    "/dev/urandom",
    "/proc/",
    "/sys/",
    *(f"{os.path.realpath(path)}/" for path in zoneinfo.TZPATH),
)
# These modules read files about the machine or the program, such as time zones and source lines. They are ignored.
_HOUSEKEEPING = re.compile(
    r"(linecache|traceback|logging|zoneinfo|dateutil\.tz|babel\.localtime|tzlocal|mimetypes|platform|uuid|tempfile"
    r"|zipimport|importlib\.metadata|importlib_metadata)(\.|$)"
)
_NETWORK_EVENTS = {"socket.connect", "socket.sendto", "socket.getaddrinfo", "socket.gethostbyname"}
_PROGRAM_EVENTS = {"subprocess.Popen", "os.system", "os.exec", "os.posix_spawn", "os.spawn", "os.fork"}
_FOLDER_EVENTS = {"os.listdir", "os.scandir"}
_GLOB_EVENTS = {"glob.glob/2", "pathlib.Path.glob", "pathlib.Path.rglob"}
_EVENTS = {"open", "sqlite3.connect"} | _NETWORK_EVENTS | _PROGRAM_EVENTS | _FOLDER_EVENTS | _GLOB_EVENTS

_this_thread = threading.local()


class Input(NamedTuple):
    """A file, or with a `pattern` the names that match it in a folder. `path` is a real path."""

    path: str
    pattern: str = ""

    def digest(self) -> str:
        """A hash of its current content."""
        if self.pattern:
            found = glob.glob(self.pattern, root_dir=self.path, recursive=True)  # noqa: PTH207 - it skips hidden files.
            names = sorted(name for name in found if "__pycache__" not in name)
            return hashlib.sha256(ascii(names).encode()).hexdigest()
        path = Path(self.path)
        try:
            if not path.is_file():
                return _ABSENT
            status = path.stat()
            # File times are coarse, so they tell nothing about a file that was written a moment ago.
            if time.time() - status.st_ctime < 2:
                return sha256_of(path)
            return _settled_digest(self.path, status.st_ino, status.st_ctime_ns)
        except OSError:
            return _ABSENT


@dataclass
class Inputs:
    """The files and listings that an extractor's version covers, apart from its own modules."""

    root: Path
    """The workspace's real path."""
    digests: dict[Input, str] = field(default_factory=dict)
    complete: bool = False
    """Whether the extractor has been loaded once, after which no input can be added."""

    def add(self, read: Input) -> None:
        """Record the current digest of `read`, unless it has one already."""
        if read not in self.digests:
            self.digests[read] = read.digest()

    def name(self, read: Input) -> str:
        """Its path from the workspace's root, or its whole path if it lies outside."""
        path = Path(read.path, read.pattern)
        if path.is_relative_to(self.root):
            return str(path.relative_to(self.root))
        return str(path)

    def first_changed(self) -> str | None:
        """The name of an input that differs from its digest."""
        for read, digest in self.digests.items():
            if read.digest() != digest:
                return self.name(read)
        return None


class InputMonitor:
    """Monitors what the user's code reads. It adds reads to `inputs` until they are complete, then refuses others."""

    def __init__(self, inputs: Inputs) -> None:
        self._inputs = inputs
        self.written: set[str] = set()
        self.refusal: str | None = None
        """Why the first read was refused. It is kept, since the extractor may swallow the exception."""

    @contextmanager
    def active(self) -> Iterator[None]:
        """Monitor this thread while the block runs."""
        _install_hook()
        _this_thread.monitor = self
        try:
            yield
        finally:
            _this_thread.monitor = None

    def on_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        """Record or refuse one audit event."""
        if event in _NETWORK_EVENTS:
            self._refuse("it uses the network, which its version cannot cover. Keep the data in a file beside it")
        elif event in _PROGRAM_EVENTS:
            self._refuse("it starts a program, which its version cannot cover. Keep the data in a file beside it")
        elif read := _input_of(event, arguments):
            if event == "open" and _only_writes(arguments[2]):
                self.written.add(read.path)
            elif not is_released(f"{read.path}/") and not read.path.startswith(_SYSTEM_FILES):
                self._on_read(read)

    def _on_read(self, read: Input) -> None:
        if "/__pycache__/" in read.path and read.path.endswith(".pyc"):
            # Cached bytecode can be stale. Without it, Python opens the source.
            raise FileNotFoundError(read.path)
        if not self._inputs.complete:
            self._inputs.add(read)
        if read.digest() == self._inputs.digests.get(read, _ABSENT):
            return
        name = self._inputs.name(read)
        if read in self._inputs.digests:
            self._refuse(f"{name} changed while it was in use. Run the command again")
        elif read.pattern:
            self._refuse(f"it lists {name}, which its version does not cover. List it at the top of the module")
        else:
            self._refuse(
                f"it reads {name}, which its version does not cover. "
                "Read it at the top of the module, or write its name out in the code"
            )

    def _refuse(self, reason: str) -> None:
        self.refusal = self.refusal or reason
        raise PermissionError(reason)


def is_released(path: str) -> bool:
    """Whether a file belongs to Python, an installed library or scrape-cli, whose versions are covered separately."""
    return path.startswith(_OUR_PACKAGE) or _in_library(path)


def _in_library(path: str) -> bool:
    return path.startswith(_STANDARD_LIBRARY) or "/site-packages/" in path or "/dist-packages/" in path


@lru_cache(maxsize=10_000)
def _settled_digest(path: str, _inode: int, _changed_at: int) -> str:
    return sha256_of(Path(path))


@cache
def _install_hook() -> None:
    """A hook cannot be removed, so there is one, and only in a process that runs a Python extractor."""
    sys.addaudithook(_hook)


def _hook(event: str, arguments: tuple[Any, ...]) -> None:
    if event not in _EVENTS:
        return
    monitor = getattr(_this_thread, "monitor", None)
    if monitor is None:
        return
    _this_thread.monitor = None  # Hashing opens files too.
    try:
        if not _is_housekeeping(event, sys._getframe(1)):
            monitor.on_event(event, arguments)
    finally:
        _this_thread.monitor = monitor


def _is_housekeeping(event: str, frame: FrameType | None) -> bool:
    """Whether a library caused the event for its own purposes, judging by the call stack."""
    while frame:
        file, function = frame.f_code.co_filename, frame.f_code.co_name
        if file.startswith(_OUR_PACKAGE) or not (file.startswith("<frozen") or _in_library(file)):
            return False
        module = frame.f_globals.get("__name__", "")
        if function == "<module>" or _HOUSEKEEPING.match(module):
            return True
        # A glob counts by its pattern, and an import by the file that it finds.
        is_search = module == "glob" or function in ("glob", "rglob", "_fill_cache")
        if event in _FOLDER_EVENTS and is_search:
            return True
        frame = frame.f_back
    return False


def _input_of(event: str, arguments: tuple[Any, ...]) -> Input | None:
    if isinstance(arguments[0], int):
        return None
    path = os.fsdecode(arguments[0] or ".")
    if event in _FOLDER_EVENTS:
        return Input(os.path.realpath(path), "*")
    if event == "glob.glob/2":
        return _listing(Path(os.fsdecode(arguments[2] or ".")), path)
    if event == "pathlib.Path.glob":
        return _listing(Path(path), str(arguments[1]))
    if event == "pathlib.Path.rglob":
        return _listing(Path(path), f"**/{arguments[1]}")
    if event == "sqlite3.connect" and path.startswith("file:"):
        path = unquote(path.removeprefix("file:").partition("?")[0])
    if path == ":memory:":
        return None
    return Input(os.path.realpath(path))


def _listing(folder: Path, pattern: str) -> Input:
    """A folder listing, with the leading parts of the pattern that have no wildcard moved into the folder."""
    parts = list(Path(pattern).parts)
    while len(parts) > 1 and not glob.has_magic(parts[0]):
        folder /= parts.pop(0)
    return Input(os.path.realpath(folder), "/".join(parts))


def _only_writes(flags: int) -> bool:
    return flags & os.O_ACCMODE == os.O_WRONLY or bool(flags & (os.O_TRUNC | os.O_EXCL))
