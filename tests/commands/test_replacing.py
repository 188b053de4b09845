import pyarrow.parquet as pq
import pytest

from scrapeledger.batch.container import METADATA_KEY
from scrapeledger.commands.importing.importer import import_files
from scrapeledger.commands.importing.options import ImportOptions
from scrapeledger.commands.prune import Policy, prune
from scrapeledger.store.ingest import ingest
from scrapeledger.workspace.reporting import Reporter

from support.batches import batch_paths
from support.command import cli, select
from support.folders import on_day, write, write_source


def take(workspace, rows, name="old.csv", field="price_cents", **options):
    """`rows` is as "A1=5 A2=6": an item, its day and its value. Only the printed batches are ingested."""
    cells = (row.partition("=") for row in rows.split())
    lines = [f"{key[:-1]},{value},{on_day(int(key[-1])).isoformat()}" for key, _, value in cells]
    file = write(workspace, name, "\n".join([f"source_id,{field},seen", *lines]))
    reporter = Reporter()
    options = ImportOptions(time_field="seen", **options)
    import_files(workspace, write_source(workspace, ""), [file], options, reporter)
    paths = reporter.result.files
    ingest(workspace, Reporter(), files=paths)


def history(workspace):
    changes = "SELECT old_value::INT, new_value::INT FROM product_changes ORDER BY changed_at"
    return dict(select(workspace, "SELECT source_id, price_cents FROM products")), select(workspace, changes)


def corrections(workspace):
    return select(workspace, "SELECT kind, old_value::INT, new_value::INT FROM product_corrections ORDER BY ALL")


@pytest.mark.parametrize(
    ("files", "prices", "changes"),
    [
        (["A1=5 A2=9 A3=9", "A1=5 A2=4 A3=4"], {"A": 4}, [(5, 4)]),
        (["A1=5 A2=9 B2=1 A3=5", "A1=5 A3=5"], {"A": 5}, []),
        (["A1=5 A2=9", "A1=5 A2=4", "A1=5 A2=9"], {"A": 9}, [(5, 9)]),
        (["A1=5 B1=1", "A2=4", "A3=3"], {"A": 3, "B": 1}, [(5, 4), (4, 3)]),
        (["A1=1 A2=2 A3=9", "A2=2 A3=3 A4=4", "A3=3 A4=4 A5=5"], {"A": 5}, [(1, 2), (2, 3), (3, 4), (4, 5)]),
        (["A1=5 B1=1 C1=2", "A2=4 B1=1"], {"A": 4, "B": 1, "C": 2}, [(5, 4)]),
        ([" ".join(f"K{n}x1=5" for n in range(30)), "A1=4"], {"A": 4}, []),
    ],
    ids=["corrected", "rows removed", "back again", "daily", "rolling", "daily with a stale row", "most rows removed"],
)
@pytest.mark.sweep
def test_files_of_one_name(workspace, files, prices, changes):
    for rows in files:
        take(workspace, rows)
    assert history(workspace) == (prices, changes)
    batches = batch_paths(workspace, "shop")
    take(workspace, files[-1])
    assert batch_paths(workspace, "shop") == batches
    workspace.store.unlink()
    for path in reversed(batches):
        ingest(workspace, Reporter(), files=[path])
    assert history(workspace) == (prices, changes)


def test_a_correction_is_delivered_and_a_longer_file_is_none(workspace):
    take(workspace, "A1=5 A2=9 B2=1")
    take(workspace, "A1=5 A2=9 B2=1 A3=9")
    assert corrections(workspace) == []
    take(workspace, "A1=5 A2=4 B2=2 A3=4")
    assert corrections(workspace) == [("parser", 1, 2), ("retracted", 5, 9)]


def test_a_namesake_in_another_folder_replaces_only_what_it_says_again(workspace):
    take(workspace, "A1=5 A2=9 B1=1", "eu/prices.csv")
    take(workspace, "C1=7 C2=7", "us/prices.csv")
    take(workspace, "A1=Pot B1=Pan", "titles/prices.csv", field="title")
    take(workspace, "A1=5 A2=4", "fixed/prices.csv")
    assert history(workspace) == ({"A": 4, "B": 1, "C": 7}, [(5, 4)])


def test_rows_taken_under_a_wrong_time_format_are_given_back(workspace):
    source = write_source(workspace, "")
    for row, pattern in [
        ("A,5,01/02/2024", "%d/%m/%Y"),
        ("B,4,02/01/2024", "%m/%d/%Y"),
        ("B,4,02/01/2024", "%d/%m/%Y"),
    ]:
        file = write(workspace, "export.csv", f"source_id,price_cents,seen\n{row}\n")
        import_files(workspace, source, [file], ImportOptions(time_field="seen", time_format=pattern), Reporter())
    ingest(workspace, Reporter())
    assert history(workspace) == ({"A": 5, "B": 4}, [])


def test_the_other_commands_agree(workspace):
    for rows in ("A1=1 A2=9", "A1=1 A2=2 A3=9", "A3=3 A4=4", "A8=8"):
        take(workspace, rows)
    expected = ({"A": 8}, [(1, 2), (2, 3), (3, 4), (4, 8)])
    for command in (["verify"], ["stats", "shop"], ["trace", "shop", "A"]):
        cli(workspace, *command)
    prune(workspace, [], Policy(on_day(6), rows=True), Reporter(), [])
    assert len(batch_paths(workspace, "shop")) == 1
    take(workspace, "A1=1 A8=7")
    workspace.store.unlink()
    ingest(workspace, Reporter())
    assert history(workspace) == expected


def test_a_file_replaces_part_of_a_batch_that_lacks_later_columns(workspace):
    take(workspace, "A1=5 A2=9 A3=3")
    (path,) = batch_paths(workspace, "shop")
    rows, described = pq.read_table(path), pq.read_metadata(path).metadata[METADATA_KEY]
    as_released = {METADATA_KEY: described.replace(b'"format":2', b'"format":1')}
    rows = rows.drop_columns(["_linked_from", "_card_captures", "_card_fields"]).replace_schema_metadata(as_released)
    pq.write_table(rows, path.with_name("released.parquet"))
    path.unlink()
    workspace.store.unlink()
    take(workspace, "A2=4")
    assert history(workspace) == ({"A": 3}, [(5, 4), (4, 3)])
