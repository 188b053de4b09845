"""Getting one capture back, by seeking to it."""

import gzip
import io
import re
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import replace
from typing import BinaryIO, Self

from scrapeledger.archive import format
from scrapeledger.archive.bodies import decode_body
from scrapeledger.archive.model import (
    BrokenError,
    Capture,
    Damage,
    DamagedCaptureError,
    Headers,
    Pointer,
    Response,
    TooLargeError,
    UnreadableCaptureError,
    header,
)
from scrapeledger.archive.storage import open_warc
from scrapeledger.archive.warc.records import END, Record
from scrapeledger.archive.warc.walk import NUMBERED, Fault, Sink, Walk
from scrapeledger.showing import byte_size
from scrapeledger.workspace.layout import Layout

IDENTICAL = "http://netpreserve.org/warc/1.1/revisit/identical-payload-digest"
NOT_MODIFIED = "http://netpreserve.org/warc/1.1/revisit/server-not-modified"

_FRAMING = {"content-encoding", "content-length", "transfer-encoding"}


def revisited(record: Record, original: Record) -> tuple[int | None, Headers]:
    """The status and headers that go with the payload of `original`, as of the time of `record`."""
    if record is original or record.status is None:
        return original.status, original.headers
    if record.status != 304:
        framing = [pair for pair in original.headers if pair[0].lower() in _FRAMING]
        return record.status, [pair for pair in record.headers if pair[0].lower() not in _FRAMING] + framing
    # Some servers give a 304 their default content type.
    newer = [pair for pair in record.headers if pair[0].lower() not in {*_FRAMING, "content-type"}]
    replaced = {name.lower() for name, _ in newer}
    return original.status, [pair for pair in original.headers if pair[0].lower() not in replaced] + newer


_OPEN_FILES = 40
"""A month of daily runs, which is what one run's revisits can refer to."""
_CURSORS = 4
_REQUEST_REACH = 1 << 16


class CaptureReader:
    """Keeps files and dictionaries open between reads. For one thread."""

    def __init__(self, workspace: Layout, *, max_body_bytes: int) -> None:
        self._workspace = workspace
        self._limit = max_body_bytes
        self._files: dict[str, _OpenFile] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        while self._files:
            self._files.popitem()[1].close()

    def read(self, capture: Capture) -> Response:
        where = f"The capture of {capture.url} in {capture.at.file}"
        if capture.failure or capture.status is None:
            raise UnreadableCaptureError(f"{where} has no whole response: {capture.failure or 'none came'}.")
        try:
            return self._read(capture, capture.status)
        except BrokenError as error:
            raise UnreadableCaptureError(f"{where} at byte {capture.at.offset:,} is unusable: {error}.") from error
        except TooLargeError:
            raise UnreadableCaptureError(
                f"{where} is over the limit of {byte_size(self._limit)}. To read it, raise body_mb under [limits]."
            ) from None

    def locate(self, at: Pointer, body_at: Pointer | None = None) -> Capture:
        """In another tool's archive, a record alone does not tell which redirects led to it."""
        record = self.record(at)
        if entry := format.entry_of(record):
            capture = entry.capture(at.file)
            return capture._replace(body_at=body_at or capture.body_at)
        original = self.record(body_at) if body_at else record
        status, headers = revisited(record, original)
        kind, url = header(headers, "content-type"), record.url
        return Capture(record.id, at, url, url, record.date, status, kind, original.payload_digest, body_at)

    def records(self, capture: Capture) -> bytes:
        """A `.warc.gz` of the capture, its request and what it refers to, each as it was written."""
        pointers = [capture.body_at] if capture.body_at else []
        pointers += [capture.at, *self._companions(capture.at)]
        output = io.BytesIO()
        for pointer in pointers:
            self.copy(pointer, self.record(pointer), output)
        return output.getvalue()

    def masked_records(self, capture: Capture) -> bytes:
        """A `.warc.gz` of another tool's capture that is fit to send on: no request, and no credential's value."""
        output = io.BytesIO()
        for pointer in filter(None, (capture.body_at, capture.at)):
            self.copy(pointer, _masked(self.record(pointer)), output)
        return output.getvalue()

    def holds_body(self, at: Pointer, payload_digest: str | None) -> bool:
        """Whether a sound record with this digest starts at `at`."""
        try:
            return self.record(at).payload_digest == payload_digest
        except UnreadableCaptureError:
            return False

    def record(self, at: Pointer, sink: Sink | None = None) -> Record:
        """The checked record at a pointer. Its payload goes to `sink`, and is good only if this returns."""
        found = self._file(at.file).step_at(at.offset, sink)
        if isinstance(found, Record) and found.offset == at.offset:
            return found
        problem = found.problem if isinstance(found, Fault) else "no record starts here"
        raise DamagedCaptureError(f"{Damage(at.file, at.offset, problem)}. Restore the file from a backup.")

    def copy(self, at: Pointer, record: Record, output: BinaryIO) -> None:
        """Write `record`'s heads and the payload at `at` as one gzip member."""
        with gzip.GzipFile("", "wb", 6, output, mtime=0) as member:
            member.write(record.head + record.http_head)
            self.record(at, member.write)
            member.write(END)

    def _read(self, capture: Capture, status: int) -> Response:
        payload = _Payload(self._limit)
        record = self.record(capture.at, None if capture.body_at else payload.add)
        original = self.record(capture.body_at, payload.add) if capture.body_at else record
        if original.type == "revisit":
            raise BrokenError("it repeats an earlier response that was not found")
        if record.id != capture.capture_id or capture.payload_digest not in (None, original.payload_digest):
            raise BrokenError("the file has changed since it was parsed")
        if "warc-truncated" in original.fields:
            raise BrokenError("the response is cut short")
        headers = revisited(record, original)[1]
        if record.type == "conversion":
            sent = [pair for at in self._companions(capture.at)[:1] for pair in self.record(at).headers]
            headers = [pair for pair in sent if pair[0].lower() not in ("content-type", "content-length")] + headers
        return Response(status, headers, decode_body(b"".join(payload.parts), original.headers, self._limit))

    def _companions(self, at: Pointer) -> list[Pointer]:
        """The neighbouring records of the same exchange: its request, and a rendered document's response."""
        record, file = self.record(at), self._file(at.file)
        wanted = ["response", "request"] if record.type == "conversion" else ["request"]
        found = []
        for kind, other in zip(wanted, file.after(at.offset), strict=False):
            if other.type == kind and _belong_together(record, other):
                found.append(other)
        if not found:
            found = [other for other in file.before(at.offset) if other.type == "request"][-1:]
        return [Pointer(at.file, other.offset) for other in found if _belong_together(record, other)]

    def _file(self, name: str) -> "_OpenFile":
        file = self._files.pop(name, None) or _OpenFile(self._workspace, name)
        self._files[name] = file
        if len(self._files) > _OPEN_FILES:
            self._files.pop(next(iter(self._files))).close()
        return file


