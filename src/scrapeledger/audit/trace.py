"""`trace`: from a value back to the row, the code and the capture that gave it."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime, timedelta

from msgspec.structs import asdict, replace

from scrapeledger.archive.model import Capture, Response, UnreadableCaptureError, pointers_in
from scrapeledger.archive.reader import CaptureReader, without_credentials
from scrapeledger.archive.storage import is_kept
from scrapeledger.audit.evidence import OF_ONE_FIELD, Trace, make_bundle
from scrapeledger.audit.lineage import Observation, TracedValue, Tracer
from scrapeledger.config.source import Limits, load_source
from scrapeledger.errors import Error, UsageError, suggest
from scrapeledger.formats.differences import differing_passages
from scrapeledger.page.markup import visible_text
from scrapeledger.page.page import Page
from scrapeledger.results import Finding
from scrapeledger.showing import show_time
from scrapeledger.sql import in_memory
from scrapeledger.store import connection
from scrapeledger.store.ingested import ingested_batches
from scrapeledger.store.read.item import load_item
from scrapeledger.workspace import locks
from scrapeledger.workspace.layout import Layout
from scrapeledger.workspace.reporting import Reporter

_WORDS_AROUND = 6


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
    with_diff: bool,
    wait: float,
) -> Trace:
    """Follow an item's values to their rows, and check the capture behind them."""
    with locks.using_files(workspace, wait):
        if with_diff and not at:
            at = _last_change(workspace, source, source_id, fields, known_at, wait)
        traced = _follow_values(workspace, source, source_id, fields, at, known_at, wait)
        try:
            response = _read_response(workspace, traced)
        except Error as error:
            if with_body or with_bundle or with_diff:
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
        if with_diff:
            traced = _with_differences(workspace, traced, response, wait)
    return traced


def _last_change(
    workspace: Layout, source: str, source_id: str, fields: Sequence[str], known_at: datetime | None, wait: float
) -> datetime | None:
    """When one of the fields, or else any, last changed. A delisting has no page to show."""
    with connection.reading(workspace, wait) as db:
        item = load_item(db, workspace, source, source_id)
    events = (event for field in fields or item.schema.fields for event in item.timeline(field, known_at))
    return max((event.changed_at for event in events), default=None)


def _with_differences(workspace: Layout, traced: Trace, response: Response, wait: float) -> Trace:
    """The trace, with how its page's visible text differs from that of the item's page before it."""
    assert traced.last_seen
    just_before = traced.last_seen - timedelta(microseconds=1)
    try:
        before = _follow_values(workspace, traced.source, traced.source_id, (), just_before, traced.known_at, wait)
    except UsageError:
        raise UsageError(
            f"{traced.source_id!r} was first seen on {show_time(traced.last_seen)}, so it has no earlier page."
        ) from None
    old, new = _visible_text(_read_response(workspace, before)), _visible_text(response)
    return replace(
        traced, compared_with=before.fetched_at, diff=list(differing_passages(old, new, context=_WORDS_AROUND))
    )


def _visible_text(response: Response) -> str:
    page = Page("", response.status, response.headers, response.body)
    is_html = "html" in (response.content_type or "").lower() or page.text.lstrip()[:9].lower() in (
        "<!doctype",
        "<html>",
    )
    return visible_text(page.html.body) if is_html and page.html.body else " ".join(page.text.split())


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
        **{attribute: getattr(only_value, attribute) for attribute in OF_ONE_FIELD},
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
