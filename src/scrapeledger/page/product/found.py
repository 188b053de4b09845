"""What the product reader gives for one field, and how the findings of two sources combine."""

from collections.abc import Iterable
from decimal import Decimal
from typing import NamedTuple


class Found(NamedTuple):
    """A value and where it came from. An unreadable one is None, with the `raw` text and the `problem`."""

    value: object
    branch: str
    raw: str | None = None
    problem: str | None = None


Row = dict[str, Found]

PRICES = frozenset({"price_cents", "list_price_cents"})
# What the variants of a product have in common.
SHARED = frozenset({"title", "brand", "category", "rating", "review_count", "description", "image_url", "product_url"})


def row_of(**fields: Found | None) -> Row:
    return {name: found for name, found in fields.items() if found}


def value_in(row: Row, name: str) -> object:
    return row[name].value if name in row else None


def shared_part(row: Row) -> Row:
    return {name: found for name, found in row.items() if name in SHARED}


def is_priced(row: Row) -> bool:
    return value_in(row, "price_cents") is not None


def filled(row: Row, other: Row) -> Row:
    """`row` with its gaps filled from `other`. A price keeps the list price and currency that it came with."""
    if is_priced(other) and not is_priced(row):
        rest = {name: found for name, found in row.items() if name not in PRICES}
        return other | rest | row_of(currency=other.get("currency"))
    if is_priced(row) and value_in(row, "price_cents") != value_in(other, "price_cents"):
        other = {name: found for name, found in other.items() if name not in PRICES}
    return other | row


def best_offer(rows: Iterable[Row]) -> Row:
    """The cheapest that can be ordered. The order of the rows never decides, since sites shuffle them."""

    def rank(row: Row) -> tuple[bool, bool, Decimal, str]:
        price = value_in(row, "price_cents")
        sold_out = value_in(row, "in_stock") is False
        return price is None, sold_out, price if isinstance(price, Decimal) else Decimal(0), repr(sorted(row.items()))

    first, *others = rows
    return min(first, *others, key=rank) if others else first
