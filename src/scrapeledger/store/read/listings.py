"""The lists in the report: what happened in one table during a period."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from scrapeledger.config.schema import CURRENCY, Schema
from scrapeledger.sql import TYPES, Connection, literal, name, one_of
from scrapeledger.store.judging import STOCK, has_stock, judged, prices_to_pay, site_moves
from scrapeledger.store.read.changes import dicts
from scrapeledger.store.read.item import TimedValue, read_item
from scrapeledger.store.read.selection import StoredTable, stated_page_of, stored_tables, text_of, title_of
from scrapeledger.store.tables import TIMELINE_ORDER, stale
from scrapeledger.store.views import LIVE_CHANGE, current_value
from scrapeledger.workspace.layout import Layout
from scrapeledger.workspace.times import Window

_END = "'infinity'::TIMESTAMPTZ"
_MOST_LINES = 20
_MOST_MOVERS = 6
_MOST_POINTS = 400
_IS_FLIP = "what IN ('sold out', 'back in stock')"
_NAMING = "title, sku, stated_page, url, batch_id"

ListLine = dict[str, Any]
"""The columns of an event or an item, with what can name the item and lead to its page.

Those are `title`, `sku`, `stated_page`, and the `url` and `batch_id` of its newest row. `has_page_to_itself` says that
no other item was read from that URL, in a source where most items have a page each.
"""


@dataclass(frozen=True)
class Listing:
    """The first lines of one list, and how long the whole list is."""

    lines: list[ListLine]
    by_source: dict[str, int]
    """How many each source has; `lines` may hold fewer."""

    @property
    def total(self) -> int:
        return sum(self.by_source.values())


@dataclass(frozen=True)
class Mover:
    """One of the biggest drops or rises, with the points of that item's chart."""

    item: ListLine
    points: list[TimedValue]


@dataclass(frozen=True)
class TableListings:
    """All the lists of one table."""

    schema: Schema
    headline: str | None
    """The number that readers came for: the price, or else the first tracked number."""
    has_stock: bool
    listed: dict[str, int]
    """How many items each source lists now."""
    site_moves: list[ListLine]
    """Each run in which most of a source's prices moved by one factor. No other list has those changes."""
    drops: Listing
    rises: Listing
    sold_out: Listing
    back_in_stock: Listing
    new: Listing
    delisted: Listing
    other_changes: Listing
    corrections: Listing
    """One example for each source, field and kind, with that group's `number`, `items`, `earliest` and `latest`."""
    movers: list[Mover]


def read_listings(
    db: Connection, workspace: Layout, table_name: str, first_runs: dict[str, datetime], period: Window, start: datetime
) -> TableListings:
    """What happened in one table in the period. The charts go back to `start`.

    `first_runs` names the sources, each with the end of its first run. The items of that run do not count as new.
    """
    (table,) = (table for table in stored_tables(db, workspace, first_runs) if table.schema.table == table_name)
    lister = _Lister(db, table, period)
    drops = lister.moves("true_percent < 0", "percent")
    rises = lister.moves("true_percent > 0", "percent DESC")
    listings = TableListings(
        schema=table.schema,
        headline=lister.headline,
        has_stock=has_stock(table.schema),
        listed=dict.fromkeys(first_runs, 0) | lister.count(f"FROM {lister.items} WHERE delisted_at IS NULL"),
        site_moves=dicts(db, "SELECT DISTINCT * EXCLUDE (id) FROM site_moves ORDER BY site_moved_at, source"),
        drops=drops,
        rises=rises,
        sold_out=lister.stock("sold out"),
        back_in_stock=lister.stock("back in stock"),
        new=lister.new(first_runs),
        delisted=lister.delisted(),
        other_changes=lister.other_changes(),
        corrections=lister.corrections(),
        movers=lister.movers([*drops.lines, *rises.lines], Window(start, period.until)),
    )
    lister.mark_own_pages()
    return listings


