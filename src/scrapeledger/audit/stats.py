"""`stats`: how well each field is filled, by day or by extractor version."""

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from decimal import Decimal, localcontext
from typing import Any, Literal

import msgspec

from scrapeledger.batch.base import read_bases
from scrapeledger.batch.columns import FAILED, ITEM
from scrapeledger.batch.files import check_intact, list_batches
from scrapeledger.batch.info import Batch
from scrapeledger.batch.rows import rows_of
from scrapeledger.config.schema import CURRENCY, DECIMAL_DIGITS, Schema
from scrapeledger.errors import UsageError, suggest
from scrapeledger.showing import counted
from scrapeledger.sql import Connection, commas, in_memory, literal, name
from scrapeledger.store.plan import make_plan
from scrapeledger.workspace import locks
from scrapeledger.workspace.files import atomic
from scrapeledger.workspace.layout import Layout
from scrapeledger.workspace.reporting import Reporter
from scrapeledger.workspace.times import Window

IS_ITEM = f"outcome = {literal(ITEM)}"


class FieldTally(msgspec.Struct):
    rows: int = 0
    """The items whose batch had this field in its schema."""
    filled: int = 0
    true: int = 0
    branches: dict[str, int] = {}


class RowCounts(msgspec.Struct):
    rows: int = 0
    failed: int = 0
    fields: dict[str, FieldTally] = {}


def add_up(tallies: Iterable[RowCounts]) -> RowCounts:
    total = RowCounts()
    for tally in tallies:
        total.rows += tally.rows
        total.failed += tally.failed
        for field, part in tally.fields.items():
            whole = total.fields.setdefault(field, FieldTally())
            whole.rows += part.rows
            whole.filled += part.filled
            whole.true += part.true
            whole.branches = dict(Counter(whole.branches) + Counter(part.branches))
    return total


def tally_by_day(db: Connection, workspace: Layout, batch: Batch) -> dict[date, RowCounts]:
    """A batch never changes, so it is counted once and the counts are kept among the workspace's caches."""
    cached = workspace.scratch / "tallies" / f"{batch.info.id:016x}.json"
    with suppress(OSError, msgspec.MsgspecError):
        return msgspec.json.decode(cached.read_bytes(), type=dict[date, RowCounts])
    check_intact(batch)
    tallies = _count_values(db, batch)
    for day, field, branch, number in _count_branches(db, batch):
        if field in tallies[day].fields:
            tallies[day].fields[field].branches[branch] = number
    with suppress(OSError), atomic(cached, replace=True) as draft:  # The workspace may be read-only.
        draft.write_bytes(msgspec.json.encode(tallies))
    return tallies


def _count_values(db: Connection, batch: Batch) -> dict[date, RowCounts]:
    fields, types = batch.info.fields_read, batch.info.schema.fields
    filled = commas(f"count({name(field)}) FILTER ({IS_ITEM})" for field in fields)
    true = commas(
        f"count(*) FILTER ({IS_ITEM} AND {name(field)})" if types[field].type == "boolean" else "0" for field in fields
    )
    found = db.execute(
        f"""SELECT fetched_at::DATE, count(*) FILTER ({IS_ITEM}), count(*) FILTER (outcome = {literal(FAILED)}),
                [{filled}], [{true}]
            FROM {rows_of(batch)} WHERE fetched_at IS NOT NULL GROUP BY 1"""
    ).fetchall()
    return {
        day: RowCounts(
            rows, failed, {field: FieldTally(rows, *rest) for field, *rest in zip(fields, *counts, strict=True)}
        )
        for day, rows, failed, *counts in found
    }


def _count_branches(db: Connection, batch: Batch) -> list[tuple[date, str, str, int]]:
    """Most rows have the same map, so equal maps are counted before they are taken apart."""
    return db.execute(
        f"""SELECT day, entry.key, entry.value, sum(number)
            FROM (
                SELECT day, unnest(map_entries(branches)) AS entry, number
                FROM (SELECT fetched_at::DATE AS day, branches, count(*) AS number FROM {rows_of(batch)}
                      WHERE {IS_ITEM} AND fetched_at IS NOT NULL GROUP BY 1, 2))
            GROUP BY 1, 2, 3"""
    ).fetchall()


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
    fields: dict[str, FieldStats] = dataclasses.field(default_factory=dict)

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
    workspace: Layout, source: str, reporter: Reporter, by: By, window: Window, fields: Collection[str] = ()
) -> list[Group]:
    """Oldest first, over the batches that count, ingested or not."""
    with locks.using_files(workspace), in_memory(workspace) as db:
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
    db: Connection, workspace: Layout, batches: list[Batch], by: By, window: Window, reporter: Reporter
) -> list[Group]:
    """All but the medians. `batches` fill one table, and come in the order of their runs."""
    first_day, last_day = _days_of(window)
    parts: dict[str, list[tuple[date, Batch, RowCounts]]] = defaultdict(list)
    for done, batch in enumerate(batches, 1):
        for day, tally in tally_by_day(db, workspace, batch).items():
            if first_day <= day <= last_day:
                parts[str(day) if by == "day" else batch.version].append((day, batch, tally))
        reporter.progress("Counting batches", done, len(batches))
    return sorted((_group(key, members) for key, members in parts.items()), key=lambda group: group.days[0])


def _batches_that_count(workspace: Layout, source: str, window: Window, reporter: Reporter) -> list[list[Batch]]:
    """A list for each table that the source has filled in the window."""
    present = list_batches(workspace, source, reporter.warn)
    bases = read_bases(workspace, source)
    by_table: list[list[Batch]] = []
    for table in sorted({each.table for each in present} | {base.table for base in bases}):
        plan = make_plan(table, present, bases)
        runs = [run for stretch in plan.stretches for run in stretch.runs if window.overlaps(run.start[0], run.end[0])]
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


def _group(key: str, members: list[tuple[date, Batch, RowCounts]]) -> Group:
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
        statement = _middle_values(rows_of(*batches), _GROUP_KEYS[by], name(column), unit)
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


@dataclass(frozen=True)
class Rate:
    field: str
    measure: str
    """`filled`, `true`, or `via BRANCH`."""
    values: list[float | None]
    """One for each group; None where there was nothing to measure."""

    @property
    def known(self) -> list[float]:
        return [value for value in self.values if value is not None]

    @property
    def spread(self) -> float:
        return max(self.known) - min(self.known)


def filled_fields(groups: list[Group]) -> list[str]:
    return list(dict.fromkeys(name for group in groups for name, found in group.fields.items() if found.fill_rate))


def rates_of(groups: list[Group], field: str) -> list[Rate]:
    """The fill rate first. Branches are left out if only one ever fired."""
    found = [group.fields.get(field) for group in groups]
    rates = [
        Rate(field, "filled", [each.fill_rate if each else None for each in found]),
        Rate(field, "true", [each.true_rate if each else None for each in found]),
    ]
    branches = dict.fromkeys(branch for each in found if each for branch in each.branches)
    for branch in branches if len(branches) > 1 else ():
        shares = [each.branches.get(branch, 0.0) if each and each.branches else None for each in found]
        rates.append(Rate(field, f"via {branch}", shares))
    return [rate for rate in rates if rate.known]
