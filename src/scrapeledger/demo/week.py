"""Taking the shop's week through the real three stages, with a bad deploy and a redesign on the way."""

import shutil
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path

from scrapeledger.commands.run import run
from scrapeledger.demo.shop import DAYS, open_shop
from scrapeledger.errors import UsageError
from scrapeledger.results import StageResult
from scrapeledger.workspace.layout import Layout
from scrapeledger.workspace.reporting import Reporter
from scrapeledger.workspace.times import now

_SOURCE = "shop"
_DEPLOY_DAY = 3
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


@dataclass(frozen=True)
class DemoWeek:
    """The demo's runs. Its source file still has the wrong rule."""

    runs: dict[datetime, StageResult]
    source_file: Path
    deployed_at: datetime
    right_rule: str = '"button.add"'
    wrong_rule: str = '".badge"'

    def mend_rule(self) -> None:
        """Put the right rule back in the source file."""
        self.source_file.write_text(self.source_file.read_text().replace(self.wrong_rule, self.right_rule))


def live_week(workspace: Layout) -> DemoWeek:
    """Run the shop's seven days, of which the last is today."""
    _clear(workspace)
    moments = [now() - timedelta(days=ago) for ago in reversed(range(DAYS))]
    week = DemoWeek({}, workspace.source_file(_SOURCE), moments[_DEPLOY_DAY])
    with open_shop() as shop:
        for shop.day, moment in enumerate(moments):
            text = _SOURCE_FILE.format(url=shop.url)
            if moment >= week.deployed_at:
                text = text.replace(week.right_rule, week.wrong_rule)
            week.source_file.write_text(text)
            week.runs[moment] = _run_at(workspace, moment)
    return week


def _run_at(workspace: Layout, moment: datetime) -> StageResult:
    reporter = Reporter()
    behind = now() - moment
    run(workspace, [_SOURCE], reporter, clock=lambda: now() - behind)
    return reporter.result


def _clear(workspace: Layout) -> None:
    """Only what an earlier demo made is removed."""
    root, marker = workspace.root, workspace.root / _MARKER
    others = {*workspace.source_names(), *workspace.stored_source_names()} - {_SOURCE}
    if others or root.is_file() or (not marker.exists() and any(root.glob("*"))):
        raise UsageError(f"{root} holds files that the demo did not make. Name a new folder: scrape-cli demo DIR")
    for folder in (workspace.captures(_SOURCE), workspace.rows(_SOURCE), workspace.base(_SOURCE), workspace.scratch):
        shutil.rmtree(folder, ignore_errors=True)
    workspace.store.unlink(missing_ok=True)
    workspace.source_file(_SOURCE).parent.mkdir(parents=True, exist_ok=True)
    marker.write_text("`scrape-cli demo` made this workspace, and starts it afresh each time.\n")
    (root / ".gitignore").write_text("*\n")
