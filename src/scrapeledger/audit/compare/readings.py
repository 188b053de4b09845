"""Queries for what one version read from one run."""

from collections.abc import Iterator
from pathlib import Path

from scrapeledger.batch.columns import ITEM, OTHER_READINGS
from scrapeledger.batch.info import Batch
from scrapeledger.store.sql import Connection, count, literal, parquet, row
from scrapeledger.workspace.times import Window

IS_ITEM = f"outcome = {literal(ITEM)}"
SLICE_ROWS = 200_000

_STAMPS = "outcome, capture_id, source_id, position, capture_offset, url, fetched_at"
_NO_DETAIL = "NULL::MAP(VARCHAR, VARCHAR) AS branches, NULL::MAP(VARCHAR, VARCHAR) AS errors"


def rows_in(path: Path, window: Window) -> str:
    bounds = [
        f"fetched_at {sign} {literal(moment)}" for sign, moment in zip((">=", "<="), window, strict=True) if moment
    ]
    return f"FROM {parquet(path)} WHERE {' AND '.join(bounds) or 'true'}"


def slices(db: Connection, rows: str) -> Iterator[str]:
    """Conditions that cut a large run into stretches of time, each of which can be joined in memory.

    A capture's rows share their time, and batches are nearly in time order, so a slice reads little of either file.
    """
    parts = count(db, f"SELECT count(*) FROM ({rows})") // SLICE_ROWS + 1
    shares = [number / parts for number in range(1, parts)]
    cuts = shares and row(db, f"SELECT approx_quantile(fetched_at, {shares}::FLOAT[]) FROM ({rows})")[0]
    since = "true"
    for cut in sorted(set(cuts or ())):
        yield f"{since} AND fetched_at < {literal(cut)}"
        since = f"fetched_at >= {literal(cut)}"
    yield since


def read_at_deploy(rows: str, carriers: list[Batch]) -> tuple[str, str]:
    """Those of `rows` that the version of `carriers` also read when it took over, and how it read them.

    Such readings record neither branches nor the order of duplicates, so both are left out on both sides.
    """
    only_once = "QUALIFY count(*) OVER (PARTITION BY capture_id, source_id) = 1"
    readings = f"""
        FROM (SELECT DISTINCT source_id, unnest({OTHER_READINGS}, recursive := true)
              FROM {parquet(*(batch.path for batch in carriers))})
        {only_once}"""
    items = f"FROM ({rows}) WHERE {IS_ITEM} {only_once}"
    return (
        f"""SELECT * EXCLUDE (branches, errors), {_NO_DETAIL}
            FROM ({items}) SEMI JOIN ({readings}) USING (capture_id, source_id)""",
        f"""SELECT *, {_NO_DETAIL}
            FROM (SELECT {_STAMPS} FROM ({items})) JOIN ({readings}) USING (capture_id, source_id)""",
    )
