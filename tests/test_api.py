import asyncio
import json
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from pathlib import Path

import pytest

from scrapeledger import Error, UsageError, Workspace
from scrapeledger.cli.app import COMMANDS

from support.command import cli
from support.folders import on_day, write, write_source
from support.shop import SOURCE, product_page, write_day


@pytest.fixture
def shop(workspace):
    write_source(workspace, SOURCE)
    write_day(workspace, 0, {"A": 10, "B": 5})
    write_day(workspace, 1, {"A": 8, "B": 5})
    return Workspace(workspace.root)


@pytest.fixture
def live(workspace, site):
    site.routes["/a"] = product_page("A", 10)
    write_source(workspace, f'{SOURCE}\n[fetch]\nurls = ["{site.url}/a"]\ndelay = 0\n')
    return Workspace(workspace.root)


def test_each_command_has_its_method():
    for name in (name.replace("-", "_") for group in COMMANDS.values() for name in group):
        assert hasattr(Workspace, name) or hasattr(Workspace, f"{name}_"), name


def test_importing_the_package_loads_no_heavy_library():
    program = "import sys, scrapeledger; scrapeledger.Workspace(); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert not {"duckdb", "pyarrow", "aiohttp", "selectolax", "typer", "bs4"}.intersection(loaded)


def test_a_run_gives_its_counts_and_leaves_the_process_as_it_was(shop, capfd):
    before = Path.cwd(), signal.getsignal(signal.SIGINT), signal.getsignal(signal.SIGTERM)
    result = shop.run()
    assert (result.ok, result.pages, result.items, result.new_items, result.changes) == (True, 4, 4, 2, 1)
    assert [path.suffix for path in result.files] == [".parquet", ".parquet"]
    assert shop.changes(since=on_day(1), field="price_cents")["new_value"].to_pylist() == ["800"]
    assert shop.changes(until=date(2026, 3, 1)).num_rows == 0
    assert shop.history("shop", "A").num_rows == 1
    with shop.stream_sql("SELECT count(*) AS n FROM 'rows/shop/**/*.parquet'") as rows:
        assert rows.read_all().to_pylist() == [{"n": 4}] and Path.cwd() == before[0]
    assert before == (Path.cwd(), signal.getsignal(signal.SIGINT), signal.getsignal(signal.SIGTERM))
    assert capfd.readouterr() == ("", "")


def test_reports_have_the_attributes_of_their_json(shop, workspace):
    shop.run()
    reports = {
        "trace shop A --field price_cents": shop.trace("shop", "A", field="price_cents"),
        "trace shop A": shop.trace("shop", "A"),
        "compare-versions shop": shop.compare_versions("shop"),
        "verify": shop.verify(),
        "try shop": shop.try_("shop"),
        "status": shop.status()[0],
        "stats shop": shop.stats("shop")[0],
        "stats shop --by version": shop.stats("shop", by="version")[0],
        "prune --older-than 1d --dry-run": shop.prune(older_than="1d", dry_run=True)[0],
    }
    for line, report in reports.items():
        printed = json.loads(cli(workspace, *line.split(), "--json", exits=(0, 3)).stdout)
        for key, value in (printed[0] if isinstance(printed, list) else printed).items():
            attribute = getattr(report, key)
            if isinstance(attribute, str | int):
                assert attribute == value, (line, key)


def test_a_finding_is_data_and_no_error(shop, workspace):
    write_day(workspace, 2, {f"K{number}": 1 for number in range(30)})
    write_day(workspace, 3, {"K1": 1})
    result = shop.run()
    assert not result.ok and not result.sources[0].ok
    assert ("shop", "held misses") in [(finding.source, finding.rule) for finding in result.findings]


def test_an_error_comes_last_and_holds_what_was_done(shop, workspace):
    write(workspace, "sources/broken.toml", "shema = 1")
    with pytest.raises(UsageError, match="shema") as raised:
        shop.run()
    sources = raised.value.result.sources
    assert [(source.source, source.ok, source.changes) for source in sources] == [
        ("broken", False, 0),
        ("shop", True, 1),
    ]
    printed = json.loads(cli(workspace, "run", "--json", exits=2).stdout)
    assert not printed["ok"] and [source["ok"] for source in printed["sources"]] == [False, True]


def test_a_fault_of_the_system_is_one_of_our_errors(shop, workspace):
    with pytest.raises(Error, match="Check the path"):
        shop.export("shop", output=write(workspace, "file", "") / "below")


def test_the_cursor_waits_for_a_block_that_ends_well(shop, tmp_path):
    shop.run()
    cursor = tmp_path / "cursor"
    with pytest.raises(ConnectionError), shop.stream_changes(cursor=cursor) as rows:
        rows.read_all()
        raise ConnectionError
    with shop.stream_changes(cursor=cursor):
        pass
    assert [shop.changes(cursor=cursor).num_rows for _ in range(2)] == [3, 0]


def test_it_runs_inside_an_event_loop(live):
    async def cell():
        return live.run("shop")

    assert asyncio.run(cell()).items == 1


def test_threads_share_a_workspace(live):
    live.run()
    calls = [live.run, live.status, live.ingest, *[lambda: live.sql("FROM products")] * 4]
    with ThreadPoolExecutor(len(calls)) as pool:
        results = [future.result() for future in [pool.submit(call) for call in calls]]
    assert results[0].ok and results[-1]["price_cents"].to_pylist() == [1000]


@pytest.mark.parametrize(
    "encode", [str, lambda text: text.encode("latin-1", "xmlcharrefreplace")], ids=["text", "bytes"]
)
def test_one_saved_page_gives_its_rows(shop, encode):
    page = '<meta charset="iso-8859-1">' + product_page("A", 4, title="Crème")
    (row,) = shop.extract("shop", encode(page), url="https://shop.example/a")
    assert (row["outcome"], row["title"], row["price_cents"], row["rating"]) == ("item", "Crème", 400, None)
    assert [row["outcome"] for row in shop.extract("shop", encode("<p>Denied"))] == ["failed"]


@pytest.mark.parametrize(
    ("call", "said"),
    [
        (lambda shop: shop.run(["shop"]), "Each of `*sources` must be text. This list is not."),
        (lambda shop: shop.extract("shop", Path("page.html")), "`body` must be bytes or text."),
        (lambda shop: shop.changes(field=["title", 1]), "`field` must be text or a list of such."),
        (lambda shop: shop.prune(older_than="1s", rows="no"), "`rows` must be True or False."),
        (lambda shop: shop.import_("shop", "a.csv", map=["a=b"]), "`map` must be a dict of texts."),
        (lambda shop: shop.compare_versions("shop", affected="a.csv"), "`affected` must be a function or None."),
        (lambda shop: shop.stats("shop", by="week"), "`by` must be 'day' or 'version'."),
        (lambda shop: Workspace(shop.path, listener=print), "`listener` must be a Listener or None."),
    ],
)
def test_an_argument_of_the_wrong_type_is_a_usage_error(shop, call, said):
    with pytest.raises(UsageError) as raised:
        call(shop)
    assert str(raised.value).startswith(said)


def test_checking_an_iterator_does_not_use_it_up(shop, workspace):
    assert shop.parse("shop", workspace.captures("shop").iterdir()).items == 4
