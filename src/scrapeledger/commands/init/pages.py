"""A source for an HTML page: a product, a list, a way to a sitemap, or a page that scripts fill in."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator

from scrapeledger.commands.init.cards import Cards, find_cards
from scrapeledger.commands.init.proposal import Proposal, Scout, Setting
from scrapeledger.errors import Error
from scrapeledger.fetch.sitemaps import Sitemap, read_sitemap
from scrapeledger.page.markup import visible_text
from scrapeledger.page.page import Page
from scrapeledger.products.reader import is_priced, read_products

BY_HAND = [
    Setting("source_id", {"url": True}, "each item's key", active=False),
    Setting("title", {"css": "h1"}, active=False),
    Setting("currency", {"value": "EUR"}, active=False),
    Setting("price_cents", {"css": ".price"}, active=False),
]


def has_price(page: Page) -> bool:
    return any(map(is_priced, read_products(page)))


def first_product_page(scout: Scout, urls: Iterable[str]) -> Page | None:
    pages = filter(None, map(scout.look_at, dict.fromkeys(urls)))
    return next((page for page in pages if page.status == 200 and has_price(page)), None)


_PRODUCT_FOLDER = re.compile(r"/(?:p|dp|products?|produkte?|produits?|productos?|prodott[oi]|items?)/")
_DEEPEST_INDEX = 2


def as_sitemap(page: Page) -> Sitemap | None:
    if b"<html" in page.body[:2000].lower():
        return None
    sitemap = read_sitemap(page.url, page.body)
    return sitemap if sitemap.pages or sitemap.sitemaps else None


def propose_for_sitemap(scout: Scout, sitemap: Sitemap) -> Proposal:
    proposal = Proposal("a sitemap", start_key="sitemaps")
    urls = _some_pages(scout, sitemap)
    # Products are often spread over folders of any name, so only a folder that is plainly theirs limits the rows.
    folders = Counter(found[0] for url in urls if (found := _PRODUCT_FOLDER.search(url)))
    if folders:
        proposal.extract.append(Setting("match", "|".join(sorted(folders)), "only these URLs give rows"))
        urls = [url for url in urls if _PRODUCT_FOLDER.search(url)]
    proposal.fetch.append(Setting("deny", ["/blog/"], "URLs that need not be fetched", active=False))
    # The first entries tend to be the home page and the categories.
    proposal.sample = first_product_page(scout, [*urls[len(urls) // 2 :][:1], *urls[-1:], *urls[:1]])
    if not proposal.sample:
        proposal.fields = BY_HAND
        proposal.to_do.append("no product was found on its pages. Fill in [extract.fields].")
    return proposal


def _some_pages(scout: Scout, sitemap: Sitemap) -> list[str]:
    def own(links: list[str]) -> list[str]:
        return [url for link in links if (url := scout.own_link(scout.page.url, link))]

    for _ in range(_DEEPEST_INDEX):
        parts = sorted(own(sitemap.sitemaps), key=lambda url: "produ" not in url.rpartition("/")[2].lower())
        if parts and not sitemap.pages and (part := scout.look_at(parts[0])):
            sitemap = as_sitemap(part) or Sitemap()
    return own(sitemap.pages)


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
_RENDER = Setting("render", {}, 'load each page in a browser; { wait_for = ".price" } waits for an element')
_MOST_LISTS_TRIED = 2
_LITTLE_TEXT = 300


def propose_for_html(scout: Scout) -> Proposal:
    page = scout.page
    proposal = _product(page) or _list(scout, page) or _scripted(scout) or _by_sitemap(scout)
    if proposal:
        return proposal
    if read_products(page):
        return Proposal("a product page", sample=page, to_do=["it shows no price that is sure. Try another product."])
    return Proposal("a page with no product in sight", fields=BY_HAND, to_do=["fill in [extract.fields]."])


def _product(page: Page) -> Proposal | None:
    return Proposal("a product page", sample=page) if has_price(page) else None


def _list(scout: Scout, page: Page) -> Proposal | None:
    """A product's own page is the better evidence, so the cards are read only where those pages give no price."""
    lists = find_cards(page)[:_MOST_LISTS_TRIED]
    proposal = next(filter(None, (_of_links(scout, page, cards) for cards in lists)), None)
    if proposal is None and lists and lists[0].priced:
        proposal = _of_cards(page, lists[0])
    if proposal:
        proposal.fetch.insert(0, _follow(scout, page))
    return proposal


