import gzip

import pytest
from warcio.archiveiterator import ArchiveIterator

from scrapeledger.archive.export import export_run
from scrapeledger.errors import UsageError
from scrapeledger.workspace.reporting import Reporter

from support.archives import bodies, crawl, exchange, listed, note, response, shop_pages, start
from support.findings import warnings
from support.folders import on_day, write

PAGES = shop_pages(2)


def export(workspace, path):
    output, reporter = workspace.root / "out" / "copy.warc.gz", Reporter()
    export_run(workspace, path, output, reporter)
    return output, warnings(reporter)


def as_warcio_reads(path):
    with path.open("rb") as file:
        records = ArchiveIterator(file, check_digests="raise")
        return [
            (one.http_headers.get_statuscode(), one.content_stream().read())
            for one in records
            if one.rec_type == "response"
        ]


def test_an_export_needs_no_other_file(workspace):
    first = crawl(workspace, PAGES, headers=[(b"ETag", b'"1"')])
    writer = start(workspace, 1)
    writer.write(exchange("/p/0", day=1, status=304), note("/p/0", found=b"links"))
    writer.write(exchange("/p/1", PAGES["/p/1"], day=1), note("/p/1"))
    second = writer.finish(ended_at=on_day(1), stopped=None)
    output, warnings = export(workspace, second)
    first.unlink()
    (run, captures), (copy, copies) = listed(workspace, second), listed(workspace, output)
    assert as_warcio_reads(output) == [("200", body) for body in PAGES.values()]
    assert (warnings, copy.id, copy.stopped, copy.damage, bodies(workspace, output)) == ([], run.id, None, [], PAGES)
    assert [one._replace(at=None) for one in copies] == [one._replace(at=None, body_at=None) for one in captures]


def test_another_tools_revisit_is_filled_in_with_the_originals_coding(workspace):
    original = response("/", gzip.compress(b"page"), headers="Content-Encoding: gzip", Record_ID="<urn:x:1>")
    write(workspace, "1.warc", original)
    path = write(workspace, "2.warc", response("/", day=1, kind="revisit", Refers_To="<urn:x:1>"))
    assert as_warcio_reads(export(workspace, path)[0]) == [("200", b"page")]


def test_a_lost_original_is_a_warning(workspace):
    first, second = crawl(workspace, PAGES), crawl(workspace, PAGES, 1)
    first.unlink()
    assert "2 revisits" in export(workspace, second)[1][0]


def test_a_copy_of_a_damaged_run_is_not_a_whole_crawl(workspace):
    path = crawl(workspace, PAGES, compression="gzip")
    data = bytearray(path.read_bytes())
    data[2000] ^= 1
    path.write_bytes(data)
    output, warnings = export(workspace, path)
    assert "damaged at byte" in warnings[0] and "damaged" in listed(workspace, output)[0].stopped
    assert bodies(workspace, output) == {"/p/1": PAGES["/p/1"]}


def test_an_export_never_replaces_a_capture(workspace):
    first, second = crawl(workspace, PAGES, compression="gzip"), crawl(workspace, PAGES, 1)
    with pytest.raises(UsageError, match="must not change"):
        export_run(workspace, second, first, Reporter())
