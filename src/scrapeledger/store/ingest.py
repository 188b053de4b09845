"""`ingest`: taking in the batches that the store lacks, a source at a time."""

from collections.abc import Collection, Iterable
from dataclasses import replace
from datetime import datetime
from itertools import pairwise
from pathlib import Path
from shlex import quote

from scrapeledger.batch.base import Base, Outcome, newest_schemas, read_bases
from scrapeledger.batch.files import (
    accept,
    accept_command,
    acceptance_marker,
    batch_paths,
    batches_in,
    bring_in,
    check_intact,
    check_owner,
    existing,
    may_lie_in,
    parse_order,
    read_batch,
    run_order,
)
from scrapeledger.batch.info import Batch
from scrapeledger.batch.void import void_runs
from scrapeledger.config.schema import first_breach
from scrapeledger.errors import Error, Failures
from scrapeledger.results import Finding
from scrapeledger.showing import counted, show_days, show_time
from scrapeledger.sql import Connection, translated
from scrapeledger.store import connection, ledger
from scrapeledger.store.apply.replay import UnusableBatchError
from scrapeledger.store.apply.update import CommitCounts, TimelineUpdate
from scrapeledger.store.horizon import lost_bases, record_base
from scrapeledger.store.ingested import (
    IngestedBatch,
    Standing,
    forget_batches,
    future_runs,
    ingested_batches,
    save_batches,
)
from scrapeledger.store.plan import Plan, make_plan
from scrapeledger.store.troubles import Trouble, troubles
from scrapeledger.workspace import locks
from scrapeledger.workspace.layout import Layout
from scrapeledger.workspace.reporting import Reporter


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
        for path in batches_in(files or ()):
            with failures.caught():
                _check_contract_if_outside(workspace, path)
                batch = bring_in(workspace, path)
                if lift_guards:
                    accept(batch.path)
                offered.setdefault(batch.info.source, []).append(batch.path)
        if files is None:
            names = set(workspace.stored_source_names())
            offered = {name: batch_paths(workspace, name) for name in sorted(names.intersection(sources or names))}
        worked = False
        if offered:
            with connection.writing(workspace, wait) as db:
                for source, paths in offered.items():
                    with reporter.carrying_on(failures, source), translated(workspace.store):
                        worked |= _ingest_source(db, workspace, source, paths, reporter, failures)
        if not (worked or failures):
            reporter.note("ingest: nothing new")


def _ingest_source(
    db: Connection, workspace: Layout, source: str, paths: list[Path], reporter: Reporter, failures: Failures
) -> bool:
    """Take in what is new among `paths`, and say whether there was anything to do."""
    known = {entry.batch.info.id: entry for entry in ingested_batches(db, workspace, source)}
    bases = {base.table: base for base in read_bases(workspace, source)}
    _require_bases(workspace, source, list(bases.values()), [entry.batch for entry in known.values()], reporter)
    pruned = {batch.info.id: batch for base in bases.values() for batch in base.batches}
    found = {batch.info.id: batch for batch in _differing(known.values(), paths, failures)}
    void = void_runs(workspace, source)
    for batch in ({key: entry.batch for key, entry in known.items()} | found).values():
        if batch.void != (batch.run.id in void):
            found[batch.info.id] = replace(batch, void=not batch.void)
    found |= pruned
    check_owner(workspace, source, found.values())
    news = [batch for batch_id, batch in found.items() if batch_id not in known or batch != known[batch_id].batch]
    news = _keeping_contract(db, news, failures)
    deleted = _deleted_rivals([found.get(key, entry.batch) for key, entry in known.items() if key not in pruned], news)
    if deleted:
        # Only a pack that cannot be opened is listed by its own path. Its batches are damaged, not deleted.
        listed = batch_paths(workspace, source)
        deleted = [batch for batch in deleted if not may_lie_in(batch, listed)]
    result = reporter.of(source)
    # In `run`, parse has counted the rows.
    rows_are_counted = result.items > 0
    for table in sorted({batch.table for batch in (*news, *deleted)}):
        intake = _TimelineIntake(db, workspace, source, table, known.values(), bases.get(table), reporter)
        for_table = [batch for batch in news if batch.table == table]
        try:
            intake.take(for_table, {batch.info.id for batch in deleted if batch.table == table})
        except UnusableBatchError as error:
            failures.add(error)
            # A repair that cannot be made must not hold up the daily runs.
            if newest := intake.needing_no_replay(for_table):
                intake.take(newest)
        if not rows_are_counted:
            result.items += intake.rows_taken
    return bool(news or deleted)


def _require_bases(workspace: Layout, source: str, bases: list[Base], known: list[Batch], reporter: Reporter) -> None:
    """Refuse to build a history that lacks its beginning. A store that has it already can take new runs."""
    losses = lost_bases(workspace, source, bases, known)
    for lost in losses:
        if lost.stops_ingest:
            raise Error(f"{lost.folder} {lost.problem}, so {source} was not ingested. {lost.remedy}")
        problem = f"{lost.folder} {lost.problem}. The store cannot be rebuilt whole."
        reporter.warn(Finding("lost base", problem, lost.remedy, source=source))
    if not losses:
        for base in bases:
            record_base(base, source)


def _deleted_rivals(known: list[Batch], news: list[Batch]) -> list[Batch]:
    """Batches that a person deleted from a run that still has another. A rebuilt store would go by that one."""
    present = {batch.info.id for batch in existing([*known, *news])}
    missing = [batch for batch in known if batch.info.id not in present]
    if not missing:
        return []
    rivals = [batch for batch in (*known, *news) if not batch.info.side_reading]
    still_read = {(batch.table, batch.run.id) for batch in rivals if batch.info.id in present}
    return [batch for batch in missing if (batch.table, batch.run.id) in still_read]


