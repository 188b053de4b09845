import os
import random
import shutil
from datetime import timedelta

import pytest

from scrapeledger.audit.health.status import status
from scrapeledger.workspace.times import now

from support.folders import on_day, write, write_source
from support.histories import JOB, catalogue, take_in, write_run
from support.shop import SOURCE, load, write_day


def look(workspace, day):
    take_in(workspace)
    (found,) = status(workspace, ["shop"], on_day(day) + timedelta(hours=1))
    assert all(finding.source == "shop" for finding in found.findings)
    return found


def rules(workspace, day):
    return [finding.rule for finding in look(workspace, day).findings]


def steady_days(workspace, days=3):
    for day in range(days):
        write_run(workspace, day, catalogue())


@pytest.mark.parametrize("size", [8, 150])
def test_a_lively_healthy_source_stays_quiet(workspace, size):
    chance = random.Random(size)
    for day in range(12):
        items = catalogue(
            size,
            price_cents=lambda n: 1000 + n + chance.choice([0, 0, -100, 250]),
            in_stock=lambda n: chance.random() < 0.8,
            brand=lambda n: "Acme" if chance.random() < 0.85 else None,
            via=lambda n: "rescue" if chance.random() < 0.1 else "main",
        )
        write_run(
            workspace, day, {key: item for key, item in items.items() if chance.random() < 0.97}, failed=size // 8
        )
        if day % 3 == 2:
            assert rules(workspace, day) == []


def test_a_text_that_changes_daily_is_no_warning(workspace):
    for day in range(4):
        write_run(workspace, day, catalogue(brand=lambda n, day=day: f"Maker {n}, seen {day} times"))
    assert rules(workspace, 3) == []


def test_a_stopped_source_is_cleared_by_a_fresh_run(workspace):
    write_run(workspace, 0, catalogue())
    assert rules(workspace, 59) == ["stopped"]
    write_run(workspace, 59, catalogue())
    assert rules(workspace, 59) == []


@pytest.mark.parametrize("state", ["missing", "damaged"])
def test_a_lost_batch_is_reported_until_it_is_restored(workspace, state):
    steady_days(workspace)
    assert rules(workspace, 2) == []
    path = max(workspace.rows("shop").rglob("*.parquet"))
    content = path.read_bytes()
    path.unlink()
    if state == "damaged":
        path.write_bytes(content[:-1])

    (found,) = status(workspace, ["shop"], on_day(2) + timedelta(hours=1))
    (finding,) = found.findings
    assert finding.rule == "lost batch" and f"{path.name} is {state}" in finding.problem
    assert "--give-up --source shop" in finding.remedy
    path.write_bytes(content)
    assert rules(workspace, 2) == []


def test_a_retired_source_is_shown_and_quiet(workspace):
    write_run(workspace, 0, catalogue())
    workspace.source_file("shop").unlink()
    found = look(workspace, 59)
    assert (found.retired, found.listed, found.findings) == (True, 40, [])


def test_a_step_names_the_deploy_stays_a_week_and_ends_with_a_repair(workspace):
    steady_days(workspace)
    for day in range(3, 9):
        write_run(workspace, day, catalogue(in_stock=lambda n: n < 20), version="v2")
    (finding,) = look(workspace, 8).findings
    assert "in_stock is true went from 100% to 50% in the run of 2026-03-04 06:00." in finding.problem
    assert "first run of extractor version v2" in finding.problem
    assert "compare-versions shop v1 v2" in finding.remedy
    for day in range(3, 9):
        write_run(workspace, day, catalogue(), version="v3")
    assert rules(workspace, 8) == []


def test_a_rescue_branch_taking_over_is_the_sites_doing_until_accepted(workspace):
    steady_days(workspace)
    batch = write_run(workspace, 3, catalogue(via=lambda n: "rescue" if n < 20 else "main"))
    (finding,) = look(workspace, 3).findings
    assert "'rescue' went from 0% to 50%" in finding.problem and "the site changed" in finding.problem
    take_in(workspace, accept=batch)
    assert rules(workspace, 3) == []


def test_a_renamed_rule_is_no_shift(workspace):
    for day in range(3):
        write_source(workspace, SOURCE.replace('{ css = "#regular"', f'{{ name = "try{day}", css = "#regular"'))
        write_day(workspace, day, {f"K{n}": 5 for n in range(20)})
        load(workspace)
    assert rules(workspace, 2) == []


def test_any_schema_is_watched(workspace):
    for day in range(4):
        jobs = {f"J{n}": {"name": "Cook" if n < (30 if day < 3 else 12) else None} for n in range(40)}
        write_run(workspace, day, jobs, schema=JOB)
    assert [(finding.rule, finding.field) for finding in look(workspace, 3).findings] == [("fill rate", "name")]


