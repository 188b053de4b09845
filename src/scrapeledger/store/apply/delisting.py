"""Misses, and the delisting that they lead to.

A run misses an item if the item's page is gone, or if the run is complete and lacks the item with no failure to
explain that. The first miss starts the grace. A miss after the grace delists the item; any observation ends both.
"""

from datetime import timedelta

from scrapeledger.batch.columns import FAILED, GONE
from scrapeledger.batch.rows import items_of, rows_of
from scrapeledger.sql import count, literal
from scrapeledger.store.apply.guards import EXTRA_GRACE, doubts_misses
from scrapeledger.store.apply.open_run import OpenRun, event_stamps
from scrapeledger.store.tables import Kind, WorkTables


def count_present(work: WorkTables) -> int:
    """The items that are listed, and that no run has missed since they were seen."""
    return count(work.db, f"SELECT count(*) FROM {work.items} WHERE delisted_at IS NULL AND _missing_since IS NULL")


def apply_misses(work: WorkTables, run: OpenRun) -> None:
    """Record the run's misses, and delist what is overdue. All of its observations must be in."""
    batch = run.batch
    has_evidence = batch.run.complete or batch.info.counts.gone
    if not has_evidence or not _find_missed(work, run):
        return
    newly_missed = count(work.db, "SELECT count(*) FROM missed WHERE _missing_since IS NULL")
    held = doubts_misses(batch, newly_missed, run.present_before)
    if held:
        run.outcome.held_misses = newly_missed
    _start_grace(work, run, held=held)
    run.outcome.delisted = _find_overdue(work, run, held=held)
    if run.outcome.delisted:
        run.outcome.changes += run.outcome.delisted
        _delist(work, run)


def _find_missed(work: WorkTables, run: OpenRun) -> int:
    """Fill the table `missed`. Any item that the run gave has been seen since it began."""
    batch = run.batch
    unseen = f"FROM {work.items} WHERE delisted_at IS NULL AND last_seen < {literal(batch.run.started_at)}"
    if not count(work.db, f"SELECT count(*) {unseen}"):
        return 0
    rows = rows_of(batch)
    return count(
        work.db,
        f"""
        CREATE OR REPLACE TEMP TABLE missed AS
        WITH gone AS (
            SELECT page, max(capture_id) AS capture_id
            FROM (SELECT unnest([url, requested_url]) AS page, capture_id FROM {rows} WHERE outcome = {literal(GONE)})
            GROUP BY page
        ), failed AS MATERIALIZED (
            SELECT source_id, url, requested_url, capture_id FROM {rows} WHERE outcome = {literal(FAILED)}
        ), failed_pages AS (
            -- A page that gave items did not fail, although one of its rows may have.
            SELECT unnest([url, requested_url]) AS page FROM failed
            ANTI JOIN (SELECT capture_id FROM {items_of(batch)}) USING (capture_id)
        )
        SELECT item.id, item.source_id, item.url, item.last_seen, _version, _missing_since, _miss_held,
            coalesce(by_url.capture_id, by_request.capture_id) AS gone_in
        FROM ({unseen}) item
        LEFT JOIN gone by_url ON by_url.page = item.url
        LEFT JOIN gone by_request ON by_request.page = item.requested_url
        WHERE by_url.page IS NOT NULL OR by_request.page IS NOT NULL OR ({batch.run.complete}
            AND NOT EXISTS (FROM failed WHERE failed.source_id = item.source_id)
            AND NOT EXISTS (FROM failed_pages WHERE page = item.url)
            AND NOT EXISTS (FROM failed_pages WHERE page = item.requested_url))""",
    )


def _start_grace(work: WorkTables, run: OpenRun, *, held: bool) -> None:
    """Without its digest, the item's next observation goes through the field rules, which end the grace."""
    work.db.execute(
        f"""UPDATE {work.items}
            SET _missing_since = {literal(run.batch.run.ended_at)}, _miss_held = {held}, _digest = NULL
            WHERE id IN (SELECT id FROM missed WHERE _missing_since IS NULL)"""
    )


def _find_overdue(work: WorkTables, run: OpenRun, *, held: bool) -> int:
    """Fill the table `overdue` with the missed items whose grace is over."""
    grace = timedelta(days=run.batch.info.delist_after_days)
    return count(
        work.db,
        f"""CREATE OR REPLACE TEMP TABLE overdue AS FROM missed
            WHERE coalesce(_missing_since, {literal(run.batch.run.ended_at)})
                <= CASE WHEN coalesce(_miss_held, {held}) THEN $held_before ELSE $before END""",
        {"before": run.planned.end[0] - grace, "held_before": run.planned.end[0] - grace - EXTRA_GRACE},
    )


def _delist(work: WorkTables, run: OpenRun) -> None:
    ended_at = literal(run.batch.run.ended_at)
    work.db.execute(f"UPDATE {work.items} SET delisted_at = {ended_at} WHERE id IN (SELECT id FROM overdue)")
    # A new version that no longer finds an item may be at fault itself, unless the page says that it is gone.
    work.db.execute(
        f"""INSERT INTO {work.events} BY NAME
            SELECT id AS item_id, source_id, 'listed' AS field, 'true' AS old_value, 'false' AS new_value,
                {Kind.CHANGE} AS kind, 0 AS step,
                CASE WHEN gone_in IS NOT NULL OR _version = {literal(run.batch.version)} THEN 'site' ELSE 'unknown' END
                    AS cause,
                {ended_at} AS changed_at, last_seen AS previous_seen_at, url, gone_in AS capture_id,
                {event_stamps(run.batch)}
            FROM overdue"""
    )