def _of_links(scout: Scout, page: Page, cards: Cards) -> Proposal | None:
    if (css := cards.link_css()) is None:
        return None
    urls = [url for link in cards.links(css) if (url := scout.own_link(page.url, link))]
    if (sample := first_product_page(scout, urls[:2])) is None:
        return None
    whole = cards.css if cards.nodes[0].tag == "a" else f"{cards.css} {css}"
    links = Setting("links", {"css": whole, "attr": "href"}, "the products' pages")
    return Proposal("a list of links to products", [links], sample=sample)


def _of_cards(page: Page, cards: Cards) -> Proposal:
    items = Setting("items", {"css": cards.css}, "a row for each match")
    fields = [rule for rule in (cards.key_rule(), cards.title_rule()) if rule]
    proposal = Proposal("a list of product cards", extract=[items], fields=fields, sample=page)
    if prices := cards.price_rules():
        fields += prices
    else:
        fields += BY_HAND[-2:]
        proposal.to_do.append("it is not plain which price on a card is the one to pay. Fill in price_cents.")
    return proposal


def _follow(scout: Scout, page: Page) -> Setting:
    for css in (*_NEXT, *_by_wording(page), _PAGE_NUMBERS):
        links = {scout.own_link(page.url, node.attributes.get("href")) for node in page.html.css(css)}
        if links - {None, page.url}:
            return Setting("follow", {"css": css, "attr": "href"}, "more list pages")
    return Setting("follow", {"css": "a.next", "attr": "href"}, "if the list gets more pages", active=False)


def _by_wording(page: Page) -> Iterator[str]:
    """Only where the words are on no other link, since the selector would match those too."""
    for anchor in page.html.css("a[href]"):
        if _NEXT_WORDS.fullmatch(text := visible_text(anchor)) and not re.search(r'["\\]', text):
            css = f'a:lexbor-contains("{text}")'
            if all(visible_text(node) == text for node in page.html.css(css)):
                yield css


def _scripted(scout: Scout) -> Proposal | None:
    html = scout.page.html
    is_bare = html.body is None or len(visible_text(html.body)) < _LITTLE_TEXT
    blanks = html.css(":is([class*=price], [id*=price], #app, #root, #__next):empty")
    if not (html.css_first("script:not([type*=json])") and (is_bare or blanks)):
        return None
    kind = "a page that scripts fill in"
    try:
        page = scout.rendered()
    except Error as error:
        return Proposal(kind, [_RENDER], to_do=[" ".join(str(error).split())])
    if proposal := _product(page) or _list(scout, page):
        proposal.kind += " that scripts fill in"
        proposal.fetch.append(_RENDER)
        return proposal
    return Proposal(kind, [_RENDER], fields=BY_HAND, to_do=["give render its wait_for, or fill in [extract.fields]."])


def _by_sitemap(scout: Scout) -> Proposal | None:
    """Only a home page stands for the whole site."""
    if scout.url.count("/") > 3 or not scout.url.endswith("/"):
        return None
    urls = [url for link in scout.sitemaps if (url := scout.own_link(scout.page.url, link))]
    page = scout.look_at(urls[0]) if urls else None
    if page is None or (sitemap := as_sitemap(page)) is None:
        return None
    proposal = propose_for_sitemap(scout, sitemap)
    proposal.kind, proposal.start_urls = "a site whose robots.txt names a sitemap", urls
    return proposal
