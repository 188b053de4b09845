import random
import shutil
import sys
from datetime import timedelta

import pytest

from scrapeledger import Listener, Workspace
from scrapeledger.archive.storage import move_to_cold
from scrapeledger.commands import source_batches
from scrapeledger.commands.parse import reparse
from scrapeledger.commands.prune import Policy, prune
from scrapeledger.config.source import load_source
from scrapeledger.errors import Error
from scrapeledger.workspace.reporting import Reporter
from scrapeledger.workspace.times import Window

from support.batches import batch_paths
from support.command import change_log, cli, select
from support.docs import run_shell
from support.findings import warnings
from support.folders import on_day, write, write_archive, write_source
from support.shop import (
    SALE_AWARE,
    SOURCE,
    causes,
    corrections,
    load,
    load_day,
    product_page,
    repair,
    url_of,
    write_day,
)


def test_a_window_of_repair_invents_nothing_at_its_edges_even_once_pruned(workspace):
    for day in range(4):
        load_day(workspace, SOURCE, day, {"A": (10, 8)})
    write_source(workspace, SALE_AWARE)
    repair(workspace, on_day(1), on_day(2))
    edges = [("parser", 1000, 800, on_day(1)), ("parser", 800, 1000, on_day(3))]
    assert (change_log(workspace), corrections(workspace)) == ([], edges)
    prune(workspace, [], Policy(on_day(2.5), rows=True), Reporter(), [])
    workspace.store.unlink()
    load(workspace)
    assert (change_log(workspace), corrections(workspace)) == ([], edges)


def test_a_repair_withdraws_a_change_and_a_rollback_restores_it(workspace):
    load_day(workspace, SOURCE, 1, {"A": (10, 8), "B": 1})
    load_day(workspace, SOURCE, 2, {"A": (12, 8), "B": 2})
    before, standing = (
        change_log(workspace),
        select(workspace, "SELECT id FROM product_changes WHERE new_value = '200'"),
    )
    write_source(workspace, SALE_AWARE)
    repair(workspace)
    assert change_log(workspace) == before[1:] and select(workspace, "SELECT id FROM product_changes") == standing
    assert corrections(workspace) == [("parser", 1000, 800, on_day(1)), ("retracted", 1000, 1200, on_day(2))]
    write_source(workspace, SOURCE)
    repair(workspace)
    assert change_log(workspace) == before


def test_an_item_that_a_repair_takes_away_comes_back_with_its_id(workspace):
    load_day(workspace, SOURCE, 1, {"A": 1})
    ids = select(workspace, "SELECT source_id, id FROM products")
    write_source(workspace, SOURCE.replace('source_id = { css = "code" }', 'source_id = { css = "h1" }'))
    repair(workspace)
    assert select(workspace, "SELECT source_id FROM products") == [("Thing A",)]
    write_source(workspace, SOURCE)
    repair(workspace)
    assert select(workspace, "SELECT source_id, id FROM products") == ids


def test_an_interrupted_reparse_goes_on_and_prints_what_is_still_to_ingest(workspace):
    for day in (1, 2):
        load_day(workspace, SOURCE, day, {"A": (10, 8)})
    write_source(workspace, SALE_AWARE)
    first = cli(workspace, "reparse", "shop", "--until", on_day(1).date()).stdout
    both = cli(workspace, "reparse", "shop").stdout
    assert both.startswith(first) and len(both.splitlines()) == 2
    assert len(list(workspace.root.glob("rows/**/*.parquet"))) == 4


def test_a_refused_reparse_is_one_warning_whose_remedy_works(workspace):
    write_source(workspace, SOURCE)
    for day in (1, 2):
        write_day(workspace, day, dict.fromkeys("ABCDEFGHIJKL", day))
    load(workspace)
    write_source(workspace, SOURCE.replace("#regular", "#redesigned"))
    (warning,) = warnings(repair(workspace))
    assert "2 runs (2026-03-02 to 2026-03-03)" in warning and len(change_log(workspace)) == 12
    run_shell(warning.split("`")[1], workspace.root)
    assert select(workspace, "SELECT count(price_cents) FROM products") == [(0,)]


def test_reparse_finds_a_renamed_archive(workspace):
    path = load_day(workspace, SOURCE, 1, {"A": (10, 8)})
    shutil.move(path, path.with_name("renamed.warc.gz"))
    write_source(workspace, SALE_AWARE)
    repair(workspace)
    assert select(workspace, "SELECT price_cents FROM products") == [(800,)]


def test_a_capture_damaged_since_its_parse_does_not_replace_the_good_reading(workspace, site):
    site.routes = {
        f"/{sku}": f"<code>{sku}</code><p id=regular>5 €</p>{random.Random(sku).randbytes(2000).hex()}" for sku in "AB"
    }
    fetch = f"[fetch]\ndelay = 0\nurls = {[site.url + path for path in site.routes]}\ncompression = 'gzip'"
    write_source(workspace, SOURCE + fetch)
    cli(workspace, "run")
    (path,) = workspace.captures("shop").glob("*.gz")
    ((offset,),) = select(
        workspace, f"SELECT max(capture_offset) FROM read_parquet($${workspace.root}/rows/**/*.parquet$$)"
    )
    content = bytearray(path.read_bytes())
    content[offset + 1500] ^= 1
    path.chmod(0o644)
    path.write_bytes(content)
    write_source(workspace, SALE_AWARE + fetch)
    with pytest.raises(Error, match="that batch is kept"):
        repair(workspace)
    assert len(list(workspace.root.glob("rows/**/*.parquet"))) == 1


def prices(workspace):
    return dict(select(workspace, "SELECT source_id, price_cents FROM products"))


def batch_count(workspace):
    return len(batch_paths(workspace, "shop"))


def test_a_raised_limit(workspace):
    write_source(workspace, SOURCE + "[limits]\nnesting = 20")
    pages = {url_of("A"): product_page("A", 1), url_of("B"): product_page("B", 2) + "<div>" * 40 + "</div>" * 40}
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
        patch.setattr(source_batches, "now", lambda: on_day(1) - timedelta(hours=1))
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


@pytest.mark.parametrize(("since", "batches"), [(None, 2), (on_day(2), 1)])
def test_an_archive_with_no_batch_is_scanned_once(workspace, since, batches):
    write_source(workspace, SOURCE)
    for day in (1, 2):
        write_day(workspace, day, {"A": day})
    scans = []

    class Scans(Listener):
        def progress(self, label, done, total):
            if label.startswith("Scanning"):
                scans.append(done)

    result = Workspace(workspace.root, listener=Scans()).reparse("shop", since=since)
    assert (len(scans), len(result.files), result.items) == (2, batches, batches)


def test_an_accept_outlasts_a_reparse_that_loses_nothing(workspace):
    write_source(workspace, SOURCE)
    write_day(workspace, 1, dict.fromkeys("ABCDEFGHIJKLMN", 1))
    write_day(workspace, 2, {"A": 1})
    shop = Workspace(workspace.root)
    shop.ingest(shop.run().files[-1], accept=True)
    for old, new, accepted in (('"h1"', '"body h1"', True), ('"h1"', '"h9"', False)):
        write_source(workspace, SOURCE.replace(old, new))
        shop.ingest(shop.reparse("shop", since=on_day(2)).files)
        assert select(workspace, "SELECT count(delisted_at) FROM products") == [(13 if accepted else 0,)]
