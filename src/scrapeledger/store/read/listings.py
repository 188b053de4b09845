"""The report's lists, read from one table of the store."""

from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from typing import Any

from scrapeledger.config.schema import CURRENCY, Schema
from scrapeledger.sql import TYPES, Connection, count, literal, name, one_of
from scrapeledger.store.ledger import Timeline
from scrapeledger.store.read.changes import prices_to_pay, title_of
from scrapeledger.store.tables import ON_TIMELINE, TIMELINE_ORDER, Kind, log_table
from scrapeledger.store.views import LIVE_CHANGE, all_items

MOST_LINES = 20
MOST_POINTS = 400

Line = dict[str, Any]
Reading = tuple[datetime, Decimal | int | None]


def _typed(side: str, sql_type: str) -> str:
    """TRY_CAST, because DuckDB may cast before it has filtered out the text fields."""
    return f"TRY_CAST({side}_value::VARCHAR AS {sql_type})"


_OLD, _NEW = _typed("old", "DOUBLE"), _typed("new", "DOUBLE")
_PERCENT = f"""CASE WHEN old_currency IS NOT DISTINCT FROM new_currency
    THEN 100 * ({_NEW} - {_OLD}) / nullif(abs({_OLD}), 0) END"""


@dataclass(frozen=True)
class Listing:
    lines: list[Line]
    total: int
    """How many there are; `lines` may hold fewer."""


def headline_field(schema: Schema) -> str | None:
    """The number that readers came for: the price, or else the first tracked number."""
    numbers = (field for field in schema.tracked if schema.fields[field].numeric)
    return next(iter([*prices_to_pay(schema), *numbers]), None)


class Listings:
    def __init__(self, db: Connection, schema: Schema, timelines: list[Timeline], since: datetime) -> None:
        self.db, self.schema, self.since = db, schema, literal(since)
        self.headline = headline_field(schema)
        self.items = _named_items(schema, timelines, self.headline)
        self.events = f"""(
            SELECT *, CASE WHEN field = {literal(self.headline)} THEN {_PERCENT} END AS percent
            FROM {log_table(schema.table)} WHERE {one_of("source", (line.source for line in timelines))})"""
        self.changes = f"(FROM {self.events} WHERE {LIVE_CHANGE} AND changed_at >= {self.since})"

    def listed(self) -> int:
        return count(self.db, f"SELECT count(*) FROM {self.items} WHERE delisted_at IS NULL")

    def drops(self) -> Listing:
        return self._events(f"FROM {self.changes} WHERE percent < 0", "percent")

    def rises(self) -> Listing:
        return self._events(f"FROM {self.changes} WHERE percent > 0", "percent DESC")

    def delisted(self) -> Listing:
        return self._items(f"delisted_at >= {self.since}", "delisted_at")

    def new(self, first_runs: dict[str, datetime]) -> Listing:
        """What a source's first run found was not new to the site. `first_runs` says when each ended."""
        after = (f"(source = {literal(source)} AND first_seen > {literal(end)})" for source, end in first_runs.items())
        return self._items(f"first_seen >= {self.since} AND ({' OR '.join(after) or 'false'})", "first_seen")

    def other_changes(self) -> Listing:
        """All that no other list counts. Fields take turns, so that a busy one does not crowd out the rest."""
        others = f"""FROM {self.changes} WHERE coalesce(percent, 0) = 0 AND NOT (field = 'listed'
            AND (item_id, changed_at) IN (SELECT (id, delisted_at) FROM {self.items} WHERE delisted_at IS NOT NULL))"""
        turn = "row_number() OVER (PARTITION BY field ORDER BY changed_at DESC, source, source_id)"
        found = self._events(f"SELECT *, {turn} AS turn FROM ({others})", "turn, field")
        return Listing(sorted(found.lines, key=lambda line: line["changed_at"], reverse=True), found.total)

    def corrections(self) -> Listing:
        """Those made in the period, however old the value that they correct."""
        return self._events(
            f"""FROM {self.events} WHERE coalesce(retracted_at, recorded_at) >= {self.since}
                AND CASE WHEN retracted_at IS NULL THEN kind IN ({Kind.PARSER}, {Kind.REPAIR})
                         ELSE kind = {Kind.CHANGE} END""",
            "changed_at DESC",
        )

    def history(self, line: Line, start: datetime) -> list[Reading]:
        """The headline value from `start` until last seen. One in another currency than the line's is a gap."""
        old, new = (_typed(side, TYPES[self.schema.fields[line["field"]].type]) for side in ("old", "new"))
        moves = self.db.execute(
            f"""SELECT changed_at, CASE WHEN old_currency IS NOT DISTINCT FROM $currency THEN {old} END,
                    CASE WHEN new_currency IS NOT DISTINCT FROM $currency THEN {new} END
                FROM {log_table(self.schema.table)}
                WHERE item_id = $item AND field = $field AND changed_at >= $start AND {ON_TIMELINE}
                ORDER BY {TIMELINE_ORDER} DESC LIMIT {MOST_POINTS}""",
            {"item": line["item_id"], "field": self.headline, "start": start, "currency": line["new_currency"]},
        ).fetchall()[::-1]
        opening = [(max(start, line["first_seen"]), moves[0][1])] if len(moves) < MOST_POINTS else []
        return [*opening, *((at, value) for at, _, value in moves), (line["last_seen"], moves[-1][2])]

    def _events(self, select: str, order: str) -> Listing:
        """An item that a repair took away has no name left, and goes by its key."""
        order = f"{order}, source, source_id, id"
        return self._listing(
            f"""SELECT event.*, coalesce(label, source_id) AS label, link, first_seen, last_seen
                FROM (FROM ({select}) ORDER BY {order} LIMIT {MOST_LINES}) event
                LEFT JOIN (SELECT id AS item_id, label, link, first_seen, last_seen FROM {self.items}) USING (item_id)
                ORDER BY {order}""",
            select,
        )

    def _items(self, condition: str, time: str) -> Listing:
        select = f"SELECT *, {time} AS changed_at FROM {self.items} WHERE {condition}"
        return self._listing(f"{select} ORDER BY {time} DESC, source, source_id LIMIT {MOST_LINES}", select)

    def _listing(self, lines: str, everything: str) -> Listing:
        result = self.db.execute(lines)
        names = [column[0] for column in result.description]
        found = [dict(zip(names, values, strict=True)) for values in result.fetchall()]
        return Listing(found, count(self.db, f"SELECT count(*) FROM ({everything})"))


def _named_items(schema: Schema, timelines: list[Timeline], headline: str | None) -> str:
    """Items with a label, a link and their headline value, whatever the schema calls those."""
    own_page = f"{schema.entity}_url"
    has_own_page = own_page in schema.fields and schema.fields[own_page].type == "text"
    return f"""(
        SELECT id, source, source_id, first_seen, last_seen, delisted_at,
            coalesce({title_of(schema)}, source_id) AS label,
            coalesce({name(own_page) if has_own_page else "NULL"}, url) AS link,
            {name(headline) if headline else "NULL"} AS value,
            {CURRENCY if CURRENCY in schema.fields else "NULL"} AS currency
        FROM {all_items(timelines)} item)"""
