"""Reading whether a product can be ordered, from the page's stock notices and its buy button."""

import re
from collections import Counter
from collections.abc import Iterator
from enum import Enum, auto
from functools import cached_property, lru_cache
from itertools import islice

from selectolax.lexbor import LexborNode

from scrapeledger.page.markup import visible_text
from scrapeledger.products.regions import Regions, ancestors, has_words, labels
from scrapeledger.products.script_data import ScriptData
from scrapeledger.products.values import FoundValue, ProductValues, ValueReader, value_in
from scrapeledger.products.words import (
    BUY,
    BUYING,
    IN_STOCK,
    LATER,
    NEGATION,
    NO_PRICE,
    NONE_LEFT,
    NOT_A_STATEMENT,
    NOTIFYING,
    SOLD_OUT,
    STOCK_CAPTION,
)

_CONTROLS = (
    ":is(button, [role=button], [class*=btn], input:is([type=submit], [type=button], [type=image]), "
    "a > img[src*=buy i], a:is([class*=cart i], [id*=cart i], [class*=buy i], [id*=buy i], [class*=button], [onclick]))"
)
_NAMED = ":is([class*=stock i], [id*=stock i], [class*=availab i], [id*=availab i], [class*=sold i], [class*=lager i])"
_NOT_FOR_BUYING = re.compile(r"wish|favou?rit|compare|registry|quantity|qty|\b(?:list|plus|minus|close|all)\b")
_OF_ONE_OPTION = re.compile(r"\b(?:sizes?|colou?rs?|variants?|options?|pickup|stores?|legend)\b")
_PICKERS = ":is(select, input[type=radio], [role=radio], [role=listbox], [class*=swatch i], [class*=size-select i])"
_QUANTITY = re.compile("qty|quant|menge|anzahl", re.IGNORECASE)
_WAITING = re.compile(r"loading|select|choose|wählen|choisi|selecc?ion", re.IGNORECASE)
# A table of details also says "not available" for a value that it lacks.
_MISSING_DETAIL = re.compile(r"(?!.*(?:currently|item|product|online)).*not available", re.IGNORECASE)
_JUST_SOLD = re.compile(r"(?:sold|verkauft|vendu|vendido|venduto|verkocht)[.!]?", re.IGNORECASE)
_MOST_ELEMENTS = 500
_STATEMENT_CHARACTERS = 80
_STATEMENT_WORDS = 8
_PICKER_REACH = 3
_MOST_OF_ONE_PRODUCT = 2
"""A page may have one button or notice for wide screens, and another for narrow ones."""


class _Button(Enum):
    """What a control says of its product."""

    BUYS = auto()
    DISABLED = auto()
    SOLD_OUT = auto()
    NOTIFIES = auto()


