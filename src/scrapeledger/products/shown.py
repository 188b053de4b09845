"""Reading the price that a page shows beside its heading, for when markup gives none or a struck-out one."""

import re
from collections.abc import Callable, Iterator
from decimal import Decimal
from itertools import islice, takewhile
from typing import NamedTuple

from selectolax.lexbor import LexborNode

from scrapeledger.formats.money import SIGN, currency_of_sign, may_mean
from scrapeledger.page.markup import visible_text
from scrapeledger.products.regions import (
    Regions,
    ancestors,
    current_text,
    is_among_related,
    is_former_price,
    labels,
)
from scrapeledger.products.script_data import ScriptData
from scrapeledger.products.values import FoundValue, ProductValues, ShownText, ValueReader, is_priced, row_of, value_in
from scrapeledger.products.words import (
    FORMER_PRICE,
    OTHER_SUM_AFTER,
    OTHER_SUM_BEFORE,
    PRICE,
    PRICE_NAMES,
    SALE_PRICE,
    TAX,
)

_SIGN = re.compile(SIGN)
_NUMBER = r"\d(?:[\d.,'’⁰¹²³⁴⁵⁶⁷⁸⁹]| (?=\d{3}\b))*"
_AMOUNT = re.compile(rf"(?:{SIGN}) ?{_NUMBER}|{_NUMBER} ?(?:{SIGN})")
_DASH = re.compile(r" ?(?:[-–—~〜～]|to|bis|à) ?")
_RANGE = re.compile(rf"(?:{_AMOUNT.pattern}){_DASH.pattern}(?:{_AMOUNT.pattern})")
_BARE_RANGE = re.compile(rf"^({_NUMBER}){_DASH.pattern}{_NUMBER}( ?(?:\w\.)?(?:{SIGN}))")
_BARE_NUMBER = re.compile(rf"{_NUMBER}(?:[:,.][-–])?")
_JUST_PRICE = re.compile(rf"\b(?:p?{'|'.join(PRICE_NAMES.split())})(?: (?:value|amount|current|now))?$")
_PERCENT = re.compile(r"(.{0,10}?)(?<![\d.,])(\d\d?) ?%(?=(.{0,10}))")
_FIGURES = "0123456789.,  "
_INLINE = frozenset({"span", "b", "strong", "em", "i", "small", "bdi", "ins", "font"})
_LINE_CHARACTERS = 200
_LINE_DEPTH = 4

# Each selector is tested on each element, so one test for "pr" rules out all the names that start with it.
_PR_CLASSES = ", ".join(f"[class*={name} i]" for name in PRICE_NAMES.split() if name.startswith("pr"))
_OTHER_CLASSES = ", ".join(f"[class*={name} i]" for name in PRICE_NAMES.split() if not name.startswith("pr"))
_NAMED = (
    f":is({_OTHER_CLASSES}, [class*=pr i]:is({_PR_CLASSES}), [id*=rice], [data-testid*=rice], [data-test-id*=rice])"
)
_OTHER_SUM = re.compile(
    r"\b(?:shipping|delivery|savings?|save|unit|per|tiers?|monthly|instal+ments?|financ\w+|used|subtotal|member|points"
    r"|norm price|grundpreis|versand\w*|livraison|envio|frete|parcel\w*|cuotas|ahorro)\b"
)
_INSTALMENT = re.compile(
    r"(?:/ ?|per |a |pro |par |al |por )(?:mo|mth|month|monat|mois|mes|mese|mês|maand|mnd|mån|md|kk|mies|měs|мес|ay)\b"
    r"|payments|instal+ments|cuotas|parcelas|\braten?\b|taksit|月々|分期|할부|\b\d+ ?x (?:de )?\D{0,3}\d",
    re.IGNORECASE,
)
_CURRENT = re.compile(r"\b(?:sales?|special|final|current|now|our|actual|new|offer|deal|discounted)\b")
_USUAL = re.compile(r"normal|regular|standard|usual|ordinary")
"""Beside a price that is named as the sale's, such a name marks the list price."""
_MODEL = re.compile(r"(?<=[A-Za-z] )(?<![Ff]rom )(?<![Nn]ow )(?<![Ww]as )(?<![Oo]nly )R\d+\b(?![.,]\d)")
"""The R in "EOS R100" is not the sign of the rand."""
_DIGIT = re.compile(r"\d")
_WORD = re.compile(r"[^\W\d]{2,}")
_TAG_CHARACTERS = 100
_TAG_WORDS = 4
_MAX_NAMED = 300
_MAX_UNNAMED = 150

