"""What the store made of one item's rows in one batch, for `trace`.

The store keeps only the results. So the rows go through its rules again, against the item as the log says it was.
"""

from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from scrapeledger.batch.base import Outcome
from scrapeledger.batch.info import Batch
from scrapeledger.batch.rows import items_of
from scrapeledger.sql import Connection, one_of
from scrapeledger.store.apply import rules
from scrapeledger.store.apply.item_table import read_rows, typed_rows
from scrapeledger.store.apply.records import FieldValues, ItemRow, OpenRun, StoredItem
from scrapeledger.store.ingested import IngestedBatch
from scrapeledger.store.read.item import Item

NOT_READ = "the run did not read this field"


@dataclass(frozen=True)
class CountedRow:
    """A row that counted, with all of its columns."""

    row: dict[str, Any]
    duplicates: int
    """The other rows, over which it won."""
    unread: dict[str, str]
    """The fields of which the store took no value from it, each with the reason."""


def sightings_in(
    db: Connection, item: Item, entry: IngestedBatch, batch: Batch, known_at: datetime | None
) -> list[CountedRow]:
    """Those that counted at `known_at`. `batch` is the entry's, accepted or not as it was then."""
    assert batch.run.started_at and batch.run.ended_at
    own = one_of("source_id", item.keys_in(batch.run.started_at, batch.run.ended_at))
    found = db.sql(f"FROM {items_of(batch, numbered=True)} WHERE {own}").to_arrow_table()
    whole_rows = {row["_row"]: row for row in found.to_pylist(maps_as_pydicts="lossy")}
    if not whole_rows:
        return []
    run = OpenRun(db, batch, item.schema, typed_rows([batch], item.schema))
    rows = read_rows(db, item.schema, f"{run.item_rows} WHERE {own}")
    run.outcome = _outcome_then(item, entry, batch)
    sightings = []
    before_run = _values_before(item, batch.run.started_at, known_at)
    for won, duplicates in rules.winners(run, rows[run.id], before_run):
        whole = whole_rows[won.number]
        before = _values_before(item, whole["fetched_at"], known_at)
        if before and run.outcome.hollow and _was_hollow(run, item, before, won, whole["fetched_at"], known_at):
            continue
        reasons = {field: rules.why_unread(run, won, field, before and before[field]) for field in won.values}
        unread = {field: _in_words(reason, field, whole) for field, reason in reasons.items() if reason}
        sightings.append(CountedRow(whole, len(duplicates) - 1, unread))
    return sightings


def _values_before(item: Item, moment: datetime, known_at: datetime | None) -> FieldValues | None:
    """None if it had not been seen. The past of an untracked field is not known, so its newest value stands in."""
    if item.present and item.present.first_seen >= moment:
        return None
    return {field: item.logged_at(field, moment - timedelta.resolution, known_at) for field in item.schema.fields}


def _was_hollow(
    run: OpenRun, item: Item, before: FieldValues, row: ItemRow, moment: datetime, known_at: datetime | None
) -> bool:
    events = [event for event in item.events if event.stood(known_at)]
    if any(event.changed_at == moment and event.capture_id == row.capture_id for event in events):
        return False
    stored = StoredItem(before, 0, item.source_id, 0, 0, run.id, run.version)
    stored.lost_values = any(event.changed_at < moment and event.new_value is None for event in events)
    return rules.is_hollow(run, stored, row)


def _outcome_then(item: Item, entry: IngestedBatch, batch: Batch) -> Outcome:
    """Accepting a batch erases its outcome, and logs at once what the guards had held."""
    if batch.accepted or not entry.accepted_at:
        return entry.outcome or Outcome()
    outcome = Outcome(hollow=1)
    for event in item.events:
        if event.recorded_at == entry.accepted_at and event.parsed_at == batch.info.parsed_at:
            outcome.held_fields[event.field] = 1
            if isinstance(event.new_value, bool):
                outcome.held_flips[event.field] = event.new_value
            elif event.new_value is not None:
                outcome.held_jumps.append(event.field)
    return outcome


def _in_words(reason: str, field: str, row: dict[str, Any]) -> str:
    if reason == rules.OMITTED:
        return NOT_READ
    if reason == rules.UNREADABLE:
        return f"it was unreadable: {row['errors'][field]}"
    if reason == rules.BESIDE_PRICE:
        return "it was empty, but so long as the price cannot be read, that does not show that a sale has ended"
    value = "empty" if row[field] is None else str(row[field]).lower()
    return f"it was {value}, and a guard held that back"
