"""What a batch says of its run's damage does not depend on the rules, or on rows being reused."""

import random

import pytest

from scrapeledger.archive.model import Role
from scrapeledger.batch.files import read_batch
from scrapeledger.commands.parse import parse
from scrapeledger.config.source import load_source
from scrapeledger.workspace.reporting import Reporter

from support.archives import exchange, listed, note, response, start
from support.findings import warnings
from support.folders import on_day, write_archive, write_source

FIELDS = '[extract.fields]\nsource_id = { css = "h1" }\n'
ROLES = {"/list": Role.LINKS, "/a": Role.ITEM, "/b": Role.ITEM}


def crawl(workspace, day):
    writer = start(workspace, day, "gzip")
    for path, role in ROLES.items():
        body = f"<h1>{path}</h1>{random.Random(path).randbytes(2000).hex()}".encode()
        writer.write(exchange(path, body, day), note(path, role, gave_links=role is Role.LINKS))
    return writer.finish(ended_at=on_day(day), stopped=None)


def parsed(workspace, path):
    reporter = Reporter()
    parse(workspace, load_source(workspace, "shop"), reporter, files=[path])
    return read_batch(reporter.result.files[0]), warnings(reporter)


def spoil(workspace, path, ending):
    (capture,) = (capture for capture in listed(workspace, path)[1] if capture.url.endswith(ending))
    content = bytearray(path.read_bytes())
    content[capture.at.offset + 1500] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize(("page", "match", "items"), [("/a", "", 1), ("/a", "/b", 1), ("/list", "", 2)])
def test_a_damaged_original_counts_once(workspace, page, match, items):
    write_source(workspace, f"[extract]\nmatch = '{match}'\n{FIELDS}")
    first, second = crawl(workspace, 0), crawl(workspace, 1)
    spoil(workspace, first, page)
    batch, warnings = parsed(workspace, second)
    assert (batch.run.damaged, batch.run.complete, batch.info.counts.items) == (1, False, items)
    assert f"{first.name} is damaged at byte" in warnings[0]


@pytest.mark.parametrize(("is_deleted", "lost", "items"), [(False, 1, 1), (True, 3, 0)])
def test_reused_rows_do_not_hide_a_lost_original(workspace, is_deleted, lost, items):
    write_source(workspace, FIELDS)
    first, second = crawl(workspace, 0), crawl(workspace, 1)
    assert parsed(workspace, first)[0].info.counts.items == 2
    first.unlink() if is_deleted else spoil(workspace, first, "/a")
    batch, _ = parsed(workspace, second)
    assert (batch.run.damaged, batch.info.counts.items) == (lost, items)


def test_a_revisit_with_no_original_in_another_tools_archive_is_damage(workspace):
    write_source(workspace, f"[extract]\nmatch = '/a'\n{FIELDS}")
    path = workspace.root / "other.warc"
    path.write_bytes(response("/a", b"<h1>A</h1>") + response("/b", kind="revisit", Payload_Digest="sha1:NONE"))
    assert parsed(workspace, path)[0].run.damaged == 1


def test_a_page_past_a_limit_is_not_damage(workspace):
    write_source(workspace, f"{FIELDS}[limits]\nbody_mb = 1")
    path = workspace.root / "other.warc"
    path.write_bytes(response("/a", b"a" * 2_000_000))
    batch, _ = parsed(workspace, path)
    assert (batch.run.damaged, batch.info.counts.failed) == (0, 1)


def test_a_run_with_no_row_has_the_time_of_its_capture(workspace):
    rules = '[extract]\nitems = { json = "@" }\n[extract.fields]\nsource_id = { json = "id" }\n'
    write_source(workspace, f"whole_crawls = true\n{rules}")
    batch, _ = parsed(workspace, write_archive(workspace, on_day(3), {"https://shop.example/all": "[]"}))
    assert (batch.run.complete, batch.run.started_at, batch.run.ended_at) == (True, on_day(3), on_day(3))


def test_a_cut_page_in_another_tools_archive_fails(workspace):
    write_source(workspace, FIELDS)
    batch, _ = parsed(workspace, write_archive(workspace, on_day(0), {"https://shop.example/a": "<h1>Kett"}))
    assert (batch.info.counts.items, batch.info.counts.failed) == (0, 1)


def test_the_summary_names_rules_that_have_never_matched(workspace):
    source = write_source(workspace, FIELDS + 'brand = { css = "b" }\nin_stock = { css = "button", exists = true }\n')
    summaries = []
    for day, more in enumerate(["", "<b>Acme</b><button>Buy</button>", ""]):
        write_archive(workspace, on_day(day), {"https://shop.example/a": f"<h1>A</h1>{more}"})
        reporter = Reporter()
        reporter.note = summaries.append
        parse(workspace, source, reporter)
        assert warnings(reporter) == []
    assert ["no rule has ever matched for brand, in_stock" in line for line in summaries] == [True, False, False]
    assert "matched" not in summaries[2]
