"""Finding the archive behind a batch again."""

from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from scrapeledger.archive.kept import all_kept, is_kept
from scrapeledger.archive.model import Run
from scrapeledger.archive.runs import find_runs, open_run
from scrapeledger.workspace.errors import ScrapeError
from scrapeledger.workspace.layout import Workspace
from scrapeledger.workspace.reporting import Reporter


class RunFinder:
    def __init__(self, workspace: Workspace, source: str, claimed: Iterable[str]) -> None:
        """`claimed` are the files that batches name, and so are not worth searching."""
        self._workspace, self._source = workspace, source
        self._claimed = {workspace.root / file for file in claimed}

    def find(self, run_id: str, file: str, needs: Iterable[str]) -> Run | None:
        """Where it was, or under another name in `captures/`. Without the bodies that it `needs`, it is gone."""
        path = self._workspace.root / file
        run = self._open(path) if is_kept(path) else None
        if run is None or run.id != run_id:
            run = self._renamed.get(run_id)
        return run if all_kept(self._workspace, needs) else None

    @cached_property
    def _renamed(self) -> dict[str, Run]:
        runs = {}
        for path in set(find_runs(self._workspace, self._source)) - self._claimed:
            with suppress(ScrapeError):  # What is no archive is no batch's run.
                run = self._open(path)
                runs[run.id] = run
        return runs

    def _open(self, path: Path) -> Run:
        return open_run(self._workspace, path, Reporter(), self._source)
