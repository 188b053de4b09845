"""What `trace` found: the record, its summary in words, and the bundle that holds that with the page."""

import hashlib
import io
import zipfile
from datetime import datetime
from pathlib import PurePath
from typing import Any, NamedTuple

from msgspec.structs import asdict, replace

from scrapeledger.archive.model import Response
from scrapeledger.audit.lineage import Observation, TracedValue
from scrapeledger.config.schema import Schema
from scrapeledger.formats.json import write_json
from scrapeledger.results import Finding
from scrapeledger.showing import byte_size, counted, printable, show_value
from scrapeledger.store.read.sightings import NOT_READ

_SUFFIXES = {"html": "html", "json": "json", "xml": "xml", "text": "txt"}
"""By a word in the content type. A CSV feed is `.txt`, so that no spreadsheet runs its cells."""

_Lines = list[tuple[str, str | None]]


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
        """The trace in words."""
        return summarise(self)

    def as_json(self) -> dict[str, Any]:
        """What `trace --json` prints. A field has its own `observation` only where that is not the trace's."""
        stamps = self._pick(*Observation.__struct_fields__)
        data = self._pick("source", "source_id", "listed")
        if self.field:
            data |= self._pick("field", *OF_ONE_FIELD)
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


OF_ONE_FIELD = ("value", "currency", "raw", "branch", "stale")


def summarise(trace: Trace) -> list[SummarySection]:
    """The values, then what to know about them, the fetch, the code and the response's headers."""
    heading = f"{trace.source} {trace.source_id}"
    if trace.at:
        heading += f", at {_time(trace.at)}"
    if trace.known_at:
        heading += f", as known on {_time(trace.known_at)}"
    sections = [
        SummarySection(heading, [(field, _value_line(trace, field)) for field in trace.fields]),
        _section("Notes", _notes(trace)),
        _section("Fetch", _fetch_lines(trace)),
        _section("Code", _code_lines(trace)),
        SummarySection("Response headers", trace.headers or []),
    ]
    return [section for section in sections if section.lines]


def make_bundle(trace: Trace, response: Response, records: bytes) -> bytes:
    """A ZIP file of the summary, the page and its records. Nothing from the page reaches the names inside."""
    content_type = (response.content_type or "").lower()
    suffix = next((suffix for word, suffix in _SUFFIXES.items() if word in content_type), "bin")
    files = {f"page.{suffix}": response.body, "capture.warc.gz": records}
    digests = [(name, f"sha256:{hashlib.sha256(content).hexdigest()}") for name, content in files.items()]
    sections = [*summarise(_without_folders(trace)), SummarySection("Files in this bundle", digests)]
    summary = "\n\n".join(f"{section.heading}\n{section.aligned()}" for section in sections)
    output = io.BytesIO()
    with zipfile.ZipFile(output, "w", zipfile.ZIP_DEFLATED) as bundle:
        bundle.writestr("summary.txt", f"{printable(summary)}\n")
        for name, content in files.items():
            bundle.writestr(name, content)
    return output.getvalue()


def _without_folders(trace: Trace) -> Trace:
    """An archive outside the workspace is known by its whole path, which is no business of the client's."""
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
        details.append(f"branch {traced.branch}")
    if traced.observation and traced.observation.card_for:
        details.append(f"on its card at {traced.observation.url}")
    return f"{shown}   ({', '.join(details)})" if details else shown


def _notes(trace: Trace) -> _Lines:
    notes: _Lines = []
    not_read = []
    for field, traced in trace.fields.items():
        if traced.stale and traced.observation:
            read_at = _time(traced.observation.fetched_at) or "an earlier run"
            notes.append(
                (field, f"Stale: this is the reading of {read_at}. On {_time(trace.last_seen)} {traced.stale}.")
            )
        elif traced.stale == NOT_READ:
            not_read.append(field)
        elif traced.stale:
            notes.append((field, f"No reading yet: {traced.stale}."))
    notes.append(("not read", ", ".join(not_read)))
    if not trace.listed:
        notes.append(("delisted", "The item was no longer listed; this is how it was last seen."))
    if trace.duplicates:
        notes.append(("duplicates", f"This row won over {counted(trace.duplicates, 'other')} in the same run."))
    if not trace.has_row:
        kept = "the store's own record, without raw text or branch; an untracked field has only its newest value"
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
