"""Rows as an Excel workbook: amounts with their currency, real dates, and text that stays text."""

import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, date, datetime
from decimal import Decimal
from itertools import chain, islice
from tempfile import TemporaryDirectory, TemporaryFile
from typing import Any, BinaryIO, NamedTuple

import msgspec
import pyarrow as pa
from rich.cells import cell_len
from xlsxwriter import Workbook
from xlsxwriter.exceptions import FileCreateError

from scrapeledger.cli.tables import MEASURED_ROWS, as_text, records
from scrapeledger.cli.terminal import terminal
from scrapeledger.errors import UsageError
from scrapeledger.formats.money import minor_digits, show_money
from scrapeledger.formats.units import Units, units_of
from scrapeledger.showing import column_heading, counted, plain_link, printable

# Excel's limits. The header takes a row, and a cell's length is in UTF-16 units.
MOST_ROWS = 1_048_575
_MOST_COLUMNS = 16_384
_LONGEST_TEXT = 32_767
_MOST_DIGITS = 15
_MOST_LINKS = 65_530
_LONGEST_LINK = 600
"""Excel takes 2,079 characters, and escaping may treble them."""
_FIRST_YEAR = 1901

_WIDEST_COLUMN = 60
_FILTER_BUTTON = 3
_TEXT = "@"
_TIME = "yyyy-mm-dd hh:mm:ss"
_CURRENCY_CODE = re.compile("[A-Za-z]{3}")
_DECODER = msgspec.json.Decoder(float_hook=Decimal)


class _Amount(NamedTuple):
    minor: int
    currency: str | None


class _Cell(NamedTuple):
    value: Any
    number_format: str
    shown: str
    """About what a person sees, for the column's width."""
    is_link: bool = False


def write_workbook(reader: pa.RecordBatchReader, file: BinaryIO) -> None:
    """One sheet, written a row at a time. A result that it cannot hold is refused before anything is written."""
    units = units_of(reader.schema)
    names = reader.schema.names
    order = sorted(range(len(names)), key=lambda at: [*units.first, names[at]].index(names[at]))
    with _fitting_a_sheet(reader) as rows, TemporaryDirectory() as scratch:
        book = Workbook(file, {"constant_memory": True, "tmpdir": scratch, "use_zip64": True})
        sheet = _Sheet(book)
        lines = (_cells(dict(zip(names, record, strict=True)), units) for record in records(rows))
        headings = [_heading(names[at], names, units) for at in order]
        sheet.fill(headings, ([line[at] for at in order] for line in lines))
        try:
            book.close()
        except FileCreateError as error:
            raise error.args[0] from None
    if sheet.texts_cut:
        terminal.note(
            f"Cut the text of {counted(sheet.texts_cut, 'cell')} at Excel's limit of {_LONGEST_TEXT:,} characters. "
            "JSON Lines and Parquet keep all of it."
        )


@contextmanager
def _fitting_a_sheet(reader: pa.RecordBatchReader) -> Iterator[pa.RecordBatchReader]:
    """The same rows, counted first on their way to a temporary file: that takes a second, and cells take minutes."""
    remedy = "Ask for less, or write .csv, .jsonl or .parquet."
    if len(reader.schema) > _MOST_COLUMNS:
        raise UsageError(f"The result has more than the {_MOST_COLUMNS:,} columns that a sheet holds. {remedy}")
    with TemporaryFile() as spool:
        count = 0
        with pa.ipc.new_stream(spool, reader.schema, options=pa.ipc.IpcWriteOptions(compression="lz4")) as writer:
            for batch in reader:
                count += batch.num_rows
                if count > MOST_ROWS:
                    raise UsageError(f"The result has more than the {MOST_ROWS:,} rows that a sheet holds. {remedy}")
                writer.write_batch(batch)
        spool.seek(0)
        yield pa.ipc.open_stream(spool)


class _Sheet:
    """The workbook's only sheet."""

    def __init__(self, book: Workbook) -> None:
        self._book = book
        self._sheet = book.add_worksheet()
        self._formats: dict[str, Any] = {}
        self._links = 0
        self.texts_cut = 0

    def fill(self, headings: list[str], lines: Iterator[list[_Cell | None]]) -> None:
        first = list(islice(lines, MEASURED_ROWS))
        bold = self._book.add_format({"bold": True, "bottom": 1, "num_format": _TEXT})
        for column, heading in enumerate(headings):
            cells = filter(None, (line[column] for line in first))
            width = max([cell_len(heading) + _FILTER_BUTTON, *(cell_len(cell.shown) for cell in cells)])
            self._sheet.set_column(column, column, min(width + 2, _WIDEST_COLUMN))
            self._write_text(0, column, heading, bold)
        row = 0
        for row, line in enumerate(chain(first, lines), 1):
            for column, cell in enumerate(line):
                if cell:
                    self._write(row, column, cell)
        self._sheet.freeze_panes(1, 0)
        self._sheet.autofilter(0, 0, row, len(headings) - 1)
        self._sheet.ignore_errors({"number_stored_as_text": "A1:XFD1048576"})

    def _write(self, row: int, column: int, cell: _Cell) -> None:
        if cell.number_format not in self._formats:
            self._formats[cell.number_format] = self._book.add_format({"num_format": cell.number_format})
        style = self._formats[cell.number_format]
        if cell.is_link and self._links < _MOST_LINKS:
            self._links += 1
            self._sheet.write_url(row, column, cell.value)
        elif isinstance(cell.value, str):
            self._write_text(row, column, cell.value, style)
        else:
            self._sheet.write(row, column, cell.value, style)

    def _write_text(self, row: int, column: int, text: str, style: Any) -> None:
        text = printable(text)
        encoded = text.encode("utf-16-le")
        if len(encoded) > 2 * _LONGEST_TEXT:
            text = encoded[: 2 * (_LONGEST_TEXT - 1)].decode("utf-16-le", "ignore") + "…"
            self.texts_cut += 1
        if text.startswith("<r>") and text.endswith("</r>"):
            # XlsxWriter takes such text for its own markup, and would copy it into the sheet unescaped.
            self._sheet.write_rich_string(row, column, text[0], text[1], text[2:], style)
        else:
            self._sheet.write_string(row, column, text, style)


