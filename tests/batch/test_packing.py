"""Packing, from what it leaves in `rows/` to the commands that read it."""

import shutil
from pathlib import Path

import duckdb
import pyarrow.parquet as pq
import pytest

from scrapeledger import Workspace
from scrapeledger.batch import pack_writer, packing
from scrapeledger.batch.container import METADATA_KEY
from scrapeledger.batch.files import read_batch
from scrapeledger.batch.packs import read_pack
from scrapeledger.batch.rows import read_columns, rows_of, tagged_rows_of, unpacked
from scrapeledger.config.schema import Field
from scrapeledger.errors import Error
from scrapeledger.sql import in_memory
from scrapeledger.workspace import locks
from scrapeledger.workspace.layout import Layout
from scrapeledger.workspace.reporting import Reporter

from support.batches import (
    DOZEN,
    OtherReading,
    Reading,
    Row,
    day_of,
    prices,
    stored_batches,
    take,
    with_field,
    write_batch,
)
from support.command import change_log, select
from support.folders import on_day, write_source
from support.shop import SALE_AWARE, SOURCE, load, repair, write_day

LATER = on_day(1000)


def pack(workspace, now=LATER):
    reporter = Reporter()
    packing.pack_source(workspace, "shop", reporter, now, wait=0)
    return [finding.problem for finding in reporter.result.findings]


def write_all(workspace, readings):
    return [write_batch(workspace, reading) for reading in readings]


def files(workspace, pattern="*"):
    return sorted(workspace.rows("shop").glob(f"*/{pattern}.parquet"))


def shape(workspace):
    """How many batches each pack holds, and how many have a file."""
    return [len(read_pack(path).batches) for path in files(workspace, "pack-*")], len(files(workspace, "2*"))


def every_row(workspace):
    """As the docs say to read them."""
    query = "SELECT * FROM read_parquet(?, union_by_name = true)"
    rows = duckdb.connect().sql(query, params=[f"{workspace.rows('shop')}/**/*.parquet"]).to_arrow_table()
    return sorted(map(str, rows.select(sorted(rows.column_names)).to_pylist()))


def damage(path, at):
    content = bytearray(path.read_bytes())
    content[at] ^= 0xFF
    path.write_bytes(content)


def findings(workspace):
    return [(finding.severity, finding.file) for finding in Workspace(workspace.root).verify().findings]


@pytest.fixture
def shop(workspace):
    """Eight days that are ingested and not yet packed."""
    write_source(workspace, SOURCE)
    for day in range(8):
        write_day(workspace, day, {"A": 20 - day, "B": (5, 4)})
    load(workspace)
    return workspace


def test_daily_runs_are_packed_each_week_and_again_when_the_month_is_over(workspace):
    shapes = []
    for day in range(33):
        write_batch(workspace, day_of(day, DOZEN))
        assert pack(workspace) == []
        shapes.append(shape(workspace))
    assert shapes[6:9] == [([], 7), ([7], 1), ([7], 2)]
    assert shapes[30:] == [([7, 7, 7, 7], 3), ([31], 1), ([31], 2)]
    assert len(every_row(workspace)) == 33 * 12


def test_hourly_runs_wait_for_a_days_worth(workspace):
    write_all(workspace, (day_of(hour / 24, DOZEN) for hour in range(24)))
    assert (pack(workspace), shape(workspace)) == ([], ([], 24))
    write_batch(workspace, day_of(1, DOZEN))
    assert (pack(workspace), shape(workspace)) == ([], ([24], 1))


def test_a_run_from_the_future_does_not_close_the_month(workspace):
    write_all(workspace, (day_of(day, DOZEN) for day in (0, 1, 2, 3, 4, 90)))
    assert (pack(workspace, now=on_day(5)), shape(workspace)) == ([], ([], 6))


def test_packs_have_a_greatest_size_and_full_ones_are_left_alone(workspace, monkeypatch):
    monkeypatch.setattr(packing, "_MOST_ROWS", 40)
    write_all(workspace, (day_of(day, DOZEN) for day in (*range(8), 40)))
    assert (pack(workspace), shape(workspace)) == ([], ([3, 3, 2], 1))
    written = [path.stat().st_ino for path in files(workspace)]
    pack(workspace)
    assert [path.stat().st_ino for path in files(workspace)] == written


