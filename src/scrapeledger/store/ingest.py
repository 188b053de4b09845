"""`ingest`: adding new batches to the store, one source at a time."""

from collections.abc import Iterable
from dataclasses import replace
from datetime import datetime
from functools import partial
from itertools import pairwise
from pathlib import Path
from shlex import quote

from scrapeledger.batch.base import Outcome, newest_schemas
from scrapeledger.batch.files import (
    accept,
    accept_command,
    batches_in,
    bring_in,
    check_owner,
    parse_order,
    read_batch,
    run_order,
)
from scrapeledger.batch.history import History
from scrapeledger.batch.info import Batch
from scrapeledger.config.schema import first_conflict
from scrapeledger.errors import Error, Failures
from scrapeledger.results import Finding
from scrapeledger.showing import counted, show_days, show_time
from scrapeledger.sql import Connection, translated
from scrapeledger.store import connection, ledger, recent
from scrapeledger.store.apply.update import CommitCounts, TimelineUpdate
from scrapeledger.store.ingested import (
    BatchStatus,
    IngestedBatch,
    future_runs,
    ingested_batches,
    save_batches,
)
from scrapeledger.store.losses import batches_to_list, give_up_batches, report_losses, require_bases
from scrapeledger.store.plan import Plan, make_plan
from scrapeledger.store.troubles import Trouble, troubles
from scrapeledger.workspace import locks
from scrapeledger.workspace.layout import Layout, OlderRunsNeeded
from scrapeledger.workspace.reporting import Reporter


def ingest(
    workspace: Layout,
    reporter: Reporter,
    *,
    files: Iterable[Path] | None = None,
    sources: Iterable[str] | None = None,
    lift_guards: bool = False,
    give_up: bool = False,
    wait: float = locks.DEFAULT_WAIT,
) -> None:
    """Ingest `files`, or else all that `rows/` holds for `sources`. One failure does not stop the rest.

    With `give_up`, the batches and bases that are lost are never asked for again.
    """
    with Failures() as failures, locks.using_files(workspace, wait):
        offered: dict[str, set[Path] | None] = {}
        for path in batches_in(files or ()):
            with failures.caught():
                _check_schema_if_outside(workspace, path)
                batch = bring_in(workspace, path)
                if lift_guards:
                    accept(batch.path)
                offered[batch.info.source] = {batch.path, *(offered.get(batch.info.source) or ())}
        worked = False
        if offered or (files is None and (workspace.stored_source_names() or workspace.store.exists())):
            with connection.writing(workspace, wait) as db:
                if files is None:
                    names = {*workspace.stored_source_names(), *(line.source for line in ledger.timelines(db))}
                    offered = dict.fromkeys(sorted(names.intersection(sources or names)))
                for source, paths in offered.items():
                    with reporter.carrying_on(failures, source), translated(workspace.store):
                        work = partial(_ingest_source, db, workspace, source, paths, give_up, reporter, failures)
                        worked |= recent.first_without_older_runs(workspace, source, work)
        if not (worked or failures or give_up):
            reporter.note("ingest: nothing new")


def _ingest_source(
    db: Connection,
    workspace: Layout,
    source: str,
    paths: set[Path] | None,
    give_up: bool,
    reporter: Reporter,
    failures: Failures,
) -> bool:
    """Ingest the new batches among `paths`, or else in `rows/`. Returns whether there were any."""
    known = {entry.batch.info.id: entry for entry in ingested_batches(db, workspace, source)}
    batches = [entry.batch for entry in known.values()]
    history = History(workspace, source, thorough=give_up, known=batches)
    if not workspace.first_month(source):
        require_bases(history, batches, reporter, give_up=give_up)
    history.add(batches_to_list(known.values()))
    if give_up:
        give_up_batches(history, reporter)
    for file, error in history.unreadable.items():
        if paths is None or file in paths:
            failures.add(error)

    # If a reparsed batch was lost before this store saw it, do not fall back on the batch that it replaced.
    unseen = {lost.run for lost in history.lost() if lost.id not in known and not history.is_made_again(lost)}
    found = {batch.info.id: replace(batch, void=batch.run.id in history.void) for batch in batches}
    offered = (batch for batch in history.sound if paths is None or batch.path in paths)
    found |= {batch.info.id: batch for batch in offered if batch.run.id not in unseen or batch.info.id in known}
    found |= {batch.info.id: batch for batch in history.pruned}
    check_owner(workspace, source, found.values())
    news = [batch for batch_id, batch in found.items() if batch_id not in known or batch != known[batch_id].batch]
    news = _with_valid_schema(db, news, failures)

    result = reporter.of(source)
    # In `run`, parse has counted the rows.
    rows_are_counted = result.items > 0
    for table in sorted({batch.table for batch in news}):
        timeline = _TimelineIngest(db, history, table, known.values(), reporter)
        of_table = [batch for batch in news if batch.table == table]
        known |= {entry.batch.info.id: entry for entry in timeline.take(of_table)}
        if timeline.met_a_loss:
            history = History(workspace, source, thorough=True, known=batches)
        if not rows_are_counted:
            result.items += _item_rows(of_table)
    history.add(batches_to_list(known.values()))
    history.save()
    report_losses(history, known, reporter, as_warning=paths is None)
    return bool(news)


