"""Whatever the order and grouping of ingests, the store tells the history that the plain model tells."""

import json
import os
import random
from collections import Counter
from decimal import Decimal

import pytest

from scrapeledger.batch.files import accept
from scrapeledger.commands.prune import Policy, prune
from scrapeledger.store.apply import checkpoints, item_table, working_set
from scrapeledger.store.ingest import ingest
from scrapeledger.workspace.reporting import Reporter

from support.batches import SCHEMA, write_batch
from support.command import select
from support.model import Change, Correction, Model
from support.random_histories import ListHistory, MovingHistory, RandomHistory

SEEDS = range(int(os.environ.get("MODEL_SEEDS", 4)))
RULES = [
    "held field",
    "held field that nearly all had",
    "held flip",
    "hold goes on",
    "hold ends",
    "hollow row",
    "real page after a block page",
    "held misses",
    "relisted",
    "same price in another currency",
    "row with the key failed",
    "page gone",
    "page gone after a redirect",
    "page gone at the address that led to the item",
    "page failed",
    "page failed after a redirect",
    "page failed at the address that led to the item",
    "delisted",
    "delisted by another version",
    "delisted by another version, page gone",
    "change, cause site",
    "change, cause unknown",
    "reading from other_readings",
    "reading from a replaced batch",
    "readings of one capture disagree",
    "reading disagrees with a stale value",
    "new version read the last capture",
    "old version read the new capture",
    "third version read both captures",
    "correction of the last capture",
    "correction of the new capture",
    "currency of a stale price corrected",
]
RULES_OF_LISTS = [
    "delisted, unasked",
    "bare page had items",
    "bare page is a gap in its list",
    "bare page accepted",
    "grace starts after a bare page",
]
RULES_OF_MOVES = [
    "moved",
    "moved back",
    "former key beside the present one",
    "former key given up",
    "reused key numbered",
    "redirect to another thing",
    "redirect to a known key",
]


@pytest.fixture(autouse=True)
def small_thresholds(monkeypatch):
    """So that short histories take the paths of long and large ones too."""
    monkeypatch.setattr(checkpoints, "SPACING", 2)
    monkeypatch.setattr(working_set, "FEW_ROWS", 18)
    monkeypatch.setattr(working_set, "PART_ROWS", 18)
    monkeypatch.setattr(item_table, "ROWS_IN_MEMORY", 12)


def disorderly_history(seed, kind=RandomHistory):
    """Some runs are parsed late, and some again."""
    rng = random.Random(seed)
    history = kind(seed, run_count=8)
    history.parse_all(roughly_in_order(rng, history.runs))
    for run in rng.sample(history.runs, 3):
        history.reparse(run)
    for run in history.runs[2:6]:
        history.read_on_the_side(run)
    return history


def roughly_in_order(rng, things):
    return sorted(things, key=lambda thing: things.index(thing) + rng.uniform(-2, 2))


def test_the_histories_reach_every_rule():
    """With `pytest -s`, it shows how often."""
    reached = sum((Model(disorderly_history(seed).batches).reached for seed in SEEDS), Counter())
    print(*(f"{times:6} {rule}" for rule, times in reached.most_common()), sep="\n")
    assert sorted(reached) == sorted(RULES)


def test_the_moving_histories_reach_every_rule_of_moves():
    models = [Model(disorderly_history(seed, MovingHistory).batches) for seed in SEEDS]
    assert {rule for model in models for rule in model.reached} >= set(RULES_OF_MOVES)


def test_the_list_histories_reach_every_rule_of_lists():
    models = [Model(disorderly_history(seed, ListHistory).batches) for seed in SEEDS]
    assert {rule for model in models for rule in model.reached} >= set(RULES_OF_LISTS)


@pytest.mark.parametrize("kind", [RandomHistory, pytest.param(MovingHistory, marks=pytest.mark.sweep), ListHistory])
@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.sweep) for seed in SEEDS[1:])])
def test_late_overlapping_and_reparsed_batches(workspace, seed, kind):
    rng = random.Random(seed)
    batches = disorderly_history(seed, kind).batches
    arrivals = roughly_in_order(rng, write_all(workspace, batches))
    ids = {}
    while arrivals:
        group = arrivals[: rng.randint(1, 3)]
        arrivals = arrivals[len(group) :]
        ingest(workspace, Reporter(), files=[*group, rng.choice(group)])
        for key, item_id in select(workspace, "SELECT source_id, id FROM products"):
            assert ids.setdefault(key, item_id) == item_id
    assert len(set(ids.values())) == len(ids)
    assert_agrees(workspace, Model(batches))


@pytest.mark.sweep
@pytest.mark.parametrize("kind", [RandomHistory, MovingHistory, ListHistory])
@pytest.mark.parametrize("seed", SEEDS[::2])
def test_pruned_rows_leave_history_whole(workspace, seed, kind):
    history = kind(-seed - 1, run_count=7)
    history.parse_all(history.runs)
    write_all(workspace, history.batches)
    ingest(workspace, Reporter())
    for run in history.runs[2], history.runs[4]:
        prune(workspace, [], Policy(run.rows[0].at, rows=True), Reporter(), [])
    history.reparse(history.runs[-1])
    write_all(workspace, history.batches[-1:])
    ingest(workspace, Reporter())
    model = Model(history.batches)
    assert_agrees(workspace, model)
    workspace.store.unlink()
    ingest(workspace, Reporter())
    assert_agrees(workspace, model)
    assert parser_corrections(workspace) == Counter(model.corrections)


def write_all(workspace, batches):
    paths = [write_batch(workspace, batch) for batch in batches]
    for path, batch in zip(paths, batches, strict=True):
        if batch.accepted:
            accept(path)
    return paths


def assert_agrees(workspace, model):
    changes = logged(workspace, "product_changes", "changed_at, previous_seen_at, cause")
    assert Counter(Change(*change) for change in changes) == Counter(model.changes)
    # A store that was repaired on the way has corrections of its own as well.
    assert Counter(model.corrections) - parser_corrections(workspace) == Counter()
    columns = f"{', '.join(SCHEMA.fields)}, stale_fields, first_seen, last_seen, delisted_at, url, extractor_version"
    assert select(workspace, f"SELECT source_id, {columns} FROM products ORDER BY 1") == model.state()
    for moment in list(model.past)[::9]:
        past = select(workspace, f"SELECT * EXCLUDE (id, source) FROM products_at('{moment}') ORDER BY 1")
        assert without_unclear_prices(model, past) == without_unclear_prices(model, model.past[moment])


def without_unclear_prices(model, rows):
    price = 2 + SCHEMA.tracked.index("price_cents")
    return [row[:price] + row[price + 1 :] if row[0] in model.unclear_currencies else row for row in rows]


def parser_corrections(workspace):
    corrections = logged(workspace, "(FROM product_corrections WHERE kind = 'parser')", "changed_at")
    return Counter(Correction(*correction) for correction in corrections)


def logged(workspace, view, more_columns):
    """Each entry's key, field, old and new values, and `more_columns`."""
    entries = select(
        workspace,
        f"""SELECT source_id, field, coalesce(old_value, 'null'), coalesce(new_value, 'null'), {more_columns}
            FROM {view} LEFT JOIN products ON products.id = product_id""",
    )
    for key, name, old, new, *more in entries:
        yield key, name, json.loads(old, parse_float=Decimal), json.loads(new, parse_float=Decimal), *more
