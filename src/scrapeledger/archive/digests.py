"""Checking a record against the digests that it declares."""

import base64
import hashlib

from scrapeledger.archive.bodies import dechunk
from scrapeledger.archive.record import Record
from scrapeledger.archive.unpack import BrokenError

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
