"""Checking the news that an alert has sent against what the store says today, since a repair may have changed it."""

from collections.abc import Sequence

import msgspec

from scrapeledger.sql import Connection, literal, one_of
from scrapeledger.store.read.changes import dicts
from scrapeledger.store.read.news import ItemNews, item_columns, register_sent, with_value_then
from scrapeledger.store.read.selection import StoredTable, stored_tables
from scrapeledger.store.tables import ON_TIMELINE
from scrapeledger.store.views import LIVE_CHANGE
from scrapeledger.workspace.layout import Layout


def find_withdrawn(
    db: Connection, workspace: Layout, sent: Sequence[ItemNews], *, with_prices: bool
) -> dict[ItemNews, ItemNews | None]:
    """The news in `sent` that is no longer true, each with its corrected form, or None if it did not happen.

    This goes by the item, the field and the time, since ids change when the store is rebuilt. The store must have the
    sources. With `with_prices`, the price of a new or relisted item is checked too.
    """
    if not sent:
        return {}
    register_sent(db, sent)
    withdrawn: dict[ItemNews, ItemNews | None] = {}
    for table in stored_tables(db, workspace, {each.source for each in sent}):
        claims = f"(FROM sent WHERE table_name = {literal(table.schema.table)} AND {one_of('source', table.sources)})"
        queries = [_withdrawn_changes(table, claims), _withdrawn_arrivals(table, claims)]
        if with_prices:
            prices = {each.field for each in sent if each.kind != "change"}
            queries += (_wrong_prices(table, claims, field) for field in table.schema.tracked if field in prices)
        for query in queries:
            for values in dicts(db, query):
                claim = sent[values.pop("number")]
                instead = None
                if values.get("changed_at"):
                    instead = msgspec.structs.replace(claim, **values)
                withdrawn.setdefault(claim, instead)
    return withdrawn


def _with_current_keys(table: StoredTable, claims: str) -> str:
    """SQL for the claims, each with its item's present `_key`, or null. A repair may have given it another key."""
    return f"""(
        SELECT claim.*, coalesce(same._key, renamed._key) AS _key FROM {claims} claim
        LEFT JOIN {item_columns(table)} same ON same._source = claim.source AND same._key = claim.source_id
        LEFT JOIN (
            SELECT _source, _title, min(_key) AS _key, min(_first_seen) AS _first_seen FROM {item_columns(table)}
            WHERE _title IN (SELECT title FROM {claims}) GROUP BY ALL HAVING count(*) = 1
        ) renamed ON renamed._source = claim.source AND renamed._title = claim.title
            AND (claim.kind <> 'new' OR renamed._first_seen = claim.changed_at))"""


def _withdrawn_changes(table: StoredTable, claims: str) -> str:
    """SQL for the sent changes that the log no longer has, each with the closest one that overlaps it in time."""
    same = """(event.old_value::VARCHAR, event.new_value::VARCHAR, event.old_currency, event.new_currency)
        IS NOT DISTINCT FROM (claim.old_value, claim.new_value, claim.old_currency, claim.currency)"""
    return f"""
        SELECT * EXCLUDE (stands) FROM (
            SELECT DISTINCT ON (number) number, event.changed_at, event.previous_seen_at,
                event.old_value::VARCHAR AS old_value, event.new_value::VARCHAR AS new_value,
                event.old_currency, event.new_currency AS currency,
                {same} AND event.changed_at = claim.changed_at AS stands
            FROM (FROM {_with_current_keys(table, claims)} WHERE kind = 'change') claim
            LEFT JOIN (FROM {table.log} WHERE {ON_TIMELINE} AND new_value IS DISTINCT FROM old_value
                       AND ({LIVE_CHANGE} OR old_value IS NULL)) event
                ON event.source = claim.source AND event.source_id = claim._key AND event.field = claim.field
                AND (event.changed_at = claim.changed_at
                     OR (event.changed_at > claim.previous_seen_at AND event.previous_seen_at < claim.changed_at))
            ORDER BY number, {same} DESC, abs(epoch(event.changed_at) - epoch(claim.changed_at)))
        WHERE stands IS NOT TRUE"""


def _withdrawn_arrivals(table: StoredTable, claims: str) -> str:
    """SQL for the new items that never existed, and the relisted ones that had not gone or did not return."""
    return f"""
        SELECT number FROM {_with_current_keys(table, claims)} claim
        WHERE (kind = 'new' AND _key IS NULL) OR (kind = 'back' AND NOT EXISTS (
            FROM (FROM {table.log} WHERE {LIVE_CHANGE} AND field = 'listed') event
            WHERE event.source = claim.source AND event.source_id = claim._key AND event.new_value = 'true'
                AND event.changed_at > coalesce(claim.previous_seen_at, claim.changed_at - INTERVAL 1 SECOND)))"""


def _wrong_prices(table: StoredTable, claims: str, price: str) -> str:
    """SQL for the new and relisted items whose `price` was another at the time."""
    arrivals = f"""FROM {claims} JOIN {item_columns(table, price)} ON source = _source AND source_id = _key
        WHERE kind <> 'change' AND field = {literal(price)}"""
    return f"""
        SELECT number, changed_at, _price AS new_value, _price_unit AS currency
        FROM ({with_value_then(arrivals, table, price, "_price")})
        WHERE (_price, _price_unit) IS DISTINCT FROM (new_value, currency)"""