class ShownStock:
    """The product's own buttons and stock notices."""

    def __init__(self, regions: Regions) -> None:
        self._regions = regions

    def values(self, data: ScriptData | None = None) -> ProductValues:
        """`in_stock` and `availability`, or nothing where the signs disagree."""
        orderable = self._orderable(data)
        if orderable is None:
            return {}
        if orderable and any(LATER.search(visible_text(node)) for node in (*self._buttons, *self._named)):
            return {"in_stock": FoundValue(True, "visible")}
        return ValueReader("visible").stock(orderable)

    @property
    def has_signs(self) -> bool:
        """Whether the page has any such button or notice, or a form to buy with."""
        if self._buttons or self._said or self.withholds_price:
            return True
        forms = filter(_is_form_to_buy, self._regions.identity.page.html.css("form")[:_MOST_ELEMENTS])
        # Other products' forms come from one template, whose ids differ by a number at most.
        kinds = Counter(labels(form) for form in forms if self._regions.is_detail(form))
        return any(count <= _MOST_OF_ONE_PRODUCT for count in kinds.values())

    @cached_property
    def withholds_price(self) -> bool:
        """Whether words such as "price on request" follow the heading."""
        lines = [node for node, text in self._lines() if len(text) <= _STATEMENT_CHARACTERS and NO_PRICE.search(text)]
        return 0 < len(list(filter(self._is_own, lines))) <= _MOST_OF_ONE_PRODUCT

    @property
    def is_beside_heading(self) -> bool:
        """Whether a button or a notice follows the heading closely. A list has more of them."""
        near = {node.mem_id for node in self._regions.near_heading}
        if max(len(self._buttons), len(self._said)) > _MOST_OF_ONE_PRODUCT:
            return False
        return any(node.mem_id in near for node in (*self._buttons, *self._said))

    def _orderable(self, data: ScriptData | None) -> bool | None:
        # Some shops never take the button away, and a line such as "Availability: Out of stock" is all that they say.
        captioned = {state for node, state in self._said.items() if _has_caption(node)}
        if len(captioned) == 1 and not captioned.pop():
            return False
        said = set(self._said.values())
        buttons = set(self._buttons.values())
        if _Button.BUYS in buttons:
            if _Button.SOLD_OUT in buttons:
                return None
            if said != {False}:
                return True
            # Some shops keep a notice named for sold out, which their styles hide.
            named = {
                node.mem_id for node in self._named if not re.search("sold|out", labels(node).replace("out of", ""))
            }
            return False if any(node.mem_id in named for node in self._said) else None
        if _Button.SOLD_OUT in buttons:
            return False
        if len(said) == 1:
            return said.pop()
        if buttons and data and value_in(data.row, "in_stock"):
            return None
        if _Button.DISABLED in buttons:
            return None if any(map(_awaits_a_choice, self._buttons)) else False
        return False if buttons and not said else None

    @cached_property
    def _buttons(self) -> dict[LexborNode, _Button]:
        """The buttons nearest to the heading. A "notify me" button counts only if there is no other."""
        notifying: dict[LexborNode, _Button] = {}
        for ring in self._regions.rings(_CONTROLS, _MOST_ELEMENTS):
            found = {}
            for control in ring:
                kind = _kind_of(control)
                if kind and self._regions.is_own_control(control):
                    found[control] = kind
            if set(found.values()) - {_Button.NOTIFIES}:
                return found
            notifying = notifying or found
        return notifying

    @cached_property
    def _named(self) -> list[LexborNode]:
        """The nearest elements whose class or id mentions stock, and whose text states it."""
        for ring in self._regions.rings(_NAMED, _MOST_ELEMENTS):
            short = (node for node in ring if len(node.text(strip=True)) <= 3 * _STATEMENT_CHARACTERS)
            found = [node for node in short if _stated(_seen_text(self._regions, node)) is not None]
            found = list(filter(self._is_own, found))
            if found:
                return found
        return []

    @cached_property
    def _said(self) -> dict[LexborNode, bool]:
        """The statements of stock: those in named elements, else the lines that follow the heading."""
        if self._named:
            return {node: bool(_stated(_seen_text(self._regions, node))) for node in self._named}
        stated = ((node, _stated(text)) for node, text in self._lines() if not _MISSING_DETAIL.match(text))
        said = {node: state for node, state in stated if state is not None and self._is_own(node)}
        if said or self._buttons:
            return said
        return {node: False for node, text in self._lines() if _says_just_sold(node, text) and self._is_own(node)}

    def _lines(self) -> Iterator[tuple[LexborNode, str]]:
        for node in self._regions.texts_near_heading:
            if node.parent and node.parent.tag not in ("h1", "a", "button"):
                yield node.parent, " ".join(node.text().split())

    def _is_own(self, element: LexborNode) -> bool:
        regions = self._regions
        branch = regions.branch_to(element)
        if any(node.tag == "button" or _OF_ONE_OPTION.search(labels(node)) for node in branch[:3]):
            return False
        return regions.is_own(element) and not regions.is_alternative(element)


def _seen_text(regions: Regions, element: LexborNode) -> str:
    """An element's visible text. Templates often have the words for every state, and hide all but one."""
    texts = filter(has_words, element.traverse(include_text=True))
    seen = [node.text() for node in texts if not regions.is_hidden(node.parent or node)]
    return " ".join(" ".join(seen).split())