_MAY_BE_STRUCK = (
    ":is(del, s, strike, [style*=line-through], [class*=line-through], [class*=strik i], [class*=cross i], "
    "[class*=old i], [class*=was i], [class*=compare i], [class*=original i], [class*=before i], [class*=previous i], "
    "[class*=list-price], .product-discount > .regular-price, [id*=old i], [id*=was i])"
)
_STRIKING = re.compile(
    r"(?:<(?:del|s|strike)(?=[ >])|line-through|(?<![a-z])(?:old|was)|Old|Was"
    r"|list-price|product-discount|(?i:strik|crossed|compare|original|previous))"
    r"[^<>]*>(?:\s*+<[^<>]*+>){0,4}[^<>\d]{0,30}+(?:</?\w[^<>]*+>[^<>\d]{0,9}+){0,3}\d"
)
_SALE_REACH = 400
_BOX_DEPTH = 3
_SALE_DEPTH = 6


def shown_prices(
    regions: Regions, currency: object, locale: str | None, data: ScriptData | None = None
) -> ProductValues:
    """The price and list price. It searches ever wider containers of the heading, until one has a current price."""
    read = ValueReader("visible", locale)
    named = regions.rings(_NAMED, _MAX_NAMED)
    unnamed = regions.rings("*", _MAX_UNNAMED)
    for _ in regions.containers:
        for rings, fits in ((named, _is_short), (unnamed, _stands_alone)):
            tags = _tags(regions, next(rings, []), fits, read, currency)
            former = list(filter(_is_former, tags))
            if current := [tag for tag in tags if not any(tag is old for old in former)]:
                current = _narrowed(current, former, data)
                # The last one is first on the page, and so nearest to the heading.
                if len(_amounts(current)) > 1 and not regions.is_beside_link(current[-1].element):
                    current = [tag for tag in current if not regions.is_beside_link(tag.element)]
                    former = [tag for tag in former if not regions.is_beside_link(tag.element)]
                # One that is struck out within the price's own element needs no name.
                within = [node for tag in current for node in tag.element.css("del, s, strike")]
                return _agreed(current, former or _tags(regions, within, _is_short, read, currency))
    following = [node for node in regions.near_heading if node.is_element_node]
    captioned = [tag for tag in _tags(regions, following, _is_captioned, read, currency) if not _is_former(tag)]
    if captioned:
        return _agreed(captioned, [])
    return _unsigned_price(regions, read, currency)


def _unsigned_price(regions: Regions, read: ValueReader, currency: object) -> ProductValues:
    """A bare number in an element that is named as the price. Its currency's sign is drawn by a style or an icon."""
    for ring in islice(regions.rings(_NAMED, _MAX_NAMED), _BOX_DEPTH):
        tags = []
        for element in ring:
            text = current_text(element) if len(element.text(strip=True)) <= _TAG_CHARACTERS else ""
            if not (_BARE_NUMBER.fullmatch(text) and _JUST_PRICE.search(labels(element))):
                continue
            if regions.is_own(element) and not (_is_other_sum(regions, element) or regions.is_alternative(element)):
                tags.append(_Tag(element, text, read.prices(ShownText(text), None, currency)))
        current = [tag for tag in tags if is_priced(tag.row) and not _is_former(tag)]
        if current:
            return _agreed(current, [])
    return {}


def may_show_a_sale(text: str, price: Decimal) -> bool:
    """Whether the HTML strikes out an amount near this price. It is a quick test, so most pages need no DOM."""
    digits = str(int(price))[-3:]
    start = text.find(digits, 1)
    while start > 0:
        after = start + len(digits)
        is_whole = not text[after : after + 1].isdecimal() and (price >= 1000 or not text[start - 1].isdecimal())
        lead = text[max(start - _TAG_CHARACTERS, 0) : start]
        is_shown = is_whole and lead.rfind(">") > lead.rfind("<")
        if is_shown and _STRIKING.search(text, max(start - _SALE_REACH, 0), start + 2 * _SALE_REACH):
            return True
        start = text.find(digits, after)
    return False