def test_every_kind_of_batch_reads_the_same_from_a_pack(workspace, monkeypatch):
    monkeypatch.setattr(pack_writer, "_ROWS_AT_ONCE", 2)
    monkeypatch.setattr(pack_writer, "_DEALT_BYTES", 1)
    monkeypatch.setattr(pack_writer, "_GROUP_BYTES", 1000)
    wider = with_field("colour", Field("text", "Colour.", since=2), version=2)
    other = [OtherReading("A", "elsewhere", {"price_cents": 7})]
    twice = [Row("A", on_day(3), {"price_cents": cents}) for cents in (3, 1, 2)] + [Row(None, on_day(3), {}, "failed")]
    readings = [*prices(5, 6), day_of(2, {"A": {}}, other_readings=other), Reading("twice", twice)]
    readings += [Reading("empty", [], about_run={"started_at": on_day(4)}), day_of(1, {"A": {}}, version="v2")]
    readings += [day_of(day, {"A": {"colour": "red"}}, schema=wider) for day in (5, 6, 7, 8, 40)]
    write_all(workspace, readings)

    def read():
        batches = stored_batches(workspace)
        with in_memory(workspace) as db:
            each = [db.sql(f"FROM {rows_of(batch)} ORDER BY ALL").to_arrow_table().to_pylist() for batch in batches]
            in_order = "SELECT _batch, price_cents FROM {} ORDER BY _batch, source_id, _row"
            tagged = db.execute(in_order.format(tagged_rows_of(*batches))).fetchall()
            with unpacked(db, batches):
                assert db.execute(in_order.format(tagged_rows_of(*batches))).fetchall() == tagged
        keys = [sorted(str(key) for rows in read_columns(b, ["source_id"]) for key in rows[0]) for b in batches]
        return batches, each, tagged, keys, every_row(workspace)

    before = read()
    assert (pack(workspace), shape(workspace)) == ([], ([6, 4], 1))
    assert read() == before


def test_a_pack_has_each_keys_rows_together_in_time_order(workspace, monkeypatch):
    monkeypatch.setattr(pack_writer, "_GROUP_BYTES", 10_000)
    write_all(workspace, (day_of(day, {key: {} for key in ("CAB", "BCA")[day % 2]}) for day in range(8)))
    pack(workspace)
    (path,) = files(workspace, "pack-*")
    found = [tuple(row.values()) for row in pq.read_table(path, columns=["source_id", "fetched_at"]).to_pylist()]
    assert found == [(key, on_day(day)) for key in "CAB" for day in range(7)]
    assert pq.read_metadata(path).num_row_groups == 2


def test_a_pack_that_reads_back_wrong_replaces_nothing(workspace, monkeypatch):
    paths = write_all(workspace, prices(*range(8)))
    spoiled = "(SELECT * REPLACE (nullif(price_cents, 3) AS price_cents) FROM {})"
    monkeypatch.setattr(pack_writer, "tagged_rows_of", lambda *batches: spoiled.format(tagged_rows_of(*batches)))
    (problem,) = pack(workspace)
    assert "did not read back" in problem and sorted(paths[0].parent.iterdir()) == paths


def test_a_damaged_batch_is_not_packed(workspace):
    paths = write_all(workspace, prices(*range(8)))
    damage(paths[2], 20)
    assert pack(workspace) == [] and files(workspace) == paths


def test_packing_waits_for_a_reader_but_not_for_another_sources_crawl(workspace):
    write_all(workspace, prices(*range(8)))
    with locks.using_files(workspace):
        assert (pack(workspace), shape(workspace)) == ([], ([], 8))
    with locks.using_captures(workspace):
        assert (pack(workspace), shape(workspace)) == ([], ([7], 1))


def test_a_backup_with_batches_and_overlapping_packs_does_no_harm_and_is_tidied(workspace, tmp_path):
    take(workspace, *prices(*range(1, 13)))
    rows, log, paths = every_row(workspace), change_log(workspace), files(workspace)
    for number, chosen in enumerate((paths[:8], paths[3:], paths[1:9])):
        other = Layout.at(tmp_path / str(number))
        folder = other.rows("shop") / "2026-03"
        folder.mkdir(parents=True)
        for path in chosen:
            shutil.copy(path, folder)
        pack(other)
        shutil.copytree(other.rows("shop"), workspace.rows("shop"), dirs_exist_ok=True)
    assert shape(workspace) == ([7, 7, 8], 12)
    workspace.store.unlink()
    Workspace(workspace.root).ingest()
    assert change_log(workspace) == log
    assert len(list(packing.doubled_files(workspace, "shop"))) == 2 + 11
    assert pack(workspace) == []
    assert every_row(workspace) == rows and not list(packing.doubled_files(workspace, "shop"))


def test_of_two_copies_the_damaged_one_goes(workspace):
    paths = write_all(workspace, prices(*range(8)))
    rows, backup = every_row(workspace), {path: path.read_bytes() for path in paths}
    pack(workspace)
    paths[0].write_bytes(backup[paths[0]][:-1])
    assert (pack(workspace), every_row(workspace)) == ([], rows)
    damage(files(workspace, "pack-*")[0], 20)
    for path, content in backup.items():
        path.write_bytes(content)
    assert (pack(workspace), shape(workspace), every_row(workspace)) == ([], ([7], 1), rows)


def test_run_packs_and_the_store_and_the_audits_notice_nothing(shop, tmp_path):
    api = Workspace(shop.root)

    def answers():
        shutil.rmtree(shop.scratch / "tallies", ignore_errors=True)
        traced = api.trace("shop", "A", field="price_cents", at=on_day(2))
        return traced, list(api.stats("shop", since=on_day(0))), select(shop, "FROM _ledger.commits"), findings(shop)

    before, rows, log = answers(), every_row(shop), change_log(shop)
    api.run()
    assert shape(shop) == ([7], 1) and api.ingest().ok
    assert (answers(), every_row(shop)) == (before, rows)
    shop.store.unlink()
    api.ingest()
    assert change_log(shop) == log
    (tmp_path / "other").mkdir()
    Workspace(tmp_path / "other").ingest(files(shop))
    assert change_log(Layout.at(tmp_path / "other")) == log


