"""Times as people type and read them. All are UTC."""

import re
from datetime import UTC, date, datetime, time, timedelta

from scrapeledger.workspace.errors import UsageError

_AGE = re.compile(r"(\d+(?:\.\d+)?)\s*([smhdwy])")
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400, "y": 365 * 86400}


def now() -> datetime:
    return datetime.now(UTC)


def parse_time(text: str, *, end_of_day: bool = False) -> datetime:
    """An ISO 8601 time or an age such as `7d`. A bare date is the start of that day, or its end."""
    text = text.strip()
    try:
        if age := _AGE.fullmatch(text):
            return now() - timedelta(seconds=float(age[1]) * _SECONDS[age[2]])
        if len(text) <= len("2026-12-31"):
            return datetime.combine(date.fromisoformat(text), time.max if end_of_day else time.min, UTC)
        moment = datetime.fromisoformat(text)
        return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        raise UsageError(
            f"{text!r} is not a time. Write a date (2026-12-31), an ISO 8601 time (2026-12-31T06:00Z) "
            "or an age in s, m (minutes), h, d, w or y (7d)."
        ) from None


def show_time(moment: datetime) -> str:
    return f"{moment.astimezone(UTC):%Y-%m-%d %H:%M}"


def file_stamp(moment: datetime) -> str:
    return f"{moment.astimezone(UTC):%Y%m%dT%H%M%SZ}"
