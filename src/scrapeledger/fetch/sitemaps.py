"""Reading a sitemap. What it is comes from its bytes, since names and content types are often wrong."""

import re
from contextlib import suppress
from dataclasses import dataclass, field

from lxml import etree
from w3lib.encoding import html_to_unicode

from scrapeledger.config.source import Limits
from scrapeledger.fetch.urls import normalise, resolve
from scrapeledger.formats.gzip import GzipError, gunzip
from scrapeledger.formats.text import decode_text, is_markup

_SITEMAPS = ("urlset", "sitemapindex")
_ROOT_TAG = re.compile(r"<(\w+:|)(urlset|sitemapindex|rss|feed|RDF)[\s/>]")
_UNESCAPED_AMPERSAND = re.compile(r"(<!\[CDATA\[[^<]*?\]\]>)|&(?!(?:amp|lt|gt|quot|apos|#\d+|#x[0-9a-fA-F]+);)")


@dataclass
class Sitemap:
    """The URLs that a sitemap lists: of pages, and of more sitemaps if it is an index."""

    pages: list[str] = field(default_factory=list)
    sitemaps: list[str] = field(default_factory=list)
    problem: str | None = None
    """Why these may not be all of its URLs."""


def read_sitemap(url: str, body: bytes, most_mb: int = Limits().sitemap_mb) -> Sitemap:
    """The URLs in an XML sitemap or index, an RSS or Atom feed, or a text list; any of them gzipped."""
    most_bytes = most_mb * 1_000_000
    try:
        body = gunzip(body, most_bytes)
    except GzipError:
        return Sitemap(problem="its gzip data is cut or damaged")
    if len(body) > most_bytes:
        return Sitemap(problem=f"it is larger than limits.sitemap_mb ({most_mb} MB)")
    text = html_to_unicode(None, body)[1] if is_markup(body) else decode_text(body)
    root = _ROOT_TAG.search(text)
    if root is None:
        return _read_text(text)
    return _read_xml(url, text[root.start() :], prefix=root[1], root=root[2])


def _read_text(text: str) -> Sitemap:
    pages = [url for url in map(normalise, text.splitlines()) if url]
    if not pages or text.lstrip().startswith("<"):
        return Sitemap(problem="it is not a sitemap, a feed or a list of URLs")
    return Sitemap(pages)


def _read_xml(url: str, text: str, prefix: str, root: str) -> Sitemap:
    """`text` starts at the root element, so there is no DOCTYPE and no entity to expand."""
    repaired = _UNESCAPED_AMPERSAND.sub(lambda match: match[1] or "&amp;", text).encode(errors="replace")
    entries = _Entries(url)
    with suppress(etree.XMLSyntaxError):  # Recovery hides most errors, so what was read is checked by counting.
        etree.fromstring(repaired, etree.XMLParser(target=entries, recover=True))
    sitemap = entries.sitemap
    written = 0
    if root in _SITEMAPS:
        written = len(re.findall(rf"<{prefix}(?:url|sitemap)[\s>]", _without_comments(text)))
    if not re.search(rf"</{prefix}{root}\s*>", text) and not re.match(r"<[^>]*/>", text):
        sitemap.problem = "it is cut short"
    elif entries.misplaced or written > entries.read:
        sitemap.problem = "some of its entries are malformed"
    return sitemap


def _without_comments(text: str) -> str:
    first, *rest = text.split("<!--")
    return first + "".join(piece.partition("-->")[2] for piece in rest)


class _Entries:
    """An lxml parser target, so that no tree is built."""

    def __init__(self, url: str) -> None:
        self.sitemap = Sitemap()
        self.read = self.misplaced = 0
        self._url = url
        self._path = [""]
        self._text: list[str] = []

    def start(self, tag: str, attributes: dict[str, str]) -> None:
        name = tag.rpartition("}")[2].rpartition(":")[2]
        if (self._path[-1], name) == ("entry", "link") and attributes.get("rel", "alternate") == "alternate":
            self._add("entry", attributes.get("href", ""))
        self._path.append(name)
        self._text = []

    def data(self, text: str) -> None:
        self._text.append(text)

    def end(self, _tag: str) -> None:
        name = self._path.pop()
        parent = self._path[-1]
        text = "".join(self._text).strip()
        self._text = []
        if (parent, name) in (("url", "loc"), ("sitemap", "loc"), ("item", "link")):
            self._add(parent, text)
        elif parent in _SITEMAPS and name in ("url", "sitemap") and text.startswith("http"):
            self._add(name, text)
        elif parent in _SITEMAPS and name == "loc":
            self.misplaced += 1

    def close(self) -> None:
        pass

    def _add(self, entry: str, link: str) -> None:
        self.read += 1
        if link and (url := normalise(link) or resolve(self._url, link)):
            urls = self.sitemap.sitemaps if entry == "sitemap" else self.sitemap.pages
            urls.append(url)
