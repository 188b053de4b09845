"""What an element's tag, class and id say about the price in it."""

import re
from functools import lru_cache

from selectolax.lexbor import LexborNode

from scrapeledger.page.visible import RAISED, visible_text

_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_STRUCK = frozenset({"del", "s", "strike"})
_FORMER = re.compile(
    r"\b(?:old|was|former|previous|before|original|compare|rrp|msrp|mrp|uvp|strike\w*|struck|crossed|line through"
    r"|list price|price list|(?:old|was|list)price|barre)\b"
)
_SPLIT_CENTS = re.compile(r"(\d+)\|+(\d\d)(?![\d.,%])")
_MAX_PARTS = 40


def labels(element: LexborNode) -> str:
    """The words of an element's class and id, in lower case: "price old" for priceOld or price--old."""
    attributes = element.attributes
    return _words(f"{attributes.get('class') or ''} {attributes.get('id') or ''}")


@lru_cache(maxsize=4096)
def _words(names: str) -> str:
    # A name like has-compare-price describes what the element holds, not what it is.
    kept = " ".join(name for name in names[:500].split() if not re.search(r"(?:^|[-_])(?:has|with|no|show)[-_]", name))
    return " ".join(_WORD.findall(kept)).lower()


def is_former_price(element: LexborNode) -> bool:
    """Whether the element, or a wrapper that holds no other text, is struck out or named as an old price."""
    text, node = element.text().strip(), element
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


def _marks_former(element: LexborNode) -> bool:
    return (
        element.tag in _STRUCK
        or "line-through" in (element.attributes.get("style") or "")
        or bool(_FORMER.search(labels(element)))
    )
