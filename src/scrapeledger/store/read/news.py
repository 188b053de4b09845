"""What an alert asks of the store: which rows of the delivery feed meet its conditions, and which it told wrongly."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal

import duckdb
import msgspec
import pyarrow as pa

from scrapeledger.config.alerts import Alert, Conditions
from scrapeledger.config.schema import CURRENCY, Schema
from scrapeledger.errors import UsageError
from scrapeledger.formats.money import minor_digits
from scrapeledger.sql import DECIMAL, Connection, column, count, literal, name, one_of, to_json
from scrapeledger.store.read.changes import Selection
from scrapeledger.store.read.feed import Cursor, feed_query
from scrapeledger.store.read.scopes import Scope, prices_to_pay, scopes_of, stated_page_of, text_of, title_of
from scrapeledger.store.tables import ON_TIMELINE, TIMELINE_ORDER, log_table, logged_value, stale_currency
from scrapeledger.store.views import LIVE_CHANGE, all_items
from scrapeledger.workspace.layout import Layout

_STOCK = "in_stock"
_UNSPACED_SCRIPT = re.compile("[\u0e00-\u0eff\u2e80-\ud7af]")
"""Thai, Lao, Chinese, Japanese and Korean, where no space marks the end of a word."""


class ItemNews(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One thing that befell an item, in terms that outlast a rebuild. The alerts' state file keeps these names."""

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
    is_lowest: bool
    share: float | None
    """By how much a number moved: -0.2 is a fall of a fifth."""
    is_from_list: bool
    """Other items were read from `url` too."""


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
        problem = f"there is no tracked field {_STOCK!r}. Name the boolean that says so with `field`"
        raise alert.mistake(conditions.on_stock[0], problem)
    if conditions.words and all(title_of(schema).startswith("NULL") for schema in schemas):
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
) -> tuple[list[Match], int]:
    """The `most` biggest matches since `cursor` that are not `told`, and how many there are in all."""
    _shut_out_files(db, workspace)
    _hold(db, told)
    matches: list[Match] = []
    total = 0
    for scope in alert_scopes(db, workspace, alert):
        sources = frozenset(timeline.source for timeline in scope.timelines)
        in_spans = _in_spans([span for span in spans if span.source in sources])
        since = min((span.start for span in spans), default=None)
        feed = feed_query(db, workspace, Selection(sources=sources, since=since), cursor)
        _gather(db, scope, alert.conditions, feed, in_spans)
        _keep_matches(db, scope.schema, alert.conditions)
        if alert.conditions.where:
            _keep_where(db, alert, column(db, f"DESCRIBE {feed}"))
        found = db.sql(
            f"""SELECT *, count(*) OVER () AS total FROM ({_as_news(scope.schema, alert.conditions)}) news
                WHERE NOT EXISTS (
                    FROM told WHERE (told.source, told.source_id, told.kind) = (news.source, news.source_id, news.kind)
                        AND (news.kind = 'new' OR told.changed_at = news.changed_at)
                        AND (news.kind <> 'change' OR told.field = news.field))
                ORDER BY abs(share) DESC NULLS LAST, changed_at DESC, source, source_id, field LIMIT {most}"""
        )
        rows = found.to_arrow_table().to_pylist()
        if rows:
            total += rows[0]["total"]
            lists = _shared_pages(db, scope, {row["url"] for row in rows if row["url"]})
            matches += [_match(row, is_from_list=(row["source"], row["url"]) in lists) for row in rows]
    matches.sort(key=lambda match: abs(match.share or 0), reverse=True)
    return matches[:most], total


def find_withdrawn(
    db: Connection, workspace: Layout, told: Sequence[ItemNews], *, with_prices: bool
) -> dict[ItemNews, ItemNews | None]:
    """What the store does not bear out of `told`, each with what stands in its place, if anything does.

    The feed's retractions go by ids, which a rebuild changes, so this goes by the item, the field and the time.
    `with_prices` counts the price of a new or relisted item as part of the claim.
    """
    if not told:
        return {}
    _hold(db, told)
    withdrawn: dict[ItemNews, ItemNews | None] = {}
    for scope in scopes_of(db, workspace, ()):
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
    return named or [field for field in booleans if field == _STOCK]


def _price(schema: Schema, conditions: Conditions) -> str | None:
    """The number that is given for a new or relisted item."""
    return next(iter(_numbers(schema, conditions)), None)


