"""A deploy is not a price change: from real pages to the change log."""

import json
import random
import shutil
from collections import Counter
from itertools import pairwise

import pytest

from scrapeledger.commands import version_changes
from scrapeledger.store.ingest import ingest
from scrapeledger.workspace.layout import Layout
from scrapeledger.workspace.reporting import Reporter

from support.command import change_log, cli, select
from support.folders import on_day, write, write_source
from support.shop import SALE_AWARE, SOURCE, causes, corrections, load, load_day, repair, write_day


def test_a_deploy_is_no_change_and_a_change_on_that_day_is_kept(workspace):
    load_day(workspace, SOURCE, 1, {"A": (10, 8), "B": (10, 8)})
    load_day(workspace, SALE_AWARE, 2, {"A": (10, 8), "B": (10, 7)})
    assert change_log(workspace) == [("B", "price_cents", 800, 700, on_day(2))]
    assert corrections(workspace) == [("parser", 1000, 800, on_day(2))] * 2


def test_an_item_last_seen_long_before_the_deploy_is_compared_too(workspace):
    old, new = (text.replace("whole_crawls = true", "") for text in (SOURCE, SALE_AWARE))
    write_source(workspace, old)
    write_day(workspace, 0, {"A": (10, 8)})
    for day in range(1, 10):
        write_day(workspace, day, {"B": 1})
    load(workspace)
    load_day(workspace, new, 10, {"B": 1})
    load_day(workspace, new, 11, {"A": (10, 8)})
    assert change_log(workspace) == [] and corrections(workspace) == [("parser", 1000, 800, on_day(11))]


def test_a_backlog_after_a_deploy_is_searched_only_where_an_item_comes_back(workspace, monkeypatch):
    old, new = (text.replace("whole_crawls = true", "") for text in (SOURCE, SALE_AWARE))
    load_day(workspace, old, 0, {"A": (10, 8), "B": (10, 8)})
    write_source(workspace, new)
    for day in range(1, 12):
        write_day(workspace, day, {"A" if day in (9, 10) else "B": (10, 8), f"new{day}": 1})
    searched = []
    search = version_changes.find_adjacent
    monkeypatch.setattr(version_changes, "find_adjacent", lambda *args: searched.append(args[2].run) or search(*args))
    load(workspace)
    assert [run.started_at for run in searched] == [on_day(1), on_day(9)]
    assert change_log(workspace) == []
    assert corrections(workspace) == [("parser", 1000, 800, on_day(day)) for day in (1, 9)]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.sweep
def test_a_rolling_deploy_in_any_order_logs_only_what_the_site_did(workspace, seed):
    """Both versions see every change here, each at its own level, so the times of the changes are known."""
    rng = random.Random(seed)
    levels = {hour / 24: rng.choice([10, 20]) for hour in range(6)}
    for day in rng.sample(list(levels), len(levels)):
        load_day(workspace, rng.choice([SOURCE, SALE_AWARE]), day, {"A": (levels[day], levels[day] - 1)})
    days = list(levels)
    moves = [(levels[b] - levels[a], on_day(b)) for a, b in pairwise(days) if levels[a] != levels[b]]
    assert [((new - old) / 100, at) for _, _, old, new, at in change_log(workspace)] == moves
    assert causes(workspace) <= {"site"}


def test_without_the_earlier_capture_the_cause_is_unknown_and_reparse_names_the_day(workspace):
    load_day(workspace, SOURCE, 1, {"A": (10, 8)}).unlink()
    load_day(workspace, SALE_AWARE, 2, {"A": (10, 8)})
    assert causes(workspace) == {"unknown"}
    assert str(on_day(1).date()) in cli(workspace, "reparse", "shop").stderr


def test_a_deploy_that_loses_the_currency_is_not_the_sites_doing(workspace):
    load_day(workspace, SOURCE, 1, {"A": 10})
    load_day(workspace, SOURCE.replace('{ value = "EUR" }', '{ css = ".nothing" }'), 2, {"A": 10})
    assert len(change_log(workspace)) == 2 and causes(workspace) == {"unknown"}


@pytest.mark.parametrize(("while_broken", "cause"), [(10, "site"), (9, "unknown")])
def test_a_change_behind_a_broken_selector_comes_out_with_the_fix(workspace, while_broken, cause):
    load_day(workspace, SOURCE, 1, {"A": 10})
    load_day(workspace, SOURCE, 2, {"A": ("ask us", while_broken)})
    load_day(workspace, SALE_AWARE, 3, {"A": ("ask us", 9)})
    assert change_log(workspace) == [("A", "price_cents", 1000, 900, on_day(3))] and causes(workspace) == {cause}


