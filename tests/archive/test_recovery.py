import os
import shutil
from datetime import timedelta

import pytest

from scrapeledger.archive.recovery import seal_abandoned
from scrapeledger.archive.storage import move_to_cold, record_pruned
from scrapeledger.archive.writer import ArchiveWriter
from scrapeledger.audit.health.status import status
from scrapeledger.audit.verify import leftover_files
from scrapeledger.errors import Error
from scrapeledger.workspace.times import now

from support.archives import bodies, exchange, listed, note, shop_pages, start
from support.folders import on_day, write_source
from support.shop import SOURCE

PAGES = shop_pages(12)


def backed_up_crawl(workspace, compression="zstd"):
    """The finished file, its name while open, and its bytes after each page."""
    writer, copies = start(workspace, compression=compression), []
    for path, body in PAGES.items():
        writer.write(exchange(path, body), note(path))
        copies.append(writer.path.read_bytes())
    return writer.finish(ended_at=on_day(0), stopped=None), writer.path, copies


def problems(workspace):
    return " ".join(finding.problem for finding in leftover_files(workspace, "shop"))


@pytest.mark.parametrize("command", [seal_abandoned, ArchiveWriter.resume])
@pytest.mark.parametrize("linked", [False, True])
def test_a_stale_copy_goes_and_the_finished_file_stays(workspace, command, linked):
    finished, stale, copies = backed_up_crawl(workspace)
    whole = finished.read_bytes()
    if linked:
        os.link(finished, stale)
    else:
        stale.write_bytes(copies[2])
    assert "holds all its pages" in problems(workspace)
    assert not command(workspace, "shop")
    assert list(finished.parent.iterdir()) == [finished] and finished.read_bytes() == whole


@pytest.mark.parametrize("compression", ["zstd", "gzip"])
def test_pages_that_the_finished_file_lacks_become_one_run_of_their_own(workspace, compression):
    finished, stale, copies = backed_up_crawl(workspace, compression)
    finished.unlink()
    stale.write_bytes(copies[2])
    seal_abandoned(workspace, "shop")
    partial = finished.read_bytes()
    stale.write_bytes(copies[-1])
    assert "holds 9 pages" in problems(workspace)
    (rescued,) = seal_abandoned(workspace, "shop")
    assert bodies(workspace, rescued) == dict(list(PAGES.items())[3:])
    run, _ = listed(workspace, rescued)
    assert run.stopped and not run.damage and rescued.name.startswith(run.id)
    stale.write_bytes(copies[-1])
    assert seal_abandoned(workspace, "shop") == []
    assert set(finished.parent.iterdir()) == {finished, rescued} and finished.read_bytes() == partial


@pytest.mark.parametrize("fate", ["cold", "pruned"])
def test_the_name_of_a_run_that_has_left_is_not_taken(workspace, tmp_path_factory, fate):
    finished, stale, copies = backed_up_crawl(workspace)
    if fate == "cold":
        move_to_cold(workspace, finished, tmp_path_factory.mktemp("cold").as_uri())
    else:
        record_pruned(workspace, [workspace.relative(finished)])
        finished.unlink()
    stale.write_bytes(copies[2])
    assert ArchiveWriter.resume(workspace, "shop") is None and seal_abandoned(workspace, "shop") == []
    assert stale.read_bytes() == copies[2] and not finished.exists()
    assert "pruned or moved" in problems(workspace)
    write_source(workspace, SOURCE)
    (found,) = status(workspace, ["shop"], now() + timedelta(days=1))
    assert "not parsed" not in [finding.rule for finding in found.findings]


def test_a_stub_is_not_replaced_by_that_of_another_file(workspace, tmp_path_factory):
    finished, _, _ = backed_up_crawl(workspace)
    url = tmp_path_factory.mktemp("cold").as_uri()
    move_to_cold(workspace, finished, url)
    shutil.copyfile(backed_up_crawl(workspace)[0], finished)
    with pytest.raises(Error, match="differs"):
        move_to_cold(workspace, finished, url)
