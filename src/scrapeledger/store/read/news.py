"""Finding the rows of the delivery feed that meet an alert's conditions.

The rows are put in the temporary table `due`, where each step adds columns or deletes those that do not match.
"""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Literal, NamedTuple

import duckdb
import msgspec
import pyarrow as pa

from scrapeledger.config.alerts import Alert, Conditions
from scrapeledger.config.schema import CURRENCY, Schema
from scrapeledger.errors import UsageError
from scrapeledger.formats.money import minor_digits
from scrapeledger.sql import DECIMAL, Connection, column, commas, count, literal, name, one_of, to_json
from scrapeledger.store.judging import STOCK, has_stock, is_of_money, judged, moved_by, prices_to_pay, site_moves
from scrapeledger.store.read.changes import dicts
from scrapeledger.store.read.feed import Cursor, feed_query
from scrapeledger.store.read.selection import Selection, StoredTable, has_words, stated_page_of, text_of, title_of
from scrapeledger.store.tables import ON_TIMELINE, TIMELINE_ORDER, logged_value, stale, stale_currency
from scrapeledger.store.views import LIVE_CHANGE
from scrapeledger.workspace.layout import Layout

SAME_MOVE_AGAIN = timedelta(days=7)
"""A value that flaps is sent once in this time."""
_MOST_LISTED_OF_A_SITE_MOVE = 3
_IS_LOWEST = "_new < _lowest_before AND NOT _is_absurd"
_CAN_BE_BOUGHT = "_stock IS DISTINCT FROM 'false'"


class _Condition(NamedTuple):
    looks_at: Literal["number", "flag", "item"]
    sql: str
    """A test of a row of `due`. `{value}` is the key's value, and `{watched}` tests for the right field."""


# To add a condition, add its key to `config/alerts.py` and its test here. If it looks at a new kind of field, add that
# kind to `_NOTHING_TO_WATCH` and `_watched` too.
_CONDITIONS = {
    "below": _Condition("number", "_is_below"),
    "drop": _Condition("number", "{watched} AND _new < _was AND " + moved_by("_true_percent", "{value}")),
    "rise": _Condition("number", "{watched} AND _new > _was AND " + moved_by("_true_percent", "{value}")),
    "lowest": _Condition("number", "{watched} AND " + _IS_LOWEST),
    "back_in_stock": _Condition(
        "flag", f"({{watched}} AND old_value = 'false' AND new_value = 'true') OR (_kind = 'back' AND {_CAN_BE_BOUGHT})"
    ),
    "sold_out": _Condition("flag", "{watched} AND old_value = 'true' AND new_value = 'false'"),
    "new": _Condition("item", "_kind = 'new'"),
    "delisted": _Condition("item", "field = 'listed' AND new_value = 'false'"),
}
_NOTHING_TO_WATCH = {
    "number": "there is no tracked money field for it to look at. Name a money or number field with `field`",
    "flag": f"there is no tracked field {STOCK!r}. Name the boolean that says so with `field`",
}


