import shlex

import pytest

from scrapeledger import Workspace

from support.command import cli
from support.folders import write_source
from support.shop import SALE_AWARE, SOURCE, load_day, repair, write_day

PRICES = {f"K{n}": (10 + n, 5) if n < 3 else 10 + n for n in range(8)}


def run_day(workspace, source, day, prices=PRICES):
    write_source(workspace, source)
    write_day(workspace, day, prices)
    return Workspace(workspace.root).run().findings


def standing(workspace):
    return [finding for finding in Workspace(workspace.root).status().findings if finding.rule == "deploy"]


def commands_in(finding):
    return [shlex.split(quoted)[1:] for quoted in finding.remedy.split("`")[1::2]]


@pytest.mark.parametrize(
    ("source", "changed"),
    [
        (SALE_AWARE, "price_cents in 3 items"),
        (SOURCE.replace('"#regular"', '"#regular:has(+ button)"'), "price_cents in 3 items"),
        (SOURCE.replace('{ css = "code" }', "{ url = true }"), "source_id in 8 items"),
    ],
    ids=["changed", "emptied", "keys"],
)
def test_a_deploy_that_changes_values_is_said_once_and_ends_with_a_reparse(workspace, source, changed):
    load_day(workspace, SOURCE, 0, PRICES)
    (finding,) = run_day(workspace, source, 1)
    assert finding.rule == "deploy" and changed in finding.problem
    assert standing(workspace) == [finding]
    repair(workspace)
    assert standing(workspace) == []


def test_it_stays_until_its_own_remedy_accepts_it(workspace):
    load_day(workspace, SOURCE, 0, PRICES)
    load_day(workspace, SALE_AWARE, 1, PRICES)
    assert run_day(workspace, SALE_AWARE, 30) == []
    compare, _, accept = commands_in(*standing(workspace))
    assert "price_cents" in cli(workspace, *compare).stdout
    cli(workspace, *accept)
    assert standing(workspace) == []
    assert [finding.rule for finding in run_day(workspace, SOURCE, 31)] == ["deploy"]


def test_going_back_ends_it_once_history_is_repaired(workspace):
    for day, source in enumerate([SOURCE, SALE_AWARE, SOURCE]):
        load_day(workspace, source, day, PRICES)
    assert len(standing(workspace)) == 1
    repair(workspace)
    assert standing(workspace) == []


def test_a_deploy_that_only_adds_is_quiet_on_a_lively_day(workspace):
    load_day(workspace, SOURCE, 0, PRICES)
    lively = {"K0": 99, "K1": PRICES["K1"], "K7": 17} | {f"N{n}": 13 + n for n in range(4)}
    assert run_day(workspace, SOURCE + 'brand = { css = "h1" }', 1, lively) == []


def test_a_deploy_that_is_reparsed_at_once_is_quiet(workspace):
    load_day(workspace, SOURCE, 0, PRICES)
    write_source(workspace, SALE_AWARE)
    cli(workspace, "reparse", "shop")
    assert run_day(workspace, SALE_AWARE, 1) == []
