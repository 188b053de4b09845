"""Applying a rule to a page. Fields, `items`, `gone` and the like, and a crawl's links and cursors all use this."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

from selectolax.lexbor import LexborNode

from scrapeledger.config.source import Rule, Rules, Source
from scrapeledger.formats.json import write_json
from scrapeledger.formats.text import StructuredText
from scrapeledger.page import markup
from scrapeledger.page.json_query import PlainPath, compile_list_query, compile_query, embedded_json
from scrapeledger.page.links import is_well_formed, join_link, web_link
from scrapeledger.page.markup import Selector
from scrapeledger.page.nodes import Found, Fragment, Node
from scrapeledger.page.numbers import LOWERED
from scrapeledger.page.page import Page

_BODY = object()


class Place:
    """Where a rule starts from: the whole page, or an item, which is an element or a JSON value."""

    __slots__ = ("own_data", "own_node", "page", "parent")

    def __init__(self, page: Page, parent: "Place | None" = None, node: Node = None, data: Any = _BODY) -> None:
        self.page = page
        self.parent = parent
        self.own_data = data
        self.own_node = node

    @property
    def node(self) -> Node:
        """The element that `css` and `xpath` start from: the nearest item's, else the page's root."""
        if self.own_node is not None:
            return self.own_node
        return self.parent.node if self.parent else self.page.root

    @property
    def data(self) -> Any:
        """The value that `json` queries: the nearest item's, else the whole body."""
        if self.own_data is not _BODY:
            return self.own_data
        return self.parent.data if self.parent else self.page.json()

    def outer(self, scope: str) -> "Place":
        """The place that a rule's `from` names."""
        if scope == "page":
            return Place(self.page)
        return self.parent or self


class Places(list[Place]):
    """One or more places on a page. It caches their JSON, since several rules are applied to them."""

    def __init__(self, places: Iterable[Place]) -> None:
        super().__init__(places)
        self.page = self[0].page
        self._data: dict[str, list[Any]] = {}

    def data(self, scope: str) -> list[Any]:
        """What a `json` rule with this `from` queries at each. Raises ValueError if that is a body and not JSON."""
        if scope not in self._data:
            starts = self if scope == "item" else [place.outer(scope) for place in self]
            self._data[scope] = [place.data for place in starts]
        return self._data[scope]


