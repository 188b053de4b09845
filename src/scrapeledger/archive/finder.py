"""Finding the archive behind a batch again."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from scrapeledger.archive.cold import is_cold
from scrapeledger.archive.foreign import ForeignRun
from scrapeledger.archive.kept import all_kept, is_kept
from scrapeledger.archive.model import Run
from scrapeledger.archive.runs import find_runs, open_run
from scrapeledger.archive.storage import ColdCheck
from scrapeledger.workspace.errors import ScrapeError
from scrapeledger.workspace.layout import Workspace
from scrapeledger.workspace.reporting import Reporter


def likely_ids(workspace: Workspace, path: Path) -> set[str]:
    """The ids that a run in cold storage may have, told without opening it: ours by name, another tool's by hash."""
    return {path.name.partition(".")[0], ForeignRun(workspace, path, None, Reporter()).id}


class RunFinder:
    """Opens the runs of a source's batches, wherever their archives are kept."""

    def __init__(self, workspace: Workspace, source: str, claimed: Iterable[str]) -> None:
        """`claimed` are the files that batches name, and so are not worth searching."""
        self._workspace, self._source = workspace, source
        self._claimed = {workspace.root / file for file in claimed}
        self._cold = ColdCheck(workspace)

    def find(self, run_id: str, file: str, needs: Sequence[str]) -> Run | None:
        """Where it was, or under another name in `captures/`. Without the bodies that it `needs`, it is gone."""
        path = self._workspace.root / file
        run = self._open(path) if is_kept(path) else None
        if run is None or run.id != run_id:
            renamed = self._renamed.get(run_id)
            run = self._open(renamed) if renamed else None
        if run is None or not all_kept(self._workspace, needs):
            return None
        for needed in needs:
            if obstacle := self._cold.obstacle(needed):
                raise obstacle
        return run

    @cached_property
    def _renamed(self) -> dict[str, Path]:
        paths: dict[str, Path] = {}
        for path in sorted(set(find_runs(self._workspace, self._source)) - self._claimed):
            with suppress(ScrapeError):  # What is no archive is no batch's run.
                if is_cold(path):
                    paths = dict.fromkeys(likely_ids(self._workspace, path), path) | paths
                else:
                    paths[self._open(path).id] = path
        return paths

    def _open(self, path: Path) -> Run:
        run = open_run(self._workspace, path, Reporter(), self._source)
        run.insists_on_cold = False  # What it `needs` is known, and no other archive may stand in its way.
        return run
