"""Revisits: captures whose body is stored in an earlier capture, the original. A delta also stores differences.

A revisit's record holds its own date and HTTP head. Its capture's `body_at` points straight at a full record, never
at another revisit. `originals` writes them. In the order of this file:

- Reading: `load` joins a revisit to its original. Every reader of a body goes through it.
- Other tools' archives hold no pointers, so `OriginalFinder` searches for what each revisit means.
- Losses: `with_losses_failed` fails the revisits whose original is gone, damaged or out of reach.
"""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from functools import lru_cache
from pathlib import Path

from scrapeledger.archive import native
from scrapeledger.archive.deltas import original_of, restore
from scrapeledger.archive.foreign import ResponseRecord, read_responses
from scrapeledger.archive.model import (
    Capture,
    ColdStorageError,
    DamagedCaptureError,
    Headers,
    Pointer,
    UnreadableCaptureError,
    loss_of,
)
from scrapeledger.archive.records import END, HTTP_RESPONSE, Record, RecordCursor, Sink, changed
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
from scrapeledger.workspace.layout import Layout

NO_ORIGINAL = "it repeats an earlier response that is in no archive here"

_OF_A_REVISIT = ("WARC-Profile", "WARC-Refers-To", "WARC-Refers-To-Date", "WARC-Refers-To-Target-URI")
_FRAMING = {"content-encoding", "content-length", "transfer-encoding"}

# Reading


def load(records: RecordReader, at: Pointer, body_at: Pointer | None, sink: Sink | None = None) -> Record:
    """Read the record at `at`. A revisit is expanded to a full response with its own id and date.

    The payload goes to `sink`, and is valid only if this returns. Raises DamagedCaptureError.
    """
    if body_at is None:
        return records.read(at, sink)
    revisit = records.read(at)
    if revisit.is_delta:
        # It may be the response behind a rendered page, whose original is another record of the same file.
        full, body = restore(records, at, Pointer(body_at.file, original_of(revisit, at.file).offset))
        if sink:
            sink(body)
        return full
    original = records.read(body_at, sink)
    changes: dict[str, str | None] = dict.fromkeys(_OF_A_REVISIT)
    changes |= {name: original.fields.get(name.lower()) for name in ("WARC-Type", "Content-Type", "WARC-Truncated")}
    changes["WARC-Payload-Digest"] = original.payload_digest
    if entry := native.entry_of(revisit):
        changes[native.PAGE_FIELD] = entry.note.in_full().to_json()
    if revisit.status is None:
        return changed(revisit, changes, original.http_head, original.payload_size)
    status_from, headers = original, updated_by_304(original.headers, revisit.headers)
    if revisit.status != 304:
        framing = [(name, value) for name, value in original.headers if name.lower() in _FRAMING]
        status_from, headers = revisit, _without(revisit.headers, _FRAMING) + framing
    if original.type != "revisit":
        changes |= {"WARC-Type": "response", "Content-Type": HTTP_RESPONSE}
    first_line = status_from.http_head.partition(b"\n")[0].rstrip() or b"HTTP/1.1 200 OK"
    http_head = b"\r\n".join([first_line, *(f"{name}: {value}".encode() for name, value in headers)]) + END
    return changed(revisit, changes, http_head, original.payload_size)


def updated_by_304(kept: Headers, not_modified: Headers) -> Headers:
    """A response's headers once a 304 has confirmed it. Some servers give a 304 their default content type."""
    newer = _without(not_modified, {*_FRAMING, "content-type"})
    return _without(kept, {name.lower() for name, _ in newer}) + newer


def _without(headers: Headers, names: set[str]) -> Headers:
    return [(name, value) for name, value in headers if name.lower() not in names]


# Other tools' archives


class OriginalFinder:
    """Finds what revisits refer to: in the run itself, then in the archives around it, nearest name first."""

    def __init__(
        self,
        workspace: Layout,
        path: Path,
        source_name: str | None,
        responses: list[ResponseRecord],
        raises_on_cold_outage: bool,
    ) -> None:
        self._raises_on_cold_outage = raises_on_cold_outage
        self._out_of_reach: list[ColdStorageError] = []
        self._read = [_Candidates(responses)]
        self._unread = _nearby_archives(workspace, path, source_name, self._out_of_reach)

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
        if self._raises_on_cold_outage:
            raise self._out_of_reach[0]
        return f"{NO_ORIGINAL}, unless in cold storage. {self._out_of_reach[0]}"

    def _all(self) -> Iterator["_Candidates"]:
        yield from self._read
        for candidates in self._unread:
            self._read.append(candidates)
            yield candidates


class _Candidates:
    """The full responses of one archive, indexed by each thing that a revisit may use to refer to them."""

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
        """Find the original by id, digest, date or ETag. The latest response for the URL may be the wrong one."""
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
    """Whether two digests differ although they have the same algorithm and encoding."""
    return bool(one and other and len(one) == len(other) and one.lower() != other.lower())


def _nearby_archives(
    workspace: Layout, path: Path, source_name: str | None, out_of_reach: list[ColdStorageError]
) -> Iterator[_Candidates]:
    """The archives near `path`, local ones first. Errors from cold storage are appended to `out_of_reach`."""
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
            changed_at = other.stat().st_mtime_ns if other.exists() else 0
            yield _candidates_in(workspace, other, (changed_at, stored_bytes(other)))
        except UnreadableCaptureError:
            continue  # That file is reported when its own turn comes.


@lru_cache(maxsize=32)
def _candidates_in(workspace: Layout, path: Path, _version: tuple[int, int]) -> _Candidates:
    """Cached, since each day's archive tends to refer to the same few."""
    return _Candidates(
        response for name in warc_names(workspace, path) for response in read_responses(workspace, name, [])
    )


# Losses


def with_losses_failed(
    workspace: Layout, captures: Iterable[Capture], on_loss: Callable[[str], object]
) -> Iterator[Capture]:
    """Mark each revisit whose body cannot be read as failed, and pass a message about it to `on_loss`."""
    with closing(_LossCheck(workspace)) as check:
        for capture in captures:
            if problem := check.problem(capture):
                on_loss(loss_of(capture, problem))
                yield capture._replace(failure=problem)
            else:
                yield capture


class _LossCheck:
    """Checks originals by their spans' checksums, which needs no decompression. Each span is checked once."""

    def __init__(self, workspace: Layout) -> None:
        self._workspace = workspace
        self._records = RecordReader(workspace)
        self._cold = ColdCheck(workspace)
        self._spans: dict[str, list[native.Span]] = {}
        self._is_sound: dict[tuple[str, int], bool] = {}

    def close(self) -> None:
        self._records.close()

    def problem(self, capture: Capture) -> str | None:
        """Why a revisit's original is unusable. None if it is intact, or if the capture is not a revisit."""
        if capture.failure:
            return capture.failure if capture.failure.startswith(NO_ORIGINAL) else None
        # Another tool's captures have no role, and their originals were already read when they were found.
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
                index = native.find_index(RecordCursor(file, at.file))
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
                self._is_sound[name, number] = native.crc32_of(file, start, span.end) == span.crc32
        return self._is_sound[name, number]
