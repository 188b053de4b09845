"""The archive checks of `verify`: finding damaged records, and the files that a crash left behind."""

import hashlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from scrapeledger.archive import native
from scrapeledger.archive.model import Capture, Damage, Pointer
from scrapeledger.archive.reader import CaptureReader
from scrapeledger.archive.records import Fault, RecordCursor
from scrapeledger.archive.recovery import surplus
from scrapeledger.archive.revisits import NO_ORIGINAL
from scrapeledger.archive.runs import open_run
from scrapeledger.archive.storage import (
    archives_with_stubs,
    files_of,
    finished_name,
    is_cold,
    is_superseded,
    open_cold,
    open_warc,
    read_stub,
    run_id_in,
    unfinished_files,
)
from scrapeledger.showing import counted
from scrapeledger.workspace.layout import Layout
from scrapeledger.workspace.reporting import Reporter


@dataclass
class RunCheck:
    """What reading a whole run found."""

    run_id: str
    damage: list[Damage] = field(default_factory=list)
    orphans: list[Capture] = field(default_factory=list)
    """Revisits whose original is gone or damaged."""
    captures: dict[Pointer, tuple[str, str | None]] = field(default_factory=dict)
    """The capture id and payload digest at each pointer."""


def check_run(workspace: Layout, path: Path) -> RunCheck:
    """Read every record of the run at `path`, and the original of each revisit. Deltas are applied and checked."""
    run = open_run(workspace, path, Reporter())
    check = RunCheck(run.id)
    with CaptureReader(workspace, max_body_bytes=0) as reader:
        for capture in run.captures():
            check.captures[capture.at] = (capture.capture_id, capture.payload_digest)
            if _is_orphan(capture, reader):
                check.orphans.append(capture)
    # Listing another tool's archive reads all of it. Listing ours only checks it against its index.
    found = list(run.damage)
    if run.is_native:
        found += _damaged_records(workspace, run.file)
    by_place = {(damage.file, damage.offset): damage for damage in found}
    check.damage = list(by_place.values()) or _altered_in_cold(workspace, path)
    return check


def _is_orphan(capture: Capture, reader: CaptureReader) -> bool:
    if not capture.body_at:
        return capture.failure == NO_ORIGINAL
    if capture.failure:
        return False  # Its own record is damaged, which is reported as such.
    return not reader.has_body(capture.at, capture.body_at, capture.payload_digest, is_native=capture.role is not None)


def _damaged_records(workspace: Layout, name: str) -> list[Damage]:
    with open_warc(workspace, name) as file:
        faults = (found for found in RecordCursor(file, name).scan() if isinstance(found, Fault))
        return [Damage(name, fault.offset, fault.problem) for fault in faults]


def _altered_in_cold(workspace: Layout, path: Path) -> list[Damage]:
    damage = []
    for member in filter(is_cold, files_of(path)):
        with open_cold(member) as stored:
            if hashlib.file_digest(stored, "sha256").hexdigest() != read_stub(member).sha256:
                damage.append(Damage(workspace.relative(member), 0, "its copy in cold storage has been altered"))
    return damage


class Leftover(NamedTuple):
    """A file in `captures/` that an interrupted command left behind. It means no loss of data."""

    path: Path
    problem: str
    remedy: str


def leftovers(workspace: Layout, source: str) -> Iterator[Leftover]:
    """A source's unfinished archives, and those whose move to cold storage was interrupted."""
    for path in unfinished_files(workspace, source):
        with suppress(FileNotFoundError):  # A running crawl has just finished.
            yield _unfinished(workspace, source, path)
    for path in archives_with_stubs(workspace, source):
        if path.exists():
            yield Leftover(path, "is both here and in cold storage", "`scrape-cli prune --to URL` finishes the move.")


def _unfinished(workspace: Layout, source: str, path: Path) -> Leftover:
    finished = finished_name(path)
    if not (run_id_in(path.name) and is_superseded(workspace, path)):
        problem = "is a crawl that was interrupted or is still running"
        remedy = f"Run `scrape-cli fetch {source} --resume` to continue it, or `scrape-cli parse {source}` to use it."
    elif not finished.exists():
        problem = f"is an unfinished copy of {finished.name}, which has since been pruned or moved"
        remedy = "It is ignored. If you put the finished file back, `scrape-cli parse` saves any pages that it lacks."
    elif pages := sum(native.entry_of(record) is not None for record in surplus(path)):
        problem = f"holds {counted(pages, 'page')} that {finished.name} lacks"
        remedy = f"Do not delete it: `scrape-cli parse {source}` saves them as a partial run of their own."
    else:
        problem = f"is an unfinished copy of {finished.name}, which holds all its pages"
        remedy = f"`scrape-cli parse {source}` removes it."
    return Leftover(path, problem, remedy)
