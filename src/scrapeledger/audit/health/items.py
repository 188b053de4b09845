"""The rules that look at one source's items and changes in the store."""

from collections.abc import Iterator
from datetime import timedelta

from scrapeledger.audit.health.runs import PastRun, deploy_between, recent, since_last_accepted
from scrapeledger.batch.files import accept_command
from scrapeledger.results import Finding
from scrapeledger.showing import counted, show_time
from scrapeledger.sql import Connection, count, one_of, row
from scrapeledger.store.apply.guards import EXTRA_GRACE, GUARD_MINIMUM
from scrapeledger.store.ledger import Timeline
from scrapeledger.store.tables import Kind, log_table, stale
from scrapeledger.workspace.layout import Layout

LONG_UNSEEN = timedelta(days=14)
UNSEEN_SHARE = 0.05
NEARLY_ALL = 0.8
SAME_FACTOR = 0.02
"""How far a price's own factor may lie from the common one, since shops round."""
SMALLEST_MOVE = 0.05
"""Prices that follow an exchange rate all move a little each day."""

_PRESENT = "delisted_at IS NULL AND _missing_since IS NULL"


def count_listed(db: Connection, timeline: Timeline) -> int:
    return count(db, f"SELECT count(*) FROM {timeline.items} WHERE delisted_at IS NULL")


class ItemRules:
    def __init__(self, db: Connection, workspace: Layout, timeline: Timeline, runs: list[PastRun]) -> None:
        """`runs` are the timeline's own, and there is at least one."""
        self.db, self.workspace, self.timeline, self.runs = db, workspace, timeline, runs
        self.source, self.listed = timeline.source, count_listed(db, timeline)

    def findings(self) -> list[Finding]:
        return [*self._held_fields(), *self._held_misses(), *self._price_factor(), *self._unseen()]

    def _held_fields(self) -> Iterator[Finding]:
        for field in dict.fromkeys(field for run in self.runs for field in run.held_fields):
            holding = {run.batch.info.id: run for run in self.runs if field in run.held_fields}
            held, newest = row(
                self.db,
                f"""SELECT count(*), arg_max(_batch, last_seen) FROM {self.timeline.items}
                    WHERE {_PRESENT} AND {stale(field)} IS NOT NULL AND {one_of("_batch", holding)}""",
            )
            if held >= GUARD_MINIMUM:
                yield Finding(
                    "held field",
                    f"A guard keeps the old {field} of {counted(held, 'item')}, "
                    f"because the run of {show_time(holding[newest].started_at)} found none.",
                    f"See `scrape-cli try {self.source}`, then mend the extractor and reparse. "
                    f"If the values are really gone, run {accept_command(self.workspace, holding[newest].batch)}.",
                    field,
                )

    def _held_misses(self) -> Iterator[Finding]:
        held = self.db.execute(
            f"""SELECT _missing_since, count(*) FROM {self.timeline.items}
                WHERE delisted_at IS NULL AND _miss_held AND _missing_since IS NOT NULL GROUP BY 1"""
        ).fetchall()
        missing_since = dict(held)
        for run in self.runs:
            if (missing := missing_since.pop(run.ended_at, 0)) >= GUARD_MINIMUM:
                yield Finding(
                    "held misses",
                    f"{counted(missing, 'item')} went missing at once in the run of {show_time(run.started_at)}, "
                    f"and a guard puts off their delisting by {EXTRA_GRACE.days} days.",
                    "Check that the crawl still reaches the whole site. "
                    f"If they are really gone, run {accept_command(self.workspace, run.batch)}.",
                )

    def _price_factor(self) -> Iterator[Finding]:
        """Only the newest such move: cents read as euros, a tax added, or another market served."""
        runs = since_last_accepted(self.runs)
        numbers = {run.batch.run.id: number for number, run in enumerate(runs)}
        for run_id, field, factor, moved, currency in self._common_factors(runs):
            if not (number := numbers.get(run_id)):
                continue
            run = runs[number]
            priced = min(run.batch.info.counts.filled[field], run.batch.info.counts.items - run.new_items, self.listed)
            if moved >= max(GUARD_MINIMUM, NEARLY_ALL * priced) and (currency or abs(factor - 1) >= SMALLEST_MOVE):
                yield Finding(
                    "price factor",
                    f"{field} was multiplied by {factor:.4g}{f' and turned to {currency}' if currency else ''} "
                    f"in {moved:,} of {counted(max(priced, moved), 'item')} "
                    f"on {show_time(run.started_at)}, {deploy_between(runs[number - 1], run)}.",
                    f"Check the unit, tax and market with `scrape-cli try {self.source}`. "
                    f"If the prices are right, run {accept_command(self.workspace, run.batch)}.",
                    field,
                )
                return

    def _common_factors(self, runs: list[PastRun]) -> list[tuple[str, str, float, int, str | None]]:
        """For each recent run and money field, newest first: the median factor, and the items that share it."""
        money = (field for field, spec in runs[-1].batch.info.schema.fields.items() if spec.type == "money")
        return self.db.execute(
            f"""WITH moves AS (
                    SELECT run_id, field, item_id, changed_at,
                        CASE WHEN old_currency <> new_currency THEN new_currency END AS other_currency,
                        TRY_CAST(new_value::VARCHAR AS DOUBLE) / nullif(TRY_CAST(old_value::VARCHAR AS DOUBLE), 0)
                            AS factor
                    FROM {log_table(self.timeline.table)}
                    WHERE source = $source AND changed_at >= $since AND {one_of("field", money)}
                        AND kind IN ({Kind.CHANGE}, {Kind.PARSER}) AND retracted_at IS NULL
                ), common AS (SELECT run_id, field, median(factor) AS common FROM moves GROUP BY run_id, field)
                SELECT run_id, field, common, count(DISTINCT item_id) AS moved, mode(other_currency)
                FROM moves JOIN common USING (run_id, field)
                WHERE abs(factor - common) <= {SAME_FACTOR} * abs(common)
                GROUP BY run_id, field, common ORDER BY max(changed_at)::DATE DESC, moved DESC, field DESC""",
            {"source": self.source, "since": recent(runs)[0].started_at},
        ).fetchall()

    def _unseen(self) -> Iterator[Finding]:
        """Measured from the last run and not from now, so that a stopped source is one finding."""
        if len(self.runs) < 2:
            return
        before = min(self.runs[-1].started_at - LONG_UNSEEN, self.runs[-2].started_at)
        unseen, example = row(
            self.db,
            f"SELECT count(*), min(source_id) FROM {self.timeline.items} WHERE {_PRESENT} AND last_seen < ?",
            [before],
        )
        if unseen > UNSEEN_SHARE * self.listed:
            cause = (
                "If each archive covers the whole source, set `whole_crawls = true` and reparse."
                if self.runs[-1].batch.run.origin == "archive" and not self.runs[-1].batch.run.complete
                else "Their pages fail or the runs are partial: see `failed` and `problem` in the table `runs`."
            )
            yield Finding(
                "unseen items",
                f"{unseen:,} of {counted(self.listed, 'listed item')}, such as {example!r}, went unseen for over "
                f"{LONG_UNSEEN.days} days with no evidence of being gone.",
                cause,
            )
