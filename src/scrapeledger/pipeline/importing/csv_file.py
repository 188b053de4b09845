"""CSV and TSV snapshots, as spreadsheets and scripts save them."""

import csv
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

from scrapeledger.pipeline.importing.snapshot import CHUNK_ROWS, Chunk, folded, open_text
from scrapeledger.workspace.errors import ScrapeError

_DELIMITERS = ",;\t|"
_SAMPLE_LINES = 200
_LONGEST_CELL = 16 << 20


class CsvFile:
    line_word = "line"

    def __init__(self, path: Path, key_column: str) -> None:
        csv.field_size_limit(max(csv.field_size_limit(), _LONGEST_CELL))
        self._path = path
        with open_text(path) as text:
            sample = list(islice(text, _SAMPLE_LINES))
        self._header_at, self._delimiter, self._header = _find_header(sample, folded(key_column))
        self._quoting = _quoting(sample[self._header_at :], self._delimiter)
        self.columns = [name.strip() for name in self._header]

    def chunks(self, columns: set[str]) -> Iterator[Chunk]:
        rows = self._rows()
        while some := list(islice(rows, CHUNK_ROWS)):
            lines, cells = zip(*some, strict=True)
            by_column = zip(self.columns, zip(*cells, strict=True), strict=True)
            yield Chunk(lines, {name: values for name, values in by_column if name in columns})

    def _rows(self) -> Iterator[tuple[int, list[str]]]:
        width, line = len(self.columns), self._header_at + 1
        with open_text(self._path) as text:
            reader = _reader(islice(text, self._header_at, None), self._delimiter, self._quoting)
            try:
                for cells in reader:
                    # Files that were appended to each other repeat their header.
                    if "".join(cells).strip() and cells != self._header:
                        yield line, cells if len(cells) == width else self._fitted(cells, line)
                    line = self._header_at + reader.line_num + 1
            except csv.Error as error:
                raise ScrapeError(
                    f'{self._path}: line {line}: not valid CSV ({error}). Close the quote, or write it as "".'
                ) from None

    def _fitted(self, cells: list[str], line: int) -> list[str]:
        width = len(self.columns)
        if extra := "".join(cells[width:]).strip():
            raise ScrapeError(
                f"{self._path}: line {line}: {extra[:60]!r} lies past the header's {width} columns. "
                f"Put quotes around each value that holds {self._delimiter!r}."
            )
        # A line of one cell is a note under the table, and its text is no key.
        return [""] * width if len(cells) == 1 else (cells + [""] * width)[:width]


def _reader(lines: Any, delimiter: str, quoting: Any) -> Any:
    """Strict, because a stray quote would silently swallow the rows that follow it."""
    return csv.reader(lines, delimiter=delimiter, quoting=quoting, skipinitialspace=True, strict=True)


def _find_header(lines: list[str], key: str) -> tuple[int, str, list[str]]:
    """The widest line that names the key's column, so that titles above it are passed over. Else the widest."""
    readings = [
        (number, delimiter, next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), []))
        for number, line in enumerate(lines)
        for delimiter in _DELIMITERS
    ]

    def rank(reading: tuple[int, str, list[str]]) -> tuple[bool, int]:
        names = [folded(cell) for cell in reading[2] if cell.strip()]
        return key in names, sum(name[0].isalpha() for name in names)

    return max(readings, key=rank, default=(0, ",", []))


def _quoting(lines: list[str], delimiter: str) -> int:
    """Many tab-separated files have no quoting, and so use quotes freely."""
    reader = _reader(lines, delimiter, csv.QUOTE_MINIMAL)
    with suppress(csv.Error):
        list(reader)
    is_free = delimiter == "\t" and reader.line_num < len(lines)
    return csv.QUOTE_NONE if is_free else csv.QUOTE_MINIMAL
