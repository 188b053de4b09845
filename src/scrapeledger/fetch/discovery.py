"""Where a crawl starts, and where each list page or sitemap leads. Nothing here does I/O."""

import copy
import hashlib
import json
import re
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Iterator
from typing import Any

import msgspec
from msgspec.structs import replace

from scrapeledger.archive.model import PageNote, Role
from scrapeledger.config.source import Paging, Rules, Source
from scrapeledger.errors import Error
from scrapeledger.fetch import link_header
from scrapeledger.fetch.dead_ends import DeadEnds, Trail
from scrapeledger.fetch.forms import fields_of, url_encoded
from scrapeledger.fetch.plan import CrawlPlan
from scrapeledger.fetch.robots import Robots
from scrapeledger.fetch.sitemaps import Sitemap, read_sitemap
from scrapeledger.fetch.urls import normalise, origin_of, split_login_tag, with_login_of, with_param
from scrapeledger.formats.paging import PAGING
from scrapeledger.page.block_pages import with_words
from scrapeledger.page.json_query import compile_query
from scrapeledger.page.page import Page, PageLimitError
from scrapeledger.page.rules import LinkReader
from scrapeledger.showing import counted

ItemProbe = Callable[[Page], Awaitable[list[str]]]
"""The keys of a list page's items. Raises Error if it cannot tell."""

_REPEATS = (
    "it repeats an earlier page of its count. If the list has more pages, the site ignores the parameter: mend "
    'fetch.pages. If the list is over, add ends_with = "repeat" to fetch.pages'
)
_FIRST_PAGE = re.compile(r"(?<=[?&])[^&=]+=[01](?=&|$)|/(page[/-]?)?1(\.html?)?/?(?=\?|$)")


