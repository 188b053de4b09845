import pytest

from scrapeledger.workspace.layout import Layout

from support.site import Site


@pytest.fixture
def workspace(tmp_path):
    # The space and the quote catch paths that reach SQL or a shell unescaped.
    root = tmp_path / "ann's shop"
    root.mkdir()
    return Layout.at(root)


@pytest.fixture
def site():
    with Site() as running:
        yield running


def pytest_make_parametrize_id(val, argname):
    """Bytes and long texts make unreadable test names, and gzip's would change every second."""
    return argname if isinstance(val, bytes) or (isinstance(val, str) and len(val) > 60) else None
