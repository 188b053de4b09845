"""What the rules of `status` look at, and what they say."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from scrapeledger.batch.info import Batch
from scrapeledger.store.ingested import IngestedBatch

VISIBLE_FOR = timedelta(days=7)
"""How long a one-off event stays a finding, so that a weekly look does not miss it."""


@dataclass(frozen=True)
class PastRun:
    """A run that the store has applied."""

    batch: Batch
    started_at: datetime
    ended_at: datetime
    new_items: int
    held_fields: dict[str, int]

    @property
    def rows(self) -> int:
        counts = self.batch.info.counts
        return counts.items + counts.gone + counts.failed

    @property
    def mostly_failed(self) -> bool:
        return self.batch.info.counts.failed * 2 > self.rows


def past_runs(known: list[IngestedBatch]) -> list[PastRun]:
    """Oldest first. An import is not a run of the source's schedule, and has no pages to judge."""
    runs = [
        PastRun(
            entry.batch,
            run.started_at,
            run.ended_at,
            entry.outcome.new_items if entry.outcome else 0,
            entry.outcome.held_fields if entry.outcome else {},
        )
        for entry in known
        if entry.standing == "counted" and (run := entry.batch.run).origin != "import"
        if run.started_at and run.ended_at
    ]
    return sorted(runs, key=lambda run: (run.started_at, run.batch.run.id))


def since_last_accepted(runs: list[PastRun]) -> list[PastRun]:
    """A person has vouched for an accepted run, so later ones are measured from it."""
    return runs[max((number for number, run in enumerate(runs) if run.batch.accepted), default=0) :]


def recent(runs: list[PastRun]) -> list[PastRun]:
    return [run for run in runs if runs[-1].started_at - run.started_at <= VISIBLE_FOR]


def deploy_between(before: PastRun, after: PastRun) -> str:
    """Whether the code is to blame for a step between two runs."""
    old, new = before.batch.version, after.batch.version
    return "with no deploy, so the site changed" if old == new else f"at the deploy of {new} (after {old})"
