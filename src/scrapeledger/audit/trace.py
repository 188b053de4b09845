"""`trace`: from a value back to the row, the code and the capture that gave it."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from itertools import groupby
from typing import Any

import msgspec
from msgspec import Struct

from scrapeledger.archive.model import Capture, Response, UnreadableCaptureError, pointers_in
from scrapeledger.archive.reader import CaptureReader, without_credentials
from scrapeledger.archive.storage import is_kept
from scrapeledger.batch.info import Batch, Origin
from scrapeledger.batch.rows import (
    items_of,
)
from scrapeledger.config.schema import CURRENCY
from scrapeledger.config.source import Limits, load_source
from scrapeledger.errors import Error, UsageError, suggest
from scrapeledger.showing import show_time
from scrapeledger.sql import Connection, in_memory, literal
from scrapeledger.store import connection
from scrapeledger.store.ingested import IngestedBatch, ingested_batches
from scrapeledger.store.plan import choose, split_into_sightings
from scrapeledger.store.read.item import Item, load_item
from scrapeledger.workspace.layout import Layout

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
    def __init__(self, db: Connection, item: Item, known: list[IngestedBatch], known_at: datetime | None) -> None:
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
            self._found[batch.info.id] = self._read(batch) if batch.exists() else [Sighting(batch, None)]
        return self._found[batch.info.id]

    def _read(self, batch: Batch) -> list[Sighting]:
        result = self._db.execute(
            f"""FROM {items_of(batch)}
                WHERE source_id = {literal(self._item.source_id)}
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
class Lineage:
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


def find_lineage(
    workspace: Layout,
    source: str,
    source_id: str,
    *,
    fields: Sequence[str] = (),
    at: datetime | None = None,
    known_at: datetime | None = None,
    wait: float,
) -> Lineage:
    """The caller holds `locks.using_files`."""
    with connection.reading(workspace, wait) as db:
        item = load_item(db, workspace, source, source_id)
        known = ingested_batches(db, workspace, source)
    for name in fields:
        if name not in item.schema.fields:
            hint = "`history` shows delistings." if name == "listed" else suggest(name, item.schema.fields)
            raise UsageError(f"There is no field {name!r} in {item.schema.table}. {hint}")
    field = fields[0] if len(fields) == 1 else None
    with in_memory(workspace) as db:
        tracer = _Tracer(workspace, item, Sightings(db, item, known, known_at), at, known_at)
        readings = {name: tracer.reading(name) for name in fields or item.schema.fields}
        return Lineage(item, field, at, known_at, tracer.observation(tracer.newest), readings)


class _Tracer:
    def __init__(
        self, workspace: Layout, item: Item, sightings: Sightings, at: datetime | None, known_at: datetime | None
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


class NoCaptureError(Error):
    """There never was one, or it was removed on purpose. Unlike damage, this is no fault."""


def read_response(workspace: Layout, source: str, observation: Observation) -> Response:
    """Other tools keep cookies and credentials in their archives; their values are left out here."""
    with CaptureReader(workspace, max_body_bytes=_body_limit(workspace, source)) as reader:
        return without_credentials(reader.read(_locate(workspace, reader, observation)))


def read_records(workspace: Layout, observation: Observation) -> bytes:
    """A `.warc.gz` that is fit to send on. Another tool's request may hold a login, so only ours is included."""
    with CaptureReader(workspace, max_body_bytes=0) as reader:
        capture = _locate(workspace, reader, observation)
        if observation.origin == "fetch":
            return reader.records(capture)
        return reader.masked_records(capture)


def _locate(workspace: Layout, reader: CaptureReader, seen: Observation) -> Capture:
    if seen.origin == "import":
        raise NoCaptureError(f"There is no capture: this row was imported from {seen.run_file}.")
    if seen.capture_file is None or seen.capture_offset is None:
        raise NoCaptureError(f"The row that pointed to the capture is gone; `prune --rows` removes {seen.batch_file}.")
    at, body_at = pointers_in(msgspec.structs.asdict(seen))
    for pointer in filter(None, (at, body_at)):
        if not is_kept(workspace.root / pointer.file):
            raise NoCaptureError(
                f"The capture is gone: {pointer.file} was removed by `prune`, or moved. "
                "Put it back from a backup to see the page."
            )
    capture = reader.locate(at, body_at)
    if (capture.capture_id, capture.payload_digest) != (seen.capture_id, seen.payload_digest or capture.payload_digest):
        raise UnreadableCaptureError(
            f"{at.file} no longer holds the response that this row was read from. Restore the file from a backup."
        )
    return capture


def _body_limit(workspace: Layout, source: str) -> int:
    limits = Limits()
    with suppress(UsageError):  # The history outlives its source file.
        limits = load_source(workspace, source, fetch_only=True).limits
    return limits.body_bytes
