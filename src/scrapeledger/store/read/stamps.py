"""The stamps of past observations. The store has those of events and of each item's newest, and batches the rest."""

from scrapeledger.batch.files import check_intact
from scrapeledger.batch.info import Batch
from scrapeledger.batch.rows import items_of
from scrapeledger.errors import Error
from scrapeledger.sql import Connection, column, commas, literal
from scrapeledger.store.ingested import ingested_batches
from scrapeledger.store.read.scopes import Scope
from scrapeledger.store.tables import KEYS_TYPE, capture_id_of
from scrapeledger.store.views import all_items
from scrapeledger.workspace.layout import Layout

_CODE = ("parsed_at", "extractor_version", "git_commit", "schema_version")

# Of batches with the same observation, the one that counts speaks for it, and else the one that was read last.
_BATCHES = """
    SELECT id, source, parsed_at, info ->> '$.extractor.version' AS extractor_version, git_commit, schema_version,
        (info ->> '$.run.started_at')::TIMESTAMPTZ AS began, (info ->> '$.run.ended_at')::TIMESTAMPTZ AS ended,
        (info ->> '$.schema.table') AS table_name,
        row_number() OVER (ORDER BY standing <> 'counted', info ->> '$.run.id', parsed_at DESC) AS rank,
        standing = 'counted' AS counts
    FROM _ledger.batches WHERE NOT coalesce((info ->> '$.side_reading')::BOOLEAN, false)"""
_NO_OBSERVATIONS = """
    SELECT 0::BIGINT AS batch, '' AS source, '' AS _key, now() AS changed_at, '' AS url, 0 AS position, '' AS capture_id
    WHERE false"""


def with_stamps(db: Connection, workspace: Layout, scope: Scope, rows: str) -> str:
    """SQL for `rows`, each with the stamps of the observation of its `item_id` at its `changed_at`.

    Where that batch is pruned or damaged, a row keeps its `url`, has no `capture_id`, and gets the rest from the run.
    """
    # A store of format 1 has no `_keys`.
    items = f"(FROM {all_items(scope.timelines)} UNION ALL BY NAME SELECT NULL::{KEYS_TYPE} AS _keys)"
    batches = f"(FROM ({_BATCHES}) WHERE table_name = {literal(scope.schema.table)})"
    placed = f"""(
        SELECT given.*, item.id IS NULL AS _withdrawn,
            coalesce(list_filter(_keys, lambda past: past.since <= given.changed_at)[-1].key, _keys[1].key,
                given.source_id) AS _key,
            CASE WHEN item.last_seen = given.changed_at
                THEN {{'batch': item._batch, 'url': item.url, 'capture_id': {capture_id_of("item")}}}
            END AS _newest
        FROM ({rows}) given LEFT JOIN {items} item ON item.id = given.item_id)"""
    earlier = f"(SELECT source, _key, changed_at, _withdrawn FROM {placed} WHERE _newest IS NULL)"
    runs = f"""(
        SELECT moment.*, batch.id
        FROM (SELECT DISTINCT source, changed_at, _withdrawn FROM {earlier}) moment
        JOIN {batches} batch
            ON batch.source = moment.source AND changed_at BETWEEN began AND ended AND (counts OR _withdrawn))"""
    wanted = set(column(db, f"SELECT DISTINCT id FROM {runs}"))
    observations = [_NO_OBSERVATIONS]
    for timeline in scope.timelines:
        for entry in ingested_batches(db, workspace, timeline.source):
            if entry.batch.info.id in wanted and _is_readable(entry.batch):
                observations.append(
                    f"""SELECT {entry.batch.info.id}, {literal(timeline.source)}, source_id, fetched_at, url, position,
                        capture_id FROM {items_of(entry.batch)}"""
                )
    # Among a new item's duplicates, the smallest URL and position won.
    found = f"""(
        SELECT seen.source, _key, changed_at, batch, url, capture_id
        FROM ({" UNION ALL ".join(observations)}) seen SEMI JOIN {earlier} USING (source, _key, changed_at)
        JOIN {batches} ranked ON ranked.id = seen.batch
        QUALIFY row_number() OVER (PARTITION BY seen.source, _key, changed_at ORDER BY rank, url, position) = 1)"""
    only_run = f"(SELECT source, changed_at, _withdrawn, min(id) AS batch FROM {runs} GROUP BY ALL HAVING count(*) = 1)"
    return f"""
        SELECT placed.* EXCLUDE (_withdrawn, _key, _newest, url), coalesce(_newest.url, found.url, placed.url) AS url,
            coalesce(_newest.capture_id, found.capture_id) AS capture_id, {commas(f"batch.{part}" for part in _CODE)}
        FROM {placed} placed
        LEFT JOIN {found} found USING (source, _key, changed_at)
        LEFT JOIN {only_run} only_run USING (source, changed_at, _withdrawn)
        LEFT JOIN {batches} batch ON batch.id = coalesce(_newest.batch, found.batch, only_run.batch)"""


def _is_readable(batch: Batch) -> bool:
    """`verify` reports a lost batch. It must not hold up the news."""
    try:
        check_intact(batch)
    except (Error, OSError):
        return False
    return True
