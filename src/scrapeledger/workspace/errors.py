"""The errors that a user can act on. Each message names the file, the cause and the remedy."""

from collections.abc import Iterable
from difflib import get_close_matches


class ScrapeError(Exception):
    """Failed, or refused in order to protect data."""


class UsageError(ScrapeError):
    """Bad usage, source file or schema file."""


class BusyError(ScrapeError):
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


def newer_format(what: object, found: object, supported: int) -> ScrapeError:
    return ScrapeError(
        f"{what} has format version {found}, and this release reads up to {supported}. Upgrade scrape-cli to open it."
    )
