"""The guide of a crawl by rules: it follows their links, and then asks for what only the last crawl reached.

A page may go missing because a link broke, and not because its items did. So each such list page is asked for:

- If it gives items that this crawl has not seen, a link was lost. The crawl goes on from it, and says so.
- If it gives no answer, the run is partial, and later runs ask again.
- Any other answer is useless, and the page is forgotten. After two in a row, so are the pages behind it.

An item that its list has dropped is asked for once, so that a permanent redirect is seen before the item is delisted.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property
from typing import Literal, Protocol

import msgspec
from msgspec.structs import replace

from scrapeledger.archive.model import ASK_LATER_STATUSES, GONE_STATUSES, PageNote, Role, Route
from scrapeledger.errors import Error
from scrapeledger.fetch.discovery import Discovery, Leads, Request
from scrapeledger.fetch.guide import UNLINKED, Answer, StoredPage
from scrapeledger.fetch.link_header import is_paged_feed
from scrapeledger.fetch.memory import KnownList, Memory, Reached
from scrapeledger.fetch.plan import CrawlPlan
from scrapeledger.fetch.urls import loosely
from scrapeledger.fetch.visitor import FORBIDDEN, REDIRECTS
from scrapeledger.page.links import leads_up
from scrapeledger.page.page import Page

_MOST_USELESS = 2
_MOST_ITEMS_IN_TROUBLE = 100
_LIST_PATIENCE = timedelta(days=30)
_ITEM_PATIENCE = timedelta(days=7)
_SESSION_PART = re.compile(r"[?;].*")
_NO_LEADS = Leads()
_RECHECK = Route(recheck=True)


class ListJudge(Protocol):
    """What the extractor can tell a crawl about a page."""

    def cards(self, page: Page) -> tuple[bool | None, dict[str, str]]:
        """Whether `items` finds any, if there is such a rule, and the link of each that is keyed by its link."""

    async def keys(self, page: Page) -> list[str]:
        """The keys of a list page's items. Raises Error if it cannot tell."""

    async def state(self, page: Page, role: Role) -> Literal["empty", "blocked"] | None:
        """Whether the page says that it is empty, or keeps the crawl out. Raises Error if it cannot tell."""


@dataclass
class _Unreached:
    """What became of a remembered list page that no link led to."""

    anchor: str
    """The key of the nearest page on the way to it that this crawl has."""
    useless: int = 0
    """The useless answers in a row, up to and with its own."""
    is_replaced: bool = False
    is_kept: bool = False
    """It stays in memory, since nothing was learned of it."""


