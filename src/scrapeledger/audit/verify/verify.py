"""All the checks, a source at a time."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import duckdb

from scrapeledger.archive.check import leftovers
from scrapeledger.audit.verify.batches import Inventory
from scrapeledger.audit.verify.captures import check_captures
from scrapeledger.audit.verify.findings import FileFinding, Severity, Verification, from_error
from scrapeledger.batch.info import Batch
from scrapeledger.config.schema import Schema
from scrapeledger.errors import BusyError, Error
from scrapeledger.showing import counted
from scrapeledger.sql import Connection, column, commas, copy_to, literal, name, parquet, row
from scrapeledger.store import connection, ledger
from scrapeledger.store.apply.plan import Plan, make_plan
from scrapeledger.store.apply.replay import replay, scratch_work, start_from_files
from scrapeledger.store.connection import in_memory
from scrapeledger.store.ledger import IngestedBatch, Timeline
from scrapeledger.store.tables import ON_TIMELINE, log_table
from scrapeledger.workspace import locks
from scrapeledger.workspace.files import DRAFT_SUFFIX
from scrapeledger.workspace.layout import Layout, scratch_folder
from scrapeledger.workspace.reporting import Reporter


@dataclass(frozen=True)
class Copy:
    """One timeline's items and live events."""

    timeline: Timeline
    schema: Schema
    items: Path
    events: Path


@dataclass(frozen=True)
class Snapshot:
    known: list[IngestedBatch]
    copies: list[Copy]


def read_whole(workspace: Layout) -> set[str]:
    """The store's sources. DuckDB checks a block's checksum only when it reads it, so every value is read."""
    with connection.reading(workspace) as db:
        for schema, table in db.execute("SELECT schema_name, table_name FROM duckdb_tables()").fetchall():
            db.execute(f"SELECT bit_xor(hash(COLUMNS(*))) FROM {name(schema)}.{name(table)}").fetchall()
        for stored in ledger.schemas(db).values():
            for view in (stored.table, f"{stored.entity}_changes", f"{stored.entity}_corrections", "runs"):
                db.execute(f"FROM main.{name(view)} LIMIT 0").fetchall()
        return {timeline.source for timeline in ledger.timelines(db)}


def take_snapshot(workspace: Layout, source: str, folder: Path) -> Snapshot:
    with connection.reading(workspace) as db:
        copies = [_copy(db, timeline, folder) for timeline in ledger.timelines(db) if timeline.source == source]
        return Snapshot(ledger.known_batches(db, workspace, source), copies)


def _copy(db: Connection, timeline: Timeline, folder: Path) -> Copy:
    items, events = (folder / f"{part}-{timeline.number}.parquet" for part in ("items", "events"))
    copy_to(db, f"FROM {timeline.items}", items)
    copy_to(db, f"FROM {log_table(timeline.table)} WHERE source = {literal(timeline.source)} AND {ON_TIMELINE}", events)
    return Copy(timeline, ledger.schemas(db)[timeline.table], items, events)


REBUILD = (
    "Restore it from a backup, and run `scrape-cli ingest`. Without a backup, move it aside and ingest: items and "
    "changes come back, but not the corrections, `--known-at`, delivery cursors, ids or your own tables."
)
_DEPENDS_ON_INGEST = {"id", "item_id", "_digest", "_learned"}


def check_history(inventory: Inventory, copy: Copy, folder: Path, reporter: Reporter) -> Iterator[FileFinding]:
    plan = _plan(inventory, copy.timeline.table)
    if plan.keys != copy.timeline.applied:
        differences = ["it has applied other runs than those that it lists"]
    else:
        try:
            differences = _replay_and_compare(inventory.workspace, plan, copy, folder, reporter)
        except Error as error:
            yield from_error(inventory.workspace, inventory.workspace.rows(inventory.source), error, Severity.UNCHECKED)
            return
    if differences:
        problem = f"differs from what the batches of {inventory.source} say"
        yield FileFinding(Severity.LOSS, inventory.workspace.store.name, problem, REBUILD, tuple(differences))


def _plan(inventory: Inventory, table: str) -> Plan:
    """Of the batches as the store took them in, wherever their files are now."""
    known = [entry.batch for entry in inventory.known]
    batches = (Batch(inventory.sound.get(batch.info.id, batch).path, batch.info, batch.accepted) for batch in known)
    return make_plan(table, batches, inventory.bases)


