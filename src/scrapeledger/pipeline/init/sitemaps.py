"""A source for a sitemap."""

import re
from collections import Counter

from scrapeledger.fetch.sitemaps import Sitemap, read_sitemap
from scrapeledger.page.page import Page
from scrapeledger.pipeline.init.products import BY_HAND, first_product_page
from scrapeledger.pipeline.init.proposal import Proposal, Setting
from scrapeledger.pipeline.init.scout import Scout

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
