"""Native archives, which scrape-cli wrote: what they add to WARC, and reading one as a run.

A run is listed from its index where the checksums match, and record by record elsewhere. `docs/captures.md` describes
the format.
"""

import zlib
from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import suppress
from datetime import datetime, timedelta
from pathlib import Path
from posixpath import basename, dirname, join
from typing import BinaryIO, TypeVar
from urllib.parse import unquote

import msgspec
from msgspec import Struct

from scrapeledger.archive.frames import CHUNK
from scrapeledger.archive.model import Capture, Damage, GitOrigin, PageNote, Pointer, Role, Run
from scrapeledger.archive.records import NUMBERED, Fault, Record, RecordCursor, parse_date
from scrapeledger.archive.seek import first_record
from scrapeledger.archive.storage import RUN_ID, archives_in, is_cold, open_warc, run_id_in
from scrapeledger.errors import Error, newer_format
from scrapeledger.workspace.layout import Layout

VERSION = 3
VERSION_FIELD = "Scrape-Format"
RUN_FIELD = "Scrape-Run"
SCOPE_FIELD = "Scrape-Scope"
DENY_FIELD = "Scrape-Deny"
"""The patterns of `fetch.deny`, each percent-encoded, with spaces between."""
GIT_FIELD = "Scrape-Git"
"""A `GitOrigin`, on the first record and the capture of a run that came from git."""
IMPORTED_FIELD = "Scrape-Imported"
PAGE_FIELD = "Scrape-Page"
"""Marks the record that is a page's capture, and holds its `PageNote`."""
PART_FIELD = "Scrape-Part"
"""Says which of the following a `metadata` record is."""
STOPPED_FIELD = "Scrape-Stopped"
"""On the closing record of a crawl that did not finish."""
FOUND, MEMORY, INDEX, CLOSING = "found", "memory", "index", "closing"

_TAIL_BYTES = 1 << 20
_Part = TypeVar("_Part")


class IndexEntry(Struct, array_like=True):
    """One capture as the index lists it."""

    offset: int
    id: str
    url: str
    date: str
    payload_digest: str | None
    note: PageNote

    def capture(self, file: str) -> Capture:
        """The capture, given the name of the file that holds this entry."""
        note = self.note
        body_at = None
        if note.body_at:
            name, offset = note.body_at
            body_at = Pointer(join(dirname(file), name), offset)
        return Capture(
            self.id,
            Pointer(file, self.offset),
            note.requested_url,
            self.url,
            parse_date(self.date),
            note.status,
            note.content_type,
            self.payload_digest,
            body_at,
            note.redirects,
            note.role,
            note.gave_links,
            note.ends_count,
            note.failure,
            note.route,
        )


class Span(Struct, array_like=True):
    """A checksummed byte range. It starts where the previous span ended, and ends with its captures' index."""

    index_offset: int
    end: int
    crc32: int


class ClosingSummary(Struct):
    """The content of a run's last record."""

    finished: bool
    spans: list[Span] | None = None
    """None where the index cannot be used, as in an exported copy."""
    memory_offset: int | None = None


