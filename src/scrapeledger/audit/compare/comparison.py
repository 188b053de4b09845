"""The result of `compare-versions`, as data and in sentences. `docs/output.md` lists its keys."""

from collections.abc import Iterator
from datetime import datetime
from enum import StrEnum
from typing import Any

from msgspec import Struct
from msgspec.structs import asdict

from scrapeledger.config.schema import FieldType
from scrapeledger.results import Finding
from scrapeledger.showing import counted, percent


class SettingDifference(Struct, frozen=True):
    """A rule, file, library or part of the schema that differs. It is None on the side that lacks it."""

    key: str
    old: Any
    new: Any


class ExampleRow(Struct, frozen=True):
    """An affected row. One that was added or lost has no values."""

    source_id: str
    url: str
    fetched_at: datetime
    old_value: Any
    new_value: Any
    old_currency: str | None
    new_currency: str | None
    reason: str | None
    """Why the version without the value or the row could not read it."""


class FieldRates(Struct, frozen=True):
    """One field's rates, over all the items that one version read from the compared captures."""

    fill_rate: float | None
    true_rate: float | None
    branches: dict[str, float]


class FieldComparison(Struct, frozen=True, kw_only=True):
    """How often and how far the two versions differ in one field."""

    type: FieldType
    changed: int = 0
    """With those that were filled or emptied."""
    filled: int = 0
    emptied: int = 0
    median_relative_error: float | None = None
    p95_relative_error: float | None = None
    old: FieldRates | None
    new: FieldRates | None
    """None on the side whose schema lacks the field."""
    examples: list[ExampleRow] = []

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


_BECAUSE = {
    Obstacle.CAPTURES_GONE: "the captures are gone (pruned or moved)",
    Obstacle.ROWS_PRUNED: "`prune --rows` has removed the rows",
    Obstacle.DAMAGED: "a file is damaged",
    Obstacle.IMPORTED: "imported rows have no captures",
    Obstacle.OTHER_VERSION: "read only by other versions",
    Obstacle.ONE_VERSION: "read by only one of the two versions",
    Obstacle.IN_PART: "only the items that were read again when the version changed could be paired",
}


class RunsLeftOut(Struct, frozen=True):
    """The runs that were not compared in full for one reason."""

    reason: Obstacle
    runs: int
    days: str

    def __str__(self) -> str:
        extent = "Compared in part" if self.reason is Obstacle.IN_PART else "Not compared"
        days = f" ({self.days})" if self.days else ""
        return f"{extent}: {counted(self.runs, 'run')}{days}: {_BECAUSE[self.reason]}."


class Comparison(Struct, frozen=True, kw_only=True):
    """What two versions read differently. `docs/repair.md` says what each number means."""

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
    fields: dict[str, FieldComparison]
    added_examples: list[ExampleRow]
    lost_examples: list[ExampleRow]
    not_compared: list[RunsLeftOut]
    extractor_differences: list[SettingDifference]
    findings: list[Finding]

    @property
    def ok(self) -> bool:
        """Nobody needs to look."""
        return not self.findings

    @property
    def share_affected(self) -> float:
        return self.rows_affected / (self.rows_total or 1)

    @property
    def summary(self) -> str:
        """The whole in one sentence."""
        total = f"{counted(self.rows_total, 'row')} of {self.source}"
        if self.old == self.new:
            return f"Nothing was compared: both sides are the same version, {self.old}."
        if not self.rows_total:
            return f"Nothing was compared: neither version read a row of {self.source}."
        if not (self.first_affected_at and self.last_affected_at):
            return f"None of the {total} is affected: both versions read them alike."
        first, last = self.first_affected_at.date(), self.last_affected_at.date()
        days = f"on {first}" if first == last else f"from {first} to {last}"
        verb = "is" if self.rows_affected == 1 else "are"
        return (
            f"{self.rows_affected:,} of {total} ({percent(self.share_affected)}) {verb} affected, "
            f"in {counted(self.items_affected, 'item')} {days}: {'; '.join(self._effects())}."
        )

    @property
    def advice(self) -> list[str]:
        """What was left out, and what to mind before a reparse."""
        advice = [str(runs) for runs in self.not_compared]
        if self.old == self.new and self.working:
            advice.append("To test a change of the rules, name a git commit from before it, such as origin/main.")
        reasons = {runs.reason for runs in self.not_compared}
        if not self.working and reasons & {Obstacle.ONE_VERSION, Obstacle.IN_PART}:
            advice.append(how_to_get_common_captures(self.source))
        if self.working == self.new and Obstacle.OTHER_VERSION in reasons:
            advice.append(
                "A reparse would cover the other versions' runs too. To preview that, name each of them as OLD."
            )
        if self.rows_rekeyed:
            rows_have = counted(self.rows_rekeyed, "row has", "rows have")
            advice.append(
                f"{rows_have} another source_id in the same place on the page. "
                "A new key makes a new item: reparse every run, or the history will split between the two keys."
            )
        moved = [name for name, field in self.fields.items() if field.moved]
        if moved:
            advice.append(
                f"If the new values of {', '.join(moved)} correct a mistake, go on and reparse. "
                "A change of meaning needs a new field, under a new schema version, so that old rows stay true."
            )
        return advice

    def as_json(self) -> dict[str, Any]:
        """What `compare-versions --json` prints."""
        return {"summary": self.summary, **asdict(self)}

    def _effects(self) -> Iterator[str]:
        for name, field in sorted(self.fields.items(), key=lambda entry: -entry[1].changed):
            if field.changed:
                error = field.median_relative_error
                size = "" if error is None else f", with a median error of {percent(error)}"
                yield f"{name} differs in {counted(field.changed, 'row')}{size}"
        for number, fate in ((self.rows_added, "added"), (self.rows_lost, "lost")):
            if number:
                yield f"{counted(number, 'row is', 'rows are')} {fate}"


def how_to_get_common_captures(source: str) -> str:
    """The remedy when each version has read runs of its own."""
    return (
        "To have both versions read the same captures, name the git commit of one, or put it back on disk: nothing is "
        f"written. `scrape-cli reparse {source}` stores the reading of the one on disk, and the next ingest applies it."
    )
