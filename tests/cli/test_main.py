import os
import pty
import subprocess
import sys

import pytest

from scrapeledger.cli.app import COMMANDS
from scrapeledger.workspace.layout import Layout

from support.command import SCRAPE_CLI, change_log, cli, select
from support.folders import write, write_source
from support.shop import SOURCE, load, load_day, write_day


def test_help_loads_no_heavy_library():
    program = "import sys, scrapeledger.cli.main, scrapeledger.cli.app; print(*sys.modules)"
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


@pytest.mark.parametrize(
    "line", ["changes --since 1d --since=2d", "-C . -C . status", "changes -o a.csv --output b.csv"]
)
def test_an_option_given_twice_is_refused(workspace, line):
    assert "is given 2 times" in cli(workspace, *line.split(), exits=2).stderr


def in_shell(workspace, line):
    done = subprocess.run(["sh", "-c", f'"$0" {line}', SCRAPE_CLI], cwd=workspace.root, capture_output=True, text=True)
    assert "Traceback" not in done.stderr
    return done


@pytest.mark.parametrize("redirection", [">&-", "2>&-", "<&- >&- 2>&-", "2>/dev/full"])
@pytest.mark.sweep
def test_a_run_needs_none_of_the_standard_streams(workspace, redirection):
    write_source(workspace, SOURCE)
    write_day(workspace, 1, {"A": 1})
    done = in_shell(workspace, f"run {redirection}")
    assert (done.returncode, done.stdout) == (0, "")
    assert select(workspace, "SELECT price_cents FROM products") == [(100,)]


@pytest.mark.parametrize("line", ["ingest - <&-", "sql - <&-", "changes --cursor sent --format jsonl >&-"])
def test_a_closed_stream_that_is_needed_is_named(workspace, line):
    load_day(workspace, SOURCE, 1, {"A": 1})
    done = in_shell(workspace, line)
    assert done.returncode == 2 and "is closed" in done.stderr
    assert not (workspace.root / "sent").exists()


def test_windows_is_sent_to_wsl():
    program = "import os; from scrapeledger.cli.main import main; os.name = 'nt'; main()"
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.returncode == 1 and done.stderr.count("\n") == 1 and "WSL" in done.stderr


def test_workers_start_where_limits_are_refused(workspace):
    refusing = "import resource\ndef refuse(*_): raise ValueError('not allowed')\nresource.setrlimit = refuse"
    write(workspace, "macos/sitecustomize.py", refusing)
    write_source(workspace, SOURCE)
    write_day(workspace, 1, {"A": 1})
    path = os.pathsep.join([str(workspace.root / "macos"), *sys.path])
    assert "1 row" in cli(workspace, "parse", "shop", env={"PYTHONPATH": path}).stderr


@pytest.mark.parametrize("name", ["what?", "a[1]*{b}", "50% #1", "key=value"])
@pytest.mark.sweep
def test_any_folder_can_hold_a_workspace(tmp_path, name):
    workspace = Layout.at(tmp_path / name)
    for day in (2, 3, 1):  # The late run is replayed.
        load_day(workspace, SOURCE, day, {"A": day})
    assert [change[2:4] for change in change_log(workspace)] == [(100, 200), (200, 300)]
    for line in ("verify", "trace shop A", "stats shop", "report -o week.html", "prune --older-than 1s --rows"):
        cli(workspace, *line.split())
    assert list(tmp_path.iterdir()) == [workspace.root]


@pytest.mark.parametrize("back", [("sources/NAME.toml", "captures/NAME", "rows/NAME"), ("rows/NAME",)])
def test_a_renamed_source_is_explained_and_both_ways_on_work(workspace, back):
    def rename(places, old, new):
        for place in places:
            (workspace.root / place.replace("NAME", old)).rename(workspace.root / place.replace("NAME", new))

    load_day(workspace, SOURCE, 1, {"A": 1})
    write_day(workspace, 2, {"A": 2})
    rename(("sources/NAME.toml", "captures/NAME", "rows/NAME"), "shop", "outlet")
    assert cli(workspace, "run", exits=1).stderr.count("If you renamed it") == 1
    assert "If you renamed it" in cli(workspace, "status", exits=3).stderr
    rename(back, "outlet", "shop")
    cli(workspace, "run", exits=(0, 3))
    assert [change[2:4] for change in change_log(workspace)] == [(100, 200)]
