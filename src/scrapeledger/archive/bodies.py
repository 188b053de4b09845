"""Decoding HTTP bodies, which may be chunked, compressed, truncated or mislabelled."""

import re
import zlib

from scrapeledger.archive.frames import CHUNK, Packing
from scrapeledger.archive.model import BrokenError, Headers, TooLargeError, header
from scrapeledger.formats.truncation import ends_early

_CHUNK_LINE = re.compile(rb"([0-9a-fA-F]{1,16})[ \t]*(?:;[^\r\n]*)?\r?\n")
_LINE_END = re.compile(rb"\r?\n")
_BINARY = re.compile(rb"[\x00-\x08\x0e-\x1a\x1c-\x1f]")
_DOCUMENT = re.compile(rb"(?:\xef\xbb\xbf)?\s*[<{\[]|[\t\r\n -~]{24}")
_CODECS = {"gzip": "gzip", "x-gzip": "gzip", "br": "brotli", "zstd": "zstd"}
_MAGIC = {"gzip": Packing.GZIP.value[:2], "zstd": Packing.ZSTD.value}
_MAX_CODINGS = 5


def decode_body(payload: bytes, headers: Headers, limit: int) -> bytes:
    """The body without its transfer and content codings. Raises BrokenError, and TooLargeError past `limit` bytes."""
    transfer = _codings(headers, "transfer-encoding")
    content = _codings(headers, "content-encoding")
    declared = (header(headers, "content-length") or "").strip()
    if not transfer and re.fullmatch("[0-9]{1,18}", declared) and len(payload) < int(declared):
        raise BrokenError(f"the response is cut short, at {len(payload):,} of {int(declared):,} bytes")
    if len(content + transfer) > _MAX_CODINGS:
        raise BrokenError(f"the body has over {_MAX_CODINGS} layers of encoding")
    for coding in reversed(content + transfer):
        payload = dechunk(payload) if coding == "chunked" else _decompress(payload, coding, limit)
    if len(payload) > limit:
        raise TooLargeError
    return payload


def check_ending(body: bytes, headers: Headers) -> None:
    """Raise BrokenError if the body stops in mid-text and only the closed connection marked its end."""
    if not has_marked_end(headers) and ends_early(body, (header(headers, "content-type") or "").lower()):
        raise BrokenError("the response was cut short: it ends in mid-text")


def has_marked_end(headers: Headers) -> bool:
    """Whether a length, chunks or compression show where the body ends."""
    codings = {*_codings(headers, "transfer-encoding"), *_codings(headers, "content-encoding")}
    return header(headers, "content-length") is not None or not codings.isdisjoint({"chunked", "deflate", *_CODECS})


def dechunk(payload: bytes) -> bytes:
    """The payload without its chunk framing.

    Many tools store the body de-chunked and keep the header, so one with no first chunk is left alone.
    """
    parts: list[bytes] = []
    at = 0
    may_be_cut = False
    while line := _CHUNK_LINE.match(payload, at):
        size = int(line[1], 16)
        if not size and (parts or not payload[line.end() :].strip()):
            return b"".join(parts)
        end = min(line.end() + size, len(payload))
        line_end = _LINE_END.match(payload, end)
        if not size or not line_end:
            may_be_cut = line[0].endswith(b"\r\n") and end >= len(payload) - 1
            break
        parts.append(payload[line.end() : end])
        at = line_end.end()
    if not parts and not may_be_cut:
        return payload
    if parts and payload[at:].rstrip() == b"0":
        return b"".join(parts)
    raise BrokenError("the chunked body is cut short or malformed")


def _codings(headers: Headers, name: str) -> list[str]:
    values = ",".join(value for key, value in headers if key.lower() == name)
    return re.findall(r"[^\s,]+", values.lower())


def _decompress(data: bytes, coding: str, limit: int) -> bytes:
    codec = _CODECS.get(coding)
    if not data or not (codec or coding == "deflate"):
        return data  # Browsers also ignore codings such as `identity`, `none` and `utf-8`.
    if codec in _MAGIC and not data.startswith(_MAGIC[codec]) and not _BINARY.search(data, 0, 512):
        return data  # It was stored decompressed, but kept its original header.
    try:
        return _unpack(data, codec, limit) if codec else _inflate(data, limit)
    except (OSError, zlib.error) as error:
        if _DOCUMENT.match(data) and not _BINARY.search(data):
            return data
        raise BrokenError(f"the {coding} body is cut short or corrupt") from error


def _unpack(data: bytes, codec: str, limit: int) -> bytes:
    import pyarrow  # Slow to load, and our own archives never need it.

    parts, size = [], 0
    with pyarrow.CompressedInputStream(pyarrow.BufferReader(data), codec) as stream:
        while part := stream.read(8 * CHUNK):
            size += len(part)
            if size > limit:
                raise TooLargeError
            parts.append(part)
    return b"".join(parts)


def _inflate(data: bytes, limit: int) -> bytes:
    """Servers send `deflate` both with and without the zlib wrapper."""
    is_wrapped = data[0] & 0x0F == 8 and int.from_bytes(data[:2], "big") % 31 == 0
    inflater = zlib.decompressobj(wbits=15 if is_wrapped else -15)
    body = inflater.decompress(data, limit + 1)
    if len(body) > limit:
        raise TooLargeError
    if not inflater.eof or len(inflater.unused_data) > 8:
        raise zlib.error("the stream and the body end in different places")
    return body
