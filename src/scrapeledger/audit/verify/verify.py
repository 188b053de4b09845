"""All the checks, a source at a time."""

import duckdb

from scrapeledger.audit.scratch import scratch_folder
from scrapeledger.audit.verify.batches import Inventory
from scrapeledger.audit.verify.captures import check_captures
from scrapeledger.audit.verify.findings import Finding, Severity, Verdict, from_error
from scrapeledger.audit.verify.history import REBUILD, check_history
from scrapeledger.audit.verify.leftovers import unfinished_files, unfinished_stores
from scrapeledger.audit.verify.snapshot import Snapshot, read_whole, take_snapshot
from scrapeledger.workspace import locks
from scrapeledger.workspace.errors import BusyError, ScrapeError
from scrapeledger.workspace.layout import Workspace
from scrapeledger.workspace.reporting import Reporter


def verify(workspace: Workspace, sources: list[str], reporter: Reporter) -> Verdict:
    """Writes nothing but scratch files. Any command but `prune` may run meanwhile."""
    verdict = Verdict(findings=list(unfinished_stores(workspace)))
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


def _open_store(workspace: Workspace, verdict: Verdict) -> set[str] | None:
    """Its sources, or None if it is damaged. A store that is not there is no loss: `ingest` makes it."""
    try:
        return read_whole(workspace) if workspace.store.exists() else set()
    except ScrapeError as error:
        if isinstance(error, BusyError) or isinstance(error.__cause__, duckdb.OutOfMemoryException):
            raise
        if error.__cause__:
            problem = f"is damaged: {str(error.__cause__).splitlines()[0].rstrip('.')}"
            verdict.findings.append(Finding(Severity.LOSS, workspace.store.name, problem, REBUILD))
        else:
            verdict.findings.append(from_error(workspace, workspace.store, error))
        return None


def _verify_source(
    workspace: Workspace, source: str, verdict: Verdict, reporter: Reporter, *, store_is_sound: bool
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
