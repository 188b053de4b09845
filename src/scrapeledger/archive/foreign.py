"""Finding the pages in another tool's archive, which has no index and does not say why a URL was fetched.

`read_responses` scans a file for its responses. `fold_into_pages` drops assets and retries, and follows redirects.
"""

import re
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import partial
from typing import NamedTuple
from urllib.parse import urldefrag, urljoin

from scrapeledger.archive.deltas import original_of
from scrapeledger.archive.model import Capture, Damage, Pointer, Route, header
from scrapeledger.archive.records import NUMBERED, Fault, Record, RecordCursor, parse_date
from scrapeledger.archive.storage import open_warc
from scrapeledger.errors import Error
from scrapeledger.workspace.layout import Layout

SECTION_BYTES = 4 << 20
_RETRY_WINDOW = timedelta(hours=1)
_SOON = timedelta(minutes=1)
_REDIRECT_WINDOW = timedelta(days=1)

_ASSET_TYPE = re.compile(r"\s*(?:image/|audio/|video/|font/|text/css|[\w/.+-]*(?:script|font|wasm))", re.IGNORECASE)
_ASSET_URL = re.compile(
    r"[^?#]*//[^?#]*/[^?#]*\.(?:css|m?js|png|jpe?g|gif|webp|avif|svg|ico|woff2?|[ot]tf|eot|mp[34]|webm)(?:[?#]|$)",
    re.IGNORECASE,
)
_ROBOTS_URL = re.compile(r"\w+://[^/]*/robots\.txt(?:[?#]|$)", re.IGNORECASE)
_DOCUMENT_TYPE = re.compile(r"html|json|xml|csv", re.IGNORECASE)
_DEFAULT_PORT = re.compile(r"^(http://[^/]*):80(?=/|$)|^(https://[^/]*):443(?=/|$)")


@dataclass(slots=True)
class ResponseRecord:
    """The parts of a `response`, `resource` or `revisit` record that are needed to find pages."""

    id: str
    at: Pointer
    url: str
    date: datetime | None
    status: int | None
    content_type: str | None
    location: str | None
    etag: str | None
    payload_digest: str | None
    is_revisit: bool
    refers_to: tuple[str, str, datetime | None] | None
    """The record id, URL and date of the original, as far as they are given."""
    failure: str | None
    body_at: Pointer | None = None
    """Set by the scan only for a delta, which occurs when one of our files is among another tool's."""
    method: str = "GET"
    request_digest: str | None = None

    @classmethod
    def of(cls, record: Record, file: str, failure: str | None) -> "ResponseRecord":
        """The summary of a record in `file`. `failure` is any damage that the scan met in it."""
        headers, fields = record.headers, record.fields
        # Crawlers that make conditional requests may store the 304 as a plain response.
        is_revisit = record.type == "revisit" or record.status == 304
        if not is_revisit and record.status is None:
            failure = failure or "the record holds no HTTP response"
        if not is_revisit and ("warc-truncated" in fields or "warc-segment-number" in fields):
            failure = failure or f"the response is cut short ({fields.get('warc-truncated', 'in segments')})"
        date = parse_date(fields.get("warc-refers-to-date", ""))
        refers_to = (record.uri("warc-refers-to"), record.uri("warc-refers-to-target-uri"), date)
        if not is_revisit:
            digest = record.payload_digest
        elif record.status == 304:
            digest = None  # Any that it declares may be that of its own empty body.
        else:
            digest = fields.get("warc-payload-digest")
        return cls(
            record.id,
            Pointer(file, record.offset),
            record.url,
            record.date,
            record.status,
            header(headers, "content-type"),
            header(headers, "location"),
            header(headers, "etag"),
            digest,
            is_revisit,
            refers_to if is_revisit else None,
            failure,
            original_of(record, file) if record.is_delta else None,
        )


def read_responses(
    workspace: Layout, name: str, damage: list[Damage], executor: Executor | None = None
) -> list[ResponseRecord]:
    """List the responses in one file, and append to `damage`. A damaged one with a readable URL is a failure."""
    responses: list[ResponseRecord] = []
    requests = _Requests()
    for found in scan_file(workspace, name, executor):
        if isinstance(found, Fault):
            damage.append(Damage(name, found.offset, found.problem))
            record, failure = found.record, str(damage[-1])
        else:
            record, failure = found, None
        if not record or not record.url.lower().startswith(("http://", "https://")):
            continue
        if record.full_type in ("response", "resource", "revisit"):
            responses.append(ResponseRecord.of(record, name, failure))
        requests.see(record)
    for response in responses:
        response.method, response.request_digest = requests.of(response.id)
    return responses


