"""A trace in words, and as data."""

import hashlib
import io
import json
import zipfile
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from decimal import Decimal
from pathlib import PurePath
from typing import Any, NamedTuple

import msgspec

from scrapeledger.archive.model import Response
from scrapeledger.audit.trace import (
    NOT_READ,
    Lineage,
    NoCaptureError,
    Observation,
    Reading,
    find_lineage,
    read_records,
    read_response,
)
from scrapeledger.errors import Error
from scrapeledger.results import Finding
from scrapeledger.showing import byte_size, counted, printable, show_value
from scrapeledger.workspace import locks
from scrapeledger.workspace.layout import Layout
from scrapeledger.workspace.reporting import Reporter


class Section(NamedTuple):
    heading: str
    lines: list[tuple[str, str]]

    def aligned(self) -> list[str]:
        width = max((len(label) for label, _ in self.lines), default=0)
        return [f"  {label:<{width}}  {' '.join(text.splitlines())}" for label, text in self.lines]


class Trace(Observation, frozen=True, kw_only=True):
    """Where an item's values came from. With one field, `value`, `currency`, `raw`, `branch` and `stale` are its."""

    source: str
    source_id: str
    listed: bool
    field: str | None
    fields: dict[str, Reading]
    value: Any = None
    currency: str | None = None
    raw: str | None = None
    branch: str | None = None
    stale: str | None = None
    status: int | None
    headers: list[tuple[str, str]] | None
    capture_problem: str | None
    """Why the response cannot be shown."""
    sections: list[Section]
    """The same in words."""
    body: bytes | None = None
    bundle: bytes | None = None
    """A ZIP file of the capture, the page and a summary."""

    def as_json(self) -> dict[str, Any]:
        """What `trace --json` prints."""
        data: dict[str, Any] = {"source": self.source, "source_id": self.source_id, "listed": self.listed}
        fields = {name: msgspec.structs.asdict(reading) for name, reading in self.fields.items()}
        stamps = {name: getattr(self, name) for name in Observation.__struct_fields__}
        for reading in fields.values():
            if self.field or reading["observation"] == Observation(**stamps):
                del reading["observation"]
        data |= {"field": self.field, **fields[self.field]} if self.field else {"fields": fields}
        return data | stamps | {"status": self.status, "headers": self.headers, "capture_problem": self.capture_problem}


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
    response = problem = bundle = None
    with locks.using_files(workspace, wait):
        lineage = find_lineage(workspace, source, source_id, fields=fields, at=at, known_at=known_at, wait=wait)
        try:
            response = read_response(workspace, source, lineage.observation)
        except Error as error:
            if with_body or with_bundle:
                raise
            problem = str(error)
            if not isinstance(error, NoCaptureError):
                reporter.warn(Finding("unreadable capture", problem, source=source))
        if with_bundle and response:
            bundle = make_bundle(workspace, lineage, response)
    readings = {name: _decoded(lineage, name, reading) for name, reading in lineage.readings.items()}
    only = readings.get(lineage.field or "", Reading())
    return Trace(
        source=source,
        source_id=source_id,
        listed=lineage.listed,
        field=lineage.field,
        fields=readings,
        value=only.value,
        currency=only.currency,
        raw=only.raw,
        branch=only.branch,
        stale=only.stale,
        status=response.status if response else None,
        headers=response.headers if response else None,
        capture_problem=problem,
        sections=as_sections(lineage, response, problem),
        body=response.body if response and with_body else None,
        bundle=bundle,
        **msgspec.structs.asdict(lineage.observation),
    )


def as_sections(trace: Lineage, response: Response | None, problem: str | None) -> list[Section]:
    item, seen = trace.item, trace.observation
    times = {"at": trace.at, "as known on": trace.known_at}
    heading = ", ".join([f"{item.source} {item.source_id}", *(f"{word} {_time(t)}" for word, t in times.items() if t)])
    values = [(field, _value_line(trace, field, reading)) for field, reading in trace.readings.items()]
    code = [("extractor", seen.extractor_version), ("git commit", seen.git_commit), ("parsed", _time(seen.parsed_at))]
    sections = [
        Section(heading, values),
        _section("Notes", _notes(trace, problem)),
        _section("Fetch", _fetch_lines(seen, response)),
        _section("Code", [*code, ("batch", seen.batch_file if seen.has_row else None)]),
        Section("Response headers", response.headers if response else []),
    ]
    return [section for section in sections if section.lines]


