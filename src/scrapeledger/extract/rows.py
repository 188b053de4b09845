"""What an extractor makes of one page."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from scrapeledger.archive.model import Role
from scrapeledger.batch.columns import FAILED, ITEM, PAGE_ERROR
from scrapeledger.config.schema import CURRENCY, FieldType

SOURCE_ID = "source_id"

Converter = Callable[[Any, str | None], Any]
"""Takes a value and the row's currency, and gives a value of the field's type."""

_KEEPS_RAW = frozenset({"integer", "decimal", "money", "timestamp"})
_UNSTORABLE = re.compile("[\0\ud800-\udfff]")
_LONGEST_NOTE = 500


@dataclass(slots=True)
class Row:
    values: dict[str, Any] = field(default_factory=dict)
    """By field name, source_id included, as the batch stores them. An absent or unreadable one is left out."""
    branches: dict[str, str] = field(default_factory=dict)
    errors: dict[str, str] = field(default_factory=dict)
    raw: dict[str, str] = field(default_factory=dict)
    outcome: str = ITEM

    @property
    def reason(self) -> str | None:
        """Why it is not an item."""
        return self.errors.get(PAGE_ERROR)

    def reject(self, reason: str, outcome: str = FAILED) -> "Row":
        self.outcome = outcome
        self.errors.setdefault(PAGE_ERROR, as_note(reason))
        return self

    def fill(self, name: str, kind: FieldType, convert: Converter, value: Any, branch: str, raw: str | None) -> None:
        """Raises ValueError, and changes nothing, if the value is unreadable."""
        if kind == "money" and CURRENCY in self.errors:
            raise ValueError("its currency is unreadable")
        self.values[name] = convert(value, self.values.get(CURRENCY))
        self.branches[name] = branch
        if raw is not None and kind in _KEEPS_RAW:
            self.raw[name] = as_note(raw)

    def mark_unreadable(self, name: str, problem: object, raw: object = None) -> None:
        self.errors[name] = as_note(str(problem) if raw is None else f'"{shortened(str(raw), 200)}": {problem}')
        if isinstance(raw, str):
            self.raw[name] = as_note(raw)


@dataclass
class PageReading:
    rows: list[Row]
    failure: str | None = None
    """Why the page as a whole has failed. A page that gives links only can fail with no row."""


def storable(text: str) -> str:
    """Parquet refuses half a surrogate pair, and many of its readers stop at a NUL."""
    return text if text.isascii() and "\0" not in text else _UNSTORABLE.sub("\ufffd", text)


def shortened(text: str, length: int) -> str:
    return text if len(text) <= length else text[: length - 1] + "…"


def as_note(text: str) -> str:
    return storable(shortened(text, _LONGEST_NOTE))


def failed_page(role: Role, reason: str) -> PageReading:
    return PageReading([Row().reject(reason)] if role in (Role.ITEM, Role.LIST) else [], as_note(reason))
