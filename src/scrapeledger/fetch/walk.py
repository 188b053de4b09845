"""The guide of a crawl with `walk = true`: it goes through a shop's own links and sitemap, and finds the products.

- The start page's links and each list's further pages are always followed.
- Any other link is of a kind, such as the colour filter or the blog's archive. A kind is given up once it has cost
  many pages for few new products. That one rule ends filters, calendars and every other trap.
- Each product is asked for at one URL, which is remembered. It is missed only when that page no longer shows it.
- Other pages are remembered too, and are asked for again in turn, as far as the day's allowance goes.
"""

import heapq
import zlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import partial

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from scrapeledger.archive.model import GONE_STATUSES, PageNote, Role, Route
from scrapeledger.fetch.discovery import Discovery, Request, list_of
from scrapeledger.fetch.guide import Answer, StoredPage
from scrapeledger.fetch.memory import Memory, Shows, WalkedPage
from scrapeledger.fetch.plan import CrawlPlan
from scrapeledger.fetch.site_links import is_only_a_page, language_of, parameters, segments, without_session
from scrapeledger.fetch.urls import origin_of
from scrapeledger.fetch.visitor import FORBIDDEN
from scrapeledger.fetch.walked_page import FoundProduct, Lead, WalkedHtml, Way, form_of_path
from scrapeledger.formats.text import is_markup
from scrapeledger.page.block_pages import block_sign, says_not_found
from scrapeledger.page.links import leads_up
from scrapeledger.page.page import Page, PageLimitError
from scrapeledger.showing import counted

# A kind of link may cost so many pages that find nothing, and five more for each page that finds something.
_PATIENCE = 50
_PATIENCE_WITH_FILTERS = 8
_PATIENCE_WITH_GUESSES = 3
_EARNED = 5
_MOST_IDLE = 5
"""Pages in a row that find nothing, after which their links are left."""
_AT_A_TIME = 8
# A day's requests. Lists take up to two for each product, and then other pages take what is left.
_FOR_EACH_PRODUCT = 3
_SPARE = 50
_KEPT_WHEN_GONE = timedelta(days=7)
_KEPT_WHEN_UNLINKED = timedelta(days=30)
_BUSY = (408, 429, 502, 503, 504)


class _Visit(Struct, omit_defaults=True):
    """What came of one page. It is stored with the capture, so that a walk can resume."""

    page: WalkedPage
    url: str
    """Where the page is remembered: for a product, after any redirect."""
    leads: list[Lead] = []
    """Those that were new to the walk."""
    product: FoundProduct | None = None
    entries: list[int] = []
    claimed_total: int | None = None
    language: str = ""
    problem: str | None = None


@dataclass(slots=True)
class _Origin:
    """Where a lead came from."""

    lead: Lead
    parent: str | None = None
    """The page that gave it. For a list's further page, that list's first."""
    idle: int = 0
    private: bool = False


@dataclass
class _List:
    """All the pages of one list."""

    entries: set[int] = field(default_factory=set)
    claimed_total: int | None = None


