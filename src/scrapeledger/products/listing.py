"""Finding the products that a page lists: its cards, and the total that it states.

A card is found by going from a price to the nearest link with a name, so no theme's class names are needed.
"""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from decimal import Decimal
from functools import cached_property
from itertools import islice
from typing import NamedTuple

from selectolax.lexbor import LexborNode

from scrapeledger.formats.money import SIGN
from scrapeledger.page.markup import visible_text
from scrapeledger.page.page import Page
from scrapeledger.products.regions import ancestors, is_among_related
from scrapeledger.products.words import BUY, BUYING, PRICE_NAMES

_NUMBER = r"\d(?:[\d.,'’]|\s(?=\d{3}\b))*"
_AMOUNT = re.compile(rf"(?:{SIGN})\.?\s?({_NUMBER})|({_NUMBER})[-–:]*\s?(?:{SIGN})")
_DIGIT = re.compile(r"\d")
_WORD = re.compile(r"[^\W\d]{2}|[^\W\d]\d")
_PRICE_CLASS = re.compile("|".join(PRICE_NAMES.split()), re.IGNORECASE)
_HEADINGS = ("h2", "h3", "h4", "h5", "h6")
_NAMING = f":is({', '.join(_HEADINGS)}, [class*=title i], [class*=name i], [itemprop=name])"
_FRAME = frozenset({"aside", "nav", "header", "footer"})
_UNSEEN = frozenset({"script", "style", "option", "noscript", "template"})
_PRICE_CHARACTERS = 80
_TITLE_CHARACTERS = 250
_CARD_DEPTH = 8
_LINKS_ON_A_CARD = 8
_TITLE_SCORE = 4

_COUNT = r"(\d{1,3}(?:[,. ]\d{3})+|\d+)"
_OF = r"\(?(?:of|von|sur|van|de|di|av|af|z|из|/)(?: \w+)? "
_THINGS = r"(?:results?|items?|products?|articles?|artikel\w*|produ[ck]\w+|prodotti|résultats|ergebnisse|resultados)"
_RANGE = re.compile(rf"(?:(\d+) ?(?:[-–—]|to|bis|à|a) ?)?(\d+) (?:{_THINGS} )?{_OF}{_COUNT}", re.IGNORECASE)
_TOTAL = re.compile(rf"(?:there are |\()?{_COUNT} {_THINGS}(?: found| gefunden| trouvés)?[.)]?", re.IGNORECASE)


class ShownCard(NamedTuple):
    """The part of a page that offers one product, and links to that product's own page."""

    title: str
    prices: frozenset[str]
    """Each amount on it, as `figures_of` gives it. It is empty for a card with no price."""