def shows_an_amount(regions: Regions) -> bool:
    """Whether a price tag of any kind stands near the heading, even one that is struck out or may be another's."""
    boxes = [box for box in regions.containers[:_BOX_DEPTH] if box.tag != "body"] or regions.containers[:1]
    for element in boxes[-1].css(f":is({_NAMED}, {_MAY_BE_STRUCK})")[:_MAX_NAMED]:
        if len(element.text(strip=True)) <= _TAG_CHARACTERS and _AMOUNT.search(visible_text(element)):
            is_aside = regions.is_hidden(element) or is_among_related(element) or _is_other_sum(regions, element)
            if not is_aside:
                return True
    return False


def sale_prices(regions: Regions, price: object, currency: object, locale: str | None) -> ProductValues:
    """The price and list price of a sale that the page shows, if this price is one of the two; else nothing."""
    if not isinstance(price, Decimal):
        return {}
    read = ValueReader("visible", locale)
    widest = regions.containers[:_SALE_DEPTH][-1]
    for element in widest.css(_MAY_BE_STRUCK)[:_MAX_NAMED]:
        text = element.text(strip=True)
        if len(text) > _TAG_CHARACTERS or not _DIGIT.search(text) or not is_former_price(element):
            continue
        struck = read.prices(ShownText(visible_text(element, mark_raised=True)), None, currency)
        was = value_in(struck, "price_cents")
        if (
            isinstance(was, Decimal)
            and was >= price
            and regions.is_own(element)
            and not _is_other_sum(regions, element)
        ):
            row = _beside(regions, element, read, currency)
            now = value_in(row, "price_cents")
            is_sale = isinstance(now, Decimal) and now < was and price in (now, was)
            if is_sale and currency in (None, value_in(row, "currency")):
                return row | {"list_price_cents": struck["price_cents"]}
    return {}


def _beside(regions: Regions, struck: LexborNode, read: ValueReader, currency: object) -> ProductValues:
    """The current price in the smallest box around a struck one that has any."""
    for box in islice(ancestors(struck), _BOX_DEPTH):
        tags = _tags(regions, box.css("*")[:_MAX_UNNAMED], _is_short, read, currency)
        current = [tag for tag in tags if not _is_former(tag)]
        if current:
            return _agreed(current, [])
    return {}


class _Tag(NamedTuple):
    """A price tag: an element that shows one amount, and what that reads as."""

    element: LexborNode
    text: str
    row: ProductValues


def _tags(
    regions: Regions,
    elements: list[LexborNode],
    fits: Callable[[LexborNode, str], bool],
    read: ValueReader,
    currency: object,
) -> list[_Tag]:
    """The tags among these elements that give a price of the page's own product."""
    tags = []
    for element, text, sign in _innermost(elements, fits):
        if regions.is_own(element) and not _is_other_sum(regions, element) and not regions.is_alternative(element):
            code = currency
            if not (currency and may_mean(sign, str(currency))):
                code = currency_of_sign(sign) or currency
            local = regions.identity.local_currency
            if not code and local and may_mean(sign, local):
                code = local
            row = read.prices(ShownText(text), None, code)
            if not is_priced(row) and _one_of_two(text) != text:
                row = read.prices(ShownText(_one_of_two(text)), None, code)
            tags.append(_Tag(element, text, row))
    return tags


def _is_former(tag: _Tag) -> bool:
    return is_former_price(tag.element) or bool(FORMER_PRICE.search(_caption_of(tag.element).before))


