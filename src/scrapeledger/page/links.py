"""What a crawl reads from a page: its links and its cursor."""

from collections.abc import Iterator
from contextlib import suppress
from urllib.parse import urljoin

from selectolax.lexbor import LexborNode

from scrapeledger.page import markup
from scrapeledger.page.json_query import compile_query
from scrapeledger.page.page import Page
from scrapeledger.page.rules import Matcher, Place, flattened, keyed
from scrapeledger.workspace.settings import Rules
from scrapeledger.workspace.source import Source


class LinkReader:
    def __init__(self, source: Source, key: str, rules: Rules) -> None:
        self._limits = source.limits
        self._matchers = [Matcher(source, rule_key, rule) for rule_key, rule in keyed(key, rules)]
        if any(rule.product or rule.exists for rule in rules):
            raise source.mistake(key, "`product` and `exists` give no link. Use `css` or `json`")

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


def json_value(page: Page, expression: str) -> object:
    """Raises ValueError if the body is not JSON."""
    return compile_query(expression)(page.json())


def _resolved(page: Page, matcher: Matcher) -> Iterator[str]:
    base = _base_url(page) if matcher.rule.css else page.url
    for link in _written_links(Place(page), matcher):
        if isinstance(link, str | int) and not isinstance(link, bool) and (text := str(link).strip()):
            # One malformed address, such as "http://[", costs only itself.
            with suppress(ValueError):
                yield urljoin(base, text)


def _written_links(place: Place, matcher: Matcher) -> Iterator[object]:
    if matcher.rule.css and not matcher.rule.attr and not matcher.rule.json:
        return matcher.searched(map(_address, matcher.nodes(place)))
    return flattened(matcher.values(place))


def _address(node: markup.Node) -> str | None:
    """An `<a>` without href, such as a disabled "Next", leads nowhere. A feed's `<link>` holds its URL as text."""
    href = markup.attribute(node, "href")
    if href is not None or (isinstance(node, LexborNode) and node.tag == "a"):
        return href
    return markup.folded_text(node, mark_raised=False)


def _base_url(page: Page) -> str:
    if isinstance(page.root, LexborNode) and (base := page.root.css_first("base[href]")) is not None:
        with suppress(ValueError):
            return urljoin(page.url, (base.attributes["href"] or "").strip())
    return page.url
