"""Where a crawl starts, and where each list page leads. Nothing here does I/O."""

from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Iterator

import msgspec

from scrapeledger.archive.model import Role
from scrapeledger.fetch.frontier import Count, Request
from scrapeledger.fetch.paging import Pager, fingerprint
from scrapeledger.fetch.plan import Plan, json_body
from scrapeledger.fetch.robots import Robots
from scrapeledger.fetch.sitemaps import Sitemap, read_sitemap
from scrapeledger.fetch.urls import normalise, origin_of, resolve
from scrapeledger.page.limits import PageLimitError
from scrapeledger.page.links import LinkReader, json_value
from scrapeledger.page.page import Page
from scrapeledger.workspace.errors import ScrapeError
from scrapeledger.workspace.source import Source

ItemTest = Callable[[Page], Awaitable[bool]]
"""Whether a list page has items. Raises ScrapeError if it cannot tell."""


class Found(msgspec.Struct, omit_defaults=True):
    """What came of one page. It is kept with the capture, so that a crawl can resume."""

    requests: list[Request] = []
    gave_links: bool = False
    ends_count: bool = False
    fingerprint: str | None = None
    problem: str | None = None
    """Why the page failed, or why not all that it leads to is known."""


class Discovery:
    def __init__(self, source: Source, plan: Plan, has_items: ItemTest | None) -> None:
        settings = plan.settings
        self.other_hosts: Counter[str] = Counter()
        """Links that were left out, by the host that they lead to."""
        self._counted: set[str] = set()
        self._plan = plan
        self._items = source.extract.items
        self._has_items = has_items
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
            yield Request(f"{root}robots.txt" if url == root else url, Role.SITEMAP, may_be_private=True)
        yield from (self.start(url) for url in self._plan.urls if not self._plan.scope.denies(url))

    async def examine(self, request: Request, page: Page, *, private: bool) -> Found:
        """As `read`, after asking for the page's items where a count depends on them."""
        has_items = None
        if self._has_items and request.count and not self._plan.settings.links and 200 <= page.status < 300:
            try:
                has_items = await self._has_items(page)
            except ScrapeError as error:
                return Found(problem=f"its items cannot be read, so the count stops here: {error}")
        return self.read(request, page, private=private, has_items=has_items)

    def read(self, request: Request, page: Page, *, private: bool, has_items: bool | None = None) -> Found:
        """`private` says that the page came from a private address. Without `has_items`, any body counts as items."""
        if request.role is Role.SITEMAP and request.url.endswith("/robots.txt"):
            return self._from_robots(page, private)
        if page.status == 404 and request.count and request.count.number and request.count.cursor is None:
            return Found(ends_count=True)
        if not 200 <= page.status < 300:
            return Found(problem=f"status {page.status}")
        if request.role is Role.SITEMAP:
            return self._from_sitemap(read_sitemap(page.url, page.body, self._plan.limits.sitemap_mb), private)
        if has_items is None:
            has_items = page.body.strip() not in (b"", b"[]")
        try:
            return self._from_list(request, page, private, has_items)
        except (PageLimitError, ValueError) as error:
            return Found(problem=f"its links cannot be read: {error}")

    def remember(self, found: Found) -> None:
        """Keep what is needed to notice that a count has begun to repeat."""
        if found.fingerprint:
            self._counted.add(found.fingerprint)
        self._counted.update(request.key for request in found.requests if request.count)

    def _from_robots(self, page: Page, private: bool) -> Found:
        named = Robots(page.body, self._plan.robots_token).sitemaps if page.status == 200 else []
        urls = [url for link in named if (url := resolve(page.url, link))]
        if page.status != 200 or not urls:
            return Found(problem="it names no sitemap. Put the sitemap's own URL in fetch.sitemaps")
        return self._from_sitemap(Sitemap(sitemaps=urls), private)

    def _from_sitemap(self, sitemap: Sitemap, private: bool) -> Found:
        """Its own parts may be on any host, such as a CDN. A sound sitemap may be empty: it is no block page."""
        pages = self._own(sitemap.pages)
        parts = [self._hidden(url) for url in sitemap.sitemaps]
        problem = sitemap.problem
        if sitemap.pages and not pages:
            problem = f"all of its URLs are on other hosts. Add {origin_of(sitemap.pages[0]).site} to fetch.hosts"
        requests = self._requests(parts, Role.SITEMAP, private) + self._requests(pages, Role.ITEM, private)
        return Found(requests, gave_links=problem is None, problem=problem)

    def _from_list(self, request: Request, page: Page, private: bool, has_items: bool) -> Found:
        lists, items = self._own(self._follow.read(page)), self._own(self._links.read(page))
        requests = self._requests(lists, self._list_role, private) + self._requests(items, Role.ITEM, private)
        found = Found(requests, gave_links=bool(lists or items) or self._has_empty_link_list(page))
        if self._pager and request.count:
            filled = bool(items) if self._plan.settings.links else has_items
            self._count_on(self._pager, request.count, page, items, filled, found)
        return found

    def _count_on(self, pager: Pager, count: Count, page: Page, links: list[str], filled: bool, found: Found) -> None:
        cursor = pager.cursor(page) if pager.by_cursor else None
        if filled:
            found.fingerprint = fingerprint(page, count, links, self._items)
        goes_on = cursor is not None and (filled or cursor != count.cursor) if pager.by_cursor else filled
        following = pager.request(Count(count.start_url, count.number + 1, cursor)) if goes_on else None
        if found.fingerprint in self._counted or (following and following.key in self._counted):
            found.problem = "it repeats an earlier page of its count. Check fetch.pages"
        elif following:
            found.requests.append(following)

    def _has_empty_link_list(self, page: Page) -> bool:
        """`parse` does not read [fetch], so it cannot tell such a page from a block page."""
        queries = [rule.json for rule in self._plan.settings.links if rule.json and not rule.css]
        return any(json_value(page, query) == [] for query in queries)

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
