"""Finding the captures to read again after the extractor changes, so that this is not logged as a change.

A new batch's adjacent captures are those just before or after its rows that only another version has read. `parse`
finds them, reads them with its own version, and embeds those readings in the batch, all on one connection.

Batches that were parsed separately and merged later lack these readings. `uncompared_runs` finds them.
"""

from collections.abc import Iterator
from itertools import groupby

import pyarrow as pa

from scrapeledger.batch.columns import OTHER_READINGS
from scrapeledger.batch.info import Batch
from scrapeledger.batch.rows import items_of, numbered_rows_of, other_readings_of, rows_of
from scrapeledger.sql import Connection, column, count, name, registered
from scrapeledger.store.apply.checkpoints import Checkpoints
from scrapeledger.store.apply.redirects import redirected_keys
from scrapeledger.store.plan import HISTORY_GAP, Choice, Plan
from scrapeledger.store.tables import PRESENT_KEY
from scrapeledger.workspace.layout import Layout

_POINTER = "requested_url, capture_id, capture_file, capture_offset, body_file, body_offset"


def find_adjacent(db: Connection, workspace: Layout, draft: Batch, plan: Plan) -> int:
    """Find the adjacent captures of `draft`, and return their number. `plan` covers the batches in `rows/`."""
    db.execute(f"CREATE OR REPLACE TEMP TABLE adjacent AS SELECT source_id, {_POINTER} FROM {rows_of(draft)} LIMIT 0")
    db.execute("CREATE OR REPLACE TEMP TABLE across_moves (source_id VARCHAR, capture_id VARCHAR, mine VARCHAR)")
    if draft.run.started_at is None or draft.run.ended_at is None:
        return 0
    same_run = next((choice for choice in plan.choices if choice.counted.run.id == draft.run.id), None)
    runs = [run for group in plan.groups[plan.groups_in_base :] for run in group.runs if run.choice is not same_run]

    def unread(choice: Choice) -> bool:
        return choice.counted.run.origin != "import" and not choice.reading_by(draft.version)

    earlier = [run.choice for run in reversed(runs) if run.start[0] <= draft.run.ended_at]
    if any(map(unread, earlier)):
        if unread(earlier[0]):
            _search_moves(db, draft, earlier[0].counted, is_later=False)
        earlier = _since_checkpoint(db, workspace, draft, plan, earlier)
        _search(db, draft, earlier, [choice for choice in earlier if unread(choice)], ">")
    # A later run needs no readings if its version has already read this run's captures.
    later = [run.choice for run in runs if run.end[0] >= draft.run.started_at]
    unlinked = [
        choice for choice in later if unread(choice) and not (same_run and same_run.reading_by(choice.counted.version))
    ]
    _search(db, draft, later, unlinked, "<")
    if unlinked and unlinked[0] is later[0]:
        _search_moves(db, draft, later[0].counted, is_later=True)
    return count(db, "SELECT count(*) FROM adjacent")


def adjacent_pointers(db: Connection) -> pa.Table:
    """Pointers to the captures that `find_adjacent` found, in file order."""
    return db.sql(f"SELECT DISTINCT {_POINTER} FROM adjacent ORDER BY capture_file, capture_offset").to_arrow_table()


def item_pointers(db: Connection, batch: Batch) -> pa.Table:
    """Pointers to the captures of a batch's items, in file order."""
    pointers = f"SELECT DISTINCT {_POINTER} FROM {items_of(batch)} ORDER BY capture_file, capture_offset"
    return db.sql(pointers).to_arrow_table()