def _replay_and_compare(workspace: Layout, plan: Plan, copy: Copy, folder: Path, reporter: Reporter) -> list[str]:
    start = start_from_files(plan, with_events=True)
    # The workspace's own scratch tables belong to whoever holds the store's lock.
    elsewhere = Layout(folder)
    elsewhere.make_scratch()
    with in_memory(workspace) as db, scratch_work(db, elsewhere, copy.schema, start) as work:
        replay(work, plan, range(start.done, len(plan.stretches)), reporter)
        parts = (("state", work.items, copy.items), ("history", work.events, copy.events))
        return [found for part in parts if (found := _difference(db, *part))]


def _difference(db: Connection, what: str, replayed: str, stored: Path) -> str | None:
    columns = commas(name(each) for each in column(db, f"DESCRIBE {replayed}") if each not in _DEPENDS_ON_INGEST)
    items, example = row(
        db,
        f"""SELECT count(DISTINCT source_id), min(source_id) FROM (
                SELECT source_id FROM (
                    SELECT {columns}, 1 AS _side FROM {replayed} UNION ALL SELECT {columns}, -1 FROM {parquet(stored)}
                ) GROUP BY {columns} HAVING sum(_side) <> 0
            )""",
    )
    return f"the {what} of {counted(items, 'item')}, such as {example!r}" if items else None


_DRAFTS = f".*{DRAFT_SUFFIX}*"
_DRAFT = "is the draft of a command that was interrupted or is still running"
_DELETE = "It can be deleted when no command is running."


def unfinished_files(workspace: Layout, source: str) -> Iterator[FileFinding]:
    captures = workspace.captures(source)
    for folder in (captures, workspace.rows(source), workspace.base(source)):
        for path in sorted(folder.rglob(_DRAFTS)):
            yield FileFinding(Severity.LEFTOVER, workspace.relative(path), _DRAFT, _DELETE)
    for leftover in leftovers(workspace, source):
        yield FileFinding(Severity.LEFTOVER, workspace.relative(leftover.path), leftover.problem, leftover.remedy)


def unfinished_stores(workspace: Layout) -> Iterator[FileFinding]:
    for path in sorted(workspace.root.glob(f".{workspace.store.name}{_DRAFTS}")):
        yield FileFinding(Severity.LEFTOVER, workspace.relative(path), _DRAFT, _DELETE)


def verify(workspace: Layout, sources: list[str], reporter: Reporter) -> Verification:
    """Writes nothing but scratch files. Any command but `prune` may run meanwhile."""
    verdict = Verification(findings=list(unfinished_stores(workspace)))
    with locks.using_files(workspace):
        in_store = _open_store(workspace, verdict)
        captured = (folder.name for folder in workspace.root.glob("captures/[!.]*/") if folder.is_dir())
        names = {*workspace.source_names(), *workspace.stored_source_names(), *captured, *(in_store or ())}
        chosen = {name if name in names else workspace.check_source(name) for name in sources}
        for source in sorted(chosen or names):
            _verify_source(workspace, source, verdict, reporter, store_is_sound=in_store is not None)
    verdict.findings.sort(key=lambda finding: list(Severity).index(finding.severity))
    verdict.sound = all(finding.severity is Severity.LEFTOVER for finding in verdict.findings)
    return verdict


def _open_store(workspace: Layout, verdict: Verification) -> set[str] | None:
    """Its sources, or None if it is damaged. A store that is not there is no loss: `ingest` makes it."""
    try:
        return read_whole(workspace) if workspace.store.exists() else set()
    except Error as error:
        if isinstance(error, BusyError) or isinstance(error.__cause__, duckdb.OutOfMemoryException):
            raise
        if error.__cause__:
            problem = f"is damaged: {str(error.__cause__).splitlines()[0].rstrip('.')}"
            verdict.findings.append(FileFinding(Severity.LOSS, workspace.store.name, problem, REBUILD))
        else:
            verdict.findings.append(from_error(workspace, workspace.store, error))
        return None


def _verify_source(
    workspace: Layout, source: str, verdict: Verification, reporter: Reporter, *, store_is_sound: bool
) -> None:
    """The store, then batches, then captures: the reverse of how they are written, so nothing new seems missing."""
    with scratch_folder(workspace) as folder:
        has_store = store_is_sound and workspace.store.exists()
        snapshot = take_snapshot(workspace, source, folder) if has_store else Snapshot([], [])
        inventory = Inventory(workspace, source, snapshot.known if store_is_sound else None)
        verdict.batches += len(inventory.sound)
        verdict.findings += [*inventory.findings, *unfinished_files(workspace, source)]
        check_captures(inventory, verdict, reporter)
        if snapshot.copies and inventory.replayable:
            verdict.sources_replayed.append(source)
            for copy in snapshot.copies:
                verdict.findings += check_history(inventory, copy, folder, reporter)
        elif snapshot.copies:
            verdict.sources_not_replayed.append(source)
