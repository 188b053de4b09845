"""The practice shop's web server, on loopback."""

import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from scrapeledger.demo.catalogue import Product, catalogue

PER_PAGE = 20


class Shop(ThreadingHTTPServer):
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
