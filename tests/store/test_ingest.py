import pytest

from scrapeledger.batch.files import read_batch
from scrapeledger.config.schema import Field
from scrapeledger.errors import Error
from scrapeledger.store.ingest import ingest
from scrapeledger.workspace.layout import Layout
from scrapeledger.workspace.reporting import Reporter

from support.batches import day_of, prices, take, with_field, write_batch
from support.command import change_log, cli, select
from support.folders import on_day


def test_a_batch_that_breaks_the_contract_fails_alone(workspace):
    take(workspace, *prices(1))
    redefined = day_of(1, {"A": {}}, schema=with_field("title", Field("text", "Another name.")))
    with pytest.raises(Error, match=r"fields\.title has another meaning"):
        take(workspace, redefined, day_of(2, {"A": {"price_cents": 2}}))
    assert change_log(workspace) == [("A", "price_cents", 1, 2, on_day(2))]


def test_a_damaged_batch_is_never_applied(workspace):
    path = write_batch(workspace, *prices(1))
    content = bytearray(path.read_bytes())
    content[20] ^= 1
    path.write_bytes(content)
    assert f"{path.name} is damaged" in cli(workspace, "ingest", exits=3).stderr
    assert select(workspace, "FROM runs") == []
    assert path.with_name(f"{path.name}.damaged").read_bytes() == content


def test_a_batch_from_elsewhere_that_breaks_the_contract_is_not_copied_in(workspace, tmp_path):
    take(workspace, *prices(1))
    redefined = day_of(1, {"A": {}}, schema=with_field("title", Field("text", "Another name.")))
    with pytest.raises(Error, match="does not fit the stored schema"):
        ingest(workspace, Reporter(), files=[write_batch(Layout.at(tmp_path / "other"), redefined)])
    assert len(list(workspace.root.glob("rows/**/*.parquet"))) == 1


def ingested(workspace, *runs):
    for run in runs:
        write_batch(workspace, run)
    reporter = Reporter()
    ingest(workspace, reporter)
    (result,) = reporter.result.sources
    return result


def test_the_result_counts_what_the_store_learned(workspace):
    first = ingested(workspace, *prices(1, 2, 2))
    assert (first.items, first.new_items, first.changes, first.withdrawn, first.ok) == (3, 1, 1, 0, True)
    repair = ingested(workspace, day_of(1, {"A": {"price_cents": 1}}))
    assert (repair.items, repair.new_items, repair.withdrawn) == (1, 0, 1)


def test_rows_that_parse_has_counted_are_not_counted_again(workspace):
    reporter = Reporter()
    parsed = reporter.of(read_batch(write_batch(workspace, *prices(1))).info.source)
    parsed.items = 7
    ingest(workspace, reporter)
    assert (parsed.items, parsed.new_items) == (7, 1)


def test_a_source_that_fails_says_so_in_its_result(workspace):
    write_batch(workspace, *prices(1)).with_name("other.parquet").write_bytes(b"not Parquet")
    reporter = Reporter()
    with pytest.raises(Error):
        ingest(workspace, reporter)
    (result,) = reporter.result.sources
    assert not result.ok and "is damaged" in result.errors[0]