class ProductList:
    """A page's cards. `links` are the anchors that a visitor might follow, by the URL that each leads to."""

    def __init__(self, page: Page, links: Mapping[str, list[LexborNode]]) -> None:
        self._page = page
        self._links = links
        self._texts = [node for node in _text_nodes(page) if _DIGIT.search(node.text_content or "")]
        self.cards: dict[str, ShownCard] = {}
        self.entries: list[str] = []
        """The URLs of the cards in the page's main list."""
        self.other_prices: set[str] = set()
        """The amounts that are on no card of the main list."""
        found: dict[str, tuple[LexborNode, LexborNode]] = {}
        prices: dict[str, set[str]] = {}
        for node, figures in self._prices():
            if card := self._card_around(node):
                url, anchor, box = card
                found.setdefault(url, (anchor, box))
                prices.setdefault(url, set()).update(figures)
            else:
                self.other_prices |= figures
        for url, (_, box) in found.items():
            if title := self._title(url, box):
                self.cards[url] = ShownCard(title, frozenset(prices[url]))
        self._find_entries({url: found[url][0] for url in self.cards})
        for url in prices.keys() - set(self.entries):
            self.other_prices |= prices[url]

    @cached_property
    def claimed_total(self) -> int | None:
        """The total that the page states, if it shows that more entries follow these."""
        shown = len(self.entries)
        lines = {node.mem_id: node for text in self._texts for node in islice(_around(text), 2)}
        for node in lines.values():
            if len(node.text(strip=True)) > _PRICE_CHARACTERS or _is_beside_the_content(node):
                continue
            line = visible_text(node)
            # The range must be this page's own, as in "13-24 of 30" over twelve cards.
            if (found := _RANGE.search(line)) and int(found[2]) - int(found[1] or 1) + 1 == shown:
                total = int(re.sub(r"\D", "", found[3]))
                return total if total > int(found[2]) else None
            if (
                (found := _TOTAL.fullmatch(line))
                and not node.css_first("a")
                and all(each.tag != "a" for each in ancestors(node))
            ):
                total = int(re.sub(r"\D", "", found[1]))
                if total >= shown + max(3, shown // 4):
                    return total
        return None

    def _find_entries(self, anchors: dict[str, LexborNode]) -> None:
        """Find the main list, which is the largest group of similar cards among those closest to the heading."""
        places: dict[tuple[int, tuple[str, ...]], list[str]] = {}
        for url, anchor in anchors.items():
            if not _is_beside_the_content(anchor):
                closeness = sum(node.mem_id in self._around_heading for node in ancestors(anchor))
                places.setdefault((closeness, place_of(anchor)), []).append(url)
        if not places:
            return
        (_, place), self.entries = max(places.items(), key=lambda each: (each[0][0], len(each[1])))
        is_in_a_row = any(step.partition(".")[0] in ("li", "tr", "article") for step in place[:4])
        if len(self.entries) == 1 and not is_in_a_row and _link_score(anchors[self.entries[0]]) == 1:
            self.entries = []  # It is the page's own price, beside some link.
            return
        if not any("." in step for step in place):
            return
        # A link in the same place is a card too, as where a price is given only on request.
        for url in sorted(self._links.keys() - set(self.entries)):
            alike = [anchor for anchor in self._links[url] if _has_place(anchor, place)]
            if alike and (title := self._title(url, alike[0].parent or alike[0])):
                self.cards.setdefault(url, ShownCard(title, frozenset()))
                self.entries.append(url)

    def _prices(self) -> Iterator[tuple[LexborNode, set[str]]]:
        """Each element that shows an amount. The sign may have an element of its own, or be drawn by a style."""
        for text in self._texts:
            if _is_in_a_name(text):
                continue
            for node in islice(_around(text), 3):
                line = node.text(strip=True) if node.css_first("a") is None or node.tag == "a" else text.text()
                if len(line) > _PRICE_CHARACTERS:
                    line = text.text()[:_PRICE_CHARACTERS]
                amounts = ["".join(found) for found in _AMOUNT.findall(line)]
                if not amounts and _PRICE_CLASS.search(node.attributes.get("class") or "") and not _WORD.search(line):
                    amounts = re.findall(_NUMBER, line)
                if amounts:
                    yield text.parent or node, set(map(figures_of, amounts))
                    break

    @cached_property
    def _links_within(self) -> dict[int, list[tuple[str, LexborNode]]]:
        within: dict[int, list[tuple[str, LexborNode]]] = {}
        for url, anchors in self._links.items():
            for anchor in anchors:
                for node in islice(_around(anchor), _CARD_DEPTH):
                    within.setdefault(node.mem_id, []).append((url, anchor))
        return within

    @cached_property
    def _around_heading(self) -> set[int]:
        return {node.mem_id for heading in self._page.html.css("h1") for node in ancestors(heading)}

    def _card_around(self, price: LexborNode) -> tuple[str, LexborNode, LexborNode] | None:
        """The URL, anchor and box of the card that a price is on.

        The nearest link may be to the brand or the shipping terms, so a wider box counts if it has a better one.
        """
        best, best_score = None, 0
        for box in islice(_around(price), _CARD_DEPTH):
            links = self._links_within.get(box.mem_id, [])
            if box.mem_id in self._around_heading or len({url for url, _ in links}) > _LINKS_ON_A_CARD:
                break
            scores: Counter[str] = Counter()
            anchors: dict[str, LexborNode] = {}
            for url, anchor in links:
                score = _link_score(anchor)
                scores[url] += score
                if url not in anchors or score > _link_score(anchors[url]):
                    anchors[url] = anchor
            ranked = scores.most_common(2)
            are_alike = len(ranked) == 2 and len({place_of(anchors[url]) for url, _ in ranked}) == 1
            if are_alike and (best or ranked[0][1] == ranked[1][1]):
                break  # The box holds the next card too.
            if ranked and ranked[0][1] > best_score:
                url, best_score = ranked[0]
                best = (url, anchors[url], box)
            if best_score >= _TITLE_SCORE:
                break
        return best

    def _title(self, url: str, box: LexborNode) -> str | None:
        """The text of the best link, else the box's heading, else what describes the picture."""
        anchors = sorted(self._links[url], key=_link_score, reverse=True)
        texts = [visible_text(anchor.css_first(_NAMING) or anchor) for anchor in anchors if _names_something(anchor)]
        texts += [visible_text(node) for node in box.css(_NAMING)[:1]]
        named = len(texts)  # A name may have an amount in it, as "$50 gift card" has.
        texts += [visible_text(anchor) for anchor in anchors]
        texts += [image.attributes.get("alt") or "" for anchor in anchors for image in anchor.css("img")]
        for number, text in enumerate(texts):
            name = text if number < named else " ".join(_AMOUNT.sub("", text).split())
            is_a_name = _WORD.search(_AMOUNT.sub("", name)) or (number < named and name.isdecimal())
            if is_a_name and not (BUY.fullmatch(name) or BUYING.fullmatch(name)):
                return name[:_TITLE_CHARACTERS]
        return None


def figures_of(amount: str | Decimal) -> str:
    """An amount's digits, equal however it is written: 1.299,00 and 1299 both give "1299"."""
    return re.sub(r"\D", "", str(amount)).strip("0")


def place_of(element: LexborNode) -> tuple[str, ...]:
    """The tags that lead up from an element. They are equal for the links of one list, menu or filter."""
    own, *above = _around(element)
    return _step(own), *map(_step, above[:1]), *(node.tag or "" for node in above[1:])


def _has_place(element: LexborNode, place: tuple[str, ...]) -> bool:
    return _step(element) == place[0] and place_of(element) == place


def _step(node: LexborNode) -> str:
    """The tag, with the first class if that has no number in it."""
    name = "".join((node.attributes.get("class") or "").split()[:1])
    return f"{node.tag}.{name}" if name and not _DIGIT.search(name) else node.tag or ""


def _link_score(anchor: LexborNode) -> int:
    """How likely it is to be a card's own link."""
    if _names_something(anchor):
        return _TITLE_SCORE
    return 2 if anchor.css_first("img") else 1


def _names_something(anchor: LexborNode) -> bool:
    """Whether it holds a heading or a name, or is all that one holds."""
    if anchor.css_first(_NAMING):
        return True
    parent = anchor.parent
    named = parent.css_first(_NAMING) if parent else None
    return bool(parent and named and named.mem_id == parent.mem_id)


def _is_in_a_name(text: LexborNode) -> bool:
    """Whether it is the page's heading, or all that a link in a menu says, as "Gifts under $50" is."""
    for node in islice(ancestors(text), 3):
        if node.tag == "h1":
            return True
        if node.tag == "a" and not node.css_first("img"):
            words = _AMOUNT.sub("", text.text())
            return bool(_WORD.search(words)) and node.text(strip=True) == text.text(strip=True)
    return False


def _is_beside_the_content(element: LexborNode) -> bool:
    """Whether it is in a menu, sidebar, footer or box of suggestions. An article's own `header` does not count."""
    around = [node.tag for node in _around(element)]
    is_in_frame = not _FRAME.isdisjoint(around) and "main" not in around and "article" not in around
    return is_in_frame or "aside" in around or is_among_related(element)


def _around(node: LexborNode) -> Iterator[LexborNode]:
    """An element and its ancestors, or a text's ancestors."""
    if not node.is_text_node:
        yield node
    yield from ancestors(node)


def _text_nodes(page: Page) -> Iterator[LexborNode]:
    body = page.html.body
    for node in body.traverse(include_text=True) if body else ():
        if node.is_text_node and node.parent and node.parent.tag not in _UNSEEN:
            yield node
