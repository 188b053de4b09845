"""Counts of what an extraction gave, for its summary and for the run's verdict."""

from collections import Counter
from dataclasses import dataclass, field

import pyarrow as pa

from scrapeledger.archive.model import Role
from scrapeledger.batch.columns import FAILED, GONE, ITEM, PAGE_ERROR
from scrapeledger.extract.rows import storable

_LISTS_NAMED = 5
_DISTINCT_REASONS = 100
_OTHER_REASONS = "other reasons"


@dataclass
class Tally:
    pages: int = 0
    """With list pages and sitemaps, and without what `match` leaves out."""
    reused_pages: int = 0
    failed_pages: int = 0
    stopped_pages: int = 0
    """Failed pages whose worker ran out of time or memory, or died."""
    items: int = 0
    gone: int = 0
    failed: int = 0
    """Rows."""
    unreadable: Counter[str] = field(default_factory=Counter)
    """Values of items, by field."""
    failed_list_count: int = 0
    """Any makes the run partial."""
    failed_lists: list[str] = field(default_factory=list)
    """The first few, as "URL: reason"."""
    reasons: Counter[str] = field(default_factory=Counter)
    """Of failed rows, and of failed pages that have no row."""
    examples: dict[str, str] = field(default_factory=dict)
    """A URL for each reason."""
    damage: list[str] = field(default_factory=list)
    """A line for each capture whose body is damaged or missing, beyond the run's own `damage`. No rule affects it."""

    def count_page(self, url: str, role: Role, failure: str | None) -> None:
        self.pages += 1
        if failure is None:
            return
        self.failed_pages += 1
        if role is not Role.ITEM:
            self.failed_list_count += 1
            if len(self.failed_lists) < _LISTS_NAMED:
                self.failed_lists.append(f"{storable(url)}: {failure}")
        if role not in (Role.ITEM, Role.LIST):
            self._count_reason(failure, storable(url))

    def count_rows(self, table: pa.Table) -> None:
        for batch in table.select(["outcome", "errors", "url"]).to_batches():
            outcomes = batch["outcome"].to_pylist()
            self.items += outcomes.count(ITEM)
            self.gone += outcomes.count(GONE)
            self.failed += outcomes.count(FAILED)
            if len(batch["errors"].keys):
                self._count_errors(outcomes, batch)

    def _count_errors(self, outcomes: list[str], batch: pa.RecordBatch) -> None:
        for outcome, errors, url in zip(outcomes, batch["errors"].to_pylist(), batch["url"].to_pylist(), strict=True):
            if errors and outcome == ITEM:
                self.unreadable.update(name for name, _ in errors)
            elif outcome == FAILED:
                self._count_reason(dict(errors)[PAGE_ERROR], url)

    def _count_reason(self, reason: str, url: str) -> None:
        if reason not in self.reasons and len(self.reasons) >= _DISTINCT_REASONS:
            reason = _OTHER_REASONS
        self.reasons[reason] += 1
        self.examples.setdefault(reason, url)
