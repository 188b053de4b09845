"""Revisits: captures whose body is that of an earlier one, the original, and is not stored again.

A revisit's record holds its own date and HTTP head. Its capture's `body_at` points straight at a full response, never
at another revisit. In the order of this file:

- Reading: `resolve` joins a revisit to its original. Every reader of a revisit's body goes through it.
- Writing: `EarlierResponses` offers the originals for a crawl, and `refer` makes a response a revisit of one.
- Other tools' archives hold no pointers, so `OriginalFinder` searches for what each revisit means.
- Losses: `with_losses_failed` fails the revisits whose original is gone, damaged or out of reach.
"""

import sys
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from datetime import datetime, timedelta
from email.utils import parsedate_to_datetime
from functools import lru_cache
from hashlib import blake2b
from pathlib import Path
from posixpath import basename
from typing import NamedTuple

from scrapeledger.archive import own
from scrapeledger.archive.foreign import ResponseRecord, read_responses
from scrapeledger.archive.model import (
    Capture,
    ColdStorageError,
    DamagedCaptureError,
    Exchange,
    Headers,
    Pointer,
    UnreadableCaptureError,
    header,
    loss_of,
)
from scrapeledger.archive.seek import RecordReader
from scrapeledger.archive.storage import (
    ColdCheck,
    archives_in,
    archives_under,
    is_cold,
    open_warc,
    stored_bytes,
    warc_names,
)
from scrapeledger.archive.warc.records import Record, Sink, Walk, one_line
from scrapeledger.errors import Error
from scrapeledger.workspace.layout import Layout

NO_ORIGINAL = "it repeats an earlier response that is in no archive here"

_IDENTICAL = "http://netpreserve.org/warc/1.1/revisit/identical-payload-digest"
_NOT_MODIFIED = "http://netpreserve.org/warc/1.1/revisit/server-not-modified"
_MAX_AGE = timedelta(days=30)
"""After this a body is stored again, so that old runs can be pruned."""
_REMEMBERED = 2048
_FRAMING = {"content-encoding", "content-length", "transfer-encoding"}

# Reading


class Resolved(NamedTuple):
    """What a record's response was, and which record holds its payload."""

    original: Record
    status: int | None
    headers: Headers

    @classmethod
    def by_itself(cls, record: Record) -> "Resolved":
        """For a record that is no revisit."""
        return cls(record, record.status, record.headers)


def resolve(records: RecordReader, revisit: Record, body_at: Pointer, sink: Sink | None = None) -> Resolved:
    """A revisit's response as of its own time. The payload goes to `sink`, and is good only if this returns."""
    original = records.read(body_at, sink)
    if revisit.status is None:
        return Resolved.by_itself(original)
    if revisit.status == 304:
        # It updates the original's headers. Some servers give a 304 their default content type.
        newer = _without(revisit.headers, {*_FRAMING, "content-type"})
        older = _without(original.headers, {name.lower() for name, _ in newer})
        return Resolved(original, original.status, older + newer)
    framing = [(name, value) for name, value in original.headers if name.lower() in _FRAMING]
    return Resolved(original, revisit.status, _without(revisit.headers, _FRAMING) + framing)


def _without(headers: Headers, names: set[str]) -> Headers:
    return [(name, value) for name, value in headers if name.lower() not in names]


# Writing


class Original(NamedTuple):
    """A full response that has just been read back whole, so that a new revisit may refer to it."""

    at: Pointer
    record: Record
    validators: dict[str, str]
    """The request headers that ask whether it has changed."""

    def can_validate(self, url: str) -> bool:
        """Whether a 304 from `url` can mean this response."""
        return self.record.status == 200 and self.record.url == one_line(url) and bool(self.validators)

    def is_confirmed_by(self, headers: Headers) -> bool:
        """Whether a 304 with these headers speaks of this response. Servers weaken an ETag as they compress."""
        for name in ("etag", "last-modified"):
            if named := header(headers, name):
                return named.removeprefix("W/") == (header(self.record.headers, name) or "").removeprefix("W/")
        return True


class _Stored(NamedTuple):
    """Where the index says that a page's last full response is."""

    file_name: str
    offset: int
    digest_hash: int
    """Enough to skip the look at a page that has changed; the record itself has the last word."""
    has_validators: bool
    asked_with: str


