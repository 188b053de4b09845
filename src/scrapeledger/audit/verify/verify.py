"""All the checks, a source at a time."""

from collections.abc import Iterator

import duckdb

from scrapeledger.archive.check import leftovers
from scrapeledger.audit.verify.batches import Inventory
from scrapeledger.audit.verify.captures import check_captures
from scrapeledger.audit.verify.findings import FileFinding, Severity, Verification, from_error
from scrapeledger.batch.info import Batch
from scrapeledger.errors import BusyError, Error
from scrapeledger.results import Finding
from scrapeledger.showing import counted
from scrapeledger.store.check import SourceCopy, TimelineCopy, compare_with_replay, copy_source, read_whole
from scrapeledger.store.plan import make_plan
from scrapeledger.workspace import locks
from scrapeledger.workspace.files import DRAFT_SUFFIX
from scrapeledger.workspace.layout import Layout, scratch_folder
from scrapeledger.workspace.reporting import Reporter

REBUILD = (
    "Restore it from a backup, and run `scrape-cli ingest`. Without a backup, move it aside and ingest: items and "
    "changes come back, but not the corrections, `--known-at`, delivery cursors, ids or your own tables."
)


def check_history(inventory: Inventory, copy: TimelineCopy, reporter: Reporter) -> Iterator[FileFinding]:
    # The batches as the store took them in, wherever their files are now.
    known = [entry.batch for entry in inventory.known]
    batches = (Batch(inventory.sound.get(batch.info.id, batch).path, batch.info, batch.accepted) for batch in known)
    plan = make_plan(copy.table, batches, inventory.bases)
    try:
        differences = compare_with_replay(inventory.workspace, plan, copy, reporter)
    except Error as error:
        yield from_error(inventory.workspace, inventory.workspace.rows(inventory.source), error, Severity.UNCHECKED)
        return
    if differences:
        problem = f"differs from what the batches of {inventory.source} say"
        yield FileFinding(Severity.LOSS, inventory.workspace.store.name, problem, REBUILD, tuple(differences))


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
    if not verdict.sound:
        first, *others = dict.fromkeys(each.file for each in verdict.findings if each.severity is not Severity.LEFTOVER)
        more = f" and {counted(len(others), 'other file')}" if others else ""
        reporter.warn(Finding("verify", f"verify: look at {first}{more}."))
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
        snapshot = copy_source(workspace, source, folder) if has_store else SourceCopy([], [])
        inventory = Inventory(workspace, source, snapshot.known if store_is_sound else None)
        verdict.batches += len(inventory.sound)
        verdict.findings += [*inventory.findings, *unfinished_files(workspace, source)]
        check_captures(inventory, verdict, reporter)
        if snapshot.copies and inventory.replayable:
            verdict.sources_replayed.append(source)
            for copy in snapshot.copies:
                verdict.findings += check_history(inventory, copy, reporter)
        elif snapshot.copies:
            verdict.sources_not_replayed.append(source)