def with_readings(db: Connection, draft: Batch, reread: Batch) -> Iterator[pa.Table]:
    """The draft's rows. Each item's first row gains what `reread` says about it in the adjacent captures."""
    fields = "".join(f", {name(field)} := {name(field)}" for field in draft.info.schema.fields)
    joined = db.sql(
        f"""
        WITH readings AS (
            SELECT coalesce(mine, source_id) AS source_id,
                list(struct_pack(capture_id := capture_id {fields})) AS {OTHER_READINGS}
            FROM {items_of(reread)} SEMI JOIN adjacent USING (source_id, capture_id)
            LEFT JOIN across_moves USING (source_id, capture_id) GROUP BY 1
        ), first_rows AS (
            SELECT source_id, min(_row) AS _first_row FROM {items_of(draft, numbered=True)}
            GROUP BY source_id
        )
        SELECT draft.* EXCLUDE (_row), {OTHER_READINGS} FROM {numbered_rows_of(draft)} draft
        LEFT JOIN (SELECT _first_row, {OTHER_READINGS} FROM readings JOIN first_rows USING (source_id))
            ON _first_row = draft._row"""
    )
    for rows in joined.to_arrow_reader(50_000):
        yield pa.Table.from_batches([rows])


def uncompared_runs(db: Connection, plan: Plan) -> list[tuple[Choice, Choice]]:
    """The pairs of runs with different versions that saw an item in succession, and have no reading in common."""
    if len({run.batch.version for group in plan.groups for run in group.runs}) < 2:
        return []
    groups = _groups_by_version(plan)
    runs = [choice for group in groups for choice in group]
    numbers = {choice.counted.info.id: number for number, choice in enumerate(runs)}
    db.execute("CREATE OR REPLACE TEMP TABLE ends (source_id VARCHAR, seen STRUCT(moment TIMESTAMPTZ, run INTEGER))")
    for group in groups:
        # Only an item's first and last sighting in a group can have another version's beside it.
        sightings = " UNION ALL ".join(
            f"SELECT source_id, fetched_at, {numbers[choice.counted.info.id]} AS run FROM {items_of(choice.counted)}"
            for choice in group
        )
        db.execute(
            f"""INSERT INTO ends SELECT source_id, unnest([(min(fetched_at), arg_min(run, fetched_at)),
                    (max(fetched_at), arg_max(run, fetched_at))])
                FROM ({sightings}) GROUP BY source_id"""
        )
    steps = db.execute(
        """SELECT DISTINCT * FROM (
               SELECT lag(seen.run) OVER (PARTITION BY source_id ORDER BY seen) AS earlier, seen.run AS later FROM ends)
           WHERE earlier <> later ORDER BY ALL"""
    ).fetchall()
    pairs = [(runs[earlier], runs[later]) for earlier, later in steps]
    return [pair for pair in pairs if not _are_compared(db, *pair)]


def _groups_by_version(plan: Plan) -> list[list[Choice]]:
    """The runs that can be read again, in groups of one version that no other run comes between."""
    groups: list[list[Choice]] = []
    for is_alone, run_groups in groupby(plan.groups, key=lambda group: len(group.runs) == 1):
        choices = [run.choice for group in run_groups for run in group.runs]
        choices = [choice for choice in choices if _can_be_searched(choice.counted)]
        if is_alone:
            groups += [list(group) for _, group in groupby(choices, key=lambda choice: choice.counted.version)]
        else:
            groups += [[choice] for choice in choices]
    return groups


def _can_be_searched(batch: Batch) -> bool:
    """Skip imports and damaged batches. `ingest` and `verify` report damage, which must not hold up today's run."""
    return batch.run.origin != "import" and batch.is_sound()


def _are_compared(db: Connection, one: Choice, other: Choice) -> bool:
    if one.reading_by(other.counted.version) or other.reading_by(one.counted.version) or one.third_version(other):
        return True
    for batch, adjacent in ((one.counted, other.counted), (other.counted, one.counted)):
        if batch.info.has_other_readings:
            shared = f"FROM {other_readings_of(batch)} SEMI JOIN {items_of(adjacent)} USING (source_id, capture_id)"
            if count(db, f"SELECT count(*) FROM ({shared} LIMIT 1)"):
                return True
    return False


