import gzip
import json
from datetime import UTC, datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from scrapeledger.batch.files import read_batch
from scrapeledger.commands.importing import snapshots as snapshot
from scrapeledger.commands.importing.importer import import_files
from scrapeledger.commands.importing.options import ImportOptions
from scrapeledger.errors import Error, UsageError
from scrapeledger.formats import json as json_format
from scrapeledger.store.ingest import ingest
from scrapeledger.workspace.reporting import Reporter

from support.batches import batch_paths
from support.command import change_log, select
from support.findings import warnings
from support.folders import on_day, workbook, write, write_source
from support.shop import SOURCE, load, write_day

DAY = datetime(2024, 1, 2, tzinfo=UTC)
CLEAN = "source_id,title,price_cents,in_stock,seen\n007,Crème pot,1999,true,2024-01-02\n8,Pan,500,false,2024-01-02\n"
ROWS = [("007", "Crème pot", 1999, True, DAY), ("8", "Pan", 500, False, DAY)]
NAMES = ("source_id", "title", "price_cents", "in_stock", "fetched_at")
OBJECTS = [dict(zip((*NAMES[:-1], "seen"), (*row[:-1], "2024-01-02"), strict=True)) for row in ROWS]
AMOUNTS = {"price_cents": "price"}


def take(workspace, content, *, name="old.csv", source="", reporter=None, **options):
    if "time_from_name" not in options:
        options.setdefault("time_field", "seen")
    paths, files = [], [write(workspace, name, content)]
    loaded = write_source(workspace, source)
    reporter = reporter or Reporter()
    before = len(reporter.result.files)
    import_files(workspace, loaded, files, ImportOptions(**options), reporter)
    paths = reporter.result.files[before:]
    return paths[0]


def rows_of(path, *names):
    return [tuple(row.values()) for row in pq.read_table(path, columns=list(names or NAMES)).to_pylist()]


def parquet(table):
    pq.write_table(table, sink := pa.BufferOutputStream())
    return sink.getvalue().to_pybytes()


