"""Converting a snapshot's cells to the typed columns of a batch. Ambiguous values are refused, never guessed."""

import re
import shlex
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import date, datetime
from decimal import Decimal
from functools import lru_cache
from itertools import combinations, repeat
from pathlib import Path
from typing import Any

import pyarrow as pa

from scrapeledger.batch.columns import BY_FIELD, FAILED, FIELD_TYPES, ITEM, PAGE_ERROR
from scrapeledger.commands.importing.options import TIME, ImportOptions
from scrapeledger.commands.importing.snapshots import Chunk, Snapshot
from scrapeledger.config.schema import CURRENCY, FieldType
from scrapeledger.config.source import Source
from scrapeledger.errors import Error, UsageError
from scrapeledger.extract.field_types import ValueFormat, field_types
from scrapeledger.extract.rows import NO_CURRENCY, SOURCE_ID, Converter, quoting
from scrapeledger.formats.csv import CUT_ROW
from scrapeledger.formats.dates import SPREADSHEET_DAY, ZoneError, doubtful_readings, from_epoch, read_time
from scrapeledger.formats.json import read_json
from scrapeledger.page.numbers import lone_mark, read_price
from scrapeledger.results import Finding
from scrapeledger.showing import counted, shortened, show_time
from scrapeledger.store.ingested import CLOCK_SKEW
from scrapeledger.workspace.times import now

_REMEMBERED = 1 << 16
# "None" and "NA" are also brands and regions.
_NO_TEXT = frozenset({"", "\\N", "NULL", "#N/A", "N/A"})
_NO_VALUE = frozenset({"", "\\n", "null", "#n/a", "n/a", "na", "none", "nan", "nat", "-", "–", "—"})
_ROUNDED_CODE = re.compile(r"\d(?:[.,]\d+)?E\+\d\d")
_GUARDED_CODE = re.compile(r"=\"(.*)\"|'(\d+)")
_EXPONENT = re.compile(r"-?\d(?:\.\d+)?[eE][-+]\d\d?")
_BARE_NUMBER = re.compile(r"[-+]?\d[\d.,'’\s]*")
_TWO_DECIMALS = re.compile(r"[.,]\d\d$")
_BEFORE_THE_WEB = 1990
_EPOCH = re.compile(r"1\d{9}(?:(\d{3})|\.\d+)?")

_RowErrors = dict[int, dict[str, str]]
"""By a row's place in its chunk, and then by field."""


