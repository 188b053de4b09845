"""`history`: one number of one item over time."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal

from scrapeledger.audit.catalog import prices_to_pay
from scrapeledger.audit.item import Item
from scrapeledger.workspace.schema import CURRENCY
from scrapeledger.workspace.times import Window


@dataclass(frozen=True)
class Series:
    field: str
    currency: str | None
    steps: list[tuple[datetime, Decimal | int | None]]
    """Each value holds until the next. None while the item was delisted, had no value, or was in another currency."""


def series(item: Item, fields: Sequence[str], window: Window) -> Series | None:
    """The first number among `fields`. By default the price to pay, or else the number that changed most often."""
    schema, present = item.schema, item.present
    numbers = [name for name in schema.tracked if schema.fields[name].numeric]
    if fields:
        field = next((name for name in fields if name in numbers), None)
    else:
        field = max(prices_to_pay(schema) or numbers, key=lambda name: len(item.timeline(name)), default=None)
    if present is None or field is None:
        return None
    start = max(present.first_seen, window.since or present.first_seen)
    end = min(present.last_seen, window.until or present.last_seen)
    priced = schema.is_priced(field)
    currency = item.logged_at(CURRENCY, end) if priced else None

    def value_at(moment: datetime) -> Decimal | int | None:
        comparable = not priced or item.logged_at(CURRENCY, moment) in (currency, None)
        return item.logged_at(field, moment) if comparable and item.logged_at("listed", moment) else None

    turns = {event.changed_at for name in (field, "listed", CURRENCY) for event in item.timeline(name)}
    steps = [(moment, value_at(moment)) for moment in sorted({start, end, *turns}) if start <= moment <= end]
    return Series(field, currency, steps) if start < end and any(value is not None for _, value in steps) else None
