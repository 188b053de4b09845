"""A field's value as people read it."""

from datetime import datetime
from decimal import Decimal

from scrapeledger.page.money import show_money
from scrapeledger.workspace.schema import Schema

NO_VALUE = "–"


def show_value(schema: Schema, field: str, value: object, currency: str | None) -> str:
    match value:
        case None:
            return NO_VALUE
        case bool():
            return "yes" if value else "no"
        case int() if schema.fields[field].type == "money":
            return show_money(value, currency)
        case Decimal():
            digits = f"{value:f}"
            return digits.rstrip("0").rstrip(".") if "." in digits else digits
        case datetime():
            return f"{value:%Y-%m-%d %H:%M:%S} UTC"
    return str(value)
