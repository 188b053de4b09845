"""Saving space: deciding whether a new body is stored in full, as a revisit of its original, or as a delta.

A revisit or delta always refers to a full record, never to another revisit, and that record is read back first.
"""

import io
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta
from email.utils import parsedate_to_datetime
from functools import cached_property
from hashlib import blake2b
from pathlib import Path
from posixpath import basename
from typing import NamedTuple

from scrapeledger.archive.deltas import LARGEST_BODY, delta_fields, make_delta, read_whole, restore
from scrapeledger.archive.frames import Packer, Packing
from scrapeledger.archive.model import Headers, Pointer, header
from scrapeledger.archive.native import IndexEntry
from scrapeledger.archive.records import Record, one_line
from scrapeledger.archive.run_file import NewRecord
from scrapeledger.archive.seek import RecordReader
from scrapeledger.errors import Error
from scrapeledger.workspace.layout import Layout

MAX_AGE = timedelta(days=30)
"""After this a body is stored in full again, so that old runs can be pruned."""

_IDENTICAL = "http://netpreserve.org/warc/1.1/revisit/identical-payload-digest"
_NOT_MODIFIED = "http://netpreserve.org/warc/1.1/revisit/server-not-modified"
_REMEMBERED = 2048
_DELTA_FIELDS_BYTES = 100
_SMALLEST_BODY = 256
_BEST_RATIO = 100
"""Hardly any page compresses better than this, so a smaller delta is used without comparing sizes."""


@dataclass(frozen=True)
class KeptResponse:
    """A full record, or a restored delta, that has just been read back without error."""

    at: Pointer
    record: Record
    is_delta: bool = False

    @cached_property
    def validators(self) -> dict[str, str]:
        """The request headers that ask whether it has changed."""
        return _validators_in(self.record.headers)

    def can_validate(self, url: str) -> bool:
        """Whether a 304 from `url` can mean this response."""
        return self.record.status == 200 and self.record.url == one_line(url) and bool(self.validators)

    def is_confirmed_by(self, headers: Headers) -> bool:
        """Whether a 304 with these headers refers to this response. Servers weaken an ETag when they compress."""
        for name in ("etag", "last-modified"):
            if named := header(headers, name):
                return named.removeprefix("W/") == (header(self.record.headers, name) or "").removeprefix("W/")
        return True


class _Indexed(NamedTuple):
    """What the index says of a page's last capture."""

    original_at: Pointer
    delta_at: Pointer | None
    growth: int
    digest_hash: int
    """A quick way to rule out a changed page. A match is confirmed against the record itself."""
    has_validators: bool
    asked_with: str


