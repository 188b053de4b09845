"""Reading dates and times. Ambiguous ones are refused, and one with no zone is in the source's, or else in UTC."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from functools import cache
from zoneinfo import ZoneInfo

SPREADSHEET_DAY = re.compile(r"\d{5}([.,]\d+)?")
"""What a spreadsheet saves for a date whose cell has lost its format."""

_EPOCH_FORMAT = "%s"

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_PLAIN_DAYS = (
    *("%d %B %Y", "%d %b %Y", "%B %d, %Y", "%b %d, %Y", "%d. %B %Y", "%d-%b-%Y"),
    *("%Y/%m/%d", "%Y-%m-%d", "%Y.%m.%d"),
)
_AMBIGUOUS_DAYS = (
    *("%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%m.%d.%Y", "%d-%m-%Y", "%m-%d-%Y"),
    *("%d/%m/%y", "%m/%d/%y", "%d.%m.%y", "%m.%d.%y", "%d-%m-%y", "%m-%d-%y", "%d-%b-%y"),
)
_CLOCKS = ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p")
_MAIL_DATE = re.compile(r"(\w{3}, )?\d\d? \w{3} \d{4} \d\d?:\d\d(:\d\d)? ([+-]\d{4}|GMT|UTC?|Z|[ECMP][SD]T)")
_MONTHS = "January February March April May June July August September October November December"
_WEEKDAY = re.compile(r"^(Mon|Tue|Wed|Thu|Fri|Sat|Sun), ")
_WORD = re.compile(r"[^\W\d]+")
_ABBREVIATION = re.compile(r"(?<![A-Za-z])(?![AP]M\b)[A-Z]{2,5}(?![A-Za-z])")
_LAST_ABBREVIATION = re.compile(rf" \(?({_ABBREVIATION.pattern})\)?$")
_UTC_NAMES = ("UTC", "GMT", "UT")
_SPELLS_OUT_UTC = re.compile(r"%[MSf] ?Z|UTC|GMT|\+00:?00")
# The zone database has one abbreviation for each offset, or only its number.
_OTHER_NAMES = {
    **{"MEZ": "CET", "MESZ": "CEST", "OEZ": "EET", "OESZ": "EEST", "PHT": "PST", "SGT": "+08", "MYT": "+08"},
    **{"ICT": "+07", "NPT": "+0545", "GST": "+04", "TRT": "+03", "BRT": "-03", "ART": "-03", "COT": "-05"},
}


class ZoneError(ValueError):
    """A well-formed time that does not name exactly one moment in its time zone."""


def read_time(text: str, pattern: str | None, locale: str | None, timezone: str | None = None) -> datetime:
    """The time in UTC, by a strptime pattern or else from any plain form. Month names may be in the locale."""
    if pattern == _EPOCH_FORMAT and re.fullmatch(r"[0-9]+(\.[0-9]+)?", text):
        return from_epoch(Decimal(text))
    if not pattern and _MAIL_DATE.fullmatch(text):
        return _mail_time(text, timezone)
    if pattern:
        moment, abbreviation = _by_pattern(text, pattern, locale)
    else:
        moment, abbreviation = _plain_time(text, locale)
    if moment.time() == time.min and ":" not in text and not (moment.tzinfo or abbreviation):
        return start_of_day(moment, timezone)
    return in_utc(moment, timezone, abbreviation)


def doubtful_readings(text: str) -> Iterator[tuple[str, datetime]]:
    """Each pattern that fits a date such as 01/02/2026, with the time that it would give."""
    for pattern in _with_clocks(_AMBIGUOUS_DAYS, text):
        with suppress(ValueError):
            yield pattern, read_time(text, pattern, None)


def from_epoch(seconds: Decimal) -> datetime:
    """The time for a Unix timestamp. One outside 1973 to 5138 is refused, as it is likely milliseconds or a date."""
    if not 10**8 <= seconds < 10**11:
        raise ValueError("not a time in seconds since 1970; milliseconds need `scale = 0.001`, and a date its `format`")
    return _EPOCH + timedelta(microseconds=int(seconds * 10**6))


def in_utc(moment: datetime, timezone: str | None = None, abbreviation: str | None = None) -> datetime:
    """The same moment in UTC. A naive one is taken to be in `timezone`, which must agree with `abbreviation`."""
    if moment.tzinfo is None:
        moment = _in_zone(moment, timezone, abbreviation)
    try:
        return moment.astimezone(UTC)
    except OverflowError:
        raise ValueError("a time out of range") from None


def start_of_day(day: date, timezone: str | None) -> datetime:
    """A day's first moment, in UTC. It has one even where the clocks change at midnight."""
    return in_utc(datetime.combine(day, time.min, ZoneInfo(timezone) if timezone else UTC))


