import pytest

from scrapeledger.workspace.layout import Workspace

from support.site import Site


@pytest.fixture
def workspace(tmp_path):
    # The space and the quote catch paths that reach SQL or a shell unescaped.
    root = tmp_path / "ann's shop"
    root.mkdir()
    return Workspace.at(root)


@pytest.fixture
def site():
    with Site() as running:
        yield running