def _items(scope: Scope, price: str | None = None) -> str:
    """SQL for the items, under names that no column of the feed has."""
    schema = scope.schema
    price_now = currency = "NULL::VARCHAR"
    if price:
        price_now = f"({to_json(logged_value(schema, price, 'item'), schema.fields[price].type)})::VARCHAR"
    if price and schema.is_priced(price):
        currency = f"coalesce(item.{stale_currency(price)}, {text_of(schema, CURRENCY)})"
    return f"""(
        SELECT item.source AS _source, item.source_id AS _key,
            item.first_seen AS _first_seen, item.last_seen AS _last_seen,
            {title_of(schema)} AS _title, {stated_page_of(schema)} AS _own_page,
            {price_now} AS _price_now, {currency} AS _currency,
            list_concat([item.source_id, {text_of(schema, "sku")}], list_transform(_keys, lambda _held: _held.key))
                AS _codes
        FROM {all_items(scope.timelines)} item)"""


def _is_one_of(keys: Sequence[str]) -> str:
    return f"list_has_any(_codes, [{', '.join(map(literal, keys))}])"


def _has_word(word: str) -> str:
    """SQL for whether the title has the word or its plural, in any case and with any accents."""
    title = "lower(strip_accents(_title))"
    if _UNSPACED_SCRIPT.search(word):
        return f"contains(lower(_title), lower({literal(word)}))"
    pattern = rf"'(^|[^\pL\pN])' || regexp_escape(lower(strip_accents({literal(word)}))) || '(e?s)?($|[^\pL\pN])'"
    return f"regexp_matches({title}, {pattern})"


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


def _with_price_then(rows: str, scope: Scope, price: str | None) -> str:
    """SQL for `rows`, which have an item's columns, with its `_price` and that one's `_unit` at `changed_at`."""
    return f"""
        SELECT given.*, CASE WHEN next.moment IS NULL THEN _price_now ELSE next.value END AS _price,
            CASE WHEN next.moment IS NULL THEN _currency ELSE next.unit END AS _unit
        FROM ({rows}) given ASOF LEFT JOIN (
            SELECT source, source_id, changed_at AS moment,
                arg_min_null(old_value::VARCHAR, {TIMELINE_ORDER}) AS value,
                arg_min_null(old_currency, {TIMELINE_ORDER}) AS unit
            FROM {log_table(scope.schema.table)}
            WHERE field = {literal(price)} AND {ON_TIMELINE} AND changed_at > (SELECT min(changed_at) FROM ({rows}))
            GROUP BY ALL
        ) next ON next.source = given.source AND next.source_id = given.source_id AND given.changed_at < next.moment"""


# Matching, in the temporary table `due`


def _gather(db: Connection, scope: Scope, conditions: Conditions, feed: str, in_spans: str) -> None:
    """Fill `due` with what the site did to the chosen items."""
    price = _price(scope.schema, conditions)
    tests = ["(op = 'new' OR (op = 'change' AND cause = 'site'))", f"({in_spans})", *map(_has_word, conditions.words)]
    if conditions.items:
        tests.append(_is_one_of(conditions.items))
    old, new = (f"TRY_CAST({side}_value::VARCHAR AS DOUBLE)" for side in ("old", "new"))
    numbers = (field for field, spec in scope.schema.fields.items() if spec.numeric)
    db.execute(
        f"""CREATE OR REPLACE TEMP TABLE chosen AS
            SELECT *,
                CASE WHEN field IS NULL THEN 'new' WHEN field = 'listed' AND new_value = 'true' THEN 'back'
                     ELSE 'change' END AS _kind,
                CASE WHEN {one_of("field", numbers)} AND old_currency IS NOT DISTINCT FROM currency AND {new} <> {old}
                     THEN ({new} - {old}) / abs({old}) END AS _share,
                false AS _is_lowest
            FROM ({feed}) JOIN {_items(scope, price)} ON source = _source AND source_id = _key
            WHERE {" AND ".join(tests)}"""
    )
    db.execute(f"CREATE OR REPLACE TEMP TABLE due AS {_with_price_then('FROM chosen', scope, price)}")