class PlaceInCount(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """Which page of a `pages` count a request is for."""

    start_url: str
    number: int = 0
    cursor: str | int | None = None
    after_repeat: bool = False
    """The page before repeated an earlier one. This one shows whether that was the end."""


class Request(msgspec.Struct, frozen=True, array_like=True, omit_defaults=True, gc=False):
    """A page to ask for. It is stored as part of `Leads`, so the order of its fields is a format."""

    url: str
    role: Role = Role.ITEM
    may_be_private: bool = False
    """True if the user wrote the URL, or if a private address led to it."""
    body: str | None = None
    count: PlaceInCount | None = None
    trail: Trail | None = None

    @property
    def key(self) -> str:
        """A page is known by its URL and request body."""
        if self.body is None:
            return self.url
        return f"{self.url}#{hashlib.sha256(self.body.encode()).hexdigest()[:32]}"


class Leads(msgspec.Struct, omit_defaults=True):
    """What came of one page. It is stored with the capture, so that a crawl can resume."""

    requests: list[Request] = []
    gave_links: bool = False
    ends_count: bool = False
    fingerprint: str | None = None
    """Of a page of a count, to notice one that repeats it."""
    list_url: str | None = None
    """Where a list page was, after its redirects."""
    problem: str | None = None
    """Why the page failed, or why not all that it leads to is known."""
    menu_only: bool = False
    """It is meant to give links to item pages, and gave none."""
    led_back: bool = False
    """It redirects to another list page, which the crawl has read."""
    gave_items: bool | None = None
    """Or links to them. None where only the extractor could tell."""
    cards: dict[str, str] = {}
    """The address of each item that is keyed by its link, by that key."""
    private: bool = False
    """It has cards, and came from a private address."""
    doubted: bool = False
    """It gave items before, and gives none without saying that it is empty."""
    unfollowed: list[str] = []
    """The links that only the last crawl's `follow` finds."""
    former_urls: dict[str, str] = {}
    """For each new link to an item that the last crawl had under another spelling, that spelling."""
    recalled: tuple[Request, str] | None = None
    """For a page that no link led to: its request, and the key of the page that used to."""

    @classmethod
    def of(cls, note: PageNote) -> "Leads":
        """As they were stored with a page."""
        return msgspec.json.decode(note.found or b"{}", type=cls)


class Discovery:
    """Decides which pages a crawl asks for, from the source's [fetch] table and the pages read so far."""

    def __init__(self, source: Source, plan: CrawlPlan, item_keys: ItemProbe | None = None) -> None:
        settings = plan.settings
        self.other_hosts: Counter[str] = Counter()
        """Links that were left out, by the host that they lead to."""
        self._counted: set[str] = set()
        self._lists_read: set[str] = set()
        self._source = source
        self._plan = plan
        self._items = source.extract.items
        self._has_total = bool(source.extract.total)
        self._item_keys = item_keys
        self._dead_ends = DeadEnds(source)
        self._follow = LinkReader(source, "fetch.follow", settings.follow)
        self._links = LinkReader(source, "fetch.links", settings.links)
        self.list_role = Role.LINKS if settings.links else Role.LIST
        self._undecided = frozenset(plan.urls if source.extract.python and not settings.links else ())
        self._pager = _Pager(plan, settings.pages, self.list_role) if settings.pages else None

    def start(self, url: str) -> Request:
        """The first request for a start URL."""
        if self._pager:
            return self._pager.request(PlaceInCount(url))
        role = Role.ITEM
        if self._plan.settings.follow or self._plan.settings.links or self._items:
            role = self.list_role
        return Request(url, role, may_be_private=True, body=_encoded(self._plan, self._plan.body))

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

    async def examine(self, request: Request, page: Page, *, private: bool) -> Leads:
        """As `read`, after asking for the page's items where the way on depends on them."""
        keys = None
        if self._item_keys and self._needs_keys(request) and 200 <= page.status < 300:
            try:
                keys = await self._item_keys(page)
            except Error as error:
                if request.count:
                    return Leads(problem=f"its items cannot be read, so the count stops here: {error}")
        leads = self.read(request, page, private=private, keys=keys)
        leads.requests = [replace(each, url=with_login_of(request.url, each.url)) for each in leads.requests]
        return leads

    def read(self, request: Request, page: Page, *, private: bool, keys: list[str] | None = None) -> Leads:
        """Where a list page or sitemap leads.

        `private` says that it came from a private address. Without `keys`, any body counts as one item.
        """
        if request.role is Role.SITEMAP and split_login_tag(request.url)[0].endswith("/robots.txt"):
            return self._from_robots(page, private)
        if not 200 <= page.status < 300:
            if self._pager and request.count and request.count.number:
                return self._pager.refused(request.count, page)
            return Leads(problem=with_words(f"status {page.status}", page))
        if request.role is Role.SITEMAP:
            return self._from_sitemap(read_sitemap(page.url, page.body, self._plan.limits.sitemap_mb), private)
        if keys is None and request.count:
            keys = [] if page.body.strip() in (b"", b"[]") else [page.body.decode("latin-1")]
        try:
            return self._from_list(request, page, private, keys)
        except (PageLimitError, ValueError) as error:
            return Leads(problem=f"its links cannot be read: {error}")

    def remember(self, leads: Leads) -> None:
        """Keep what is needed to notice that a list has begun to repeat."""
        if leads.list_url:
            self._lists_read.add(leads.list_url)
        if leads.fingerprint:
            self._counted.add(leads.fingerprint)
        self._counted.update(request.key for request in leads.requests if request.count)
        for request in leads.requests:
            if request.trail:
                self._dead_ends.remember(request.key, request.trail)

    def _needs_keys(self, request: Request) -> bool:
        if request.role is not Role.LIST:
            return False
        return bool(request.count) or (not self._items and self._dead_ends.needs_a_look(request.trail or Trail()))

    def follower(self, rules: Rules) -> Callable[[Request, Page], list[str]]:
        """A reader of the list links that other `follow` rules would find on a page."""
        reader = LinkReader(self._source, "fetch.follow", rules)

        def read(request: Request, page: Page) -> list[str]:
            try:
                return list(filter(None, (self.own_link(request, link) for link in reader.read(page))))
            except (PageLimitError, ValueError):
                return []

        return read

    def own_link(self, request: Request, link: str) -> str | None:
        """A link on the requested page, as it would be asked for. None if it leaves the source's hosts."""
        url = normalise(link)
        if url is None or not self._plan.scope.owns(url):
            return None
        return with_login_of(request.url, self._plan.scope.stripped(self._hidden(url)))

    def _from_robots(self, page: Page, private: bool) -> Leads:
        if page.status == 200 and (urls := Robots(page.body, self._plan.robots_token).sitemaps(page.url)):
            return self._from_sitemap(Sitemap(sitemaps=urls), private)
        return Leads(problem="it names no sitemap. Put the sitemap's own URL in fetch.sitemaps")

    def _from_sitemap(self, sitemap: Sitemap, private: bool) -> Leads:
        """Its own parts may be on any host, such as a CDN."""
        pages = self._own(sitemap.pages)
        parts = [self._hidden(url) for url in sitemap.sitemaps]
        problem = sitemap.problem
        if sitemap.pages and not pages:
            problem = f"all of its URLs are on other hosts. Add {origin_of(sitemap.pages[0]).site} to fetch.hosts"
        requests = self._requests(parts, Role.SITEMAP, private) + self._requests(pages, Role.ITEM, private)
        return Leads(requests, gave_links=problem is None and bool(pages or parts), problem=problem)

    def _from_list(self, request: Request, page: Page, private: bool, keys: list[str] | None) -> Leads:
        list_links = self._follow.read(page)
        item_links = self._links.read(page)
        lists = self._own(list_links)
        items = self._own(item_links)
        requests = self._requests(lists, self.list_role, private) + self._requests(items, Role.ITEM, private)
        # `parse` does not read [fetch], so it could not tell an empty list of links from a block page.
        gave_links = bool(lists or items) or self._links.finds_empty_list(page)
        problem = self._moved_away(page, list_links + item_links)
        leads = Leads(requests, gave_links=gave_links, list_url=page.url, problem=problem)
        leads.led_back = self._led_back(request, page)
        leads.menu_only = request.role is Role.LINKS and not items and not self._links.finds_empty_list(page)
        entries = items if self._plan.settings.links else keys
        if self._pager and request.count:
            self._count_on(self._pager, request.count, page, entries or [], leads)
        else:
            self._follow_header(request, page, lists, private, leads)
        self._extend_trail(request.trail or Trail(), page, entries, leads)
        return leads

    def _follow_header(self, request: Request, page: Page, lists: list[str], private: bool, leads: Leads) -> None:
        """Add the page that `Link` names as the next to `leads`, unless `lists`, from `follow`, has it."""
        url = link_header.next_page(page)
        if url is None or self._plan.scope.denies(url):
            return
        if not self._plan.scope.owns(url):
            if not lists:
                site = origin_of(url).site
                problem = f"its Link header has the next page on {site}. Add that to fetch.hosts, or to fetch.deny"
                leads.problem = leads.problem or problem
            return
        (url,) = self._own([url])
        if any(list_of(link) == list_of(url) and self._dead_ends.is_new(link) for link in lists if link != page.url):
            return
        # At the same address the body still says what is asked for. Another address stands for the whole query.
        is_same_address = url.partition("?")[0] == request.url.partition("?")[0]
        body = request.body if is_same_address else None
        leads.requests.append(Request(link_header.with_secrets_of(request.url, url), self.list_role, private, body))
        leads.gave_links = True

    def _extend_trail(self, trail: Trail, page: Page, entries: list[str] | None, leads: Leads) -> None:
        """Give the list pages in `leads` their trail, or take them out if it has long led to nothing."""
        dead_ends = self._dead_ends
        onward = [each for each in leads.requests if each.role is not Role.ITEM]
        new_urls = [each.url for each in onward if dead_ends.is_new(each.key)]
        if not new_urls:
            return
        if entries is None and dead_ends.needs_a_look(trail):
            entries = dead_ends.items_on(page)
        trail = dead_ends.extended(trail, page, entries, new_urls)
        items = [each for each in leads.requests if each.role is Role.ITEM]
        if dead_ends.has_ended(trail, page, new_urls):
            leads.requests = items
        elif doubt := dead_ends.doubt(trail):
            leads.requests = items
            leads.problem = leads.problem or doubt
        else:
            leads.requests = [replace(each, trail=trail) for each in onward] + items

    def _led_back(self, request: Request, page: Page) -> bool:
        """Whether the page redirects to an earlier one that is not just another name for it."""
        return page.url in self._lists_read and _place_in_list(page.url) != _place_in_list(request.url)

    def _moved_away(self, page: Page, links: list[str]) -> str | None:
        """A link to a third host leaves the site. One to the page's own host is more of the list."""
        scope = self._plan.scope
        if scope.owns(page.url):
            return None
        site = origin_of(page.url).site
        urls = filter(None, map(normalise, links))
        if any(origin_of(url).site == site and not scope.denies(url) for url in urls):
            return f"it redirects to {site}, where its links are not followed. Add {site} to fetch.hosts"
        return None

    def _count_on(self, pager: "_Pager", count: PlaceInCount, page: Page, entries: list[str], leads: Leads) -> None:
        """Add the count's next page to `leads`, unless the count repeats. `entries` are this page's links or keys."""
        following = pager.following(count, page, is_empty=not entries)
        if entries:
            leads.fingerprint = _fingerprint(count, entries)
        comes_round = following is not None and following.key in self._counted
        if leads.fingerprint in self._counted or comes_round:
            if not pager.may_end_in_repeat(count) and not self._has_total:
                leads.problem = _REPEATS
                return
            leads.ends_count = leads.fingerprint in self._counted
            if count.after_repeat or count.cursor is not None or comes_round:
                return
            # A cache may give one page for another, so one repeat is not yet the end.
            following = pager.request(PlaceInCount(count.start_url, count.number + 1, after_repeat=True))
        elif count.after_repeat and entries:
            leads.problem = (
                "the page before it repeated an earlier one, so items may be missing. "
                "If that is always so, change `from` or `step` in fetch.pages"
            )
        if following and not self._plan.scope.denies(following.url):
            leads.requests.append(following)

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
        """A secret that the page spelled in some other way, as with `&#43;`, shows once its link is decoded."""
        origin = origin_of(url).url
        return origin + self._plan.secrets.hide(url.removeprefix(origin))

    def _requests(self, urls: list[str], role: Role, private: bool) -> list[Request]:
        return [Request(url, role, private) for url in urls if not self._plan.scope.denies(url)]


class _Pager:
    """Makes the requests of a `pages` count, by number or by cursor."""

    def __init__(self, plan: CrawlPlan, paging: Paging, role: Role) -> None:
        self._plan = plan
        self._paging = paging
        self._role = role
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
        return Request(url, self._role, may_be_private=True, body=_encoded(self._plan, body), count=count)

    def following(self, count: PlaceInCount, page: Page, *, is_empty: bool) -> Request | None:
        """The page after this one, or None at the end. An empty page ends a cursor only if it gives the same again."""
        cursor = None
        if self._by_cursor:
            cursor = self._cursor(page)
            if cursor is None:
                return None
        if is_empty and cursor == count.cursor:
            return None
        return self.request(PlaceInCount(count.start_url, count.number + 1, cursor))

    def may_end_in_repeat(self, count: PlaceInCount) -> bool:
        """Two different pages show that the site heeds the number. A cursor that repeats may be stuck."""
        return self._paging.ends_with == "repeat" or (count.number > 1 and not self._by_cursor)

    def refused(self, count: PlaceInCount, page: Page) -> Leads:
        """What comes of a status outside 2xx, past the first page."""
        status = page.status
        if status == self._paging.ends_with or (status == 404 and not self._by_cursor):
            return Leads(ends_count=True)
        if status not in (400, 416, 422):
            return Leads(problem=with_words(f"status {status}", page))
        refusal = with_words(f"status {status} after {counted(count.number, 'page')}", page)
        return Leads(
            problem=f"{refusal}. If the list is longer than the site will "
            "show, as Shopify's is past 25,000, put its parts in fetch.urls, such as each collection. "
            f"If the list is over, add ends_with = {status} to fetch.pages"
        )

    def _cursor(self, page: Page) -> str | int | None:
        """None on the last page."""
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


def _encoded(plan: CrawlPlan, body: dict[str, Any] | None) -> str | None:
    if body is None:
        return None
    if plan.settings.form is not None:
        return url_encoded(fields_of(body))
    return json.dumps(body, separators=(",", ":"), default=lambda date: date.isoformat())


def _fingerprint(count: PlaceInCount, entries: list[str]) -> str:
    """Equal for two pages of one count that hold the same links or keys, whatever tokens and times surround them."""
    return hashlib.sha256(repr((count.start_url, sorted(entries))).encode()).hexdigest()[:32]


def list_of(url: str) -> frozenset[str]:
    """The segments and parameters of a URL, less its page number or cursor. They are equal for the pages of a list."""
    return frozenset(re.findall(r"[^/?&]+", re.sub(PAGING, "", url.removeprefix(origin_of(url).url))))


def _place_in_list(url: str) -> list[str]:
    """Equal for spellings of one page, such as `/pans`, `/pans/`, `/pans?page=1` and `/pans/page/1`."""
    return sorted(re.findall(r"[^/?&]+", _FIRST_PAGE.sub("", url.removeprefix(origin_of(url).url))))