def _says_just_sold(element: LexborNode, text: str) -> bool:
    """Whether it is the one word, and neither a table's caption nor part of a count, as in "12 Sold"."""
    if not _JUST_SOLD.fullmatch(text) or element.tag in ("dt", "th"):
        return False
    beside = (node.text(strip=True) for node in (element.parent or element).traverse(include_text=True))
    return not any(map(str.isdecimal, islice(beside, _STATEMENT_CHARACTERS)))


def _has_caption(statement: LexborNode) -> bool:
    """The caption is in the statement's own element, or in the line or table row around it."""
    lines = (
        node for node in (statement, statement.parent) if node and len(node.text(strip=True)) <= _STATEMENT_CHARACTERS
    )
    return any(STOCK_CAPTION.match(visible_text(line)) for line in lines)


@lru_cache(maxsize=4096)
def _stated(text: str) -> bool | None:
    """Whether a short text says that the product can be ordered, or that it cannot. A site's pages repeat these."""
    if not text or len(text) > _STATEMENT_CHARACTERS or text.count(" ") >= _STATEMENT_WORDS:
        return None
    if NONE_LEFT.search(text):
        return False
    sold_out = SOLD_OUT.search(text)
    if not (sold_out or IN_STOCK.search(text) or LATER.match(text)) or NOT_A_STATEMENT.search(text):
        return None
    if sold_out:
        return None if LATER.search(text) or IN_STOCK.search(SOLD_OUT.sub("", text)) else False
    return None if NEGATION.search(text) else True


def _is_form_to_buy(form: LexborNode) -> bool:
    return bool(BUYING.search(" ".join(form.attributes.get(name) or "" for name in ("id", "class", "name", "action"))))


def _kind_of(control: LexborNode) -> _Button | None:
    if len(control.text(strip=True)) > _STATEMENT_CHARACTERS or len(control.css("button, input")) > 1:
        return None
    attributes = control.attributes
    text = (
        visible_text(control) or attributes.get("value") or attributes.get("aria-label") or attributes.get("alt") or ""
    )
    names = f"{labels(control)} {attributes.get('name') or ''} {attributes.get('src') or ''}"
    kind = _kind_by_words(text, names)
    if kind is not _Button.BUYS:
        return kind
    if control.tag not in ("button", "input") and control.css_first("button, input"):
        return None
    if control.tag != "button" and any(node.tag == "button" for node in islice(ancestors(control), 3)):
        return None
    return _Button.DISABLED if is_disabled(control) else _Button.BUYS


def is_disabled(button: LexborNode) -> bool:
    """Whether a button cannot be pressed."""
    attributes = button.attributes
    # A name such as disabled:opacity-50 is a style for a state that the button may never be in.
    is_marked = any(name.endswith("disabled") and ":" not in name for name in (attributes.get("class") or "").split())
    return is_marked or "disabled" in attributes or attributes.get("aria-disabled") == "true"


@lru_cache(maxsize=4096)
def _kind_by_words(text: str, names: str) -> _Button | None:
    """What a control's words say. It is cached, since the search is slow and a page repeats its controls."""
    says_buy = BUYING.search(text) or BUY.fullmatch(text)
    if not says_buy and NOTIFYING.search(text):
        return None if NO_PRICE.search(text) or re.search("price|preis|prix|preci", text.lower()) else _Button.NOTIFIES
    if not says_buy and SOLD_OUT.search(text):
        # One size's button says so too, after the size.
        return _Button.SOLD_OUT if BUYING.search(names) or SOLD_OUT.match(text) else None
    if _NOT_FOR_BUYING.search(f"{names} {text.lower()}") or not (says_buy or BUYING.search(names)):
        return None
    return _Button.BUYS


def _awaits_a_choice(button: LexborNode) -> bool:
    """A button is also disabled until a size is chosen, or until the page's scripts have loaded."""
    if _WAITING.search(f"{labels(button)} {button.text()}"):
        return True
    boxes = [box for box in islice(ancestors(button), _PICKER_REACH) if box.tag != "body"]
    boxes += [box for box in ancestors(button) if box.tag == "form"]
    pickers = (picker for box in boxes for picker in box.css(_PICKERS))
    return any(not _QUANTITY.search(f"{labels(picker)} {picker.attributes.get('name')}") for picker in pickers)
