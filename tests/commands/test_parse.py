import os

from support.command import cli
from support.shop import SOURCE, load_day


def test_naming_a_parsed_archive_in_a_copied_workspace_makes_no_second_batch(workspace):
    path = load_day(workspace, SOURCE, 1, {"A": 1})
    os.utime(path, (0, 0))
    assert cli(workspace, "parse", "shop", path).stdout.splitlines() == list(
        map(str, workspace.root.glob("rows/*/*/*"))
    )
