"""`ingest`: taking in the batches that the store lacks, a source at a time."""

import shlex
from collections.abc import Collection, Iterable
from dataclasses import replace
from datetime import datetime
from pathlib import Path

from scrapeledger.batch.base import Base, Outcome, newest_schemas, read_bases
from scrapeledger.batch.files import (
    accept,
    acceptance_marker,
    batch_paths,
    bring_in,
    check_intact,
    check_owner,
    parse_order,
    read_batch,
    run_order,
)
from scrapeledger.batch.info import Batch
from scrapeledger.config.schema import first_breach
from scrapeledger.errors import Error, Failures
from scrapeledger.showing import counted, show_days, show_time
from scrapeledger.sql import Connection, translated
from scrapeledger.store import connection, ledger
from scrapeledger.store.apply.guards import reason_held
from scrapeledger.store.apply.replay import UnusableBatchError
from scrapeledger.store.apply.update import CommitCounts, TimelineUpdate
from scrapeledger.store.horizon import lost_bases, record_base
from scrapeledger.store.ingested import IngestedBatch, Standing, forget_batches, ingested_batches, save_batches
from scrapeledger.store.plan import Plan, make_plan
from scrapeledger.workspace import locks
from scrapeledger.workspace.layout import Layout
from scrapeledger.workspace.reporting import Reporter


def summarise(source: str, news: list[Batch], learned: CommitCounts, reporter: Reporter) -> None:
    effects = [counted(learned.items, "new item"), counted(learned.changes, "change")]
    effects += [counted(learned.retractions, "change") + " withdrawn"] * bool(learned.retractions)
    effects += [counted(learned.corrections, "parser correction")] * bool(learned.corrections)
    rows = sum(batch.info.counts.items for batch in news)
    reporter.note(
        f"ingest {source}: {counted(len(news), 'batch', 'batches')}, {counted(rows, 'row')}: {', '.join(effects)}"
    )


def explain(
    source: str, changed: list[IngestedBatch], before: dict[int, IngestedBatch], plan: Plan, reporter: Reporter
) -> None:
    """Batches that only the base remembers were explained before they were pruned."""
    changed = [entry for entry in changed if entry.batch.exists()]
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


class Intake:
    """For one source's batches of one table."""

    def __init__(
        self,
        db: Connection,
        workspace: Layout,
        source: str,
        table: str,
        known: Iterable[IngestedBatch],
        base: Base | None,
        reporter: Reporter,
    ) -> None:
        self.db, self.workspace, self.source, self.table = db, workspace, source, table
        self.known = {entry.batch.info.id: entry for entry in known if entry.batch.table == table}
        self.base, self.reporter = base, reporter

    def take(self, news: list[Batch], deleted: Collection[int] = ()) -> None:
        batches = {batch_id: entry.batch for batch_id, entry in self.known.items() if batch_id not in deleted}
        batches |= {batch.info.id: batch for batch in news}
        plan = make_plan(self.table, batches.values(), [self.base] if self.base else [])
        update = TimelineUpdate(self.db, self.workspace, self.source, self.table, plan)
        with update.applying(self._reparsed(plan), self.reporter) as outcomes:
            entries = self._entries(plan, batches.values(), outcomes, update.commit.at)
            changed = [entry for entry in entries if entry != self.known.get(entry.batch.info.id)]
            save_batches(self.db, self.workspace, changed)
            forget_batches(self.db, deleted)
        summarise(self.source, news, update.learned, self.reporter)
        explain(self.source, changed, self.known, plan, self.reporter)

    def needing_no_replay(self, news: list[Batch]) -> list[Batch]:
        ends = [entry.batch.run.ended_at for entry in self.known.values() if entry.batch.run.ended_at]
        return [batch for batch in news if ends and batch.run.started_at and batch.run.started_at > max(ends)]

    def _reparsed(self, plan: Plan) -> list[Batch]:
        """The batches that take another's place."""
        counting = {
            entry.batch.run.id: batch_id for batch_id, entry in self.known.items() if entry.standing == "counted"
        }
        now_counting = {run.batch.run.id: run.batch for stretch in plan.stretches for run in stretch.runs}
        reparsed = {}
        for run_id, batch in now_counting.items():
            if counting.get(run_id, batch.info.id) != batch.info.id:
                # Where an imported file only gave way, the repair is the work of the file that replaced it.
                repair = now_counting.get(batch.run.replaced_by or run_id, batch)
                reparsed[repair.run.id] = repair
        return list(reparsed.values())

    def _entries(
        self, plan: Plan, batches: Iterable[Batch], outcomes: dict[int, Outcome], now: datetime
    ) -> list[IngestedBatch]:
        standings: dict[int, Standing] = {batch.info.id: "skipped" for batch in plan.skipped}
        standings |= {choice.counted.info.id: "counted" for choice in plan.choices}
        standings |= {choice.batches[-1].info.id: "refused" for choice in plan.choices if choice.refusal}
        from_base = {entry.info.id: entry.outcome for entry in self.base.manifest.entries} if self.base else {}
        entries = []
        for batch in batches:
            batch_id = batch.info.id
            entry = self.known.get(batch_id) or IngestedBatch(batch, now, outcome=from_base.get(batch_id))
            entries.append(
                replace(
                    entry,
                    batch=batch,
                    accepted_at=(entry.accepted_at or now) if batch.accepted else None,
                    standing=standings.get(batch_id, "replaced"),
                    outcome=outcomes.get(batch_id, entry.outcome),
                )
            )
        return entries