def check_format(pattern: str) -> None:
    """Raises ValueError unless the pattern gives a year: without one, every date would fall in 1900."""
    sample = datetime(2026, 12, 31, tzinfo=UTC)
    with suppress(ValueError, re.error):
        if pattern == _EPOCH_FORMAT or read_time(sample.strftime(pattern), pattern, None).year == sample.year:
            return
    raise ValueError(f"{pattern!r} is not a strptime format with a year, such as '%d.%m.%Y'")


def _by_pattern(text: str, pattern: str, locale: str | None) -> tuple[datetime, str | None]:
    """The time as written, and its zone's abbreviation. strptime's own %Z knows only the machine's zone."""
    abbreviations: list[str | None] = [None]
    if "%Z" in pattern:
        abbreviations = _ABBREVIATION.findall(text)
    elif _SPELLS_OUT_UTC.search(pattern):
        abbreviations = ["UTC"]
    for abbreviation in abbreviations:
        moment = _first_fit(text, [pattern.replace("%Z", abbreviation or "")], locale)
        if moment:
            return moment, abbreviation
    raise ValueError(f"not a time in the format {pattern!r}")


def _plain_time(text: str, locale: str | None) -> tuple[datetime, str | None]:
    abbreviation = None
    last = _LAST_ABBREVIATION.search(text)
    if last:
        text, abbreviation = text[: last.start()], last[1]
    with suppress(ValueError):
        return datetime.fromisoformat(text), abbreviation
    text = _WEEKDAY.sub("", text)
    moment = _first_fit(text, _with_clocks(_PLAIN_DAYS, text), locale)
    if moment is None and SPREADSHEET_DAY.fullmatch(text):
        raise ValueError("a spreadsheet's day number, and not a date. Format the column as a date (YYYY-MM-DD)")
    if moment is None:
        raise ValueError("not a time, or an ambiguous one; give its `format`")
    return moment, abbreviation


def _mail_time(text: str, timezone: str | None) -> datetime:
    """In mail and RSS, CST is Chicago's, unless the source's zone has a CST of its own."""
    from email.utils import parsedate_to_datetime  # Slow to load.

    moment = parsedate_to_datetime(text)
    abbreviation = text.rpartition(" ")[2]
    if timezone and abbreviation.isalpha():
        with suppress(ZoneError):
            return in_utc(moment.replace(tzinfo=None), timezone, abbreviation)
    return in_utc(moment)


def _in_zone(clock: datetime, timezone: str | None, abbreviation: str | None) -> datetime:
    """The one moment at which the zone's clocks showed this time. Raises ZoneError if there is not just one."""
    if abbreviation in _UTC_NAMES or not (timezone or abbreviation):
        return clock.replace(tzinfo=UTC)
    if not timezone:
        raise ZoneError(f"{abbreviation} is read only with the site's `timezone`. Set that under [extract]")
    readings = [clock.replace(tzinfo=ZoneInfo(timezone), fold=fold) for fold in (0, 1)]
    if in_utc(readings[0]) > in_utc(readings[1]):
        raise ZoneError(f"the clocks of {timezone} skip this time. Check `timezone`")
    if abbreviation:
        readings = [reading for reading in readings if _has_abbreviation(reading, abbreviation)]
    if not readings:
        raise ZoneError(f"{timezone} is not on {abbreviation} at this time. Check `timezone`")
    if readings[0].utcoffset() != readings[-1].utcoffset():
        raise ZoneError(f"the clocks of {timezone} show this time twice, so it needs its offset from UTC")
    return readings[0]


def _has_abbreviation(moment: datetime, abbreviation: str) -> bool:
    name = moment.tzname() or ""
    all_year = re.sub(r"^([ECMP]|A[ECW])[SD]T$", r"\1T", name)  # ET is EST or EDT.
    return abbreviation in (name, all_year) or _OTHER_NAMES.get(abbreviation) == name


def _first_fit(text: str, patterns: list[str], locale: str | None) -> datetime | None:
    for spelling, candidate in _attempts(text, patterns, locale):
        with suppress(ValueError):
            return datetime.strptime(spelling, candidate)  # noqa: DTZ007
    return None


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
