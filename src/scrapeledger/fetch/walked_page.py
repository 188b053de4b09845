"""Reading each page of a walk in the light of the products and lists that are already known."""

from collections import defaultdict
from dataclasses import dataclass, field
from datetime import date
from functools import partial

from msgspec import Struct
from msgspec.structs import replace

from scrapeledger.archive.model import GONE_STATUSES, Role
from scrapeledger.fetch.client import LiveExchange
from scrapeledger.fetch.discovery import Discovery, list_of
from scrapeledger.fetch.downloader import FORBIDDEN
from scrapeledger.fetch.memory import Request, Shows, WalkedPage
from scrapeledger.fetch.plan import CrawlPlan
from scrapeledger.fetch.site_links import is_only_a_page, language_of, without_session
from scrapeledger.fetch.urls import origin_of, parameters, url_parts
from scrapeledger.fetch.walked_html import FoundProduct, Link, LinkType, WalkedHtml, form_of_path
from scrapeledger.formats.text import is_markup
from scrapeledger.page.block_pages import block_sign, says_not_found
from scrapeledger.page.links import leads_up
from scrapeledger.page.page import Page, PageLimitError

_BUSY = (408, 429, 502, 503, 504)
_MOST_IDLE = 5
"""After so many pages in a row that find nothing, their links are not followed."""


class WalkResult(Struct, omit_defaults=True):
    """What a walk learned from one page. It is stored with the capture, so that a walk can be resumed."""

    page: WalkedPage
    url: str
    """Where the page is remembered: for a product, after any redirect."""
    links: list[Link] = []
    """The links that were new to the walk."""
    product: FoundProduct | None = None
    entries: list[int] = []
    claimed_total: int | None = None
    language: str = ""
    problem: str | None = None


@dataclass(slots=True)
class QueuedLink:
    """A link that may be asked for, with where it was found."""

    link: Link
    parent: str | None = None
    """The page that gave it. For a list's further page, that list's first."""
    idle: int = 0
    private: bool = False


@dataclass
class _List:
    """All the pages of one list."""

    entries: set[int] = field(default_factory=set)
    claimed_total: int | None = None


