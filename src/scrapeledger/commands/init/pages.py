"""A source for an HTML page: a product, a list, a way to a sitemap, or a page that scripts fill in."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator

from scrapeledger.commands.init.cards import Cards, find_cards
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
_NEXT = (
    "a[rel~=next]",
    "link[rel~=next]",
    "a.next",
    ".next > a",
    'a[aria-label^="next" i]',
    '[class*=pagina] a[class*="next" i]',
)
_NEXT_WORDS = re.compile(r"\W*(next( page)?|weiter|nächste( seite)?|suivant|siguiente|volgende)\W*|[›»>→]", re.I)
_PAGE_NUMBERS = ":is([class*=pagina], [class*=pager], [class*=paging]) a"
_RENDER = SettingLine("render", {}, 'load each page in a browser; { wait_for = ".price" } waits for an element')
_MOST_LISTS_TRIED = 2
_LITTLE_TEXT = 300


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
    proposal = _product(page) or _list(site, page) or _scripted(site) or _by_sitemap(site)
    if proposal:
        return proposal
    if read_products(page):
        return Proposal("a product page", sample=page, to_do=["it shows no price that is sure. Try another product."])
    return Proposal("a page with no product in sight", fields=RULES_TO_FINISH, to_do=["fill in [extract.fields]."])


def _product(page: Page) -> Proposal | None:
    return Proposal("a product page", sample=page) if _has_price(page) else None


def _list(site: SitePreview, page: Page) -> Proposal | None:
    """A product's own page is the better evidence, so the cards are read only where those pages give no price."""
    lists = find_cards(page)[:_MOST_LISTS_TRIED]
    proposal = next(filter(None, (_of_links(site, page, cards) for cards in lists)), None)
    if proposal is None and lists and lists[0].priced:
        proposal = _of_cards(page, lists[0])
    if proposal:
        proposal.fetch.insert(0, _follow(site, page))
    return proposal


def _of_links(site: SitePreview, page: Page, cards: Cards) -> Proposal | None:
    if (css := cards.link_css()) is None:
        return None
    urls = [url for link in cards.links(css) if (url := site.own_link(page.url, link))]
    if (sample := _first_product_page(site, urls[:2])) is None:
        return None
    whole = cards.css if cards.nodes[0].tag == "a" else f"{cards.css} {css}"
    links = SettingLine("links", {"css": whole, "attr": "href"}, "the products' pages")
    return Proposal("a list of links to products", [links], sample=sample)


def _of_cards(page: Page, cards: Cards) -> Proposal:
    items = SettingLine("items", {"css": cards.css}, "a row for each match")
    fields = [rule for rule in (cards.key_rule(), cards.title_rule()) if rule]
    proposal = Proposal("a list of product cards", extract=[items], fields=fields, sample=page)
    if prices := cards.price_rules():
        fields += prices
    else:
        fields += RULES_TO_FINISH[-2:]
        proposal.to_do.append("it is not plain which price on a card is the one to pay. Fill in price_cents.")
    return proposal


def _follow(site: SitePreview, page: Page) -> SettingLine:
    for css in (*_NEXT, *_by_wording(page), _PAGE_NUMBERS):
        links = {site.own_link(page.url, node.attributes.get("href")) for node in page.html.css(css)}
        if links - {None, page.url}:
            return SettingLine("follow", {"css": css, "attr": "href"}, "more list pages")
    return SettingLine("follow", {"css": "a.next", "attr": "href"}, "if the list gets more pages", active=False)


def _by_wording(page: Page) -> Iterator[str]:
    """Only where the words are on no other link, since the selector would match those too."""
    for anchor in page.html.css("a[href]"):
        if _NEXT_WORDS.fullmatch(text := visible_text(anchor)) and not re.search(r'["\\]', text):
            css = f'a:lexbor-contains("{text}")'
            if all(visible_text(node) == text for node in page.html.css(css)):
                yield css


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
    if proposal := _product(page) or _list(site, page):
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
