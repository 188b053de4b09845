"""Reading a page of a walk: the product that it shows, or else its cards, its pager and its other links."""

import re
import zlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from datetime import date
from enum import IntEnum
from functools import cached_property, partial

import msgspec
from msgspec import Struct
from msgspec.structs import replace
from selectolax.lexbor import LexborNode

from scrapeledger.archive.model import GONE_STATUSES, Role
from scrapeledger.fetch.client import LiveExchange
from scrapeledger.fetch.discovery import Discovery, list_of
from scrapeledger.fetch.downloader import FORBIDDEN
from scrapeledger.fetch.memory import Request, Shows, WalkedPage
from scrapeledger.fetch.plan import CrawlPlan
from scrapeledger.fetch.site_links import is_only_a_page, language_of, links_on, without_session
from scrapeledger.fetch.urls import origin_of, parameters, resolve, segments, with_param
from scrapeledger.formats.text import is_markup
from scrapeledger.page.block_pages import block_sign, says_not_found
from scrapeledger.page.links import leads_up
from scrapeledger.page.markup import visible_text
from scrapeledger.page.page import Page, PageLimitError
from scrapeledger.products.identity import likeness
from scrapeledger.products.listing import ProductList, figures_of, place_of
from scrapeledger.products.reader import read_products
from scrapeledger.products.regions import labels
from scrapeledger.products.values import ProductValues, is_priced, value_in

_BUSY = (408, 429, 502, 503, 504)
_MOST_IDLE = 5
"""After so many pages in a row that find nothing, their links are not followed."""
_LIKE_TITLE = 0.7
_FULL_PAGE = 6
"""The fewest cards that a shop puts on a page before it starts another."""
_DIGITS = re.compile(r"\d+")
_NEXT_WORDS = re.compile(
    r"\b(?:next|weiter|nächste|suivante?|siguiente|successiv[ao]|próxim[ao]|volgende|następna|nästa)\b"
    r"|(?:load|show) more|^[>›»→]$|次",
    re.IGNORECASE,
)
_VIEW = re.compile(
    r"(?:.*(?:sort|order|limit|per.?page|page.?size|search|keyword|price|rating).*|dir|direction|filter[._\[%].*)=.*"
    r"|.*=(?:grid|list|table|asc|desc|all)",
    re.IGNORECASE,
)
_PAGING_NAME = re.compile(r"[?&;](page\w{0,7}|current_?page|pg|pn|p|start|offset)=", re.IGNORECASE)
_IN_PATH = "/page/"
_PLACE_FIELDS = ("source_id", "product_url", "category")


class LinkType(IntEnum):
    """The types of link, in the order in which a walk takes them."""

    NEXT = 0
    """A further page of a list."""
    LINK = 1
    SITEMAP = 2
    GUESS = 3
    """A list's next page by a usual URL, where the pager is a script."""
    VIEW = 4
    """A list in another order or size, where its further pages cannot be had."""
    CARD = 5
    SITEMAP_ENTRY = 6


class Link(Struct, frozen=True, omit_defaults=True, gc=False):
    """A link that a walk has found. It is stored with the page that it is on."""

    url: str
    type: LinkType = msgspec.field(default=LinkType.LINK, name="way")
    kind: str = ""
    """The same for similar links, which are given up together. Empty for one that is always followed."""
    title: str = ""
    prices: frozenset[str] = frozenset()
    narrows: bool = False
    """It adds a parameter to a list, as a filter does."""
    number: int = 1
    """For a guess, which page of its list it is."""

    @property
    def continues_a_list(self) -> bool:
        return self.type in (LinkType.NEXT, LinkType.GUESS, LinkType.VIEW)


class FoundProduct(Struct, frozen=True, gc=False):
    """What tells the product on a page from others."""

    keys: tuple[str, ...]
    title: str
    address: str
    """The URL that its page declares, or else the page's own."""
    prices: frozenset[str]
    values: int
    """A checksum of all that was read, apart from where."""
    is_marked_up: bool


class WalkResult(Struct, omit_defaults=True):
    """What a walk learned from one page. It is stored with the capture, so that a walk can be resumed."""

    page: WalkedPage
    url: str
    """Where the page is remembered: for a product, after any redirect."""
    links: list[Link] = msgspec.field(default=[], name="leads")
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
                    is_gone = leads_up(url, page.url) or says_not_found(page)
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
                kind = f"{request.url.rpartition('/')[2]} {_form_of_path(url)}"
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
            record.same_as = self._known_url(product, landed)
            if landed != request.url and not (self.has_asked_for_products or record.same_as):
                # It may be known under another URL, which must stay its own.
                result.links.append(Link(landed, LinkType.CARD, "card", product.title, product.prices))
                record.same_as = landed
            if not record.same_as:
                result.product, result.url = product, landed
                record.shows, record.title, record.found = Shows.PRODUCT, product.title, True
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


