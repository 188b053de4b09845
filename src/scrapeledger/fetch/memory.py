"""What a crawl stores so that it can be resumed, and so that the next one can compare itself with it.

A `CrawledPage` is stored with each page, and a `Memory` at the end of the archive. The names of their fields are a
stored format, and so is their order where they are `array_like`.
"""

import hashlib
from collections.abc import Iterable
from contextlib import suppress
from datetime import date, datetime
from enum import StrEnum

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from scrapeledger.archive.model import PageNote, Role
from scrapeledger.archive.runs import earlier_crawls
from scrapeledger.batch.void import void_runs
from scrapeledger.config.source import Rules
from scrapeledger.workspace.layout import Layout

Addresses = dict[str, str | None]
"""Each item's URL by its key. It is None where the key is the URL."""


class PlaceInCount(Struct, frozen=True, array_like=True, gc=False):
    """Which page of a count a request is for. A count is the pages that `fetch.pages` makes of one start URL."""

    start_url: str
    number: int = 0
    cursor: str | int | None = None
    after_repeat: bool = False
    """The page before repeated an earlier one. This one shows whether that was the end."""


class Trail(Struct, frozen=True, array_like=True, gc=False):
    """The chain of list pages that led to a request."""

    length: int = 0
    idle: int = 0
    """How many of the last ones gave nothing, or the same as the one before."""
    last_seen: str | None = None
    """A fingerprint of the last items that were seen on the way."""


class Request(Struct, frozen=True, array_like=True, omit_defaults=True, gc=False):
    """A page to ask for."""

    url: str
    role: Role = Role.ITEM
    may_be_private: bool = False
    """True if the user wrote the URL, or if a private address led to it."""
    body: str | None = None
    count: PlaceInCount | None = None
    trail: Trail | None = None

    @property
    def key(self) -> str:
        """A page is known by its URL and request body."""
        if self.body is None:
            return self.url
        return f"{self.url}#{hashlib.sha256(self.body.encode()).hexdigest()[:32]}"


class CrawledPage(Struct, omit_defaults=True):
    """One page of a crawl by rules: where it leads, and how it differs from the last crawl's."""

    requests: list[Request] = []
    gave_links: bool = False
    ends_count: bool = False
    fingerprint: str | None = None
    """A hash of the items on a page of a count, to notice another page that repeats it."""
    list_url: str | None = None
    """Where a list page was, after its redirects."""
    problem: str | None = None
    """Why the page failed, or why not all that it leads to is known."""
    menu_only: bool = False
    """It is meant to give links to item pages, and gave none."""
    led_back: bool = False
    """It redirects to another list page, which the crawl has read."""
    gave_items: bool | None = None
    """Whether it gave items, or links to them. None where only the extractor could tell."""
    cards: dict[str, str] = {}
    """The address of each item that is keyed by its link, by that key."""
    private: bool = False
    """It has cards, and came from a private address."""
    doubted: bool = False
    """It gave items before, and gives none without saying that it is empty."""
    unfollowed: list[str] = []
    """The links that only the last crawl's `follow` finds."""
    former_urls: dict[str, str] = {}
    """For each new link to an item that the last crawl had under another spelling, that spelling."""
    recalled: tuple[Request, str] | None = None
    """For a page that no link led to: its request, and the key of the page that used to."""

    @classmethod
    def of(cls, note: PageNote) -> "CrawledPage":
        return msgspec.json.decode(note.found or b"{}", type=cls)

    @property
    def is_reliable(self) -> bool:
        """Whether what the page no longer shows can be taken to be gone."""
        return not (self.problem or self.doubted)


class KnownList(Struct, omit_defaults=True):
    """A list page or sitemap that a crawl reached."""

    request: Request
    parent: str | None = None
    """The key of the page that first led here. None for a start URL."""
    landed_at: str | None = None
    gave_items: bool | None = None
    """None where only the extractor could tell."""
    items: Addresses = {}
    """The items that it was the first to lead to."""
    private: bool = False
    """Its items may be at a private address."""
    unsure_since: datetime | None = None
    """When it first failed, or gave nothing without saying that it is empty."""

    def keep(self, earlier: "KnownList") -> None:
        """Add what was known before, since today's page does not show all."""
        self.items = earlier.items | self.items
        self.gave_items = self.gave_items or earlier.gave_items
        self.landed_at = earlier.landed_at
        self.private |= earlier.private
        self.unsure_since = earlier.unsure_since


