"""What the words beside an amount say that it is."""

import re
from typing import NamedTuple

from selectolax.lexbor import LexborNode

from scrapeledger.page.money import SIGN
from scrapeledger.page.visible import visible_text

_SIGN = re.compile(SIGN)
_FIGURES = "0123456789.,  "
_INLINE = frozenset({"span", "b", "strong", "em", "i", "small", "bdi", "ins", "font"})
_LINE_CHARACTERS = 200
_LINE_DEPTH = 4
_MEASURE = r"(?:[km]?g|[mc]?l|lit(?:er|re)|kilo|(?:fl\.? ?)?oz|ounce|lb|m[²2]?|sq\.? ?ft|count)"
_FORMER = re.compile(
    r"\b(?:was|rrp|msrp|uvp|pvpr|originally|(?:list|original|old|retail) price|compare at|statt|antes|au lieu de)\W*$"
)
_OTHER_BEFORE = re.compile(
    r"\b(?:(?<!free )(?:shipping|delivery|postage)(?: costs?| fee| from)?|versandkosten|frais de port"
    r"|(?:orders?|shipping|delivery) (?:over|above)|spend|save|savings?|sparen|économisez|ahorras?|deposit|pfand"
    rf"|members?(?: price)?|buy \d+ for|(?:unit price|grundpreis)|\d ?{_MEASURE} ?=|30 (?:days|tage\w*|jours|días|dni))"
    r"[ :(]*$"
)
_OTHER_AFTER = re.compile(
    rf"\)? ?(?:(?:/|per |pro |je |par |le )\W?\d* ?{_MEASURE}\b|(?:off|monthly|cashback|deposit|pfand|for members)\b"
    r"|(?:shipping|delivery|postage|versand)\W*$)"
)


class Caption(NamedTuple):
    before: str
    after: str

    @property
    def names_former_price(self) -> bool:
        return bool(_FORMER.search(self.before))

    @property
    def names_other_sum(self) -> bool:
        """Shipping, a saving, a price by the kilo or for members, and the like."""
        return bool(_OTHER_BEFORE.search(self.before) or _OTHER_AFTER.match(self.after))


def caption_of(element: LexborNode) -> Caption:
    """The text on each side of the element's amount, in lower case, as far as the line has no other amount."""
    node, line = element, visible_text(element)
    for _ in range(_LINE_DEPTH):
        parent = node.parent
        if node.tag not in _INLINE or parent is None or len(parent.text(strip=True)) > _LINE_CHARACTERS:
            break
        if len(_SIGN.findall(wider := visible_text(parent))) != 1:
            break
        node, line = parent, wider
    sides = _SIGN.split(line)
    if len(sides) != 2:
        return Caption("", "")
    return Caption((sides[0].rstrip(_FIGURES) or _label_before(node)).lower(), sides[1].lstrip(_FIGURES).lower())


def _label_before(node: LexborNode) -> str:
    """A table's heading cell, or the words that lead up to one of a line's amounts."""
    label = node.prev
    if label is not None and label.is_text_node and not label.text().strip():
        label = label.prev
    if label is None or not (label.is_text_node or node.tag in ("td", "dd")):
        return ""
    return " ".join(label.text()[-_LINE_CHARACTERS:].split())
