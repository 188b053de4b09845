"""Keeping the user's secrets out of all that is stored or printed, and telling which values are secret.

The crawl handles only placeholders such as `${NAME}`. A value is filled in as a request leaves for a host that may know
it. An echo, which is the value coming back in a response, is replaced as that arrives. Nothing in between can leak it.
"""

import base64
import json
import re
from collections.abc import Callable, Container, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from html.entities import html5
from urllib.parse import quote, unquote_to_bytes

from scrapeledger.fetch.forms import URL_ENCODED, form_escaped
from scrapeledger.fetch.urls import PLACEHOLDER
from scrapeledger.formats.text import words_of

# These are matched against `words_of` a name.
_PASSWORD = r"\w*(?:passw|secret)\w*|pass|passphrase|passcode|pwd?|pin"
_CREDENTIAL = re.compile(
    rf"\b(?:{_PASSWORD}|\w*(?:token|sess|cookie|signature|credential|[cx]srf)\w*|\w*sid|o?auth|authori[sz]ation"
    r"|authentication|jwt|sig|hmac|\w*(?<!mon|tur|hoc|hot)key)\b"
)
_KEY_OF_A_THING = re.compile(r"(?:product|item|sku|variant|category|sort|page|cache|surrogate) ?key")
_ALWAYS_SECRET = re.compile(rf"\b(?:{_PASSWORD}|(?:api|access|private|auth|app) ?key|\w+ ?token|authori[sz]ation)$")
_PLAIN_WORD = r"(?:[A-Z]?[a-z]{1,12}|[A-Z]{1,12})"
_PLAIN_WORDS = re.compile(rf"{_PLAIN_WORD}(?:(?:[ _.,/-]{_PLAIN_WORD})+(?:[ _-]\d{{1,4}})?)?|\d{{1,5}}")
_RANDOM = re.compile(r"(?<![a-z\d])(?=[a-z]*\d)(?=\d*[a-z])[a-z\d]{16}", re.IGNORECASE)
_CAMEL_CASE = re.compile(r"[a-z][A-Z]")

_HASHED_NAME = re.compile(r".+\.[0-9a-f]{12}(\.password)?")
SHORTEST_ECHO = 6
"""A shorter value would be found in ordinary text."""
_MOST_SEARCHED = 64
_MOST_ISSUED = 16
_LONGEST_PARAM = 4096


@dataclass(frozen=True, slots=True)
class _Secret:
    """A value that is stored as a placeholder."""

    value: str
    origins: Container[str]
    """Where it may be sent."""
    in_url: str
    hide_echoes: bool
    is_issued: bool = False
    """The site gave it to a step, so a new value does not mean a different page."""


