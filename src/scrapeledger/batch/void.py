"""The markers in `rows/` for runs that the user has set aside. A crawl reads them without loading pyarrow."""

from urllib.parse import quote, unquote

from scrapeledger.workspace.files import atomic, sync
from scrapeledger.workspace.layout import Layout

_VOID_FOLDER = ".void"


def void_runs(workspace: Layout, source: str) -> set[str]:
    return {unquote(marker.name) for marker in workspace.rows(source).glob(f"{_VOID_FOLDER}/[!.]*")}


def set_void(workspace: Layout, source: str, run_id: str, *, void: bool) -> None:
    """Set a run aside, or undo that. The marker names the run rather than a batch, so that it survives a reparse."""
    marker = workspace.rows(source) / _VOID_FOLDER / quote(run_id, safe="")
    if void:
        with atomic(marker, replace=True) as draft:
            draft.write_text("This run is set aside. `scrape-cli void --undo` takes it back.\n")
    else:
        marker.unlink()
        sync(marker.parent)
