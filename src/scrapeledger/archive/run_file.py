"""The file of one run while it is written: appending records, the dictionary, the index and the closing record."""

import hashlib
import zlib
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from datetime import datetime
from itertools import chain
from pathlib import Path
from typing import BinaryIO

import msgspec
import zstandard

from scrapeledger.archive import native
from scrapeledger.archive.frames import CHUNK, DICTIONARY_MAGIC, ZSTD_LEVEL, Packer, Packing, Unpacker
from scrapeledger.archive.model import PageNote, Role
from scrapeledger.archive.native import ClosingSummary, IndexEntry, Span
from scrapeledger.archive.records import END, Record, RecordCursor, build_head, format_date, one_line, record_ids
from scrapeledger.errors import Error
from scrapeledger.version import VERSION
from scrapeledger.workspace.files import draft_for, publish

PACKINGS = {"zstd": (Packing.ZSTD, ".warc.zst"), "gzip": (Packing.GZIP, ".warc.gz")}
"""By the value of `compression`, with the end of the file's name."""
INTERRUPTED = "it was interrupted"

_SAMPLE_ITEMS = 8
_SAMPLE_PAGES = 64

_MAX_CONTENT = 1_000_000
"""FastWARC refuses a dictionary of over 1 MiB."""
_ENOUGH_CONTENT = 150_000
_MAX_HEADS = 50_000
_PAGES = 8
_STORED_LEVEL = 9


@dataclass
class NewRecord:
    """A record that is about to be written."""

    fields: dict[str, str | None]
    start: bytes = b""
    """The block, or its HTTP head if `body` follows."""
    body: BinaryIO | None = None
    body_size: int = 0
    note: PageNote | None = None
    """If it is a page's capture."""

    def set_body(self, body: BinaryIO | None) -> None:
        """Give it a payload, and the digest of that."""
        digest, size = hashlib.sha256(), 0
        for chunk in _chunks_of(body):
            digest.update(chunk)
            size += len(chunk)
        self.body, self.body_size = body, size
        self.fields["WARC-Payload-Digest"] = f"sha256:{digest.hexdigest()}"

    def payload(self) -> bytes:
        """All of `body`, in memory."""
        return b"".join(_chunks_of(self.body))


@dataclass
class WriteState:
    """How much of a file has been written, which is all that is needed to resume it."""

    packing: Packing
    dictionary: zstandard.ZstdCompressionDict | None = None
    end: int = 0
    spans: list[Span] | None = field(default_factory=list)
    """None once damage has been found, because a new checksum would hide it."""
    unindexed: list[IndexEntry] = field(default_factory=list)
    last_date: datetime | None = None
    is_closed: bool = False


class RunFile:
    """Appends to the file at `path`, from where `state` says. Its methods raise OSError."""

    def __init__(self, path: Path, state: WriteState, *, with_dictionary: bool = True) -> None:
        self.path = path
        self.packer = Packer(path, state.packing, state.dictionary, state.end)
        self.unindexed = state.unindexed
        self._spans = state.spans
        is_young = not state.dictionary and state.spans == []
        self._wants_dictionary = with_dictionary and state.packing is Packing.ZSTD and is_young
        self._samples: Counter[Role] = Counter()
        self._ids = record_ids()

    def close(self) -> None:
        self.packer.close()

    def fields_for(self, kind: str) -> dict[str, str | None]:
        """The first fields of a new record of this WARC-Type."""
        return {"WARC-Type": kind, "WARC-Record-ID": next(self._ids)}

    def opening(self, source_name: str, run_id: str, started_at: datetime) -> NewRecord:
        """The `warcinfo` record with which a run starts."""
        about = {"WARC-Date": format_date(started_at), "Content-Type": "application/warc-fields"}
        ours = {native.VERSION_FIELD: str(native.VERSION), native.RUN_FIELD: run_id}
        info = f"software: scrape-cli/{VERSION}\r\nformat: WARC File Format 1.1\r\n"
        info += f"isPartOf: {one_line(source_name)}\r\n"
        return NewRecord(self.fields_for("warcinfo") | about | ours, info.encode())

    def append(self, records: list[NewRecord]) -> list[IndexEntry]:
        """Write all of the records or none. Returns the index entries of those that are captures."""
        start = self.packer.end
        entries = []
        try:
            for record in records:
                if record.note:
                    record.fields[native.PAGE_FIELD] = record.note.to_json()
                length = len(record.start) + record.body_size
                head = build_head(record.fields, length)
                parts = chain((head, record.start), _chunks_of(record.body), (END,))
                offset = self.packer.append(parts, len(head) + length + len(END))
                if record.note:
                    entries.append(_entry(record, record.note, offset))
        except BaseException:
            with suppress(OSError):
                self.packer.cut(start)
            raise
        self.unindexed += entries
        if self._wants_dictionary:
            self._samples.update(entry.note.role for entry in entries if _is_sample(entry))
            if self._samples[Role.ITEM] >= _SAMPLE_ITEMS or self._samples.total() >= _SAMPLE_PAGES:
                self.settle_dictionary()
        return entries

    def settle_dictionary(self) -> None:
        """Add the dictionary, if it is still wanted. This moves the records, so call it before keeping any offset."""
        if not self._wants_dictionary:
            return
        self._wants_dictionary = False
        if rewritten := _add_dictionary(self.path):
            self.packer.close()
            self.packer, moved = rewritten
            for entry in self.unindexed:
                entry.offset = moved[entry.offset]

    def write_index(self, moment: datetime) -> None:
        """List the captures since the last index."""
        self.settle_dictionary()
        if self._spans is not None:
            offset = self.packer.end
            self.append([self._part(native.INDEX, self.unindexed, moment)])
            with self.path.open("rb") as file:
                self._spans.append(native.next_span(self._spans, file, offset, self.packer.end))
        self.unindexed = []

    def write_ending(self, ended_at: datetime, stopped: str | None = None, memory: object = None) -> None:
        """The records that close the run. `stopped` says why it did not finish."""
        memory_offset = None
        if memory is not None:
            self.settle_dictionary()
            memory_offset = self.packer.end
            self.append([self._part(native.MEMORY, memory, ended_at)])
        self.write_index(ended_at)
        closing = self._part(native.CLOSING, ClosingSummary(stopped is None, self._spans, memory_offset), ended_at)
        if stopped is not None:
            closing.fields[native.STOPPED_FIELD] = stopped.strip() or INTERRUPTED
        self.append([closing])

    def _part(self, part: str, content: object, moment: datetime) -> NewRecord:
        about = {"WARC-Date": format_date(moment), "Content-Type": "application/json", native.PART_FIELD: part}
        return NewRecord(self.fields_for("metadata") | about, msgspec.json.encode(content))


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn a failure to write a crawl's file into an error that says how to resume."""
    try:
        yield
    except OSError as error:
        raise Error(
            f"Cannot write {path}: {error.strerror or error}. The pages so far are saved. "
            "Fix the cause, and continue with `scrape-cli fetch --resume`."
        ) from error


