"""The search through an item's batches for the observation behind each of its values."""

from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any

import msgspec
from msgspec import Struct

from scrapeledger.batch.info import Batch, Origin
from scrapeledger.config.schema import CURRENCY
from scrapeledger.errors import UsageError
from scrapeledger.formats.json import read_json
from scrapeledger.showing import show_time
from scrapeledger.sql import Connection
from scrapeledger.store.ingested import IngestedBatch
from scrapeledger.store.plan import choose
from scrapeledger.store.read.item import Item
from scrapeledger.store.read.sightings import NOT_READ, sightings_in
from scrapeledger.workspace.layout import Layout

_END_OF_TIME = datetime.max.replace(tzinfo=UTC)


class Observation(Struct, frozen=True, kw_only=True):
    """The stamps of the row that gave a value. What only a row could say is None once its batch is gone."""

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
    """If the value is from a card, the URL of the item's page. The other stamps are then the list page's."""


class TracedValue(Struct, frozen=True, kw_only=True):
    """One field's value, the text and the branch that it was read from, and the observation that gave it."""

    value: Any = None
    currency: str | None = None
    raw: str | None = None
    branch: str | None = None
    stale: str | None = None
    """Why the newest observation gave no reading, so that an earlier one stands."""
    observation: Observation | None = None
    """None if the field has never been read."""


@dataclass(frozen=True)
class _Place:
    """An item's place in a batch."""

    batch: Batch
    row: dict[str, Any] | None
    """None if the batch's file is gone, so that nobody can say whether it held the item."""
    duplicates: int = 0
    unread: dict[str, str] | None = None

    def why_unread(self, field: str) -> str | None:
        """Why the store took no value of `field` from it, if it took none."""
        return (self.unread or {}).get(field) if field in self.batch.info.fields_read else NOT_READ

    @property
    def order(self) -> tuple[Any, str]:
        seen_at = self.row["fetched_at"] if self.row else self.batch.run.started_at
        return seen_at, self.batch.run.id


class Tracer:
    """Follows one item's values, as the page gave them `at` one time and as the store knew them at `known_at`."""

    def __init__(
        self,
        db: Connection,
        workspace: Layout,
        item: Item,
        ingested: list[IngestedBatch],
        at: datetime | None,
        known_at: datetime | None,
    ) -> None:
        self._workspace = workspace
        self._item = item
        self._at = at or _END_OF_TIME
        self._known_at = known_at
        self._sightings = _Sightings(db, item, ingested, known_at)
        # What the store says today spares a search through every later batch, but says nothing of earlier knowledge.
        self._present = None if known_at else item.present
        self._until = min(self._at, self._present.last_seen) if self._present else self._at
        may_be_seen = known_at or (self._present and self._present.first_seen <= self._until)
        newest = self._sightings.latest(self._until) if may_be_seen else None
        if newest is None:
            raise UsageError(_not_seen(item, known_at))
        self._newest = newest

    def newest(self) -> Observation:
        """The item's last observation up to that time."""
        return self._observation(self._newest)

    def is_listed(self) -> bool:
        """Whether the item was listed at that time."""
        return self._item.logged_at("listed", self._at, self._known_at) is not False

    def follow(self, field: str) -> TracedValue:
        """The value that stood at that time, from the last observation that could read it."""
        stale = self._newest.why_unread(field)
        last_read = self._present.last_read[field] if self._present else self._until
        sighting = self._sightings.latest(min(last_read, self._until), field) if last_read else None
        if sighting is None:
            return TracedValue(stale=stale or "it was never read")
        row = sighting.row
        if row is None:
            return self._from_store(field, sighting, stale)
        return TracedValue(
            value=self._decoded(field, row[field]),
            currency=self._currency(field, row["fetched_at"], row.get(CURRENCY)),
            raw=(row["raw"] or {}).get(field),
            branch=(row["branches"] or {}).get(field),
            stale=stale,
            observation=self._observation(sighting, field),
        )

    def _observation(self, sighting: _Place, field: str | None = None) -> Observation:
        batch, present = sighting.batch, self._item.present
        stamps: dict[str, Any] = {
            "origin": batch.run.origin,
            "from_git": batch.run.from_git,
            "run_file": batch.run.file,
            "batch_file": self._workspace.relative(batch.path),
            "has_row": sighting.row is not None,
            "duplicates": sighting.duplicates,
        }
        if sighting.row:
            stamps |= sighting.row | {"redirects": sighting.row["redirects"] or []}
            card = (sighting.row.get("_card_fields") or {}).get(field)
            if card is not None:
                stamps |= sighting.row["_card_captures"][card] | {"card_for": sighting.row["url"]}
        elif present and present.batch_id == batch.info.id and present.last_seen <= self._at:
            stamps |= {"url": present.url, "capture_id": present.capture_id, "fetched_at": present.last_seen}
            stamps |= {"parsed_at": batch.info.parsed_at, "schema_version": batch.info.schema.version}
            stamps |= {"extractor_version": batch.version, "git_commit": batch.info.extractor.git_commit}
        return msgspec.convert(stamps, Observation)

    def _from_store(self, field: str, lost: _Place, stale: str | None) -> TracedValue:
        """The newest reading if that is the one asked for, or else the logged value with the stamps of its change."""
        item, observation = self._item, self._observation(lost)
        value = None
        if item.present and observation.fetched_at:
            value = item.present.values[field]
        elif item.schema.fields[field].track:
            value = item.logged_at(field, self._at, self._known_at)
            events = [event for event in item.timeline(field, self._known_at) if event.changed_at <= self._at]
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


