import os
import pty
import subprocess
import sys

import pytest

from scrapeledger.cli.app import COMMANDS

from support.command import SCRAPE_CLI, cli
from support.folders import write, write_source
from support.shop import SOURCE, load, write_day


def test_help_loads_no_heavy_library():
    program = "import sys, scrapeledger.cli.main; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert not {"duckdb", "pyarrow", "aiohttp", "warcio", "selectolax", "rich", "jinja2", "babel"}.intersection(loaded)


@pytest.mark.parametrize("group", COMMANDS)
def test_each_command_has_an_example_of_itself(group):
    for name, command in COMMANDS[group].items():
        assert f"scrape-cli {name}" in command.__doc__.partition("Examples:")[2]


@pytest.mark.parametrize(("typed", "offered"), [("comp", "compare-versions"), ("reparse s", "shop")])
def test_the_shell_completes_commands_and_sources(workspace, typed, offered):
    write(workspace, "sources/shop.toml", "")
    words = {"COMP_WORDS": f"scrape-cli {typed}", "COMP_CWORD": str(len(typed.split()))}
    assert cli(workspace, env=words | {"_SCRAPE_CLI_COMPLETE": "complete_bash"}).stdout.split() == [offered]


def test_on_a_terminal_progress_stays_out_of_the_pipe(workspace):
    write_source(workspace, SOURCE)
    write_day(workspace, 1, {"A": 1})
    screen, terminal = pty.openpty()
    command, environment = [SCRAPE_CLI, "parse", "shop"], os.environ | {"TERM": "xterm"}
    piped = subprocess.check_output(command, cwd=workspace.root, env=environment, stderr=terminal, text=True)
    assert piped == f"{next(workspace.root.glob('rows/**/*.parquet'))}\n"
    assert b"\x1b[" in os.read(screen, 65536)


def test_output_is_utf_8_in_any_locale(workspace):
    write_source(workspace, SOURCE)
    write_day(workspace, 1, {"Ω": 1})
    load(workspace)
    assert "Thing Ω" in cli(workspace, "sql", "SELECT title FROM products", env={"PYTHONIOENCODING": "ascii"}).stdout


def test_a_capture_given_to_ingest_is_not_called_damaged(workspace):
    said = cli(workspace, "ingest", write_day(workspace, 1, {"A": 1}), exits=1).stderr
    assert "is not a batch" in said and "delete" not in said


def test_a_mistyped_folder_does_not_become_a_new_store(workspace):
    cli(workspace, "-C", "typo", "ingest", "-", exits=2)
    assert not (workspace.root / "typo").exists()