def _innermost(
    elements: list[LexborNode], fits: Callable[[LexborNode, str], bool]
) -> Iterator[tuple[LexborNode, str, str]]:
    """The smallest elements that hold both a number and a currency sign, with their text and that sign."""
    wrappers: set[int] = set()
    for element in reversed(elements):
        if element.mem_id in wrappers or element.tag in ("script", "style"):
            continue
        raw_text = element.text(strip=True)
        if len(raw_text) > _TAG_CHARACTERS or not _DIGIT.search(raw_text):
            continue
        text = current_text(element)
        sign = _SIGN.search(_MODEL.sub("", text))
        if sign and _DIGIT.search(text) and fits(element, text):
            # The current price may be bare text beside an old one that has its own element.
            if not is_former_price(element):
                wrappers.update(node.mem_id for node in ancestors(element))
            yield element, text, sign[0]


def _is_short(_: LexborNode, text: str) -> bool:
    return len(_WORD.findall(text)) <= _TAG_WORDS


def _stands_alone(element: LexborNode, text: str) -> bool:
    """Whether an amount with no price class stands alone: with at most one word, such as "from", and in no sentence."""
    if len(_WORD.findall(_SIGN.sub("", text))) > 1 or element.parent is None or element.tag == "h1":
        return False
    beside = element.parent.text(deep=False) if element.tag not in ("div", "p") else ""
    return not _WORD.search(beside) and not _is_sentence(element.prev)


def _is_sentence(node: LexborNode | None) -> bool:
    if node is None or node.tag not in ("span", "b", "strong"):
        return False
    return len(_AMOUNT.sub("", visible_text(node)).split()) > 1


def _is_captioned(element: LexborNode, _: str) -> bool:
    return bool(PRICE.search(_caption_of(element).before))


def _is_other_sum(regions: Regions, element: LexborNode) -> bool:
    """Whether an amount is for shipping, a saving, an instalment, a price by the kilo or for members, or the like."""
    branch = regions.branch_to(element)
    lines = (visible_text(node) for node in branch[:2] if len(node.text(strip=True)) <= 2 * _TAG_CHARACTERS)
    # A line with several amounts may well hold both the price and its instalments.
    if any(_INSTALMENT.search(line) and len(_SIGN.findall(line)) == 1 for line in lines):
        return True
    if any(map(_compares_products, branch[:_SALE_DEPTH])):
        return True
    if any(_OTHER_SUM.search(labels(node)) for node in branch[:3]):
        return True
    before, after = _caption_of(element)
    return bool(OTHER_SUM_BEFORE.search(before) or OTHER_SUM_AFTER.match(after))


def _compares_products(row: LexborNode) -> bool:
    """Whether it is the row for prices in a table that has a column for each of several products."""
    if row.tag != "tr":
        return False
    cells = list(map(visible_text, row.iter()))
    priced = list(filter(_AMOUNT.search, cells[1:]))
    return len(cells) > 3 and len(priced) > 1 and bool(PRICE.search(cells[0]))


def _narrowed(current: list[_Tag], former: list[_Tag], data: ScriptData | None) -> list[_Tag]:
    """The tags that other evidence favours, if they disagree. Those that prove to be old are added to `former`."""
    tags = [tag for tag in current if is_priced(tag.row)]
    if len(_amounts(tags)) < 2:
        return current
    named = [tag for tag in tags if _is_named_current(tag.element)]
    if named:
        former += [tag for tag in tags if _USUAL.search(labels(tag.element)) and not _is_named_current(tag.element)]
    tags = [tag for tag in tags if SALE_PRICE.search(_caption_of(tag.element).before)] or named or tags
    if len(_amounts(tags)) < 2:
        return tags
    first = tags[-1]  # They were found from the last to the first.
    lowest = min(tags, key=_amount)
    highest = max(tags, key=_amount)
    line = _line_around(first.element)
    if len(_amounts(tags)) == 2 and first.text == lowest.text and _RANGE.search(line):
        return [lowest]
    if len(_amounts(tags)) == 2 and _states_discount(line, _amount(lowest), _amount(highest)):
        former.append(highest)
        return [lowest]
    confirmed = [tag for tag in tags if data and _amount(tag) in data.amounts]
    # Data may give the price from before a sale, which is neither.
    if len(_amounts(confirmed)) == 1 and _amount(confirmed[0]) == _amount(lowest):
        return confirmed
    if len(_amounts(confirmed)) == 1 and _amount(confirmed[0]) == _amount(first) and len(_SIGN.findall(line)) == 1:
        return confirmed
    return tags


