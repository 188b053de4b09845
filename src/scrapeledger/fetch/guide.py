"""What a crawl's loop needs from the guide that chooses its pages. There are two guides: `Recall` and `ShopWalk`."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Protocol

from scrapeledger.archive.model import GONE_STATUSES, PageNote
from scrapeledger.fetch.client import LiveExchange
from scrapeledger.fetch.discovery import Request
from scrapeledger.fetch.memory import Memory
from scrapeledger.page.block_pages import with_words
from scrapeledger.page.page import Page

UNLINKED = ". No link led to it in this run: if it is gone for good, add it to fetch.deny"
"""Ends the problem of a list page that was asked for only because an earlier crawl had it."""

StoredPage = Callable[[str], Page | None]
"""Reads back a page of this crawl, given its request's key."""


@dataclass(slots=True)
class Answer:
    """What came of asking for one page."""

    url: str
    status: int | None
    failure: str | None
    redirects: tuple[str, ...] = ()
    moved: bool = False
    """Every redirect was permanent."""
    private: bool = False
    """It came from a private address."""
    signed_out: bool = False
    page: Page | None = None
    """None after a failure, and for a sound page that the guide does not read."""

    @classmethod
    def of(cls, exchange: LiveExchange, *, with_page: bool) -> "Answer":
        status, failure = exchange.status, exchange.failure
        answer = cls(exchange.url, status, failure, exchange.redirects, exchange.moved, exchange.private)
        answer.signed_out = exchange.signed_out
        if status and not failure and (with_page or answer.is_refusal):
            answer.page = exchange.page()
        return answer

    @property
    def is_refusal(self) -> bool:
        """Whether its status gives neither the page nor word that the page is gone."""
        return (self.status or 0) >= 300 and self.status not in (304, *GONE_STATUSES)

    @property
    def problem(self) -> str | None:
        """Why nothing was learned of the page."""
        if self.page and self.is_refusal:
            return with_words(f"status {self.status}", self.page)
        return self.failure


class Guide(Protocol):
    """Chooses a crawl's pages. It does no I/O, and what it learns of a page is stored, so that a crawl can resume."""

    def starts(self) -> list[Request]:
        """The first requests."""

    def reads(self, request: Request) -> bool:
        """Whether `examine` needs the page itself."""

    async def examine(self, request: Request, answer: Answer) -> PageNote | None:
        """What to store with the page's capture. None if there is nothing to store."""

    def add(self, note: PageNote) -> tuple[list[Request], str | None]:
        """Take in a page that is in the archive. Gives the requests that it leads to, and why it failed if it did."""

    def more(self, has_room: Callable[[], bool], stored: StoredPage) -> Iterator[list[Request]]:
        """Further requests, each time that the queue is empty. `has_room` says whether `max_pages` allows any."""

    def gaps(self) -> Iterator[str]:
        """The reasons, apart from failed pages, why the crawl may have left items out."""

    def memory(self) -> Memory:
        """What the next crawl starts from."""
