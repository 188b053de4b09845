"""One response, decoded on demand. This is the `page` that Python extractors receive."""

import re
from codecs import BOM_UTF8
from collections.abc import Iterable, Iterator, Mapping
from datetime import UTC, datetime
from functools import cached_property
from typing import Any

from selectolax.lexbor import LexborDocumentOptions, LexborHTMLParser, LexborNode
from w3lib.encoding import html_encoding, html_to_unicode, http_content_type_encoding, resolve_encoding

from scrapeledger.config.source import Limits
from scrapeledger.formats.csv import CsvTable, SheetTable, feed_rows
from scrapeledger.formats.dates import in_utc
from scrapeledger.formats.gzip import GzipError, gunzip, is_gzip
from scrapeledger.formats.json import TooDeepError, read_json
from scrapeledger.formats.sheets import is_workbook
from scrapeledger.formats.text import Decoded, decode, is_binary, is_markup
from scrapeledger.page.markup import Selector
from scrapeledger.page.nesting import is_nested_deeper
from scrapeledger.page.nodes import Fragment, Node

_ROOT_TAG = re.compile(r"(?:\s|<\?.*?\?>|<!--.*?-->)*+<(?:!DOCTYPE\s+)?([\w:.-]+)", re.I | re.S)
_HTML_START = re.compile(rb"(?:\s|<!--.*?-->)*+<(?:!DOCTYPE\s+)?html[\s>]", re.I | re.S)
_CSV_FILE = re.compile(r"\.[ct]sv(\.gz)?$", re.I)
_QUERIES = re.compile(r"; queries=([\w-]+)")
_FIRST_CHARACTER = re.compile(r"\S")


class PageLimitError(Exception):
    """The page is past one of the source's `[limits]`."""


