"""What an abandoned `.open` file holds."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path

import zstandard

from scrapeledger.archive import format
from scrapeledger.archive.exchange import PageNote
from scrapeledger.archive.format import Entry, Span
from scrapeledger.archive.record import Record
from scrapeledger.archive.unpack import Packing
from scrapeledger.archive.walk import Fault, Walk


@dataclass
class Progress:
    """How far the writing of a file has come."""

    packing: Packing
    dictionary: zstandard.ZstdCompressionDict | None = None
    end: int = 0
    spans: list[Span] | None = field(default_factory=list)
    """None once damage is known, which a new checksum would hide."""
    unindexed: list[Entry] = field(default_factory=list)
    last_date: datetime | None = None
    is_closed: bool = False


def recover(path: Path) -> Progress:
    """The state as of the last whole record before any closing one. `end` is 0 if there is none."""
    with path.open("rb") as file:
        walk = Walk(file, path.name)
        progress = Progress(walk.bytes.packing, walk.bytes.dictionary)
        is_damaged = False
        waiting: list[Entry] = []
        while found := walk.step(trust_checksum=True):
            if isinstance(found, Fault):
                is_damaged, waiting = True, []
                continue
            format.run_id_of(found, str(path))  # Refuses a newer format.
            if format.part_of(found) == format.CLOSING:
                progress.is_closed = True
                break
            waiting += filter(None, [format.entry_of(found)])
            if found.type != "conversion" and format.part_of(found) != format.FOUND:  # Those need what follows.
                _keep(progress, found, waiting, walk, is_damaged)
                waiting = []
    return progress


def _keep(progress: Progress, record: Record, entries: list[Entry], walk: Walk, is_damaged: bool) -> None:
    progress.end = walk.bytes.next_frame
    progress.last_date = record.date or progress.last_date
    progress.unindexed += entries
    if is_damaged:
        progress.spans = None
    if format.part_of(record) == format.INDEX:
        progress.unindexed = []
        if progress.spans is not None:
            progress.spans.append(format.next_span(progress.spans, walk.bytes.file, record.offset, progress.end))


def notes_in(path: Path) -> Iterator[PageNote]:
    """The pages that a file holds now, whatever is appended or rewritten while they are being read."""
    notes = _notes(path)
    next(notes)
    return filter(None, notes)


def _notes(path: Path) -> Iterator[PageNote | None]:
    with path.open("rb") as file:
        walk, found = Walk(file, path.name), b""
        yield None
        while record := walk.step(trust_checksum=True):
            if isinstance(record, Fault):
                found = b""
            elif format.part_of(record) == format.FOUND:
                parts: list[bytes] = []
                walk.seek(record.offset)
                walk.step(parts.append)
                found = b"".join(parts)
            elif entry := format.entry_of(record):
                facts = entry.facts
                yield PageNote(
                    facts.role,
                    facts.requested_url,
                    facts.key,
                    facts.redirects,
                    facts.gave_links,
                    facts.ends_count,
                    found,
                )
                found = b""
