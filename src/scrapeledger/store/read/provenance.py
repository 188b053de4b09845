"""Where an item's values came from: the search through its batches for the row behind each value, for `trace`."""

import dataclasses
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from typing import Any

import msgspec
from msgspec import Struct

from scrapeledger.batch.base import Outcome
from scrapeledger.batch.info import Batch, Origin
from scrapeledger.batch.rows import items_of
from scrapeledger.config.schema import CURRENCY
from scrapeledger.errors import UsageError
from scrapeledger.formats.json import read_json
from scrapeledger.showing import show_time
from scrapeledger.sql import Connection, one_of
from scrapeledger.store.apply import rules
from scrapeledger.store.apply.item_table import read_rows, typed_rows
from scrapeledger.store.apply.records import FieldValues, ItemRow, OpenRun, StoredItem
from scrapeledger.store.ingested import IngestedBatch
from scrapeledger.store.plan import choose
from scrapeledger.store.read.item import Item
from scrapeledger.workspace.layout import Layout

_END_OF_TIME = datetime.max.replace(tzinfo=UTC)

NOT_READ = "the run did not read this field"


class Observation(Struct, frozen=True, kw_only=True):
    """Where and when a row was read. The parts that only the row holds are None once its batch is gone."""

    url: str | None = None
    requested_url: str | None = None
    redirects: list[str] = []
    fetched_at: datetime | None = None
    parsed_at: datetime | None = None
    extractor_version: str | None = None
    git_commit: str | None = None
    schema_version: int | None = None
    capture_id: str | None = None
    capture_file: str | None = None
    capture_offset: int | None = None
    body_file: str | None = None
    body_offset: int | None = None
    payload_digest: str | None = None
    origin: Origin
    from_git: dict[str, str] | None = None
    run_file: str
    batch_file: str
    has_row: bool = True
    duplicates: int = 0
    """The other rows for the item in the same run, over which this one won."""
    card_for: str | None = None
    """If the value is from a card, the URL of the item's page. The other attributes are then the list page's."""


class TracedValue(Struct, frozen=True, kw_only=True):
    """One field's value, with the text, the rule and the row that it came from."""

    value: Any = None
    currency: str | None = None
    raw: str | None = None
    branch: str | None = None
    stale: str | None = None
    """Why the newest row gave no value, so that an earlier one was kept."""
    observation: Observation | None = None
    """None if the field has never been read."""


@dataclass(frozen=True)
class _BatchRow:
    """The row that the store took for an item from one batch."""

    batch: Batch
    row: dict[str, Any] | None
    """None if the batch's file is gone, so that nobody can say whether it held the item."""
    duplicates: int = 0
    unread: Mapping[str, str] = dataclasses.field(default_factory=dict)
    """The fields of which the store took no value from the row, each with the reason."""

    def why_unread(self, field: str) -> str | None:
        return self.unread.get(field) if field in self.batch.info.fields_read else NOT_READ

    @property
    def order(self) -> tuple[Any, str]:
        seen_at = self.row["fetched_at"] if self.row else self.batch.run.started_at
        return seen_at, self.batch.run.id


