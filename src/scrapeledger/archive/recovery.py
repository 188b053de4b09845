"""Recovering the `.open` files of interrupted crawls: resuming them, sealing them, and rescuing their pages."""

import hashlib
from collections.abc import Iterator
from contextlib import closing
from itertools import chain
from pathlib import Path

from msgspec.structs import replace

from scrapeledger.archive import native
from scrapeledger.archive.frames import Packer
from scrapeledger.archive.model import PageNote
from scrapeledger.archive.native import IndexEntry
from scrapeledger.archive.records import END, Fault, Record, RecordCursor, build_head, format_date, record_ids
from scrapeledger.archive.run_file import INTERRUPTED, RunFile, WriteState, writing
from scrapeledger.archive.storage import OPEN_SUFFIX, RUN_ID, finished_name, is_superseded
from scrapeledger.workspace.files import atomic, publish, sweep_drafts, sync
from scrapeledger.workspace.layout import Layout
from scrapeledger.workspace.times import now

_SMALLER_THAN_A_PAGE = 512


def seal_abandoned(workspace: Layout, source_name: str) -> list[Path]:
    """Close each `.open` file as a partial run. The caller holds `locks.fetching`."""
    sealed = map(_seal, abandoned(workspace, source_name))
    return [path for path in sealed if path]


def _seal(path: Path) -> Path | None:
    state = recover(path)
    with writing(path):
        if not state.end and path.stat().st_size < _SMALLER_THAN_A_PAGE:
            path.unlink()  # Killed before its first record was whole.
            return None
        # Otherwise the file only needs renaming, or is unreadable, which `parse` and `verify` will report.
        if state.end and not state.is_closed:
            with closing(RunFile(path, state)) as file:
                file.write_ending(state.last_date or now(), INTERRUPTED)
        publish(path, finished_name(path))
    return finished_name(path)


def abandoned(workspace: Layout, source_name: str) -> list[Path]:
    """The files that can be resumed or sealed. A copy whose finished file was pruned or moved is left alone."""
    folder = workspace.captures(source_name)
    sweep_drafts(folder)
    for path in _open_files(folder):
        if finished_name(path).exists():
            with writing(path):
                retire(path)
    return [path for path in _open_files(folder) if not is_superseded(workspace, path)]


def _open_files(folder: Path) -> list[Path]:
    """Our `.open` files. The run id is checked because other crawlers use the same suffix."""
    return sorted(path for path in folder.glob(f"*.warc.*{OPEN_SUFFIX}") if RUN_ID.match(path.name))


def recover(path: Path) -> WriteState:
    """The state as of the last whole record before any closing one. `end` is 0 if there is none."""
    with path.open("rb") as file:
        cursor = RecordCursor(file, path.name)
        state = WriteState(cursor.bytes.packing, cursor.bytes.dictionary)
        is_damaged = False
        waiting: list[IndexEntry] = []
        while found := cursor.step(trust_checksum=True):
            if isinstance(found, Fault):
                is_damaged, waiting = True, []
                continue
            native.run_id_of(found, str(path))  # Refuses a newer format.
            if native.part_of(found) == native.CLOSING:
                state.is_closed = True
                break
            if entry := native.entry_of(found):
                waiting.append(entry)
            if found.full_type != "conversion" and native.part_of(found) != native.FOUND:  # These need the next record.
                _keep(state, found, waiting, cursor, is_damaged)
                waiting = []
    return state


def _keep(state: WriteState, record: Record, entries: list[IndexEntry], cursor: RecordCursor, is_damaged: bool) -> None:
    state.end = cursor.bytes.next_frame
    state.last_date = record.date or state.last_date
    state.unindexed += entries
    if is_damaged:
        state.spans = None
    if native.part_of(record) == native.INDEX:
        state.unindexed = []
        if state.spans is not None:
            state.spans.append(native.next_span(state.spans, cursor.bytes.file, record.offset, state.end))


def notes_in(path: Path) -> Iterator[PageNote]:
    """The pages that a file holds now, ignoring anything appended or rewritten while they are read."""
    notes = _notes(path)
    next(notes)  # Opens the file now, before a dictionary can replace it.
    return filter(None, notes)


def _notes(path: Path) -> Iterator[PageNote | None]:
    with path.open("rb") as file:
        cursor, found = RecordCursor(file, path.name), b""
        yield None
        while record := cursor.step(trust_checksum=True):
            if isinstance(record, Fault):
                found = b""
            elif native.part_of(record) == native.FOUND:
                parts: list[bytes] = []
                cursor.seek(record.offset)
                cursor.step(parts.append)
                found = b"".join(parts)
            elif entry := native.entry_of(record):
                yield replace(entry.note, found=found)
                found = b""


def surplus(path: Path) -> list[Record]:
    """The intact records of an `.open` file that are missing or damaged in the finished file next to it."""
    held = {record.id for record in _crawled(finished_name(path))}
    return [record for record in _crawled(path) if record.id not in held]


def retire(path: Path) -> None:
    """Remove an `.open` file whose finished file exists. Any extra records are first saved as a new run."""
    if records := surplus(path):
        old_id, _, suffixes = path.name.partition(".")
        run_id = _rescue_id(old_id, records)
        rescue = path.with_name(f"{run_id}.{suffixes}")
        if not (rescue.exists() or finished_name(rescue).exists()):
            with atomic(rescue) as draft:
                _copy(path, records, draft, run_id)
    path.unlink()
    sync(path.parent)


def _crawled(path: Path) -> list[Record]:
    """A file's intact records, except those that describe the file itself."""
    with path.open("rb") as file:
        records = [found for found in RecordCursor(file, path.name).scan() if isinstance(found, Record)]
    for record in records[:1]:
        native.run_id_of(record, str(path))  # Refuses a newer format.
    file_parts = (native.MEMORY, native.INDEX, native.CLOSING)
    return [record for record in records if record.type != "warcinfo" and native.part_of(record) not in file_parts]


def _rescue_id(old_id: str, records: list[Record]) -> str:
    """An id with the same start time. It is derived from the records, so a retry after a crash gets the same id."""
    digest = hashlib.sha256("".join(record.id for record in records).encode()).digest()
    step = 1 + int.from_bytes(digest) % 0xFFFF
    return f"{old_id[:-4]}{(int(old_id[-4:], 16) + step) % 0x10000:04x}"


def _copy(path: Path, records: list[Record], draft: Path, run_id: str) -> None:
    fields = {
        "WARC-Type": "warcinfo",
        "WARC-Record-ID": next(record_ids()),
        "WARC-Date": format_date(records[0].date or now()),
        "Content-Type": "application/warc-fields",
        native.VERSION_FIELD: str(native.VERSION),
        native.RUN_FIELD: run_id,
    }
    info = f"description: the pages of {path.name} that its finished file lacks\r\n".encode()
    opening = build_head(fields, len(info)) + info + END
    with path.open("rb") as file:
        source = RecordCursor(file, path.name).bytes
        with closing(Packer(draft, source.packing)) as packer:
            packer.append([opening], len(opening))
            for record in records:
                packer.append(chain(source.chunks_at(record.offset, record.size - len(END)), [END]), record.size)
