"""Writing events into the change log. After a replay only the difference is written, and what was withdrawn is kept."""

from scrapeledger.store.ledger import Commit, Timeline
from scrapeledger.store.plan import Moment
from scrapeledger.store.sql import Connection, commas, count, literal
from scrapeledger.store.tables import ON_TIMELINE, Kind, Work, log_table

_PLACE = ("source_id", "field", "changed_at", "step")
_CONTENT = ("kind", "old_value", "new_value", "old_currency", "new_currency")
_SAME_EVENT = " AND ".join(f"said.{part} IS NOT DISTINCT FROM fresh.{part}" for part in (*_PLACE, *_CONTENT, "nth"))
_CODE = ("parsed_at", "extractor_version", "git_commit", "schema_version")
_RESTAMPED = ("run_id", "cause", "previous_seen_at", "url", "capture_id", *_CODE)


def append(db: Connection, timeline: Timeline, commit: Commit, events: str) -> int:
    """In time order, so that a query for last week skips the rest of the table."""
    added = count(
        db,
        f"""INSERT INTO {log_table(timeline.table)} BY NAME
            SELECT *, {commit.last_event_id} + row_number() OVER () AS id, $source AS source,
                $at AS recorded_at, $commit AS learned
            FROM (FROM {events} ORDER BY changed_at, run_id, source_id, step, field)""",
        {"source": timeline.source, "at": commit.at, "commit": commit.number},
    )
    commit.last_event_id += added
    return added


def find_difference(work: Work, timeline: Timeline, kept_until: Moment | None) -> None:
    """Fill the tables `said` (the log after `kept_until`), `withdrawn` and `added`."""
    later = "true"
    if kept_until:
        moment, run_id = literal(kept_until[0]), literal(kept_until[1])
        later = f"changed_at >= {moment} AND (changed_at, run_id) > ({moment}, {run_id})"
    said, fresh = _numbered("said"), _numbered(work.events)
    work.db.execute(
        f"""CREATE OR REPLACE TEMP TABLE said AS FROM {log_table(timeline.table)}
                WHERE source = {literal(timeline.source)} AND {ON_TIMELINE} AND {later};
            CREATE OR REPLACE TEMP TABLE withdrawn AS
                SELECT * EXCLUDE (nth) FROM {said} said ANTI JOIN {fresh} fresh ON {_SAME_EVENT};
            CREATE OR REPLACE TEMP TABLE added AS
                SELECT * EXCLUDE (nth) FROM {fresh} fresh ANTI JOIN {said} said ON {_SAME_EVENT}"""
    )


def _numbered(events: str) -> str:
    """An event stays the same when another run vouches for it, as a longer file does. `nth` tells twins apart."""
    twins = commas((*_PLACE, *_CONTENT))
    return f"(SELECT *, row_number() OVER (PARTITION BY {twins} ORDER BY run_id) AS nth FROM {events})"


def write_difference(work: Work, timeline: Timeline, commit: Commit) -> None:
    """A change that still stands keeps its id, so that nobody is told of it twice. `ids` maps source_id to id."""
    db, log = work.db, log_table(timeline.table)
    db.execute(
        f"UPDATE {log} SET retracted_at = ?, unlearned = ? WHERE id IN (SELECT id FROM withdrawn)",
        [commit.at, commit.number],
    )
    db.execute(
        f"""UPDATE {log} event SET {commas(f"{part} = fresh.{part}" for part in _RESTAMPED)}
            FROM {_numbered("said")} said JOIN {_numbered(work.events)} fresh ON {_SAME_EVENT}
            WHERE event.id = said.id
                AND ({" OR ".join(f"said.{part} IS DISTINCT FROM fresh.{part}" for part in _RESTAMPED)})"""
    )
    append(db, timeline, commit, "(SELECT added.* REPLACE (ids.id AS item_id) FROM added JOIN ids USING (source_id))")


def retract_items(db: Connection, timeline: Timeline, commit: Commit, items: str) -> None:
    """Items that were never really there. Each gets a retracted listing, so that a client can drop it too."""
    commit.last_event_id += count(
        db,
        f"""INSERT INTO {log_table(timeline.table)} BY NAME
            SELECT {commit.last_event_id} + row_number() OVER () AS id, id AS item_id, $source AS source, source_id,
                'listed' AS field, 'true' AS new_value, {Kind.CHANGE} AS kind, 'unknown' AS cause,
                first_seen AS changed_at, url, _version AS extractor_version,
                $at AS recorded_at, _learned AS learned, $at AS retracted_at, $commit AS unlearned
            FROM {items}""",
        {"source": timeline.source, "at": commit.at, "commit": commit.number},
    )
