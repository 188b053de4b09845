"""WARC records: their syntax, and a cursor that reports damage and continues after it."""

import base64
import hashlib
import io
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from shutil import copyfileobj
from tempfile import SpooledTemporaryFile
from typing import BinaryIO
from urllib.parse import quote
from uuid import NAMESPACE_URL, uuid4, uuid5

from scrapeledger.archive.bodies import dechunk
from scrapeledger.archive.frames import CorruptError, Packing, Unpacker
from scrapeledger.archive.model import BrokenError, Headers

END = b"\r\n\r\n"
HTTP_RESPONSE = "application/http; msgtype=response"
HTTP_REQUEST = "application/http; msgtype=request"
DELTA_FIELD = "Scrape-Delta"
"""On a delta, the WARC-Type of the full record that it stands for."""
NUMBERED = 10**15
"""A record inside a compressed frame has no offset, so its pointer is this plus its number in the file."""

_CONVERTED = "as when git or FTP takes a file for text; copy it again as binary (in .gitattributes: *.warc -text)"
DOUBLED_LINE_ENDS = f"its line ends were doubled, {_CONVERTED}"
_SHORTENED_LINE_ENDS = f"its line ends were changed from CRLF to LF, {_CONVERTED}"

Sink = Callable[[bytes], object]

_MAX_HEAD = 1 << 22
_MAX_BUFFERED = 1 << 22
_MAX_CHUNKED = 1 << 27
_ALGORITHMS = {"md5", "sha1", "sha256", "sha512"}
_BLANK_LINE = re.compile(rb"\n\r?\n")
_LINE_END = re.compile(rb"\n")
_VERSION = re.compile(rb"WARC/\d\.\d+\r?\n")
_DOUBLED = re.compile(rb"WARC/\d\.\d+\r(?:\r+\n|\n\r\n|\n\n)")
_INNER_RECORD = re.compile(rb"WARC/1\.[01]\r\n(?:WARC|Content)-")
_FIELD_LENGTH = re.compile("[0-9]{1,18}")
_CONTROL = re.compile(r"[\x00-\x1f\x7f]")
_ARC_2_FIELDS = ["uri", "ip-address", "archive-date", "content-type", "status", "sum", "to", "at", "file", "length"]
_STATUS = re.compile(rb"HTTP/\S+ +(\d{3})\b", re.IGNORECASE)


@dataclass
class Record:
    """All of a record but its payload."""

    offset: int
    head: bytes
    fields: dict[str, str]
    """By lower-case name."""
    http_head: bytes = b""
    payload_digest: str | None = None
    """The declared digest, or else a computed one."""
    verified: bool = False
    """Whether a declared digest was checked and matched."""

    @property
    def type(self) -> str:
        return self.fields.get("warc-type", "").lower()

    @property
    def is_delta(self) -> bool:
        return self.type == "revisit" and DELTA_FIELD.lower() in self.fields

    @property
    def full_type(self) -> str:
        """Its type, or for a delta that of the record that it stands for."""
        return self.fields[DELTA_FIELD.lower()] if self.is_delta else self.type

    @property
    def id(self) -> str:
        return self.uri("warc-record-id") or uuid5(NAMESPACE_URL, f"{self.offset} {self.head!r}").urn

    @property
    def url(self) -> str:
        return self.uri("warc-target-uri")

    @property
    def date(self) -> datetime | None:
        return parse_date(self.fields.get("warc-date", ""))

    @property
    def length(self) -> int:
        return int(self.fields["content-length"])

    @property
    def payload_size(self) -> int:
        return self.length - len(self.http_head)

    @property
    def size(self) -> int:
        """The uncompressed size of the whole record as we write it."""
        return len(self.head) + self.length + len(END)

    @property
    def status(self) -> int | None:
        """The HTTP status; 200 for a record that is only a document."""
        if self.type in ("resource", "conversion"):
            return 200
        line = _STATUS.match(self.http_head)
        return int(line[1]) if line else None

    @cached_property
    def headers(self) -> Headers:
        """The HTTP headers, or the content type of a record that is only a document."""
        if self.type in ("resource", "conversion"):
            return [("Content-Type", self.fields["content-type"])] if "content-type" in self.fields else []
        return parse_headers(self.http_head) if self.http_head else []

    def uri(self, name: str) -> str:
        """A field that holds a URI. Some tools put angle brackets around every one, and some around none."""
        value = self.fields.get(name, "")
        return value[1:-1] if value.startswith("<") and value.endswith(">") else value


@dataclass
class Fault:
    """A part of a file that holds no intact record."""

    offset: int
    problem: str
    record: Record | None
    """The damaged record's header, if that much could be read."""
    taints_frame: bool = False
    """The records before it in the same frame cannot be trusted either."""


