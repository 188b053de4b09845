"""Writing to the items in the ways that DuckDB does quickly, and that keep the file small."""

from scrapeledger.batch.info import Batch
from scrapeledger.store.sql import commas, name, row
from scrapeledger.store.tables import Work, capture_columns

_STAMPS = {"last_seen", "_batch", "_capture_uuid", "_capture_name"}


def move_stamps(work: Work, batch: Batch, rows: str) -> None:
    """All that an unchanged item needs."""
    _update(
        work,
        f"""last_seen = new.fetched_at, _batch = {batch.info.id},
            _capture_uuid = new._capture_uuid, _capture_name = new._capture_name""",
        f"SELECT source_id, fetched_at, {capture_columns('capture_id')} FROM ({rows})",
    )


def store_judged(work: Work) -> None:
    """The table `judged` holds items' next rows, each with its present one as `_old`.

    An update rewrites its whole column, which is cheap for numbers. Rows whose text moved are replaced instead.
    """
    db = work.db
    types = {
        name(column): kind
        for column, kind, *_ in db.execute(f"DESCRIBE {work.items}").fetchall()
        if column not in _STAMPS
    }
    moved = {column: f"{column} IS DISTINCT FROM _old.{column}" for column in types}
    text_moved = " OR ".join(moved[column] for column, kind in types.items() if kind in ("VARCHAR", "JSON"))
    tests = commas(f"bool_or({test}) FILTER (NOT ({text_moved}))" for test in moved.values())
    any_text_moved, *flags = row(db, f"SELECT bool_or({text_moved}), {tests} FROM judged")
    if columns := [column for column, flag in zip(moved, flags, strict=True) if flag]:
        assignments = commas(f"{column} = new.{column}" for column in columns)
        _update(work, assignments, f"SELECT source_id, {commas(columns)} FROM judged WHERE NOT ({text_moved})")
    if any_text_moved:
        db.execute(
            f"""DELETE FROM {work.items} WHERE id IN (SELECT id FROM judged WHERE {text_moved});
                INSERT INTO {work.items} BY NAME SELECT {commas([*types, *_STAMPS])} FROM judged WHERE {text_moved}"""
        )


def _update(work: Work, assignments: str, rows: str) -> None:
    """DuckDB updates rows ten times faster in their stored order, so the join must scan the items, as written."""
    work.db.execute(
        f"""SET disabled_optimizers = 'join_order, build_side_probe_side';
            UPDATE {work.items} item SET {assignments} FROM ({rows}) new WHERE new.source_id = item.source_id;
            RESET disabled_optimizers"""
    )
