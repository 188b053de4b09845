"""The products on a list page. They are the examples from which the learner writes what the product reader lacks."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple

from msgspec import structs
from selectolax.lexbor import LexborNode

from scrapeledger.commands.init.columns import rules_by_heading, stock_by_words
from scrapeledger.commands.init.currency import currency_line
from scrapeledger.config.editing import SettingLine
from scrapeledger.config.source import Rule, Rules, Source
from scrapeledger.extract.field_types import ValueFormat
from scrapeledger.formats.money import SIGN
from scrapeledger.learn import misleading
from scrapeledger.learn.areas import Area, ancestors, spread
from scrapeledger.learn.keys import key_for
from scrapeledger.learn.lists import items_rules, lists_around
from scrapeledger.learn.search import find_rules
from scrapeledger.learn.selectors import selectors_for
from scrapeledger.learn.targets import KnownValue, Target
from scrapeledger.page.links import web_link
from scrapeledger.page.markup import visible_text
from scrapeledger.page.page import Page
from scrapeledger.page.rules import base_url
from scrapeledger.products.reader import read_card
from scrapeledger.products.values import ProductValues

MOST = 0.7
"""The share of a list's cards that a rule must be right for."""

# An R alone needs cents, since it also starts the names of models.
_AMOUNT = re.compile(rf"(?:{SIGN})(?<!R)\.? ?\d|\d[.,:–-]* ?(?:{SIGN})(?<!R)|\bR ?\d[\d ,]*[.,]\d\d\b")
_FRAME = "nav, footer, aside, dialog, template, noscript, body > header, [role=navigation], [role=banner]"
_HEADINGS = ":is(h2, h3, h4, h5, a, p, [class*=title i], [class*=name i])"
_TITLED_LINK = ":is(h2, h3, h4) a[title]"
_OTHER_SUM = re.compile(r"(?i)ship|deliver|sav(?:e|ing)|month|/ ?mo|unit|\bper\b|\bwas\b|rrp")
_MOST_STARTS = 8
_MOST_EXAMPLES = 20


@dataclass
class ProductCard:
    """A row of a list, and what the product reader makes of it."""

    page: Page
    node: LexborNode

    @cached_property
    def product(self) -> ProductValues:
        return read_card(self.page, self.node)

    def value(self, name: str) -> Any:
        found = self.product.get(name)
        return found.value if found else None

    @property
    def is_product(self) -> bool:
        has_id = any(name.startswith("data-") and name.endswith(("id", "sku")) for name in self.node.attributes)
        return bool(self.value("title") and (has_id or self.value("source_id")))

    @property
    def shows_amount(self) -> bool:
        return bool(_AMOUNT.search(visible_text(self.node)))

    @cached_property
    def heading(self) -> str:
        """The reader's title, unless another text has clearly more words of the card's link or of its picture."""
        slug = str(self.value("product_url")).partition("?")[0].rstrip("/").rpartition("/")[2]
        pictures = [picture.attributes["alt"] or "" for picture in self.node.css("img[alt]")[:1]]
        title = self.value("title") or ""
        texts = [text for text in map(visible_text, self.node.css(_HEADINGS)) if not _AMOUNT.search(text)]

        def score(text: str) -> float:
            # The reader's title may itself be the picture's.
            names = [slug, *(alt for alt in pictures if alt != text or text in texts)]
            return max(word_overlap(text, name) for name in names) + 0.2 * (text == title)

        heading = max([title, *texts], key=score)
        start = heading.removesuffix("...").removesuffix("…")
        return self.whole_title if start != heading and self.whole_title.startswith(start.strip()) else heading

    @property
    def whole_title(self) -> str:
        """The heading as its link repeats it in an attribute, which shops do because they cut long ones short."""
        link = self.node.css_first(_TITLED_LINK)
        return " ".join((link.attributes["title"] or "").split()) if link else ""