class ColumnReader:
    """Reads one snapshot's chunks, and counts what it could not read. `bound` has each field's column."""

    def __init__(
        self, source: Source, options: ImportOptions, path: Path, snapshot: Snapshot, currency: str | None
    ) -> None:
        """`currency` gives amounts their unit in a row that names none."""
        self.bound = options.bind(source.schema, path, snapshot.columns)
        self.rows = self.failed = 0
        self._source = source.name
        self._path = path
        self._line_word = snapshot.line_word
        self._amounts = options.amounts
        self._currency = currency
        types: dict[str, FieldType] = field_types(source.schema) | {TIME: "timestamp"}
        self._types = {name: kind for name, kind in types.items() if name in self.bound}
        value_format = ValueFormat(source.extract.locale, timezone=source.extract.timezone)
        self._readers = {
            name: _CellReader(name, kind, self.bound[name], options, value_format) for name, kind in self._types.items()
        }
        self._troubles: Counter[str] = Counter()
        self._first_trouble: dict[str, str] = {}

    def read(self, chunk: Chunk, moment: datetime | None) -> dict[str, pa.Array]:
        """The chunk's columns. `moment` is the time of every row, if the file has no column for it."""
        size = len(chunk.lines)
        values: dict[str, Sequence[Any]] = {}
        errors: _RowErrors = {}
        for name in self._types:
            values[name] = self._column(name, chunk, values.get(CURRENCY), errors)
        columns = {name: pa.array(column, FIELD_TYPES[self._types[name]]) for name, column in values.items()}
        if moment:
            columns[TIME] = pa.repeat(pa.scalar(moment, FIELD_TYPES["timestamp"]), size)
        columns["outcome"] = pa.array(self._outcomes(chunk, values, errors))
        columns["position"] = pa.array(range(self.rows, self.rows + size), pa.int32())
        if errors:
            columns["errors"] = pa.array([list(errors.get(row, {}).items()) for row in range(size)], BY_FIELD)
        self.rows += size
        return columns

    def findings(self) -> list[Finding]:
        """One for each field that had unreadable cells, and one for the rows that failed."""
        findings = []
        for name, number in self._troubles.items():
            problem = f"{self._first_trouble[name]}. In all, {counted(number, 'row')}"
            if name == PAGE_ERROR:
                findings.append(Finding("failed rows", f"{problem} left out.", source=self._source))
            else:
                problem += f" where {name} keeps its earlier value."
                findings.append(Finding("unreadable cells", problem, field=name, source=self._source))
        return findings

    def _column(self, name: str, chunk: Chunk, currencies: Sequence[Any] | None, errors: _RowErrors) -> list[Any]:
        cells = chunk.cells[self.bound[name]]
        read = self._readers[name].read
        is_amount = name in self._amounts
        units = currencies if is_amount and currencies else repeat(None)
        values = []
        for row, (cell, unit) in enumerate(zip(cells, units, strict=False)):
            try:
                if is_amount and CURRENCY in errors.get(row, ()):
                    raise ValueError(NO_CURRENCY)
                value = read(cell, unit or self._currency)
            except _DoubtError as doubt:
                raise Error(f"{self._about(chunk, row, name)}: {doubt}.") from None
            except ValueError as error:
                value = None
                errors.setdefault(row, {})[name] = quoting(cell, error)
                self._count(name, f"{self._about(chunk, row, name)}: {error}")
            values.append(value)
        return values

    def _outcomes(self, chunk: Chunk, values: dict[str, Sequence[Any]], errors: _RowErrors) -> list[str]:
        outcomes = [ITEM] * len(chunk.lines)
        for name, what in ((SOURCE_ID, "key"), (TIME, "time")):
            for row, value in enumerate(values.get(name, ())):
                if value is None and outcomes[row] == ITEM:
                    outcomes[row] = FAILED
                    reason = f"it has no {what} in {self.bound[name]!r}"
                    if chunk.lines[row] in chunk.cut_lines:
                        reason = CUT_ROW
                    errors.setdefault(row, {})[PAGE_ERROR] = reason
                    self._count(PAGE_ERROR, f"{self._place(chunk, row)}: {reason}")
                    self.failed += 1
        return outcomes

    def _count(self, name: str, trouble: str) -> None:
        self._troubles[name] += 1
        self._first_trouble.setdefault(name, trouble)

    def _place(self, chunk: Chunk, row: int) -> str:
        return f"{self._path}: {self._line_word} {chunk.lines[row]}"

    def _about(self, chunk: Chunk, row: int, name: str) -> str:
        column = self.bound[name]
        return f"{self._place(chunk, row)}: {column} is {shortened(str(chunk.cells[column][row]), 80)!r}"


class _DoubtError(ValueError):
    """A cell that makes its whole column ambiguous, so that the file is refused. The message has the remedy."""


