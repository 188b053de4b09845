"""`stats`: how well each field is filled, by day or by extractor version."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field
from datetime import date
from decimal import Decimal, localcontext
from typing import Any, Literal

from scrapeledger.audit.tallies import IS_ITEM, FieldTally, Tally, add_up, tally_by_day
from scrapeledger.batch.base import read_bases
from scrapeledger.batch.files import list_batches
from scrapeledger.batch.info import Batch
from scrapeledger.store import connection
from scrapeledger.store.plan import make_plan
from scrapeledger.store.sql import Connection, name, parquet
from scrapeledger.workspace import locks
from scrapeledger.workspace.errors import UsageError, suggest
from scrapeledger.workspace.layout import Workspace
from scrapeledger.workspace.reporting import Reporter, counted
from scrapeledger.workspace.schema import CURRENCY, DECIMAL_DIGITS, Schema
from scrapeledger.workspace.times import Window

By = Literal["day", "version"]
_GROUP_KEYS = {"day": "fetched_at::DATE::VARCHAR", "version": "extractor_version"}


@dataclass
class FieldStats:
    fill_rate: float
    branches: dict[str, float]
    """Each branch's share of the values, the commonest first."""
    true_rate: float | None = None
    median: Decimal | None = None
    currency: str | None = None


@dataclass
class Group:
    """The rows of one day or one version."""

    key: str
    schema: Schema
    days: list[date]
    versions: list[str]
    git_commit: str | None
    runs: int
    rows: int
    failed: int
    fields: dict[str, FieldStats] = field(default_factory=dict)

    def is_deploy_after(self, before: "Group") -> bool:
        return self.versions != before.versions[-1:]

    def as_json(self, by: By) -> dict[str, Any]:
        by_day = {"day": self.key, "versions": self.versions}
        span = {"first_day": str(self.days[0]), "last_day": str(self.days[-1])}
        by_version = {"version": self.key, "git_commit": self.git_commit, **span}
        counts = {"table": self.schema.table, "runs": self.runs, "rows": self.rows, "failed": self.failed}
        fields = {field: self._field_as_json(field) for field in self.fields}
        return {**(by_day if by == "day" else by_version), **counts, "fields": fields}

    def _field_as_json(self, field: str) -> dict[str, Any]:
        stats, spec = self.fields[field], self.schema.fields[field]
        return {
            "fill_rate": stats.fill_rate,
            **({"true_rate": stats.true_rate} if spec.type == "boolean" else {}),
            **({"median": stats.median} if spec.numeric else {}),
            **({"currency": stats.currency} if spec.type == "money" else {}),
            "branches": stats.branches,
        }


def stats(
    workspace: Workspace, source: str, reporter: Reporter, by: By, window: Window, fields: Collection[str] = ()
) -> list[Group]:
    """Oldest first, over the batches that count, ingested or not."""
    with locks.using_files(workspace), connection.in_memory(workspace) as db:
        groups = []
        for batches in _batches_that_count(workspace, workspace.check_source(source), window, reporter):
            of_table = group_rows(db, workspace, batches, by, window, reporter)
            for group in of_table:
                group.fields = {name: found for name, found in group.fields.items() if not fields or name in fields}
            _add_medians(db, batches, of_table, by, window)
            groups += of_table
    known = {name for group in groups for name in group.schema.fields}
    for wanted in fields:
        if groups and wanted not in known:
            raise UsageError(f"The source {source!r} has no field {wanted!r}. {suggest(wanted, known)}")
    return sorted(groups, key=lambda group: group.days[0])


def group_rows(
    db: Connection, workspace: Workspace, batches: list[Batch], by: By, window: Window, reporter: Reporter
) -> list[Group]:
    """All but the medians. `batches` fill one table, and come in the order of their runs."""
    first_day, last_day = _days_of(window)
    parts: dict[str, list[tuple[date, Batch, Tally]]] = defaultdict(list)
    for done, batch in enumerate(batches, 1):
        for day, tally in tally_by_day(db, workspace, batch).items():
            if first_day <= day <= last_day:
                parts[str(day) if by == "day" else batch.version].append((day, batch, tally))
        reporter.progress("Counting batches", done, len(batches))
    return sorted((_group(key, members) for key, members in parts.items()), key=lambda group: group.days[0])


def _batches_that_count(workspace: Workspace, source: str, window: Window, reporter: Reporter) -> list[list[Batch]]:
    """A list for each table that the source has filled in the window."""
    present = list_batches(workspace, source, reporter.warn)
    bases = read_bases(workspace, source)
    by_table: list[list[Batch]] = []
    for table in sorted({each.table for each in present} | {base.table for base in bases}):
        plan = make_plan(table, present, bases)
        runs = [run for stretch in plan.stretches for run in stretch.runs if window.overlaps(run.start[0], run.end[0])]
        kept = [run for run in runs if run.batch.path.exists()]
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


def _group(key: str, members: list[tuple[date, Batch, Tally]]) -> Group:
    days, batches, tallies = zip(*members, strict=True)
    total = add_up(tallies)
    schema = max((batch.info.schema for batch in batches), key=lambda schema: schema.version)
    return Group(
        key=key,
        schema=schema,
        days=sorted(set(days)),
        versions=list(dict.fromkeys(batch.version for batch in batches)),
        git_commit=batches[-1].info.extractor.git_commit,
        runs=len({batch.info.id for batch in batches}),
        rows=total.rows,
        failed=total.failed,
        fields={
            name: _rates(total.fields[name], is_boolean=spec.type == "boolean")
            for name, spec in schema.fields.items()
            if name in total.fields and total.fields[name].rows
        },
    )


def _rates(tally: FieldTally, *, is_boolean: bool) -> FieldStats:
    branches = sorted(tally.branches.items(), key=lambda branch: (-branch[1], branch[0]))
    return FieldStats(
        fill_rate=tally.filled / tally.rows,
        branches={branch: number / sum(tally.branches.values()) for branch, number in branches},
        true_rate=tally.true / tally.filled if is_boolean and tally.filled else None,
    )


def _add_medians(db: Connection, batches: list[Batch], groups: list[Group], by: By, window: Window) -> None:
    filled = {
        field: group.schema.fields[field]
        for group in groups
        for field, found in group.fields.items()
        if found.fill_rate and group.schema.fields[field].numeric
    }
    has_currency = any(CURRENCY in batch.info.schema.fields for batch in batches)
    by_key = {group.key: group for group in groups}
    for column, spec in filled.items():
        unit = CURRENCY if spec.type == "money" and has_currency else "NULL::VARCHAR"
        statement = _middle_values(parquet(*(batch.path for batch in batches)), _GROUP_KEYS[by], name(column), unit)
        for key, currency, low, high in db.execute(statement, _days_of(window)).fetchall():
            found = by_key[key].fields[column]
            found.median, found.currency = _halfway(Decimal(low), Decimal(high)), currency


def _middle_values(rows: str, key: str, value: str, unit: str) -> str:
    """Each group's two middle values, in its commonest currency. Unlike `median`, this spills to disk."""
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


def _halfway(low: Decimal, high: Decimal) -> Decimal:
    with localcontext(prec=DECIMAL_DIGITS + 2):
        return (low + high) / 2