class Shows(StrEnum):
    """What a walk found on a page."""

    PRODUCT = "product"
    CARDS = "cards"
    SITEMAP = "sitemap"
    NOTHING = "nothing"


class WalkedPage(Struct, omit_defaults=True, gc=False):
    """A page that a walk has asked for."""

    asked_on: date
    linked_on: date
    shows: Shows = Shows.NOTHING
    kind: str = ""
    """That of the link that led to it."""
    parent: str | None = None
    idle: int = 0
    """How many pages in a row before it found nothing."""
    found: bool = False
    """It was the first to show a product, or it led to a page that was."""
    requests: int = 1
    """How many it takes, with its redirects and its list's further pages."""
    title: str = ""
    same_as: str | None = None
    """For another URL of a product, the one that is asked for."""
    gone_on: date | None = None
    """When it first ceased to show its product."""
    has_failed: bool = False
    private: bool = False
    """It may be at a private address."""
    leads_private: bool = False
    """The pages that it links to may be at a private address."""


class Memory(Struct, omit_defaults=True):
    """What one crawl hands on to the next."""

    lists: dict[str, KnownList] = {}
    """The list pages by their keys, each after its parent."""
    unanswered: dict[str, datetime] = {}
    """The vanished items that could not be asked, and since when."""
    follow: Rules | None = None
    links: Rules | None = None
    """The rules that found these pages, if they are known."""
    marks: dict[str, dict[str, bool]] = {}
    """For each step's `check`, which kinds of page show it."""
    walked: dict[str, WalkedPage] = {}


class Reached:
    """The list pages and items that one crawl has come to so far."""

    def __init__(self) -> None:
        self.lists: dict[str, KnownList] = {}
        self.linked_from: dict[str, str] = {}
        """For each item, the requested URL of the first list page that led to it."""
        self._led_to: dict[str, tuple[Request, str]] = {}

    def add(self, note: PageNote, result: CrawledPage) -> None:
        if note.role in (Role.ITEM, Role.ROBOTS, Role.OTHER) or note.route.recheck:
            return
        key, url = note.request_key, note.requested_url
        request, parent = result.recalled or self._led_to.get(key) or (Request(url, note.role), None)
        request = replace(request, trail=None)
        page = KnownList(request, parent, result.list_url, result.gave_items, private=result.private)
        self.lists[key] = page
        items: Addresses = dict(result.cards)
        for each in result.requests:
            if each.role is Role.ITEM:
                items[each.url] = None
                page.private |= each.may_be_private
            else:
                self._led_to.setdefault(each.key, (each, key))
        if note.role is not Role.LIST:
            page.gave_items = bool(items)
        page.items = {item: address for item, address in items.items() if item not in self.linked_from}
        self.linked_from.update(dict.fromkeys(page.items, url))


def load_memory(workspace: Layout, source_name: str, today: datetime) -> Memory:
    """What the source's archives on this disk remember. Empty if there are none."""
    stored, later_crawls = earlier_crawls(workspace, source_name, today, void_runs(workspace, source_name))
    memory = Memory()
    with suppress(msgspec.DecodeError):
        memory = msgspec.json.decode(stored, type=Memory)
    for notes in later_crawls:
        _replay(memory, notes)
    return memory


def _replay(memory: Memory, notes: Iterable[PageNote]) -> None:
    """Add the pages of a crawl that stored no memory. It may have ended anywhere, so nothing is forgotten."""
    reached = Reached()
    with suppress(OSError, msgspec.DecodeError):
        for note in notes:
            reached.add(note, CrawledPage.of(note))
    earlier = memory.lists
    for key in reached.lists.keys() & earlier.keys():
        reached.lists[key].keep(earlier[key])
    memory.lists = reached.lists | {key: page for key, page in earlier.items() if key not in reached.lists}
