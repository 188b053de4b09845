"""Writing a run's archive: the records that each exchange becomes, the index, and finishing or sealing the file."""

import hashlib
import io
import os
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import BinaryIO, Literal
from urllib.parse import quote

import msgspec
from msgspec.structs import replace

from scrapeledger import __version__
from scrapeledger.archive import own
from scrapeledger.archive.dictionary import add_dictionary, is_sample
from scrapeledger.archive.model import (
    GIT_SCHEME,
    Capture,
    Exchange,
    GitOrigin,
    PageNote,
    Pointer,
    Response,
    Role,
    Route,
    UnreadableCaptureError,
)
from scrapeledger.archive.own import ClosingSummary, IndexEntry, PageFacts
from scrapeledger.archive.reader import CaptureReader
from scrapeledger.archive.recovery import WriteState, notes_in, recover, retire
from scrapeledger.archive.revisits import EarlierResponses, refer
from scrapeledger.archive.seek import RecordReader
from scrapeledger.archive.storage import OPEN_SUFFIX, RUN_ID, finished_name, is_superseded
from scrapeledger.archive.warc.frames import CHUNK, Packer, Packing
from scrapeledger.archive.warc.records import (
    END,
    HTTP_REQUEST,
    HTTP_RESPONSE,
    build_head,
    format_date,
    new_id,
    one_line,
    parse_headers,
)
from scrapeledger.errors import Error
from scrapeledger.workspace.files import atomic, publish, sweep_drafts, sync
from scrapeledger.workspace.layout import Layout
from scrapeledger.workspace.times import now

PAGES_PER_INDEX = 1000
_INTERRUPTED = "it was interrupted"
_SAMPLE_ITEMS = 8
_SAMPLE_PAGES = 64
_SMALLER_THAN_A_PAGE = 512
_MAX_FAILURE = 1000
_PACKINGS = {"zstd": (Packing.ZSTD, ".warc.zst"), "gzip": (Packing.GZIP, ".warc.gz")}
_FILE_TYPES = {
    "json": "application/json",
    "geojson": "application/json",
    "csv": "text/csv",
    "tsv": "text/tab-separated-values",
    "xml": "application/xml",
    "html": "text/html",
    "htm": "text/html",
}


@dataclass
class _NewRecord:
    """A record that is about to be written."""

    fields: dict[str, str | None]
    start: bytes = b""
    """The block, or its HTTP head if `body` follows."""
    body: BinaryIO | None = None
    body_size: int = 0
    facts: PageFacts | None = None