class _Requests:
    """Pairs requests with responses, by WARC-Concurrent-To in either direction or else by adjacent position."""

    def __init__(self) -> None:
        self._sent: dict[str, tuple[str, str | None]] = {}
        self._request_of: dict[str, str] = {}
        self._unpaired: Record | None = None

    def see(self, record: Record) -> None:
        if record.type not in ("request", "response", "revisit"):
            return
        partner = record.uri("warc-concurrent-to")
        previous = self._unpaired
        self._unpaired = None
        is_request = record.type == "request"
        if not partner and previous and previous.url == record.url and (previous.type == "request") != is_request:
            partner = previous.id
        if not partner:
            self._unpaired = record
        elif is_request:
            self._request_of[partner] = record.id
        else:
            self._request_of.setdefault(record.id, partner)
        if is_request:
            method = record.http_head.partition(b" ")[0].decode("latin-1")
            if method not in ("GET", ""):
                self._sent[record.id] = (method, record.payload_digest)

    def of(self, response_id: str) -> tuple[str, str | None]:
        """The method, and the digest of the request's body."""
        return self._sent.get(self._request_of.get(response_id, ""), ("GET", None))


def fold_into_pages(responses: list[ResponseRecord]) -> list[Capture]:
    """One capture per page: the last attempt, at the end of its redirects."""
    responses = _last_attempts([response for response in responses if response.method not in ("HEAD", "OPTIONS")])
    leads_to = _follow_redirects(responses)
    # Chains start at responses that no redirect points to, so only redirect loops are left for the end.
    targets = set(leads_to.values())
    seen: set[int] = set()
    chains = []
    for first in sorted(range(len(responses)), key=targets.__contains__):
        if first not in seen:
            chain = {first: None}
            last = first
            while last in leads_to and leads_to[last] not in chain:
                last = leads_to[last]
                chain[last] = None
            seen.update(chain)
            chains.append(list(chain))
    chains.sort(key=lambda chain: chain[-1])  # In file order, which is the cheap order to read them in.
    hops = ([responses[number] for number in chain] for chain in chains)
    return [_capture(chain) for chain in hops if may_be_page(chain[-1]) and not _ROBOTS_URL.match(chain[0].url)]


def may_be_page(response: ResponseRecord) -> bool:
    """False for robots.txt, images, styles, scripts and the like."""
    if response.method in ("HEAD", "OPTIONS", "CONNECT") or _ROBOTS_URL.match(response.url):
        return False
    if _is_redirect(response):
        return not _ASSET_URL.match(response.url)
    kind = response.content_type or ""
    if response.status == 200 and _DOCUMENT_TYPE.search(kind) and not _ASSET_TYPE.match(kind):
        return True
    # A missing image comes back as an HTML error page, so the URL is checked too.
    return not _ASSET_TYPE.match(kind) and not _ASSET_URL.match(response.url)


def _capture(chain: list[ResponseRecord]) -> Capture:
    last = chain[-1]
    lost = f"it redirects to {last.location}, which leads to no page in the archive" if _is_redirect(last) else None
    return Capture(
        last.id,
        last.at,
        chain[0].url,
        last.url,
        last.date,
        last.status,
        last.content_type,
        last.payload_digest,
        last.body_at,
        tuple(hop.url for hop in chain[:-1]),
        failure=last.failure or lost,
        route=Route(moved=len(chain) > 1 and all(hop.status in (301, 308) for hop in chain[:-1])),
    )


def _last_attempts(responses: list[ResponseRecord]) -> list[ResponseRecord]:
    """Drop the failed responses that were retried soon afterwards."""
    following: dict[tuple[str, str | None], ResponseRecord] = {}
    retried = set()
    for response in sorted(responses, key=_moment)[::-1]:
        request = (response.url, response.request_digest)
        later = following.get(request)
        if later and _invites_retry(response) and _moment(later) - _moment(response) <= _RETRY_WINDOW.total_seconds():
            retried.add(response.at)
        following[request] = response
    return [response for response in responses if response.at not in retried]


