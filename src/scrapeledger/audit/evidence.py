"""A trace in words, and as data."""

import hashlib
import zipfile
from collections.abc import Callable
from dataclasses import replace
from datetime import datetime
from pathlib import Path, PurePath
from typing import Any, NamedTuple

import msgspec

from scrapeledger.archive.model import Response
from scrapeledger.audit.trace import NOT_READ, Observation, Reading, Trace, read_records
from scrapeledger.showing import byte_size, counted, show_value
from scrapeledger.workspace.layout import Layout


class Section(NamedTuple):
    heading: str
    lines: list[tuple[str, str]]

    def aligned(self) -> list[str]:
        width = max((len(label) for label, _ in self.lines), default=0)
        return [f"  {label:<{width}}  {' '.join(text.splitlines())}" for label, text in self.lines]


def as_data(trace: Trace, response: Response | None, problem: str | None) -> dict[str, Any]:
    data: dict[str, Any] = {"source": trace.item.source, "source_id": trace.item.source_id, "listed": trace.listed}
    fields = {field: _reading_as_data(trace, field, reading) for field, reading in trace.readings.items()}
    data |= {"field": trace.field} | fields[trace.field] if trace.field else {"fields": fields}
    return (
        data
        | msgspec.structs.asdict(trace.observation)
        | {"status": response and response.status, "headers": response and response.headers}
        | {"capture_problem": problem}
    )


def as_sections(trace: Trace, response: Response | None, problem: str | None) -> list[Section]:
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


def _reading_as_data(trace: Trace, field: str, reading: Reading) -> dict[str, Any]:
    data = msgspec.structs.asdict(reading)
    if reading.value is not None and trace.item.schema.fields[field].type == "json":
        data["value"] = msgspec.Raw(reading.value)
    if trace.field or reading.observation == trace.observation:
        del data["observation"]
    return data


def _value_line(trace: Trace, field: str, reading: Reading) -> str:
    parts = [f'from "{reading.raw}"' if reading.raw else "", f"branch {reading.branch}" if reading.branch else ""]
    details = ", ".join(filter(None, parts))
    value = show_value(trace.item.schema, field, reading.value, reading.currency)
    return f"{value}   ({details})" if details else value


def _notes(trace: Trace, problem: str | None) -> list[tuple[str, str | None]]:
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


def write_bundle(
    workspace: Layout, trace: Trace, response: Response, path: Path, printable: Callable[[str], str]
) -> None:
    """The names inside are ours alone: nothing from the page reaches them."""
    kind = (response.content_type or "").lower()
    suffix = next((suffix for word, suffix in _SUFFIXES.items() if word in kind), "bin")
    files = {f"page.{suffix}": response.body, "capture.warc.gz": read_records(workspace, trace.observation)}
    digests = [(name, f"sha256:{hashlib.sha256(content).hexdigest()}") for name, content in files.items()]
    sections = [*as_sections(_without_folders(trace), response, None), Section("Files in this bundle", digests)]
    summary = "\n\n".join("\n".join([section.heading, *section.aligned()]) for section in sections)
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as bundle:
        for name, content in ({"summary.txt": f"{printable(summary)}\n".encode()} | files).items():
            bundle.writestr(name, content)


def _without_folders(trace: Trace) -> Trace:
    """An archive outside the workspace is known by its whole path, which is no business of the client's."""
    readings = {
        field: msgspec.structs.replace(reading, observation=reading.observation and _bare(reading.observation))
        for field, reading in trace.readings.items()
    }
    return replace(trace, newest=_bare(trace.newest), readings=readings)


def _bare(seen: Observation) -> Observation:
    paths = {key: getattr(seen, key) for key in ("capture_file", "body_file", "run_file", "batch_file")}
    return msgspec.structs.replace(seen, **{key: path and PurePath(path).name for key, path in paths.items()})
