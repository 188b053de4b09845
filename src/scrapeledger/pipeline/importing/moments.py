"""When a snapshot's rows were seen, from a cell or from the file's name. Day and month are never guessed."""

import re
from contextlib import suppress
from datetime import date, datetime, timedelta
from decimal import Decimal
from itertools import combinations
from pathlib import Path

from scrapeledger.extract.field_types import Notation
from scrapeledger.formats.dates import doubtful_readings, from_epoch, read_time
from scrapeledger.workspace.errors import ScrapeError, UsageError
from scrapeledger.workspace.times import now, show_time

_CLOCK_SKEW = timedelta(minutes=10)
_BEFORE_THE_WEB = 1990
_EPOCH = re.compile(r"1\d{9}(?:(\d{3})|\.\d+)?")
_SPREADSHEET_DAY = re.compile(r"\d{5}([.,]\d+)?")


def read_moment(value: object, pattern: str | None, locale: str | None) -> datetime:
    """Raises ValueError, with the remedy."""
    if isinstance(value, date):
        return Notation().timestamp(value, None)
    text = " ".join(str(value).split())
    with suppress(ValueError):
        if pattern:
            return read_time(text, pattern, locale)
    if epoch := _EPOCH.fullmatch(text):
        return from_epoch(Decimal(text).scaleb(-3 if epoch[1] else 0))
    # With a format that does not fit, 2024-01-02 may not mean what it usually does.
    if not (pattern and re.match(r"%Y\W?%d", pattern)):
        with suppress(ValueError):
            return read_time(text, None, locale)
    raise ValueError(_advice(text, pattern))


def check_past(moment: datetime) -> datetime:
    """A row from the future would outrank every crawl until that day."""
    if moment > now() + _CLOCK_SKEW:
        raise ValueError(f"{show_time(moment)} UTC is in the future. Correct it, or add its time zone")
    if moment.year < _BEFORE_THE_WEB:
        raise ValueError(f"the year {moment.year} is too early for a scrape. Correct it, or check the format")
    return moment


def moment_in_name(path: Path, pattern: str, locale: str | None) -> datetime:
    """The pattern may cover the whole name or a part of it, and with a / the folders above."""
    name = "/".join(path.parts[-1 - pattern.count("/") :])
    edges = [at for at in range(len(name) + 1) if not re.fullmatch(r"\d\d", name[max(at - 1, 0) : at + 1])]
    found = set()
    for start, end in combinations(edges, 2):
        with suppress(ValueError):
            found.add(read_time(name[start:end], pattern, locale))
    if len(found) != 1:
        problem = "more than one time" if found else "no time"
        raise UsageError(
            f"{path}: its name has {problem} in the format {pattern!r}. "
            "Write the format as the name has it, such as prices-%Y-%m-%d.csv."
        )
    try:
        return check_past(found.pop())
    except ValueError as error:
        raise ScrapeError(f"{path}: the time in its name: {error}.") from None


def _advice(text: str, pattern: str | None) -> str:
    if pattern:
        return f"not a time in the format {pattern!r}. Correct it, or --time-format"
    if _SPREADSHEET_DAY.fullmatch(text):
        return "a spreadsheet's day number. Format the column as a date (YYYY-MM-DD), and save it again"
    choices = [f"--time-format '{each}' for {at.day} {at:%B %Y}" for each, at in doubtful_readings(text)]
    if choices:
        return f"the order of day, month and year is not guessed. Give {', or '.join(choices)}"
    return "not plainly a time. Correct it, or give its --time-format, such as '%d.%m.%Y %H:%M'"