def _line_around(element: LexborNode) -> str:
    """The text of the widest box around a tag that is still short."""
    boxes = takewhile(lambda box: len(box.text(strip=True)) <= _LINE_CHARACTERS, ancestors(element))
    return " ".join([element, *boxes][-1].text(separator=" ").split())


def _states_discount(line: str, low: Decimal, high: Decimal) -> bool:
    """Whether the line states a percentage discount that matches the two amounts."""
    cut = 100 * (high - low) / high
    percents = (int(number) for before, number, after in _PERCENT.findall(line) if not TAX.search(f"{before} {after}"))
    return any(abs(percent - cut) < 1 for percent in percents)


def _amount(tag: _Tag) -> Decimal:
    return Decimal(str(value_in(tag.row, "price_cents")))


def _one_of_two(text: str) -> str:
    """The amount that counts in a text with two: a range's start, one said twice, or the one beside an old price."""
    amounts = list(_AMOUNT.finditer(text))
    if len(amounts) != 2:
        bare_range = _BARE_RANGE.search(text)
        return bare_range[1] + bare_range[2] if bare_range else text
    first, second = amounts
    between = text[first.end() : second.start()]
    if FORMER_PRICE.search(text[: first.start()]):
        return second[0]
    is_aside = (
        FORMER_PRICE.search(between) or OTHER_SUM_BEFORE.search(between) or OTHER_SUM_AFTER.match(text, second.end())
    )
    if is_aside or _DASH.fullmatch(between) or _is_said_twice(text):
        return first[0]
    return text


def _is_said_twice(text: str) -> bool:
    amounts = [amount.replace(" ", "") for amount in _AMOUNT.findall(text)]
    return len(amounts) == 2 and amounts[0] == amounts[1]


def _agreed(current: list[_Tag], former: list[_Tag]) -> ProductValues:
    """The price on which the tags agree; unreadable if nothing chooses between them."""
    tags = [tag for tag in current if is_priced(tag.row)] or current
    if len(_amounts(tags)) > 1:
        tags = [tag for tag in tags if _is_named_current(tag.element)] or tags
    if len(_amounts(tags)) > 1:
        raw = " | ".join(dict.fromkeys(tag.text for tag in reversed(tags)))
        return {"price_cents": FoundValue(None, "visible", raw, "the page shows more than one price")}
    was = former[0].row.get("price_cents") if len(_amounts(former)) == 1 else None
    return tags[0].row | row_of(list_price_cents=was)


def _amounts(tags: list[_Tag]) -> set[object]:
    return {value_in(tag.row, "price_cents") for tag in tags}


def _is_named_current(element: LexborNode) -> bool:
    return any(node.tag == "ins" or _CURRENT.search(labels(node)) for node in (element, element.parent or element))


class _Caption(NamedTuple):
    """The words on each side of an amount."""

    before: str
    after: str


def _caption_of(element: LexborNode) -> _Caption:
    """The text on each side of the element's amount, in lower case, as far as the line has no other amount."""
    node = element
    line = visible_text(element)
    # An amount may be there twice, once for screen readers.
    signs = 2 if _is_said_twice(line) else 1
    for _ in range(_LINE_DEPTH):
        parent = node.parent
        if node.tag not in _INLINE or parent is None or len(parent.text(strip=True)) > _LINE_CHARACTERS:
            break
        wider = visible_text(parent)
        if len(_SIGN.findall(wider)) != signs:
            break
        node, line = parent, wider
    sides = _SIGN.split(line)
    if len(sides) != signs + 1:
        return _Caption("", "")
    before = sides[0].rstrip(_FIGURES) or _label_before(node)
    return _Caption(before.lower(), sides[-1].lstrip(_FIGURES).lower())


def _label_before(node: LexborNode) -> str:
    """A table's heading cell, or the words that lead up to one of a line's amounts."""
    label = node.prev
    if label is not None and label.is_text_node and not label.text().strip():
        label = label.prev
    if label is None or not (label.is_text_node or node.tag in ("td", "dd")):
        return ""
    return " ".join(label.text()[-_LINE_CHARACTERS:].split())
