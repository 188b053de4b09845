"""Rows from a Python extractor's `extract(page)`."""

import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from decimal import Decimal
from typing import Any

from scrapeledger.config.source import Source
from scrapeledger.errors import suggest
from scrapeledger.extract.field_types import ValueFormat, field_types
from scrapeledger.extract.python_files import PythonCode, add_named_inputs, find_libraries
from scrapeledger.extract.python_imports import ExtractorModules
from scrapeledger.extract.python_inputs import InputMonitor
from scrapeledger.extract.rows import Row, Rows, as_note
from scrapeledger.page.page import Page, PageLimitError
from scrapeledger.values import Amount, Branch, Cents

_PLAIN_BRANCH = "python"
_BARE_NUMBER = "a bare number could be an amount or cents. Yield Amount(19.99) or Cents(1999)"


class PythonRows:
    """Runs a Python extractor on pages, and turns what it yields into rows."""

    nothing_found = "extract(page) yielded nothing"

    def __init__(self, source: Source, code: PythonCode) -> None:
        self._types = field_types(source.schema)
        value_format = ValueFormat(source.extract.locale, timezone=source.extract.timezone)
        self._converters = {name: value_format.converter(name, kind) for name, kind in self._types.items()}
        self._code = code
        self._source = source
        self._loaded: _LoadedCode | None = _LoadedCode(source, code)

    def rows(self, page: Page) -> Rows:
        """Raises ValueError if the extractor raises: the rows that came before may be only half of the page."""
        if self._loaded is None:
            self._loaded = _LoadedCode(self._source, self._code)
        loaded = self._loaded
        monitor = InputMonitor(self._code.inputs)
        try:
            with loaded.running(monitor):
                items = loaded.extract(page)
                if isinstance(items, Mapping):
                    items = [items]
                return Rows.of([self._row(item) for item in items or ()])
        finally:
            if monitor.refusal:
                # The extractor may have caught the error and cached a fallback, so it is loaded afresh.
                self._loaded = None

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
        branch = _PLAIN_BRANCH
        if isinstance(value, Branch):
            branch = as_note(str(value.name))
            value = value.value
        if isinstance(value, str):
            value = value.strip() or None
        if value is None or (isinstance(value, Amount | Cents) and value.value in (None, "")):
            return
        kind = self._types[name]
        if kind == "money" and isinstance(value, int | float | Decimal):
            row.mark_unreadable(name, _BARE_NUMBER, value)
            row.reject(f"{name}: {_BARE_NUMBER}")
            return
        raw = value if isinstance(value, str) else None
        try:
            row.fill(name, kind, self._converters[name], value, branch, raw)
        except ValueError as error:
            row.mark_unreadable(name, error, value)


class _LoadedCode:
    """An imported extractor. Loading it for the first time completes `code.inputs`."""

    def __init__(self, source: Source, code: PythonCode) -> None:
        self._code = code
        libraries = code.installed if code.inputs.complete else find_libraries(code).names
        self._modules = ExtractorModules(code, libraries)
        monitor = InputMonitor(code.inputs)
        try:
            with self.running(monitor):
                extract = vars(self._modules.import_main()).get("extract")
        except ValueError as error:
            raise source.mistake("extract.python", f"loading it failed at {error}") from None
        if not callable(extract):
            raise source.mistake("extract.python", f"{source.extract.python} needs a function extract(page)")
        self.extract: Callable[[Page], Any] = extract
        if not code.inputs.complete:
            with self._modules.in_place():
                add_named_inputs(code, monitor.written)
            code.inputs.complete = True

    @contextmanager
    def running(self, monitor: InputMonitor) -> Iterator[None]:
        """Raises ValueError for whatever goes wrong in the block, and for a refused read even if that was caught."""
        try:
            with self._modules.in_place(), monitor.active():
                yield
        except (KeyboardInterrupt, MemoryError, PageLimitError):
            raise
        except BaseException as error:
            cause = monitor.refusal or f"{type(error).__name__}: {error}".rstrip(": ")
            raise ValueError(f"{self._place_of(error)}: {cause}") from None
        if monitor.refusal:
            raise ValueError(f"{self._code.files[self._code.main].name}: {monitor.refusal}")

    def _place_of(self, error: BaseException) -> str:
        """The last line of the workspace's code that ran."""
        names = {str(file.path): file.name for file in self._code.files.values()}
        place = "extract(page)"
        for frame, line in traceback.walk_tb(error.__traceback__):
            if frame.f_code.co_filename in names:
                place = f"{names[frame.f_code.co_filename]} line {line}"
        return place
