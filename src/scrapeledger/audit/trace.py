"""`trace`: from a value back to the row, the extractor version and the capture that gave it."""

import hashlib
import io
import zipfile
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from functools import partial
from pathlib import PurePath
from typing import Any, NamedTuple

from msgspec.structs import asdict, replace

from scrapeledger.archive.model import Capture, Response, UnreadableCaptureError, pointers_in
from scrapeledger.archive.reader import CaptureReader, without_credentials
from scrapeledger.archive.storage import is_kept
from scrapeledger.config.schema import Schema
from scrapeledger.config.source import Limits, load_source
from scrapeledger.errors import Error, UsageError, suggest
from scrapeledger.formats.differences import differing_passages
from scrapeledger.formats.json import write_json
from scrapeledger.page.markup import visible_text
from scrapeledger.page.page import Page
from scrapeledger.results import Finding
from scrapeledger.showing import byte_size, counted, printable, show_time, show_value
from scrapeledger.sql import in_memory
from scrapeledger.store import connection
from scrapeledger.store.ingested import IngestedBatch, ingested_batches
from scrapeledger.store.read.item import Item, load_item
from scrapeledger.store.read.provenance import NOT_READ, Observation, TracedValue, Tracer
from scrapeledger.workspace import locks
from scrapeledger.workspace.layout import Layout
from scrapeledger.workspace.reporting import Reporter

_SUFFIXES = {"html": "html", "json": "json", "xml": "xml", "text": "txt"}
"""By a word in the content type. A CSV feed is `.txt`, so that no spreadsheet runs its cells."""

_Lines = list[tuple[str, str | None]]

_WORDS_AROUND = 6
_OF_ONE_FIELD = ("value", "currency", "raw", "branch", "stale")


class SummarySection(NamedTuple):
    """A heading, and lines that each have a label and a text."""

    heading: str
    lines: list[tuple[str, str]]

    def aligned(self) -> str:
        """The lines, indented, with their texts in one column."""
        width = max(len(label) for label, _ in self.lines)
        return "\n".join(f"  {label:<{width}}  {' '.join(text.splitlines())}" for label, text in self.lines)


class Trace(Observation, frozen=True, kw_only=True):
    """Where an item's values came from.

    If one field was asked for, the inherited attributes describe the row that gave it, and `value`, `currency`, `raw`,
    `branch` and `stale` are set. Otherwise they describe the item's newest row, and those five are None.
    """

    source: str
    source_id: str
    schema: Schema
    at: datetime | None
    known_at: datetime | None
    listed: bool
    last_seen: datetime | None
    """When the page of the newest row was fetched."""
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
    diff: list[tuple[str, str]] | None = None
    """Each passage of the page's visible text that changed, as it was and as it became."""
    compared_with: datetime | None = None
    """When the page before was fetched."""
    findings: list[Finding]

    @property
    def ok(self) -> bool:
        """Nobody needs to look."""
        return not self.findings

    def summary(self) -> list[SummarySection]:
        """The trace in words: the values, notes on them, the fetch, the code and the response's headers."""
        heading = f"{self.source} {self.source_id}"
        if self.at:
            heading += f", at {_time(self.at)}"
        if self.known_at:
            heading += f", as known on {_time(self.known_at)}"
        sections = [
            SummarySection(heading, [(field, _value_line(self, field)) for field in self.fields]),
            _section("Notes", _notes(self)),
            _section("Fetch", _fetch_lines(self)),
            _section("Code", _code_lines(self)),
            SummarySection("Response headers", self.headers or []),
        ]
        return [section for section in sections if section.lines]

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
        if self.diff is not None:
            data |= self._pick("diff", "compared_with")
        return data | stamps | self._pick("status", "headers", "capture_problem")

    def _pick(self, *attributes: str) -> dict[str, Any]:
        return {attribute: getattr(self, attribute) for attribute in attributes}


def _make_bundle(trace: Trace, response: Response, records: bytes) -> bytes:
    """A ZIP file of the summary, the page and its records. Nothing from the page reaches the names inside."""
    content_type = (response.content_type or "").lower()
    suffix = next((suffix for word, suffix in _SUFFIXES.items() if word in content_type), "bin")
    files = {f"page.{suffix}": response.body, "capture.warc.gz": records}
    digests = [(name, f"sha256:{hashlib.sha256(content).hexdigest()}") for name, content in files.items()]
    sections = [*_without_folders(trace).summary(), SummarySection("Files in this bundle", digests)]
    summary = "\n\n".join(f"{section.heading}\n{section.aligned()}" for section in sections)
    output = io.BytesIO()
    with zipfile.ZipFile(output, "w", zipfile.ZIP_DEFLATED) as bundle:
        bundle.writestr("summary.txt", f"{printable(summary)}\n")
        for name, content in files.items():
            bundle.writestr(name, content)
    return output.getvalue()


def _without_folders(trace: Trace) -> Trace:
    """The trace with file names in place of paths, since a bundle is sent on and a path may be private."""
    paths = {stamp: getattr(trace, stamp) for stamp in ("capture_file", "body_file", "run_file", "batch_file")}
    return replace(trace, **{stamp: PurePath(path).name for stamp, path in paths.items() if path})