SAVED = {
    "clean": CLEAN,
    "semicolons": "sep=;\r\n" + CLEAN.replace(",", ";").replace("\n", "\r\n"),
    "tabs in UTF-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "BOM": CLEAN.encode("utf-8-sig"),
    "Windows": CLEAN.encode("cp1252"),
    "workbook": workbook(
        ["title", "source_id", "price_cents", "in_stock", "seen"],
        ["Crème pot", "007", 1999, True, "2024-01-02"],
        ["Pan", 8, 500, False, "2024-01-02"],
        ["Total", None, 2499],
    ),
    "gzip": gzip.compress(CLEAN.encode()),
    "titles and blanks": "Prices, as exported, by me, for you, on Monday, at noon\n\n"
    + CLEAN.replace("\n", "\n,,,,\n"),
    "headers": CLEAN.replace("source_id,title,price_cents", " Source ID ,TITLE,priceCents"),
    "spellings": CLEAN.replace("true", "YES").replace("false", "0").replace("1999", '"1,999"').replace("500", "500.0"),
    "guarded key": CLEAN.replace("007", '"=""007"""'),
    "appended": CLEAN.replace("\n8", "\n" + CLEAN.partition("\n")[0] + "\n8"),
    "JSON Lines": "\n\n".join(map(json.dumps, OBJECTS)),
    "JSON array": json.dumps(OBJECTS, indent=2),
    "item loaders": json.dumps([{key: [value] for key, value in each.items()} for each in OBJECTS]),
    "Parquet": parquet(pa.Table.from_pylist([each | {"seen": DAY} for each in OBJECTS])),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_file_reads_the_same_however_it_was_saved(workspace, form):
    reporter = Reporter()
    assert rows_of(take(workspace, SAVED[form], reporter=reporter)) == ROWS
    assert warnings(reporter) == []


@pytest.mark.parametrize("form", ["clean", "JSON array"])
def test_rows_survive_the_ends_of_chunks_and_blocks(workspace, monkeypatch, form):
    monkeypatch.setattr(snapshot, "CHUNK_ROWS", 1)
    monkeypatch.setattr(json_format, "_BLOCK", 7)
    batch = take(workspace, SAVED[form])
    assert rows_of(batch) == ROWS
    assert rows_of(batch, "position") == [(0,), (1,)]


def test_no_capture_is_invented_and_lacking_fields_are_omitted(workspace):
    path = take(workspace, CLEAN)
    assert set(rows_of(path, "url", "capture_id", "capture_file", "payload_digest")) == {(None,) * 4}
    info = read_batch(path).info
    assert (info.run.origin, info.fields_read) == ("import", ["title", "price_cents", "in_stock"])


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (CLEAN.replace("500", "19.99"), {}, "line 3: price_cents is '19.99'.*--amount price_cents=price_cents"),
        (CLEAN.replace("500", "$5"), {}, "line 3.*--amount"),
        ("source_id,price,seen\nA,19.00,2024-01-02", {"mapped": AMOUNTS}, "--amount price_cents=price"),
        ("source_id,price,seen\nA,1.299,2024-01-02", {"amounts": AMOUNTS}, "line 2: price is '1.299'.*locale"),
        (CLEAN.replace("007", "1.23E+11"), {}, "line 2.*spreadsheet has rounded"),
        (CLEAN.replace("2024-01-02", "01/02/2024"), {}, "'%d/%m/%Y' for 1 February 2024, or .* for 2 January"),
        (CLEAN.replace("2024-01-02", "45293"), {}, "spreadsheet's day number"),
        (CLEAN.replace("2024-01-02", "2999-01-02"), {}, "in the future"),
        (CLEAN.replace("Pan", "Pan, big"), {}, "line 3.*Put quotes"),
        (CLEAN.replace("Crème", '"Crème'), {}, "not valid CSV at line 2"),
        (CLEAN.replace("source_id", "sku"), {}, "--map source_id=COLUMN"),
        (CLEAN, {"time_field": "sen"}, "no column 'sen'. Did you mean 'seen'"),
        (CLEAN.replace("in_stock", "title"), {}, "could both be title"),
        (CLEAN, {"amounts": {"title": "title"}}, "--amount is for money"),
        (CLEAN, {"time_from_name": "%Y-%m-%d"}, "its name has no time"),
        (CLEAN.partition("\n")[0], {}, "no rows"),
        ("", {}, "is empty"),
        (SAVED["JSON array"][:-1], {}, "no closing"),
        (SAVED["JSON Lines"][:-5], {}, "line 3.*not valid JSON"),
        ("// exported\n" + SAVED["JSON Lines"], {}, "line 1.*not valid JSON"),
        (SAVED["gzip"][:-12], {}, "cut short"),
        (SAVED["Parquet"][:-12], {}, "cut short"),
        (b"PK\x03\x04sheet", {}, "not a workbook that can be read"),
    ],
)
def test_what_is_in_doubt_is_refused_with_a_remedy(workspace, content, options, message):
    with pytest.raises(Error, match=message):
        take(workspace, content, **options)
    assert list(workspace.root.glob("rows/shop/*")) == []


@pytest.mark.parametrize(
    ("source", "currency", "price", "minor"),
    [
        ("", "USD", "19.99", 1999),
        ("", "USD", '"$1,299.10"', 129910),
        ("", "JPY", "1500", 1500),
        ('[extract]\nexpect = { currency = "JPY" }', "", "1500", 1500),
        ('[extract]\nlocale = "de_DE"', "", "1.299", 129900),
    ],
)
def test_amounts_are_exact_and_in_their_currency(workspace, source, currency, price, minor):
    content = f"source_id,price,currency,seen\nA,{price},{currency},2024-01-02"
    assert rows_of(take(workspace, content, source=source, amounts=AMOUNTS), "price_cents") == [(minor,)]


def test_amounts_with_no_currency_take_that_of_the_crawls(workspace):
    write_source(workspace, SOURCE.replace("EUR", "JPY"))
    write_day(workspace, 0, {"A": 1500})
    load(workspace)
    batch = take(workspace, "source_id,price,seen\nA,1400,2024-01-02", amounts=AMOUNTS)
    assert rows_of(batch, "price_cents") == [(1400,)]