def _since_checkpoint(
    db: Connection, workspace: Layout, draft: Batch, plan: Plan, earlier: list[Choice]
) -> list[Choice]:
    """Narrow `earlier` down with a checkpoint, which knows where each item was last seen."""
    settled = sum(group.end[0] < (draft.run.started_at or group.end[0]) for group in plan.groups)
    run_places = (
        place for place, group in enumerate(plan.groups) for run in group.runs if run.batch.run.id == draft.run.id
    )
    checkpoints = Checkpoints(workspace, draft.info.source, draft.info.schema.table, plan)
    checkpoint = checkpoints.newest(min([settled, *run_places]))
    if checkpoint is None:
        return earlier
    done, items = checkpoint
    seen = f"{PRESENT_KEY} IN (SELECT source_id FROM {items_of(draft)})"
    ids = set(column(db, f"SELECT DISTINCT _batch FROM {items} WHERE {seen}"))
    ids |= {run.batch.info.id for group in plan.groups[done:] for run in group.runs}
    return [choice for choice in earlier if choice.counted.info.id in ids]


def _search_moves(db: Connection, draft: Batch, other: Batch, *, is_later: bool) -> None:
    """Add the captures of items that a redirect may have given a new key. The store decides whether it did."""
    before, after = (draft, other) if is_later else (other, draft)
    if not (after.info.counts.moved and other.is_sound()):
        return

    def keys(batch: Batch, absent_from: Batch) -> str:
        return f"""(SELECT source_id AS key, url, requested_url, true AS listed,
            source_id NOT IN (SELECT source_id FROM {items_of(absent_from)}) AS wanted FROM {items_of(batch)})"""

    pairs = redirected_keys(db, after, old=keys(before, after), new=keys(after, before))
    if not pairs:
        return
    sides = ["mine", "source_id"] if is_later else ["source_id", "mine"]
    theirs = f"FROM {items_of(other)} JOIN key_pairs USING (source_id)"
    with registered(db, "key_pairs", pa.table([list(pairs), list(pairs.values())], names=sides)):
        db.execute(
            f"""INSERT INTO adjacent SELECT source_id, {_POINTER} {theirs};
                INSERT INTO across_moves SELECT DISTINCT source_id, capture_id, mine {theirs}"""
        )


def _search(db: Connection, draft: Batch, nearest_first: list[Choice], unread: list[Choice], side: str) -> None:
    """Pair each row with the nearest sighting in an `unread` run, unless another run saw the item in between."""
    unread = [choice for choice in unread if choice.counted.is_sound()]
    if not unread:
        return
    sightings = " UNION ALL ".join(
        f"SELECT source_id, fetched_at, {number} AS run FROM {items_of(choice.counted)}"
        for number, choice in enumerate(unread)
    )
    pairs = count(
        db,
        f"""CREATE OR REPLACE TEMP TABLE pairs AS
            SELECT DISTINCT mine.source_id, mine.fetched_at AS mine, theirs.fetched_at AS theirs, run
            FROM {items_of(draft)} mine ASOF JOIN ({sightings}) theirs
                ON mine.source_id = theirs.source_id AND mine.fetched_at {side}= theirs.fetched_at""",
    )
    unread_ids = {choice.counted.info.id for choice in unread}
    for between in (choice.counted for choice in nearest_first if choice.counted.info.id not in unread_ids):
        if not pairs:
            return
        if not between.is_sound():
            continue
        pairs -= count(
            db,
            f"""DELETE FROM pairs USING {items_of(between)} seen
                WHERE seen.source_id = pairs.source_id AND mine {side} fetched_at AND fetched_at {side} theirs""",
        )
    for number in column(db, "SELECT DISTINCT run FROM pairs"):
        # Any of the item's duplicates in that run may be the one that won.
        db.execute(
            f"""INSERT INTO adjacent
                SELECT source_id, {_POINTER} FROM {items_of(unread[number].counted)} seen
                WHERE EXISTS (FROM pairs WHERE run = {number} AND pairs.source_id = seen.source_id
                              AND abs(epoch(fetched_at - theirs)) <= {HISTORY_GAP.total_seconds()})"""
        )