class Originals:
    """Each page's last capture and its original, by the page's key, as read from the indexes of earlier runs."""

    def __init__(self, workspace: Layout, folder: Path, now: datetime) -> None:
        self.now = now
        self._workspace, self._folder = workspace, folder
        self._records = RecordReader(workspace)
        self._files: dict[str, str | None] = {}
        self._indexed: dict[bytes, _Indexed] = {}
        self._checked: dict[Pointer, KeptResponse] = {}
        self._last_read: tuple[KeptResponse, bytes] | None = None
        """Cached, because consecutive versions of a file in git share one original."""

    def close(self) -> None:
        self._records.close()

    def learn(self, entries: Iterable[tuple[str, IndexEntry]]) -> None:
        """Replace what is known with these captures. They come newest first, each with the name of its file."""
        self._indexed = {}
        for name, entry in entries:
            note = entry.note
            original_name, offset = note.body_at or (name, entry.offset)
            original_file = self._file(original_name)
            if not entry.payload_digest or note.failure or not original_file:
                continue
            delta_at = None
            if note.is_delta:
                delta_at = Pointer(self._file(name) or name, entry.offset)
            indexed = _Indexed(
                Pointer(original_file, offset),
                delta_at,
                note.growth,
                hash(entry.payload_digest),
                note.has_validators,
                sys.intern(note.asked_with),
            )
            self._indexed.setdefault(_short(note.key), indexed)

    # Conditional requests

    def validators(self, key: str, asked_with: str) -> dict[str, str]:
        """Headers for a conditional request, if RFC 9111 lets a 304 be answered from what is kept."""
        indexed = self._indexed.get(_short(key))
        if not indexed or not indexed.has_validators:
            return {}
        last = self.last_response(key)
        if not last:
            return {}
        varies_by = _listed(last.record.headers, "vary") - {"accept-encoding"}
        # The values of cookies are not kept, so they cannot be compared.
        if varies_by & {"*", "cookie"} or (varies_by and indexed.asked_with != asked_with):
            return {}
        return last.validators

    def last_response(self, key: str) -> KeptResponse | None:
        """What a 304 for this page would confirm, if its original is young enough and it can be read back whole."""
        indexed = self._indexed.get(_short(key))
        if not indexed:
            return None
        last = self._original(indexed.original_at)
        if last and indexed.delta_at:
            last = self._read_back(indexed.delta_at, indexed.original_at)
        if last and last.record.type != "conversion" and hash(last.record.payload_digest) == indexed.digest_hash:
            return last
        return None

    def body_of_delta(self, key: str) -> bytes:
        """The body of a `last_response` that is a delta. Raises UnreadableCaptureError."""
        indexed = self._indexed[_short(key)]
        assert indexed.delta_at
        return restore(self._records, indexed.delta_at, indexed.original_at)[1]

    # Shortening

    def shorten(self, capture: NewRecord, packer: Packer) -> KeptResponse | None:
        """Turn a full capture into a revisit or a delta if that saves space, and then return its original."""
        note = capture.note
        assert note
        indexed = self._indexed.get(_short(note.key)) if self._indexed else None
        if not indexed:
            return None
        digest = capture.fields["WARC-Payload-Digest"]
        # A plain revisit can only represent a response, so a rendered document is a delta even if unchanged.
        may_repeat = capture.fields["WARC-Type"] != "conversion"
        if may_repeat and not indexed.delta_at and indexed.digest_hash == hash(digest):
            original, body = self._original(indexed.original_at), None
        elif _may_be_delta(capture, packer):
            original, body = self._original_with_body(indexed.original_at)
        else:
            return None
        if not original or original.record.type != capture.fields["WARC-Type"]:
            return None
        if may_repeat and original.record.payload_digest == digest:
            refer(capture, original)
            note.growth = indexed.growth
            return original
        full_size = capture.body_size
        if body is None or not _turn_into_delta(capture, original.at, body, indexed.growth, packer):
            return None
        note.body_at = (basename(original.at.file), original.at.offset)
        note.is_delta = True
        note.growth = indexed.growth + _excess(capture.body_size, full_size)
        return original

    def shorten_behind(self, response: NewRecord, document: KeptResponse, packer: Packer) -> None:
        """Store a rendered page's raw response as a delta of the raw response that belongs to `document`."""
        if not _may_be_delta(response, packer) or response.fields.get("WARC-Truncated"):
            return
        try:
            companions = self._records.companions(document.at)
        except (Error, OSError):
            return
        for at in companions[:1]:
            original, body = self._original_with_body(at)
            if original and body is not None:
                _turn_into_delta(response, at, body, 0, packer)

    def _file(self, name: str) -> str | None:
        """The file's pointer name, or None if it is not on this disk. A crawl never opens cold storage."""
        if name not in self._files:
            path = self._folder / name
            self._files[name] = self._workspace.relative(path) if path.exists() else None
        return self._files[name]

    def _original(self, at: Pointer) -> KeptResponse | None:
        original = self._read_back(at)
        return original if original and self._is_usable(original.record) else None

    def _original_with_body(self, at: Pointer) -> tuple[KeptResponse, bytes] | tuple[None, None]:
        if not self._last_read or self._last_read[0].at != at:
            try:
                record, body = read_whole(self._records, at)
            except (Error, OSError):
                return None, None
            self._last_read = KeptResponse(at, record), body
        return self._last_read if self._is_usable(self._last_read[0].record) else (None, None)

    def _read_back(self, at: Pointer, original_at: Pointer | None = None) -> KeptResponse | None:
        """The full record at `at`, or with `original_at` the restored delta. None if it cannot be read."""
        if at not in self._checked:
            try:
                record = restore(self._records, at, original_at)[0] if original_at else self._records.read(at)
            except (Error, OSError):
                return None
            if len(self._checked) >= _REMEMBERED:
                del self._checked[next(iter(self._checked))]
            self._checked[at] = KeptResponse(at, record, is_delta=original_at is not None)
        return self._checked[at]

    def _is_usable(self, record: Record) -> bool:
        is_young = record.date is not None and timedelta(0) <= self.now - record.date < MAX_AGE
        return is_young and record.type in ("response", "resource", "conversion")