def _check_schema_if_outside(workspace: Layout, path: Path) -> None:
    """Check a batch's schema before it is copied into `rows/`, where a bad one would fail every later ingest."""
    if not path.resolve().is_relative_to((workspace.root / "rows").resolve()):
        schema = read_batch(path).info.schema
        if problem := first_conflict(newest_schemas(workspace), schema):
            raise Error(f"{path} does not fit the stored schema: {problem}")


def _with_valid_schema(db: Connection, batches: list[Batch], failures: Failures) -> list[Batch]:
    schemas = ledger.schemas(db)
    kept = []
    for batch in sorted(batches, key=parse_order):
        schema = batch.info.schema
        if problem := first_conflict(schemas.values(), schema):
            remedy = "Then delete the batch, and parse again."
            failures.add(Error(f"{batch.path} does not fit the stored schema: {problem} {remedy}"))
            continue
        kept.append(batch)
        if schema.version > schemas.setdefault(schema.table, schema).version:
            schemas[schema.table] = schema
    return kept


class _TimelineIngest:
    """Adds batches to one timeline, records the result of each, and reports it to the user."""

    def __init__(
        self, db: Connection, history: History, table: str, known: Iterable[IngestedBatch], reporter: Reporter
    ) -> None:
        self.db = db
        self.workspace = history.workspace
        self.source = history.source
        self.table = table
        self.known = {entry.batch.info.id: entry for entry in known if entry.batch.table == table}
        self.base = next((base for base in history.bases if base.table == table), None)
        self.reporter = reporter
        self.met_a_loss = False

    def take(self, news: list[Batch]) -> list[IngestedBatch]:
        """Add `news` in one commit, and return all of the timeline's batches."""
        batches = {batch_id: entry.batch for batch_id, entry in self.known.items()}
        batches |= {batch.info.id: batch for batch in news}
        plan = make_plan(self.table, batches.values(), [self.base] if self.base else [], self._older_keys())
        update = TimelineUpdate(self.db, self.workspace, self.source, self.table, plan)
        with update.applying(self._reparsed(plan), self.reporter) as outcomes:
            entries = self._entries(plan, batches.values(), outcomes, update.commit.at)
            changed = [entry for entry in entries if entry != self.known.get(entry.batch.info.id)]
            save_batches(self.db, self.workspace, changed)
        self.met_a_loss = update.met_a_loss
        moves = _moves(entries) - _moves(self.known.values())
        _report_counts(self.source, news, update.learned, moves, self.reporter)
        self._report_findings(changed, entries, plan)
        for finding in future_runs(entries, update.commit.at):
            self.reporter.warn(finding)
        return entries

    def _older_keys(self) -> list[str]:
        """The keys of the groups before the recent months. Keys are chained, so wrong ones cannot match the store."""
        stored = ledger.timeline_of(self.db, self.source, self.table)
        if not (stored and self.workspace.first_month(self.source)):
            return []
        in_view = make_plan(self.table, (entry.batch for entry in self.known.values()), []).groups
        if not in_view:
            raise OlderRunsNeeded
        return stored.applied[: -len(in_view)]

    def _report_holds(self, changed: list[IngestedBatch], entries: list[IngestedBatch]) -> None:
        """Warn about what the safety checks hold back in these batches, unless that was reported before."""
        runs = sorted(
            (entry for entry in entries if entry.standing == "counted"), key=lambda entry: run_order(entry.batch)
        )
        previous = {later.batch.info.id: earlier for earlier, later in pairwise(runs)}
        counted_before = {entry.batch.run.id: entry for entry in self.known.values() if entry.standing == "counted"}
        partial_is_told = any(finding.rule == "partial run" for finding in self.reporter.of(self.source).findings)

        def held(entry: IngestedBatch | None) -> dict[tuple[str, str | None], Trouble]:
            found = troubles(entry.batch, entry.outcome, partial_is_told=partial_is_told) if entry else ()
            return {(each.kind, each.field): each for each in found if each.is_held}

        news: list[Trouble] = []
        for entry in sorted(changed, key=lambda entry: run_order(entry.batch)):
            before = self.known.get(entry.batch.info.id)
            if entry is not runs[-1] and not before:
                # After a reparse, do not repeat what an older run had already held.
                before = counted_before.get(entry.batch.run.id)
            reported = held(before)
            for what, trouble in held(entry).items():
                if trouble.kind == "shared":
                    earlier = held(previous.get(entry.batch.info.id)).get(what)
                    if earlier and earlier.number >= trouble.number:
                        continue
                if what not in reported or (reported[what].number != trouble.number and not trouble.is_of_empty_lists):
                    # A page without items holds them back in run after run, so only the newest run is reported.
                    news = [each for each in news if not (each.is_of_empty_lists and trouble.is_of_empty_lists)]
                    news.append(trouble)
        for trouble in news:
            # A plain --accept covers only what is held now, so an older run must be accepted by its file name.
            by_name = f"`scrape-cli ingest --accept {quote(self.workspace.relative(trouble.batch.path))}`"
            self.reporter.warn(trouble.finding(None if trouble.batch is runs[-1].batch else by_name))

    def _report_findings(self, changed: list[IngestedBatch], entries: list[IngestedBatch], plan: Plan) -> None:
        # Batches that only the base remembers were reported before they were pruned.
        changed = [entry for entry in changed if entry.batch.exists()]
        arrived = [entry for entry in changed if entry.batch.info.id not in self.known]
        skipped = [entry.batch for entry in arrived if entry.standing == "skipped"]
        if skipped:
            problem = f"{_runs_were(skipped)} skipped: `prune --rows` has already pruned that period."
            self.reporter.warn(Finding("skipped run", problem, source=self.source))
        refused = [entry.batch for entry in arrived if entry.standing == "refused"]
        if refused:
            self.reporter.warn(_refused_reparse(refused, plan))
        self._report_holds([entry for entry in changed if entry.standing == "counted"], entries)
        conflicts = sum(entry.outcome.conflicts for entry in arrived if entry.outcome)
        if conflicts:
            self.reporter.note(
                f"{self.source}: rows with the same key had different values {counted(conflicts, 'time')}. "
                "The row closest to the stored values was used."
            )

    def _reparsed(self, plan: Plan) -> list[Batch]:
        """The batches that replace another batch of the same run."""
        counting = {
            entry.batch.run.id: batch_id for batch_id, entry in self.known.items() if entry.standing == "counted"
        }
        now_counting = {run.batch.run.id: run.batch for group in plan.groups for run in group.runs}
        reparsed = {}
        for run_id, batch in now_counting.items():
            if counting.get(run_id, batch.info.id) != batch.info.id:
                # If a later import replaced this file's rows, the repair is credited to that import.
                repair = now_counting.get(batch.run.replaced_by or run_id, batch)
                reparsed[repair.run.id] = repair
        return list(reparsed.values())

    def _entries(
        self, plan: Plan, batches: Iterable[Batch], outcomes: dict[int, Outcome], now: datetime
    ) -> list[IngestedBatch]:
        statuses: dict[int, BatchStatus] = {batch.info.id: "skipped" for batch in plan.skipped}
        statuses |= {batch.info.id: "void" for batch in plan.void}
        statuses |= {choice.counted.info.id: "counted" for choice in plan.choices}
        statuses |= {choice.batches[-1].info.id: "refused" for choice in plan.choices if choice.refusal}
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
                    voided_at=(entry.voided_at or now) if batch.void else None,
                    standing=statuses.get(batch_id, "replaced"),
                    outcome=outcomes.get(batch_id, entry.outcome),
                )
            )
        return entries