class NativeRun(Run):
    """A run that `fetch` or `import --git` wrote."""

    is_native = True

    def __init__(
        self, workspace: Layout, file: str, run_id: str, started_at: datetime | None, source_name: str | None
    ) -> None:
        super().__init__(file)
        self._workspace, self._id, self._source_name = workspace, run_id, source_name
        self._homes: dict[str, str] = {}
        self.started_at = self.ended_at = started_at

    @property
    def id(self) -> str:
        return self._id

    def captures(self, executor: Executor | None = None) -> Iterator[Capture]:
        for capture in self.all_captures():
            if moment := capture.fetched_at:
                self.started_at = self.started_at or moment
                self.ended_at = max(self.ended_at or moment, moment)
            if capture.role not in (Role.ROBOTS, Role.OTHER):
                yield capture
            elif capture.body_at:
                self.unparsed_needs.add(capture.body_at.file)

    def needs(self) -> set[str]:
        return {capture.body_at.file for capture in self.all_captures() if capture.body_at}

    def all_captures(self) -> Iterator[Capture]:
        """All captures, including those that are never parsed: robots.txt and pages with the role OTHER."""
        for entry in self.entries():
            capture = entry.capture(self.file)
            if capture.body_at:
                home = self.home(capture.body_at.file)
                if home != capture.body_at.file:
                    capture = capture._replace(body_at=Pointer(home, capture.body_at.offset))
            yield capture

    def entries(self) -> Iterator[IndexEntry]:
        """The index entry of each capture. One whose record is damaged has that as its failure."""
        self.damage = []
        with open_warc(self._workspace, self.file) as file:
            cursor = RecordCursor(file, self.file)
            if not (index := find_index(cursor)):
                yield from self._without_index(RecordCursor(file, self.file))
                return
            closing, spans = index
            self.stopped = stopped_of(closing)
            for start, span in zip([0, *(span.end for span in spans)], spans, strict=False):
                yield from self._span(cursor, start, span)

    def home(self, sibling: str) -> str:
        """Find a file of originals: next to this run, or in the source's folder if the run was copied out of it."""
        if sibling not in self._homes:
            places = [self._workspace.root / sibling]
            if self._source_name:
                places.append(self._workspace.captures(self._source_name) / basename(sibling))
            found = next((path for path in places if path.exists() or is_cold(path)), places[0])
            self._homes[sibling] = self._workspace.relative(found)
        return self._homes[sibling]

    def _span(self, cursor: RecordCursor, start: int, span: Span) -> Iterator[IndexEntry]:
        cursor.seek(span.index_offset)
        index = _read_part(cursor, INDEX, list[IndexEntry])[1]
        if index is not None and crc32_of(cursor.bytes.file, start, span.end) == span.crc32:
            yield from index
            return
        known = len(self.damage)
        cursor.seek(start)
        intact = {entry.offset: entry for entry in map(entry_of, self._records(cursor, span.end)) if entry}
        if len(self.damage) == known:
            self.damage.append(Damage(self.file, start, f"a byte before {span.end:,} differs from what was written"))
        for entry in index or intact.values():
            if entry.offset not in intact:
                entry.note.failure = f"its record is damaged, at byte {entry.offset:,} of {self.file}"
            yield entry

    def _without_index(self, cursor: RecordCursor) -> Iterator[IndexEntry]:
        last = None
        for last in self._records(cursor, None):
            if entry := entry_of(last):
                yield entry
        if last and part_of(last) == CLOSING:
            self.stopped = stopped_of(last)
            return
        self.stopped = "its closing record is missing"
        self.damage = self.damage or [Damage(self.file, cursor.bytes.size, "the file ends before its closing record")]

    def _records(self, cursor: RecordCursor, end: int | None) -> Iterator[Record]:
        for found in cursor.scan():
            if end is not None and end <= found.offset < NUMBERED:
                return
            if isinstance(found, Fault):
                self.damage.append(Damage(self.file, found.offset, found.problem))
            else:
                yield found


def as_native_run(
    workspace: Layout, path: Path, first: Record | None, source_name: str | None = None
) -> NativeRun | None:
    """The run in the WARC file that starts with the record `first`. None if another tool wrote it."""
    file = workspace.relative(path)
    if first and first.type == "warcinfo":
        run_id = run_id_of(first, file)
        if not run_id:
            return None
        run = NativeRun(workspace, file, run_id, first.date, source_name)
        run.scope = first.fields.get(SCOPE_FIELD.lower())
        run.deny = tuple(map(unquote, first.fields.get(DENY_FIELD.lower(), "").split()))
        run.from_git = _decode(first.fields.get(GIT_FIELD.lower(), "").encode(), GitOrigin)
        run.imported_at = parse_date(first.fields.get(IMPORTED_FIELD.lower(), ""))
        return run
    # The first record may be damaged, so fall back on the file's name.
    stem = path.name.partition(".")[0]
    return NativeRun(workspace, file, stem, None, source_name) if RUN_ID.fullmatch(stem) else None


def crawls_in(workspace: Layout, folder: Path, today: datetime) -> Iterator[NativeRun]:
    """Our crawls on this disk, newest first. Future-dated ones are skipped, or they would stay the newest."""
    newest = new_run_id(today + timedelta(days=1), b"")
    for path in reversed(archives_in(folder)):
        if run_id_in(path.name) and path.name <= newest and path.exists():
            with suppress(Error, OSError):
                run = as_native_run(workspace, path, first_record(workspace, workspace.relative(path)))
                if run and not run.from_git:
                    yield run


def latest_entries(
    workspace: Layout, folder: Path, since: datetime, today: datetime
) -> Iterator[tuple[str, IndexEntry]]:
    """The captures of the last whole crawl and of any partial ones since, each with the name of its file."""
    for run in crawls_in(workspace, folder, today):
        if run.id < new_run_id(since, b""):
            return
        with suppress(Error, OSError):
            yield from ((basename(run.file), entry) for entry in run.entries())
            if not run.stopped and not run.damage:
                return