class RecordCursor:
    """A cursor over the records of one WARC or ARC file. After a `Fault` it finds the next record."""

    def __init__(self, file: BinaryIO, name: str) -> None:
        self.bytes = Unpacker(file, name)
        self.steps = 0
        try:
            self._is_arc = self.bytes.advance() and self.bytes.peek(9) == b"filedesc:"
        except BrokenError:
            self._is_arc = False
        self.seek(0)

    def seek(self, offset: int) -> None:
        self.bytes.seek(offset)
        self._last_bad_frame: int | None = None

    def scan(self) -> Iterator[Record | Fault]:
        """Every record and fault from here on. Those that share a frame are held back until its checksum is seen."""
        held: list[Record | Fault] = []
        passed = self.bytes.frames_passed
        while found := self.step():
            if self.bytes.frames_passed != passed:
                yield from held
                held, passed = [], self.bytes.frames_passed
            if isinstance(found, Fault) and found.taints_frame:
                yield from (item for item in held if isinstance(item, Fault) or item.verified)
                held = []
            held.append(found)
            if self.bytes.packing is Packing.PLAIN or self.bytes.is_between_frames:
                yield from held
                held = []
        yield from held

    def step(self, sink: Sink | None = None, *, trust_checksum: bool = False) -> Record | Fault | None:
        """Read the next record, and pass its payload to `sink`. `trust_checksum` skips digests that zstd covers."""
        while True:
            record, offset, frame = None, None, None
            try:
                if not self._find_start():
                    return None
                offset, frame = self.bytes.offset, self.bytes.frame_offset
                record = self._read_head(NUMBERED + self.steps if offset is None else offset)
                self._read_block(record, sink, trust_checksum and offset is not None)
            except BrokenError as error:
                frame = self.bytes.frame_offset if frame is None else frame
                problem = str(error)
                if record and b"\r" not in record.head:
                    problem += f": {_SHORTENED_LINE_ENDS}"
                fault = Fault(frame if offset is None else offset, problem, record, isinstance(error, CorruptError))
                previous = self._last_bad_frame
                self._last_bad_frame = frame
                self._recover(fault, frame)
                if previous is not None and record is None and not (fault.taints_frame and previous == frame):
                    continue  # Still the same stretch of damage.
                self.steps += 1
                return fault
            self._last_bad_frame = None
            self.steps += 1
            return record

    def _find_start(self) -> bool:
        while self.bytes.advance():
            self._skip_blank_lines()
            if self.bytes.peek(1):
                return True
        return False

    def _skip_blank_lines(self) -> bytes:
        """Skip line ends and return the first few. Reaching the end of a frame this way checks its checksum."""
        first = b""
        while (ahead := self.bytes.peek(64)).startswith((b"\r", b"\n")):
            blanks = self.bytes.take(len(ahead) - len(ahead.lstrip(b"\r\n")))
            first = first or blanks
        return first

    def _read_head(self, offset: int) -> Record:
        if self._is_arc:
            head = _head_from_arc(self._read_until(_LINE_END, _MAX_HEAD))
        else:
            is_warc = self.bytes.peek(5) and b"WARC/".startswith(self.bytes.peek(5))
            if _DOUBLED.match(self.bytes.peek(16)):
                raise BrokenError(DOUBLED_LINE_ENDS)
            head = self._read_until(_BLANK_LINE, _MAX_HEAD) if is_warc else None
        if not head or not _VERSION.match(head):
            raise BrokenError("no record starts here")
        fields = {name.lower(): value for name, value in parse_headers(head)}
        is_whole = head.endswith((b"\n\r\n", b"\n\n")) and not _INNER_RECORD.search(head, 1)
        if not is_whole or "warc-type" not in fields or not _FIELD_LENGTH.fullmatch(fields.get("content-length", "")):
            raise BrokenError("the record's header is cut short or malformed")
        return Record(offset, head, fields, payload_digest=fields.get("warc-payload-digest") or None)

    def _read_until(self, end: re.Pattern[bytes], limit: int) -> bytes:
        data = b""
        while len(data) < limit:
            ahead = self.bytes.peek(min(max(2048, len(data)), limit - len(data)))
            if not ahead:
                data += next(self.bytes.chunks(1))
            if found := end.search(data + ahead, max(0, len(data) - 3)):
                return data + self.bytes.take(found.end() - len(data))
            data += self.bytes.take(len(ahead))
        return data

    def _read_block(self, record: Record, sink: Sink | None, trust_checksum: bool) -> None:
        if self.bytes.packing is Packing.PLAIN and record.offset + record.length > self.bytes.size:
            raise BrokenError("the record is cut short")
        if record.full_type in ("response", "request", "revisit") and record.url.lower().startswith("http"):
            record.http_head = self._read_until(_BLANK_LINE, min(record.length, _MAX_HEAD))
        is_trusted = trust_checksum and self.bytes.has_zstd_checksum and record.payload_digest
        check = None if is_trusted else _DigestCheck(record)
        # Only here could a cut record run on into the next one unnoticed.
        may_swallow = self.bytes.packing is Packing.PLAIN or record.offset >= NUMBERED
        swallowed = may_swallow and bool(_INNER_RECORD.search(record.http_head))
        edge = b""
        for chunk in self.bytes.chunks(record.length - len(record.http_head)):
            if sink:
                sink(chunk)
            if check:
                check.update(chunk)
            if may_swallow:
                swallowed = swallowed or any(map(_INNER_RECORD.search, (edge + chunk[:20], chunk)))
                edge = chunk[-20:]
        ends_cleanly = self._read_end()
        if check:
            check.conclude()
        if not record.verified and (swallowed or not ends_cleanly):
            raise BrokenError("the record is not as long as it says")

    def _read_end(self) -> bool:
        blanks = self._skip_blank_lines()
        following = self.bytes.peek(5)
        return blanks.startswith(b"\n" if self._is_arc else END) or b"WARC/".startswith(following)

    def _recover(self, fault: Fault, frame: int) -> None:
        """Go to the next place where a record may start."""
        packing = self.bytes.packing
        if packing is Packing.PLAIN:
            self.bytes.seek(self.bytes.find(b"\nhttp" if self._is_arc else packing.value, fault.offset + 1))
            return
        if not fault.taints_frame and self.bytes.frame_offset == frame:
            try:
                self.bytes.take(0 if fault.record else 1)
                if self.bytes.skip_to(b"WARC/1."):
                    return
            except CorruptError:
                fault.taints_frame = True
            except BrokenError:
                pass
        self.bytes.seek(self.bytes.find(packing.value, frame + 1))


