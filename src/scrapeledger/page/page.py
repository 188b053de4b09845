"""One response, decoded on demand. This is the `page` that Python extractors receive."""

import json
from collections.abc import Iterable, Iterator, Mapping
from decimal import Decimal
from functools import cached_property
from typing import Any

from selectolax.lexbor import LexborHTMLParser, LexborNode
from w3lib.encoding import html_to_unicode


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
    def __init__(self, url: str, status: int, headers: Iterable[tuple[str, str]], body: bytes) -> None:
        self.url = url
        self.status = status
        self.headers = Headers(headers)
        self.body = body

    @cached_property
    def text(self) -> str:
        return html_to_unicode(self.headers.get("content-type"), self.body, url=self.url)[1]

    @cached_property
    def html(self) -> LexborHTMLParser:
        return LexborHTMLParser(self.text)

    def json(self) -> Any:
        return json.loads(self.text, parse_float=Decimal)

    def css(self, selector: str) -> list[LexborNode]:
        return self.html.css(selector)
