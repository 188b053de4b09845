"""Secrets and their placeholders.

The crawl handles only `${NAME}`. A value is filled in as a request leaves for a host that may know it, and taken
out again as the response arrives, so nothing in between can leak one.
"""

import hashlib
import html
import json
import re
from collections.abc import Callable, Container
from dataclasses import dataclass
from functools import lru_cache
from urllib.parse import quote, quote_plus

PLACEHOLDER = re.compile(r"\$\{([\w.-]+)\}", re.ASCII)
_SHORTEST_ECHO = 6
_MOST_ISSUED = 32
_MARK_ROUNDS = 20_000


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
        self._issued_echoes: dict[str, str] = {}
        self._configured: dict[str, str] = {}
        self.replacements: list[tuple[bytes, bytes]] = []
        """Each spelling of each secret with its placeholder, the longest first."""

    @property
    def longest(self) -> int:
        return len(self.replacements[0][0])

    def add(self, name: str, value: str, origins: Container[str], *, hide_echoes: bool, in_url: str = "") -> str:
        """Keep a secret, and give its placeholder."""
        name = _usable(name)
        self._configured[name] = value
        self._secrets[name] = Secret(value, origins, in_url or quote(value, safe="/%", errors="replace"))
        if hide_echoes and len(value) >= _SHORTEST_ECHO:
            self._echoes.setdefault(value, name)
            self._index()
        return f"${{{name}}}"

    def add_issued(self, name: str, value: str, origins: Container[str]) -> None:
        """Keep a session cookie or a token that a site has given. Sites renew them, so the oldest are let go."""
        name = _usable(name)
        self._secrets[name] = Secret(value, origins, value)
        known = self._issued_echoes.pop(value, None)
        if len(self._issued_echoes) >= _MOST_ISSUED:
            renewed = (old for old, its_name in self._issued_echoes.items() if its_name == name)
            del self._issued_echoes[next(renewed, next(iter(self._issued_echoes)))]
        self._issued_echoes[value] = name
        if known != name:
            self._index()

    def marks_in(self, url: str) -> list[str]:
        """For each placeholder of the source's own, a mark that changes with its value."""
        return [_mark(self._configured[name]) for name in PLACEHOLDER.findall(url) if name in self._configured]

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
        echoes = self._issued_echoes | self._echoes
        pairs = {spelling: f"${{{name}}}".encode() for value, name in echoes.items() for spelling in _spellings(value)}
        self.replacements = sorted(pairs.items(), key=lambda pair: -len(pair[0]))


def _usable(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_.-]", "_", name)


@lru_cache(maxsize=256)
def _mark(value: str) -> str:
    """It is stored, so it is short and slow to make: a poor way to test guesses."""
    return hashlib.pbkdf2_hmac("sha256", value.encode(errors="replace"), b"scrape-cli", _MARK_ROUNDS, 3).hex()


@lru_cache(maxsize=256)
def _spellings(value: str) -> set[bytes]:
    """The ways in which sites write a value into URLs, JSON and HTML."""
    raw = value.encode(errors="replace")
    escaped = {quote(raw, safe=""), quote(raw, safe="/"), quote(raw, safe="/%"), quote_plus(raw)}
    in_json = json.dumps(value)[1:-1]
    spellings = escaped | {re.sub("%..", lambda escape: escape[0].lower(), text) for text in escaped}
    spellings |= {quote(quote(raw, safe=""), safe=""), in_json, in_json.replace("/", "\\/"), html.escape(value)}
    return {raw} | {text.encode(errors="replace") for text in spellings}
