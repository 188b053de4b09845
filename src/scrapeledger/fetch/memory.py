"""What a crawl hands on to the next: its list pages, how it came to each, and the items that each led to."""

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
from scrapeledger.fetch.discovery import Leads, Request
from scrapeledger.workspace.layout import Layout

Addresses = dict[str, str | None]
"""Items by what they are known by, each with its URL. None where they are known by their URL."""


class KnownList(Struct, omit_defaults=True):
    """A list page or sitemap that a crawl reached."""

    request: Request
    parent: str | None = None
    """The key of the page that first led here. None for a start URL."""
    landed_at: str | None = None
    gave_items: bool | None = None
    """None where only the extractor could tell."""
    items: Addresses = {}
    """Those that it was the first to lead to."""
    private: bool = False
    """Its items may be at a private address."""
    unsure_since: datetime | None = None
    """When it first failed, or gave nothing without saying that it is empty."""

    def keep(self, earlier: "KnownList") -> None:
        """Add what was known before, since this visit does not show all."""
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
    """Of the link that led to it."""
    parent: str | None = None
    idle: int = 0
    """How many pages in a row before it found nothing."""
    found: bool = False
    """It was the first to show a product, or it led to a page that was."""
    requests: int = 1
    """What it costs, with its redirects and its list's further pages."""
    title: str = ""
    same_as: str | None = None
    """For another URL of a product, the one that is asked for."""
    gone_on: date | None = None
    """When it first ceased to show its product."""
    has_failed: bool = False
    private: bool = False
    """It may be at a private address."""
    leads_private: bool = False


class Memory(Struct, omit_defaults=True):
    """Stored at the end of each archive, so the names of its fields are a format."""

    lists: dict[str, KnownList] = {}
    """By key, each after its parent."""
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

    def add(self, note: PageNote, leads: Leads) -> None:
        if note.role in (Role.ITEM, Role.ROBOTS, Role.OTHER) or note.route.recheck:
            return
        key, url = note.request_key, note.requested_url
        request, parent = leads.recalled or self._led_to.get(key) or (Request(url, note.role), None)
        page = KnownList(replace(request, trail=None), parent, leads.list_url, leads.gave_items, private=leads.private)
        self.lists[key] = page
        items: Addresses = dict(leads.cards)
        for each in leads.requests:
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
            reached.add(note, Leads.of(note))
    earlier = memory.lists
    for key in reached.lists.keys() & earlier.keys():
        reached.lists[key].keep(earlier[key])
    memory.lists = reached.lists | {key: page for key, page in earlier.items() if key not in reached.lists}
