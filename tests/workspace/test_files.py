import pytest

from scrapeledger.errors import Error
from scrapeledger.workspace.files import atomic


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    path = tmp_path / "file"
    with atomic(path) as draft:
        draft.write_text("old")
    with pytest.raises(KeyboardInterrupt), atomic(path) as draft:
        draft.write_text("half of the n")
        raise KeyboardInterrupt
    assert [(found.name, found.read_text()) for found in tmp_path.iterdir()] == [("file", "old")]


@pytest.mark.parametrize("hard_links", [True, False])
def test_a_file_is_replaced_only_on_request(tmp_path, monkeypatch, hard_links):
    def refuse(*_):
        raise PermissionError

    if not hard_links:
        monkeypatch.setattr("os.link", refuse)
    path = tmp_path / "file"
    with atomic(path) as draft:
        draft.write_text("first")
    with pytest.raises(Error, match="exists already"), atomic(path) as draft:
        draft.write_text("second")
    assert path.read_text() == "first" and list(tmp_path.iterdir()) == [path]
    with atomic(path, replace=True) as draft:
        draft.write_text("third")
    assert path.read_text() == "third"
