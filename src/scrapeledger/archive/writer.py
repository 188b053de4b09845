"""Writing a crawl's archive, an exchange at a time, and reading back from it while the crawl goes on."""

import io
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Literal
from urllib.parse import quote

from msgspec import structs

from scrapeledger.archive import native
from scrapeledger.archive.model import (
    NO_ROUTE,
    Capture,
    Exchange,
    PageNote,
    Pointer,
    Response,
    Role,
    UnreadableCaptureError,
)
from scrapeledger.archive.native import IndexEntry
from scrapeledger.archive.originals import MAX_AGE, KeptResponse, Originals, refer
from scrapeledger.archive.reader import CaptureReader
from scrapeledger.archive.records import HTTP_REQUEST, HTTP_RESPONSE, format_date, one_line, parse_headers
from scrapeledger.archive.recovery import abandoned, notes_in, recover
from scrapeledger.archive.revisits import updated_by_304
from scrapeledger.archive.run_file import PACKINGS, NewRecord, RunFile, WriteState, encodable, writing
from scrapeledger.archive.seek import RecordReader
from scrapeledger.archive.storage import OPEN_SUFFIX, finished_name
from scrapeledger.errors import Error
from scrapeledger.workspace.files import publish, sync
from scrapeledger.workspace.layout import Layout
from scrapeledger.workspace.times import now

PAGES_PER_INDEX = 1000

_MAX_FAILURE = 1000


