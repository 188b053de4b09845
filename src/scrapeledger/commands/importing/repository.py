"""A git repository on this disk: the versions of one file, and their bytes. Nothing is fetched or written."""

import os
import posixpath
import re
import shutil
import subprocess
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import BinaryIO, NamedTuple, cast

from scrapeledger.errors import Error, UsageError

_OFFLINE = {"GIT_NO_LAZY_FETCH": "1", "GIT_ALLOW_PROTOCOL": "none"}
"""Stop a partial clone from fetching missing objects. The second is for a git too old to know the first."""
_LOG = (
    *("-c", "log.follow=false", "log", "--no-walk=unsorted", "--stdin", "--diff-merges=first-parent", "--root"),
    *("--no-renames", "--no-abbrev", "--no-relative", "--no-color", "--no-show-signature", "--encoding=UTF-8"),
    *("--raw", "-z", "--format=%H %at %ct"),
)
_ENTRY = re.compile(r"(?:(\w+) (\d*) (\d*)\0\n)?:\d+ (\d+) \w+ (\w+) (\w)\0([^\0]*)\0")
_LFS_POINTER = re.compile(rb"version https://git-lfs\S+\s+oid sha256:([0-9a-f]{64})\s+size (\d+)\s*")
_LARGEST_POINTER = 1024
_IN_MEMORY = 16 << 20
_CHUNK = 1 << 20


class FileVersion(NamedTuple):
    """A commit that changed the file. Its times are seconds since 1970."""

    commit: str
    authored: int
    committed: int
    path: str
    """From the repository's root, as of that commit."""
    blob: str | None
    """Git's id of the content. None if the commit deleted the file, or put a link in its place."""


class Repository:
    """The repository that `folder` is, or lies in. Making one raises UsageError if there is none."""

    def __init__(self, folder: Path) -> None:
        if not shutil.which("git"):
            raise UsageError("--git needs the program git, which is not on PATH. Install it.")
        self._folder = folder.resolve()
        # A hook's GIT_DIR would name another repository.
        self._environment = {
            name: value for name, value in os.environ.items() if name.startswith("GIT_CONFIG") or name[:4] != "GIT_"
        } | _OFFLINE
        try:
            answer = self._git("rev-parse", "--is-shallow-repository", "--git-common-dir", "--show-prefix")
        except Error as error:
            raise UsageError(f"{error} Give --git the folder of a clone.") from None
        shallow, git_folder, self._prefix = answer.split("\n")[:3]
        self.is_shallow = shallow == "true"
        self._git_folder = (self._folder / git_folder).resolve()

    @cached_property
    def name(self) -> str:
        """The folder's name. The full path is private, and a remote's URL may contain a token."""
        if self._git_folder.name == ".git":
            return self._git_folder.parent.name
        return self._git_folder.name

    def from_root(self, path: str) -> str:
        """A path that is absolute or starts at `folder`, as git names it."""
        inner = path
        if Path(path).is_absolute():
            inner = os.path.relpath(Path(path).parent.resolve() / Path(path).name, self._folder)
        inner = posixpath.normpath(self._prefix + inner)
        if inner.partition("/")[0] in (".", ".."):
            raise UsageError(f"{path} is not a file in {self._folder}. Give its path from that folder.")
        return inner

    def versions(self, path: str) -> list[FileVersion]:
        """The file's versions on the current branch, oldest first, following merges and renames."""
        try:
            self._git("rev-parse", "--verify", "HEAD")
        except Error:
            raise UsageError(f"{self._folder} has no commit on its branch. Check out the one with the file.") from None
        found: list[FileVersion] = []
        start, name = "HEAD", path
        while True:
            for version, is_added in self._log(start, name):
                found.append(version)
                earlier_name = self._name_before(version) if is_added else None
                if earlier_name:
                    start, name = f"{version.commit}^", earlier_name
                    break
            else:
                break
        if not any(version.blob for version in found):
            raise UsageError(
                f"No commit on the branch of {self._folder} has a file {path}. "
                "Give its path from that folder, as `git ls-files` prints it there, and not that of a link."
            )
        return found[::-1]

    @contextmanager
    def reading(self) -> Iterator["BlobReader"]:
        """One git process for any number of versions."""
        pipe = subprocess.PIPE
        command = ["git", "cat-file", "--batch"]
        with subprocess.Popen(
            command, cwd=self._folder, env=self._environment, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL
        ) as process:
            yield BlobReader(process, self._folder, self._git_folder / "lfs" / "objects")

    def _log(self, start: str, path: str) -> Iterator[tuple[FileVersion, bool]]:
        """Newest first, each with whether it added the file."""
        commit, authored, committed = "", 0, 0
        has_file = has_folder = False
        only_the_file = ("--", f":(top,literal){path}")
        commits = _longest_line(self._git("rev-list", "--topo-order", "--parents", start, *only_the_file))
        for entry in _ENTRY.finditer(commits and self._git(*_LOG, *only_the_file, given=commits)):
            if entry[1]:
                commit, authored, committed = entry[1], int(entry[2] or 0), int(entry[3] or 0)
            mode, blob, change, name = entry.groups()[3:]
            if name != path:
                has_folder = True
                continue
            has_file = True
            yield FileVersion(commit, authored, committed, path, blob if mode[:3] == "100" else None), change == "A"
        if has_folder and not has_file:
            raise UsageError(f"{path} is a folder in {self._folder}. Name one file in it.")

    def _name_before(self, version: FileVersion) -> str | None:
        """The file's previous name, if this commit renamed it. `git log --follow` would also follow a similar file."""
        commit = version.commit
        with suppress(Error):  # The first commit has no parent.
            words = self._git("diff-tree", "-r", "-z", "-M", "--diff-filter=R", "--name-status", f"{commit}^", commit)
            names = words.split("\0")
            return dict(zip(names[2::3], names[1::3], strict=True)).get(version.path)
        return None

    def _git(self, *arguments: str, given: str = "") -> str:
        done = subprocess.run(
            ["git", *arguments], cwd=self._folder, env=self._environment, input=given.encode(), capture_output=True
        )
        if done.returncode:
            said = " ".join(done.stderr.decode(errors="replace").replace("fatal: ", "").split())
            raise Error(f"git cannot read {self._folder}: {said.rstrip('.')}.")
        return os.fsdecode(done.stdout)


