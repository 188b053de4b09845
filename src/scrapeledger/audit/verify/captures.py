"""A source's runs: those that are kept, those that wait to be parsed, and those that are gone."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from scrapeledger.archive.kept import is_kept
from scrapeledger.archive.pruned import pruned_files
from scrapeledger.archive.runs import find_runs
from scrapeledger.audit.verify.archive import Job, Result, check_archive
from scrapeledger.audit.verify.batches import Inventory
from scrapeledger.audit.verify.findings import Finding, Severity, Verdict
from scrapeledger.batch.info import Batch
from scrapeledger.page.workers import WorkerPool
from scrapeledger.workspace.reporting import Reporter
from scrapeledger.workspace.settings import Limits

WORTH_WORKERS = 20_000_000
"""Bytes. Below this, starting processes takes longer than the reading."""
_UNCAPPED = Limits(memory_mb=1_000_000)
"""The limits are for pages, and no page is decoded here."""


def check_captures(inventory: Inventory, verdict: Verdict, reporter: Reporter) -> None:
    workspace, source = inventory.workspace, inventory.source
    pruned = pruned_files(workspace)
    by_path: defaultdict[Path, list[Batch]] = defaultdict(list)
    for batch in inventory.everything:
        if batch.run.origin != "import":
            by_path[workspace.root / batch.run.file].append(batch)
    paths = sorted(path for path in {*find_runs(workspace, source), *by_path} if is_kept(path))
    jobs = [Job(workspace, path, by_path.get(path, []), set(inventory.sound), pruned) for path in paths]
    parsed = {batch.run.id for batch in inventory.everything}
    homes: dict[str | None, str] = {}
    for done, (path, result) in enumerate(zip(paths, _results(jobs), strict=True), 1):
        file = homes[result.run_id] = workspace.relative(path)
        verdict.archives += 1
        verdict.rows += result.rows
        verdict.findings += result.findings
        if result.run_id not in parsed and all(each.severity is Severity.LEFTOVER for each in result.findings):
            remedy = f"`scrape-cli parse {source}` reads it."
            verdict.findings.append(Finding(Severity.LEFTOVER, file, "has not been parsed", remedy))
        reporter.progress(f"verify {source}", done, len(paths))
    for path in sorted(by_path.keys() - paths):
        verdict.findings.append(_absent(by_path[path][-1], pruned, homes))


def _results(jobs: list[Job]) -> Iterator[Result]:
    if sum(job.path.stat().st_size if job.path.is_file() else WORTH_WORKERS for job in jobs[1:]) < WORTH_WORKERS:
        yield from map(check_archive, jobs)
    else:
        with WorkerPool(_UNCAPPED) as pool:
            yield from pool.map(check_archive, jobs)


def _absent(batch: Batch, pruned: set[str], homes: dict[str | None, str]) -> Finding:
    file = batch.run.file
    if file in pruned:
        return Finding(Severity.LEFTOVER, file, "was removed by prune", "Nothing to do.")
    if home := homes.get(batch.run.id):
        return Finding(Severity.LEFTOVER, file, f"is now {home}", "Move it back, so that `trace` finds its pages.")
    remedy = "Put it back, or restore it from a backup. Without it, its rows stay but cannot be reparsed or traced."
    return Finding(Severity.LOSS, file, "is missing, and prune did not remove it", remedy)