class Secrets:
    """The secrets of one run. `add` is the one way in, and may be called in mid-crawl."""

    def __init__(self) -> None:
        self._secrets: dict[str, _Secret] = {}
        self._searched: dict[str, str] = {}
        """By value, the names of those that are looked for anywhere in every response."""
        self._in_params: dict[bytes, dict[bytes, bytes]] = {}
        """By parameter and value, the placeholders of those that are looked for in links."""
        self._issued: dict[str, list[str]] = {}
        """By name, the values that a site has issued under it."""
        self._charsets: tuple[str, ...] = ("cp1252",)
        self._echoes: Echoes | None = None

    def __bool__(self) -> bool:
        """Whether there is any to send."""
        return bool(self._secrets)

    def add(
        self,
        name: str,
        value: str,
        origins: Container[str],
        *,
        hide_echoes: bool = True,
        in_url: str = "",
        param: str = "",
        is_issued: bool = False,
    ) -> str:
        """Keep a secret, and give its placeholder. A name's earlier value is not sent again, but stays hidden.

        `hide_echoes` looks for it anywhere in a response, and `param` after that name and `=`, as in a link.
        `in_url` is its spelling in a URL, where that is given.
        """
        name = usable_name(name)
        placeholder = f"${{{name}}}"
        hide_echoes = hide_echoes and len(value) >= SHORTEST_ECHO
        in_url = in_url or quote(value, safe="/%", errors="replace")
        self._secrets[name] = _Secret(value, origins, in_url, hide_echoes, is_issued)
        if is_issued and hide_echoes and value not in self._searched:
            values = self._issued.setdefault(name, [])
            values.append(value)
            if len(values) > _MOST_ISSUED:  # Some sites issue a new one with every page.
                del self._searched[values.pop(1)]
        if param:
            self._in_params.setdefault(param.encode(), {})[value.encode(errors="replace")] = placeholder.encode()
        # Each one costs a pass over every body, so those of a long URL list are looked for only in their own pages.
        if hide_echoes and not (has_hash(name) and len(self._searched) >= _MOST_SEARCHED):
            self._searched.setdefault(value, name)
        self._echoes = None
        return placeholder

    def withdraw(self, name: str) -> None:
        """Stop sending a secret. It stays hidden."""
        self._secrets.pop(name, None)

    def add_charset(self, charset: str) -> None:
        """Look for echoes in this encoding too."""
        if charset not in self._charsets:
            self._charsets += (charset,)
            self._echoes = None

    def named_in(self, text: str) -> list[tuple[str, _Secret]]:
        """The secrets whose placeholders `text` holds."""
        if not self._secrets:
            return []
        return [(name, self._secrets[name]) for name in PLACEHOLDER.findall(text) if name in self._secrets]

    def reveal(self, text: str, origin: str) -> str:
        """A header's value, with each secret filled in that `origin` may know."""
        return self._fill(text, origin, lambda secret: secret.value)

    def reveal_in_url(self, url: str, origin: str) -> str:
        """As `reveal`, for a URL."""
        filled = self._fill(url, origin, lambda secret: secret.in_url)
        return filled.replace("{", "%7B").replace("}", "%7D")

    def reveal_in_body(self, text: str, origin: str, content_type: str, charset: str) -> bytes:
        """As `reveal`, for a form or a JSON body."""

        def spelled(secret: _Secret) -> str:
            if content_type.startswith(URL_ENCODED):
                return form_escaped(secret.value, charset)
            if content_type.startswith(("multipart/", "text/plain")) and not text.startswith(("{", "[")):
                return secret.value
            return json.dumps(secret.value)[1:-1]

        return self._fill(text, origin, spelled).encode(charset, "xmlcharrefreplace")

    def echoes(self, url: str = "") -> "Echoes":
        """What to look for in the response to `url`."""
        if named := self.named_in(url):
            named += [password for name, _ in named for password in self.named_in(f"${{{name}.password}}")]
            more = [(each.value, name) for name, each in named if each.hide_echoes and each.value not in self._searched]
            if more:
                return Echoes([*self._searched.items(), *more], self._in_params, self._charsets)
        if self._echoes is None:
            self._echoes = Echoes(self._searched.items(), self._in_params, self._charsets)
        return self._echoes

    def hide(self, text: str, url: str = "") -> str:
        """Text that came of asking for `url`, with a placeholder for each echo."""
        echoes = self.echoes(url)
        if not echoes:
            return text
        return echoes.hide(text.encode(errors="surrogatepass")).decode(errors="surrogatepass")

    def _fill(self, text: str, origin: str, spell: Callable[[_Secret], str]) -> str:
        if "${" not in text:
            return text

        def filled(match: re.Match[str]) -> str:
            secret = self._secrets.get(match[1])
            if secret is None or origin not in secret.origins:
                return match[0]
            return spell(secret)

        return PLACEHOLDER.sub(filled, text)