class _OpenFile:
    def __init__(self, workspace: Layout, name: str) -> None:
        with ExitStack() as stack:
            self._name, self._file = name, stack.enter_context(open_warc(workspace, name))
            self._walk = Walk(self._file, name)
            self.close = stack.pop_all().close
        self._cursors: list[Walk] = []

    def step_at(self, offset: int, sink: Sink | None) -> Record | Fault | None:
        walk = self._walk_at(offset)
        try:
            return walk.step(sink, trust_checksum=True)
        except BaseException:
            with suppress(ValueError):
                self._cursors.remove(walk)  # It stopped in the middle of a record.
            raise

    def after(self, offset: int) -> Iterator[Record]:
        walk = self._walk_at(offset)
        walk.step(trust_checksum=True)
        while isinstance(found := walk.step(), Record) and (offset >= NUMBERED or found.offset < NUMBERED):
            yield found

    def before(self, offset: int) -> Iterator[Record]:
        walk = self._walk_at(max(NUMBERED, offset - 1) if offset >= NUMBERED else max(0, offset - _REQUEST_REACH))
        while (found := walk.step()) and found.offset < offset:
            if isinstance(found, Record):
                yield found

    def _walk_at(self, offset: int) -> Walk:
        if offset < NUMBERED:
            self._walk.seek(offset)
            return self._walk
        # There is no seeking inside a frame, so go on from the nearest place that an earlier read reached.
        number = offset - NUMBERED
        walk = max((walk for walk in self._cursors if walk.steps <= number), key=lambda w: w.steps, default=None)
        if walk is None:
            walk = Walk(self._file, self._name)
            self._cursors = [*self._cursors[1 - _CURSORS :], walk]
        while walk.steps < number and walk.step():
            pass
        return walk


class _Payload:
    def __init__(self, limit: int) -> None:
        self.parts: list[bytes] = []
        self._room = limit + limit // 8  # Chunk framing is not part of the body.

    def add(self, chunk: bytes) -> None:
        self._room -= len(chunk)
        if self._room < 0:
            raise TooLargeError
        self.parts.append(chunk)


def _belong_together(record: Record, other: Record) -> bool:
    ties = {record.uri("warc-concurrent-to"), record.uri("warc-refers-to"), record.id} - {""}
    if "warc-concurrent-to" in other.fields or "warc-concurrent-to" in record.fields:
        return other.id in ties or other.uri("warc-concurrent-to") in ties
    return other.url == record.url


_CREDENTIAL = r"[\w-]*(?:cookie|authorization|token|secret|session|api-?key|[cx]srf)[\w-]*"
_CREDENTIAL_LINE = re.compile(rf"^({_CREDENTIAL}[ \t]*:[ \t]*)(.*(?:\n[ \t].*)*)".encode(), re.I | re.M)
_BLOCK_DIGEST = re.compile(rb"^warc-block-digest:.*\n", re.I | re.M)


def without_credentials(response: Response) -> Response:
    """The response with the values of its cookies and credentials hidden. Other tools keep them in their archives."""
    headers = [(name, "(hidden)" if re.fullmatch(_CREDENTIAL, name, re.I) else text) for name, text in response.headers]
    return response._replace(headers=headers)


def _masked(record: Record) -> Record:
    """Masked at the same length, so that only the block's digest is outdated, and the payload's still holds."""
    masked = _CREDENTIAL_LINE.sub(lambda line: line[1] + re.sub(rb"\S", b"*", line[2]), record.http_head)
    if masked == record.http_head:
        return record
    return replace(record, head=_BLOCK_DIGEST.sub(b"", record.head), http_head=masked)
