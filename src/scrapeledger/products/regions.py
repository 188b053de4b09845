"""Deciding which parts of a page belong to its own product, from their position relative to its heading."""

import re
from collections.abc import Iterator
from functools import cached_property, lru_cache
from itertools import dropwhile, islice, takewhile

from selectolax.lexbor import LexborNode

from scrapeledger.formats.text import words_of
from scrapeledger.page.markup import visible_text
from scrapeledger.page.nodes import RAISED, Node
from scrapeledger.products.identity import Identity, likeness
from scrapeledger.products.words import SOLD_OUT

_STRUCK = frozenset({"del", "s", "strike"})
_FORMER = re.compile(
    r"\b(?:old|was|former|previous|before|original|compare|rrp|msrp|mrp|uvp|strike\w*|struck|crossed|line through"
    r"|list price|price list|(?:old|was|list|market)price|market price|initial price|barre|barrato|ancien|streich\w*"
    r"|alter preis|preis alt|anterior|antes|tachado|antigo|preco de|vecchio|oude?|stara|eski|coret)\b"
)
_ABOUT_CONTENT = re.compile(r"(?:^|[-_])(?:has|with|no|show)[-_]|^product_(?:cat|tag)-")
"""A class such as has-compare-price describes what the element holds, not what it is."""
_SPLIT_CENTS = re.compile(r"(\d+)\|+(\d\d)(?![\d.,%])")
_MAX_PARTS = 40

_RELATED = re.compile(r"\b(?:related|recommend\w*|similar|up ?sells?|cross ?sells?|recently|sponsored)\b")
_ELSEWHERE = re.compile(
    rf"{_RELATED.pattern}|\b(?:comparison|carousel|slider"
    r"|accessor(?:y|ies)|mini ?cart|modal|popover|popup|tooltip|warranty|insurance|addons?|bundle|swatch\w*|filters?"
    r"|footer|(?:site|top) ?header|header (?:cart|top)|(?:cart|basket) (?:total|drawer|summary))\b"
)
_OUTSIDE = frozenset({"header", "nav", "footer", "label", "option", "noscript", "dialog"})
_UNSEEN = frozenset({"option", "noscript", "script", "style"})
_HIDDEN = re.compile(r"display: ?none|visibility: ?hidden")
# A short prefix is a site's own, as in u-hidden, unless it names a width of screen.
_HIDING_CLASS = re.compile(
    r"(?<!\S)(?:(?!xs|sm|md|lg|xl)[a-z]{1,3}[-_])?(?:hidden|hide)(?!\S)|(?<!\S)(?:d-none|[iu]nvisible)(?!\S)"
)
_SHOWN_WHEN_WIDE = re.compile(r"\b(?:sm|md|lg|xl)[:-](?:block|flex|grid|inline|table)")
_CARD_LINKS = "a[href]:is(:has(img, h2, h3, h4), :is(h2, h3, h4) a, [class*=title], [class*=name])"
_ROW_LINKS = ":is(h2, h3, h4) > a[href]"
_SOLD_OUT = re.compile(
    r"sold.out|out of stock|unavailable|not available|no longer|discontinued|replaced (?:by|with)|superseded|successor"
    r"|ausverkauft|nicht (?:mehr )?(?:verfügbar|lieferbar)|nachfolge|épuisé|indisponible|plus disponible|rupture"
    r"|agotado|no disponible|esaurito|non disponibile|esgotado|uitverkocht|niet meer|нет в наличии"
)
"""For a quick test of every page, where `SOLD_OUT` in all its languages would take too long."""
_NOTICE = re.compile(f"{_SOLD_OUT.pattern}|{SOLD_OUT.pattern}")
"""For text in lower case: a search that ignores case takes several times as long."""
_ONLY_IN_PART = re.compile(r"\b(?:sizes?|colou?rs?|in.stores?|pick.?up|collection|delivery|shipping)\b")
_ABOUT_PRICE = re.compile(r"\d|\b(?:price|preis|prix|precio|prezzo)\b", re.IGNORECASE)
_INSTEAD = re.compile(
    r"\b(?:instead(?! of)|consider|alternativ\w*|similar|replace\w+|superseded|successor|newer|new (?:model|version)"
    r"|try|how about|also like|recommend\w*|nachfolge\w*|stattdessen|ähnlich\w*|remplac\w+|similaires?)\b",
    re.IGNORECASE,
)
_SERVICE_LINK = re.compile(
    r"shipping|delivery|versand|\b(?:tax|vat)|notif|review|size|log.?in|sign.?in|wish|brand|vendor|polic|contact", re.I
)
_SERVICE_PAGE = re.compile(
    r"/(?:cart|basket|checkout|wishlist|brands?|manufacturers?|help|shipping|delivery)(?:[/?.]|$)"
)
_SUBHEADINGS = frozenset({"h2", "h3", "h4", "h5"})
_NOTICE_CHARACTERS = 200
_NOTICE_REACH = 3_000
_MAX_FOLLOWING = 300
_CARD_CHARACTERS = 400
_ROW_CHARACTERS = 1_000
_CARD_DEPTH = 6
_MAX_DEPTH = 60
_INNER_CONTAINERS = 4
_LIKE_TITLE = 0.7
_MAX_HEADINGS = 100
_IN_LOGO = "[class*=logo i], [id*=logo i], :is(a, div)[class*=logo i] > *, :is(a, div)[id*=logo i] > *"
_HEADINGS = (
    (f"h1:not({_IN_LOGO}, :has(> a[href='/']))", 0),
    (
        ":is(h2, h3, [class*=name i], [id*=name i], [class*=title i], [id*=title i], [class*=heading i])"
        f":not({_IN_LOGO}, a, a *, nav *, footer *, [class*=breadcrumb i] *)",
        _LIKE_TITLE,
    ),
    ("h1", 0),
)


