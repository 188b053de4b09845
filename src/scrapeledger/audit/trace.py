"""`trace`: from a value back to the row, the code and the capture that gave it."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import msgspec
from msgspec import Struct

from scrapeledger.audit.item import Item, load_item
from scrapeledger.audit.sightings import Sighting, Sightings
from scrapeledger.batch.info import Origin
from scrapeledger.store import connection, ledger
from scrapeledger.workspace.errors import UsageError, suggest
from scrapeledger.workspace.layout import Workspace
from scrapeledger.workspace.schema import CURRENCY
from scrapeledger.workspace.times import show_time

_NEWEST = datetime.max.replace(tzinfo=UTC)


class Observation(Struct, frozen=True, kw_only=True):
    """Where a value came from. What only a row could say is None once its batch is gone."""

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
    run_file: str
    batch_file: str
    has_row: bool = True
    duplicates: int = 0


class Reading(Struct, frozen=True, kw_only=True):
    value: Any = None
    currency: str | None = None
    raw: str | None = None
    branch: str | None = None
    stale: str | None = None
    """Why the newest observation gave no reading, so that an earlier one stands."""
    observation: Observation | None = None
    """None if the field has never been read."""


@dataclass(frozen=True)
class Trace:
    item: Item
    field: str | None
    at: datetime | None
    known_at: datetime | None
    newest: Observation
    readings: dict[str, Reading]

    @property
    def observation(self) -> Observation:
        """The one behind the field that was asked for, or else the newest."""
        return (self.readings[self.field].observation if self.field else None) or self.newest

    @property
    def listed(self) -> bool:
        return self.item.logged_at("listed", self.at or _NEWEST, self.known_at) is not False


def trace(
    workspace: Workspace,
    source: str,
    source_id: str,
    *,
    fields: Sequence[str] = (),
    at: datetime | None = None,
    known_at: datetime | None = None,
    wait: float,
) -> Trace:
    """The caller holds `locks.using_files`."""
    with connection.reading(workspace, wait) as db:
        item = load_item(db, workspace, source, source_id)
        known = ledger.known_batches(db, workspace, source)
    for name in fields:
        if name not in item.schema.fields:
            hint = "`history` shows delistings." if name == "listed" else suggest(name, item.schema.fields)
            raise UsageError(f"There is no field {name!r} in {item.schema.table}. {hint}")
    field = fields[0] if len(fields) == 1 else None
    with connection.in_memory(workspace) as db:
        tracer = _Tracer(workspace, item, Sightings(db, item, known, known_at), at, known_at)
        readings = {name: tracer.reading(name) for name in fields or item.schema.fields}
        return Trace(item, field, at, known_at, tracer.observation(tracer.newest), readings)


class _Tracer:
    def __init__(
        self, workspace: Workspace, item: Item, sightings: Sightings, at: datetime | None, known_at: datetime | None
    ) -> None:
        self._workspace, self._item, self._sightings, self._known_at = workspace, item, sightings, known_at
        self._at = at or _NEWEST
        # What the store says today spares a search through every later batch, but says nothing of earlier knowledge.
        self._present = None if known_at else item.present
        until = min(self._at, self._present.last_seen) if self._present else self._at
        newest = sightings.latest(until) if known_at or (self._present and until >= self._present.first_seen) else None
        if newest is None:
            raise UsageError(_not_seen(item, known_at))
        self.newest, self._until = newest, until

    def reading(self, field: str) -> Reading:
        stale = self._sightings.why_unread(field, self.newest)
        last_read = self._present.last_read[field] if self._present else self._until
        found = last_read and self._sightings.latest_reading(field, min(last_read, self._until))
        if not found:
            return Reading(stale=stale or "it was never read")
        if found.row is None:
            return self._from_store(field, found, stale)
        return Reading(
            value=found.row[field],
            currency=self._currency(field, found.row["fetched_at"], found.row.get(CURRENCY)),
            raw=(found.row["raw"] or {}).get(field),
            branch=(found.row["branches"] or {}).get(field),
            stale=stale,
            observation=self.observation(found),
        )

    def observation(self, sighting: Sighting) -> Observation:
        batch, present = sighting.batch, self._item.present
        facts: dict[str, Any] = {
            "origin": batch.run.origin,
            "run_file": batch.run.file,
            "batch_file": self._workspace.relative(batch.path),
            "has_row": sighting.row is not None,
            "duplicates": sighting.duplicates,
        }
        if sighting.row:
            facts |= sighting.row | {"redirects": sighting.row["redirects"] or []}
        elif present and present.batch_id == batch.info.id and present.last_seen <= self._at:
            facts |= {"url": present.url, "capture_id": present.capture_id, "fetched_at": present.last_seen}
            facts |= {"parsed_at": batch.info.parsed_at, "schema_version": batch.info.schema.version}
            facts |= {"extractor_version": batch.version, "git_commit": batch.info.extractor.git_commit}
        return msgspec.convert(facts, Observation)

    def _from_store(self, field: str, lost: Sighting, stale: str | None) -> Reading:
        """The newest reading if that is the one asked for, or else the logged value with the stamps of its change."""
        item, observation = self._item, self.observation(lost)
        value = None
        if item.present and observation.fetched_at:
            value = item.present.values[field]
        elif item.schema.fields[field].track:
            value = item.logged_at(field, self._at, self._known_at)
            if events := [event for event in item.timeline(field, self._known_at) if event.changed_at <= self._at]:
                stamps = ("url", "capture_id", "parsed_at", "extractor_version", "git_commit")
                logged = {stamp: getattr(events[-1], stamp) for stamp in stamps}
                observation = msgspec.structs.replace(observation, fetched_at=events[-1].changed_at, **logged)
        return Reading(value=value, currency=self._currency(field, self._at), stale=stale, observation=observation)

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
