"""Taking the shop's week through the real three stages, with one bad deploy on the way."""

import shutil
from collections.abc import Iterator
from datetime import datetime, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from scrapeledger.commands.run import run
from scrapeledger.demo.shop import DAYS, open_shop
from scrapeledger.errors import UsageError
from scrapeledger.sql import Connection, count, literal
from scrapeledger.store import connection
from scrapeledger.workspace.layout import Layout
from scrapeledger.workspace.reporting import Reporter
from scrapeledger.workspace.times import now

_VALUES = "source, source_id, title, price_cents, currency, in_stock, rating::DECIMAL(3, 2)"
_STATE = f"SELECT {_VALUES}, last_seen FROM products"
_CHANGES = "SELECT product_id, field, old_value, new_value, changed_at FROM product_changes"
_SNAPSHOT = f"SELECT {_VALUES}, {{0}} FROM products_at({{0}}) WHERE listed"


class Size(NamedTuple):
    rows: int
    bytes: int


def measure(workspace: Layout) -> tuple[Size, Size]:
    """Diff-only and snapshots, both as CSV: at this size a database file is nearly all empty blocks."""
    with connection.reading(workspace) as db:
        ends = db.execute("SELECT ended_at FROM runs").fetchall()
        return _size(db, [_STATE, _CHANGES]), _size(db, [_SNAPSHOT.format(literal(end)) for (end,) in ends])


def _size(db: Connection, selects: list[str]) -> Size:
    rows = size = 0
    with TemporaryDirectory() as folder:
        path = Path(folder) / "rows.csv"
        for select in selects:
            rows += count(db, f"COPY ({select}) TO {literal(path)} (HEADER false)")
            size += path.stat().st_size
    return Size(rows, size)


SOURCE = "shop"
DEPLOY_DAY = 3
RIGHT_RULE, WRONG_RULE = '"button.add"', '".badge"'

_MARKER = ".demo"
_SOURCE_FILE = """\
# The practice shop. It is open only while `scrape-cli demo` runs, but its captures can be read at any time.
schema = "product"

[fetch]
urls = ["{url}"]
follow = {{ css = "a.next", attr = "href" }}
delay = 0

[extract]
items = {{ css = "article" }}

[extract.fields]
source_id = {{ css = "article", attr = "data-sku" }}
title = {{ css = "h2" }}
currency = {{ value = "USD" }}
price_cents = [{{ name = "sale", css = ".sale" }}, {{ name = "regular", css = ".price" }}]
in_stock = {{ css = "button.add", exists = true }}
rating = {{ css = ".rating" }}
review_count = {{ css = ".reviews" }}
"""


def clear_for_demo(workspace: Layout) -> None:
    """Only what an earlier demo made is removed."""
    root, marker = workspace.root, workspace.root / _MARKER
    others = {*workspace.source_names(), *workspace.stored_source_names()} - {SOURCE}
    if others or root.is_file() or (not marker.exists() and any(root.glob("*"))):
        raise UsageError(f"{root} holds files that the demo did not make. Name a new folder: scrape-cli demo DIR")
    for folder in (workspace.captures(SOURCE), workspace.rows(SOURCE), workspace.base(SOURCE), workspace.scratch):
        shutil.rmtree(folder, ignore_errors=True)
    workspace.store.unlink(missing_ok=True)
    workspace.source_file(SOURCE).parent.mkdir(parents=True, exist_ok=True)
    marker.write_text("`scrape-cli demo` made this workspace, and starts it afresh each time.\n")
    (root / ".gitignore").write_text("*\n")


def live_week(workspace: Layout, reporter: Reporter, last_day: datetime) -> Iterator[tuple[int, datetime]]:
    """Gives each day's number and time just before its run."""
    with open_shop() as shop:
        workspace.source_file(SOURCE).write_text(_SOURCE_FILE.format(url=shop.url))
        for shop.day in range(DAYS):
            moment = last_day - timedelta(days=DAYS - 1 - shop.day)
            yield shop.day, moment
            if shop.day == DEPLOY_DAY:
                swap_rule(workspace, RIGHT_RULE, WRONG_RULE)
            _run_at(workspace, reporter, moment)


def swap_rule(workspace: Layout, old: str, new: str) -> None:
    path = workspace.source_file(SOURCE)
    path.write_text(path.read_text().replace(old, new))


def _run_at(workspace: Layout, reporter: Reporter, moment: datetime) -> None:
    behind = now() - moment
    run(workspace, [SOURCE], reporter, clock=lambda: now() - behind)
