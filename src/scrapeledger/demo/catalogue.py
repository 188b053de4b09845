"""What the practice shop sells on each day of its week."""

import random
from dataclasses import dataclass, replace
from itertools import product

DAYS = 7

_STYLES = ["Copper", "Cast-iron", "Enamel", "Steel", "Stoneware", "Walnut", "Glass", "Bamboo", "Marble", "Tin"]
_THINGS = ["kettle", "skillet", "teapot", "ladle", "mortar", "colander", "bread bin", "tray", "grater", "jug"]
_SOLD_OUT = ("KW-017", 2)
_WITHDRAWN = ("KW-042", 2)
_INTRODUCED = ("KW-100", 4)
_SALES = {"KW-008": (2, 30), "KW-033": (4, 20), "KW-071": (5, 25)}
"""The first day of each sale, and its percentage."""


@dataclass(frozen=True)
class Product:
    sku: str
    title: str
    cents: int
    rating: float
    reviews: int
    sale_cents: int | None = None
    in_stock: bool = True
    ships_today: bool = True


def catalogue(day: int) -> list[Product]:
    """The same on every run, so that the docs can quote it."""
    return [
        _on_day(first, day)
        for first in _first_day()
        if not (first.sku == _WITHDRAWN[0] and day >= _WITHDRAWN[1])
        and not (first.sku == _INTRODUCED[0] and day < _INTRODUCED[1])
    ]


def _first_day() -> list[Product]:
    chance = random.Random("kitchenware")
    return [
        Product(
            sku=f"KW-{number:03}",
            title=f"{style} {thing}",
            cents=chance.randrange(9, 140) * 100 - 1,
            rating=chance.randrange(360, 490) / 100,
            reviews=chance.randrange(3, 400),
            ships_today=chance.random() < 0.6,
        )
        for number, (style, thing) in enumerate(product(_STYLES, _THINGS), 1)
    ]


def _on_day(first: Product, day: int) -> Product:
    chance = random.Random(first.sku)
    cents, ships_today, wobble = first.cents, first.ships_today, 0
    for _ in range(day):
        if chance.random() < 0.02:
            cents = max(5, round(cents * chance.choice([0.85, 0.9, 1.1]) / 100)) * 100 - 1
        ships_today ^= chance.random() < 0.04
        wobble = chance.randint(-2, 2)
    sale_day, percent = _SALES.get(first.sku, (DAYS, 0))
    in_stock = not (first.sku == _SOLD_OUT[0] and day >= _SOLD_OUT[1])
    return replace(
        first,
        cents=cents,
        sale_cents=cents * (100 - percent) // 100 if day >= sale_day else None,
        rating=first.rating + wobble / 100,
        reviews=first.reviews + day // 2,
        in_stock=in_stock,
        ships_today=in_stock and ships_today,
    )
