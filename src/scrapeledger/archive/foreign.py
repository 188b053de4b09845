"""Reading another tool's archive as a run."""

import hashlib
from collections.abc import Iterator
from concurrent.futures import Executor
from functools import cached_property
from pathlib import Path

from scrapeledger.archive.answers import Answer, read_answers
from scrapeledger.archive.model import Capture, Run
from scrapeledger.archive.names import archives_under
from scrapeledger.archive.originals import Originals
from scrapeledger.archive.pages import fold_into_pages, may_be_page
from scrapeledger.archive.storage import content_hash, split_name, warc_names
from scrapeledger.workspace.layout import Workspace
from scrapeledger.workspace.reporting import Reporter

_ID_DIGITS = 20


class ForeignRun(Run):
    own = False

    def __init__(self, workspace: Workspace, path: Path, source_name: str | None, reporter: Reporter) -> None:
        super().__init__(workspace.relative(path))
        self._workspace, self._path, self._source_name = workspace, path, source_name
        self._reporter = reporter

    @cached_property
    def id(self) -> str:
        if not self._path.is_dir():
            return content_hash(self._path)[:_ID_DIGITS]
        hashes = sorted(content_hash(member) for member in archives_under(self._path))
        return (hashes[0] if len(hashes) == 1 else hashlib.sha256("".join(hashes).encode()).hexdigest())[:_ID_DIGITS]

    def captures(self, executor: Executor | None = None) -> Iterator[Capture]:
        captures = fold_into_pages(self.answers(executor, pages_only=True))
        dates = [capture.fetched_at for capture in captures if capture.fetched_at]
        self.started_at, self.ended_at = min(dates, default=None), max(dates, default=None)
        yield from captures

    def needs(self) -> set[str]:
        wanted = {capture.body_at.file for capture in self.captures() if capture.body_at}
        others = wanted - set(warc_names(self._workspace, self._path))
        return {split_name(self._workspace, name)[0] for name in others}

    def answers(self, executor: Executor | None = None, *, pages_only: bool) -> list[Answer]:
        """Every response, with revisits resolved."""
        self.damage = []
        answers = []
        names = warc_names(self._workspace, self._path)
        for done, name in enumerate(names, 1):
            answers += read_answers(self._workspace, name, self.damage, executor)
            self._reporter.progress("Scanning archives", done, len(names))
        originals = Originals(self._workspace, self._path, self._source_name, answers, self.insists_on_cold)
        for answer in answers:
            if answer.is_revisit and (may_be_page(answer) or not pages_only):
                originals.resolve(answer)
        return answers
