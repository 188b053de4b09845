"""The idea for a shop's home page: a source with `walk = true`, tried on the first pages of that walk."""

from collections.abc import Iterator

from scrapeledger.commands.init.currency import currency_line
from scrapeledger.commands.init.proposal import Coverage, Proposal
from scrapeledger.commands.init.site import SitePreview
from scrapeledger.config.editing import SettingLine
from scrapeledger.products.reader import read_products


def from_walk(site: SitePreview) -> Iterator[Proposal]:
    """A source that finds the products by itself, if the sample of its walk has any."""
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


def from_home_page(site: SitePreview) -> Iterator[Proposal]:
    """The same, before any other idea: a home page's own list is seldom more than a few featured products."""
    if site.is_home_page:
        yield from from_walk(site)