def ingest(
    workspace: Layout,
    reporter: Reporter,
    *,
    files: Iterable[Path] | None = None,
    sources: Iterable[str] | None = None,
    lift_guards: bool = False,
    wait: float = locks.DEFAULT_WAIT,
) -> None:
    """Take in `files`, or else all that `rows/` holds for `sources`. What fails does not stop the rest."""
    with Failures() as failures, locks.using_files(workspace, wait):
        offered: dict[str, list[Path]] = {}
        for path in files or ():
            with failures.caught():
                _check_contract_of_guest(workspace, path)
                batch = bring_in(workspace, path)
                if lift_guards:
                    accept(batch.path)
                offered.setdefault(batch.info.source, []).append(batch.path)
        if files is None:
            names = set(workspace.stored_source_names())
            offered = {name: batch_paths(workspace, name) for name in sorted(names.intersection(sources or names))}
        worked = False
        if offered:
            with locks.writing_store(workspace, wait), connection.writing(workspace, wait) as db:
                for source, paths in offered.items():
                    with failures.caught(), translated(workspace.store):
                        worked |= _ingest_source(db, workspace, source, paths, reporter, failures)
        if not (worked or failures):
            reporter.note("ingest: nothing new")


def _ingest_source(
    db: Connection, workspace: Layout, source: str, paths: list[Path], reporter: Reporter, failures: Failures
) -> bool:
    known = {entry.batch.info.id: entry for entry in ingested_batches(db, workspace, source)}
    bases = {base.table: base for base in read_bases(workspace, source)}
    _require_bases(workspace, source, list(bases.values()), [entry.batch for entry in known.values()], reporter)
    pruned = {batch.info.id: batch for base in bases.values() for batch in base.batches}
    found = {batch.info.id: batch for batch in _differing(known.values(), paths, failures)} | pruned
    check_owner(workspace, source, found.values())
    news = [batch for batch_id, batch in found.items() if batch_id not in known or batch != known[batch_id].batch]
    news = _keeping_contract(db, news, failures)
    deleted = _deleted_rivals([found.get(key, entry.batch) for key, entry in known.items() if key not in pruned], news)
    for table in sorted({batch.table for batch in (*news, *deleted)}):
        intake = Intake(db, workspace, source, table, known.values(), bases.get(table), reporter)
        for_table = [batch for batch in news if batch.table == table]
        try:
            intake.take(for_table, {batch.info.id for batch in deleted if batch.table == table})
        except UnusableBatchError as error:
            failures.add(error)
            # A repair that cannot be made must not hold up the daily runs.
            if newest := intake.needing_no_replay(for_table):
                intake.take(newest)
    return bool(news or deleted)


def _require_bases(workspace: Layout, source: str, bases: list[Base], known: list[Batch], reporter: Reporter) -> None:
    """Refuse to build a history that lacks its beginning. A store that has it already can take new runs."""
    losses = lost_bases(workspace, source, bases, known)
    for lost in losses:
        if lost.stops_ingest:
            raise Error(f"{lost.folder} {lost.problem}, so {source} was not ingested. {lost.remedy}")
        reporter.warn(f"{lost.folder} {lost.problem}. The store cannot be rebuilt whole. {lost.remedy}")
    if not losses:
        for base in bases:
            record_base(base, source)


def _deleted_rivals(known: list[Batch], news: list[Batch]) -> list[Batch]:
    """Batches that a person deleted from a run that still has another. A rebuilt store would go by that one."""
    missing = [batch for batch in known if not batch.exists()]
    still_read = {(batch.table, batch.run.id) for batch in (*known, *news) if missing and batch.exists()}
    return [batch for batch in missing if (batch.table, batch.run.id) in still_read]


def _check_contract_of_guest(workspace: Layout, path: Path) -> None:
    """Once it was copied in, a batch that breaks the contract would fail every later ingest."""
    if not path.resolve().is_relative_to((workspace.root / "rows").resolve()):
        schema = read_batch(path).info.schema
        if problem := first_breach(newest_schemas(workspace), schema):
            raise Error(f"{path} breaks the schema contract: {problem}")


def _differing(known: Iterable[IngestedBatch], paths: list[Path], failures: Failures) -> list[Batch]:
    """Batches that are new, moved, or newly accepted. A known file is not opened, so old history costs nothing."""
    by_path = {entry.batch.path: entry.batch for entry in known}
    in_place = {batch.info.id for batch in by_path.values() if batch.exists()}
    batches = []
    for path in paths:
        if path in by_path:
            batches.append(replace(by_path[path], accepted=acceptance_marker(path).exists()))
            continue
        with failures.caught():
            batch = read_batch(path)
            check_intact(batch)
            if batch.info.id not in in_place:
                batches.append(batch)
    return batches


def _keeping_contract(db: Connection, batches: list[Batch], failures: Failures) -> list[Batch]:
    schemas = ledger.schemas(db)
    kept = []
    for batch in sorted(batches, key=parse_order):
        schema = batch.info.schema
        if problem := first_breach(schemas.values(), schema):
            failures.add(Error(f"{batch.path} breaks the schema contract: {problem} Then delete it, and parse again."))
            continue
        kept.append(batch)
        if schema.version > schemas.setdefault(schema.table, schema).version:
            schemas[schema.table] = schema
    return kept
