"""The repeated elements of a list page, and rules that read them."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from selectolax.lexbor import LexborNode

from scrapeledger.commands.init.proposal import SettingLine
from scrapeledger.formats.money import SIGN, currency_of_sign
from scrapeledger.page.markup import visible_text
from scrapeledger.page.numbers import read_price
from scrapeledger.page.page import Page

_CLASS = re.compile(r"[A-Za-z][A-Za-z0-9_-]*")
_ASIDE = "nav, body > header, footer, aside, [role=navigation]"
_SIGN = re.compile(SIGN)
_PRICE = re.compile(rf"(?:{SIGN}) ?\d|\d[.,–-]* ?(?:{SIGN})")
_BARE_AMOUNT = re.compile(r"[A-Z]{0,3}[\d⁰¹²³⁴-⁹.,'’ –-]+")
_STRUCK = "del, s, strike, [style*=line-through], .line-through"
_FORMER_PRICE = re.compile(r"(?<![a-z])(old|was|compare|original|before|strike|rrp|msrp)")
_NOT_THE_PRICE = re.compile(r"(?<![a-z])(ship|deliver|sav(e|ing)|month|unit|per|from|min|desc)")
_KEY_ATTRIBUTES = ("data-sku", "data-product-sku", "data-product-id", "data-id")
_LEVELS_UP = 6


@dataclass
class Cards:
    """Like elements that may each show one item, and the selector that finds them."""

    css: str
    nodes: list[LexborNode]

    @property
    def priced(self) -> int:
        return sum(bool(_PRICE.search(visible_text(node))) for node in self.nodes)

    def link_css(self) -> str | None:
        """Within a card, the one link that is its own: not the brand's, nor the basket's."""
        anchors = (_names(anchor) for anchor in self.nodes[0].css("a[href]"))
        for css in ("a", ":is(h1, h2, h3, h4) a", *(name for names in anchors for name in names), "a:has(img)"):
            found = [
                {anchor.attributes.get("href") for anchor in node.css(css)} - {None, "", "#"} for node in self.nodes
            ]
            if all(len(links) == 1 for links in found) and len(set().union(*found)) > 0.7 * len(found):
                return css
        return None

    def links(self, css: str) -> list[str]:
        """Each card's link, by a selector from `link_css`."""
        return [node.css(css)[0].attributes.get("href") or "" for node in self.nodes]

    def key_rule(self) -> SettingLine | None:
        """A rule for `source_id`: an attribute that tells the cards apart, or else their links."""
        for name in _KEY_ATTRIBUTES:
            keys = {node.attributes.get(name) for node in self.nodes}
            if all(keys) and len(keys) == len(self.nodes):
                return SettingLine("source_id", {"css": self.css, "attr": name})
        if (css := self.link_css()) is None:
            return None
        links = set(self.links(css))
        rule = {"css": css, "attr": "href"}
        if any("?" in link for link in links) and len({link.partition("?")[0] for link in links}) == len(links):
            rule["regex"] = "^[^?#]+"
        return SettingLine("source_id", rule, "the card's link is its key")

    def title_rule(self) -> SettingLine | None:
        """A rule for `title`, if one selector finds a name on every card."""
        for css in ("h2", "h3", "h4", "[class*=title]", "[class*=name]", "a"):
            if all(_is_name(node.css_first(css)) for node in self.nodes):
                return SettingLine("title", {"css": css})
        return None

    def price_rules(self) -> list[SettingLine]:
        """Only if every card shows one price to pay, and one selector finds that price and no other."""
        shown = [(node, prices) for node in self.nodes if (prices := list(_prices_in(node)))]
        if not shown or any(len(prices) != 1 for _, prices in shown):
            return []
        wanted = [prices[0] for _, prices in shown]
        texts = list(map(visible_text, wanted))
        for css in (css for price in wanted[:3] for name in _names(price) for css in (name, f"{name}:not(del *, s *)")):
            found = [match for node in self.nodes for match in node.css(css) if re.search(r"\d", visible_text(match))]
            if "." in css and list(map(visible_text, found)) == texts and all(map(_is_amount, wanted)):
                return [*_currency_rule(css, texts), SettingLine("price_cents", {"css": css})]
        return []


