"""Where a crawl by rules starts, and where each list page or sitemap leads. Nothing here does I/O."""

import re
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Iterator

from msgspec.structs import replace

from scrapeledger.archive.model import Role
from scrapeledger.config.source import Source
from scrapeledger.errors import Error
from scrapeledger.fetch.memory import CrawledPage, PlaceInCount, Request, Trail
from scrapeledger.fetch.paging import DeadEnds, Pager, encoded_body, next_page, with_secrets_of
from scrapeledger.fetch.plan import CrawlPlan
from scrapeledger.fetch.robots import Robots
from scrapeledger.fetch.sitemaps import Sitemap, read_sitemap
from scrapeledger.fetch.urls import normalise, origin_of, split_login_tag, with_login_of
from scrapeledger.formats.paging import PAGING
from scrapeledger.page.block_pages import with_words
from scrapeledger.page.page import Page, PageLimitError
from scrapeledger.page.rules import LinkReader

ItemProbe = Callable[[Page], Awaitable[list[str]]]
"""Gives the keys of a list page's items. Raises Error if it cannot tell."""

_FIRST_PAGE = re.compile(r"(?<=[?&])[^&=]+=[01](?=&|$)|/(page[/-]?)?1(\.html?)?/?(?=\?|$)")


class Discovery:
    """Decides which pages a crawl asks for, from the source's [fetch] table and the pages read so far."""

    def __init__(self, source: Source, plan: CrawlPlan, item_keys: ItemProbe | None = None) -> None:
        settings = plan.settings
        self.other_hosts: Counter[str] = Counter()
        """Links that were left out, by the host that they lead to."""
        self._lists_read: set[str] = set()
        self._plan = plan
        self._items = source.extract.items
        self._item_keys = item_keys
        self._dead_ends = DeadEnds(source)
        self._follow = LinkReader(source, "fetch.follow", settings.follow)
        self._links = LinkReader(source, "fetch.links", settings.links)
        self.list_role = Role.LINKS if settings.links else Role.LIST
        self._undecided = frozenset(plan.urls if source.extract.python and not settings.links else ())
        self._pager = None
        if settings.pages:
            self._pager = Pager(plan, settings.pages, self.list_role, has_total=bool(source.extract.total))

    def start(self, url: str) -> Request:
        """The first request for a start URL."""
        if self._pager:
            return self._pager.request(PlaceInCount(url))
        role = Role.ITEM
        if self._plan.settings.follow or self._plan.settings.links or self._items:
            role = self.list_role
        return Request(url, role, may_be_private=True, body=encoded_body(self._plan, self._plan.body))

    def starts(self) -> Iterator[Request]:
        """The requests that the crawl begins with. A site's root in `sitemaps` stands for its robots.txt."""
        for url in self._plan.sitemaps:
            root = f"{origin_of(url).url}/"
            if split_login_tag(url)[0] == root:
                url = with_login_of(url, f"{root}robots.txt")
            yield Request(url, Role.SITEMAP, may_be_private=True)
        yield from (self.start(url) for url in self._plan.urls if not self._plan.scope.denies(url))

    def may_be_a_list(self, request: Request) -> bool:
        """Whether it is a start URL of a Python extractor, which has no `items` to say that it reads lists."""
        return request.role is Role.ITEM and request.url in self._undecided

    async def examine(self, request: Request, page: Page, *, private: bool) -> CrawledPage:
        """As `read`, but it first asks the extractor for the page's items if the next page depends on them."""
        keys = None
        if self._item_keys and self._needs_keys(request) and 200 <= page.status < 300:
            try:
                keys = await self._item_keys(page)
            except Error as error:
                if request.count:
                    return CrawledPage(problem=f"its items cannot be read, so the count stops here: {error}")
        result = self.read(request, page, private=private, keys=keys)
        result.requests = [replace(each, url=with_login_of(request.url, each.url)) for each in result.requests]
        return result

    def read(self, request: Request, page: Page, *, private: bool, keys: list[str] | None = None) -> CrawledPage:
        """Where a list page or sitemap leads.

        `private` says that it came from a private address. Without `keys`, any body counts as one item.
        """
        if request.role is Role.SITEMAP and split_login_tag(request.url)[0].endswith("/robots.txt"):
            return self._from_robots(page, private)
        if not 200 <= page.status < 300:
            if self._pager and request.count and request.count.number:
                return self._pager.refused(request.count, page)
            return CrawledPage(problem=with_words(f"status {page.status}", page))
        if request.role is Role.SITEMAP:
            return self._from_sitemap(read_sitemap(page.url, page.body, self._plan.limits.sitemap_mb), private)
        if keys is None and request.count:
            keys = [] if page.body.strip() in (b"", b"[]") else [page.body.decode("latin-1")]
        try:
            return self._from_list(request, page, private, keys)
        except (PageLimitError, ValueError) as error:
            return CrawledPage(problem=f"its links cannot be read: {error}")

    def remember(self, result: CrawledPage) -> None:
        """Keep what is needed to notice that a list has begun to repeat."""
        if result.list_url:
            self._lists_read.add(result.list_url)
        if self._pager:
            self._pager.remember(result)
        self._dead_ends.remember(result)

    def _needs_keys(self, request: Request) -> bool:
        if request.role is not Role.LIST:
            return False
        return bool(request.count) or (not self._items and self._dead_ends.needs_items(request.trail or Trail()))

    def own_link(self, request: Request, link: str) -> str | None:
        """A link on the requested page, as it would be asked for. None if it leaves the source's hosts."""
        url = normalise(link)
        if url is None or not self._plan.scope.owns(url):
            return None
        return with_login_of(request.url, self._plan.scope.stripped(self._hidden(url)))

    def _from_robots(self, page: Page, private: bool) -> CrawledPage:
        if page.status == 200 and (urls := Robots(page.body, self._plan.robots_token).sitemaps(page.url)):
            return self._from_sitemap(Sitemap(sitemaps=urls), private)
        return CrawledPage(problem="it names no sitemap. Put the sitemap's own URL in fetch.sitemaps")

    def _from_sitemap(self, sitemap: Sitemap, private: bool) -> CrawledPage:
        """The pages on the source's hosts, and the sitemap's parts, which may be on any host, such as a CDN."""
        pages = self._own(sitemap.pages)
        parts = [self._hidden(url) for url in sitemap.sitemaps]
        problem = sitemap.problem
        if sitemap.pages and not pages:
            problem = f"all of its URLs are on other hosts. Add {origin_of(sitemap.pages[0]).site} to fetch.hosts"
        requests = self._requests(parts, Role.SITEMAP, private) + self._requests(pages, Role.ITEM, private)
        return CrawledPage(requests, gave_links=problem is None and bool(pages or parts), problem=problem)

    def _from_list(self, request: Request, page: Page, private: bool, keys: list[str] | None) -> CrawledPage:
        list_links = self._follow.read(page)
        item_links = self._links.read(page)
        lists = self._own(list_links)
        items = self._own(item_links)
        requests = self._requests(lists, self.list_role, private) + self._requests(items, Role.ITEM, private)
        # `parse` does not read [fetch], so it could not tell an empty list of links from a block page.
        gave_links = bool(lists or items) or self._links.finds_empty_list(page)
        problem = self._moved_away(page, list_links + item_links)
        result = CrawledPage(requests, gave_links=gave_links, list_url=page.url, problem=problem)
        result.led_back = page.url in self._lists_read and _place_in_list(page.url) != _place_in_list(request.url)
        result.menu_only = request.role is Role.LINKS and not items and not self._links.finds_empty_list(page)
        entries = items if self._plan.settings.links else keys
        if self._pager and request.count:
            self._pager.add_next(request.count, page, entries or [], result)
        else:
            self._follow_header(request, page, lists, private, result)
        self._dead_ends.extend(request.trail or Trail(), page, entries, result)
        return result

    def _follow_header(
        self, request: Request, page: Page, lists: list[str], private: bool, result: CrawledPage
    ) -> None:
        """Add the page that `Link` names as the next to `result`, unless `lists`, from `follow`, has it."""
        url = next_page(page)
        if url is None or self._plan.scope.denies(url):
            return
        if not self._plan.scope.owns(url):
            if not lists:
                site = origin_of(url).site
                problem = f"its Link header has the next page on {site}. Add that to fetch.hosts, or to fetch.deny"
                result.problem = result.problem or problem
            return
        (url,) = self._own([url])
        new_lists = [link for link in lists if link != page.url and link not in self._dead_ends.known]
        if list_of(url) in map(list_of, new_lists):
            return
        # At the same address the body still says what is asked for. Another address stands for the whole query.
        is_same_address = url.partition("?")[0] == request.url.partition("?")[0]
        body = request.body if is_same_address else None
        result.requests.append(Request(with_secrets_of(request.url, url), self.list_role, private, body))
        result.gave_links = True

    def _moved_away(self, page: Page, links: list[str]) -> str | None:
        """The problem if the page has redirected to another host, and links to more of its list there."""
        scope = self._plan.scope
        if scope.owns(page.url):
            return None
        site = origin_of(page.url).site
        urls = filter(None, map(normalise, links))
        if any(origin_of(url).site == site and not scope.denies(url) for url in urls):
            return f"it redirects to {site}, where its links are not followed. Add {site} to fetch.hosts"
        return None

    def _own(self, links: Iterable[str]) -> list[str]:
        """The links that stay on the source's hosts, as they are stored. The others are counted."""
        own = []
        for url in filter(None, map(normalise, dict.fromkeys(links))):
            if self._plan.scope.owns(url):
                own.append(self._plan.scope.stripped(self._hidden(url)))
            else:
                self.other_hosts[origin_of(url).site] += 1
        return own

    def _hidden(self, url: str) -> str:
        """Hide secrets once more: one that the page spelled with `&#43;`, say, shows once its link is decoded."""
        origin = origin_of(url).url
        return origin + self._plan.secrets.hide(url.removeprefix(origin))

    def _requests(self, urls: list[str], role: Role, private: bool) -> list[Request]:
        return [Request(url, role, private) for url in urls if not self._plan.scope.denies(url)]


def list_of(url: str) -> frozenset[str]:
    """The segments and parameters of a URL, less its page number or cursor. They are equal for the pages of a list."""
    return frozenset(re.findall(r"[^/?&]+", re.sub(PAGING, "", url.removeprefix(origin_of(url).url))))


def _place_in_list(url: str) -> list[str]:
    """Equal for spellings of one page, such as `/pans`, `/pans/`, `/pans?page=1` and `/pans/page/1`."""
    return sorted(re.findall(r"[^/?&]+", _FIRST_PAGE.sub("", url.removeprefix(origin_of(url).url))))
