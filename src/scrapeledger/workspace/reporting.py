"""How a command reports its progress, warnings and result, without printing."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from scrapeledger.errors import Failures
from scrapeledger.results import Finding, SourceResult, StageResult


class Listener:
    """Receives a command's events as they happen, from any thread. Override the methods that you need."""

    def progress(self, label: str, done: int, total: int | None) -> None:
        """Called for every page, so keep it cheap. A label is finished once `done` equals `total`."""

    def note(self, message: str) -> None:
        """A line for the log, such as a stage's summary."""

    def found(self, finding: Finding) -> None:
        """Something that a person should look at. The command goes on."""

    def wrote(self, path: Path) -> None:
        """A stage has finished an archive, a batch or a copy."""


class Reporter:
    """Gathers one command's result, and keeps its listener informed."""

    def __init__(self, listener: Listener | None = None) -> None:
        self.result = StageResult()
        self._listener = listener or Listener()
        self._sources: dict[str, SourceResult] = {}

    def of(self, source: str) -> SourceResult:
        """The part of the result in which a stage counts its work for `source`."""
        if source not in self._sources:
            self._sources[source] = SourceResult(source)
            self.result.sources.append(self._sources[source])
        return self._sources[source]

    def progress(self, label: str, done: int, total: int | None = None) -> None:
        self._listener.progress(label, done, total)

    def note(self, message: str) -> None:
        self._listener.note(message)

    def warn(self, finding: Finding) -> None:
        self.result.findings.append(finding)
        if finding.source:
            self.of(finding.source).findings.append(finding)
        self._listener.found(finding)

    def wrote(self, source: str, path: Path) -> None:
        self.of(source).files.append(path)
        self.result.files.append(path)
        self._listener.wrote(path)

    @contextmanager
    def carrying_on(self, failures: Failures, *sources: str) -> Iterator[None]:
        """Keep an error in the block for the command's end. It is added to all `sources`, unless one has it already."""
        before = len(failures.errors)
        with failures.caught():
            yield
        results = [self.of(source) for source in sources]
        for error in failures.errors[before:]:
            for line in str(error).splitlines():
                if not any(line in result.errors for result in results):
                    for result in results:
                        result.errors.append(line)
