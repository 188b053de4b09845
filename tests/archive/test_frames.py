import random

import pytest

from scrapeledger.archive import frames

from support.archives import bodies, crawl, shop_pages


@pytest.mark.parametrize("at_once", [0, frames._AT_ONCE])
def test_a_frame_reads_the_same_in_one_call_and_by_blocks(workspace, monkeypatch, at_once):
    monkeypatch.setattr(frames, "_AT_ONCE", at_once)
    pages = shop_pages(10) | {"/noise": random.Random(0).randbytes(300_000), "/run": b"a" * 5_000_000, "/none": b""}
    assert bodies(workspace, crawl(workspace, pages)) == pages
