"""Reading a run that we wrote: from its index where the bytes are sound, else record by record."""

from collections.abc import Iterator
from concurrent.futures import Executor
from datetime import datetime
from pathlib import Path
from posixpath import basename
from typing import TypeVar

from scrapeledger.archive import format
from scrapeledger.archive.format import Closing, Entry, Span
from scrapeledger.archive.model import Capture, Damage, Role, Run
from scrapeledger.archive.storage import is_cold, open_warc
from scrapeledger.archive.warc.records import Record
from scrapeledger.archive.warc.walk import NUMBERED, Fault, Walk
from scrapeledger.workspace.layout import Layout

_TAIL_BYTES = 1 << 20

T = TypeVar("T")


class OwnRun(Run):
    own = True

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
            if capture.role is not Role.ROBOTS:
                yield capture

    def needs(self) -> set[str]:
        return {capture.body_at.file for capture in self.all_captures() if capture.body_at}

    def all_captures(self) -> Iterator[Capture]:
        """With robots.txt, which is no page."""
        for entry in self.entries():
            capture = entry.capture(self.file)
            if (at := capture.body_at) and (home := self._home(at.file)) != at.file:
                capture = capture._replace(body_at=at._replace(file=home))
            yield capture

    def entries(self) -> Iterator[Entry]:
        self.damage = []
        with open_warc(self._workspace, self.file) as file:
            walk = Walk(file, self.file)
            if not (index := find_index(walk)):
                yield from self._without_index(Walk(file, self.file))
                return
            closing, spans = index
            self.stopped = format.stopped_of(closing)
            for start, span in zip([0, *(span.end for span in spans)], spans, strict=False):
                yield from self._span(walk, start, span)

    def _home(self, sibling: str) -> str:
        """A run that was copied out of its source's folder still finds its originals there."""
        if sibling not in self._homes:
            places = [self._workspace.root / sibling]
            places += [self._workspace.captures(self._source_name) / basename(sibling)] if self._source_name else []
            found: Path = next((path for path in places if path.exists() or is_cold(path)), places[0])
            self._homes[sibling] = self._workspace.relative(found)
        return self._homes[sibling]

    def _span(self, walk: Walk, start: int, span: Span) -> Iterator[Entry]:
        walk.seek(span.index_offset)
        index = _read_part(walk, format.INDEX, list[Entry])[1]
        if index is not None and format.crc32_of(walk.bytes.file, start, span.end) == span.crc32:
            yield from index
            return
        known = len(self.damage)
        walk.seek(start)
        intact = {entry.offset: entry for entry in map(format.entry_of, self._records(walk, span.end)) if entry}
        if len(self.damage) == known:
            self.damage.append(Damage(self.file, start, f"a byte before {span.end:,} differs from what was written"))
        for entry in index or intact.values():
            if entry.offset not in intact:
                entry.facts.failure = f"its record is damaged, at byte {entry.offset:,} of {self.file}"
            yield entry

    def _without_index(self, walk: Walk) -> Iterator[Entry]:
        last = None
        for last in self._records(walk, None):
            if entry := format.entry_of(last):
                yield entry
        if last and format.part_of(last) == format.CLOSING:
            self.stopped = format.stopped_of(last)
            return
        self.stopped = "its closing record is missing"
        self.damage = self.damage or [Damage(self.file, walk.bytes.size, "the file ends before its closing record")]

    def _records(self, walk: Walk, end: int | None) -> Iterator[Record]:
        for found in walk.scan():
            if end is not None and end <= found.offset < NUMBERED:
                return
            if isinstance(found, Fault):
                self.damage.append(Damage(self.file, found.offset, found.problem))
            else:
                yield found


def find_index(walk: Walk) -> tuple[Record, list[Span]] | None:
    """The closing record, looked for from the end, and its list of spans if they still fit this file."""
    start = max(0, walk.bytes.size - _TAIL_BYTES)
    tail = walk.bytes.raw(start, _TAIL_BYTES)
    at = len(tail)
    for _ in range(4):  # Compressed bytes can look like the start of a frame.
        if (at := tail.rfind(walk.bytes.packing.value, 0, at)) < 0:
            break
        walk.seek(start + at)
        record, closing = _read_part(walk, format.CLOSING, Closing)
        if record and closing and closing.spans and closing.spans[-1].end == record.offset and not walk.step():
            return record, closing.spans
    return None


def _read_part(walk: Walk, part: str, kind: type[T]) -> tuple[Record | None, T | None]:
    content: list[bytes] = []
    found = walk.step(content.append, trust_checksum=True)
    if isinstance(found, Record) and format.part_of(found) == part:
        return found, format.decode(b"".join(content), kind)
    return None, None