class ItemNews(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One thing that happened to an item. It holds no ids, which a rebuild changes. `alerts.state` stores it."""

    kind: Literal["change", "new", "back"]
    """A field's change, a new item or a relisted one. For those two, `field` and `new_value` are its price, if any."""
    table_name: str
    source: str
    source_id: str
    changed_at: datetime
    previous_seen_at: datetime | None = None
    title: str | None = None
    field: str | None = None
    old_value: str | None = None
    new_value: str | None = None
    """Both are JSON, as in the log."""
    old_currency: str | None = None
    currency: str | None = None


@dataclass(frozen=True)
class Match:
    """News that meets an alert's conditions, with what a message shows beside it."""

    news: ItemNews
    url: str | None
    own_page: str | None
    """The item's address as its page states it."""
    current_value: str | None
    is_from_list: bool
    """Other items were read from `url` too."""
    percent: float | None
    was: str | None
    """The old value, or if that was an absurd price or none, the one before it."""
    is_absurd: bool
    is_lowest: bool
    low_30d: str | None
    """For a drop that does not go under the lowest price of the 30 days before, that price."""
    is_sold_out: bool
    is_stale: bool
    """Its price could not be read this time."""
    price_on_offer: str | None
    price_currency: str | None
    """For an item that is back in stock under the price that `below` names."""
    is_summed_up: bool
    """It is one of many in a `SiteMove`, and needs no line of its own."""


@dataclass(frozen=True)
class SiteMove:
    """A run in which most of a source's prices moved by one factor."""

    source: str
    percent: float
    moved: int
    priced: int


@dataclass
class Matches:
    """What meets an alert's conditions."""

    biggest: list[Match] = dataclasses.field(default_factory=list)
    """In order, with those that are summed up last."""
    total: int = 0
    """How many there are that are not summed up."""
    site_moves: list[SiteMove] = dataclasses.field(default_factory=list)


@dataclass(frozen=True)
class NewsPeriod:
    """A time in which what the store logs about a source is news."""

    source: str
    start: datetime
    end: datetime
    with_new_items: bool
    late: bool = False
    """Later runs are known, so it counts only for the items that they did not see."""


def tables_for_alert(db: Connection, workspace: Layout, alert: Alert) -> list[StoredTable]:
    """The tables that an alert looks in. A condition that could apply to none of them is a mistake."""
    conditions = alert.conditions
    selection = Selection(sources=frozenset(conditions.sources), fields=frozenset(conditions.fields))
    try:
        tables = selection.tables(db, workspace)
    except UsageError as error:
        raise alert.mistake("field", str(error)) from None
    schemas = [table.schema for table in tables]
    if not schemas:
        return []
    for key, (looks_at, _) in _conditions_set(conditions).items():
        if looks_at != "item" and not any(_watched(schema, conditions, looks_at) for schema in schemas):
            raise alert.mistake(key, _NOTHING_TO_WATCH[looks_at])
    if conditions.words and not any(schema.title_field for schema in schemas):
        raise alert.mistake("title", "there is no text field called title, name or headline. Use `item` or `where`")
    return tables


def unknown_items(db: Connection, tables: list[StoredTable], conditions: Conditions) -> list[str]:
    """The keys under `item` that no item has."""
    items = " UNION ALL ".join(f"SELECT _codes FROM {item_columns(table)}" for table in tables)
    return [
        key for key in conditions.items if not count(db, f"SELECT count(*) FROM ({items}) WHERE {_is_one_of([key])}")
    ]


def find_matches(
    db: Connection,
    workspace: Layout,
    alert: Alert,
    cursor: Cursor | None,
    periods: list[NewsPeriod],
    sent: Sequence[ItemNews],
    most: int,
) -> Matches:
    """Find what has met the alert's conditions since `cursor` and was not `sent`, and list the `most` biggest."""
    conditions = alert.conditions
    if conditions.where:
        _shut_out_files(db, workspace)
    register_sent(db, sent)
    found = Matches()
    for table in tables_for_alert(db, workspace, alert):
        own_periods = [period for period in periods if period.source in table.sources]
        since = min((period.start for period in own_periods), default=None)
        feed = feed_query(db, workspace, Selection(sources=frozenset(table.sources), since=since), cursor)
        has_rows = _choose_rows(db, table, conditions, feed, own_periods)
        if has_rows:
            _add_history(db, table, conditions)
            _keep_matches(db, table.schema, conditions)
        # This runs on no rows too, so that a mistake in the SQL shows at once.
        if conditions.where:
            _keep_where(db, alert, column(db, f"DESCRIBE {feed}"))
        if has_rows:
            _add_unsent(db, table, conditions, found, most)
    found.biggest.sort(key=lambda match: (match.is_summed_up, match.is_absurd, -abs(match.percent or 0)))
    del found.biggest[most:]
    return found


def _add_unsent(db: Connection, table: StoredTable, conditions: Conditions, found: Matches, most: int) -> None:
    """Add to `found` the rows of `due` that have not been sent."""
    db.execute(f"CREATE OR REPLACE TEMP TABLE unsent AS {_unsent(_as_news(table.schema, conditions))}")
    found.total += count(db, "SELECT count(*) FROM unsent WHERE NOT is_summed_up")
    moves = "SELECT DISTINCT source, site_percent, site_moved, site_priced FROM unsent WHERE site_moved > 0"
    found.site_moves += (SiteMove(*move) for move in db.execute(f"{moves} ORDER BY ALL").fetchall())
    order = "is_summed_up, is_absurd, abs(percent) DESC NULLS LAST, changed_at DESC, source, source_id, field"
    rows = dicts(db, f"FROM unsent ORDER BY {order} LIMIT {most}")
    urls = one_of("url", {row["url"] for row in rows if row["url"]})
    shared = f"SELECT source, url FROM {table.items} WHERE {urls} GROUP BY ALL HAVING count(*) > 1"
    list_pages = set(db.execute(shared).fetchall())
    for row in rows:
        row["news"] = ItemNews(**{key: row[key] for key in ItemNews.__struct_fields__})
        row["is_from_list"] = (row["source"], row["url"]) in list_pages
        found.biggest.append(Match(*(row[field.name] for field in dataclasses.fields(Match))))


def _unsent(news: str) -> str:
    """SQL for the rows of `news` that were not sent already, either as they are or as the same move within a week."""
    same_move = ("old_value", "new_value", "old_currency", "currency")
    is_same_move = " AND ".join(f"sent.{part} IS NOT DISTINCT FROM news.{part}" for part in same_move)
    return f"""
        SELECT *, may_sum_up AND count(*) FILTER (may_sum_up) OVER (PARTITION BY source, site_percent)
            > {_MOST_LISTED_OF_A_SITE_MOVE} AS is_summed_up
        FROM (
            FROM ({news}) news WHERE NOT EXISTS (
                FROM sent WHERE (sent.source, sent.source_id, sent.kind) = (news.source, news.source_id, news.kind)
                    AND (news.kind <> 'change' OR sent.field = news.field)
                    AND (news.kind = 'new' OR sent.changed_at = news.changed_at OR ({is_same_move}
                        AND sent.changed_at < news.changed_at
                        AND news.changed_at < sent.changed_at + INTERVAL {SAME_MOVE_AGAIN.days} DAY)))
            QUALIFY row_number() OVER (
                PARTITION BY source, source_id, kind, field, {", ".join(same_move)} ORDER BY changed_at DESC) = 1)"""


# What an alert looks at in a schema


def _conditions_set(conditions: Conditions) -> dict[str, _Condition]:
    """The conditions that an alert uses. 0 counts as a value, as in `drop = true`."""
    values = {key: getattr(conditions, key) for key in _CONDITIONS}
    return {key: _CONDITIONS[key] for key, value in values.items() if value is not None and value is not False}


def _watched(schema: Schema, conditions: Conditions, looks_at: str) -> list[str]:
    """The fields that conditions of one kind look at: those named under `field`, or else the price or the stock."""
    named = [field for field in conditions.fields if field in schema.tracked]
    if looks_at == "number":
        numbers = [field for field in named if schema.fields[field].numeric]
        return numbers if conditions.fields else prices_to_pay(schema)
    if looks_at == "flag":
        flags = [field for field in named if schema.fields[field].type == "boolean"]
        return flags or ([STOCK] if has_stock(schema) else [])
    return []


def _price(schema: Schema, conditions: Conditions) -> str | None:
    """The number that is given for a new or relisted item."""
    return next(iter(_watched(schema, conditions, "number")), None)


def item_columns(table: StoredTable, price: str | None = None) -> str:
    """SQL for the table's items, with column names that cannot clash with those of the feed."""
    schema = table.schema
    price_now = currency = "NULL::VARCHAR"
    is_stale = "false"
    stock = f"item.{name(STOCK)}::VARCHAR" if has_stock(schema) else "NULL::VARCHAR"
    if price:
        is_stale = f"item.{stale(price)} IS NOT NULL"
        price_now = f"({to_json(logged_value(schema, price, 'item'), schema.fields[price].type)})::VARCHAR"
    if price and schema.is_priced(price):
        currency = f"coalesce(item.{stale_currency(price)}, {text_of(schema, CURRENCY)})"
    return f"""(
        SELECT item.source AS _source, item.source_id AS _key,
            item.first_seen AS _first_seen, item.last_seen AS _last_seen,
            {title_of(schema)} AS _title, {stated_page_of(schema)} AS _own_page,
            {price_now} AS _price_now, {currency} AS _currency, {is_stale} AS _is_stale, {stock} AS _stock_now,
            list_concat([item.source_id, {text_of(schema, "sku")}], list_transform(_keys, lambda _held: _held.key))
                AS _codes
        FROM {table.items} item)"""


def _is_one_of(keys: Sequence[str]) -> str:
    return f"list_has_any(_codes, [{', '.join(map(literal, keys))}])"


def _in_periods(periods: list[NewsPeriod]) -> str:
    tests = ["false"]
    for period in periods:
        test = f"source = {literal(period.source)}"
        test += f" AND changed_at BETWEEN {literal(period.start)} AND {literal(period.end)}"
        if not period.with_new_items:
            test += " AND op = 'change'"
        if period.late:
            test += " AND _last_seen <= changed_at"
        tests.append(f"({test})")
    return " OR ".join(tests)


def with_value_then(rows: str, table: StoredTable, field: str | None, value: str) -> str:
    """SQL for `rows`, which have an item's columns, with the field as it was at `changed_at` as the column `value`.

    Today's is in the column of that name with `_now`. The currency that goes with it is added with `_unit`.
    """
    return f"""
        SELECT given.*, CASE WHEN next.moment IS NULL THEN {value}_now ELSE next.value END AS {value},
            CASE WHEN next.moment IS NULL THEN _currency ELSE next.unit END AS {value}_unit
        FROM ({rows}) given ASOF LEFT JOIN (
            SELECT source, source_id, changed_at AS moment,
                arg_min_null(old_value::VARCHAR, {TIMELINE_ORDER}) AS value,
                arg_min_null(old_currency, {TIMELINE_ORDER}) AS unit
            FROM {table.log}
            WHERE field = {literal(field)} AND {ON_TIMELINE} AND changed_at > (SELECT min(changed_at) FROM ({rows}))
            GROUP BY ALL
        ) next ON next.source = given.source AND next.source_id = given.source_id AND given.changed_at < next.moment"""


# Matching, in the temporary table `due`


def _choose_rows(
    db: Connection, table: StoredTable, conditions: Conditions, feed: str, periods: list[NewsPeriod]
) -> int:
    """Fill `due` with what the site did to the chosen items in these periods, and count its rows."""
    tests = ["(op = 'new' OR (op = 'change' AND cause = 'site'))", f"({_in_periods(periods)})"]
    if conditions.words:
        tests.append(has_words("_title", " ".join(conditions.words)))
    if conditions.items:
        tests.append(_is_one_of(conditions.items))
    return count(
        db,
        f"""CREATE OR REPLACE TEMP TABLE due AS
            SELECT *, CASE WHEN field IS NULL THEN 'new' WHEN field = 'listed' AND new_value = 'true' THEN 'back'
                           ELSE 'change' END AS _kind
            FROM ({feed}) JOIN {item_columns(table, _price(table.schema, conditions))}
                ON source = _source AND source_id = _key
            WHERE {" AND ".join(tests)}""",
    )


def _add_history(db: Connection, table: StoredTable, conditions: Conditions) -> None:
    """Add to each row of `due` how it compares with the item's past and with the rest of its site."""
    schema, price = table.schema, _price(table.schema, conditions)
    log = f"FROM {table.log} WHERE {LIVE_CHANGE} AND source IN (SELECT source FROM due)"
    # A price that returns, as after a time with no stock, is compared with the last one that was shown.
    last_shown = commas(
        f"if(old_value IS NULL AND {is_of_money(schema)}, lag({each}) OVER so_far, {each}) AS {each}"
        for each in ("old_value", "old_currency")
    )
    of_items = f"""(
        SELECT * REPLACE ({last_shown}) {log} AND (source_id, field) IN (SELECT (source_id, field) FROM due)
        WINDOW so_far AS (PARTITION BY item_id, field ORDER BY {TIMELINE_ORDER}))"""
    # A run's changes are not all made at one moment.
    of_runs = f"({log} AND run_id IN (SELECT run_id {log} AND id IN (SELECT id FROM due)))"
    meanings = ("what", "was", "true_percent", "is_absurd", "low_30d", "lowest_before")
    with_values = with_value_then(with_value_then("FROM due", table, price, "_price"), table, STOCK, "_stock")
    db.execute(
        f"""CREATE OR REPLACE TEMP TABLE due AS
            SELECT *, false AS _is_below FROM ({with_values})
            LEFT JOIN (SELECT id, _new, {commas(f"{each} AS _{each}" for each in meanings)}
                       FROM {judged(schema, of_items)}) USING (id)
            LEFT JOIN (SELECT id, site_percent, site_moved, site_priced
                       FROM {site_moves(schema, of_runs, table.items)}) USING (id)"""
    )


def _keep_matches(db: Connection, schema: Schema, conditions: Conditions) -> None:
    """Leave in `due` the rows that meet any of the conditions on what happened."""
    if conditions.below is not None:
        db.execute(f"UPDATE due SET _is_below = true WHERE {_below(db, schema, conditions)}")
    tests = []
    # A named field that no condition looks at matches whenever it changes.
    others = set(conditions.fields)
    for key, (looks_at, sql) in _conditions_set(conditions).items():
        watched = _watched(schema, conditions, looks_at)
        others.difference_update(watched)
        tests.append(sql.format(watched=one_of("field", watched), value=literal(getattr(conditions, key))))
    tests.append(f"op = 'change' AND {one_of('field', others)}")
    if not conditions.names_what_happens:
        tests.append("op = 'change' OR _kind = 'new'")
    db.execute(f"DELETE FROM due WHERE ({' OR '.join(f'({test})' for test in tests)}) IS NOT TRUE")
    restocked = "SELECT (source, source_id, changed_at) FROM due WHERE _what = 'back in stock'"
    db.execute(f"DELETE FROM due WHERE _kind = 'back' AND (source, source_id, changed_at) IN ({restocked})")


def _below(db: Connection, schema: Schema, conditions: Conditions) -> str:
    """SQL for whether an item can now be bought under `below`: its price fell, or it is new or back in stock."""
    currencies = column(db, "SELECT currency FROM due UNION SELECT _price_unit FROM due")

    def is_under(value: str, field: str, currency: str) -> str:
        assert conditions.below is not None
        line = literal(conditions.below)
        if schema.fields[field].type == "money":
            lines = " ".join(
                f"WHEN {currency} IS NOT DISTINCT FROM {literal(code)} "
                f"THEN {literal(conditions.below.scaleb(minor_digits(code)))}"
                for code in {*currencies, None}
            )
            line = f"CASE {lines} END"
        return f"TRY_CAST({value}::VARCHAR AS {DECIMAL}) < {line}"

    tests = []
    for field in _watched(schema, conditions, "number"):
        was_over = f"old_currency IS NOT DISTINCT FROM currency AND ({is_under('_was', field, 'currency')}) IS NOT TRUE"
        is_below = f"field = {literal(field)} AND {is_under('new_value', field, 'currency')}"
        tests.append(f"({is_below} AND (old_value IS NULL OR {was_over}))")
    price = _price(schema, conditions)
    if price:
        # An item that comes back with a price that has just crossed the line is sent only once.
        crossed = f"SELECT (source, source_id, changed_at) FROM due WHERE {tests[0]}"
        arrives = (
            f"(_kind <> 'change' OR _what = 'back in stock') AND (source, source_id, changed_at) NOT IN ({crossed})"
        )
        tests.append(f"({arrives} AND {is_under('_price', price, '_price_unit')})")
    return f"{_CAN_BE_BOUGHT} AND ({' OR '.join(tests)})"


def _shut_out_files(db: Connection, workspace: Layout) -> None:
    """Stop the user's `where` from reading files. Only `rows/` stays open, since the feed reads batches."""
    if column(db, "SELECT current_setting('enable_external_access')") == [True]:
        rows = literal(f"{workspace.root / 'rows'}/")
        db.execute(f"SET allowed_directories = [{rows}]; SET enable_external_access = false")


def _keep_where(db: Connection, alert: Alert, columns: list[str]) -> None:
    """Leave in `due` the rows that pass the user's `where`. It is parsed alone, so it can be only one expression."""
    rows = db.sql(f"SELECT rowid AS _row, {', '.join(map(name, columns))} FROM due")

    def passing(condition: str) -> pa.Table:
        return rows.filter(duckdb.SQLExpression(condition)).project("_row").to_arrow_table()

    try:
        try:
            kept = passing(f"{alert.conditions.where}")
        except duckdb.ConversionException:
            # A new title must not stop an alert that casts prices. TRY is not the first choice: it bars subqueries.
            kept = passing(f"TRY({alert.conditions.where}\n)")
    except duckdb.OutOfMemoryException:
        raise
    except duckdb.Error as error:
        cause = str(error).splitlines()[0].rstrip(".!")
        raise alert.mistake("where", f"{cause}. Write one SQL condition over {', '.join(columns)}") from None
    db.register("kept", kept)
    db.execute("DELETE FROM due WHERE rowid NOT IN (FROM kept)")


def _as_news(schema: Schema, conditions: Conditions) -> str:
    """SQL for the rows of `due`, with the columns of `ItemNews` and `Match`."""
    price = _price(schema, conditions)
    is_money = is_of_money(schema)
    shared = f"""_kind AS kind, table_name, source, source_id, changed_at, previous_seen_at, title, url,
        _own_page AS own_page, _true_percent AS percent, coalesce(_is_absurd, false) AS is_absurd,
        {literal(conditions.lowest)} AND coalesce({_IS_LOWEST}, false) AS is_lowest,
        if({is_money} AND _was IS NOT NULL AND _new IS NOT NULL, _was::HUGEINT::VARCHAR, old_value::VARCHAR) AS was,
        if({is_money} AND _new < _was AND _new >= _low_30d, _low_30d::HUGEINT::VARCHAR, NULL) AS low_30d,
        coalesce(_stock_now = 'false' AND ({is_money} OR _kind <> 'change'), false) AS is_sold_out,
        _is_stale AS is_stale,
        if(_is_below AND _what = 'back in stock' AND {literal(price in prices_to_pay(schema))}, _price, NULL)
            AS price_on_offer,
        _price_unit AS price_currency, site_percent, site_moved, site_priced,
        site_moved IS NOT NULL AND NOT _is_below AS may_sum_up"""
    return f"""
        SELECT {shared}, field, old_value::VARCHAR AS old_value, new_value::VARCHAR AS new_value, old_currency,
            currency, current_value::VARCHAR AS current_value
        FROM due WHERE _kind = 'change'
        UNION ALL
        SELECT {shared}, {literal(price)}, NULL, _price, NULL, _price_unit, _price_now
        FROM due WHERE _kind <> 'change'"""


def register_sent(db: Connection, sent: Sequence[ItemNews]) -> None:
    """Make the news that was sent readable as the table `sent`."""
    columns = {"number": pa.array(range(len(sent)), pa.int64())}
    for key in ItemNews.__struct_fields__:
        kind = pa.timestamp("us", "UTC") if key.endswith("_at") else pa.string()
        columns[key] = pa.array([getattr(each, key) for each in sent], kind)
    db.register("sent", pa.table(columns))
