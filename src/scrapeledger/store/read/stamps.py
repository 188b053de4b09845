"""Finding the stamps of rows in the feed: the URL, capture and extractor version that each came from.

The store has the stamps of events and of each item's newest row. The rest are looked up in the batches.
"""

from scrapeledger.batch.info import Batch
from scrapeledger.batch.rows import in_turn, items_of
from scrapeledger.sql import Connection, commas, literal, name
from scrapeledger.store.ingested import ingested_batches
from scrapeledger.store.read.selection import StoredTable
from scrapeledger.store.tables import capture_id_of
from scrapeledger.workspace import locks
from scrapeledger.workspace.layout import Layout

CODE_STAMPS = ("parsed_at", "extractor_version", "git_commit", "schema_version")
"""The stamps that all rows of a batch share."""
_SOUGHT = ("outcome", "source_id", "fetched_at", "url", "position", "capture_id")

# If several batches have a row for one capture, the batch that counts is used, or else the one parsed last.
_BATCHES = """
    SELECT id, source, parsed_at, info ->> '$.extractor.version' AS extractor_version, git_commit, schema_version,
        (info ->> '$.run.started_at')::TIMESTAMPTZ AS began, (info ->> '$.run.ended_at')::TIMESTAMPTZ AS ended,
        (info ->> '$.schema.table') AS table_name,
        row_number() OVER (ORDER BY standing <> 'counted', info ->> '$.run.id', parsed_at DESC) AS rank,
        standing = 'counted' AS counts
    FROM _ledger.batches WHERE NOT coalesce((info ->> '$.side_reading')::BOOLEAN, false)"""


def with_stamps(db: Connection, workspace: Layout, table: StoredTable, rows: str, label: str) -> str:
    """SQL for `rows`, each with the stamps of the observation of its `item_id` at its `changed_at`.

    Where that batch is pruned or damaged, a row keeps its `url`, has no `capture_id`, and gets the rest from the run.
    The SQL holds until the next call with the same table and `label`.
    """
    batches = f"(FROM ({_BATCHES}) WHERE table_name = {literal(table.schema.table)})"
    # Step by step, in narrow tables: as one query, a million new items would not fit in memory.
    stamps = name(f"stamps of {label} in {table.schema.table}")
    _list_moments(db, table, rows)
    db.execute(
        f"""CREATE OR REPLACE TEMP TABLE {stamps} AS
                SELECT item_id, changed_at, item._batch AS batch, item.url, {capture_id_of("item")} AS capture_id
                FROM moments JOIN {table.items} item ON item.id = item_id WHERE is_newest;
            CREATE OR REPLACE TEMP TABLE candidates AS
                SELECT item_id, changed_at, batch.id AS batch, key FROM moments JOIN {batches} batch
                ON batch.source = moments.source AND changed_at BETWEEN began AND ended
                WHERE NOT is_newest AND (counts OR is_withdrawn)"""
    )
    wanted = db.execute(
        f"SELECT source, id FROM {batches} WHERE id IN (SELECT batch FROM candidates) ORDER BY rank"
    ).fetchall()
    for source in sorted({source for source, _ in wanted}):
        known = {entry.batch.info.id: entry.batch for entry in ingested_batches(db, workspace, source)}
        ranked = [known[batch_id] for _, batch_id in wanted if batch_id in known]
        with locks.using_rows(workspace):
            for batch in in_turn(db, filter(Batch.is_sound, ranked), only=_SOUGHT):
                _add_from_batch(db, stamps, batch)
    db.execute(
        f"""INSERT INTO {stamps} BY NAME
                SELECT item_id, changed_at, min(batch) AS batch
                FROM candidates ANTI JOIN {stamps} USING (item_id, changed_at) GROUP BY ALL HAVING count(*) = 1;
            DROP TABLE moments; DROP TABLE candidates"""
    )
    return f"""
        SELECT given.* REPLACE (coalesce(stamp.url, given.url) AS url), stamp.capture_id,
            {commas(f"batch.{part}" for part in CODE_STAMPS)}
        FROM ({rows}) given LEFT JOIN {stamps} stamp USING (item_id, changed_at)
        LEFT JOIN {batches} batch ON batch.id = stamp.batch"""


def _list_moments(db: Connection, table: StoredTable, rows: str) -> None:
    """Fill the table `moments` with each item and time in `rows`, and the key that the item had then."""
    db.execute(
        f"""CREATE OR REPLACE TEMP TABLE moments AS
            SELECT item_id, given.changed_at, given.source, item.id IS NULL AS is_withdrawn,
                item.last_seen IS NOT DISTINCT FROM given.changed_at AS is_newest,
                coalesce(list_filter(_keys, lambda past: past.since <= given.changed_at)[-1].key, _keys[1].key,
                    given.source_id) AS key
            FROM (SELECT DISTINCT item_id, changed_at, source, source_id FROM ({rows})) given
            LEFT JOIN {table.items} item ON item.id = item_id"""
    )


def _add_from_batch(db: Connection, stamps: str, batch: Batch) -> None:
    """Among a new item's duplicates, the smallest URL and position won."""
    db.execute(
        f"""INSERT INTO {stamps} BY NAME
            SELECT item_id, changed_at, batch, seen.url, seen.capture_id
            FROM (FROM (FROM candidates WHERE batch = {batch.info.id}) ANTI JOIN {stamps} USING (item_id, changed_at))
            JOIN (SELECT source_id, fetched_at, url, position, capture_id FROM {items_of(batch)}) seen
                ON seen.source_id = key AND seen.fetched_at = changed_at
            QUALIFY row_number() OVER (PARTITION BY item_id, changed_at ORDER BY seen.url, seen.position) = 1"""
    )
