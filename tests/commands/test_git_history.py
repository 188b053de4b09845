"""`import --git`, on real repositories."""

import gzip
import hashlib
import io
import json
import shutil
import zipfile
from datetime import timedelta

import pytest
from fastwarc.warc import ArchiveIterator

from scrapeledger import Workspace
from scrapeledger.archive.frames import Packer
from scrapeledger.audit.health.status import status
from scrapeledger.commands import run_parser
from scrapeledger.commands.importing import git_history
from scrapeledger.errors import Error, UsageError
from scrapeledger.fetch.memory import load_memory
from scrapeledger.workspace.times import now

from support.command import select
from support.folders import on_day, write
from support.repositories import Repo, prices
from support.site import Answer

EXTRACT = """
[extract]
items = { json = "items" }
[extract.fields]
source_id = { json = "id" }
price_cents = { json = "price" }
"""
WHOLE = "whole_crawls = true\ndelist_after_days = 0\n"


@pytest.fixture
def repo(tmp_path):
    return Repo(tmp_path / "-old [data]")


@pytest.fixture
def shop(workspace):
    write(workspace, "sources/shop.toml", WHOLE + EXTRACT)
    return Workspace(workspace.root)


def move_in(shop, folder, path="feed.json"):
    result = shop.import_("shop", path, git=folder)
    shop.ingest()
    return result


def logged(workspace):
    query = """SELECT source_id, new_value, changed_at FROM product_changes
        JOIN products ON products.id = product_id ORDER BY changed_at, source_id"""
    return select(workspace, query)


def test_a_long_history_goes_straight_into_a_pack_for_each_month(shop, workspace, repo, monkeypatch):
    monkeypatch.setattr(run_parser, "_LONG_HISTORY", 10)
    days = range(0, 60, 5)
    for day in days:
        repo.commit(day, "{" if day == 10 else prices(A=day + 1, B=1))
    result = move_in(shop, repo.folder)
    months = {f"{on_day(day):%Y-%m}" for day in days}
    assert sorted((file.parent.name, file.name[:5]) for file in workspace.rows("shop").glob("*/*")) == sorted(
        (month, "pack-") for month in months
    )
    assert (len(result.files), result.items, rules(result)) == (12, 22, ["failed versions"])
    assert logged(workspace) == [("A", str((day + 1) * 100), on_day(day)) for day in days if day not in (0, 10)]
    assert shop.verify().ok and not shop.parse("shop").files


def rules(result):
    return [finding.rule for finding in result.findings]


def test_a_history_outlives_its_repository(shop, workspace, repo, tmp_path):
    first = repo.commit(1, prices(A=1, B=5))
    for day, broken in ((2, '{"items": [{"id": "A"'), (3, '{"error": "rate limit exceeded"}'), (4, "")):
        repo.commit(day, broken)
    repo.commit(5, prices(A=2, B=5))
    repo.commit(6, None)
    repo.commit(7, prices(A=2, B=5))
    repo.commit(8, prices())
    result = move_in(shop, repo.folder)
    shutil.rmtree(repo.folder)

    assert rules(result) == ["failed versions"] and "3 versions" in str(result.findings[0])
    assert logged(workspace) == [("A", "200", on_day(5)), ("A", "false", on_day(8)), ("B", "false", on_day(8))]
    traced = shop.trace("shop", "A", at=on_day(1), body=True, bundle=True)
    assert (traced.body.decode(), traced.status, traced.headers) == (prices(A=1, B=5), None, None)
    assert first in zipfile.ZipFile(io.BytesIO(traced.bundle)).read("summary.txt").decode()
    assert shop.trace("shop", "A", body=True).body_file
    assert shop.verify().ok

    def captures(paths):
        found = []
        for path in paths:
            with path.open("rb") as file:
                for record in ArchiveIterator(file, parse_http=False):
                    assert b"HTTP/" not in record.reader.read()
                    if "Scrape-Page" in record.headers:
                        found.append(record.headers["WARC-Type"])
        return found

    assert captures(sorted(workspace.captures("shop").iterdir())) == [*["resource"] * 5, "revisit", "resource"]
    assert captures(shop.export("shop", output=tmp_path / "out").files) == ["resource"] * 7
    shop.void("shop", since=on_day(8))
    assert logged(workspace) == [("A", "200", on_day(5))]


