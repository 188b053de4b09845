"""Revisits in our own archives: the originals that one may refer to, and which have lost theirs."""

import sys
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime, timedelta
from email.utils import parsedate_to_datetime
from hashlib import blake2b
from pathlib import Path
from typing import NamedTuple

from scrapeledger.archive import format
from scrapeledger.archive.foreign import NO_ORIGINAL
from scrapeledger.archive.model import (
    Capture,
    DamagedCaptureError,
    Headers,
    Pointer,
    Response,
    UnreadableCaptureError,
    header,
    loss_of,
)
from scrapeledger.archive.own import OwnRun, find_index
from scrapeledger.archive.reader import CaptureReader
from scrapeledger.archive.runs import open_run
from scrapeledger.archive.storage import RUN_ID, ColdCheck, archives_in, open_warc
from scrapeledger.archive.warc.records import Record
from scrapeledger.archive.warc.walk import Walk
from scrapeledger.errors import Error
from scrapeledger.workspace.layout import Layout
from scrapeledger.workspace.reporting import Reporter

MAX_AGE = timedelta(days=30)
_REMEMBERED = 2048


class _Stored(NamedTuple):
    file_name: str
    offset: int
    digest_hash: int
    """Enough to skip the look at a page that has changed; the record itself has the last word."""
    has_validators: bool


class Original(NamedTuple):
    at: Pointer
    record: Record
    validators: dict[str, str]


class EarlierResponses:
    """Learns from the indexes of the latest runs, so there is no cache to go stale."""

    def __init__(self, workspace: Layout, folder: Path, now: datetime) -> None:
        self._workspace, self._folder, self._now = workspace, folder, now
        self._reader = CaptureReader(workspace, max_body_bytes=sys.maxsize // 2)
        self._stored: dict[bytes, _Stored] = {}
        self._checked: dict[str, Original] = {}
        self._files = {path.name: workspace.relative(path) for path in archives_in(folder) if path.exists()}
        oldest = format.new_run_id(now - MAX_AGE, b"")
        for name in sorted(self._files, reverse=True):
            if RUN_ID.match(name) and name >= oldest and self._learn(folder / name):
                break

    def close(self) -> None:
        self._reader.close()

    def validators(self, key: str) -> dict[str, str]:
        stored = self._stored.get(_short(key))
        original = self.original(key) if stored and stored.has_validators else None
        return original.validators if original else {}

    def response(self, key: str) -> Response:
        if not (original := self.original(key)):
            raise UnreadableCaptureError(f"No earlier response to {key} is kept.")
        return self._reader.read(self._reader.locate(original.at))

    def with_digest(self, key: str, digest: str) -> Original | None:
        stored = self._stored.get(_short(key))
        original = self.original(key) if stored and stored.digest_hash == hash(digest) else None
        return original if original and original.record.payload_digest == digest else None

    def original(self, key: str) -> Original | None:
        """The page's last full response, if it is young enough and has just been read back whole."""
        if key in self._checked:
            return self._checked[key]
        if not (stored := self._stored.get(_short(key))):
            return None
        at = Pointer(self._files[stored.file_name], stored.offset)
        try:
            record = self._reader.record(at)
        except (Error, OSError):
            return None
        is_young = record.date and timedelta(0) <= self._now - record.date < MAX_AGE
        if not is_young or record.type != "response" or hash(record.payload_digest) != stored.digest_hash:
            return None
        if len(self._checked) >= _REMEMBERED:
            del self._checked[next(iter(self._checked))]
        self._checked[key] = Original(at, record, validators_in(record.headers))
        return self._checked[key]

    def _learn(self, path: Path) -> bool:
        """True if the run was whole, so that older ones have nothing to add."""
        try:
            run = open_run(self._workspace, path, Reporter())
            if not isinstance(run, OwnRun):
                return False
            for entry in run.entries():
                facts = entry.facts
                name, offset = facts.body_at or (path.name, entry.offset)
                if entry.payload_digest and not facts.failure and name in self._files:
                    stored = _Stored(sys.intern(name), offset, hash(entry.payload_digest), facts.has_validators)
                    self._stored.setdefault(_short(facts.key), stored)
        except (Error, OSError):
            return False
        return not run.stopped and not run.damage


def validators_in(headers: Headers) -> dict[str, str]:
    """The headers that ask whether this response has changed."""
    modified = header(headers, "last-modified")
    found = {
        "If-None-Match": header(headers, "etag"),
        "If-Modified-Since": modified if modified and _is_settled(modified, header(headers, "date")) else None,
    }
    return {name: value for name, value in found.items() if value and value.isascii() and value.isprintable()}


def _is_settled(modified: str, sent: str | None) -> bool:
    """A page that was changed in the second in which it was sent can change again under the same date."""
    try:
        return sent is None or parsedate_to_datetime(modified) < parsedate_to_datetime(sent)
    except (ValueError, TypeError, OverflowError):
        return False


def _short(key: str) -> bytes:
    return blake2b(key.encode(errors="backslashreplace"), digest_size=16).digest()


def with_losses_failed(
    workspace: Layout, captures: Iterable[Capture], on_loss: Callable[[str], object]
) -> Iterator[Capture]:
    """`on_loss` gets a line for each revisit whose original is missing, damaged, or out of reach in cold storage."""
    checksums, cold = _Checksums(workspace), ColdCheck(workspace)
    with CaptureReader(workspace, max_body_bytes=0) as reader:
        for capture in captures:
            # In another tool's archive, which records no roles, finding an original has meant reading it.
            problem = capture.failure if (capture.failure or "").startswith(NO_ORIGINAL) else None
            if capture.body_at and capture.role and not capture.failure:
                try:
                    if obstacle := cold.obstacle(capture.body_at.file):
                        problem = str(obstacle)
                    elif not checksums.vouch_for(capture.body_at):
                        reader.record(capture.body_at)
                except DamagedCaptureError as error:
                    problem = str(error)
            if problem:
                on_loss(loss_of(capture, problem))
            yield capture._replace(failure=problem) if problem else capture


class _Checksums:
    """Those that our own archives keep for each span. A span is checked once, and only if it is asked about."""

    def __init__(self, workspace: Layout) -> None:
        self._workspace = workspace
        self._spans: dict[str, list[format.Span]] = {}
        self._is_sound: dict[tuple[str, int], bool] = {}

    def vouch_for(self, at: Pointer) -> bool:
        if at.file not in self._spans:
            with open_warc(self._workspace, at.file) as file:
                index = find_index(Walk(file, at.file))
            self._spans[at.file] = index[1] if index else []
        spans = self._spans[at.file]
        number = bisect_right(spans, at.offset, key=lambda span: span.end)
        if number == len(spans):
            return False
        # The first span holds the dictionary, without which no record can be read.
        return self._check(at.file, 0) and self._check(at.file, number)

    def _check(self, name: str, number: int) -> bool:
        if (name, number) not in self._is_sound:
            spans = self._spans[name]
            start, span = spans[number - 1].end if number else 0, spans[number]
            with open_warc(self._workspace, name) as file:
                self._is_sound[name, number] = format.crc32_of(file, start, span.end) == span.crc32
        return self._is_sound[name, number]