def test_fields_may_have_the_names_that_our_sql_uses(workspace):
    names = ["item", "seen", "kind", "op", "carrier", "field", "new_value", "unlearned", "event", "earlier", "order"]
    fields = "".join(f'{name} = {{ type = "text", meaning = "Any." }}\n' for name in names)
    write(
        workspace,
        "schema/odd.toml",
        f'table = "odds"\nversions.1 = {{ date = 2026-01-01, note = "" }}\n[fields]\n{fields}',
    )
    for day, selector in enumerate(["#regular", "#regular", "#sale"]):
        rules = "".join(f'{name} = {{ css = "{selector}" }}\n' for name in names)
        source = f'schema = "odd"\n[extract.fields]\nsource_id = {{ css = "code" }}\n{rules}'
        load_day(workspace, source, day, {"A": (10 + day, 5)})
    delivered = cli(workspace, "changes", "--cursor", "cursor", "--format", "jsonl").stdout.splitlines()
    assert Counter(json.loads(line)["op"] for line in delivered) == {"new": 1, "change": 11, "correct": 11}


THIRD = SALE_AWARE.replace('"h1"', '"body h1"')


def merge_two_disks(workspace, today, days, folders=("captures", "rows")):
    """The old version parses the even days on one disk, and the new one the odd days on another."""
    disks = [Layout.at(workspace.root.with_name(name)) for name in ("old", "new")]
    for day, prices in enumerate(days):
        disk = disks[day % 2]
        disk.root.mkdir(exist_ok=True)
        load_day(disk, [SOURCE, SALE_AWARE][day % 2].replace("whole_crawls = true", ""), day, prices)
    for disk in disks:
        for folder in folders:
            shutil.copytree(disk.root / folder, workspace.root / folder, dirs_exist_ok=True)
    write_source(workspace, today.replace("whole_crawls = true", ""))


def counting_batches(workspace):
    return select(workspace, "SELECT batch_file FROM runs ORDER BY 1")


@pytest.mark.parametrize("today", [SOURCE, SALE_AWARE, THIRD], ids=["old", "new", "third"])
@pytest.mark.sweep
def test_parse_compares_what_was_parsed_on_two_disks(workspace, today):
    merge_two_disks(workspace, today, [{"A": (10, 8), "B": (price, price - 2)} for price in (10, 10, 20, 20)])
    ingest(workspace, Reporter())
    counting = counting_batches(workspace)
    assert len(change_log(workspace)) == 6
    assert load(workspace).of("shop").withdrawn == 6
    log = change_log(workspace)
    assert [(key, new - old, at) for key, _, old, new, at in log] == [("B", 1000, on_day(2))]
    assert causes(workspace) == {"site"} and counting_batches(workspace) == counting
    assert load(workspace).result.files == []
    workspace.store.unlink()
    assert load(workspace).result.files == [] and change_log(workspace) == log
    cli(workspace, "verify")
    repair(workspace)
    assert select(workspace, "SELECT count(DISTINCT extractor_version) FROM runs") == [(1,)]


def test_only_the_runs_that_last_saw_an_item_are_read_again(workspace):
    merge_two_disks(workspace, SALE_AWARE, [{"A": (10, 8)}, {"X": 1}, {"Y": 1}, {"A": (10, 8)}])
    assert len(load(workspace).result.files) == 1 and change_log(workspace) == []


def test_merged_rows_without_their_captures_keep_an_unknown_cause(workspace):
    merge_two_disks(workspace, SALE_AWARE, [{"A": (10, 8)}] * 2, folders=["rows"])
    assert load(workspace).result.files == [] and causes(workspace) == {"unknown"}


def test_history_is_searched_only_until_the_next_batch(workspace, monkeypatch):
    merge_two_disks(workspace, SALE_AWARE, [{"A": (10, 8)}] * 2)
    load_day(workspace, SALE_AWARE, 2, {"A": (10, 8)})
    monkeypatch.delattr(version_changes, "uncompared_runs")
    for day in (3, 4):
        load_day(workspace, SOURCE, day, {"A": (10, 8)})
    assert change_log(workspace) == []


def test_parse_compares_the_runs_that_a_void_leaves_side_by_side(workspace):
    for day, source in enumerate([SOURCE, SALE_AWARE, SALE_AWARE]):
        load_day(workspace, source, day, {"A": (10, 8)})
    cli(workspace, "void", "shop", "--since", str(on_day(1).date()), "--until", str(on_day(1).date()))
    load(workspace)
    assert change_log(workspace) == [] and ("parser", 1000, 800, on_day(2)) in corrections(workspace)


def test_a_whole_reparse_makes_no_plan_for_each_run(workspace, monkeypatch):
    write_source(workspace, SOURCE)
    for day in range(4):
        write_day(workspace, day, {"A": (10, 8)})
    load(workspace)
    searched = []
    monkeypatch.setattr(version_changes, "find_adjacent", lambda *arguments: searched.append(arguments))
    write_source(workspace, SALE_AWARE)
    repair(workspace)
    assert (searched, change_log(workspace)) == ([], [])
    assert select(workspace, "SELECT price_cents FROM products") == [(800,)]
