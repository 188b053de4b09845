import gzip
import shutil

import duckdb
import pytest

from scrapeledger.audit.verify import verify
from scrapeledger.batch.files import accept
from scrapeledger.commands.parse import parse
from scrapeledger.commands.prune import Policy, prune
from scrapeledger.config.schema import built_in_file
from scrapeledger.config.source import load_source
from scrapeledger.store.ingest import ingest
from scrapeledger.workspace.reporting import Reporter

from support.archives import SHOP, crawl, exchange, note, response, shop_page, start
from support.batches import batch_paths
from support.folders import on_day, write, write_source
from support.shop import SALE_AWARE, SOURCE, load, product_page, repair, write_day


def found(workspace, severity):
    """Each file's problem."""
    verdict = verify(workspace, [], Reporter())
    return {each.file: each.problem for each in verdict.findings if each.severity == severity}


def losses(workspace):
    return found(workspace, "loss")


def leftovers_only(workspace):
    verdict = verify(workspace, [], Reporter())
    assert verdict.sound, verdict.findings
    return sorted(each.problem for each in verdict.findings)


def flip(path, place=None):
    data = bytearray(path.read_bytes())
    data[len(data) // 2 if place is None else place] ^= 1
    path.chmod(0o644)
    path.write_bytes(data)


def crawl_day(workspace, day):
    """A's price moves daily. B's page never changes, so it is stored once."""
    pages = {"/a": product_page("A", 10 + day, 5), "/b": product_page("B", 7) * 50}
    return crawl(workspace, {path: page.encode() for path, page in pages.items()}, day)


def prune_before(workspace, day, **policy):
    prune(workspace, [], Policy(on_day(day), **policy), Reporter(), [])


@pytest.fixture
def runs(workspace):
    write_source(workspace, SOURCE)
    archives = [crawl_day(workspace, day) for day in range(3)]
    load(workspace)
    return archives


def test_a_history_of_deploys_repairs_and_prunes_is_sound_at_every_step(workspace, runs):
    verdict = verify(workspace, ["shop"], Reporter())
    assert (verdict.archives, verdict.batches, verdict.rows, verdict.sources_replayed) == (3, 3, 6, ["shop"])
    assert verdict.findings == []
    schema = built_in_file().read_text().replace("[versions]", '[versions]\n2 = { date = 2026-04-01, note = "More." }')
    write(workspace, "schema/product.toml", schema + 'was = { type = "money", meaning = "Before.", since = 2 }')
    write_source(workspace, SALE_AWARE + 'was = { css = "#regular" }')
    write_day(workspace, 4, {"A": (20, 6), "C": 1})
    load(workspace)
    assert leftovers_only(workspace) == []
    repair(workspace, since=on_day(1))
    assert leftovers_only(workspace) == []
    prune_before(workspace, 3, rows=True)
    assert leftovers_only(workspace) == ["was removed by prune"] * 3
    assert verify(workspace, [], Reporter()).sources_replayed == ["shop"]
    workspace.store.unlink()
    assert leftovers_only(workspace) == ["has not been ingested"] * 2 + ["was removed by prune"] * 3


def test_what_killed_commands_leave_is_harmless(workspace, runs):
    crawl_day(workspace, 3)
    parse(workspace, load_source(workspace, "shop"), Reporter())
    crawl_day(workspace, 4)
    writer = start(workspace, 5)
    writer.write(exchange("/a", b"page", 5), note("/a"))
    accept(batch_paths(workspace, "shop")[0])
    for name in ("rows/shop/.batch.0a.draft", ".store.duckdb.0a.draft", "base/shop/products/1/items.parquet"):
        write(workspace, name, b"half")
    problems = leftovers_only(workspace)
    writer.finish(ended_at=on_day(5), stopped=None)
    expected = ["been accepted", "been ingested", "been parsed", "base", "crawl", "draft", "draft"]
    assert all(word in problem for word, problem in zip(expected, problems, strict=True)), problems


def test_a_flip_anywhere_in_an_archive_is_loss(workspace, runs):
    whole, file = runs[2].read_bytes(), workspace.relative(runs[2])
    for place in range(0, len(whole), len(whole) // 7):
        flip(runs[2], place)
        assert list(losses(workspace)) == [file], place
        runs[2].write_bytes(whole)


def test_many_archives_are_checked_in_workers_alike(workspace, runs, monkeypatch):
    flip(runs[1])
    alone = verify(workspace, [], Reporter())
    monkeypatch.setattr("scrapeledger.audit.verify._WORTH_WORKERS", 0)
    assert verify(workspace, [], Reporter()) == alone
    assert not alone.sound


def test_a_missing_original_is_loss_for_its_revisits_too(workspace, runs):
    runs[0].unlink()
    lost = losses(workspace)
    assert sorted(lost) == [workspace.relative(run) for run in runs]
    assert "prune did not remove it" in lost[workspace.relative(runs[0])]
    assert runs[0].name in lost[workspace.relative(runs[1])]


def test_a_lost_batch_is_loss_until_it_is_made_again(workspace, runs):
    damaged, missing, _ = batch_paths(workspace, "shop")
    flip(damaged)
    missing.unlink()
    assert sorted(losses(workspace)) == [workspace.relative(damaged), workspace.relative(missing)]
    damaged.unlink()
    parse(workspace, load_source(workspace, "shop"), Reporter())
    assert leftovers_only(workspace) == ["has not been ingested"] * 2 + ["is missing"] * 2
    ingest(workspace, Reporter())
    verdict = verify(workspace, [], Reporter())
    assert (verdict.findings, verdict.sources_replayed) == ([], ["shop"])


def test_a_renamed_batch_is_found_and_still_read(workspace, runs):
    path = batch_paths(workspace, "shop")[0]
    path = path.rename(path.with_name("first.parquet"))
    assert leftovers_only(workspace) == []
    path.write_bytes(b"PAR1" + bytes(40) + path.read_bytes()[44:])
    assert "is damaged" in losses(workspace)[workspace.relative(path)]


@pytest.mark.parametrize("name", ["items.parquet", "manifest.json"])
def test_a_damaged_base_is_loss(workspace, runs, name):
    prune_before(workspace, 1.5, rows=True)
    (path,) = workspace.base("shop").rglob(name)
    flip(path, 0)
    (lost,) = losses(workspace).items()
    assert name in "".join(lost)


@pytest.mark.parametrize(
    "edit", ["UPDATE _ledger.items_1 SET price_cents = 1 WHERE source_id = 'A'", "DELETE FROM _ledger.events_products"]
)
def test_a_store_that_differs_is_loss(workspace, runs, edit):
    with duckdb.connect(workspace.store) as db:
        db.execute(edit)
    (finding,) = verify(workspace, [], Reporter()).findings
    assert (finding.severity, finding.file) == ("loss", "store.duckdb")
    assert finding.details[0].endswith("of 1 item, such as 'A'")


def test_a_damaged_store_is_loss(workspace, runs):
    whole = workspace.store.read_bytes()
    for harmed in (whole[:20_000], b"no database" * 1000, whole[:12288] + bytes(len(whole) - 12288)):
        workspace.store.write_bytes(harmed)
        assert list(losses(workspace)) == ["store.duckdb"]


def test_damage_that_parse_reported_is_harmless_and_later_changes_are_not(workspace):
    write_source(workspace, SOURCE)
    whole, cut = (response(f"/{sku}", product_page(sku, 149).encode()) for sku in "AB")
    path = write(workspace, "captures/shop/cut.warc", whole + cut[:-40])
    assert "damaged in 1 place" in losses(workspace)["captures/shop/cut.warc"]
    load(workspace)
    assert leftovers_only(workspace) == ["is damaged in 1 place, as `parse` reported when it first read it"]
    flip(path, whole.index(b"149"))
    assert losses(workspace) == {"captures/shop/cut.warc": "has changed since it was parsed"}


def test_a_grown_folder_is_a_new_run_as_long_as_the_old_pointers_hold(workspace):
    write_source(workspace, SOURCE)
    first, second = (gzip.compress(response(f"/{sku}", product_page(sku, 1).encode())) for sku in "AB")
    write(workspace, "captures/shop/crawl/1.warc.gz", first)
    load(workspace)
    write(workspace, "captures/shop/crawl/2.warc.gz", second)
    assert leftovers_only(workspace) == ["has not been parsed"]
    write(workspace, "captures/shop/crawl/1.warc.gz", second + first)
    assert "does not hold 1 capture" in losses(workspace)["captures/shop/crawl"]


def test_cold_storage_is_read_too(workspace, runs, tmp_path):
    prune_before(workspace, 1.5, cold_url=f"file://{tmp_path}/cold")
    assert leftovers_only(workspace) == []
    flip(next((tmp_path / "cold").rglob(runs[1].name)))
    assert list(losses(workspace)) == [workspace.relative(runs[1])]
    shutil.rmtree(tmp_path / "cold")
    assert sorted(losses(workspace)) == [workspace.relative(run) for run in runs]


def test_each_page_that_a_lost_original_takes_with_it_is_named(workspace):
    write_source(workspace, SOURCE)

    def pages_on(day):
        tokens = {"A": f"token {day}", "B": "no token"}
        return {f"/{sku}": product_page(sku, 5).encode() + shop_page(token) for sku, token in tokens.items()}

    first, *later = (crawl(workspace, pages_on(day), day) for day in range(3))
    load(workspace)
    prune_before(workspace, 1.5)
    assert not later[0].exists() and leftovers_only(workspace) == ["was removed by prune"]
    first.unlink()
    (finding,) = [each for each in verify(workspace, [], Reporter()).findings if each.details]
    assert (finding.severity, finding.file) == ("loss", workspace.relative(later[1]))
    assert finding.details == (f"{SHOP}/A", f"{SHOP}/B") and first.name in finding.remedy


def test_a_kept_run_whose_own_originals_were_pruned_is_harmless(workspace, runs):
    crawl(workspace, {"/a": product_page("A", 12, 5).encode()}, 3)
    load(workspace)
    prune_before(workspace, 2.5)
    assert [run.exists() for run in runs] == [False, False, True]
    assert "has pages whose originals were pruned, so it cannot be reparsed" in leftovers_only(workspace)
