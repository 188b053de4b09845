"""What a comparison found. `--json` prints it as it stands."""

from collections.abc import Iterator
from datetime import datetime
from enum import StrEnum
from typing import Any

from msgspec import Struct

from scrapeledger.config.schema import FieldType
from scrapeledger.results import Finding
from scrapeledger.showing import counted, percent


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
    findings: list[Finding] = []

    @property
    def ok(self) -> bool:
        """Nobody needs to look."""
        return not self.findings

    @property
    def share_affected(self) -> float:
        return self.rows_affected / (self.rows_total or 1)


_BECAUSE = {
    Obstacle.CAPTURES_GONE: "the captures are gone (pruned or moved)",
    Obstacle.ROWS_PRUNED: "`prune --rows` has removed the rows",
    Obstacle.DAMAGED: "a file is damaged",
    Obstacle.IMPORTED: "imported rows have no captures",
    Obstacle.OTHER_VERSION: "read only by other versions",
    Obstacle.ONE_VERSION: "read by only one of the two versions",
    Obstacle.IN_PART: "only the items that were read again at a deploy could be paired",
}


def summary(found: Comparison) -> str:
    total = f"{counted(found.rows_total, 'row')} of {found.source}"
    if found.old == found.new:
        return f"There is only one version here, {found.old}, so none of the {total} is affected."
    if not (found.first_affected_at and found.last_affected_at):
        return f"None of the {total} is affected: both versions read them alike."
    first, last = found.first_affected_at.date(), found.last_affected_at.date()
    days = f"on {first}" if first == last else f"from {first} to {last}"
    verb = "is" if found.rows_affected == 1 else "are"
    return (
        f"{found.rows_affected:,} of {total} ({percent(found.share_affected)}) {verb} affected, "
        f"in {counted(found.items_affected, 'item')} {days}: {'; '.join(_effects(found))}."
    )


def _effects(found: Comparison) -> Iterator[str]:
    for name, field in sorted(found.fields.items(), key=lambda entry: -entry[1].changed):
        if field.changed:
            error = field.median_relative_error
            size = "" if error is None else f", with a median error of {percent(error)}"
            yield f"{name} differs in {counted(field.changed, 'row')}{size}"
    for number, fate in ((found.rows_added, "added"), (found.rows_lost, "lost")):
        if number:
            yield f"{counted(number, 'row is', 'rows are')} {fate}"


def describe_gap(gap: Gap) -> str:
    extent = "Compared in part" if gap.reason is Obstacle.IN_PART else "Not compared"
    return f"{extent}: {counted(gap.runs, 'run')}{f' ({gap.days})' if gap.days else ''}: {_BECAUSE[gap.reason]}."


def how_to_get_common_captures(source: str) -> str:
    return (
        "To have both versions read the same captures, put one of them back on disk (from git, say) and run this "
        f"again: nothing is written. `scrape-cli reparse {source}` stores that version's reading, and the next ingest "
        "applies it."
    )


def advice(found: Comparison) -> Iterator[str]:
    yield from map(describe_gap, found.not_compared)
    reasons = {gap.reason for gap in found.not_compared}
    if not found.working and reasons & {Obstacle.ONE_VERSION, Obstacle.IN_PART}:
        yield how_to_get_common_captures(found.source)
    if found.working == found.new and Obstacle.OTHER_VERSION in reasons:
        yield "A reparse would cover the other versions' runs too. To preview that, name each of them as OLD."
    if found.rows_rekeyed:
        yield (
            f"{counted(found.rows_rekeyed, 'row has', 'rows have')} another source_id in the same place on the page. "
            "A new key makes a new item: reparse every run, or the history will split between the two keys."
        )
    if moved := [name for name, field in found.fields.items() if field.moved]:
        yield (
            f"The values of {', '.join(moved)} move while the name and type stay. That is right for a bug fix. "
            "A change of meaning needs a new field, under a new schema version, so that old rows stay true."
        )