class ArchiveWriter:
    """Appends one crawl's exchanges to its archive.

    For one thread, which holds `locks.fetching`, and `locks.using_captures` so that no original is pruned.
    """

    def __init__(self, workspace: Layout, path: Path, state: WriteState, today: datetime) -> None:
        self.path = path
        self._workspace = workspace
        self._today = today
        self._reader = CaptureReader(workspace, max_body_bytes=sys.maxsize // 2)
        self._file = RunFile(path, state)
        self._offsets: dict[str, int] | None = None
        """The offset of each page's capture. Built on first use, since most crawls never need it."""
        self._synced = 0
        self._failure: Error | None = None

    @classmethod
    def create(
        cls,
        workspace: Layout,
        source_name: str,
        *,
        started_at: datetime,
        compression: Literal["zstd", "gzip"],
        scope: str | None = None,
        deny: Iterable[str] = (),
    ) -> "ArchiveWriter":
        """Start a new run's `.open` file."""
        run_id = native.new_run_id(started_at.astimezone(UTC), os.urandom(2))
        packing, suffix = PACKINGS[compression]
        path = workspace.captures(source_name) / f"{run_id}{suffix}{OPEN_SUFFIX}"
        with writing(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            writer = cls(workspace, path, WriteState(packing), started_at)
            opening = writer._file.opening(source_name, run_id, started_at)
            opening.fields |= {native.SCOPE_FIELD: scope, native.DENY_FIELD: " ".join(map(quote, deny))}
            opening.start += b"robots: obey\r\n"
            writer._file.append([opening])
            sync(path.parent)
        return writer

    @classmethod
    def resume(cls, workspace: Layout, source_name: str) -> "tuple[ArchiveWriter, Iterable[PageNote]] | None":
        """Reopen the newest abandoned file. Also returns the pages that it already holds."""
        for path in reversed(abandoned(workspace, source_name)):
            state = recover(path)
            if state.end:
                with writing(path):
                    return cls(workspace, path, state, now()), notes_in(path)
        return None

    @property
    def run_id(self) -> str:
        return self.path.name.partition(".")[0]

    def validators(self, key: str, asked_with: str = "") -> dict[str, str]:
        """Headers for a conditional request, if a 304 could be answered from what is kept."""
        return self._originals.validators(key, asked_with)

    def is_confirmed(self, key: str, not_modified: Exchange) -> bool:
        """Whether a 304 refers to the response that is stored for this page."""
        last = self._originals.last_response(key)
        headers = [(name.decode("latin-1"), value.decode("latin-1")) for name, value in not_modified.headers]
        return last is not None and last.is_confirmed_by(headers)

    def earlier_response(self, key: str) -> Response:
        """The response that a 304 for this page confirms."""
        last = self._originals.last_response(key)
        if not last:
            raise UnreadableCaptureError(f"No earlier response to {key} is kept.")
        return self._reader.read(self._reader.locate(last.at))

    def capture_of(self, key: str) -> Capture | None:
        """The page's capture in this run, if it has one. `key` is as `PageNote.request_key` gives it."""
        file = self._workspace.relative(self.path)
        if self._offsets is None:
            with self._writing():
                self._file.settle_dictionary()
            self._offsets = _offsets_by_key(native.NativeRun(self._workspace, file, self.run_id, None, None).entries())
        if key not in self._offsets:
            return None
        with CaptureReader(self._workspace, max_body_bytes=0) as reader:
            return reader.locate(Pointer(file, self._offsets[key]))

    def response_of(self, capture: Capture) -> Response:
        """The response of a capture from `capture_of`. Raises UnreadableCaptureError."""
        with CaptureReader(self._workspace, max_body_bytes=sys.maxsize // 2) as reader:
            return reader.read(capture)

    def repeat(self, capture: Capture, page: PageNote) -> None:
        """Append a copy of a capture from `capture_of`, in another role. It has no request, since none was sent."""
        body = io.BytesIO()
        with closing(RecordReader(self._workspace)) as records:
            record = records.read(capture.at, body.write)
        entry = native.entry_of(record)
        assert entry is not None
        note = structs.replace(
            entry.note, role=page.role, gave_links=page.gave_links, ends_count=page.ends_count, route=page.route
        )
        fields: dict[str, str | None] = dict(parse_headers(record.head))
        fields |= self._file.fields_for(record.type) | {"Content-Length": None}
        copy = NewRecord(fields, record.http_head, body, body.tell(), note)
        self._append([*_found_records(page, copy, self._file), copy], capture.fetched_at or self._today)

    def write(self, exchange: Exchange, page: PageNote | None) -> None:
        """Append an exchange. `page` is None for a redirect or a retried response, which is not a capture."""
        self._append(_records_of(exchange, page, self._file, self._originals), exchange.started_at)

    def flush(self) -> None:
        """Make what is written survive a power cut too."""
        if self._synced != self._file.packer.end:
            with self._writing():
                self._file.packer.sync()
            self._synced = self._file.packer.end

    def finish(self, *, ended_at: datetime, stopped: str | None, memory: object = None) -> Path:
        """Close the run and give its file its final name.

        `stopped` says why the crawl did not finish. `memory` is stored as JSON, for the next crawl.
        """
        try:
            with self._writing():
                self._file.write_ending(ended_at, stopped, memory)
                publish(self.path, finished_name(self.path))
        finally:
            self.abandon()
        return finished_name(self.path)

    def abandon(self) -> None:
        """Leave the file to be resumed or sealed."""
        self._file.close()
        self._reader.close()
        if "_originals" in vars(self):
            self._originals.close()

    @cached_property
    def _originals(self) -> Originals:
        originals = Originals(self._workspace, self.path.parent, self._today)
        originals.learn(native.latest_entries(self._workspace, self.path.parent, self._today - MAX_AGE, now()))
        return originals

    @contextmanager
    def _writing(self) -> Iterator[None]:
        """Refuse all writes after one has failed. The state in memory may be wrong, so resume or seal the file."""
        if self._failure:
            raise self._failure
        try:
            with writing(self.path):
                yield
        except Error as error:
            self._failure = error
            raise

    def _append(self, records: list[NewRecord], moment: datetime) -> None:
        with self._writing():
            entries = self._file.append(records)
            if self._offsets is not None:
                self._offsets |= _offsets_by_key(entries)
            if len(self._file.unindexed) >= PAGES_PER_INDEX:
                self._file.write_index(moment)


def _offsets_by_key(entries: Iterable[IndexEntry]) -> dict[str, int]:
    return {entry.note.request_key: entry.offset for entry in entries if entry.note.role is not Role.ROBOTS}


# The records that one exchange becomes


def _records_of(exchange: Exchange, page: PageNote | None, file: RunFile, originals: Originals) -> list[NewRecord]:
    """The records in file order. A page's links come first, so that a crash never keeps the page without them."""
    response = _response(exchange, file)
    records = [response]
    if page:
        capture = _capture(exchange, page, response, file, originals)
        if capture is not response:
            records.insert(0, capture)
        records = _found_records(page, capture, file) + records
    if exchange.request_head:
        message = exchange.request_head.rstrip(b"\r\n") + b"\r\n\r\n" + exchange.request_body
        about = {"WARC-Concurrent-To": response.fields["WARC-Record-ID"], "Content-Type": HTTP_REQUEST}
        records.append(NewRecord(file.fields_for("request") | _when_and_where(response) | about, message))
    return records


def _found_records(page: PageNote, capture: NewRecord, file: RunFile) -> list[NewRecord]:
    """The record of the links that were found on the page, if there were any."""
    if not page.found:
        return []
    about = {"WARC-Concurrent-To": capture.fields["WARC-Record-ID"], native.PART_FIELD: native.FOUND}
    about["Content-Type"] = "application/octet-stream"
    return [NewRecord(file.fields_for("metadata") | _when_and_where(capture) | about, page.found)]


def _capture(exchange: Exchange, page: PageNote, response: NewRecord, file: RunFile, originals: Originals) -> NewRecord:
    """The record that is the page's capture: the response itself, a rendered document, or a confirmed copy."""
    note = _completed_note(exchange, page)
    if exchange.rendered is not None and exchange.status is not None:
        document = _document(exchange, note, response, file)
        if not note.failure and (original := originals.shorten(document, file.packer)):
            originals.shorten_behind(response, original, file.packer)
        return document
    if note.failure:
        response.note = note
        return response
    last = originals.last_response(note.key) if exchange.status == 304 else None
    if last and not last.can_validate(exchange.url):
        last = None
    if last and last.is_delta:
        # A revisit of a delta would be a chain, so the response that the 304 confirms is stored again.
        if confirmed := _confirmed(exchange, response, last, originals, note.key):
            again = _response(confirmed, file)
            again.fields["WARC-Concurrent-To"] = response.fields["WARC-Record-ID"]
            return _capture(confirmed, page, again, file, originals)
        last = None
    response.note = note
    if last:
        refer(response, last)
    elif exchange.status != 304:
        last = originals.shorten(response, file.packer)
    # Validators go with the first request for a page, so those from the end of a redirect are of no use.
    if not note.redirects and exchange.request_head.startswith(b"GET ") and not _is_no_store(exchange):
        if last and not note.is_delta:
            note.has_validators = last.can_validate(exchange.url)
        elif exchange.status == 200:
            note.has_validators = any(name.lower() in (b"etag", b"last-modified") for name, _ in exchange.headers)
    return response


def _confirmed(
    exchange: Exchange, not_modified: NewRecord, last: KeptResponse, originals: Originals, key: str
) -> Exchange | None:
    """The 200 response that a 304 confirms. None if the stored body was lost after the request was sent."""
    try:
        body = originals.body_of_delta(key)
    except UnreadableCaptureError:
        return None
    headers = updated_by_304(last.record.headers, parse_headers(not_modified.start))
    sent = [(name.encode(), value.encode()) for name, value in headers]
    return replace(exchange, status=200, reason="OK", headers=sent, body=io.BytesIO(body))


def _completed_note(exchange: Exchange, page: PageNote) -> PageNote:
    failure = exchange.failure
    if exchange.truncated:
        failure = failure or f"the response is cut short ({exchange.truncated})"
    if exchange.status is None:
        failure = failure or "no response came"
    content_type = next((value for name, value in reversed(exchange.headers) if name.lower() == b"content-type"), None)
    return structs.replace(
        page,
        key=encodable(page.key),
        requested_url=encodable(page.requested_url),
        redirects=tuple(map(encodable, page.redirects)),
        route=NO_ROUTE if page.route == NO_ROUTE else page.route,  # msgspec omits only this exact object.
        found=b"",
        status=exchange.status,
        content_type=one_line(content_type[:256].decode(errors="replace")) if content_type else None,
        failure=one_line(failure[:_MAX_FAILURE]) if failure else None,
    )


def _no_response(exchange: Exchange, file: RunFile) -> NewRecord:
    block = f"failure: {one_line(exchange.failure or 'no response came')}\r\n".encode()
    about = {"WARC-Date": format_date(exchange.started_at), "WARC-Target-URI": exchange.url}
    return NewRecord(file.fields_for("metadata") | about | {"Content-Type": "application/warc-fields"}, block)


def _response(exchange: Exchange, file: RunFile) -> NewRecord:
    if exchange.status is None:
        return _no_response(exchange, file)
    about = {
        "WARC-Date": format_date(exchange.started_at),
        "WARC-Target-URI": exchange.url,
        "WARC-IP-Address": exchange.ip,
        "WARC-Truncated": exchange.truncated,
        "Content-Type": HTTP_RESPONSE,
    }
    record = NewRecord(file.fields_for("response") | about)
    record.set_body(exchange.body)
    record.start = _http_head(exchange, record.body_size)
    return record


def _document(exchange: Exchange, note: PageNote, response: NewRecord, file: RunFile) -> NewRecord:
    note.content_type = exchange.rendered_type
    about = {"WARC-Refers-To": response.fields["WARC-Record-ID"], "Content-Type": note.content_type}
    record = NewRecord(file.fields_for("conversion") | _when_and_where(response) | about, note=note)
    record.set_body(io.BytesIO(exchange.rendered or b""))
    return record


def _when_and_where(record: NewRecord) -> dict[str, str | None]:
    return {name: record.fields[name] for name in ("WARC-Date", "WARC-Target-URI")}


def _is_no_store(exchange: Exchange) -> bool:
    return any(name.lower() == b"cache-control" and b"no-store" in value.lower() for name, value in exchange.headers)


def _http_head(exchange: Exchange, size: int) -> bytes:
    """The head as it was sent, except that headers which do not describe the stored body are renamed."""
    lines = [one_line(f"{exchange.http_version} {exchange.status} {exchange.reason}").encode()]
    length = b"%d" % size
    is_renamed = False
    for name, value in exchange.headers:
        key = name.lower()
        if key in (b"content-encoding", b"transfer-encoding") or (key == b"content-length" and value != length):
            name, is_renamed = b"X-Crawler-" + name, True
        lines.append((name + b": " + value).replace(b"\r", b" ").replace(b"\n", b" "))
    if is_renamed and exchange.status != 304 and not any(line.lower().startswith(b"content-length:") for line in lines):
        lines.append(b"Content-Length: " + length)
    return b"\r\n".join(lines) + b"\r\n\r\n"
