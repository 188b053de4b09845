"""A prune, a source at a time."""

from itertools import takewhile

from scrapeledger.archive.cold import check_destination
from scrapeledger.archive.kept import all_kept
from scrapeledger.batch.base import pruned_batches
from scrapeledger.batch.files import run_order
from scrapeledger.batch.info import Batch
from scrapeledger.pipeline.prune.captures import prune_captures, write_off_missing
from scrapeledger.pipeline.prune.policy import Policy, Pruned
from scrapeledger.pipeline.prune.rows import prune_rows
from scrapeledger.pipeline.prune.survey import survey
from scrapeledger.store import connection, ledger
from scrapeledger.workspace import locks
from scrapeledger.workspace.errors import Failures
from scrapeledger.workspace.layout import Workspace
from scrapeledger.workspace.reporting import Reporter


def prune(workspace: Workspace, sources: list[str], policy: Policy, reporter: Reporter, results: list[Pruned]) -> None:
    """Appends to `results`, which hold what was done even if a source fails."""
    names = list(map(workspace.check_source, sources)) or {*workspace.source_names(), *workspace.stored_source_names()}
    if policy.cold_url:
        check_destination(policy.cold_url)
    lock = locks.using_files if policy.dry_run else locks.removing_files
    with Failures() as failures, lock(workspace):
        for name in sorted(names):
            with failures.caught():
                results.append(_prune_source(workspace, name, policy, reporter))


def _prune_source(workspace: Workspace, source: str, policy: Policy, reporter: Reporter) -> Pruned:
    result, known = Pruned(source), []
    if workspace.store.exists():
        with connection.reading(workspace) as db:
            known = ledger.known_batches(db, workspace, source)
    closed = {batch.info.id for batch in pruned_batches(workspace, source)}
    counting = [entry.batch for entry in known if entry.standing == "counted"]
    # A run whose batch has vanished could be had again only from its capture.
    applied = [batch for batch in counting if batch.info.id in closed or batch.path.exists()]
    archives = survey(workspace, source, applied, reporter)
    prune_captures(workspace, archives, policy, result, reporter)
    if not (policy.dry_run or policy.cold_url):
        write_off_missing(workspace, [batch.run for batch in applied], policy.before)
    if policy.rows:
        closed |= prune_rows(workspace, known, archives, policy, result, reporter)
    deleted = set() if policy.cold_url else set(result.captures)

    def repairable(batch: Batch) -> bool:
        files = batch.run.archives
        return batch.info.id not in closed and deleted.isdisjoint(files) and all_kept(workspace, files)

    crawls = (batch for batch in counting if batch.run.started_at and batch.run.origin != "import")
    for batch in takewhile(repairable, sorted(crawls, key=run_order, reverse=True)):
        result.repairable_from = batch.run.started_at
    return result