def _check_contract_if_outside(workspace: Layout, path: Path) -> None:
    """Once it was copied in, a batch that breaks the contract would fail every later ingest."""
    if not path.resolve().is_relative_to((workspace.root / "rows").resolve()):
        schema = read_batch(path).info.schema
        if problem := first_breach(newest_schemas(workspace), schema):
            raise Error(f"{path} breaks the schema contract: {problem}")


def _differing(known: Iterable[IngestedBatch], paths: list[Path], failures: Failures) -> list[Batch]:
    """Batches that are new, moved, or newly accepted. A known file is not opened, so old history costs nothing."""
    by_path = {entry.batch.path: entry.batch for entry in known}
    in_place = {batch.info.id for batch in existing(by_path.values())}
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


class _TimelineIntake:
    """Takes batches into one timeline, records what came of each, and tells the user."""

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
        self.db = db
        self.workspace = workspace
        self.source = source
        self.table = table
        self.known = {entry.batch.info.id: entry for entry in known if entry.batch.table == table}
        self.base = base
        self.reporter = reporter
        self.rows_taken = 0

    def take(self, news: list[Batch], deleted: Collection[int] = ()) -> None:
        """Add `news` and forget the batches with the ids `deleted`, in one commit."""
        batches = {batch_id: entry.batch for batch_id, entry in self.known.items() if batch_id not in deleted}
        batches |= {batch.info.id: batch for batch in news}
        plan = make_plan(self.table, batches.values(), [self.base] if self.base else [])
        update = TimelineUpdate(self.db, self.workspace, self.source, self.table, plan)
        with update.applying(self._reparsed(plan), self.reporter) as outcomes:
            entries = self._entries(plan, batches.values(), outcomes, update.commit.at)
            changed = [entry for entry in entries if entry != self.known.get(entry.batch.info.id)]
            save_batches(self.db, self.workspace, changed)
            forget_batches(self.db, deleted)
        self.rows_taken += _item_rows(news)
        moves = _moves(entries) - _moves(self.known.values())
        _report_counts(self.source, news, update.learned, moves, self.reporter)
        self._report_findings(changed, entries, plan)
        for finding in future_runs(entries, update.commit.at):
            self.reporter.warn(finding)

    def needing_no_replay(self, news: list[Batch]) -> list[Batch]:
        """Those of `news` that began after every known run had ended."""
        ends = [entry.batch.run.ended_at for entry in self.known.values() if entry.batch.run.ended_at]
        return [batch for batch in news if ends and batch.run.started_at and batch.run.started_at > max(ends)]

    def _report_holds(self, changed: list[IngestedBatch], entries: list[IngestedBatch]) -> None:
        """Tell what the guards hold of these batches, unless that was told before."""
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
                # A reparse says nothing of what an older run held before: that is over.
                before = counted_before.get(entry.batch.run.id)
            told = held(before)
            for what, trouble in held(entry).items():
                if trouble.kind == "shared":
                    earlier = held(previous.get(entry.batch.info.id)).get(what)
                    if earlier and earlier.number >= trouble.number:
                        continue
                if what not in told or (told[what].number != trouble.number and not trouble.is_of_bare_pages):
                    # A bare page holds its items in run after run, and only the newest of those is news.
                    news = [each for each in news if not (each.is_of_bare_pages and trouble.is_of_bare_pages)]
                    news.append(trouble)
        for trouble in news:
            # What an older run held may not be held now, so only its own name is sure to accept it.
            by_name = f"`scrape-cli ingest --accept {quote(self.workspace.relative(trouble.batch.path))}`"
            self.reporter.warn(trouble.finding(None if trouble.batch is runs[-1].batch else by_name))

    def _report_findings(self, changed: list[IngestedBatch], entries: list[IngestedBatch], plan: Plan) -> None:
        # Batches that only the base remembers were reported before they were pruned.
        changed = [entry for entry in changed if entry.batch.exists()]
        arrived = [entry for entry in changed if entry.batch.info.id not in self.known]
        skipped = [entry.batch for entry in arrived if entry.standing == "skipped"]
        if skipped:
            problem = f"{_runs_were(skipped)} skipped: `prune --rows` has closed the history of that time."
            self.reporter.warn(Finding("skipped run", problem, source=self.source))
        refused = [entry.batch for entry in arrived if entry.standing == "refused"]
        if refused:
            self.reporter.warn(_refused_reparse(refused, plan))
        self._report_holds([entry for entry in changed if entry.standing == "counted"], entries)
        conflicts = sum(entry.outcome.conflicts for entry in arrived if entry.outcome)
        if conflicts:
            self.reporter.note(
                f"{self.source}: duplicates were in conflict {counted(conflicts, 'time')}; "
                "the closest to the stored values won."
            )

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
        standings |= {batch.info.id: "void" for batch in plan.void}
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
                    voided_at=(entry.voided_at or now) if batch.void else None,
                    standing=standings.get(batch_id, "replaced"),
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
    return sum(batch.info.counts.items for batch in batches if not batch.info.side_reading)


def _refused_reparse(refused: list[Batch], plan: Plan) -> Finding:
    source = refused[0].info.source
    why = next(choice.refusal for choice in plan.choices if choice.batches[-1] is refused[0])
    problem = f"{_runs_were(refused)} not repaired: the reparse {why}."
    return Finding("refused reparse", problem, f"If that is right, run {accept_command(source)}.", source=source)


def _runs_were(batches: list[Batch]) -> str:
    if len(batches) == 1:
        return f"the run of {show_time(run_order(batches[0]))} was"
    return f"{len(batches):,} runs ({show_days(map(run_order, batches))}) were"
