"""The strategy of a crawl by rules: follow their links, and then ask for what only the last crawl reached.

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
from scrapeledger.config.source import Source
from scrapeledger.errors import Error
from scrapeledger.fetch.client import LiveExchange
from scrapeledger.fetch.discovery import Discovery
from scrapeledger.fetch.downloader import FORBIDDEN, REDIRECTS
from scrapeledger.fetch.memory import CrawledPage, KnownList, Memory, Reached, Request
from scrapeledger.fetch.paging import next_page
from scrapeledger.fetch.plan import CrawlPlan
from scrapeledger.fetch.urls import loosely
from scrapeledger.formats.text import is_markup
from scrapeledger.page.links import leads_up
from scrapeledger.page.page import Page, PageLimitError
from scrapeledger.page.rules import LinkReader

UNLINKED = ". No link led to it in this run: if it is gone for good, add it to fetch.deny"
"""Ends the problem of a list page that was asked for only because an earlier crawl had it."""

_MOST_USELESS = 2
_MOST_ITEMS_IN_TROUBLE = 100
_RETRY_LISTS_FOR = timedelta(days=30)
_RETRY_ITEMS_FOR = timedelta(days=7)
_SESSION_PART = re.compile(r"[?;].*")
_NO_RESULT = CrawledPage()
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

    nearest: str
    """The key of the nearest page on the way to it that this crawl has."""
    useless: int = 0
    """The useless answers in a row, up to and with its own."""
    is_replaced: bool = False
    is_kept: bool = False
    """It stays in memory, since nothing was learned of it."""


class RuleCrawl:
    """Chooses the pages of a crawl by rules. `Discovery` says where each leads, and this compares with the last crawl.

    `stored_page` reads back a page of this crawl, given its request's key.
    """

    def __init__(
        self,
        source: Source,
        plan: CrawlPlan,
        discovery: Discovery,
        memory: Memory,
        judge: ListJudge | None,
        stored_page: Callable[[str], Page | None],
        today: datetime,
    ) -> None:
        self._stored_page = stored_page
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
            self._earlier_follow = LinkReader(source, "fetch.follow", memory.follow)
        self._results: dict[str, CrawledPage] = {}
        """This crawl's list pages, without their requests."""
        self._unreached: dict[str, _Unreached] = {}
        self._rechecking: Request | None = None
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
        return request.role is not Role.ITEM or request is self._rechecking or self._discovery.may_be_a_list(request)

    async def examine(self, request: Request, exchange: LiveExchange, page: Page | None) -> PageNote | None:
        is_recheck = request is self._rechecking
        may_be_a_list = not is_recheck and self._discovery.may_be_a_list(request)
        # JSON or CSV with a next page is a list. An article in HTML may name the next article.
        if may_be_a_list and page and exchange.status == 200 and next_page(page) and not is_markup(page.body):
            request = replace(request, role=Role.LIST)
        if page and request.role is not Role.ITEM:
            result = await self._discovery.examine(request, page, private=exchange.private)
            await self._compare(request, page, result, private=exchange.private)
        else:
            result = CrawledPage(problem=problem) if (problem := exchange.problem) else _NO_RESULT
        route = Route()
        if is_recheck and exchange.failure == FORBIDDEN and request.role is Role.ITEM:
            self._rechecks[request.key] = True  # It cannot be checked, so its list is believed.
            return None
        if is_recheck:
            result, route = await self._judge_recheck(request, exchange, page, result)
        elif request.role is Role.ITEM:
            former_url = self._former_urls.get(request.url) if exchange.moved or not exchange.redirects else None
            route = Route(self._reached.linked_from.get(request.url), former_url=former_url)
        if route.recheck and result.problem and request.role is not Role.ITEM:
            result.problem += UNLINKED
        found = b"" if result is _NO_RESULT else msgspec.json.encode(result)
        moved = exchange.moved or route.former_url is not None
        route = replace(route, moved=moved, menu_only=result.menu_only, led_back=result.led_back)
        return PageNote(
            request.role,
            request.key,
            request.url,
            exchange.redirects,
            result.gave_links,
            result.ends_count,
            route,
            found=found,
        )

    def add(self, note: PageNote) -> tuple[list[Request], str | None]:
        result = CrawledPage.of(note) if note.found else _NO_RESULT
        self._discovery.remember(result)
        self._reached.add(note, result)
        self._former_urls.update(result.former_urls)
        key = note.request_key
        if note.route.recheck:
            self._rechecks[key] = result.problem is None
            if note.route.moved:
                self._moved.add(key)
        elif note.role is not Role.ITEM:
            self._results[key] = replace(result, requests=[], cards={})
        return result.requests, result.problem

    async def _compare(self, request: Request, page: Page, result: CrawledPage, *, private: bool) -> None:
        """Add to a list page's `result` how it differs from the last crawl's."""
        if result.problem or result.ends_count:
            return
        if request.role is not Role.LIST:
            result.gave_items = any(each.role is Role.ITEM for each in result.requests)
        elif self._judge:
            result.gave_items, cards = self._judge.cards(page)
            urls = {key: self._discovery.own_link(request, link) for key, link in cards.items()}
            result.cards = {key: url for key, url in urls.items() if url}
            result.private = private and bool(result.cards)
        if self._earlier_follow and request.role is not Role.SITEMAP:
            followed = {each.url for each in result.requests}
            with suppress(PageLimitError, ValueError):
                found = [self._discovery.own_link(request, link) for link in self._earlier_follow.read(page)]
                result.unfollowed = [url for url in found if url and url not in followed]
        result.former_urls = self._respelled(request, page, result)
        known = self._memory.lists.get(request.key)
        if known is None:
            return
        has_moved = known.gave_items is not False and known.landed_at not in (None, page.url)
        if has_moved and (result.led_back or leads_up(known.request.url, page.url)):
            result.doubted = True  # It now redirects to another list or the home page, whose items are not its own.
        elif not result.gave_items:
            result.doubted = await self._is_doubted(request, page, result, known)

    def _respelled(self, request: Request, page: Page, result: CrawledPage) -> dict[str, str]:
        """For each new link to an item that the last crawl had under another spelling, that spelling."""
        new = [each.url for each in result.requests if each.role is Role.ITEM and each.url not in self._remembered]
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

    async def _is_doubted(self, request: Request, page: Page, result: CrawledPage, known: KnownList) -> bool:
        """Whether a list page has lost its items or its links, and does not say that it is empty."""
        linked = {each.key for each in result.requests}
        lost_a_link = not linked.issuperset(self._children.get(request.key, ()))
        was_hub = known.gave_items is False and result.gave_links
        if not (known.gave_items or (lost_a_link and not was_hub)):
            return False
        if request.role is Role.LINKS and not result.menu_only:
            return False
        try:
            if result.gave_items is None and await self._keys(page):
                return False
            return not self._judge or await self._judge.state(page, request.role) != "empty"
        except Error:
            return True

    # Asking for the remembered pages that no link led to

    def more(self, has_room: Callable[[], bool]) -> Iterator[list[Request]]:
        """One remembered page at a time. The crawl goes as far as it can from each before it takes the next."""
        new_pages = self._count_new_pages()
        for key, known in self._memory.lists.items():
            if key not in self._results:
                for request in self._recheck_list(key, known, new_pages):
                    self._rechecking = request
                    yield [request]
        for request in self._recheck_items():
            if has_room():  # The lists are all read by now, so leaving these is no gap.
                self._rechecking = request
                yield [request]

    def _count_new_pages(self) -> Counter[str]:
        """For each remembered page, how many pages of this crawl behind it have a URL that is new."""
        remembered_above: dict[str | None, str] = {}
        for key, page in self._reached.lists.items():
            if page.parent and key not in self._memory.lists:
                remembered_above[key] = remembered_above.get(page.parent, page.parent)
        return Counter(remembered_above.values())

    def _recheck_list(self, key: str, known: KnownList, new_pages: Counter[str]) -> Iterator[Request]:
        """Find out what became of the page, unless the user has stopped asking for it."""
        if known.parent in self._results:
            above = _Unreached(known.parent)
        elif known.parent in self._unreached:
            above = self._unreached[known.parent]
        else:
            return
        nearest_result = self._results[above.nearest]
        if not self._is_wanted(known.request) or self._is_unfollowed(known.request, nearest_result):
            return
        page = self._unreached[key] = _Unreached(above.nearest, above.useless)
        # Cursors and session URLs are new each day, so each new page stands for an old one. Not so in a menu.
        has_other_lists = any(each in self._results for each in self._children[above.nearest])
        is_menu = nearest_result.gave_items is False and has_other_lists
        if new_pages[above.nearest] and not is_menu:
            new_pages[above.nearest] -= 1
            page.is_replaced = True
            return
        if above.is_replaced and nearest_result.is_reliable and not self._children.get(key):
            return  # Such a list is one page shorter, and its old last page could only give old items.
        if known.gave_items is False:
            page.is_kept = above.is_kept
            return
        if above.useless < _MOST_USELESS:
            if key not in self._rechecks:
                yield known.request
            page.useless += 1
        is_answered = self._rechecks.get(key, above.useless >= _MOST_USELESS and not above.is_kept)
        page.is_kept = not (is_answered and nearest_result.is_reliable)

    def _is_unfollowed(self, request: Request, nearest_result: CrawledPage) -> bool:
        """Whether a change of `follow` is why nothing led to it. A link that neither rule finds is still lost."""
        if self._earlier_follow is None or request.count or request.role is Role.SITEMAP:
            return False
        is_left_out = (url == request.url or url not in self._memory.lists for url in nearest_result.unfollowed)
        return not self._plan.settings.follow or any(is_left_out)

    def _is_wanted(self, request: Request) -> bool:
        """Whether today's source file still covers a remembered page."""
        scope, url = self._plan.scope, request.url
        if scope.denies(url):
            return False
        if request.role is Role.SITEMAP:
            return scope.owns(url) or not request.may_be_private
        is_of_today = request.role in (Role.ITEM, self._discovery.list_role)
        return is_of_today and scope.owns(url) and scope.stripped(url) == url

    def _recheck_items(self) -> Iterator[Request]:
        """Ask for the items that their lists have dropped, and remember those that give no answer."""
        vanished = list(self._vanished())
        if not vanished:
            return
        linked = self._reached.linked_from
        remembered = (item for known in self._memory.lists.values() for item in known.items)
        all_are_new = bool(linked) and not any(item in linked for item in remembered)
        are_reliable = all(each.is_reliable for each in self._results.values())
        in_trouble = not are_reliable or any(page.is_kept for page in self._unreached.values())
        useless = 0
        for number, (item, request, known_list) in enumerate(vanished):
            url = request.url
            if all_are_new and useless >= _MOST_USELESS:
                return
            if url not in self._rechecks and not (in_trouble and number >= _MOST_ITEMS_IN_TROUBLE):
                yield request
            useless = max(useless - 1, 0) if url in self._moved else useless + 1
            since = self._memory.unanswered.get(item, self._today)
            if not self._rechecks.get(url) and self._today - since < _RETRY_ITEMS_FOR:
                self._unanswered[item] = since
                known_list.items[item] = url
                known_list.private |= request.may_be_private

    def _vanished(self) -> Iterator[tuple[str, Request, KnownList]]:
        """Each item that its list has dropped, with the page of this crawl that stands for that list."""
        links_changed = self._memory.links not in (None, self._plan.settings.links)
        for key, known in self._memory.lists.items():
            if key in self._results:
                nearest = key
            elif key in self._unreached and not self._unreached[key].is_kept:
                nearest = self._unreached[key].nearest
            else:
                continue
            if not self._results[nearest].is_reliable or (links_changed and known.request.role is not Role.SITEMAP):
                continue
            for item, address in known.items.items():
                if item in self._reached.linked_from:
                    continue
                request = Request(address or item, Role.ITEM, known.private)
                if self._is_wanted(request) and not self._linked_today.holds(request.url):
                    yield item, request, self._reached.lists[nearest]

    @cached_property
    def _linked_today(self) -> "_ItemUrls":
        """The items that this crawl's lists show. It is cached, so it is for use once those are all read."""
        lists = self._reached.lists.values()
        return _ItemUrls(address or item for known in lists for item, address in known.items.items())

    # Reading their answers

    async def _judge_recheck(
        self, request: Request, exchange: LiveExchange, page: Page | None, result: CrawledPage
    ) -> tuple[CrawledPage, Route]:
        """What a remembered page counts as: an ordinary page with its `result`, or one that was only rechecked."""
        if exchange.failure and exchange.status in REDIRECTS and not exchange.signed_out:
            # It redirects to where the crawl does not go, which is answer enough.
            exchange.failure, exchange.moved = None, False
        if page is None:
            return CrawledPage(problem=exchange.failure), _RECHECK
        if page.status in ASK_LATER_STATUSES:
            return CrawledPage(problem=f"status {page.status}"), _RECHECK
        if page.status in GONE_STATUSES:
            return CrawledPage(), _RECHECK
        try:
            if request.role is not Role.ITEM and 200 <= page.status < 300:
                nearest = self._unreached[request.key].nearest
                above = self._results[nearest]
                result.recalled = (request, nearest)
                if await self._adds_items(request, page, result):
                    lost_from = self._reached.lists[nearest].request.url
                    return result, Route(lost_from=lost_from if above.is_reliable else None)
                # Only a page that has items can show that its list has become shorter.
                if result.doubted and result.gave_links and (above.doubted or above.gave_items is False):
                    return result, Route()
            if self._judge and await self._judge.state(page, request.role) == "blocked":
                return CrawledPage(problem="it is a block page"), _RECHECK
        except Error as error:
            return CrawledPage(problem=f"it cannot be read: {error}"), _RECHECK
        return CrawledPage(), _RECHECK

    async def _adds_items(self, request: Request, page: Page, result: CrawledPage) -> bool:
        """Whether a remembered list page gives items that this crawl has not seen."""
        usual_urls = (request.url, self._memory.lists[request.key].landed_at or page.url)
        if page.url.rstrip("/") not in (url.rstrip("/") for url in usual_urls):
            return False
        if request.role is not Role.LIST:
            urls = [each.url for each in result.requests if each.role is Role.ITEM]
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
            if page := self._stored_page(list_key):
                with suppress(Error):
                    self._keys_by_list[list_key] = await self._keys(page)
        return self._keys_by_list[list_key]

    def gaps(self) -> Iterator[str]:
        """The pages of a count that have just lost their items, though a later page has some."""
        for result in self._results.values():
            if not (result.recalled and result.recalled[0].count):
                continue
            nearest = result.recalled[1]
            known, found = self._memory.lists.get(nearest), self._reached.lists[nearest]
            is_empty = found.gave_items is False or self._results[nearest].ends_count
            if known and known.gave_items and is_empty:
                yield f"{found.request.url}: it has lost its items, though the next page of its count has some"

    async def _keys(self, page: Page) -> list[str]:
        """The keys of a list page's items. Without an extractor, its body counts as one item."""
        return await self._judge.keys(page) if self._judge else [page.body.decode("latin-1")]

    # For the next crawl

    def memory(self) -> Memory:
        """This crawl's pages, and the remembered ones of which it learned nothing."""
        lists = self._reached.lists
        is_unsure = False
        for key, known in self._memory.lists.items():
            since = known.unsure_since or self._today
            if self._today - since > _RETRY_LISTS_FOR:
                continue
            if key in self._results and not self._results[key].is_reliable:
                lists[key].keep(known)
            elif key not in self._results and key in self._unreached and self._unreached[key].is_kept:
                parent = known.parent if known.parent in lists else self._unreached[key].nearest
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
    """A set of item URLs. Where their paths alone tell them apart, a query is only a session or a tracker."""

    def __init__(self, urls: Iterable[str]) -> None:
        self._urls = set(urls)
        self._paths = {_SESSION_PART.sub("", url) for url in self._urls}
        if len(self._paths) < max(len(self._urls), 2):
            self._paths = set()

    def holds(self, url: str) -> bool:
        return url in self._urls or _SESSION_PART.sub("", url) in self._paths
