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
_IDENTIFIER = re.compile(r"(?<!app )(?<!client )\b(id|sku|uuid|guid|ean|isbn)$")
_PLACE_KEY = re.compile(r"(store|branch|market|region|location) key$")
_RANDOM = re.compile(r"(?<![a-z\d])(?=[a-z]*\d)(?=\d*[a-z])[a-z\d]{16}", re.IGNORECASE)
UUID = re.compile(r"[a-f\d]{8}(-[a-f\d]{4}){3}-[a-f\d]{12}", re.IGNORECASE)
_HUMP = re.compile(r"[a-z][A-Z]")
_SLUG = re.compile(r"(([A-Za-z]++|\d++)([ _.,/-]|$))+")
_WORD_OR_NUMBER = re.compile(r"[A-Za-z _-]{,12}|[\d.-]{,13}")
_SCHEME = re.compile(r"^[A-Za-z]+ +(?=\S+$)")


@lru_cache(maxsize=1024)
def is_credential_name(name: str) -> bool:
    return any(map(_CREDENTIAL_WORD.fullmatch, _IDENTIFYING_KEY.sub("", _words(name)).split()))


def is_secret_field(name: str, value: str) -> bool:
    """Whether it is stored as a placeholder. A site chose the name, so `key` or `session` may as well hold a word."""
    if not is_credential_name(name):
        return False
    if _ALWAYS_SECRET.search(_words(name)) or is_token(value):
        return True
    return len(value) >= 12 and not _SLUG.fullmatch(value)


def is_credential(name: str, value: str) -> bool:
    """Whether a value that the user gave is looked for in pages. A word, number or id is a page's own text."""
    words = _words(name)
    if not is_credential_name(name):
        return is_token(value) and not UUID.search(value) and not _IDENTIFIER.search(words)
    if re.search(r"pass|pwd|secret", words):
        return True
    if _ALWAYS_SECRET.search(words) and words != "token":
        return not re.fullmatch(r"\d{,8}", value)
    if _PLACE_KEY.search(words) and _SLUG.fullmatch(value):
        return False
    return not _WORD_OR_NUMBER.fullmatch(value)


def may_name_a_thing(name: str) -> bool:
    """Whether a parameter such as `key` or `offerKey` could be a product's as well as an account's."""
    words = _words(name)
    return words.endswith("key") and not _ALWAYS_SECRET.search(words)


def is_token(value: str) -> bool:
    """Whether it looks random, as no slug, article number or path does."""
    return len(value) >= 16 and bool(_RANDOM.search(value) or UUID.search(value) or len(_HUMP.findall(value)) >= 4)


def without_scheme(value: str) -> str:
    """The token in `Bearer TOKEN`."""
    return _SCHEME.sub("", value)


def _words(name: str) -> str:
    return " ".join(_WORD.findall(name)).lower()
