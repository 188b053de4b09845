"""Reading another tool's archive as a run."""

import hashlib
import re
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator
from concurrent.futures import Executor
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urldefrag, urljoin

from scrapeledger.archive.model import Capture, ColdStorageError, Damage, Pointer, Run, UnreadableCaptureError, header
from scrapeledger.archive.storage import (
    ColdCheck,
    archives_in,
    archives_under,
    content_hash,
    is_cold,
    open_warc,
    split_name,
    stored_bytes,
    warc_names,
)
from scrapeledger.archive.warc.records import Record, parse_date
from scrapeledger.archive.warc.walk import NUMBERED, Fault, Walk
from scrapeledger.errors import Error
from scrapeledger.workspace.layout import Layout
from scrapeledger.workspace.reporting import Reporter

# Scanning one large file on several cores, with exactly the result of scanning it from the start.
#
# Each section finds its own first record, which is a guess. It counts only if the section before it ended right there.

SECTION_BYTES = 4 << 20


class _Section(NamedTuple):
    records: list[Record]
    end: int
    """Where the next record starts, else the size of the file."""


def scan_file(workspace: Layout, name: str, executor: Executor | None) -> Iterator[Record | Fault]:
    """From the first damage on, and in a file that is packed as a whole, the scan is a plain one."""
    with open_warc(workspace, name) as file:
        walk, position = Walk(file, name), 0
        # Opening a member of a WACZ, or a file in cold storage, costs too much to do for each section.
        if executor and walk.bytes.size > 2 * SECTION_BYTES and (workspace.root / name).is_file():
            for records, position in _joined_sections(workspace, name, walk.bytes.size, executor):  # noqa: B007
                walk.steps += len(records)
                yield from records
        walk.seek(position)
        yield from walk.scan()


def _joined_sections(workspace: Layout, name: str, size: int, executor: Executor) -> Iterator[_Section]:
    position, starts = 0, range(0, size, SECTION_BYTES)
    stops = [*starts[1:], size]
    with suppress(Error):  # If it is the file's fault and not the worker's, the plain scan will say so.
        for stop, section in zip(stops, executor.map(partial(_scan, workspace, name), starts, stops), strict=True):
            if position >= stop:
                continue  # It lies inside one record.
            if section is None or (position and section.records[0].offset != position):
                return
            position = section.end
            yield section


def _scan(workspace: Layout, name: str, start: int, stop: int) -> _Section | None:
    """The records that start in this stretch. None unless they and the next are sound, and can each be sought."""
    with open_warc(workspace, name) as file:
        walk, records = Walk(file, name), []
        found = _first_record(walk, start, stop) if start else walk.step()
        while isinstance(found, Record) and found.offset < stop:
            records.append(found)
            found = walk.step()
        if not records or isinstance(found, Fault) or (found and found.offset >= NUMBERED):
            return None
        return _Section(records, found.offset if found else walk.bytes.size)


def _first_record(walk: Walk, start: int, stop: int) -> Record | None:
    while (start := walk.bytes.find(walk.bytes.packing.value, start)) < stop:
        walk.seek(start)
        if isinstance(found := walk.step(), Record):
            return found
        start += 1
    return None


@dataclass(slots=True)
class ResponseRecord:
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
    method: str = "GET"
    request_digest: str | None = None

    @classmethod
    def of(cls, record: Record, file: str, failure: str | None) -> "ResponseRecord":
        headers, fields = record.headers, record.fields
        # Crawlers that make conditional requests may store the 304 as a plain response.
        is_revisit = record.type == "revisit" or record.status == 304
        if not is_revisit and record.status is None:
            failure = failure or "the record holds no HTTP response"
        if not is_revisit and ("warc-truncated" in fields or "warc-segment-number" in fields):
            failure = failure or f"the response is cut short ({fields.get('warc-truncated', 'in segments')})"
        date = parse_date(fields.get("warc-refers-to-date", ""))
        refers_to = (record.uri("warc-refers-to"), record.uri("warc-refers-to-target-uri"), date)
        declares_digest = record.type == "revisit" and record.status != 304
        return cls(
            record.id,
            Pointer(file, record.offset),
            record.url,
            record.date,
            record.status,
            header(headers, "content-type"),
            header(headers, "location"),
            header(headers, "etag"),
            record.payload_digest if not is_revisit else fields.get("warc-payload-digest") if declares_digest else None,
            is_revisit,
            refers_to if is_revisit else None,
            failure,
        )


