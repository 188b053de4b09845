"""Proposals for a site's HTML: a whole shop, a product's page, a list, a sitemap, and pages that scripts fill in."""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from itertools import chain

from scrapeledger.commands.init.cards import CardList, fields_for, find_lists, link_rule, word_overlap
from scrapeledger.commands.init.currency import currency_line
from scrapeledger.commands.init.paging import add_html_paging
from scrapeledger.commands.init.proposal import Coverage, Proposal
from scrapeledger.commands.init.site import SitePreview
from scrapeledger.config.editing import SettingLine
from scrapeledger.errors import Error
from scrapeledger.fetch.sitemaps import Sitemap, read_sitemap
from scrapeledger.learn.areas import spread
from scrapeledger.page.page import Page
from scrapeledger.page.rules import LinkReader
from scrapeledger.products.identity import Identity, likeness
from scrapeledger.products.reader import read_products
from scrapeledger.products.values import ProductValues, is_priced, value_in

_PRODUCT_FOLDER = re.compile(r"/(?:p|dp|products?|produkte?|produits?|productos?|prodott[oi]|items?)/")
_DEEPEST_INDEX = 2
_SAMPLE_PAGES = 5
_SAME_TITLE = 0.8
_RENDER = SettingLine("render", {}, 'load each page in a browser; { wait_for = ".price" } waits for an element')
_NO_PRODUCT = (
    "no product was found. For any other list, remove the source file and run init again with a value from the page "
    "for each field, as in --example title=TEXT. Or fill in [extract.fields]."
)

_lists_on = lru_cache(maxsize=2)(find_lists)


def from_html(site: SitePreview) -> Iterator[Proposal]:
    """The proposals for a start page that is not JSON, CSV or XML. The best is first."""
    yield from from_sitemap(site)
    yield from _from_products(site)
    # A page with no product or price of its own may be a menu, as where a shop is in a folder of its site.
    if not (site.is_home_page or read_products(site.page) or any(found.is_priced for found in _lists_on(site.page))):
        yield from _from_walk(site)
    fallback = unfinished()
    if site.page.html.css_first("script:not([type*=json])"):
        fallback.fetch.append(_RENDER._replace(active=False))
        try:
            rendered = site.in_browser()
        except Error as error:
            fallback.problems[0] += f" If scripts fill the page in: {' '.join(str(error).split())}"
        else:
            for proposal in _from_products(rendered):
                yield replace(proposal, kind=f"{proposal.kind} that scripts fill in", fetch=[*proposal.fetch, _RENDER])
    yield fallback


def _from_products(site: SitePreview) -> Iterator[Proposal]:
    if site.is_home_page:  # Its own list is seldom more than a few featured products.
        yield from _from_walk(site)
    # A list that shows no price may be a mere menu, which `from_list` will find out.
    is_priced_list = _is_list(site.page) and _lists_on(site.page)[0].is_priced
    if read_products(site.page) and not is_priced_list:
        yield Proposal("a product page", sample=[site.page])
    yield from from_list(site)


def _from_walk(site: SitePreview) -> Iterator[Proposal]:
    """A source with `walk = true`, if the first pages of that walk have any product."""
    sample = site.walk()
    if not sample.products:
        return
    walk = SettingLine("walk", True, "follow the shop's own links and sitemap, and find its products")
    proposal = Proposal("a shop", [walk], sample=sample.products, problems=[f"{gap}." for gap in sample.gaps])
    proposal.coverage = Coverage(sample.expected, goes_on=not sample.is_whole)
    rows = [row for page in sample.products for row in read_products(page) if "price_cents" in row]
    if rows and not any("currency" in row for row in rows):
        proposal.fields.append(currency_line(sample.products[0], [row["price_cents"].raw or "" for row in rows]))
    yield proposal


def from_list(site: SitePreview) -> Iterator[Proposal]:
    """Sources that read the products of the start page's list, from their cards or from their own pages."""
    for found in _lists_on(site.page) if _is_list(site.page) else []:
        by_links = list(_by_links(site, found))
        by_cards = _by_cards(site, found) if found.is_priced else []
        # Cards take fewer requests, but a page's markup is the better evidence.
        prices = [row["price_cents"] for each in by_links for page in each.sample for row in _priced_products(page)]
        has_markup = any(price.branch != "visible" for price in prices)
        for proposal in chain(by_links, by_cards) if has_markup else chain(by_cards, by_links):
            if found.is_aside:
                proposal.problems.append(
                    "the only list found is a carousel, a menu or the like. Start from another page."
                )
            yield proposal


def unfinished(kind: str = "a page with no product in sight", problem: str = _NO_PRODUCT) -> Proposal:
    """A source for a person to finish."""
    fields = [
        SettingLine("source_id", {"url": True}, "each item's key", active=False),
        SettingLine("title", {"css": "h1"}, active=False),
        SettingLine("currency", {"value": "EUR"}, active=False),
        SettingLine("price_cents", {"css": ".price"}, active=False),
    ]
    required = SettingLine("required", ["price_cents"], "so that a block page changes nothing", active=False)
    return Proposal(kind, extract=[required], fields=fields, problems=[problem])


