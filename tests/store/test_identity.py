"""An item stays itself when its key changes, and two things never share a history."""

import json
import os
import random
from collections import Counter
from dataclasses import replace

import pytest

from scrapeledger.store.apply import working_set
from scrapeledger.store.ingest import ingest
from scrapeledger.workspace.reporting import Reporter

from support.batches import OtherReading, Row, day_of, take, write_batch
from support.command import change_log, select
from support.folders import on_day
from support.random_histories import RekeyingHistory

SEEDS = range(int(os.environ.get("MODEL_SEEDS", 3)))
MOVES = {"the_same_barcode": 1, "the_same_page": 1, "another_host": 1, "a_redirect": 1, "a_new_ad_of_an_old_title": 0}


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.sweep
def test_the_log_has_what_truly_happened_whatever_the_keys_did(workspace, monkeypatch, seed):
    if seed % 3 == 1:
        monkeypatch.setattr(working_set, "FEW_ROWS", 0)
        monkeypatch.setattr(working_set, "PART_ROWS", 5)
    history = RekeyingHistory(seed)
    paths = [write_batch(workspace, batch) for batch in history.batches]
    if seed % 3 == 2:
        ingest(workspace, Reporter(), files=random.Random(seed).sample(paths, len(paths) // 2))
    ingest(workspace, Reporter())

    log = select(
        workspace,
        """SELECT views, field, coalesce(old_value, 'null'), coalesce(new_value, 'null'), changed_at
           FROM product_changes JOIN products ON products.id = product_id""",
    )
    logged = [
        (number, field, json.loads(old), json.loads(new), (at - on_day(0)).days) for number, field, old, new, at in log
    ]
    assert Counter(logged) == Counter(history.changes)
    assert select(workspace, "SELECT count(*), count(DISTINCT views) FROM products") == [(history.made, history.made)]

    found = select(workspace, "SELECT outcome FROM _ledger.batches ORDER BY info ->> '$.run.started_at'")
    outcomes = {accident: json.loads(found[day][0]) for accident, day in history.days.items()}
    assert {accident: outcomes[accident]["moves"] for accident in MOVES} == MOVES
    assert outcomes["all_keys_new"]["moves"] > 10 and outcomes["keys_that_slide"]["moves"] > 0
    assert outcomes["a_reused_key"]["new_items"] == outcomes["a_shared_key"]["shared_keys"] == 1
    assert [accident for accident, outcome in outcomes.items() if outcome["held_fields"]] == ["another_unit"]


def lamps(prefix, price=lambda n: 100 + n):
    return {f"{prefix}{n}": {"title": f"Lamp no. {n}", "price_cents": price(n)} for n in range(12)}


def test_a_batch_of_format_2_keeps_its_history_until_it_is_parsed_again(workspace):
    take(workspace, day_of(0, lamps("A"), format=2), day_of(1, lamps("B"), format=2))
    assert select(workspace, "SELECT count(*) FROM products") == [(24,)]
    take(workspace, day_of(1, lamps("B")))
    assert select(workspace, "SELECT count(*), count(delisted_at) FROM products") == [(12, 0)]


def test_an_archive_of_another_part_of_the_source_has_lost_no_key(workspace):
    take(workspace, day_of(0, lamps("A"), complete=False), day_of(1, lamps("B"), complete=False))
    assert select(workspace, "SELECT count(*) FROM products") == [(24,)]


def test_a_partial_run_follows_a_whole_source_to_its_new_keys(workspace):
    most = dict(list(lamps("B").items())[:9])
    take(workspace, day_of(0, lamps("A")), day_of(1, most, complete=False, about_run={"problem": "a list page failed"}))
    assert select(workspace, "SELECT count(*) FROM products") == [(12,)]


def test_an_item_whose_page_failed_is_not_lost(workspace):
    kettle = {"title": "Kettle", "price_cents": 100}
    second = day_of(1, {"//other.example/k": kettle})
    second.rows.append(Row("//shop.example/k", on_day(1), outcome="failed"))
    take(workspace, day_of(0, {"//shop.example/k": kettle}), second)
    assert select(workspace, "SELECT count(*) FROM products") == [(2,)]


@pytest.mark.parametrize(
    ("title", "page", "cents", "items"),
    [
        ("Dog lead", "lead", 400, 2),
        ("Dog lead", "lead", 1800, 1),
        ("Dog lead", "A", 400, 1),
        ("Kettle lid", "lid", 400, 1),
    ],
)
def test_a_key_with_no_barcode_is_reused_only_if_all_else_differs(workspace, title, page, cents, items):
    second = day_of(1, {})
    second.rows.append(Row("A", on_day(1), {"title": title, "price_cents": cents}, page=page))
    take(workspace, day_of(0, {"A": {"title": "Copper kettle", "price_cents": 2000}}), second)
    assert select(workspace, "SELECT count(*) FROM products") == [(items,)]


def test_titles_that_only_a_deploy_swaps_move_no_item(workspace):
    first = day_of(0, {"A": {"title": "Pan", "price_cents": 1}, "B": {"title": "Pot", "price_cents": 2}})
    second = day_of(1, {"A": {"title": "Pot", "price_cents": 1}, "B": {"title": "Pan", "price_cents": 2}}, version="v2")
    pairs = zip(first.rows, second.rows, strict=True)
    second.other_readings = [OtherReading(old.key, first.capture_id(old), new.values) for old, new in pairs]
    take(workspace, first, second)
    assert change_log(workspace) == []
    assert select(workspace, "SELECT source_id, price_cents FROM products ORDER BY 1") == [("A", 1), ("B", 2)]


@pytest.mark.parametrize(("extract", "titles"), [({}, ["Pot", "Pan"]), ({"items": {"css": "li"}}, ["Pan", "Pot"])])
def test_two_items_follow_their_swapped_titles_only_on_a_list(workspace, extract, titles):
    first, second = {"A": {"title": "Pan"}, "B": {"title": "Pot"}}, {"A": {"title": "Pot"}, "B": {"title": "Pan"}}
    take(workspace, day_of(0, first, extract=extract), day_of(1, second, extract=extract))
    assert [title for (title,) in select(workspace, "SELECT title FROM products ORDER BY source_id")] == titles


def test_a_shared_key_is_told_once_and_a_translation_never(workspace):
    def with_twin(day, **values):
        run = day_of(day, lamps("A"))
        run.rows.append(replace(run.rows[0], values=run.rows[0].values | values, page="other"))
        return run

    assert take(workspace, with_twin(0, title="Lampe Nr. 0")) == []
    (warning,) = take(workspace, with_twin(1, title="Tea towel", price_cents=7))
    assert "different things had the same source_id (1 key, such as 'A0')" in warning
    assert take(workspace, with_twin(2, title="Tea towel", price_cents=7)) == []
