"""A walk of a generated shop with filters, sort orders, session ids and several URLs for each product.

It has no sitemap and no markup. The second day has new, changed and removed products, and the third has none.
"""

import argparse
import itertools
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, urlencode, urlsplit

import duckdb
from harness import SCRAPE_CLI, measure, show

FILTERS = {"colour": 12, "size": 8, "maker": 20, "fabric": 6}
PAGE_SIZE = 24
DEPARTMENTS, AISLES = 10, 15


class Shop(ThreadingHTTPServer):
    def __init__(self, count: int) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.prices = {number: 500 + number % 9000 for number in range(count)}
        self.requests = self.actions = 0
        self.sessions = itertools.count(10**9)

    def page(self, path: str) -> str | None:
        parts = urlsplit(path)
        query = {name: value for name, value in parse_qsl(parts.query) if name != "visit"}
        match parts.path.strip("/").split("/"):
            case [""]:
                return "<h1>Welcome</h1>"
            case ["c", *place]:
                return self.list_page(list(map(int, place)), query)
            case ["p", *_, number] if int(number) in self.prices:
                price = self.prices[int(number)] / 100
                own = f'<link rel="canonical" href="/p/{number}"><h1>Shirt no. {number}</h1>'
                return f'{own}<p class="price">€{price:.2f}</p><button>Add to cart</button>'
            case ["blog", number]:
                return "<h1>News</h1>" + "".join(link(f"/blog/{number}{more}", "Older") for more in range(5))
            case ["cart", *_]:
                self.actions += 1
        return None

    def list_page(self, place: list[int], query: dict[str, str]) -> str:
        folder = "/".join(map(str, place))
        numbers = [n for n in self.prices if [n % DEPARTMENTS, n // DEPARTMENTS % AISLES][: len(place)] == place]
        for name in query.keys() & FILTERS.keys():
            numbers = [n for n in numbers if n // 7 % FILTERS[name] == int(query[name])]
        page = int(query.pop("page", 1))
        html = f"<h1>Shirts {folder}</h1><ul>"
        for number in numbers[(page - 1) * PAGE_SIZE : page * PAGE_SIZE]:
            title = link(f"/p/{folder}/{number}?{urlencode(query)}", f"Shirt no. {number}")
            buy = link(f"/cart/add/{number}", "Add to cart")
            html += f"<li><h3>{title}</h3><b>€{self.prices[number] / 100:.2f}</b>{buy}</li>"
        html += "</ul>" + link(f"?{urlencode(query | {'page': page + 1})}", "Next") * (page * PAGE_SIZE < len(numbers))
        choices = [{name: value} for name, count in FILTERS.items() for value in range(count)]
        choices += [{"sort": order} for order in ("price", "name", "new")]
        html += "<aside>" + "".join(link(f"?{urlencode(query | each)}", "Choice") for each in choices) + "</aside>"
        return html + "".join(link(f"/c/{folder}/{aisle}", "Aisle") for aisle in range(AISLES) if len(place) == 1)


def link(url: str, text: str) -> str:
    return f'<a href="{url}{"&" if "?" in url else "?"}visit=SESSION">{text}</a>'


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Shop

    def do_GET(self) -> None:
        self.server.requests += 1
        main = self.server.page(self.path)
        menu = "".join(link(f"/c/{number}", "Department") for number in range(DEPARTMENTS)) + link("/blog/1", "News")
        html = f"<html><body><nav>{menu}</nav><main>{main}</main>"
        body = html.replace("SESSION", str(next(self.server.sessions))).encode()
        self.send_response(200 if main else 404)
        self.send_header("Content-Type", "text/html; charset=utf-8")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: object) -> None:
        pass


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--products", type=int, default=20_000)
    count = parser.parse_args().products
    shop = Shop(count)
    threading.Thread(target=shop.serve_forever, daemon=True).start()
    rows = []
    with tempfile.TemporaryDirectory() as name:
        workspace = Path(name)
        (workspace / "sources").mkdir()
        fetch = f'[fetch]\nurls = ["http://127.0.0.1:{shop.server_port}/"]\nwalk = true\ndelay = 0\n'
        (workspace / "sources/shop.toml").write_text(f"delist_after_days = 0\n{fetch}")
        for day in (1, 2, 3):
            if day == 2:
                shop.prices = {n: cents + (n % 50 == 0) for n, cents in shop.prices.items() if n % 199}
                shop.prices |= dict.fromkeys(range(count, count + count // 200), 999)
            shop.requests = 0
            cost = measure(SCRAPE_CLI, "-C", workspace, "run")
            with duckdb.connect(workspace / "store.duckdb", read_only=True) as store:
                listed = store.sql("SELECT title, price_cents FROM products WHERE delisted_at IS NULL").fetchall()
            right = len(set(listed) & {(f"Shirt no. {n}", cents) for n, cents in shop.prices.items()})
            counts = [len(shop.prices), right, len(listed) - right, shop.requests, shop.actions]
            rows.append([day, *(f"{each:,}" for each in counts), cost.cpu, cost.peak_mb])
    show("A walk", ["day", "products", "right", "wrong", "requests", "actions", "CPU s", "peak MB"], rows)


if __name__ == "__main__":
    main()
