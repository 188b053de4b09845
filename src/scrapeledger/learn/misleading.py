"""Misleading values: those that look right but are not the item's own today, such as a former or a related price."""

import re
from decimal import Decimal
from itertools import islice

from selectolax.lexbor import LexborNode

from scrapeledger.formats.money import SIGN
from scrapeledger.formats.text import words_of
from scrapeledger.learn.areas import Area, ancestors, text_beside
from scrapeledger.page.markup import folded_text
from scrapeledger.page.numbers import read_price
from scrapeledger.products.regions import is_among_related, is_former_price, labels
from scrapeledger.products.words import FORMER_PRICE

# The product reader knows such elements. These are for the names of fields, keys and attributes.
_FORMER_NAME = re.compile(
    r"\b(?:was|old|former|prev\w*|before|orig\w*|compare|msrp|rrp|lowest|(?:list|retail) ?price)\b"
)
_OTHERS_NAME = re.compile(r"\b(?:related|recommend\w*|similar|up ?sells?|cross ?sells?|also|recently|suggest\w*)\b")
_ASIDE_NAME = re.compile(
    r"\b(?:carousel|slider|swiper|slick|splide|owl|flickity|glide|featured|bestsellers?|sidebar|side ?box"
    r"|(?:mega ?|sub)?menu|navbar|navigation|drawer|mini ?cart|dropdown)\b"
)
_ONLY_AN_AMOUNT = re.compile(rf"(?i:(?:now|only|sale|sale price):? )?(?:(?:{SIGN}) ?\d[\d., ]*|\d[\d., ]*(?:{SIGN}))")


def names_former(name: str) -> bool:
    """Whether a name is one for a value that no longer holds."""
    return bool(_FORMER_NAME.search(words_of(name)))


def names_others(name: str) -> bool:
    """Whether a name is one for other items than the page's own."""
    return bool(_OTHERS_NAME.search(words_of(name)))


def is_aside(node: LexborNode) -> bool:
    """Whether an element lies beside the page's main list: among suggestions, or in a carousel or a menu."""
    for each in [node, *ancestors(node)]:
        names = labels(each)
        is_one_product = each.tag == "li" and "product" in names.split()
        if _ASIDE_NAME.search(names) and not is_one_product and each.css_first("h1, main") is None:
            return each.tag != "body"
    return is_among_related(node)


def is_struck(node: LexborNode, area: Area) -> bool:
    """Whether the number in an element is struck out, or is called an earlier one."""
    text = node.text().strip()
    # An element that holds nothing but a struck-out price is one too.
    innermost = [each for each in node.css("*")[:6] if each.text().strip() == text][-1:]
    captions = text_beside(node, after=False, top=area.node, levels=2), re.split(r"\d", text)[0]
    return any(map(is_former_price, [node, *innermost])) or any(map(is_former_caption, captions))


def is_former_caption(text: str) -> bool:
    """Whether a number that follows this text is one that no longer holds."""
    return bool(FORMER_PRICE.search(text[-40:]))


def lower_price_beside(node: LexborNode, area: Area) -> str | None:
    """The text of a lower price that stands right beside the one in `node`, as it does in a sale."""
    own = _amount(folded_text(node, mark_raised=False))
    if own is None or any(each.tag == "td" for each in [node, *islice(ancestors(node), 1)]):
        return None
    for after in (True, False):
        text = text_beside(node, after=after, top=area.node)
        other = _amount(text) if _ONLY_AN_AMOUNT.fullmatch(text) else None
        if other is not None and own / 5 < other < own:
            return text
    return None


def _amount(text: str) -> Decimal | None:
    if not re.search(SIGN, text):
        return None
    try:
        return read_price(text)
    except ValueError:
        return None