def _follow_redirects(responses: list[ResponseRecord]) -> dict[int, int]:
    """Map the index of each redirect in `responses` to the index of its target."""
    redirects = [(number, response) for number, response in enumerate(responses) if _is_redirect(response)]
    if not redirects:
        return {}
    visits = defaultdict(list)
    for number, response in sorted(enumerate(responses), key=lambda pair: _moment(pair[1])):
        visits[_normal(response.url, "")].append((_moment(response), number))
    targets = {
        number: _nearest(visits[_normal(response.url, response.location)], (_moment(response), number))
        for number, response in redirects
    }
    return {number: target for number, target in targets.items() if target is not None}


def _nearest(visits: list[tuple[float, int]], redirect: tuple[float, int]) -> int | None:
    """The next visit if it came soon. Otherwise the nearest, since a crawler may have had the page already."""
    place = bisect_right(visits, redirect)
    later = visits[place : place + 1]
    if later and later[0][0] - redirect[0] <= _SOON.total_seconds():
        return later[0][1]
    place = bisect_left(visits, redirect)
    gaps = [(abs(moment - redirect[0]), number) for moment, number in visits[max(0, place - 1) : place] + later]
    return min(gaps)[1] if gaps and min(gaps)[0] <= _REDIRECT_WINDOW.total_seconds() else None


def _normal(base: str, reference: str | None) -> str:
    """Normalise a URL, so that a Location header matches what the crawler recorded."""
    from w3lib.url import safe_url_string  # Slow to import, and most runs are ours.

    try:
        url = _DEFAULT_PORT.sub(r"\1\2", safe_url_string(urldefrag(urljoin(base, reference)).url))
    except ValueError:
        return reference or base
    return url if url.count("/") > 2 else url + "/"


def _is_redirect(response: ResponseRecord) -> bool:
    return response.status in (301, 302, 303, 307, 308) and bool(response.location)


def _invites_retry(response: ResponseRecord) -> bool:
    return bool(response.failure) or response.status in (None, 401, 403, 408, 425, 429) or (response.status or 0) >= 500


def _moment(response: ResponseRecord) -> float:
    return response.date.timestamp() if response.date else 0.0


def scan_file(workspace: Layout, name: str, executor: Executor | None) -> Iterator[Record | Fault]:
    """Scan a file for records and faults, in parallel if there is an `executor`.

    The scan is sequential from the first damage on, and in a file that is compressed as a whole.
    """
    with open_warc(workspace, name) as file:
        cursor, position = RecordCursor(file, name), 0
        # Opening a member of a WACZ, or a file in cold storage, costs too much to do for each section.
        if executor and cursor.bytes.size > 2 * SECTION_BYTES and (workspace.root / name).is_file():
            for records, position in _joined_sections(workspace, name, cursor.bytes.size, executor):  # noqa: B007
                cursor.steps += len(records)
                yield from records
        cursor.seek(position)
        yield from cursor.scan()


class _Section(NamedTuple):
    records: list[Record]
    end: int
    """Where the next record starts, else the size of the file."""


def _joined_sections(workspace: Layout, name: str, size: int, executor: Executor) -> Iterator[_Section]:
    """Scan sections in parallel. Each guesses where its first record is, so the previous one must end there."""
    position, starts = 0, range(0, size, SECTION_BYTES)
    stops = [*starts[1:], size]
    with suppress(Error):  # If the file is at fault rather than the worker, the sequential scan reports it.
        for stop, section in zip(stops, executor.map(partial(_scan, workspace, name), starts, stops), strict=True):
            if position >= stop:
                continue  # It lies inside one record.
            if section is None or (position and section.records[0].offset != position):
                return
            position = section.end
            yield section


def _scan(workspace: Layout, name: str, start: int, stop: int) -> _Section | None:
    """The records that start in this range. None if they or the next one are damaged or not seekable."""
    with open_warc(workspace, name) as file:
        cursor, records = RecordCursor(file, name), []
        found = _first_record(cursor, start, stop) if start else cursor.step()
        while isinstance(found, Record) and found.offset < stop:
            records.append(found)
            found = cursor.step()
        if not records or isinstance(found, Fault) or (found and found.offset >= NUMBERED):
            return None
        return _Section(records, found.offset if found else cursor.bytes.size)


def _first_record(cursor: RecordCursor, start: int, stop: int) -> Record | None:
    while (start := cursor.bytes.find(cursor.bytes.packing.value, start)) < stop:
        cursor.seek(start)
        if isinstance(found := cursor.step(), Record):
            return found
        start += 1
    return None
