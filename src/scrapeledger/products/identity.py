"""What a page says it is about: its address, its titles, and the product code in its URL."""

import re
from functools import cached_property
from urllib.parse import SplitResult, urlsplit

from scrapeledger.formats.money import CURRENCY_BY_COUNTRY, CURRENCY_BY_LANGUAGE
from scrapeledger.page.links import web_link
from scrapeledger.page.markup import visible_text
from scrapeledger.page.page import Page
from scrapeledger.products.scan import scan
from scrapeledger.products.values import text_of

TRACKING = re.compile(
    r"(?:utm_\w+|mc_\w+|pk_\w+|mtm_\w+|gad_\w+|\w*clid|[gw]braid|srsltid|igshid|ref_?|referrer|affid|spm"
    r"|_(?:ga|gl|pos|sid|ss|psq|fid|v)|sid|\w*sess(?:ion)?_?id|oscsid|zenid)(?:=|$)",
    re.IGNORECASE,
)
PATH_SESSION = re.compile(r";jsessionid=[^/]*", re.IGNORECASE)
_CODE = re.compile(r"(?<![A-Za-z0-9%])(?:(?=[A-Z]*\d)[A-Z0-9]{6,20}|[a-z]{0,2}(\d{5,20}))(?![A-Za-z0-9])")
_ID_PARAMETER = re.compile(r"(?:^|&)(?:p|prod|products?|item|goods)?_?(?:id|sku|no|code)=([^&]*)", re.IGNORECASE)
_ABSOLUTE = re.compile(r"https?://[\w.-]+(?:[:/?#]|$)")
_BEFORE_HEADING = 2_000
_AFTER_HEADING = 20_000
_PRODUCT_TEMPLATES = frozenset({"catalog-product-view", "single-product", "template-product", "page-product"})
# As in pageType: "product". A search that starts from a rare letter is several times as fast.
_PAGE_TYPE = re.compile(
    r"""ype(?:(?<=age[tT]ype)|(?<=age_[tT]ype))["']? ?: ?["'](?i:product|pdp|product[ _-]?(?:details?|page))["']"""
)
_LANGUAGE = re.compile(r"""<html[^>]* lang=["']?([\w-]+)""", re.IGNORECASE)
_WORD = re.compile(r"\w+")


class Identity:
    """A page's URL, titles and type, and tests of whether a link leads back to it. Few of these need a DOM."""

    def __init__(self, page: Page) -> None:
        self.page = page
        self.scan = scan(page.text)
        self.kind = (text_of(self.scan.meta.get("og:type")) or "").lower()

    @property
    def claims_product(self) -> bool:
        """Whether OpenGraph calls the page a product."""
        return self.kind.endswith(("product", "product.item"))

    @cached_property
    def is_typed_as_product(self) -> bool:
        """Whether the page's template, or what it tells analytics, calls it a product's page."""
        body = self.page.html.body
        classes = (body.attributes.get("class") or "") if body else ""
        return not _PRODUCT_TEMPLATES.isdisjoint(classes.split()) or bool(_PAGE_TYPE.search(self.page.text))

    @cached_property
    def canonical(self) -> str:
        """The page's permanent URL. A declared home page is ignored, since many templates declare it everywhere."""
        for declared in (self.scan.canonical, self.scan.meta.get("og:url")):
            url = self.address(declared)
            if url and not _is_home(url):
                return url
        return _untracked(self.page.url)

    def link(self, value: object) -> str | None:
        """A value as an absolute web URL, or None."""
        text = text_of(value)
        if not text or _ABSOLUTE.match(text):
            return text
        # Scripts keep a link such as "#reviews" on the page, whatever its base.
        return web_link(self.page.url if text.startswith("#") else self._base, text)

    def address(self, value: object) -> str | None:
        """A link without its tracking and session parameters."""
        url = self.link(value)
        return _untracked(url) if url else None

    def is_here(self, url: str) -> bool:
        """Whether a URL is this page's, allowing for parameters that only one of the two has."""
        path, query = _place(url)
        return any(path == own and (query <= asked or asked <= query) for own, asked in self._places)

    def is_requested(self, url: str) -> bool:
        """Whether a variant's URL is exactly the one that was fetched."""
        path, query = _place(url)
        own, asked = self._places[0]
        return path == own and (query == asked or set() < query < asked)

    @cached_property
    def _base(self) -> str:
        return web_link(self.page.url, text_of(self.scan.base) or "") or self.page.url

    @cached_property
    def _places(self) -> list[tuple[str, set[str]]]:
        return [_place(_untracked(self.page.url)), _place(self.canonical)]

    @cached_property
    def titles(self) -> list[str]:
        return [title for title in map(text_of, (self.scan.meta.get("og:title"), self.scan.title)) if title]

    @cached_property
    def local_currency(self) -> str | None:
        """What a sign such as kr or ¥ would mean here, going by the site's country, or else the page's language."""
        domain = _parts(self.page.url).netloc.partition(":")[0].rpartition(".")[2]
        language = _LANGUAGE.search(self.page.text, 0, _BEFORE_HEADING)
        by_language = CURRENCY_BY_LANGUAGE.get(language[1].lower().partition("-")[0]) if language else None
        return CURRENCY_BY_COUNTRY.get(domain, by_language)

    @cached_property
    def headings(self) -> list[str]:
        return [text for text in map(visible_text, self.page.html.css("h1")[:10]) if text]

    @cached_property
    def html_near_heading(self) -> str:
        """The HTML around the first headings, for quick tests that need no DOM."""
        starts = self.scan.heading_starts[:3]
        if not starts:
            return self.page.text
        return " ".join(self.page.text[max(at - _BEFORE_HEADING, 0) : at + _AFTER_HEADING] for at in starts)

    @cached_property
    def code(self) -> str | None:
        """A code in the URL that the page also gives on its own, as a form value, in its data or in its text."""
        url = _parts(self.canonical)
        candidates = list(_CODE.finditer(" ".join([url.path, *_ID_PARAMETER.findall(url.query)])))
        for candidate in reversed(candidates[-3:]):
            for code in dict.fromkeys(filter(None, (candidate[0], candidate[1]))):
                if _stands_alone(code, self.page.text):
                    return code
        return None


def likeness(name: str, titles: list[str]) -> float:
    """How much of a name a title repeats, from 0 to 1, with a little taken off for each word that the title adds."""
    words = set(_WORD.findall(name.lower()))
    others = [set(_WORD.findall(title.lower())) for title in titles] if words else []
    return max((len(words & other) / (len(words) + len(other - words) / 50) for other in others), default=0)


def _stands_alone(code: str, text: str) -> bool:
    start = text.find(code, 1)
    while start > 0:
        end = start + len(code)
        if text[start - 1] in "\"'>:： \n\t" and text[end : end + 1] in "\"'<, \r\n":
            return True
        start = text.find(code, end)
    return False


def _parts(url: str) -> SplitResult:
    try:
        return urlsplit(url)
    except ValueError:
        return SplitResult("", "", url, "", "")


def _is_home(url: str) -> bool:
    parts = _parts(url)
    return parts.path in ("", "/") and not parts.query


def _untracked(url: str) -> str:
    base, _, query = url.partition("#")[0].partition("?")
    kept = "&".join(pair for pair in query.split("&") if pair and not TRACKING.match(pair))
    return PATH_SESSION.sub("", base) + (f"?{kept}" if kept else "")


def _place(url: str) -> tuple[str, set[str]]:
    """What URLs are compared by: the path, and the parameters in any order."""
    parts = _parts(url)
    return parts.path.rstrip("/").lower(), set(parts.query.split("&")) - {""}
