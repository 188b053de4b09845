"""Deltas: revisits that hold a zstd frame of their body, made with their original's body as its dictionary.

`docs/captures.md` describes the record. It has no WARC-Refers-To, since a reader that ignores the profile would follow
that, and take the original's body for this one.
"""

import hashlib
from posixpath import basename, dirname, join

import zstandard

from scrapeledger.archive import native
from scrapeledger.archive.model import BrokenError, Damage, DamagedCaptureError, Pointer, TooLargeError
from scrapeledger.archive.records import DELTA_FIELD, Record, changed
from scrapeledger.archive.seek import Payload, RecordReader

LARGEST_BODY = 64 << 20
"""Both bodies are held in memory, with tables of several times their size."""

_PROFILE = "urn:scrapeledger:revisit:zstd-delta"
_ORIGINAL_FIELD = "Scrape-Original"
_LARGEST_PAGE = 1 << 20


def make_delta(original: bytes, body: bytes) -> bytes | None:
    """Compress `body` against `original`. Returns None unless the result decompresses to `body` again."""
    parameters = _parameters(len(original), len(body))
    dictionary = _as_dictionary(original)
    try:
        delta = zstandard.ZstdCompressor(dict_data=dictionary, compression_params=parameters).compress(body)
        if zstandard.ZstdDecompressor(dictionary).decompress(delta) == body:
            return delta
    except zstandard.ZstdError:
        pass  # Short of memory. The body can still be stored in full.
    return None


def delta_fields(fields: dict[str, str | None], original: Pointer) -> dict[str, str | None]:
    """The WARC fields of a delta, given those of the full record that it replaces."""
    kind = fields["WARC-Type"]
    changed = fields | {"WARC-Type": "revisit", "WARC-Profile": _PROFILE, DELTA_FIELD: kind}
    changed[_ORIGINAL_FIELD] = f"{basename(original.file)} {original.offset}"
    if kind != "response":
        changed["Content-Type"] = "application/zstd"
    if kind == "conversion":
        changed["WARC-Concurrent-To"] = changed.pop("WARC-Refers-To")
    return changed


def original_of(delta: Record, beside: str) -> Pointer:
    """The pointer to a delta's original, which is in the same folder as the file `beside`."""
    name, _, offset = delta.fields.get(_ORIGINAL_FIELD.lower(), "").rpartition(" ")
    return Pointer(join(dirname(beside), basename(name)), int(offset) if offset.isdecimal() else 0)


def restore(records: RecordReader, at: Pointer, original_at: Pointer) -> tuple[Record, bytes]:
    """Rebuild the full record and body of the delta at `at`. Raises DamagedCaptureError."""
    record, delta = read_whole(records, at)
    original = read_whole(records, original_at)[1]
    try:
        body = _apply(original, delta, record.payload_digest)
    except (BrokenError, zstandard.ZstdError) as error:
        problem = f"it does not give the body of the delta in {at.file} at byte {at.offset:,} ({error})"
        damage = Damage(original_at.file, original_at.offset, problem)
        raise DamagedCaptureError(f"{damage}. Restore the file from a backup.") from None
    return _in_full(record, len(body)), body


def read_whole(records: RecordReader, at: Pointer) -> tuple[Record, bytes]:
    """A delta or an original, with its payload."""
    payload = Payload(LARGEST_BODY)
    try:
        return records.read(at, payload.add), b"".join(payload.parts)
    except TooLargeError:
        raise DamagedCaptureError(f"The record in {at.file} at byte {at.offset:,} is too large for a delta.") from None


def _parameters(original_size: int, body_size: int) -> zstandard.ZstdCompressionParameters:
    """Compression settings large enough to search the whole original.

    The default window and tables cover only the end of a large original, and then find almost no matches.
    """
    reach = max(13, (original_size + body_size - 1).bit_length())
    if original_size <= _LARGEST_PAGE:
        level, tables = 3, {"hash_log": reach - 3, "chain_log": reach - 4}
    else:
        # Slower, but the levels below 5 look at no more than 16 MB of a dictionary.
        level, tables = 6, {"hash_log": reach - 2}
    return zstandard.ZstdCompressionParameters.from_level(
        level, source_size=body_size, dict_size=original_size, window_log=reach, **tables
    )


def _apply(original: bytes, delta: bytes, digest: str | None) -> bytes:
    # The library allocates whatever size a frame declares.
    if not 0 <= zstandard.frame_content_size(delta) <= LARGEST_BODY:
        raise BrokenError("the delta declares an impossible size")
    body = zstandard.ZstdDecompressor(_as_dictionary(original)).decompress(delta)
    if f"sha256:{hashlib.sha256(body).hexdigest()}" != digest:
        raise BrokenError("the result does not match its digest")
    return body


def _as_dictionary(original: bytes) -> zstandard.ZstdCompressionDict:
    """The original as a raw-content dictionary, even if the page starts with zstd's magic bytes."""
    return zstandard.ZstdCompressionDict(original, dict_type=zstandard.DICT_TYPE_RAWCONTENT)


def _in_full(delta: Record, size: int) -> Record:
    """The reverse of `delta_fields`."""
    changes: dict[str, str | None] = {"WARC-Type": delta.full_type}
    changes |= dict.fromkeys(("WARC-Profile", DELTA_FIELD, _ORIGINAL_FIELD))
    if delta.full_type == "conversion":
        changes |= {"WARC-Refers-To": delta.fields.get("warc-concurrent-to"), "WARC-Concurrent-To": None}
    if entry := native.entry_of(delta):
        changes[native.PAGE_FIELD] = entry.note.in_full().to_json()
        if delta.full_type != "response":
            changes["Content-Type"] = entry.note.content_type
    return changed(delta, changes, delta.http_head, size)
