"""The clock, and times as people type them in options. All are UTC."""

import re
from datetime import UTC, datetime, time, timedelta
from typing import NamedTuple

from scrapeledger.errors import UsageError
from scrapeledger.formats.dates import read_time

_DAY = 86400
_SECONDS = {"s": 1, "m": 60, "min": 60, "h": 3600, "d": _DAY, "w": 7 * _DAY, "mo": 365 * _DAY // 12, "y": 365 * _DAY}
_AGE = re.compile(rf"(\d+(?:\.\d+)?)\s*({'|'.join(_SECONDS)})")
_BARE_M = re.compile(r"(\d+(?:\.\d+)?)\s*[mM]")
_CLOCK = re.compile(r":|\d[Tt ]\d")


def now() -> datetime:
    return datetime.now(UTC)


def parse_time(text: str, *, end_of_day: bool = False) -> datetime:
    """An age such as `7d`, or any time that `read_time` takes. A bare date is the start of that day, or its end."""
    text = text.strip()
    if text.endswith("M"):
        refuse_bare_m(text)
    try:
        if age := _AGE.fullmatch(text):
            return now() - timedelta(seconds=float(age[1]) * _SECONDS[age[2]])
        moment = read_time(text, None, None)
    except (ValueError, OverflowError):
        raise UsageError(
            f"{text!r} is not a time. Write a date (2026-12-31), an ISO 8601 time (2026-12-31T06:00Z) "
            "or an age in s, min, h, d, w, mo or y (7d)."
        ) from None
    is_bare_date = moment.time() == time.min and not _CLOCK.search(text)
    if end_of_day and is_bare_date:
        return datetime.combine(moment, time.max, UTC)
    return moment


def refuse_bare_m(text: str) -> None:
    """Refuse an age such as `6m`, for a command that must not guess between minutes and months."""
    age = _BARE_M.fullmatch(text.strip())
    if age:
        raise UsageError(f"{age[0]!r} could be months or minutes. Write {age[1]}mo or {age[1]}min.")


def file_stamp(moment: datetime) -> str:
    """A time as file names carry it, so that they sort by it."""
    return f"{moment.astimezone(UTC):%Y%m%dT%H%M%SZ}"


class Window(NamedTuple):
    """`--since` and `--until`. Both ends count."""

    since: datetime | None = None
    until: datetime | None = None

    @classmethod
    def parse(cls, since: str | None, until: str | None) -> "Window":
        """The window between two typed times, either of which may be missing."""
        start = parse_time(since) if since else None
        end = parse_time(until, end_of_day=True) if until else None
        if start and end and start > end:
            raise UsageError(f"--since {since} is after --until {until}. Swap them.")
        return cls(start, end)

    def overlaps(self, start: datetime | None, end: datetime | None) -> bool:
        """Whether any of the time from `start` to `end` is inside. An unknown time is outside any bound."""
        reaches_since = self.since is None or (end is not None and end >= self.since)
        return reaches_since and (self.until is None or (start is not None and start <= self.until))
