"""For a batch being parsed: the captures next to its rows in time that only another version has read."""

from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa

from scrapeledger.batch.columns import ITEM, OTHER_READINGS
from scrapeledger.batch.info import Batch
from scrapeledger.sql import Connection, column, count, literal, name, parquet
from scrapeledger.store.apply.replay import Checkpoints
from scrapeledger.store.plan import HISTORY_GAP, Choice, Plan
from scrapeledger.workspace.layout import Layout

_POINTER = "requested_url, capture_id, capture_file, capture_offset, body_file, body_offset"


def find_neighbours(db: Connection, workspace: Layout, draft: Batch, plan: Plan) -> int:
    """Fill the table `neighbours` with a key and a capture's pointer. `plan` is of the batches already in `rows/`."""
    db.execute(
        f"CREATE OR REPLACE TEMP TABLE neighbours AS SELECT source_id, {_POINTER} FROM {parquet(draft.path)} LIMIT 0"
    )
    if draft.run.started_at is None or draft.run.ended_at is None:
        return 0
    own = next((choice for choice in plan.choices if choice.counted.run.id == draft.run.id), None)
    runs = [run for stretch in plan.stretches for run in stretch.runs if run.choice is not own and run.batch.exists()]

    def unread(choice: Choice) -> bool:
        return choice.counted.run.origin != "import" and not choice.reading_by(draft.version)

    earlier = [run.choice for run in reversed(runs) if run.start[0] <= draft.run.ended_at]
    if any(map(unread, earlier)):
        earlier = _since_checkpoint(db, workspace, draft, plan, earlier)
        _search(db, draft, earlier, [choice for choice in earlier if unread(choice)], ">")
    # A later run's version needs no help if it has read this run's captures itself.
    later = [run.choice for run in runs if run.end[0] >= draft.run.started_at]
    _search(db, draft, later, [c for c in later if unread(c) and not (own and own.reading_by(c.counted.version))], "<")
    return count(db, "SELECT count(*) FROM neighbours")


def neighbour_pointers(db: Connection) -> pa.Table:
    return db.sql(f"SELECT DISTINCT {_POINTER} FROM neighbours ORDER BY capture_file, capture_offset").to_arrow_table()


def with_readings(db: Connection, draft: Batch, reread: Batch) -> Iterator[pa.Table]:
    """The draft's rows, each item's first with what `reread` says of that item in its neighbouring captures."""
    fields = "".join(f", {name(field)} := {name(field)}" for field in draft.info.schema.fields)
    joined = db.sql(
        f"""
        WITH readings AS (
            SELECT source_id, list(struct_pack(capture_id := capture_id {fields})) AS {OTHER_READINGS}
            FROM ({_items(reread.path, "*")}) SEMI JOIN neighbours USING (source_id, capture_id) GROUP BY source_id
        ), carriers AS (
            SELECT source_id, min(file_row_number) AS _carrier FROM ({_items(draft.path, "source_id, file_row_number")})
            GROUP BY source_id
        )
        SELECT draft.*, {OTHER_READINGS} FROM {parquet(draft.path)} draft
        LEFT JOIN (SELECT _carrier, {OTHER_READINGS} FROM readings JOIN carriers USING (source_id))
            ON _carrier = draft.file_row_number"""
    )
    for rows in joined.to_arrow_reader(50_000):
        yield pa.Table.from_batches([rows])


def _items(path: Path, columns: str) -> str:
    return f"SELECT {columns} FROM {parquet(path)} WHERE outcome = {literal(ITEM)}"


def _since_checkpoint(
    db: Connection, workspace: Layout, draft: Batch, plan: Plan, earlier: list[Choice]
) -> list[Choice]:
    """A checkpoint knows where each item was last seen, which spares reading all the batches before it."""
    settled = sum(stretch.end[0] < (draft.run.started_at or stretch.end[0]) for stretch in plan.stretches)
    own_places = (
        n for n, stretch in enumerate(plan.stretches) for run in stretch.runs if run.batch.run.id == draft.run.id
    )
    checkpoints = Checkpoints(workspace, draft.info.source, draft.info.schema.table, plan)
    if not (checkpoint := checkpoints.newest(min([settled, *own_places]))):
        return earlier
    done, path = checkpoint
    keys = _items(draft.path, "source_id")
    ids = set(column(db, f"SELECT DISTINCT _batch FROM {parquet(path)} SEMI JOIN ({keys}) USING (source_id)"))
    ids |= {run.batch.info.id for stretch in plan.stretches[done:] for run in stretch.runs}
    return [choice for choice in earlier if choice.counted.info.id in ids]


def _search(db: Connection, draft: Batch, nearest_first: list[Choice], unread: list[Choice], side: str) -> None:
    """Pair each row with the nearest sighting in an `unread` run, unless another run saw the item in between."""
    if not unread:
        return
    sightings = " UNION ALL ".join(
        _items(choice.counted.path, f"source_id, fetched_at, {number} AS run") for number, choice in enumerate(unread)
    )
    pairs = count(
        db,
        f"""CREATE OR REPLACE TEMP TABLE pairs AS
            SELECT DISTINCT mine.source_id, mine.fetched_at AS mine, theirs.fetched_at AS theirs, run
            FROM ({_items(draft.path, "source_id, fetched_at")}) mine ASOF JOIN ({sightings}) theirs
                ON mine.source_id = theirs.source_id AND mine.fetched_at {side}= theirs.fetched_at""",
    )
    unread_ids = {choice.counted.info.id for choice in unread}
    for between in (choice.counted for choice in nearest_first if choice.counted.info.id not in unread_ids):
        if not pairs:
            return
        pairs -= count(
            db,
            f"""DELETE FROM pairs USING ({_items(between.path, "source_id, fetched_at")}) seen
                WHERE seen.source_id = pairs.source_id AND mine {side} fetched_at AND fetched_at {side} theirs""",
        )
    for number in column(db, "SELECT DISTINCT run FROM pairs"):
        # Any of the item's duplicates in that run may be the one that won.
        db.execute(
            f"""INSERT INTO neighbours
                SELECT source_id, {_POINTER} FROM ({_items(unread[number].counted.path, "*")}) seen
                WHERE EXISTS (FROM pairs WHERE run = {number} AND pairs.source_id = seen.source_id
                              AND abs(epoch(fetched_at - theirs)) <= {HISTORY_GAP.total_seconds()})"""
        )