def _longest_line(graph: str) -> str:
    """Pick one line of descent, as a commit per line. `graph` lists the file's commits, each before its parents.

    Git already omits the side of a merge whose file was discarded. If both sides contributed, alternating between their
    versions would look like changes, so only the side with more versions is followed.
    """
    commits = [line.split() for line in graph.splitlines()]
    length: Counter[str] = Counter()
    before = {}
    for commit, *parents in reversed(commits):
        before[commit] = max(parents, key=length.__getitem__, default="")
        length[commit] = length[before[commit]] + 1
    line = commits[0][:1] if commits else []
    while line and before.get(line[-1]):
        line.append(before[line[-1]])
    return "\n".join(line)


class BlobReader:
    """Gets versions' bytes from a running `git cat-file --batch`."""

    def __init__(self, process: subprocess.Popen[bytes], folder: Path, lfs_objects: Path) -> None:
        assert process.stdin and process.stdout
        self._asking, self._answers = process.stdin, process.stdout
        self._folder = folder
        self._lfs_objects = lfs_objects

    @contextmanager
    def content(self, version: FileVersion) -> Iterator[BinaryIO | None]:
        """The bytes as they were committed. None for a Git LFS pointer whose object is not on this disk."""
        with SpooledTemporaryFile(_IN_MEMORY) as spool:
            body = cast(BinaryIO, spool)
            self._copy(version, body)
            body.seek(0)
            pointer = _LFS_POINTER.fullmatch(body.read(_LARGEST_POINTER))
            if not pointer:
                yield body
                return
        name = pointer[1].decode()
        stored = self._lfs_objects / name[:2] / name[2:4] / name
        if stored.is_file() and stored.stat().st_size == int(pointer[2]):
            with stored.open("rb") as file:
                yield file
        else:
            yield None

    def _copy(self, version: FileVersion, body: BinaryIO) -> None:
        self._asking.write(f"{version.blob}\n".encode())
        self._asking.flush()
        answer = self._answers.readline().split()
        if answer[1:2] == [b"blob"]:
            left = int(answer[2])
            while chunk := self._answers.read(min(left, _CHUNK)):
                left -= body.write(chunk)
            if self._answers.read(1) == b"\n":
                return
        raise Error(
            f"{self._folder} lacks the content of {version.path} in commit {version.commit[:12]}: it is a partial "
            "clone, or damaged. Clone it again without --filter, and run the import again to continue."
        )