def find_cards(page: Page) -> list[Cards]:
    """Runs of like elements that hold a link or a key, the likeliest first."""
    aside = {node.mem_id for part in page.html.css(_ASIDE) for node in part.css("a")}
    siblings: defaultdict[tuple[int, str], set[int]] = defaultdict(set)
    for node in page.html.css(f"a[href], {', '.join(f'[{name}]' for name in _KEY_ATTRIBUTES)}"):
        for child, parent in islice(_ancestry(node), 0 if node.mem_id in aside else _LEVELS_UP):
            for css in _names(child) if _classes(child) else _under(parent, child):
                siblings[parent.mem_id, css].add(child.mem_id)
    repeated = dict.fromkeys(css for (_, css), members in siblings.items() if len(members) > 1)
    runs = (Cards(css, page.html.css(css)) for css in repeated)
    keyed = (cards for cards in runs if len(cards.nodes) > 1 and cards.key_rule())
    return sorted(keyed, key=_likelihood, reverse=True)


def _likelihood(cards: Cards) -> tuple[int, bool, int]:
    priced = cards.priced
    return (
        2 * priced - len(cards.nodes) if priced else -(10**6),
        bool(re.search("product|card", cards.css)),
        len(cards.nodes),
    )


def _ancestry(node: LexborNode) -> Iterator[tuple[LexborNode, LexborNode]]:
    while node.tag != "body" and (parent := node.parent):
        yield node, parent
        node = parent


def _classes(node: LexborNode) -> list[str]:
    return [name for name in (node.attributes.get("class") or "").split() if _CLASS.fullmatch(name)]


def _names(node: LexborNode) -> list[str]:
    """Selectors for an element and its like."""
    tag = node.tag if _CLASS.fullmatch(node.tag or "") else ""
    return [f"{tag}.{name}" for name in _classes(node)]


def _under(parent: LexborNode, child: LexborNode) -> list[str]:
    if not all(_CLASS.fullmatch(node.tag or "") for node in (parent, child)):
        return []
    return [f"{name} > {child.tag}" for name in _names(parent) or [str(parent.tag)]]


def _is_name(node: LexborNode | None) -> bool:
    return bool(node and (text := visible_text(node)) and not _PRICE.search(text))


def _prices_in(card: LexborNode) -> Iterator[LexborNode]:
    """The innermost elements that show a price, less former prices. Anything else in doubt counts twice."""
    showing = [node for node in card.css("*") if _PRICE.search(visible_text(node))]
    outer = {parent.mem_id for node in showing if (parent := node.parent)}
    struck = {node.mem_id for part in card.css(_STRUCK) for node in part.css("*")}
    for node in showing:
        classes = " ".join(_classes(node)).lower()
        if node.mem_id not in outer and node.mem_id not in struck and not _FORMER_PRICE.search(classes):
            yield from [node] * (2 if _NOT_THE_PRICE.search(classes) else 1)


def _is_amount(node: LexborNode) -> bool:
    """With nothing beside it, such as "from" or "a month", and no cents in a plain element: $9<i>99</i> is no 999."""
    text = visible_text(node, mark_raised=True)
    try:
        read_price(text)
    except ValueError:
        return False
    is_run_together = re.search(r"\d\|+\d", node.text(separator="|")) and not node.css_first("sup")
    return bool(_BARE_AMOUNT.fullmatch(_SIGN.sub("", text).strip())) and not is_run_together


def _currency_rule(css: str, texts: list[str]) -> list[SettingLine]:
    signs = {found[0] for text in texts for found in _SIGN.finditer(text)}
    if len(signs) == 1 and currency_of_sign(sign := signs.pop()):
        return [SettingLine("currency", {"css": css, "regex": re.escape(sign)})]
    return [SettingLine("currency", {"value": "USD"}, "the page's sign does not tell which", active=False)]
