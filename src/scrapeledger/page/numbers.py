"""Prices and numbers from text, read right or not at all."""

import re
from decimal import Decimal

from scrapeledger.page.numerals import NUMERAL, UnreadableError, decimal_mark, lone_mark, plain, value_of
from scrapeledger.page.prices import price_in

__all__ = ["UnreadableError", "check_locale", "read_machine_number", "read_number", "read_price"]

_COMMON_PRICE = re.compile(r"[$€£]?((?:0|[1-9]\d{0,8})(?:\.\d\d)?)")
# With two decimals, a number reads the same in every locale.
_COMMON_WITH_CENTS = re.compile(
    r"[$€£]?([1-9]\d{0,2}(?:(?:,\d{3}){0,3}(?=\.)|(?:\.\d{3}){0,3}(?=,)))[.,](\d\d)(?: ?[€$£])?"
)
_SPREADSHEET_EXPONENT = re.compile(r"\d(?:[.,]\d{1,20})?[eE][-+]\d\d?")
_COMMON_NUMBER = re.compile(r"-?\d{1,18}(?:\.\d\d?)?")
_MACHINE_NUMBER = re.compile(r"[-+]?(?:\d{1,40}(?:\.\d{0,40})?|\.\d{1,40})(?:[eE][-+]?\d{1,3})?")
_SCALE = re.compile(
    r"(?<=\d)(?: [^\W\d]+)? ?(?:/|(?:out of|of|von|sur|de|su|van|av|af|z|из) ) ?(?:5|10|100)(?:[.,]0+)?(?![.,/]?\d)",
    re.IGNORECASE,
)
_ABBREVIATION = re.compile(
    r"(?:[kKMB]| ?(?i:bn|mio|mln|thousands?|millions?|billions?|тыс|млн))\b| ?[kK]\b| ?[千万萬億亿]"
)
_FRACTION = re.compile(r"[¼-¾⅐-⅞]|\d[⁰¹²³⁴-⁹]{2}")
_MINUS = re.compile(r"(?<!\w)-$")
# Things that are counted come whole, and English groups with commas.
_COUNTED = re.compile(
    r"\+?\)? (?:\w+ )?(?:reviews|ratings|votes|views|comments|likes|followers|results|items|products|sold|in stock)\b",
    re.IGNORECASE,
)


def read_price(text: str, *, locale: str | None = None, currency: str | None = None) -> Decimal:
    """The one amount in visible text, in major units."""
    if common := _COMMON_PRICE.fullmatch(text):
        return Decimal(common[1])
    if common := _COMMON_WITH_CENTS.fullmatch(text):
        return Decimal(f"{common[1].replace(',', '').replace('.', '')}.{common[2]}")
    if _SPREADSHEET_EXPONENT.fullmatch(text):
        return Decimal(text.replace(",", "."))
    return price_in(plain(text), decimal_mark(locale) if locale else None, currency)


def read_number(text: str, *, locale: str | None = None, whole: bool = False) -> Decimal:
    """The one number in visible text. `whole` says that it is a count, so that 1.204 has no decimals."""
    if _COMMON_NUMBER.fullmatch(text):
        return Decimal(text)
    text = plain(text)
    if "e" in text.lower() and _MACHINE_NUMBER.fullmatch(text):
        return Decimal(text)
    text = _SCALE.sub("", text, count=1)
    found = list(NUMERAL.finditer(text))
    if len(found) != 1:
        raise UnreadableError("more than one number; pick one with `regex`" if found else "no number")
    numeral, before, after = found[0][0], text[: found[0].start()], text[found[0].end() :]
    if _ABBREVIATION.match(after) or _FRACTION.search(text):
        raise UnreadableError("the number is abbreviated or has a fraction")
    point = decimal_mark(locale) if locale else None
    mark = lone_mark(numeral)
    if point is None and (whole or (mark == "," and _COUNTED.match(after))):
        point = "." if mark == "," else ","
    value = value_of(numeral, point)
    return -value if _MINUS.search(before) else value


def read_machine_number(text: str) -> Decimal:
    """A number from structured data, where a dot is decimal. Markup that breaks that rule is read like a price."""
    text = text.strip()
    if _MACHINE_NUMBER.fullmatch(text):
        return Decimal(text)
    return price_in(plain(text), None, None)


def check_locale(name: str) -> None:
    decimal_mark(name)
