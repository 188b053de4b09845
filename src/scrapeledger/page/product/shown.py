"""The price that a page shows beside its heading, for pages whose markup gives none."""

import re
from collections.abc import Iterator
from functools import cached_property
from itertools import islice
from typing import NamedTuple

from selectolax.lexbor import LexborNode

from scrapeledger.page.money import SIGN, currency_of_sign
from scrapeledger.page.product.fields import Fields, Shown
from scrapeledger.page.product.found import Found, Row, is_priced, row_of, value_in
from scrapeledger.page.product.identity import Identity, likeness
from scrapeledger.page.product.price_tags import current_text, is_former_price, labels
from scrapeledger.page.visible import visible_text

_PRICE_TAGS = ":is([class*=rice], [id*=rice], [class*=preis i], [class*=prix], [class*=precio], [class*=prezzo])"
_BUYING = re.compile(
    r"add.{0,3}to.{0,3}(?:cart|bag|basket|trolley)|cart.add|buy.?(?:now|button|btn|product)|btn.?(?:buy|cart)"
    r"|in den warenkorb|ajouter au panier|al carrito|a la cesta|al carrello|ao carrinho|comprar|in winkelwagen"
    r"|do koszyka|do košíku|в корзину|купить|sepete ekle|カートに|加入購物車|加入购物车|장바구니",
    re.IGNORECASE,
)
_ELSEWHERE = re.compile(
    r"\b(?:related|recommend\w*|similar|upsells?|cross ?sells?|carousel|slider|recently|sponsored|accessor(?:y|ies)"
    r"|mini ?cart|modal|popover|popup|tooltip|warranty|insurance|addons?|bundle|swatch\w*|filters?|footer)\b"
)
_OTHER_SUM = re.compile(
    r"\b(?:shipping|delivery|savings?|save|unit|per|ppu|monthly|instal+ments?|financ\w+|used|subtotal|member|points)\b"
)
_CURRENT = re.compile(r"\b(?:sale|special|final|current|now|our|ourprice|actual|new|offer|deal|discounted)\b")
_OUTSIDE = frozenset({"nav", "footer", "label", "option", "noscript", "dialog"})
_HIDDEN = re.compile(r"display: ?none|visibility: ?hidden")
_SIGN = re.compile(SIGN)
_SPARE_WORDS = 4
_MAX_TAGS = 300
_MAX_DEPTH = 60


class _Tag(NamedTuple):
    element: LexborNode
    text: str
    row: Row


