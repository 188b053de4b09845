"""The strategy of a crawl with `walk = true`: go through a shop's own links and sitemap, and find the products.

- The start page's links and each list's further pages are always followed.
- Any other link is of a kind, such as the colour filter or the blog's archive. A kind is given up once it has cost
  many pages for few new products. That one rule ends filters, calendars and every other trap.
- Each product is asked for at one URL, which is remembered. It is missed only when that page no longer shows it.
- Other pages are remembered too, and are asked for again in turn, as far as the day's allowance goes.
"""

import heapq
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime, timedelta

import msgspec
from msgspec.structs import replace

from scrapeledger.archive.model import PageNote, Role, Route
from scrapeledger.config.source import Source
from scrapeledger.fetch.client import LiveExchange
from scrapeledger.fetch.discovery import Discovery
from scrapeledger.fetch.memory import Memory, Request, Shows, WalkedPage
from scrapeledger.fetch.plan import CrawlPlan
from scrapeledger.fetch.urls import origin_of, url_parts
from scrapeledger.fetch.walked_html import Link, LinkType
from scrapeledger.fetch.walked_page import QueuedLink, ShopReader, WalkResult
from scrapeledger.page.page import Page
from scrapeledger.showing import counted

# A kind of link may waste so many pages on finding nothing, and five more for each page that finds something.
_MOST_WASTED = 50
_MOST_WASTED_BY_FILTERS = 8
_MOST_WASTED_BY_GUESSES = 3
_EARNED_BY_A_FIND = 5
_AT_A_TIME = 8
# A day's requests. Lists take up to two for each product, and then other pages take what is left.
_FOR_EACH_PRODUCT = 3
_SPARE = 50
_KEPT_WHEN_GONE = timedelta(days=7)
_KEPT_WHEN_UNLINKED = timedelta(days=30)