def refer(capture: NewRecord, original: KeptResponse) -> None:
    """Turn a capture that is a 304, or has the same body as `original`, into a revisit of it."""
    note, record = capture.note, original.record
    assert note
    not_modified = note.status == 304
    note.body_at = (basename(original.at.file), original.at.offset)
    if not_modified:
        note.status, note.content_type = record.status, header(record.headers, "content-type")
    if not capture.start:
        capture.fields["Content-Type"] = None  # Nothing is left of the block.
    capture.body, capture.body_size = None, 0
    capture.fields |= {
        "WARC-Type": "revisit",
        "WARC-Profile": _NOT_MODIFIED if not_modified else _IDENTICAL,
        "WARC-Payload-Digest": record.payload_digest,
        "WARC-Truncated": None if not_modified else "length",
        "WARC-Refers-To": f"<{record.id}>",
        "WARC-Refers-To-Target-URI": record.url,
        "WARC-Refers-To-Date": record.fields["warc-date"],
    }


def _may_be_delta(record: NewRecord, packer: Packer) -> bool:
    """Only zstd archives get deltas. A `.warc.gz` is meant for other tools, which cannot read them."""
    return packer.packing is Packing.ZSTD and _SMALLEST_BODY <= record.body_size <= LARGEST_BODY


def _turn_into_delta(record: NewRecord, original_at: Pointer, original: bytes, growth: int, packer: Packer) -> bool:
    """Store a delta, unless the `growth` so far plus two more deltas would cost as much as a full copy."""
    body = record.payload()
    delta = make_delta(original, body)
    if delta is None:
        return False
    cost = growth + 2 * len(delta) + _DELTA_FIELDS_BYTES
    if cost > len(body) // _BEST_RATIO and cost >= packer.packed_size(body):
        return False
    record.fields = delta_fields(record.fields, original_at)
    record.body, record.body_size = io.BytesIO(delta), len(delta)
    return True


def _excess(delta_size: int, body_size: int) -> int:
    """The part of a delta that a newer original would have saved. Tokens and times differ from any original."""
    return max(0, delta_size - 128 - body_size // 512)


def _validators_in(headers: Headers) -> dict[str, str]:
    """The headers that ask whether this response has changed."""
    if "no-store" in _listed(headers, "cache-control"):
        return {}
    modified = header(headers, "last-modified")
    found = {
        "If-None-Match": header(headers, "etag"),
        "If-Modified-Since": modified if modified and _is_settled(modified, header(headers, "date")) else None,
    }
    return {name: value for name, value in found.items() if value and value.isascii() and value.isprintable()}


def _listed(headers: Headers, name: str) -> set[str]:
    """The members, in lower case, of a header that is a list and may come several times."""
    values = (value for key, value in headers if key.lower() == name)
    return {member.strip().lower() for value in values for member in value.split(",") if member.strip()}


def _is_settled(modified: str, sent: str | None) -> bool:
    """Whether Last-Modified is safe to use. A page sent in the second of a change can change again unnoticed."""
    try:
        return sent is None or parsedate_to_datetime(modified) < parsedate_to_datetime(sent)
    except (ValueError, TypeError, OverflowError):
        return False


def _short(key: str) -> bytes:
    """A 16-byte hash of a key, to save memory: one is held for every page of a run."""
    return blake2b(key.encode(errors="backslashreplace"), digest_size=16).digest()
