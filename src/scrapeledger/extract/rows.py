"""The rows that an extractor reads from one page."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import compress
from typing import Any

from scrapeledger.archive.model import Role
from scrapeledger.batch.columns import FAILED, ITEM, PAGE_ERROR
from scrapeledger.config.schema import CURRENCY, FieldType
from scrapeledger.showing import shortened

SOURCE_ID = "source_id"
NO_CARD = "no card links to this page"
NO_CURRENCY = "its currency is unreadable"

Converter = Callable[[Any, str | None], Any]
"""Takes a value and the row's currency, and gives a value of the field's type."""

Columns = dict[str, list[Any]]
"""Under each field's name, a cell for every row."""

KEEPS_RAW = frozenset({"integer", "decimal", "money", "timestamp"})
"""The types whose text is kept in `raw`."""

_SURROGATE = re.compile("[\ud800-\udfff]")
_LONGEST_NOTE = 500


@dataclass(slots=True)
class Row:
    """One item as an extractor read it, or the reason why there is none. It has no stamps yet."""

    values: dict[str, Any] = field(default_factory=dict)
    """By field name, source_id included, as the batch stores them. An absent or unreadable one is left out."""
    branches: dict[str, str] = field(default_factory=dict)
    errors: dict[str, str] = field(default_factory=dict)
    """Why each unreadable field could not be read, and why the row is not an item."""
    raw: dict[str, str] = field(default_factory=dict)
    """The text behind each number, time and unreadable value."""
    outcome: str = ITEM
    card_fields: dict[str, int] = field(default_factory=dict)
    """For each field that a card gave, which of the page's cards that was."""

    @property
    def reason(self) -> str | None:
        """Why it is not an item."""
        return self.errors.get(PAGE_ERROR)

    @property
    def content(self) -> str:
        """Its values as text, which identifies a row that has no key."""
        return str(dict(sorted(self.values.items())))

    def reject(self, reason: str, outcome: str = FAILED) -> "Row":
        """Makes it a failed or gone row. The first reason stays."""
        self.outcome = outcome
        self.errors.setdefault(PAGE_ERROR, as_note(reason))
        return self

    def fill(self, name: str, kind: FieldType, convert: Converter, value: Any, branch: str, raw: str | None) -> None:
        """Converts and stores a value. Raises ValueError, and changes nothing, if it is unreadable."""
        if kind == "money" and CURRENCY in self.errors:
            raise ValueError(NO_CURRENCY)
        self.values[name] = convert(value, self.values.get(CURRENCY))
        self.branches[name] = branch
        if raw is not None and kind in KEEPS_RAW:
            self.raw[name] = as_note(raw)

    def withdraw(self, name: str, problem: str) -> None:
        """Makes a field unreadable, whatever was read for it."""
        for held in (self.values, self.branches, self.raw, self.card_fields):
            held.pop(name, None)
        self.mark_unreadable(name, problem)

    def mark_unreadable(self, name: str, problem: object, raw: object = None) -> None:
        """Records why a field has no value, quoting what the page gave."""
        self.errors[name] = quoting(raw, problem)
        if isinstance(raw, str):
            self.raw[name] = as_note(raw)


