"""The rule on deploys that changed values or keys which the store already had."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby, pairwise

from scrapeledger.audit.health.runs import Onset, PastRun
from scrapeledger.batch.files import accept_command
from scrapeledger.batch.info import Batch
from scrapeledger.batch.rows import items_of
from scrapeledger.results import Finding
from scrapeledger.showing import counted, show_time
from scrapeledger.sql import commas, count, in_memory, name
from scrapeledger.store.read.timelines import TimelineReader
from scrapeledger.workspace.layout import Layout

_KEY = "source_id"
_FEWEST_KEYS = 3
_SHARE_OF_KEYS = 0.05
"""Fewer new items than this are a day's usual turnover, and not worth reading two batches for."""


@dataclass(frozen=True)
class _Deploy:
    """The last run of one version, and the runs of the next."""

    before: PastRun
    runs: list[PastRun]

    @property
    def versions(self) -> tuple[str, str]:
        return self.before.batch.version, self.runs[0].batch.version


def find_deploys(workspace: Layout, timeline: TimelineReader, runs: list[PastRun]) -> Iterator[Onset]:
    """One finding for each two versions that disagree, however often they took turns."""
    for deploys in _unsettled(runs):
        their_runs = {run.batch.run.id: run for deploy in deploys for run in deploy.runs}
        altered, run_ids = timeline.altered_by_deploys(their_runs, runs[0].started_at)
        for deploy in deploys:
            rekeyed = _count_rekeyed(workspace, deploy.before.batch, deploy.runs[0])
            if rekeyed:
                altered[_KEY] = max(rekeyed, altered.get(_KEY, 0))
                run_ids.add(deploy.runs[0].batch.run.id)
        if altered:
            # An item that was not seen on the day shows the difference later, and is the same news.
            onsets = [next((run for run in each.runs if run.batch.run.id in run_ids), None) for each in deploys]
            latest = [run for run in onsets if run][-1]
            yield Onset(_finding(deploys[0], latest, altered), latest, frozenset(altered))


def _unsettled(runs: list[PastRun]) -> list[list[_Deploy]]:
    """For each two versions, the deploys between them since the last that was accepted."""
    groups = [list(group) for _, group in groupby(runs, key=lambda run: run.batch.version)]
    by_versions: dict[frozenset[str], list[_Deploy]] = {}
    for earlier, later in pairwise(groups):
        deploy = _Deploy(earlier[-1], later)
        deploys = by_versions.setdefault(frozenset(deploy.versions), [])
        first = later[0].batch
        if any(run.batch.accepted for run in later):
            deploys.clear()
        # Once its rows are pruned, it can be neither repaired nor accepted.
        elif first.info.rules.tells_of_deploys and first.exists():
            deploys.append(deploy)
    return [deploys for deploys in by_versions.values() if deploys]


def _count_rekeyed(workspace: Layout, old: Batch, run: PastRun) -> int:
    """How many of the run's new keys belong to old items, if most do.

    Those have the same place on an unchanged page, or the same page and values that no other item has.
    """
    new = run.batch
    items = new.info.counts.items
    new_keys = run.new_items + run.outcome.moves
    if not items or new_keys < max(min(_FEWEST_KEYS, items), _SHARE_OF_KEYS * items):
        return 0
    if not (old.is_sound() and new.is_sound()):
        return 0
    shared = [field for field in new.info.schema.tracked if old.info.counts.filled.get(field)]
    likeness = f"hash({commas(['url', *map(name, shared)])})"

    def only_in(batch: Batch, other: Batch) -> str:
        return f"""FROM (SELECT source_id, payload_digest, position, {likeness} AS likeness,
                            count(*) OVER (PARTITION BY {likeness}) AS alike FROM {items_of(batch)})
                   ANTI JOIN {items_of(other)} USING (source_id)"""

    with in_memory(workspace) as db:
        rekeyed = count(
            db,
            f"""WITH came AS ({only_in(new, old)}), went AS ({only_in(old, new)})
                SELECT count(*) FROM (
                    SELECT source_id FROM came SEMI JOIN went USING (payload_digest, position)
                    UNION SELECT source_id FROM came SEMI JOIN went USING (likeness, alike) WHERE alike = 1)""",
        )
    return rekeyed if rekeyed * 2 > new_keys else 0


def _finding(first: _Deploy, latest: PastRun, altered: dict[str, int]) -> Finding:
    source = latest.batch.info.source
    old, new = first.versions
    fields = ", ".join(f"{field} in {counted(items, 'item')}" for field, items in altered.items())
    return Finding(
        "deploy",
        f"The deploy of {new} (after {old}) on {show_time(first.runs[0].started_at)} "
        f"reads the same pages differently: it changed {fields}.",
        f"See `scrape-cli compare-versions {source} {old} {new}`. With the right extractor in place, "
        f"`scrape-cli reparse {source} | scrape-cli ingest -` repairs history. "
        f"To leave history as it is, run {accept_command(source)}.",
        next(iter(altered)) if len(altered) == 1 else None,
        source,
    )
