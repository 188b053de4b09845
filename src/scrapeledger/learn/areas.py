"""An area, which is a page or one item on it, with every value that a rule could read there."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple, TypeVar

from selectolax.lexbor import LexborNode

from scrapeledger.config.source import Source
from scrapeledger.extract.rule_rows import ItemFinder
from scrapeledger.formats.json import write_json
from scrapeledger.page.json_query import embedded_json
from scrapeledger.page.markup import folded_text
from scrapeledger.page.page import Page, PageLimitError
from scrapeledger.page.rules import Place

JsonPath = tuple[str | int, ...]
_Member = TypeVar("_Member")

_LONGEST_TEXT = 20_000
_MOST_VALUES = 200_000
_MOST_ASSIGNMENTS = 30
_NO_VALUES = frozenset({"style", "template", "svg", "noscript"})
_VALUE_ATTRIBUTE = re.compile(
    r"content|datetime|href|src|value|title|alt|label|name|id|action|sku|price|\w+-.*|\w+_?id"
)
"""The attributes that can hold a value. Any other, such as `width`, matches one only by chance."""
_ASSIGNMENT = re.compile(r"(?<![\w$])([A-Za-z_$][\w$]{1,40} ?=|JSON\.parse\()\s*(?=[{\[]\s*[\"{]|\"[{\[])")
_PLAIN_PUNCTUATION = str.maketrans("‘’“”–—", "''\"\"--")


class JsonDocument(NamedTuple):
    """One JSON value in an area: the body or the item itself, or else what a script or an attribute holds."""

    data: Any
    node: LexborNode | None = None
    attr: str | None = None
    after: str | None = None


class Spot(NamedTuple):
    """Where one value stands: an element's text or attribute, or a path in a JSON document."""

    text: str
    loose: str
    """The text as `loosely` gives it."""
    node: LexborNode | None = None
    attr: str | None = None
    document: JsonDocument | None = None
    path: JsonPath = ()
    value: Any = None
    """The JSON value, or the XML element."""
    xml: str | None = None
    """In XML, the selector that leads from the area's element to this one."""


class Area:
    """A page or an item. `outer` is the area that holds an item."""

    def __init__(self, place: Place, outer: "Area | None" = None) -> None:
        self.place = place
        self.page = place.page
        self.outer = outer

    @classmethod
    def of(cls, page: Page) -> "Area":
        """The area of a whole page."""
        return cls(Place(page))

    def items(self, source: Source) -> list["Area"]:
        """The items that the source's `items` finds on this page. Without that rule, the page is one."""
        if not source.extract.items:
            return [self]
        try:
            places = ItemFinder(source).find(self.page)
        except (ValueError, PageLimitError):
            return []
        parents: dict[Place, Area] = {}
        areas = []
        for place in places:
            outer = self
            if place.parent and place.parent.parent:
                outer = parents.setdefault(place.parent, Area(place.parent, self))
            areas.append(Area(place, outer))
        return areas

    @cached_property
    def node(self) -> LexborNode | None:
        """The outermost element, if the area is HTML."""
        if self._own_data is not None:
            return None
        with suppress(ValueError, PageLimitError):
            if isinstance(self.place.node, LexborNode):
                return self.place.node
        return None

    @cached_property
    def elements(self) -> list[LexborNode]:
        """The elements that can hold a value, in the order of the page."""
        found = []
        waiting = [self.node] if self.node else []
        while waiting:
            node = waiting.pop()
            found.append(node)
            waiting += reversed([child for child in children(node) if child.tag not in _NO_VALUES])
        return found

    @cached_property
    def documents(self) -> list[JsonDocument]:
        """The JSON in the area."""
        if self._own_data is not None:
            return [JsonDocument(self._own_data)]
        return [document for node in self.elements for document in _documents_in(node)]

    @cached_property
    def spots(self) -> list[Spot]:
        """Every text, attribute and JSON value."""
        if self._xml is not None:
            return list(islice(_xml_spots(self._xml, xml_name(self._xml)), _MOST_VALUES))
        spots = []
        for node in self.elements:
            if node.tag not in ("script", "html", "head") and len(node.text(strip=True)) <= _LONGEST_TEXT:
                text = folded_text(node, mark_raised=False)
                if text:
                    spots.append(Spot(text, loosely(text), node))
            for name, value in node.attributes.items():
                if value and _VALUE_ATTRIBUTE.fullmatch(name) and not value.startswith(("{", "[")):
                    spots.append(Spot(value.strip(), loosely(value), node, name))
        for document in self.documents:
            spots += islice(_spots_in(document), _MOST_VALUES)
        return spots

    @cached_property
    def pieces(self) -> set[str]:
        """Each text that stands between two tags, as `loosely` gives it."""
        nodes = self.node.traverse(include_text=True) if self.node else []
        return {loosely(node.text_content or "") for node in nodes if node.is_text_node}

    @property
    def identity(self) -> object:
        """A value that is equal for one item, whichever rule found it."""
        if self.node:
            return self.node.mem_id
        return self._xml if self._xml is not None else (self.page.url, str(self.place.own_data)[:200])

    @property
    def written(self) -> str:
        """Its source, or something like it, for a quick search."""
        if self._xml is not None:
            return "".join(self._xml.itertext()) + str(self._xml.attrib)
        return (self.node.html or "") if self.node else str(self.place.own_data)

    @cached_property
    def _xml(self) -> Any:
        with suppress(ValueError, PageLimitError):
            return self.place.node if self.page.is_xml() else None
        return None

    @cached_property
    def _own_data(self) -> Any:
        if self.place.own_node is not None:
            return None
        with suppress(ValueError, PageLimitError):
            return self.place.data
        return None