def test_it_delists_only_with_whole_crawls(shop, workspace, repo):
    write(workspace, "sources/shop.toml", "delist_after_days = 0\n" + EXTRACT)
    repo.commit(1, prices(A=1, B=1))
    repo.commit(2, prices(A=1))
    assert move_in(shop, repo.folder).ok and logged(workspace) == []
    write(workspace, "sources/shop.toml", WHOLE + EXTRACT)
    shop.reparse("shop")
    shop.ingest()
    assert logged(workspace) == [("B", "false", on_day(2))]


def test_only_new_commits_are_added(shop, workspace, repo, tmp_path, monkeypatch):
    for day in (1, 2, 3):
        repo.commit(day, prices(A=day))
    append = Packer.append

    def interrupted(packer, parts, size):
        if len(list(workspace.captures("shop").glob("[!.]*"))) == 2 and packer.end:
            raise KeyboardInterrupt
        return append(packer, parts, size)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Packer, "append", interrupted)
        shop.import_("shop", "feed.json", git=repo.folder)
    assert len(move_in(shop, repo.folder).files) == 3
    shop.prune(older_than=on_day(3), rows=True)
    repo.git("rebase", "--root", "--force-rebase", committed=20)
    repo.commit(4, prices(A=4))
    repo.git("clone", "--bare", ".", tmp_path / "moved.git")
    assert len(move_in(shop, tmp_path / "moved.git").files) == 1
    assert logged(workspace) == [("A", f"{day}00", on_day(day)) for day in (2, 3, 4)]


def test_merges_renames_and_odd_names(shop, workspace, repo):
    others = dict.fromkeys("BCDEFG", 9)
    repo.commit(1, prices(A=1, **others), "old.json")
    repo.git("checkout", "-b", "side")
    repo.commit(2, prices(A=99, **others), "old.json")
    repo.commit(3, prices(A=2, **others), "old.json")
    repo.git("checkout", "main")
    repo.git("merge", "--no-ff", "-m", "Merge", "side", day=4)
    (repo.folder / "old.json").unlink()
    repo.commit(5, prices(A=2, **others), "data/-[ab]*.json")
    repo.commit(6, prices(A=77), "data/-a.json")
    repo.commit(7, gzip.compress(prices(A=3, **others).encode()), "data/-[ab]*.json")
    assert len(move_in(shop, repo.folder / "data", "-[ab]*.json").files) == 4
    assert logged(workspace) == [("A", "9900", on_day(2)), ("A", "200", on_day(3)), ("A", "300", on_day(7))]


def test_a_pull_that_merges_two_edits_of_the_file_follows_the_longer_side(shop, workspace, repo):
    others = dict.fromkeys("BCDEFG", 9)
    repo.commit(1, prices(A=1, **others, Z=1))
    repo.git("checkout", "-b", "job")
    repo.commit(2, prices(A=2, **others, Z=1))
    repo.commit(4, prices(A=3, **others, Z=1))
    repo.git("checkout", "main")
    repo.commit(3, prices(A=1, **others, Z=2))
    repo.git("merge", "-m", "Pull", "job", day=5)
    move_in(shop, repo.folder)
    assert logged(workspace) == [("A", "200", on_day(2)), ("A", "300", on_day(4)), ("Z", "200", on_day(5))]


