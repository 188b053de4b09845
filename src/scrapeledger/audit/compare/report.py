"""What a comparison found. `--json` prints it as it stands."""

from datetime import datetime
from enum import StrEnum
from typing import Any

from msgspec import Struct

from scrapeledger.workspace.schema import FieldType


class Setting(Struct, frozen=True):
    key: str
    old: Any
    new: Any


class Example(Struct, frozen=True):
    source_id: str
    url: str
    fetched_at: datetime
    old_value: Any
    new_value: Any
    old_currency: str | None
    new_currency: str | None
    reason: str | None


class Rates(Struct, frozen=True):
    """Of one field, in all the items that one version read from the compared captures."""

    fill_rate: float | None
    true_rate: float | None
    branches: dict[str, float]


class FieldReport(Struct, frozen=True, kw_only=True):
    type: FieldType
    changed: int = 0
    """With those that were filled or emptied."""
    filled: int = 0
    emptied: int = 0
    median_relative_error: float | None = None
    p95_relative_error: float | None = None
    old: Rates | None
    new: Rates | None
    """None on the side whose schema lacks the field."""
    examples: list[Example] = []

    @property
    def moved(self) -> int:
        """Rows where one value became another."""
        return self.changed - self.filled - self.emptied


class Obstacle(StrEnum):
    """Why a run was not compared in full."""

    CAPTURES_GONE = "captures_gone"
    ROWS_PRUNED = "rows_pruned"
    DAMAGED = "damaged"
    IMPORTED = "imported"
    OTHER_VERSION = "other_version"
    ONE_VERSION = "one_version"
    IN_PART = "in_part"


class Gap(Struct, frozen=True):
    reason: Obstacle
    runs: int
    days: str


class Comparison(Struct, frozen=True, kw_only=True):
    summary: str = ""
    source: str
    old: str
    new: str
    old_commit: str | None
    new_commit: str | None
    working: str | None
    """Which of the two versions, if either, is the extractor on disk."""
    runs_compared: int
    rows_compared: int
    """Rows that both versions gave."""
    rows_changed: int
    rows_added: int
    rows_lost: int
    rows_rekeyed: int
    """Lost rows in whose place on the page a row was added."""
    rows_affected: int
    rows_total: int
    items_affected: int
    first_affected_at: datetime | None
    last_affected_at: datetime | None
    fields: dict[str, FieldReport]
    added_examples: list[Example]
    lost_examples: list[Example]
    not_compared: list[Gap]
    extractor_differences: list[Setting]

    @property
    def share_affected(self) -> float:
        return self.rows_affected / (self.rows_total or 1)