class CardList(NamedTuple):
    """A page's cards, and the `items` rule that finds them."""

    rule: Rule
    cards: list[ProductCard]
    is_priced: bool
    is_aside: bool
    """It is a carousel or the like."""


def word_overlap(one: str, other: str) -> float:
    """How far two texts have the same words, from 0 to 1."""
    ours, theirs = (set(re.findall(r"[^\W_]+", text.lower())) for text in (one, other))
    return 2 * len(ours & theirs) / max(len(ours) + len(theirs), 1)


def find_lists(page: Page) -> list[CardList]:
    """The likeliest lists on a page: one of cards with prices, or else a few of links."""
    showing = list(filter(_shows_amount, page.html.css("body *")))
    priced = list(islice(_lists_holding(page, showing, is_priced=True), 1))
    return priced or list(islice(_lists_holding(page, page.html.css("a[href]"), is_priced=False), 2))


def fields_for(source: Source, found: CardList) -> Iterator[list[SettingLine]]:
    """Ways to read each product from its card: by the product reader, and then with learned rules as well.

    The reader takes the prices if it can: it knows a sale when it meets one, where a rule knows only today's cards.
    """
    source = replace(source, extract=structs.replace(source.extract, items=(found.rule,), reader="product"))
    cards, page = found.cards, found.cards[0].page
    areas = {area.identity: area for area in Area.of(page).items(source)}
    examples = [(card, areas[card.node.mem_id]) for card in cards if card.node.mem_id in areas]
    key = key_for(source, [area for _, area in examples]) or Rule(product="source_id")
    fields = [SettingLine("source_id", key, "each item's key")]
    priced = [card for card in cards if card.value("price_cents") is not None]
    nodes = [card.node for card in cards]
    columns = rules_by_heading(nodes)
    if "currency" in columns:
        fields.append(SettingLine("currency", columns["currency"]))
    elif not priced or not all(card.value("currency") for card in priced):
        fields.append(currency_line(page, [visible_text(node) for node in nodes]))
    stock = columns.get("in_stock") or stock_by_words(nodes, [card.value("in_stock") for card in cards])
    if stock:
        fields.append(SettingLine("in_stock", stock))
    if "price_cents" in columns and len(priced) < MOST * len(cards):
        # Prices with no sign are those of a data table, where the reader may have taken a link to the id for the title.
        yield [*fields, *(SettingLine(name, columns[name]) for name in ("title", "price_cents") if name in columns)]
    whole = Rule(name="whole", css=_TITLED_LINK, attr="title")
    if all(card.whole_title == card.heading for card in cards):
        fields.append(SettingLine("title", (whole, Rule(name="shown", product="title"))))
    yield fields
    examples = spread(examples, _MOST_EXAMPLES)
    if len(priced) < MOST * len(cards):
        price = _learned(source, "price_cents", [KnownValue(area, _only_amount(card)) for card, area in examples])
        if price:
            rules = Rule(name="reader", product="price_cents"), structs.replace(price[0], name="only")
            fields = [*fields, SettingLine("price_cents", rules)]
            yield fields
    if any(card.heading != card.value("title") for card in cards):
        title = _learned(source, "title", [KnownValue(area, card.heading) for card, area in examples])
        if title:
            yield [*(line for line in fields if line.key != "title"), SettingLine("title", title)]


def link_rule(found: CardList) -> Rule | None:
    """A `links` rule that gives each card's own link: not the brand's, nor the basket's."""
    own = [(card, link) for card in found.cards for link in _own_links(card)[:1]]
    if len(own) < MOST * len(found.cards):
        return None
    card, link = own[0]
    if card.node.tag == "a":
        return structs.replace(found.rule, attr="href")
    wanted = {link.attributes["href"] for _, link in own}
    for css in ["a", *islice(selectors_for(link, card.node), 40)]:
        whole = f"{found.rule.css} {css}"
        if {node.attributes.get("href") for node in card.page.html.css(whole)} - {None, "#"} == wanted:
            return Rule(css=whole, attr="href")
    return None


