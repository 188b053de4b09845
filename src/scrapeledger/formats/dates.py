"""Times, from the forms that can mean only one. A time without a zone is UTC."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from functools import cache

_EPOCH_FORMAT = "%s"

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_PLAIN_DAYS = (
    *("%d %B %Y", "%d %b %Y", "%B %d, %Y", "%b %d, %Y", "%d. %B %Y", "%d-%b-%Y"),
    *("%Y/%m/%d", "%Y-%m-%d", "%Y.%m.%d"),
)
_DOUBTFUL_DAYS = (
    *("%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%m.%d.%Y", "%d-%m-%Y", "%m-%d-%Y"),
    *("%d/%m/%y", "%m/%d/%y", "%d.%m.%y", "%m.%d.%y", "%d-%m-%y", "%m-%d-%y", "%d-%b-%y"),
)
_CLOCKS = ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p")
_MAIL_DATE = re.compile(r"(\w{3}, )?\d\d? \w{3} \d{4} \d\d?:\d\d(:\d\d)? ([+-]\d{4}|GMT|UTC?|Z|[ECMP][SD]T)")
_MONTHS = "January February March April May June July August September October November December"
_WORD = re.compile(r"[^\W\d]+")


def read_time(text: str, pattern: str | None, locale: str | None) -> datetime:
    """The time in UTC, by a strptime pattern or else from any plain form. Month names may be in the locale."""
    if pattern == _EPOCH_FORMAT and re.fullmatch(r"[0-9]+(\.[0-9]+)?", text):
        return from_epoch(Decimal(text))
    if pattern:
        patterns = [pattern]
        problem = f"not a time in the format {pattern!r}"
    else:
        with suppress(ValueError):
            return in_utc(datetime.fromisoformat(text.removesuffix(" UTC")))
        if _MAIL_DATE.fullmatch(text):
            from email.utils import parsedate_to_datetime  # Slow to load.

            return in_utc(parsedate_to_datetime(text))
        text = text.removesuffix(" UTC")
        patterns = _with_clocks(_PLAIN_DAYS, text)
        problem = "not plainly a time; give its `format`"
    for spelling, candidate in _attempts(text, patterns, locale):
        with suppress(ValueError):
            return in_utc(datetime.strptime(spelling, candidate))  # noqa: DTZ007
    raise ValueError(problem)


def doubtful_readings(text: str) -> Iterator[tuple[str, datetime]]:
    """Each pattern that fits a date such as 01/02/2026, with the time that it would give."""
    for pattern in _with_clocks(_DOUBTFUL_DAYS, text):
        with suppress(ValueError):
            yield pattern, read_time(text, pattern, None)


def from_epoch(seconds: Decimal) -> datetime:
    """The time so many seconds after 1970. Outside 1973 to 5138, it more likely counts milliseconds or is a date."""
    if not 10**8 <= seconds < 10**11:
        raise ValueError("not a time in seconds since 1970; milliseconds need `scale = 0.001`, and a date its `format`")
    return _EPOCH + timedelta(microseconds=int(seconds * 10**6))


def in_utc(moment: datetime) -> datetime:
    """The same moment in UTC, which one without a zone is taken to be in."""
    try:
        return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    except OverflowError:
        raise ValueError("a time out of range") from None


def check_format(pattern: str) -> None:
    """Raises ValueError unless the pattern gives a year: without one, every date would fall in 1900."""
    sample = datetime(2026, 12, 31, tzinfo=UTC)
    with suppress(ValueError, re.error):
        if pattern == _EPOCH_FORMAT or read_time(sample.strftime(pattern), pattern, None).year == sample.year:
            return
    raise ValueError(f"{pattern!r} is not a strptime format with a year, such as '%d.%m.%Y'")


def _with_clocks(days: tuple[str, ...], text: str) -> list[str]:
    """Each pattern for a day, with each for a time of day that has as many colons as the text."""
    return [day + clock for day in days for clock in _CLOCKS if clock.count(":") == text.count(":")]


def _attempts(text: str, patterns: list[str], locale: str | None) -> Iterator[tuple[str, str]]:
    """Texts and patterns to try. strptime knows only English months, so the locale's are translated."""
    if locale:
        months = _english_months(locale)
        english = _WORD.sub(lambda word: months.get(word[0].casefold(), word[0]), text)
        yield from ((english, each.replace("%b", "%B")) for each in patterns)
    yield from ((text, each) for each in patterns)


@cache
def _english_months(locale: str) -> dict[str, str]:
    from babel import Locale

    names = Locale.parse(locale.replace("-", "_")).months
    return {
        name.casefold().rstrip("."): _MONTHS.split()[number - 1]
        for context in ("format", "stand-alone")
        for width in ("abbreviated", "wide")
        for number, name in names[context][width].items()
    }
