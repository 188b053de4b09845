"""Matched pairs of items in the store, and the view that says who undercuts us.

The pairs are a copy of the user's `matches.csv`. The view works from the log, so a repair puts its dates right too.
"""

from collections.abc import Collection, Mapping
from datetime import datetime
from typing import NamedTuple

import pyarrow as pa

from scrapeledger.config.schema import CURRENCY, Schema
from scrapeledger.errors import Error, UsageError
from scrapeledger.sql import Connection, commas, count, literal, name, one_of, registered, transaction
from scrapeledger.store import connection, ledger
from scrapeledger.store.judging import PRICE, STOCK, has_stock, prices_to_pay
from scrapeledger.store.read.selection import has_words, stated_page_of, stored_tables, text_of, title_of
from scrapeledger.store.tables import ON_TIMELINE, VALUE_BEFORE, log_table
from scrapeledger.store.views import all_items, current_value
from scrapeledger.workspace.layout import Layout

_LONGEST_UNSEEN = "INTERVAL 7 DAY"


class Pair(NamedTuple):
    """One of our items, and the same product at another source."""

    source: str
    source_id: str
    other_source: str
    other_source_id: str


_NO_PAIRS = f"(SELECT {commas(f'NULL::VARCHAR AS {part}' for part in Pair._fields)} WHERE false)"


class Offer(NamedTuple):
    """An item, with the fields that `match` compares."""

    source_id: str
    title: str | None
    brand: str | None
    sku: str | None
    gtin: str | None
    price_cents: int | None
    currency: str | None
    is_listed: bool
    urls: list[str | None]
    """Where its page was, what was asked for, and last the address that the page states."""


def schema_of(db: Connection, workspace: Layout, source: str) -> Schema:
    """The schema in which the source has prices."""
    for table in stored_tables(db, workspace, [source]):
        if PRICE in prices_to_pay(table.schema):
            return table.schema
    raise UsageError(f"The store has no items of {source!r} with a {PRICE}. Run `scrape-cli run` or `import` first.")


def sources_beside(db: Connection, schema: Schema) -> list[str]:
    """The sources that fill the schema's table."""
    return [line.source for line in ledger.timelines(db) if line.table == schema.table]


def read_offers(db: Connection, schema: Schema, source: str) -> list[Offer]:
    """A source's items in the order of their keys."""
    timeline = ledger.timeline_of(db, source, schema.table)
    if timeline is None:
        return []
    texts = commas(text_of(schema, field) for field in ("brand", "sku", "gtin"))
    found = db.execute(
        f"""SELECT source_id, {title_of(schema)}, {texts}, {current_value(schema, PRICE)}, {text_of(schema, CURRENCY)},
                delisted_at IS NULL, [url, requested_url, {stated_page_of(schema)}]
            FROM {all_items([timeline])} item ORDER BY source_id"""
    )
    return list(map(Offer._make, found.fetchall()))


def stored_pairs(db: Connection) -> set[Pair] | None:
    """The pairs in the store, or None if none were ever saved."""
    if not count(db, "SELECT count(*) FROM duckdb_tables() WHERE schema_name = '_ledger' AND table_name = 'matches'"):
        return None
    return set(map(Pair._make, db.execute("FROM _ledger.matches").fetchall()))


def save_pairs(workspace: Layout, pairs: Collection[Pair], wait: float) -> None:
    """Put these in place of the store's pairs, and make the view for each schema that has prices."""
    rows = pa.table({part: pa.array([getattr(pair, part) for pair in pairs], pa.string()) for part in Pair._fields})
    with connection.writing(workspace, wait) as db, transaction(db), registered(db, "pairs", rows):
        schemas = [schema for schema in ledger.schemas(db).values() if PRICE in prices_to_pay(schema)]
        views = [f"{schema.entity}_rivals" for schema in schemas]
        taken = f"SELECT count(*) FROM information_schema.tables WHERE {one_of('lower(table_name)', views)}"
        if stored_pairs(db) is None and count(db, taken):
            raise Error(f"The store needs the name {commas(views)} for a view. Rename yours, and try again.")
        db.execute("CREATE OR REPLACE TABLE _ledger.matches AS FROM pairs")
        for schema, view in zip(schemas, views, strict=True):
            db.execute(f"CREATE OR REPLACE VIEW main.{name(view)} AS {_rivals(schema)}")
        ledger.save_commit(db, ledger.next_commit(db))


