"""Reading and checking one record by seeking to its pointer."""

from collections.abc import Iterator
from contextlib import ExitStack, suppress

from scrapeledger.archive.model import Damage, DamagedCaptureError, Pointer, TooLargeError
from scrapeledger.archive.records import DOUBLED_LINE_ENDS, NUMBERED, Fault, Record, RecordCursor, Sink
from scrapeledger.archive.storage import open_warc
from scrapeledger.errors import Error
from scrapeledger.workspace.layout import Layout

_OPEN_FILES = 40
"""A month of daily runs, which is what one run's revisits can refer to."""
_CURSORS = 4
_REQUEST_REACH = 1 << 16


class RecordReader:
    """Reads records by pointer, and keeps files and dictionaries open between reads. For one thread."""

    def __init__(self, workspace: Layout) -> None:
        self._workspace = workspace
        self._files: dict[str, _OpenFile] = {}

    def close(self) -> None:
        while self._files:
            self._files.popitem()[1].close()

    def read(self, at: Pointer, sink: Sink | None = None) -> Record:
        """The checked record at a pointer. Its payload goes to `sink`, and is valid only if this returns."""
        found = self._file(at.file).step_at(at.offset, sink)
        if isinstance(found, Record) and found.offset == at.offset:
            return found
        problem = found.problem if isinstance(found, Fault) else "no record starts here"
        raise DamagedCaptureError(f"{Damage(at.file, at.offset, problem)}. Restore the file from a backup.")

    def companions(self, at: Pointer) -> list[Pointer]:
        """The other records of the same exchange: its request, and any raw response that follows it."""
        record = self.read(at)
        file = self._file(at.file)
        wanted = ["request"]
        # A browser's document, or our copy of a page that a 304 confirmed.
        if record.full_type == "conversion" or {"scrape-page", "warc-concurrent-to"} <= record.fields.keys():
            wanted = ["response", "request"]
        found = []
        for kind, other in zip(wanted, file.after(at.offset), strict=False):
            if other.full_type == kind and _belong_together(record, other):
                found.append(other)
        if not found:
            found = [other for other in file.before(at.offset) if other.type == "request"][-1:]
        return [Pointer(at.file, other.offset) for other in found if _belong_together(record, other)]

    def _file(self, name: str) -> "_OpenFile":
        file = self._files.pop(name, None) or _OpenFile(self._workspace, name)
        self._files[name] = file  # Moved to the end, so that the least recently used file is first.
        if len(self._files) > _OPEN_FILES:
            self._files.pop(next(iter(self._files))).close()
        return file


def first_record(workspace: Layout, name: str) -> Record | None:
    """A file's first intact record, or else the header of a damaged one."""
    with open_warc(workspace, name) as file:
        cursor = RecordCursor(file, name)
        damaged, is_doubled = None, False
        while isinstance(found := cursor.step(), Fault):
            damaged = damaged or found.record
            is_doubled |= found.problem == DOUBLED_LINE_ENDS
        if is_doubled and not (found or damaged):
            raise Error(f"{name} cannot be read: {DOUBLED_LINE_ENDS}.")
        return found or damaged


class Payload:
    """Collects a record's payload. Its `add` is a sink that raises TooLargeError past `limit` bytes."""

    def __init__(self, limit: int) -> None:
        self.parts: list[bytes] = []
        self._room = limit

    def add(self, chunk: bytes) -> None:
        self._room -= len(chunk)
        if self._room < 0:
            raise TooLargeError
        self.parts.append(chunk)


class _OpenFile:
    """One open file, with cursors that remember positions inside its compressed frames."""

    def __init__(self, workspace: Layout, name: str) -> None:
        with ExitStack() as stack:
            self._name = name
            self._file = stack.enter_context(open_warc(workspace, name))
            self._cursor = RecordCursor(self._file, name)
            self.close = stack.pop_all().close
        self._cursors: list[RecordCursor] = []

    def step_at(self, offset: int, sink: Sink | None) -> Record | Fault | None:
        cursor = self._cursor_at(offset)
        try:
            return cursor.step(sink, trust_checksum=True)
        except BaseException:
            with suppress(ValueError):
                self._cursors.remove(cursor)  # It stopped in the middle of a record.
            raise

    def after(self, offset: int) -> Iterator[Record]:
        cursor = self._cursor_at(offset)
        cursor.step(trust_checksum=True)
        while isinstance(found := cursor.step(), Record) and (offset >= NUMBERED or found.offset < NUMBERED):
            yield found

    def before(self, offset: int) -> Iterator[Record]:
        if offset >= NUMBERED:
            cursor = self._cursor_at(max(NUMBERED, offset - 1))
        else:
            cursor = self._cursor_at(max(0, offset - _REQUEST_REACH))
        while (found := cursor.step()) and found.offset < offset:
            if isinstance(found, Record):
                yield found

    def _cursor_at(self, offset: int) -> RecordCursor:
        if offset < NUMBERED:
            self._cursor.seek(offset)
            return self._cursor
        # Seeking inside a frame is impossible, so continue from the nearest position that an earlier read reached.
        number = offset - NUMBERED
        behind = [cursor for cursor in self._cursors if cursor.steps <= number]
        cursor = max(behind, key=lambda cursor: cursor.steps, default=None)
        if cursor is None:
            cursor = RecordCursor(self._file, self._name)
            self._cursors = [*self._cursors[1 - _CURSORS :], cursor]
        while cursor.steps < number and cursor.step():
            pass
        return cursor


def _belong_together(record: Record, other: Record) -> bool:
    ties = {record.uri("warc-concurrent-to"), record.uri("warc-refers-to"), record.id} - {""}
    if "warc-concurrent-to" in other.fields or "warc-concurrent-to" in record.fields:
        return other.id in ties or other.uri("warc-concurrent-to") in ties
    return other.url == record.url
