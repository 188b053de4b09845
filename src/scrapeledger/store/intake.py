"""Entering batches in the ledger in the same transaction as their effect."""

from collections.abc import Collection, Iterable
from dataclasses import replace
from datetime import datetime

from scrapeledger.batch.base import Base, Outcome
from scrapeledger.batch.info import Batch
from scrapeledger.store import ledger
from scrapeledger.store.ledger import Known, Standing
from scrapeledger.store.plan import Plan, make_plan
from scrapeledger.store.sql import Connection
from scrapeledger.store.summary import explain, summarise
from scrapeledger.store.update import TimelineUpdate
from scrapeledger.workspace.layout import Workspace
from scrapeledger.workspace.reporting import Reporter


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
            ledger.save_batches(self.db, self.workspace, changed)
            ledger.forget_batches(self.db, deleted)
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
    ) -> list[Known]:
        standings: dict[int, Standing] = {batch.info.id: "skipped" for batch in plan.skipped}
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
