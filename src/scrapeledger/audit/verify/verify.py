"""`verify`: all the checks, a source at a time. Those of the store, and of unfinished files, are here."""

from collections.abc import Iterator
from dataclasses import replace

from scrapeledger.archive.check import leftovers
from scrapeledger.audit.verify.batches import Inventory
from scrapeledger.audit.verify.captures import check_captures
from scrapeledger.audit.verify.findings import FileFinding, Severity, Verification, from_error
from scrapeledger.errors import BusyError, Error
from scrapeledger.results import Finding
from scrapeledger.showing import counted
from scrapeledger.sql import ran_out_of_memory
from scrapeledger.store.check import SourceCopy, TimelineCopy, compare_with_replay, copy_source, read_whole
from scrapeledger.store.plan import make_plan
from scrapeledger.workspace import locks
from scrapeledger.workspace.files import DRAFT_SUFFIX
from scrapeledger.workspace.layout import Layout, scratch_folder
from scrapeledger.workspace.reporting import Reporter

_REBUILD = (
    "Restore it from a backup, and run `scrape-cli ingest`. Without a backup, move it aside and ingest: items and "
    "changes come back, but not the corrections, `--known-at`, delivery cursors, ids or your own tables."
)
_DRAFTS = f".*{DRAFT_SUFFIX}*"
_DRAFT = "is the draft of a command that was interrupted or is still running"
_DELETE = "It can be deleted when no command is running."


def verify(workspace: Layout, sources: list[str], reporter: Reporter) -> Verification:
    """Check these sources, or else all. Only scratch files are written, and all but `prune` may run meanwhile."""
    verification = Verification(findings=list(_store_drafts(workspace)))
    with locks.using_files(workspace):
        in_store = _open_store(workspace, verification)
        captured = (folder.name for folder in workspace.root.glob("captures/[!.]*/") if folder.is_dir())
        names = {*workspace.source_names(), *workspace.stored_source_names(), *captured, *(in_store or ())}
        chosen = {name if name in names else workspace.check_source(name) for name in sources}
        for source in sorted(chosen or names):
            _verify_source(workspace, source, verification, reporter, store_is_sound=in_store is not None)
    verification.findings.sort(key=lambda finding: list(Severity).index(finding.severity))
    amiss = [finding.file for finding in verification.findings if finding.severity is not Severity.LEFTOVER]
    verification.sound = not amiss
    if amiss:
        first, *others = dict.fromkeys(amiss)
        more = f" and {counted(len(others), 'other file')}" if others else ""
        reporter.warn(Finding("verify", f"verify: look at {first}{more}."))
    return verification


def _open_store(workspace: Layout, verification: Verification) -> set[str] | None:
    """Its sources, or None if it is damaged. A store that is not there is no loss: `ingest` makes it."""
    try:
        return read_whole(workspace) if workspace.store.exists() else set()
    except Error as error:
        if isinstance(error, BusyError) or ran_out_of_memory(error):
            raise
        if error.__cause__:
            problem = f"is damaged: {str(error.__cause__).splitlines()[0].rstrip('.')}"
            verification.findings.append(FileFinding(Severity.LOSS, workspace.store.name, problem, _REBUILD))
        else:
            verification.findings.append(from_error(workspace, workspace.store, error))
        return None


def _verify_source(
    workspace: Layout, source: str, verification: Verification, reporter: Reporter, *, store_is_sound: bool
) -> None:
    """The store, then batches, then captures: the reverse of how they are written, so nothing new seems missing."""
    with scratch_folder(workspace) as folder:
        has_store = store_is_sound and workspace.store.exists()
        stored = copy_source(workspace, source, folder) if has_store else SourceCopy([], [])
        inventory = Inventory(workspace, source, stored.known if store_is_sound else None)
        verification.batches += len(inventory.sound)
        verification.findings += [*inventory.findings, *leftover_files(workspace, source)]
        check_captures(inventory, verification, reporter)
        if stored.copies and inventory.replayable and not any(copy.is_from_log for copy in stored.copies):
            verification.sources_replayed.append(source)
            for copy in stored.copies:
                verification.findings += _check_history(inventory, copy, reporter)
        elif stored.copies:
            verification.sources_not_replayed.append(source)


def _check_history(inventory: Inventory, copy: TimelineCopy, reporter: Reporter) -> Iterator[FileFinding]:
    # The batches as the store took them in, wherever their files are now.
    known = [entry.batch for entry in inventory.known]
    batches = (replace(batch, path=inventory.sound.get(batch.info.id, batch).path) for batch in known)
    plan = make_plan(copy.table, batches, inventory.bases)
    try:
        differences = compare_with_replay(inventory.workspace, plan, copy, reporter)
    except Error as error:
        yield from_error(inventory.workspace, inventory.workspace.rows(inventory.source), error, Severity.UNCHECKED)
        return
    if differences:
        problem = f"differs from what the batches of {inventory.source} say"
        yield FileFinding(Severity.LOSS, inventory.workspace.store.name, problem, _REBUILD, tuple(differences))


def leftover_files(workspace: Layout, source: str) -> Iterator[FileFinding]:
    """What interrupted or running commands have left among a source's files."""
    for folder in (workspace.captures(source), workspace.rows(source), workspace.base(source)):
        for path in sorted(folder.rglob(_DRAFTS)):
            yield FileFinding(Severity.LEFTOVER, workspace.relative(path), _DRAFT, _DELETE)
    for leftover in leftovers(workspace, source):
        yield FileFinding(Severity.LEFTOVER, workspace.relative(leftover.path), leftover.problem, leftover.remedy)


def _store_drafts(workspace: Layout) -> Iterator[FileFinding]:
    for path in sorted(workspace.root.glob(f".{workspace.store.name}{_DRAFTS}")):
        yield FileFinding(Severity.LEFTOVER, workspace.relative(path), _DRAFT, _DELETE)
