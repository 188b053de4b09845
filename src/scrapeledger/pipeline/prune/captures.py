"""Deleting old archives, or moving them to cold storage."""

from contextlib import suppress
from datetime import datetime
from operator import attrgetter

from scrapeledger.archive.cold import is_cold, move_to_cold, stored_bytes
from scrapeledger.archive.kept import is_kept
from scrapeledger.archive.names import OPEN_SUFFIX
from scrapeledger.archive.pruned import pruned_files, record_pruned
from scrapeledger.batch.info import RunInfo
from scrapeledger.pipeline.prune.policy import Policy, Pruned
from scrapeledger.pipeline.prune.survey import Archive
from scrapeledger.workspace.layout import Workspace
from scrapeledger.workspace.reporting import Reporter


def prune_captures(
    workspace: Workspace,
    archives: list[Archive],
    damaged_runs: set[str],
    policy: Policy,
    result: Pruned,
    reporter: Reporter,
) -> None:
    old = [each for each in archives if each.ended_at and each.ended_at < policy.before and not is_cold(each.path)]
    obstacles = {each.path: why for each in old if (why := _obstacle(workspace, each))}
    damaged = [each for each in archives if each.run_id in damaged_runs]
    bodies = {file for each in damaged for file in each.needs}
    for each in old:
        if each.run_id in damaged_runs:
            obstacles[each.path] = "its batch is damaged, and only this can make it again"
        elif bodies & each.names(workspace):
            obstacles[each.path] = "it holds pages of a run whose batch is damaged"
        elif each.path.with_name(each.path.name + OPEN_SUFFIX).exists():
            obstacles[each.path] = "`parse` has yet to compare it with the .open copy beside it"
    # Cold storage is read like the workspace, so a revisit does not hold its original back from there.
    if not policy.cold_url:
        # Not what those files need in turn: every run leans on earlier ones, so nothing could ever go.
        needed = {file for each in archives if each not in old or each.path in obstacles for file in each.needs}
        for each in (each for each in old if needed & each.names(workspace)):
            obstacles.setdefault(each.path, "a newer run's unchanged pages are stored in it")
    result.kept = {workspace.relative(path): why for path, why in obstacles.items()}
    # Newest first, so that a crash never leaves a revisit without its original.
    going = sorted((each for each in old if each.path not in obstacles), key=attrgetter("ended_at"), reverse=True)
    for done, archive in enumerate(going, 1):
        size = stored_bytes(archive.path)
        if policy.cold_url and not policy.dry_run:
            move_to_cold(workspace, archive.path, policy.cold_url)
        elif not policy.dry_run:
            record_pruned(workspace, archive.names(workspace))
            _delete(archive)
        result.captures.insert(0, workspace.relative(archive.path))
        result.bytes_freed += size
        reporter.progress(f"prune {result.source}", done, len(going))


def _obstacle(workspace: Workspace, archive: Archive) -> str | None:
    if not archive.ingested:
        return "it has not been ingested"
    if any(file.is_symlink() or not file.resolve().is_relative_to(workspace.root) for file in archive.files):
        return "it is a link, or lies outside the workspace"
    return None


def _delete(archive: Archive) -> None:
    """Of a folder only the archives go; whatever else a person put there stays."""
    for file in archive.files:
        file.unlink(missing_ok=True)
    for folder in sorted((archive.path, *archive.path.rglob("*/")), reverse=True):
        with suppress(OSError):
            folder.rmdir()


def write_off_missing(workspace: Workspace, runs: list[RunInfo], before: datetime) -> None:
    """An archive that is gone, and would have been deleted now anyway, is no longer a loss for `verify` to report."""
    old = {run.file for run in runs if run.origin != "import" and run.ended_at and run.ended_at < before}
    needed = {file for run in runs if run.file not in old for file in run.needs}
    if missing := [file for file in old - needed - pruned_files(workspace) if not is_kept(workspace.root / file)]:
        record_pruned(workspace, missing)
