import pytest

from scrapeledger.archive.check import check_run

from support.archives import crawl, listed, shop_pages


def test_a_sound_run_maps_each_pointer_to_its_capture(workspace):
    path = crawl(workspace, shop_pages(3))
    check = check_run(workspace, path)
    assert (check.damage, check.orphans) == ([], [])
    assert check.captures == {one.at: (one.capture_id, one.payload_digest) for one in listed(workspace, path)[1]}


def test_revisits_whose_original_is_gone_are_listed(workspace):
    first, second = crawl(workspace, shop_pages(2)), crawl(workspace, shop_pages(3), 1)
    assert check_run(workspace, second).orphans == []
    first.unlink()
    assert check_run(workspace, second).orphans == listed(workspace, second)[1][:2]


@pytest.mark.parametrize("place", [4, 20])
def test_a_flip_that_no_frame_checksum_covers_is_found(workspace, place):
    path = crawl(workspace, shop_pages(2), compression="gzip")  # Byte 4 of a gzip member is its time stamp.
    data = bytearray(path.read_bytes())
    data[place] ^= 1
    path.write_bytes(data)
    assert [one.offset for one in check_run(workspace, path).damage] == [0]
