import json
import random
import shutil
from datetime import timedelta

import pytest

from scrapeledger import Workspace
from scrapeledger.batch.files import accept
from scrapeledger.commands.fetch import fetch
from scrapeledger.commands.prune import Policy, prune
from scrapeledger.commands.run import run
from scrapeledger.config.source import load_source
from scrapeledger.workspace.reporting import Reporter

from support.archives import crawl
from support.batches import batch_paths
from support.command import change_log, cli, select
from support.findings import warnings
from support.folders import on_day, write, write_source
from support.shop import SALE_AWARE, SOURCE, load, product_page, repair, write_day
from support.site import Answer


def pruned(workspace, day, **options):
    results = []
    prune(workspace, [], Policy(on_day(day), **options), Reporter(), results)
    return results[0]


@pytest.fixture
def archives(workspace):
    write_source(workspace, SOURCE)
    paths = [write_day(workspace, day, {"A": (day + 1, 1)}) for day in (0, 2, 4)]
    load(workspace)
    return paths


def test_it_reports_the_bytes_and_the_repair_window_and_a_dry_run_says_the_same(workspace, archives):
    size, words = archives[0].stat().st_size, ["prune", "--older-than", on_day(1).date(), "--json"]
    dry = cli(workspace, *words, "--dry-run").stdout
    assert archives[0].exists() and cli(workspace, *words).stdout == dry
    (said,) = json.loads(dry)
    assert said["bytes_freed"] == size and said["repairable_from"].startswith(str(on_day(2).date()))
    assert [path.exists() for path in archives] == [False, True, True]


def test_a_run_not_yet_ingested_stays_and_holds_the_horizon_back(workspace, archives):
    late = write_day(workspace, 1, {"A": 9})
    assert pruned(workspace, 9, rows=True).kept == {workspace.relative(late): "it has not been ingested"}
    load(workspace)
    assert [change[3] for change in change_log(workspace)] == [900, 300, 500]


def test_a_run_older_than_the_base_is_skipped_with_a_message_and_kept(workspace, archives):
    pruned(workspace, 3, rows=True)
    before, late = change_log(workspace), write_day(workspace, 1, {"A": 9})
    (warning,) = warnings(load(workspace))
    pruned(workspace, 3)
    assert "was skipped" in warning and change_log(workspace) == before and late.exists()


def test_nothing_outside_the_workspace_is_removed(workspace, tmp_path):
    write_source(workspace, SOURCE)
    write_day(workspace, 0, {"A": 1})
    outside = workspace.captures("shop").rename(tmp_path / "elsewhere")
    workspace.captures("shop").symlink_to(outside)
    load(workspace)
    assert pruned(workspace, 9).captures == [] and len(list(outside.iterdir())) == 1


def test_of_a_folder_only_the_archives_go(workspace):
    write_source(workspace, SOURCE)
    archive, notes = write_day(workspace, 0, {"A": 1}), write(workspace, "captures/shop/crawl/notes.txt", "Mine")
    archive.rename(notes.with_name(archive.name))
    load(workspace)
    assert pruned(workspace, 9).captures == ["captures/shop/crawl"] and list(notes.parent.iterdir()) == [notes]
    write_source(workspace, SALE_AWARE)
    assert "Not covered" in cli(workspace, "reparse", "shop").stderr


def test_a_file_stays_just_as_long_as_a_kept_revisit_needs_it(workspace, site):
    write_source(workspace, f"{SOURCE}[fetch]\ndelay = 0\nurls = ['{site.url}/A', '{site.url}/B']")
    for day, (a, b) in enumerate([(1, 1), (1, 2), (3, 2)]):
        site.routes = {"/A": product_page("A", a), "/B": product_page("B", b), "/robots.txt": f"# {day}"}
        run(workspace, [], Reporter(), clock=lambda day=day: on_day(day))
    first, second, _ = map(workspace.relative, sorted(workspace.captures("shop").glob("*.zst")))
    result = pruned(workspace, 1.5)
    assert (result.captures, list(result.kept), result.repairable_from) == ([first], [second], on_day(2))
    (status,) = json.loads(cli(workspace, "status", "--json", exits=3).stdout)
    assert status["repairable_runs"] == 1
    write_source(workspace, SALE_AWARE)
    repair(workspace)
    assert select(workspace, "SELECT count(*) FROM runs WHERE failed > 0") == [(0,)]
    cli(workspace, "verify")


def test_a_dry_run_refuses_a_destination_that_the_real_one_would(workspace, archives):
    assert "s3://" in cli(workspace, "prune", "--older-than", "1d", "--to", "/mnt/cold", "--dry-run", exits=2).stderr


def test_cold_captures_can_still_be_repaired(workspace, archives, tmp_path):
    result = pruned(workspace, 3, cold_url=(tmp_path / "cold").as_uri())
    assert not archives[0].exists() and result.repairable_from < on_day(0) + timedelta(seconds=1)
    write_source(workspace, SALE_AWARE)
    repair(workspace)
    assert change_log(workspace) == []
    assert "Thing A" in cli(workspace, "trace", "shop", "A", "--at", on_day(0).date(), "--body").stdout


def test_an_acceptance_that_waits_for_an_ingest_holds_the_horizon_back(workspace, archives):
    first, second, _ = batch_paths(workspace, "shop")
    accept(second)
    assert pruned(workspace, 9, rows=True).batches == [workspace.relative(first)]