def read_answers(
    workspace: Layout, name: str, damage: list[Damage], executor: Executor | None = None
) -> list[ResponseRecord]:
    """A damaged response that still names its URL is among them, as a failure."""
    answers: list[ResponseRecord] = []
    requests = _Requests()
    for found in scan_file(workspace, name, executor):
        if isinstance(found, Fault):
            damage.append(Damage(name, found.offset, found.problem))
        record, failure = (found.record, str(damage[-1])) if isinstance(found, Fault) else (found, None)
        if not record or not record.url.lower().startswith(("http://", "https://")):
            continue
        if record.type in ("response", "resource", "revisit"):
            answers.append(ResponseRecord.of(record, name, failure))
        requests.see(record)
    for answer in answers:
        answer.method, answer.request_digest = requests.of(answer.id)
    return answers


class _Requests:
    """Pairs requests with responses: by WARC-Concurrent-To in either direction, else by being neighbours."""

    def __init__(self) -> None:
        self._sent: dict[str, tuple[str, str | None]] = {}
        self._request_of: dict[str, str] = {}
        self._unpaired: Record | None = None

    def see(self, record: Record) -> None:
        if record.type not in ("request", "response", "revisit"):
            return
        partner = record.uri("warc-concurrent-to")
        previous, self._unpaired = self._unpaired, None
        is_request = record.type == "request"
        if not partner and previous and previous.url == record.url and (previous.type == "request") != is_request:
            partner = previous.id
        if not partner:
            self._unpaired = record
        elif is_request:
            self._request_of[partner] = record.id
        else:
            self._request_of.setdefault(record.id, partner)
        if is_request and (method := record.http_head.partition(b" ")[0].decode("latin-1")) not in ("GET", ""):
            self._sent[record.id] = (method, record.payload_digest)

    def of(self, response_id: str) -> tuple[str, str | None]:
        """The method, and the digest of the request's body."""
        return self._sent.get(self._request_of.get(response_id, ""), ("GET", None))


RETRY_WINDOW = timedelta(hours=1)
SOON = timedelta(minutes=1)
REDIRECT_WINDOW = timedelta(days=1)

_ASSET_TYPE = re.compile(r"\s*(?:image/|audio/|video/|font/|text/css|[\w/.+-]*(?:script|font|wasm))", re.IGNORECASE)
_ASSET_URL = re.compile(
    r"[^?#]*//[^?#]*/[^?#]*\.(?:css|m?js|png|jpe?g|gif|webp|avif|svg|ico|woff2?|[ot]tf|eot|mp[34]|webm)(?:[?#]|$)",
    re.IGNORECASE,
)
_ROBOTS_URL = re.compile(r"\w+://[^/]*/robots\.txt(?:[?#]|$)", re.IGNORECASE)
_DOCUMENT_TYPE = re.compile(r"html|json|xml|csv", re.IGNORECASE)
_DEFAULT_PORT = re.compile(r"^(http://[^/]*):80(?=/|$)|^(https://[^/]*):443(?=/|$)")


def may_be_page(answer: ResponseRecord) -> bool:
    if answer.method in ("HEAD", "OPTIONS", "CONNECT") or _ROBOTS_URL.match(answer.url):
        return False
    if _is_redirect(answer):
        return not _ASSET_URL.match(answer.url)
    kind = answer.content_type or ""
    if answer.status == 200 and _DOCUMENT_TYPE.search(kind) and not _ASSET_TYPE.match(kind):
        return True
    # A missing image is answered in HTML, so there the URL has to tell.
    return not _ASSET_TYPE.match(kind) and not _ASSET_URL.match(answer.url)


def fold_into_pages(answers: list[ResponseRecord]) -> list[Capture]:
    answers = _last_attempts([answer for answer in answers if answer.method not in ("HEAD", "OPTIONS")])
    leads_to = _follow_redirects(answers)
    # Starting from those that nothing leads to leaves only loops for last.
    targets = set(leads_to.values())
    seen: set[int] = set()
    chains = []
    for first in sorted(range(len(answers)), key=targets.__contains__):
        if first not in seen:
            chain = {first: None}
            last = first
            while last in leads_to and leads_to[last] not in chain:
                chain[last := leads_to[last]] = None
            seen.update(chain)
            chains.append(list(chain))
    chains.sort(key=lambda chain: chain[-1])  # In file order, which is the cheap order to read them in.
    hops = ([answers[number] for number in chain] for chain in chains)
    return [_capture(chain) for chain in hops if may_be_page(chain[-1]) and not _ROBOTS_URL.match(chain[0].url)]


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
    )


