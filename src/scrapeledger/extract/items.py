"""Finding a page's items."""

from scrapeledger.extract.checks import check_finding_rule
from scrapeledger.page import markup
from scrapeledger.page.page import Page
from scrapeledger.page.rules import Matcher, Place, flattened, keyed
from scrapeledger.workspace.settings import Rule
from scrapeledger.workspace.source import Source


class ItemFinder:
    def __init__(self, source: Source) -> None:
        self._levels = [_Level(source, key, rule) for key, rule in keyed("extract.items", source.extract.items)]

    def find(self, page: Page) -> list[Place]:
        """The items of the first rule that has any. Raises ValueError if there are none and the body is at fault."""
        trouble = None
        for level in self._levels:
            try:
                if places := level.find(Place(page)):
                    return places
            except ValueError as error:
                trouble = trouble or error
        if trouble:
            raise trouble
        return []

    def list_is_empty(self, page: Page) -> bool:
        """Whether a JSON list is there and empty. An absent list may be an error message."""
        return any(level.list_is_empty(Place(page)) for level in self._levels)


class _Level:
    def __init__(self, source: Source, key: str, rule: Rule) -> None:
        check_finding_rule(source, key, rule)
        self._matcher = Matcher(source, key, rule)
        self._gives_elements = bool(rule.css) and not (rule.json or rule.attr or rule.regex)
        self._inner = _Level(source, f"{key}.each", rule.each) if rule.each else None

    def find(self, outer: Place) -> list[Place]:
        places = self._own(outer)
        return [inner for place in places for inner in self._inner.find(place)] if self._inner else places

    def list_is_empty(self, outer: Place) -> bool:
        try:
            if places := self._own(outer):
                return self._inner is not None and all(map(self._inner.list_is_empty, places))
            return self._matcher.finds_empty_list(outer)
        except ValueError:
            return False

    def _own(self, outer: Place) -> list[Place]:
        page, matcher = outer.page, self._matcher
        if self._gives_elements:
            nodes = (node for node in matcher.nodes(outer) if not (outer.parent and markup.is_same(node, outer.node)))
            return [Place(page, outer, node) for node in nodes]
        return [Place(page, outer, None, data) for data in flattened(matcher.values(outer))]