class _Lister:
    """Makes the lists. `items`, `events` and `flips` are SQL relations, and `temp.changes` has the period's changes."""

    def __init__(self, db: Connection, table: StoredTable, period: Window) -> None:
        schema = self.schema = table.schema
        self.db = db
        self.since, self.until = literal(period.since), literal(period.until) if period.until else _END
        numbers = [field for field in schema.tracked if schema.fields[field].numeric]
        self.headline = next(iter(prices_to_pay(schema) or numbers), None)
        self.items = _named_items(table, self.headline, period.until)
        sources = one_of("source", table.sources)
        self.events = f"(FROM {table.log} WHERE {sources} AND changed_at <= {self.until})"
        live = f"FROM {self.events} WHERE {LIVE_CHANGE}"
        in_period = f"({live} AND changed_at >= {self.since})"
        moved_alike = site_moves(schema, in_period, table.items)
        db.execute(
            f"""CREATE OR REPLACE TEMP TABLE site_moves AS FROM {moved_alike};
                CREATE OR REPLACE TEMP TABLE changes AS
                SELECT *, field = {literal(self.headline)} AND true_percent <> 0 AND NOT is_absurd AS is_move
                FROM {judged(schema, f"({live} AND (item_id, field) IN (SELECT (item_id, field) FROM {in_period}))")}
                ANTI JOIN site_moves USING (id) WHERE changed_at >= {self.since}"""
        )
        # An item counts by its last change of stock, so one that came back is not said to be sold out.
        self.flips = f"""(
            FROM (SELECT *, count(*) OVER (PARTITION BY item_id) AS times FROM temp.changes
                  WHERE field = {literal(STOCK)}
                  QUALIFY row_number() OVER (PARTITION BY item_id ORDER BY {TIMELINE_ORDER} DESC) = 1)
            WHERE {_IS_FLIP})"""
        self._lines: list[ListLine] = []

    def moves(self, direction: str, order: str) -> Listing:
        """A move back from an absurd price is given from the price before that."""
        kind = TYPES[self.schema.fields[self.headline].type] if self.headline else "BIGINT"
        columns = f"true_percent AS percent, was::{kind}::VARCHAR AS old_value, low_30d::{kind} AS low_30d"
        is_no_low = "_new >= low_30d AND true_percent < 0 AS is_no_low"
        return self._events(
            f"SELECT * REPLACE ({columns}), {is_no_low} FROM temp.changes WHERE is_move AND {direction}", order
        )

    def stock(self, what: str) -> Listing:
        return self._events(f"FROM {self.flips} WHERE what = {literal(what)}", "changed_at DESC")

    def delisted(self) -> Listing:
        """The items that the site removed. Those that the user stopped fetching are left out."""
        unasked = "SELECT (item_id, changed_at) FROM temp.changes WHERE cause = 'unasked'"
        return self._items(f"delisted_at >= {self.since} AND (id, delisted_at) NOT IN ({unasked})", "delisted_at")

    def new(self, first_runs: dict[str, datetime]) -> Listing:
        after = (f"(source = {literal(source)} AND first_seen > {literal(end)})" for source, end in first_runs.items())
        return self._items(f"first_seen >= {self.since} AND ({' OR '.join(after) or 'false'})", "first_seen")

    def other_changes(self) -> Listing:
        """All that no other list counts. Fields take turns, so that a busy one does not crowd out the rest."""
        delistings = f"SELECT (id, delisted_at) FROM {self.items} WHERE delisted_at IS NOT NULL"
        flips = f"""SELECT (item_id, changed_at) FROM temp.changes
            WHERE field = {literal(STOCK)} AND {_IS_FLIP} AND item_id IN (SELECT item_id FROM {self.flips})"""
        others = f"""FROM temp.changes WHERE is_move IS NOT TRUE
            AND NOT (field = 'listed' AND (item_id, changed_at) IN ({delistings}))
            AND NOT (field IN ({literal(STOCK)}, 'availability') AND (item_id, changed_at) IN ({flips}))"""
        turn = "row_number() OVER (PARTITION BY field ORDER BY changed_at DESC, source, source_id)"
        found = self._events(f"SELECT *, {turn} AS turn FROM ({others})", "turn, field")
        return Listing(sorted(found.lines, key=lambda line: line["changed_at"], reverse=True), found.by_source)

    def corrections(self) -> Listing:
        """The corrections that were made in the period, however old the values are that they correct."""
        view = name(f"{self.schema.entity}_corrections")
        made = f"SELECT id FROM main.{view} WHERE retracted_at BETWEEN {self.since} AND {self.until}"
        corrections = f"""SELECT *, CASE WHEN retracted_at IS NULL THEN 'reread'
                WHEN field = 'listed' AND old_value IS NULL THEN 'unlisted' ELSE 'withdrawn' END AS correction
            FROM {self.events} WHERE id IN ({made})"""
        groups = f"""SELECT arg_max(id, (changed_at, -id)) AS id, count(*) AS number, count(DISTINCT item_id) AS items,
                min(changed_at) AS earliest, max(changed_at) AS latest
            FROM ({corrections}) GROUP BY source, field, correction"""
        examples = self._events(f"FROM ({corrections}) JOIN ({groups}) USING (id)", "number DESC, field")
        return Listing(examples.lines, self.count(corrections))

    def movers(self, lines: list[ListLine], charted: Window) -> list[Mover]:
        """The first few items of `lines`, each once."""
        by_item: dict[int, ListLine] = {}
        for line in lines:
            by_item.setdefault(line["item_id"], line)
        movers = []
        for line in list(by_item.values())[:_MOST_MOVERS]:
            item = read_item(self.db, self.schema, line["source"], line["source_id"])
            points = item.values_over_time(line["field"], line["new_currency"], charted)[-_MOST_POINTS:]
            if any(value is not None for _, value in points):
                movers.append(Mover(line, points))
        return movers

    def mark_own_pages(self) -> None:
        """Set `has_page_to_itself` in all the lines so far, in one pass over the items."""
        urls = {line["url"] for line in self._lines if line["url"]}
        alone = self.db.execute(
            f"""SELECT source, url FROM {self.items} WHERE {one_of("url", urls)} AND source IN (
                    SELECT source FROM {self.items} GROUP BY source HAVING 2 * count(DISTINCT hash(url)) > count(*))
                GROUP BY source, url HAVING count(*) = 1"""
        ).fetchall()
        for line in self._lines:
            line["has_page_to_itself"] = (line["source"], line["url"]) in alone

    def _events(self, select: str, order: str) -> Listing:
        """An item that a repair took away has no name left, and goes by its key."""
        order = f"{order}, source, source_id, id"
        of_item = f"{_NAMING}, value, currency, is_stale, first_seen, last_seen, delisted_at"
        return self._listing(
            f"""FROM (SELECT * EXCLUDE (url) FROM ({select}) ORDER BY {order} LIMIT {_MOST_LINES})
                LEFT JOIN (SELECT id AS item_id, {of_item} FROM {self.items}) USING (item_id)
                ORDER BY {order}""",
            select,
        )

    def _items(self, condition: str, time: str) -> Listing:
        select = f"SELECT *, {time} AS changed_at FROM {self.items} WHERE {condition}"
        return self._listing(f"{select} ORDER BY {time} DESC, source, source_id LIMIT {_MOST_LINES}", select)

    def _listing(self, lines: str, everything: str) -> Listing:
        found = dicts(self.db, lines)
        self._lines += found
        return Listing(found, self.count(everything))

    def count(self, select: str) -> dict[str, int]:
        return dict(self.db.execute(f"SELECT source, count(*) FROM ({select}) GROUP BY source").fetchall())


