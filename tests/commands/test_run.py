import threading

from support.command import change_log, cli, select
from support.folders import write, write_source
from support.shop import SOURCE, product_page, write_day
from support.site import Answer, Site


def fetching(site, *paths):
    return f"{SOURCE}[fetch]\ndelay = 0\nretries = 0\nurls = {[site.url + path for path in paths]}\n"


def test_the_three_stages_as_a_pipe(workspace, site):
    write_source(workspace, fetching(site, "/A"))
    for price in (9, 8):
        site.routes["/A"] = product_page("A", price)
        captures = cli(workspace, "fetch", "shop").stdout
        done = cli(workspace, "ingest", "-", stdin=cli(workspace, "parse", "shop", "-", stdin=captures).stdout)
    assert [change[:4] for change in change_log(workspace)] == [("A", "price_cents", 900, 800)]
    assert done.stderr == "ingest shop: 1 batch, 1 row: 0 new items, 1 change\n"
    assert cli(workspace, "parse", "shop", "-").stdout == ""


def test_a_mistake_in_one_extractor_costs_neither_its_pages_nor_another_source(workspace, site):
    site.routes["/A"] = product_page("A", 1)
    write(workspace, "sources/bad.toml", fetching(site, "/A").replace("title =", "titel ="))
    write_source(workspace, fetching(site, "/A"), "good")
    assert "Did you mean 'title'" in cli(workspace, "run", exits=2).stderr
    assert select(workspace, "SELECT source FROM products") == [("good",)]
    assert len(list(workspace.captures("bad").glob("*.warc.zst"))) == 1


def test_sources_on_different_hosts_are_fetched_at_once(workspace, site):
    both = threading.Barrier(2)
    with Site() as other:
        for name, each in (("one", site), ("two", other)):
            each.routes["/A"] = lambda _: product_page("A", both.wait(30) + 1)
            write_source(workspace, fetching(each, "/A"), name)
        cli(workspace, "run")
    assert select(workspace, "SELECT price_cents FROM products ORDER BY 1") == [(100,), (200,)]


def test_many_failed_pages_need_a_look(workspace, site):
    site.routes = {"/A": product_page("A", 1), "/B": Answer(status=403)}
    write_source(workspace, fetching(site, "/A", "/B"))
    assert f"{site.url}/B" in cli(workspace, "run", exits=3).stderr


def test_a_file_that_is_no_archive_does_not_stop_the_others(workspace):
    write_source(workspace, SOURCE)
    write(workspace, "captures/shop/0.warc", "Not an archive")
    write_day(workspace, 1, {"A": 1})
    assert "0.warc" in cli(workspace, "run", exits=1).stderr
    assert select(workspace, "SELECT source_id FROM products") == [("A",)]


def test_the_wrong_folder_is_an_error(workspace):
    assert "not a workspace" in cli(workspace, "ingest", exits=2).stderr
    assert list(workspace.root.iterdir()) == []
