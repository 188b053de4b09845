"""What an alert asks of the store: which rows of the delivery feed meet its conditions, and which it told wrongly."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, Literal

import duckdb
import msgspec
import pyarrow as pa

from scrapeledger.config.alerts import Alert, Conditions
from scrapeledger.config.schema import CURRENCY, Schema
from scrapeledger.errors import UsageError
from scrapeledger.formats.money import minor_digits
from scrapeledger.sql import DECIMAL, Connection, column, commas, count, literal, name, one_of, to_json
from scrapeledger.store.judging import STOCK, has_stock, is_of_money, judged, moved_by, prices_to_pay, site_moves
from scrapeledger.store.read.changes import Selection
from scrapeledger.store.read.feed import Cursor, feed_query
from scrapeledger.store.read.scopes import Scope, has_words, scopes_of, stated_page_of, text_of, title_of
from scrapeledger.store.tables import ON_TIMELINE, TIMELINE_ORDER, log_table, logged_value, stale, stale_currency
from scrapeledger.store.views import LIVE_CHANGE, all_items
from scrapeledger.workspace.layout import Layout

SAME_MOVE_AGAIN = timedelta(days=7)
"""A value that flaps is told once in this time."""
_MOST_LISTED_OF_A_SITE_MOVE = 3
_IS_LOWEST = "_new < _lowest_before AND NOT _is_absurd"
_CAN_BE_BOUGHT = "_stock IS DISTINCT FROM 'false'"


class ItemNews(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One thing that happened to an item, in terms that outlast a rebuild. The alerts' state file keeps these names."""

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
    """The old value, or if that was an absurd price, the one before it."""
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
class NewsSpan:
    """A time in which what the store logs about a source is news."""

    source: str
    start: datetime
    end: datetime
    with_new_items: bool
    late: bool = False
    """Later runs are known, so it counts only for the items that they did not see."""


def alert_scopes(db: Connection, workspace: Layout, alert: Alert) -> list[Scope]:
    """The tables that an alert looks in. A condition that could apply to none of them is a mistake."""
    conditions = alert.conditions
    try:
        scopes = Selection(sources=frozenset(conditions.sources), fields=frozenset(conditions.fields)).scopes(
            db, workspace
        )
    except UsageError as error:
        raise alert.mistake("field", str(error)) from None
    schemas = [scope.schema for scope in scopes]
    if not schemas:
        return []
    if conditions.on_price and not any(_numbers(schema, conditions) for schema in schemas):
        problem = "there is no tracked money field for it to look at. Name a money or number field with `field`"
        raise alert.mistake(conditions.on_price[0], problem)
    if conditions.on_stock and not any(_flags(schema, conditions) for schema in schemas):
        problem = f"there is no tracked field {STOCK!r}. Name the boolean that says so with `field`"
        raise alert.mistake(conditions.on_stock[0], problem)
    if conditions.words and not any(schema.title_field for schema in schemas):
        raise alert.mistake("title", "there is no text field called title or name. Use `item` or `where`")
    return scopes


def unknown_items(db: Connection, scopes: list[Scope], conditions: Conditions) -> list[str]:
    """The keys under `item` that no item has."""
    return [
        key
        for key in conditions.items
        if not any(count(db, f"SELECT count(*) FROM {_items(scope)} WHERE {_is_one_of([key])}") for scope in scopes)
    ]


