import json
import random
import shutil
from datetime import timedelta
from pathlib import Path
from uuid import uuid4

import pyarrow.parquet as pq
import pytest

from scrapeledger.store.read.feed import follow_cursor
from scrapeledger.store.read.selection import Selection
from scrapeledger.workspace.layout import Layout

from support.batches import batch_paths
from support.command import select
from support.folders import on_day, write_archive, write_source
from support.shop import SALE_AWARE, SOURCE, load, product_page, repair, url_of, write_day

RENAMING = SOURCE.replace('{ css = "code" }', '[{ css = "#sale", regex = "^(7)0" }, { css = "code" }]')
WATCHED = ("listed", "title", "price_cents", "currency", "in_stock")


class Client:
    """Follows the contract in docs/reading.md, and nothing else."""

    def __init__(self, workspace, **filters):
        self.workspace, self.selection = workspace, Selection(**filters)
        self.path = workspace.root / f"{uuid4()}.cursor"
        self.items, self.changes = {}, {}

    def pull(self):
        with follow_cursor(self.workspace, self.selection, self.path, 0) as due:
            rows = due.read_all().to_pylist()
        for row in rows:
            row |= {
                key: json.loads(row[key] or "null") for key in ("old_value", "new_value", "current_value", "values")
            }
        return rows

    def mirror(self):
        for row in (rows := self.pull()):
            key = row["source_id"]
            if row["field"] is None:
                assert key not in self.items
                self.items[key] = row["values"]
            elif (row["op"], row["field"], row["old_value"]) == ("retract", "listed", None):
                del self.items[key]
            else:
                self.items[key][row["field"]] = row["current_value"]
                if row["op"] == "change":
                    assert row["id"] not in self.changes
                    self.changes[row["id"]] = (row["field"], row["old_value"], row["new_value"])
                elif row["op"] == "retract":
                    del self.changes[row["id"]]
        return rows

    def check(self):
        self.mirror()
        log = "SELECT id, field, coalesce(old_value, 'null'), coalesce(new_value, 'null') FROM product_changes"
        stored = select(self.workspace, log)
        assert self.changes == {key: (field, json.loads(old), json.loads(new)) for key, field, old, new in stored}
        now = select(self.workspace, f"SELECT source_id, {', '.join(WATCHED)} FROM products_at(now())")
        assert {key: [item[field] for field in WATCHED] for key, item in self.items.items()} == {
            key: values for key, *values in now
        }


def told(rows):
    return [(row["op"], row["source_id"], row["old_value"], row["new_value"]) for row in rows]


def random_day(workspace, day, chance):
    pages = {
        url_of(sku): product_page(
            sku, chance.choice([100, 100, 90]), chance.choice([None, None, 70, 80]), in_stock=chance.random() < 0.8
        )
        for sku in "ABCDE"
        if chance.random() < 0.8
    }
    write_archive(workspace, on_day(day), pages or {url_of("A"): product_page("A", 100)})


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.sweep
def test_a_client_mirrors_the_store_through_deploys_late_runs_and_repairs(workspace, seed):
    chance = random.Random(seed)
    eager, lazy = Client(workspace), Client(workspace)
    write_source(workspace, SOURCE)
    days = sorted(range(6), key=lambda day: day + chance.choice([0, 0, 3.5]))
    for day in days:
        random_day(workspace, day, chance)
        load(workspace)
        eager.check()
        if chance.random() < 0.6:
            write_source(workspace, chance.choice([SOURCE, SALE_AWARE, RENAMING]))
        if chance.random() < 0.4:
            repair(workspace, since=on_day(chance.choice([0, day])) - timedelta(hours=1))
            eager.check()
        if chance.random() < 0.3:
            lazy.check()
    lazy.check()
    assert eager.pull() == []


def test_a_new_item_starts_from_its_first_values(workspace):
    write_source(workspace, SOURCE)
    write_day(workspace, 0, {"A": 100})
    write_day(workspace, 1, {"A": 90})
    load(workspace)
    new, change = Client(workspace).pull()
    assert (new["op"], new["values"]["price_cents"], new["changed_at"]) == ("new", 10000, on_day(0))
    assert told([change]) == [("change", "A", 10000, 9000)]


STAMPS = ("url", "fetched_at", "parsed_at", "extractor_version", "git_commit", "schema_version", "capture_id")


def stamps_in(batch):
    return {row["source_id"]: [row[stamp] for stamp in STAMPS] for row in pq.read_table(batch).to_pylist()}