def _named_items(table: StoredTable, headline: str | None, until: datetime | None) -> str:
    """Items with their names, their page and their headline value, as they are or as they were at `until`."""
    schema = table.schema
    value = current_value(schema, headline) if headline else "NULL"
    is_stale = f"{stale(headline)} < least(last_seen, {literal(until)})" if headline else "false"
    currency, delisted_at, past = text_of(schema, CURRENCY), "delisted_at", ""
    if until:
        value = f"past.{name(headline)}" if headline else value
        currency = f"past.{name(CURRENCY)}" if CURRENCY in schema.tracked else currency
        delisted_at = "if(past.listed, NULL, _delisted_at)"
        past = f"""JOIN main.{name(f"{schema.table}_at")}({literal(until)}) past ON past.id = item.id
            LEFT JOIN (SELECT item_id AS _item, max(changed_at) AS _delisted_at FROM {table.log}
                       WHERE {LIVE_CHANGE} AND field = 'listed' AND changed_at <= {literal(until)} GROUP BY ALL)
                ON _item = item.id"""
    return f"""(
        SELECT item.id, item.source, item.source_id, first_seen, least(last_seen, {literal(until)}) AS last_seen,
            {delisted_at} AS delisted_at, url, _batch AS batch_id,
            {title_of(schema)} AS title, {text_of(schema, "sku")} AS sku, {stated_page_of(schema)} AS stated_page,
            {value} AS value, {currency} AS currency, {is_stale} AS is_stale
        FROM {table.items} item {past})"""
