"""Counting how often each field is filled, is true, and comes from each branch, which is one of its rules.

`stats`, `status`, `report` and `compare-versions` all take their rates from these counts.
"""

import zlib
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from datetime import date
from itertools import groupby

import msgspec

from scrapeledger.batch.columns import FAILED, ITEM
from scrapeledger.batch.files import check_intact, run_order
from scrapeledger.batch.info import Batch
from scrapeledger.batch.rows import in_turn, rows_of
from scrapeledger.config.schema import Schema
from scrapeledger.sql import Connection, commas, literal, name
from scrapeledger.workspace.files import atomic
from scrapeledger.workspace.layout import Layout

IS_ITEM = f"outcome = {literal(ITEM)}"
_DAY = "make_timestamp(epoch_us(fetched_at))::DATE"
"""The day in UTC. A plain cast would look up the time zone for every row."""


class FieldTally(msgspec.Struct):
    """The counts of one field."""

    rows: int = 0
    """The items for which this field was read."""
    filled: int = 0
    true: int = 0
    branches: dict[str, int] = {}

    @property
    def fill_rate(self) -> float | None:
        """The share of the items that have a value."""
        return self.filled / self.rows if self.rows else None

    @property
    def true_rate(self) -> float | None:
        """The share of a boolean's values that are true."""
        return self.true / self.filled if self.filled else None

    @property
    def branch_shares(self) -> dict[str, float]:
        """Each branch's share of the values, in order of name."""
        total = sum(self.branches.values())
        return {branch: number / total for branch, number in sorted(self.branches.items())}


class RowCounts(msgspec.Struct):
    """A tally of some rows: the items among them, those that failed, and each field."""

    rows: int = 0
    failed: int = 0
    fields: dict[str, FieldTally] = {}


def tallies_by_day(
    db: Connection, workspace: Layout, batches: Iterable[Batch]
) -> Iterator[tuple[Batch, dict[date, RowCounts]]]:
    """Each batch, with its counts for each day. A batch never changes, so they are cached, in a file for each month."""
    for (source, month), neighbours in groupby(batches, lambda batch: (batch.info.source, f"{run_order(batch):%Y-%m}")):
        of_month = list(neighbours)
        cache = workspace.scratch / "tallies" / f"{source}-{month}.json.zlib"
        known: dict[int, dict[date, RowCounts]] = {}
        with suppress(OSError, zlib.error, msgspec.MsgspecError):
            known = msgspec.json.decode(zlib.decompress(cache.read_bytes()), type=dict[int, dict[date, RowCounts]])
        uncounted = [batch for batch in of_month if batch.info.id not in known]
        fields = {field for batch in uncounted for field in batch.info.fields_read}
        for batch in in_turn(db, uncounted, only={"outcome", "fetched_at", "branches", *fields}):
            check_intact(batch.path)
            known[batch.info.id] = tally_rows(db, rows_of(batch), batch.info.schema, batch.info.fields_read)
        if uncounted:
            with suppress(OSError), atomic(cache, replace=True) as draft:  # The workspace may be read-only.
                draft.write_bytes(zlib.compress(msgspec.json.encode(known)))
        for batch in of_month:
            yield batch, known[batch.info.id]


def tally_rows(db: Connection, rows: str, schema: Schema, fields: Collection[str]) -> dict[date, RowCounts]:
    """The counts of `fields` in the SQL relation `rows`, for each day."""
    count_filled = commas(f"count({name(field)}) FILTER ({IS_ITEM})" for field in fields)
    count_true = commas(
        f"count(*) FILTER ({IS_ITEM} AND {name(field)})" if schema.fields[field].type == "boolean" else "0"
        for field in fields
    )
    days = db.execute(
        f"""SELECT {_DAY}, count(*) FILTER ({IS_ITEM}), count(*) FILTER (outcome = {literal(FAILED)}),
                [{count_filled}], [{count_true}]
            FROM {rows} WHERE fetched_at IS NOT NULL GROUP BY 1"""
    ).fetchall()
    tallies = {}
    for day, items, failed, *counts in days:
        by_field = {field: FieldTally(items, filled, true) for field, filled, true in zip(fields, *counts, strict=True)}
        tallies[day] = RowCounts(items, failed, by_field)
    # Most rows have the same map of rules, so equal maps are counted before they are taken apart.
    branches = db.execute(
        f"""SELECT day, entry.key, entry.value, sum(number)
            FROM (
                SELECT day, unnest(map_entries(branches)) AS entry, number
                FROM (SELECT {_DAY} AS day, branches, count(*) AS number FROM {rows}
                      WHERE {IS_ITEM} AND fetched_at IS NOT NULL GROUP BY 1, 2))
            GROUP BY 1, 2, 3"""
    ).fetchall()
    for day, field, branch, number in branches:
        if field in fields:
            tallies[day].fields[field].branches[branch] = number
    return tallies


def add_up(tallies: Iterable[RowCounts]) -> RowCounts:
    """One tally of all the rows that these counted."""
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
