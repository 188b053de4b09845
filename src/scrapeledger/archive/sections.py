"""Scanning one large file on several cores, with exactly the result of scanning it from the start.

Each section finds its own first record, which is a guess. It counts only if the section before it ended right there.
"""

from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from scrapeledger.archive.record import Record
from scrapeledger.archive.storage import open_warc
from scrapeledger.archive.walk import NUMBERED, Fault, Walk
from scrapeledger.workspace.errors import ScrapeError
from scrapeledger.workspace.layout import Workspace

SECTION_BYTES = 4 << 20


class _Section(NamedTuple):
    records: list[Record]
    end: int
    """Where the next record starts, else the size of the file."""


def scan_file(workspace: Workspace, name: str, executor: Executor | None) -> Iterator[Record | Fault]:
    """From the first damage on, and in a file that is packed as a whole, the scan is a plain one."""
    with open_warc(workspace, name) as file:
        walk, position = Walk(file, name), 0
        # Opening a member of a WACZ, or a file in cold storage, costs too much to do for each section.
        if executor and walk.bytes.size > 2 * SECTION_BYTES and (workspace.root / name).is_file():
            for records, position in _joined_sections(workspace, name, walk.bytes.size, executor):  # noqa: B007
                walk.steps += len(records)
                yield from records
        walk.seek(position)
        yield from walk.scan()


def _joined_sections(workspace: Workspace, name: str, size: int, executor: Executor) -> Iterator[_Section]:
    position, starts = 0, range(0, size, SECTION_BYTES)
    stops = [*starts[1:], size]
    with suppress(ScrapeError):  # If it is the file's fault and not the worker's, the plain scan will say so.
        for stop, section in zip(stops, executor.map(partial(_scan, workspace, name), starts, stops), strict=True):
            if position >= stop:
                continue  # It lies inside one record.
            if section is None or (position and section.records[0].offset != position):
                return
            position = section.end
            yield section


def _scan(workspace: Workspace, name: str, start: int, stop: int) -> _Section | None:
    """The records that start in this stretch. None unless they and the next are sound, and can each be sought."""
    with open_warc(workspace, name) as file:
        walk, records = Walk(file, name), []
        found = _first_record(walk, start, stop) if start else walk.step()
        while isinstance(found, Record) and found.offset < stop:
            records.append(found)
            found = walk.step()
        if not records or isinstance(found, Fault) or (found and found.offset >= NUMBERED):
            return None
        return _Section(records, found.offset if found else walk.bytes.size)


def _first_record(walk: Walk, start: int, stop: int) -> Record | None:
    while (start := walk.bytes.find(walk.bytes.packing.value, start)) < stop:
        walk.seek(start)
        if isinstance(found := walk.step(), Record):
            return found
        start += 1
    return None
