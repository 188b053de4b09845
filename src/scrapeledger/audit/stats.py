"""`stats`: how well each field is filled, by day or by extractor version."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from datetime import date
from decimal import Decimal, localcontext
from typing import Any, Literal

from scrapeledger.audit.tallies import IS_ITEM, RowCounts, add_up, tallies_by_day
from scrapeledger.batch.history import History
from scrapeledger.batch.info import Batch
from scrapeledger.batch.rows import rows_of
from scrapeledger.config.schema import CURRENCY, DECIMAL_DIGITS, Schema
from scrapeledger.errors import UsageError, suggest
from scrapeledger.results import Finding, Results
from scrapeledger.showing import counted
from scrapeledger.sql import Connection, in_memory, name
from scrapeledger.store.plan import make_plan
from scrapeledger.workspace import locks
from scrapeledger.workspace.layout import Layout
from scrapeledger.workspace.reporting import Reporter
from scrapeledger.workspace.times import Window

By = Literal["day", "version"]
_PERIOD_KEYS = {"day": "fetched_at::DATE::VARCHAR", "version": "extractor_version"}


@dataclass
class FieldStats:
    """One field in one period. Only a boolean has a true rate, and only a number a median."""

    fill_rate: float
    branches: dict[str, float]
    """Each branch's share of the values, the commonest first."""
    true_rate: float | None = None
    median: Decimal | None = None
    currency: str | None = None


@dataclass
class PeriodStats:
    """The rows of one day, or of one version's time in service."""

    day: date | None
    """None when the periods are versions."""
    versions: list[str]
    git_commit: str | None
    first_day: date
    last_day: date
    schema: Schema
    runs: int
    rows: int
    failed: int
    fields: dict[str, FieldStats]

    @property
    def version(self) -> str:
        """The last version that read these rows. Only a day can have several."""
        return self.versions[-1]

    @property
    def table(self) -> str:
        return self.schema.table

    @property
    def key(self) -> str:
        """The day or the version that the period stands for."""
        return str(self.day or self.version)

    def is_deploy_after(self, before: "PeriodStats") -> bool:
        """Whether any of these rows were read by another version than the last one of `before`."""
        return self.versions != [before.version]

    def as_json(self) -> dict[str, Any]:
        """What `stats --json` prints for it."""
        keys = ["day", "versions"] if self.day else ["version", "git_commit", "first_day", "last_day"]
        data = {key: getattr(self, key) for key in (*keys, "table", "runs", "rows", "failed")}
        return data | {"fields": {field: self._field_as_json(field) for field in self.fields}}

    def _field_as_json(self, field: str) -> dict[str, Any]:
        measured, spec = self.fields[field], self.schema.fields[field]
        data: dict[str, Any] = {"fill_rate": measured.fill_rate}
        if spec.type == "boolean":
            data["true_rate"] = measured.true_rate
        if spec.numeric:
            data["median"] = measured.median
        if spec.type == "money":
            data["currency"] = measured.currency
        return data | {"branches": measured.branches}


@dataclass(frozen=True)
class RateSeries:
    """One rate of one field, from period to period."""

    field: str
    measure: str
    """`filled`, `true`, or `via BRANCH`."""
    values: list[float | None]
    """One for each period; None where there was nothing to measure."""

    @property
    def known(self) -> list[float]:
        return [value for value in self.values if value is not None]

    @property
    def spread(self) -> float:
        return max(self.known) - min(self.known)


class Stats(Results[PeriodStats]):
    """A source's days or versions, oldest first."""

    def __init__(self, periods: Iterable[PeriodStats] = (), findings: Iterable[Finding] = ()) -> None:
        super().__init__(sorted(periods, key=lambda period: period.first_day), list(findings))

    def by_table(self) -> dict[str, "Stats"]:
        """The periods of each table. A source fills several only if it has moved to another schema."""
        tables = dict.fromkeys(period.table for period in self)
        return {table: Stats(period for period in self if period.table == table) for table in tables}

    def filled_fields(self) -> list[str]:
        """The fields that have a value in any period."""
        filled = (field for period in self for field, measured in period.fields.items() if measured.fill_rate)
        return list(dict.fromkeys(filled))

    def rates_of(self, field: str) -> list[RateSeries]:
        """The fill rate, the true rate and each branch's share. Branches are left out if only one ever fired."""
        measured = [period.fields.get(field) for period in self]
        rates = [
            RateSeries(field, "filled", [each.fill_rate if each else None for each in measured]),
            RateSeries(field, "true", [each.true_rate if each else None for each in measured]),
        ]
        branches = dict.fromkeys(branch for each in measured if each for branch in each.branches)
        if len(branches) > 1:
            for branch in branches:
                shares = [each.branches.get(branch, 0.0) if each and each.branches else None for each in measured]
                rates.append(RateSeries(field, f"via {branch}", shares))
        return [rate for rate in rates if rate.known]


def stats(
    workspace: Layout, source: str, reporter: Reporter, by: By, window: Window, fields: Collection[str] = ()
) -> Stats:
    """Measure `fields`, or else all, in the batches that count, ingested or not."""
    periods: list[PeriodStats] = []
    with locks.using_files(workspace), in_memory(workspace) as db:
        for batches in _batches_that_count(workspace, workspace.check_source(source), window, reporter):
            of_table = measure_rates(db, workspace, batches, by, window, reporter)
            if fields:
                for period in of_table:
                    period.fields = {field: each for field, each in period.fields.items() if field in fields}
            _add_medians(db, batches, of_table, by, window)
            periods += of_table
    known = {field for period in periods for field in period.schema.fields}
    for field in fields:
        if periods and field not in known:
            raise UsageError(f"The source {source!r} has no field {field!r}. {suggest(field, known)}")
    return Stats(periods, reporter.result.findings)


