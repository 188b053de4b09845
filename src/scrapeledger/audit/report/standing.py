"""Where our prices stand beside the rivals', for the report."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from scrapeledger.sql import Connection
from scrapeledger.store.read.listings import TimedValue
from scrapeledger.store.rivals import price_course, rivals_query, schema_of, stored_pairs
from scrapeledger.workspace.layout import Layout

_MOST_LINES, _MOST_CHARTS, _MOST_RIVALS_DRAWN = 20, 6, 3


@dataclass(frozen=True)
class Gap:
    """One of our items, with its cheapest rival's row of `rivals`, and the course of each price, ours first."""

    line: dict[str, Any]
    courses: dict[str, list[TimedValue]]


@dataclass(frozen=True)
class OurStanding:
    """One source of ours. `matched`, `undercut` and `cheapest` count its items, and `undercuts` the pairs."""

    source: str
    matched: int
    undercut: int
    cheapest: int
    undercuts: int
    lines: list[dict[str, Any]]
    widest: list[Gap]


def find_standings(db: Connection, workspace: Layout, names: Collection[str], start: datetime) -> Iterator[OurStanding]:
    """One for each source that has matches, among `names` if there are any. The courses go back to `start`."""
    for source in sorted({pair.source for pair in stored_pairs(db) or () if not names or pair.source in names}):
        schema = schema_of(db, workspace, source)
        rows = db.sql(rivals_query(db, schema, [source])).to_arrow_table().to_pylist()
        compared = [row for row in rows if not row["left_out"] and row["gap_percent"] is not None]
        undercuts = [row for row in compared if row["cheaper_since"]]
        undercut = {row["source_id"] for row in undercuts}
        widest = []
        for key in list(dict.fromkeys(row["source_id"] for row in undercuts or compared[::-1]))[:_MOST_CHARTS]:
            own = [row for row in compared if row["source_id"] == key][:_MOST_RIVALS_DRAWN]
            courses = {source: price_course(db, schema, own[0], "", start)}
            for row in own:
                courses.setdefault(row["other_source"], price_course(db, schema, row, "other_", start))
            # Our list may be imported rarely, and its price holds until the next.
            end = max(course[-1][0] for course in courses.values())
            courses[source].append((end, courses[source][-1][1]))
            widest.append(Gap(own[0], courses))
        matched, cheapest = {row["source_id"] for row in rows}, {row["source_id"] for row in compared} - undercut
        yield OurStanding(
            source, len(matched), len(undercut), len(cheapest), len(undercuts), undercuts[:_MOST_LINES], widest
        )
