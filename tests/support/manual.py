"""Following a page of the manual as its reader would, against a shop on loopback."""

import json
import os
import re
import shlex
import sys
import time
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from difflib import unified_diff
from pathlib import Path

from scrapeledger.audit.health import status
from scrapeledger.cli import health, main
from scrapeledger.cli.terminal import terminal
from scrapeledger.workspace import times

from support.docs import CHECKOUT, run_shell

MONDAY = datetime(2026, 3, 2, 6, tzinfo=UTC)
EXAMPLE_HOST = re.compile(r"https://\w+\.example")
CHANCE = re.compile(r"[0-9a-f]{10,}|[\d.]+ (?:[kM]?B|s)\b|\d\d:\d\d(?::\d\d)?|T\d{6}Z")
"""What differs from one reading to the next: hashes, sizes, durations and times of day."""


@dataclass
class Product:
    slug: str
    title: str
    price: str
    in_stock: bool = True


class Shop:
    """A home page, two list pages, and a page with markup for each product. Tests change it between days."""

    def __init__(self):
        self.price_class = "price"
        self.products = {
            "K1": Product("kettle", "Kettle", "40.00"),
            "T2": Product("teapot", "Teapot", "25.00"),
            "L3": Product("ladle", "Ladle", "8.50"),
            "J4": Product("jug", "Jug", "12.00"),
            "M5": Product("mortar", "Mortar", "19.00"),
        }

    def reprice(self, sku, price):
        self.products[sku].price = price

    def routes(self):
        cards = [self._card(sku, product) for sku, product in self.products.items()]
        pages = {f"/p/{product.slug}": self._page(sku, product) for sku, product in self.products.items()}
        pages["/"] = '<h1>Welcome</h1><a href="/catalog">Kitchen</a>'
        pages["/catalog"] = f'<h1>Kitchen</h1>{"".join(cards[:3])}<a rel="next" href="/catalog?page=2">Next</a>'
        pages["/catalog?page=2"] = f"<h1>Kitchen</h1>{''.join(cards[3:])}"
        return pages

    def _card(self, sku, product):
        link = f'<a href="/p/{product.slug}">{product.title}</a>'
        return f'<div class="card" data-sku="{sku}">{link}<b class="{self.price_class}">€{product.price}</b></div>'

    def _page(self, sku, product):
        availability = "https://schema.org/InStock" if product.in_stock else "https://schema.org/OutOfStock"
        offer = {"@type": "Offer", "price": product.price, "priceCurrency": "EUR", "availability": availability}
        markup = json.dumps({"@type": "Product", "sku": sku, "name": product.title, "offers": offer})
        return f'<script type="application/ld+json">{markup}</script><h1>{product.title}</h1>'


class Reader:
    """Saves each file that a page shows, types each command, and compares what is printed.

    A file is a block whose first line is a comment with its path. Commands are the `$` lines of `console` blocks, where
    a line of `...` stands for any lines. A comment such as `# Tuesday` or `# the next day` after a command moves the
    clock on, and calls the function that `days` has for that weekday. With UPDATE_DOCS set, output that differs is
    written into the page.
    """

    def __init__(self, site, monkeypatch, capfd):
        self.site, self.shop, self.capfd, self.monkeypatch = site, Shop(), capfd, monkeypatch
        self.other_routes = {}
        self.today = MONDAY
        self._woke = time.monotonic()
        reader = self

        class Clock(datetime):
            @staticmethod
            def now(_zone):
                return reader.today + timedelta(seconds=time.monotonic() - reader._woke)

        for module in (times, status, health):
            monkeypatch.setattr(module, "datetime", Clock, raising=False)
        monkeypatch.setenv("COLUMNS", "200")

    def follow(self, name, **days):
        page = CHECKOUT / name
        text = page.read_text()
        followed = re.sub(r"(?ms)^```(\w+)\n(.*?)^```", lambda block: self._block(*block.groups(), days), text)
        if os.environ.get("UPDATE_DOCS"):
            page.write_text(followed)
        else:
            difference = "".join(unified_diff(text.splitlines(True), followed.splitlines(True), name, "printed"))
            assert not difference, f"{difference}To take what was printed, run: UPDATE_DOCS=1 sh .ci/test tests/docs"

    def _go_to(self, weekday):
        self.today += timedelta(days=1)
        while weekday not in (f"{self.today:%A}", "the next day"):
            self.today += timedelta(days=1)
        self._woke = time.monotonic()

    def type(self, command):
        """What the command prints, with the example's host for ours."""
        self.site.routes = self.shop.routes() | self.other_routes
        words = shlex.split(self._local(command), comments=True)
        if words[0] == "cd":
            self.monkeypatch.chdir(words[1])
            return ""
        if words[0] != "scrape-cli":
            printed = run_shell(self._local(command), ".")
        else:
            self._hurry()
            self.capfd.readouterr()
            with self.monkeypatch.context() as patch:
                patch.setattr(sys, "argv", words)
                patch.setattr(sys, "stdout", sys.stderr)
                patch.setattr(terminal, "has_findings", False)
                code = main._run()
            printed = self.capfd.readouterr().err
            assert code == (3 if "warning: " in printed else 0), printed
        host = EXAMPLE_HOST.search(command)
        printed = printed.replace(self.site.url, host[0] if host else "https://shop.example")
        in_a_name = f"127.0.0.1-{self.site.server_port}"
        return printed.replace(in_a_name, "shop.example".ljust(len(in_a_name))).replace(f"{Path.cwd()}/", "")

    def _block(self, language, body, days):
        named = re.match(r"# ([\w/-]+\.\w+)\n", body)
        if named:
            path = Path(named[1])
            path.parent.mkdir(exist_ok=True)
            path.write_text(self._local(body))
        if language == "console":
            body = "".join(self._step(command, shown, days) for command, shown in steps(body))
        return f"```{language}\n{body}```"

    def _step(self, command, shown, days):
        weekday = re.search(r"# (\w+day|the next day)$", command)
        if weekday:
            self._go_to(weekday[1])
            days.get(f"{self.today:%A}", lambda: None)()
        printed = self.type(command)
        return f"$ {command}\n{shown if shows(shown, printed) else printed}"

    def _local(self, text):
        return EXAMPLE_HOST.sub(self.site.url, text)

    def _hurry(self):
        """A second between requests would make these the slowest tests. One at a time, they keep their order."""
        for path in Path("sources").glob("*.toml"):
            without_delay = re.sub(r"(?m)^(delay|concurrency) = .*\n", "", path.read_text())
            path.write_text(without_delay.replace("[fetch]\n", "[fetch]\ndelay = 0\nconcurrency = 1\n"))


def steps(block):
    return re.findall(r"(?m)^\$ (.*)\n((?:(?!\$ ).*\n)*)", block)


def shows(shown, printed):
    def lines(text):
        return [" ".join(CHANCE.sub("?", line).split()) + "\n" for line in text.splitlines() if line.strip()]

    pattern = "".join(r"(?:.*\n)*" if line == "...\n" else re.escape(line) for line in lines(shown))
    return re.fullmatch(pattern, "".join(lines(printed))) is not None
