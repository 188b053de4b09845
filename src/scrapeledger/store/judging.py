"""SQL that says what a change means: what happened, by how much, and how it compares with the past and the site.

The views, `changes`, the feed, the report and alerts all take these columns from here, so they cannot disagree.
"""

from scrapeledger.config.schema import Schema
from scrapeledger.sql import DECIMAL, literal, name, one_of
from scrapeledger.store.tables import TIMELINE_ORDER

PRICE, STOCK = "price_cents", "in_stock"

ABSURD_FACTOR = 10
_FEWEST_IN_A_SITE_MOVE = 5
_SAME_FACTOR = 0.02
"""Shops round their prices after a change of tax, so the factors differ by about this share."""


def described(schema: Schema, events: str) -> str:
    """A relation of `events`, each with `what` happened, and for a number the `percent` by which it moved.

    `what` is drop, rise, sold out, back in stock, delisted, relisted or changed. A change of currency is no move.
    """
    numbers = one_of("field", (field for field, spec in schema.fields.items() if spec.numeric))
    # TRY_CAST, because DuckDB may cast before it has filtered out the text fields.
    old, new = (f"CASE WHEN {numbers} THEN TRY_CAST({side}_value::VARCHAR AS {DECIMAL}) END" for side in ("old", "new"))
    is_stock = f"field = {literal(STOCK)} AND old_value IS NOT NULL AND {literal(has_stock(schema))}"
    return f"""(
        SELECT *, {_percent("_old", "_new")} AS percent,
            CASE WHEN _new < _old THEN 'drop' WHEN _new > _old THEN 'rise'
                 WHEN field = 'listed' THEN CASE WHEN new_value = 'true' THEN 'relisted' ELSE 'delisted' END
                 WHEN {is_stock} AND new_value = 'true' THEN 'back in stock'
                 WHEN {is_stock} AND new_value = 'false' THEN 'sold out'
                 ELSE 'changed' END AS what
        FROM (SELECT *, {old} AS _old, CASE WHEN old_currency IS NOT DISTINCT FROM new_currency THEN {new} END AS _new
              FROM {events}))"""


def judged(schema: Schema, changes: str) -> str:
    """As `described`, for all the changes of some items, each with what the item's past says of it.

    - `low_30d` and `lowest_before` are the lowest values in the 30 days before it, and ever.
    - `is_absurd` says that the new price is over ten times the one before, or under a tenth of it.
    - `was` and `true_percent` leave out an absurd price that this change comes back from.

    A past price is absurd if it is that far from most of the three before it and the two after it. It is no low.
    """
    is_money = is_of_money(schema)
    of_field = "PARTITION BY item_id, field, old_currency"
    return f"""(
        SELECT *, {_percent("was", "_new")} AS true_percent,
            coalesce({is_money} AND {_are_far("was", "_new")}, false) AS is_absurd
        FROM (
            SELECT *,
                min(_sane) OVER ({of_field} ORDER BY changed_at RANGE INTERVAL 30 DAY PRECEDING) AS low_30d,
                min(_sane) OVER so_far AS lowest_before,
                CASE WHEN _sane IS NULL AND {_are_far("_old", "_new")}
                     THEN last(_sane IGNORE NULLS) OVER so_far ELSE _old END AS was
            FROM (
                SELECT *, CASE WHEN NOT {is_money} OR len(_near) < 2
                    OR 2 * len(list_filter(_near, lambda _each: {_are_far("_each", "_old")})) <= len(_near)
                    THEN _old END AS _sane
                FROM (
                    SELECT *, list_filter([lag(_old, 3) OVER so_far, lag(_old, 2) OVER so_far, lag(_old) OVER so_far,
                        _new, lead(_new) OVER so_far], lambda _each: _each IS NOT NULL) AS _near
                    FROM {described(schema, changes)} WINDOW so_far AS ({of_field} ORDER BY {TIMELINE_ORDER})))
            WINDOW so_far AS ({of_field} ORDER BY {TIMELINE_ORDER})))"""


def site_moves(schema: Schema, changes: str, items: str) -> str:
    """A relation of those `changes` by which most of a source's prices moved in one run, and by one factor.

    Each has its `id`, `source`, `run_id` and `field`, the common `site_percent`, when that began as `site_moved_at`,
    how many items `site_moved` so, and how many were `site_priced`.
    """
    prices = prices_to_pay(schema)
    has_price = " OR ".join([*(f"item.{name(field)} IS NOT NULL" for field in prices), "false"])
    return f"""(
        WITH _moves AS (
            FROM (SELECT id, source, run_id, field, changed_at, percent,
                      median(percent) OVER (PARTITION BY source, run_id, field) AS site_percent
                  FROM {described(schema, changes)} WHERE {one_of("field", prices)} AND percent IS NOT NULL)
            WHERE abs(percent - site_percent) <= least({_SAME_FACTOR} * (100 + site_percent), abs(site_percent) / 4)
        ), _runs AS (
            SELECT source, run_id, field, min(changed_at) AS site_moved_at, count(*) AS site_moved FROM _moves
            GROUP BY ALL HAVING site_moved >= {_FEWEST_IN_A_SITE_MOVE}
        )
        SELECT * EXCLUDE (changed_at, percent) FROM _moves JOIN (
            SELECT _runs.*, count(*) AS site_priced FROM _runs JOIN {items} item ON item.source = _runs.source
            WHERE ({has_price}) AND first_seen < site_moved_at AND coalesce(delisted_at > site_moved_at, true)
            GROUP BY ALL HAVING 2 * site_moved > site_priced
        ) USING (source, run_id, field))"""


def moved_by(percent: str, least: str) -> str:
    """SQL for whether a move is that large. It is rounded, so that an exact share is not lost to a double's last digit.

    A move from zero has no percentage, and is large enough.
    """
    return f"coalesce(round(abs({percent}), 9) >= {least}, true)"


def is_of_money(schema: Schema) -> str:
    """SQL for whether a change is to a money field."""
    return one_of("field", (field for field, spec in schema.fields.items() if spec.type == "money"))


def prices_to_pay(schema: Schema) -> list[str]:
    """The price, or else every tracked money field."""
    money = [field for field in schema.tracked if schema.fields[field].type == "money"]
    return [PRICE] if PRICE in money else money


def has_stock(schema: Schema) -> bool:
    """Whether its items can sell out."""
    return STOCK in schema.tracked and schema.fields[STOCK].type == "boolean"


def _percent(old: str, new: str) -> str:
    return f"100 * coalesce(TRY({new} - {old})::DOUBLE, {new}::DOUBLE - {old}::DOUBLE) / nullif(abs({old}), 0)"


def _are_far(one: str, other: str) -> str:
    one, other = f"abs({one}::DOUBLE)", f"abs({other}::DOUBLE)"
    return f"({one} > {ABSURD_FACTOR} * {other} OR {other} > {ABSURD_FACTOR} * {one})"