class Rows:
    """Many rows, stored by column. Each value of a `Row` is a list here, with None for the rows that lack it.

    Indexing and iterating give copies, so a row is changed only through the methods here.
    """

    __slots__ = ("branches", "card_fields", "errors", "outcomes", "raw", "values")

    def __init__(self, count: int = 0) -> None:
        """Start with `count` empty items."""
        self.outcomes = [ITEM] * count
        self.values: Columns = {}
        self.branches: Columns = {}
        self.errors: Columns = {}
        self.raw: Columns = {}
        self.card_fields: Columns = {}

    @classmethod
    def of(cls, rows: Sequence[Row]) -> "Rows":
        made = cls()
        made.outcomes = [row.outcome for row in rows]
        for at, row in enumerate(rows):
            for columns, cells in zip(_parts(made), _parts(row), strict=True):
                for name, cell in cells.items():
                    made.column(columns, name)[at] = cell
        return made

    @classmethod
    def joined(cls, runs: Sequence["Rows"]) -> "Rows":
        """All of them, concatenated."""
        if len(runs) == 1:
            return runs[0]
        made = cls(sum(map(len, runs)))
        start = 0
        for rows in runs:
            span = slice(start, start + len(rows))
            made.outcomes[span] = rows.outcomes
            for columns, theirs in zip(_parts(made), _parts(rows), strict=True):
                for name, column in theirs.items():
                    made.column(columns, name)[span] = column
            start = span.stop
        return made

    def __len__(self) -> int:
        return len(self.outcomes)

    def __getitem__(self, at: int) -> Row:
        row = Row(outcome=self.outcomes[at])
        self.copy_to(row, at)
        return row

    def __iter__(self) -> Iterator[Row]:
        return map(self.__getitem__, range(len(self)))

    @property
    def has_item(self) -> bool:
        return ITEM in self.outcomes

    @property
    def keys(self) -> list[str | None]:
        """Each row's `source_id`."""
        return self.values.get(SOURCE_ID) or [None] * len(self)

    @property
    def reasons(self) -> list[str | None]:
        """Why each row is not an item."""
        return self.errors.get(PAGE_ERROR) or [None] * len(self)

    def column(self, columns: Columns, name: str) -> list[Any]:
        """The column `name` in `values`, `errors` or the like. It is added if it is missing."""
        if name not in columns:
            columns[name] = [None] * len(self.outcomes)
        return columns[name]

    def put(self, columns: Columns, name: str, positions: Sequence[int], cells: list[Any]) -> None:
        """Sets a column's cells at these positions, which are in order. It may keep `cells` itself."""
        if len(positions) == len(self.outcomes):
            columns[name] = cells
            return
        column = self.column(columns, name)
        for at, cell in zip(positions, cells, strict=True):
            column[at] = cell

    def copy_to(self, row: Row, at: int) -> None:
        """Gives `row` the cells of the one at a position."""
        for cells, columns in zip(_parts(row), _parts(self), strict=True):
            for name, column in columns.items():
                if column[at] is not None:
                    cells[name] = column[at]

    def replace(self, at: int, row: Row) -> None:
        """Puts `row` in place of the one at a position."""
        self.outcomes[at] = row.outcome
        for columns, cells in zip(_parts(self), _parts(row), strict=True):
            for name in [*columns, *cells]:
                self.column(columns, name)[at] = cells.get(name)

    def append(self, row: Row) -> None:
        self.outcomes.append(row.outcome)
        for columns in _parts(self):
            for column in columns.values():
                column.append(None)
        self.replace(-1, row)

    def reject(self, at: int, reason: str) -> None:
        """As `Row.reject`, for the row at a position."""
        self.outcomes[at] = FAILED
        reasons = self.column(self.errors, PAGE_ERROR)
        reasons[at] = reasons[at] or as_note(reason)

    def without(self, positions: Iterable[int]) -> "Rows":
        """The rows that are not at these positions."""
        kept = [True] * len(self)
        for at in positions:
            kept[at] = False
        made = Rows()
        made.outcomes = list(compress(self.outcomes, kept))
        for columns, ours in zip(_parts(made), _parts(self), strict=True):
            columns.update((name, list(compress(column, kept))) for name, column in ours.items())
        return made


def _parts(held: Row | Rows) -> tuple[dict[str, Any], ...]:
    return held.values, held.branches, held.errors, held.raw, held.card_fields


@dataclass
class PageReading:
    """A page's rows, and its failure if it has one."""

    rows: Rows = field(default_factory=Rows)
    failure: str | None = None
    """Why the page as a whole has failed. A page that gives links only can fail with no row."""
    itemless: bool = False
    """Whether it is a list page with no item, which does not say that it is empty or that something is wrong."""
    note: str | None = None
    """A note for the user about a guess that was made in reading the page."""


def failed_page(role: Role, reason: str, *, itemless: bool = False) -> PageReading:
    """The reading of a page that failed: one failed row, if it is a page that gives rows."""
    rows = Rows()
    if role in (Role.ITEM, Role.LIST):
        rows.append(Row().reject(reason))
    return PageReading(rows, as_note(reason), itemless)


def currency_conflict(ours: object, theirs: object) -> str | None:
    """Why an amount is unreadable, if the product reader found it in a currency other than the row's."""
    if ours and theirs and ours != theirs:
        return f"the page gives it in {theirs}, and the row's currency is {ours}"
    return None


def storable(text: str) -> str:
    """The text without half surrogate pairs, which Parquet refuses, and NULs, at which many readers stop."""
    try:
        text.encode()  # Many times quicker than a search.
    except UnicodeEncodeError:
        text = _SURROGATE.sub("\ufffd", text)
    return text.replace("\0", "\ufffd") if "\0" in text else text


def as_note(text: str) -> str:
    """The text as `errors`, `raw` and `branches` hold it: storable, and not too long."""
    return storable(shortened(text, _LONGEST_NOTE))


def as_notes(texts: list[str]) -> list[str]:
    """`as_note` of each."""
    whole = "".join(texts)
    if max(map(len, texts), default=0) <= _LONGEST_NOTE and storable(whole) == whole:
        return texts.copy()
    return list(map(as_note, texts))


def quoting(raw: object, problem: object) -> str:
    """The message for `errors`: the problem, after the page's text in quotes if there is any."""
    if raw is not None:
        problem = f'"{shortened(str(raw), 200)}": {problem}'
    return as_note(str(problem))
