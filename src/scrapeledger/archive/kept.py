"""Whether an archive that a batch or a revisit names can still be read."""

from pathlib import Path

from scrapeledger.archive.cold import is_cold


def is_kept(path: Path) -> bool:
    """Here or in cold storage. `path` may name a member, as in `crawl.wacz#archive/data.warc.gz`."""
    return any(file.exists() or is_cold(file) for file in (path, Path(str(path).rpartition("#")[0] or path)))
