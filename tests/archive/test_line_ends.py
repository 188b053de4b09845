import pytest

from support.archives import response
from support.command import cli
from support.folders import write_source
from support.shop import SOURCE, product_page


@pytest.mark.parametrize(("old", "new"), [(b"\n", b"\r\n"), (b"\r\n", b"\r\n\r\n"), (b"\r\n", b"\n")])
def test_converted_line_ends_are_named(workspace, old, new):
    write_source(workspace, SOURCE)
    path = workspace.root / "crawl.warc"
    whole = b"".join(response(f"/p/{sku}", product_page(sku, 1).encode()) for sku in "AB")
    path.write_bytes(whole.replace(old, new))
    exits = 3 if new == b"\n" else 1
    assert "line ends" in cli(workspace, "parse", "shop", path, exits=exits).stderr