class EarlierResponses:
    """Each page's last full response, by its key. It learns them from the latest runs' indexes, and keeps no cache."""

    def __init__(self, workspace: Layout, folder: Path, now: datetime, *, last_run: Path | None = None) -> None:
        """With `last_run`, it learns from that archive alone."""
        self._now = now
        self._records = RecordReader(workspace)
        self._files: dict[str, str] = {}
        self._stored: dict[bytes, _Stored] = {}
        self._checked: dict[str, Original] = {}
        if last_run:
            entries = own.entries_in(workspace, last_run)
        else:
            entries = own.latest_entries(workspace, folder, since=now - _MAX_AGE)
        for run_file, entry in entries:
            facts = entry.facts
            name, offset = facts.body_at or (run_file, entry.offset)
            if name not in self._files and (folder / name).exists():
                self._files[name] = workspace.relative(folder / name)
            if entry.payload_digest and not facts.failure and name in self._files:
                asked_with = sys.intern(facts.asked_with)
                stored = _Stored(sys.intern(name), offset, hash(entry.payload_digest), facts.has_validators, asked_with)
                self._stored.setdefault(_short(facts.key), stored)

    def close(self) -> None:
        self._records.close()

    def validators(self, key: str, asked_with: str) -> dict[str, str]:
        """Headers for a conditional request, if RFC 9111 lets a 304 be answered from what is kept."""
        stored = self._stored.get(_short(key))
        if not stored or not stored.has_validators:
            return {}
        original = self.original(key)
        if not original:
            return {}
        varies_by = _listed(original.record.headers, "vary") - {"accept-encoding"}
        # The values of cookies are not kept, so they cannot be compared.
        if varies_by & {"*", "cookie"} or (varies_by and stored.asked_with != asked_with):
            return {}
        return original.validators

    def repeated_by(self, exchange: Exchange, key: str, digest: str) -> Original | None:
        """The original that a new response repeats: as a 304, or with a body of the same `digest`."""
        if exchange.status == 304:
            original = self.original(key)
            return original if original and original.can_validate(exchange.url) else None
        return self.with_digest(key, digest)

    def with_digest(self, key: str, digest: str) -> Original | None:
        """The page's original, if its body has this digest."""
        stored = self._stored.get(_short(key))
        if not stored or stored.digest_hash != hash(digest):
            return None
        original = self.original(key)
        return original if original and original.record.payload_digest == digest else None

    def original(self, key: str) -> Original | None:
        """The page's last full response, if it is young enough and can be read back whole."""
        if key in self._checked:
            return self._checked[key]
        stored = self._stored.get(_short(key))
        if not stored:
            return None
        at = Pointer(self._files[stored.file_name], stored.offset)
        try:
            record = self._records.read(at)
        except (Error, OSError):
            return None
        is_young = record.date and timedelta(0) <= self._now - record.date < _MAX_AGE
        is_full = record.type in ("response", "resource")
        if not is_young or not is_full or hash(record.payload_digest) != stored.digest_hash:
            return None
        if len(self._checked) >= _REMEMBERED:
            del self._checked[next(iter(self._checked))]
        self._checked[key] = Original(at, record, _validators_in(record.headers))
        return self._checked[key]


def refer(original: Original, facts: own.PageFacts) -> dict[str, str | None]:
    """Make `facts` those of a revisit, and return the fields that go with that."""
    record = original.record
    not_modified = facts.status == 304
    facts.body_at = (basename(original.at.file), original.at.offset)
    if not_modified:
        facts.status, facts.content_type = record.status, header(record.headers, "content-type")
    return {
        "WARC-Type": "revisit",
        "WARC-Profile": _NOT_MODIFIED if not_modified else _IDENTICAL,
        "WARC-Payload-Digest": record.payload_digest,
        "WARC-Truncated": None if not_modified else "length",
        "WARC-Refers-To": f"<{record.id}>",
        "WARC-Refers-To-Target-URI": record.url,
        "WARC-Refers-To-Date": record.fields["warc-date"],
    }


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
    """A page that was changed in the second in which it was sent can change again under the same date."""
    try:
        return sent is None or parsedate_to_datetime(modified) < parsedate_to_datetime(sent)
    except (ValueError, TypeError, OverflowError):
        return False


def _short(key: str) -> bytes:
    """A key in 16 bytes, since one is held for every page of a run."""
    return blake2b(key.encode(errors="backslashreplace"), digest_size=16).digest()


# Other tools' archives