def _keep_matches(db: Connection, schema: Schema, conditions: Conditions) -> None:
    """Leave in `due` the rows that meet any of the conditions on what happened."""
    numbers, flags = _numbers(schema, conditions), _flags(schema, conditions)
    is_number, is_flag = one_of("field", numbers), one_of("field", flags)
    tests = []
    if conditions.below is not None:
        tests += _below(db, schema, conditions)
    # Rounded, so that a fall of exactly the share is not lost to a double's last digit.
    if conditions.drop is not None:
        tests.append(f"{is_number} AND _share < 0 AND round(-100 * _share, 9) >= {literal(conditions.drop)}")
    if conditions.rise is not None:
        tests.append(f"{is_number} AND _share > 0 AND round(100 * _share, 9) >= {literal(conditions.rise)}")
    if conditions.lowest:
        _mark_lowest(db, schema, is_number)
        tests.append("_is_lowest")
    if conditions.back_in_stock:
        tests.append(f"{is_flag} AND old_value = 'false' AND new_value = 'true'")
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


def _below(db: Connection, schema: Schema, conditions: Conditions) -> list[str]:
    """SQL tests for a number that crosses the line, or that is under it when it or its item appears."""
    currencies = column(db, "SELECT currency FROM due UNION SELECT _unit FROM due")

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
        was_over = f"old_currency IS NOT DISTINCT FROM currency AND NOT {is_under('old_value', field, 'currency')}"
        is_below = f"field = {literal(field)} AND {is_under('new_value', field, 'currency')}"
        tests.append(f"{is_below} AND (old_value IS NULL OR {was_over})")
    price = _price(schema, conditions)
    if price:
        # An item that comes back with a price that has just crossed the line is told of once.
        crossed = f"SELECT (source, source_id, changed_at) FROM due WHERE {tests[0]}"
        arrives = f"_kind <> 'change' AND (source, source_id, changed_at) NOT IN ({crossed})"
        tests.append(f"{arrives} AND {is_under('_price', price, '_unit')}")
    return tests


def _mark_lowest(db: Connection, schema: Schema, is_number: str) -> None:
    """Each earlier value is the old value of an event up to this one."""
    db.execute(
        f"""UPDATE due SET _is_lowest = true
            WHERE op = 'change' AND {is_number} AND TRY_CAST(new_value::VARCHAR AS {DECIMAL}) < (
                SELECT min(TRY_CAST(event.old_value::VARCHAR AS {DECIMAL})) FROM {log_table(schema.table)} event
                WHERE event.source = due.source AND event.source_id = due.source_id AND event.field = due.field
                    AND event.changed_at <= due.changed_at AND event.old_currency IS NOT DISTINCT FROM due.currency
                    AND {ON_TIMELINE})"""
    )


def _shut_out_files(db: Connection, workspace: Layout) -> None:
    """A `where` may read no file. The batches stay open to the feed, which takes stamps from them."""
    if column(db, "SELECT current_setting('enable_external_access')") == [True]:
        paths = [literal(str(workspace.root / file)) for file in column(db, "SELECT file FROM _ledger.batches")]
        db.execute(f"SET allowed_paths = [{', '.join(paths)}]; SET enable_external_access = false")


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
    shared = """_kind AS kind, table_name, source, source_id, changed_at, previous_seen_at, title, url,
        _own_page AS own_page, _is_lowest AS is_lowest, _share AS share"""
    return f"""
        SELECT {shared}, field, old_value::VARCHAR AS old_value, new_value::VARCHAR AS new_value, old_currency,
            currency, current_value::VARCHAR AS current_value
        FROM due WHERE _kind = 'change'
        UNION ALL
        SELECT {shared}, {literal(_price(schema, conditions))}, NULL, _price, NULL, _unit, _price_now
        FROM due WHERE _kind <> 'change'"""


def _shared_pages(db: Connection, scope: Scope, urls: set[str]) -> set[tuple[str, str]]:
    """Those of these URLs from which a source read several items, each with that source."""
    shared = f"""SELECT source, url FROM {all_items(scope.timelines)} WHERE {one_of("url", urls)}
                 GROUP BY ALL HAVING count(*) > 1"""
    return set(db.execute(shared).fetchall())


def _match(values: dict[str, Any], *, is_from_list: bool) -> Match:
    news = ItemNews(**{key: values[key] for key in ItemNews.__struct_fields__})
    beside = {key: values[key] for key in ("url", "own_page", "current_value", "is_lowest", "share")}
    return Match(news, **beside, is_from_list=is_from_list)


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
        SELECT number, changed_at, _price AS new_value, _unit AS currency
        FROM ({_with_price_then(arrivals, scope, price)})
        WHERE (_price, _unit) IS DISTINCT FROM (new_value, currency)"""