class Echoes:
    """The spellings of secrets that are looked for in one response, and the placeholder for each."""

    def __init__(
        self,
        anywhere: Iterable[tuple[str, str]],
        in_params: dict[bytes, dict[bytes, bytes]],
        charsets: tuple[str, ...] = (),
    ) -> None:
        by_length = sorted(anywhere, key=lambda pair: -len(pair[0]))
        self._anywhere = [(_spellings(value, charsets), f"${{{name}}}".encode()) for value, name in by_length]
        self._in_params = in_params
        self._param = re.compile(rb"(%b)=([^&#\s\"'<>\\]+)" % b"|".join(map(re.escape, in_params)))
        self._longest = max((spellings.longest for spellings, _ in self._anywhere), default=0)
        """The most bytes that an echo takes; 0 if nothing is looked for."""
        if in_params:
            self._longest = max(self._longest, _LONGEST_PARAM)

    def __bool__(self) -> bool:
        """Whether anything is looked for."""
        return self._longest > 0

    def are_in(self, chunks: Iterable[bytes]) -> bool:
        """Whether a body holds an echo."""
        held = b""
        for chunk in chunks:
            if self.hide(held + chunk) != held + chunk:
                return True
            held = chunk[-self._longest :]
        return False

    def hide_in_chunks(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        """As `hide`, for a body. The end of each chunk is read again with the next, since an echo may span the two."""
        held = b""
        for chunk in chunks:
            hidden = self.hide(held + chunk, more_follows=True)
            yield hidden[: -self._longest]
            held = hidden[-self._longest :]
        yield self.hide(held)

    def hide(self, data: bytes, *, more_follows: bool = False) -> bytes:
        """`data` with a placeholder for each echo."""

        def hidden(param: re.Match[bytes]) -> bytes:
            placeholder = self._in_params[param[1]].get(unquote_to_bytes(param[2]))
            may_be_cut = more_follows and param.end() == len(data)
            if placeholder is None or may_be_cut:
                return param[0]
            return param[1] + b"=" + placeholder

        if self._in_params:
            data = self._param.sub(hidden, data)
        for spellings, placeholder in self._anywhere:
            data = spellings.replace(data, placeholder)
        return data


class _Spellings:
    """The ways in which sites write one value. Letters and digits stay, and any other character may be escaped."""

    def __init__(self, value: str, charsets: tuple[str, ...]) -> None:
        charsets = ("utf-8", *charsets)
        whole = {value.encode(charset, "xmlcharrefreplace") for charset in charsets}
        whole |= {form_escaped(value, charset).encode() for charset in charsets}
        whole |= {json.dumps(value)[1:-1].encode(), base64.b64encode(value.encode(errors="replace")).rstrip(b"=")}
        self._whole = sorted(whole, key=len, reverse=True)
        self._parts = [_escapes(character, charsets) for character in value]
        self._plain_run = max(re.split("[^A-Za-z0-9]", value), key=len).encode()
        self.longest = max(len(self._whole[0]), sum(len(escapes[0]) for escapes in self._parts))

    def replace(self, data: bytes, placeholder: bytes) -> bytes:
        if self._plain_run in data:  # Far quicker than the pattern.
            data = self._pattern.sub(placeholder, data)
        for spelling in self._whole:
            data = data.replace(spelling, placeholder)
        return data

    @cached_property
    def _pattern(self) -> re.Pattern[bytes]:
        # A run of backslashes could be split in very many ways, so a choice among their spellings is final.
        groups = (b"(?>%b)" if b"\\" in each else b"(?:%b)" for each in self._parts)
        choices = (b"|".join(map(re.escape, each)) for each in self._parts)
        return re.compile(b"".join(group % choice for group, choice in zip(groups, choices, strict=True)))


_spellings = lru_cache(maxsize=256)(_Spellings)


@lru_cache(maxsize=1024)
def _escapes(character: str, charsets: tuple[str, ...]) -> list[bytes]:
    """How a character is written in URLs, JSON and HTML, longest first."""
    if character.isascii() and character.isalnum():
        return [character.encode()]
    code = ord(character)
    raw = {character.encode(charset, "xmlcharrefreplace") for charset in charsets}
    in_url = {f"%{each.hex('%')}" for each in raw} | {form_escaped(character, charset) for charset in charsets}
    in_url |= {text.replace("%", "%25") for text in in_url}
    in_hex = in_url | {f"&#x{code:x};", f"\\x{code:02x}", f"\\u{code:04x}", json.dumps(character)[1:-1]}
    texts = in_hex | {re.sub("[a-f]", lambda digit: digit[0].upper(), text) for text in in_hex}
    texts |= {f"&#{code};", f"&#{code:03};", *(f"&{name}" for name, meant in html5.items() if meant == character)}
    if character in "/'":
        texts.add(f"\\{character}")
    # Data inside an attribute or another script's string is escaped twice.
    in_json = {json.dumps(text)[1:-1] for text in texts}
    texts |= in_json | {text.replace("/", "\\/") for text in in_json} | {text.replace("&", "&amp;") for text in texts}
    return sorted(raw | {text.encode() for text in texts}, key=len, reverse=True)


def usable_name(name: str) -> str:
    """`name` as a placeholder can hold it."""
    return re.sub(r"[^A-Za-z0-9_.-]", "_", name)


def has_hash(name: str) -> bool:
    """Whether a secret's name holds a hash, as it does where a host's start URLs have several values."""
    return bool(_HASHED_NAME.fullmatch(name))


def is_secret(name: str, value: str, *, is_variable: bool = False) -> bool:
    """Whether a page that echoes the value is stored with a placeholder: it has a credential's name, or looks random.

    The user names a variable, but a site names its own fields, and its `token` or `session` may hold a plain word.
    """
    if looks_random(value):
        return True
    if not has_credential_name(name):
        return False
    return is_variable or bool(_ALWAYS_SECRET.search(words_of(name))) or not _PLAIN_WORDS.fullmatch(value)


def looks_random(value: str) -> bool:
    """Whether it has a long run of letters and digits, as no slug, article number or UUID has."""
    return len(value) >= 16 and bool(_RANDOM.search(value) or len(_CAMEL_CASE.findall(value)) >= 4)


@lru_cache(maxsize=1024)
def has_credential_name(name: str) -> bool:
    """Whether the name has a word such as key, token, secret, password or session."""
    return bool(_CREDENTIAL.search(_KEY_OF_A_THING.sub("", words_of(name))))
