import pytest

from scrapeledger.commands.run import fetch_all
from scrapeledger.workspace.reporting import Reporter

from support.archives import listed
from support.folders import write, write_source

EXTRACTOR = """
import os, time

def extract(page):
    if page.text == "hang":
        time.sleep(600)
    if page.text == "crash":
        os.abort()
    if page.text == "item":
        yield {"source_id": page.url}
"""


@pytest.mark.parametrize(("last", "why"), [("none", None), ("hang", "page_seconds"), ("crash", "Abort")])
def test_an_extractor_that_hangs_or_crashes_only_ends_its_count(workspace, site, last, why):
    site.routes = {"/?page=1": "item", "/?page=2": last, "/?page=3": "item"}
    write(workspace, "sources/shop.py", EXTRACTOR)
    fetch = f"[fetch]\nurls = ['{site.url}/']\ndelay = 0\npages = {{ param = 'page' }}\n"
    source = write_source(workspace, f"{fetch}[extract]\npython = 'shop.py'\n[limits]\npage_seconds = 1")
    ((_, crawl),) = fetch_all(workspace, [source], Reporter())
    run, captures = listed(workspace, crawl.result())
    assert [capture.status for capture in captures] == [200, 200]
    assert why in run.stopped if why else run.stopped is None


def test_a_last_page_that_repeats_under_a_new_number_ends_the_count(workspace, site):
    site.routes = {f"/?page={number}": f"{number} A" for number in range(9)}
    write(workspace, "sources/shop.py", "def extract(page):\n    yield {'source_id': page.text[-1]}")
    fetch = f"[fetch]\nurls = ['{site.url}/']\ndelay = 0\npages = {{ param = 'page' }}\n"
    ((_, crawl),) = fetch_all(workspace, [write_source(workspace, f"{fetch}[extract]\npython = 'shop.py'")], Reporter())
    assert "page=2: it repeats" in listed(workspace, crawl.result())[0].stopped