class OriginalFinder:
    """Finds what revisits refer to: in the run itself, then in the archives around it, nearest name first."""

    def __init__(
        self,
        workspace: Layout,
        path: Path,
        source_name: str | None,
        responses: list[ResponseRecord],
        insists_on_cold: bool,
    ) -> None:
        self._insists_on_cold = insists_on_cold
        self._out_of_reach: list[ColdStorageError] = []
        self._read = [_Candidates(responses)]
        self._unread = _neighbours(workspace, path, source_name, self._out_of_reach)

    def link(self, revisit: ResponseRecord) -> None:
        """Point a revisit at its original, or give it a failure."""
        matches = (candidates.original_of(revisit) for candidates in self._all())
        original = next(filter(None, matches), None)
        if original:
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

    def _all(self) -> Iterator["_Candidates"]:
        yield from self._read
        for candidates in self._unread:
            self._read.append(candidates)
            yield candidates


class _Candidates:
    """The full responses of one archive, by each thing that a revisit may name them by."""

    def __init__(self, responses: Iterable[ResponseRecord]) -> None:
        self._by_id: dict[str, ResponseRecord] = {}
        self._by_digest: dict[str | None, ResponseRecord] = {}
        self._by_url: dict[str, list[ResponseRecord]] = defaultdict(list)
        for response in responses:
            if not response.is_revisit and not response.failure:
                self._by_id[response.id] = response
                self._by_digest.setdefault(response.payload_digest, response)
                self._by_url[response.url].append(response)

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
) -> Iterator[_Candidates]:
    """The archives around `path`, those on this disk first. Any that cold storage withholds go to `out_of_reach`."""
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
            yield _candidates_in(workspace, other, (changed, stored_bytes(other)))
        except UnreadableCaptureError:
            continue  # That file is reported when its own turn comes.


@lru_cache(maxsize=32)
def _candidates_in(workspace: Layout, path: Path, _version: tuple[int, int]) -> _Candidates:
    """Remembered, since each day's archive tends to refer to the same few."""
    return _Candidates(
        response for name in warc_names(workspace, path) for response in read_responses(workspace, name, [])
    )


# Losses


def with_losses_failed(
    workspace: Layout, captures: Iterable[Capture], on_loss: Callable[[str], object]
) -> Iterator[Capture]:
    """The captures, with a failure on each revisit whose body cannot be had. `on_loss` gets a line for each."""
    with closing(_LossCheck(workspace)) as check:
        for capture in captures:
            if problem := check.problem(capture):
                on_loss(loss_of(capture, problem))
                yield capture._replace(failure=problem)
            else:
                yield capture


class _LossCheck:
    """Tests originals by the checksums of their spans, which unpacks nothing. Each span is summed at most once."""

    def __init__(self, workspace: Layout) -> None:
        self._workspace = workspace
        self._records = RecordReader(workspace)
        self._cold = ColdCheck(workspace)
        self._spans: dict[str, list[own.Span]] = {}
        self._is_sound: dict[tuple[str, int], bool] = {}

    def close(self) -> None:
        self._records.close()

    def problem(self, capture: Capture) -> str | None:
        """Why a revisit's original is of no use. None if it is sound, and for any other capture."""
        if capture.failure:
            return capture.failure if capture.failure.startswith(NO_ORIGINAL) else None
        # In another tool's archive, which records no roles, finding an original has meant reading it.
        if not capture.body_at or not capture.role:
            return None
        try:
            if obstacle := self._cold.obstacle(capture.body_at.file):
                return str(obstacle)
            if not self._is_in_sound_span(capture.body_at):
                self._records.read(capture.body_at)
        except DamagedCaptureError as error:
            return str(error)
        return None

    def _is_in_sound_span(self, at: Pointer) -> bool:
        if at.file not in self._spans:
            with open_warc(self._workspace, at.file) as file:
                index = own.find_index(Walk(file, at.file))
            self._spans[at.file] = index[1] if index else []
        spans = self._spans[at.file]
        number = bisect_right(spans, at.offset, key=lambda span: span.end)
        if number == len(spans):
            return False
        # The first span holds the dictionary, without which no record can be read.
        return self._span_is_sound(at.file, 0) and self._span_is_sound(at.file, number)

    def _span_is_sound(self, name: str, number: int) -> bool:
        if (name, number) not in self._is_sound:
            spans = self._spans[name]
            span = spans[number]
            start = spans[number - 1].end if number else 0
            with open_warc(self._workspace, name) as file:
                self._is_sound[name, number] = own.crc32_of(file, start, span.end) == span.crc32
        return self._is_sound[name, number]