class ShopReader:
    """Reads the pages of a walk. It keeps the products, cards and lists so far, to tell what is new on each page."""

    def __init__(self, plan: CrawlPlan, discovery: Discovery, locale: str | None, today: date) -> None:
        self.product_count = 0
        self.product_urls: set[str] = set()
        """Where each product was read, and the address that it declares."""
        self.card_prices: defaultdict[str, set[frozenset[str]]] = defaultdict(set)
        """The prices that cards have shown, by title."""
        self.lists: defaultdict[str, _List] = defaultdict(_List)
        """By the URL of each list's first page."""
        self.has_asked_for_products = False
        """The remembered products have been asked for, so any other is new."""
        self._plan = plan
        self._discovery = discovery
        self._locale = locale
        self._today = today
        self._language = ""
        self._by_title: defaultdict[str, list[tuple[str, FoundProduct]]] = defaultdict(list)
        self._title_by_part: dict[str, str | None] = {}
        """For each part of the cards' URLs, the title that it goes with. None if it goes with several."""

    def add(self, result: WalkResult, first_url: str) -> None:
        """Take in a page that is stored. `first_url` is the first page of its list."""
        self._language = self._language or result.language
        if product := result.product:
            self.product_count += 1
            self.product_urls.update((result.url, product.address))
            self._by_title[product.title].append((result.url, product))
        if result.entries:
            whole = self.lists[first_url]
            whole.entries.update(result.entries)
            whole.claimed_total = whole.claimed_total or result.claimed_total

    def add_card(self, card: Link) -> None:
        self.card_prices[card.title].add(card.prices)
        for part in url_parts(card.url):
            if self._title_by_part.setdefault(part, card.title) != card.title:
                self._title_by_part[part] = None

    def read(
        self,
        queued: QueuedLink,
        exchange: LiveExchange,
        page: Page | None,
        before: WalkedPage | None,
        *,
        is_linked: bool,
    ) -> tuple[WalkResult, bool]:
        """What a page shows, and whether `parse` should read it as an item's.

        `before` is what an earlier walk knew of it, and `is_linked` says that a link has led to it today.
        """
        url, link_type = queued.link.url, queued.link.type
        kind = before.kind if before else queued.link.kind
        record = WalkedPage(self._today, self._today, kind=kind, parent=queued.parent, idle=queued.idle)
        record.private, record.leads_private = queued.private, exchange.private
        record.requests += len(exchange.redirects)
        if link_type is LinkType.SITEMAP:
            record.shows = Shows.SITEMAP
        result = WalkResult(record, url)
        problem = exchange.problem
        is_gone = has_gone_status = exchange.status in GONE_STATUSES
        if page and not (problem or is_gone):
            page.limits = self._plan.limits
            try:
                if link_type is LinkType.SITEMAP:
                    self._read_sitemap(page, exchange.private, result)
                elif is_markup(page.body) and not page.is_xml() and self._plan.scope.owns(page.url):
                    self._read_html(page, queued, before, result)
                if not (result.product or result.entries or record.same_as or link_type is LinkType.SITEMAP):
                    is_gone = leads_up(url, page.url) or says_not_found(page, is_linked=is_linked)
                    sign = None if is_gone else block_sign(page, gave_links=True)
                    problem = sign and f"it is a block, consent or error page: {sign}"
            except (PageLimitError, ValueError) as error:
                problem = str(error)
        if link_type is LinkType.SITEMAP and not result.links and url.endswith("/robots.txt"):
            result.links = [Link(f"{origin_of(url).url}/sitemap.xml", LinkType.SITEMAP)]

        if before and before.shows is Shows.PRODUCT and not (result.product or record.same_as):
            # While the site links to a page that is still there, it is the reader that has failed.
            has_failed = bool(problem) or (is_linked and not is_gone and not result.entries)
            gone_on = None if has_failed else before.gone_on or self._today
            result.page = replace(before, asked_on=self._today, gone_on=gone_on)
            result.problem = problem
            return result, has_failed or has_gone_status
        if url in self._plan.urls and (problem or has_gone_status):
            result.problem = problem or f"status {exchange.status}"
        elif problem and problem != FORBIDDEN:
            is_busy = exchange.status is None or exchange.status in _BUSY
            was_useful = before is not None and (before.found or before.shows is Shows.CARDS)
            is_needed = was_useful or link_type in (LinkType.NEXT, LinkType.CARD)
            if is_needed or (is_busy and link_type is not LinkType.GUESS and not (before and before.has_failed)):
                result.problem = problem
            if before:
                result.page = replace(before, asked_on=self._today)
            result.page.has_failed = is_busy or is_needed
            return result, link_type is LinkType.CARD
        return result, result.product is not None

    def _read_sitemap(self, page: Page, private: bool, result: WalkResult) -> None:
        request = Request(result.url, Role.SITEMAP)
        for each in self._discovery.read(request, page, private=private).requests:
            if each.role is Role.SITEMAP:
                result.links.append(Link(each.url, LinkType.SITEMAP))
            elif is_only_a_page(url := without_session(each.url, set()), set(parameters(self._plan.urls[0]))):
                kind = f"{request.url.rpartition('/')[2]} {form_of_path(url)}"
                result.links.append(Link(url, LinkType.SITEMAP_ENTRY, kind))

    def _read_html(self, page: Page, queued: QueuedLink, before: WalkedPage | None, result: WalkResult) -> None:
        link, record, request = queued.link, result.page, Request(result.url)
        html = WalkedHtml(page, link, partial(self._discovery.own_link, request), self._locale)
        is_start = request.url in self._plan.urls
        if is_start:
            result.language = language_of(page)
        elif html.is_translation(self._language):
            return
        was_product = before is not None and before.shows is Shows.PRODUCT
        product = html.product(before.title if before and was_product else None)
        is_expected = was_product or link.type is LinkType.CARD
        if product and not (product.is_marked_up or is_expected) and product.title in self.card_prices:
            product = None  # A page such as its reviews repeats the title and price. The card leads to its own.
        if product:
            landed = without_session(page.url, set())
            record.same_as, record.title = self._known_url(product, landed), product.title
            if landed != request.url and not (self.has_asked_for_products or record.same_as):
                # It may be known under another URL, which must stay its own.
                result.links.append(Link(landed, LinkType.CARD, "card", product.title, product.prices))
                record.same_as = landed
            if not record.same_as:
                result.product, result.url = product, landed
                record.shows, record.found = Shows.PRODUCT, True
                if not was_product:
                    result.links += html.cards()
            if not is_start:
                return
        cards = list(html.cards())
        result.links += cards
        result.entries = html.entries
        record.found |= any(card.prices not in self.card_prices.get(card.title, ()) for card in cards)
        if result.entries and not product:
            record.shows = Shows.CARDS
        first = queued.parent if link.continues_a_list and queued.parent else request.url
        goes_on = not self.lists[first].entries.issuperset(result.entries)
        if link.type is LinkType.GUESS:
            record.found = goes_on
        if link.narrows and not record.found:
            return
        if goes_on:
            result.links += html.further_pages
        if goes_on and not html.further_pages:
            result.links += html.guesses(first)
            if link.type is LinkType.LINK:
                result.claimed_total = html.listing.claimed_total
        if record.found or queued.idle < _MOST_IDLE:
            result.links += html.other_links(is_start=is_start, found=record.found)

    def is_short(self, url: str) -> bool:
        """Whether a list has given less than it claims, even with its filters and the lists below it."""
        total, parts = self.lists[url].claimed_total, list_of(url)
        if not total or len(self.lists[url].entries) >= total:
            return False
        given = set().union(*(each.entries for other, each in self.lists.items() if parts <= list_of(other)))
        return len(given) < total

    def has_product_at(self, link: Link) -> bool:
        """Whether the link has a product's title and price, and only adds to its address, as a category's name does."""
        if link.url in self.product_urls:
            return True
        for _, product in self._by_title.get(link.title, ()):
            has_price = not link.prices or bool(link.prices & product.prices)
            if has_price and url_parts(product.address) <= url_parts(link.url):
                return True
        return False

    def has_shown(self, url: str, title: str) -> bool:
        """Whether today's page at this URL has a product of this title. A home page may feature another each day."""
        return any(url in (known_url, product.address) for known_url, product in self._by_title.get(title, ()))

    def _known_url(self, product: FoundProduct, url: str) -> str | None:
        """Where the product on the page at `url` has been read already, if it has."""
        for known_url, known in self._by_title.get(product.title, ()):
            if set(product.keys) <= set(known.keys):
                return known_url
            if product.values == known.values and self._are_one_product(known, product, url):
                return known_url
        return None

    def _are_one_product(self, known: FoundProduct, product: FoundProduct, url: str) -> bool:
        """Whether two URLs differ only in parts that other products have too. It is for pages that declare none."""
        if without_session(product.address, set()) != url:
            return False
        ours, theirs = (
            {part for part in url_parts(each.address) if self._title_by_part.get(part, each.title) is not None}
            for each in (known, product)
        )
        return bool(ours and theirs) and (ours <= theirs or theirs <= ours)
