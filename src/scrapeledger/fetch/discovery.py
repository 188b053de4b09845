"""Where a crawl starts, and where each list page leads. Nothing here does I/O."""

import copy
import hashlib
import re
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Iterator
from typing import Any

import msgspec
from msgspec.structs import replace

from scrapeledger.archive.model import Role
from scrapeledger.config.source import Paging, Source
from scrapeledger.errors import Error
from scrapeledger.fetch.frontier import Count, Request
from scrapeledger.fetch.plan import CrawlPlan, json_body
from scrapeledger.fetch.robots import Robots
from scrapeledger.fetch.sitemaps import Sitemap, read_sitemap
from scrapeledger.fetch.urls import normalise, origin_of, resolve, split_login_tag, with_login_of, with_param
from scrapeledger.page.json_query import compile_query
from scrapeledger.page.page import Page, PageLimitError
from scrapeledger.page.rules import LinkReader


class Pager:
    def __init__(self, plan: CrawlPlan, paging: Paging, role: Role) -> None:
        self._plan = plan
        self._paging = paging
        self._role = role
        self.by_cursor = paging.json is not None
        try:
            compile_query(paging.json or "@")
        except ValueError as error:
            raise plan.mistake("fetch.pages.json", str(error)) from None
        try:
            self._body_with(paging.start)
        except (TypeError, AttributeError, LookupError, ValueError):
            raise plan.mistake("fetch.pages.body", f"{paging.body!r} is not a place in fetch.body") from None

    def request(self, count: Count) -> Request:
        value = count.cursor if self.by_cursor else self._paging.start + count.number * self._paging.step
        url, body = count.start_url, self._plan.body
        if value is not None:
            url = with_param(url, self._paging.param, value) if self._paging.param else url
            body = self._body_with(value)
        return Request(url, self._role, may_be_private=True, body=json_body(body), count=count)

    def cursor(self, page: Page) -> str | int | None:
        """None on the last page."""
        value = compile_query(self._paging.json or "@")(page.json())
        if value is None or value is False or value == "":
            return None
        if isinstance(value, dict | list | bool):
            raise ValueError(f"fetch.pages.json ({self._paging.json}) gives no cursor, which is text or a number")
        return value if isinstance(value, int) else str(value)

    def _body_with(self, value: object) -> dict[str, Any] | None:
        if self._paging.body is None:
            return self._plan.body
        body = copy.deepcopy(self._plan.body)
        *parents, last = self._paging.body.split(".")
        place: Any = body
        for name in parents:
            place = place[int(name)] if isinstance(place, list) else place.setdefault(name, {})
        place[int(last) if isinstance(place, list) else last] = value
        return body


def fingerprint(count: Count, things: list[str]) -> str:
    """Equal for two pages of one count that hold the same links or keys, whatever tokens and times surround them."""
    return hashlib.sha256(repr((count.start_url, sorted(things))).encode()).hexdigest()[:32]


ItemProbe = Callable[[Page], Awaitable[list[str]]]
"""The keys of a list page's items. Raises ScrapeError if it cannot tell."""

_FIRST_PAGE = re.compile(r"(?<=[?&])[^&=]+=[01](?=&|$)|/(page[/-]?)?1(\.html?)?/?(?=\?|$)")


class Leads(msgspec.Struct, omit_defaults=True):
    """What came of one page. It is kept with the capture, so that a crawl can resume."""

    requests: list[Request] = []
    gave_links: bool = False
    ends_count: bool = False
    fingerprint: str | None = None
    list_url: str | None = None
    """Where a list page was, after its redirects."""
    problem: str | None = None
    """Why the page failed, or why not all that it leads to is known."""


