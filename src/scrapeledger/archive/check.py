"""Reading every byte of a run, to say whether it is still what was written."""

import hashlib
from dataclasses import dataclass, field
from pathlib import Path

from scrapeledger.archive.foreign import NO_ORIGINAL
from scrapeledger.archive.model import Capture, Damage, Pointer, UnreadableCaptureError, archives_under
from scrapeledger.archive.reader import CaptureReader
from scrapeledger.archive.runs import open_run
from scrapeledger.archive.storage import is_cold, open_cold, open_warc, read_stub
from scrapeledger.archive.warc.walk import Fault, Walk
from scrapeledger.workspace.layout import Layout
from scrapeledger.workspace.reporting import Reporter


@dataclass
class RunCheck:
    run_id: str
    damage: list[Damage] = field(default_factory=list)
    orphans: list[Capture] = field(default_factory=list)
    """Revisits whose original is gone or damaged."""
    captures: dict[Pointer, tuple[str, str | None]] = field(default_factory=dict)
    """The capture id and payload digest at each pointer."""


def check_run(workspace: Layout, path: Path) -> RunCheck:
    run = open_run(workspace, path, Reporter())
    check = RunCheck(run.id)
    with CaptureReader(workspace, max_body_bytes=0) as reader:
        for capture in run.captures():
            check.captures[capture.at] = (capture.capture_id, capture.payload_digest)
            if _is_orphan(capture, reader):
                check.orphans.append(capture)
    # Another tool's archive has been read in full by now. Ours has only been compared with its index.
    found = [*run.damage, *(_damaged_records(workspace, run.file) if run.own else [])]
    check.damage = list({(one.file, one.offset): one for one in found}.values()) or _altered_in_cold(workspace, path)
    return check


def _is_orphan(capture: Capture, reader: CaptureReader) -> bool:
    if not capture.body_at:
        return capture.failure == NO_ORIGINAL
    try:
        return reader.record(capture.body_at).payload_digest != capture.payload_digest
    except UnreadableCaptureError:
        return True


def _damaged_records(workspace: Layout, name: str) -> list[Damage]:
    with open_warc(workspace, name) as file:
        faults = (found for found in Walk(file, name).scan() if isinstance(found, Fault))
        return [Damage(name, fault.offset, fault.problem) for fault in faults]


def _altered_in_cold(workspace: Layout, path: Path) -> list[Damage]:
    damage = []
    for member in filter(is_cold, archives_under(path) if path.is_dir() else [path]):
        with open_cold(member) as stored:
            if hashlib.file_digest(stored, "sha256").hexdigest() != read_stub(member).sha256:
                damage.append(Damage(workspace.relative(member), 0, "its copy in cold storage is not what was sent"))
    return damage
