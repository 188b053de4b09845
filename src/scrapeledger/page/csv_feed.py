"""A CSV feed, as the list of JSON objects that rules read."""

import csv
import io
import re
from collections.abc import Iterator
from itertools import chain, dropwhile, islice
from typing import Any

TOTALS = frozenset({"Total", "TOTAL", "Totals", "Grand Total", "Sum"})
"""What a spreadsheet has in place of a key, in the row under its table."""

_DELIMITERS = ",;\t|"
_DELIMITER_LINE = re.compile(r"sep=(.)\r?\n")
_SAMPLE_ROWS = 20


class CsvRow(dict[str, str]):
    """Cells by the name of their column, in any case."""

    def __missing__(self, name: str) -> str:
        for column, cell in self.items():
            if column.casefold() == name.casefold():
                return cell
        raise KeyError(name)

    def get(self, name: str, default: Any = None) -> Any:
        try:
            return self[name]
        except KeyError:
            return default


class RaggedRow(CsvRow):
    """A row with more cells than the header: any of its values may have slipped into the wrong column."""


def read_csv(text: str, *, declared: bool) -> list[CsvRow]:
    """Raises ValueError. Text that is not `declared` as CSV must look like it, since any message has commas."""
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    stated = _DELIMITER_LINE.match(text)
    lines = io.StringIO(text[stated.end() :] if stated else text, newline="")
    try:
        delimiter = stated[1] if stated else max(_DELIMITERS, key=lambda candidate: _fit(lines, candidate))
        try:
            names, found = _table(lines, delimiter, csv.QUOTE_MINIMAL)
        except csv.Error:
            if delimiter != "\t":
                raise
            # Many tab-separated feeds have no quoting, and so use quotes freely.
            names, found = _table(lines, delimiter, csv.QUOTE_NONE)
    except csv.Error as error:
        raise ValueError(f"not valid CSV: {error}") from None
    if [declared, len(names) > 1, bool(found)].count(True) < 2:
        raise ValueError("neither JSON nor CSV")
    if repeated := [name for name in names if name and names.count(name) > 1]:
        raise ValueError(f"a CSV feed with two columns named {repeated[0]!r}")
    return found


def _table(lines: io.StringIO, delimiter: str, quoting: Any) -> tuple[list[str], list[CsvRow]]:
    """Strict, because a stray quote would silently swallow the rows that follow it."""
    lines.seek(0)
    reader = csv.reader(lines, delimiter=delimiter, quoting=quoting, skipinitialspace=True, strict=True)
    rows = _from_the_header(reader)
    names = [name.strip() for name in next(rows, [])]
    return names, [_row(names, cells) for cells in rows]


def _from_the_header(reader: Iterator[list[str]]) -> Iterator[list[str]]:
    """The rows that are not blank. Lone first cells are titles, if a header and a row follow them."""
    rows = (cells for cells in reader if any(map(str.strip, cells)))
    first = list(islice(rows, _SAMPLE_ROWS))
    table = list(dropwhile(lambda cells: not any(map(str.strip, cells[1:])), first))
    return chain(table if len(table) > 1 else first, rows)


def _fit(lines: io.StringIO, delimiter: str) -> tuple[bool, int, bool, int]:
    """Whether the delimiter splits the header, how many of the first rows agree, whether all do, and its width."""
    lines.seek(0)
    first = islice(csv.reader(lines, delimiter=delimiter), _SAMPLE_ROWS)
    widths = [len(cells) for cells in _from_the_header(first)] or [0]
    return widths[0] > 1, widths.count(widths[0]), len(set(widths)) == 1, widths[0]


def _row(names: list[str], cells: list[str]) -> CsvRow:
    return (RaggedRow if any(cells[len(names) :]) else CsvRow)(zip(names, cells, strict=False))
