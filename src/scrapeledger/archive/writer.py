"""Writing a crawl's archive, an exchange at a time, and reading back from it while the crawl goes on."""

import io
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Literal
from urllib.parse import quote

from msgspec.structs import replace

from scrapeledger.archive import own
from scrapeledger.archive.exchanges import found_records, records_of
from scrapeledger.archive.model import Capture, Exchange, PageNote, Pointer, Response, Role, UnreadableCaptureError
from scrapeledger.archive.originals import MAX_AGE, Originals
from scrapeledger.archive.own import IndexEntry
from scrapeledger.archive.reader import CaptureReader
from scrapeledger.archive.recovery import abandoned, notes_in, recover
from scrapeledger.archive.run_file import PACKINGS, NewRecord, RunFile, WriteState, writing
from scrapeledger.archive.seek import RecordReader
from scrapeledger.archive.storage import OPEN_SUFFIX, finished_name
from scrapeledger.archive.warc.records import parse_headers
from scrapeledger.errors import Error
from scrapeledger.workspace.files import publish, sync
from scrapeledger.workspace.layout import Layout
from scrapeledger.workspace.times import now

PAGES_PER_INDEX = 1000


class ArchiveWriter:
    """Appends one crawl's exchanges to its archive.

    For one thread, which holds `locks.fetching`, and `locks.using_captures` so that no original is pruned.
    """

    def __init__(self, workspace: Layout, path: Path, state: WriteState, today: datetime) -> None:
        self.path = path
        self._workspace = workspace
        self._today = today
        self._reader = CaptureReader(workspace, max_body_bytes=sys.maxsize // 2)
        self._file = RunFile(path, state)
        self._offsets: dict[str, int] | None = None
        """Where each page's capture is. Most crawls never ask."""
        self._synced = 0
        self._failure: Error | None = None

    @classmethod
    def create(
        cls,
        workspace: Layout,
        source_name: str,
        *,
        started_at: datetime,
        compression: Literal["zstd", "gzip"],
        scope: str | None = None,
        deny: Iterable[str] = (),
    ) -> "ArchiveWriter":
        """Start a new run's `.open` file."""
        run_id = own.new_run_id(started_at.astimezone(UTC), os.urandom(2))
        packing, suffix = PACKINGS[compression]
        path = workspace.captures(source_name) / f"{run_id}{suffix}{OPEN_SUFFIX}"
        with writing(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            writer = cls(workspace, path, WriteState(packing), started_at)
            opening = writer._file.opening(source_name, run_id, started_at)
            opening.fields |= {own.SCOPE_FIELD: scope, own.DENY_FIELD: " ".join(map(quote, deny))}
            opening.start += b"robots: obey\r\n"
            writer._file.append([opening])
            sync(path.parent)
        return writer

    @classmethod
    def resume(cls, workspace: Layout, source_name: str) -> "tuple[ArchiveWriter, Iterable[PageNote]] | None":
        """Go on in the newest abandoned file. Also gives the pages that it already holds."""
        for path in reversed(abandoned(workspace, source_name)):
            state = recover(path)
            if state.end:
                with writing(path):
                    return cls(workspace, path, state, now()), notes_in(path)
        return None

    @property
    def run_id(self) -> str:
        return self.path.name.partition(".")[0]

    def validators(self, key: str, asked_with: str = "") -> dict[str, str]:
        """Headers for a conditional request, if a 304 could be answered from what is kept."""
        return self._originals.validators(key, asked_with)

    def is_confirmed(self, key: str, not_modified: Exchange) -> bool:
        """Whether a 304 speaks of the response that is kept for this page, and of no other."""
        last = self._originals.last_response(key)
        headers = [(name.decode("latin-1"), value.decode("latin-1")) for name, value in not_modified.headers]
        return last is not None and last.is_confirmed_by(headers)

    def earlier_response(self, key: str) -> Response:
        """The response that a 304 for this page confirms."""
        last = self._originals.last_response(key)
        if not last:
            raise UnreadableCaptureError(f"No earlier response to {key} is kept.")
        return self._reader.read(self._reader.locate(last.at))

    def capture_of(self, key: str) -> Capture | None:
        """The page's capture in this run, if it has one. `key` is as `PageNote.request_key` gives it."""
        file = self._workspace.relative(self.path)
        if self._offsets is None:
            with self._guarded():
                self._file.settle_dictionary()
            self._offsets = _offsets_by_key(own.OwnRun(self._workspace, file, self.run_id, None, None).entries())
        if key not in self._offsets:
            return None
        with CaptureReader(self._workspace, max_body_bytes=0) as reader:
            return reader.locate(Pointer(file, self._offsets[key]))

    def response_of(self, capture: Capture) -> Response:
        """That of a capture from `capture_of`. Raises UnreadableCaptureError."""
        with CaptureReader(self._workspace, max_body_bytes=sys.maxsize // 2) as reader:
            return reader.read(capture)

    def repeat(self, capture: Capture, page: PageNote) -> None:
        """Append a copy of a capture from `capture_of`, in another role. It has no request, since none was sent."""
        body = io.BytesIO()
        with closing(RecordReader(self._workspace)) as records:
            record = records.read(capture.at, body.write)
        entry = own.entry_of(record)
        assert entry is not None
        facts = replace(
            entry.facts, role=page.role, gave_links=page.gave_links, ends_count=page.ends_count, route=page.route
        )
        fields: dict[str, str | None] = dict(parse_headers(record.head))
        fields |= self._file.fields_for(record.type) | {"Content-Length": None}
        copy = NewRecord(fields, record.http_head, body, body.tell(), facts)
        self._append([*found_records(page, copy, self._file), copy], capture.fetched_at or self._today)

    def write(self, exchange: Exchange, page: PageNote | None) -> None:
        """Append an exchange. `page` is None for a redirect or a retried response, which is kept but is no capture."""
        self._append(records_of(exchange, page, self._file, self._originals), exchange.started_at)

    def flush(self) -> None:
        """Make what is written survive a power cut too."""
        if self._synced != self._file.packer.end:
            with self._guarded():
                self._file.packer.sync()
            self._synced = self._file.packer.end

    def finish(self, *, ended_at: datetime, stopped: str | None, memory: object = None) -> Path:
        """Close the run and give its file its lasting name.

        `stopped` says why the crawl did not finish. `memory` is stored as JSON, for the next crawl.
        """
        try:
            with self._guarded():
                self._file.write_ending(ended_at, stopped, memory)
                publish(self.path, finished_name(self.path))
        finally:
            self.abandon()
        return finished_name(self.path)

    def abandon(self) -> None:
        """Leave the file to be resumed or sealed."""
        self._file.close()
        self._reader.close()
        if "_originals" in vars(self):
            self._originals.close()

    @cached_property
    def _originals(self) -> Originals:
        originals = Originals(self._workspace, self.path.parent, self._today)
        originals.learn(own.latest_entries(self._workspace, self.path.parent, self._today - MAX_AGE, now()))
        return originals

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        """After a failed write only the file itself is to be believed, so all that is left is to resume or seal it."""
        if self._failure:
            raise self._failure
        try:
            with writing(self.path):
                yield
        except Error as error:
            self._failure = error
            raise

    def _append(self, records: list[NewRecord], moment: datetime) -> None:
        with self._guarded():
            entries = self._file.append(records)
            if self._offsets is not None:
                self._offsets |= _offsets_by_key(entries)
            if len(self._file.unindexed) >= PAGES_PER_INDEX:
                self._file.write_index(moment)


def _offsets_by_key(entries: Iterable[IndexEntry]) -> dict[str, int]:
    return {entry.facts.key.partition(" ")[0]: entry.offset for entry in entries if entry.facts.role is not Role.ROBOTS}
