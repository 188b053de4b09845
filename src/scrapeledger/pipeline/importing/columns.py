"""A snapshot's chunks, as the typed columns of a batch."""

from collections import Counter
from collections.abc import Sequence
from datetime import datetime
from itertools import repeat
from pathlib import Path
from typing import Any

import pyarrow as pa

from scrapeledger.batch.columns import BY_FIELD, FAILED, FIELD_TYPES, ITEM, PAGE_ERROR
from scrapeledger.extract.field_types import field_types
from scrapeledger.extract.rows import SOURCE_ID, note, shortened
from scrapeledger.pipeline.importing.cells import CellReader, DoubtError
from scrapeledger.pipeline.importing.options import TIME, ImportOptions
from scrapeledger.pipeline.importing.snapshot import Chunk, Snapshot
from scrapeledger.workspace.errors import ScrapeError
from scrapeledger.workspace.reporting import counted
from scrapeledger.workspace.schema import CURRENCY, FieldType
from scrapeledger.workspace.source import Source

Errors = dict[int, dict[str, str]]
"""By a row's place in its chunk, and then by field."""


class ColumnReader:
    def __init__(
        self, source: Source, options: ImportOptions, path: Path, snapshot: Snapshot, currency: str | None
    ) -> None:
        """`currency` gives amounts their unit in a row that names none."""
        self.bound = options.bind(source.schema, path, snapshot.columns)
        self.rows = self.failed = 0
        self._path, self._line_word = path, snapshot.line_word
        self._amounts, self._currency = options.amounts, currency
        types: dict[str, FieldType] = field_types(source.schema) | {TIME: "timestamp"}
        self._types = {name: kind for name, kind in types.items() if name in self.bound}
        self._readers = {
            name: CellReader(name, kind, self.bound[name], options, source.extract.locale)
            for name, kind in self._types.items()
        }
        self._troubles: Counter[str] = Counter()
        self._first_trouble: dict[str, str] = {}

    def read(self, chunk: Chunk, moment: datetime | None) -> dict[str, pa.Array]:
        """`moment` is the time of every row, if the file has no column for it."""
        size = len(chunk.lines)
        values: dict[str, Sequence[Any]] = {}
        errors: Errors = {}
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

    def troubles(self) -> list[str]:
        """A sentence for each field that had unreadable cells, and for the rows that failed."""
        sentences = []
        for name, number in self._troubles.items():
            effect = "left out" if name == PAGE_ERROR else f"where {name} keeps its earlier value"
            sentences.append(f"{self._first_trouble[name]}. In all, {counted(number, 'row')} {effect}.")
        return sentences

    def _column(self, name: str, chunk: Chunk, currencies: Sequence[Any] | None, errors: Errors) -> list[Any]:
        cells, read = chunk.cells[self.bound[name]], self._readers[name].read
        is_amount = name in self._amounts
        units = currencies if is_amount and currencies else repeat(None)
        values = []
        for row, (cell, unit) in enumerate(zip(cells, units, strict=False)):
            try:
                if is_amount and CURRENCY in errors.get(row, ()):
                    raise ValueError("its currency is unreadable")
                value = read(cell, unit or self._currency)
            except DoubtError as doubt:
                raise ScrapeError(f"{self._about(chunk, row, name)}: {doubt}.") from None
            except ValueError as error:
                value = None
                errors.setdefault(row, {})[name] = note(f'"{shortened(str(cell), 200)}": {error}')
                self._count(name, f"{self._about(chunk, row, name)}: {error}")
            values.append(value)
        return values

    def _outcomes(self, chunk: Chunk, values: dict[str, Sequence[Any]], errors: Errors) -> list[str]:
        outcomes = [ITEM] * len(chunk.lines)
        for name, what in ((SOURCE_ID, "key"), (TIME, "time")):
            for row in (row for row, value in enumerate(values.get(name, ())) if value is None):
                if outcomes[row] == ITEM:
                    outcomes[row] = FAILED
                    reason = errors.setdefault(row, {})[PAGE_ERROR] = f"it has no {what} in {self.bound[name]!r}"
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
