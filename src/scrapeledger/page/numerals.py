"""One written number: where it starts and ends, and which of its marks is the decimal one."""

import re
from decimal import Decimal
from functools import cache

MAX_TEXT = 1000
# Arabic's decimal mark never groups digits, so it also stands for any mark that is known to be decimal.
SURE_POINT = "٫"

NUMERAL = re.compile(
    r"""\d{1,3}(?:[ ]\d{3}(?!\d))+(?:[.,٫]\d+)*
      | (?:(?<![\w.,])[.,])?\d+(?:[.,'٫]\d+)*""",
    re.VERBOSE,
)
_PLAIN_FORMS = str.maketrans(
    {chr(wide): chr(wide - 0xFEE0) for wide in range(0xFF01, 0xFF5F)}
    | dict.fromkeys("’‘ʼ´`٬", "'")
    | dict.fromkeys("−–—‒‐‑〜", "-")
    | dict.fromkeys("\u00ad\u061c\u200b\u200c\u200d\u200e\u200f\u202a\u202b\u202c\u202d\u202e\u2060\ufeff", "")
    | dict.fromkeys("\u2066\u2067\u2068\u2069", "")
    | {"،": ",", "٪": "%"}
)
# Threes, or India's twos before the last three.
_GROUPED = re.compile(r"(?!0)(?:\d{1,3}([.,' ])(?:\d{3}\1)*|\d{1,2}(?:,\d\d)+,)\d{3}")
_LONE_MARK = re.compile(r"(?!0)\d{1,3}([.,])\d{3}")
_LAST_MARK = re.compile(r"(.*)([.,٫])(\d+)")


class UnreadableError(ValueError):
    """The text holds no value, or could mean more than one. The message is a short reason for users."""


def plain(text: str) -> str:
    """The text with typographic variants, direction marks and runs of white space evened out."""
    if len(text) > MAX_TEXT:
        raise UnreadableError(f"over {MAX_TEXT} characters, too long for one number")
    return " ".join(text.translate(_PLAIN_FORMS).split())


def lone_mark(numeral: str) -> str | None:
    """The mark in a numeral like 1.299, which could as well group thousands as start decimals."""
    match = _LONE_MARK.fullmatch(numeral)
    return match[1] if match else None


def value_of(numeral: str, point: str | None) -> Decimal:
    """`point` is the decimal mark to assume where the numeral's own shape does not tell."""
    if mark := lone_mark(numeral):
        if point is None:
            raise UnreadableError(f"the {mark!r} in {numeral} could mark thousands or decimals; set `locale`")
        return Decimal(numeral.replace(mark, "." if mark == point else ""))
    whole, fraction = numeral, ""
    if (parts := _LAST_MARK.fullmatch(numeral)) and parts[2] not in parts[1]:
        whole, fraction = parts[1] or "0", "." + parts[3]
    if not whole.isdecimal():
        if not _GROUPED.fullmatch(whole):
            raise UnreadableError(f"{numeral} is not grouped like a number")
        whole = re.sub(r"\D", "", whole)
    return Decimal(whole + fraction)


@cache
def decimal_mark(locale: str) -> str:
    from babel import Locale, UnknownLocaleError
    from babel.numbers import get_decimal_symbol

    try:
        return get_decimal_symbol(Locale.parse(locale.replace("-", "_")))
    except (ValueError, UnknownLocaleError):
        raise UnreadableError(f"unknown locale {locale!r}; write a language and country, such as 'de_DE'") from None