def entries_in(workspace: Layout, path: Path) -> Iterator[tuple[str, IndexEntry]]:
    """The captures of one run, as `latest_entries` gives them. There are none if it is not on this disk."""
    if path.exists():
        with suppress(Error, OSError):
            for entry in NativeRun(workspace, workspace.relative(path), path.name, None, None).entries():
                yield path.name, entry


def find_index(cursor: RecordCursor) -> tuple[Record, list[Span]] | None:
    """The closing record, and its list of spans if they still fit this file."""
    record, closing = _find_closing(cursor)
    if record and closing and closing.spans:
        return record, closing.spans
    return None


def stored_memory(cursor: RecordCursor) -> bytes | None:
    """The memory that the crawl saved for the next one, if it ended normally and the record is intact."""
    closing = _find_closing(cursor)[1]
    if closing is None or closing.memory_offset is None:
        return None
    cursor.seek(closing.memory_offset)
    memory = _read_part(cursor, MEMORY, msgspec.Raw)[1]
    return None if memory is None else bytes(memory)


def _find_closing(cursor: RecordCursor) -> tuple[Record | None, ClosingSummary | None]:
    """Search backwards from the end of the file for the closing record."""
    start = max(0, cursor.bytes.size - _TAIL_BYTES)
    tail = cursor.bytes.raw(start, _TAIL_BYTES)
    at = len(tail)
    for _ in range(4):  # Compressed bytes can look like the start of a frame.
        at = tail.rfind(cursor.bytes.packing.value, 0, at)
        if at < 0:
            break
        cursor.seek(start + at)
        record, closing = _read_part(cursor, CLOSING, ClosingSummary)
        if not (record and closing and closing.spans):
            continue
        if closing.spans[-1].end == record.offset and not cursor.step():
            return record, closing
    return None, None


def _read_part(cursor: RecordCursor, part: str, kind: type[_Part]) -> tuple[Record | None, _Part | None]:
    content: list[bytes] = []
    found = cursor.step(content.append, trust_checksum=True)
    if isinstance(found, Record) and part_of(found) == part:
        return found, _decode(b"".join(content), kind)
    return None, None


def new_run_id(started_at: datetime, salt: bytes) -> str:
    """An id that sorts by start time."""
    return f"{started_at:%Y%m%dT%H%M%SZ-%f}{salt.hex()}"


def run_id_of(record: Record, file: str) -> str | None:
    """The run that a `warcinfo` record of ours opens. Refuses a newer format."""
    version = record.fields.get(VERSION_FIELD.lower())
    if record.type != "warcinfo" or version is None:
        return None
    if version not in map(str, range(1, VERSION + 1)):
        raise newer_format(file, version, VERSION)
    run_id = record.fields.get(RUN_FIELD.lower(), "")
    return run_id if RUN_ID.fullmatch(run_id) else None


def part_of(record: Record) -> str | None:
    """FOUND, MEMORY, INDEX or CLOSING for our `metadata` records of those kinds, else None."""
    return record.fields.get(PART_FIELD.lower())


def stopped_of(closing: Record) -> str | None:
    """Why the crawl did not finish, if it did not."""
    return closing.fields.get(STOPPED_FIELD.lower())


def entry_of(record: Record) -> IndexEntry | None:
    """The index entry of a record that is a capture, else None."""
    note = _decode(record.fields.get(PAGE_FIELD.lower(), "").encode(), PageNote)
    if not note:
        return None
    digest = record.fields.get("warc-payload-digest")
    return IndexEntry(record.offset, record.id, record.url, record.fields.get("warc-date", ""), digest, note)


def _decode(data: bytes, kind: type[_Part]) -> _Part | None:
    try:
        return msgspec.json.decode(data, type=kind)
    except (msgspec.DecodeError, UnicodeError):
        return None


def crc32_of(file: BinaryIO, start: int, end: int) -> int:
    """The checksum of a byte range of the file as it is stored."""
    file.seek(start)
    crc = 0
    for offset in range(start, end, 8 * CHUNK):
        crc = zlib.crc32(file.read(min(8 * CHUNK, end - offset)), crc)
    return crc


def next_span(spans: list[Span], file: BinaryIO, index_offset: int, end: int) -> Span:
    """The span that follows `spans` and stops at `end`."""
    return Span(index_offset, end, crc32_of(file, spans[-1].end if spans else 0, end))