def find_heading(identity: Identity) -> LexborNode | None:
    """The <h1> that is most like the page's title; if there is none, a lesser heading that is very like it."""
    for selector, least in _HEADINGS:
        candidates = identity.page.html.css(selector)[:_MAX_HEADINGS]
        headings = [node for node in candidates if 0 < len(node.text(strip=True)) <= _CARD_CHARACTERS]
        scores = [likeness(visible_text(heading), identity.titles) for heading in headings]
        if scores and max(scores) >= least:
            return headings[scores.index(max(scores))]
    return None


class Regions:
    """A page divided around its heading into the product's own parts, and navigation or other products' cards."""

    def __init__(self, identity: Identity, heading: LexborNode) -> None:
        self.identity = identity
        self._heading = heading
        self.containers = list(ancestors(heading))
        """The elements around the heading, each wider than the last."""
        self._container_ids = {container.mem_id for container in self.containers}

    def rings(self, selector: str, most: int) -> Iterator[list[LexborNode]]:
        """The new matches in each container, from the innermost outwards. It stops after `most` matches."""
        seen: set[int] = set()
        count = 0
        # The outer containers are searched together, since each search costs nearly as much as the whole page's.
        for containers in (*zip(self.containers[:_INNER_CONTAINERS]), self.containers[_INNER_CONTAINERS:]):
            rings: dict[int, list[LexborNode]] = {container.mem_id: [] for container in containers}
            for element in containers[-1].css(selector) if containers else ():
                if element.mem_id not in seen:
                    seen.add(element.mem_id)
                    node: Node = element
                    while node.mem_id not in rings:
                        node = node.parent
                    rings[node.mem_id].append(element)
            for ring in rings.values():
                count += len(ring)
                if count > most:
                    return
                yield ring

    def branch_to(self, element: LexborNode) -> list[LexborNode]:
        """The element and its ancestors, as far as they do not hold the heading."""
        return [node for node in (element, *ancestors(element)) if node.mem_id not in self._container_ids]

    def is_own(self, element: LexborNode) -> bool:
        """Whether an element is visible, and is about the page's own product."""
        return not any(map(self._is_aside, self.branch_to(element))) and not self._is_in_card(element)

    def is_own_control(self, control: LexborNode) -> bool:
        """The same for a button, which may itself be a link to the cart, or open it in a window."""
        around = self.branch_to(control)[1:]
        return not (_is_hidden(control) or any(map(self._is_aside, around)) or self._is_in_card(control))

    def is_detail(self, element: LexborNode) -> bool:
        """The same for a line of details, which may be in a tab that is closed."""
        names = " ".join(map(labels, self.branch_to(element)))
        return not _RELATED.search(names) and not self._is_in_card(element)

    def is_hidden(self, element: LexborNode) -> bool:
        """Whether the element or one around it is marked as not to be shown."""
        return any(_is_hidden(node) or node.tag in _UNSEEN for node in self.branch_to(element))

    def is_beside_link(self, element: LexborNode) -> bool:
        """Whether it shares an entry of a list with a link to another page, as on the plainest of cards."""
        boxes = [box for box in self.branch_to(element)[1:3] if box.tag in ("li", "article")]
        return any(map(self._may_lead_to_product, (link for box in boxes for link in box.css("a[href]"))))

    def is_alternative(self, element: LexborNode) -> bool:
        """Whether the page says that its product is sold out, and this element is among what it offers instead."""
        notice = self._sold_out_notice
        if notice is None or element in ancestors(notice):
            return False
        for box in self.branch_to(element):
            if len(box.text(strip=True)) > _CARD_CHARACTERS:
                break
            lead = takewhile(lambda node: node.mem_id != element.mem_id, _onwards(box))
            if any(self._starts_alternatives(node) for node in lead if node.tag not in _SUBHEADINGS):
                return True
        if self._alternatives_start is None:
            return False
        own = takewhile(lambda node: node.mem_id != self._alternatives_start, self.near_heading)
        return all(node.mem_id != element.mem_id for node in own)

    def offers_instead(self, names: list[str]) -> bool:
        """Whether a product of such a name is shown as an alternative to the page's own, which is sold out."""
        if self._sold_out_notice is None:
            return False
        return any(
            likeness(name, [node.text()[:_NOTICE_CHARACTERS]]) >= _LIKE_TITLE
            and self.is_alternative(node.parent or node)
            for node in self.texts_near_heading
            for name in names
        )

    @cached_property
    def near_heading(self) -> list[LexborNode]:
        """The nodes from just before the heading onwards, in the page's order."""
        start = self._heading
        for _ in range(2):
            start = start.prev or start
        return list(islice(_onwards(start), _MAX_FOLLOWING))

    @cached_property
    def texts_near_heading(self) -> list[LexborNode]:
        """The text nodes in `near_heading` that are not blank."""
        return list(filter(has_words, self.near_heading))

    @cached_property
    def _sold_out_notice(self) -> LexborNode | None:
        for node in self.texts_near_heading:
            text = node.text()[:_NOTICE_CHARACTERS].lower().strip()
            says_so = _NOTICE.search(text) and not _ONLY_IN_PART.search(text)
            if says_so and node.parent and not any(map(self._is_aside, self.branch_to(node.parent))):
                return node
        return None

    @cached_property
    def _alternatives_start(self) -> int | None:
        """The id of the node at which a sold-out page starts to show other products."""
        notice = self._sold_out_notice
        after = dropwhile(lambda node: node is not notice, self.near_heading)
        return next((node.mem_id for node in after if self._starts_alternatives(node)), None)

    def _starts_alternatives(self, node: LexborNode) -> bool:
        if node.is_text_node:
            return bool(_INSTEAD.search(node.text()[:_NOTICE_CHARACTERS]))
        if node.tag in _SUBHEADINGS:
            return not _ABOUT_PRICE.search(node.text())
        return self._may_lead_to_product(node)

    def _may_lead_to_product(self, node: LexborNode) -> bool:
        return self._leads_away(node) and not _SERVICE_LINK.search(f"{node.attributes.get('href')} {node.text()}")

    def _is_aside(self, node: LexborNode) -> bool:
        return bool(
            _is_hidden(node) or node.tag in _OUTSIDE or _ELSEWHERE.search(labels(node)) or self._leads_away(node)
        )

    def _is_in_card(self, element: LexborNode) -> bool:
        """Another product's card is a small box whose picture or name links to its page.

        A list's row may have a description too, and then it takes a heading of its own that is a link.
        """
        for box in self.branch_to(element)[1 : _CARD_DEPTH + 1]:
            length = len(box.text(strip=True))
            if length > _ROW_CHARACTERS:
                break
            links = filter(self._leads_away, box.css(_CARD_LINKS if length <= _CARD_CHARACTERS else _ROW_LINKS))
            if not all(map(_is_a_service_or_detail, links)):
                return True
        return False

    def _leads_away(self, node: LexborNode) -> bool:
        url = self.identity.address(node.attributes.get("href")) if node.tag == "a" else None
        return (
            url is not None and not self.identity.is_here(url) and not url.endswith((".jpg", ".jpeg", ".png", ".webp"))
        )