def encodable(text: str) -> str:
    """The text with any lone surrogate escaped, since JSON cannot hold one."""
    return text.encode(errors="backslashreplace").decode()


def _entry(record: NewRecord, note: PageNote, offset: int) -> IndexEntry:
    fields = record.fields
    record_id, url, date = (str(fields[name]) for name in ("WARC-Record-ID", "WARC-Target-URI", "WARC-Date"))
    return IndexEntry(offset, record_id[1:-1], one_line(url), date, fields.get("WARC-Payload-Digest"), note)


def _chunks_of(body: BinaryIO | None) -> Iterator[bytes]:
    if body:
        body.seek(0)
        while chunk := body.read(CHUNK):
            yield chunk


# The dictionary of a new `.warc.zst`. A site's pages share most of their bytes, so it is built from the file's first
# pages. That costs almost nothing, because their own records then shrink to a few bytes.


def _add_dictionary(path: Path) -> tuple[Packer, dict[int, int]] | None:
    """Rewrite the file if that makes it smaller. Returns a packer for the rest, and each record's new offset."""
    with path.open("rb") as file, draft_for(path) as draft:
        cursor = RecordCursor(file, path.name)
        found = list(cursor.scan())
        records = [record for record in found if isinstance(record, Record)]
        if len(records) < len(found):
            return None
        dictionary = _build(cursor.bytes, records)
        if not dictionary:
            return None
        with closing(Packer(draft, Packing.ZSTD, dictionary)) as packer:
            stored = zstandard.ZstdCompressor(_STORED_LEVEL, write_checksum=True).compress(dictionary.as_bytes())
            packer.append_raw(DICTIONARY_MAGIC + len(stored).to_bytes(4, "little") + stored)
            moved = {}
            for record in records:
                moved[record.offset] = packer.append(cursor.bytes.chunks_at(record.offset, record.size), record.size)
        if packer.end >= cursor.bytes.size:
            return None
        publish(draft, path, replace=True)
    return Packer(path, Packing.ZSTD, dictionary, packer.end), moved


def _is_sample(entry: native.IndexEntry) -> bool:
    """Whether the page is stored in full and likely to resemble later pages."""
    note = entry.note
    return note.status == 200 and not note.body_at and note.role not in (Role.ROBOTS, Role.SITEMAP)


def _build(file: Unpacker, records: list[Record]) -> zstandard.ZstdCompressionDict | None:
    # Include the last request and revisit of each kind: their headers are most of a run that has changed little.
    small = (record for record in records if record.type in ("request", "revisit"))
    last = {(record.full_type, record.fields.get("warc-profile")): record for record in small}
    content = b"".join((record.head + record.http_head)[:_MAX_HEADS] for record in last.values())
    pages = _typical_pages(records)
    for page in pages:
        if page is not pages[0] and len(content) + page.size > _ENOUGH_CONTENT:
            break
        start = b"".join(file.chunks_at(page.offset, min(page.size, _MAX_CONTENT)))
        content = start[: _MAX_CONTENT - len(content)] + content
    if not (tables := _entropy_tables(content)):
        return None
    dictionary = zstandard.ZstdCompressionDict(tables + content)
    dictionary.precompute_compress(level=ZSTD_LEVEL)
    return dictionary


def _typical_pages(records: list[Record]) -> list[Record]:
    """Item pages if there are any, those nearest to the median size first."""
    samples, items = [], []
    for record in records:
        entry = native.entry_of(record)
        if entry and _is_sample(entry):
            samples.append(record)
            if entry.note.role is Role.ITEM:
                items.append(record)
    pages = (items or samples)[-_PAGES:]
    sizes = sorted(page.size for page in pages)
    return sorted(pages, key=lambda page: abs(page.size - sizes[len(sizes) // 2]))


def _entropy_tables(content: bytes) -> bytes | None:
    """The header of a trained dictionary. Only training produces one, and other readers require it."""
    step = max(64, len(content) // 32)
    samples: list[bytes | bytearray | memoryview] = [content[at : at + 2048] for at in range(0, len(content), step)]
    dictionary_id = 32768 + zlib.crc32(content) % (2**31 - 32768)  # The range that is free for private use.
    try:
        return zstandard.train_dictionary(512, samples, k=64, d=8, f=14, dict_id=dictionary_id).as_bytes()
    except zstandard.ZstdError:
        return None  # Too little to learn from.
