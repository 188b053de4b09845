"""Writing to the items in the ways that DuckDB does quickly, and that keep the file small."""

from scrapeledger.batch.info import Batch
from scrapeledger.store.sql import column, commas, name, row
from scrapeledger.store.tables import Work, capture_columns

ROWS_IN_MEMORY = 2_000_000

_STAMPS = {"last_seen", "_batch", "_capture_uuid", "_capture_name"}


def move_stamps(work: Work, batch: Batch, rows: str) -> None:
    """All that an unchanged item needs."""
    _update(
        work,
        f"""last_seen = new.fetched_at, _batch = {batch.info.id},
            _capture_uuid = new._capture_uuid, _capture_name = new._capture_name""",
        f"SELECT source_id, fetched_at, {capture_columns('capture_id')} FROM ({rows})",
        batch.info.counts.items,
    )


def store_judged(work: Work, judged: int) -> None:
    """The table `judged` holds items' next rows, each with its present one as `_old`.

    An update rewrites its whole column, which is cheap for numbers. Rows whose text moved are replaced instead.
    """
    db = work.db
    types = {
        name(found): kind for found, kind, *_ in db.execute(f"DESCRIBE {work.items}").fetchall() if found not in _STAMPS
    }
    moved = {each: f"{each} IS DISTINCT FROM _old.{each}" for each in types}
    text_moved = " OR ".join(moved[each] for each, kind in types.items() if kind in ("VARCHAR", "JSON"))
    tests = commas(f"bool_or({test}) FILTER (NOT ({text_moved}))" for test in moved.values())
    any_text_moved, *flags = row(db, f"SELECT bool_or({text_moved}), {tests} FROM judged")
    if columns := [each for each, flag in zip(moved, flags, strict=True) if flag]:
        assignments = commas(f"{each} = new.{each}" for each in columns)
        _update(work, assignments, f"SELECT source_id, {commas(columns)} FROM judged WHERE NOT ({text_moved})", judged)
    if any_text_moved:
        db.execute(
            f"""DELETE FROM {work.items} WHERE id IN (SELECT id FROM judged WHERE {text_moved});
                INSERT INTO {work.items} BY NAME SELECT {commas([*types, *_STAMPS])} FROM judged WHERE {text_moved}"""
        )


def _update(work: Work, assignments: str, rows: str, at_most: int) -> None:
    """DuckDB updates rows ten times faster in their stored order.

    So the join must scan the items, as written, and must fit in memory: one that spills gives its rows in any order.
    """
    db, key, parts = work.db, "source_id", ["true"]
    if at_most > ROWS_IN_MEMORY:
        db.execute(
            f"""CREATE OR REPLACE TEMP TABLE by_id AS
                SELECT item.id, new.* EXCLUDE (source_id) FROM {work.items} item JOIN ({rows}) new USING (source_id)"""
        )
        ranges = column(db, f"SELECT DISTINCT id // {ROWS_IN_MEMORY} FROM by_id")
        key, rows, parts = "id", "FROM by_id", [f"id // {ROWS_IN_MEMORY} = {number}" for number in ranges]
    for part in parts:
        db.execute(
            f"""SET disabled_optimizers = 'join_order, build_side_probe_side';
                UPDATE {work.items} item SET {assignments}
                FROM (FROM ({rows}) WHERE {part}) new WHERE new.{key} = item.{key};
                RESET disabled_optimizers"""
        )
    db.execute("DROP TABLE IF EXISTS by_id")
