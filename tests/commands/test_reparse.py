import random
import shutil

import pytest

from scrapeledger.commands.prune import Policy, prune
from scrapeledger.errors import Error
from scrapeledger.workspace.reporting import Reporter

from support.command import change_log, cli, select
from support.docs import run_shell
from support.findings import warnings
from support.folders import on_day, write_source
from support.shop import SALE_AWARE, SOURCE, corrections, load, load_day, repair, write_day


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
    run_shell(warning.partition("run: ")[2], workspace.root)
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
    with pytest.raises(Error, match="that reading stays"):
        repair(workspace)
    assert len(list(workspace.root.glob("rows/**/*.parquet"))) == 1
