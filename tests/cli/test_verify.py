import json

from support.command import cli
from support.folders import write_source
from support.shop import SOURCE, load, write_day


def test_leftovers_exit_0_and_loss_exits_3(workspace):
    write_source(workspace, SOURCE)
    parsed = write_day(workspace, 0, {"A": 1})
    load(workspace)
    waiting = write_day(workspace, 1, {"A": 2})
    said = cli(workspace, "verify").stdout
    assert f"{waiting.name} has not been parsed" in said and "scrape-cli parse shop" in said
    parsed.unlink()
    done = cli(workspace, "verify", "shop", "--json", exits=3)
    assert [each["severity"] for each in json.loads(done.stdout)["findings"]] == ["loss", "leftover"]
    assert parsed.name in done.stderr
    assert "Did you mean 'shop'" in cli(workspace, "verify", "shpo", exits=2).stderr