def test_a_new_item_has_the_stamps_of_its_first_observation(workspace):
    write_source(workspace, SOURCE)
    write_day(workspace, 0, {"A": 100})
    load(workspace)
    (first,) = batch_paths(workspace, "shop")
    write_source(workspace, SALE_AWARE)
    write_archive(workspace, on_day(1), {url_of("elsewhere"): product_page("A", 90), url_of("B"): product_page("B", 1)})
    load(workspace)
    (second,) = set(batch_paths(workspace, "shop")) - {first}

    def delivered():
        rows = Client(workspace).pull()
        return {row["source_id"]: [row[stamp] for stamp in STAMPS] for row in rows if row["op"] == "new"}

    expected = stamps_in(second) | stamps_in(first)
    assert delivered() == expected
    first.write_bytes(b"damaged")
    assert delivered() == expected | {"A": [url_of("elsewhere"), *expected["A"][1:-1], None]}


def test_a_repairs_rows_have_stamps(workspace):
    write_source(workspace, SOURCE)
    for day in (0, 1):
        write_day(workspace, day, {"A": (100, 80), "B": (100, 70)})
    load(workspace)
    (client := Client(workspace)).pull()
    captures = {row["source_id"]: row["capture_id"] for row in Client(workspace).pull()}
    for source, ops in [(SALE_AWARE, {"correct"}), (RENAMING, {"correct", "retract", "new"})]:
        write_source(workspace, source)
        repair(workspace)
        rows = client.pull()
        assert {row["op"] for row in rows} == ops
        for row in rows:
            assert row["capture_id"] == captures.get(row["source_id"], captures["B"])
            assert row["parsed_at"] and row["extractor_version"] and row["fetched_at"] == on_day(0)


def test_a_store_of_the_first_format_gives_stamps(tmp_path):
    released = Layout.at(shutil.copytree(Path(__file__).parents[2] / "releases" / "0.1.0", tmp_path / "copy"))
    rows = Client(released).pull()
    assert {row["op"] for row in rows} == {"new", "change", "correct"}
    assert all(row["parsed_at"] and row["extractor_version"] and row["schema_version"] for row in rows)


def test_a_late_run_carries_the_value_that_stands_now(workspace):
    write_source(workspace, SOURCE)
    for day, price in {0: 100, 2: 80, 3: 60}.items():
        write_day(workspace, day, {"A": price})
    load(workspace)
    (client := Client(workspace)).pull()
    write_day(workspace, 1, {"A": 90})
    load(workspace)
    rows = client.pull()
    assert told(rows) == [("retract", "A", 10000, 8000), ("change", "A", 10000, 9000), ("change", "A", 9000, 8000)]
    assert {row["current_value"] for row in rows} == {6000}


def test_a_repair_and_its_rollback_are_delivered_as_corrections(workspace):
    write_source(workspace, SOURCE)
    write_day(workspace, 0, {"A": (100, 80)})
    load(workspace)
    (client := Client(workspace)).pull()
    for source, old, new in [(SALE_AWARE, 10000, 8000), (SOURCE, 8000, 10000)]:
        write_source(workspace, source)
        repair(workspace)
        assert told(client.pull()) == [("correct", "A", old, new)]
    assert told(Client(workspace).pull()) == [("new", "A", None, None)]


def test_a_feed_of_drops_holds_nothing_else(workspace):
    write_source(workspace, SOURCE)
    write_day(workspace, 0, {"A": 100, "B": 100})
    write_day(workspace, 1, {"A": 90, "B": 110, "C": 5})
    load(workspace)
    assert told(Client(workspace, drops=True).pull()) == [("change", "A", 10000, 9000)]


@pytest.mark.parametrize("prices", [["ask us"], [50, 95]], ids=["unread", "duplicates"])
def test_a_value_that_a_late_run_settles_reaches_the_client(workspace, prices):
    write_source(workspace, SOURCE)
    write_archive(workspace, on_day(1), {url_of(page): product_page("A", price) for page, price in enumerate(prices)})
    load(workspace)
    client = Client(workspace)
    client.check()
    write_day(workspace, 0, {"A": 95})
    load(workspace)
    client.check()
    assert select(workspace, "SELECT price_cents, (SELECT count(*) FROM product_corrections) FROM products") == [
        (9500, 0)
    ]


def test_new_items_come_in_slices_each_once_and_before_their_changes(workspace, monkeypatch):
    monkeypatch.setattr("scrapeledger.store.read.feed._NEW_ITEMS_AT_ONCE", 2)
    write_source(workspace, SOURCE)
    write_day(workspace, 1, dict.fromkeys("ABCDE", 5))
    write_day(workspace, 2, dict.fromkeys("ABCD", 5) | {"E": 4})
    load(workspace)
    rows = Client(workspace).mirror()
    assert sorted(told(rows[:5])) == [("new", key, None, None) for key in "ABCDE"]
    assert told(rows[5:]) == [("change", "E", 500, 400)]
    assert len({row["capture_id"] for row in rows} - {None}) == 6
