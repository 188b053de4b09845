"""Telling secrets from ordinary values. A miss is a leak, and a false alarm rewrites the text of a page."""

import re
from functools import lru_cache

_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_CREDENTIAL_WORD = re.compile(
    r"\w*(token|secret|passw|sess|cookie|signature|credential|[cx]srf)\w*|\w*(?<!mon|tur|hoc|hot)key|\w*sid"
    r"|o?auth|authori[sz]ation|authentication|pass|passphrase|pwd|jwt|sig|hmac"
)
_ALWAYS_SECRET = re.compile(
    r"(token|secret|passw(or)?d|pwd|\bauth|authori[sz]ation|(api|access|secret|private|auth|app) ?key)$"
)
_IDENTIFYING_KEY = re.compile(r"(product|item|sku|variant|category|sort|page|cache|surrogate) ?key")
_TOKEN = re.compile(
    r"(?<![a-z\d])(?=[a-z]*\d)(?=\d*[a-z])[a-z\d]{16}|[a-f\d]{8}(-[a-f\d]{4}){3}-[a-f\d]{12}", re.IGNORECASE
)
_HUMP = re.compile(r"[a-z][A-Z]")
_SLUG = re.compile(r"(([A-Za-z]++|\d++)([ _.,/-]|$))+")
_WORD_NUMBER_OR_HOST = re.compile(
    r".{,7}|[A-Za-z _-]{,12}|[\d.-]{,12}|(https?://)?([a-z\d-]+\.)+([a-z]{2,12}|\d{1,3})(:\d+)?/?"
)
_SCHEME = re.compile(r"^[A-Za-z]+ +(?=\S+$)")


@lru_cache(maxsize=1024)
def is_credential_name(name: str) -> bool:
    return any(map(_CREDENTIAL_WORD.fullmatch, _IDENTIFYING_KEY.sub("", _words(name)).split()))


def is_secret_field(name: str, value: str) -> bool:
    """For names that a site chose, where `key` or `session` may as well hold a word."""
    if not is_credential_name(name):
        return False
    return (
        bool(_ALWAYS_SECRET.search(_words(name)))
        or is_token(value)
        or (len(value) >= 12 and not _SLUG.fullmatch(value))
    )


def is_token(value: str) -> bool:
    """Whether it looks random, as no slug, article number or path does."""
    return len(value) >= 16 and (bool(_TOKEN.search(value)) or len(_HUMP.findall(value)) >= 4)


def looks_secret(value: str) -> bool:
    """A value such as `de`, `2026-12-31` or `shop.example` is also page text, whatever its name."""
    return not _WORD_NUMBER_OR_HOST.fullmatch(value)


def is_session_cookie(name: str, value: str, *, guarded: bool) -> bool:
    """Other cookies hold things like the last SKU viewed, whose echo is the page's own text."""
    return (is_credential_name(name) and looks_secret(value)) or (guarded and is_token(value))


def without_scheme(value: str) -> str:
    """The token in `Bearer TOKEN`."""
    return _SCHEME.sub("", value)


def _words(name: str) -> str:
    return " ".join(_WORD.findall(name)).lower()