def find_matches(
    db: Connection,
    workspace: Layout,
    alert: Alert,
    cursor: Cursor | None,
    spans: list[NewsSpan],
    told: Sequence[ItemNews],
    most: int,
) -> Matches:
    """The matches since `cursor` that are not `told`, of which the `most` biggest are given."""
    if alert.conditions.where:
        _shut_out_files(db, workspace)
    _hold(db, told)
    found = Matches()
    for scope in alert_scopes(db, workspace, alert):
        sources = frozenset(timeline.source for timeline in scope.timelines)
        own_spans = [span for span in spans if span.source in sources]
        since = min((span.start for span in own_spans), default=None)
        feed = feed_query(db, workspace, Selection(sources=sources, since=since), cursor)
        _gather(db, scope, alert.conditions, feed, _in_spans(own_spans))
        _keep_matches(db, scope.schema, alert.conditions)
        if alert.conditions.where:
            _keep_where(db, alert, column(db, f"DESCRIBE {feed}"))
        db.execute(f"CREATE OR REPLACE TEMP TABLE untold AS {_untold(_as_news(scope.schema, alert.conditions))}")
        found.total += count(db, "SELECT count(*) FROM untold WHERE NOT is_summed_up")
        moves = "SELECT DISTINCT source, site_percent, site_moved, site_priced FROM untold WHERE site_moved > 0"
        found.site_moves += (SiteMove(*move) for move in db.execute(f"{moves} ORDER BY ALL").fetchall())
        order = "is_summed_up, is_absurd, abs(percent) DESC NULLS LAST, changed_at DESC, source, source_id, field"
        rows = db.sql(f"FROM untold ORDER BY {order} LIMIT {most}").to_arrow_table().to_pylist()
        lists = _shared_pages(db, scope, {row["url"] for row in rows if row["url"]})
        found.biggest += [_match(row, is_from_list=(row["source"], row["url"]) in lists) for row in rows]
    found.biggest.sort(key=lambda match: (match.is_summed_up, match.is_absurd, -abs(match.percent or 0)))
    del found.biggest[most:]
    return found


def _untold(news: str) -> str:
    """SQL for the `news` that has not been told, at that time or as the same move in the week before."""
    same_move = ("old_value", "new_value", "old_currency", "currency")
    is_same_move = " AND ".join(f"told.{part} IS NOT DISTINCT FROM news.{part}" for part in same_move)
    return f"""
        SELECT *, may_sum_up AND count(*) FILTER (may_sum_up) OVER (PARTITION BY source, site_percent)
            > {_MOST_LISTED_OF_A_SITE_MOVE} AS is_summed_up
        FROM (
            FROM ({news}) news WHERE NOT EXISTS (
                FROM told WHERE (told.source, told.source_id, told.kind) = (news.source, news.source_id, news.kind)
                    AND (news.kind <> 'change' OR told.field = news.field)
                    AND (news.kind = 'new' OR told.changed_at = news.changed_at OR ({is_same_move}
                        AND told.changed_at < news.changed_at
                        AND news.changed_at < told.changed_at + INTERVAL {SAME_MOVE_AGAIN.days} DAY)))
            QUALIFY row_number() OVER (
                PARTITION BY source, source_id, kind, field, {", ".join(same_move)} ORDER BY changed_at DESC) = 1)"""


def find_withdrawn(
    db: Connection, workspace: Layout, told: Sequence[ItemNews], *, with_prices: bool
) -> dict[ItemNews, ItemNews | None]:
    """What the store does not bear out of `told`, each with what stands in its place, if anything does.

    The feed's retractions go by ids, which a rebuild changes, so this goes by the item, the field and the time.
    The store must have their sources. `with_prices` counts the price of a new or relisted item as part of the claim.
    """
    if not told:
        return {}
    _hold(db, told)
    withdrawn: dict[ItemNews, ItemNews | None] = {}
    for scope in scopes_of(db, workspace, {each.source for each in told}):
        sources = (timeline.source for timeline in scope.timelines)
        claims = f"(FROM told WHERE table_name = {literal(scope.schema.table)} AND {one_of('source', sources)})"
        queries = [_withdrawn_changes(scope, claims), _withdrawn_arrivals(scope, claims)]
        if with_prices:
            prices = {each.field for each in told if each.kind != "change"}
            queries += (_wrong_prices(scope, claims, field) for field in scope.schema.tracked if field in prices)
        for query in queries:
            for values in db.sql(query).to_arrow_table().to_pylist():
                claim = told[values.pop("number")]
                instead = None
                if values.get("changed_at"):
                    instead = msgspec.structs.replace(claim, **values)
                withdrawn.setdefault(claim, instead)
    return withdrawn


# What an alert looks at in a schema


def _numbers(schema: Schema, conditions: Conditions) -> list[str]:
    """The fields that `below`, `drop`, `rise` and `lowest` look at."""
    if not conditions.fields:
        return prices_to_pay(schema)
    return [field for field in conditions.fields if field in schema.tracked and schema.fields[field].numeric]


