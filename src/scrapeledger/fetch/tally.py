"""How a crawl went, in the words that a person reads afterwards."""

from collections import Counter

from scrapeledger.archive.model import Role
from scrapeledger.workspace.reporting import Reporter, byte_size, counted

_REASONS_SHOWN = 3


class Tally:
    def __init__(self) -> None:
        self.pages = self.failed = self.bytes = 0
        self._first_failure = ""
        self._gaps: dict[str, None] = {}

    def count(self, url: str, role: Role, problem: str | None) -> None:
        self.pages += 1
        if problem is None:
            return
        self.failed += 1
        self._first_failure = self._first_failure or f"{url}: {problem}"
        if role is not Role.ITEM:
            self.add_gap(f"{url}: {problem}")

    def add_gap(self, reason: str) -> None:
        """A reason why the crawl may not have reached every page."""
        self._gaps[reason] = None

    @property
    def stopped(self) -> str | None:
        shown = list(self._gaps)[:_REASONS_SHOWN]
        more = len(self._gaps) - len(shown)
        return "; ".join([*shown, f"and {more:,} more"] if more else shown) or None

    def report(self, reporter: Reporter, label: str, seconds: float, other_hosts: Counter[str]) -> None:
        summary = f"{counted(self.pages, 'page')}, {self.failed:,} failed, {byte_size(self.bytes)} in {seconds:.1f} s"
        if other_hosts:
            ((host, _),) = other_hosts.most_common(1)
            summary += f"; left out {counted(other_hosts.total(), 'link')} to hosts such as {host} (see fetch.hosts)"
        reporter.note(f"{label}: {summary}")
        if self.stopped:
            reporter.warn(f"{label}: the run is partial: {self.stopped}.")
        elif self.failed * 10 > self.pages:
            failed = f"{self.failed:,} of {counted(self.pages, 'page')} failed"
            reporter.warn(f"{label}: {failed}. The first was {self._first_failure}.")