class CardRegions(Regions):
    """A card of a list. All of it is about one product, wherever it links to."""

    def __init__(self, identity: Identity, card: LexborNode, title: LexborNode | None) -> None:
        super().__init__(identity, card)
        # An amount among a title's words, as in "The $50 gift card", is no price.
        is_worded = title is not None and len(re.findall(r"[^\W\d]{3,}", title.text())) > 1
        self._title_id = title.mem_id if title and is_worded else None
        self.containers = [card]
        self._container_ids.add(card.mem_id)

    def is_own(self, element: LexborNode) -> bool:
        if any(node.mem_id == self._title_id for node in self.branch_to(element)):
            return False
        return not self.is_hidden(element)

    def is_own_control(self, control: LexborNode) -> bool:
        return not self.is_hidden(control)

    @cached_property
    def near_heading(self) -> list[LexborNode]:
        return list(islice(self._heading.traverse(include_text=True), _MAX_FOLLOWING))

    def is_alternative(self, element: LexborNode) -> bool:
        return False


def regions_if_sold_out(identity: Identity) -> Regions | None:
    """The page's regions, if the HTML after the heading has words for sold out. So most pages need no DOM."""
    starts = identity.scan.heading_starts[:3]
    if not any(_SOLD_OUT.search(identity.page.text[start : start + _NOTICE_REACH].lower()) for start in starts):
        return None
    heading = find_heading(identity)
    return Regions(identity, heading) if heading else None