def test_the_order_of_commits_outranks_their_dates(shop, workspace, repo):
    for price, day in enumerate((2, 2, 25, 3, 4, 1), 1):
        repo.commit(day, prices(A=price))
    repo.commit(40_000, prices(A=7), committed=6)
    repo.commit(40_000, prices(A=8))
    assert rules(move_in(shop, repo.folder)) == ["undated commit"]
    found = [(int(value) // 100, moment.replace(microsecond=0)) for _, value, moment in logged(workspace)]
    assert found == [(price, on_day(day)) for price, day in ((2, 2), (3, 2), (4, 3), (5, 4), (6, 4), (7, 6))]


def test_what_a_clone_lacks_is_added_once_it_is_there(shop, workspace, repo, tmp_path):
    content = prices(A=2)
    name = hashlib.sha256(content.encode()).hexdigest()
    repo.commit(1, prices(A=1))
    repo.commit(2, f"version https://git-lfs.example/spec/v1\noid sha256:{name}\nsize {len(content)}\n")
    repo.commit(3, prices(A=3))
    repo.git("config", "uploadpack.allowFilter", "true")
    repo.git("clone", "--filter=blob:none", "--no-checkout", repo.folder.as_uri(), tmp_path / "partial")
    with pytest.raises(Error, match="partial clone"):
        move_in(shop, tmp_path / "partial")
    repo.git("clone", "--depth=1", repo.folder.as_uri(), tmp_path / "shallow")
    assert rules(move_in(shop, tmp_path / "shallow")) == ["shallow clone"]
    assert rules(move_in(shop, repo.folder)) == ["git lfs"]
    stored = repo.folder / ".git/lfs/objects" / name[:2] / name[2:4] / name
    stored.parent.mkdir(parents=True)
    stored.write_text(content)
    assert move_in(shop, repo.folder).ok
    assert logged(workspace) == [("A", "200", on_day(2)), ("A", "300", on_day(3))]


def test_a_crawl_goes_on_from_the_history(shop, workspace, repo, site):
    page = '<li><a href="/p/A">Pan</a><b>$5</b></li>'
    site.routes["/list"] = Answer(page)
    source = f"""{WHOLE}[fetch]\nurls = ["{site.url}/list"]\ndelay = 0
        [extract]\nitems = {{ css = "li" }}\nmatch = "/list$"
        [extract.fields]\nsource_id = {{ css = "a", attr = "href" }}\nprice_cents = {{ css = "b" }}
        category = {{ url = true }}"""
    write(workspace, "sources/shop.toml", source)
    repo.commit(1, page, "page.html")
    assert move_in(shop, repo.folder, "page.html").items == 1
    assert not load_memory(workspace, "shop", now()).lists
    assert shop.run().ok
    assert logged(workspace) == [] and len(select(workspace, "FROM products")) == 1
    assert shop.status().ok


def test_only_imports_that_recur_are_a_schedule(shop, workspace, repo, monkeypatch):
    def stopped(day):
        return "stopped" in rules(status(workspace, [], on_day(day))[0])

    def import_on(day):
        repo.commit(day, prices(A=day + 100))
        monkeypatch.setattr(git_history, "now", lambda: on_day(day) + timedelta(hours=1))
        move_in(shop, repo.folder)

    for day in (1, 2, 3):
        repo.commit(day, prices(A=day + 100))
    import_on(4)
    assert not stopped(100)
    import_on(5)
    import_on(6)
    assert not stopped(7) and stopped(12)


def test_mistakes(shop, repo, tmp_path, monkeypatch):
    def refused(message, path="data/feed.json", folder=repo.folder, **options):
        with pytest.raises(UsageError, match=message):
            shop.import_("shop", path, git=folder, **options)

    refused("has no commit")
    repo.commit(1, json.dumps([]), "data/feed.json")
    refused("has a file feed.json", "feed.json")
    refused("is a folder", "data")
    refused("is not a file in", "../feed.json")
    refused("one file", ["a", "b"])
    refused("Leave out --map", time_field="seen")
    refused("cloned first", folder=tmp_path / "none")
    refused("folder of a clone", folder=tmp_path)
    monkeypatch.setenv("PATH", "")
    refused("needs the program git")
