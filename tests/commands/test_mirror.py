import json
import os
import random
import shutil
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from decimal import Decimal
from uuid import uuid4

import pytest

from scrapeledger import BusyError, Error, UsageError, Workspace
from scrapeledger.batch.void import set_void
from scrapeledger.config.schema import Field, Schema
from scrapeledger.store import connection
from scrapeledger.store.ingest import ingest
from scrapeledger.workspace.layout import Layout
from scrapeledger.workspace.reporting import Reporter

from support.batches import day_of, take, with_field
from support.command import cli
from support.docs import CHECKOUT, blocks
from support.folders import on_day, write
from support.postgres import find_programs, free_port, running_server
from support.random_histories import MovingHistory, RandomHistory

psycopg = pytest.importorskip("psycopg", reason="the postgres extra is not installed")
pytestmark = pytest.mark.skipif(not find_programs(), reason="PostgreSQL is not installed")

JOB = Schema("job", "jobs", 1, {"name": Field("text", "Role."), "tags": Field("json", "Tags.")})


class Mirror:
    """An empty Postgres schema."""

    def __init__(self, port):
        self.port, self.schema = port, f"s{uuid4().hex}"
        self.url = f"postgresql://admin@127.0.0.1:{port}/postgres?options=-csearch_path%3D{self.schema}"
        self.db = psycopg.connect(self.url, autocommit=True)
        self.db.execute(f"CREATE SCHEMA {self.schema}")

    def ask(self, query):
        return self.db.execute(query).fetchall()

    def deliver(self, workspace, wait=60, **options):
        return Workspace(workspace.root, wait=wait).deliver(self.url, **options)

    def check(self, workspace):
        """Every value of every row is the store's."""
        with connection.reading(workspace) as store:
            views = [view for (view,) in store.execute("SHOW TABLES").fetchall()]
            for view in {"products", "product_changes", "jobs", "job_changes"}.intersection(views):
                kinds = {column: kind for column, kind, *_ in store.execute(f"DESCRIBE {view}").fetchall()}
                query = f"SELECT {', '.join(kinds)} FROM {view} ORDER BY id"
                stored = [tuple(map(decoded, row, kinds.values())) for row in store.execute(query).fetchall()]
                assert self.ask(query) == stored, view


def decoded(value, kind):
    return json.loads(value) if value and kind == "JSON" else value


@pytest.fixture(scope="module")
def port():
    with running_server("fsync=off") as port:
        yield port


@pytest.fixture
def mirror(port, monkeypatch):
    for variable in [variable for variable in os.environ if variable.startswith("PG")]:
        monkeypatch.delenv(variable)
    mirror = Mirror(port)
    with mirror.db:
        yield mirror


def priced(day, **cents):
    return day_of(day, {key: {"price_cents": price} for key, price in cents.items()})


def rebuild(workspace, *first):
    workspace.store.unlink()
    for sources in (*([source] for source in first), None):
        ingest(workspace, Reporter(), sources=sources)


@pytest.mark.parametrize("seed", range(int(os.environ.get("MODEL_SEEDS", 2))))
@pytest.mark.sweep
def test_the_mirror_equals_the_store_after_each_step_of_any_history(workspace, mirror, seed):
    chance = random.Random(seed)
    history = (RandomHistory, MovingHistory)[seed % 2](seed, 4)
    history.parse_all(sorted(history.runs, key=lambda run: history.runs.index(run) + chance.choice([0, 0, 2.5])))
    backup = workspace.root / "backup"
    voided = chance.choice(history.batches[:2]).run

    def reparse():
        history.reparse(chance.choice(history.batches[:2]))
        take(workspace, history.batches[-1])

    def void(void=True):
        set_void(workspace, "shop", voided, void=void)
        ingest(workspace, Reporter())

    def second_schema():
        days = [day_of(day, {"J": {"name": "Cook", "tags": f'{{"shifts":[{day}]}}'}}, schema=JOB) for day in (0, 1)]
        take(workspace, *days, source="board")

    def new_field():
        wider = with_field("colour", Field("text", "Colour.", since=2), version=2)
        take(workspace, day_of(30, {"K01": {"colour": "red"}}, schema=wider), source="outlet")

    accidents = [
        *(lambda batch=batch: take(workspace, batch) for batch in history.batches[2:]),
        *(reparse, reparse, void, second_schema, new_field),
        lambda: rebuild(workspace, "outlet"),
        lambda: shutil.copy(backup, workspace.store),
    ]
    chance.shuffle(accidents)
    steps = [
        lambda: (take(workspace, history.batches[0]), shutil.copy(workspace.store, backup)),
        lambda: take(workspace, history.batches[1]),
        *accidents,
        lambda: void(False),
    ]
    for step in steps:
        step()
        mirror.deliver(workspace)
        mirror.check(workspace)
    assert mirror.ask("SELECT count(*) > 10 FROM product_changes") == [(True,)]