def test_recording_a_deletion_takes_no_space(workspace, archives):
    pruned(workspace, 9)
    assert [path.stat().st_size for path in workspace.root.glob("captures/**/*") if path.is_file()] == [0, 0, 0]
    cli(workspace, "verify")


def test_a_lost_archive_is_written_off_only_when_its_time_is_pruned(workspace, archives):
    archives[1].unlink()
    pruned(workspace, 1)
    assert archives[1].name in cli(workspace, "verify", exits=3).stdout
    pruned(workspace, 3)
    cli(workspace, "verify")


@pytest.mark.parametrize("age", ["6m", "6M", " 6 m"])
def test_a_bare_m_is_refused(workspace, archives, age):
    said = cli(workspace, "prune", "--older-than", age, exits=2).stderr
    assert "6mo" in said and "6min" in said and all(path.exists() for path in archives)


@pytest.mark.parametrize("how", ["delete", "rows", "cold"])
def test_a_damaged_batch_keeps_its_capture_and_the_bodies_it_needs(workspace, tmp_path_factory, how):
    write_source(workspace, SOURCE)
    days = [crawl(workspace, {"/p/A": product_page("A", price).encode()}, day) for day, price in enumerate([1, 1, 2])]
    load(workspace)
    batch = batch_paths(workspace, "shop")[1]
    content = bytearray(batch.read_bytes())
    content[10] ^= 1
    batch.write_bytes(content)
    more = {"delete": [], "rows": ["--rows"], "cold": ["--to", tmp_path_factory.mktemp("cold").as_uri()]}[how]
    assert "damaged" in cli(workspace, "prune", "--older-than", on_day(9).date(), *more, exits=3).stderr
    assert [path.exists() for path in days] == [True, True, False]
    batch.unlink()
    load(workspace)
    assert len(batch_paths(workspace, "shop")) == (2 if how == "rows" else 3)


def test_an_open_copy_of_an_ingested_run_is_not_pruned(workspace):
    write_source(workspace, SOURCE)
    finished = crawl(workspace, {"/p/A": product_page("A", 1).encode()})
    load(workspace)
    copy = shutil.copyfile(finished, finished.with_name(f"{finished.name}.open"))
    assert pruned(workspace, 9).captures == [] and copy.exists()


@pytest.mark.parametrize("markers", [True, False])
@pytest.mark.parametrize("older_base", [True, False])
def test_a_rebuild_without_its_base_is_refused_until_that_is_given_up(workspace, markers, older_base):
    write_source(workspace, SOURCE)
    for day in (0, 2, 4):
        crawl(workspace, {"/p/A": product_page("A", day + 1).encode()}, day)
    load(workspace)
    base, backup = workspace.base("shop"), workspace.root / "backup"
    pruned(workspace, 1, rows=True)
    shutil.copytree(base, backup)
    pruned(workspace, 3, rows=True)
    shutil.rmtree(base)
    if older_base:
        backup.rename(base)
    if markers:
        assert "cannot be fully rebuilt" in cli(workspace, "ingest", exits=3).stderr
    else:
        shutil.rmtree(workspace.rows("shop") / ".bases")
    workspace.store.unlink()
    shutil.rmtree(workspace.scratch)
    assert "base/shop" in cli(workspace, "verify", exits=3).stdout
    assert "ingest --give-up --source shop" in cli(workspace, "ingest", exits=1).stderr
    cli(workspace, "ingest", "--give-up", "--source", "shop")
    cli(workspace, "ingest")
    cli(workspace, "verify")


def test_a_rebuild_after_a_plain_prune_raises_no_alarm(workspace, archives):
    shutil.copyfile(archives[0], archives[0].with_name("copy-" + archives[0].name))
    pruned(workspace, 3)
    before = change_log(workspace)
    workspace.store.unlink()
    cli(workspace, "ingest")
    assert change_log(workspace) == before


def test_an_unreadable_batch_that_was_never_ingested_is_a_finding_and_holds_the_horizon_back(workspace, archives):
    write_day(workspace, 3, {"A": 9})
    shop = Workspace(workspace.root)
    (batch,) = shop.parse("shop").files
    batch.write_bytes(b"PAR1")
    result = shop.prune(older_than=on_day(9), rows=True)
    assert [finding.rule for finding in result.findings] == ["damaged batch"] and len(result[0].batches) == 2
    batch.unlink()
    load(workspace)
    assert 900 in [change[3] for change in change_log(workspace)]


def test_prune_keeps_the_original_of_a_kept_runs_robots_txt(workspace, site):
    site.routes["/robots.txt"] = Answer(body=b"User-agent: *\nAllow: /\n")
    write_source(workspace, f'[fetch]\nurls = ["{site.url}/p"]\ndelay = 0\n')
    archives = []
    for day in (0, 10):
        site.routes["/p"] = Answer(
            body=product_page("A", 1).encode() + random.Random(day).randbytes(2000).hex().encode()
        )
        archives.append(fetch(workspace, load_source(workspace, "shop"), Reporter(), clock=lambda day=day: on_day(day)))
    load(workspace)
    assert list(pruned(workspace, 5).kept) == [workspace.relative(archives[0])]
