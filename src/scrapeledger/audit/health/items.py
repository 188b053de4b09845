"""The rules that look at one source's items and changes in the store."""

from bisect import bisect_right
from collections.abc import Collection, Iterator
from dataclasses import replace
from datetime import timedelta
from itertools import dropwhile, takewhile

from scrapeledger.audit.health.deploys import find_deploys
from scrapeledger.audit.health.runs import Onset, PastRun, deploy_between, recent, since_last_accepted
from scrapeledger.batch.files import accept_command
from scrapeledger.results import Finding
from scrapeledger.showing import counted, show_time
from scrapeledger.store.read.timelines import GUARD_MINIMUM, TimelineReader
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


class ItemRules:
    """The rules for one timeline. `runs` are its own, and there is at least one."""

    def __init__(self, workspace: Layout, timeline: TimelineReader, runs: list[PastRun]) -> None:
        self.workspace = workspace
        self.timeline = timeline
        self.runs = runs
        self.source = timeline.source
        self.listed = timeline.count_listed()

    def held(self) -> list[tuple[Trouble, list[PastRun]]]:
        """What the guards still hold, in the words of `ingest`, each with the runs to accept if the site is right."""
        last = self.runs[-1]
        of_runs = [(each, run) for run in self.runs for each in troubles(run.batch, run.outcome) if each.is_held]
        found = list(self._held_fields([(each, run) for each, run in of_runs if each.kind in ("emptied", "jumped")]))
        missing = self.timeline.held_misses()
        first = since_last_accepted(self.runs)[0]
        accepted_as_shared = first.outcome.shared_keys if first.batch.accepted else 0
        for trouble, run in of_runs:
            if trouble.kind == "vanished":
                trouble = replace(trouble, number=missing.pop(run.ended_at, 0))
                stands = trouble.number >= GUARD_MINIMUM
            elif trouble.kind == "shared":
                stands = run is last and trouble.number > accepted_as_shared
            else:
                stands = run is last and (trouble.kind == "hollow" or trouble.is_of_bare_pages)
            if stands:
                found.append((trouble, [run]))
        return found

    def onsets(self) -> list[Onset]:
        """What no stage says."""
        deploys = find_deploys(self.workspace, self.timeline, self.runs)
        return [*deploys, *self._stale_fields(), *self._price_factor(), *self._unseen()]

    def _held_fields(self, holds: list[tuple[Trouble, PastRun]]) -> Iterator[tuple[Trouble, list[PastRun]]]:
        by_turn: dict[tuple[str, str, str], dict[int, Trouble]] = {}
        for trouble, run in holds:
            by_turn.setdefault((trouble.kind, trouble.field or "", trouble.example), {})[run.batch.info.id] = trouble
        for (_, field, suspect), holding in by_turn.items():
            held, newest = self.timeline.count_stale(field, suspect, holding)
            # A few items that no run has given since the hold ended are no cause for alarm.
            if held >= GUARD_MINIMUM or (held and newest == self.runs[-1].batch.info.id):
                yield replace(holding[newest], number=held), _unbroken(self.runs, newest, holding)

    def _stale_fields(self) -> Iterator[Onset]:
        """Each run says so anew, as of a held field: the store falls further behind for as long as it lasts."""
        last = self.runs[-1]
        info = last.batch.info
        first = since_last_accepted(self.runs)[0]
        for field in info.fields_read:
            is_accepted = first.batch.accepted and _mostly_lacks(first, field)
            is_held = field in last.outcome.held_fields
            if is_accepted or is_held or not (info.schema.fields[field].track and _mostly_lacks(last, field)):
                continue
            stale, _ = self.timeline.count_stale(field, "NULL", [info.id])
            if stale >= _FEWEST_STALE and stale * 2 > min(info.counts.items, self.listed):
                finding = Finding(
                    STALE_FIELD,
                    f"{field} was unreadable in the run of {show_time(last.started_at)}, "
                    f"so {counted(stale, 'item')} keep an older value.",
                    f"{how_to_mend(last.batch)} To hear no more of it, run {accept_command(self.source)}.",
                    field,
                    self.source,
                )
                yield Onset(finding, last)

    def _price_factor(self) -> Iterator[Onset]:
        """Only the newest such move: cents read as euros, a tax added, or another market served."""
        runs = since_last_accepted(self.runs)
        has_had_a_deploy = len({run.batch.version for run in runs}) > 1
        if not has_had_a_deploy and all(run.outcome.changes < GUARD_MINIMUM for run in recent(runs)):
            return  # Too little has moved, which spares each small source a query.
        numbers = {run.batch.run.id: number for number, run in enumerate(runs)}
        money = [field for field, spec in runs[-1].batch.info.schema.fields.items() if spec.type == "money"]
        for move in self.timeline.common_factors(money, recent(runs)[0].started_at, _SAME_FACTOR):
            number = numbers.get(move.run_id)
            if not number:
                continue  # It is the run that was accepted, or an earlier one.
            run = runs[number]
            counts = run.batch.info.counts
            priced = min(counts.filled[move.field], counts.items - run.new_items, self.listed)
            is_widespread = move.items >= max(GUARD_MINIMUM, _NEARLY_ALL * priced)
            if is_widespread and (move.new_currency or abs(move.factor - 1) >= _SMALLEST_MOVE):
                turned = f" and turned to {move.new_currency}" if move.new_currency else ""
                finding = Finding(
                    "price factor",
                    f"{move.field} was multiplied by {move.factor:.4g}{turned} "
                    f"in {move.items:,} of {counted(max(priced, move.items), 'item')} "
                    f"on {show_time(run.started_at)}, {deploy_between(runs[number - 1], run)}.",
                    f"Check the unit, tax and market with `scrape-cli try {self.source}`. "
                    f"If the prices are right, run {accept_command(self.source)}.",
                    move.field,
                    self.source,
                )
                yield Onset(finding, run)
                return

    def _unseen(self) -> Iterator[Onset]:
        """Measured from the last run and not from now, so that a stopped source is one finding."""
        unseen, example = self._count_unseen(self.runs)
        if unseen > _UNSEEN_SHARE * self.listed:
            last = self.runs[-1].batch.run
            if last.origin in ("archive", "git") and not last.complete:
                remedy = "If each archive covers the whole source, set `whole_crawls = true` and reparse."
            else:
                remedy = "Their pages fail or the runs are partial: see `failed` and `problem` in the table `runs`."
            finding = Finding(
                UNSEEN,
                f"{unseen:,} of {counted(self.listed, 'listed item')}, such as {example!r}, went unseen for over "
                f"{_LONG_UNSEEN.days} days with no evidence of being gone.",
                remedy,
                source=self.source,
            )
            first = bisect_right(
                range(len(self.runs)),
                _UNSEEN_SHARE * self.listed,
                key=lambda number: self._count_unseen(self.runs[: number + 1])[0],
            )
            yield Onset(finding, self.runs[first])

    def _count_unseen(self, runs: list[PastRun]) -> tuple[int, str | None]:
        """Of the items that are unseen today, those that had long been so at the last of `runs`."""
        if len(runs) < 2 or runs[-1].batch.info.delist_after_days == "never":
            return 0, None
        return self.timeline.count_unseen(min(runs[-1].started_at - _LONG_UNSEEN, runs[-2].started_at))


def _unbroken(runs: list[PastRun], last_id: int, ids: Collection[int]) -> list[PastRun]:
    """The run whose batch has `last_id`, and those just before it whose batches are among `ids`."""
    backwards = dropwhile(lambda run: run.batch.info.id != last_id, reversed(runs))
    return list(takewhile(lambda run: run.batch.info.id in ids, backwards))


def _mostly_lacks(run: PastRun, field: str) -> bool:
    counts = run.batch.info.counts
    return counts.filled.get(field, 0) * 2 < counts.items
