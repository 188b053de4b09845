"""The records that one exchange of a crawl becomes."""

import io
from dataclasses import replace

from msgspec import structs

from scrapeledger.archive import own
from scrapeledger.archive.model import NO_ROUTE, Exchange, PageNote, UnreadableCaptureError
from scrapeledger.archive.originals import KeptResponse, Originals, refer
from scrapeledger.archive.revisits import updated_by_304
from scrapeledger.archive.run_file import NewRecord, RunFile, encodable
from scrapeledger.archive.warc.records import HTTP_REQUEST, HTTP_RESPONSE, format_date, one_line, parse_headers

_MAX_FAILURE = 1000


def records_of(exchange: Exchange, page: PageNote | None, file: RunFile, originals: Originals) -> list[NewRecord]:
    """The records in file order. What a capture's page led to comes first, so no crash keeps one without the other."""
    response = _response(exchange, file)
    records = [response]
    if page:
        capture = _capture(exchange, page, response, file, originals)
        if capture is not response:
            records.insert(0, capture)
        records = found_records(page, capture, file) + records
    if exchange.request_head:
        message = exchange.request_head.rstrip(b"\r\n") + b"\r\n\r\n" + exchange.request_body
        about = {"WARC-Concurrent-To": response.fields["WARC-Record-ID"], "Content-Type": HTTP_REQUEST}
        records.append(NewRecord(file.fields_for("request") | _when_and_where(response) | about, message))
    return records


def found_records(page: PageNote, capture: NewRecord, file: RunFile) -> list[NewRecord]:
    """The record of what the page led to, if it led to anything."""
    if not page.found:
        return []
    about = {"WARC-Concurrent-To": capture.fields["WARC-Record-ID"], own.PART_FIELD: own.FOUND}
    about["Content-Type"] = "application/octet-stream"
    return [NewRecord(file.fields_for("metadata") | _when_and_where(capture) | about, page.found)]


def _capture(exchange: Exchange, page: PageNote, response: NewRecord, file: RunFile, originals: Originals) -> NewRecord:
    """The record that readers get for the page: the response, or one that stands before it."""
    facts = _facts(exchange, page)
    if exchange.rendered is not None and exchange.status is not None:
        document = _document(exchange, facts, response, file)
        if not facts.failure and (original := originals.shorten(document, file.packer)):
            originals.shorten_behind(response, original, file.packer)
        return document
    if facts.failure:
        response.facts = facts
        return response
    last = originals.last_response(facts.key) if exchange.status == 304 else None
    if last and not last.can_validate(exchange.url):
        last = None
    if last and last.is_delta:
        # A revisit of a delta would be a chain, so the response that the 304 confirms is stored again.
        if confirmed := _confirmed(exchange, response, last, originals, facts.key):
            again = _response(confirmed, file)
            again.fields["WARC-Concurrent-To"] = response.fields["WARC-Record-ID"]
            return _capture(confirmed, page, again, file, originals)
        last = None
    response.facts = facts
    if last:
        refer(response, last)
    elif exchange.status != 304:
        last = originals.shorten(response, file.packer)
    # Validators go with the first request for a page, so those from the end of a redirect are of no use.
    if not facts.redirects and exchange.request_head.startswith(b"GET ") and not _is_no_store(exchange):
        if last and not facts.is_delta:
            facts.has_validators = last.can_validate(exchange.url)
        elif exchange.status == 200:
            facts.has_validators = any(name.lower() in (b"etag", b"last-modified") for name, _ in exchange.headers)
    return response


def _confirmed(
    exchange: Exchange, not_modified: NewRecord, last: KeptResponse, originals: Originals, key: str
) -> Exchange | None:
    """The exchange as it would have been without the condition. None if the body has been lost since it was asked."""
    try:
        body = originals.body_of_delta(key)
    except UnreadableCaptureError:
        return None
    headers = updated_by_304(last.record.headers, parse_headers(not_modified.start))
    sent = [(name.encode(), value.encode()) for name, value in headers]
    return replace(exchange, status=200, reason="OK", headers=sent, body=io.BytesIO(body))


def _facts(exchange: Exchange, page: PageNote) -> PageNote:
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
        route=NO_ROUTE if page.route == NO_ROUTE else page.route,  # Only that very object is left out when stored.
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


def _document(exchange: Exchange, facts: PageNote, response: NewRecord, file: RunFile) -> NewRecord:
    facts.content_type = exchange.rendered_type
    about = {"WARC-Refers-To": response.fields["WARC-Record-ID"], "Content-Type": facts.content_type}
    record = NewRecord(file.fields_for("conversion") | _when_and_where(response) | about, facts=facts)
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
