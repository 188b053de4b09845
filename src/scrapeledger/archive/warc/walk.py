"""Going through the records of one file, naming what is damaged and carrying on after it."""

import base64
import hashlib
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import BinaryIO

from scrapeledger.archive.bodies import dechunk
from scrapeledger.archive.model import BrokenError
from scrapeledger.archive.warc.frames import CorruptError, Packing, Unpacker
from scrapeledger.archive.warc.records import END, Record, head_from_arc, parse_headers

_ALGORITHMS = {"md5", "sha1", "sha256", "sha512"}
_MAX_PUT_OFF = 1 << 22
_MAX_CHUNKED = 1 << 27


class Digest:
    """One declared digest, in hex, base 32 or base 64."""

    def __init__(self, declared: str) -> None:
        label, _, self._expected = declared.partition(":")
        self._algorithm = label.lower().replace("-", "")
        self._hash = hashlib.new(self._algorithm, usedforsecurity=False) if self._algorithm in _ALGORITHMS else None

    def __bool__(self) -> bool:
        return bool(self._hash and self._expected)

    def update(self, data: bytes) -> "Digest":
        if self._hash:
            self._hash.update(data)
        return self

    def matches(self) -> bool:
        if not self._hash:
            return False
        value = self._hash.digest()
        spellings = (base64.b16encode, base64.b32encode, base64.b64encode, base64.urlsafe_b64encode)
        return self._expected.rstrip("=").lower() in (spell(value).decode().rstrip("=").lower() for spell in spellings)


class DigestCheck:
    """Is fed a record's payload. One match is enough, since tools disagree about what each digest covers."""

    def __init__(self, record: Record) -> None:
        self._record = record
        self._declared = record.fields.get("warc-payload-digest", "")
        self._payload = Digest(self._declared)
        self._block = Digest(record.fields.get("warc-block-digest", "")).update(record.http_head)
        self._put_off: list[bytes] | None = [] if record.length <= _MAX_PUT_OFF else None
        """For the block's digest, which is needed only if the payload's does not match."""
        self._own = None if self._declared else hashlib.sha256()
        may_be_chunked = self._payload and record.length < _MAX_CHUNKED and b"chunked" in record.http_head.lower()
        self._chunked: list[bytes] | None = [] if may_be_chunked else None

    def update(self, chunk: bytes) -> None:
        self._payload.update(chunk)
        if self._put_off is None:
            self._block.update(chunk)
        else:
            self._put_off.append(chunk)
        if self._own:
            self._own.update(chunk)
        if self._chunked is not None:
            self._chunked.append(chunk)

    def conclude(self) -> None:
        record = self._record
        if self._own:
            record.payload_digest = f"sha256:{self._own.hexdigest()}"
        record.verified = self._payload.matches() or self._matches_block() or self._matches_dechunked()
        holds_a_page = record.type in ("response", "resource", "conversion") and "warc-truncated" not in record.fields
        if holds_a_page and (self._payload or self._block) and not record.verified:
            raise BrokenError("its content does not match its digest")

    def _matches_block(self) -> bool:
        return bool(self._block) and self._block.update(b"".join(self._put_off or ())).matches()

    def _matches_dechunked(self) -> bool:
        try:
            return bool(self._chunked and Digest(self._declared).update(dechunk(b"".join(self._chunked))).matches())
        except BrokenError:
            return False


MAX_HEAD = 1 << 22
NUMBERED = 10**15
"""A record in the middle of a compressed frame has no offset. It is known by this plus its number in the file."""

_CONVERTED = "as when git or FTP takes a file for text; copy it again as binary (in .gitattributes: *.warc -text)"
DOUBLED_LINE_ENDS = f"its line ends were doubled, {_CONVERTED}"
_SHORTENED_LINE_ENDS = f"its line ends were changed from CRLF to LF, {_CONVERTED}"

Sink = Callable[[bytes], object]

_BLANK_LINE = re.compile(rb"\n\r?\n")
_LINE_END = re.compile(rb"\n")
_VERSION = re.compile(rb"WARC/\d\.\d+\r?\n")
_DOUBLED = re.compile(rb"WARC/\d\.\d+\r(?:\r+\n|\n\r\n|\n\n)")
_INNER_RECORD = re.compile(rb"WARC/1\.[01]\r\n(?:WARC|Content)-")
_FIELD_LENGTH = re.compile("[0-9]{1,18}")


@dataclass
class Fault:
    offset: int
    problem: str
    record: Record | None
    """What the damaged record says of itself, if that much could be read."""
    taints_frame: bool = False


class Walk:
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
        """Records that share a frame are held back until its checksum has been seen."""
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
        """The next record, its payload going to `sink`. With `trust_checksum`, zstd's stands in for the digests."""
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
                previous, self._last_bad_frame = self._last_bad_frame, frame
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
        """Returns the first few of them. Reaching the end of a frame this way tests its checksum."""
        first = b""
        while (ahead := self.bytes.peek(64)).startswith((b"\r", b"\n")):
            blanks = self.bytes.take(len(ahead) - len(ahead.lstrip(b"\r\n")))
            first = first or blanks
        return first

    def _read_head(self, offset: int) -> Record:
        if self._is_arc:
            head = head_from_arc(self._read_until(_LINE_END, MAX_HEAD))
        else:
            is_warc = self.bytes.peek(5) and b"WARC/".startswith(self.bytes.peek(5))
            if _DOUBLED.match(self.bytes.peek(16)):
                raise BrokenError(DOUBLED_LINE_ENDS)
            head = self._read_until(_BLANK_LINE, MAX_HEAD) if is_warc else None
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
        if record.type in ("response", "request", "revisit") and record.url.lower().startswith("http"):
            record.http_head = self._read_until(_BLANK_LINE, min(record.length, MAX_HEAD))
        is_trusted = trust_checksum and self.bytes.has_zstd_checksum and record.payload_digest
        check = None if is_trusted else DigestCheck(record)
        # Only here could a cut record run on into the next one unnoticed.
        may_swallow = self.bytes.packing is Packing.PLAIN or record.offset >= NUMBERED
        swallowed, edge = may_swallow and bool(_INNER_RECORD.search(record.http_head)), b""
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
        blanks, following = self._skip_blank_lines(), self.bytes.peek(5)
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