class Matcher:
    """One rule, compiled. Its methods raise ValueError where the body is not what the rule can read."""

    def __init__(self, source: Source, key: str, rule: Rule, *, mark_raised: bool = False) -> None:
        self.rule = rule
        self._embedded = bool(rule.json and (rule.selector or rule.after))
        self._mark_raised = mark_raised
        self._regex = re.compile(rule.regex) if rule.regex else None
        self._find = _finder(source, key, rule, mark_raised)
        self._query = _compiled(source, f"{key}.json", compile_query, rule.json)

    def start(self, place: Place) -> Place:
        """Where the rule looks, when it is applied at `place`."""
        return place if self.rule.scope == "item" else place.outer(self.rule.scope)

    def found(self, place: Place) -> Iterator[Found]:
        """What `css` or `xpath` gives: elements, pieces of text, or one number or boolean."""
        return self._find(self.start(place).node)

    def element_read(self, place: Place) -> Node | None:
        """The first element from which `css` or `xpath` gives a value, or that is a match for `exists`."""
        for node in filter(markup.is_element, self.found(place)):
            if self.rule.exists and not self._regex and self._is_a_match(node):
                return node
            if any(self.searched([self.value_of(node)])):
                return node
        return None

    def value_of(self, found: Found) -> Any:
        """The text of one result, or its `attr`, which may be None. A number or a boolean stays as it is."""
        name = self.rule.attr
        if isinstance(found, Fragment):
            if found.attribute:
                return _attribute_text(found.attribute, found.text)
            if not name or found.owner is None:
                return markup.folded_fragment(found, mark_raised=self._mark_raised)
            found = found.owner
        elif not markup.is_element(found):
            return found
        if not name:
            text = markup.folded_text(found, mark_raised=self._mark_raised)
            return markup.without_struck(found, text) if self._mark_raised and not self._regex else text
        value = markup.attribute(found, name)
        return None if value is None else _attribute_text(name, value)

    def values(self, place: Place) -> Iterable[Any]:
        """Each match in turn, after `regex`: text, or a JSON value other than null."""
        rule = self.rule
        found: Iterable[Any]
        if self._embedded:
            found = self._from_scripts(place, self._query)
        elif rule.json:
            value = self._query(self.start(place).data)
            found = () if value is None else (value,)
        elif rule.selector:
            found = (text for text in map(self.value_of, self.found(place)) if text is not None)
        elif rule.header:
            text = place.page.headers.get(rule.header)
            found = () if text is None else (text.strip(),)
        else:
            found = (place.page.url if rule.url else rule.value,)
        return self.searched(found) if self._regex else found

    def column(self, places: Places) -> list[Any] | None:
        """For a rule that only follows a path into JSON, the value at each place, or None where there is none.

        Any other rule gives no column, nor does a body that is not JSON: ask for their `values`.
        """
        if self._embedded or self._regex or not isinstance(self._query, PlainPath):
            return None
        try:
            return self._query.column(places.data(self.rule.scope))
        except ValueError:
            return None

    def matches(self, place: Place) -> bool:
        """An element matches even with no text, but JSON's false and empty values don't."""
        if self.rule.selector and not self.rule.json and not self._regex:
            return any(map(self._is_a_match, self.found(place)))
        return any(map(is_something, self.values(place)))

    def finds_empty_list(self, place: Place) -> bool:
        """Whether the JSON list that the rule reads from is there, and empty."""
        if not self.rule.json:
            return False
        query = compile_list_query(self.rule.json)
        if self._embedded:
            return [] in self._from_scripts(place, query)
        return bool(query(self.start(place).data) == [])

    def searched(self, values: Iterable[Any]) -> Iterator[Any]:
        """The first group of each match of `regex`, else the whole match."""
        if self._regex is None:
            yield from values
            return
        for value in flattened(values):
            text = value if isinstance(value, str) else StructuredText(write_json(value))
            # The pattern sees $19⁹⁹ as $1999, so that `\d` finds the cents, but what it finds stays raised.
            for match in self._regex.finditer(text.translate(LOWERED) if self._mark_raised else text):
                group = next((number for number, found in enumerate(match.groups(), 1) if found is not None), 0)
                yield type(text)(text[match.start(group) : match.end(group)].strip())

    def _is_a_match(self, found: Found) -> bool:
        """An element or an attribute need only be there. Blank text, and a count of 0, are no match."""
        if markup.is_element(found):
            return not self.rule.attr or self.value_of(found) is not None
        return bool((isinstance(found, Fragment) and found.attribute) or self.value_of(found))

    def _from_scripts(self, place: Place, query: Callable[[Any], Any]) -> Iterator[Any]:
        """The values in scripts' JSON. Broken JSON is an error only if no other gives a value, as it may hold one."""
        broken = None
        found = False
        for script in self._scripts(place):
            for data in embedded_json(script, self.rule.after):
                try:
                    if isinstance(data, ValueError):
                        raise data
                    value = query(data)
                except ValueError as error:
                    broken = error
                    continue
                if value is not None:
                    found = True
                    yield _as_structured(value) if isinstance(script, StructuredText) else value
        if broken and not found:
            raise ValueError(f"in a script: {broken}")

    def _scripts(self, place: Place) -> Iterator[str]:
        if not self.rule.selector:
            yield place.page.text
            return
        for found in self.found(place):
            if isinstance(found, Fragment) and not (found.attribute or self.rule.attr):
                yield _as_script(found.text, found.owner)
            elif markup.is_element(found) and not self.rule.attr:
                yield _as_script(markup.source_text(found), found)
            elif isinstance(text := self.value_of(found), str):
                yield text


class LinkReader:
    """The rules under one key of `[fetch]`, such as `follow`, as a reader of a page's links."""

    def __init__(self, source: Source, key: str, rules: Rules) -> None:
        self._limits = source.limits
        self._matchers = [Matcher(source, rule_key, rule) for rule_key, rule in keyed(key, rules)]
        if any(rule.product or rule.exists for rule in rules):
            raise source.mistake(key, "`product` and `exists` give no link. Use `css`, `xpath` or `json`")

    def read(self, page: Page) -> list[str]:
        """Every match of every rule, as an absolute URL. Raises ValueError if no rule can read the body."""
        page.limits = self._limits
        links: list[str] = []
        errors = []
        for matcher in self._matchers:
            try:
                links += _resolved(page, matcher)
            except ValueError as error:
                errors.append(error)
        if errors and len(errors) == len(self._matchers):
            raise errors[0]
        return links

    def finds_empty_list(self, page: Page) -> bool:
        """Whether the JSON list that holds the links is there and empty."""
        for matcher in self._matchers:
            with suppress(ValueError):
                if matcher.finds_empty_list(Place(page)):
                    return True
        return False


