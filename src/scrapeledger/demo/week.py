"""Taking the shop's week through the real three stages, with one bad deploy on the way."""

import shutil
from collections.abc import Iterator
from datetime import datetime, timedelta

from scrapeledger.demo.catalogue import DAYS
from scrapeledger.demo.shop import open_shop
from scrapeledger.pipeline.run import run
from scrapeledger.workspace.errors import UsageError
from scrapeledger.workspace.layout import Workspace
from scrapeledger.workspace.reporting import Reporter
from scrapeledger.workspace.times import now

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


def clear_for_demo(workspace: Workspace) -> None:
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


def live_week(workspace: Workspace, reporter: Reporter, last_day: datetime) -> Iterator[tuple[int, datetime]]:
    """Gives each day's number and time just before its run."""
    with open_shop() as shop:
        workspace.source_file(SOURCE).write_text(_SOURCE_FILE.format(url=shop.url))
        for shop.day in range(DAYS):
            moment = last_day - timedelta(days=DAYS - 1 - shop.day)
            yield shop.day, moment
            if shop.day == DEPLOY_DAY:
                swap_rule(workspace, RIGHT_RULE, WRONG_RULE)
            _run_at(workspace, reporter, moment)


def swap_rule(workspace: Workspace, old: str, new: str) -> None:
    path = workspace.source_file(SOURCE)
    path.write_text(path.read_text().replace(old, new))


def _run_at(workspace: Workspace, reporter: Reporter, moment: datetime) -> None:
    behind = now() - moment
    run(workspace, [SOURCE], reporter, clock=lambda: now() - behind)
