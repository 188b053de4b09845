"""The list of archives that `prune` deleted, which tells a deliberate absence from a loss."""

from collections.abc import Iterable
from pathlib import Path

from scrapeledger.workspace.files import atomic
from scrapeledger.workspace.layout import Workspace


def pruned_files(workspace: Workspace, source: str) -> set[str]:
    """As `Workspace.relative` names them."""
    path = _list_path(workspace, source)
    return set(path.read_text("utf-8").splitlines()) if path.exists() else set()


def record_pruned(workspace: Workspace, source: str, files: Iterable[str]) -> None:
    names = pruned_files(workspace, source).union(files)
    with atomic(_list_path(workspace, source)) as draft:
        draft.write_text("".join(f"{name}\n" for name in sorted(names)), "utf-8")


def _list_path(workspace: Workspace, source: str) -> Path:
    return workspace.root / "captures" / ".pruned" / f"{source}.txt"
