"""Telling a person what came of an ingest, and each guard's reason once."""

import shlex

from scrapeledger.batch.files import run_order
from scrapeledger.batch.info import Batch
from scrapeledger.store.guards import reason_held
from scrapeledger.store.ledger import Known
from scrapeledger.store.plan import Plan
from scrapeledger.store.update import Learned
from scrapeledger.workspace.reporting import Reporter, counted
from scrapeledger.workspace.times import show_days, show_time


def summarise(source: str, news: list[Batch], learned: Learned, reporter: Reporter) -> None:
    effects = [counted(learned.items, "new item"), counted(learned.changes, "change")]
    effects += [counted(learned.retractions, "change") + " withdrawn"] * bool(learned.retractions)
    effects += [counted(learned.corrections, "parser correction")] * bool(learned.corrections)
    rows = sum(batch.info.counts.items for batch in news)
    reporter.note(
        f"ingest {source}: {counted(len(news), 'batch', 'batches')}, {counted(rows, 'row')}: {', '.join(effects)}"
    )


def explain(source: str, changed: list[Known], before: dict[int, Known], plan: Plan, reporter: Reporter) -> None:
    """Batches that only the base remembers were explained before they were pruned."""
    changed = [entry for entry in changed if entry.batch.path.exists()]
    arrived = [entry for entry in changed if entry.batch.info.id not in before]
    if skipped := [entry.batch for entry in arrived if entry.standing == "skipped"]:
        reporter.warn(f"{source}: {_runs(skipped)} skipped: `prune --rows` has closed the history of that time.")
    if refused := [entry.batch for entry in arrived if entry.standing == "refused"]:
        why = next(choice.refusal for choice in plan.choices if choice.batches[-1] is refused[0])
        remedy = (
            _accept(refused[0]) if len(refused) == 1 else f"scrape-cli reparse {source} | scrape-cli ingest --accept -"
        )
        reporter.warn(f"{source}: {_runs(refused)} not repaired: the reparse {why}. If that is right, run: {remedy}")
    for entry in changed:
        said = before.get(entry.batch.info.id)
        reason = entry.standing == "counted" and reason_held(entry.outcome)
        if reason and reason != (said and reason_held(said.outcome)):
            run = f"the run of {show_time(run_order(entry.batch))}"
            reporter.warn(f"{source}: {run} tripped a guard: {reason}. If that is right, run: {_accept(entry.batch)}")
    if conflicts := sum(entry.outcome.conflicts for entry in arrived if entry.outcome):
        reporter.note(
            f"{source}: duplicates were in conflict {counted(conflicts, 'time')}; the closest to the stored values won."
        )


def _runs(batches: list[Batch]) -> str:
    if len(batches) == 1:
        return f"the run of {show_time(run_order(batches[0]))} was"
    return f"{len(batches):,} runs ({show_days(map(run_order, batches))}) were"


def _accept(batch: Batch) -> str:
    return f"scrape-cli ingest --accept {shlex.quote(str(batch.path))}"
