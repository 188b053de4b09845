"""The checks that look at one source's items and changes in the store."""

from bisect import bisect_right
from collections.abc import Collection, Iterator
from dataclasses import replace
from datetime import timedelta
from itertools import dropwhile, groupby, pairwise, takewhile
from typing import NamedTuple

from scrapeledger.audit.health.runs import PastRun, RunFinding, likely_cause, recent, since_last_accepted
from scrapeledger.batch.files import accept_command
from scrapeledger.batch.info import Batch
from scrapeledger.batch.rows import items_of
from scrapeledger.config.schema import CURRENCY
from scrapeledger.showing import counted, show_time
from scrapeledger.sql import Connection, commas, count, in_memory, name
from scrapeledger.store.plan import GUARD_MINIMUM
from scrapeledger.store.read.counts import source_counts
from scrapeledger.store.troubles import Trouble, how_to_mend, troubles
from scrapeledger.workspace.layout import Layout

STALE_FIELD = "stale field"
UNSEEN = "unseen items"

_FEWEST_STALE = 3
_LONG_UNSEEN = timedelta(days=14)
_UNSEEN_SHARE = 0.05
_NEARLY_ALL = 0.8
_SAME_FACTOR = 0.02
"""How far a price's own factor may lie from the common one, since shops round."""
_SMALLEST_MOVE = 0.05
"""Prices that follow an exchange rate all move a little each day."""

_STEADY_FOR = timedelta(days=40)
"""Longer than a month, so that a monthly change is warned of only once."""
_KEY = "source_id"
_FEWEST_KEYS = 3
_SHARE_OF_KEYS = 0.05
"""Fewer new items than this are a day's usual turnover, and not worth reading two batches for."""


class _VersionChange(NamedTuple):
    """The last run of one extractor version, and the runs of the next."""

    before: PastRun
    runs: list[PastRun]


