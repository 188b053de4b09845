"""Removing old batches, once the base stands in for them."""

from datetime import datetime

from scrapeledger.batch.base import read_bases
from scrapeledger.batch.files import acceptance_marker, batch_paths, read_batch
from scrapeledger.batch.info import Batch
from scrapeledger.pipeline.prune.policy import Policy, Pruned
from scrapeledger.pipeline.prune.survey import Archive
from scrapeledger.store.horizon import close, closings
from scrapeledger.store.ledger import Known
from scrapeledger.store.lost_base import lost_bases
from scrapeledger.workspace import locks
from scrapeledger.workspace.errors import ScrapeError
from scrapeledger.workspace.layout import Workspace
from scrapeledger.workspace.reporting import Reporter


def prune_rows(
    workspace: Workspace,
    known: list[Known],
    damaged: list[Batch],
    archives: list[Archive],
    policy: Policy,
    result: Pruned,
    reporter: Reporter,
) -> set[int]:
    """Gives the ids of the batches that the base then covers."""
    losses = lost_bases(workspace, result.source, read_bases(workspace, result.source), [each.batch for each in known])
    if losses:
        raise ScrapeError(f"{losses[0].folder} {losses[0].problem}, so no batch was removed. {losses[0].remedy}")
    to_remake = [batch.run.started_at for batch in damaged if batch.run.started_at]
    before = min([policy.before, *to_remake, *_waiting_runs(workspace, result.source, known, archives)])
    if before < policy.before:
        reporter.note(
            f"prune {result.source}: rows stay from {before:%Y-%m-%d} on, where a run waits to be ingested or remade."
        )
    closed = set()
    for closing in closings(workspace, result.source, known, before):
        if not policy.dry_run:
            with locks.writing_store(workspace):
                result.bytes_freed -= close(workspace, closing, reporter)
        for batch in closing.batches:
            closed.add(batch.info.id)
            if batch.path.exists() and batch.path.resolve().is_relative_to(workspace.root):
                result.batches.append(workspace.relative(batch.path))
                result.bytes_freed += batch.path.stat().st_size
                if not policy.dry_run:
                    batch.path.unlink()
                    acceptance_marker(batch.path).unlink(missing_ok=True)
    return closed


def _waiting_runs(workspace: Workspace, source: str, known: list[Known], archives: list[Archive]) -> list[datetime]:
    """When each run began that the store has yet to learn, or to accept. Closing its time would shut it out."""
    paths, runs = {entry.batch.path for entry in known}, {entry.batch.run.id for entry in known}
    starts = [read_batch(path).run.started_at for path in batch_paths(workspace, source) if path not in paths]
    batches = (entry.batch for entry in known if entry.batch.path.exists())
    starts += [batch.run.started_at for batch in batches if batch.accepted != acceptance_marker(batch.path).exists()]
    starts += [archive.started_at for archive in archives if archive.run_id not in runs]
    return [start for start in starts if start]
