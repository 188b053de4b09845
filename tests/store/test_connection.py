import subprocess
import time

import duckdb
import pytest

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
