"""`trace --bundle`: the evidence for a value, as a ZIP file to send to a client."""

import hashlib
import zipfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path, PurePath

import msgspec

from scrapeledger.archive.model import Response
from scrapeledger.archive.record import header
from scrapeledger.audit.evidence import read_records
from scrapeledger.audit.trace import Observation, Trace
from scrapeledger.audit.trace_report import Section, as_sections
from scrapeledger.workspace.layout import Workspace

_SUFFIXES = {"html": "html", "json": "json", "xml": "xml", "text": "txt"}
"""By a word in the content type. A CSV feed is `.txt`, so that no spreadsheet runs its cells."""


def write_bundle(
    workspace: Workspace, trace: Trace, response: Response, path: Path, printable: Callable[[str], str]
) -> None:
    """The names inside are ours alone: nothing from the page reaches them."""
    kind = (header(response.headers, "content-type") or "").lower()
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