def _shows_amount(node: LexborNode) -> bool:
    """Whether the element has a number of its own, and a currency's sign is in it or close by."""
    if node.tag in ("script", "style", "option") or not re.search(r"\d", node.text(deep=False)):
        return False
    texts = (each.text(separator=" ", strip=True) for each in [node, *islice(ancestors(node), 1)])
    return any(len(text) < 120 and _AMOUNT.search(" ".join(text.split())) for text in texts)


def _lists_holding(page: Page, elements: list[LexborNode], *, is_priced: bool) -> Iterator[CardList]:
    """The learner's lists around these elements. Those with the most products come first."""
    area = Area.of(page)
    framed = {node.mem_id for node in page.html.css(_FRAME) if node.css_first("main, h1") is None}
    kinds: dict[object, list[LexborNode]] = {}
    for node in elements:
        chain = [node, *ancestors(node)]
        if framed.isdisjoint(each.mem_id for each in chain):
            kinds.setdefault((misleading.is_aside(node), *(each.tag for each in chain)), []).append(node)
    ranked = sorted(kinds.values(), key=lambda nodes: (misleading.is_aside(nodes[0]), -len(nodes)))
    lists = {}
    for nodes in ranked[:_MOST_STARTS]:
        for card, members in lists_around(nodes[len(nodes) // 2], area):
            cards = [ProductCard(page, each) for each in members]
            if not is_priced or sum(each.shows_amount for each in cards) * 3 > len(cards):
                lists[tuple(each.mem_id for each in members)] = card, cards
    scores = [(_score(cards) / (20 if misleading.is_aside(card) else 1), card, cards) for card, cards in lists.values()]
    while best := max((score for score, _, _ in scores), default=0):
        # A card's wrappers make lists that are as good, of which the one with the best selector is taken.
        choices = [
            (cost, CardList(rule, [each for each in cards if each.is_product], is_priced, misleading.is_aside(card)))
            for score, card, cards in scores
            if score >= 0.95 * best
            for rule, cost in items_rules(card, [each.node for each in cards], area)[:1]
        ]
        yield from (found for _, found in sorted(choices, key=lambda choice: choice[0])[:1])
        scores = [each for each in scores if each[0] < 0.95 * best]


def _score(cards: list[ProductCard]) -> float:
    """How many of these are each a product of its own. One with its price and its picture counts most."""
    sample = spread(cards, 10)
    products = {card.value("source_id") or card.value("title"): card for card in sample if card.is_product}.values()
    if len(products) < 2:
        return 0.0
    with_price = sum(card.value("price_cents") is not None for card in products)
    with_picture = sum(card.node.css_first("img") is not None for card in products)
    return len(cards) * (0.5 * len(products) + 0.3 * with_price + 0.2 * with_picture) / len(sample)


def _own_links(card: ProductCard) -> list[LexborNode]:
    address = str(card.value("product_url")).partition("?")[0]
    base = base_url(card.page)
    links = [link for link in card.node.css("a[href]") if not (link.attributes["href"] or "#").startswith("#")]
    return [link for link in links if (web_link(base, link.attributes["href"] or "") or "").startswith(address)]


def _learned(source: Source, name: str, examples: list[KnownValue]) -> Rules:
    """The search's rules for a field, if most cards have a value for it."""
    known = [each for each in examples if each.value]
    if name not in source.schema.fields or len(known) < MOST * len(examples):
        return ()
    return find_rules(Target(source, name), known, [])[0]


def _only_amount(card: ProductCard) -> int | None:
    """A card's one amount, if that is called a price and is not struck out."""
    if len(_AMOUNT.findall(visible_text(card.node))) == 1 and not card.node.css_first("del, s, strike"):
        for node in [each for each in card.node.css("[class*=price i]") if _AMOUNT.search(visible_text(each))][-1:]:
            text = visible_text(node, mark_raised=True)
            if not _OTHER_SUM.search(f"{node.attributes['class']} {text}"):
                with suppress(ValueError):
                    return ValueFormat().money(text, None)
    return None
