"""Fail a command at one write step, run it again, and expect what an undisturbed run gives.

The suite samples the steps. FAULT_POINTS=all tries every one; add -rP to see how many.
"""

import os
import random
import shutil
import signal
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from scrapeledger import Workspace
from scrapeledger.audit.verify import verify
from scrapeledger.cli import main
from scrapeledger.cli.terminal import terminal
from scrapeledger.store.ingest import ingest
from scrapeledger.workspace.layout import Layout
from scrapeledger.workspace.reporting import Reporter

from support.archives import crawl
from support.command import SCRAPE_CLI, cli, held_open, select
from support.folders import on_day, write, write_source
from support.repositories import Repo
from support.shop import SALE_AWARE, SOURCE, load, product_page, repair, write_day

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or not shutil.which("cc"), reason="needs Linux and a C compiler"
)

EXITS = {"kill": {-signal.SIGKILL}, "term": {128 + signal.SIGTERM}, "full": {1}}


def three_days(workspace):
    write_source(workspace, SOURCE)
    for day in (1, 2, 3):
        write_day(workspace, day, {"A": (10, 10 - day), "B": day})


def first_run(workspace, site):
    site.routes = {f"/{sku}": product_page(sku, 5) for sku in "ABC"}
    write_source(workspace, f"{SOURCE}[fetch]\ndelay = 0\nurls = {[site.url + path for path in site.routes]}")
    return ["run", "--resume"]


def page_with_token(sku, price, token):
    """Large enough to be stored as a delta against itself with another token."""
    return product_page(sku, price).encode() + random.Random(sku).randbytes(2000).hex().encode() + b"<!--%d-->" % token


def run_of_deltas(workspace, site):
    words = first_run(workspace, site)
    site.routes = {f"/{sku}": page_with_token(sku, 5, 1) for sku in "ABC"}
    cli(workspace, *words)
    site.routes = {f"/{sku}": page_with_token(sku, 5, 2) for sku in "ABC"}
    return words


def import_of_deltas(workspace, _site):
    write_source(workspace, SOURCE)
    repo = Repo(workspace.root.with_name("history"))
    for day in (1, 2, 3):
        repo.commit(day, page_with_token("A", day, day), "page.html")
    return ["import", "shop", "--git", repo.folder, "page.html"]


def prune_of_deltas(workspace, _site):
    write_source(workspace, SOURCE)
    # The fourth is in full again, and the fifth leans on it.
    for day in (1, 2, 3, 40, 41):
        crawl(workspace, {"/A": page_with_token("A", day, day)}, day)
    load(workspace)
    return ["prune", "--older-than", on_day(41).date()]


def daily_ingest(workspace, _site):
    three_days(workspace)
    load(workspace)
    write_day(workspace, 4, {"A": 7})
    cli(workspace, "parse", "shop")
    return ["ingest"]


def ingest_beside_a_reader(workspace, site):
    return daily_ingest(workspace, site)


def reparse(workspace, _site):
    three_days(workspace)
    load(workspace)
    write_source(workspace, SALE_AWARE)
    return ["reparse", "shop", "--since", on_day(2).date()]


def ingest_of_a_repair(workspace, site):
    cli(workspace, *reparse(workspace, site))
    return ["ingest"]


def import_snapshot(workspace, _site):
    three_days(workspace)
    load(workspace)
    write(workspace, "old.csv", f"source_id,price_cents,day\nA,1200,{on_day(0).isoformat()}\n")
    return ["import", "shop", "old.csv", "--time-field", "day"]


def prune_with_rows(workspace, _site):
    three_days(workspace)
    load(workspace)
    write_source(workspace, SALE_AWARE)
    repair(workspace, since=on_day(3))
    return ["prune", "--rows", "--older-than", on_day(3).date()]


def packing(workspace, _site):
    """A month is over, whose pack and two more batches become one pack."""
    write_source(workspace, SOURCE)
    for day in range(10):
        write_day(workspace, day, {"A": 20 - day, "B": 5})
        if day == 7:
            Workspace(workspace.root).run()
    write_day(workspace, 31, {"A": 9, "B": 5})
    load(workspace)
    return ["run"]


def parse_into_a_pack(workspace, _site):
    """A long history from git has no batch files on its way."""
    write_source(workspace, SOURCE)
    repo = Repo(workspace.root.with_name("history"))
    for hour in range(100):
        repo.commit(1 + hour / 24, product_page("A", 1 + hour), "page.html")
    Workspace(workspace.root).import_("shop", "page.html", git=repo.folder)
    assert rows_on_disk(workspace) == [100]
    shutil.rmtree(workspace.rows("shop"))
    return ["parse", "shop"]


