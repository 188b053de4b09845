"""Values, counts and times as people read them, in a message, a table or a report."""

import json
import re
from collections.abc import Iterable
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from itertools import islice
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

if TYPE_CHECKING:
    from scrapeledger.config.schema import Schema
from urllib.parse import urldefrag

from scrapeledger.formats.differences import differing_passages, removed_and_added
from scrapeledger.formats.money import show_money

NO_VALUE = "–"
SITE_MOVE_CAUSES = "That may be tax, currency or a sale."
_WORDS_AROUND = 3
_DATA_ADDRESS = re.compile(r"(?i)^https?://api[.-]|^[^?#]*(/api|/wp-json|/graphql|\.json|\.xml|\.csv)([/?#]|$)")


def show_value(schema: "Schema", field: str, value: object, currency: str | None) -> str:
    match value:
        case None:
            return NO_VALUE
        case bool():
            return "yes" if value else "no"
        case int() if schema.fields[field].type == "money":
            return show_money(value, currency)
        case Decimal():
            return show_decimal(value)
        case datetime():
            return f"{value:%Y-%m-%d %H:%M:%S} UTC"
    return str(value)


def show_decimal(number: Decimal) -> str:
    """Every digit, but without the zeros that pad a decimal to its column's scale."""
    digits = f"{number:f}"
    return digits.rstrip("0").rstrip(".") if "." in digits else digits


def show_change(
    schema: "Schema",
    field: str,
    old: str | None,
    new: str | None,
    currencies: tuple[str | None, str | None],
    width: int,
) -> tuple[str, str]:
    """Two logged values, each in `width` characters. Of lists and long texts, only what differs."""
    was, now = (
        show_value(schema, field, decode_value(schema, field, logged), currency)
        for logged, currency in zip((old, new), currencies, strict=True)
    )
    is_json = field in schema.fields and schema.fields[field].type == "json"
    if old and new and is_json and (members := removed_and_added(old, new)):
        was, now = (
            f"{verb} {', '.join(some) or 'nothing'}" for verb, some in zip(("removed", "added"), members, strict=True)
        )
    elif old and new and max(len(was), len(now)) > width:
        passages = list(islice(differing_passages(was, now, context=_WORDS_AROUND), width // 10))
        if passages:
            was, now = (" ".join(side).replace("… …", " … ") for side in zip(*passages, strict=True))
    return shortened(was, width), shortened(now, width)


def show_move(percent: float) -> str:
    """By how much a number moved, with its sign. A small move is never shown as none."""
    return f"{percent:+,.{1 if abs(percent) >= 0.1 else 3}f}%"


def show_site_move(percent: float, moved: int, priced: int) -> str:
    """That most of a site's prices moved by one factor, as the start of a sentence."""
    verb = "rose" if percent > 0 else "fell"
    return f"{moved:,} of {max(priced, moved):,} prices {verb} by {abs(percent):.1f}%"


def column_heading(field: str) -> str:
    """A field's name above its values. `price_cents` would mislead beside an amount in euros."""
    return field.removesuffix("_cents")


def show_field(field: str) -> str:
    """A field's name in a sentence."""
    return column_heading(field).replace("_", " ")


def counted(number: int, noun: str, plural: str | None = None) -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def byte_size(size: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if size < 999.5:
            return f"{size:.{0 if unit == 'B' or size >= 99.95 else 1}f} {unit}"
        size /= 1000
    return f"{size:,.1f} TB"


def show_time(moment: datetime) -> str:
    return f"{moment.astimezone(UTC):%Y-%m-%d %H:%M}"


def show_days(moments: Iterable[datetime]) -> str:
    """The days of these times, with runs of days joined: `2026-03-01 to 2026-03-04, 2026-03-09`."""
    spans: list[list[date]] = []
    for day in sorted({moment.astimezone(UTC).date() for moment in moments}):
        if spans and day - spans[-1][-1] == timedelta(days=1):
            spans[-1][1:] = [day]
        else:
            spans.append([day])
    return ", ".join(" to ".join(map(str, span)) for span in spans)


def show_span(span: timedelta) -> str:
    for unit, length in (("day", timedelta(days=1)), ("hour", timedelta(hours=1))):
        if span >= 3 * length or abs(span - length) <= length / 20:
            return counted(round(span / length), unit)
    return counted(max(round(span / timedelta(minutes=1)), 1), "minute")


def percent(share: float) -> str:
    """A share as a percentage. Rounding never turns some into none, or most into all."""
    if 0 < share < 0.001 or 0.999 < share < 1:
        return "under 0.1%" if share < 0.5 else "over 99.9%"
    return f"{share * 100:,.1f}".removesuffix(".0") + "%"


def show_rate(rate: float | None) -> str:
    """A share as a whole percentage, which is never 0% or 100% unless it is exactly that."""
    if rate is None:
        return "-"
    if rate in (0, 1) or 0.01 <= rate <= 0.99:
        return f"{rate:.0%}"
    return f"{min(max(rate, 0.001), 0.999):.1%}"


# Control characters but the line feed, the marks that reorder text, and halves of surrogate pairs.
_UNSAFE = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Text from a page, with nothing left that a terminal would act on."""
    return _UNSAFE.sub(lambda found: " " if found[0] in "\t\r" else "\ufffd", text)


def decode_value(schema: "Schema", field: str, text: str | None) -> Any:
    """A value in the log, typed as the batches type it."""
    kind = schema.fields[field].type if field in schema.fields else "boolean"
    if text is None or kind == "json":
        return text
    value = json.loads(text, parse_float=Decimal)
    return datetime.fromisoformat(value) if kind == "timestamp" else value


def shortened(text: str, length: int) -> str:
    return text if len(text) <= length else text[: length - 1] + "…"


def plain_link(url: str | None) -> str | None:
    """Only an ordinary web address: none with a password, a placeholder for a secret or a control character."""
    try:
        parts = urlsplit(url or "")
    except ValueError:
        return None
    is_ordinary = parts.scheme in ("http", "https") and parts.hostname and "@" not in parts.netloc
    if not is_ordinary or "${" in parts.geturl() or not parts.geturl().isprintable():
        return None
    return parts.geturl()


def own_pages(named: list[str | None], read_from: str | None, *, is_list: bool, is_alone: bool) -> list[str]:
    """The addresses that can be an item's own page: those that its row names, and then the one it was read from."""
    pages = [plain_link(each) for each in named]
    if is_list:
        # A key such as `/list?page=2#7` leads to the list as well.
        pages = [page for page in pages if page and urldefrag(page).url != read_from]
    elif is_alone:
        pages.append(plain_link(read_from))
    return [page for page in pages if page and not _DATA_ADDRESS.search(page)]
