"""The store against the batches: history is worked out afresh, from the base or from nothing, and compared."""

from collections.abc import Iterator
from pathlib import Path

from scrapeledger.audit.verify.batches import Inventory
from scrapeledger.audit.verify.findings import Finding, Severity, from_error
from scrapeledger.audit.verify.snapshot import Copy
from scrapeledger.batch.info import Batch
from scrapeledger.store.connection import in_memory
from scrapeledger.store.plan import Plan, make_plan
from scrapeledger.store.replay import replay, scratch_work, start_from_files
from scrapeledger.store.sql import Connection, column, commas, name, parquet, row
from scrapeledger.workspace.errors import ScrapeError
from scrapeledger.workspace.layout import Workspace
from scrapeledger.workspace.reporting import Reporter, counted

REBUILD = (
    "Restore it from a backup, and run `scrape-cli ingest`. Without a backup, move it aside and ingest: items and "
    "changes come back, but not the corrections, `--known-at`, delivery cursors, ids or your own tables."
)
_DEPENDS_ON_INGEST = {"id", "item_id", "_digest", "_learned"}


def check_history(inventory: Inventory, copy: Copy, folder: Path, reporter: Reporter) -> Iterator[Finding]:
    plan = _plan(inventory, copy.timeline.table)
    if plan.keys != copy.timeline.applied:
        differences = ["it has applied other runs than those that it lists"]
    else:
        try:
            differences = _replay_and_compare(inventory.workspace, plan, copy, folder, reporter)
        except ScrapeError as error:
            yield from_error(inventory.workspace, inventory.workspace.rows(inventory.source), error, Severity.UNCHECKED)
            return
    if differences:
        problem = f"differs from what the batches of {inventory.source} say"
        yield Finding(Severity.LOSS, inventory.workspace.store.name, problem, REBUILD, tuple(differences))


def _plan(inventory: Inventory, table: str) -> Plan:
    """Of the batches as the store took them in, wherever their files are now."""
    known = [entry.batch for entry in inventory.known]
    batches = (Batch(inventory.sound.get(batch.info.id, batch).path, batch.info, batch.accepted) for batch in known)
    return make_plan(table, batches, inventory.bases)


def _replay_and_compare(workspace: Workspace, plan: Plan, copy: Copy, folder: Path, reporter: Reporter) -> list[str]:
    start = start_from_files(plan, with_events=True)
    # The workspace's own scratch tables belong to whoever holds the store's lock.
    elsewhere = Workspace(folder)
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
