"""A quick look at a list page during a crawl: whether it has items, and the links that their keys come from."""

import re
from contextlib import suppress

from msgspec.structs import replace

from scrapeledger.config.source import Rule, Source
from scrapeledger.extract.rows import SOURCE_ID
from scrapeledger.extract.rule_rows import ItemFinder
from scrapeledger.page.links import join_link
from scrapeledger.page.page import Page, PageLimitError
from scrapeledger.page.rules import Matcher, Place, base_url, keyed

_NAMES_A_LINK = re.compile(r"(url|link|href)\W*$", re.IGNORECASE)
_TAKES_AN_ATTRIBUTE = re.compile(r"""(?:@|::attr\(["']?)([\w:-]+)["')\s]*(?:\[1\])?$""")


class ListPreview:
    """Reads only `items`, and `source_id` where it comes from a link. The source must have `items`."""

    def __init__(self, source: Source) -> None:
        self._limits = source.limits
        self._items = ItemFinder(source)
        self._rules = []
        for key, rule in keyed(f"extract.fields.{SOURCE_ID}", source.extract.fields.get(SOURCE_ID, ())):
            if _reads_a_link(rule):
                self._rules.append((Matcher(source, key, rule), Matcher(source, key, replace(rule, regex=None))))

    def read(self, page: Page) -> tuple[bool, dict[str, str]]:
        """Whether the page has items, and each item's link by its key."""
        page.limits = self._limits
        places = []
        links: dict[str, str] = {}
        with suppress(ValueError, PageLimitError):
            places = self._items.find(page)
            if places and self._rules:
                base = page.url if self._rules[0][0].rule.json else base_url(page)
                written = filter(None, map(self._keyed_link, places))
                links = {key: join_link(base, link, page.query_encoding) for key, link in written}
        return bool(places), links

    def _keyed_link(self, place: Place) -> tuple[str, str] | None:
        for key_rule, link_rule in self._rules:
            for key, link in zip(key_rule.values(place), link_rule.values(place), strict=False):
                return str(key), str(link)
        return None


def _attribute_in(selector: str | None) -> str:
    """The attribute that a selector ends by taking, if any."""
    found = _TAKES_AN_ATTRIBUTE.search(selector or "")
    return found[1] if found else ""


def _reads_a_link(rule: Rule) -> bool:
    return rule.scope == "item" and bool(_NAMES_A_LINK.search(rule.json or rule.attr or _attribute_in(rule.selector)))