def test_a_change_that_a_repair_only_restamps_is_sent_again_and_nothing_else(workspace, mirror):
    take(workspace, priced(0, A=1, B=1), priced(1, A=2, B=1), priced(2, A=2, B=1))
    assert mirror.deliver(workspace).items == 2
    take(workspace, replace(priced(1, A=2, B=1), version="v1"))
    result = mirror.deliver(workspace)
    assert (result.items, result.changes, result.removed) == (0, 1, 0)
    mirror.check(workspace)
    assert mirror.deliver(workspace).sources == []


def test_the_query_in_the_manual_finds_a_drop(workspace, mirror):
    take(workspace, priced(0, A=1000, B=900), priced(1, A=900, B=1000))
    mirror.deliver(workspace)
    (query,) = blocks((CHECKOUT / "docs" / "postgres.md").read_text(), "sql")
    assert mirror.ask(query.replace("now()", f"timestamptz '{on_day(2)}'")) == [(None, 1000, 900)]


def test_each_source_has_its_position_and_a_rebuild_keeps_what_people_built(workspace, mirror):
    for source in ("one", "two"):
        take(workspace, priced(0, A=1, B=1), priced(1, A=2, B=1), source=source)
    mirror.deliver(workspace, source="one")
    assert mirror.ask("SELECT DISTINCT source FROM products") == [("one",)]
    mirror.deliver(workspace, source="two")
    mirror.db.execute(
        """CREATE VIEW prices AS SELECT source, price_cents FROM products WHERE source_id = 'A' ORDER BY 1;
           CREATE UNIQUE INDEX mine ON products (source, source_id);
           COMMENT ON TABLE products IS 'Ours';
           GRANT SELECT ON products TO PUBLIC"""
    )
    for source in ("one", "two"):
        take(workspace, priced(2, A=3, B=1), source=source)
    mirror.deliver(workspace, source="two")
    assert mirror.ask("TABLE prices") == [("one", 2), ("two", 3)]
    assert mirror.ask("SELECT count(*) FROM product_changes") == [(3,)]
    rebuild(workspace, "two")
    mirror.deliver(workspace, source="two")
    mirror.check(workspace)
    assert mirror.ask("TABLE prices") == [("one", 3), ("two", 3)]
    assert mirror.ask("SELECT to_regclass('mine')::text, has_table_privilege('public', 'products', 'SELECT')") == [
        ("mine", True)
    ]


@pytest.mark.parametrize("source", ["shop", "other"])
def test_another_workspace_is_refused_unless_it_replaces_the_first(workspace, mirror, tmp_path, source):
    take(workspace, priced(0, A=1), priced(1, A=2))
    mirror.deliver(workspace)
    (tmp_path / "other").mkdir()
    other = Layout.at(tmp_path / "other")
    take(other, priced(5, Z=9), source=source)
    with pytest.raises(Error, match="runs of 'shop' that this store lacks"):
        mirror.deliver(other)
    mirror.check(workspace)
    mirror.deliver(other, replace=True)
    mirror.check(other)


def test_a_table_that_it_did_not_make_is_left_alone_and_its_own_are_mended(workspace, mirror):
    take(workspace, priced(0, A=1), priced(1, A=2))
    mirror.db.execute("CREATE TABLE products AS SELECT 7 AS id")
    with pytest.raises(Error, match="products, which scrape-cli did not make"):
        mirror.deliver(workspace, replace=True)
    assert mirror.ask("SELECT id, to_regclass('product_changes') FROM products") == [(7, None)]
    for edit in ("DROP TABLE products", "TRUNCATE product_changes", "ALTER TABLE products DROP price_cents"):
        mirror.db.execute(edit)
        mirror.deliver(workspace)
        mirror.check(workspace)
    mirror.db.execute("UPDATE scrape_cli_cursors SET format = 99")
    with pytest.raises(Error, match="format version 99"):
        mirror.deliver(workspace)


def test_a_column_whose_type_was_changed_gets_all_its_values_back(workspace, mirror):
    take(workspace, priced(0, A=100), priced(1, A=90))
    mirror.deliver(workspace)
    mirror.db.execute("ALTER TABLE product_changes ALTER field TYPE varchar(50)")
    take(workspace, priced(2, A=90))
    mirror.deliver(workspace)
    assert mirror.ask("SELECT field FROM product_changes") == [("price_cents",)]
    mirror.check(workspace)


def test_awkward_text_and_names_arrive(workspace, mirror):
    long = "x" * 70
    kinds = {"select": "text", "null": "json", "xmin": "decimal", f"{long}a": "timestamp", f"{long}b": "integer"}
    schema = Schema("order", "user", 1, {field: Field(kind, field) for field, kind in kinds.items()})
    texts = ["", None, 'a\0b\\u0000\\\0\0 "é",\r\n\\.\n\t😀', "\\N"]
    key = random.Random(0).randbytes(4000).hex()
    number = Decimal("12345678901234567890.000000000000000001")
    for day, text in enumerate(texts):
        values = {"select": text, "null": json.dumps({"k\0": text}), "xmin": number, f"{long}a": on_day(day)}
        take(workspace, day_of(day, {key: values}, schema=schema, accepted=True))
        mirror.deliver(workspace)
        kept = text and text.replace("\0", "\ufffd")
        found = mirror.ask(f'SELECT source_id, "select", "null", _xmin, {long}a FROM "user"')
        assert found == [(key, kept, {"k\ufffd": kept}, number, on_day(day))]
    logged = mirror.ask("SELECT new_value FROM order_changes WHERE field = 'select' ORDER BY changed_at")
    assert logged == [(None,), (texts[2].replace("\0", "\ufffd"),), ("\\N",)]