class ItemChecks:
    """The checks of one source's items in one table. `runs` are the runs into that table, and there is at least one."""

    def __init__(self, db: Connection, workspace: Layout, runs: list[PastRun]) -> None:
        self.workspace = workspace
        self.runs = runs
        self.source = runs[-1].source
        (self.stored,) = (each for each in source_counts(db, [self.source]) if each.table == runs[-1].batch.table)
        self.listed = self.stored.count_listed()

    def held(self) -> list[tuple[Trouble, list[PastRun]]]:
        """The suspicious changes that are still held back, each with the runs to accept if the site is right."""
        last = self.runs[-1]
        of_runs = [(each, run) for run in self.runs for each in troubles(run.batch, run.outcome) if each.is_held]
        found = list(self._held_fields([(each, run) for each, run in of_runs if each.is_of_a_field]))
        missing = self.stored.count_waiting()
        first = since_last_accepted(self.runs)[0]
        accepted_as_shared = first.outcome.shared_keys if first.batch.accepted else 0
        for trouble, run in of_runs:
            if trouble.kind == "vanished":
                trouble = replace(trouble, number=missing.pop(run.ended_at, 0))
                is_open = trouble.number >= GUARD_MINIMUM
            elif trouble.kind == "shared":
                is_open = run is last and trouble.number > accepted_as_shared
            else:
                is_open = run is last and (trouble.kind == "blocked" or trouble.is_of_empty_lists)
            if is_open:
                found.append((trouble, [run]))
        return found

    def findings(self) -> list[RunFinding]:
        """The findings that `parse` and `ingest` do not give, because they take more than one run to see."""
        checks = (self._versions_differ, self._stale_fields, self._price_factor, self._rewritten_fields, self._unseen)
        return [finding for check in checks for finding in check()]

    def _versions_differ(self) -> Iterator[RunFinding]:
        """One finding for each two versions that read the same pages differently, however often they took turns."""
        source = self.source
        for changes in _open_version_changes(self.runs):
            their_runs = [run for change in changes for run in change.runs]
            altered, run_ids = self.stored.changed_by_new_version(
                {run.id for run in their_runs}, self.runs[0].started_at
            )
            for before, (first, *_) in changes:
                if rekeyed := _count_rekeyed(self.workspace, before.batch, first):
                    altered[_KEY] = max(rekeyed, altered.get(_KEY, 0))
                    run_ids.add(first.id)
            if not altered:
                continue
            # An item that was not seen on the first day shows the difference later, and that is not a new finding.
            began = [next((run for run in change.runs if run.id in run_ids), None) for change in changes]
            before, (first, *_) = changes[0]
            old, new = before.batch.version, first.batch.version
            fields = ", ".join(f"{field} in {counted(items, 'item')}" for field, items in altered.items())
            found = [run for run in began if run][-1].finding(
                "deploy",
                f"Extractor version {new}, first used on {show_time(first.started_at)}, reads the same pages "
                f"differently from {old}: it changed {fields}.",
                f"See `scrape-cli compare-versions {source} {old} {new}`. Once the extractor is right, repair the "
                f"history with `scrape-cli reparse {source} | scrape-cli ingest -`. "
                f"To leave the history as it is, run {accept_command(source)}.",
                next(iter(altered)) if len(altered) == 1 else None,
            )
            yield replace(found, explains=frozenset(altered))

    def _held_fields(self, holds: list[tuple[Trouble, PastRun]]) -> Iterator[tuple[Trouble, list[PastRun]]]:
        by_fault: dict[tuple[str, str, str], dict[int, Trouble]] = {}
        for trouble, run in holds:
            by_fault.setdefault((trouble.kind, trouble.field or "", trouble.example), {})[run.batch.info.id] = trouble
        for (_, field, suspect), by_batch in by_fault.items():
            held, newest = self.stored.count_stale(field, suspect, by_batch)
            # If later runs were fine, a few items that they did not see need no warning.
            if held >= GUARD_MINIMUM or (held and newest == self.runs[-1].batch.info.id):
                yield replace(by_batch[newest], number=held), _unbroken(self.runs, newest, by_batch)

    def _stale_fields(self) -> Iterator[RunFinding]:
        """Fields that cannot be read in most items. Each run warns again, since the values get older every day."""
        last = self.runs[-1]
        info = last.batch.info
        first = since_last_accepted(self.runs)[0]
        for field in info.fields_read:
            is_accepted = first.batch.accepted and _mostly_lacks(first, field)
            is_held = field in last.outcome.held_fields
            if is_accepted or is_held or not (info.schema.fields[field].track and _mostly_lacks(last, field)):
                continue
            stale, _ = self.stored.count_stale(field, "NULL", [info.id])
            if stale >= _FEWEST_STALE and stale * 2 > min(info.counts.items, self.listed):
                yield last.finding(
                    STALE_FIELD,
                    f"{field} could not be read in the run of {show_time(last.started_at)}, "
                    f"so {counted(stale, 'item')} keep an older value.",
                    f"{how_to_mend(last.batch)} To stop this warning, run {accept_command(self.source)}.",
                    field,
                )

    def _price_factor(self) -> Iterator[RunFinding]:
        """The newest run in which nearly all prices moved by one factor, as with a wrong unit, tax or market."""
        runs = since_last_accepted(self.runs)
        has_new_version = len({run.batch.version for run in runs}) > 1
        if not has_new_version and all(run.outcome.changes < GUARD_MINIMUM for run in recent(runs)):
            return  # Too little has moved, which spares each small source a query.
        numbers = {run.id: number for number, run in enumerate(runs)}
        money = [field for field, spec in runs[-1].batch.info.schema.fields.items() if spec.type == "money"]
        for move in self.stored.common_factors(money, recent(runs)[0].started_at, _SAME_FACTOR):
            number = numbers.get(move.run_id)
            if not number:
                continue  # It is the run that was accepted, or an earlier one.
            run = runs[number]
            counts = run.counts
            priced = min(counts.filled[move.field], counts.items - run.outcome.new_items, self.listed)
            is_widespread = move.items >= max(GUARD_MINIMUM, _NEARLY_ALL * priced)
            if is_widespread and (move.new_currency or abs(move.factor - 1) >= _SMALLEST_MOVE):
                turned = f" and turned to {move.new_currency}" if move.new_currency else ""
                yield run.finding(
                    "price factor",
                    f"{move.field} was multiplied by {move.factor:.4g}{turned} "
                    f"in {move.items:,} of {counted(max(priced, move.items), 'item')} "
                    f"on {show_time(run.started_at)}. {likely_cause(runs[number - 1], run)}",
                    f"Check the unit, tax and market with `scrape-cli try {self.source}`. "
                    f"If the prices are right, run {accept_command(self.source)}.",
                    move.field,
                )
                return

    def _rewritten_fields(self) -> Iterator[RunFinding]:
        """Text that was steady and then changed in nearly all items, as when a rule finds the wrong element."""
        runs = since_last_accepted(self.runs)
        # It takes two runs to show that a field is steady.
        busy = [run for run in recent(runs[2:]) if run.outcome.changes >= GUARD_MINIMUM]
        if not busy:
            return
        schema = runs[-1].batch.info.schema
        # The currency goes with the prices, and the availability with the stock, and those have their own checks.
        texts = {field for field in schema.tracked if schema.fields[field].type == "text"}
        fields = sorted(texts - {CURRENCY, "availability"})
        changes = self.stored.count_changes(fields, runs[-1].started_at - _STEADY_FOR)
        for field in fields:
            counts = [(run, changes.get((field, run.id), 0)) for run in runs[1:]]
            first = next(((run, items) for run, items in counts if 2 * items > run.counts.filled.get(field, 0)), None)
            if first is None or first[0] not in busy:
                continue
            run, items = first
            if items >= max(GUARD_MINIMUM, _NEARLY_ALL * (run.counts.filled[field] - run.outcome.new_items)):
                yield run.finding(
                    "rewritten field",
                    f"{field} changed in {counted(items, 'item')} at once on {show_time(run.started_at)}, "
                    "and seldom did before. Its rule may be reading something else.",
                    f"{how_to_mend(run.batch)} If the site is right, run {accept_command(self.source)}.",
                    field,
                )

    def _unseen(self) -> Iterator[RunFinding]:
        """Items that have long not been seen. Time is counted up to the last run, so a stopped job is one finding."""
        unseen, example = self._count_unseen(self.runs)
        if unseen > _UNSEEN_SHARE * self.listed:
            last = self.runs[-1].batch.run
            if last.origin in ("archive", "git") and not last.complete:
                remedy = "If each archive covers the whole source, set `whole_crawls = true` and reparse."
            else:
                remedy = "Look for failed pages or partial runs: see `failed` and `problem` in the table `runs`."
            first = bisect_right(
                range(len(self.runs)),
                _UNSEEN_SHARE * self.listed,
                key=lambda number: self._count_unseen(self.runs[: number + 1])[0],
            )
            yield self.runs[first].finding(
                UNSEEN,
                f"{unseen:,} of {counted(self.listed, 'listed item')}, such as {example!r}, have not been seen for "
                f"over {_LONG_UNSEEN.days} days, and nothing shows that they are gone.",
                remedy,
            )

    def _count_unseen(self, runs: list[PastRun]) -> tuple[int, str | None]:
        """How many of today's unseen items had long been unseen at the last of `runs`, and the key of one."""
        if len(runs) < 2 or runs[-1].batch.info.delist_after_days == "never":
            return 0, None
        return self.stored.count_unseen(min(runs[-1].started_at - _LONG_UNSEEN, runs[-2].started_at))


