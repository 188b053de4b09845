import pytest

from scrapeledger import Workspace
from scrapeledger.errors import UsageError
from scrapeledger.workspace.layout import Layout

from support.command import change_log, cli, select
from support.folders import write


@pytest.mark.sweep
def test_the_week_ends_repaired_and_healthy_and_can_be_started_again(workspace):
    printed = cli(workspace, "demo").stdout
    shop = Layout.at(workspace.root / "demo-shop")
    assert "64.99 USD   45.49 USD" in printed and "with a new extractor version" in printed
    assert "154 of 395 rows" in printed, "only the days that the bad version wrote count as affected"
    assert 'css = ".amount"' in printed and 'css = ".offer"' in printed
    others = [change[:4] for change in change_log(shop) if change[1] != "price_cents"]
    assert others == [("KW-017", "in_stock", True, False), ("KW-042", "listed", True, False)]
    assert select(shop, "SELECT count(*) > 0 FROM product_corrections WHERE kind = 'retracted'") == [(True,)]
    cli(shop, "status")
    notes = write(shop, "notes.txt", "Mine")
    Workspace(shop.root).demo()
    assert notes.exists() and select(shop, "SELECT count(*) FROM runs") == [(7,)]


def test_a_real_workspace_is_never_cleared(workspace):
    source = write(workspace, "sources/shop.toml", "")
    with pytest.raises(UsageError, match="did not make"):
        Workspace(workspace.root).demo()
    assert source.exists()
