"""A percentage as a person types it, in an option or a file."""

import re
from decimal import Decimal

_PERCENT = re.compile(r"\s*([0-9]{1,6}(?:\.[0-9]{1,6})?|\.[0-9]{1,6})\s*%\s*|\s*0(?:\.0*)?\s*")


def read_percent(text: str) -> Decimal:
    """10 for `10%`. The % is required except for 0, since a bare number could be an amount or a fraction."""
    found = _PERCENT.fullmatch(text)
    if not found:
        raise ValueError(f"{text!r} is not a percentage. Write one with its sign, such as 10% or 2.5%")
    return Decimal(found[1] or 0)
