"""Whether an archive that a batch or a revisit names can still be read."""

from collections.abc import Iterable
from pathlib import Path

from scrapeledger.archive.cold import is_cold
from scrapeledger.archive.names import archives_under
from scrapeledger.workspace.layout import Workspace


def is_kept(path: Path) -> bool:
    """Here or in cold storage. `path` may name a member, as in `crawl.wacz#archive/data.warc.gz`."""
    if path.is_dir():
        return bool(archives_under(path))
    return any(file.exists() or is_cold(file) for file in (path, Path(str(path).rpartition("#")[0] or path)))


def all_kept(workspace: Workspace, files: Iterable[str]) -> bool:
    return all(is_kept(workspace.root / file) for file in files)
