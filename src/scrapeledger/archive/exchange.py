"""What `fetch` hands over, and the records that it becomes."""

import hashlib
import io
from collections.abc import Iterator
from dataclasses import dataclass
from posixpath import basename
from typing import BinaryIO

from scrapeledger.archive import format
from scrapeledger.archive import reader as revisits
from scrapeledger.archive.format import Facts
from scrapeledger.archive.model import Exchange, PageNote, header
from scrapeledger.archive.revisits import EarlierResponses, Original
from scrapeledger.archive.warc.frames import CHUNK
from scrapeledger.archive.warc.records import HTTP_REQUEST, HTTP_RESPONSE, format_date, new_id, one_line

RENDERED_TYPE = "text/html; charset=utf-8"
_MAX_FAILURE = 1000


@dataclass
class NewRecord:
    fields: dict[str, str | None]
    start: bytes = b""
    """The block, or its HTTP head if `body` follows."""
    body: BinaryIO | None = None
    body_size: int = 0
    facts: Facts | None = None


def records_of(exchange: Exchange, page: PageNote | None, earlier: EarlierResponses) -> list[NewRecord]:
    """The records in file order. What a capture's page led to comes first, so no crash keeps one without the other."""
    shared = {"WARC-Date": format_date(exchange.started_at), "WARC-Target-URI": exchange.url}
    facts = _facts(exchange, page) if page else None
    if exchange.status is None:
        answer = _no_answer(exchange, shared)
    else:
        answer = _response(exchange, shared, facts if exchange.rendered is None else None, earlier)
    records, answer_id = [answer], answer.fields["WARC-Record-ID"]
    if exchange.rendered is not None and exchange.status is not None and facts:
        facts.content_type = RENDERED_TYPE
        digest = _measure(io.BytesIO(exchange.rendered))[0]
        about = {"WARC-Refers-To": answer_id, "WARC-Payload-Digest": digest, "Content-Type": RENDERED_TYPE}
        records.insert(0, NewRecord(fields_for("conversion") | shared | about, exchange.rendered))
    if facts:
        records[0].facts = facts
        records[0].fields[format.PAGE_FIELD] = format.page_field(facts)
    if page and page.found:
        about = {"WARC-Concurrent-To": records[0].fields["WARC-Record-ID"], format.PART_FIELD: format.FOUND}
        about["Content-Type"] = "application/octet-stream"
        records.insert(0, NewRecord(fields_for("metadata") | shared | about, page.found))
    if exchange.request_head:
        message = exchange.request_head.rstrip(b"\r\n") + b"\r\n\r\n" + exchange.request_body
        about = {"WARC-Concurrent-To": answer_id, "Content-Type": HTTP_REQUEST}
        records.append(NewRecord(fields_for("request") | shared | about, message))
    return records


def fields_for(kind: str) -> dict[str, str | None]:
    return {"WARC-Type": kind, "WARC-Record-ID": new_id()}


def chunks_of(body: BinaryIO | None) -> Iterator[bytes]:
    if body:
        body.seek(0)
        while chunk := body.read(CHUNK):
            yield chunk


def _facts(exchange: Exchange, page: PageNote) -> Facts:
    failure = exchange.failure
    if exchange.truncated:
        failure = failure or f"the response is cut short ({exchange.truncated})"
    if exchange.status is None:
        failure = failure or "no response came"
    content_type = next((value for name, value in reversed(exchange.headers) if name.lower() == b"content-type"), None)
    return Facts(
        page.role,
        _encodable(page.key),
        _encodable(page.requested_url),
        tuple(map(_encodable, page.redirects)),
        page.gave_links,
        page.ends_count,
        exchange.status,
        one_line(content_type[:256].decode(errors="replace")) if content_type else None,
        one_line(failure[:_MAX_FAILURE]) if failure else None,
    )


def _no_answer(exchange: Exchange, shared: dict[str, str]) -> NewRecord:
    block = f"failure: {one_line(exchange.failure or 'no response came')}\r\n".encode()
    return NewRecord(fields_for("metadata") | shared | {"Content-Type": "application/warc-fields"}, block)


def _response(exchange: Exchange, shared: dict[str, str], facts: Facts | None, earlier: EarlierResponses) -> NewRecord:
    digest, size = _measure(exchange.body)
    about = {"WARC-IP-Address": exchange.ip, "WARC-Payload-Digest": digest, "WARC-Truncated": exchange.truncated}
    fields = fields_for("response") | shared | about | {"Content-Type": HTTP_RESPONSE}
    head = _http_head(exchange, size)
    if not facts or facts.failure:
        return NewRecord(fields, head, exchange.body, size)
    # Validators go with the first request for a page, so those from the end of a redirect are of no use.
    can_validate = not facts.redirects and exchange.request_head.startswith(b"GET ")
    if original := _original(exchange, facts.key, digest, earlier):
        facts.has_validators = can_validate and _validates(original, exchange.url)
        return NewRecord(fields | _refer(original, facts), head)
    if can_validate and exchange.status == 200:
        facts.has_validators = any(name.lower() in (b"etag", b"last-modified") for name, _ in exchange.headers)
    return NewRecord(fields, head, exchange.body, size)


def _original(exchange: Exchange, key: str, digest: str, earlier: EarlierResponses) -> Original | None:
    if exchange.status != 304:
        return earlier.with_digest(key, digest)
    original = earlier.original(key)
    return original if original and _validates(original, exchange.url) else None


def _validates(original: Original, url: str) -> bool:
    """Whether a 304 from `url` can mean this response."""
    record = original.record
    return record.status == 200 and record.url == one_line(url) and bool(original.validators)


def _refer(original: Original, facts: Facts) -> dict[str, str | None]:
    """Make `facts` those of a revisit, and return the fields that go with that."""
    record, not_modified = original.record, facts.status == 304
    facts.body_at = (basename(original.at.file), original.at.offset)
    if not_modified:
        facts.status, facts.content_type = record.status, header(record.headers, "content-type")
    return {
        "WARC-Type": "revisit",
        "WARC-Profile": revisits.NOT_MODIFIED if not_modified else revisits.IDENTICAL,
        "WARC-Payload-Digest": record.payload_digest,
        "WARC-Truncated": None if not_modified else "length",
        "WARC-Refers-To": f"<{record.id}>",
        "WARC-Refers-To-Target-URI": record.url,
        "WARC-Refers-To-Date": record.fields["warc-date"],
    }


def _measure(body: BinaryIO | None) -> tuple[str, int]:
    digest, size = hashlib.sha256(), 0
    for chunk in chunks_of(body):
        digest.update(chunk)
        size += len(chunk)
    return f"sha256:{digest.hexdigest()}", size


def _http_head(exchange: Exchange, size: int) -> bytes:
    lines = [one_line(f"{exchange.http_version} {exchange.status} {exchange.reason}").encode()]
    length, is_renamed = b"%d" % size, False
    for name, value in exchange.headers:
        key = name.lower()
        if key in (b"content-encoding", b"transfer-encoding") or (key == b"content-length" and value != length):
            name, is_renamed = b"X-Crawler-" + name, True
        lines.append((name + b": " + value).replace(b"\r", b" ").replace(b"\n", b" "))
    if is_renamed and exchange.status != 304 and not any(line.lower().startswith(b"content-length:") for line in lines):
        lines.append(b"Content-Length: " + length)
    return b"\r\n".join(lines) + b"\r\n\r\n"


def _encodable(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()
