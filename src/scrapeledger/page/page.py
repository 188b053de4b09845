"""One response, decoded on demand. This is the `page` that Python extractors receive."""

import re
from codecs import BOM_UTF8
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from typing import Any

from selectolax.lexbor import LexborHTMLParser
from w3lib.encoding import html_to_unicode, http_content_type_encoding

from scrapeledger.config.source import Limits
from scrapeledger.formats.csv import read_csv
from scrapeledger.formats.gzip import GzipError, gunzip, is_gzip
from scrapeledger.formats.json import TooDeepError, read_json
from scrapeledger.formats.text import decode_text, is_markup
from scrapeledger.page.markup import Node, Selector

_LONGEST_STRIDE = 4099
_SAMPLING = 8
_MARKUP = re.compile(
    r"<!--.*?(?:-->|\Z)|<(script|style|textarea|title)\b.*?(?:</\1|\Z)|<(/?)([a-z][^\s/<>]*+)[^<>]*?(/?)>", re.I | re.S
)
_VOID = {"area", "base", "br", "col", "embed", "hr", "img", "input", "link", "meta", "param", "source", "track", "wbr"}
_ENDED_BY_THE_NEXT = {"a", "button", "dd", "dt", "form", "li", "option", "optgroup", "p", "tbody", "td", "th", "tr"}
_CONTAINERS = ("dl", "ol", "table", "ul")


class PageLimitError(Exception):
    """The page is past one of the source's `[limits]`."""


def unpack(body: bytes, limits: Limits) -> bytes:
    """The content of a body that is a gzip file, as large feeds often are."""
    try:
        unpacked = gunzip(body, limits.body_bytes)
    except GzipError:
        raise ValueError("the body is a gzip file that is cut short or corrupt") from None
    if len(unpacked) > limits.body_bytes:
        raise PageLimitError(f"it unpacks to more than {limits.body_mb:,} MB (limits.body_mb)")
    return unpacked


def check_nesting(html: str, limit: int) -> None:
    """Building a tree takes time quadratic in its depth, so look first."""
    if _may_be_deeper(html, limit) and _is_deeper(html, limit):
        raise PageLimitError(f"its elements are nested more than {limit:,} deep (limits.nesting)")


def _may_be_deeper(html: str, limit: int) -> bool:
    """Clears most pages at a glance. Of a large one, evenly spread samples are enough: deep nesting is long."""
    if len(html) < 32 * limit:
        return html.count("<") > limit
    stride = min(limit | 1, _LONGEST_STRIDE)
    size, tags, unclosed = stride // _SAMPLING + 2, 0, 0
    for start in range(0, len(html), stride):
        if not (in_sample := html.count("<", start, start + size)):
            continue
        tags += in_sample
        unclosed = max(unclosed + in_sample - 2 * html.count("</", start, start + size), 0)
        # Stray end tags hide open ones from this count, so it clears no page that has very many tags.
        if unclosed * _SAMPLING > limit / 2 or tags * _SAMPLING > 8 * limit:
            return True
    return False


def _is_deeper(html: str, limit: int) -> bool:
    stack: list[str] = []
    depths: defaultdict[str, list[int]] = defaultdict(list)

    def innermost(name: str) -> int:
        return depths[name][-1] if depths[name] else -1

    def close(name: str) -> None:
        depth = innermost(name)
        while 0 <= depth < len(stack):
            depths[stack.pop()].pop()

    for tag in _MARKUP.finditer(html):
        _, is_end, name, closes_itself = tag.groups("")
        name = name.lower()
        if is_end:
            close(name)
        elif name and name not in _VOID and not (closes_itself and (depths["svg"] or depths["math"])):
            if name in _ENDED_BY_THE_NEXT and innermost(name) > max(map(innermost, _CONTAINERS)):
                close(name)
            depths[name].append(len(stack))
            stack.append(name)
            if len(stack) > limit:
                return True
    return False


_ROOT_TAG = re.compile(r"(?:\s|<\?.*?\?>|<!--.*?-->)*+<(?:!DOCTYPE\s+)?([\w:.-]+)", re.I | re.S)
_CSV_FILE = re.compile(r"\.[ct]sv(\.gz)?$", re.I)
_FIRST_CHARACTER = re.compile(r"\S")


