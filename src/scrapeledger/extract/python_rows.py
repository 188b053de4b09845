"""Rows from a Python extractor's `extract(page)`."""

import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from decimal import Decimal

from scrapeledger.extract.field_types import Notation, field_types
from scrapeledger.extract.python_files import PythonCode
from scrapeledger.extract.rows import Row, note
from scrapeledger.page.limits import PageLimitError
from scrapeledger.page.page import Page
from scrapeledger.values import Amount, Branch, Cents
from scrapeledger.workspace.errors import suggest
from scrapeledger.workspace.source import Source

_PLAIN_BRANCH = "python"
_BARE_NUMBER = "a bare number could be either unit. Yield Amount(19.99) or Cents(1999)"


class PythonRows:
    nothing_found = "extract(page) yielded nothing"

    def __init__(self, source: Source, code: PythonCode) -> None:
        self._types = field_types(source.schema)
        notation = Notation(source.extract.locale)
        self._converters = {name: notation.converter(name, kind) for name, kind in self._types.items()}
        self._file_names = {str(file.path): file.name for file in code.files.values()}
        try:
            with self._users_code():
                self._extract = vars(code.load()).get("extract")
        except ValueError as error:
            raise source.mistake("extract.python", f"loading it failed at {error}") from None
        if not callable(self._extract):
            raise source.mistake("extract.python", f"{source.extract.python} needs a function extract(page)")

    def rows(self, page: Page) -> list[Row]:
        """Raises ValueError if the extractor raises: the rows that came before may be only half of the page."""
        with self._users_code():
            given = self._extract(page)  # type: ignore[misc]
            return [self._row(item) for item in ([given] if isinstance(given, Mapping) else given or ())]

    @contextmanager
    def _users_code(self) -> Iterator[None]:
        try:
            yield
        except (KeyboardInterrupt, MemoryError, PageLimitError):
            raise
        except BaseException as error:
            where = "extract(page)"
            for frame, line in traceback.walk_tb(error.__traceback__):
                if name := self._file_names.get(frame.f_code.co_filename):
                    where = f"{name} line {line}"
            raise ValueError(f"{where}: {type(error).__name__}: {error}".rstrip(": ")) from None

    def _row(self, item: object) -> Row:
        row = Row()
        if not isinstance(item, Mapping):
            return row.reject(f"extract(page) yielded {type(item).__name__}, and must yield dicts")
        for name in self._types:
            if name in item:
                self._fill(row, name, item[name])
        for name in item:
            if name not in self._types:
                return row.reject(f"the schema has no field {name!r}. {suggest(str(name), self._types)}")
        return row

    def _fill(self, row: Row, name: str, value: object) -> None:
        branch, value = (note(str(value.name)), value.value) if isinstance(value, Branch) else (_PLAIN_BRANCH, value)
        if isinstance(value, str):
            value = value.strip() or None
        if value is None or (isinstance(value, Amount | Cents) and value.value in (None, "")):
            return
        kind = self._types[name]
        if kind == "money" and isinstance(value, int | float | Decimal):
            row.mark_unreadable(name, _BARE_NUMBER, value)
            row.reject(f"{name}: {_BARE_NUMBER}")
            return
        try:
            row.fill(name, kind, self._converters[name], value, branch, value if isinstance(value, str) else None)
        except ValueError as error:
            row.mark_unreadable(name, error, value)