class ShopWalk:
    """A `Guide` that needs no rule. The product reader says which pages are products."""

    def __init__(self, memory: Memory, plan: CrawlPlan, discovery: Discovery, locale: str | None, today: datetime):
        self._plan = plan
        self._discovery = discovery
        self._locale = locale
        self._today = today.date()
        wanted = (url for url, page in memory.walked.items() if page.shows is Shows.SITEMAP or plan.scope.owns(url))
        self._before = {url: memory.walked[url] for url in wanted if not plan.scope.denies(url)}
        self._pages: dict[str, WalkedPage] = {}
        """What is known of each page, as of today if it has been asked for."""
        self._credit: Counter[str] = Counter()
        """For each kind of link, the pages that it has earned, less those that it has wasted."""
        for url, page in self._before.items():
            self._record(url, page)
        self._origins: dict[str, _Origin] = {}
        """Every page that a link has led to today."""
        self._asking: dict[str, _Origin] = {}
        self._asked: set[str] = set()
        self._waiting: dict[Way, defaultdict[str, list[tuple[int, int, str]]]] = {way: defaultdict(list) for way in Way}
        self._requests = 0
        self._products = _Products()
        self._cards: defaultdict[str, set[frozenset[str]]] = defaultdict(set)
        """The prices that cards have shown, by title."""
        self._lists: defaultdict[str, _List] = defaultdict(_List)
        self._language = ""
        self._has_pagers = False
        self._has_asked_for_products = False

    # Choosing the pages

    def starts(self) -> list[Request]:
        robots = {f"{origin_of(url).url}/robots.txt": None for url in self._plan.urls}
        leads = [Lead(url) for url in self._plan.urls] + [Lead(url, Way.SITEMAP) for url in self._plan.sitemaps]
        for lead in leads + [Lead(url, Way.SITEMAP) for url in robots]:
            self._hear_of(_Origin(lead, private=True))
        return self._ask(self._origins[url] for url in self._plan.urls)

    def more(self, has_room: Callable[[], bool], stored: StoredPage) -> Iterator[list[Request]]:
        """The lists that are known, then the products that are known, then what is new, and last the other pages."""
        products = [url for url, page in self._before.items() if page.shows is Shows.PRODUCT]
        yield self._ask(self._due((Shows.CARDS, Shows.SITEMAP), (_FOR_EACH_PRODUCT - 1) * len(products)))
        while requests := self._take(Way.NEXT):
            yield requests
        self._has_asked_for_products = True
        yield self._ask(map(self._remembered, products))
        yield from self._explore()
        if has_room():
            left = _FOR_EACH_PRODUCT * len(self._products) + _SPARE - self._requests
            yield self._ask(self._due(tuple(Shows), min(left, _SPARE + len(self._products) // 20)))
            yield from self._explore()

    def _due(self, wanted: tuple[Shows, ...], allowance: int) -> Iterator[_Origin]:
        """Remembered pages to ask for: all that found a product, and of the rest, those that have waited longest."""
        waiting = [(url, page) for url, page in self._before.items() if url not in self._asked]
        for url, page in sorted(waiting, key=lambda each: (not each[1].found, each[1].asked_on)):
            if page.shows is Shows.PRODUCT or (page.same_as and page.kind == "card"):
                continue
            if page.found or (page.shows in wanted and page.requests <= allowance and self._may_ask(page.kind) > 0):
                allowance -= page.requests
                yield self._remembered(url)

    def _remembered(self, url: str) -> _Origin:
        page = self._before[url]
        way = Way.SITEMAP if page.shows is Shows.SITEMAP else Way.LINK
        today = self._origins.get(url)
        if today and today.lead.way is Way.CARD:
            return today
        return _Origin(
            Lead(url, way, page.kind, narrows=page.kind.startswith("?")), page.parent, page.idle, page.private
        )

    def _explore(self) -> Iterator[list[Request]]:
        while True:
            # A walk that `max_pages` will cut short leaves half of its pages for products.
            most = self._plan.settings.max_pages
            is_hurried = most is not None and len(self._asked) - len(self._products) >= most // 2
            ways = [Way.CARD, Way.SITEMAP_ENTRY, Way.SITEMAP, *Way] if is_hurried else Way
            requests = next(filter(None, map(self._take, ways)), None)
            if requests is None:
                return
            yield requests

    def _take(self, way: Way) -> list[Request]:
        """A few new pages of each kind. Links with one title take turns, since they may all be to one product."""
        taken: list[_Origin] = []
        titles = set()
        for kind, heap in self._waiting[way].items():
            room = min(
                self._may_ask(kind, way), _AT_A_TIME * (self._plan.settings.concurrency if way > Way.VIEW else 1)
            )
            later: list[tuple[int, int, str]] = []
            while heap and room > 0 and len(later) < _AT_A_TIME:
                entry = heapq.heappop(heap)
                origin = self._origins[entry[-1]]
                if origin.lead.way is not way or not self._is_worth_asking(origin):
                    continue
                if origin.lead.title and origin.lead.title in titles:
                    later.append(entry)
                    continue
                titles.add(origin.lead.title)
                taken.append(origin)
                room -= 1
            for entry in later:
                heapq.heappush(heap, entry)
        return self._ask(taken)

    def _may_ask(self, kind: str, way: Way = Way.LINK) -> int:
        """How many more pages of this kind may come to nothing."""
        if not kind:
            return _PATIENCE
        patience = _PATIENCE_WITH_FILTERS if kind.startswith("?") else _PATIENCE
        return (_PATIENCE_WITH_GUESSES if way is Way.GUESS else patience) + self._credit[kind]

    def _is_worth_asking(self, origin: _Origin) -> bool:
        lead = origin.lead
        if lead.url in self._asked or self._products.is_behind(lead):
            return False
        if lead.way in (Way.GUESS, Way.VIEW):
            assert origin.parent
            if self._lists[origin.parent].claimed_total:
                return self._is_short(origin.parent)
            return not self._has_pagers or lead.number > 2
        known = self._before.get(lead.url)
        if known is None or lead.way is Way.NEXT or known.has_failed:
            return True
        if known.same_as:
            return known.same_as not in self._products.urls
        return lead.way is Way.CARD and known.shows is Shows.NOTHING

    def _ask(self, origins: Iterable[_Origin]) -> list[Request]:
        requests = []
        for origin in origins:
            url = origin.lead.url
            if url not in self._asked:
                self._asked.add(url)
                self._asking[url] = origin
                requests.append(
                    Request(url, Role.SITEMAP if origin.lead.way is Way.SITEMAP else Role.OTHER, origin.private)
                )
        return requests

    # Reading a page

    def reads(self, request: Request) -> bool:
        return True

    async def examine(self, request: Request, answer: Answer) -> PageNote:
        origin = self._asking[request.url]
        lead, before, page = origin.lead, self._before.get(request.url), answer.page
        kind = before.kind if before else lead.kind
        record = WalkedPage(self._today, self._today, kind=kind, parent=origin.parent, idle=origin.idle)
        record.private, record.requests = origin.private, 1 + len(answer.redirects)
        if lead.way is Way.SITEMAP:
            record.shows = Shows.SITEMAP
        visit = _Visit(record, request.url)
        trouble = answer.problem
        is_gone = answer.status in GONE_STATUSES
        if page and not (trouble or is_gone):
            page.limits = self._plan.limits
            try:
                if lead.way is Way.SITEMAP:
                    self._read_sitemap(request, page, answer.private, visit)
                elif is_markup(page.body) and not page.is_xml() and self._plan.scope.owns(page.url):
                    self._read_html(request, page, origin, visit)
                if not (visit.product or visit.entries or record.same_as or lead.way is Way.SITEMAP):
                    is_gone = leads_up(request.url, page.url) or says_not_found(page)
                    sign = None if is_gone else block_sign(page, gave_links=True)
                    trouble = sign and f"it is a block, consent or error page: {sign}"
            except (PageLimitError, ValueError) as error:
                trouble = str(error)
        if lead.way is Way.SITEMAP and not visit.leads and request.url.endswith("/robots.txt"):
            visit.leads = [Lead(f"{origin_of(request.url).url}/sitemap.xml", Way.SITEMAP)]
        visit.leads = [each for each in visit.leads if self._is_news(each) and not self._plan.scope.denies(each.url)]
        record.leads_private = answer.private
        is_item = self._settle(visit, origin, answer, trouble, is_gone=is_gone)
        route = Route(moved=answer.moved, vouched=bool(visit.product and page and page.vouched))
        role = Role.ITEM if is_item else Role.OTHER
        return PageNote(role, request.key, request.url, answer.redirects, found=msgspec.json.encode(visit), route=route)

    def _read_sitemap(self, request: Request, page: Page, private: bool, visit: _Visit) -> None:
        for each in self._discovery.read(request, page, private=private).requests:
            if each.role is Role.SITEMAP:
                visit.leads.append(Lead(each.url, Way.SITEMAP))
            elif is_only_a_page(url := without_session(each.url, set()), set(parameters(self._plan.urls[0]))):
                kind = f"{request.url.rpartition('/')[2]} {form_of_path(url)}"
                visit.leads.append(Lead(url, Way.SITEMAP_ENTRY, kind))

    def _read_html(self, request: Request, page: Page, origin: _Origin, visit: _Visit) -> None:
        lead, record, before = origin.lead, visit.page, self._before.get(request.url)
        html = WalkedHtml(page, lead, partial(self._discovery.own_link, request), self._locale)
        is_start = request.url in self._plan.urls
        if is_start:
            visit.language = language_of(page)
        elif html.is_translation(self._language):
            return
        was_product = before is not None and before.shows is Shows.PRODUCT
        product = html.product(before.title if before and was_product else None)
        if (
            product
            and not (product.is_marked_up or was_product or lead.way is Way.CARD)
            and product.title in self._cards
        ):
            product = None  # Its reviews, say, which repeat the title and price. The card leads to its own page.
        if product:
            landed = without_session(page.url, set())
            record.same_as = self._products.url_of(product, landed)
            if landed != request.url and not (self._has_asked_for_products or record.same_as):
                # It may be known under another URL, which must stay its own.
                visit.leads.append(Lead(landed, Way.CARD, "card", product.title, product.prices))
                record.same_as = landed
            if not record.same_as:
                visit.product, visit.url = product, landed
                record.shows, record.title, record.found = Shows.PRODUCT, product.title, True
                if not was_product:
                    visit.leads += html.cards()
            if not is_start:
                return
        cards = list(html.cards())
        visit.leads += cards
        visit.entries = html.entries
        record.found |= any(card.prices not in self._cards.get(card.title, ()) for card in cards)
        if visit.entries and not product:
            record.shows = Shows.CARDS
        first = origin.parent if lead.way in (Way.NEXT, Way.GUESS, Way.VIEW) and origin.parent else request.url
        goes_on = not self._lists[first].entries.issuperset(visit.entries)
        if lead.way is Way.GUESS:
            record.found = goes_on
        if lead.narrows and not record.found:
            return
        if goes_on:
            visit.leads += html.further_pages
        if goes_on and not html.further_pages:
            visit.leads += html.guesses(first)
            if lead.way is Way.LINK:
                visit.claimed_total = html.listing.claimed_total
        if record.found or origin.idle < _MOST_IDLE:
            visit.leads += html.other_links(is_start=is_start, found=record.found)

    def _settle(self, visit: _Visit, origin: _Origin, answer: Answer, trouble: str | None, *, is_gone: bool) -> bool:
        """Say what a page's failure means, and whether `parse` should read the page as an item's."""
        url, way, record = origin.lead.url, origin.lead.way, visit.page
        before = self._before.get(url)
        if before and before.shows is Shows.PRODUCT and not (visit.product or record.same_as):
            # While the site links to a page that is still there, it is the reader that has failed.
            is_unread = url in self._origins and not is_gone and not visit.entries
            has_failed = bool(trouble) or is_unread
            gone_on = None if has_failed else before.gone_on or self._today
            visit.page = replace(before, asked_on=self._today, gone_on=gone_on)
            visit.problem = trouble
            return has_failed or answer.status in GONE_STATUSES
        if url in self._plan.urls and (trouble or answer.status in GONE_STATUSES):
            visit.problem = trouble or f"status {answer.status}"
        elif trouble and trouble != FORBIDDEN:
            is_busy = answer.status is None or answer.status in _BUSY
            is_needed = way in (Way.NEXT, Way.CARD) or bool(before and (before.found or before.shows is Shows.CARDS))
            if is_needed or (is_busy and way is not Way.GUESS and not (before and before.has_failed)):
                visit.problem = trouble
            if before:
                visit.page = replace(before, asked_on=self._today)
            visit.page.has_failed = is_busy or is_needed
            return way is Way.CARD
        return visit.product is not None

    def _is_news(self, lead: Lead) -> bool:
        known = self._origins.get(lead.url)
        return known is None or (lead.way in (Way.CARD, Way.NEXT) and known.lead.way in (Way.LINK, Way.SITEMAP_ENTRY))

    # Keeping count

    def add(self, note: PageNote) -> tuple[list[Request], str | None]:
        visit = msgspec.json.decode(note.found, type=_Visit)
        url, page = note.requested_url, visit.page
        origin = self._asking.pop(url, None) or self._origins.get(url) or _Origin(Lead(url))
        self._asked.update((url, visit.url))
        self._requests += page.requests
        self._language = self._language or visit.language
        first = url
        if origin.lead.way in (Way.NEXT, Way.GUESS, Way.VIEW) and page.parent in self._pages:
            # Such pages are found again each day from their list's first, which stands for them.
            first = page.parent
            self._record(first, replace(self._pages[first], requests=self._pages[first].requests + page.requests))
            self._credit[page.kind] += _EARNED if page.found else -1
        elif visit.url != url:
            self._record(url, replace(page, shows=Shows.NOTHING, found=False, same_as=visit.url))
            self._record(visit.url, replace(page, requests=1))
        else:
            self._record(url, page)
        if page.found and (visit.entries or origin.lead.way is not Way.CARD):
            self._give_credit(first if first != url else page.parent)
        if visit.product:
            self._products.add(visit.url, visit.product)
        if visit.entries:
            self._lists[first].entries.update(visit.entries)
            self._lists[first].claimed_total = self._lists[first].claimed_total or visit.claimed_total
        for lead in visit.leads:
            self._hear_of(_Origin(lead, first, 0 if page.found else page.idle + 1, page.leads_private))
        return [], visit.problem

    def _hear_of(self, origin: _Origin) -> None:
        lead = origin.lead
        if not self._is_news(lead):
            return
        self._origins[lead.url] = origin
        self._has_pagers |= lead.way is Way.NEXT
        rank = 0
        if lead.way is Way.CARD:
            self._cards[lead.title].add(lead.prices)
            self._products.add_card(lead)
            rank = len(_parts(lead.url))  # Of a product's URLs, the plainest is tried first.
        elif lead.way is Way.GUESS and origin.parent:
            rank = -len(self._lists[origin.parent].entries)
        # The checksum makes the pages that are tried a fair sample of their kind, in any order of links.
        path = lead.url.split("/", 3)[-1]  # Without the host, so that a shop is walked in one order wherever it is.
        heapq.heappush(self._waiting[lead.way][lead.kind], (rank, zlib.crc32(path.encode()), lead.url))

    def _record(self, url: str, page: WalkedPage) -> None:
        if old := self._pages.get(url):
            self._credit[old.kind] -= _worth(old)
        self._pages[url] = page
        self._credit[page.kind] += _worth(page)

    def _give_credit(self, url: str | None) -> None:
        """The pages on the way to a find have found it too."""
        while url in self._pages and not self._pages[url].found:
            self._record(url, replace(self._pages[url], found=True))
            url = self._pages[url].parent

    def _is_short(self, url: str) -> bool:
        """Whether a list has given less than it claims, even with its filters and the lists below it."""
        total, parts = self._lists[url].claimed_total, list_of(url)
        if not total or len(self._lists[url].entries) >= total:
            return False
        given = set().union(*(each.entries for other, each in self._lists.items() if parts <= list_of(other)))
        return len(given) < total

    def products_in_sight(self) -> int:
        """How many products the shop has at least, going by its cards, sitemap and totals so far."""
        claimed = (each.claimed_total or 0 for each in self._lists.values())
        entries = (origin.lead for origin in self._origins.values() if origin.lead.way is Way.SITEMAP_ENTRY)
        in_sitemap = sum(self._credit[lead.kind] > 0 for lead in entries)
        return max(len(self._products), sum(map(len, self._cards.values())) + in_sitemap, *claimed)

    def gaps(self) -> Iterator[str]:
        if not self._products and self._pages:
            yield "the walk found no product. If the shop needs its scripts, add `render = {}` to [fetch]"
        in_sitemap = sum(page.shows is Shows.SITEMAP and page.found for page in self._pages.values())
        short = [url for url in self._lists if self._is_short(url)]
        if short and not in_sitemap:
            claimed, given = self._lists[short[0]].claimed_total or 0, len(self._lists[short[0]].entries)
            yield (
                f"the list at {short[0]} claims {counted(claimed, 'item')} and gave {given:,}, with no link to the "
                "rest. Name the shop's sitemap in fetch.sitemaps, or the list's other pages in fetch.urls"
            )

    def memory(self) -> Memory:
        kept = {}
        for url, page in self._pages.items():
            linked_on = self._today if url in self._origins else self._before.get(url, page).linked_on
            if page.shows is Shows.PRODUCT:
                is_kept = page.gone_on is None or self._today - page.gone_on <= _KEPT_WHEN_GONE
            elif page.has_failed:
                is_kept = url in self._origins
            else:
                is_kept = page.found or self._today - linked_on <= _KEPT_WHEN_UNLINKED
            if is_kept:
                kept[url] = replace(page, linked_on=linked_on)
        return Memory(walked=kept)


class _Products:
    """The products that a walk has read, and the tests of whether a link or a page is one of them again."""

    def __init__(self) -> None:
        self.urls: set[str] = set()
        """Where each was read, and the address that it declares."""
        self._count = 0
        self._by_title: defaultdict[str, list[tuple[str, FoundProduct]]] = defaultdict(list)
        self._title_by_part: dict[str, str | None] = {}
        """For each part of the cards' URLs, the title that it goes with. None if it goes with several."""

    def __len__(self) -> int:
        return self._count

    def add(self, url: str, product: FoundProduct) -> None:
        self._count += 1
        self.urls.update((url, product.address))
        self._by_title[product.title].append((url, product))

    def add_card(self, card: Lead) -> None:
        for part in _parts(card.url):
            if self._title_by_part.setdefault(part, card.title) != card.title:
                self._title_by_part[part] = None

    def is_behind(self, lead: Lead) -> bool:
        """Whether the link has a product's title and price, and only adds to its address, as a category's name does."""
        if lead.url in self.urls:
            return True
        for _, product in self._by_title.get(lead.title, ()):
            has_price = not lead.prices or bool(lead.prices & product.prices)
            if has_price and _parts(product.address) <= _parts(lead.url):
                return True
        return False

    def url_of(self, product: FoundProduct, url: str) -> str | None:
        """Where the product on the page at `url` has been read already, if it has."""
        for known_url, known in self._by_title.get(product.title, ()):
            if set(product.keys) <= set(known.keys):
                return known_url
            if product.values == known.values and self._name_one_thing(known, product, url):
                return known_url
        return None

    def _name_one_thing(self, known: FoundProduct, product: FoundProduct, url: str) -> bool:
        """Whether two URLs differ only in parts that other products have too. It is for pages that declare none."""
        if without_session(product.address, set()) != url:
            return False
        ours, theirs = (
            {part for part in _parts(each.address) if self._title_by_part.get(part, each.title) is not None}
            for each in (known, product)
        )
        return bool(ours and theirs) and (ours <= theirs or theirs <= ours)


def _parts(url: str) -> set[str]:
    return {*segments(url), *parameters(url)}


def _worth(page: WalkedPage) -> int:
    """What a page adds to the credit of its kind. Another URL of a product is no sign of a trap."""
    if page.found:
        return _EARNED
    return 0 if page.same_as else -page.requests
