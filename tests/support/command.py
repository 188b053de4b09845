"""Driving the installed command, and looking at what it left."""

import io
import json
import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path

import duckdb
import pytest

from scrapeledger.cli import main
from scrapeledger.cli.terminal import terminal
from scrapeledger.sql import literal

SCRAPE_CLI = str(Path(sys.executable).with_name("scrape-cli"))


def cli(workspace, *words, exits=0, stdin="", env=None):
    """Run a command. Given an `env`, even an empty one, it gets a process of its own, which takes half a second."""
    command = [SCRAPE_CLI, *map(str, words)]
    if env is None:
        done = _in_this_process(command, workspace.root, stdin)
    else:
        env = os.environ | {"COLUMNS": "200"} | env
        done = subprocess.run(
            command, cwd=workspace.root, env=env, input=stdin, capture_output=True, text=True, timeout=120
        )
    assert done.returncode in (exits if isinstance(exits, tuple) else (exits,)), done.stderr
    assert "Traceback" not in done.stderr, done.stderr
    return done


def _in_this_process(command, folder, stdin):
    with ExitStack() as stack:
        patch = stack.enter_context(pytest.MonkeyPatch.context())
        streams = [stack.enter_context(tempfile.TemporaryFile("w+", buffering=1)) for _ in range(2)]
        patch.chdir(folder)
        patch.setenv("COLUMNS", "200")
        patch.setattr(sys, "argv", command)
        patch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin.encode())))
        patch.setattr(sys, "stdout", streams[0])
        patch.setattr(sys, "stderr", streams[1])
        patch.setattr(terminal, "has_findings", False)
        patch.setattr(terminal, "prints_paths", False)
        code = main._run()
        for stream in streams:
            stream.seek(0)
        return subprocess.CompletedProcess(command, code, *(stream.read() for stream in streams))


def select(workspace, statement):
    db = _duckdb()
    db.execute(f"ATTACH {literal(workspace.store)} AS store (READ_ONLY); USE store")
    try:
        return db.execute(statement).fetchall()
    finally:
        db.execute("USE memory; DETACH store")


@cache
def _duckdb():
    """One for all tests, since starting it takes longer than most queries."""
    return duckdb.connect().execute("SET TimeZone = 'UTC'")


def change_log(workspace):
    """(source_id, field, old, new, changed_at) in time order."""
    found = select(
        workspace,
        """SELECT source_id, field, coalesce(old_value, 'null'), coalesce(new_value, 'null'), changed_at
           FROM product_changes JOIN products ON products.id = product_id ORDER BY changed_at, source_id, field""",
    )
    return [(key, field, json.loads(old), json.loads(new), at) for key, field, old, new, at in found]


@contextmanager
def held_open(workspace, *, read_only):
    """An analyst's DuckDB session in another process. Gives its process id."""
    program = "import duckdb, sys; db = duckdb.connect(sys.argv[1], sys.argv[2] == 'True'); print(); sys.stdin.read()"
    command = [sys.executable, "-u", "-c", program, workspace.store, str(read_only)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as session:
        assert session.stdout.readline()
        yield session.pid