class ArchiveWriter:
    """Appends one crawl's exchanges to its archive.

    For one thread, which holds `locks.fetching`, and `locks.using_files` so that no original is pruned.
    """

    def __init__(self, workspace: Layout, path: Path, state: WriteState, today: datetime) -> None:
        self.path = path
        self._workspace = workspace
        self._today = today
        self._reader = CaptureReader(workspace, max_body_bytes=sys.maxsize // 2)
        self._packer = Packer(path, state.packing, state.dictionary, state.end)
        self._spans, self._unindexed = state.spans, state.unindexed
        self._wants_dictionary = state.packing is Packing.ZSTD and not state.dictionary and self._spans == []
        self._samples: Counter[Role] = Counter()
        self._offsets: dict[str, int] | None = None
        """Where each page's capture is. Most crawls never ask."""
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
        run_id = own.new_run_id(started_at.astimezone(UTC), os.urandom(2))
        packing, suffix = _PACKINGS[compression]
        path = workspace.captures(source_name) / f"{run_id}{suffix}{OPEN_SUFFIX}"
        opening = _opening(source_name, run_id, started_at)
        opening.fields |= {own.SCOPE_FIELD: scope, own.DENY_FIELD: " ".join(map(quote, deny))}
        opening.start += b"robots: obey\r\n"
        with _writing(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            writer = cls(workspace, path, WriteState(packing), started_at)
            writer._append([opening])
            sync(path.parent)
        return writer

    @classmethod
    def resume(cls, workspace: Layout, source_name: str) -> "tuple[ArchiveWriter, Iterable[PageNote]] | None":
        """Go on in the newest abandoned file. Also gives the pages that it already holds."""
        for path in reversed(_abandoned(workspace, source_name)):
            state = recover(path)
            if state.end:
                with _writing(path):
                    return cls(workspace, path, state, now()), notes_in(path)
        return None

    @property
    def run_id(self) -> str:
        return self.path.name.partition(".")[0]

    def validators(self, key: str, asked_with: str = "") -> dict[str, str]:
        """Headers for a conditional request, if a 304 could be answered from what is kept."""
        return self._earlier.validators(key, asked_with)

    def is_confirmed(self, key: str, not_modified: Exchange) -> bool:
        """Whether a 304 speaks of the response that is kept for this page, and of no other."""
        original = self._earlier.original(key)
        headers = [(name.decode("latin-1"), value.decode("latin-1")) for name, value in not_modified.headers]
        return original is not None and original.is_confirmed_by(headers)

    def earlier_response(self, key: str) -> Response:
        """The response that a 304 for this page confirms."""
        original = self._earlier.original(key)
        if not original:
            raise UnreadableCaptureError(f"No earlier response to {key} is kept.")
        return self._reader.read(self._reader.locate(original.at))

    def read_back(self, role: Role) -> Iterator[tuple[str, Response]]:
        """The URL and response of each sound page of this role so far. Write nothing until it ends."""
        run = own.OwnRun(self._workspace, self._workspace.relative(self.path), self.run_id, None, None)
        with CaptureReader(self._workspace, max_body_bytes=sys.maxsize // 2) as reader:
            for capture in run.captures():
                if capture.role is role and not (capture.failure or capture.route.recheck):
                    with suppress(UnreadableCaptureError):
                        yield capture.url, reader.read(capture)

    def capture_of(self, key: str) -> Capture | None:
        """The page's capture in this run, if it has one. `key` is as `PageNote.request_key` gives it."""
        file = self._workspace.relative(self.path)
        if self._offsets is None:
            with self._guarded():
                self._settle_dictionary()  # It moves records, so it cannot come later.
            self._offsets = _offsets_by_key(own.OwnRun(self._workspace, file, self.run_id, None, None).entries())
        if key not in self._offsets:
            return None
        with CaptureReader(self._workspace, max_body_bytes=0) as reader:
            return reader.locate(Pointer(file, self._offsets[key]))

    def response_of(self, capture: Capture) -> Response:
        """That of a capture from `capture_of`. Raises UnreadableCaptureError."""
        with CaptureReader(self._workspace, max_body_bytes=sys.maxsize // 2) as reader:
            return reader.read(capture)

    def repeat(self, capture: Capture, page: PageNote) -> None:
        """Append a copy of a capture from `capture_of`, in another role. It has no request, since none was sent."""
        body = io.BytesIO()
        with closing(RecordReader(self._workspace)) as records:
            record = records.read(capture.at, body.write)
        entry = own.entry_of(record)
        assert entry is not None
        facts = replace(
            entry.facts, role=page.role, gave_links=page.gave_links, ends_count=page.ends_count, route=page.route
        )
        fields: dict[str, str | None] = dict(parse_headers(record.head))
        fields |= {"WARC-Record-ID": new_id(), "Content-Length": None, own.PAGE_FIELD: own.page_field(facts)}
        copy = _NewRecord(fields, record.http_head, body, body.tell(), facts)
        shared = {name: fields[name] for name in ("WARC-Date", "WARC-Target-URI")}
        with self._guarded():
            self._append([*_found_records(page, copy, shared), copy])
            if len(self._unindexed) >= PAGES_PER_INDEX:
                self._write_index(capture.fetched_at or self._today)

    def write(self, exchange: Exchange, page: PageNote | None) -> None:
        """Append an exchange. `page` is None for a redirect or a retried response, which is kept but is no capture."""
        records = _records_of(exchange, page, self._earlier)
        with self._guarded():
            self._append(records)
            if self._samples[Role.ITEM] >= _SAMPLE_ITEMS or self._samples.total() >= _SAMPLE_PAGES:
                self._settle_dictionary()
            if len(self._unindexed) >= PAGES_PER_INDEX:
                self._write_index(exchange.started_at)

    def flush(self) -> None:
        """Make what is written survive a power cut too."""
        if self._synced != self._packer.end:
            with self._guarded():
                self._packer.sync()
            self._synced = self._packer.end

    def finish(self, *, ended_at: datetime, stopped: str | None, memory: object = None) -> Path:
        """Close the run and give its file its lasting name.

        `stopped` says why the crawl did not finish. `memory` is stored as JSON, for the next crawl.
        """
        try:
            with self._guarded():
                self._close(ended_at, stopped, memory)
                publish(self.path, finished_name(self.path))
        finally:
            self.abandon()
        return finished_name(self.path)

    def abandon(self) -> None:
        """Leave the file to be resumed or sealed."""
        self._packer.close()
        self._reader.close()
        if "_earlier" in vars(self):
            self._earlier.close()

    @cached_property
    def _earlier(self) -> EarlierResponses:
        return EarlierResponses(self._workspace, self.path.parent, self._today)

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        """After a failed write only the file itself is to be believed, so all that is left is to resume or seal it."""
        if self._failure:
            raise self._failure
        try:
            with _writing(self.path):
                yield
        except Error as error:
            self._failure = error
            raise

    def _append(self, records: list[_NewRecord]) -> None:
        """All of them or none."""
        start = self._packer.end
        entries = []
        try:
            for record in records:
                length = len(record.start) + record.body_size
                head = build_head(record.fields, length)
                parts = chain((head, record.start), _chunks_of(record.body), (END,))
                offset = self._packer.append(parts, len(head) + length + len(END))
                if record.facts:
                    entries.append(_entry(record, record.facts, offset))
        except BaseException:
            with suppress(OSError):
                self._packer.cut(start)
            raise
        self._unindexed += entries
        if self._offsets is not None:
            self._offsets |= _offsets_by_key(entries)
        if self._wants_dictionary:
            self._samples.update(entry.facts.role for entry in entries if is_sample(entry))

    def _close(self, ended_at: datetime, stopped: str | None, memory: object) -> None:
        memory_offset = None
        if memory is not None:
            self._settle_dictionary()
            memory_offset = self._packer.end
            self._append([self._part(own.MEMORY, memory, ended_at)])
        self._write_index(ended_at)
        summary = ClosingSummary(stopped is None, self._spans, memory_offset)
        closing = self._part(own.CLOSING, summary, ended_at)
        if stopped is not None:
            closing.fields[own.STOPPED_FIELD] = stopped.strip() or _INTERRUPTED
        self._append([closing])

    def _settle_dictionary(self) -> None:
        """Until now the file had no dictionary, and was as safe from a crash as it will be afterwards."""
        if not self._wants_dictionary:
            return
        self._wants_dictionary = False
        self._samples.clear()
        if rewritten := add_dictionary(self.path):
            self._packer.close()
            self._packer, moved = rewritten
            for entry in self._unindexed:
                entry.offset = moved[entry.offset]

    def _write_index(self, moment: datetime) -> None:
        self._settle_dictionary()  # It moves records, so it cannot come later.
        if self._spans is not None:
            offset = self._packer.end
            self._append([self._part(own.INDEX, self._unindexed, moment)])
            with self.path.open("rb") as file:
                self._spans.append(own.next_span(self._spans, file, offset, self._packer.end))
        self._unindexed = []

    def _part(self, part: str, content: object, moment: datetime) -> _NewRecord:
        about = {"WARC-Date": format_date(moment), "Content-Type": "application/json", own.PART_FIELD: part}
        return _NewRecord(_fields_for("metadata") | about, msgspec.json.encode(content))


class HistoryWriter:
    """Keeps the versions of one file in git, oldest first, each as a run that appears whole or not at all.

    For a caller that holds the same locks as for an `ArchiveWriter`.
    """

    def __init__(
        self,
        workspace: Layout,
        source_name: str,
        path: str,
        *,
        compression: Literal["zstd", "gzip"],
        imported_at: datetime,
    ) -> None:
        """`path` is the file's newest name, which is its key under any earlier one too."""
        self._workspace, self._source_name, self._imported_at = workspace, source_name, imported_at
        self._folder = workspace.captures(source_name)
        self._key = _git_url(path)
        self._packing, self._suffix = _PACKINGS[compression]
        self._last_run: Path | None = None
        sweep_drafts(self._folder)

    def pass_over(self, run_id: str) -> None:
        """Note a version that is kept already, since the next one may refer to it."""
        self._last_run = self._folder / f"{run_id}{self._suffix}"

    def write(self, run_id: str, moment: datetime, origin: GitOrigin, body: BinaryIO) -> None:
        """Keep one version."""
        path = self._folder / f"{run_id}{self._suffix}"
        named = GitOrigin(_encodable(origin.repository), _encodable(origin.path), origin.commit)
        from_git = {own.GIT_FIELD: msgspec.json.encode(named).decode()}
        opening = _opening(self._source_name, run_id, moment)
        opening.fields |= from_git | {own.IMPORTED_FIELD: format_date(self._imported_at)}
        with closing(EarlierResponses(self._workspace, self._folder, moment, last_run=self._last_run or path)) as last:
            capture = _resource(origin.path, self._key, moment, body, last)
        capture.fields |= from_git
        with atomic(path) as draft:
            writer = ArchiveWriter(self._workspace, draft, WriteState(self._packing), moment)
            writer._wants_dictionary = False  # One page has nothing to share.
            try:
                writer._append([opening, capture])
                writer._close(moment, None, None)
            finally:
                writer.abandon()
        self._last_run = path


def seal_abandoned(workspace: Layout, source_name: str) -> list[Path]:
    """Close each `.open` file as a partial run. The caller holds `locks.fetching`."""
    sealed = [_seal(workspace, path) for path in _abandoned(workspace, source_name)]
    return [path for path in sealed if path]


def _seal(workspace: Layout, path: Path) -> Path | None:
    state = recover(path)
    with _writing(path):
        if state.end and not state.is_closed:
            ended_at = state.last_date or now()
            return ArchiveWriter(workspace, path, state, ended_at).finish(ended_at=ended_at, stopped=_INTERRUPTED)
        if not state.end and path.stat().st_size < _SMALLER_THAN_A_PAGE:
            path.unlink()  # Killed before its first record was whole.
            return None
        # It lacks only its name, or else is unreadable, which `parse` and `verify` will say.
        publish(path, finished_name(path))
    return finished_name(path)


def _abandoned(workspace: Layout, source_name: str) -> list[Path]:
    """The files that may be resumed or sealed. A copy whose finished file has left the disk stays as it is."""
    folder = workspace.captures(source_name)
    sweep_drafts(folder)
    for path in _open_files(folder):
        if finished_name(path).exists():
            with _writing(path):
                retire(path)
    return [path for path in _open_files(folder) if not is_superseded(workspace, path)]


def _open_files(folder: Path) -> list[Path]:
    """Only ours: other crawlers name their unfinished files the same way."""
    return sorted(path for path in folder.glob(f"*.warc.*{OPEN_SUFFIX}") if RUN_ID.match(path.name))


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Error(
            f"Cannot write {path}: {error.strerror or error}. The pages so far are kept; "
            "once that is mended, `fetch --resume` goes on from them."
        ) from error


def _opening(source_name: str, run_id: str, started_at: datetime) -> _NewRecord:
    about = {"WARC-Date": format_date(started_at), "Content-Type": "application/warc-fields"}
    ours = {own.VERSION_FIELD: str(own.VERSION), own.RUN_FIELD: run_id}
    info = f"software: scrape-cli/{__version__}\r\nformat: WARC File Format 1.1\r\n"
    info += f"isPartOf: {one_line(source_name)}\r\n"
    return _NewRecord(_fields_for("warcinfo") | about | ours, info.encode())


def _resource(path: str, key: str, moment: datetime, body: BinaryIO, earlier: EarlierResponses) -> _NewRecord:
    """A file as a capture. It has no HTTP message, and is read as a list page that was served whole."""
    url = _git_url(path)
    content_type = _FILE_TYPES.get(path.lower().removesuffix(".gz").rpartition(".")[2], "application/octet-stream")
    facts = PageFacts(Role.LIST, key, url, status=200, content_type=content_type)
    digest, size = _measure(body)
    fields = _fields_for("resource") | {"WARC-Date": format_date(moment), "WARC-Target-URI": url}
    original = earlier.with_digest(key, digest)
    if original:
        record = _NewRecord(fields | refer(original, facts), facts=facts)
    else:
        about = {"WARC-Payload-Digest": digest, "Content-Type": content_type}
        record = _NewRecord(fields | about, body=body, body_size=size, facts=facts)
    record.fields[own.PAGE_FIELD] = own.page_field(facts)
    return record


def _git_url(path: str) -> str:
    return f"{GIT_SCHEME}/{quote(os.fsencode(path))}"


def _records_of(exchange: Exchange, page: PageNote | None, earlier: EarlierResponses) -> list[_NewRecord]:
    """The records in file order. What a capture's page led to comes first, so no crash keeps one without the other."""
    shared = {"WARC-Date": format_date(exchange.started_at), "WARC-Target-URI": exchange.url}
    facts = _facts(exchange, page) if page else None
    if exchange.status is None:
        response = _no_response(exchange, shared)
    else:
        response = _response(exchange, shared, facts if exchange.rendered is None else None, earlier)
    records = [response]
    response_id = response.fields["WARC-Record-ID"]
    if exchange.rendered is not None and exchange.status is not None and facts:
        facts.content_type = exchange.rendered_type
        digest = _measure(io.BytesIO(exchange.rendered))[0]
        about = {"WARC-Refers-To": response_id, "WARC-Payload-Digest": digest, "Content-Type": facts.content_type}
        records.insert(0, _NewRecord(_fields_for("conversion") | shared | about, exchange.rendered))
    if facts:
        records[0].facts = facts
        records[0].fields[own.PAGE_FIELD] = own.page_field(facts)
    if page:
        records = _found_records(page, records[0], shared) + records
    if exchange.request_head:
        message = exchange.request_head.rstrip(b"\r\n") + b"\r\n\r\n" + exchange.request_body
        about = {"WARC-Concurrent-To": response_id, "Content-Type": HTTP_REQUEST}
        records.append(_NewRecord(_fields_for("request") | shared | about, message))
    return records


def _found_records(page: PageNote, capture: _NewRecord, shared: Mapping[str, str | None]) -> list[_NewRecord]:
    """The record of what the page led to, if it led to anything."""
    if not page.found:
        return []
    about = {"WARC-Concurrent-To": capture.fields["WARC-Record-ID"], own.PART_FIELD: own.FOUND}
    about["Content-Type"] = "application/octet-stream"
    return [_NewRecord(_fields_for("metadata") | dict(shared) | about, page.found)]


def _facts(exchange: Exchange, page: PageNote) -> PageFacts:
    failure = exchange.failure
    if exchange.truncated:
        failure = failure or f"the response is cut short ({exchange.truncated})"
    if exchange.status is None:
        failure = failure or "no response came"
    content_type = next((value for name, value in reversed(exchange.headers) if name.lower() == b"content-type"), None)
    return PageFacts(
        page.role,
        _encodable(page.key),
        _encodable(page.requested_url),
        tuple(map(_encodable, page.redirects)),
        page.gave_links,
        page.ends_count,
        exchange.status,
        one_line(content_type[:256].decode(errors="replace")) if content_type else None,
        one_line(failure[:_MAX_FAILURE]) if failure else None,
        asked_with=page.asked_with,
        route=None if page.route == Route() else page.route,
    )


def _no_response(exchange: Exchange, shared: dict[str, str]) -> _NewRecord:
    block = f"failure: {one_line(exchange.failure or 'no response came')}\r\n".encode()
    return _NewRecord(_fields_for("metadata") | shared | {"Content-Type": "application/warc-fields"}, block)


def _response(
    exchange: Exchange, shared: dict[str, str], facts: PageFacts | None, earlier: EarlierResponses
) -> _NewRecord:
    digest, size = _measure(exchange.body)
    about = {"WARC-IP-Address": exchange.ip, "WARC-Payload-Digest": digest, "WARC-Truncated": exchange.truncated}
    fields = _fields_for("response") | shared | about | {"Content-Type": HTTP_RESPONSE}
    head = _http_head(exchange, size)
    if not facts or facts.failure:
        return _NewRecord(fields, head, exchange.body, size)
    # Validators go with the first request for a page, so those from the end of a redirect are of no use.
    can_validate = not facts.redirects and exchange.request_head.startswith(b"GET ") and not _is_no_store(exchange)
    if original := earlier.repeated_by(exchange, facts.key, digest):
        facts.has_validators = can_validate and original.can_validate(exchange.url)
        return _NewRecord(fields | refer(original, facts), head)
    if can_validate and exchange.status == 200:
        facts.has_validators = any(name.lower() in (b"etag", b"last-modified") for name, _ in exchange.headers)
    return _NewRecord(fields, head, exchange.body, size)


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


def _fields_for(kind: str) -> dict[str, str | None]:
    return {"WARC-Type": kind, "WARC-Record-ID": new_id()}


def _entry(record: _NewRecord, facts: PageFacts, offset: int) -> IndexEntry:
    fields = record.fields
    record_id, url, date = (str(fields[name]) for name in ("WARC-Record-ID", "WARC-Target-URI", "WARC-Date"))
    return IndexEntry(offset, record_id[1:-1], one_line(url), date, fields.get("WARC-Payload-Digest"), facts)


def _offsets_by_key(entries: Iterable[IndexEntry]) -> dict[str, int]:
    return {entry.facts.key.partition(" ")[0]: entry.offset for entry in entries if entry.facts.role is not Role.ROBOTS}


def _measure(body: BinaryIO | None) -> tuple[str, int]:
    digest, size = hashlib.sha256(), 0
    for chunk in _chunks_of(body):
        digest.update(chunk)
        size += len(chunk)
    return f"sha256:{digest.hexdigest()}", size


def _chunks_of(body: BinaryIO | None) -> Iterator[bytes]:
    if body:
        body.seek(0)
        while chunk := body.read(CHUNK):
            yield chunk


def _encodable(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()
