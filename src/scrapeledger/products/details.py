"""Reading the GTIN and SKU that a page shows after a caption, as in a table of details."""

import re
from collections.abc import Iterator
from functools import lru_cache

from selectolax.lexbor import LexborNode

from scrapeledger.page.markup import visible_text
from scrapeledger.products.identity import Identity
from scrapeledger.products.regions import Regions
from scrapeledger.products.values import FoundValue, ProductValues, row_of, sku_of
from scrapeledger.products.words import GTIN_CAPTION, MODEL_CAPTION, SKU_CAPTION

_CAPTIONS = ":is(div, span, li, p, td, th, dt, b, strong, label, small):not(:has(> * > *), :is(nav, footer) *)"
_LINE_CHARACTERS = 70
_MOST_CAPTIONS = 4_000
_PADDING = "[ .\u200e\u200f]*"
_CAPTIONED_LINE = re.compile(
    rf"{_PADDING}(?:(?P<gtin>{GTIN_CAPTION.pattern})|(?P<sku>{SKU_CAPTION.pattern})|{MODEL_CAPTION.pattern})"
    rf"{_PADDING}"
    r"(?:$|[:：]| (?=\d{8,14}$))(?P<value>.*)",
    re.IGNORECASE,
)
_DIGITS = re.compile(r"\d{8}|\d{12,14}")
# A model may be a name, such as "Galaxy" or "Series 7", so it takes more to pass for a code.
_MODEL = re.compile(r"(?=.*\d|.+[A-Z])[A-Za-z0-9][\w./-]{2,39}", re.ASCII)
_SKU = re.compile(rf"{_MODEL.pattern}|(?=.*\d)[\w./-]{{1,20}} [\w./-]{{1,20}}", re.ASCII)
_GTIN_WORDS = ("EAN", "GTIN", "UPC", "ISBN", "JAN", "Barcode")
_GTIN_VALUE = re.compile(r"[^<>\"=]{0,10}(?:<[^<>]*>\s*){0,6}[:\s]*\d[\d -]{7}")
_GTIN_REACH = 50_000


def shown_codes(regions: Regions) -> ProductValues:
    """The GTIN, and the SKU or else the model. Several of one kind are ignored, as they may be other products'."""
    gtins: set[str] = set()
    skus: set[str] = set()
    models: set[str] = set()
    for element, caption, value in _captioned(regions.containers[-1]):
        if caption["gtin"]:
            digits = re.sub(r"[\s\u200e\u200f-]", "", value)
            if _is_gtin(digits) and regions.is_detail(element):
                gtins.add(digits)
        elif (_SKU if caption["sku"] else _MODEL).fullmatch(value) and sku_of(value) and regions.is_detail(element):
            (skus if caption["sku"] else models).add(value)
    return row_of(gtin=_only(gtins), sku=_only(skus or models))


def may_show_gtin(identity: Identity) -> bool:
    """A quick test of the HTML after the heading, so that most pages need no DOM."""
    start = min(identity.scan.heading_starts, default=0)
    text = identity.page.text[start : start + _GTIN_REACH]
    for word in _GTIN_WORDS:
        at = text.find(word)
        while at >= 0:
            if _GTIN_VALUE.match(text, at + len(word)):
                return True
            at = text.find(word, at + 1)
    return False


def _captioned(body: LexborNode) -> Iterator[tuple[LexborNode, re.Match[str], str]]:
    """Each element with a code's caption, that caption, and the text that comes after it."""
    for element in body.css(_CAPTIONS)[:_MOST_CAPTIONS]:
        line = element.text(separator=" ", strip=True)
        if 0 < len(line) <= _LINE_CHARACTERS and (found := _caption_in(line)):
            yield element, found, found["value"].strip() or _text_after(element)


@lru_cache(maxsize=8192)
def _caption_in(line: str) -> re.Match[str] | None:
    """This is cached, since most of a page's short lines are on the site's other pages too."""
    return _CAPTIONED_LINE.match(" ".join(line.split()))


def _text_after(caption: LexborNode) -> str:
    node = caption.next
    while node is not None:
        text = node.text() if node.is_text_node else visible_text(node)
        if text.strip(": \n\r\t\xa0"):
            return text.strip(": \n\r\t\xa0")
        node = node.next
    return ""


def _is_gtin(digits: str) -> bool:
    """Whether it has a GTIN's length and check digit."""
    if not (digits.isascii() and _DIGITS.fullmatch(digits) and digits.strip("0")):
        return False
    figures = list(map(int, reversed(digits)))
    return (sum(figures[::2]) + 3 * sum(figures[1::2])) % 10 == 0


def _only(codes: set[str]) -> FoundValue | None:
    return FoundValue(codes.pop(), "visible") if len(codes) == 1 else None
