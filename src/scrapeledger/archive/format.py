"""What our own archives add to WARC. `docs/captures.md` describes it."""

import zlib
from datetime import datetime
from posixpath import dirname, join
from typing import BinaryIO, TypeVar

import msgspec
from msgspec import Struct

from scrapeledger.archive.model import Capture, Pointer, Role
from scrapeledger.archive.storage import RUN_ID
from scrapeledger.archive.warc.frames import CHUNK
from scrapeledger.archive.warc.records import Record, parse_date
from scrapeledger.errors import newer_format

VERSION = 1

VERSION_FIELD = "Scrape-Format"
RUN_FIELD = "Scrape-Run"
PAGE_FIELD = "Scrape-Page"
"""Marks the record that is a page's capture, and holds its `Facts`."""
PART_FIELD = "Scrape-Part"
"""Says which of the following a `metadata` record is."""
STOPPED_FIELD = "Scrape-Stopped"
"""On the closing record of a crawl that did not finish."""
FOUND, INDEX, CLOSING = "found", "index", "closing"

T = TypeVar("T")


class Facts(Struct, omit_defaults=True):
    """With the standard fields of its record, all that a `Capture` says."""

    role: Role
    key: str
    requested_url: str
    redirects: tuple[str, ...] = ()
    gave_links: bool = False
    ends_count: bool = False
    status: int | None = None
    content_type: str | None = None
    failure: str | None = None
    has_validators: bool = False
    body_at: tuple[str, int] | None = None
    """For a revisit: the name of a file in the same folder, and an offset in it."""


class Entry(Struct, array_like=True):
    offset: int
    id: str
    url: str
    date: str
    payload_digest: str | None
    facts: Facts

    def capture(self, file: str) -> Capture:
        facts = self.facts
        return Capture(
            self.id,
            Pointer(file, self.offset),
            facts.requested_url,
            self.url,
            parse_date(self.date),
            facts.status,
            facts.content_type,
            self.payload_digest,
            Pointer(join(dirname(file), facts.body_at[0]), facts.body_at[1]) if facts.body_at else None,
            facts.redirects,
            facts.role,
            facts.gave_links,
            facts.ends_count,
            facts.failure,
        )


class Span(Struct, array_like=True):
    """A stretch of the file that starts where the last one ended, and ends with the index of its captures."""

    index_offset: int
    end: int
    crc32: int


class Closing(Struct):
    finished: bool
    spans: list[Span] | None = None
    """None where the index cannot be used, as in an exported copy."""


def new_run_id(started_at: datetime, salt: bytes) -> str:
    return f"{started_at:%Y%m%dT%H%M%SZ-%f}{salt.hex()}"


def run_id_of(record: Record, file: str) -> str | None:
    """The run that a `warcinfo` record of ours opens."""
    version = record.fields.get(VERSION_FIELD.lower())
    if record.type != "warcinfo" or version is None:
        return None
    if version != str(VERSION):
        raise newer_format(file, version, VERSION)
    run_id = record.fields.get(RUN_FIELD.lower(), "")
    return run_id if RUN_ID.fullmatch(run_id) else None


def part_of(record: Record) -> str | None:
    return record.fields.get(PART_FIELD.lower())


def stopped_of(closing: Record) -> str | None:
    return closing.fields.get(STOPPED_FIELD.lower())


def page_field(facts: Facts) -> str:
    return msgspec.json.encode(facts).decode()


def entry_of(record: Record) -> Entry | None:
    if not (facts := decode(record.fields.get(PAGE_FIELD.lower(), "").encode(), Facts)):
        return None
    digest = record.fields.get("warc-payload-digest")
    return Entry(record.offset, record.id, record.url, record.fields.get("warc-date", ""), digest, facts)


def decode(data: bytes, kind: type[T]) -> T | None:
    try:
        return msgspec.json.decode(data, type=kind)
    except (msgspec.DecodeError, UnicodeError):
        return None


def crc32_of(file: BinaryIO, start: int, end: int) -> int:
    file.seek(start)
    crc = 0
    for offset in range(start, end, 8 * CHUNK):
        crc = zlib.crc32(file.read(min(8 * CHUNK, end - offset)), crc)
    return crc


def next_span(spans: list[Span], file: BinaryIO, index_offset: int, end: int) -> Span:
    return Span(index_offset, end, crc32_of(file, spans[-1].end if spans else 0, end))
