"""One response, decoded on demand. This is the `page` that Python extractors receive."""

import re
from codecs import BOM_UTF8
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from typing import Any

from selectolax.lexbor import LexborHTMLParser
from w3lib.encoding import html_to_unicode

from scrapeledger.page.csv_feed import read_csv
from scrapeledger.page.json_text import read_json
from scrapeledger.page.limits import check_nesting, gunzip
from scrapeledger.page.markup import Node, Selector
from scrapeledger.workspace.settings import Limits

_ROOT_TAG = re.compile(r"(?:\s|<\?.*?\?>|<!--.*?-->)*+<(?:!DOCTYPE\s+)?([\w:.-]+)", re.I | re.S)
_GZIP = b"\x1f\x8b"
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

    @property
    def text(self) -> str:
        return self._decoded[1]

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
        check_nesting(self.text, self.limits.nesting)
        # Lexbor reads UTF-8. Where the body is just that, it saves a fifth of the time not to encode the text again.
        is_plain = (
            self._decoded[0] == "utf-8" and "\ufffd" not in self.text and not self.body.startswith((_GZIP, BOM_UTF8))
        )
        return LexborHTMLParser(self.body if is_plain else self.text)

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
    def _decoded(self) -> tuple[str, str]:
        """The encoding and the text. Large feeds are often published as `.gz` files."""
        body = gunzip(self.body, self.limits) if self.body.startswith(_GZIP) else self.body
        return html_to_unicode(self._content_type or None, body, url=self.url)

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
        first = _FIRST_CHARACTER.search(self.text)
        if first is None or first[0] == "<":
            return ValueError("HTML or XML, not JSON" if first else "empty")
        label = self._content_type.lower()
        is_csv = "csv" in label or "separated" in label or bool(_CSV_FILE.search(self.url.partition("?")[0]))
        try:
            if first[0] in "{[" or ("json" in label and not is_csv):
                return read_json(self.text)
            return read_csv(self.text, declared=is_csv)
        except ValueError as error:
            return error