class Recall:
    """A `Guide`. `Discovery` says where each page leads, and this compares that with the last crawl."""

    _stored: StoredPage

    def __init__(
        self, memory: Memory, plan: CrawlPlan, discovery: Discovery, judge: ListJudge | None, today: datetime
    ) -> None:
        self._memory = memory
        self._plan = plan
        self._discovery = discovery
        self._judge = judge
        self._today = today
        self._reached = Reached()
        self._children: defaultdict[str | None, list[str]] = defaultdict(list)
        for key, known in memory.lists.items():
            self._children[known.parent].append(key)
        self._earlier_follow = None
        if memory.follow and memory.follow != plan.settings.follow:
            self._earlier_follow = discovery.follower(memory.follow)
        self._visits: dict[str, Leads] = {}
        """This crawl's list pages, without their requests."""
        self._unreached: dict[str, _Unreached] = {}
        self._question: Request | None = None
        """The remembered page that is being asked for."""
        self._rechecks: dict[str, bool] = {}
        """For each page that was asked for and added nothing, whether it answered."""
        self._moved: set[str] = set()
        self._former_urls: dict[str, str] = {}
        self._unanswered: dict[str, datetime] = {}
        self._keys_by_list: dict[str, list[str]] = {}

    # Each page of the crawl

    def starts(self) -> list[Request]:
        starts = list(self._discovery.starts())
        for number, request in enumerate(starts):
            was_a_list = request.key in self._reached.lists or request.key in self._memory.lists
            if was_a_list and self._discovery.may_be_a_list(request):
                starts[number] = replace(request, role=Role.LIST)
        return starts

    def reads(self, request: Request) -> bool:
        return request.role is not Role.ITEM or request is self._question or self._discovery.may_be_a_list(request)

    async def examine(self, request: Request, answer: Answer) -> PageNote | None:
        page, is_question = answer.page, request is self._question
        may_be_a_list = not is_question and self._discovery.may_be_a_list(request)
        if may_be_a_list and page and answer.status == 200 and is_paged_feed(page):
            request = replace(request, role=Role.LIST)
        if page and request.role is not Role.ITEM:
            leads = await self._discovery.examine(request, page, private=answer.private)
            await self._compare(request, page, leads, private=answer.private)
        else:
            leads = Leads(problem=answer.problem) if answer.problem else _NO_LEADS
        route = Route()
        if is_question and answer.failure == FORBIDDEN and request.role is Role.ITEM:
            self._rechecks[request.key] = True  # Its list's word must do.
            return None
        if is_question:
            leads, route = await self._weigh(request, answer, leads)
        elif request.role is Role.ITEM:
            former_url = self._former_urls.get(request.url) if answer.moved or not answer.redirects else None
            route = Route(self._reached.linked_from.get(request.url), former_url=former_url)
        if route.recheck and leads.problem and request.role is not Role.ITEM:
            leads.problem += UNLINKED
        found = b"" if leads is _NO_LEADS else msgspec.json.encode(leads)
        moved = answer.moved or route.former_url is not None
        route = replace(route, moved=moved, menu_only=leads.menu_only, led_back=leads.led_back)
        return PageNote(
            request.role,
            request.key,
            request.url,
            answer.redirects,
            leads.gave_links,
            leads.ends_count,
            route,
            found=found,
        )

    def add(self, note: PageNote) -> tuple[list[Request], str | None]:
        leads = Leads.of(note) if note.found else _NO_LEADS
        self._discovery.remember(leads)
        self._reached.add(note, leads)
        self._former_urls.update(leads.former_urls)
        key = note.request_key
        if note.route.recheck:
            self._rechecks[key] = leads.problem is None
            if note.route.moved:
                self._moved.add(key)
        elif note.role is not Role.ITEM:
            self._visits[key] = replace(leads, requests=[], cards={})
        return leads.requests, leads.problem

    async def _compare(self, request: Request, page: Page, leads: Leads, *, private: bool) -> None:
        """Add to a list page's `leads` how it differs from the last crawl's."""
        if leads.problem or leads.ends_count:
            return
        if request.role is not Role.LIST:
            leads.gave_items = any(each.role is Role.ITEM for each in leads.requests)
        elif self._judge:
            leads.gave_items, cards = self._judge.cards(page)
            urls = {key: self._discovery.own_link(request, link) for key, link in cards.items()}
            leads.cards = {key: url for key, url in urls.items() if url}
            leads.private = private and bool(leads.cards)
        if self._earlier_follow and request.role is not Role.SITEMAP:
            followed = {each.url for each in leads.requests}
            leads.unfollowed = [url for url in self._earlier_follow(request, page) if url not in followed]
        leads.former_urls = self._respelled(request, page, leads)
        known = self._memory.lists.get(request.key)
        if known and known.gave_items is not False and self._is_led_away(page, leads, known):
            leads.doubted = True
        elif known and not leads.gave_items:
            leads.doubted = await self._is_doubted(request, page, leads, known)

    def _respelled(self, request: Request, page: Page, leads: Leads) -> dict[str, str]:
        new = [each.url for each in leads.requests if each.role is Role.ITEM and each.url not in self._remembered]
        if not new or not self._remembered:
            return {}
        encoding = "utf-8" if request.role is Role.SITEMAP else page.query_encoding
        spellings = {url: loosely(url, encoding) for url in new}
        return {url: self._by_spelling[loose] for url, loose in spellings.items() if loose in self._by_spelling}

    @cached_property
    def _remembered(self) -> set[str]:
        """The last crawl's item URLs."""
        return {address or item for known in self._memory.lists.values() for item, address in known.items.items()}

    @cached_property
    def _by_spelling(self) -> dict[str, str]:
        return {loosely(url): url for url in sorted(self._remembered)}

    def _is_led_away(self, page: Page, leads: Leads, known: KnownList) -> bool:
        """Whether it has begun to redirect to another list or the home page, whose items are not its own."""
        if known.landed_at in (None, page.url):
            return False
        return leads.led_back or leads_up(known.request.url, page.url)

    async def _is_doubted(self, request: Request, page: Page, leads: Leads, known: KnownList) -> bool:
        linked = {each.key for each in leads.requests}
        lost_a_link = not linked.issuperset(self._children.get(request.key, ()))
        was_hub = known.gave_items is False and leads.gave_links
        if not (known.gave_items or (lost_a_link and not was_hub)):
            return False
        if request.role is Role.LINKS and not leads.menu_only:
            return False
        try:
            if leads.gave_items is None and await self._keys(page):
                return False
            return await self._state(page, request.role) != "empty"
        except Error:
            return True

    # The questions

    def more(self, has_room: Callable[[], bool], stored: StoredPage) -> Iterator[list[Request]]:
        """One remembered page at a time. The crawl goes as far as it can from each before it takes the next."""
        self._stored = stored
        new_pages = self._count_new_pages()
        for key, known in self._memory.lists.items():
            if key not in self._visits:
                yield from map(self._ask, self._settle_list(key, known, new_pages))
        for request in self._settle_items():
            if has_room():  # The lists are all read by now, so leaving these is no gap.
                yield self._ask(request)

    def _ask(self, request: Request) -> list[Request]:
        self._question = request
        return [request]

    def _count_new_pages(self) -> Counter[str]:
        """For each remembered page, how many pages of this crawl behind it have a URL that is new."""
        anchors: dict[str | None, str] = {}
        for key, page in self._reached.lists.items():
            if page.parent and key not in self._memory.lists:
                anchors[key] = anchors.get(page.parent, page.parent)
        return Counter(anchors.values())

    def _settle_list(self, key: str, known: KnownList, new_pages: Counter[str]) -> Iterator[Request]:
        """Find out what became of the page, unless the user has stopped asking for it."""
        if known.parent in self._visits:
            above = _Unreached(known.parent)
        elif known.parent in self._unreached:
            above = self._unreached[known.parent]
        else:
            return
        visit = self._visits[above.anchor]
        if not self._is_wanted(known.request) or self._is_unfollowed(known.request, visit):
            return
        page = self._unreached[key] = _Unreached(above.anchor, above.useless)
        # Cursors and session URLs are new each day, so each new page stands for an old one. Not so in a menu.
        is_menu = visit.gave_items is False and any(each in self._visits for each in self._children[above.anchor])
        if new_pages[above.anchor] and not is_menu:
            new_pages[above.anchor] -= 1
            page.is_replaced = True
            return
        if above.is_replaced and _is_sound(visit) and not self._children.get(key):
            return  # Such a list is one page shorter, and its old last page could only give old items.
        if known.gave_items is False:
            page.is_kept = above.is_kept
            return
        if above.useless < _MOST_USELESS:
            if key not in self._rechecks:
                yield known.request
            page.useless += 1
        is_answered = self._rechecks.get(key, above.useless >= _MOST_USELESS and not above.is_kept)
        page.is_kept = not (is_answered and _is_sound(visit))

    def _is_unfollowed(self, request: Request, visit: Leads) -> bool:
        """Whether a change of `follow` is why nothing led to it. A link that neither rule finds is still lost."""
        if self._earlier_follow is None or request.count or request.role is Role.SITEMAP:
            return False
        is_left_out = (url == request.url or url not in self._memory.lists for url in visit.unfollowed)
        return not self._plan.settings.follow or any(is_left_out)

    def _is_wanted(self, request: Request) -> bool:
        scope, url = self._plan.scope, request.url
        if scope.denies(url):
            return False
        if request.role is Role.SITEMAP:
            return scope.owns(url) or not request.may_be_private
        is_of_today = request.role in (Role.ITEM, self._discovery.list_role)
        return is_of_today and scope.owns(url) and scope.stripped(url) == url

    def _settle_items(self) -> Iterator[Request]:
        vanished = list(self._vanished())
        if not vanished:
            return
        linked = self._reached.linked_from
        remembered = (item for known in self._memory.lists.values() for item in known.items)
        all_are_new = bool(linked) and not any(item in linked for item in remembered)
        is_sound = all(map(_is_sound, self._visits.values()))
        in_trouble = not is_sound or any(page.is_kept for page in self._unreached.values())
        useless = 0
        for number, (item, request, home) in enumerate(vanished):
            url = request.url
            if all_are_new and useless >= _MOST_USELESS:
                return
            if url not in self._rechecks and not (in_trouble and number >= _MOST_ITEMS_IN_TROUBLE):
                yield request
            useless = max(useless - 1, 0) if url in self._moved else useless + 1
            since = self._memory.unanswered.get(item, self._today)
            if not self._rechecks.get(url) and self._today - since < _ITEM_PATIENCE:
                self._unanswered[item] = since
                home.items[item] = url
                home.private |= request.may_be_private

    def _vanished(self) -> Iterator[tuple[str, Request, KnownList]]:
        """Each item that its list has dropped, with the page of this crawl that stands for that list."""
        links_changed = self._memory.links not in (None, self._plan.settings.links)
        for key, known in self._memory.lists.items():
            if key in self._visits:
                anchor = key
            elif key in self._unreached and not self._unreached[key].is_kept:
                anchor = self._unreached[key].anchor
            else:
                continue
            if not _is_sound(self._visits[anchor]) or (links_changed and known.request.role is not Role.SITEMAP):
                continue
            for item, address in known.items.items():
                if item in self._reached.linked_from:
                    continue
                request = Request(address or item, Role.ITEM, known.private)
                if self._is_wanted(request) and not self._linked_today.holds(request.url):
                    yield item, request, self._reached.lists[anchor]

    @cached_property
    def _linked_today(self) -> "_ItemUrls":
        """For use once the list pages are settled."""
        lists = self._reached.lists.values()
        return _ItemUrls(address or item for known in lists for item, address in known.items.items())

    # The answers

    async def _weigh(self, request: Request, answer: Answer, leads: Leads) -> tuple[Leads, Route]:
        """What a remembered page counts as: an ordinary page, with its `leads`, or else one that was only rechecked."""
        page = answer.page
        if answer.failure and answer.status in REDIRECTS and not answer.signed_out:
            answer.failure, answer.moved = None, False  # It leads where the crawl does not go, which is answer enough.
        if page is None:
            return Leads(problem=answer.failure), _RECHECK
        if page.status in ASK_LATER_STATUSES:
            return Leads(problem=f"status {page.status}"), _RECHECK
        if page.status in GONE_STATUSES:
            return Leads(), _RECHECK
        try:
            if request.role is not Role.ITEM and 200 <= page.status < 300:
                anchor = self._unreached[request.key].anchor
                above = self._visits[anchor]
                leads.recalled = (request, anchor)
                if await self._adds_items(request, page, leads):
                    lost_from = self._reached.lists[anchor].request.url
                    return leads, Route(lost_from=lost_from if _is_sound(above) else None)
                # Only a page that has items can show that its list has become shorter.
                if leads.doubted and leads.gave_links and (above.doubted or above.gave_items is False):
                    return leads, Route()
            if await self._state(page, request.role) == "blocked":
                return Leads(problem="it is a block page"), _RECHECK
        except Error as error:
            return Leads(problem=f"it cannot be read: {error}"), _RECHECK
        return Leads(), _RECHECK

    async def _adds_items(self, request: Request, page: Page, leads: Leads) -> bool:
        usual_urls = (request.url, self._memory.lists[request.key].landed_at or page.url)
        if page.url.rstrip("/") not in (url.rstrip("/") for url in usual_urls):
            return False
        if request.role is not Role.LIST:
            urls = [each.url for each in leads.requests if each.role is Role.ITEM]
            unseen = [url for url in urls if url not in self._reached.linked_from]
            if unseen and all(map(_SESSION_PART.search, unseen)):
                seen = _ItemUrls(self._reached.linked_from)
                unseen = [url for url in unseen if not seen.holds(url)]
            # An old part of a sitemap often stays on the server after its URLs have gone to other parts.
            if request.role is Role.SITEMAP:
                return len(unseen) * 2 > len(urls)
            return bool(unseen)
        keys = set(await self._keys(page))
        for key, known in self._reached.lists.items():
            if keys and known.request.role is Role.LIST:
                keys.difference_update(await self._keys_on(key))
        return bool(keys)

    async def _keys_on(self, list_key: str) -> list[str]:
        """The keys on a list page of this crawl. A healthy crawl never asks, so they are not read as it goes."""
        if list_key not in self._keys_by_list:
            self._keys_by_list[list_key] = []
            if page := self._stored(list_key):
                with suppress(Error):
                    self._keys_by_list[list_key] = await self._keys(page)
        return self._keys_by_list[list_key]

    def gaps(self) -> Iterator[str]:
        """The pages of a count that have just lost their items, though a later page has some."""
        for visit in self._visits.values():
            if not (visit.recalled and visit.recalled[0].count):
                continue
            anchor = visit.recalled[1]
            known, found = self._memory.lists.get(anchor), self._reached.lists[anchor]
            is_empty = found.gave_items is False or self._visits[anchor].ends_count
            if known and known.gave_items and is_empty:
                yield f"{found.request.url}: it has lost its items, though the next page of its count has some"

    async def _keys(self, page: Page) -> list[str]:
        """Without an extractor, a body counts as one item."""
        if self._judge is None:
            return [page.body.decode("latin-1")]
        return await self._judge.keys(page)

    async def _state(self, page: Page, role: Role) -> str | None:
        if self._judge is None:
            return None
        return await self._judge.state(page, role)

    # For the next crawl

    def memory(self) -> Memory:
        """This crawl's pages, and the remembered ones of which it learned nothing."""
        lists = self._reached.lists
        is_unsure = False
        for key, known in self._memory.lists.items():
            since = known.unsure_since or self._today
            if self._today - since > _LIST_PATIENCE:
                continue
            if key in self._visits and not _is_sound(self._visits[key]):
                lists[key].keep(known)
            elif key not in self._visits and key in self._unreached and self._unreached[key].is_kept:
                parent = known.parent if known.parent in lists else self._unreached[key].anchor
                lists[key] = replace(known, parent=parent)
            else:
                continue
            lists[key].unsure_since = since
            is_unsure = True
        follow = self._plan.settings.follow
        if is_unsure and self._earlier_follow:
            follow = self._memory.follow or ()  # Which links only the old rules find is still to be seen.
        return Memory(lists, self._unanswered, follow, self._plan.settings.links)


class _ItemUrls:
    """Item URLs. Where their paths alone tell them apart, a query is only a session or a tracker."""

    def __init__(self, urls: Iterable[str]) -> None:
        self._urls = set(urls)
        self._paths = {_SESSION_PART.sub("", url) for url in self._urls}
        if len(self._paths) < max(len(self._urls), 2):
            self._paths = set()

    def holds(self, url: str) -> bool:
        return url in self._urls or _SESSION_PART.sub("", url) in self._paths


def _is_sound(leads: Leads) -> bool:
    return not (leads.problem or leads.doubted)
