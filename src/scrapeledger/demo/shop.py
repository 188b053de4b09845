"""The practice shop's web server, on loopback."""

import random
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import product

DAYS = 7
REDESIGN_DAY = 6

_STYLES = ["Copper", "Cast-iron", "Enamel", "Steel", "Stoneware", "Walnut", "Glass", "Bamboo", "Marble", "Tin"]
_THINGS = ["kettle", "skillet", "teapot", "ladle", "mortar", "colander", "bread bin", "tray", "grater", "jug"]
_SOLD_OUT = ("KW-017", 2)
_WITHDRAWN = ("KW-042", 2)
_INTRODUCED = ("KW-100", 4)
_SALES = {"KW-008": (2, 30), "KW-033": (4, 20), "KW-071": (5, 25)}
"""The first day of each sale, and its percentage."""


@dataclass(frozen=True)
class Product:
    """One product as the shop shows it on one day."""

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


PER_PAGE = 20


class Shop(ThreadingHTTPServer):
    """The shop as a server on loopback. Setting `day` changes what it shows."""

    day = 0

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.server_port}/catalogue/1"


@contextmanager
def open_shop() -> Iterator[Shop]:
    with Shop(("127.0.0.1", 0), _Handler) as shop:
        threading.Thread(target=shop.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield shop
        finally:
            shop.shutdown()


class _Handler(BaseHTTPRequestHandler):
    server: Shop

    def do_GET(self) -> None:
        number = re.fullmatch(r"/catalogue/([1-9])", self.path)
        body = _page(catalogue(self.server.day), int(number[1])).encode() if number else b""
        if self.server.day >= REDESIGN_DAY:
            body = body.replace(b'class="price"', b'class="amount"').replace(b'class="sale"', b'class="offer"')
        self.send_response_only(200 if number else 404)
        self.send_header("Content-Type", "text/html; charset=utf-8")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


def _page(products: list[Product], number: int) -> str:
    cards = "\n".join(map(_card, products[(number - 1) * PER_PAGE : number * PER_PAGE]))
    more = f'<a class="next" href="/catalogue/{number + 1}">Next page</a>' * (number * PER_PAGE < len(products))
    return f"<!doctype html>\n<title>The practice shop</title>\n<h1>Kitchenware, page {number}</h1>\n{cards}\n{more}\n"


def _card(product: Product) -> str:
    lines = [f"<h2>{product.title}</h2>", f'<span class="price">${product.cents / 100:.2f}</span>']
    if product.sale_cents:
        lines.append(f'<strong class="sale">Now ${product.sale_cents / 100:.2f}</strong>')
    lines.append(
        f'<span class="rating">{product.rating:.2f}</span> <span class="reviews">{product.reviews} reviews</span>'
    )
    lines += ['<em class="badge">Ships today</em>'] * product.ships_today
    lines.append('<button class="add">Add to basket</button>' if product.in_stock else "<p>Sold out</p>")
    return f'<article data-sku="{product.sku}">\n  ' + "\n  ".join(lines) + "\n</article>"
