"""Each folder here is a workspace that a release wrote. Every later release must open, extend and rebuild it.

In each, A costs 10, 10, 9, 9 and 8 euros on days 0 to 4, and B always 5, with a sale price of 4. The first version
overlooks sales, and the second takes over on day 3. Day 0 is imported, and with day 1 it is in the base.

From 0.2.0 on, A's later pages are deltas. There is also a cursor, the state of an alert, and the source `board`, from
git: J0 pays 100 on day 0 and one more each day, to day 8. Day 2 is accepted, day 4 is void, and all but day 8 are in a
pack.

From 0.3.0 on, the source `mine` sells M for 9.50, and `matches.csv` says that it is the same as A.
"""

import json
import shutil
from pathlib import Path

import pytest

from scrapeledger.workspace.layout import Layout
from scrapeledger.workspace.times import now

from support.command import change_log, cli, select
from support.findings import warnings
from support.folders import on_day, write_archive
from support.shop import corrections, load, product_page, repair, url_of, write_day

HISTORY = [("A", "price_cents", 1000, 900, on_day(2)), ("A", "price_cents", 900, 800, on_day(4))]


@pytest.fixture(params=["0.1.0", "0.2.0", "0.3.0"])
def released(request, tmp_path):
    return Layout.at(shutil.copytree(Path(__file__).with_name(request.param), tmp_path / "copy"))


since_0_2_0 = pytest.mark.parametrize("released", ["0.2.0", "0.3.0"], indirect=True)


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


@since_0_2_0
def test_deltas_give_their_own_pages(released):
    assert cli(released, "trace", "shop", "A", "--body").stdout.endswith(product_page("A", 8))
    assert json.loads(cli(released, "trace", "board", "J0", "--body").stdout)[0]["pay"] == 108


@since_0_2_0
def test_a_pack_and_its_markers_are_rebuilt_from(released):
    released.store.unlink()
    cli(released, "ingest")
    pays = select(released, "SELECT list(new_value::INT ORDER BY changed_at) FROM job_changes")
    assert pays == [([101, 102, 103, 105, 106, 107, 108],)]
    assert select(released, "SELECT count(accepted_at) FROM _ledger.batches") == [(1,)]


@since_0_2_0
def test_the_cursor_and_the_alert_go_on_where_they_were(released):
    write_archive(released, now(), {url_of("A"): product_page("A", 7), url_of("B"): product_page("B", 5, 4)})
    load(released)
    feed = cli(released, "changes", "--source", "shop", "--cursor", "client.cursor", "--format", "jsonl").stdout
    assert [(change["old_value"], change["new_value"]) for change in map(json.loads, feed.splitlines())] == [(800, 700)]
    due = cli(released, "notify", "--dry-run", env={"ALERT_URL": "json://127.0.0.1/unused"}).stdout
    assert "1 change" in due and "8.00 EUR → 7.00 EUR" in due


@pytest.mark.parametrize("released", ["0.3.0"], indirect=True)
def test_the_matches_and_the_list_of_ingested_batches_are_read(released):
    assert select(released, "SELECT source_id, other_source_id, other_price_cents FROM product_rivals") == [
        ("M", "A", 800)
    ]
    released.store.unlink()
    (batch,) = released.rows("mine").glob("*/*.parquet")
    batch.unlink()
    assert f"{batch.name} is missing" in cli(released, "ingest", exits=3).stderr