class _CellReader:
    """Reads one column. A cell that is merely unreadable raises ValueError."""

    def __init__(
        self, name: str, kind: FieldType, column: str, options: ImportOptions, value_format: ValueFormat
    ) -> None:
        self._name = name
        self._kind = kind
        self._column = column
        self._options = options
        self._value_format = value_format
        self._is_text = kind in ("text", "json") and name != CURRENCY
        by_type: dict[FieldType, Callable[[Any, str | None], Any]] = {
            "text": self._text,
            "integer": self._number,
            "decimal": self._number,
            "boolean": self._boolean,
            "timestamp": self._timestamp,
            "json": self._json,
            "money": self._number if name in options.amounts else self._minor_units,
        }
        self._convert: Converter = self._value_format.currency if name == CURRENCY else by_type[kind]
        # Prices and times repeat, and reading one costs far more than looking it up.
        self._remembered = self._convert if self._is_text else lru_cache(_REMEMBERED, typed=True)(self._convert)

    def read(self, cell: Any, currency: str | None = None) -> Any:
        if type(cell) is list and len(cell) < 2 and self._kind != "json":
            cell = next(iter(cell), None)  # Scrapy's item loaders put every value in a list.
        if type(cell) is str:
            cell = cell.strip()
            is_absent = cell in _NO_TEXT if self._is_text else cell.lower() in _NO_VALUE
            if is_absent:
                return None
        elif cell is None or cell != cell:  # NaN
            return None
        elif isinstance(cell, list | dict):
            return self._convert(cell, currency)
        return self._remembered(cell, currency)

    def _text(self, cell: Any, currency: str | None) -> str:
        text = self._value_format.text(cell, None)
        if "E+" in text and _ROUNDED_CODE.fullmatch(text):
            kind = _DoubtError if self._name == SOURCE_ID else ValueError
            raise kind("a spreadsheet has rounded this code. Save the column again as text, from the original")
        if text[0] in "='" and (guarded := _GUARDED_CODE.fullmatch(text)):
            return guarded[1] or guarded[2]
        return text

    def _boolean(self, cell: Any, currency: str | None) -> bool:
        with suppress(ValueError):
            return self._value_format.boolean(cell, None)
        raise ValueError("neither true nor false. Write true, false, yes, no, 1 or 0")

    def _timestamp(self, cell: Any, currency: str | None) -> datetime:
        try:
            moment = _read_moment(cell, self._options.time_format, self._value_format)
            return _check_past(moment) if self._name == TIME else moment
        except ValueError as error:
            if self._name == TIME:
                raise _DoubtError(str(error)) from None
            raise

    def _json(self, cell: Any, currency: str | None) -> str:
        is_written_out = isinstance(cell, str) and cell.startswith(("{", "["))
        return self._value_format.json(read_json(cell) if is_written_out else cell, None)

    def _number(self, cell: Any, currency: str | None) -> Any:
        if isinstance(cell, str) and _EXPONENT.fullmatch(cell):
            cell = Decimal(cell)
        try:
            return self._value_format.converter(self._name, self._kind)(cell, currency)
        except ValueError:
            if type(cell) is str and lone_mark(cell) and not self._value_format.locale:
                raise _DoubtError(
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
                return self._value_format.integer(cell, None)
        read_price(written, locale="en_US")  # Raises ValueError if it is not an amount either.
        raise _DoubtError(
            f"{self._name} counts minor units, such as 1999 for 19.99. "
            f"If the column holds amounts, give --amount {self._name}={shlex.quote(self._column)}"
        )


def moment_in_name(path: Path, pattern: str, locale: str | None, timezone: str | None) -> datetime:
    """The time in a file's name. The pattern may cover all or a part of it, and with a / the folders above."""
    name = "/".join(path.parts[-1 - pattern.count("/") :])
    edges = [at for at in range(len(name) + 1) if not re.fullmatch(r"\d\d", name[max(at - 1, 0) : at + 1])]
    found = set()
    for start, end in combinations(edges, 2):
        try:
            found.add(read_time(name[start:end], pattern, locale, timezone))
        except ZoneError as error:
            raise Error(f"{path}: the time in its name: {error}.") from None
        except ValueError:
            continue
    if len(found) != 1:
        problem = "more than one time" if found else "no time"
        raise UsageError(
            f"{path}: its name has {problem} in the format {pattern!r}. "
            "Write the format as the name has it, such as prices-%Y-%m-%d.csv."
        )
    try:
        return _check_past(found.pop())
    except ValueError as error:
        raise Error(f"{path}: the time in its name: {error}.") from None


def _read_moment(value: object, pattern: str | None, value_format: ValueFormat) -> datetime:
    """Read a cell as a time. Raises ValueError with the remedy."""
    if isinstance(value, date):
        return value_format.timestamp(value, None)
    text = " ".join(str(value).split())
    moment = _time_if_any(text, pattern, value_format) if pattern else None
    if moment:
        return moment
    if epoch := _EPOCH.fullmatch(text):
        return from_epoch(Decimal(text).scaleb(-3 if epoch[1] else 0))
    # With a format that does not fit, 2024-01-02 may not mean what it usually does.
    if not (pattern and re.match(r"%Y\W?%d", pattern)):
        moment = _time_if_any(text, None, value_format)
    if moment is None:
        raise ValueError(_advice(text, pattern))
    return moment


def _time_if_any(text: str, pattern: str | None, value_format: ValueFormat) -> datetime | None:
    """None if the text has another format. An ambiguous time zone is still an error, as no format would help."""
    try:
        return read_time(text, pattern, value_format.locale, value_format.timezone)
    except ZoneError:
        raise
    except ValueError:
        return None


def _check_past(moment: datetime) -> datetime:
    """Refuse an implausible time. A row from the future would override every crawl until that day."""
    if moment > now() + CLOCK_SKEW:
        raise ValueError(f"{show_time(moment)} UTC is in the future. Correct it, or add its time zone")
    if moment.year < _BEFORE_THE_WEB:
        raise ValueError(f"the year {moment.year} is too early for a scrape. Correct it, or check the format")
    return moment


def _advice(text: str, pattern: str | None) -> str:
    if pattern:
        return f"not a time in the format {pattern!r}. Correct it, or --time-format"
    if SPREADSHEET_DAY.fullmatch(text):
        return "a spreadsheet's day number. Format the column as a date (YYYY-MM-DD), and save it again"
    choices = [f"--time-format '{each}' for {at.day} {at:%B %Y}" for each, at in doubtful_readings(text)]
    if choices:
        return f"the order of day, month and year is not guessed. Give {', or '.join(choices)}"
    return "not a time, or an ambiguous one. Correct it, or give its --time-format, such as '%d.%m.%Y %H:%M'"