@pytest.mark.parametrize(
    ("last_run", "expected"),
    [
        ({"items": catalogue(10, in_stock=lambda n: n < 5), "problem": "a list page failed"}, ["partial run"]),
        ({"items": catalogue(), "damaged": 2}, ["damaged run"]),
        ({"items": {}, "failed": 40, "complete": False}, ["failed run"]),
        ({"items": catalogue(), "failed": 20}, ["failure rate"]),
        ({"items": catalogue(title=None)}, ["held field"]),
        ({"items": catalogue(in_stock=False)}, ["held field"]),
        ({"items": catalogue(15)}, ["held misses"]),
        ({"items": catalogue(brand=lambda n: f"Maker {n}")}, []),
        ({"items": catalogue(title=lambda n: f"Thing {n} in stock")}, ["rewritten field"]),
        ({"items": catalogue(title=lambda n: f"Thing {n}" + " (new)" * (n % 2))}, []),
        ({"items": catalogue(currency="USD")}, ["price factor"]),
        ({"items": catalogue(price_cents=lambda n: round((1000 + 100 * n) * 1.19, -1))}, ["price factor"]),
        ({"items": catalogue(price_cents=lambda n: round((1000 + 100 * n) * 1.01))}, []),
        ({"items": catalogue(price_cents=lambda n: (1000 + 100 * n) // (2 if n < 20 else 1))}, []),
    ],
)
def test_what_the_last_run_did(workspace, last_run, expected):
    steady_days(workspace)
    write_run(workspace, 3, **last_run)
    assert rules(workspace, 3) == expected


@pytest.mark.parametrize("broken", [catalogue(title=None), catalogue(15)])
def test_a_guard_is_over_once_a_run_is_whole_again(workspace, broken):
    steady_days(workspace)
    write_run(workspace, 3, broken)
    write_run(workspace, 4, catalogue())
    assert rules(workspace, 4) == []


def test_a_refused_reparse_is_a_finding_for_a_week(workspace):
    write_run(workspace, 0, catalogue())
    write_run(workspace, 0, catalogue(5), version="v2")
    take_in(workspace)
    this_week, next_week = (status(workspace, [], now() + timedelta(days=days))[0].findings for days in (0, 8))
    assert "it loses 35 of 40 rows" in this_week[-1].problem
    assert [finding.rule for finding in next_week] == ["stopped"]


def test_items_that_partial_archives_never_give_are_unseen(workspace):
    for day, size in ((0, 40), (10, 30), (20, 30)):
        write_run(workspace, day, catalogue(size), origin="archive", complete=False)
    (finding,) = look(workspace, 20).findings
    assert finding.problem.startswith("10 of 40 listed items") and "whole_crawls" in finding.remedy


def test_files_that_wait_too_long(workspace):
    def rules_in(hours):
        return [finding.rule for finding in status(workspace, [], now() + timedelta(hours=hours))[0].findings]

    write_source(workspace, SOURCE)
    assert rules_in(0) == ["never run"]
    write_day(workspace, 0, {"A": 1})
    write_run(workspace, 1, catalogue())
    assert (rules_in(0), rules_in(7)) == ([], ["not parsed", "not ingested"])


def test_a_copy_of_a_parsed_archive_is_not_waiting(workspace):
    write_source(workspace, SOURCE)
    archive = write_day(workspace, 0, {"A": 1})
    load(workspace)
    os.utime(shutil.copy(archive, archive.with_name("copy.warc.gz")), (0, 0))
    assert rules(workspace, 0) == []


def test_broken_files_are_findings_and_hide_no_other_source(workspace):
    write_run(workspace, 0, catalogue(), source="other")
    write_run(workspace, 0, catalogue()).write_bytes(b"PAR1")
    write(workspace, "sources/shop.toml", "delist_after_day = 3")
    other, shop = status(workspace, [], on_day(0))
    assert other.findings == []
    assert [finding.rule for finding in shop.findings] == ["source file", "unreadable"]
    assert "delist_after_day" in shop.findings[0].problem


@pytest.mark.parametrize("text", [SOURCE.replace("#regular", "p[["), '[extract]\npython = "lost.py"'])
def test_an_extractor_that_cannot_run_is_a_finding(workspace, text):
    write_run(workspace, 0, catalogue())
    write(workspace, "sources/shop.toml", text)
    assert rules(workspace, 0) == ["source file"]


def test_the_repair_window_starts_after_the_last_lost_capture(workspace):
    steady_days(workspace, 4)
    for day in (0, 2, 3):
        write(workspace, f"captures/shop/{day}.warc", "")
    found = look(workspace, 3)
    assert (found.repairable_since, found.repairable_runs) == (on_day(2), 2)


def test_a_field_that_stays_unreadable_is_a_finding_until_it_is_accepted(workspace):
    steady_days(workspace)
    unreadable = catalogue(price_cents=None, errors=[("price_cents", "two prices")])
    batches = [write_run(workspace, day, unreadable) for day in (3, 7, 12)]
    (finding,) = look(workspace, 12).findings
    assert (finding.rule, finding.field) == ("stale field", "price_cents") and "40 items keep" in finding.problem
    take_in(workspace, accept=batches[-1])
    write_run(workspace, 13, unreadable)
    assert rules(workspace, 13) == []


@pytest.mark.parametrize(("cut", "found"), [(200, []), (0, ["fill rate"])], ids=["a sale", "no price moves"])
def test_list_prices_that_come_with_a_sale_are_no_step(workspace, cut, found):
    def sale(size):
        return catalogue(
            price_cents=lambda n: 1000 + 100 * n - (cut if n < size else 0),
            list_price_cents=lambda n: 9000 if n < size else None,
        )

    for day, size in enumerate([2, 2, 2, 24]):
        write_run(workspace, day, sale(size))
    assert rules(workspace, 3) == found