class PageHeaders(Mapping[str, str]):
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
    """A capture as rules and Python extractors see it. Each view of the body is made once, when first asked for.

    Any of them raises PageLimitError for a body past the `limits`.
    """

    limits = Limits()
    encoding: str | None = None
    """The encoding of text that is not UTF-8, whatever it declares. This and `limits` come from the source."""
    note: str | None = None
    """A note for the user about a guess that was made in reading it."""

    def __init__(
        self, url: str, status: int, headers: Iterable[tuple[str, str]], body: bytes, fetched_at: datetime | None = None
    ) -> None:
        """Without `fetched_at`, the page is one that has just been fetched."""
        self.url = url
        self.status = status
        self.body = body
        self.headers_were_read = False
        """If so, what was read from this page may not hold for the same body under other headers."""
        self.time_was_read = False
        """If so, what was read from this page may not hold for the same body on another day."""
        self.card_was_read = False
        self.vouched = False
        """Whether the crawl found that this is a product's page, so that the page itself need not prove it."""
        self._card_page: Page | None = None
        self._fetched_at = fetched_at or datetime.now(UTC)
        self._headers = PageHeaders(headers)
        self._content_type = self._headers.get("content-type", "")

    @property
    def headers(self) -> PageHeaders:
        self.headers_were_read = True
        return self._headers

    @property
    def fetched_at(self) -> datetime:
        """When the page was captured, in UTC."""
        self.time_was_read = True
        return in_utc(self._fetched_at)

    @property
    def card(self) -> "Page | None":
        """The card that links to this page, as a page of its own. None if there is none."""
        self.card_was_read = True
        return self._card_page

    @card.setter
    def card(self, card: "Page | None") -> None:
        self._card_page = card

    @cached_property
    def text(self) -> str:
        """The body, decoded as HTML if it is HTML or XML, and else as plain text. A PDF or an image has none."""
        is_html = "html" in self._content_type.lower() or is_markup(self._content)
        return self._as_html.text if is_html else self._as_plain_text

    @cached_property
    def query_encoding(self) -> str:
        """The encoding that a browser uses for queries in this page's links: a document's own, or else UTF-8."""
        is_html = "html" in self._content_type.lower() and not self.text.lstrip().startswith(("{", "["))
        if not is_html and not is_markup(self._content):
            return "utf-8"
        encoding = self._as_html.encoding
        # A rendered document is stored in UTF-8, and its type names the encoding that the page came in.
        if original := _QUERIES.search(self._content_type):
            encoding = resolve_encoding(original[1]) or encoding
        return "utf-8" if encoding.startswith("utf") else encoding

    def json(self) -> Any:
        """The body as JSON, with `Decimal` for fractions, or the rows of CSV or a workbook. Raises ValueError."""
        if isinstance(self._data, ValueError):
            raise ValueError(f"the body is {self._data}")
        return self._data

    def is_feed(self) -> bool:
        """Whether it is labelled as CSV, or has been read as data. Any other text may have commas too."""
        return "_data" in vars(self) or self._is_labelled_csv()

    def css(self, selector: str, within: Node = None) -> list[Any]:
        """Lexbor nodes; on XML, lxml elements; and strings for `::text` and `::attr()`. `within` is an element."""
        start = self.root if within is None else within
        if not self.is_xml() and not isinstance(start, LexborNode):
            from scrapeledger.page.xpath import mirrored_node

            start = mirrored_node(self.html, start)
        return [found.text if isinstance(found, Fragment) else found for found in Selector.of(selector).find(start)]

    def xpath(self, expression: str, within: Node = None) -> Any:
        """As in lxml, a list of its elements and strings, or one string, float or bool. `within` is an element."""
        from scrapeledger.page.xpath import XPath

        return XPath.of(expression).evaluate(self.root if within is None else within)

    @cached_property
    def html(self) -> LexborHTMLParser:
        """The body's DOM, as a browser would build it."""
        # Lexbor reads UTF-8 itself, so most pages need never be decoded whole.
        markup = self._content if self._is_utf_8_markup else self._as_html.text.encode()
        if is_nested_deeper(markup, self.limits.nesting):
            raise PageLimitError(f"its elements are nested more than {self.limits.nesting:,} deep (limits.nesting)")
        # With events, Lexbor scans a <select> again for each option, only to fill in a <selectedcontent>.
        return LexborHTMLParser(markup, options=LexborDocumentOptions.WO_EVENTS)

    def is_parsed(self) -> bool:
        """Whether `html` has been built, and so costs nothing more."""
        return "html" in vars(self)

    @cached_property
    def root(self) -> Node:
        """The outermost element of the HTML or XML. Raises ValueError for broken XML."""
        if not self.is_xml():
            return self.html.root
        from scrapeledger.page.xml import read_xml

        try:
            return read_xml(self.text)
        except ValueError as error:
            raise ValueError(f"the body is {error}") from None

    @cached_property
    def _content(self) -> bytes:
        return _unpack(self.body, self.limits) if is_gzip(self.body) else self.body

    @cached_property
    def _is_utf_8_markup(self) -> bool:
        """Whether it is HTML or XML, with no BOM, that a browser would read as UTF-8."""
        if self.encoding or not is_markup(self._content) or self._content.startswith(BOM_UTF8):
            return False
        return html_encoding(self._content_type or None, self._content, url=self.url) == "utf-8"

    @cached_property
    def _as_html(self) -> Decoded:
        """The encoding and the text, as a browser finds them."""
        if self.encoding:
            return self._noted(decode(self._content, self.encoding))
        return self._noted(Decoded(*html_to_unicode(self._content_type or None, self._content, url=self.url)))

    @cached_property
    def _as_plain_text(self) -> str:
        # With a declared charset, a browser ignores any in the body, so the HTML decoding suits plain text too.
        if self.encoding or http_content_type_encoding(self._content_type):
            return self._as_html.text
        return self._noted(decode(self._content)).text

    def _noted(self, decoded: Decoded) -> Decoded:
        if is_binary(decoded.text):
            return Decoded("utf-8", "")
        if decoded.note:
            self.note = f"{decoded.note}. If letters come out wrong, name its `encoding` under [extract]"
        return decoded

    def is_xml(self) -> bool:
        """Whether it is XML. Servers mislabel both feeds and error pages, so the root element decides."""
        if _HTML_START.match(self._content):
            return False
        root = _ROOT_TAG.match(self.text)
        if root is None or root[1].lower() == "html":
            return False
        media_type = self._content_type.partition(";")[0].lower()
        return root[1] in ("rss", "feed") or "<?xml" in root[0] or ("xml" in media_type and "html" not in media_type)

    def _is_labelled_csv(self) -> bool:
        label = self._content_type.lower()
        return "csv" in label or "separated" in label or bool(_CSV_FILE.search(self.url.partition("?")[0]))

    @cached_property
    def _data(self) -> Any:
        """The JSON value or CSV rows, or else the error, which is kept because each rule asks again."""
        try:
            if is_workbook(self._content):
                table = SheetTable(self._content)
                self.note = table.note
                return feed_rows(table, declared=True)
            # Scripts often send their JSON or CSV as text/html.
            text = self.text if is_markup(self._content) else self._as_plain_text
            first = _FIRST_CHARACTER.search(text)
            if first is None:
                return ValueError("not text" if self._content and not text else "empty")
            if first[0] == "<":
                return ValueError("HTML or XML, not JSON")
            is_csv = self._is_labelled_csv()
            if first[0] in "{[" or ("json" in self._content_type.lower() and not is_csv):
                return read_json(text)
            return feed_rows(CsvTable.of_text(text), declared=is_csv)
        except TooDeepError as error:
            raise PageLimitError(str(error)) from None
        except ValueError as error:
            return error


def _unpack(body: bytes, limits: Limits) -> bytes:
    """The content of a body that is a gzip file, as large feeds often are."""
    try:
        unpacked = gunzip(body, limits.body_bytes)
    except GzipError:
        raise ValueError("the body is a gzip file that is cut short or corrupt") from None
    if len(unpacked) > limits.body_bytes:
        raise PageLimitError(f"it unpacks to more than {limits.body_mb:,} MB (limits.body_mb)")
    return unpacked
