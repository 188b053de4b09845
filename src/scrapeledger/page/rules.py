"""Finding what a rule points at. What then becomes of it is the business of `extract` and `links`."""

import re
from collections.abc import Callable, Iterable, Iterator
from decimal import Decimal
from typing import Any

from scrapeledger.page import markup
from scrapeledger.page.json_query import compile_query
from scrapeledger.page.json_text import embedded_json
from scrapeledger.page.markup import Node, Selector
from scrapeledger.page.page import Page
from scrapeledger.workspace.settings import Rule, Rules
from scrapeledger.workspace.source import Source

_BODY = object()


class Place:
    """Where a rule starts from: the whole page, or an item, which is an element or a JSON value."""

    __slots__ = ("_node", "own_data", "page", "parent", "structured")

    def __init__(
        self, page: Page, parent: "Place | None" = None, node: Node = None, data: Any = _BODY, structured: bool = False
    ) -> None:
        self.page = page
        self.parent = parent
        self._node = node
        self.own_data = data
        self.structured = structured
        """The item is JSON-LD, whose numbers follow no locale."""

    @property
    def node(self) -> Node:
        if self._node is not None:
            return self._node
        return self.parent.node if self.parent else self.page.root

    @property
    def data(self) -> Any:
        if self.own_data is not _BODY:
            return self.own_data
        return self.parent.data if self.parent else self.page.json()

    def outer(self, scope: str) -> "Place":
        return Place(self.page) if scope == "page" else self.parent or self


class Matcher:
    """One rule, compiled. Its methods raise ValueError where the body is not what the rule can read."""

    def __init__(self, source: Source, key: str, rule: Rule, *, mark_raised: bool = False) -> None:
        self.rule = rule
        self.structured = rule.attr == "content" or "ld+json" in (rule.css or "")
        """It reads structured data, whose numbers follow no locale."""
        self._mark_raised = mark_raised
        self._regex = re.compile(rule.regex) if rule.regex else None
        self._selector = _compiled(source, f"{key}.css", Selector, rule.css)
        self._query = _compiled(source, f"{key}.json", compile_query, rule.json)

    def start(self, place: Place) -> Place:
        return place if self.rule.scope == "item" else place.outer(self.rule.scope)

    def nodes(self, place: Place) -> Iterator[Node]:
        return self._selector.select(self.start(place).node)  # type: ignore[no-any-return]

    def values(self, place: Place) -> Iterable[Any]:
        """Each match in turn, after `regex`: text, or a JSON value other than null."""
        rule = self.rule
        found: Iterable[Any]
        if rule.json and not rule.css and not rule.after:
            value = self._query(self.start(place).data)
            found = () if value is None else (value,)
        elif rule.json:
            found = self._from_scripts(place)
        elif rule.css:
            found = self._texts(place)
        else:
            found = (place.page.url if rule.url else rule.value,)
        return self.searched(found) if self._regex else found

    def matches(self, place: Place) -> bool:
        """An element matches even with no text, but JSON's false and empty values don't."""
        if self.rule.css and not self.rule.json and not self._regex:
            attr = self.rule.attr
            return any(not attr or markup.attribute(node, attr) is not None for node in self.nodes(place))
        return any(map(is_something, self.values(place)))

    def searched(self, values: Iterable[Any]) -> Iterator[Any]:
        """The first group of each match of `regex`, else the whole match."""
        if self._regex is None:
            yield from values
            return
        for value in flattened(values):
            if isinstance(value, str | int | Decimal):
                for match in self._regex.finditer(str(value).lower() if isinstance(value, bool) else str(value)):
                    yield next((group for group in match.groups() if group is not None), match[0])

    def _texts(self, place: Place) -> Iterator[str]:
        for node in self.nodes(place):
            if not self.rule.attr:
                yield markup.folded_text(node, mark_raised=self._mark_raised)
            elif (value := markup.attribute(node, self.rule.attr)) is not None:
                yield value.strip()

    def _from_scripts(self, place: Place) -> Iterator[Any]:
        """Broken JSON is passed over, unless nothing else gives a value: then it may have held one."""
        broken, found = None, False
        for script in self._scripts(place):
            for data in embedded_json(script, self.rule.after):
                try:
                    if isinstance(data, ValueError):
                        raise data
                    value = self._query(data)
                except ValueError as error:
                    broken, value = error, None
                if value is not None:
                    found = True
                    yield value
        if broken and not found:
            raise ValueError(f"in a script: {broken}")

    def _scripts(self, place: Place) -> Iterator[str]:
        if not self.rule.css:
            return iter([place.page.text])
        return self._texts(place) if self.rule.attr else map(markup.source_text, self.nodes(place))


def keyed(key: str, rules: Rules) -> Iterator[tuple[str, Rule]]:
    """Each rule with the key that names it in a message."""
    return ((key if len(rules) == 1 else f"{key}[{number}]", rule) for number, rule in enumerate(rules))


def flattened(values: Iterable[Any]) -> Iterator[Any]:
    for value in values:
        if isinstance(value, list):
            yield from flattened(value)
        elif value is not None:
            yield value


def is_something(value: Any) -> bool:
    return value is not False and value not in ("", [], {})


def _compiled(source: Source, key: str, compiler: Callable[[str], Any], text: str | None) -> Any:
    try:
        return compiler(text) if text else None
    except ValueError as error:
        raise source.mistake(key, str(error)) from None