class WalkedHtml:
    """The HTML of one page. `own_link` gives a link as it would be asked for, or None if the source leaves it out."""

    def __init__(self, page: Page, link: Link, own_link: Callable[[str], str | None], locale: str | None) -> None:
        self._page = page
        self._link = link
        self._own_link = own_link
        self._locale = locale

    @cached_property
    def _links(self) -> dict[str, list[LexborNode]]:
        return links_on(self._page, self._link.url, self._own_link)

    @cached_property
    def listing(self) -> ProductList:
        return ProductList(self._page, self._links)

    @cached_property
    def entries(self) -> list[int]:
        """A checksum for each card of the main list. A card's URL may differ from page to page, so that is no part."""
        cards = Counter(self.listing.cards[url] for url in self.listing.entries)
        return [_checksum(card.title, sorted(card.prices), n) for card, times in cards.items() for n in range(times)]

    def product(self, former_title: str | None) -> FoundProduct | None:
        """The page's own product, if it has one. `former_title` is that of the product it showed to an earlier walk.

        It sets `Page.vouched` if that title, or the card that led here, shows that the page is a product's.
        """
        page, link = self._page, self._link
        if former_title or link.prices:
            page.vouched = True
            rows = read_products(page, locale=self._locale)
            if rows and former_title and _is_like(former_title, _title(rows)):
                return _product(rows)
            if rows and _is_like(link.title, _title(rows)) and _prices(rows) & link.prices and not self._is_list(rows):
                return _product(rows)
            page.vouched = False
            if not rows:
                return None
        rows = read_products(page, locale=self._locale)
        if not rows or self._is_list(rows):
            return None
        is_on_a_card = link.type is LinkType.CARD and _is_like(link.title, _title(rows))
        return _product(rows) if is_on_a_card or _is_marked_up(rows) or is_priced(rows[0]) else None

    def _is_list(self, rows: list[ProductValues]) -> bool:
        """Whether what the reader took for the page's product is only one of its cards."""
        entries = self.listing.entries
        if not entries or _prices(rows) & self.listing.other_prices:
            return False
        if _is_marked_up(rows):
            names = map(visible_text, self._page.html.css("h1, title"))
            return len(entries) > 1 and not any(_is_like(_title(rows), name) for name in names)
        is_on_a_card_with_no_price = self._link.type is LinkType.CARD and not self._link.prices
        return is_priced(rows[0]) or not ("sku" in rows[0] or is_on_a_card_with_no_price)

    def is_translation(self, language: str) -> bool:
        """Whether it names another page as its version in the walk's own language."""
        if not language or language_of(self._page) == language:
            return False
        for node in self._page.html.css("link[rel~=alternate][hreflang][href]"):
            is_ours = language.startswith((node.attributes["hreflang"] or "-").lower())
            if is_ours and resolve(self._page.url, node.attributes["href"] or "") != self._page.url:
                return True
        return False

    def cards(self) -> Iterator[Link]:
        for url, card in self.listing.cards.items():
            if not self._is_view(url):
                yield Link(url, LinkType.CARD, "card", card.title, card.prices)

    @cached_property
    def further_pages(self) -> list[Link]:
        """The links of the list's pager: its "next", and the numbered ones that have the same form."""
        if not self.entries:
            return []
        links = {url: anchors for url, anchors in self._links.items() if url not in self.listing.cards}
        numbered = {url: text for url, anchors in links.items() if (text := visible_text(anchors[0])).isdecimal()}
        next_links = [url for url, anchors in links.items() if any(map(_is_next_link, anchors))]
        samples = next_links or [url for url, text in numbered.items() if text == "2" and not self._is_view(url)]
        if self._link.type is LinkType.NEXT:
            samples = [*samples, self._link.url]
        forms = set(map(_form, samples))
        urls = next_links + [url for url, text in numbered.items() if text != "1" and _form(url) in forms]
        return [Link(url, LinkType.NEXT) for url in dict.fromkeys(urls) if url != self._page.url]

    def guesses(self, first_url: str) -> Iterator[Link]:
        """Where the next page may be, for a list that has no link to it. The page's scripts may name the parameter."""
        if self._link.type is LinkType.GUESS:
            names = [self._link.kind]
        elif self._link.type is LinkType.LINK and (self.listing.claimed_total or len(self.entries) >= _FULL_PAGE):
            names = list(dict.fromkeys([*_PAGING_NAME.findall(self._page.text)[:50], "page", "p", _IN_PATH]))
        else:
            return
        number = self._link.number + 1
        for name in names:
            if name == _IN_PATH:
                address, mark, query = first_url.partition("?")
                url = f"{address.rstrip('/')}{_IN_PATH}{number}{'/' * address.endswith('/')}{mark}{query}"
            elif name.lower() in ("start", "offset"):
                url = with_param(first_url, name, (number - 1) * len(self.entries))
            else:
                url = with_param(first_url, name, number)
            if own := self._own_link(url):
                yield Link(own, LinkType.GUESS, name, number=number)

    def other_links(self, *, is_start: bool, found: bool) -> Iterator[Link]:
        """The links that are neither cards nor part of the pager. `found` says whether the page had a new card."""
        has_pager = bool(self.further_pages) or self._link.type is LinkType.NEXT
        hides_more = bool(self.entries) and not has_pager and self.listing.claimed_total is not None
        here = segments(self._page.url)
        for url, anchors in self._links.items():
            title = visible_text(anchors[0])[:200]
            if url in self.listing.cards or (has_pager and not any(map(str.isalpha, title))):
                continue
            added = [pair for pair in parameters(url) if pair not in parameters(self._page.url)]
            names = "&".join(sorted(pair.partition("=")[0] for pair in added))
            if self._is_view(url):
                if hides_more:
                    yield Link(url, LinkType.VIEW, f"?{names}", narrows=True)
                continue
            parts = segments(url)
            narrows = parts == here and bool(self.entries) and set(parameters(url)) > set(parameters(self._page.url))
            place = f"{_checksum(place_of(anchors[0])):x}"
            if narrows:
                kind = f"?{names}"
            elif self.entries and not found:
                kind = place  # Filters in the path have a new form at each level.
            elif here and parts[: len(here)] == here:
                kind = f"{place} {len(parts)} {names}"
            else:
                kind = f"{place} {_form_of_path(url)} {names}"
            yield Link(url, LinkType.LINK, "" if is_start else kind, title, narrows=narrows and not is_start)

    def _is_view(self, url: str) -> bool:
        """Whether the link only sorts, sizes or searches this page."""
        added = [pair for pair in parameters(url) if pair not in parameters(self._page.url)]
        views = list(filter(_VIEW.fullmatch, added))
        rest = [pair for pair in added if pair not in views and not _PAGING_NAME.match(f"?{pair}")]
        return bool(views) and not rest and segments(url) == segments(self._page.url)