class ShopWalk:
    """Chooses the pages of a walk. It needs no rule, since the product reader says which pages are products."""

    def __init__(self, source: Source, plan: CrawlPlan, discovery: Discovery, memory: Memory, today: datetime) -> None:
        self._plan = plan
        self._shop = ShopReader(plan, discovery, source.extract.locale, today.date())
        self._today = today.date()
        wanted = (url for url, page in memory.walked.items() if page.shows is Shows.SITEMAP or plan.scope.owns(url))
        self._before = {url: memory.walked[url] for url in wanted if not plan.scope.denies(url)}
        self._pages: dict[str, WalkedPage] = {}
        """What is known of each page, as of today if it has been asked for."""
        self._balance: Counter[str] = Counter()
        """For each kind of link, the pages that its finds have earned it, less those that it has wasted."""
        for url, page in self._before.items():
            self._record(url, page)
        self._links: dict[str, QueuedLink] = {}
        """Every link that has been seen today, by its URL."""
        self._asking: dict[str, QueuedLink] = {}
        self._asked: set[str] = set()
        self._waiting: dict[LinkType, dict[str, list[tuple[int, int, str]]]] = {each: {} for each in LinkType}
        """For each type and kind of link, a heap of those that have not been asked for."""
        self._requests = 0
        self._has_pagers = False

    # Choosing the pages

    def starts(self) -> list[Request]:
        robots = {f"{origin_of(url).url}/robots.txt": None for url in self._plan.urls}
        links = [Link(url) for url in self._plan.urls] + [Link(url, LinkType.SITEMAP) for url in self._plan.sitemaps]
        for link in links + [Link(url, LinkType.SITEMAP) for url in robots]:
            self._enqueue(QueuedLink(link, private=True))
        return self._ask(self._links[url] for url in self._plan.urls)

    def more(self, has_room: Callable[[], bool]) -> Iterator[list[Request]]:
        """The lists that are known, then the products that are known, then what is new, and last the other pages."""
        products = [url for url, page in self._before.items() if page.shows is Shows.PRODUCT]
        yield self._ask(self._due((Shows.CARDS, Shows.SITEMAP), (_FOR_EACH_PRODUCT - 1) * len(products)))
        while requests := self._take(LinkType.NEXT):
            yield requests
        self._shop.has_asked_for_products = True
        yield self._ask(map(self._remembered, products))
        yield from self._explore()
        if has_room():
            left = _FOR_EACH_PRODUCT * self._shop.product_count + _SPARE - self._requests
            yield self._ask(self._due(tuple(Shows), min(left, _SPARE + self._shop.product_count // 20)))
            yield from self._explore()

    def _due(self, wanted: tuple[Shows, ...], allowance: int) -> Iterator[QueuedLink]:
        """Remembered pages to ask for: all that found a product, and of the rest, those that have waited longest."""
        waiting = [(url, page) for url, page in self._before.items() if url not in self._asked]
        for url, page in sorted(waiting, key=lambda each: (not each[1].found, each[1].asked_on)):
            if page.shows is Shows.PRODUCT or (page.same_as and page.kind == "card"):
                continue
            if page.found or (page.shows in wanted and page.requests <= allowance and self._may_ask(page.kind) > 0):
                allowance -= page.requests
                yield self._remembered(url)

    def _remembered(self, url: str) -> QueuedLink:
        page = self._before[url]
        link_type = LinkType.SITEMAP if page.shows is Shows.SITEMAP else LinkType.LINK
        today = self._links.get(url)
        if today and today.link.type is LinkType.CARD:
            return today
        link = Link(url, link_type, page.kind, narrows=page.kind.startswith("?"))
        return QueuedLink(link, page.parent, page.idle, page.private)

    def _explore(self) -> Iterator[list[Request]]:
        """Ask for the waiting links, the most useful type first, until none is worth it."""
        while True:
            # A walk that `max_pages` will cut short leaves half of its pages for products.
            most = self._plan.settings.max_pages
            is_hurried = most is not None and len(self._asked) - self._shop.product_count >= most // 2
            types = [LinkType.CARD, LinkType.SITEMAP_ENTRY, LinkType.SITEMAP, *LinkType] if is_hurried else LinkType
            requests = next(filter(None, map(self._take, types)), None)
            if requests is None:
                return
            yield requests

    def _take(self, link_type: LinkType) -> list[Request]:
        """A few new pages of each kind. Links with one title take turns, since they may all be to one product."""
        taken: list[QueuedLink] = []
        titles = set()
        most = _AT_A_TIME * (self._plan.settings.concurrency if link_type > LinkType.VIEW else 1)
        for kind, heap in self._waiting[link_type].items():
            room = min(self._may_ask(kind, link_type), most)
            later: list[tuple[int, int, str]] = []
            while heap and room > 0 and len(later) < _AT_A_TIME:
                entry = heapq.heappop(heap)
                queued = self._links[entry[-1]]
                if queued.link.type is not link_type or not self._is_worth_asking(queued):
                    continue
                if queued.link.title and queued.link.title in titles:
                    later.append(entry)
                    continue
                titles.add(queued.link.title)
                taken.append(queued)
                room -= 1
            for entry in later:
                heapq.heappush(heap, entry)
        return self._ask(taken)

    def _may_ask(self, kind: str, link_type: LinkType = LinkType.LINK) -> int:
        """How many more pages of this kind may come to nothing."""
        if not kind:
            return _MOST_WASTED
        most = _MOST_WASTED_BY_FILTERS if kind.startswith("?") else _MOST_WASTED
        return (_MOST_WASTED_BY_GUESSES if link_type is LinkType.GUESS else most) + self._balance[kind]

    def _is_worth_asking(self, queued: QueuedLink) -> bool:
        link = queued.link
        if link.url in self._asked or self._shop.has_product_at(link):
            return False
        if link.type in (LinkType.GUESS, LinkType.VIEW):
            assert queued.parent
            if self._shop.lists[queued.parent].claimed_total:
                return self._shop.is_short(queued.parent)
            return not self._has_pagers or link.number > 2
        known = self._before.get(link.url)
        if known is None or link.type is LinkType.NEXT or known.has_failed:
            return True
        if known.same_as:
            return not self._shop.has_shown(known.same_as, known.title)
        return link.type is LinkType.CARD and known.shows is Shows.NOTHING

    def _ask(self, links: Iterable[QueuedLink]) -> list[Request]:
        requests = []
        for queued in links:
            url = queued.link.url
            if url not in self._asked:
                self._asked.add(url)
                self._asking[url] = queued
                role = Role.SITEMAP if queued.link.type is LinkType.SITEMAP else Role.OTHER
                requests.append(Request(url, role, queued.private))
        return requests

    # Taking in a page

    def reads(self, request: Request) -> bool:
        return True

    async def examine(self, request: Request, exchange: LiveExchange, page: Page | None) -> PageNote:
        url = request.url
        result, is_item = self._shop.read(
            self._asking[url], exchange, page, self._before.get(url), is_linked=url in self._links
        )
        result.links = [each for each in result.links if self._is_new(each) and not self._plan.scope.denies(each.url)]
        route = Route(moved=exchange.moved, vouched=bool(result.product and page and page.vouched))
        role = Role.ITEM if is_item else Role.OTHER
        return PageNote(role, request.key, url, exchange.redirects, found=msgspec.json.encode(result), route=route)

    def _is_new(self, link: Link) -> bool:
        """Whether the link is new today, or shows that a known one is a card or a pager's."""
        known = self._links.get(link.url)
        if known is None:
            return True
        was_plain = known.link.type in (LinkType.LINK, LinkType.SITEMAP_ENTRY)
        return was_plain and link.type in (LinkType.CARD, LinkType.NEXT)

    def add(self, note: PageNote) -> tuple[list[Request], str | None]:
        result = msgspec.json.decode(note.found, type=WalkResult)
        url, page = note.requested_url, result.page
        queued = self._asking.pop(url, None) or self._links.get(url) or QueuedLink(Link(url))
        self._asked.update((url, result.url))
        self._requests += page.requests
        first = url
        if queued.link.continues_a_list and page.parent in self._pages:
            # Such pages are found again each day from their list's first, so only that is remembered.
            first = page.parent
            self._record(first, replace(self._pages[first], requests=self._pages[first].requests + page.requests))
            self._balance[page.kind] += _EARNED_BY_A_FIND if page.found else -1
        elif result.url != url:
            self._record(url, replace(page, shows=Shows.NOTHING, found=False, same_as=result.url))
            self._record(result.url, replace(page, requests=1))
        else:
            self._record(url, page)
        if page.found and (result.entries or queued.link.type is not LinkType.CARD):
            self._mark_found(first if first != url else page.parent)
        self._shop.add(result, first)
        for link in result.links:
            self._enqueue(QueuedLink(link, first, 0 if page.found else page.idle + 1, page.leads_private))
        return [], result.problem

    def _enqueue(self, queued: QueuedLink) -> None:
        """Put a new link among those that wait to be asked for."""
        link = queued.link
        if not self._is_new(link):
            return
        self._links[link.url] = queued
        self._has_pagers |= link.type is LinkType.NEXT
        rank = 0
        if link.type is LinkType.CARD:
            self._shop.add_card(link)
            rank = len(url_parts(link.url))  # Of a product's URLs, the plainest is tried first.
        elif link.type is LinkType.GUESS and queued.parent:
            rank = -len(self._shop.lists[queued.parent].entries)
        # The checksum makes the pages that are tried a fair sample of their kind, in any order of links.
        path = link.url.split("/", 3)[-1]  # Without the host, so that a shop is walked in one order wherever it is.
        heap = self._waiting[link.type].setdefault(link.kind, [])
        heapq.heappush(heap, (rank, zlib.crc32(path.encode()), link.url))

    def _record(self, url: str, page: WalkedPage) -> None:
        if old := self._pages.get(url):
            self._balance[old.kind] -= _worth(old)
        self._pages[url] = page
        self._balance[page.kind] += _worth(page)

    def _mark_found(self, url: str | None) -> None:
        """Mark the pages on the way to a find as useful too."""
        while url in self._pages and not self._pages[url].found:
            self._record(url, replace(self._pages[url], found=True))
            url = self._pages[url].parent

    def products_in_sight(self) -> int:
        """How many products the shop has at least, going by its cards, sitemap and totals so far."""
        claimed = (each.claimed_total or 0 for each in self._shop.lists.values())
        entries = (queued.link for queued in self._links.values() if queued.link.type is LinkType.SITEMAP_ENTRY)
        in_sitemap = sum(self._balance[link.kind] > 0 for link in entries)
        return max(self._shop.product_count, sum(map(len, self._shop.card_prices.values())) + in_sitemap, *claimed)

    def gaps(self) -> Iterator[str]:
        if not self._shop.product_count and self._pages:
            if any(page.shows is Shows.PRODUCT for page in self._before.values()):
                yield "the crawl found no product, unlike earlier ones. The shop may be down or under maintenance"
            elif not all(page.has_failed for page in self._pages.values()):
                yield "the crawl found no product. If the shop needs its scripts, add `render = {}` to [fetch]"
        in_sitemap = sum(page.shows is Shows.SITEMAP and page.found for page in self._pages.values())
        short = [url for url in self._shop.lists if self._shop.is_short(url)]
        if short and not in_sitemap:
            claimed, given = self._shop.lists[short[0]].claimed_total or 0, len(self._shop.lists[short[0]].entries)
            yield (
                f"the list at {short[0]} claims {counted(claimed, 'item')} and gave {given:,}, with no link to the "
                "rest. Name the shop's sitemap in fetch.sitemaps, or the list's other pages in fetch.urls"
            )

    def memory(self) -> Memory:
        kept = {}
        for url, page in self._pages.items():
            linked_on = self._today if url in self._links else self._before.get(url, page).linked_on
            if page.shows is Shows.PRODUCT:
                is_kept = page.gone_on is None or self._today - page.gone_on <= _KEPT_WHEN_GONE
            elif page.has_failed:
                is_kept = url in self._links
            else:
                is_kept = page.found or self._today - linked_on <= _KEPT_WHEN_UNLINKED
            if is_kept:
                kept[url] = replace(page, linked_on=linked_on)
        return Memory(walked=kept)


def _worth(page: WalkedPage) -> int:
    """What a page adds to the balance of its kind. Another URL of a product is no sign of a trap."""
    if page.found:
        return _EARNED_BY_A_FIND
    return 0 if page.same_as else -page.requests
