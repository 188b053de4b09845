"""Values that look right and are not the item's own today: a former price, or a related product's."""

import re
from decimal import Decimal
from functools import lru_cache
from itertools import islice

from selectolax.lexbor import LexborNode

from scrapeledger.formats.money import SIGN
from scrapeledger.learn.areas import Area, ancestors, element_before, text_beside
from scrapeledger.page.markup import folded_text
from scrapeledger.page.numbers import read_price

STRUCK_TAGS = ("del", "s", "strike")

_FORMER_NAME = re.compile(
    r"\b(?:was|old|former|previous|prev|before|orig|original|compare|strike|strikethrough|struck|crossed|line through"
    r"|msrp|rrp|uvp|yesterday|lowest|highest|(?:list|retail|old|was) ?price|price list)\b"
)
_FORMER_CAPTION = re.compile(
    r"(?<![^\W\d])(?:was|were|previous(?:ly)?|formerly|originally|before|last (?:seen|sold|week|month)|yesterday"
    r"|rrp|msrp|uvp|statt|vorher|avant|antes|prima|før|było|(?:list|old|original|retail|previous|lowest|last) price|"
    r"compare at)(?: (?:at|for))?\W{0,4}$",
    re.IGNORECASE,
)
_OTHERS_NAME = re.compile(r"\b(?:related|recommend\w*|similar|up ?sells?|cross ?sells?|also|recently|suggest\w*)\b")
_OTHERS_HEADING = re.compile(
    r"\b(?:related|recommended|similar|(?:may|might) (?:also )?like|also (?:bought|viewed|like)|recently viewed)\b",
    re.I,
)
_BARE_AMOUNT = re.compile(rf"(?i:(?:now|only|sale|sale price):? )?(?:(?:{SIGN}) ?\d[\d., ]*|\d[\d., ]*(?:{SIGN}))")
_STRIKING_STYLE = re.compile(r"\.([\w-]+)\s*\{[^{}]*line-through")
_HEADINGS = ("h2", "h3", "h4", "h5", "h6")


def words_of(name: str) -> str:
    """A class, key or selector as lower-case words: `wasPrice` and `was_price` give `was price`."""
    return " ".join(re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()))


def names_former(name: str) -> bool:
    """Whether a name is one for a value that no longer holds."""
    return bool(_FORMER_NAME.search(words_of(name)))


def names_others(name: str) -> bool:
    """Whether a name is one for other items than the page's own."""
    return bool(_OTHERS_NAME.search(words_of(name)))


def is_former_caption(text: str) -> bool:
    """Whether a number that follows this text is one that no longer holds."""
    return bool(_FORMER_CAPTION.search(text[-40:]))


def is_former(node: LexborNode, area: Area) -> bool:
    """Whether the number in an element is marked as an earlier one, or stands beside a lower price."""
    return is_struck(node, area) or lower_price_beside(node, area) is not None


def is_struck(node: LexborNode, area: Area) -> bool:
    """Whether the number in an element is struck out, or is called an earlier one."""
    text = folded_text(node, mark_raised=False)
    # An element that holds nothing but a struck-out price is one too.
    inner = [each for each in islice(node.traverse(), 1, 6) if each.is_element_node and each.text().strip() == text]
    for depth, each in enumerate([node, *islice(ancestors(node, area.node), 4), *inner]):
        if each.tag in STRUCK_TAGS or "line-through" in (each.attributes.get("style") or ""):
            return True
        is_near = depth < 3 and len(each.text(strip=True)) <= len(text) + 20
        if (is_near or each in inner) and (names_former(_names(each)) or _is_styled_struck(each, area)):
            return True
    before = text_beside(node, after=False, top=area.node, levels=2)
    return is_former_caption(before) or is_former_caption(re.split(r"\d", text)[0])


def lower_price_beside(node: LexborNode, area: Area) -> str | None:
    """The text of a lower price that stands right beside the one in `node`, as it does in a sale."""
    own = _amount(folded_text(node, mark_raised=False))
    if own is None or any(each.tag == "td" for each in [node, *islice(ancestors(node), 1)]):
        return None
    for after in (True, False):
        text = text_beside(node, after=after, top=area.node)
        other = _amount(text) if _BARE_AMOUNT.fullmatch(text) else None
        if other is not None and own / 5 < other < own:
            return text
    return None


def is_of_others(node: LexborNode, area: Area) -> bool:
    """Whether an element lies among related, recommended or recently viewed items."""
    for each in [node, *ancestors(node, area.node)]:
        if each.tag in ("main", "body", "html") or (area.node and each.mem_id == area.node.mem_id):
            break
        headings = [element_before(each), next((child for child in each.iter() if child.is_element_node), None)]
        is_headed = any(h and h.tag in _HEADINGS and _OTHERS_HEADING.search(h.text()[:60]) for h in headings)
        if (is_headed or names_others(_names(each))) and each.css_first("h1") is None:
            return True
    return False


def _names(node: LexborNode) -> str:
    attributes = node.attributes
    return " ".join(attributes.get(name) or "" for name in ("class", "id", "data-testid", "data-test", "itemprop"))


def _is_styled_struck(node: LexborNode, area: Area) -> bool:
    return not _struck_classes(area.page.text).isdisjoint((node.attributes.get("class") or "").split())


@lru_cache(maxsize=64)
def _struck_classes(page_text: str) -> frozenset[str]:
    return frozenset(_STRIKING_STYLE.findall(page_text) if "line-through" in page_text else ())


def _amount(text: str) -> Decimal | None:
    if not re.search(SIGN, text):
        return None
    try:
        return read_price(text)
    except ValueError:
        return None
