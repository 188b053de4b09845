"""The report's lists: what happened in a period, in each table of the store."""

from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from typing import Any

from scrapeledger.config.schema import CURRENCY, Schema
from scrapeledger.sql import TYPES, Connection, count, literal, name, one_of
from scrapeledger.store.ledger import Timeline
from scrapeledger.store.read.scopes import Scope, prices_to_pay, scopes_of, title_of
from scrapeledger.store.tables import ON_TIMELINE, TIMELINE_ORDER, log_table
from scrapeledger.store.views import LIVE_CHANGE, all_items
from scrapeledger.workspace.layout import Layout

_MOST_LINES = 20
_MOST_MOVERS = 6
_MOST_POINTS = 400

ListLine = dict[str, Any]
"""The columns of an event or an item, with the item's `label` and `link`."""
TimedValue = tuple[datetime, Decimal | int | None]


@dataclass(frozen=True)
class Listing:
    """The head of one list."""

    lines: list[ListLine]
    total: int
    """How many there are; `lines` may hold fewer."""


@dataclass(frozen=True)
class Mover:
    """One of the biggest drops or rises, and the course of that item's headline field."""

    item: ListLine
    points: list[TimedValue]


@dataclass(frozen=True)
class TableListings:
    """All the lists of one table."""

    schema: Schema
    headline: str | None
    """The number that readers came for: the price, or else the first tracked number."""
    listed: int
    drops: Listing
    rises: Listing
    new: Listing
    delisted: Listing
    other_changes: Listing
    corrections: Listing
    movers: list[Mover]


def read_listings(
    db: Connection, workspace: Layout, table: str, first_looks: dict[str, datetime], since: datetime, start: datetime
) -> TableListings:
    """What happened in `table` from `since` on. The movers' courses go back to `start`.

    `first_looks` names the sources, each with the end of its first run: what that found was not new to the site.
    """
    (scope,) = (scope for scope in scopes_of(db, workspace, first_looks) if scope.schema.table == table)
    lister = _Lister(db, scope, since)
    drops = lister.drops()
    rises = lister.rises()
    return TableListings(
        schema=scope.schema,
        headline=lister.headline,
        listed=lister.listed(),
        drops=drops,
        rises=rises,
        new=lister.new(first_looks),
        delisted=lister.delisted(),
        other_changes=lister.other_changes(),
        corrections=lister.corrections(),
        movers=lister.movers([*drops.lines, *rises.lines], start),
    )


class _Lister:
    """The queries. `items`, `events` and `changes` are SQL for what they choose from."""

    def __init__(self, db: Connection, scope: Scope, since: datetime) -> None:
        self.db = db
        self.schema = scope.schema
        self.since = literal(since)
        self.headline = _headline(scope.schema)
        self.items = _named_items(scope.schema, scope.timelines, self.headline)
        old, new = _typed("old", "DOUBLE"), _typed("new", "DOUBLE")
        self.events = f"""(
            SELECT *, CASE WHEN field = {literal(self.headline)} AND old_currency IS NOT DISTINCT FROM new_currency
                           THEN 100 * ({new} - {old}) / nullif(abs({old}), 0) END AS percent
            FROM {log_table(scope.schema.table)}
            WHERE {one_of("source", (timeline.source for timeline in scope.timelines))})"""
        self.changes = f"(FROM {self.events} WHERE {LIVE_CHANGE} AND changed_at >= {self.since})"

    def listed(self) -> int:
        return count(self.db, f"SELECT count(*) FROM {self.items} WHERE delisted_at IS NULL")

    def drops(self) -> Listing:
        return self._events(f"FROM {self.changes} WHERE percent < 0", "percent")

    def rises(self) -> Listing:
        return self._events(f"FROM {self.changes} WHERE percent > 0", "percent DESC")

    def delisted(self) -> Listing:
        """Not those that the user stopped asking for."""
        unasked = f"SELECT (item_id, changed_at) FROM {self.changes} WHERE cause = 'unasked'"
        return self._items(f"delisted_at >= {self.since} AND (id, delisted_at) NOT IN ({unasked})", "delisted_at")

    def new(self, first_looks: dict[str, datetime]) -> Listing:
        after = (f"(source = {literal(source)} AND first_seen > {literal(end)})" for source, end in first_looks.items())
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
        view = name(f"{self.schema.entity}_corrections")
        made = f"SELECT id FROM main.{view} WHERE retracted_at >= {self.since}"
        return self._events(f"FROM {self.events} WHERE id IN ({made})", "changed_at DESC")

    def movers(self, lines: list[ListLine], start: datetime) -> list[Mover]:
        """The first few items of `lines`, each once."""
        by_item: dict[int, ListLine] = {}
        for line in lines:
            by_item.setdefault(line["item_id"], line)
        movers = [Mover(line, self._course(line, start)) for line in list(by_item.values())[:_MOST_MOVERS]]
        return [mover for mover in movers if any(value is not None for _, value in mover.points)]

    def _course(self, line: ListLine, start: datetime) -> list[TimedValue]:
        """The headline value from `start` until last seen. One in another currency than the line's is a gap."""
        old, new = (_typed(side, TYPES[self.schema.fields[line["field"]].type]) for side in ("old", "new"))
        moves = self.db.execute(
            f"""SELECT changed_at, CASE WHEN old_currency IS NOT DISTINCT FROM $currency THEN {old} END,
                    CASE WHEN new_currency IS NOT DISTINCT FROM $currency THEN {new} END
                FROM {log_table(self.schema.table)}
                WHERE item_id = $item AND field = $field AND changed_at >= $start AND {ON_TIMELINE}
                ORDER BY {TIMELINE_ORDER} DESC LIMIT {_MOST_POINTS}""",
            {"item": line["item_id"], "field": self.headline, "start": start, "currency": line["new_currency"]},
        ).fetchall()[::-1]
        points = [(moment, value) for moment, _, value in moves]
        if len(moves) < _MOST_POINTS:
            points.insert(0, (max(start, line["first_seen"]), moves[0][1]))
        return [*points, (line["last_seen"], points[-1][1])]

    def _events(self, select: str, order: str) -> Listing:
        """An item that a repair took away has no name left, and goes by its key."""
        order = f"{order}, source, source_id, id"
        return self._listing(
            f"""SELECT event.*, coalesce(label, source_id) AS label, link, first_seen, last_seen
                FROM (FROM ({select}) ORDER BY {order} LIMIT {_MOST_LINES}) event
                LEFT JOIN (SELECT id AS item_id, label, link, first_seen, last_seen FROM {self.items}) USING (item_id)
                ORDER BY {order}""",
            select,
        )

    def _items(self, condition: str, time: str) -> Listing:
        select = f"SELECT *, {time} AS changed_at FROM {self.items} WHERE {condition}"
        return self._listing(f"{select} ORDER BY {time} DESC, source, source_id LIMIT {_MOST_LINES}", select)

    def _listing(self, lines: str, everything: str) -> Listing:
        result = self.db.execute(lines)
        names = [column[0] for column in result.description]
        found = [dict(zip(names, values, strict=True)) for values in result.fetchall()]
        return Listing(found, count(self.db, f"SELECT count(*) FROM ({everything})"))


def _headline(schema: Schema) -> str | None:
    numbers = [field for field in schema.tracked if schema.fields[field].numeric]
    return next(iter(prices_to_pay(schema) or numbers), None)


def _typed(side: str, sql_type: str) -> str:
    """TRY_CAST, because DuckDB may cast before it has filtered out the text fields."""
    return f"TRY_CAST({side}_value::VARCHAR AS {sql_type})"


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
