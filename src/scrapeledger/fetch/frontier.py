"""The pages that a crawl has still to ask for."""

import hashlib
from collections import deque

import msgspec

from scrapeledger.archive.model import Role
from scrapeledger.fetch.urls import origin_of


class Count(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """A page's place in a `pages` count."""

    start_url: str
    number: int = 0
    cursor: str | int | None = None


class Request(msgspec.Struct, frozen=True, array_like=True, omit_defaults=True, gc=False):
    url: str
    role: Role = Role.ITEM
    may_be_private: bool = False
    """True if the user wrote the URL, or if a private address led to it."""
    body: str | None = None
    count: Count | None = None

    @property
    def key(self) -> str:
        """A page is known by its URL and request body."""
        return self.url if self.body is None else f"{self.url}#{hashlib.sha256(self.body.encode()).hexdigest()[:32]}"


class Frontier:
    """A queue for each host, so that a slow one holds up no other. Each page enters once."""

    def __init__(self) -> None:
        self.total = 0
        self._seen_items: set[str] = set()
        # A list that is also linked as an item is asked for twice, since one that gives links gives no rows.
        self._seen_lists: set[str] = set()
        self._queues: dict[str, tuple[deque[Request], deque[Request]]] = {}

    def mark_seen(self, key: str, role: Role) -> bool:
        """Whether the page was new."""
        seen = self._seen_items if role is Role.ITEM else self._seen_lists
        if key in seen:
            return False
        seen.add(key)
        self.total += 1
        return True

    def add(self, request: Request) -> str | None:
        """The host in whose queue the request now waits, or None if it is not new."""
        if not self.mark_seen(request.key, request.role):
            return None
        site = origin_of(request.url).site
        if site not in self._queues:
            self._queues[site] = (deque(), deque())
        self._queues[site][request.role is Role.ITEM].append(request)
        return site

    def take(self, site: str) -> Request | None:
        """List pages go first: the longer a catalogue takes to read, the more its items shift between pages."""
        for queue in self._queues.get(site, ()):
            if queue:
                return queue.popleft()
        self._queues.pop(site, None)
        return None
