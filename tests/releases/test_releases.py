"""Each folder here is a workspace that a release wrote. Every later release must open, extend and rebuild it.

In 0.1.0, A costs 10, 10, 9, 9 and 8 euros on days 0 to 4, and B always 5, with a sale price of 4. The first version
overlooks sales, and the second takes over on day 3. Day 0 is imported, and with day 1 it is in the base.
"""

import shutil
from pathlib import Path

import pytest

from scrapeledger.workspace.layout import Layout

from support.command import change_log, cli, select
from support.findings import warnings
from support.folders import on_day
from support.shop import corrections, load, product_page, repair, write_day

HISTORY = [("A", "price_cents", 1000, 900, on_day(2)), ("A", "price_cents", 900, 800, on_day(4))]


@pytest.fixture(params=["0.1.0"])
def released(request, tmp_path):
    return Layout.at(shutil.copytree(Path(__file__).with_name(request.param), tmp_path / "copy"))


def test_it_opens_whole(released):
    cli(released, "verify")
    assert change_log(released) == HISTORY and corrections(released) == [("parser", 500, 400, on_day(3))]
    assert product_page("B", 5, 4) in cli(released, "trace", "shop", "B", "--body").stdout


def test_it_is_extended_repaired_and_rebuilt(released):
    write_day(released, 5, {"A": 7, "B": (5, 4)})
    assert warnings(load(released)) == warnings(repair(released)) == []
    extended = [*HISTORY, ("A", "price_cents", 800, 700, on_day(5))]
    state = select(released, "SELECT * EXCLUDE (id) FROM products ORDER BY source_id")
    assert change_log(released) == extended
    released.store.unlink()
    cli(released, "ingest")
    assert change_log(released) == extended
    assert select(released, "SELECT * EXCLUDE (id) FROM products ORDER BY source_id") == state
