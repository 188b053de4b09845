"""Exporting a run as one self-contained `.warc.gz` that any WARC tool can read."""

from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO

import msgspec

from scrapeledger.archive import native
from scrapeledger.archive.deltas import original_of
from scrapeledger.archive.model import Damage, Pointer, Run, UnreadableCaptureError
from scrapeledger.archive.native import NativeRun
from scrapeledger.archive.records import Fault, Record, RecordCursor, Sink, changed, write_gzipped
from scrapeledger.archive.revisits import NO_ORIGINAL, load
from scrapeledger.archive.runs import ForeignRun, open_run
from scrapeledger.archive.seek import RecordReader
from scrapeledger.archive.storage import is_cold, open_warc, warc_names
from scrapeledger.errors import Error, UsageError
from scrapeledger.results import Finding
from scrapeledger.showing import counted
from scrapeledger.workspace.files import atomic
from scrapeledger.workspace.layout import Layout
from scrapeledger.workspace.reporting import Reporter


def export_run(workspace: Layout, path: Path, output: Path, reporter: Reporter, source: str | None = None) -> None:
    """Copy the run at `path` to `output`.

    Each revisit becomes a full response, with its own id and date. Damaged records are left out, with a finding.
    """
    if output.resolve() == path.resolve() or is_cold(output) or (output.exists() and _is_capture(workspace, output)):
        raise UsageError(f"{output} is an archive that must not change. Export to another name.")
    run = open_run(workspace, path, reporter)
    bodies, orphans = _originals(run)

    def report_damage(damage: Damage) -> None:
        remedy = "For a complete copy, restore it from a backup and export again."
        reporter.warn(Finding("damaged archive", f"{damage}. That part was left out.", remedy, source=source))

    try:
        with (
            atomic(output, replace=True) as draft,
            draft.open("wb") as file,
            closing(RecordReader(workspace)) as records,
        ):
            for done, (at, record) in enumerate(_good_records(workspace, path, report_damage), 1):
                part = native.part_of(record)
                if part == native.CLOSING:
                    write_gzipped(file, partial(_closing, record, run))
                elif not part and not _copy(records, at, _body_at(run, at, record, bodies), file):
                    orphans += 1
                reporter.progress("Exporting records", done)
    except OSError as error:
        raise Error(f"Cannot write {output}: {error.strerror}. Check the path and the free space.") from error
    if orphans:
        problem = f"{output} lacks the bodies of {counted(orphans, 'revisit')}, whose originals are gone."
        remedy = "Put the earlier archives back, and export it again."
        reporter.warn(Finding("lost original", problem, remedy, source=source))


def _is_capture(workspace: Layout, path: Path) -> bool:
    return path.resolve().is_relative_to((workspace.root / "captures").resolve())


def _originals(run: Run) -> tuple[dict[Pointer, Pointer], int]:
    """Where each revisit's body is, and the number of revisits for which none was found."""
    if isinstance(run, ForeignRun):
        responses = run.responses(pages_only=False)
        missing = sum(response.failure == NO_ORIGINAL for response in responses)
        return {response.at: response.body_at for response in responses if response.body_at}, missing
    assert isinstance(run, NativeRun)
    return {capture.at: capture.body_at for capture in run.all_captures() if capture.body_at}, 0


def _body_at(run: Run, at: Pointer, record: Record, bodies: dict[Pointer, Pointer]) -> Pointer | None:
    """Where a record's body is. A delta may be missing from `bodies`, but names its original itself."""
    if not record.is_delta:
        return bodies.get(at)
    file, offset = original_of(record, at.file)
    return Pointer(run.home(file) if isinstance(run, NativeRun) else file, offset)


def _good_records(
    workspace: Layout, path: Path, on_damage: Callable[[Damage], None]
) -> Iterator[tuple[Pointer, Record]]:
    for name in warc_names(workspace, path):
        with open_warc(workspace, name) as file:
            for found in RecordCursor(file, name).scan():
                if isinstance(found, Fault):
                    on_damage(Damage(name, found.offset, found.problem))
                else:
                    yield Pointer(name, found.offset), found


def _copy(records: RecordReader, at: Pointer, body_at: Pointer | None, file: BinaryIO) -> bool:
    """Write a record, and a revisit as a full response. False if it had to stay a revisit."""
    if body_at:
        with suppress(UnreadableCaptureError):
            write_gzipped(file, partial(load, records, at, body_at))
            return True
    write_gzipped(file, partial(records.read, at))
    return body_at is None


def _closing(record: Record, run: Run, sink: Sink) -> Record:
    """The copy's closing record. It drops the index, and marks the run as partial if records were left out."""
    stopped = run.stopped or None
    if run.damage and not stopped:
        stopped = "it was exported from a damaged file"
    content = msgspec.json.encode(native.ClosingSummary(finished=stopped is None))
    sink(content)
    return changed(record, {native.STOPPED_FIELD: stopped}, b"", len(content))