def test_packed_runs_are_reparsed_compared_and_voided(shop):
    api = Workspace(shop.root)
    pack(shop)
    write_source(shop, SALE_AWARE)
    repair(shop)
    old, new = dict.fromkeys(batch.version for batch in stored_batches(shop))
    reparsed_at = stored_batches(shop)[-1].info.parsed_at
    assert (pack(shop, reparsed_at), shape(shop)) == ([], ([7, 7], 2))
    assert api.compare_versions("shop", old, new).rows_affected == 8
    api.void("shop", since=on_day(1), until=on_day(1))
    api.ingest()
    assert change_log(shop)[0] == ("A", "price_cents", 2000, 1800, on_day(2)) and findings(shop) == []


def test_a_packed_batch_is_accepted_by_its_path(workspace):
    emptied = {key: {} for key in DOZEN}
    take(workspace, day_of(0, DOZEN), *(day_of(day, emptied) for day in range(1, 8)))
    pack(workspace)
    ((file,),) = select(workspace, "SELECT min(batch_file) FROM runs WHERE held")
    assert not (workspace.root / file).exists() and change_log(workspace) == []
    Workspace(workspace.root).ingest(file, accept=True)
    assert {change[4] for change in change_log(workspace)} == {on_day(1)}


def test_prune_takes_old_batches_out_of_a_pack(shop):
    api, log = Workspace(shop.root), change_log(shop)
    pack(shop)
    (planned,) = api.prune(older_than=on_day(3).date(), rows=True, dry_run=True)
    assert len(planned.batches) == 3 and shape(shop) == ([7], 1)
    api.prune(older_than=on_day(3).date(), rows=True)
    assert shape(shop) == ([4], 1) and len(every_row(shop)) == 5 * 2 and api.verify().sound
    shop.store.unlink()
    api.ingest()
    assert change_log(shop) == log


@pytest.mark.parametrize("at", [20, -3], ids=["rows", "footer"])
def test_a_damaged_pack_is_named_once_keeps_its_captures_and_is_made_again(shop, at):
    api, log = Workspace(shop.root), change_log(shop)
    pack(shop)
    (damaged,) = files(shop, "pack-*")
    damage(damaged, at)
    (finding,) = api.verify().findings
    assert finding.file == shop.relative(damaged) and "`scrape-cli parse`" in finding.remedy
    assert api.prune(older_than=on_day(5).date())[0].captures == []
    assert [finding.rule for finding in api.run().findings if damaged.name in finding.problem] == ["damaged batch"]
    assert findings(shop) == [] and change_log(shop) == log and shape(shop) == ([7], 1)


def test_a_pack_that_does_not_open_undoes_no_repair(workspace):
    api = Workspace(workspace.root)
    write_source(workspace, SOURCE)
    for day in range(8):
        write_day(workspace, day, {"B": (5, 4) if day >= 3 else 5})
    api.run()
    before = files(workspace, "pack-*")
    write_source(workspace, SALE_AWARE)
    repair(workspace)
    pack(workspace)
    (of_repair,) = set(files(workspace, "pack-*")).difference(before)
    of_repair.write_bytes(of_repair.read_bytes()[:-10])
    (finding,) = api.ingest().findings
    assert f"{of_repair.name} is damaged" in finding.problem
    assert change_log(workspace) == [("B", "price_cents", 500, 400, on_day(3))]
    of_repair.unlink(), workspace.store.unlink()
    assert api.run().items and api.ingest().ok
    assert change_log(workspace) == [("B", "price_cents", 500, 400, on_day(3))]


def test_a_newer_pack_is_refused(workspace):
    write_all(workspace, prices(*range(8)))
    pack(workspace)
    (path,) = files(workspace, "pack-*")
    pq.write_table(pq.read_table(path).replace_schema_metadata({METADATA_KEY: '{"format": 99}'}), path)
    with pytest.raises(Error, match="format version 99"):
        read_batch(path)


def test_the_batches_of_the_first_release_are_packed_apart_from_new_ones(tmp_path, monkeypatch):
    monkeypatch.setattr(packing, "_MONTHS_WORTH", 2)
    released = Layout.at(shutil.copytree(Path(__file__).parents[1] / "releases" / "0.1.0", tmp_path / "copy"))
    for day in (5, 6, 40):
        write_day(released, day, {"A": 7, "B": (5, 4)})
    load(released)
    rows, log, api = every_row(released), change_log(released), Workspace(released.root)
    assert (pack(released), shape(released), every_row(released)) == ([], ([3, 2], 1), rows)
    assert api.verify().sound
    released.store.unlink()
    api.ingest()
    assert change_log(released) == log