def prune_within_a_pack(workspace, site):
    packing(workspace, site)
    return ["prune", "--rows", "--older-than", on_day(2).date()]


@pytest.fixture(scope="module")
def shim(tmp_path_factory):
    library = tmp_path_factory.mktemp("shim") / "faults.so"
    source = Path(__file__).parents[1] / "support" / "faults.c"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, source, "-ldl"], check=True)
    return library


def attempt(pristine, words, shim, with_reader, **fault):
    trial = Layout.at(pristine.root.with_name("trial"))
    shutil.rmtree(trial.root, ignore_errors=True)
    shutil.copytree(pristine.root, trial.root)
    environment = os.environ | {"LD_PRELOAD": str(shim), "FAULT_ROOT": str(trial.root)} | fault
    with ExitStack() as sessions:
        if with_reader:
            sessions.enter_context(held_open(trial, read_only=True))
        command = [SCRAPE_CLI, *map(str, words)]
        return trial, subprocess.run(
            command, cwd=trial.root, env=environment, capture_output=True, text=True, timeout=60
        )


def run_again(workspace, words, monkeypatch):
    """In this process, which spares each of thousands of fault points a start."""
    with monkeypatch.context() as patch:
        patch.chdir(workspace.root)
        patch.setattr(sys, "argv", ["scrape-cli", *map(str, words)])
        patch.setattr(terminal, "has_findings", False)
        return main._run()


def outcome(workspace):
    ingest(workspace, Reporter())
    verdict = verify(workspace, [], Reporter())
    assert verdict.sound, verdict.findings
    return (
        select(workspace, "SELECT source_id, price_cents, delisted_at FROM products ORDER BY ALL"),
        select(workspace, "SELECT field, old_value, new_value, changed_at, cause FROM product_changes ORDER BY ALL"),
        select(workspace, "SELECT kind, old_value, new_value, changed_at FROM product_corrections ORDER BY ALL"),
    )


def rows_on_disk(workspace):
    return [pq.read_metadata(path).num_rows for path in sorted(workspace.rows("shop").glob("*/*.parquet"))]


@pytest.mark.sweep
@pytest.mark.parametrize(
    "prepare",
    [
        first_run,
        daily_ingest,
        ingest_beside_a_reader,
        reparse,
        ingest_of_a_repair,
        import_snapshot,
        prune_with_rows,
        packing,
        parse_into_a_pack,
        prune_within_a_pack,
        run_of_deltas,
        import_of_deltas,
        prune_of_deltas,
    ],
)
def test_the_next_run_carries_on(workspace, site, shim, monkeypatch, capsys, prepare):
    words, with_reader = prepare(workspace, site), prepare is ingest_beside_a_reader
    counter = workspace.root.with_name("steps")
    undisturbed, done = attempt(workspace, words, shim, with_reader, FAULT_COUNT=str(counter))
    assert done.returncode == 0, done.stderr
    expected, steps = outcome(undisturbed), counter.stat().st_size
    expected_rows = rows_on_disk(undisturbed)
    points = [(mode, step) for mode in EXITS for step in range(1, steps + 1)]
    if os.environ.get("FAULT_POINTS") != "all":
        points = [(mode, random.Random(mode + prepare.__name__).randint(2, steps)) for mode in EXITS]
    struck = 0
    for mode, step in points:
        trial, done = attempt(workspace, words, shim, with_reader, FAULT_MODE=mode, FAULT_STEP=str(step))
        where = f"{mode} at step {step} of {steps}: {done.stderr}"
        # The last steps may come too late to matter.
        only_unpacked = mode == "full" and done.returncode == 3 and "were not packed" in done.stderr
        assert done.returncode in {0, *EXITS[mode]} or only_unpacked, where
        assert "Traceback" not in done.stderr, where
        struck += done.returncode != 0
        assert run_again(trial, words, monkeypatch) in (0, 3), where
        capsys.readouterr()
        assert outcome(trial) == expected, where
        if prepare in (packing, parse_into_a_pack, prune_within_a_pack):
            assert rows_on_disk(trial) == expected_rows, where
    print(f"{prepare.__name__}: {len(points)} fault points, of which {struck} stopped the command")
    assert struck >= len(points) / 2
