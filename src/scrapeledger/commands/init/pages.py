"""A source for an HTML page: a product, a list, a way to a sitemap, or a page that scripts fill in."""

import re
from collections import Counter
from collections.abc import Iterable

from scrapeledger.commands.init.cards import CardList, find_lists, link_rule, propose_for_cards
from scrapeledger.commands.init.paging import add_html_paging
from scrapeledger.commands.init.proposal import Proposal, SettingLine, SitePreview
from scrapeledger.errors import Error
from scrapeledger.fetch.sitemaps import Sitemap, read_sitemap
from scrapeledger.page.markup import visible_text
from scrapeledger.page.page import Page
from scrapeledger.products.reader import is_priced, read_products

RULES_TO_FINISH = [
    SettingLine("source_id", {"url": True}, "each item's key", active=False),
    SettingLine("title", {"css": "h1"}, active=False),
    SettingLine("currency", {"value": "EUR"}, active=False),
    SettingLine("price_cents", {"css": ".price"}, active=False),
]


_PRODUCT_FOLDER = re.compile(r"/(?:p|dp|products?|produkte?|produits?|productos?|prodott[oi]|items?)/")
_DEEPEST_INDEX = 2
_RENDER = SettingLine("render", {}, 'load each page in a browser; { wait_for = ".price" } waits for an element')
_LITTLE_TEXT = 300
_POINT = "fill in [extract.fields], or remove the file and run init with --example FIELD=VALUE."


def as_sitemap(page: Page) -> Sitemap | None:
    """The page as a sitemap, if it is one."""
    if b"<html" in page.body[:2000].lower():
        return None
    sitemap = read_sitemap(page.url, page.body)
    return sitemap if sitemap.pages or sitemap.sitemaps else None


def propose_for_sitemap(site: SitePreview, sitemap: Sitemap) -> Proposal:
    """A source that reads the product pages which a sitemap lists."""
    proposal = Proposal("a sitemap", start_key="sitemaps")
    urls = _some_pages(site, sitemap)
    # Products are often spread over folders of any name, so only a folder that is plainly theirs limits the rows.
    folders = Counter(found[0] for url in urls if (found := _PRODUCT_FOLDER.search(url)))
    if folders:
        proposal.extract.append(SettingLine("match", "|".join(sorted(folders)), "only these URLs give rows"))
        urls = [url for url in urls if _PRODUCT_FOLDER.search(url)]
    proposal.fetch.append(SettingLine("deny", ["/blog/"], "URLs that need not be fetched", active=False))
    # The first entries tend to be the home page and the categories.
    proposal.sample = _first_product_page(site, [*urls[len(urls) // 2 :][:1], *urls[-1:], *urls[:1]])
    if not proposal.sample:
        proposal.fields = RULES_TO_FINISH
        proposal.to_do.append("no product was found on its pages. Fill in [extract.fields].")
    return proposal


def _some_pages(site: SitePreview, sitemap: Sitemap) -> list[str]:
    def own(links: list[str]) -> list[str]:
        return [url for link in links if (url := site.own_link(site.page.url, link))]

    for _ in range(_DEEPEST_INDEX):
        parts = sorted(own(sitemap.sitemaps), key=lambda url: "produ" not in url.rpartition("/")[2].lower())
        if parts and not sitemap.pages and (part := site.look_at(parts[0])):
            sitemap = as_sitemap(part) or Sitemap()
    return own(sitemap.pages)


def propose_for_html(site: SitePreview) -> Proposal:
    """A source for the start page, by the first kind of page that fits."""
    page = site.page
    proposal = _product_or_list(site, page) or _scripted(site) or _by_sitemap(site)
    if proposal:
        return proposal
    if read_products(page):
        return Proposal("a product page", sample=page, to_do=["it shows no price that is sure. Try another product."])
    return Proposal("a page with no product in sight", fields=RULES_TO_FINISH, to_do=[_POINT])


def _product_or_list(site: SitePreview, page: Page) -> Proposal | None:
    lists = find_lists(page)
    if _is_product_page(page, lists):
        return Proposal("a product page", sample=page)
    for found in lists:
        proposal = _of_list(site, page, found)
        if proposal:
            add_html_paging(site, page, proposal, found.rule)
            return proposal
    return None


def _is_product_page(page: Page, lists: list[CardList]) -> bool:
    """A product's page may have cards too, and on a list the reader may take a card or the whole range for one."""
    products = list(filter(is_priced, read_products(page)))
    if not products or not lists or not lists[0].is_priced or lists[0].is_aside:
        return bool(products)
    cards = lists[0].cards
    product = products[0]
    if "title" in product and product["title"].value in [card.value("title") for card in cards]:
        return False
    price = product["price_cents"]
    return price.branch != "visible" or price.value not in [card.value("price_cents") for card in cards]


def _of_list(site: SitePreview, page: Page, found: CardList) -> Proposal | None:
    """A product's own page is the better evidence if it has markup, or if the cards leave something open."""
    of_cards = propose_for_cards(site.source, page, found) if found.is_priced else None
    links = link_rule(page, found)
    urls = [url for card in found.cards for url in [site.own_link(page.url, card.value("product_url"))] if url]
    sample = _first_product_page(site, urls[:2]) if links else None
    if sample is None:
        return of_cards
    prices = [product["price_cents"] for product in read_products(sample) if is_priced(product)]
    if of_cards and not of_cards.to_do and prices[0].branch == "visible":
        return of_cards
    return Proposal("a list of links to products", [SettingLine("links", links, "the products' pages")], sample=sample)


def _scripted(site: SitePreview) -> Proposal | None:
    html = site.page.html
    is_bare = html.body is None or len(visible_text(html.body)) < _LITTLE_TEXT
    blanks = html.css(":is([class*=price], [id*=price], #app, #root, #__next):empty")
    if not (html.css_first("script:not([type*=json])") and (is_bare or blanks)):
        return None
    kind = "a page that scripts fill in"
    try:
        page = site.rendered()
    except Error as error:
        return Proposal(kind, [_RENDER], to_do=[" ".join(str(error).split())])
    proposal = _product_or_list(site, page)
    if proposal:
        proposal.kind += " that scripts fill in"
        proposal.fetch.append(_RENDER)
        return proposal
    return Proposal(
        kind, [_RENDER], fields=RULES_TO_FINISH, to_do=["give render its wait_for, or fill in [extract.fields]."]
    )


def _by_sitemap(site: SitePreview) -> Proposal | None:
    """Only a home page stands for the whole site."""
    if site.url.count("/") > 3 or not site.url.endswith("/"):
        return None
    urls = [url for link in site.sitemaps if (url := site.own_link(site.page.url, link))]
    page = site.look_at(urls[0]) if urls else None
    if page is None or (sitemap := as_sitemap(page)) is None:
        return None
    proposal = propose_for_sitemap(site, sitemap)
    proposal.kind, proposal.start_urls = "a site whose robots.txt names a sitemap", urls
    return proposal


def _has_price(page: Page) -> bool:
    return any(map(is_priced, read_products(page)))


def _first_product_page(site: SitePreview, urls: Iterable[str]) -> Page | None:
    pages = filter(None, map(site.look_at, dict.fromkeys(urls)))
    return next((page for page in pages if page.status == 200 and _has_price(page)), None)