def spread(members: Sequence[_Member], count: int) -> list[_Member]:
    """At most `count` of the members, evenly spaced."""
    if len(members) <= count:
        return list(members)
    return [members[number * len(members) // count] for number in range(count)]


def loosely(text: str) -> str:
    """The text in a form for comparing, in which spacing, case and the style of quotes don't count."""
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text).translate(_PLAIN_PUNCTUATION)
    return "".join(text.split()).casefold()


def children(node: LexborNode) -> list[LexborNode]:
    """The elements right under `node`."""
    return [child for child in node.iter() if child.is_element_node]


def ancestors(node: LexborNode, top: LexborNode | None = None) -> Iterator[LexborNode]:
    """The elements around `node`, from the nearest up to `top`, or else to the root."""
    while top is None or node.mem_id != top.mem_id:
        parent = node.parent
        if parent is None or not parent.is_element_node:
            return
        yield parent
        node = parent


def element_before(node: LexborNode) -> LexborNode | None:
    """The sibling element before `node`."""
    sibling = node.prev
    while sibling is not None and not sibling.is_element_node:
        sibling = sibling.prev
    return sibling


def text_beside(node: LexborNode, *, after: bool, top: LexborNode | None, levels: int = 3) -> str:
    """The nearest text before or after an element, within `top` and so many of its ancestors."""
    for level in [node, *ancestors(node, top)][:levels]:
        if top is not None and level.mem_id == top.mem_id:
            break
        sibling = level.next if after else level.prev
        while sibling is not None:
            text = ""
            if sibling.is_text_node:
                text = " ".join((sibling.text_content or "").split())
            elif sibling.is_element_node and sibling.tag not in ("script", "style"):
                text = folded_text(sibling, mark_raised=False)
            if text:
                return text
            sibling = sibling.next if after else sibling.prev
    return ""


def xml_name(element: Any) -> str:
    """An XML element's name as a selector writes it."""
    name = element.tag.rpartition("}")[2].replace(".", r"\.")
    return f"{element.prefix}:{name}" if element.prefix else name


def _xml_spots(element: Any, path: str) -> Iterator[Spot]:
    texts = {name: text for name, text in element.attrib.items() if "{" not in name}
    for attr, text in (texts if len(element) else {None: element.text or ""} | texts).items():
        if text.strip():
            yield Spot(" ".join(text.split()), loosely(text), attr=attr, value=element, xml=path)
    for child in element.iterchildren("{*}*"):
        yield from _xml_spots(child, f"{path} > {xml_name(child)}")


def _documents_in(node: LexborNode) -> Iterator[JsonDocument]:
    for name, value in node.attributes.items():
        if value and value.startswith(("{", "[")):
            yield from (JsonDocument(data, node, name) for data in _values_in(value, None))
    if node.tag == "script":
        script = node.text()
        markers = list(dict.fromkeys(_ASSIGNMENT.findall(script)))
        for after in [None, *markers[:_MOST_ASSIGNMENTS]]:
            yield from (JsonDocument(data, node, None, after) for data in _values_in(script, after))


def _values_in(script: str, after: str | None) -> list[Any]:
    try:
        return [data for data in islice(embedded_json(script, after), 3) if isinstance(data, dict | list)]
    except PageLimitError:
        return []


def _spots_in(document: JsonDocument) -> Iterator[Spot]:
    waiting: list[tuple[JsonPath, Any]] = [((), document.data)]
    while waiting:
        path, value = waiting.pop()
        if isinstance(value, dict):
            waiting += [((*path, key), member) for key, member in reversed(value.items())]
        elif isinstance(value, list):
            waiting += [((*path, index), value[index]) for index in reversed(range(len(value)))]
        elif value is not None:
            with suppress(ValueError):
                text = value.strip() if isinstance(value, str) else write_json(value)
                yield Spot(text, loosely(text), None, None, document, path, value)
