"""Queries for what one version read from one run."""

from pathlib import Path

from scrapeledger.batch.columns import ITEM, OTHER_READINGS
from scrapeledger.batch.info import Batch
from scrapeledger.store.sql import literal, parquet
from scrapeledger.workspace.times import Window

IS_ITEM = f"outcome = {literal(ITEM)}"

_STAMPS = "outcome, capture_id, source_id, position, capture_offset, url, fetched_at"
_NO_DETAIL = "NULL::MAP(VARCHAR, VARCHAR) AS branches, NULL::MAP(VARCHAR, VARCHAR) AS errors"


def rows_in(path: Path, window: Window) -> str:
    bounds = [
        f"fetched_at {sign} {literal(moment)}" for sign, moment in zip((">=", "<="), window, strict=True) if moment
    ]
    return f"FROM {parquet(path)} WHERE {' AND '.join(bounds) or 'true'}"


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