def _decoded(lineage: Lineage, field: str, reading: Reading) -> Reading:
    """A JSON field is stored as text."""
    if reading.value is None or lineage.item.schema.fields[field].type != "json":
        return reading
    return msgspec.structs.replace(reading, value=json.loads(reading.value, parse_float=Decimal))


def _value_line(trace: Lineage, field: str, reading: Reading) -> str:
    parts = [f'from "{reading.raw}"' if reading.raw else "", f"branch {reading.branch}" if reading.branch else ""]
    details = ", ".join(filter(None, parts))
    value = show_value(trace.item.schema, field, reading.value, reading.currency)
    return f"{value}   ({details})" if details else value


def _notes(trace: Lineage, problem: str | None) -> list[tuple[str, str | None]]:
    seen, newest = trace.observation, _time(trace.newest.fetched_at)
    outside = [field for field, read in trace.readings.items() if read.stale == NOT_READ and not read.observation]
    notes: list[tuple[str, str | None]] = []
    for field, reading in trace.readings.items():
        if reading.stale and reading.observation:
            read = _time(reading.observation.fetched_at) or "an earlier run"
            notes.append((field, f"Stale: this is the reading of {read}. On {newest} {reading.stale}."))
        elif reading.stale and field not in outside:
            notes.append((field, f"No reading yet: {reading.stale}."))
    notes.append(("not read", ", ".join(outside)))
    if not trace.listed:
        notes.append(("delisted", "The item was no longer listed; this is how it was last seen."))
    if seen.duplicates:
        notes.append(("duplicates", f"This row won over {counted(seen.duplicates, 'other')} in the same run."))
    if not seen.has_row:
        kept = "the store's own record, without raw text or branch; an untracked field has only its newest value"
        notes.append(("row", f"The batch is gone, so this is {kept}."))
    return [*notes, ("capture", problem)]


def _fetch_lines(seen: Observation, response: Response | None) -> list[tuple[str, str | None]]:
    return [
        ("url", seen.url),
        *(("redirected from", url) for url in seen.redirects),
        ("fetched", _time(seen.fetched_at)),
        ("response", response and f"{response.status}, {byte_size(len(response.body))}, checked against the row"),
        ("capture", seen.capture_id),
        ("file", seen.capture_file and f"{seen.capture_file} at {seen.capture_offset}"),
        ("same body as", seen.body_file and f"{seen.body_file} at {seen.body_offset}"),
        ("digest", seen.payload_digest),
    ]


def _section(heading: str, lines: list[tuple[str, str | None]]) -> Section:
    return Section(heading, [(label, text) for label, text in lines if text])


def _time(moment: datetime | None) -> str | None:
    return f"{moment:%Y-%m-%d %H:%M:%S} UTC" if moment else None


_SUFFIXES = {"html": "html", "json": "json", "xml": "xml", "text": "txt"}
"""By a word in the content type. A CSV feed is `.txt`, so that no spreadsheet runs its cells."""


def make_bundle(workspace: Layout, trace: Lineage, response: Response) -> bytes:
    """The names inside are ours alone: nothing from the page reaches them."""
    kind = (response.content_type or "").lower()
    suffix = next((suffix for word, suffix in _SUFFIXES.items() if word in kind), "bin")
    files = {f"page.{suffix}": response.body, "capture.warc.gz": read_records(workspace, trace.observation)}
    digests = [(name, f"sha256:{hashlib.sha256(content).hexdigest()}") for name, content in files.items()]
    sections = [*as_sections(_without_folders(trace), response, None), Section("Files in this bundle", digests)]
    summary = "\n\n".join("\n".join([section.heading, *section.aligned()]) for section in sections)
    output = io.BytesIO()
    with zipfile.ZipFile(output, "w", zipfile.ZIP_DEFLATED) as bundle:
        for name, content in ({"summary.txt": f"{printable(summary)}\n".encode()} | files).items():
            bundle.writestr(name, content)
    return output.getvalue()


def _without_folders(trace: Lineage) -> Lineage:
    """An archive outside the workspace is known by its whole path, which is no business of the client's."""
    readings = {
        field: msgspec.structs.replace(reading, observation=reading.observation and _bare(reading.observation))
        for field, reading in trace.readings.items()
    }
    return replace(trace, newest=_bare(trace.newest), readings=readings)


def _bare(seen: Observation) -> Observation:
    paths = {key: getattr(seen, key) for key in ("capture_file", "body_file", "run_file", "batch_file")}
    return msgspec.structs.replace(seen, **{key: path and PurePath(path).name for key, path in paths.items()})
