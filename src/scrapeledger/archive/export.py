"""A run as one `.warc.gz` that any WARC tool reads, and that needs no other file."""

import gzip
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

import msgspec

from scrapeledger.archive import format
from scrapeledger.archive.foreign import NO_ORIGINAL, ForeignRun
from scrapeledger.archive.model import Damage, Pointer, Run, UnreadableCaptureError
from scrapeledger.archive.own import OwnRun
from scrapeledger.archive.reader import CaptureReader, revisited
from scrapeledger.archive.runs import open_run
from scrapeledger.archive.storage import is_cold, open_warc, warc_names
from scrapeledger.archive.warc.records import END, HTTP_RESPONSE, Record, build_head, parse_headers
from scrapeledger.archive.warc.walk import Fault, Walk
from scrapeledger.errors import Error, UsageError
from scrapeledger.showing import counted
from scrapeledger.workspace.files import atomic
from scrapeledger.workspace.layout import Layout
from scrapeledger.workspace.reporting import Reporter

_OF_A_REVISIT = ("warc-profile", "warc-refers-to", "warc-truncated", "warc-block-digest")


def export_run(workspace: Layout, path: Path, output: Path, reporter: Reporter) -> None:
    """Each revisit becomes a full response, with its own id and date. Damaged records are left out, with a warning."""
    if output.resolve() == path.resolve() or is_cold(output) or (output.exists() and _is_capture(workspace, output)):
        raise UsageError(f"{output} is an archive that must not change. Export to another name.")
    run = open_run(workspace, path, reporter)
    bodies, orphans = _originals(run)
    try:
        with (
            atomic(output, replace=True) as draft,
            draft.open("wb") as file,
            CaptureReader(workspace, max_body_bytes=0) as reader,
        ):
            for done, (at, record) in enumerate(_good_records(workspace, path, reporter), 1):
                part = format.part_of(record)
                if part == format.CLOSING:
                    file.write(_closing(record, run))
                elif not part and not _copy(reader, at, record, bodies.get(at), file):
                    orphans += 1
                reporter.progress("Exporting records", done)
    except OSError as error:
        raise Error(f"Cannot write {output}: {error.strerror}. Check the path and the free space.") from error
    if orphans:
        reporter.warn(f"{output} lacks the bodies of {counted(orphans, 'revisit')}, whose originals are gone.")


def _is_capture(workspace: Layout, path: Path) -> bool:
    return path.resolve().is_relative_to((workspace.root / "captures").resolve())


def _originals(run: Run) -> tuple[dict[Pointer, Pointer], int]:
    """Where each revisit's body is, and the number of revisits for which none was found."""
    if isinstance(run, ForeignRun):
        answers = run.answers(pages_only=False)
        missing = sum(answer.failure == NO_ORIGINAL for answer in answers)
        return {answer.at: answer.body_at for answer in answers if answer.body_at}, missing
    assert isinstance(run, OwnRun)
    return {capture.at: capture.body_at for capture in run.all_captures() if capture.body_at}, 0


def _good_records(workspace: Layout, path: Path, reporter: Reporter) -> Iterator[tuple[Pointer, Record]]:
    for name in warc_names(workspace, path):
        with open_warc(workspace, name) as file:
            for found in Walk(file, name).scan():
                if isinstance(found, Fault):
                    reporter.warn(f"{Damage(name, found.offset, found.problem)}. That part was left out.")
                else:
                    yield Pointer(name, found.offset), found


def _copy(reader: CaptureReader, at: Pointer, record: Record, body_at: Pointer | None, file: BinaryIO) -> bool:
    """False if it had to stay a revisit."""
    try:
        original = reader.record(body_at) if body_at else None
    except UnreadableCaptureError:
        original = None
    if body_at and original:
        reader.copy(body_at, _in_full(record, original), file)
    else:
        reader.copy(at, record, file)
    return bool(original) or not body_at


def _in_full(revisit: Record, original: Record) -> Record:
    status, headers = revisited(revisit, original)
    speaker = revisit if revisit.status == status else original
    first_line = speaker.http_head.partition(b"\n")[0].rstrip() or b"HTTP/1.1 200 OK"
    http_head = b"\r\n".join([first_line, *(f"{name}: {value}".encode() for name, value in headers)]) + END
    changes = {"WARC-Type": "response", "Content-Type": HTTP_RESPONSE, "WARC-Payload-Digest": original.payload_digest}
    if entry := format.entry_of(revisit):
        changes[format.PAGE_FIELD] = format.page_field(msgspec.structs.replace(entry.facts, body_at=None))
    length = len(http_head) + original.length - len(original.http_head)
    return replace(revisit, head=_changed_head(revisit, changes, length), http_head=http_head)


def _closing(record: Record, run: Run) -> bytes:
    """The index is of no use in the copy, and a copy with records left out must not pass for a whole crawl."""
    stopped = run.stopped or ("it was exported from a damaged file" if run.damage else None)
    content = msgspec.json.encode(format.Closing(finished=stopped is None))
    return gzip.compress(_changed_head(record, {format.STOPPED_FIELD: stopped}, len(content)) + content + END, mtime=0)


def _changed_head(record: Record, changes: dict[str, str | None], length: int) -> bytes:
    dropped = (*_OF_A_REVISIT, "content-length", *map(str.lower, changes))
    kept = {name: value for name, value in parse_headers(record.head) if not name.lower().startswith(dropped)}
    return build_head(changes | kept, length)
