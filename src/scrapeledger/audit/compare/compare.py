"""`compare-versions`: finding the rows that two versions read differently, a run at a time to bound memory."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import nullcontext, suppress
from fractions import Fraction
from typing import Any

import pyarrow as pa
from msgspec.structs import replace

from scrapeledger.archive.model import Run
from scrapeledger.archive.runs import unparsed_runs
from scrapeledger.audit.compare.comparison import (
    Comparison,
    ExampleRow,
    FieldComparison,
    FieldRates,
    Obstacle,
    RunsLeftOut,
    how_to_get_common_captures,
)
from scrapeledger.audit.compare.pairs import Pairing, RunReader
from scrapeledger.audit.compare.versions import ComparedVersion, choose_versions, differing_settings
from scrapeledger.audit.tallies import IS_ITEM, FieldTally, RowCounts, add_up, tally_rows
from scrapeledger.batch.columns import PAGE_ERROR
from scrapeledger.batch.files import parse_order
from scrapeledger.batch.history import History
from scrapeledger.batch.info import Batch
from scrapeledger.config.schema import CURRENCY, Field, Schema
from scrapeledger.errors import Error, UsageError
from scrapeledger.formats.json import read_json
from scrapeledger.formats.percent import read_percent
from scrapeledger.formats.units import Units, with_units
from scrapeledger.results import Finding
from scrapeledger.showing import decode_value, percent
from scrapeledger.sql import Connection, count, in_memory, literal, name, row, to_json
from scrapeledger.workers.cluster import open_executor
from scrapeledger.workspace import locks
from scrapeledger.workspace.layout import Layout, scratch_folder
from scrapeledger.workspace.reporting import Reporter
from scrapeledger.workspace.times import Window

_ADDED, _LOST, _CHANGED, _FILLED, _EMPTIED = "added", "lost", "changed", "filled", "emptied"
_EXAMPLES = 3
_CANDIDATES = 5000
"""Examples are of different items, and one item may differ in every run."""
_SLICE_ROWS = 200_000


def compare_versions(
    workspace: Layout,
    source: str,
    reporter: Reporter,
    old: str | None = None,
    new: str | None = None,
    *,
    window: Window,
    fail_over: str | None = None,
    cluster: str | None = None,
    on_lines: Callable[[pa.RecordBatchReader], None] | None = None,
) -> Comparison:
    """Compare the versions named `old` and `new`. `on_lines` is handed a line for each affected row and field."""
    allowed = None if fail_over is None else _allowed_share(fail_over)
    with locks.using_files(workspace), in_memory(workspace) as db, scratch_folder(workspace) as scratch:
        history = History(workspace, workspace.check_source(source))
        for finding in history.findings():
            reporter.warn(finding)
        with_void = sorted([*history.pruned, *history.batches], key=parse_order)
        batches = [batch for batch in with_void if not batch.void]
        versions = choose_versions(workspace, source, batches, old, new, scratch)
        differences = _Differences(db, *versions)
        extractor = versions[1].extractor or versions[0].extractor
        with open_executor(extractor.source.limits, cluster) if extractor else nullcontext() as executor:
            readers = [
                RunReader(workspace, version.extractor, executor, scratch) if version.extractor and executor else None
                for version in versions
            ]
            pairing = Pairing(db, workspace, source, versions, batches, window, readers, reporter)
            unparsed = _unparsed_runs(workspace, source, with_void, window) if all(readers) else ()
            for pair in pairing.pairs(unparsed):
                differences.add_run(*pair)
        if not differences.runs:
            raise _nothing_in_common(source, versions, pairing.left_out())
        if on_lines:
            on_lines(differences.lines())
        comparison = differences.comparison(source, pairing.left_out())
    if allowed is not None and comparison.rows_affected > allowed * comparison.rows_total:
        problem = (
            f"{percent(comparison.share_affected)} of the rows differ, which is more than --fail-over {fail_over}."
        )
        reporter.warn(Finding("versions differ", problem, source=source))
    elif allowed is not None and not comparison.rows_total:
        reporter.warn(Finding("nothing compared", comparison.summary, source=source))
    return replace(comparison, findings=reporter.result.findings)


def _allowed_share(text: str) -> Fraction:
    with suppress(ValueError):
        share = Fraction(read_percent(text)) / 100
        if share <= 1:
            return share
    raise UsageError(f"--fail-over {text} is not a percentage. Write one from 0% to 100% with its sign, as in 5%.")


def _unparsed_runs(workspace: Layout, source: str, batches: list[Batch], window: Window) -> Iterator[Run]:
    """The runs on this disk that have no batch, as all of them have none in a fresh checkout."""
    for run in unparsed_runs(workspace, source, [batch.run for batch in batches], Reporter()):
        if any(window):
            run.read_through()
        if not any(window) or window.overlaps(run.started_at, run.ended_at):
            yield run


def _nothing_in_common(
    source: str, versions: tuple[ComparedVersion, ComparedVersion], left_out: list[RunsLeftOut]
) -> Error:
    if not left_out:
        return Error(f"Nothing was compared: {source!r} has no run here, or none within --since and --until.")
    if any(runs.reason is Obstacle.ONE_VERSION for runs in left_out):
        remedy = how_to_get_common_captures(source)
    else:
        remedy = (
            "To get some, name a version whose captures are kept (`scrape-cli stats` lists them), widen --since and "
            "--until, or fetch a run and parse it with one version before you change to the other."
        )
    lines = [f"{versions[0]} and {versions[1]} have no capture in common.", *map(str, left_out), remedy]
    return Error("\n".join(lines))


def _slices(db: Connection, rows: str) -> Iterator[str]:
    """SQL conditions that cut a large run into periods, each of which can be joined in memory.

    A capture's rows share their time, and batches are nearly in time order, so a slice reads little of either file.
    """
    parts = count(db, f"SELECT count(*) FROM {rows}") // _SLICE_ROWS + 1
    since = "true"
    if parts > 1:
        shares = [number / parts for number in range(1, parts)]
        (cuts,) = row(db, f"SELECT approx_quantile(fetched_at, {shares}::FLOAT[]) FROM {rows}")
        for cut in sorted(set(cuts or ())):
            yield f"{since} AND fetched_at < {literal(cut)}"
            since = f"fetched_at >= {literal(cut)}"
    yield since


_CREATE = """
CREATE TABLE differences (
    source_id VARCHAR, kind VARCHAR, field VARCHAR,
    old_value VARCHAR, new_value VARCHAR,        -- JSON
    old_currency VARCHAR, new_currency VARCHAR,  -- for money
    relative_error DOUBLE,
    old_branch VARCHAR, new_branch VARCHAR,
    reason VARCHAR,                              -- why the version without the value or row could not read it
    fetched_at TIMESTAMPTZ, url VARCHAR, capture_id VARCHAR
)"""


class _Differences:
    """The differences so far: a table with a line for each added or lost row, and for each field that differs."""

    def __init__(self, db: Connection, old: ComparedVersion, new: ComparedVersion) -> None:
        self._db = db
        self._old, self._new = old, new
        self._old_counts, self._new_counts = RowCounts(), RowCounts()
        # A field that only one version knows is no disagreement: the store keeps it as it is.
        self._shared = {
            field: spec
            for field, spec in new.schema.fields.items()
            if field in old.schema.fields and old.schema.fields[field].type == spec.type
        }
        self.rows: Counter[str] = Counter()
        self.rekeyed = 0
        self.runs = 0
        db.execute(_CREATE)

    def add_run(self, old: str, new: str) -> None:
        """Record how the two versions' rows of one run differ. Each is a SQL relation."""
        self.runs += 1
        for within in _slices(self._db, old):
            self._add(f"(FROM {old} WHERE {within})", f"(FROM {new} WHERE {within})")
        self._old_counts = self._with_rows(self._old_counts, old, self._old.schema)
        self._new_counts = self._with_rows(self._new_counts, new, self._new.schema)

    def _with_rows(self, counts: RowCounts, rows: str, schema: Schema) -> RowCounts:
        return add_up([counts, *tally_rows(self._db, rows, schema, schema.fields).values()])

    def _add(self, old: str, new: str) -> None:
        self._find_differing_rows(old, new)
        found = dict(self._db.execute("SELECT _kind, count(*) FROM differing GROUP BY ALL").fetchall())
        self.rows.update(found)
        if _CHANGED in found:
            for field, spec in self._shared.items():
                self._record_field(field, spec)
        for kind, without in ((_LOST, new), (_ADDED, old)):
            if kind in found:
                self._record_rows(kind, without)
        if _LOST in found and _ADDED in found:
            self.rekeyed += count(
                self._db,
                f"""SELECT count(*) FROM (FROM differing WHERE _kind = '{_LOST}')
                    SEMI JOIN (FROM differing WHERE _kind = '{_ADDED}') USING (capture_id, position)""",
            )

    def comparison(self, source: str, left_out: list[RunsLeftOut]) -> Comparison:
        old, new, rows = self._old, self._new, self.rows
        extent = "SELECT count(DISTINCT source_id), min(fetched_at), max(fetched_at) FROM differences"
        items, first, last = row(self._db, extent)
        fields = old.schema.fields | new.schema.fields
        return Comparison(
            source=source,
            old=old.id,
            new=new.id,
            old_commit=old.info.git_commit,
            new_commit=new.info.git_commit,
            working=next((version.id for version in (old, new) if version.is_working), None),
            runs_compared=self.runs,
            rows_compared=self._old_counts.rows - rows[_LOST],
            rows_changed=rows[_CHANGED],
            rows_added=rows[_ADDED],
            rows_lost=rows[_LOST],
            rows_rekeyed=self.rekeyed,
            rows_affected=rows.total(),
            rows_total=self._old_counts.rows + rows[_ADDED],
            items_affected=items,
            first_affected_at=first,
            last_affected_at=last,
            fields={field: self._of_field(field, spec) for field, spec in fields.items()},
            added_examples=self.examples("kind", _ADDED),
            lost_examples=self.examples("kind", _LOST),
            not_compared=left_out,
            extractor_differences=differing_settings(old, new),
            findings=[],
        )

    def _of_field(self, field: str, spec: Field) -> FieldComparison:
        changed, filled, emptied, errors = row(
            self._db,
            f"""SELECT count(*), count(*) FILTER (kind = '{_FILLED}'), count(*) FILTER (kind = '{_EMPTIED}'),
                    quantile_cont(relative_error, [0.5, 0.95])
                FROM differences WHERE field = ?""",
            [field],
        )
        median, p95 = errors or (None, None)
        return FieldComparison(
            type=spec.type,
            changed=changed,
            filled=filled,
            emptied=emptied,
            median_relative_error=median,
            p95_relative_error=p95,
            old=_rates(field, self._old.schema, self._old_counts),
            new=_rates(field, self._new.schema, self._new_counts),
            examples=self.examples("field", field) if changed else [],
        )

    def examples(self, column: str, value: str) -> list[ExampleRow]:
        """The largest errors, and among equals the newest."""
        order = "ORDER BY relative_error DESC NULLS LAST, fetched_at DESC, source_id"
        found = self._db.execute(
            f"""SELECT field, source_id, url, fetched_at, old_value, new_value, old_currency, new_currency, reason
                FROM (FROM differences WHERE {column} = ? {order} LIMIT {_CANDIDATES})
                QUALIFY row_number() OVER (PARTITION BY source_id {order}) = 1 {order} LIMIT {_EXAMPLES}""",
            [value],
        ).fetchall()
        return [
            ExampleRow(source_id, url, fetched_at, self._decoded(field, old), self._decoded(field, new), *rest)
            for field, source_id, url, fetched_at, old, new, *rest in found
        ]

    def lines(self) -> pa.RecordBatchReader:
        """The whole table, run by run."""
        found = self._db.sql("FROM differences").to_arrow_reader(10_000)
        as_json = (each.with_type(pa.json_()) if each.name.endswith("_value") else each for each in found.schema)
        types: dict[str, str] = {field: spec.type for field, spec in self._shared.items()}
        return with_units(found.cast(pa.schema(as_json)), Units(field_types={"": types}))

    def _decoded(self, field: str, text: str | None) -> Any:
        if text is None:
            return None
        if self._shared[field].type == "json":
            return read_json(text)
        return decode_value(self._new.schema, field, text)

    def _find_differing_rows(self, old: str, new: str) -> None:
        """Rows pair by capture and key, and duplicates by their order. Fields are renamed to `old:NAME`, `new:NAME`."""
        differs = "".join(f" OR {_of('old', field)} IS DISTINCT FROM {_of('new', field)}" for field in self._shared)
        both = ", ".join(
            f"coalesce(new.{stamp}, old.{stamp}) AS {stamp}" for stamp in ("position", "url", "fetched_at")
        )
        self._db.execute(
            f"""CREATE OR REPLACE TABLE differing AS
                SELECT capture_id, source_id, {both}, COLUMNS('^(old|new):'),
                    CASE WHEN old.position IS NULL THEN '{_ADDED}' WHEN new.position IS NULL THEN '{_LOST}'
                         ELSE '{_CHANGED}' END AS _kind
                FROM ({self._numbered(old, "old", self._old.schema)}) old
                FULL JOIN ({self._numbered(new, "new", self._new.schema)}) new USING (capture_id, source_id, _nth)
                WHERE old.position IS NULL OR new.position IS NULL {differs}"""
        )

    def _numbered(self, rows: str, side: str, schema: Schema) -> str:
        kept = "".join(f", {name(field)} AS {_of(side, field)}" for field in (*self._shared, "branches", "errors"))
        currency = name(CURRENCY) if CURRENCY in schema.fields else "NULL::VARCHAR"
        return f"""
            SELECT capture_id, source_id, position, url, fetched_at, {currency} AS {_of(side, "_currency")} {kept},
                row_number() OVER (PARTITION BY capture_id, source_id ORDER BY capture_offset, position) AS _nth
            FROM {rows} WHERE {IS_ITEM}"""

    def _record_field(self, field: str, spec: Field) -> None:
        old, new = _of("old", field), _of("new", field)
        key = literal(field)
        old_unit, new_unit = (_of(side, "_currency") if spec.type == "money" else "NULL" for side in ("old", "new"))
        # Amounts in different currencies have no ratio, and neither has anything to zero.
        error = f"""CASE WHEN {old_unit} IS NOT DISTINCT FROM {new_unit}
                    THEN abs({old}::DOUBLE - {new}::DOUBLE) / nullif(abs({new}::DOUBLE), 0) END"""
        self._db.execute(
            f"""INSERT INTO differences
                SELECT source_id,
                    CASE WHEN {old} IS NULL THEN '{_FILLED}' WHEN {new} IS NULL THEN '{_EMPTIED}' ELSE '{_CHANGED}' END,
                    {key}, {to_json(old, spec.type)}, {to_json(new, spec.type)}, {old_unit}, {new_unit},
                    {error if spec.numeric else "NULL"}, "old:branches"[{key}], "new:branches"[{key}],
                    coalesce("new:errors"[{key}], "old:errors"[{key}]), fetched_at, url, capture_id
                FROM differing WHERE _kind = '{_CHANGED}' AND {old} IS DISTINCT FROM {new}"""
        )

    def _record_rows(self, kind: str, without: str) -> None:
        """Record the added or lost rows. `without` is the side that lacks them, whose failed rows may say why."""
        self._db.execute(
            f"""INSERT INTO differences BY NAME
                SELECT source_id, _kind AS kind, reason, fetched_at, url, capture_id FROM differing
                LEFT JOIN (SELECT capture_id, position, min(coalesce(errors[{literal(PAGE_ERROR)}], outcome)) AS reason
                           FROM {without} WHERE NOT {IS_ITEM} GROUP BY ALL) USING (capture_id, position)
                WHERE _kind = '{kind}'"""
        )


def _rates(field: str, schema: Schema, counts: RowCounts) -> FieldRates | None:
    if field not in schema.fields:
        return None
    tally = counts.fields.get(field, FieldTally())
    true_rate = tally.true_rate if schema.fields[field].type == "boolean" else None
    return FieldRates(tally.fill_rate, true_rate, tally.branch_shares)


def _of(side: str, field: str) -> str:
    """The column of `differing` that holds one version's value of a field."""
    return name(f"{side}:{field}")
