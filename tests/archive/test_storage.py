import os
import socket
import sys
from base64 import b32encode
from hashlib import sha1

import fsspec
import pytest
from moto.server import ThreadedMotoServer

from scrapeledger.archive.check import check_run
from scrapeledger.archive.model import UnreadableCaptureError
from scrapeledger.archive.runs import find_runs
from scrapeledger.archive.storage import is_cold, move_to_cold, read_stub, stored_bytes, stub_path
from scrapeledger.errors import Error, UsageError

from support.archives import bodies, crawl, listed, response, shop_pages
from support.command import cli, select
from support.findings import warnings
from support.folders import on_day, write, write_source
from support.shop import SALE_AWARE, SOURCE, causes, load, load_day, product_page, repair, url_of

PAGES = shop_pages(3)
SECRET = "dummy-secret"


@pytest.fixture
def folder_url(tmp_path):
    return f"file://{tmp_path}/cold store"


@pytest.fixture
def s3_url(monkeypatch):
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    for name in [name for name in os.environ if name.startswith("AWS_") or name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    settings = {
        "ENDPOINT_URL": f"http://127.0.0.1:{server.get_host_and_port()[1]}",
        "ACCESS_KEY_ID": "dummy",
        "SECRET_ACCESS_KEY": SECRET,
        "DEFAULT_REGION": "us-east-1",
        "EC2_METADATA_DISABLED": "true",
        "CONFIG_FILE": os.devnull,
        "SHARED_CREDENTIALS_FILE": os.devnull,
    }
    for name, value in settings.items():
        monkeypatch.setenv(f"AWS_{name}", value)
    fsspec.get_filesystem_class("s3").clear_instance_cache()
    fsspec.filesystem("s3").makedirs("cold", exist_ok=True)
    yield "s3://cold/shops"
    fsspec.get_filesystem_class("s3").clear_instance_cache()
    server.stop()


@pytest.mark.parametrize("storage", ["folder_url", "s3_url"])
def test_a_moved_run_reads_as_before(workspace, storage, request):
    url = request.getfixturevalue(storage)
    first, second = crawl(workspace, PAGES), crawl(workspace, PAGES, 1)
    before, size = listed(workspace, first)[1], first.stat().st_size
    assert move_to_cold(workspace, first, url) == size and move_to_cold(workspace, first, url) == 0
    assert not first.exists() and is_cold(first) and stored_bytes(first) == size
    assert SECRET not in stub_path(first).read_text()
    assert find_runs(workspace, "shop") == [first, second] and listed(workspace, first)[1] == before
    assert bodies(workspace, first) == bodies(workspace, second) == PAGES
    assert check_run(workspace, first).damage == check_run(workspace, second).orphans == []
    assert listed(workspace, crawl(workspace, PAGES, 2))[0].needs() == set()


def test_a_moved_folder_keeps_its_id(workspace, folder_url):
    for name in ("a", "b"):
        folder = write(workspace, f"captures/shop/crawl/{name}.warc", response(f"/{name}", b"page")).parent
    run_id = listed(workspace, folder)[0].id
    move_to_cold(workspace, folder, folder_url)
    assert is_cold(folder) and find_runs(workspace, "shop") == [folder]
    assert listed(workspace, folder)[0].id == run_id and bodies(workspace, folder) == {"/a": b"page", "/b": b"page"}


def test_a_crash_before_the_delete_leaves_one_run_that_moves_again(workspace, folder_url):
    path = crawl(workspace, PAGES)
    data = path.read_bytes()
    move_to_cold(workspace, path, folder_url)
    path.write_bytes(data)
    assert find_runs(workspace, "shop") == [path] and not is_cold(path)
    assert move_to_cold(workspace, path, folder_url) == len(data)


def test_a_failed_upload_keeps_the_file(workspace, s3_url):
    path = crawl(workspace, PAGES)
    with pytest.raises(Error, match="Cannot use s3://no-such-bucket"):
        move_to_cold(workspace, path, "s3://no-such-bucket")
    assert path.exists() and not stub_path(path).exists()


def test_harm_in_cold_storage_is_found(workspace, folder_url, tmp_path):
    path = write(workspace, "captures/shop/a.warc", response("/", b"$149"))
    move_to_cold(workspace, path, folder_url)
    (stored,) = (tmp_path / "cold store").rglob("a.warc")
    stored.write_bytes(stored.read_bytes().replace(b"$149", b"$148"))
    assert "cold storage" in check_run(workspace, path).damage[0].problem
    stored.unlink()
    with pytest.raises(UnreadableCaptureError, match="no longer in cold storage"):
        check_run(workspace, path)


@pytest.mark.parametrize(
    "url",
    [
        f"s3://key:{SECRET}@cold",
        f"s3://cold?token={SECRET}",
        "folder",
        "file://folder",
        "memory://cold",
        "s3://a::memory://b",
    ],
)
def test_a_url_with_a_secret_or_no_fixed_place_is_refused(workspace, url):
    with pytest.raises(UsageError) as refusal:
        move_to_cold(workspace, crawl(workspace, PAGES), url)
    assert SECRET not in str(refusal.value)


def test_without_the_extra_the_error_says_what_to_install(workspace, folder_url, monkeypatch):
    monkeypatch.setitem(sys.modules, "fsspec", None)
    with pytest.raises(Error, match=r'pip install "\.\[s3\]"'):
        move_to_cold(workspace, crawl(workspace, PAGES), folder_url)


def test_a_newer_stub_is_refused(workspace):
    write(workspace, "captures/shop/a.warc.cold", '{"format_version": 2}')
    with pytest.raises(Error, match="format version 2"):
        listed(workspace, *find_runs(workspace, "shop"))


def test_a_copy_shorter_than_its_stub_says_is_damage_and_no_hang(workspace, folder_url, tmp_path):
    path = write(workspace, "captures/shop/a.warc", response("/a", b"kept") + response("/b", b"$149"))
    move_to_cold(workspace, path, folder_url)
    (stored,) = (tmp_path / "cold store").rglob("a.warc")
    stored.write_bytes(stored.read_bytes()[:-5])
    assert bodies(workspace, path) == {"/a": b"kept", "/b": None}


def freeze(workspace, path, url):
    move_to_cold(workspace, path, url)
    bucket, _, key = read_stub(path).url.removeprefix("s3://").partition("/")
    place = {"Bucket": bucket, "Key": key}
    fsspec.filesystem("s3").call_s3("copy_object", **place, CopySource=place, StorageClass="GLACIER")
    return place


@pytest.mark.sweep
def test_glacier_holds_up_only_what_needs_it(workspace, s3_url, tmp_path):
    place = freeze(workspace, load_day(workspace, SOURCE, 1, {"A": 1}), s3_url)
    load_day(workspace, SALE_AWARE, 3, {"A": 2})
    assert causes(workspace) == {"unknown"}
    cli(workspace, "reparse", "shop", "--force", "--since", on_day(2).isoformat())
    cli(workspace, "export", "shop", "--output", str(tmp_path / "out"), "--since", on_day(2).isoformat())
    for command in (
        ["reparse", "shop"],
        ["export", "shop", "--output", str(tmp_path / "out")],
        ["trace", "shop", "A", "--body", "--at", on_day(2).isoformat()],
        ["verify"],
    ):
        done = cli(workspace, *command, exits=3 if command == ["verify"] else 1)
        assert f"restore-object --bucket cold --key {place['Key']}" in done.stdout + done.stderr
    fsspec.filesystem("s3").call_s3("restore_object", **place, RestoreRequest={"Days": 1})
    repair(workspace)
    assert causes(workspace) == {"site"}


def test_a_revisit_waits_for_its_frozen_original(workspace, s3_url):
    write_source(workspace, SOURCE)
    pages = {url_of("A"): product_page("A", 1).encode()}
    first = crawl(workspace, pages)
    load(workspace)
    crawl(workspace, pages, 1)
    place = freeze(workspace, first, s3_url)
    assert any("restore-object" in warning for warning in warnings(load(workspace)))
    fsspec.filesystem("s3").call_s3("restore_object", **place, RestoreRequest={"Days": 1})
    repair(workspace)
    assert select(workspace, "SELECT last_seen > first_seen FROM products") == [(True,)]


def test_storage_that_refuses_connections_holds_up_no_run(workspace, s3_url, monkeypatch):
    move_to_cold(workspace, load_day(workspace, SOURCE, 1, {"A": 1}), s3_url)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{deaf.getsockname()[1]}")
        load_day(workspace, SALE_AWARE, 2, {"A": 2})
    assert causes(workspace) == {"unknown"}


def test_another_tools_revisit_waits_for_its_frozen_original(workspace, s3_url):
    write_source(workspace, SOURCE)
    page = product_page("A", 1).encode()
    digest = {"Payload_Digest": "sha1:" + b32encode(sha1(page).digest()).decode()}
    first = write(workspace, "captures/shop/1.warc", response("/a", page, **digest))
    load(workspace)
    place = freeze(workspace, first, s3_url)
    repeat = response("/a", day=1, kind="revisit", **digest)
    write(workspace, "captures/shop/2.warc", repeat + response("/b", product_page("B", 2).encode(), day=1))
    assert any("restore-object" in warning for warning in warnings(load(workspace)))
    seen_twice = "SELECT source_id, last_seen > first_seen FROM products ORDER BY 1"
    assert select(workspace, seen_twice) == [("A", False), ("B", False)]
    fsspec.filesystem("s3").call_s3("restore_object", **place, RestoreRequest={"Days": 1})
    repair(workspace)
    assert select(workspace, seen_twice) == [("A", True), ("B", False)]
