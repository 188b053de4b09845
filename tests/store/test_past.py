"""`products_at` with `known_at` gives again what it gave then."""

import random
import shutil
from datetime import timedelta
from pathlib import Path

import duckdb
import pytest

from scrapeledger import Workspace
from scrapeledger.config.schema import Field, Schema
from scrapeledger.store.connection import reading
from scrapeledger.store.read.item import load_item
from scrapeledger.workspace.layout import Layout
from scrapeledger.workspace.times import now

from support.batches import SCHEMA, day_of, take, write_batch
from support.command import select
from support.folders import on_day, write
from support.random_histories import MovingHistory, RandomHistory

MOMENTS = [on_day(day) + timedelta(hours=2) for day in (0, 2, 5, 40)]
SCHEMA_FILE = """
table = "products"
versions = { 1 = { date = 2026-01-01, note = "First." } }
[fields]
title = { type = "text", meaning = "Name." }
price_cents = { type = "money", meaning = "Price." }
currency = { type = "text", meaning = "Currency." }
rating = { type = "decimal", meaning = "Score.", tolerance = 0.05 }
views = { type = "integer", meaning = "Views.", track = false }
in_stock = { type = "boolean", meaning = "Can be ordered." }
"""


def tables(workspace, known_at=None):
    more = f", known_at := '{known_at}'" if known_at else ""
    parts = (f"SELECT {number}, * FROM products_at('{moment}'{more})" for number, moment in enumerate(MOMENTS))
    return select(workspace, " UNION ALL ".join(parts) + " ORDER BY 1, 2")


@pytest.mark.parametrize(("seed", "kind"), [(0, RandomHistory), (1, MovingHistory)])
@pytest.mark.sweep
def test_each_table_that_was_given_can_be_had_again(workspace, seed, kind):
    rng = random.Random(seed)
    history = kind(seed, run_count=5)
    history.parse_all(sorted(history.runs, key=lambda run: history.runs.index(run) + rng.uniform(-2, 2)))
    for run in rng.sample(history.runs, 2):
        history.reparse(run)
    write(workspace, "sources/shop.toml", "")
    write(workspace, "schema/product.toml", SCHEMA_FILE)
    api, said, paths = Workspace(workspace.root), {}, []

    def remember(_):
        said[now()] = tables(workspace)

    for batch in history.batches:
        paths.append(write_batch(workspace, batch))
        remember(api.ingest())
    remember(api.ingest(paths[1:], accept=True))
    remember(api.void("shop", since=history.runs[2].rows[0].at))
    remember(api.void("shop", since=on_day(0), undo=True))
    assert len(set(map(tuple, said.values()))) > 5
    with reading(workspace) as db:
        keys = {row[3] for table in said.values() for row in table}
        items = {key: load_item(db, workspace, "shop", key) for key in sorted(keys)[:6]}
    for known_at, table in said.items():
        assert tables(workspace, known_at) == table
        for number, _, _, key, *values in table:
            if key in items and items[key].source_id == key:
                fields = ["listed", *SCHEMA.tracked]
                assert [items[key].logged_at(field, MOMENTS[number], known_at) for field in fields] == values


def test_an_item_that_a_repair_removed_was_in_the_table_then(workspace):
    schema = Schema("job", "jobs", 1, {"known_at": Field("text", "Place."), "tags": Field("json", "Tags.")})
    before = now()
    take(workspace, day_of(0, {"A": {"known_at": "Oslo", "tags": "[1]"}}, schema=schema))
    then = now()
    take(workspace, day_of(0, {"B": {"known_at": "Rome"}}, schema=schema, version="v2"))
    found = [
        select(workspace, f"SELECT source_id, known_at, tags FROM jobs_at(now(), known_at := '{moment}')")
        for moment in (before, then, now())
    ]
    assert found == [[], [("A", "Oslo", "[1]")], [("B", "Rome", None)]]


def test_an_upgraded_store_remembers_its_ingests(tmp_path):
    shutil.copytree(Path(__file__).parents[1] / "releases" / "0.1.0", tmp_path / "old")
    workspace = Layout.at(tmp_path / "old")
    today = "FROM products_at('2100-01-01'{}) ORDER BY id"
    given = select(workspace, today.format(""))
    ((first, last),) = select(workspace, "SELECT min(recorded_at), max(recorded_at) FROM _ledger.batches")
    Workspace(workspace.root).ingest()
    assert select(workspace, today.format("")) == select(workspace, today.format(f", known_at := '{last}'")) == given
    assert select(workspace, today.format(f", known_at := '{first}'"))
    assert not select(workspace, today.format(f", known_at := '{first - timedelta(seconds=1)}'"))


def test_repairs_from_before_an_upgrade_are_worked_out_from_the_log(workspace):
    def prices(day, version, **cents):
        return day_of(day, {key: {"price_cents": value} for key, value in cents.items()}, version=version)

    said = {}
    for readings in (
        [prices(0, "v1", A=10, B=20, C=30)],
        [prices(1, "v1", A=10, B=21, C=31, D=40)],
        [prices(0, "v2", A=1, B=2), prices(1, "v2", A=1, B=2, D=4)],
    ):
        take(workspace, *readings)
        said[now()] = tables(workspace)
    with duckdb.connect(workspace.store) as db:
        db.execute("DROP TABLE _ledger.commits; DROP TABLE _ledger.former_items; UPDATE _ledger.store SET format = 1")
    take(workspace, prices(2, "v2", A=3, B=2, D=4))
    assert {known_at: tables(workspace, known_at) for known_at in said} == said