def _heading(name: str, names: list[str], units: Units) -> str:
    """A column's heading. Money is shown as amounts, so its heading must not say cents."""
    if name not in units.money or not name.endswith("_cents"):
        return name
    plain = column_heading(name)
    return f"{plain} (amount)" if plain in names else plain


def _cells(record: dict[str, Any], units: Units) -> list[_Cell | None]:
    values = dict(record)
    for name, currency in units.money.items():
        if record[name] is not None:
            values[name] = _Amount(record[name], record[currency] if currency else None)
    if units.field_types:
        values |= _values_of_a_change(record, units)
    for name in units.percents:
        if record[name] is not None and math.isfinite(record[name]):
            values[name] = _Cell(record[name] / 100, "+0.0%;-0.0%;0.0%", "+000.0%")
    for name in units.links:
        if (link := plain_link(record[name])) and len(link) <= _LONGEST_LINK and link.isascii():
            values[name] = _Cell(link, _TEXT, link, is_link=True)
    return [_cell(value) for value in values.values()]


def _values_of_a_change(record: dict[str, Any], units: Units) -> dict[str, Any]:
    """The JSON values of a row about one field, as that field's type."""
    kind = units.field_types.get(record.get("table_name", ""), {}).get(record["field"])
    values = {name: _decoded(record[name]) for name in ("old_value", "new_value", "current_value") if record.get(name)}
    if kind == "timestamp":
        return {name: datetime.fromisoformat(value) for name, value in values.items()}
    if kind != "money":
        return {}
    currency = record.get("new_currency", record.get("currency"))
    currencies = {"old_value": record["old_currency"], "new_value": currency, "current_value": currency}
    amounts: dict[str, Any] = {name: _Amount(value, currencies[name]) for name, value in values.items()}
    if "current_value" in values and values["current_value"] != values.get("new_value"):
        # The row is about the past, and does not say what the currency is today.
        amounts["current_value"] = f"{values['current_value']} minor units"
    return amounts


def _decoded(raw: msgspec.Raw) -> Any:
    """A list or an object stays JSON."""
    text = bytes(raw).decode()
    if text.startswith(("[", "{")):
        return text
    try:
        return _DECODER.decode(text)
    except msgspec.DecodeError:
        return text  # DuckDB's JSON has NaN and Infinity.


def _cell(value: object) -> _Cell | None:
    """The cell for a value. What Excel would round or cannot hold is written as text."""
    match value:
        case None | _Cell():
            return value
        case str():
            return _Cell(value, _TEXT, value[:_WIDEST_COLUMN])
        case msgspec.Raw():
            return _cell(_decoded(value))
        case _Amount():
            return _amount_cell(value)
        case bool():
            return _Cell(value, "General", "FALSE")
        case int() | Decimal() if _fits(value):
            shown = as_text(value)
            # The general format would show a long whole number as 4.00638E+12.
            return _Cell(float(value), "General" if "." in shown else "0", shown)
        case float() if math.isfinite(value):
            return _Cell(value, "General", f"{value:.10g}")
        case datetime() if value.year >= _FIRST_YEAR:
            if value.tzinfo:
                return _Cell(value.astimezone(UTC).replace(tzinfo=None), f'{_TIME} "UTC"', f"{_TIME} UTC")
            return _Cell(value, _TIME, _TIME)
        case date() if value.year >= _FIRST_YEAR:
            return _Cell(value, "yyyy-mm-dd", "yyyy-mm-dd")
    return _cell(as_text(value))


def _amount_cell(amount: _Amount) -> _Cell | None:
    shown = show_money(*amount)
    if not _fits(amount.minor):
        return _cell(shown)
    digits = minor_digits(amount.currency)
    number_format = f"#,##0.{'0' * digits}".rstrip(".")
    # The currency comes from a page, and a number format is a small language.
    if _CURRENCY_CODE.fullmatch(amount.currency or ""):
        number_format += f' "{amount.currency}"'
    return _Cell(amount.minor / 10**digits, number_format, shown)


def _fits(number: int | Decimal) -> bool:
    """Whether Excel keeps every digit."""
    exact = Decimal(number)
    significant = "".join(map(str, exact.as_tuple().digits)).rstrip("0")
    return len(significant) <= _MOST_DIGITS and -300 < exact.adjusted() < _MOST_DIGITS