class Headers(Mapping[str, str]):
    """Response headers, by name in any case. Repeats are joined by commas."""

    def __init__(self, pairs: Iterable[tuple[str, str]]) -> None:
        self._values: dict[str, str] = {}
        for name, value in pairs:
            key = name.lower()
            self._values[key] = f"{self._values[key]}, {value}" if key in self._values else value

    def __getitem__(self, name: str) -> str:
        return self._values[name.lower()]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)


class Page:
    limits = Limits()
    """Whoever reads the page for a source sets that source's."""

    def __init__(self, url: str, status: int, headers: Iterable[tuple[str, str]], body: bytes) -> None:
        self.url = url
        self.status = status
        self.body = body
        self.headers_were_read = False
        """If so, what was read from this page may not hold for the same body under other headers."""
        self._headers = Headers(headers)
        self._content_type = self._headers.get("content-type", "")

    @property
    def headers(self) -> Headers:
        self.headers_were_read = True
        return self._headers

    @cached_property
    def text(self) -> str:
        """The body, decoded as HTML if it is HTML or XML, and else as plain text."""
        if "html" in self._content_type.lower() or is_markup(self._content):
            return self._as_html[1]
        return self._as_plain_text

    def json(self) -> Any:
        """The body as JSON, with `Decimal` for fractions, or the rows of a CSV feed. Raises ValueError."""
        if isinstance(self._data, ValueError):
            raise ValueError(f"the body is {self._data}")
        return self._data

    def css(self, selector: str) -> list[Node]:
        """Lexbor nodes; on XML, lxml elements."""
        return list(Selector.of(selector).select(self.root))

    @cached_property
    def html(self) -> LexborHTMLParser:
        encoding, text = self._as_html
        check_nesting(text, self.limits.nesting)
        # Lexbor reads UTF-8. Where the body is just that, it saves a fifth of the time not to encode the text again.
        is_plain = encoding == "utf-8" and "\ufffd" not in text and not self._content.startswith(BOM_UTF8)
        return LexborHTMLParser(self._content if is_plain else text)

    @cached_property
    def root(self) -> Node:
        """The outermost element of the HTML or XML. Raises ValueError for broken XML."""
        if not self._is_xml():
            return self.html.root
        from scrapeledger.page.xml import read_xml

        try:
            return read_xml(self.text)
        except ValueError as error:
            raise ValueError(f"the body is {error}") from None

    @cached_property
    def _content(self) -> bytes:
        return unpack(self.body, self.limits) if is_gzip(self.body) else self.body

    @cached_property
    def _as_html(self) -> tuple[str, str]:
        """The encoding and the text, as a browser finds them."""
        return html_to_unicode(self._content_type or None, self._content, url=self.url)

    @cached_property
    def _as_plain_text(self) -> str:
        # Under a declared charset a browser looks for no other in the body, so its reading holds for plain text too.
        if http_content_type_encoding(self._content_type):
            return self._as_html[1]
        return decode_text(self._content)

    def _is_xml(self) -> bool:
        """Servers mislabel both feeds and error pages, so the root element has the last word."""
        root = _ROOT_TAG.match(self.text)
        if root is None or root[1].lower() == "html":
            return False
        media_type = self._content_type.partition(";")[0].lower()
        return root[1] in ("rss", "feed") or "<?xml" in root[0] or ("xml" in media_type and "html" not in media_type)

    @cached_property
    def _data(self) -> Any:
        """The error is kept as well, because each rule asks again."""
        # Scripts often send their JSON or CSV as text/html.
        text = self.text if is_markup(self._content) else self._as_plain_text
        first = _FIRST_CHARACTER.search(text)
        if first is None or first[0] == "<":
            return ValueError("HTML or XML, not JSON" if first else "empty")
        label = self._content_type.lower()
        is_csv = "csv" in label or "separated" in label or bool(_CSV_FILE.search(self.url.partition("?")[0]))
        try:
            if first[0] in "{[" or ("json" in label and not is_csv):
                return read_json(text)
            return read_csv(text, declared=is_csv)
        except TooDeepError as error:
            raise PageLimitError(str(error)) from None
        except ValueError as error:
            return error
