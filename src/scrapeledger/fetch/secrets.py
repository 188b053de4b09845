"""Secrets and their placeholders.

The crawl handles only `${NAME}`. A value is filled in as a request leaves for a host that may know it, and taken
out again as the response arrives, so nothing in between can leak one.
"""

import html
import json
import re
from collections.abc import Callable, Container
from dataclasses import dataclass
from functools import lru_cache
from urllib.parse import quote, quote_plus

PLACEHOLDER = re.compile(r"\$\{([\w.-]+)\}", re.ASCII)
CREDENTIAL_NAME = re.compile(
    r"auth(?!ors?$)|token|key(?!word)|secret|passw|pass$|pwd|sess|cookie|signature|credential|jwt|[cx]srf|sid$", re.I
)

_SHORTEST_ECHO = 6
_WORD_NUMBER_OR_HOST = re.compile(
    r".{,7}|[A-Za-z _-]{,12}|[\d.-]{,12}|(https?://)?([a-z\d-]+\.)+([a-z]{2,12}|\d{1,3})(:\d+)?/?"
)
_MOST_COOKIES = 32


def looks_secret(value: str) -> bool:
    """A value such as `de`, `2026-12-31` or `shop.example` is also page text, which must not change."""
    return not _WORD_NUMBER_OR_HOST.fullmatch(value)


@dataclass(frozen=True)
class Secret:
    value: str
    origins: Container[str]
    """Where it may be sent."""
    in_url: str


class Secrets:
    def __init__(self) -> None:
        self._secrets: dict[str, Secret] = {}
        self._echoes: dict[str, str] = {}
        self._cookie_echoes: dict[str, str] = {}
        self.replacements: list[tuple[bytes, bytes]] = []
        """Each spelling of each secret with its placeholder, the longest first."""

    @property
    def longest(self) -> int:
        return len(self.replacements[0][0])

    def add(self, name: str, value: str, origins: Container[str], *, hide_echoes: bool, in_url: str = "") -> str:
        """Keep a secret, and give its placeholder."""
        self._secrets[name] = Secret(value, origins, in_url or quote(value, safe="/%", errors="replace"))
        if hide_echoes and len(value) >= _SHORTEST_ECHO:
            self._echoes.setdefault(value, name)
            self._index()
        return f"${{{name}}}"

    def add_cookie(self, cookie: str, value: str, origins: Container[str]) -> None:
        """Keep a session cookie that a site has set. Sites renew them, so only the newest are looked for."""
        name = "cookie." + re.sub(r"[^A-Za-z0-9_.-]", "_", cookie)
        self._secrets[name] = Secret(value, origins, value)
        known = self._cookie_echoes.pop(value, None)
        self._cookie_echoes[value] = name
        if len(self._cookie_echoes) > _MOST_COOKIES:
            del self._cookie_echoes[next(iter(self._cookie_echoes))]
        if known != name:
            self._index()

    def reveal(self, text: str, origin: str) -> str:
        return self._fill(text, origin, lambda secret: secret.value)

    def reveal_in_url(self, url: str, origin: str) -> str:
        filled = self._fill(url, origin, lambda secret: secret.in_url)
        return filled.replace("{", "%7B").replace("}", "%7D")

    def reveal_in_json(self, text: str, origin: str) -> str:
        return self._fill(text, origin, lambda secret: json.dumps(secret.value)[1:-1])

    def hide(self, text: str) -> str:
        if not self.replacements:
            return text
        return self.hide_bytes(text.encode(errors="surrogatepass")).decode(errors="surrogatepass")

    def hide_bytes(self, data: bytes) -> bytes:
        for spelling, placeholder in self.replacements:
            data = data.replace(spelling, placeholder)
        return data

    def _fill(self, text: str, origin: str, spell: Callable[[Secret], str]) -> str:
        def filled(match: re.Match[str]) -> str:
            secret = self._secrets.get(match[1])
            return spell(secret) if secret and origin in secret.origins else match[0]

        return PLACEHOLDER.sub(filled, text) if "${" in text else text

    def _index(self) -> None:
        echoes = self._cookie_echoes | self._echoes
        pairs = {spelling: f"${{{name}}}".encode() for value, name in echoes.items() for spelling in _spellings(value)}
        self.replacements = sorted(pairs.items(), key=lambda pair: -len(pair[0]))


@lru_cache(maxsize=256)
def _spellings(value: str) -> set[bytes]:
    """The ways in which sites write a value into URLs, JSON and HTML."""
    raw = value.encode(errors="replace")
    escaped = {quote(raw, safe=""), quote(raw, safe="/"), quote(raw, safe="/%"), quote_plus(raw)}
    in_json = json.dumps(value)[1:-1]
    spellings = escaped | {re.sub("%..", lambda escape: escape[0].lower(), text) for text in escaped}
    spellings |= {quote(quote(raw, safe=""), safe=""), in_json, in_json.replace("/", "\\/"), html.escape(value)}
    return {raw} | {text.encode(errors="replace") for text in spellings}
