"""Reading a capture from its pointer, either as a response or as WARC records to share."""

import io
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Self

from scrapeledger.archive import native
from scrapeledger.archive.bodies import check_ending, decode_body
from scrapeledger.archive.model import (
    BrokenError,
    Capture,
    Headers,
    Pointer,
    Response,
    TooLargeError,
    UnreadableCaptureError,
    header,
)
from scrapeledger.archive.records import Record, Sink, write_gzipped
from scrapeledger.archive.revisits import load
from scrapeledger.archive.seek import Payload, RecordReader
from scrapeledger.showing import byte_size
from scrapeledger.workspace.layout import Layout

_CREDENTIAL = r"[\w-]*(?:cookie|authorization|token|secret|session|api-?key|[cx]srf)[\w-]*"
_CREDENTIAL_LINE = re.compile(rf"^({_CREDENTIAL}[ \t]*:[ \t]*)(.*(?:\n[ \t].*)*)".encode(), re.I | re.M)
_BLOCK_DIGEST = re.compile(rb"^warc-block-digest:.*\n", re.I | re.M)


class CaptureReader:
    """Reads captures, and keeps their files open between reads. For one thread."""

    def __init__(self, workspace: Layout, *, max_body_bytes: int) -> None:
        self._limit = max_body_bytes
        self._records = RecordReader(workspace)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._records.close()

    def read(self, capture: Capture) -> Response:
        """A capture's response, whole and decoded. Raises UnreadableCaptureError."""
        where = f"The capture of {capture.url} in {capture.at.file}"
        if capture.failure or capture.status is None:
            raise UnreadableCaptureError(f"{where} is unusable: {capture.failure or 'there was no response'}.")
        try:
            return self._read(capture, capture.status)
        except BrokenError as error:
            raise UnreadableCaptureError(f"{where} at byte {capture.at.offset:,} is unusable: {error}.") from error
        except TooLargeError:
            raise UnreadableCaptureError(
                f"{where} is over the limit of {byte_size(self._limit)}. To read it, raise body_mb under [limits]."
            ) from None

    def locate(self, at: Pointer, body_at: Pointer | None = None) -> Capture:
        """The capture at a pointer. In another tool's archive, the redirects that led to it are not known."""
        record = self._records.read(at)
        if entry := native.entry_of(record):
            capture = entry.capture(at.file)
            return capture._replace(body_at=body_at or capture.body_at)
        full = load(self._records, at, body_at) if body_at else record
        return Capture(
            capture_id=record.id,
            at=at,
            requested_url=record.url,
            url=record.url,
            fetched_at=record.date,
            status=full.status,
            content_type=header(full.headers, "content-type"),
            payload_digest=full.payload_digest,
            body_at=body_at,
        )

    def has_body(self, at: Pointer, body_at: Pointer, payload_digest: str | None, *, is_native: bool = True) -> bool:
        """Whether the original at `body_at` gives the revisit `at` a body with this digest."""
        with suppress(UnreadableCaptureError):
            if not is_native and self._records.read(body_at).payload_digest == payload_digest:
                return True  # Avoids a second pass through a file that may not be seekable.
            if self._records.read(at).full_type == "conversion":  # The response behind it may be a delta too.
                for companion in self._records.companions(at):
                    self._read_for_sharing(companion, body_at)
            return load(self._records, at, body_at).payload_digest == payload_digest
        return False

    def records(self, capture: Capture) -> bytes:
        """A `.warc.gz` of the capture, its request and any original, as written. A delta is expanded."""
        return self._gzipped(capture, self._records.companions(capture.at), lambda record: record)

    def masked_records(self, capture: Capture) -> bytes:
        """A `.warc.gz` of another tool's capture that is safe to share: no request, and credentials masked."""
        return self._gzipped(capture, [], _masked)

    def _gzipped(self, capture: Capture, companions: list[Pointer], shown: Callable[[Record], Record]) -> bytes:
        def read(at: Pointer, sink: Sink) -> Record:
            return shown(self._read_for_sharing(at, capture.body_at, sink))

        places = [capture.at, *companions]
        # A delta's original is another day's page, so it is not shared.
        if capture.body_at and not self._records.read(capture.at).is_delta:
            places.insert(0, capture.body_at)
        output = io.BytesIO()
        for at in places:
            write_gzipped(output, partial(read, at))
        return output.getvalue()

    def _read_for_sharing(self, at: Pointer, body_at: Pointer | None, sink: Sink | None = None) -> Record:
        """A record of a capture's exchange as it was written, or in full if it is a delta."""
        return load(self._records, at, (body_at or at) if self._records.read(at).is_delta else None, sink)

    def _read(self, capture: Capture, status: int) -> Response:
        payload = Payload(self._limit + self._limit // 8)  # With room for chunk framing.
        full = load(self._records, capture.at, capture.body_at, payload.add)
        headers = full.headers
        if full.type == "revisit":
            raise BrokenError("it repeats an earlier response that was not found")
        if full.id != capture.capture_id or capture.payload_digest not in (None, full.payload_digest):
            raise BrokenError("the file has changed since it was parsed")
        if "warc-truncated" in full.fields:
            raise BrokenError("the response is cut short")
        if full.type == "conversion":
            headers = self._headers_before_rendering(capture.at) + headers
        body = decode_body(b"".join(payload.parts), full.headers, self._limit)
        # Our own crawl has checked this, with the headers as they came.
        if capture.role is None and status == 200:
            check_ending(body, full.headers)
        return Response(status, headers, body)

    def _headers_before_rendering(self, document: Pointer) -> Headers:
        """The headers of a rendered page's raw response, except those that describe its body."""
        companions = self._records.companions(document)
        sent = self._records.read(companions[0]).headers if companions else []
        return [(name, value) for name, value in sent if name.lower() not in ("content-type", "content-length")]


def without_credentials(response: Response) -> Response:
    """The response with the values of its cookies and credentials hidden. Other tools keep them in their archives."""
    headers = []
    for name, value in response.headers:
        is_credential = re.fullmatch(_CREDENTIAL, name, re.I)
        headers.append((name, "(hidden)" if is_credential else value))
    return response._replace(headers=headers)


def _masked(record: Record) -> Record:
    """Mask credentials without changing the length. The block digest is dropped; the payload digest stays valid."""
    masked = _CREDENTIAL_LINE.sub(lambda line: line[1] + re.sub(rb"\S", b"*", line[2]), record.http_head)
    if masked == record.http_head:
        return record
    return replace(record, head=_BLOCK_DIGEST.sub(b"", record.head), http_head=masked)