def _unbroken(runs: list[PastRun], last_id: int, ids: Collection[int]) -> list[PastRun]:
    """The run whose batch has `last_id`, and those just before it whose batches are among `ids`."""
    backwards = dropwhile(lambda run: run.batch.info.id != last_id, reversed(runs))
    return list(takewhile(lambda run: run.batch.info.id in ids, backwards))


def _mostly_lacks(run: PastRun, field: str) -> bool:
    counts = run.counts
    return counts.filled.get(field, 0) * 2 < counts.items


def _open_version_changes(runs: list[PastRun]) -> list[list[_VersionChange]]:
    """The changes of version that have not been accepted, grouped by the two versions involved."""
    groups = [list(group) for _, group in groupby(runs, key=lambda run: run.batch.version)]
    by_versions: dict[frozenset[str], list[_VersionChange]] = {}
    for earlier, later in pairwise(groups):
        before, first = earlier[-1], later[0].batch
        changes = by_versions.setdefault(frozenset([before.batch.version, first.version]), [])
        if any(run.batch.accepted for run in later):
            changes.clear()
        # Once its rows are pruned, it can be neither repaired nor accepted.
        elif first.info.rules.reports_new_versions and first.exists():
            changes.append(_VersionChange(before, later))
    return [changes for changes in by_versions.values() if changes]


def _count_rekeyed(workspace: Layout, old: Batch, run: PastRun) -> int:
    """How many of the run's new keys are old items under another key, or 0 unless most are.

    Such an item has the same place on an unchanged page, or the same page and values that no other item has.
    """
    new = run.batch
    items = new.info.counts.items
    new_keys = run.outcome.new_items + run.outcome.moves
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