def _last_attempts(answers: list[ResponseRecord]) -> list[ResponseRecord]:
    following: dict[tuple[str, str | None], ResponseRecord] = {}
    retried = set()
    for answer in sorted(answers, key=_moment)[::-1]:
        request = (answer.url, answer.request_digest)
        later = following.get(request)
        if later and _invites_retry(answer) and _moment(later) - _moment(answer) <= RETRY_WINDOW.total_seconds():
            retried.add(answer.at)
        following[request] = answer
    return [answer for answer in answers if answer.at not in retried]


def _follow_redirects(answers: list[ResponseRecord]) -> dict[int, int]:
    """From each redirect's place in `answers` to that of its target."""
    redirects = [(number, answer) for number, answer in enumerate(answers) if _is_redirect(answer)]
    visits = defaultdict(list)
    for number, answer in sorted(enumerate(answers), key=lambda pair: _moment(pair[1])) if redirects else ():
        visits[_normal(answer.url, "")].append((_moment(answer), number))
    targets = {
        number: _nearest(visits[_normal(answer.url, answer.location)], (_moment(answer), number))
        for number, answer in redirects
    }
    return {number: target for number, target in targets.items() if target is not None}


def _nearest(visits: list[tuple[float, int]], redirect: tuple[float, int]) -> int | None:
    """The next visit if it came soon; else the nearest, since a crawler does not ask twice for a page that it has."""
    place = bisect_right(visits, redirect)
    later = visits[place : place + 1]
    if later and later[0][0] - redirect[0] <= SOON.total_seconds():
        return later[0][1]
    place = bisect_left(visits, redirect)
    gaps = [(abs(moment - redirect[0]), number) for moment, number in visits[max(0, place - 1) : place] + later]
    return min(gaps)[1] if gaps and min(gaps)[0] <= REDIRECT_WINDOW.total_seconds() else None


def _normal(base: str, reference: str | None) -> str:
    """One spelling for a URL as a Location header gives it and as a crawler records it."""
    from w3lib.url import safe_url_string  # Slow to import, and most runs are ours.

    try:
        url = _DEFAULT_PORT.sub(r"\1\2", safe_url_string(urldefrag(urljoin(base, reference)).url))
    except ValueError:
        return reference or base
    return url if url.count("/") > 2 else url + "/"


def _is_redirect(answer: ResponseRecord) -> bool:
    return answer.status in (301, 302, 303, 307, 308) and bool(answer.location)


def _invites_retry(answer: ResponseRecord) -> bool:
    return bool(answer.failure) or answer.status in (None, 401, 403, 408, 425, 429) or (answer.status or 0) >= 500


def _moment(answer: ResponseRecord) -> float:
    return answer.date.timestamp() if answer.date else 0.0


NO_ORIGINAL = "it repeats an earlier response that is in no archive here"


class Originals:
    """Finds what revisits refer to: in the run itself, then in the archives around it, nearest name first."""

    def __init__(
        self,
        workspace: Layout,
        path: Path,
        source_name: str | None,
        answers: list[ResponseRecord],
        insists_on_cold: bool,
    ) -> None:
        self._insists_on_cold = insists_on_cold
        self._out_of_reach: list[ColdStorageError] = []
        self._indexes = [_Index(answers)]
        self._unread = _neighbours(workspace, path, source_name, self._out_of_reach)

    def resolve(self, revisit: ResponseRecord) -> None:
        if original := next(filter(None, (index.original_of(revisit) for index in self._all())), None):
            revisit.body_at, revisit.payload_digest = original.at, original.payload_digest
            if revisit.status in (None, 304):
                revisit.status, revisit.location = original.status, original.location
                revisit.content_type = original.content_type
        elif not revisit.location:
            revisit.failure = revisit.failure or self._why_not_found()

    def _why_not_found(self) -> str:
        if not self._out_of_reach:
            return NO_ORIGINAL
        if self._insists_on_cold:
            raise self._out_of_reach[0]
        return f"{NO_ORIGINAL}, unless in cold storage. {self._out_of_reach[0]}"

    def _all(self) -> Iterator["_Index"]:
        yield from self._indexes
        for index in self._unread:
            self._indexes.append(index)
            yield index


