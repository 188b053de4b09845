"""Times, from the forms that can mean only one. A time without a zone is UTC."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from functools import cache

EPOCH_FORMAT = "%s"

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_SPELLED_OUT = ("%d %B %Y", "%d %b %Y", "%B %d, %Y", "%b %d, %Y", "%d. %B %Y", "%Y/%m/%d")
_MAIL_DATE = re.compile(r"(\w{3}, )?\d\d? \w{3} \d{4} \d\d?:\d\d(:\d\d)? ([+-]\d{4}|GMT|UTC?|Z|[ECMP][SD]T)")
_MONTHS = "January February March April May June July August September October November December"
_WORD = re.compile(r"[^\W\d]+")


def read_time(text: str, pattern: str | None, locale: str | None) -> datetime:
    if pattern == EPOCH_FORMAT and re.fullmatch(r"[0-9]+(\.[0-9]+)?", text):
        return from_epoch(Decimal(text))
    if pattern is None:
        with suppress(ValueError):
            return in_utc(datetime.fromisoformat(text))
        if _MAIL_DATE.fullmatch(text):
            from email.utils import parsedate_to_datetime

            return in_utc(parsedate_to_datetime(text))
    for spelling, candidate in _attempts(text, pattern, locale):
        with suppress(ValueError):
            return in_utc(datetime.strptime(spelling, candidate))  # noqa: DTZ007
    raise ValueError(f"not a time in the format {pattern!r}" if pattern else "not plainly a time; give its `format`")


def from_epoch(seconds: Decimal) -> datetime:
    """A number outside 1973 to 5138 more likely counts milliseconds, or is a date such as 20261231."""
    if not 10**8 <= seconds < 10**11:
        raise ValueError("not a time in seconds since 1970; milliseconds need `scale = 0.001`, and a date its `format`")
    return _EPOCH + timedelta(microseconds=int(seconds * 10**6))


def in_utc(moment: datetime) -> datetime:
    try:
        return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    except OverflowError:
        raise ValueError("a time out of range") from None


def check_format(pattern: str) -> None:
    """Raises ValueError unless the pattern gives a year: without one, every date would fall in 1900."""
    sample = datetime(2026, 12, 31, tzinfo=UTC)
    with suppress(ValueError, re.error):
        if pattern == EPOCH_FORMAT or read_time(sample.strftime(pattern), pattern, None).year == sample.year:
            return
    raise ValueError(f"{pattern!r} is not a strptime format with a year, such as '%d.%m.%Y'")


def _attempts(text: str, pattern: str | None, locale: str | None) -> Iterator[tuple[str, str]]:
    if locale:
        months = _english_months(locale)
        english = _WORD.sub(lambda word: months.get(word[0].casefold(), word[0]), text)
        yield from ((english, each.replace("%b", "%B")) for each in ([pattern] if pattern else _SPELLED_OUT))
    yield from ((text, each) for each in ([pattern] if pattern else _SPELLED_OUT))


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
