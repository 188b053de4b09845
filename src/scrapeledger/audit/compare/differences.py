"""The table `differences`: a line for each field that differs in a row, and for each row that is added or lost."""

from collections import Counter
from typing import Any

import msgspec
import pyarrow as pa

from scrapeledger.audit.compare.readings import IS_ITEM
from scrapeledger.audit.compare.report import Example
from scrapeledger.batch.columns import PAGE_ERROR
from scrapeledger.store.sql import Connection, count, literal, name, row, to_json
from scrapeledger.workspace.schema import CURRENCY, Field, Schema

ADDED, LOST, CHANGED, FILLED, EMPTIED = "added", "lost", "changed", "filled", "emptied"
EXAMPLES = 3
_CANDIDATES = 5000
"""Examples are of different items, and one item may differ in every run."""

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


class Differences:
    def __init__(self, db: Connection, old: Schema, new: Schema) -> None:
        self._db, self._schemas = db, (old, new)
        # A field that only one version knows is no disagreement: the store keeps it as it is.
        self._shared = {
            field: spec
            for field, spec in new.fields.items()
            if field in old.fields and old.fields[field].type == spec.type
        }
        self.rows: Counter[str] = Counter()
        self.rekeyed = 0
        db.execute(_CREATE)

    def add(self, old: str, new: str) -> None:
        self._find_differing_rows(old, new)
        found = dict(self._db.execute("SELECT _kind, count(*) FROM differing GROUP BY ALL").fetchall())
        self.rows.update(found)
        if CHANGED in found:
            for field, spec in self._shared.items():
                self._record_field(field, spec)
        for kind, without in ((LOST, new), (ADDED, old)):
            if kind in found:
                self._record_rows(kind, without)
        if LOST in found and ADDED in found:
            self.rekeyed += count(
                self._db,
                f"""SELECT count(*) FROM (FROM differing WHERE _kind = '{LOST}')
                    SEMI JOIN (FROM differing WHERE _kind = '{ADDED}') USING (capture_id, position)""",
            )

    def extent(self) -> tuple[Any, ...]:
        """The number of items affected, and the first and last times."""
        return row(self._db, "SELECT count(DISTINCT source_id), min(fetched_at), max(fetched_at) FROM differences")

    def of_field(self, field: str) -> dict[str, Any]:
        changed, filled, emptied, errors = row(
            self._db,
            f"""SELECT count(*), count(*) FILTER (kind = '{FILLED}'), count(*) FILTER (kind = '{EMPTIED}'),
                    quantile_cont(relative_error, [0.5, 0.95])
                FROM differences WHERE field = ?""",
            [field],
        )
        median, p95 = errors or (None, None)
        return {
            "changed": changed,
            "filled": filled,
            "emptied": emptied,
            "median_relative_error": median,
            "p95_relative_error": p95,
            "examples": self.examples("field", field) if changed else [],
        }

    def examples(self, column: str, value: str) -> list[Example]:
        """The largest errors, and among equals the newest."""
        order = "ORDER BY relative_error DESC NULLS LAST, fetched_at DESC, source_id"
        found = self._db.execute(
            f"""SELECT source_id, url, fetched_at, old_value, new_value, old_currency, new_currency, reason
                FROM (FROM differences WHERE {column} = ? {order} LIMIT {_CANDIDATES})
                QUALIFY row_number() OVER (PARTITION BY source_id {order}) = 1 {order} LIMIT {EXAMPLES}""",
            [value],
        ).fetchall()
        return [Example(key, url, at, _exact(old), _exact(new), *rest) for key, url, at, old, new, *rest in found]

    def lines(self) -> pa.RecordBatchReader:
        """Run by run."""
        found = self._db.sql("FROM differences").to_arrow_reader(10_000)
        as_json = (each.with_type(pa.json_()) if each.name.endswith("_value") else each for each in found.schema)
        return found.cast(pa.schema(as_json))

    def _find_differing_rows(self, old: str, new: str) -> None:
        """Rows pair by capture and key, and duplicates by their order. Fields are renamed to `old:NAME`, `new:NAME`."""
        differs = "".join(f" OR {_of('old', field)} IS DISTINCT FROM {_of('new', field)}" for field in self._shared)
        both = ", ".join(
            f"coalesce(new.{stamp}, old.{stamp}) AS {stamp}" for stamp in ("position", "url", "fetched_at")
        )
        self._db.execute(
            f"""CREATE OR REPLACE TABLE differing AS
                SELECT capture_id, source_id, {both}, COLUMNS('^(old|new):'),
                    CASE WHEN old.position IS NULL THEN '{ADDED}' WHEN new.position IS NULL THEN '{LOST}'
                         ELSE '{CHANGED}' END AS _kind
                FROM ({self._numbered(old, "old", self._schemas[0])}) old
                FULL JOIN ({self._numbered(new, "new", self._schemas[1])}) new USING (capture_id, source_id, _nth)
                WHERE old.position IS NULL OR new.position IS NULL {differs}"""
        )

    def _numbered(self, rows: str, side: str, schema: Schema) -> str:
        kept = "".join(f", {name(field)} AS {_of(side, field)}" for field in (*self._shared, "branches", "errors"))
        currency = name(CURRENCY) if CURRENCY in schema.fields else "NULL::VARCHAR"
        return f"""
            SELECT capture_id, source_id, position, url, fetched_at, {currency} AS {_of(side, "_currency")} {kept},
                row_number() OVER (PARTITION BY capture_id, source_id ORDER BY capture_offset, position) AS _nth
            FROM ({rows}) WHERE {IS_ITEM}"""

    def _record_field(self, field: str, spec: Field) -> None:
        old, new, key = _of("old", field), _of("new", field), literal(field)
        old_unit, new_unit = (_of(side, "_currency") if spec.type == "money" else "NULL" for side in ("old", "new"))
        # Amounts in different currencies have no ratio, and neither has anything to zero.
        error = f"""CASE WHEN {old_unit} IS NOT DISTINCT FROM {new_unit}
                    THEN abs({old}::DOUBLE - {new}::DOUBLE) / nullif(abs({new}::DOUBLE), 0) END"""
        self._db.execute(
            f"""INSERT INTO differences
                SELECT source_id,
                    CASE WHEN {old} IS NULL THEN '{FILLED}' WHEN {new} IS NULL THEN '{EMPTIED}' ELSE '{CHANGED}' END,
                    {key}, {to_json(old, spec.type)}, {to_json(new, spec.type)}, {old_unit}, {new_unit},
                    {error if spec.numeric else "NULL"}, "old:branches"[{key}], "new:branches"[{key}],
                    coalesce("new:errors"[{key}], "old:errors"[{key}]), fetched_at, url, capture_id
                FROM differing WHERE _kind = '{CHANGED}' AND {old} IS DISTINCT FROM {new}"""
        )

    def _record_rows(self, kind: str, without: str) -> None:
        """`without` is the reading that lacks the rows. It may say why, for the same place on the page."""
        self._db.execute(
            f"""INSERT INTO differences BY NAME
                SELECT source_id, _kind AS kind, reason, fetched_at, url, capture_id FROM differing
                LEFT JOIN (SELECT capture_id, position, min(coalesce(errors[{literal(PAGE_ERROR)}], outcome)) AS reason
                           FROM ({without}) WHERE NOT {IS_ITEM} GROUP BY ALL) USING (capture_id, position)
                WHERE _kind = '{kind}'"""
        )


def _of(side: str, field: str) -> str:
    return name(f"{side}:{field}")


def _exact(text: str | None) -> msgspec.Raw | None:
    return None if text is None else msgspec.Raw(text)
