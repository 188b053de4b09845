"""Entering batches in the ledger along with their effect, and telling a person what came of them."""

import shlex
from collections.abc import Iterable
from dataclasses import replace
from datetime import datetime

from scrapeledger.batch.base import Base, Outcome
from scrapeledger.batch.files import run_order
from scrapeledger.batch.info import Batch
from scrapeledger.store import ledger
from scrapeledger.store.guards import reasons_held
from scrapeledger.store.ledger import Known
from scrapeledger.store.plan import Plan, make_plan
from scrapeledger.store.sql import Connection
from scrapeledger.store.update import Learned, TimelineUpdate
from scrapeledger.workspace.layout import Workspace
from scrapeledger.workspace.reporting import Reporter, counted
from scrapeledger.workspace.times import show_time


class Intake:
    """For one source's batches of one table."""

    def __init__(
        self,
        db: Connection,
        workspace: Workspace,
        source: str,
        table: str,
        known: Iterable[Known],
        base: Base | None,
        reporter: Reporter,
    ) -> None:
        self.db, self.workspace, self.source, self.table = db, workspace, source, table
        self.known = {entry.batch.info.id: entry for entry in known if entry.batch.info.schema.table == table}
        self.base, self.reporter = base, reporter

    def take(self, news: list[Batch]) -> None:
        batches = {batch_id: entry.batch for batch_id, entry in self.known.items()}
        batches |= {batch.info.id: batch for batch in news}
        plan = make_plan(batches.values(), self.base)
        update = TimelineUpdate(self.db, self.workspace, self.source, self.table, plan)
        with update.applying(self._reparsed(plan), self.reporter) as outcomes:
            entries = self._entries(plan, batches.values(), outcomes, update.commit.at)
            changed = [entry for entry in entries if entry != self.known.get(entry.batch.info.id)]
            ledger.save_batches(self.db, self.workspace, changed)
        self._summarise(news, update.learned)
        for entry in changed:
            self._explain(entry, plan)

    def needing_no_replay(self, news: list[Batch]) -> list[Batch]:
        ends = [entry.batch.run.ended_at for entry in self.known.values() if entry.batch.run.ended_at]
        return [batch for batch in news if ends and batch.run.started_at and batch.run.started_at > max(ends)]

    def _reparsed(self, plan: Plan) -> list[Batch]:
        """The batches that take another's place."""
        counting = {
            entry.batch.run.id: batch_id for batch_id, entry in self.known.items() if entry.standing == "counted"
        }
        now_counting = (run.batch for stretch in plan.stretches for run in stretch.runs)
        return [batch for batch in now_counting if counting.get(batch.run.id, batch.info.id) != batch.info.id]

    def _entries(
        self, plan: Plan, batches: Iterable[Batch], outcomes: dict[int, Outcome], now: datetime
    ) -> list[Known]:
        standings = {batch.info.id: "skipped" for batch in plan.skipped}
        standings |= {choice.counted.info.id: "counted" for choice in plan.choices}
        standings |= {choice.batches[-1].info.id: "refused" for choice in plan.choices if choice.refusal}
        from_base = {entry.info.id: entry.outcome for entry in self.base.manifest.entries} if self.base else {}
        entries = []
        for batch in batches:
            batch_id = batch.info.id
            entry = self.known.get(batch_id) or Known(batch, now, outcome=from_base.get(batch_id))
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

    def _summarise(self, news: list[Batch], learned: Learned) -> None:
        effects = [counted(learned.items, "new item"), counted(learned.changes, "change")]
        effects += [counted(learned.retractions, "change") + " withdrawn"] * bool(learned.retractions)
        effects += [counted(learned.corrections, "parser correction")] * bool(learned.corrections)
        taken = f"{counted(len(news), 'batch', 'batches')}, {counted(sum(b.info.counts.items for b in news), 'row')}"
        self.reporter.note(f"ingest {self.source}: {taken}: {', '.join(effects)}")

    def _explain(self, entry: Known, plan: Plan) -> None:
        batch, before = entry.batch, self.known.get(entry.batch.info.id)
        if batch.run.started_at and self.base and entry.standing == "counted" and not batch.path.exists():
            return  # It was explained before it was pruned.
        run = f"{self.source}: the run of {show_time(run_order(batch))}"
        remedy = f"If that is right, run: scrape-cli ingest --accept {shlex.quote(str(batch.path))}"
        if entry.standing == "skipped" and not before:
            self.reporter.warn(f"{run} was skipped: `prune --rows` has closed the history of that time ({batch.path}).")
        elif entry.standing == "refused" and not before:
            refusal = next(choice.refusal for choice in plan.choices if choice.batches[-1] is batch)
            self.reporter.warn(f"{run} keeps its earlier reading, and the reparse is not applied: {refusal}. {remedy}")
        elif entry.standing == "counted" and entry.outcome:
            explained = reasons_held(before.outcome) if before and before.outcome else []
            for reason in reasons_held(entry.outcome):
                if reason not in explained:
                    self.reporter.warn(f"{run} tripped a guard: {reason}. {remedy}")
            if entry.outcome.conflicts and not before:
                items = counted(entry.outcome.conflicts, "item")
                self.reporter.note(
                    f"{run} gave conflicting duplicates of {items}; the closest to the stored values won."
                )
