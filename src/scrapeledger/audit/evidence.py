"""The response behind an observation, read from its capture and checked against its row."""

import io
import re
from contextlib import suppress
from dataclasses import replace

from scrapeledger.archive.cold import is_cold
from scrapeledger.archive.model import Capture, Pointer, Response, UnreadableCaptureError
from scrapeledger.archive.reader import CaptureReader
from scrapeledger.archive.record import Record
from scrapeledger.archive.storage import split_name
from scrapeledger.audit.trace import Observation
from scrapeledger.workspace.errors import ScrapeError, UsageError
from scrapeledger.workspace.layout import Workspace
from scrapeledger.workspace.settings import Limits
from scrapeledger.workspace.source import load_source

_CREDENTIAL = r"[\w-]*(?:cookie|authorization|token|secret|session|api-?key|[cx]srf)[\w-]*"
_CREDENTIAL_LINE = re.compile(rf"^({_CREDENTIAL}[ \t]*:[ \t]*)(.*(?:\n[ \t].*)*)".encode(), re.I | re.M)
_BLOCK_DIGEST = re.compile(rb"^warc-block-digest:.*\n", re.I | re.M)


class NoCaptureError(ScrapeError):
    """There never was one, or it was removed on purpose. Unlike damage, this is no fault."""


def read_response(workspace: Workspace, source: str, observation: Observation) -> Response:
    """Other tools keep cookies and credentials in their archives; their values are left out here."""
    with CaptureReader(workspace, max_body_bytes=_body_limit(workspace, source)) as reader:
        response = reader.read(_locate(workspace, reader, observation))
    headers = [(name, "(hidden)" if re.fullmatch(_CREDENTIAL, name, re.I) else text) for name, text in response.headers]
    return response._replace(headers=headers)


def read_records(workspace: Workspace, observation: Observation) -> bytes:
    """A `.warc.gz` that is fit to send on. Another tool's request may hold a login, so only ours is included."""
    with CaptureReader(workspace, max_body_bytes=0) as reader:
        capture = _locate(workspace, reader, observation)
        if observation.origin == "fetch":
            return reader.records(capture)
        output = io.BytesIO()
        for pointer in filter(None, (capture.body_at, capture.at)):
            reader.copy(pointer, _without_credentials(reader.record(pointer)), output)
        return output.getvalue()


def _locate(workspace: Workspace, reader: CaptureReader, seen: Observation) -> Capture:
    if seen.origin == "import":
        raise NoCaptureError(f"There is no capture: this row was imported from {seen.run_file}.")
    if seen.capture_file is None or seen.capture_offset is None:
        raise NoCaptureError(f"The row that pointed to the capture is gone; `prune --rows` removes {seen.batch_file}.")
    at = Pointer(seen.capture_file, seen.capture_offset)
    body_at = Pointer(seen.body_file, seen.body_offset or 0) if seen.body_file else None
    for pointer in filter(None, (at, body_at)):
        path = workspace.root / split_name(workspace, pointer.file)[0]
        if not (path.exists() or is_cold(path)):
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


def _body_limit(workspace: Workspace, source: str) -> int:
    limits = Limits()
    with suppress(UsageError):  # The history outlives its source file.
        limits = load_source(workspace, source, fetch_only=True).limits
    return limits.body_bytes


def _without_credentials(record: Record) -> Record:
    """Masked at the same length, so that only the block's digest is outdated, and the payload's still holds."""
    masked = _CREDENTIAL_LINE.sub(lambda line: line[1] + re.sub(rb"\S", b"*", line[2]), record.http_head)
    if masked == record.http_head:
        return record
    return replace(record, head=_BLOCK_DIGEST.sub(b"", record.head), http_head=masked)