def test_floats_in_parquet_keep_their_written_value(workspace):
    columns = {"source_id": [7.0], "price": [19.99], "rating": pa.array([4.1], pa.float32()), "seen": [DAY.date()]}
    batch = take(workspace, parquet(pa.table(columns | {"review_count": [float("nan")]})), amounts=AMOUNTS)
    assert rows_of(batch, "source_id", "price_cents", "rating", "review_count") == [("7", 1999, Decimal("4.1"), None)]


@pytest.mark.parametrize(
    ("written", "pattern"),
    [
        ("2024-01-02T01:00+01:00", None),
        ("2024-01-02 00:00:00 UTC", None),
        ("2024/01/02 00:00", None),
        ("2 Jan 2024", None),
        ("1704153600", None),
        ("1704153600000", None),
        ("02/01/2024", "%d/%m/%Y"),
    ],
)
def test_times(workspace, written, pattern):
    assert rows_of(take(workspace, CLEAN.replace("2024-01-02", written), time_format=pattern)) == ROWS


@pytest.mark.parametrize(
    ("name", "pattern"),
    [("p-2024-01-02.csv", "%Y-%m-%d"), ("p_20240102.csv", "p_%Y%m%d.csv"), ("2024/01-02.csv", "%Y/%m-%d")],
)
def test_the_time_in_a_name(workspace, name, pattern):
    assert rows_of(take(workspace, CLEAN, name=name, time_from_name=pattern)) == ROWS


def test_junk_costs_only_its_cell_or_row_and_is_named(workspace):
    reporter = Reporter()
    batch = take(workspace, CLEAN.replace("500", "ask us") + ",Pot,,true,\n", reporter=reporter)
    assert rows_of(batch, "outcome", "price_cents") == [("item", 1999), ("item", None), ("failed", None)]
    assert "line 3: price_cents is 'ask us'" in warnings(reporter)[0]
    assert "line 4: it has no key" in warnings(reporter)[1]


def test_the_same_import_gives_the_same_batch(workspace):
    assert take(workspace, CLEAN) == take(workspace, CLEAN, name="copy.csv")
    assert len(batch_paths(workspace, "shop")) == 1


def test_another_way_replaces_the_reading(workspace):
    for pattern in ("%d-%m-%Y", "%m-%d-%Y"):
        take(workspace, CLEAN, name="01-02-2024.csv", time_from_name=pattern)
        ingest(workspace, Reporter())
    assert select(workspace, "SELECT DISTINCT first_seen, last_seen FROM products") == [(DAY, DAY)]


def test_equal_files_of_different_days_are_different_runs(workspace):
    for day in ("2024-01-02", "2024-01-03"):
        take(workspace, CLEAN, name=f"{day}.csv", time_from_name="%Y-%m-%d")
    ingest(workspace, Reporter())
    assert select(workspace, "SELECT count(*) FROM runs") == [(2,)]


@pytest.mark.parametrize(
    ("source", "later", "delisted"),
    [
        ("whole_crawls = true", "8,2024-01-05", [("007",)]),
        ("", "8,2024-01-05", []),
        ("whole_crawls = true", "8,2024-01-05\n8,2024-01-06", []),
        ("whole_crawls = true", "8,2024-01-05\n,2024-01-05", []),
    ],
)
def test_only_a_whole_snapshot_of_one_moment_delists(workspace, source, later, delisted):
    source += "\ndelist_after_days = 0"
    take(workspace, CLEAN, source=source)
    take(workspace, f"source_id,seen\n{later}", name="later.csv", source=source)
    ingest(workspace, Reporter())
    assert select(workspace, "SELECT source_id FROM products WHERE delisted_at IS NOT NULL") == delisted


def test_snapshots_join_the_crawled_history(workspace):
    write_source(workspace, SOURCE)
    write_day(workspace, 5, {"A": 7})
    take(workspace, f"source_id,price_cents,seen\nA,900,{on_day(1)}\nA,800,{on_day(2)}", source=SOURCE)
    load(workspace)
    assert change_log(workspace) == [
        ("A", "price_cents", 900, 800, on_day(2)),
        ("A", "price_cents", 800, 700, on_day(5)),
    ]


