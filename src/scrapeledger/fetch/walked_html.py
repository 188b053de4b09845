"""What one page of a shop shows: its product, its cards, its pager and its other links."""

import re
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from enum import IntEnum
from functools import cached_property

from msgspec import Struct
from selectolax.lexbor import LexborNode

from scrapeledger.fetch.site_links import language_of, links_on
from scrapeledger.fetch.urls import parameters, resolve, segments, with_param
from scrapeledger.page.markup import visible_text
from scrapeledger.page.page import Page
from scrapeledger.products.identity import likeness
from scrapeledger.products.listing import ProductList, figures_of, place_of
from scrapeledger.products.reader import read_products
from scrapeledger.products.regions import labels
from scrapeledger.products.values import ProductValues, is_priced, value_in
from scrapeledger.products.words import NEXT_PAGE

_LIKE_TITLE = 0.7
_FULL_PAGE = 6
"""The fewest cards that a shop puts on a page before it starts another."""
_DIGITS = re.compile(r"\d+")
_NEXT_WORDS = re.compile(rf"\b(?:{NEXT_PAGE})\b|^[>›»→]$|次", re.IGNORECASE)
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
    type: LinkType = LinkType.LINK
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
        if entries and self._link.continues_a_list:
            return True
        if not entries or _prices(rows) & self.listing.other_prices:
            return False
        if _is_marked_up(rows):
            names = map(visible_text, self._page.html.css("h1, title"))
            # For search engines, a category may be marked up as one product, with the lowest of its prices.
            is_a_cards_price = any(_prices(rows) & self.listing.cards[url].prices for url in entries)
            is_a_range = "sku" not in rows[0] and "AggregateOffer" in self._page.text
            is_category = is_a_range and self._link.type is not LinkType.CARD
            is_category &= is_a_cards_price or bool(self.further_pages)
            return len(entries) > 1 and (is_category or not any(_is_like(_title(rows), name) for name in names))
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
            title = max(map(visible_text, anchors), key=len)[:200]
            is_of_pager = has_pager and not any(map(str.isalpha, title)) and not anchors[0].css_first("img")
            if url in self.listing.cards or is_of_pager:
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
                kind = f"{place} {form_of_path(url)} {names}"
            yield Link(url, LinkType.LINK, "" if is_start else kind, title, narrows=narrows and not is_start)

    def _is_view(self, url: str) -> bool:
        """Whether the link only sorts, sizes or searches this page."""
        added = [pair for pair in parameters(url) if pair not in parameters(self._page.url)]
        views = list(filter(_VIEW.fullmatch, added))
        rest = [pair for pair in added if pair not in views and not _PAGING_NAME.match(f"?{pair}")]
        return bool(views) and not rest and segments(url) == segments(self._page.url)


def _is_like(title: str, other: str) -> bool:
    """Whether either title has most of the other's words. A card often cuts a title short."""
    return max(likeness(title, [other]), likeness(other, [title])) >= _LIKE_TITLE


def form_of_path(url: str) -> str:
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