def keyed(key: str, rules: Rules) -> Iterator[tuple[str, Rule]]:
    """Each rule with the key that names it in a message."""
    for number, rule in enumerate(rules):
        yield (key if len(rules) == 1 else f"{key}[{number}]"), rule


def flattened(values: Iterable[Any]) -> Iterator[Any]:
    """The values that are not null, with lists opened at any depth."""
    for value in values:
        if isinstance(value, list):
            yield from flattened(value)
        elif value is not None:
            yield value


def is_something(value: Any) -> bool:
    """Whether a JSON value counts as a match. Zero does; false and empty ones don't."""
    return value is not False and value not in ("", [], {})


def _compiled(source: Source, key: str, compiler: Callable[[str], Any], text: str | None) -> Any:
    try:
        return compiler(text) if text else None
    except ValueError as error:
        raise source.mistake(key, str(error)) from None


def _finder(source: Source, key: str, rule: Rule, mark_raised: bool) -> Callable[[Node], Iterator[Found]]:
    """The rule's `xpath` or `css`, as a search from an element. A rule with neither finds nothing."""
    if rule.xpath:
        from scrapeledger.page.xpath import XPath

        xpath = _compiled(source, f"{key}.xpath", XPath.of, rule.xpath)
        _check_reach(source, key, rule, xpath)
        return partial(xpath.find, mark_raised=mark_raised)
    if rule.css:
        selector: Selector = _compiled(source, f"{key}.css", Selector.of, rule.css)
        return selector.find
    return lambda _: iter(())


def _check_reach(source: Source, key: str, rule: Rule, xpath: Any) -> None:
    """Raises UsageError for an XPath that would look elsewhere than its author means."""
    if rule.scope == "card" and xpath.leaves_its_start:
        problem = "this looks outside the card, where nothing is read. Make `card` an element that holds it too"
        raise source.mistake(f"{key}.xpath", problem)
    if xpath.searches_the_page and _starts_at_an_item(source, key, rule):
        problem = "`//` searches the whole page, so every item would get the same value"
        raise source.mistake(f"{key}.xpath", f'{problem}. Write `.//` for the item\'s own, or set from = "page"')


def _starts_at_an_item(source: Source, key: str, rule: Rule) -> bool:
    """Whether the rule is applied to each item's element in turn, and not to the page."""
    if key.endswith(".each"):
        return rule.scope == "item"
    if not key.startswith("extract.fields."):
        return False
    outermost = [items for items in source.extract.items if items.selector and not items.json]
    if rule.scope == "parent":
        return any(items.each for items in outermost)
    return rule.scope == "item" and bool(outermost)


def _attribute_text(name: str, value: str) -> str:
    return StructuredText(value.strip()) if name == "content" else value.strip()


def _as_script(text: str, element: Node) -> str:
    is_json_ld = element is not None and "ld+json" in (markup.attribute(element, "type") or "")
    return StructuredText(text) if is_json_ld else text


def _as_structured(value: Any) -> Any:
    """The same value, with each string in it marked as `StructuredText`."""
    if isinstance(value, dict):
        return {key: _as_structured(member) for key, member in value.items()}
    if isinstance(value, list):
        return list(map(_as_structured, value))
    return StructuredText(value.strip()) if isinstance(value, str) else value


def _resolved(page: Page, matcher: Matcher) -> Iterator[str]:
    base = base_url(page) if matcher.rule.selector else page.url
    for link in _written_links(Place(page), matcher):
        if isinstance(link, bool) or not isinstance(link, str | int):
            continue
        text = str(link).strip()
        url = join_link(base, text, "utf-8" if matcher.rule.header else page.query_encoding)
        if text and is_well_formed(url):
            yield url


def _written_links(place: Place, matcher: Matcher) -> Iterator[object]:
    if matcher.rule.selector and not matcher.rule.attr and not matcher.rule.json:
        return matcher.searched(map(_address, matcher.found(place)))
    return flattened(matcher.values(place))


def _address(node: Found) -> str | None:
    """An `<a>` without href, such as a disabled "Next", leads nowhere. A feed's `<link>` holds its URL as text."""
    if isinstance(node, Fragment):
        return node.text
    if not markup.is_element(node):
        return None
    href = markup.attribute(node, "href")
    if href is not None or (isinstance(node, LexborNode) and node.tag == "a"):
        return href
    return markup.folded_text(node, mark_raised=False)


def base_url(page: Page) -> str:
    """What the links in a page's markup are relative to."""
    if isinstance(page.root, LexborNode) and (base := page.root.css_first("base[href]")) is not None:
        return web_link(page.url, base.attributes["href"] or "", page.query_encoding) or page.url
    return page.url