def _flags(schema: Schema, conditions: Conditions) -> list[str]:
    """The fields that `back_in_stock` and `sold_out` look at."""
    booleans = [field for field in schema.tracked if schema.fields[field].type == "boolean"]
    named = [field for field in booleans if field in conditions.fields]
    return named or [field for field in booleans if field == STOCK]


def _price(schema: Schema, conditions: Conditions) -> str | None:
    """The number that is given for a new or relisted item."""
    return next(iter(_numbers(schema, conditions)), None)


def _items(scope: Scope, price: str | None = None) -> str:
    """SQL for the items, under names that no column of the feed has."""
    schema = scope.schema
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
        FROM {all_items(scope.timelines)} item)"""


def _is_one_of(keys: Sequence[str]) -> str:
    return f"list_has_any(_codes, [{', '.join(map(literal, keys))}])"


def _in_spans(spans: list[NewsSpan]) -> str:
    tests = ["false"]
    for span in spans:
        test = f"source = {literal(span.source)} AND changed_at BETWEEN {literal(span.start)} AND {literal(span.end)}"
        if not span.with_new_items:
            test += " AND op = 'change'"
        if span.late:
            test += " AND _last_seen <= changed_at"
        tests.append(f"({test})")
    return " OR ".join(tests)


def _with_value_then(rows: str, scope: Scope, field: str | None, value: str) -> str:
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
            FROM {log_table(scope.schema.table)}
            WHERE field = {literal(field)} AND {ON_TIMELINE} AND changed_at > (SELECT min(changed_at) FROM ({rows}))
            GROUP BY ALL
        ) next ON next.source = given.source AND next.source_id = given.source_id AND given.changed_at < next.moment"""


# Matching, in the temporary table `due`


def _gather(db: Connection, scope: Scope, conditions: Conditions, feed: str, in_spans: str) -> None:
    """Fill `due` with what the site did to the chosen items, and what each item's past says of that."""
    schema, price = scope.schema, _price(scope.schema, conditions)
    tests = ["(op = 'new' OR (op = 'change' AND cause = 'site'))", f"({in_spans})"]
    if conditions.words:
        tests.append(has_words("_title", " ".join(conditions.words)))
    if conditions.items:
        tests.append(_is_one_of(conditions.items))
    db.execute(
        f"""CREATE OR REPLACE TEMP TABLE chosen AS
            SELECT *, CASE WHEN field IS NULL THEN 'new' WHEN field = 'listed' AND new_value = 'true' THEN 'back'
                           ELSE 'change' END AS _kind
            FROM ({feed}) JOIN {_items(scope, price)} ON source = _source AND source_id = _key
            WHERE {" AND ".join(tests)}"""
    )
    log = f"FROM {log_table(schema.table)} WHERE {LIVE_CHANGE} AND source IN (SELECT source FROM chosen)"
    of_items = f"({log} AND (source_id, field) IN (SELECT (source_id, field) FROM chosen))"
    # A run's changes are not all made at one moment.
    of_runs = f"({log} AND run_id IN (SELECT run_id {log} AND id IN (SELECT id FROM chosen)))"
    meanings = ("what", "was", "true_percent", "is_absurd", "low_30d", "lowest_before")
    with_values = _with_value_then(_with_value_then("FROM chosen", scope, price, "_price"), scope, STOCK, "_stock")
    db.execute(
        f"""CREATE OR REPLACE TEMP TABLE due AS
            SELECT *, false AS _is_below FROM ({with_values})
            LEFT JOIN (SELECT id, _new, {commas(f"{each} AS _{each}" for each in meanings)}
                       FROM {judged(schema, of_items)}) USING (id)
            LEFT JOIN (SELECT id, site_percent, site_moved, site_priced
                       FROM {site_moves(schema, of_runs, all_items(scope.timelines))}) USING (id)"""
    )


