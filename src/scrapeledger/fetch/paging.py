"""How a list goes on and where it ends: `fetch.pages`, the `Link` header, and "next" links that never stop."""

import copy
import hashlib
import json
import re
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from scrapeledger.archive.model import Role
from scrapeledger.config.source import Paging, Rules, Source
from scrapeledger.errors import UsageError
from scrapeledger.fetch.forms import fields_of, url_encoded
from scrapeledger.fetch.memory import CrawledPage, PlaceInCount, Request, Trail
from scrapeledger.fetch.plan import CrawlPlan, any_matches
from scrapeledger.fetch.urls import PLACEHOLDER, origin_of, parameters, resolve, split_login_tag, with_param
from scrapeledger.page.block_pages import with_words
from scrapeledger.page.json_query import compile_query
from scrapeledger.page.page import Page
from scrapeledger.page.rules import Matcher, Place, flattened
from scrapeledger.showing import counted

_REPEATS = (
    "it repeats an earlier page of its count. If the list has more pages, the site ignores the parameter: mend "
    'fetch.pages. If the list is over, add ends_with = "repeat" to fetch.pages'
)
_LONGEST_GAP = 25
_LONGEST_GAP_IN_DOUBT = 100
_LOOK_EVERY = 8
"""Along a list that gives items, only every so many pages are searched for them."""
_NUMBER = re.compile(r"\d+")
_QUOTED = r'"(?:[^"\\]|\\.)*+"'
_LINK = re.compile(rf'<([^<>]*+)>((?:{_QUOTED}|[^,"<])*+)')
_PARAM = re.compile(rf";\s*+([^\s=;]++)\s*+(?:=\s*+({_QUOTED}|[^;]*+))?")


class Pager:
    """Makes the requests of a `pages` count, by number or by cursor."""

    def __init__(self, plan: CrawlPlan, paging: Paging, role: Role, *, has_total: bool) -> None:
        self._plan = plan
        self._paging = paging
        self._role = role
        self._has_total = has_total
        self._seen: set[str] = set()
        """The keys of the requests so far, and the fingerprints of their pages."""
        self._by_cursor = paging.json is not None or paging.header is not None
        try:
            compile_query(paging.json or "@")
        except ValueError as error:
            raise plan.mistake("fetch.pages.json", str(error)) from None
        try:
            self._body_with(paging.start)
        except (TypeError, AttributeError, LookupError, ValueError):
            raise plan.mistake("fetch.pages.body", f"{paging.body!r} is not a place in fetch.body") from None

    def request(self, count: PlaceInCount) -> Request:
        value = count.cursor if self._by_cursor else self._paging.start + count.number * self._paging.step
        url = count.start_url
        body = self._plan.body
        if value is not None:
            body = self._body_with(value)
            if self._paging.param:
                url = with_param(url, self._paging.param, value)
        return Request(url, self._role, may_be_private=True, body=encoded_body(self._plan, body), count=count)

    def remember(self, result: CrawledPage) -> None:
        if result.fingerprint:
            self._seen.add(result.fingerprint)
        self._seen.update(request.key for request in result.requests if request.count)

    def add_next(self, count: PlaceInCount, page: Page, entries: list[str], result: CrawledPage) -> None:
        """Add the count's next page to `result`, unless the count repeats. `entries` are this page's links or keys."""
        following = self._following(count, page, is_empty=not entries)
        if entries:
            result.fingerprint = _fingerprint((count.start_url, sorted(entries)))
        comes_round = following is not None and following.key in self._seen
        if result.fingerprint in self._seen or comes_round:
            # Two different pages show that the site heeds the number. A cursor that repeats may be stuck.
            heeds_number = count.number > 1 and not self._by_cursor
            if not (heeds_number or self._paging.ends_with == "repeat" or self._has_total):
                result.problem = _REPEATS
                return
            result.ends_count = result.fingerprint in self._seen
            if count.after_repeat or count.cursor is not None or comes_round:
                return
            # A cache may give one page for another, so one repeat is not yet the end.
            following = self.request(PlaceInCount(count.start_url, count.number + 1, after_repeat=True))
        elif count.after_repeat and entries:
            result.problem = (
                "the page before it repeated an earlier one, so items may be missing. "
                "If that is always so, change `from` or `step` in fetch.pages"
            )
        if following and not self._plan.scope.denies(following.url):
            result.requests.append(following)

    def _following(self, count: PlaceInCount, page: Page, *, is_empty: bool) -> Request | None:
        """The page after this one, or None at the end. An empty page ends a cursor only if it gives the same again."""
        cursor = None
        if self._by_cursor:
            cursor = self._cursor(page)
            if cursor is None:
                return None
        if is_empty and cursor == count.cursor:
            return None
        return self.request(PlaceInCount(count.start_url, count.number + 1, cursor))

    def refused(self, count: PlaceInCount, page: Page) -> CrawledPage:
        """What a status outside 2xx means after the first page: the end of the list, or a failure."""
        status = page.status
        if status == self._paging.ends_with or (status == 404 and not self._by_cursor):
            return CrawledPage(ends_count=True)
        if status not in (400, 416, 422):
            return CrawledPage(problem=with_words(f"status {status}", page))
        refusal = with_words(f"status {status} after {counted(count.number, 'page')}", page)
        return CrawledPage(
            problem=f"{refusal}. If the list is longer than the site will "
            "show, as Shopify's is past 25,000, put its parts in fetch.urls, such as each collection. "
            f"If the list is over, add ends_with = {status} to fetch.pages"
        )

    def _cursor(self, page: Page) -> str | int | None:
        """The cursor for the next page. It is None on the last."""
        if self._paging.header:
            return page.headers.get(self._paging.header, "").strip() or None
        value = compile_query(self._paging.json or "@")(page.json())
        if value is None or value is False or value == "":
            return None
        if isinstance(value, dict | list | bool):
            raise ValueError(f"fetch.pages.json ({self._paging.json}) gives no cursor, which is text or a number")
        return value if isinstance(value, int) else str(value)

    def _body_with(self, value: object) -> dict[str, Any] | None:
        if self._paging.body is None:
            return self._plan.body
        if self._plan.settings.form is not None:
            return {**(self._plan.body or {}), self._paging.body: value}
        body = copy.deepcopy(self._plan.body)
        *parents, last = self._paging.body.split(".")
        place: Any = body
        for name in parents:
            place = place[int(name)] if isinstance(place, list) else place.setdefault(name, {})
        place[int(last) if isinstance(place, list) else last] = value
        return body