def _is_a_service_or_detail(link: LexborNode) -> bool:
    """Whether it leads to the shop's terms or the like, or has a caption, as the logo after "Brand:" does."""
    is_captioned = link.parent is not None and link.parent.text(strip=True).endswith(":")
    return is_captioned or bool(_SERVICE_PAGE.search(link.attributes.get("href") or ""))


def is_among_related(element: LexborNode) -> bool:
    """Whether the element is in a box of suggestions, which is never around the page's heading."""
    box = next((node for node in ancestors(element) if _RELATED.search(labels(node))), None)
    return box is not None and box.tag != "body" and box.css_first("h1") is None


def is_former_price(element: LexborNode) -> bool:
    """Whether the element, or a wrapper that holds no other text, is struck out or named as an old price."""
    text = element.text().strip()
    node = element
    for _ in range(4):
        if _marks_former(node):
            return True
        if node.parent is None or not node.parent.is_element_node:
            break
        node = node.parent
        if node.tag not in _STRUCK and re.findall(r"\d", node.text()[:200]) != re.findall(r"\d", text[:200]):
            break
    return False


def current_text(element: LexborNode) -> str:
    """The element's text, without any old price inside it, and with cents that have their own element raised."""
    text = visible_text(element, mark_raised=True)
    for part in element.css("*")[1:_MAX_PARTS]:
        if _marks_former(part):
            text = text.replace(visible_text(part, mark_raised=True), "", 1)
    if split := _SPLIT_CENTS.search(element.text(separator="|", strip=True)[:200]):
        text = text.replace(split[1] + split[2], split[1] + split[2].translate(RAISED))
    return text.strip()


def has_words(node: LexborNode) -> bool:
    """Whether it is a text node with more than white space."""
    return node.is_text_node and bool((node.text_content or "").strip())


def ancestors(element: LexborNode) -> Iterator[LexborNode]:
    """An element's ancestors, nearest first, up to the body."""
    node = element.parent
    for _ in range(_MAX_DEPTH):
        if node is None or node.tag == "html":
            return
        yield node
        node = node.parent


def _onwards(start: LexborNode) -> Iterator[LexborNode]:
    """A node and all that follow it, without the insides of scripts and styles."""
    node: LexborNode | None = start
    while node is not None:
        yield node
        if node.tag not in ("script", "style", "svg", "select") and node.first_child is not None:
            node = node.first_child
            continue
        while node is not None and node.next is None:
            node = node.parent
        if node is not None:
            node = node.next


def labels(element: LexborNode) -> str:
    """The words of an element's class and id, in lower case: "price old" for priceOld or price--old."""
    attributes = element.attributes
    return _words(f"{attributes.get('class') or ''} {attributes.get('id') or ''}")


@lru_cache(maxsize=4096)
def _words(names: str) -> str:
    kept = " ".join(name for name in names[:500].split() if not _ABOUT_CONTENT.search(name))
    return words_of(kept)


def _marks_former(element: LexborNode) -> bool:
    # What a screen reader is told counts for more than a class's name.
    spoken = (element.attributes.get("aria-label") or "").lower()
    if spoken.startswith(("was ", "now ")):
        return spoken.startswith("was ")
    # Elsewhere than in PrestaShop's box for a discount, the regular price is the one to pay.
    if labels(element) == "regular price" and element.parent and labels(element.parent) == "product discount":
        return True
    return (
        element.tag in _STRUCK
        or "line-through" in (element.attributes.get("style") or "")
        or bool(_FORMER.search(labels(element)))
    )


def _is_hidden(node: LexborNode) -> bool:
    attributes = node.attributes
    return "hidden" in attributes or _hides(attributes.get("class") or "", attributes.get("style") or "")


@lru_cache(maxsize=256)
def _hides(classes: str, style: str) -> bool:
    by_class = _HIDING_CLASS.search(classes) and not _SHOWN_WHEN_WIDE.search(classes)
    return bool(by_class or _HIDDEN.search(style))
