"""What an extractor makes of one page."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from scrapeledger.archive.model import Role
from scrapeledger.batch.columns import FAILED, ITEM, PAGE_ERROR
from scrapeledger.config.schema import CURRENCY, FieldType
from scrapeledger.showing import shortened

SOURCE_ID = "source_id"
NO_CARD = "no card links to this page"

Converter = Callable[[Any, str | None], Any]
"""Takes a value and the row's currency, and gives a value of the field's type."""

_KEEPS_RAW = frozenset({"integer", "decimal", "money", "timestamp"})
_UNSTORABLE = re.compile("[\0\ud800-\udfff]")
_LONGEST_NOTE = 500


@dataclass(slots=True)
class Row:
    """One item as an extractor read it, or the reason why there is none. It has no stamps yet."""

    values: dict[str, Any] = field(default_factory=dict)
    """By field name, source_id included, as the batch stores them. An absent or unreadable one is left out."""
    branches: dict[str, str] = field(default_factory=dict)
    errors: dict[str, str] = field(default_factory=dict)
    """Why each unreadable field is so, and why the row is not an item."""
    raw: dict[str, str] = field(default_factory=dict)
    """The text behind each number, time and unreadable value."""
    outcome: str = ITEM
    card_fields: dict[str, int] = field(default_factory=dict)
    """For each field that a card gave, which of the page's cards that was."""

    @property
    def reason(self) -> str | None:
        """Why it is not an item."""
        return self.errors.get(PAGE_ERROR)

    def reject(self, reason: str, outcome: str = FAILED) -> "Row":
        """Makes it a failed or gone row. The first reason stays."""
        self.outcome = outcome
        self.errors.setdefault(PAGE_ERROR, as_note(reason))
        return self

    def fill(self, name: str, kind: FieldType, convert: Converter, value: Any, branch: str, raw: str | None) -> None:
        """Converts and stores a value. Raises ValueError, and changes nothing, if it is unreadable."""
        if kind == "money" and CURRENCY in self.errors:
            raise ValueError("its currency is unreadable")
        self.values[name] = convert(value, self.values.get(CURRENCY))
        self.branches[name] = branch
        if raw is not None and kind in _KEEPS_RAW:
            self.raw[name] = as_note(raw)

    def withdraw(self, name: str, problem: str) -> None:
        """Makes a field unreadable, whatever was read for it."""
        for held in (self.values, self.branches, self.raw, self.card_fields):
            held.pop(name, None)
        self.mark_unreadable(name, problem)

    def mark_unreadable(self, name: str, problem: object, raw: object = None) -> None:
        """Records why a field has no value, quoting what the page gave."""
        if raw is not None:
            problem = f'"{shortened(str(raw), 200)}": {problem}'
        self.errors[name] = as_note(str(problem))
        if isinstance(raw, str):
            self.raw[name] = as_note(raw)


@dataclass
class PageReading:
    """A page's rows, and its failure if it has one."""

    rows: list[Row]
    failure: str | None = None
    """Why the page as a whole has failed. A page that gives links only can fail with no row."""
    bare: bool = False
    """A list page that gave no item, and says neither that it is empty nor that something is wrong."""


def failed_page(role: Role, reason: str, *, bare: bool = False) -> PageReading:
    """The reading of a page that failed: one failed row, if it is a page that gives rows."""
    rows = []
    if role in (Role.ITEM, Role.LIST):
        rows.append(Row().reject(reason))
    return PageReading(rows, as_note(reason), bare)


def storable(text: str) -> str:
    """The text without half surrogate pairs, which Parquet refuses, and NULs, at which many readers stop."""
    return text if text.isascii() and "\0" not in text else _UNSTORABLE.sub("\ufffd", text)


def as_note(text: str) -> str:
    """The text as `errors`, `raw` and `branches` hold it: storable, and not too long."""
    return storable(shortened(text, _LONGEST_NOTE))
