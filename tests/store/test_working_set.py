"""Many runs that share a working set leave exactly what they leave one by one, with rows set aside and in parts."""

import os
from collections import Counter

import pytest
from msgspec.structs import replace

from scrapeledger.config.schema import Field
from scrapeledger.store.apply import working_set
from scrapeledger.store.ingest import ingest
from scrapeledger.workspace.reporting import Reporter

from support.batches import SCHEMA, UNREADABLE, OtherReading, Row, day_of, with_field, write_batch
from support.command import select
from support.random_histories import CalmHistory

SEEDS = range(int(os.environ.get("MODEL_SEEDS", 1)))


def one_at_a_time_in_parts(monkeypatch):
    """So that small runs take the path of large ones."""
    monkeypatch.setattr(working_set, "FEW_ROWS", 0)
    monkeypatch.setattr(working_set, "PART_ROWS", 8)


def rebuilt(workspace):
    workspace.store.unlink(missing_ok=True)
    for checkpoint in workspace.scratch.glob("checkpoints/**/*.parquet"):
        checkpoint.unlink()
    ingest(workspace, Reporter())
    queries = [
        "SELECT * EXCLUDE (id, _digest) FROM _ledger.items_1",
        "SELECT * EXCLUDE (id, item_id, recorded_at) FROM _ledger.events_products",
        "SELECT id, outcome FROM _ledger.batches",
        "SELECT count(DISTINCT id) FROM _ledger.items_1",
        "FROM _ledger.events_products WHERE (item_id, source_id) NOT IN (SELECT (id, source_id) FROM products)",
    ]
    return [Counter(select(workspace, f"SELECT found::VARCHAR FROM ({query}) found")) for query in queries]


@pytest.mark.sweep
@pytest.mark.parametrize("seed", SEEDS)
def test_a_history_with_every_accident(workspace, monkeypatch, seed):
    for batch in CalmHistory(seed, run_count=52).batches:
        write_batch(workspace, batch)
    at_once = rebuilt(workspace)
    one_at_a_time_in_parts(monkeypatch)
    assert at_once == rebuilt(workspace)


@pytest.mark.parametrize("in_parts", [False, True])
def test_fields_named_like_our_own_tables_and_columns(workspace, monkeypatch, in_parts):
    if in_parts:
        one_at_a_time_in_parts(monkeypatch)
        monkeypatch.setattr(working_set, "PART_ROWS", 1)
    names = ["event", "page", "key", "moved", "complete", "item", "seen", "batch", "since", "held", "renamed", "given"]
    names += ["file_index", "new", "old", "own", "reading", "wanted", "until", "value", "judged", "stamps", "began"]
    schema = replace(SCHEMA, fields=dict.fromkeys(names, Field("integer", "A number.")))
    for day in range(4):
        run = day_of(day, {"A": dict.fromkeys(names, day), f"B{day}": {}}, schema=schema, version=f"v{day // 2}")
        run.rows.append(Row(None, run.rows[0].at, outcome="moved", page="elsewhere", asked="here"))
        run.other_readings = [OtherReading("A", "another capture", {})]
        write_batch(workspace, run)
    ingest(workspace, Reporter())
    assert select(workspace, "SELECT count(*) FROM product_changes") == [(3 * len(names) + 3,)]


def test_the_currency_is_kept_beside_an_unreadable_price(workspace):
    for day, values in enumerate([{"price_cents": 5, "currency": "EUR"}, {"price_cents": UNREADABLE}]):
        write_batch(workspace, day_of(day, {"A": values}))
    ingest(workspace, Reporter())
    assert select(workspace, "SELECT price_cents, currency FROM products") == [(5, "EUR")]
    assert select(workspace, "FROM product_changes") == []


def test_list_prices_that_are_kept_beside_unreadable_prices_add_up_to_a_hold(workspace):
    schema = with_field("list_price_cents", Field("money", "Before the sale."))
    on_sale, hidden = {"price_cents": 5, "list_price_cents": 9}, {"price_cents": UNREADABLE}
    for day in range(5):
        items = {f"K{number}": hidden if number < day else on_sale for number in range(12)}
        write_batch(workspace, day_of(day, items, schema=schema))
    ingest(workspace, Reporter())
    assert select(workspace, "SELECT list(held ORDER BY started_at) FROM runs") == [([False] * 3 + [True] * 2,)]
