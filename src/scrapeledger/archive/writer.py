"""Writing one run's WARC, and carrying on with one that was abandoned."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Literal

import msgspec

from scrapeledger import __version__
from scrapeledger.archive import format
from scrapeledger.archive.dictionary import add_dictionary, is_sample
from scrapeledger.archive.exchange import NewRecord, chunks_of, fields_for, records_of
from scrapeledger.archive.format import Closing, Entry
from scrapeledger.archive.model import Exchange, PageNote, Response, Role
from scrapeledger.archive.recovery import Progress, notes_in, recover, retire
from scrapeledger.archive.revisits import EarlierResponses
from scrapeledger.archive.storage import OPEN_SUFFIX, RUN_ID, finished_name, is_stale
from scrapeledger.archive.warc.frames import Packer, Packing
from scrapeledger.archive.warc.records import END, build_head, format_date, one_line
from scrapeledger.errors import Error
from scrapeledger.workspace.files import publish, sweep_drafts, sync
from scrapeledger.workspace.layout import Layout
from scrapeledger.workspace.times import now

INTERRUPTED = "it was interrupted"
PAGES_PER_INDEX = 1000
_SAMPLE_ITEMS = 8
_SAMPLE_PAGES = 64
_SMALLER_THAN_A_PAGE = 512


class ArchiveWriter:
    """For one thread, which holds `locks.fetching`, and `locks.using_files` so that no original is pruned."""

    def __init__(self, workspace: Layout, path: Path, progress: Progress, today: datetime) -> None:
        self._workspace, self.path, self._today = workspace, path, today
        self._packer = Packer(path, progress.packing, progress.dictionary, progress.end)
        self._spans, self._unindexed = progress.spans, progress.unindexed
        self._wants_dictionary = progress.packing is Packing.ZSTD and not progress.dictionary and self._spans == []
        self._samples: Counter[Role] = Counter()
        self._synced = 0
        self._failure: Error | None = None

    @classmethod
    def create(
        cls, workspace: Layout, source_name: str, *, started_at: datetime, compression: Literal["zstd", "gzip"]
    ) -> "ArchiveWriter":
        run_id = format.new_run_id(started_at.astimezone(UTC), os.urandom(2))
        packing, suffix = (Packing.ZSTD, "zst") if compression == "zstd" else (Packing.GZIP, "gz")
        path = workspace.captures(source_name) / f"{run_id}.warc.{suffix}{OPEN_SUFFIX}"
        about = {"WARC-Date": format_date(started_at), "Content-Type": "application/warc-fields"}
        ours = {format.VERSION_FIELD: str(format.VERSION), format.RUN_FIELD: run_id}
        info = f"software: scrape-cli/{__version__}\r\nformat: WARC File Format 1.1\r\n"
        info += f"isPartOf: {one_line(source_name)}\r\nrobots: obey\r\n"
        with _writing(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            writer = cls(workspace, path, Progress(packing), started_at)
            writer._append([NewRecord(fields_for("warcinfo") | about | ours, info.encode())])
            sync(path.parent)
        return writer

    @classmethod
    def resume(cls, workspace: Layout, source_name: str) -> "tuple[ArchiveWriter, Iterable[PageNote]] | None":
        """Go on in the newest abandoned file. Also gives the pages that it already holds."""
        for path in reversed(_abandoned(workspace, source_name)):
            if (progress := recover(path)).end:
                with _writing(path):
                    return cls(workspace, path, progress, now()), notes_in(path)
        return None

    @property
    def run_id(self) -> str:
        return self.path.name.partition(".")[0]

    def validators(self, key: str) -> dict[str, str]:
        """Headers for a conditional request, if a 304 could be answered from what is kept."""
        return self._earlier.validators(key)

    def earlier_response(self, key: str) -> Response:
        return self._earlier.response(key)

    def write(self, exchange: Exchange, page: PageNote | None) -> None:
        """`page` is None for a redirect or an answer that was retried: those are kept, but are not captures."""
        records = records_of(exchange, page, self._earlier)
        with self._guarded():
            self._append(records)
            if self._samples[Role.ITEM] >= _SAMPLE_ITEMS or self._samples.total() >= _SAMPLE_PAGES:
                self._settle_dictionary()
            if len(self._unindexed) >= PAGES_PER_INDEX:
                self._write_index(exchange.started_at)

    def flush(self) -> None:
        """Make what is written survive a power cut too."""
        if self._synced != self._packer.end:
            with self._guarded():
                self._packer.sync()
            self._synced = self._packer.end

    def finish(self, *, ended_at: datetime, stopped: str | None) -> Path:
        """`stopped` says why the crawl did not finish."""
        try:
            with self._guarded():
                self._write_index(ended_at)
                closing = self._part(format.CLOSING, Closing(stopped is None, self._spans), ended_at)
                closing.fields[format.STOPPED_FIELD] = None if stopped is None else stopped.strip() or INTERRUPTED
                self._append([closing])
                publish(self.path, finished_name(self.path))
        finally:
            self.abandon()
        return finished_name(self.path)

    def abandon(self) -> None:
        """Leave the file to be resumed or sealed."""
        self._packer.close()
        if "_earlier" in vars(self):
            self._earlier.close()

    @cached_property
    def _earlier(self) -> EarlierResponses:
        return EarlierResponses(self._workspace, self.path.parent, self._today)

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        """After a failed write only the file itself is to be believed, so all that is left is to resume or seal it."""
        if self._failure:
            raise self._failure
        try:
            with _writing(self.path):
                yield
        except Error as error:
            self._failure = error
            raise

    def _append(self, records: list[NewRecord]) -> None:
        """All of them or none."""
        start, entries = self._packer.end, []
        try:
            for record in records:
                length = len(record.start) + record.body_size
                head = build_head(record.fields, length)
                parts = chain((head, record.start), chunks_of(record.body), (END,))
                offset = self._packer.append(parts, len(head) + length + len(END))
                entries += [_entry(record, record.facts, offset)] if record.facts else []
        except BaseException:
            with suppress(OSError):
                self._packer.cut(start)
            raise
        self._unindexed += entries
        if self._wants_dictionary:
            self._samples.update(entry.facts.role for entry in entries if is_sample(entry))

    def _settle_dictionary(self) -> None:
        """Until now the file had no dictionary, and was as safe from a crash as it will be afterwards."""
        was_wanted, self._wants_dictionary = self._wants_dictionary, False
        self._samples.clear()
        if was_wanted and (rewritten := add_dictionary(self.path)):
            self._packer.close()
            self._packer, moved = rewritten
            for entry in self._unindexed:
                entry.offset = moved[entry.offset]

    def _write_index(self, moment: datetime) -> None:
        self._settle_dictionary()  # It moves records, so it cannot come later.
        if self._spans is not None:
            offset = self._packer.end
            self._append([self._part(format.INDEX, self._unindexed, moment)])
            with self.path.open("rb") as file:
                self._spans.append(format.next_span(self._spans, file, offset, self._packer.end))
        self._unindexed = []

    def _part(self, part: str, content: object, moment: datetime) -> NewRecord:
        about = {"WARC-Date": format_date(moment), "Content-Type": "application/json", format.PART_FIELD: part}
        return NewRecord(fields_for("metadata") | about, msgspec.json.encode(content))


def seal_abandoned(workspace: Layout, source_name: str) -> list[Path]:
    """Close each `.open` file as a partial run. The caller holds `locks.fetching`."""
    return [sealed for path in _abandoned(workspace, source_name) if (sealed := _seal(workspace, path))]


def _seal(workspace: Layout, path: Path) -> Path | None:
    progress = recover(path)
    with _writing(path):
        if progress.end and not progress.is_closed:
            ended_at = progress.last_date or now()
            return ArchiveWriter(workspace, path, progress, ended_at).finish(ended_at=ended_at, stopped=INTERRUPTED)
        if not progress.end and path.stat().st_size < _SMALLER_THAN_A_PAGE:
            path.unlink()  # Killed before its first record was whole.
            return None
        # It lacks only its name, or else is unreadable, which `parse` and `verify` will say.
        publish(path, finished_name(path))
    return finished_name(path)


def _abandoned(workspace: Layout, source_name: str) -> list[Path]:
    """The files that may be resumed or sealed. A stale one whose finished file cannot be compared stays as it is."""
    folder = workspace.captures(source_name)
    sweep_drafts(folder)
    for path in _open_files(folder):
        if finished_name(path).exists():
            with _writing(path):
                retire(path)
    return [path for path in _open_files(folder) if not is_stale(workspace, path)]


def _open_files(folder: Path) -> list[Path]:
    """Only ours: other crawlers name their unfinished files the same way."""
    return sorted(path for path in folder.glob(f"*.warc.*{OPEN_SUFFIX}") if RUN_ID.match(path.name))


def _entry(record: NewRecord, facts: format.Facts, offset: int) -> Entry:
    fields = record.fields
    record_id, url, date = (str(fields[name]) for name in ("WARC-Record-ID", "WARC-Target-URI", "WARC-Date"))
    return Entry(offset, record_id[1:-1], one_line(url), date, fields.get("WARC-Payload-Digest"), facts)


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Error(
            f"Cannot write {path}: {error.strerror or error}. The pages so far are kept; "
            "once that is mended, `fetch --resume` goes on from them."
        ) from error
