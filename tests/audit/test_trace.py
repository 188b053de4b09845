import gzip
import io
import zipfile

import pytest
from warcio import ArchiveIterator

from scrapeledger import Error, Workspace
from scrapeledger.archive.model import UnreadableCaptureError
from scrapeledger.commands.parse import parse
from scrapeledger.errors import UsageError
from scrapeledger.store.ingest import ingest
from scrapeledger.workspace.reporting import Reporter
from scrapeledger.workspace.times import now

from support.archives import crawl, shop_page
from support.command import cli
from support.folders import on_day, write_archive, write_source
from support.shop import SALE_AWARE, SOURCE, load, product_page, repair, url_of, write_day
from support.site import Answer


@pytest.fixture(autouse=True)
def source(workspace):
    return write_source(workspace, SOURCE)


def trace(workspace, key="A", **options):
    return Workspace(workspace.root).trace("shop", key, **options)


def price(workspace, key="A", **times):
    return trace(workspace, key, field="price_cents", **times).fields["price_cents"]


def bundled(workspace):
    with zipfile.ZipFile(io.BytesIO(trace(workspace, bundle=True).bundle)) as bundle:
        return {name: bundle.read(name) for name in bundle.namelist()}


def test_at_is_what_the_page_said_and_known_at_what_we_said(workspace):
    write_day(workspace, 0, {"A": (100, 80)})
    write_day(workspace, 1, {"A": (100, 70)})
    load(workspace)
    before = now()
    write_source(workspace, SALE_AWARE)
    repair(workspace)
    repaired, said = price(workspace, at=on_day(0.5)), price(workspace, at=on_day(0.5), known_at=before)
    assert (repaired.value, repaired.raw, repaired.branch, said.value) == (8000, "80 €", "sale", 10000)
    assert repaired.observation.capture_id == said.observation.capture_id
    assert price(workspace).value == 7000
    with pytest.raises(UsageError, match="first seen on 2026-03-01"):
        price(workspace, at=on_day(-1))
    with pytest.raises(UsageError, match="later --known-at"):
        price(workspace, known_at=on_day(5))


def test_a_stale_field_leads_to_its_last_reading_past_the_batches_between(workspace):
    for day, amount in enumerate([100, "ask", "ask"]):
        write_day(workspace, day, {"A": amount})
    load(workspace)
    assert price(workspace, at=on_day(1)).observation.fetched_at == on_day(0)
    sorted(workspace.root.glob("rows/**/*.parquet"))[1].write_bytes(b"never opened")
    reading = price(workspace)
    assert (reading.value, reading.observation.fetched_at) == (10000, on_day(0))
    assert "unreadable" in reading.stale


def test_a_held_field_is_stale_until_it_is_accepted(workspace):
    write_day(workspace, 0, dict.fromkeys("ABCDEFGHIJ", 100))
    write_day(workspace, 1, dict.fromkeys("ABCDEFGHIJ"))
    load(workspace)
    held, before = price(workspace), now()
    assert (held.value, "looked like breakage" in held.stale) == (10000, True)
    ingest(workspace, Reporter(), files=[max(workspace.root.glob("rows/**/*.parquet"))], lift_guards=True)
    assert (price(workspace).value, price(workspace).stale) == (None, None)
    assert price(workspace, known_at=before) == held


def test_among_duplicates_the_winner_is_traced(workspace):
    write_day(workspace, 0, {"A": 100})
    write_archive(workspace, on_day(1), {url_of(1): product_page("A", 50), url_of(2): product_page("A", 95)})
    write_day(workspace, 2, {"A": 60})
    load(workspace)
    reading = price(workspace, at=on_day(1))
    assert (reading.value, reading.observation.url, reading.observation.duplicates) == (9500, url_of(2), 1)


def test_after_a_prune_the_store_still_answers(workspace):
    for day, amount in enumerate([100, 90, 90]):
        write_day(workspace, day, {"A": amount, "B": 5})
    write_day(workspace, 3, {"A": 80})
    write_archive(workspace, now(), {url_of("A"): product_page("A", 70)})
    load(workspace)
    cli(workspace, "prune", "--older-than", "1d", "--rows")
    changed, gone = price(workspace, at=on_day(2)), price(workspace, "B")
    assert (price(workspace, at=on_day(0)).value, changed.value, gone.value) == (10000, 9000, 500)
    assert (changed.observation.fetched_at, gone.observation.fetched_at) == (on_day(1), on_day(2))
    assert "The batch is gone" in str(trace(workspace, "B").summary())
    pruned = trace(workspace, at=on_day(2))
    assert pruned.ok and "prune" in pruned.capture_problem
    with pytest.raises(Error, match="prune"):
        trace(workspace, at=on_day(2), body=True)


def test_a_replaced_archive_is_not_passed_off_as_the_capture(workspace):
    write_day(workspace, 0, {"A": 100})
    load(workspace)
    write_day(workspace, 0, {"A": 1})
    with pytest.raises(UnreadableCaptureError, match="no longer holds"):
        trace(workspace, body=True)
    replaced = trace(workspace)
    assert (replaced.ok, replaced.status, replaced.findings[0].rule) == (False, None, "unreadable capture")


def test_a_bundle_of_a_revisit_holds_its_original(workspace):
    page = product_page("A", 100).encode() + shop_page("A")
    for day in range(2):
        crawl(workspace, {"/a": page}, day)
    load(workspace)
    files = bundled(workspace)
    kinds = [record.rec_type for record in ArchiveIterator(io.BytesIO(files["capture.warc.gz"]))]
    assert (files["page.html"], kinds) == (page, ["response", "revisit", "request"])
    assert "100.00 EUR" in files["summary.txt"].decode()


def test_a_bundle_holds_no_cookies_and_no_paths(workspace, source, tmp_path):
    answer = Answer.of(product_page("A", 100))
    answer.headers["Set-Cookie"] = "sid=hunter2hunter2"
    outside = write_archive(workspace, on_day(0), {url_of("A"): answer}).rename(tmp_path / "outside.warc.gz")
    parse(workspace, source, Reporter(), files=[outside])
    ingest(workspace, Reporter())
    files = bundled(workspace)
    everything = files["summary.txt"] + gzip.decompress(files["capture.warc.gz"])
    assert b"hunter2" not in everything
    assert bytes(tmp_path) not in everything
    bodies = [record.content_stream().read() for record in ArchiveIterator(io.BytesIO(files["capture.warc.gz"]))]
    assert bodies == [answer.body]