class ShownProduct:
    def __init__(self, page: Identity, locale: str | None) -> None:
        self._page = page
        self._read = Fields("visible", locale)

    @cached_property
    def _heading(self) -> LexborNode | None:
        """The heading that is most like the page's title."""
        headings = [(node, text) for node in self._page.page.css("h1")[:20] if (text := visible_text(node))]
        best = max(headings, key=lambda heading: likeness(heading[1], self._page.titles), default=None)
        return best[0] if best else None

    def title(self) -> Row:
        return row_of(title=self._read.text(visible_text(self._heading))) if self._heading else {}

    def can_be_bought(self) -> bool:
        """Whether there is a form or button to buy with that belongs to no other product."""
        if self._heading is None:
            return False
        controls = self._page.page.css(":is(form, button, input[type=submit], input[type=image], a[class*=cart])")
        return any(_BUYING.search(_describe(control)) and not self._is_in_card(control) for control in controls)

    def prices(self, currency: object) -> Row:
        """Looks in ever wider circles around the heading, and stops at the first that holds a price."""
        if self._heading is None:
            return {}
        for circle in self._circles(self._heading):
            tags = list(self._tags(circle, currency))
            current = [tag for tag in tags if not is_former_price(tag.element)]
            if current:
                return self._agreed(current, [tag for tag in tags if tag not in current])
        return {}

    def _circles(self, heading: LexborNode) -> Iterator[list[LexborNode]]:
        inner: set[int] = set()
        for ancestor in _ancestors(heading):
            elements = ancestor.css(_PRICE_TAGS)
            if len(elements) > _MAX_TAGS:
                return
            yield [element for element in elements if element.mem_id not in inner]
            inner = {element.mem_id for element in elements}

    @cached_property
    def _around_heading(self) -> set[int]:
        return {node.mem_id for node in _ancestors(self._heading)} if self._heading else set()

    def _tags(self, elements: list[LexborNode], currency: object) -> Iterator[_Tag]:
        """The innermost elements that hold a whole price of this product."""
        wrappers: set[int] = set()
        for element in reversed(elements):
            if element.mem_id in wrappers or element.mem_id in self._around_heading:
                continue
            text = current_text(element) if len(element.text(strip=True)) < 100 else ""
            sign = _SIGN.search(text)
            if not sign or len(re.findall(r"[^\W\d]{2,}", text)) > _SPARE_WORDS:
                continue
            row = self._read.prices(Shown(text), None, currency_of_sign(sign[0]) or currency)
            if re.search(r"\d", text):
                wrappers.update(node.mem_id for node in _ancestors(element))
                if self._is_own(element):
                    yield _Tag(element, text, row)

    def _agreed(self, current: list[_Tag], former: list[_Tag]) -> Row:
        readable = [tag for tag in current if is_priced(tag.row)] or current
        if len(_amounts(readable)) > 1:
            readable = [tag for tag in readable if _is_named_current(tag.element)] or readable
        if len(_amounts(readable)) > 1:
            raw = " | ".join(dict.fromkeys(tag.text for tag in reversed(readable)))
            return {"price_cents": Found(None, self._read.branch, raw, "the page shows more than one price")}
        was = former[0].row.get("price_cents") if len(_amounts(former)) == 1 else None
        return readable[0].row | row_of(list_price_cents=was)

    def _branch_to(self, element: LexborNode) -> list[LexborNode]:
        """The element and those of its ancestors that do not hold the heading."""
        return [node for node in (element, *_ancestors(element)) if node.mem_id not in self._around_heading]

    def _is_own(self, element: LexborNode) -> bool:
        branch = self._branch_to(element)
        if any(_OTHER_SUM.search(labels(node)) for node in branch[:3]):
            return False
        for node in branch:
            attributes = node.attributes
            hidden = "hidden" in attributes or _HIDDEN.search(attributes.get("style") or "")
            if hidden or node.tag in _OUTSIDE or _ELSEWHERE.search(labels(node)) or self._leads_away(node):
                return False
        return not self._is_in_card(element)

    def _is_in_card(self, element: LexborNode) -> bool:
        """Another product's card is a small box whose picture or name links to its page."""
        for box in self._branch_to(element)[1:7]:
            if len(box.text(strip=True)) > 400:
                break
            links = box.css("a[href]:is(:has(img, h2, h3, h4), :is(h2, h3, h4) a, [class*=title], [class*=name])")
            if any(map(self._leads_away, links)):
                return True
        return False

    def _leads_away(self, node: LexborNode) -> bool:
        url = self._page.address(node.attributes.get("href")) if node.tag == "a" else None
        return url is not None and not self._page.is_here(url)


def _ancestors(element: LexborNode) -> Iterator[LexborNode]:
    def climb(node: LexborNode | None) -> Iterator[LexborNode]:
        while node is not None and node.tag != "html":
            yield node
            node = node.parent

    return islice(climb(element.parent), _MAX_DEPTH)


def _describe(control: LexborNode) -> str:
    attributes = control.attributes
    names = " ".join(attributes.get(name) or "" for name in ("id", "class", "name", "value", "action"))
    return names if control.tag == "form" else f"{names} {control.text()[:100]}"


def _amounts(tags: list[_Tag]) -> set[object]:
    return {value_in(tag.row, "price_cents") for tag in tags}


def _is_named_current(element: LexborNode) -> bool:
    return any(_CURRENT.search(labels(node)) for node in (element, *islice(_ancestors(element), 1)))
