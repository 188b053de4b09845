"""A prune, a source at a time."""

from itertools import takewhile

from scrapeledger.archive.cold import check_destination
from scrapeledger.archive.kept import all_kept
from scrapeledger.batch.base import pruned_batches
from scrapeledger.batch.files import batch_paths, read_sound_batch, run_order
from scrapeledger.batch.info import Batch
from scrapeledger.pipeline.prune.captures import prune_captures, write_off_missing
from scrapeledger.pipeline.prune.policy import Policy, Pruned
from scrapeledger.pipeline.prune.rows import prune_rows
from scrapeledger.pipeline.prune.survey import survey
from scrapeledger.store import connection, ledger
from scrapeledger.store.ledger import Known
from scrapeledger.workspace import locks
from scrapeledger.workspace.errors import Failures, ScrapeError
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
    damaged = _damaged_batches(workspace, source, known, closed, policy, reporter)
    damaged_runs = {batch.run.id for batch in damaged}
    # A run whose batch is damaged or has vanished could be had again only from its capture.
    present = [batch for batch in counting if batch.info.id in closed or batch.path.exists()]
    applied = [batch for batch in present if batch.run.id not in damaged_runs]
    archives = survey(workspace, source, applied, reporter)
    prune_captures(workspace, archives, damaged_runs, policy, result, reporter)
    if not (policy.dry_run or policy.cold_url):
        write_off_missing(workspace, [batch.run for batch in applied], policy.before)
    if policy.rows:
        closed |= prune_rows(workspace, known, damaged, archives, policy, result, reporter)
    deleted = set() if policy.cold_url else set(result.captures)

    def repairable(batch: Batch) -> bool:
        files = batch.run.archives
        return batch.info.id not in closed and deleted.isdisjoint(files) and all_kept(workspace, files)

    crawls = (batch for batch in counting if batch.run.started_at and batch.run.origin != "import")
    for batch in takewhile(repairable, sorted(crawls, key=run_order, reverse=True)):
        result.repairable_from = batch.run.started_at
    return result


def _damaged_batches(
    workspace: Workspace, source: str, known: list[Known], closed: set[int], policy: Policy, reporter: Reporter
) -> list[Batch]:
    """The store's damaged batches, of those whose files this prune could remove. Any damage that is met is reported."""
    by_path = {entry.batch.path: entry.batch for entry in known}
    damaged = []
    for path in batch_paths(workspace, source):
        batch = by_path.get(path)
        if batch and (batch.info.id in closed or not _is_at_stake(workspace, batch, policy)):
            continue
        try:
            read_sound_batch(path)
        except ScrapeError as error:
            reporter.warn(f"prune {source} keeps the capture of a damaged batch. {error}")
            if batch:
                damaged.append(batch)
    return damaged


def _is_at_stake(workspace: Workspace, batch: Batch, policy: Policy) -> bool:
    """Hashing every batch of a long history at each prune would be slow, so only these are checked."""
    if batch.run.ended_at and batch.run.ended_at < policy.before:
        return policy.rows or (workspace.root / batch.run.file).exists()
    # A newer run's bodies stay anyway, except that they may be moved to cold storage.
    return bool(policy.cold_url and batch.run.needs)
