"""Finding an item's rows in the batches that count, newest first, opening as few files as can be."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import groupby
from typing import Any

from scrapeledger.audit.item import Item
from scrapeledger.batch.choice import choose
from scrapeledger.batch.columns import ITEM
from scrapeledger.batch.info import Batch
from scrapeledger.store.duplicates import split_into_sightings
from scrapeledger.store.ledger import Known
from scrapeledger.store.sql import Connection, literal, parquet

Row = dict[str, Any]
NOT_READ = "the run did not read this field"


@dataclass(frozen=True)
class Sighting:
    batch: Batch
    row: Row | None
    """None if the batch's file is gone, so that nobody can say whether it held the item."""
    duplicates: int = 0

    @property
    def order(self) -> tuple[Any, str]:
        return self.row["fetched_at"] if self.row else self.batch.run.started_at, self.batch.run.id


class Sightings:
    def __init__(self, db: Connection, item: Item, known: list[Known], known_at: datetime | None) -> None:
        self._db, self._item, self._known_at = db, item, known_at
        self._known = {entry.batch.info.id: entry for entry in known}
        then = [
            replace(entry.batch, accepted=self._by_then(entry.accepted_at))
            for entry in known
            if entry.batch.table == item.schema.table
            and entry.standing != "skipped"
            and self._by_then(entry.recorded_at)
        ]
        spans = [
            (run.started_at, run.ended_at, choice.counted)
            for choice in choose(then)
            if (run := choice.counted.run).started_at and run.ended_at
        ]
        if item.present and not known_at:
            spans = [span for span in spans if span[1] >= item.present.first_seen]
        self._spans = sorted(spans, key=lambda span: span[1], reverse=True)
        self._found: dict[int, list[Sighting]] = {}

    def latest(self, until: datetime) -> Sighting | None:
        return self._latest(until, lambda _: True, lambda _: True)

    def latest_reading(self, field: str, until: datetime) -> Sighting | None:
        return self._latest(
            until, lambda batch: field in batch.info.fields_read, lambda found: not self.why_unread(field, found)
        )

    def why_unread(self, field: str, sighting: Sighting) -> str | None:
        row = sighting.row
        if field not in sighting.batch.info.fields_read:
            return NOT_READ
        if row is None or row[field] is not None:
            return None
        if field in (row["errors"] or {}):
            return f"it was unreadable: {row['errors'][field]}"
        return "it was empty, and a guard held that back" if self._held(field, sighting.batch, row) else None

    def _by_then(self, moment: datetime | None) -> bool:
        return moment is not None and (self._known_at is None or moment <= self._known_at)

    def _held(self, field: str, batch: Batch, row: Row) -> bool:
        entry = self._known[batch.info.id]
        if entry.accepted_at and not batch.accepted:
            # Accepting the batch erased its outcome, and logged at once what the guard had held.
            moments = (field, row["fetched_at"], entry.accepted_at)
            return any((event.field, event.changed_at, event.recorded_at) == moments for event in self._item.events)
        return entry.outcome is not None and field in entry.outcome.held_fields

    def _latest(
        self, until: datetime, may_hold: Callable[[Batch], bool], wanted: Callable[[Sighting], bool]
    ) -> Sighting | None:
        best = None
        for started_at, ended_at, batch in self._spans:
            if best and ended_at < best.order[0]:
                break
            if started_at <= until and batch.info.counts.items and may_hold(batch):
                fitting = [found for found in self._in(batch) if found.order[0] <= until and wanted(found)]
                best = max([*fitting, best] if best else fitting, key=lambda found: found.order, default=None)
        return best

    def _in(self, batch: Batch) -> list[Sighting]:
        if batch.info.id not in self._found:
            self._found[batch.info.id] = self._read(batch) if batch.path.exists() else [Sighting(batch, None)]
        return self._found[batch.info.id]

    def _read(self, batch: Batch) -> list[Sighting]:
        result = self._db.execute(
            f"""FROM {parquet(batch.path)}
                WHERE source_id = {literal(self._item.source_id)} AND outcome = {literal(ITEM)}
                ORDER BY fetched_at, url, position"""
        )
        names = [column[0] for column in result.description]
        rows = [dict(zip(names, values, strict=True)) for values in result.fetchall()]
        numbered = split_into_sightings((number, row["url"], row["fetched_at"]) for number, row in enumerate(rows))
        grouped = groupby(numbered, key=lambda pair: batch.run.origin == "fetch" or pair[1])
        groups = ([rows[number] for number, _ in pairs] for _, pairs in grouped)
        return [Sighting(batch, self._winner(batch, copies), len(copies) - 1) for copies in groups]

    def _winner(self, batch: Batch, copies: list[Row]) -> Row:
        """The store keeps only the values of the duplicate that won, so it is the one that agrees with them."""
        item, fields = self._item, batch.info.schema.fields
        tracked = [field for field in batch.info.fields_read if fields[field].track]
        kept = item.present.capture_id if item.present and item.present.batch_id == batch.info.id else None

        def rank(row: Row) -> tuple[object, ...]:
            pairs = {field: (row[field], item.logged_at(field, row["fetched_at"], self._known_at)) for field in tracked}
            gaps = {
                field: abs(a - b) for field, (a, b) in pairs.items() if fields[field].numeric and None not in (a, b)
            }
            differing = sum(
                gaps[field] > fields[field].tolerance if field in gaps else a != b for field, (a, b) in pairs.items()
            )
            lost = not self._known_at and row["capture_id"] != kept
            return lost, differing, sum(gaps.values()), row["url"] or "", row["position"] or 0

        return min(copies, key=rank) if copies[1:] else copies[0]
