"""Driving the installed command, and looking at what it left."""

import json
import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import duckdb

SCRAPE_CLI = str(Path(sys.executable).with_name("scrape-cli"))


def cli(workspace, *words, exits=0, stdin="", env=None):
    done = subprocess.run(
        [SCRAPE_CLI, *map(str, words)],
        cwd=workspace.root,
        env=os.environ | {"COLUMNS": "200"} | (env or {}),
        input=stdin,
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert done.returncode in (exits if isinstance(exits, tuple) else (exits,)), done.stderr
    assert "Traceback" not in done.stderr, done.stderr
    return done


def select(workspace, statement):
    with duckdb.connect(workspace.store, read_only=True) as db:
        db.execute("SET TimeZone = 'UTC'")
        return db.execute(statement).fetchall()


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