class Tracer:
    """Finds the rows behind one item's values, as the page gave them `at` one time and the store knew at `known_at`."""

    def __init__(
        self,
        db: Connection,
        workspace: Layout,
        item: Item,
        ingested: list[IngestedBatch],
        at: datetime | None,
        known_at: datetime | None,
    ) -> None:
        self._db = db
        self._workspace = workspace
        self._item = item
        self._at = at or _END_OF_TIME
        self._known_at = known_at
        self._ingested = {entry.batch.info.id: entry for entry in ingested}
        self._batches = _counted_batches(item, ingested, known_at)
        self._opened: dict[int, list[_BatchRow]] = {}
        # What the store says today spares a search through every later batch, but says nothing of earlier knowledge.
        self._present = None if known_at else item.present
        self._until = min(self._at, self._present.last_seen) if self._present else self._at
        may_be_seen = known_at or (self._present and self._present.first_seen <= self._until)
        newest = self._latest(self._until) if may_be_seen else None
        if newest is None:
            raise UsageError(_not_seen(item, known_at))
        self._newest = newest

    def newest(self) -> Observation:
        """The item's last row up to that time."""
        return self._observation(self._newest)

    def is_listed(self) -> bool:
        """Whether the item was listed at that time."""
        return self._item.logged_at("listed", self._at, self._known_at) is not False

    def follow(self, field: str) -> TracedValue:
        """The field's value at that time, from the last row in which it could be read."""
        stale = self._newest.why_unread(field)
        last_read = self._present.last_read[field] if self._present else self._until
        found = self._latest(min(last_read, self._until), field) if last_read else None
        if found is None:
            return TracedValue(stale=stale or "it was never read")
        row = found.row
        if row is None:
            return self._from_store(field, found, stale)
        return TracedValue(
            value=self._decoded(field, row[field]),
            currency=self._currency(field, row["fetched_at"], row.get(CURRENCY)),
            raw=(row["raw"] or {}).get(field),
            branch=(row["branches"] or {}).get(field),
            stale=stale,
            observation=self._observation(found, field),
        )

    def _latest(self, until: datetime, field: str | None = None) -> _BatchRow | None:
        """The item's last row up to `until`, or with `field`, the last one that gave a value for that field."""
        best: _BatchRow | None = None
        for started_at, ended_at, batch in self._batches:
            if best and ended_at < best.order[0]:
                break
            if started_at > until or (field and field not in batch.info.fields_read):
                continue
            if batch.info.id not in self._opened:
                rows = self._rows_in(batch, started_at, ended_at) if batch.is_sound() else [_BatchRow(batch, None)]
                self._opened[batch.info.id] = list(rows)
            for found in self._opened[batch.info.id]:
                if found.order[0] > until or (field and found.why_unread(field)):
                    continue
                if best is None or found.order > best.order:
                    best = found
        return best

    def _rows_in(self, batch: Batch, started_at: datetime, ended_at: datetime) -> Iterator[_BatchRow]:
        """The store keeps only results, so the item's rows go through its rules again to learn which ones counted."""
        db, item = self._db, self._item
        own = one_of("source_id", item.keys_in(started_at, ended_at))
        found = db.sql(f"FROM {items_of(batch, numbered=True)} WHERE {own}").to_arrow_table()
        whole_rows = {row["_row"]: row for row in found.to_pylist(maps_as_pydicts="lossy")}
        if not whole_rows:
            return
        run = OpenRun(db, batch, item.schema, typed_rows([batch], item.schema))
        rows = read_rows(db, item.schema, f"{run.item_rows} WHERE {own}")
        run.outcome = _outcome_then(item, self._ingested[batch.info.id], batch)
        for won, duplicates in rules.winners(run, rows[run.id], self._values_before(started_at)):
            whole = whole_rows[won.number]
            before = self._values_before(whole["fetched_at"])
            if before and run.outcome.blocked and self._was_ignored(run, before, won, whole["fetched_at"]):
                continue
            reasons = {field: rules.why_unread(run, won, field, before and before[field]) for field in won.values}
            unread = {field: _in_words(reason, field, whole) for field, reason in reasons.items() if reason}
            yield _BatchRow(batch, whole, len(duplicates) - 1, unread)

    def _values_before(self, moment: datetime) -> FieldValues | None:
        """None if the item had not been seen yet. An untracked field has no history, so its newest value is used."""
        item = self._item
        if item.present and item.present.first_seen >= moment:
            return None
        return {
            field: item.logged_at(field, moment - timedelta.resolution, self._known_at) for field in item.schema.fields
        }

    def _was_ignored(self, run: OpenRun, before: FieldValues, row: ItemRow, moment: datetime) -> bool:
        """Whether the store took the row's page for a block page, and so kept the item's old values."""
        events = [event for event in self._item.events if event.was_valid(self._known_at)]
        if any(event.changed_at == moment and event.capture_id == row.capture_id for event in events):
            return False
        stored = StoredItem(before, 0, self._item.source_id, 0, 0, run.id, run.version)
        stored.lost_values = any(event.changed_at < moment and event.new_value is None for event in events)
        return rules.is_block_page(run, stored, row)

    def _observation(self, found: _BatchRow, field: str | None = None) -> Observation:
        batch, present = found.batch, self._item.present
        stamps: dict[str, Any] = {
            "origin": batch.run.origin,
            "from_git": batch.run.from_git,
            "run_file": batch.run.file,
            "batch_file": self._workspace.relative(batch.path),
            "has_row": found.row is not None,
            "duplicates": found.duplicates,
        }
        if found.row:
            stamps |= found.row | {"redirects": found.row["redirects"] or []}
            card = (found.row.get("_card_fields") or {}).get(field)
            if card is not None:
                stamps |= found.row["_card_captures"][card] | {"card_for": found.row["url"]}
        elif present and present.batch_id == batch.info.id and present.last_seen <= self._at:
            stamps |= {"url": present.url, "capture_id": present.capture_id, "fetched_at": present.last_seen}
            stamps |= {"parsed_at": batch.info.parsed_at, "schema_version": batch.info.schema.version}
            stamps |= {"extractor_version": batch.version, "git_commit": batch.info.extractor.git_commit}
        return msgspec.convert(stamps, Observation)

    def _from_store(self, field: str, lost: _BatchRow, stale: str | None) -> TracedValue:
        """The value when its batch is gone: the item's newest if that is asked for, or else the one in the log."""
        item, observation = self._item, self._observation(lost)
        value = None
        if item.present and observation.fetched_at:
            value = item.present.values[field]
        elif item.schema.fields[field].track:
            value = item.logged_at(field, self._at, self._known_at)
            events = [event for event in item.events_of(field, self._known_at) if event.changed_at <= self._at]
            if events:
                stamps = ("url", "capture_id", "parsed_at", "extractor_version", "git_commit")
                logged = {stamp: getattr(events[-1], stamp) for stamp in stamps}
                observation = msgspec.structs.replace(observation, fetched_at=events[-1].changed_at, **logged)
        currency = self._currency(field, self._at)
        return TracedValue(value=self._decoded(field, value), currency=currency, stale=stale, observation=observation)

    def _decoded(self, field: str, value: Any) -> Any:
        """A JSON field is stored as text."""
        if value is not None and self._item.schema.fields[field].type == "json":
            return read_json(value)
        return value

    def _currency(self, field: str, moment: datetime, read: str | None = None) -> str | None:
        if not self._item.schema.is_priced(field):
            return None
        return read or self._item.logged_at(CURRENCY, moment, self._known_at)


