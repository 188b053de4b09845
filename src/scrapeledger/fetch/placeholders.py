"""Naming the placeholders for credentials in start URLs. An item may be keyed by its URL, so a name must last."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from functools import cached_property, lru_cache

from scrapeledger.fetch.secrets import PLACEHOLDER, usable_name
from scrapeledger.fetch.sensitive import is_token
from scrapeledger.fetch.urls import origin_of

_MOST_COMPARED = 500
_CHECK_DIGITS = 6


class PlaceholderNames:
    """A host's only value gets a plain name, such as `param.key`, and each of several gets one with a mark.

    A value keeps the name that the last run stored it under, whatever has been added or removed since.
    """

    def __init__(self, earlier_keys: Callable[[], Iterable[str]]) -> None:
        self._earlier_keys = earlier_keys
        self._holders: dict[str, str] = {}

    def choose(self, stem: str, site: str, values: Collection[str], plain: list[str]) -> dict[str, str]:
        """The name for each of a host's values. `plain` lists the names without a mark, the best first."""
        earlier = self._earlier[site]
        names = {value: marked_name(stem, value) for value in values}
        unmarked = [value for value in values if names[value] not in earlier]
        if len(values) > 1:
            has_holder = any(len(word) == _CHECK_DIGITS for word in earlier)
            compared = unmarked[:_MOST_COMPARED] if has_holder else []
            unmarked = [value for value in compared if check_digits(value) in earlier]
        for value in unmarked[:1]:
            for name in sorted(plain, key=lambda name: name not in earlier):
                if self._holders.setdefault(name, value) == value:
                    names[value] = name
                    break
        return names

    @cached_property
    def _earlier(self) -> defaultdict[str, set[str]]:
        """By site, the names and check digits that the last run stored."""
        found: defaultdict[str, set[str]] = defaultdict(set)
        for key in self._earlier_keys():
            url, *digits = key.split(" ")
            found[origin_of(url).site].update(PLACEHOLDER.findall(url), digits)
        return found


def marked_name(stem: str, value: str) -> str:
    """A name for this value alone. A list may hold 100,000, so only one that could be guessed is hashed slowly."""
    rounds = 1 if is_token(value) else 500
    return usable_name(f"{stem}.{_digest(value, rounds, 6)}")


@lru_cache(maxsize=1024)
def check_digits(value: str) -> str:
    """They tell when a plain name stands for a new value. Short and slow to make, they are a poor test of guesses."""
    return _digest(value, 20_000, _CHECK_DIGITS // 2)


def _digest(value: str, rounds: int, size: int) -> str:
    return hashlib.pbkdf2_hmac("sha256", value.encode(errors="replace"), b"scrape-cli", rounds, size).hex()