def _keep_matches(db: Connection, schema: Schema, conditions: Conditions) -> None:
    """Leave in `due` the rows that meet any of the conditions on what happened."""
    numbers, flags = _numbers(schema, conditions), _flags(schema, conditions)
    is_number, is_flag = one_of("field", numbers), one_of("field", flags)
    tests = []
    if conditions.below is not None:
        db.execute(f"UPDATE due SET _is_below = true WHERE {_below(db, schema, conditions)}")
        tests.append("_is_below")
    for least, direction in ((conditions.drop, "_new < _was"), (conditions.rise, "_new > _was")):
        if least is not None:
            tests.append(f"{is_number} AND {direction} AND {moved_by('_true_percent', least)}")
    if conditions.lowest:
        tests.append(f"{is_number} AND {_IS_LOWEST}")
    if conditions.back_in_stock:
        tests.append(f"{is_flag} AND old_value = 'false' AND new_value = 'true'")
        tests.append(f"_kind = 'back' AND {_CAN_BE_BOUGHT}")
    if conditions.sold_out:
        tests.append(f"{is_flag} AND old_value = 'true' AND new_value = 'false'")
    if conditions.new:
        tests.append("_kind = 'new'")
    if conditions.delisted:
        tests.append("field = 'listed' AND new_value = 'false'")
    others = set(conditions.fields)
    if conditions.on_price:
        others -= set(numbers)
    if conditions.on_stock:
        others -= set(flags)
    tests.append(f"op = 'change' AND {one_of('field', others)}")
    if not conditions.names_what_happens:
        tests.append("op = 'change' OR _kind = 'new'")
    db.execute(f"DELETE FROM due WHERE ({' OR '.join(f'({test})' for test in tests)}) IS NOT TRUE")
    restocked = "SELECT (source, source_id, changed_at) FROM due WHERE _what = 'back in stock'"
    db.execute(f"DELETE FROM due WHERE _kind = 'back' AND (source, source_id, changed_at) IN ({restocked})")


def _below(db: Connection, schema: Schema, conditions: Conditions) -> str:
    """The SQL test that an item can be had under the line: its number crosses that, or it appears or is restocked."""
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
    for field in _numbers(schema, conditions):
        was_over = f"old_currency IS NOT DISTINCT FROM currency AND ({is_under('_was', field, 'currency')}) IS NOT TRUE"
        is_below = f"field = {literal(field)} AND {is_under('new_value', field, 'currency')}"
        tests.append(f"({is_below} AND (old_value IS NULL OR {was_over}))")
    price = _price(schema, conditions)
    if price:
        # An item that comes back with a price that has just crossed the line is told of once.
        crossed = f"SELECT (source, source_id, changed_at) FROM due WHERE {tests[0]}"
        arrives = (
            f"(_kind <> 'change' OR _what = 'back in stock') AND (source, source_id, changed_at) NOT IN ({crossed})"
        )
        tests.append(f"({arrives} AND {is_under('_price', price, '_price_unit')})")
    return f"{_CAN_BE_BOUGHT} AND ({' OR '.join(tests)})"


def _shut_out_files(db: Connection, workspace: Layout) -> None:
    """A `where` may read no file. The batches stay open to the feed, which takes stamps from them."""
    if column(db, "SELECT current_setting('enable_external_access')") == [True]:
        rows = literal(f"{workspace.root / 'rows'}/")
        db.execute(f"SET allowed_directories = [{rows}]; SET enable_external_access = false")


def _keep_where(db: Connection, alert: Alert, columns: list[str]) -> None:
    """Leave in `due` the rows for which the person's own SQL holds. It is parsed alone, so it is one expression."""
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
        if(_was <> TRY_CAST(old_value::VARCHAR AS {DECIMAL}), _was::HUGEINT::VARCHAR, old_value::VARCHAR) AS was,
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


def _shared_pages(db: Connection, scope: Scope, urls: set[str]) -> set[tuple[str, str]]:
    """Those of these URLs from which a source read several items, each with that source."""
    shared = f"""SELECT source, url FROM {all_items(scope.timelines)} WHERE {one_of("url", urls)}
                 GROUP BY ALL HAVING count(*) > 1"""
    return set(db.execute(shared).fetchall())