def _counted_batches(
    item: Item, ingested: list[IngestedBatch], known_at: datetime | None
) -> list[tuple[datetime, datetime, Batch]]:
    """The batches that counted at `known_at` and may hold the item, with their runs' starts and ends, newest first."""

    def by_then(moment: datetime | None) -> bool:
        return moment is not None and (known_at is None or moment <= known_at)

    known_then = [
        replace(entry.batch, accepted=by_then(entry.accepted_at), void=by_then(entry.voided_at))
        for entry in ingested
        if entry.batch.table == item.schema.table and entry.standing != "skipped" and by_then(entry.recorded_at)
    ]
    batches = []
    for choice in choose(known_then):
        run = choice.counted.run
        if run.started_at and run.ended_at and choice.counted.info.counts.items:
            batches.append((run.started_at, run.ended_at, choice.counted))
    if item.present and not known_at:
        batches = [each for each in batches if each[1] >= item.present.first_seen]
    return sorted(batches, key=lambda each: each[1], reverse=True)


def _not_seen(item: Item, known_at: datetime | None) -> str:
    name = f"{item.source} {item.source_id!r}"
    if known_at:
        return f"On {show_time(known_at)} the store had no row of {name} for that time. Try a later --known-at."
    if item.present:
        return f"{name} was first seen on {show_time(item.present.first_seen)}. Try a later --at."
    return f"A repair withdrew {name}: no batch that counts has it. Add --known-at to see what was said before."


def _outcome_then(item: Item, entry: IngestedBatch, batch: Batch) -> Outcome:
    """The batch's outcome before it was accepted. Accepting erased that, so it is rebuilt from what was logged."""
    if batch.accepted or not entry.accepted_at:
        return entry.outcome or Outcome()
    outcome = Outcome(blocked=1)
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
        return "it was empty, which shows nothing so long as the price cannot be read"
    value = "empty" if row[field] is None else str(row[field]).lower()
    return f"it was {value}, which looked like breakage, so the old value was kept"
