"""Converting what a page says to a field's type. A value that cannot be read for certain raises ValueError."""

import re
from dataclasses import dataclass
from datetime import date, datetime
from decimal import Context, Decimal
from functools import lru_cache
from typing import Any

from scrapeledger.config.schema import CURRENCY, DECIMAL_DIGITS, DECIMAL_PLACES, FieldType, Schema
from scrapeledger.extract.rows import SOURCE_ID, Converter, storable
from scrapeledger.formats.dates import from_epoch, in_utc, read_time, start_of_day
from scrapeledger.formats.json import write_json
from scrapeledger.formats.money import currency_code, minor_digits, to_minor_units
from scrapeledger.formats.text import StructuredText, one_form
from scrapeledger.page.numbers import read_machine_number, read_number, read_price
from scrapeledger.values import Amount, Cents

_EXACT = Context(prec=2 * DECIMAL_DIGITS)
_LAST_PLACE = Decimal(1).scaleb(-DECIMAL_PLACES)
_DECIMAL_LIMIT = Decimal(1).scaleb(DECIMAL_DIGITS - DECIMAL_PLACES)
_INTEGERS = range(-(2**63), 2**63)
_LARGEST_EXPONENT = 9999
"""Keeps arithmetic clear of overflow."""
_TRUTHS = dict.fromkeys(("true", "yes", "y", "t", "1", "1.0", "wahr", "vrai", "verdadero", "ja"), True)
_TRUTHS |= dict.fromkeys(("false", "no", "n", "f", "0", "0.0", "falsch", "faux", "falso", "nein"), False)
_KINDS = {dict: "an object", list: "a list", bool: "true or false"}
_BETWEEN_ESCAPES = re.compile(r"(\\u....|\\.)|[^\\]+")
_currency_code = lru_cache(maxsize=256)(currency_code)


def field_types(schema: Schema) -> dict[str, FieldType]:
    """The type of the key and of each field, with the currency first, because reading money depends on it."""
    types: dict[str, FieldType] = {SOURCE_ID: "text", **{name: field.type for name, field in schema.fields.items()}}
    return dict(sorted(types.items(), key=lambda entry: entry[0] != CURRENCY))


@dataclass(frozen=True)
class ValueFormat:
    """How one rule's values are written. It has a method for each field type, which converts a value."""

    locale: str | None = None
    structured: bool = False
    """Whether numbers are written for machines, and so ignore the locale."""
    scale: Decimal | None = None
    format: str | None = None
    timezone: str | None = None

    def converter(self, name: str, kind: FieldType) -> Converter:
        """The method that converts one field's values. It has the name of the type."""
        return self.currency if name == CURRENCY else getattr(self, kind)

    def leaves_alone(self, name: str, kind: FieldType, values: list[Any], types: set[type]) -> bool:
        """Whether converting would change none of these values, so that it can be skipped. `types` are their types."""
        if kind == "text" and types == {str} and name != CURRENCY:
            whole = "\n".join(values)
            return _in_one_form(whole) == whole
        if kind == "integer" and types == {int} and self.scale is None:
            return min(values) in _INTEGERS and max(values) in _INTEGERS
        return kind == "boolean" and types == {bool}

    def text(self, value: Any, currency: str | None) -> str:
        if isinstance(value, str):
            text = _in_one_form(value)
            if text != value and not (text := text.strip()):
                raise ValueError("only characters that cannot be seen")
            return text
        if type(value) is int:
            return str(value)
        if isinstance(value, int | float | Decimal):
            return write_json(value)
        raise _wrong_kind(value, "text")

    def currency(self, value: Any, currency: str | None) -> str:
        return _currency_code(self.text(value, None))

    def integer(self, value: Any, currency: str | None) -> int:
        number = value
        if type(value) is not int or self.scale is not None:
            number = self._number(value, whole=self.scale is None)
        if not _INTEGERS.start <= number < _INTEGERS.stop:
            raise ValueError("too large for an integer")
        if number != int(number):
            raise ValueError("not a whole number")
        return int(number)

    def decimal(self, value: Any, currency: str | None) -> Decimal:
        number = self._number(value)
        places = -int(number.as_tuple().exponent)
        if not 0 <= places <= DECIMAL_PLACES and number.copy_abs() < _DECIMAL_LIMIT:
            number = _EXACT.quantize(number, _LAST_PLACE)
        if number.copy_abs() >= _DECIMAL_LIMIT:
            raise ValueError("too large for a decimal")
        return number

    def money(self, value: Any, currency: str | None) -> int:
        if self._is_visible(value):
            return to_minor_units(self._scaled(read_price(value, locale=self.locale, currency=currency)), currency)
        if isinstance(value, Cents):
            value = _AS_WRITTEN._number(value.value, currency=currency).scaleb(-minor_digits(currency))
        elif isinstance(value, Amount):
            value = _AS_WRITTEN._number(value.value, currency=currency)
        return to_minor_units(self._number(value, currency=currency), currency)

    def boolean(self, value: Any, currency: str | None) -> bool:
        truth = value if isinstance(value, bool) else _TRUTHS.get(str(value).lower())
        if truth is None:
            raise ValueError("neither true nor false; say which with `map`")
        return truth

    def timestamp(self, value: Any, currency: str | None) -> datetime:
        if isinstance(value, datetime):
            return in_utc(value, self.timezone)
        if isinstance(value, date):
            return start_of_day(value, self.timezone)
        if self.scale or not (self.format or isinstance(value, str)):
            return from_epoch(self._number(value))
        return read_time(self.text(value, None), self.format, self.locale, self.timezone)

    def json(self, value: Any, currency: str | None) -> str:
        # An accent must not join the letter of an escape such as \n.
        return _BETWEEN_ESCAPES.sub(lambda part: part[1] or _in_one_form(part[0]), write_json(value))

    def _number(self, value: Any, *, whole: bool = False, currency: str | None = None) -> Decimal:
        if isinstance(value, Decimal):
            number = value
        elif self._is_visible(value):
            number = read_number(value, locale=self.locale, whole=whole)
        elif isinstance(value, str):
            number = read_machine_number(value, currency=currency)
        elif isinstance(value, int | float) and not isinstance(value, bool):
            number = Decimal(str(value))
        else:
            raise _wrong_kind(value, "a number")
        if not number.is_finite() or number.adjusted() > _LARGEST_EXPONENT:
            raise ValueError("too large, or not a number")
        return self._scaled(number)

    def _is_visible(self, value: Any) -> bool:
        return isinstance(value, str) and not (self.structured or isinstance(value, StructuredText))

    def _scaled(self, number: Decimal) -> Decimal:
        return number if self.scale is None else _EXACT.multiply(number, self.scale)


_AS_WRITTEN = ValueFormat(structured=True)


def _in_one_form(text: str) -> str:
    """Normalised text, so that another spelling of an accent or a space is not a change."""
    return one_form(storable(text))


def _wrong_kind(value: object, wanted: str) -> ValueError:
    return ValueError(f"{_KINDS.get(type(value), type(value).__name__)}, where {wanted} is needed")
