import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import duckdb
import msgspec
import pytest

from scrapeledger.errors import BusyError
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


def test_readers_and_a_writer_never_wait_for_each_other(waiting):
    with reading(waiting) as db:
        ingest(waiting, Reporter(), wait=0)
        assert price(db) == 1
    with writing(waiting):
        assert read_price(waiting, wait=0) == 2
        assert not another_process_can_write(waiting)


def test_the_store_is_replaced_whole_or_left_as_it_is(waiting):
    before = waiting.store.read_bytes()
    with waiting.store.open("rb") as old:
        cli(waiting, "ingest")
        assert old.read() == before
    file = waiting.store.stat().st_ino
    cli(waiting, "ingest")
    assert waiting.store.stat().st_ino == file
    assert [path.name for path in waiting.root.glob("*store*")] == ["store.duckdb"]


def test_a_store_that_an_earlier_release_left_torn_is_mended_from_its_undo_file(waiting):
    whole, first_block, block_size = waiting.store.read_bytes(), 3 * 4096, 256 * 1024
    blocks = {offset: whole[offset : offset + block_size] for offset in range(first_block, len(whole), block_size)}
    undo = waiting.root / "store.duckdb.undo"
    undo.write_bytes(msgspec.json.encode({"format": 1, "header": whole[:first_block], "blocks": blocks}))
    waiting.store.write_bytes(whole[:first_block] + b"".join(b"torn" + block[4:] for block in blocks.values()))
    assert read_price(waiting) == 1
    cli(waiting, "ingest")
    assert change_log(waiting) == THE_CHANGE and not undo.exists()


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
