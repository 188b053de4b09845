"""Reading a run that we wrote: from its index where the bytes are sound, else record by record."""

from collections.abc import Iterator
from datetime import datetime
from typing import TypeVar

from scrapeledger.archive import format
from scrapeledger.archive.format import Closing, Entry, Span
from scrapeledger.archive.model import Capture, Damage, Role, Run
from scrapeledger.archive.record import Record
from scrapeledger.archive.storage import open_warc
from scrapeledger.archive.unpack import Packing
from scrapeledger.archive.walk import NUMBERED, Fault, Walk
from scrapeledger.workspace.layout import Workspace

_TAIL_BYTES = 1 << 20

T = TypeVar("T")


class OwnRun(Run):
    own = True

    def __init__(self, workspace: Workspace, file: str, run_id: str, started_at: datetime | None) -> None:
        super().__init__(file)
        self._workspace, self._id = workspace, run_id
        self.started_at = self.ended_at = started_at

    @property
    def id(self) -> str:
        return self._id

    def captures(self) -> Iterator[Capture]:
        for entry in self.entries():
            capture = entry.capture(self.file)
            if moment := capture.fetched_at:
                self.started_at = self.started_at or moment
                self.ended_at = max(self.ended_at or moment, moment)
            if capture.role is not Role.ROBOTS:
                yield capture

    def needs(self) -> set[str]:
        one_for_each = {entry.facts.body_at[0]: entry for entry in self.entries() if entry.facts.body_at}
        return {at.file for entry in one_for_each.values() if (at := entry.capture(self.file).body_at)}

    def entries(self) -> Iterator[Entry]:
        self.damage = []
        with open_warc(self._workspace, self.file) as file:
            walk = Walk(file, self.file)
            offset, closing = _find_closing(walk)
            if closing and closing.spans and closing.spans[-1].end == offset:
                self.stopped = closing.stopped
                starts = [0, *(span.end for span in closing.spans)]
                for start, span in zip(starts, closing.spans, strict=False):
                    yield from self._span(walk, start, span)
            else:
                yield from self._unindexed(Walk(file, self.file), closing)

    def _span(self, walk: Walk, start: int, span: Span) -> Iterator[Entry]:
        index = read_part(walk, span.index_offset, format.INDEX, list[Entry])
        if index is not None and format.crc32_of(walk.bytes.file, start, span.end) == span.crc32:
            yield from index
            return
        known = len(self.damage)
        walk.seek(start)
        intact = {entry.offset: entry for entry in self._scan(walk, span.end)}
        if len(self.damage) == known:
            self.damage.append(Damage(self.file, start, f"a byte before {span.end:,} differs from what was written"))
        for entry in index or intact.values():
            if entry.offset not in intact:
                entry.facts.failure = f"its record is damaged, at byte {entry.offset:,} of {self.file}"
            yield entry

    def _unindexed(self, walk: Walk, closing: Closing | None) -> Iterator[Entry]:
        yield from self._scan(walk, None)
        self.stopped = closing.stopped if closing else "its closing record is missing"
        if not closing and not self.damage:
            self.damage.append(Damage(self.file, walk.bytes.size, "the file ends before its closing record"))

    def _scan(self, walk: Walk, end: int | None) -> Iterator[Entry]:
        for found in walk.scan():
            if end is not None and end <= found.offset < NUMBERED:
                return
            if isinstance(found, Fault):
                self.damage.append(Damage(self.file, found.offset, found.problem))
            elif entry := format.entry_of(found):
                yield entry


def read_part(walk: Walk, offset: int, part: str, kind: type[T]) -> T | None:
    content: list[bytes] = []
    walk.seek(offset)
    found = walk.step(content.append)
    is_it = isinstance(found, Record) and found.offset == offset and format.part_of(found) == part
    return format.decode(b"".join(content), kind) if is_it else None


def _find_closing(walk: Walk) -> tuple[int, Closing | None]:
    """The closing record is the last, so look for it from the end."""
    start = max(0, walk.bytes.size - _TAIL_BYTES)
    tail, packing = walk.bytes.raw(start, _TAIL_BYTES), walk.bytes.packing
    marker = b"WARC/1.1\r\n" if packing is Packing.PLAIN else packing.value
    at = len(tail)
    for _ in range(4):  # Compressed bytes can look like the start of a frame.
        if (at := tail.rfind(marker, 0, at)) < 0:
            break
        if closing := read_part(walk, start + at, format.CLOSING, Closing):
            return start + at, closing if walk.step() is None else None
    return 0, None