def _priced_products(page: Page) -> list[ProductValues]:
    return list(filter(is_priced, read_products(page))) if page.status == 200 else []


def _is_list(page: Page) -> bool:
    """Whether the page is a list. A product's page may have cards too, and the reader may find a product on a list."""
    lists, products = _lists_on(page), read_products(page)
    if not lists:
        return False
    cards = lists[0].cards

    def is_on_a_card(title: str) -> bool:
        return lists[0].is_priced and any(word_overlap(title, card.value("title")) > _SAME_TITLE for card in cards)

    headings = [node.text(separator=" ") for node in page.html.css("h1")]
    if len(headings) >= len(cards):
        headings = []  # They may be the cards' own.
    # A product is among those "often bought together". But a short name, such as "Gift card", may be a range's too.
    if not products:
        return not any(is_on_a_card(text) for text in headings if len(text.split()) > 3)
    title = str(value_in(products[0], "title") or "")
    is_named = likeness(title, [*Identity(page).titles, *headings]) >= _SAME_TITLE
    if is_on_a_card(title):
        return not is_named
    if is_named and "sku" in products[0]:
        return False
    if not is_priced(products[0]):
        return not lists[0].is_aside
    price = products[0]["price_cents"]
    is_a_cards = price.branch == "visible" and price.value in [card.value("price_cents") for card in cards]
    return is_a_cards and len(cards) > 2 and not lists[0].is_aside


def _by_cards(site: SitePreview, found: CardList) -> Iterator[Proposal]:
    for fields in fields_for(site.source, found):
        proposal = Proposal("a list of product cards", fields=fields, cards=found.cards)
        proposal.extract = [
            SettingLine("items", found.rule, "a row for each match"),
            SettingLine("reader", "product", "it reads from each card the fields that have no rule"),
        ]
        proposal.sample = add_html_paging(site, proposal, found.rule)
        yield proposal


def _by_links(site: SitePreview, found: CardList) -> Iterator[Proposal]:
    links = link_rule(found)
    if links is None:
        return
    reader = LinkReader(site.source, "fetch.links", (links,))
    urls = spread(_own(site, reader.read(site.page)), _SAMPLE_PAGES)
    # Two pages are enough to show that a list is not one of products.
    if any(map(_priced_products, filter(None, map(site.look_at, urls[:2])))):
        proposal = Proposal("a list of links to products", [SettingLine("links", links, "the products' pages")])
        proposal.cards = found.cards
        proposal.sample = list(filter(None, map(site.look_at, urls)))
        lists = [page for page in add_html_paging(site, proposal, found.rule) if page.status == 200]
        count = sum(len(set(reader.read(page))) for page in lists)
        proposal.coverage = replace(proposal.coverage, count=count)
        yield proposal


def _as_sitemap(page: Page) -> Sitemap | None:
    if b"<html" in page.body[:2000].lower():
        return None
    sitemap = read_sitemap(page.url, page.body)
    return sitemap if sitemap.pages or sitemap.sitemaps else None


def from_sitemap(site: SitePreview) -> Iterator[Proposal]:
    """A source that reads the product pages which the start page lists, if that is a sitemap."""
    sitemap = _as_sitemap(site.page)
    if sitemap is None:
        return
    has_more_parts = False
    for _ in range(_DEEPEST_INDEX):
        parts = sorted(_own(site, sitemap.sitemaps), key=lambda url: "produ" not in url.rpartition("/")[2].lower())
        has_more_parts |= len(parts) > 1
        if parts and not sitemap.pages and (part := site.look_at(parts[0])):
            sitemap = _as_sitemap(part) or Sitemap()
    urls = _own(site, sitemap.pages)
    # Products are often spread over folders of any name, so only a folder that is plainly theirs limits the rows.
    folders = {found[0] for url in urls if (found := _PRODUCT_FOLDER.search(url))}
    if folders:
        urls = list(filter(_PRODUCT_FOLDER.search, urls))
    # The first entries tend to be the home page and the categories.
    sample = list(filter(None, map(site.look_at, spread(urls[::-1], _SAMPLE_PAGES))))
    products = sum(bool(read_products(page)) for page in sample)
    proposal = unfinished("a sitemap or feed")
    if products:
        coverage = Coverage(len(urls) * products // len(sample), goes_on=has_more_parts, is_estimate=True)
        proposal = Proposal("a sitemap", sample=sample, coverage=coverage)
    proposal.start_key = "sitemaps"
    proposal.fetch.append(SettingLine("deny", ["/blog/"], "URLs that need not be fetched", active=False))
    if folders:
        proposal.extract.append(SettingLine("match", "|".join(sorted(folders)), "only these URLs give rows"))
    yield proposal


def _own(site: SitePreview, links: list[str]) -> list[str]:
    return list(dict.fromkeys(url for link in links if (url := site.own_link(site.page.url, link))))
