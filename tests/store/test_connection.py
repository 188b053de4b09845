import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import duckdb
import pytest

from scrapeledger.errors import BusyError
from scrapeledger.store import connection
from scrapeledger.store.connection import reading, writing
from scrapeledger.store.ingest import ingest
from scrapeledger.workspace.reporting import Reporter

from support.batches import day_of, write_batch
from support.command import SCRAPE_CLI, change_log, cli, held_open, select
from support.folders import on_day

THE_CHANGE = [("A", "price_cents", 1, 2, on_day(1))]


@pytest.fixture
def waiting(workspace):
    """A store, and a batch that it lacks."""
    write_batch(workspace, day_of(0, {"A": {"price_cents": 1}}))
    cli(workspace, "ingest")
    write_batch(workspace, day_of(1, {"A": {"price_cents": 2}}))
    return workspace


def test_a_reader_does_not_stop_an_ingest_and_a_users_table_survives(waiting):
    with duckdb.connect(waiting.store) as db:
        db.execute("PRAGMA disable_checkpoint_on_shutdown; CREATE TABLE mine AS SELECT 'only in the log'")
    assert waiting.store.with_suffix(".duckdb.wal").exists()
    with held_open(waiting, read_only=True):
        cli(waiting, "ingest", "--wait", 0)
    assert change_log(waiting) == THE_CHANGE and select(waiting, "FROM mine") == [("only in the log",)]


def test_a_writer_is_named_and_the_batch_waits(waiting):
    with held_open(waiting, read_only=False) as process:
        assert f"process {process}" in cli(waiting, "ingest", "--wait", 0.2, exits=75).stderr
    cli(waiting, "ingest")
    assert change_log(waiting) == THE_CHANGE


def test_our_own_commands_wait_their_turn(waiting):
    commands = [["ingest"], ["ingest"], ["sql", "FROM runs"]]
    with held_open(waiting, read_only=False):
        jobs = [subprocess.Popen([SCRAPE_CLI, *words], cwd=waiting.root) for words in commands]
        time.sleep(1.5)
    assert [job.wait(60) for job in jobs] == [0, 0, 0]
    assert change_log(waiting) == THE_CHANGE


def test_a_newer_store_is_refused(waiting):
    with duckdb.connect(waiting.store) as db:
        db.execute("UPDATE _ledger.store SET format = 99")
    assert "format version 99" in cli(waiting, "ingest", exits=1).stderr


def test_the_store_is_written_for_duckdb_1_4(waiting):
    cli(waiting, "ingest")
    ((version,),) = select(waiting, "SELECT tags['storage_version'] FROM duckdb_databases() WHERE path IS NOT NULL")
    assert version.startswith("v1.4")


def another_process_can_write(workspace):
    script = "import fcntl, sys; fcntl.lockf(open(sys.argv[1], 'r+b'), fcntl.LOCK_EX | fcntl.LOCK_NB)"
    return subprocess.run([sys.executable, "-c", script, workspace.store], capture_output=True).returncode == 0


def price(db):
    return db.execute("SELECT price_cents FROM products").fetchall()[0][0]


def read_price(workspace, wait=30):
    with reading(workspace, wait) as db:
        return price(db)


def test_readers_work_side_by_side(waiting):
    all_inside = threading.Barrier(4, timeout=30)

    def read(_):
        with reading(waiting) as db:
            all_inside.wait()
            return price(db)

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(read, range(4))) == [1] * 4
    assert another_process_can_write(waiting)


def test_a_nested_reader_shares_no_settings_and_leaves_the_lock(waiting):
    with reading(waiting) as outer:
        outer.execute("SET lock_configuration = true")
        assert read_price(waiting) == 1
        assert not another_process_can_write(waiting)
        assert price(outer) == 1
    assert another_process_can_write(waiting)


def test_a_writer_waits_for_a_reader_in_another_thread(waiting, monkeypatch):
    monkeypatch.setattr(connection, "_PATIENCE", 60)
    file = waiting.store.stat().st_ino
    with ThreadPoolExecutor(1) as threads:
        with reading(waiting) as db:
            job = threads.submit(ingest, waiting, Reporter())
            time.sleep(0.5)
            assert not job.done() and price(db) == 1
            assert not another_process_can_write(waiting)
        job.result(60)
    assert read_price(waiting) == 2 and waiting.store.stat().st_ino == file


def test_a_reader_waits_for_a_writer_of_this_process_and_leaves_its_lock(waiting):
    with ThreadPoolExecutor(1) as threads:
        with writing(waiting):
            with pytest.raises(BusyError, match="close that connection"):
                read_price(waiting, wait=0)
            job = threads.submit(read_price, waiting)
            assert not another_process_can_write(waiting)
        assert job.result(60) == 1


def test_a_notebooks_connection_keeps_its_lock_and_stops_nothing(waiting):
    with duckdb.connect(waiting.store, read_only=True) as notebook:
        assert read_price(waiting) == 1
        descriptors = len(list(Path("/dev/fd").iterdir()))
        assert [read_price(waiting) for _ in range(3)] == [1, 1, 1]
        assert len(list(Path("/dev/fd").iterdir())) <= descriptors
        with pytest.raises(ZeroDivisionError), writing(waiting, wait=0):
            raise ZeroDivisionError
        assert not another_process_can_write(waiting)
        ingest(waiting, Reporter(), wait=0)
        assert (price(notebook), read_price(waiting)) == (1, 2)
    assert change_log(waiting) == THE_CHANGE


def test_a_notebook_can_connect_while_we_read_and_its_lock_ends_with_it(waiting):
    with reading(waiting):
        notebook = duckdb.connect(waiting.store, read_only=True)
    assert price(notebook) == 1 and not another_process_can_write(waiting)
    notebook.close()
    assert another_process_can_write(waiting)


def test_a_notebook_that_writes_is_told_to_close(waiting):
    with duckdb.connect(waiting.store):
        with pytest.raises(BusyError, match="close that connection"):
            ingest(waiting, Reporter(), wait=0)
        assert not another_process_can_write(waiting)
    ingest(waiting, Reporter())
    assert read_price(waiting) == 2