def _not_seen(item: Item, known_at: datetime | None) -> str:
    name = f"{item.source} {item.source_id!r}"
    if known_at:
        return f"On {show_time(known_at)} the store had no observation of {name} for that time. Try a later --known-at."
    if item.present:
        return f"{name} was first seen on {show_time(item.present.first_seen)}. Try a later --at."
    return f"A repair withdrew {name}: no batch that counts has it. Add --known-at to see what was said before."


class _Sightings:
    """The item's rows in the batches that counted at `known_at`. A batch is opened only if it may hold the answer."""

    def __init__(self, db: Connection, item: Item, ingested: list[IngestedBatch], known_at: datetime | None) -> None:
        self._db = db
        self._item = item
        self._known_at = known_at
        self._ingested = {entry.batch.info.id: entry for entry in ingested}
        self._opened: dict[int, list[_Place]] = {}
        known_then = [
            replace(entry.batch, accepted=self._by_then(entry.accepted_at), void=self._by_then(entry.voided_at))
            for entry in ingested
            if entry.batch.table == item.schema.table
            and entry.standing != "skipped"
            and self._by_then(entry.recorded_at)
        ]
        spans = []
        for choice in choose(known_then):
            run = choice.counted.run
            if run.started_at and run.ended_at and choice.counted.info.counts.items:
                spans.append((run.started_at, run.ended_at, choice.counted))
        if item.present and not known_at:
            spans = [span for span in spans if span[1] >= item.present.first_seen]
        self._last_ended_first = sorted(spans, key=lambda span: span[1], reverse=True)

    def latest(self, until: datetime, field: str | None = None) -> _Place | None:
        """The last sighting up to `until`, or with `field`, the last that read it."""
        best: _Place | None = None
        for started_at, ended_at, batch in self._last_ended_first:
            if best and ended_at < best.order[0]:
                break
            if started_at > until or (field and field not in batch.info.fields_read):
                continue
            for sighting in self._in(batch):
                if sighting.order[0] > until or (field and sighting.why_unread(field)):
                    continue
                if best is None or sighting.order > best.order:
                    best = sighting
        return best

    def _by_then(self, moment: datetime | None) -> bool:
        return moment is not None and (self._known_at is None or moment <= self._known_at)

    def _in(self, batch: Batch) -> list[_Place]:
        batch_id = batch.info.id
        if not batch.is_sound():
            return [_Place(batch, None)]
        if batch_id not in self._opened:
            found = sightings_in(self._db, self._item, self._ingested[batch_id], batch, self._known_at)
            self._opened[batch_id] = [_Place(batch, each.row, each.duplicates, each.unread) for each in found]
        return self._opened[batch_id]
