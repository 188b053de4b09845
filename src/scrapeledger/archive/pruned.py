"""A marker for each archive that `prune` deleted, which tells a deliberate absence from a loss.

The markers are empty files, because a full disk is just when a prune must work.
"""

from collections.abc import Iterable
from pathlib import Path
from urllib.parse import quote, unquote

from scrapeledger.workspace.files import sync
from scrapeledger.workspace.layout import Workspace


def pruned_files(workspace: Workspace) -> set[str]:
    """As `Workspace.relative` names them."""
    return {unquote(marker.name) for marker in _markers(workspace).glob("*")}


def record_pruned(workspace: Workspace, files: Iterable[str]) -> None:
    folder = _markers(workspace)
    folder.mkdir(parents=True, exist_ok=True)
    for file in files:
        (folder / quote(file, safe="")).touch()
    sync(folder)


def _markers(workspace: Workspace) -> Path:
    return workspace.root / "captures" / ".pruned"