def _value_line(trace: Trace, field: str) -> str:
    traced = trace.fields[field]
    value = traced.value
    if value is not None and trace.schema.fields[field].type == "json":
        value = write_json(value)
    shown = show_value(trace.schema, field, value, traced.currency)
    details = []
    if traced.raw:
        details.append(f'from "{traced.raw}"')
    if traced.branch:
        details.append(f"rule {traced.branch}")
    if traced.observation and traced.observation.card_for:
        details.append(f"on its card at {traced.observation.url}")
    return f"{shown}   ({', '.join(details)})" if details else shown


def _notes(trace: Trace) -> _Lines:
    notes: _Lines = []
    not_read = []
    for field, traced in trace.fields.items():
        if traced.stale and traced.observation:
            read_at = _time(traced.observation.fetched_at) or "an earlier run"
            notes.append((field, f"This value is from {read_at}. On {_time(trace.last_seen)} {traced.stale}."))
        elif traced.stale == NOT_READ:
            not_read.append(field)
        elif traced.stale:
            notes.append((field, f"No value yet: {traced.stale}."))
    notes.append(("not read", ", ".join(not_read)))
    if not trace.listed:
        notes.append(("delisted", "The item was no longer listed; this is how it was last seen."))
    if trace.duplicates:
        notes.append(("duplicates", f"This row won over {counted(trace.duplicates, 'other')} in the same run."))
    if not trace.has_row:
        kept = "the store's own record, without the raw text or the rule; an untracked field has only its newest value"
        notes.append(("row", f"The batch is gone, so this is {kept}."))
    return [*notes, ("capture", trace.capture_problem)]


def _fetch_lines(trace: Trace) -> _Lines:
    lines: _Lines = [("url", trace.url), ("has the card for", trace.card_for)]
    lines += [("redirected from", url) for url in trace.redirects]
    if trace.from_git:
        lines.append(("from git", "{path} in {repository}, commit {commit}".format_map(trace.from_git)))
    lines.append(("committed" if trace.from_git else "fetched", _time(trace.fetched_at)))
    if trace.body_size is not None:
        checked = f"{byte_size(trace.body_size)}, checked against the row"
        lines.append(("content", checked) if trace.from_git else ("response", f"{trace.status}, {checked}"))
    lines.append(("capture", trace.capture_id))
    if trace.capture_file:
        lines.append(("file", f"{trace.capture_file} at {trace.capture_offset}"))
    if trace.body_file:
        lines.append(("original", f"{trace.body_file} at {trace.body_offset}"))
    return [*lines, ("digest", trace.payload_digest)]


def _code_lines(trace: Trace) -> _Lines:
    return [
        ("extractor", trace.extractor_version),
        ("git commit", trace.git_commit),
        ("parsed", _time(trace.parsed_at)),
        ("batch", trace.batch_file if trace.has_row else None),
    ]


def _section(heading: str, lines: _Lines) -> SummarySection:
    """Lines with no text are left out."""
    return SummarySection(heading, [(label, text) for label, text in lines if text])


def _time(moment: datetime | None) -> str | None:
    return f"{moment:%Y-%m-%d %H:%M:%S} UTC" if moment else None


class _NoCaptureError(Error):
    """The row never had a capture, or it was removed on purpose. Unlike damage, this needs no warning."""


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
        with connection.reading(workspace, wait) as db:
            item = load_item(db, workspace, source, source_id)
            ingested = ingested_batches(db, workspace, source)
        for field in fields:
            if field not in item.schema.fields:
                hint = "`history` shows delistings." if field == "listed" else suggest(field, item.schema.fields)
                raise UsageError(f"There is no field {field!r} in {item.schema.table}. {hint}")
        if with_diff and not at:
            # The last change of a field. A delisting does not count, since it has no page to show.
            events = (event for field in fields or item.schema.fields for event in item.events_of(field, known_at))
            at = max((event.changed_at for event in events), default=None)
        follow = partial(_follow_values, workspace, item, ingested, known_at=known_at)
        traced = follow(fields, at)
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
            traced = replace(traced, bundle=_make_bundle(traced, response, _read_records(workspace, traced)))
        if with_diff:
            assert traced.last_seen
            try:
                before = follow((), traced.last_seen - timedelta.resolution)
            except UsageError:
                first_seen = show_time(traced.last_seen)
                raise UsageError(
                    f"{item.source_id!r} was first seen on {first_seen}, so it has no earlier page."
                ) from None
            old, new = _visible_text(_read_response(workspace, before)), _visible_text(response)
            diff = list(differing_passages(old, new, context=_WORDS_AROUND))
            traced = replace(traced, compared_with=before.fetched_at, diff=diff)
    return traced


def _visible_text(response: Response) -> str:
    page = Page("", response.status, response.headers, response.body)
    start = page.text.lstrip()[:9].lower()
    is_html = "html" in (response.content_type or "").lower() or start in ("<!doctype", "<html>")
    return visible_text(page.html.body) if is_html and page.html.body else " ".join(page.text.split())


def _follow_values(
    workspace: Layout,
    item: Item,
    ingested: list[IngestedBatch],
    fields: Sequence[str],
    at: datetime | None,
    known_at: datetime | None,
) -> Trace:
    """The part of the trace that comes from the store and the batches."""
    with in_memory(workspace) as db:
        tracer = Tracer(db, workspace, item, ingested, at, known_at)
        values = {field: tracer.follow(field) for field in fields or item.schema.fields}
    only_field = fields[0] if len(fields) == 1 else None
    only_value = values[only_field] if only_field else TracedValue()
    newest = tracer.newest()
    return Trace(
        source=item.source,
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
    """The response, without the cookies and credentials that other tools keep in their archives."""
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