def test_deliveries_wait_for_each_other_and_a_broken_one_changes_nothing(workspace, mirror):
    take(workspace, priced(0, A=1))
    with ThreadPoolExecutor() as pool:
        assert sorted(pool.map(lambda _: mirror.deliver(workspace).items, range(2))) == [0, 1]
        take(workspace, priced(1, A=2))
        with psycopg.connect(mirror.url) as blocker:
            # The delivery writes its change, and then waits here.
            blocker.execute("SELECT FROM products FOR UPDATE")
            halfway = pool.submit(mirror.deliver, workspace)
            waiting = f"SELECT pid FROM pg_stat_activity WHERE {blocker.info.backend_pid} = ANY(pg_blocking_pids(pid))"
            while not (mirror.ask(waiting) or halfway.done()):
                time.sleep(0.02)
            with pytest.raises(BusyError):
                mirror.deliver(workspace, wait=0)
            take(workspace, priced(2, A=3))
            mirror.ask(f"SELECT pg_terminate_backend(pid) FROM ({waiting}) found")
            with pytest.raises(Error, match="Nothing is lost"):
                halfway.result()
    assert mirror.ask("SELECT price_cents, (SELECT count(*) FROM product_changes) FROM products") == [(1, 0)]
    mirror.deliver(workspace)
    mirror.check(workspace)


def test_the_variables_name_the_database(workspace, mirror, monkeypatch):
    take(workspace, priced(0, A=1))
    write(workspace, "sources/shop.toml", "")
    with pytest.raises(UsageError, match="Name the database"):
        Workspace(workspace.root).deliver()
    settings = {"HOST": "127.0.0.1", "PORT": mirror.port, "USER": "admin", "DATABASE": "postgres"}
    for key, value in (settings | {"OPTIONS": f"-csearch_path={mirror.schema}"}).items():
        monkeypatch.setenv(f"PG{key}", str(value))
    assert json.loads(cli(workspace, "deliver", "--source", "shop", "--json").stdout)["items"] == 1
    mirror.check(workspace)


def test_errors_name_the_cause_and_never_the_password(workspace, mirror, monkeypatch):
    take(workspace, priced(0, A=1))
    monkeypatch.setenv("PGHOSTADDR", "127.0.0.1")
    monkeypatch.setenv("PGPORT", str(mirror.port))
    mirror.db.execute("CREATE ROLE guest LOGIN; REVOKE CREATE ON SCHEMA public FROM PUBLIC")
    server = f"127.0.0.1:{mirror.port}/postgres"
    cases = {
        f"postgresql://admin:hunter2@127.0.0.1:{free_port()}/postgres": "Cannot connect.*refused",
        f"postgresql://guest:hunter2@{server}": "permission denied.*CREATE on the schema",
        f"postgresql://admin:hunter2@{server}?options=-csearch_path%3Dnowhere": "no schema on the search_path",
        f"postgresql://admin:x@hunter2@{server}": "%40",
        f"postgresql://admin:hunter2/x@{server}": "%2F",
        f"postgresql://admin:hunter2%zz@{server}": "%25",
        f"mysql://admin:hunter2@{server}": "not a Postgres URL",
        "postgresql://127.0.0.1:hunter2/postgres": "not a Postgres URL",
        "": "not a Postgres URL",
    }
    for url, cause in cases.items():
        with pytest.raises(Error, match=cause) as raised:
            Workspace(workspace.root).deliver(url)
        assert "hunter2" not in str(raised.value)
    monkeypatch.setitem(sys.modules, "psycopg", None)
    with pytest.raises(UsageError, match=r"\[postgres\]"):
        mirror.deliver(workspace)


def test_readers_do_not_queue_behind_a_delivery_that_must_add_a_column(workspace, mirror):
    take(workspace, priced(0, A=1))
    mirror.deliver(workspace)
    mirror.db.execute("ALTER TABLE products DROP title; SET lock_timeout = '5s'")
    with ThreadPoolExecutor() as pool, psycopg.connect(mirror.url) as long_reader:
        long_reader.execute("SELECT FROM products")
        delivery = pool.submit(mirror.deliver, workspace)
        for _ in range(30):
            time.sleep(0.05)
            assert mirror.ask("SELECT price_cents FROM products") == [(1,)]
        assert not delivery.done()
        long_reader.rollback()
        delivery.result()
    mirror.check(workspace)
