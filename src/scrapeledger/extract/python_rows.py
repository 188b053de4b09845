"""Rows from a Python extractor's `extract(page)`."""

import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from decimal import Decimal
from typing import Any

from scrapeledger.config.source import Source
from scrapeledger.errors import suggest
from scrapeledger.extract.field_types import Notation, field_types
from scrapeledger.extract.python_files import PythonCode, add_named_inputs
from scrapeledger.extract.python_inputs import Watch
from scrapeledger.extract.rows import Row, as_note
from scrapeledger.page.page import Page, PageLimitError
from scrapeledger.values import Amount, Branch, Cents

_PLAIN_BRANCH = "python"
_BARE_NUMBER = "a bare number could be either unit. Yield Amount(19.99) or Cents(1999)"


def find_inputs(source: Source, code: PythonCode) -> None:
    """Fills `code.inputs`, by watching the extractor load and by reading its code."""
    watch = Watch(code.inputs, recording=True)
    _load(source, code, watch)
    add_named_inputs(code, watch.written)


class PythonRows:
    """Runs a Python extractor on pages, and turns what it yields into rows."""

    nothing_found = "extract(page) yielded nothing"

    def __init__(self, source: Source, code: PythonCode) -> None:
        self._types = field_types(source.schema)
        notation = Notation(source.extract.locale)
        self._converters = {name: notation.converter(name, kind) for name, kind in self._types.items()}
        self._code = code
        self._source = source
        self._extract: Callable[[Page], Any] | None = _load(source, code, Watch(code.inputs))

    def rows(self, page: Page) -> list[Row]:
        """Raises ValueError if the extractor raises: the rows that came before may be only half of the page."""
        watch = Watch(self._code.inputs)
        if self._extract is None:
            self._extract = _load(self._source, self._code, watch)
        try:
            with _users_code(self._code, watch):
                given = self._extract(page)
                return [self._row(item) for item in ([given] if isinstance(given, Mapping) else given or ())]
        finally:
            if watch.refusal:
                # It may have kept a fallback for the pages that follow.
                self._code.unload()
                self._extract = None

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
        branch, value = (as_note(str(value.name)), value.value) if isinstance(value, Branch) else (_PLAIN_BRANCH, value)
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


def _load(source: Source, code: PythonCode, watch: Watch) -> Callable[[Page], Any]:
    try:
        with _users_code(code, watch):
            extract: Callable[[Page], Any] | None = vars(code.load()).get("extract")
    except ValueError as error:
        code.unload()
        raise source.mistake("extract.python", f"loading it failed at {error}") from None
    if not callable(extract):
        raise source.mistake("extract.python", f"{source.extract.python} needs a function extract(page)")
    return extract


@contextmanager
def _users_code(code: PythonCode, watch: Watch) -> Iterator[None]:
    """Raises ValueError for whatever goes wrong in the block, and for a refused read even if that was caught."""
    try:
        with watch.active():
            yield
    except (KeyboardInterrupt, MemoryError, PageLimitError):
        raise
    except BaseException as error:
        names = {str(file.path): file.name for file in code.files.values()}
        where = "extract(page)"
        for frame, line in traceback.walk_tb(error.__traceback__):
            if frame.f_code.co_filename in names:
                where = f"{names[frame.f_code.co_filename]} line {line}"
        cause = watch.refusal or f"{type(error).__name__}: {error}".rstrip(": ")
        raise ValueError(f"{where}: {cause}") from None
    if watch.refusal:
        raise ValueError(f"{code.files[code.main].name}: {watch.refusal}")