def url_parts(url: str) -> set[str]:
    """The segments of its path, and its parameters."""
    return {*segments(url), *parameters(url)}


def _is_like(title: str, other: str) -> bool:
    """Whether either title has most of the other's words. A card often cuts a title short."""
    return max(likeness(title, [other]), likeness(other, [title])) >= _LIKE_TITLE


def _form_of_path(url: str) -> str:
    """Its depth and its top folder, which pages of one sort share."""
    parts = segments(url)
    return f"{_DIGITS.sub('0', parts[0]) if len(parts) > 1 else ''}/{len(parts)}"


def _form(url: str) -> str:
    return _DIGITS.sub("0", url)


def _is_next_link(anchor: LexborNode) -> bool:
    attributes = anchor.attributes
    if "next" in (attributes.get("rel") or "").lower().split():
        return True
    if not _DIGITS.search(attributes.get("href") or "") and "?" not in (attributes.get("href") or ""):
        return False
    texts = (visible_text(anchor), attributes.get("aria-label") or "", attributes.get("title") or "", labels(anchor))
    return any(len(text) <= 30 and _NEXT_WORDS.search(text.strip()) for text in texts)


def _product(rows: list[ProductValues]) -> FoundProduct:
    values = sorted((name, str(found.value)) for name, found in rows[0].items() if name not in _PLACE_FIELDS)
    return FoundProduct(
        keys=tuple(sorted(str(value_in(row, "source_id")) for row in rows)),
        title=_title(rows),
        address=str(value_in(rows[0], "product_url")),
        prices=_prices(rows),
        values=_checksum(values),
        is_marked_up=_is_marked_up(rows),
    )


def _title(rows: list[ProductValues]) -> str:
    return str(value_in(rows[0], "title") or "")


def _prices(rows: list[ProductValues]) -> frozenset[str]:
    return frozenset(figures_of(str(value_in(row, "price_cents"))) for row in rows if is_priced(row))


def _is_marked_up(rows: list[ProductValues]) -> bool:
    """Whether the page declares an offer, and does not only show one."""
    found = (rows[0][name] for name in ("price_cents", "in_stock", "sku") if name in rows[0])
    return any(each.branch not in ("visible", "url") for each in found)


def _checksum(*values: object) -> int:
    return zlib.crc32(ascii(values).encode())