def read_rivals(db: Connection, schema: Schema, ours: str, *, keys: Collection[str] = (), words: str = "") -> pa.Table:
    """The matched pairs of the source `ours`. Those in which the rival is cheaper come first, the widest gap on top."""
    tests = [f"source = {literal(ours)}"]
    if keys:
        tests.append(f"({one_of('source_id', keys)} OR {one_of('other_source_id', keys)})")
    if words:
        tests.append(has_words("title", words))
    # A store that was never given a pair has no view.
    rows = f"({_rivals(schema)})" if stored_pairs(db) is not None else f"({_rivals(schema, _NO_PAIRS)})"
    order = "cheaper_since IS NULL, gap_percent NULLS LAST, source, source_id, other_source, other_source_id"
    return db.sql(f"FROM {rows} WHERE {' AND '.join(tests)} ORDER BY {order}").to_arrow_table()


def find_false_undercuts(db: Connection, schema: Schema, claims: Mapping[Pair, datetime]) -> list[Pair]:
    """The pairs in which the rival has not been cheaper from the claimed time on, as the log now has it.

    A store that has seen neither item since then, as after a restore, proves nothing.
    """
    if not claims:
        return []
    rows = pa.Table.from_pylist([pair._asdict() | {"claimed": moment} for pair, moment in claims.items()])
    with registered(db, "claims", rows):
        found = db.execute(
            f"""{_judged_pairs(schema, "claims")}
                SELECT pair.* EXCLUDE (claimed) FROM (
                    SELECT *, lead(moment) OVER (PARTITION BY our_id, their_id ORDER BY moment) AS until FROM _judged
                ) JOIN _pairs USING (our_id, their_id)
                WHERE greatest(ours.last_seen, theirs.last_seen) >= pair.claimed AND until > pair.claimed IS NOT false
                GROUP BY ALL HAVING NOT bool_or(is_cheaper) ORDER BY ALL"""
        )
        return list(map(Pair._make, found.fetchall()))


def _judged_pairs(schema: Schema, matches: str) -> str:
    """A WITH clause: `_pairs` has both items of each match, and `_judged` says when the rival was cheaper."""
    stock = f"item.{name(STOCK)}" if has_stock(schema) else "NULL::BOOLEAN"
    stated = stated_page_of(schema)
    page = f"CASE WHEN url IS NULL OR {_host(stated)} = {_host('url')} THEN {stated} ELSE url END"
    return f"""
        WITH _offers AS (
            SELECT id, source, source_id, {title_of(schema)} AS title, item.{PRICE} AS price, {stock} AS in_stock,
                {text_of(schema, CURRENCY)} AS currency, {page} AS page, last_seen,
                CASE WHEN delisted_at IS NOT NULL THEN 'delisted'
                     WHEN list_contains(stale_fields, {literal(PRICE)}) OR last_seen < _whole_run
                         OR last_seen < _last_run - {_LONGEST_UNSEEN} THEN 'stale'
                     WHEN item.{PRICE} IS NULL THEN 'no price' END AS flaw
            FROM main.{name(schema.table)} item LEFT JOIN (
                SELECT source, max(started_at) FILTER (complete) AS _whole_run, max(ended_at) AS _last_run
                FROM main.runs GROUP BY source) USING (source)
        ), _pairs AS (
            SELECT pair, ours, theirs, ours.id AS our_id, theirs.id AS their_id FROM {matches} pair
            JOIN _offers ours ON ours.source = pair.source AND ours.source_id = pair.source_id
            JOIN _offers theirs ON theirs.source = other_source AND theirs.source_id = other_source_id
        ), _states AS (
            {_states(schema, "SELECT unnest([our_id, their_id]) FROM _pairs")}
        ), _moments AS (
            SELECT our_id, their_id, moment FROM _pairs JOIN _states ON id = our_id
            UNION SELECT our_id, their_id, moment FROM _pairs JOIN _states ON id = their_id
        ), _judged AS (
            SELECT our_id, their_id, _moments.moment, coalesce(
                theirs.price < ours.price AND theirs.currency IS NOT DISTINCT FROM ours.currency
                    AND ours.listed AND theirs.listed AND theirs.in_stock IS NOT false, false) AS is_cheaper
            FROM _moments
            ASOF LEFT JOIN _states ours ON ours.id = our_id AND _moments.moment >= ours.moment
            ASOF LEFT JOIN _states theirs ON theirs.id = their_id AND _moments.moment >= theirs.moment
        )"""