class _DigestCheck:
    """Checks a record's digests against its payload. One match is enough, as tools disagree on what each covers."""

    def __init__(self, record: Record) -> None:
        self._record = record
        self._declared = record.fields.get("warc-payload-digest", "")
        self._payload = _Digest(self._declared)
        self._block = _Digest(record.fields.get("warc-block-digest", "")).update(record.http_head)
        self._deferred: list[bytes] | None = [] if record.length <= _MAX_BUFFERED else None
        """Chunks saved for the block digest, which is computed only if the payload digest does not match."""
        self._computed = None if self._declared else hashlib.sha256()
        may_be_chunked = self._payload and record.length < _MAX_CHUNKED and b"chunked" in record.http_head.lower()
        self._chunked: list[bytes] | None = [] if may_be_chunked else None

    def update(self, chunk: bytes) -> None:
        self._payload.update(chunk)
        if self._deferred is None:
            self._block.update(chunk)
        else:
            self._deferred.append(chunk)
        if self._computed:
            self._computed.update(chunk)
        if self._chunked is not None:
            self._chunked.append(chunk)

    def conclude(self) -> None:
        """Mark the record as verified, or raise if it holds a page that matches none of its digests."""
        record = self._record
        if self._computed:
            record.payload_digest = f"sha256:{self._computed.hexdigest()}"
        record.verified = self._payload.matches() or self._matches_block() or self._matches_dechunked()
        holds_a_page = record.type in ("response", "resource", "conversion") and "warc-truncated" not in record.fields
        if holds_a_page and (self._payload or self._block) and not record.verified:
            raise BrokenError("its content does not match its digest")

    def _matches_block(self) -> bool:
        return bool(self._block) and self._block.update(b"".join(self._deferred or ())).matches()

    def _matches_dechunked(self) -> bool:
        try:
            return bool(self._chunked and _Digest(self._declared).update(dechunk(b"".join(self._chunked))).matches())
        except BrokenError:
            return False


class _Digest:
    """One declared digest, in hex, base 32 or base 64."""

    def __init__(self, declared: str) -> None:
        label, _, self._expected = declared.partition(":")
        self._algorithm = label.lower().replace("-", "")
        self._hash = hashlib.new(self._algorithm, usedforsecurity=False) if self._algorithm in _ALGORITHMS else None

    def __bool__(self) -> bool:
        return bool(self._hash and self._expected)

    def update(self, data: bytes) -> "_Digest":
        if self._hash:
            self._hash.update(data)
        return self

    def matches(self) -> bool:
        if not self._hash:
            return False
        value = self._hash.digest()
        spellings = (base64.b16encode, base64.b32encode, base64.b64encode, base64.urlsafe_b64encode)
        return self._expected.rstrip("=").lower() in (spell(value).decode().rstrip("=").lower() for spell in spellings)


