"""Which runs `reparse` reads again although the extractor is the same, and what cold storage may hold up."""

import sys
from datetime import timedelta

import pytest

from scrapeledger.archive.storage import move_to_cold
from scrapeledger.batch.files import batch_paths
from scrapeledger.commands import parse as shelf
from scrapeledger.commands.reparse import reparse
from scrapeledger.config.source import load_source
from scrapeledger.workspace.reporting import Reporter
from scrapeledger.workspace.times import Window

from support.command import select
from support.folders import on_day, write, write_archive, write_source
from support.shop import SALE_AWARE, SOURCE, causes, load, load_day, product_page, repair, url_of


def prices(workspace):
    return dict(select(workspace, "SELECT source_id, price_cents FROM products"))


def batch_count(workspace):
    return len(batch_paths(workspace, "shop"))


def test_a_raised_limit(workspace):
    write_source(workspace, SOURCE + "[limits]\nnesting = 20")
    pages = {url_of("A"): product_page("A", 1), url_of("B"): product_page("B", 2) + "<div>" * 40}
    write_archive(workspace, on_day(1), pages)
    load(workspace)
    repair(workspace)
    assert (prices(workspace), batch_count(workspace)) == ({"A": 100}, 1)
    write_source(workspace, SOURCE)
    repair(workspace)
    repair(workspace)
    assert (prices(workspace), batch_count(workspace)) == ({"A": 100, "B": 200}, 2)


def test_a_worker_that_died(workspace, monkeypatch):
    code = "import os\ndef extract(page):\n    if 'FLAKY' in os.environ:\n        os._exit(9)\n"
    write(workspace, "sources/shop.py", code + "    yield {'source_id': 'A', 'price_cents': '€0.05'}\n")
    monkeypatch.setenv("FLAKY", "1")
    load_day(workspace, '[extract]\npython = "shop.py"', 1, {"A": 1})
    repair(workspace)
    assert (prices(workspace), batch_count(workspace)) == ({}, 1)
    monkeypatch.delenv("FLAKY")
    repair(workspace)
    assert prices(workspace) == {"A": 5}


def test_a_date_that_was_in_the_future(workspace, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(shelf, "now", lambda: on_day(1) - timedelta(hours=1))
        load_day(workspace, SOURCE, 1, {"A": 1})
    assert prices(workspace) == {}
    repair(workspace)
    assert prices(workspace) == {"A": 100}


def test_force_reads_its_window(workspace):
    for day in (1, 2):
        load_day(workspace, SOURCE, day, {"A": day})
    reparse(workspace, load_source(workspace, "shop"), Reporter(), Window(on_day(2)), force=True)
    assert batch_count(workspace) == 3


@pytest.mark.parametrize(("has_extra", "cause"), [(True, "site"), (False, "unknown")])
def test_a_deploy_goes_on_without_the_extra(workspace, tmp_path, monkeypatch, has_extra, cause):
    move_to_cold(workspace, load_day(workspace, SOURCE, 1, {"A": 1}), f"file://{tmp_path}/cold")
    if not has_extra:
        monkeypatch.setitem(sys.modules, "fsspec", None)
    load_day(workspace, SALE_AWARE, 2, {"A": 2})
    assert (prices(workspace), causes(workspace)) == ({"A": 200}, {cause})