class _Index:
    def __init__(self, answers: Iterable[ResponseRecord]) -> None:
        self._by_id: dict[str, ResponseRecord] = {}
        self._by_digest: dict[str | None, ResponseRecord] = {}
        self._by_url: dict[str, list[ResponseRecord]] = defaultdict(list)
        for answer in answers:
            if not answer.is_revisit and not answer.failure:
                self._by_id[answer.id] = answer
                self._by_digest.setdefault(answer.payload_digest, answer)
                self._by_url[answer.url].append(answer)

    def original_of(self, revisit: ResponseRecord) -> ResponseRecord | None:
        """Only on evidence: the latest response to the same URL may not be the one that was meant."""
        record_id, url, date = revisit.refers_to or ("", "", None)
        if original := self._by_id.get(record_id):
            return original
        same_url = self._by_url.get(url or revisit.url, [])
        if digest := revisit.payload_digest:
            original = next((one for one in same_url if one.payload_digest == digest), self._by_digest.get(digest))
            if original:
                return original
        if date:
            dated = [one for one in same_url if one.date and abs((one.date - date).total_seconds()) < 1]
            dated = [one for one in dated if not _contradict(one.payload_digest, digest)]
            return dated[0] if len({one.payload_digest for one in dated}) == 1 else None
        tagged = (one for one in same_url if revisit.etag and one.etag == revisit.etag and one.status == 200)
        return None if digest else next(tagged, None)


def _contradict(one: str | None, other: str | None) -> bool:
    """Two digests of one algorithm and spelling that differ."""
    return bool(one and other and len(one) == len(other) and one.lower() != other.lower())


def _neighbours(
    workspace: Layout, path: Path, source_name: str | None, out_of_reach: list[ColdStorageError]
) -> Iterator[_Index]:
    path = workspace.root / workspace.relative(path)
    paths = set(archives_in(path.parent))
    if source_name:
        paths.update(archives_under(workspace.captures(source_name)))
    for folder in path.parents:
        if folder.parent == workspace.root / "captures":
            paths.update(archives_under(folder))
    others = sorted(other for other in paths if not other.is_relative_to(path))
    place = bisect_left(others, path)
    cold = ColdCheck(workspace)
    for other in sorted([*reversed(others[:place]), *others[place:]], key=is_cold):
        if obstacle := cold.obstacle(workspace.relative(other)):
            if isinstance(obstacle, ColdStorageError):
                out_of_reach.append(obstacle)
            continue
        try:
            changed = other.stat().st_mtime_ns if other.exists() else 0
            yield _index_of(workspace, other, (changed, stored_bytes(other)))
        except UnreadableCaptureError:
            continue  # That file is reported when its own turn comes.


@lru_cache(maxsize=32)
def _index_of(workspace: Layout, path: Path, _version: tuple[int, int]) -> _Index:
    """Remembered, since each day's archive tends to refer to the same few."""
    return _Index(answer for name in warc_names(workspace, path) for answer in read_answers(workspace, name, []))


_ID_DIGITS = 20


class ForeignRun(Run):
    own = False

    def __init__(self, workspace: Layout, path: Path, source_name: str | None, reporter: Reporter) -> None:
        super().__init__(workspace.relative(path))
        self._workspace, self._path, self._source_name = workspace, path, source_name
        self._reporter = reporter

    @cached_property
    def id(self) -> str:
        if not self._path.is_dir():
            return content_hash(self._path)[:_ID_DIGITS]
        hashes = sorted(content_hash(member) for member in archives_under(self._path))
        return (hashes[0] if len(hashes) == 1 else hashlib.sha256("".join(hashes).encode()).hexdigest())[:_ID_DIGITS]

    def captures(self, executor: Executor | None = None) -> Iterator[Capture]:
        captures = fold_into_pages(self.answers(executor, pages_only=True))
        dates = [capture.fetched_at for capture in captures if capture.fetched_at]
        self.started_at, self.ended_at = min(dates, default=None), max(dates, default=None)
        yield from captures

    def needs(self) -> set[str]:
        wanted = {capture.body_at.file for capture in self.captures() if capture.body_at}
        others = wanted - set(warc_names(self._workspace, self._path))
        return {split_name(self._workspace, name)[0] for name in others}

    def answers(self, executor: Executor | None = None, *, pages_only: bool) -> list[ResponseRecord]:
        """Every response, with revisits resolved."""
        self.damage = []
        answers = []
        names = warc_names(self._workspace, self._path)
        for done, name in enumerate(names, 1):
            answers += read_answers(self._workspace, name, self.damage, executor)
            self._reporter.progress("Scanning archives", done, len(names))
        originals = Originals(self._workspace, self._path, self._source_name, answers, self.insists_on_cold)
        for answer in answers:
            if answer.is_revisit and (may_be_page(answer) or not pages_only):
                originals.resolve(answer)
        return answers