class Discovery:
    def __init__(self, source: Source, plan: CrawlPlan, item_keys: ItemProbe | None) -> None:
        settings = plan.settings
        self.other_hosts: Counter[str] = Counter()
        """Links that were left out, by the host that they lead to."""
        self._counted: set[str] = set()
        self._lists_read: set[str] = set()
        self._plan = plan
        self._items = source.extract.items
        self._item_keys = item_keys
        self._follow = LinkReader(source, "fetch.follow", settings.follow)
        self._links = LinkReader(source, "fetch.links", settings.links)
        self._list_role = Role.LINKS if settings.links else Role.LIST
        self._pager = Pager(plan, settings.pages, self._list_role) if settings.pages else None

    def start(self, url: str) -> Request:
        if self._pager:
            return self._pager.request(Count(url))
        is_list = self._plan.settings.follow or self._plan.settings.links or self._items
        return Request(url, self._list_role if is_list else Role.ITEM, True, json_body(self._plan.body))

    def starts(self) -> Iterator[Request]:
        for url in self._plan.sitemaps:
            root = f"{origin_of(url).url}/"
            if split_login_tag(url)[0] == root:
                url = with_login_of(url, f"{root}robots.txt")
            yield Request(url, Role.SITEMAP, may_be_private=True)
        yield from (self.start(url) for url in self._plan.urls if not self._plan.scope.denies(url))

    async def examine(self, request: Request, page: Page, *, private: bool) -> Leads:
        """As `read`, after asking for the page's items where a count depends on them."""
        keys = None
        if self._item_keys and request.count and not self._plan.settings.links and 200 <= page.status < 300:
            try:
                keys = await self._item_keys(page)
            except Error as error:
                return Leads(problem=f"its items cannot be read, so the count stops here: {error}")
        found = self.read(request, page, private=private, keys=keys)
        found.requests = [replace(each, url=with_login_of(request.url, each.url)) for each in found.requests]
        return found

    def read(self, request: Request, page: Page, *, private: bool, keys: list[str] | None = None) -> Leads:
        """`private` says that the page came from a private address. Without `keys`, any body counts as one item."""
        if request.role is Role.SITEMAP and split_login_tag(request.url)[0].endswith("/robots.txt"):
            return self._from_robots(page, private)
        if page.status == 404 and request.count and request.count.number and request.count.cursor is None:
            return Leads(ends_count=True)
        if not 200 <= page.status < 300:
            return Leads(problem=f"status {page.status}")
        if request.role is Role.SITEMAP:
            return self._from_sitemap(read_sitemap(page.url, page.body, self._plan.limits.sitemap_mb), private)
        if keys is None:
            keys = [] if page.body.strip() in (b"", b"[]") else [page.body.decode("latin-1")]
        try:
            return self._from_list(request, page, private, keys)
        except (PageLimitError, ValueError) as error:
            return Leads(problem=f"its links cannot be read: {error}")

    def remember(self, found: Leads) -> None:
        """Keep what is needed to notice that a list has begun to repeat."""
        if found.list_url:
            self._lists_read.add(found.list_url)
        if found.fingerprint:
            self._counted.add(found.fingerprint)
        self._counted.update(request.key for request in found.requests if request.count)

    def _from_robots(self, page: Page, private: bool) -> Leads:
        named = Robots(page.body, self._plan.robots_token).sitemaps if page.status == 200 else []
        urls = [url for link in named if (url := resolve(page.url, link))]
        if page.status != 200 or not urls:
            return Leads(problem="it names no sitemap. Put the sitemap's own URL in fetch.sitemaps")
        return self._from_sitemap(Sitemap(sitemaps=urls), private)

    def _from_sitemap(self, sitemap: Sitemap, private: bool) -> Leads:
        """Its own parts may be on any host, such as a CDN."""
        pages = self._own(sitemap.pages)
        parts = [self._hidden(url) for url in sitemap.sitemaps]
        problem = sitemap.problem
        if sitemap.pages and not pages:
            problem = f"all of its URLs are on other hosts. Add {origin_of(sitemap.pages[0]).site} to fetch.hosts"
        requests = self._requests(parts, Role.SITEMAP, private) + self._requests(pages, Role.ITEM, private)
        return Leads(requests, gave_links=problem is None and bool(pages or parts), problem=problem)

    def _from_list(self, request: Request, page: Page, private: bool, keys: list[str]) -> Leads:
        onward, outward = self._follow.read(page), self._links.read(page)
        lists, items = self._own(onward), self._own(outward)
        requests = self._requests(lists, self._list_role, private) + self._requests(items, Role.ITEM, private)
        # `parse` does not read [fetch], so it could not tell an empty list of links from a block page.
        gave_links = bool(lists or items) or self._links.finds_empty_list(page)
        problem = self._led_back(request, page) or self._moved_away(page, onward + outward)
        found = Leads(requests, gave_links=gave_links, list_url=page.url, problem=problem)
        if self._pager and request.count:
            self._count_on(self._pager, request.count, page, items if self._plan.settings.links else keys, found)
        return found

    def _led_back(self, request: Request, page: Page) -> str | None:
        if page.url in self._lists_read and _place_in_list(page.url) != _place_in_list(request.url):
            return f"it redirects to {page.url}, an earlier list page. If it always does, add it to fetch.deny"
        return None

    def _moved_away(self, page: Page, links: list[str]) -> str | None:
        """A link to a third host leaves the site. One to the page's own host is more of the list."""
        scope, site = self._plan.scope, origin_of(page.url).site
        urls = () if scope.owns(page.url) else filter(None, map(normalise, links))
        if any(origin_of(url).site == site and not scope.denies(url) for url in urls):
            return f"it redirects to {site}, where its links are not followed. Add {site} to fetch.hosts"
        return None

    def _count_on(self, pager: Pager, count: Count, page: Page, things: list[str], found: Leads) -> None:
        cursor, filled = pager.cursor(page) if pager.by_cursor else None, bool(things)
        if filled:
            found.fingerprint = fingerprint(count, things)
        goes_on = cursor is not None and (filled or cursor != count.cursor) if pager.by_cursor else filled
        following = pager.request(Count(count.start_url, count.number + 1, cursor)) if goes_on else None
        if found.fingerprint in self._counted or (following and following.key in self._counted):
            found.problem = "it repeats an earlier page of its count. Check fetch.pages"
        elif following:
            found.requests.append(following)

    def _own(self, links: Iterable[str]) -> list[str]:
        own = []
        for link in dict.fromkeys(links):
            if (url := normalise(link)) and self._plan.scope.owns(url):
                own.append(self._plan.scope.stripped(self._hidden(url)))
            elif url:
                self.other_hosts[origin_of(url).site] += 1
        return own

    def _hidden(self, url: str) -> str:
        """A secret that the page spelled in some other way, as with `&#43;`, shows once its link is decoded."""
        origin = origin_of(url).url
        return origin + self._plan.secrets.hide(url.removeprefix(origin))

    def _requests(self, urls: list[str], role: Role, private: bool) -> list[Request]:
        return [Request(url, role, private) for url in urls if not self._plan.scope.denies(url)]


def _place_in_list(url: str) -> list[str]:
    """Equal for spellings of one page, such as `/pans`, `/pans/`, `/pans?page=1` and `/pans/page/1`."""
    return sorted(re.findall(r"[^/?&]+", _FIRST_PAGE.sub("", url.removeprefix(origin_of(url).url))))