def _report_counts(source: str, news: list[Batch], learned: CommitCounts, moves: int, reporter: Reporter) -> None:
    result = reporter.of(source)
    result.new_items += learned.items
    result.changes += learned.changes
    result.withdrawn += learned.retractions
    result.corrections += learned.corrections
    effects = [counted(learned.items, "new item"), counted(learned.changes, "change")]
    if moves > 0:
        effects.append(f"{counted(moves, 'item')} moved")
    if learned.retractions:
        effects.append(f"{counted(learned.retractions, 'change')} withdrawn")
    if learned.corrections:
        effects.append(counted(learned.corrections, "parser correction"))
    batches = counted(len(news), "batch", "batches")
    reporter.note(f"ingest {source}: {batches}, {counted(_item_rows(news), 'row')}: {', '.join(effects)}")


def _moves(entries: Iterable[IngestedBatch]) -> int:
    return sum(entry.outcome.moves for entry in entries if entry.outcome and entry.standing == "counted")


def _item_rows(batches: list[Batch]) -> int:
    return sum(batch.info.counts.items for batch in batches if not batch.info.comparison_only)


def _refused_reparse(refused: list[Batch], plan: Plan) -> Finding:
    source = refused[0].info.source
    why = next(choice.refusal for choice in plan.choices if choice.batches[-1] is refused[0])
    problem = f"{_runs_were(refused)} not repaired: the reparse {why}."
    return Finding("refused reparse", problem, f"If that is right, run {accept_command(source)}.", source=source)


def _runs_were(batches: list[Batch]) -> str:
    if len(batches) == 1:
        return f"the run of {show_time(run_order(batches[0]))} was"
    return f"{len(batches):,} runs ({show_days(map(run_order, batches))}) were"
