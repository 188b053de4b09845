"""What a batch holds, counted by day: the raw material of `stats`, `status` and `report`."""

from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from datetime import date

import msgspec

from scrapeledger.batch.columns import FAILED, ITEM
from scrapeledger.batch.files import check_intact
from scrapeledger.batch.info import Batch
from scrapeledger.store.sql import Connection, commas, literal, name, parquet
from scrapeledger.workspace.files import atomic
from scrapeledger.workspace.layout import Workspace

IS_ITEM = f"outcome = {literal(ITEM)}"


class FieldTally(msgspec.Struct):
    rows: int = 0
    """The items whose batch had this field in its schema."""
    filled: int = 0
    true: int = 0
    branches: dict[str, int] = {}


class Tally(msgspec.Struct):
    rows: int = 0
    failed: int = 0
    fields: dict[str, FieldTally] = {}


def add_up(tallies: Iterable[Tally]) -> Tally:
    total = Tally()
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


def tally_by_day(db: Connection, workspace: Workspace, batch: Batch) -> dict[date, Tally]:
    """A batch never changes, so it is counted once and the counts are kept among the workspace's caches."""
    cached = workspace.scratch / "tallies" / f"{batch.info.id:016x}.json"
    with suppress(OSError, msgspec.MsgspecError):
        return msgspec.json.decode(cached.read_bytes(), type=dict[date, Tally])
    check_intact(batch.path)
    tallies = _count_values(db, batch)
    for day, field, branch, number in _count_branches(db, batch):
        if field in tallies[day].fields:
            tallies[day].fields[field].branches[branch] = number
    with suppress(OSError), atomic(cached, replace=True) as draft:  # The workspace may be read-only.
        draft.write_bytes(msgspec.json.encode(tallies))
    return tallies


def _count_values(db: Connection, batch: Batch) -> dict[date, Tally]:
    fields, types = batch.info.fields_read, batch.info.schema.fields
    filled = commas(f"count({name(field)}) FILTER ({IS_ITEM})" for field in fields)
    true = commas(
        f"count(*) FILTER ({IS_ITEM} AND {name(field)})" if types[field].type == "boolean" else "0" for field in fields
    )
    found = db.execute(
        f"""SELECT fetched_at::DATE, count(*) FILTER ({IS_ITEM}), count(*) FILTER (outcome = {literal(FAILED)}),
                [{filled}], [{true}]
            FROM {parquet(batch.path)} WHERE fetched_at IS NOT NULL GROUP BY 1"""
    ).fetchall()
    return {
        day: Tally(rows, failed, {field: FieldTally(rows, *rest) for field, *rest in zip(fields, *counts, strict=True)})
        for day, rows, failed, *counts in found
    }


def _count_branches(db: Connection, batch: Batch) -> list[tuple[date, str, str, int]]:
    """Most rows have the same map, so equal maps are counted before they are taken apart."""
    return db.execute(
        f"""SELECT day, entry.key, entry.value, sum(number)
            FROM (
                SELECT day, unnest(map_entries(branches)) AS entry, number
                FROM (SELECT fetched_at::DATE AS day, branches, count(*) AS number FROM {parquet(batch.path)}
                      WHERE {IS_ITEM} AND fetched_at IS NOT NULL GROUP BY 1, 2))
            GROUP BY 1, 2, 3"""
    ).fetchall()
