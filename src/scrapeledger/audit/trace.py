"""`trace`: from a value back to the row, the code and the capture that gave it."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from typing import Any

from msgspec.structs import asdict, replace

from scrapeledger.archive.model import Capture, Response, UnreadableCaptureError, pointers_in
from scrapeledger.archive.reader import CaptureReader, without_credentials
from scrapeledger.archive.storage import is_kept
from scrapeledger.audit.evidence import SummarySection, make_bundle, summarise
from scrapeledger.audit.lineage import Observation, TracedValue, Tracer
from scrapeledger.config.schema import Schema
from scrapeledger.config.source import Limits, load_source
from scrapeledger.errors import Error, UsageError, suggest
from scrapeledger.results import Finding
from scrapeledger.sql import in_memory
from scrapeledger.store import connection
from scrapeledger.store.ingested import ingested_batches
from scrapeledger.store.read.item import load_item
from scrapeledger.workspace import locks
from scrapeledger.workspace.layout import Layout
from scrapeledger.workspace.reporting import Reporter


class Trace(Observation, frozen=True, kw_only=True):
    """Where an item's values came from.

    If one field was asked for, the stamps are those of its observation, and `value`, `currency`, `raw`, `branch` and
    `stale` are its. Otherwise the stamps are the newest observation's, and those five are None.
    """

    source: str
    source_id: str
    schema: Schema
    at: datetime | None
    known_at: datetime | None
    listed: bool
    last_seen: datetime | None
    """When the newest observation was fetched."""
    field: str | None
    fields: dict[str, TracedValue]
    value: Any = None
    currency: str | None = None
    raw: str | None = None
    branch: str | None = None
    stale: str | None = None
    status: int | None = None
    headers: list[tuple[str, str]] | None = None
    body_size: int | None = None
    capture_problem: str | None = None
    """Why the response cannot be shown."""
    body: bytes | None = None
    bundle: bytes | None = None
    """A ZIP file of the capture, the page and a summary."""
    findings: list[Finding]

    @property
    def ok(self) -> bool:
        """Nobody needs to look."""
        return not self.findings

    def summary(self) -> list[SummarySection]:
        """The trace in words."""
        return summarise(self)

    def as_json(self) -> dict[str, Any]:
        """What `trace --json` prints. A field has its own `observation` only where that is not the trace's."""
        stamps = self._pick(*Observation.__struct_fields__)
        data = self._pick("source", "source_id", "listed")
        if self.field:
            data |= self._pick("field", *_OF_ONE_FIELD)
        else:
            data["fields"] = {field: asdict(traced) for field, traced in self.fields.items()}
            for traced in data["fields"].values():
                if traced["observation"] == Observation(**stamps):
                    del traced["observation"]
        return data | stamps | self._pick("status", "headers", "capture_problem")

    def _pick(self, *attributes: str) -> dict[str, Any]:
        return {attribute: getattr(self, attribute) for attribute in attributes}


_OF_ONE_FIELD = ("value", "currency", "raw", "branch", "stale")


class _NoCaptureError(Error):
    """There never was one, or it was removed on purpose. Unlike damage, this is no fault."""


def trace(
    workspace: Layout,
    source: str,
    source_id: str,
    reporter: Reporter,
    *,
    fields: Sequence[str],
    at: datetime | None,
    known_at: datetime | None,
    with_body: bool,
    with_bundle: bool,
    wait: float,
) -> Trace:
    """Follow an item's values to their rows, and check the capture behind them."""
    with locks.using_files(workspace, wait):
        traced = _follow_values(workspace, source, source_id, fields, at, known_at, wait)
        try:
            response = _read_response(workspace, traced)
        except Error as error:
            if with_body or with_bundle:
                raise
            if not isinstance(error, _NoCaptureError):
                reporter.warn(Finding("unreadable capture", str(error), source=source))
            return replace(traced, capture_problem=str(error), findings=reporter.result.findings)
        traced = replace(traced, body_size=len(response.body))
        if not traced.from_git:
            traced = replace(traced, status=response.status, headers=response.headers)
        if with_body:
            traced = replace(traced, body=response.body)
        if with_bundle:
            traced = replace(traced, bundle=make_bundle(traced, response, _read_records(workspace, traced)))
    return traced


def _follow_values(
    workspace: Layout,
    source: str,
    source_id: str,
    fields: Sequence[str],
    at: datetime | None,
    known_at: datetime | None,
    wait: float,
) -> Trace:
    """All of the trace that the store and the batches can tell."""
    with connection.reading(workspace, wait) as db:
        item = load_item(db, workspace, source, source_id)
        ingested = ingested_batches(db, workspace, source)
    for field in fields:
        if field not in item.schema.fields:
            hint = "`history` shows delistings." if field == "listed" else suggest(field, item.schema.fields)
            raise UsageError(f"There is no field {field!r} in {item.schema.table}. {hint}")
    with in_memory(workspace) as db:
        tracer = Tracer(db, workspace, item, ingested, at, known_at)
        values = {field: tracer.follow(field) for field in fields or item.schema.fields}
    only_field = fields[0] if len(fields) == 1 else None
    only_value = values[only_field] if only_field else TracedValue()
    newest = tracer.newest()
    return Trace(
        source=source,
        source_id=item.source_id,
        schema=item.schema,
        at=at,
        known_at=known_at,
        listed=tracer.is_listed(),
        last_seen=newest.fetched_at,
        field=only_field,
        fields=values,
        findings=[],
        **{attribute: getattr(only_value, attribute) for attribute in _OF_ONE_FIELD},
        **asdict(only_value.observation or newest),
    )


def _read_response(workspace: Layout, traced: Trace) -> Response:
    """Other tools keep cookies and credentials in their archives; their values are left out here."""
    limits = Limits()
    with suppress(UsageError):  # The history outlives its source file.
        limits = load_source(workspace, traced.source, fetch_only=True).limits
    with CaptureReader(workspace, max_body_bytes=limits.body_bytes) as reader:
        return without_credentials(reader.read(_locate(workspace, reader, traced)))


def _read_records(workspace: Layout, observation: Observation) -> bytes:
    """A `.warc.gz` that is fit to send on. Another tool's request may hold a login, so only ours is included."""
    with CaptureReader(workspace, max_body_bytes=0) as reader:
        capture = _locate(workspace, reader, observation)
        if observation.origin == "fetch":
            return reader.records(capture)
        return reader.masked_records(capture)


def _locate(workspace: Layout, reader: CaptureReader, seen: Observation) -> Capture:
    if seen.origin == "import":
        raise _NoCaptureError(f"There is no capture: this row was imported from {seen.run_file}.")
    if seen.capture_file is None or seen.capture_offset is None:
        raise _NoCaptureError(f"The row that pointed to the capture is gone; `prune --rows` removes {seen.batch_file}.")
    at, body_at = pointers_in(asdict(seen))
    for pointer in filter(None, (at, body_at)):
        if not is_kept(workspace.root / pointer.file):
            raise _NoCaptureError(
                f"The capture is gone: {pointer.file} was removed by `prune`, or moved. "
                "Put it back from a backup to see the page."
            )
    capture = reader.locate(at, body_at)
    if (capture.capture_id, capture.payload_digest) != (seen.capture_id, seen.payload_digest or capture.payload_digest):
        raise UnreadableCaptureError(
            f"{at.file} no longer holds the response that this row was read from. Restore the file from a backup."
        )
    return capture
