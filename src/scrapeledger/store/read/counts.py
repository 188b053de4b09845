"""Counts over one source's items and changes, for `status` and `report`."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from datetime import datetime

from scrapeledger.sql import Connection, count, name, one_of, row
from scrapeledger.store import ledger
from scrapeledger.store.tables import Kind, log_table, stale
from scrapeledger.store.views import LIVE_CHANGE

_NOT_MISSING = "delisted_at IS NULL AND _missing_since IS NULL"


@dataclass(frozen=True)
class CommonFactor:
    """The median factor by which a field's values moved in one run."""

    run_id: str
    field: str
    factor: float
    items: int
    """How many moved by about that factor."""
    new_currency: str | None
    """The currency that most of them turned to, if any did."""


class SourceCounts:
    """Counts the items and changes of one source in one table. It works while the store is open."""

    def __init__(self, db: Connection, timeline: ledger.Timeline) -> None:
        self.source = timeline.source
        self.table = timeline.table
        self._db = db
        self._items = timeline.items

    def count_items(self) -> int:
        """All items, including the delisted ones."""
        return count(self._db, f"SELECT count(*) FROM {self._items}")

    def count_listed(self) -> int:
        return count(self._db, f"SELECT count(*) FROM {self._items} WHERE delisted_at IS NULL")

    def count_stale(self, field: str, suspect: str, batch_ids: Iterable[int]) -> tuple[int, int]:
        """How many items kept an old value of `field` when these batches last saw them, and the newest such batch.

        Items whose kept value equals the SQL value `suspect` are not counted, since nothing is kept from them.
        """
        items, batch_id = row(
            self._db,
            f"""SELECT count(*), arg_max(_batch, last_seen) FROM {self._items}
                WHERE {_NOT_MISSING} AND {stale(field)} IS NOT NULL AND {one_of("_batch", batch_ids)}
                    AND {name(field)} IS DISTINCT FROM {suspect}""",
        )
        return items, batch_id

    def count_unseen(self, since: datetime) -> tuple[int, str | None]:
        """How many items have been neither seen nor missed since then, and the key of one."""
        unseen = f"SELECT count(*), min(source_id) FROM {self._items} WHERE {_NOT_MISSING} AND last_seen < ?"
        items, example = row(self._db, unseen, [since])
        return items, example

    def count_waiting(self) -> dict[datetime, int]:
        """How many items wait to be delisted because many vanished at once, by the time that they vanished."""
        held = f"""SELECT _missing_since, count(*) FROM {self._items}
                   WHERE delisted_at IS NULL AND _miss_held AND _missing_since IS NOT NULL GROUP BY 1"""
        return dict(self._db.execute(held).fetchall())

    def changed_by_new_version(self, run_ids: Iterable[str], since: datetime) -> tuple[dict[str, int], set[str]]:
        """For each field, how many items had a value that a new version changed or emptied in these runs.

        Also the runs in which any did. Only values that were read from `since` on are counted.
        """
        found = self._db.execute(
            f"""SELECT field, count(DISTINCT item_id) AS items, list(DISTINCT run_id) FROM {log_table(self.table)}
                WHERE source = ? AND previous_seen_at >= ? AND {one_of("run_id", run_ids)}
                    AND retracted_at IS NULL AND old_value IS NOT NULL
                    AND (kind = {Kind.PARSER} OR (kind = {Kind.CHANGE} AND cause = 'unknown' AND new_value IS NULL))
                GROUP BY field ORDER BY items DESC, field""",
            [self.source, since],
        ).fetchall()
        return {field: items for field, items, _ in found}, {run_id for *_, runs in found for run_id in runs}

    def count_changes(self, fields: Iterable[str], since: datetime) -> dict[tuple[str, str], int]:
        """How many items had one value changed to another, by field and run."""
        found = self._db.execute(
            f"""SELECT field, run_id, count(DISTINCT item_id) FROM {log_table(self.table)}
                WHERE source = ? AND changed_at >= ? AND {one_of("field", fields)} AND {LIVE_CHANGE}
                    AND old_value IS NOT NULL AND new_value IS NOT NULL GROUP BY ALL""",
            [self.source, since],
        )
        return {(field, run_id): items for field, run_id, items in found.fetchall()}

    def common_factors(self, fields: Iterable[str], since: datetime, tolerance: float) -> list[CommonFactor]:
        """One for each run and field, newest first. An item shares a factor if its own is within `tolerance` of it."""
        found = self._db.execute(
            f"""WITH moves AS (
                    SELECT run_id, field, item_id, changed_at,
                        CASE WHEN old_currency <> new_currency THEN new_currency END AS other_currency,
                        TRY_CAST(new_value::VARCHAR AS DOUBLE) / nullif(TRY_CAST(old_value::VARCHAR AS DOUBLE), 0)
                            AS factor
                    FROM {log_table(self.table)}
                    WHERE source = $source AND changed_at >= $since AND {one_of("field", fields)}
                        AND kind IN ({Kind.CHANGE}, {Kind.PARSER}) AND retracted_at IS NULL
                ), common AS (SELECT run_id, field, median(factor) AS common FROM moves GROUP BY run_id, field)
                SELECT run_id, field, common, count(DISTINCT item_id) AS moved, mode(other_currency)
                FROM moves JOIN common USING (run_id, field)
                WHERE abs(factor - common) <= $tolerance * abs(common)
                GROUP BY run_id, field, common ORDER BY max(changed_at)::DATE DESC, moved DESC, field DESC""",
            {"source": self.source, "since": since, "tolerance": tolerance},
        ).fetchall()
        return [CommonFactor(*values) for values in found]


def source_counts(db: Connection, sources: Collection[str] = ()) -> list[SourceCounts]:
    """The counts for each table of these sources, or else of all, in the order of their sources."""
    return [SourceCounts(db, timeline) for timeline in ledger.timelines(db, sources)]
