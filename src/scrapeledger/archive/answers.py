"""The responses in another tool's archive, each tied to its request and, if a revisit, to its original."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache
from pathlib import Path

from scrapeledger.archive.cold import stored_bytes
from scrapeledger.archive.model import Damage, Pointer, UnreadableCaptureError
from scrapeledger.archive.names import archives_in, archives_under
from scrapeledger.archive.record import Record, header, parse_date
from scrapeledger.archive.storage import open_warc, warc_names
from scrapeledger.archive.walk import Fault, Walk
from scrapeledger.workspace.layout import Workspace


@dataclass(slots=True)
class Answer:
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
    def of(cls, record: Record, file: str, failure: str | None) -> "Answer":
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


def read_answers(workspace: Workspace, name: str, damage: list[Damage]) -> list[Answer]:
    answers: list[Answer] = []
    requests: dict[str, tuple[str, str | None]] = {}
    """Methods and bodies other than a plain GET, by the id of the request and of its response."""
    request_ids: list[str] = []
    unpaired: Record | None = None
    with open_warc(workspace, name) as file:
        for found in Walk(file, name).scan():
            failure = None
            if isinstance(found, Fault):
                damage.append(Damage(name, found.offset, found.problem))
                failure = str(damage[-1])
            if not (record := found.record if isinstance(found, Fault) else found):
                continue
            if not record.url.lower().startswith(("http://", "https://")):
                continue
            if record.type in ("response", "resource", "revisit"):
                answers.append(Answer.of(record, name, failure))
                request_ids.append(record.uri("warc-concurrent-to"))
                if unpaired and unpaired.url == record.url:
                    request_ids[-1] = request_ids[-1] or unpaired.id
                unpaired = None
            elif record.type == "request":
                partner = record.uri("warc-concurrent-to")
                if not partner and answers and answers[-1].url == record.url and not request_ids[-1]:
                    request_ids[-1] = record.id
                elif not partner:
                    unpaired = record
                if (method := record.http_head.partition(b" ")[0].decode("latin-1").upper()) not in ("GET", ""):
                    requests[record.id] = requests[partner or record.id] = (method, record.payload_digest)
    for answer, request_id in zip(answers, request_ids, strict=True):
        answer.method, answer.request_digest = requests.get(answer.id) or requests.get(request_id, ("GET", None))
    return answers


class Originals:
    """Finds what revisits refer to: in the run itself, then in the archives around it, nearest name first."""

    def __init__(self, workspace: Workspace, path: Path, source_name: str | None, answers: list[Answer]) -> None:
        self._indexes = [_Index(answers)]
        self._unread = _neighbours(workspace, path, source_name)

    def resolve(self, revisit: Answer) -> None:
        if original := next(filter(None, (index.original_of(revisit) for index in self._all())), None):
            revisit.body_at, revisit.payload_digest = original.at, original.payload_digest
            if revisit.status in (None, 304):
                revisit.status, revisit.location = original.status, original.location
                revisit.content_type = original.content_type
        elif not revisit.location:
            revisit.failure = revisit.failure or "it repeats an earlier response that is in no archive here"

    def _all(self) -> Iterator["_Index"]:
        yield from self._indexes
        for index in self._unread:
            self._indexes.append(index)
            yield index


class _Index:
    def __init__(self, answers: Iterable[Answer]) -> None:
        self._by_id: dict[str, Answer] = {}
        self._by_digest: dict[str | None, Answer] = {}
        self._by_url: dict[str, list[Answer]] = defaultdict(list)
        for answer in answers:
            if not answer.is_revisit and not answer.failure:
                self._by_id[answer.id] = answer
                self._by_digest.setdefault(answer.payload_digest, answer)
                self._by_url[answer.url].append(answer)

    def original_of(self, revisit: Answer) -> Answer | None:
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


def _neighbours(workspace: Workspace, path: Path, source_name: str | None) -> Iterator[_Index]:
    path = workspace.root / workspace.relative(path)
    paths = set(archives_in(path.parent))
    if source_name:
        paths.update(archives_under(workspace.captures(source_name)))
    for folder in path.parents:
        if folder.parent == workspace.root / "captures":
            paths.update(archives_under(folder))
    others = sorted(other for other in paths if not other.is_relative_to(path))
    place = bisect_left(others, path)
    for other in [*reversed(others[:place]), *others[place:]]:
        try:
            changed = other.stat().st_mtime_ns if other.exists() else 0
            yield _index_of(workspace, other, (changed, stored_bytes(other)))
        except UnreadableCaptureError:
            continue  # That file is reported when its own turn comes.


@lru_cache(maxsize=32)
def _index_of(workspace: Workspace, path: Path, _version: tuple[int, int]) -> _Index:
    """Remembered, since each day's archive tends to refer to the same few."""
    return _Index(answer for name in warc_names(workspace, path) for answer in read_answers(workspace, name, []))
