"""The responses in another tool's archive, each tied to its request."""

from concurrent.futures import Executor
from dataclasses import dataclass
from datetime import datetime

from scrapeledger.archive.model import Damage, Pointer
from scrapeledger.archive.record import Record, header, parse_date
from scrapeledger.archive.sections import scan_file
from scrapeledger.archive.walk import Fault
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


def read_answers(
    workspace: Workspace, name: str, damage: list[Damage], executor: Executor | None = None
) -> list[Answer]:
    """A damaged response that still names its URL is among them, as a failure."""
    answers: list[Answer] = []
    requests = _Requests()
    for found in scan_file(workspace, name, executor):
        if isinstance(found, Fault):
            damage.append(Damage(name, found.offset, found.problem))
        record, failure = (found.record, str(damage[-1])) if isinstance(found, Fault) else (found, None)
        if not record or not record.url.lower().startswith(("http://", "https://")):
            continue
        if record.type in ("response", "resource", "revisit"):
            answers.append(Answer.of(record, name, failure))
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
