"""The errors that a user can act on. Each message names the file, the cause and the remedy."""

import errno
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from typing import Any


class Error(Exception):
    """A command failed, or refused in order to protect data. This is the base of all our errors:

    Error
    ├── UsageError
    └── BusyError
    """

    result: Any = None
    """The command's result, if it carried on after the failure."""


class UsageError(Error):
    """Bad usage, source file or schema file."""


class BusyError(Error):
    """Another process holds what we need; trying again later will work."""


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the names nearest to a mistyped one."""
    choices = sorted(set(known))
    by_folded = {choice.casefold(): choice for choice in choices}
    if near := get_close_matches(name.casefold(), by_folded, n=3):
        return f"Did you mean {' or '.join(repr(by_folded[match]) for match in near)}?"
    if not choices:
        return "There are none yet."
    return f"Choose from: {', '.join(choices[:20])}{', …' if len(choices) > 20 else '.'}"


def newer_format(what: object, found: object, supported: int) -> Error:
    return Error(
        f"{what} has format version {found}, and this release reads up to {supported}. Upgrade scrape-cli to open it."
    )


class Failures:
    """Lets a command go on past an error, and raises them all as one when its block ends."""

    def __init__(self) -> None:
        self.errors: list[Error] = []

    def __bool__(self) -> bool:
        return bool(self.errors)

    def __enter__(self) -> "Failures":
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        if isinstance(error, Error):
            self.add(error)
        elif error:
            return
        if self.errors:
            # The most serious kind wins. BusyError is last, since trying again helps only if all were busy.
            kinds = {next((k for k in (UsageError, BusyError) if isinstance(e, k)), Error) for e in self.errors}
            worst = next(kind for kind in (Error, UsageError, BusyError) if kind in kinds)
            raise worst("\n".join(dict.fromkeys(map(str, self.errors)))) from error

    def add(self, error: Error) -> None:
        self.errors.append(error)

    @contextmanager
    def caught(self) -> Iterator[None]:
        try:
            yield
        except Error as error:
            self.add(error)
        except OSError as error:
            self.add(from_os_error(error))


def from_os_error(error: OSError) -> Error:
    full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
    remedy = "Free some disk space" if full else "Check the path and its permissions"
    where = f"{error.filename}: " if error.filename else ""
    return Error(f"{where}{error.strerror or error}. {remedy}, and run the command again; nothing was lost.")
