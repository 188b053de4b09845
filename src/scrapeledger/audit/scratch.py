"""Room for the files that an audit makes and throws away."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from scrapeledger.workspace.layout import Workspace


@contextmanager
def scratch_folder(workspace: Workspace) -> Iterator[Path]:
    """Beside the data, since /tmp may be memory. `ingest` sweeps the spill folders that a killed command leaves."""
    parent = workspace.make_scratch() if os.access(workspace.root, os.W_OK) else None
    with TemporaryDirectory(prefix="spill-", dir=parent, ignore_cleanup_errors=True) as folder:
        yield Path(folder)
