"""From a snapshot's cell to a field's value."""

import re
import shlex
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from decimal import Decimal
from functools import lru_cache
from typing import Any

from scrapeledger.extract.field_types import Notation
from scrapeledger.extract.rows import SOURCE_ID, Converter
from scrapeledger.formats.json import read_json
from scrapeledger.page.numbers import read_price
from scrapeledger.page.numerals import lone_mark
from scrapeledger.pipeline.importing.moments import check_past, read_moment
from scrapeledger.pipeline.importing.options import TIME, ImportOptions
from scrapeledger.workspace.schema import CURRENCY, FieldType

_REMEMBERED = 1 << 16
# "None" and "NA" are also brands and regions.
_NO_TEXT = frozenset({"", "\\N", "NULL", "#N/A", "N/A"})
_NO_VALUE = frozenset({"", "\\n", "null", "#n/a", "n/a", "na", "none", "nan", "nat", "-", "–", "—"})
_ROUNDED_CODE = re.compile(r"\d(?:[.,]\d+)?E\+\d\d")
_GUARDED_CODE = re.compile(r"=\"(.*)\"|'(\d+)")
_EXPONENT = re.compile(r"-?\d(?:\.\d+)?[eE][-+]\d\d?")
_BARE_NUMBER = re.compile(r"[-+]?\d[\d.,'’\s]*")
_TWO_DECIMALS = re.compile(r"[.,]\d\d$")
_TRUTHS = dict.fromkeys(("t", "1.0", "wahr", "vrai", "verdadero", "ja"), True)
_TRUTHS |= dict.fromkeys(("f", "0.0", "falsch", "faux", "falso", "nein"), False)


class DoubtError(ValueError):
    """A cell that casts doubt on its whole column, so that the file is refused. The message has the remedy."""


class CellReader:
    """Reads one column. A cell that is merely unreadable raises ValueError."""

    def __init__(self, name: str, kind: FieldType, column: str, options: ImportOptions, locale: str | None) -> None:
        self._name, self._kind, self._column, self._options = name, kind, column, options
        self._notation = Notation(locale)
        self._is_text = kind in ("text", "json") and name != CURRENCY
        ours: dict[str, Callable[[Any, str | None], Any]] = {
            "text": self._text,
            "boolean": self._boolean,
            "timestamp": self._timestamp,
            "json": self._json,
            "money": self._number if name in options.amounts else self._minor_units,
        }
        self._convert: Converter = self._notation.currency if name == CURRENCY else ours.get(kind, self._number)
        # Prices and times repeat, and reading one costs far more than looking it up.
        self._remembered = self._convert if self._is_text else lru_cache(_REMEMBERED, typed=True)(self._convert)

    def read(self, cell: Any, currency: str | None = None) -> Any:
        if type(cell) is list and len(cell) < 2 and self._kind != "json":
            cell = next(iter(cell), None)  # Scrapy's item loaders put every value in a list.
        if type(cell) is str:
            cell = cell.strip()
            if cell in _NO_TEXT if self._is_text else cell.lower() in _NO_VALUE:
                return None
        elif cell is None or cell != cell:  # NaN
            return None
        elif isinstance(cell, list | dict):
            return self._convert(cell, currency)
        return self._remembered(cell, currency)

    def _text(self, cell: Any, currency: str | None) -> str:
        text = self._notation.text(cell, None)
        if "E+" in text and _ROUNDED_CODE.fullmatch(text):
            kind = DoubtError if self._name == SOURCE_ID else ValueError
            raise kind("a spreadsheet has rounded this code. Save the column again as text, from the original")
        if text[0] in "='" and (guarded := _GUARDED_CODE.fullmatch(text)):
            return guarded[1] or guarded[2]
        return text

    def _boolean(self, cell: Any, currency: str | None) -> bool:
        with suppress(ValueError):
            return self._notation.boolean(_TRUTHS.get(str(cell).lower(), cell), None)
        raise ValueError("neither true nor false. Write true, false, yes, no, 1 or 0")

    def _timestamp(self, cell: Any, currency: str | None) -> datetime:
        try:
            moment = read_moment(cell, self._options.time_format, self._notation.locale)
            return check_past(moment) if self._name == TIME else moment
        except ValueError as error:
            if self._name == TIME:
                raise DoubtError(str(error)) from None
            raise

    def _json(self, cell: Any, currency: str | None) -> str:
        is_written_out = isinstance(cell, str) and cell.startswith(("{", "["))
        return self._notation.json(read_json(cell) if is_written_out else cell, None)

    def _number(self, cell: Any, currency: str | None) -> Any:
        if isinstance(cell, str) and _EXPONENT.fullmatch(cell):
            cell = Decimal(cell)
        try:
            return self._notation.converter(self._name, self._kind)(cell, currency)
        except ValueError:
            if isinstance(cell, str) and lone_mark(cell) and not self._notation.locale:
                raise DoubtError(
                    "the mark could group thousands or start decimals. "
                    'Say which with locale = "en_US" or "de_DE" under [extract] in the source file'
                ) from None
            raise

    def _minor_units(self, cell: Any, currency: str | None) -> int:
        if isinstance(cell, str) and cell.isascii() and cell.isdecimal():
            cell = int(cell)
        # 19.00 is a whole number too, but only a column that says "cents" can mean 19 of them by it.
        written = str(cell)
        has_cents = _TWO_DECIMALS.search(written) and "cent" not in self._column.lower()
        if not has_cents and (not isinstance(cell, str) or _BARE_NUMBER.fullmatch(cell) or _EXPONENT.fullmatch(cell)):
            with suppress(ValueError):
                return self._notation.integer(cell, None)
        read_price(written, locale="en_US")  # What is no amount either is merely unreadable.
        raise DoubtError(
            f"{self._name} counts minor units, such as 1999 for 19.99. "
            f"If the column holds amounts, give --amount {self._name}={shlex.quote(self._column)}"
        )
