"""Letting `run` skip the older part of a long history, so that years of runs need no more memory than two months.

A `run` that ends with a source fully ingested and undamaged saves a hash of its files and of the store. If the next
`run` finds the same hash, it lists only the recent months. A stage that raises `OlderRunsNeeded` restarts with all.
"""

import hashlib
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TypeVar

from scrapeledger.batch.history import first_of_last_months
from scrapeledger.batch.info import Batch
from scrapeledger.batch.rows import items_of
from scrapeledger.errors import Error
from scrapeledger.sql import count, literal
from scrapeledger.store import connection, ledger
from scrapeledger.store.tables import PRESENT_KEY
from scrapeledger.workspace.layout import Layout, OlderRunsNeeded, RecentPart

RECENT_BATCHES = 500
"""The recent months have at least this many batches."""

_Result = TypeVar("_Result")


def first_without_older_runs(workspace: Layout, source: str, work: Callable[[], _Result]) -> _Result:
    """Call `work`. If it needs the older runs, load them for the rest of the command and call it again."""
    try:
        return work()
    except OlderRunsNeeded:
        del workspace.recent[source]
        return work()


@contextmanager
def only_recent(workspace: Layout, source: str, is_in_order: Callable[[], bool]) -> Iterator[None]:
    """From here on, `workspace` lists only the source's recent months, if it has more and they are untouched."""
    first_month = None
    with suppress(Error, OSError):
        first_month = first_of_last_months(workspace, source, RECENT_BATCHES)
    if not first_month:
        yield
        return
    note = workspace.make_scratch() / "in-order" / source
    note.parent.mkdir(exist_ok=True)
    note.parent.touch()
    began = note.parent.stat().st_mtime_ns  # By the clock that dates the files.
    with suppress(Error, OSError):
        noted_at = note.stat().st_mtime_ns
        if note.read_text() == _state(workspace, source, first_month, noted_at):
            workspace.recent[source] = RecentPart(first_month, noted_at)
        note.unlink()
    yield
    with suppress(Error, OSError):
        if is_in_order() and (state := _state(workspace, source, first_month, began)):
            note.write_text(state)
            os.utime(note, ns=(began, began))


def _state(workspace: Layout, source: str, first_month: str, checked_at: int) -> str | None:
    """A hash of the source's files and of the runs that the store has applied. None if it cannot be relied on."""
    with connection.reading(workspace, wait=0) as db:
        timelines = ledger.timelines(db, [source])
    if any(timeline.from_log() for timeline in timelines):
        return None
    state: list[object] = [timeline.applied[-1:] for timeline in timelines]
    for folder in (workspace.rows(source), workspace.base(source)):
        for path in sorted(folder.rglob("*")):
            top, touched = path.relative_to(folder).parts[0], path.stat().st_ctime_ns
            # Another command may have written there while the last `run` was not looking.
            if touched >= checked_at and top < first_month and not top.startswith(".ingested"):
                return None
            state.append((path, touched))
    return hashlib.sha256(ascii(state).encode()).hexdigest()


def has_items_of_other_versions(workspace: Layout, draft: Batch) -> bool:
    """Whether another version saw any of the draft's items last."""
    found = f"_version <> {literal(draft.version)} AND {PRESENT_KEY} IN (SELECT source_id FROM {items_of(draft)})"
    with connection.reading(workspace) as db:
        timeline = ledger.timeline_of(db, draft.info.source, draft.table)
        return not timeline or count(db, f"SELECT count(*) FROM {timeline.items} WHERE {found}") > 0
