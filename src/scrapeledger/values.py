"""What a Python extractor may yield beside plain values."""

from decimal import Decimal
from typing import NamedTuple


class Branch(NamedTuple):
    """A value, and the name of the code path that found it."""

    name: str
    value: object


class Amount(NamedTuple):
    """Money in the currency's major unit: `Amount(19.99)`."""

    value: Decimal | float | int | str | None


class Cents(NamedTuple):
    """Money in the currency's minor unit: `Cents(1999)`."""

    value: int | None
