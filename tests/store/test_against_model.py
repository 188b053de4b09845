"""Whatever the order and grouping of ingests, the store tells the history that the plain model tells."""

import json
import os
import random
from dataclasses import replace
from datetime import timedelta
from decimal import Decimal

import pytest

from scrapeledger.batch.files import accept
from scrapeledger.commands.prune import Policy, prune
from scrapeledger.store.apply import observe as item_writes
from scrapeledger.store.apply import replay as checkpoints
from scrapeledger.store.ingest import ingest
from scrapeledger.workspace.reporting import Reporter

from support.batches import SCHEMA, UNREADABLE, Reading, Row, write_batch
from support.command import select
from support.folders import on_day
from support.model import Model

SEEDS = range(int(os.environ.get("MODEL_SEEDS", 4)))
KEYS = [f"K{number:02}" for number in range(16)]
CHOICES = {
    "title": ["Pan", "Pot"],
    "price_cents": [500, 700, 900],
    "currency": ["EUR", "SEK"],
    "rating": [Decimal("4.1") + Decimal("0.03") * step for step in range(5)],
    "views": [1, 2, 3],
}


def random_runs(rng, number):
    truth = {key: {name: rng.choice(values) for name, values in CHOICES.items()} for key in KEYS}
    runs, day = [], 0
    for index in range(number):
        day += rng.choice([0, 1, 1, 2, 4])  # Runs of the same day overlap.
        share, emptied = rng.choice([0.2, 0.9, 0.9, 1]), rng.choice([None] * 5 + ["price_cents"])
        rows = [Row(None, on_day(day), outcome="failed", page="about")]
        for key in KEYS:
            name = rng.choice(list(CHOICES))
            truth[key][name] = rng.choice([*CHOICES[name], None])
            if rng.random() < share:
                rows += random_rows(rng, key, day, truth[key] | ({emptied: None} if emptied else {}))
        settings = {
            "complete": rng.random() < 0.8,
            "delist_after_days": rng.choice([0, 3]),
            "accepted": rng.random() < 0.1,
        }
        runs.append(Reading(f"run-{rng.randrange(100)}-{index}", rows, **settings))
    return runs


def random_rows(rng, key, day, values):
    row = Row(key, on_day(day) + timedelta(hours=rng.randrange(4)), values)
    twin = replace(row, at=row.at + timedelta(hours=1), page=f"{rng.choice('Az')}/{key}")
    return rng.choice(
        [
            *[[row]] * 10,
            [replace(row, values=values | {rng.choice(list(CHOICES)): UNREADABLE})],
            [Row(None, row.at, outcome=rng.choice(["gone", "failed"]), page=key)],
            [Row(key, row.at, outcome="failed", page="list")],
            [row, replace(twin, values=values | {"price_cents": rng.choice([400, 800])})],
        ]
    )


def reread(rng, run):
    """The same run, with rows lost or prices altered. Its captures have other ids, so it excuses no difference."""
    kept = rng.choice([0.1, 0.9, 1])
    rows = [row for row in run.rows[1:] if rng.random() < kept]
    rows = [replace(row, values=row.values | {"price_cents": 600}) if rng.random() < 0.3 else row for row in rows]
    return replace(run, rows=[run.rows[0], *rows], accepted=rng.random() < 0.2, version=rng.choice(["v1", "v2", "v2"]))


def write_all(workspace, readings):
    paths = [write_batch(workspace, reading) for reading in readings]
    for path, reading in zip(paths, readings, strict=True):
        if reading.accepted:
            accept(path)
    return paths


def assert_agrees(workspace, readings):
    model = Model(readings)
    logged = select(
        workspace,
        """SELECT source_id, field, coalesce(old_value, 'null'), coalesce(new_value, 'null'),
               changed_at, previous_seen_at
           FROM product_changes LEFT JOIN products ON products.id = product_id""",
    )
    exact = [
        (key, name, *(json.loads(v, parse_float=Decimal) for v in (old, new)), *at)
        for key, name, old, new, *at in logged
    ]
    assert sorted(exact, key=repr_of) == sorted(model.changes, key=repr_of)
    columns = f"source_id, {', '.join(SCHEMA.fields)}, stale_fields, first_seen, last_seen, delisted_at, url"
    assert select(workspace, f"SELECT {columns} FROM products ORDER BY 1") == model.state()
    for moment in list(model.snapshots)[::9]:
        past = select(workspace, f"SELECT * EXCLUDE (id, source) FROM products_at('{moment}') ORDER BY 1")
        assert past == model.snapshots[moment]


def repr_of(change):
    key, name, old, new, *times = change
    return key, name, times, str(old), str(new)


@pytest.fixture(autouse=True)
def small_thresholds(monkeypatch):
    """So that short histories take the paths of long and large ones too."""
    monkeypatch.setattr(checkpoints, "SPACING", 2)
    monkeypatch.setattr(item_writes, "ROWS_IN_MEMORY", 12)


@pytest.mark.parametrize("seed", SEEDS)
def test_late_overlapping_and_reparsed_batches(workspace, seed):
    rng = random.Random(seed)
    readings = random_runs(rng, 8)
    readings += [reread(rng, run) for run in rng.sample(readings, 2)]
    paths = write_all(workspace, readings)
    arrivals = sorted(paths, key=lambda path: paths.index(path) + rng.uniform(-2, 2))
    ids = {}
    while arrivals:
        group, arrivals = arrivals[: (size := rng.randint(1, 3))], arrivals[size:]
        ingest(workspace, Reporter(), files=group + rng.sample(group, 1))
        for key, item_id in select(workspace, "SELECT source_id, id FROM products"):
            assert ids.setdefault(key, item_id) == item_id
    assert len(set(ids.values())) == len(ids)
    assert_agrees(workspace, readings)


@pytest.mark.parametrize("seed", SEEDS)
def test_pruned_rows_leave_history_whole(workspace, seed):
    rng = random.Random(-seed - 1)
    readings = random_runs(rng, 7)
    write_all(workspace, readings)
    ingest(workspace, Reporter())
    for run in readings[2], readings[4]:
        prune(workspace, [], Policy(run.rows[0].at, rows=True), Reporter(), [])
    repaired = reread(rng, readings[-1])
    write_all(workspace, [repaired])
    ingest(workspace, Reporter())
    assert_agrees(workspace, [*readings, repaired])
    workspace.store.unlink()
    ingest(workspace, Reporter())
    assert_agrees(workspace, [*readings, repaired])