def encoded_body(plan: CrawlPlan, body: dict[str, Any] | None) -> str | None:
    """A POST's body as it is sent: as a form if the source has `form`, and else as JSON."""
    if body is None:
        return None
    if plan.settings.form is not None:
        return url_encoded(fields_of(body))
    return json.dumps(body, separators=(",", ":"), default=lambda date: date.isoformat())


class DeadEnds:
    """Gives up a chain of list pages whose "next" links go on, although its items do not."""

    def __init__(self, source: Source) -> None:
        self.known: set[str] = set()
        """The keys of the list pages that the crawl has been led to."""
        self._items = _matchers(source, source.extract.items)
        self._empty = _matchers(source, source.extract.empty)
        self._rules_work = False

    def remember(self, result: CrawledPage) -> None:
        for request in result.requests:
            if request.trail:
                self.known.add(request.key)
                self._rules_work |= request.trail.last_seen is not None

    def needs_items(self, trail: Trail) -> bool:
        """Whether to read the items on the page at the end of this trail."""
        return not self._rules_work or trail.idle > 0 or trail.length % _LOOK_EVERY == 0

    def extend(self, trail: Trail, page: Page, entries: list[str] | None, result: CrawledPage) -> None:
        """Give the list pages in `result` their trail, or take them out if it has long led to nothing.

        `entries` are the items on `page`, or their links, if those are known.
        """
        lists = [each for each in result.requests if each.role is not Role.ITEM]
        new_urls = [each.url for each in lists if each.key not in self.known]
        if not new_urls:
            return
        if entries is None and self._items and self.needs_items(trail):
            entries = self._items_on(page)
        shapes = {_NUMBER.sub("0", url) for url in new_urls}
        differ_in_numbers = shapes == {_NUMBER.sub("0", page.url)}
        is_menu = len(new_urls) > 1 and not differ_in_numbers
        seen = _fingerprint(sorted(entries))[:16] if entries else trail.last_seen
        is_idle = entries is not None and not is_menu and seen == trail.last_seen
        trail = Trail(trail.length + 1, trail.idle + 1 if is_idle else 0, seen)

        result.requests = [each for each in result.requests if each.role is Role.ITEM]
        # The pages of a POST list all have one URL, which says nothing of how they go on.
        is_numbered = differ_in_numbers and new_urls != [page.url]
        # A cursor may cross any number of empty pages, and so may broken rules.
        if trail.idle >= _LONGEST_GAP and ((self._rules_work and is_numbered) or any_matches(self._empty, page)):
            return
        if trail.idle < _LONGEST_GAP_IN_DOUBT:
            result.requests[:0] = [replace(each, trail=trail) for each in lists]
        elif not result.problem:
            result.problem = (
                f"{trail.idle} list pages in a row gave nothing new, so the list is given up here. "
                "If this page has items, mend the rules. If the list is over, add an `empty` rule that matches it"
            )

    def _items_on(self, page: Page) -> list[str]:
        """The text of each match of `items`, which takes no extractor."""
        found: list[str] = []
        for matcher in self._items:
            with suppress(ValueError):
                if matcher.rule.selector and not matcher.rule.json:
                    for match in matcher.found(Place(page)):
                        found.append(str(matcher.value_of(match) or repr(page.url)))
                else:
                    found += map(repr, flattened(matcher.values(Place(page))))
        return found


def next_page(page: Page) -> str | None:
    """The next page that the `Link` header names (RFC 8288), if any."""
    for target, written in _LINK.findall(page.headers.get("link", "")):
        # Of a repeated parameter, the first counts.
        params = {name.lower(): value.strip("\"' \t") for name, value in reversed(_PARAM.findall(written))}
        is_about_page = resolve(page.url, params.get("anchor", "")) == resolve(page.url, "")
        if is_about_page and "next" in params.get("rel", "").lower().split():
            return resolve(page.url, target)
    return None


def with_secrets_of(page_url: str, url: str) -> str:
    """`url` with the secret parameters of the page that led to it, which an API seldom repeats in its links."""
    names = {pair.partition("=")[0] for pair in parameters(url)}
    earlier = parameters(split_login_tag(page_url)[0])
    lacking = [pair for pair in earlier if PLACEHOLDER.search(pair) and pair.partition("=")[0] not in names]
    if not lacking or origin_of(url).site != origin_of(page_url).site:
        return url
    return f"{url.partition('?')[0]}?{'&'.join(parameters(url) + lacking)}"


def _matchers(source: Source, rules: Rules) -> list[Matcher]:
    """Compile rules. A mistake in [extract] is for `parse` to report, and must not cost a day's pages."""
    try:
        return [Matcher(source, "extract", rule) for rule in rules]
    except UsageError:
        return []


def _fingerprint(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:32]