def parse_headers(head: bytes) -> Headers:
    """The fields of a WARC or HTTP head, without its first line. Folded lines are joined; one with no colon is lost."""
    from warcio.statusandheaders import StatusAndHeadersParser

    return list(StatusAndHeadersParser([], verify=False).parse(io.BytesIO(head or b"\n")).headers)


def parse_date(text: str) -> datetime | None:
    """A WARC or ARC date in UTC. None if it is unreadable."""
    try:
        if text.isdigit():
            return datetime.strptime(text[:14].ljust(14, "0"), "%Y%m%d%H%M%S").replace(tzinfo=UTC)
        moment = datetime.fromisoformat(text)
        return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        return None


def format_date(moment: datetime) -> str:
    """A moment as WARC-Date has it."""
    return moment.astimezone(UTC).isoformat(timespec="microseconds").replace("+00:00", "Z")


def record_ids() -> Iterator[str]:
    """New WARC-Record-IDs: version 8 UUIDs with a shared random part and a counter, so that they compress well."""
    while True:
        random = str(uuid4())
        for number in range(1 << 32):
            yield f"<urn:uuid:{random[:14]}8{random[15:28]}{number:08x}>"


def one_line(value: str) -> str:
    """Text from a site, made safe as a header's value."""
    if value.isprintable():
        return value
    return _CONTROL.sub(lambda control: quote(control[0]), value).encode(errors="backslashreplace").decode()


def build_head(fields: Mapping[str, str | None], length: int) -> bytes:
    """A record's head, for a block of `length` bytes. Empty fields are left out."""
    lines = "".join([f"{name}: {one_line(value)}\r\n" for name, value in fields.items() if value])
    return f"WARC/1.1\r\n{lines}Content-Length: {length}\r\n\r\n".encode()


def changed(record: Record, changes: Mapping[str, str | None], http_head: bytes, payload_size: int) -> Record:
    """The record with other fields and another block. A field that is changed to None is left out."""
    dropped = {"content-length", "warc-block-digest", *map(str.lower, changes)}
    fields = {**changes, **{name: value for name, value in parse_headers(record.head) if name.lower() not in dropped}}
    length = len(http_head) + payload_size
    by_lower_name = {name.lower(): value for name, value in fields.items() if value} | {"content-length": str(length)}
    digest = by_lower_name.get("warc-payload-digest", record.payload_digest)
    return Record(record.offset, build_head(fields, length), by_lower_name, http_head, digest, True)


def write_gzipped(output: BinaryIO, read: Callable[[Sink], Record]) -> None:
    """Append a record to a `.warc.gz`. `read` gives the record's heads, and passes its payload to the sink."""
    from warcio.recordloader import ArcWarcRecord
    from warcio.statusandheaders import StatusAndHeadersParser
    from warcio.warcwriter import WARCWriter

    with SpooledTemporaryFile(_MAX_BUFFERED) as payload, SpooledTemporaryFile(_MAX_BUFFERED) as block:
        record = read(payload.write)
        block.write(record.http_head)
        payload.seek(0)
        copyfileobj(payload, block)
        block.seek(0)
        fields = StatusAndHeadersParser(["WARC/"], verify=False).parse(io.BytesIO(record.head))
        # With any other type, or a separate HTTP head, warcio would add digests and rewrite non-ASCII headers.
        as_it_is = ArcWarcRecord("warc", "warcinfo", fields, block, None, None, record.length)
        WARCWriter(output, gzip=True).write_record(as_it_is)


def _head_from_arc(line: bytes) -> bytes | None:
    """Convert an ARC record's first line to a WARC head."""
    from warcio.recordloader import ARCHeadersParser
    from warcio.statusandheaders import StatusAndHeadersParserException

    parser = ARCHeadersParser()
    for names in (parser.ARC_HEADERS, _ARC_2_FIELDS):
        parser.headernames = names
        with suppress(StatusAndHeadersParserException, EOFError):
            arc = parser.parse(io.BytesIO(), line)
            url, address, stamp, content_type, length = map(arc.get_header, parser.ARC_HEADERS)
            if ":" in url and re.fullmatch("[0-9]{12,17}", stamp) and _FIELD_LENGTH.fullmatch(length):
                break
    else:
        return None
    moment = parse_date(stamp)
    is_http = url.lower().startswith("http")
    fields = {
        "WARC-Type": "response" if is_http else "metadata",
        "WARC-Record-ID": f"<{uuid5(NAMESPACE_URL, repr(line)).urn}>",
        "WARC-Date": format_date(moment) if moment else stamp,
        "WARC-Target-URI": url.replace(" ", "%20"),
        "WARC-IP-Address": address,
        "Content-Type": HTTP_RESPONSE if is_http else content_type,
    }
    return build_head(fields, int(length))