def _rivals(schema: Schema, matches: str = "_ledger.matches") -> str:
    """SQL for the view. `cheaper_since` is the start of the newest unbroken time in which the rival was cheaper."""
    return f"""
        {_judged_pairs(schema, matches)}, _since AS (
            SELECT our_id, their_id, min(moment) AS since FROM (
                FROM _judged QUALIFY bool_and(is_cheaper) OVER (PARTITION BY our_id, their_id ORDER BY moment DESC))
            GROUP BY ALL
        )
        SELECT ours.source, ours.source_id, ours.title, ours.price AS price_cents, ours.currency,
            theirs.source AS other_source, theirs.source_id AS other_source_id, theirs.title AS other_title,
            theirs.price AS other_price_cents, theirs.currency AS other_currency,
            CASE WHEN ours.currency IS NOT DISTINCT FROM theirs.currency THEN
                100 * (theirs.price::DOUBLE - ours.price) / nullif(ours.price, 0) END AS gap_percent,
            theirs.in_stock AS other_in_stock,
            coalesce(theirs.flaw, CASE WHEN NOT theirs.in_stock THEN 'sold out'
                WHEN ours.currency IS DISTINCT FROM theirs.currency THEN 'other currency' END,
                'ours: ' || ours.flaw) AS left_out,
            CASE WHEN left_out IS NULL THEN since END AS cheaper_since, theirs.page AS other_url
        FROM _pairs LEFT JOIN _since USING (our_id, their_id)"""


def _host(url: str) -> str:
    """SQL for a URL's host. A page may state any address as its own, so only one on the fetched site is used."""
    return rf"regexp_extract({url}, '^https?://(www\.)?([^/?#]+)', 2)"


def _states(schema: Schema, ids: str) -> str:
    """SQL for the price, currency, stock and listing of these items from each moment on.

    A value is the old value of the item's next event, or today's if no event follows.
    """
    today = {
        "price": (PRICE, f"item.{PRICE}", "BIGINT"),
        "currency": (CURRENCY, text_of(schema, CURRENCY), "VARCHAR"),
        "in_stock": (STOCK, f"item.{name(STOCK)}" if has_stock(schema) else "NULL", "BOOLEAN"),
        "listed": ("listed", "delisted_at IS NULL", "BOOLEAN"),
    }
    fields = [field for field, _, _ in today.values()]
    before = commas(
        f"{VALUE_BEFORE} FILTER (field = {literal(field)}) AS _{each}" for each, (field, _, _) in today.items()
    )
    following = commas(f"first(_{each} IGNORE NULLS) OVER later AS _{each}" for each in today)
    then = commas(
        f"CASE WHEN _{each} IS NULL THEN {now} ELSE (_{each}.value ->> '$')::{kind} END AS {each}"
        for each, (_, now, kind) in today.items()
    )
    return f"""
        SELECT id, moment, {then} FROM (
            SELECT id, moment, {following} FROM (
                SELECT item_id AS id, changed_at AS moment, {before} FROM {log_table(schema.table)}
                WHERE {ON_TIMELINE} AND {one_of("field", fields)} AND item_id IN ({ids}) GROUP BY 1, 2
                UNION ALL BY NAME SELECT id, first_seen AS moment FROM main.{name(schema.table)} WHERE id IN ({ids}))
            WINDOW later AS (PARTITION BY id ORDER BY moment ROWS BETWEEN 1 FOLLOWING AND UNBOUNDED FOLLOWING)
        ) JOIN main.{name(schema.table)} item USING (id)"""