def _match(values: dict[str, Any], *, is_from_list: bool) -> Match:
    news = ItemNews(**{key: values[key] for key in ItemNews.__struct_fields__})
    values = values | {"news": news, "is_from_list": is_from_list}
    return Match(*(values[field.name] for field in dataclasses.fields(Match)))


# Checking what was told, in the table `told`


def _hold(db: Connection, told: Sequence[ItemNews]) -> None:
    columns = {"number": pa.array(range(len(told)), pa.int64())}
    for key in ItemNews.__struct_fields__:
        kind = pa.timestamp("us", "UTC") if key.endswith("_at") else pa.string()
        columns[key] = pa.array([getattr(each, key) for each in told], kind)
    db.register("told", pa.table(columns))


def _owners(scope: Scope, claims: str) -> str:
    """SQL for the claims, each with its item's present `_key`, or null. A repair may have given it another key."""
    return f"""(
        SELECT claim.*, coalesce(same._key, renamed._key) AS _key FROM {claims} claim
        LEFT JOIN {_items(scope)} same ON same._source = claim.source AND same._key = claim.source_id
        LEFT JOIN (
            SELECT _source, _title, min(_key) AS _key, min(_first_seen) AS _first_seen FROM {_items(scope)}
            WHERE _title IN (SELECT title FROM {claims}) GROUP BY ALL HAVING count(*) = 1
        ) renamed ON renamed._source = claim.source AND renamed._title = claim.title
            AND (claim.kind <> 'new' OR renamed._first_seen = claim.changed_at))"""


def _withdrawn_changes(scope: Scope, claims: str) -> str:
    """SQL for the changes that do not stand, each with the likest of those that overlap it in time."""
    same = """(event.old_value::VARCHAR, event.new_value::VARCHAR, event.old_currency, event.new_currency)
        IS NOT DISTINCT FROM (claim.old_value, claim.new_value, claim.old_currency, claim.currency)"""
    return f"""
        SELECT * EXCLUDE (stands) FROM (
            SELECT DISTINCT ON (number) number, event.changed_at, event.previous_seen_at,
                event.old_value::VARCHAR AS old_value, event.new_value::VARCHAR AS new_value,
                event.old_currency, event.new_currency AS currency,
                {same} AND event.changed_at = claim.changed_at AS stands
            FROM (FROM {_owners(scope, claims)} WHERE kind = 'change') claim
            LEFT JOIN (FROM {log_table(scope.schema.table)} WHERE {ON_TIMELINE} AND new_value IS DISTINCT FROM old_value
                       AND ({LIVE_CHANGE} OR old_value IS NULL)) event
                ON event.source = claim.source AND event.source_id = claim._key AND event.field = claim.field
                AND (event.changed_at = claim.changed_at
                     OR (event.changed_at > claim.previous_seen_at AND event.previous_seen_at < claim.changed_at))
            ORDER BY number, {same} DESC, abs(epoch(event.changed_at) - epoch(claim.changed_at)))
        WHERE stands IS NOT TRUE"""


def _withdrawn_arrivals(scope: Scope, claims: str) -> str:
    """SQL for the new items that never were, and the relisted ones that had not gone or did not return."""
    return f"""
        SELECT number FROM {_owners(scope, claims)} claim
        WHERE (kind = 'new' AND _key IS NULL) OR (kind = 'back' AND NOT EXISTS (
            FROM (FROM {log_table(scope.schema.table)} WHERE {LIVE_CHANGE} AND field = 'listed') event
            WHERE event.source = claim.source AND event.source_id = claim._key AND event.new_value = 'true'
                AND event.changed_at > coalesce(claim.previous_seen_at, claim.changed_at - INTERVAL 1 SECOND)))"""


def _wrong_prices(scope: Scope, claims: str, price: str) -> str:
    """SQL for the new and relisted items whose `price` was another at the time."""
    arrivals = f"""FROM {claims} JOIN {_items(scope, price)} ON source = _source AND source_id = _key
        WHERE kind <> 'change' AND field = {literal(price)}"""
    return f"""
        SELECT number, changed_at, _price AS new_value, _price_unit AS currency
        FROM ({_with_value_then(arrivals, scope, price, "_price")})
        WHERE (_price, _price_unit) IS DISTINCT FROM (new_value, currency)"""