def measure_rates(
    db: Connection, workspace: Layout, batches: list[Batch], by: By, window: Window, reporter: Reporter
) -> Stats:
    """The stats without the medians. `batches` fill one table, and come in the order of their runs."""
    first_day, last_day = _days_of(window)
    parts: dict[date | str, list[tuple[date, Batch, RowCounts]]] = defaultdict(list)
    for done, (batch, by_day) in enumerate(tallies_by_day(db, workspace, batches), 1):
        for day, tally in by_day.items():
            if first_day <= day <= last_day:
                parts[day if by == "day" else batch.version].append((day, batch, tally))
        reporter.progress("Counting batches", done, len(batches))
    return Stats(_period(of_period, by) for of_period in parts.values())


def _batches_that_count(workspace: Layout, source: str, window: Window, reporter: Reporter) -> list[list[Batch]]:
    """A list for each table that the source has filled in the window."""
    history = History(workspace, source)
    present, bases = history.batches, history.bases
    for finding in history.findings():
        reporter.warn(finding)
    by_table: list[list[Batch]] = []
    for table in sorted({each.table for each in present} | {base.table for base in bases}):
        plan = make_plan(table, present, bases)
        runs = [run for group in plan.groups for run in group.runs if window.overlaps(run.start[0], run.end[0])]
        kept = [run for run in runs if run.batch.exists()]
        if len(kept) < len(runs):
            reporter.note(
                f"Left out, because `prune --rows` removed their rows: {counted(len(runs) - len(kept), 'run')}."
            )
        unused = {batch.version for run in kept for batch in run.choice.batches} - {run.batch.version for run in kept}
        if unused:
            reporter.note(
                f"Left out, because another reading of the same runs counts: {', '.join(sorted(unused))}. "
                f"To see how they differ, run `scrape-cli compare-versions {source} OLD NEW`."
            )
        by_table.append([run.batch for run in kept])
    return by_table


def _days_of(window: Window) -> tuple[date, date]:
    return window.since.date() if window.since else date.min, window.until.date() if window.until else date.max


def _period(parts: list[tuple[date, Batch, RowCounts]], by: By) -> PeriodStats:
    days, batches, tallies = zip(*parts, strict=True)
    total = add_up(tallies)
    schema = max((batch.info.schema for batch in batches), key=lambda schema: schema.version)
    fields = {}
    for field, spec in schema.fields.items():
        tally = total.fields.get(field)
        if tally and tally.fill_rate is not None:
            fields[field] = FieldStats(
                fill_rate=tally.fill_rate,
                branches=dict(sorted(tally.branch_shares.items(), key=lambda branch: -branch[1])),
                true_rate=tally.true_rate if spec.type == "boolean" else None,
            )
    return PeriodStats(
        day=days[0] if by == "day" else None,
        versions=list(dict.fromkeys(batch.version for batch in batches)),
        git_commit=batches[-1].info.extractor.git_commit,
        first_day=min(days),
        last_day=max(days),
        schema=schema,
        runs=len({batch.info.id for batch in batches}),
        rows=total.rows,
        failed=total.failed,
        fields=fields,
    )


def _add_medians(db: Connection, batches: list[Batch], periods: Stats, by: By, window: Window) -> None:
    numbers = {
        field: period.schema.fields[field]
        for period in periods
        for field, measured in period.fields.items()
        if measured.fill_rate and period.schema.fields[field].numeric
    }
    has_currency = any(CURRENCY in batch.info.schema.fields for batch in batches)
    by_key = {period.key: period for period in periods}
    for field, spec in numbers.items():
        unit = CURRENCY if spec.type == "money" and has_currency else "NULL::VARCHAR"
        statement = _middle_values(rows_of(*batches), _PERIOD_KEYS[by], name(field), unit)
        for key, currency, low, high in db.execute(statement, _days_of(window)).fetchall():
            measured = by_key[key].fields[field]
            measured.currency = currency
            with localcontext(prec=DECIMAL_DIGITS + 2):
                measured.median = (Decimal(low) + Decimal(high)) / 2


def _middle_values(rows: str, key: str, value: str, unit: str) -> str:
    """Each period's two middle values, in its commonest currency. Unlike `median`, this spills to disk."""
    return f"""
        WITH counted AS (
            SELECT {key} AS _key, {unit} AS _unit, {value} AS _value, count(*) AS _number FROM {rows}
            WHERE {IS_ITEM} AND {value} IS NOT NULL AND fetched_at::DATE BETWEEN ? AND ?
            GROUP BY 1, 2, 3
        ), ranked AS (
            SELECT *, sum(_number) OVER (PARTITION BY _key, _unit ORDER BY _value) AS _rank,
                sum(_number) OVER (PARTITION BY _key, _unit) AS _total
            FROM counted
        )
        SELECT DISTINCT ON (_key)
            _key, _unit, min(_value) FILTER (2 * _rank >= _total), min(_value) FILTER (2 * _rank > _total)
        FROM ranked GROUP BY _key, _unit ORDER BY _key, max(_total) DESC, _unit"""