def test_a_mapped_column_fills_only_the_field_that_it_was_given_to(workspace):
    batch = take(workspace, CLEAN.replace("source_id", "sku"), mapped={"source_id": "sku"})
    assert rows_of(batch) == ROWS
    assert "sku" in read_batch(batch).info.omitted


def test_a_row_of_totals_is_no_item(workspace):
    batch = take(workspace, "source_id,price_cents\nA,5\nTotal,5", name="2024-01-02.csv", time_from_name="%Y-%m-%d")
    assert rows_of(batch, "source_id", "outcome") == [("A", "item")]


@pytest.mark.parametrize(
    "content", ['{"source_id": "Total"}', parquet(pa.table({"source_id": ["Total"]}))], ids=range(2)
)
def test_total_is_a_key_like_any_other_outside_csv(workspace, content):
    batch = take(workspace, content, name="2024-01-02", time_from_name="%Y-%m-%d")
    assert rows_of(batch, "source_id", "outcome") == [("Total", "item")]


def test_a_time_is_needed(workspace):
    with pytest.raises(UsageError, match="--time-field"):
        take(workspace, CLEAN, time_field=None)


@pytest.mark.parametrize("empty", ["source_id,price_cents\n", "[]"])
def test_an_empty_snapshot_misses_every_item(workspace, empty):
    options = {"source": SOURCE, "time_from_name": "%Y-%m-%d"}
    take(workspace, "source_id,price_cents\nA,5\n", name="2024-01-01.csv", **options)
    take(workspace, empty, name="2024-01-02.csv", **options)
    for broken in ("", "Service unavailable\n"):
        with pytest.raises(Error):
            take(workspace, broken, name="2024-01-03.csv", **options)
    ingest(workspace, Reporter())
    assert change_log(workspace) == [("A", "listed", True, False, DAY)]


@pytest.mark.parametrize(("last", "complete"), [("B,12", False), ("Prices include tax\n", True)])
def test_a_cut_row_fails_and_a_note_does_not(workspace, last, complete):
    content = "source_id,price_cents,in_stock\nA,1000,yes\n" + last
    info = read_batch(take(workspace, content, name="2024-01-01.csv", source=SOURCE, time_from_name="%Y-%m-%d")).info
    assert (info.counts.items, info.run.complete) == (1, complete)


@pytest.mark.parametrize(("zone", "hour"), [(None, 11), ("UTC", 12)])
def test_only_times_with_no_zone_are_in_the_sources(workspace, zone, hour):
    noon = pa.array([DAY.replace(hour=12)], pa.timestamp("ns", zone))
    content = parquet(pa.table({"source_id": ["A"], "title": ["Pan"], "seen": noon}))
    batch = take(workspace, content, name="old.parquet", source='[extract]\ntimezone = "Europe/Berlin"')
    assert rows_of(batch, "fetched_at") == [(DAY.replace(hour=hour),)]


def test_an_hour_that_comes_twice_refuses_the_file(workspace):
    with pytest.raises(Error, match=r"line 2: .* twice"):
        take(workspace, "source_id,title,seen\nA,Pan,2024-10-27 02:30\n", source='[extract]\ntimezone = "Europe/Paris"')


def test_a_file_in_another_encoding(workspace):
    content = CLEAN.replace("Crème pot", "Čaj").encode("cp1250")
    assert rows_of(take(workspace, content, encoding="windows-1250"), "title")[0] == ("Čaj",)
    with pytest.raises(UsageError, match="--encoding: 'czech' is not an encoding"):
        take(workspace, content, encoding="czech")


def test_a_calculated_price_in_a_workbook_leaves_the_others_readable(workspace):
    book = workbook(["source_id", "price", "seen"], ["A", 23.988, "2024-01-02"], ["B", 5.5, "2024-01-02"])
    assert rows_of(take(workspace, book, name="old.xlsx", amounts=AMOUNTS), "price_cents") == [(None,), (550,)]
