"""Keys made from URLs: matching old keys to new ones through redirects, and finding the ids in their paths.

A key is a whole URL, a canonical link, an href, or a path or slug cut from one. Variants add a query or a fragment.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import pairwise
from typing import NamedTuple, TypeVar
from urllib.parse import parse_qsl, unquote, urlsplit

from scrapeledger.batch.columns import MOVED
from scrapeledger.batch.info import Batch
from scrapeledger.batch.rows import rows_of
from scrapeledger.sql import Connection, literal

_EXTENSION = re.compile(r"\.(s?html?|php|aspx?|jsp|json)$")
_NUMBER_AT_AN_END = re.compile(r"^\d+[-_]|[-_]\d+$")
_TOKEN = re.compile(r"[^\W_]+")
_ID = re.compile(r"(p|id)?\d+|(?=(.*\d){3})[a-z\d]{8,}")
_YEAR = re.compile(r"(19|20)\d\d")
_UNIT = r"([mck]?[glm]|oz|lbs?|in|inch|ft|k?w|v|[mgt]b|mah|x|pack|pk|pcs?|pieces?|litres?|liters?|cups?)"
_MEASURE = re.compile(rf"([\dx]*\d)?{_UNIT}|\d+(x\d+)+")
_BEFORE_NO_ID = re.compile(r"c|cat|categor\w+|collections?|brands?|dep(t|artment)|page|size|of|x|v|version")
_COPY_NUMBER = re.compile(r"-\d$")

_Query = frozenset[tuple[str, str]]
_Label = TypeVar("_Label")


class _KeyedPage(NamedTuple):
    """A key, and the page that it was read from."""

    key: str
    url: str
    requested_url: str | None
    alone: bool
    """The page gave no other key except variants, so it is the item's own page and not a list."""
    listed: bool


class _Address(NamedTuple):
    host: str
    segments: tuple[str, ...]
    query: _Query
    fragment: str
    rooted: bool

    @property
    def is_home(self) -> bool:
        return not self.segments and not self.query

    @property
    def spelling(self) -> str:
        """The host and path, ignoring the scheme, extension and trailing slash."""
        path = "/".join(self.segments)
        return f"{self.host}/{path}" if self.rooted else path

    def spellings(self) -> list[str]:
        """Each way in which a key may spell it, the fullest first."""
        found = {self.spelling, "/", *self.segments, *(value for _, value in self.query)}
        found |= {_NUMBER_AT_AN_END.sub("", segment) for segment in self.segments}
        for start in range(len(self.segments)):
            tail = "/".join(self.segments[start:])
            found |= {tail, f"/{tail}"}
        if self.segments:
            found.remove("/")
        return sorted(found, key=lambda spelling: (-len(spelling), spelling))


def redirected_keys(db: Connection, batch: Batch, old: str, new: str) -> dict[str, str]:
    """The keys of `old` that the batch's permanent redirects lead to a key of `new`, with that key.

    Both are relations with `key`, `url`, `requested_url`, `listed` and `wanted`, which marks the keys to look at.
    """
    new_pages = _keyed_pages(db, new)
    if not new_pages:
        return {}
    led_from = defaultdict(set)
    redirects = f"SELECT url, requested_url, redirects FROM {rows_of(batch)} WHERE outcome = {literal(MOVED)}"
    for url, requested_url, hops in db.execute(redirects).fetchall():
        led_from[url].update([requested_url, *(hops or ())])
    return _pair_keys(led_from, _keyed_pages(db, old), new_pages)


def _keyed_pages(db: Connection, keys: str) -> list[_KeyedPage]:
    found = db.execute(
        f"""WITH pages AS (SELECT *, regexp_replace(key, '[?#].*', '') AS place FROM {keys} WHERE url IS NOT NULL),
            asked AS MATERIALIZED (FROM pages WHERE wanted)
            SELECT key, url, requested_url, alone, listed FROM asked JOIN (
                SELECT url, min(place) = max(place) AS alone FROM pages SEMI JOIN asked USING (url) GROUP BY url
            ) USING (url)"""
    )
    return [_KeyedPage(*page) for page in found.fetchall()]


def _pair_keys(
    led_from: Mapping[str, set[str]], old: Iterable[_KeyedPage], new: Iterable[_KeyedPage]
) -> dict[str, str]:
    """For each old key that a redirect leads to just one new key, that key. `led_from` has the hops to each URL."""
    old_pages, new_pages = _PageIndex(old), _PageIndex(new)
    pairs: set[tuple[str, str]] = set()
    for target, hops in led_from.items():
        after = new_pages.named_by(target)
        after_alone = new_pages.alone_at(target)
        if not (after or after_alone) or _address(target).is_home:
            continue
        before = {page for hop in hops for page in old_pages.alone_at(hop)}
        if before:
            after |= after_alone
        before.update(page for hop in hops for page in old_pages.named_by(hop))
        # Prefer listed items, since a URL that was abandoned long ago may redirect here too.
        before = {page for page in before if page.listed} or before
        if len({path_of(page.key) for page in before}) == 1:
            pairs.update(_pair_variants({page.key for page in before}, {page.key for page in after}, hops, target))
    by_new_key = _unique((new_key, old_key) for old_key, new_key in pairs)
    return {old_key: new_key for old_key, new_key in _unique(pairs).items() if new_key in by_new_key}


def path_of(key: str) -> str:
    """What the variants of one page have in common."""
    return _address(key).spelling


def shared_ids(old_key: str, new_key: str, titles: Iterable[str | None]) -> set[str]:
    """The ids in both keys. There are none if the keys differ in another, or if the new one is the old one's parent."""
    titles = list(titles)
    old, new = ids_in(old_key, titles), ids_in(new_key, titles)
    old_path, new_path = _address(old_key).segments, _address(new_key).segments
    if (old - new and new - old) or new_path == old_path[: min(len(new_path), len(old_path) - 1)]:
        return set()
    return old & new


def ids_in(key: str, titles: Iterable[str | None]) -> set[str]:
    """The ids in the last part of the key's path that has any. A number in the title is a model or a size."""
    in_titles = set(_TOKEN.findall(" ".join(filter(None, titles)).lower()))
    in_titles.update(re.findall(r"\d+", " ".join(in_titles)))
    segments = [segment.lower() for segment in _address(key).segments]
    for parent, segment in reversed(list(pairwise(["", *segments]))):
        tokens = _TOKEN.findall(_COPY_NUMBER.sub("", segment))
        ids = {
            token
            for before, token, after in zip([parent, *tokens], tokens, [*tokens[1:], ""], strict=False)
            if _is_id(before, token, after) and token not in in_titles
        }
        if ids:
            return ids
    return set()


def _is_id(before: str, token: str, after: str) -> bool:
    if not _ID.fullmatch(token) or _YEAR.fullmatch(token) or _MEASURE.fullmatch(token):
        return False
    return not _BEFORE_NO_ID.fullmatch(before) and not re.fullmatch(_UNIT, after)


class _PageIndex:
    """Keys by the addresses that they come from."""

    def __init__(self, pages: Iterable[_KeyedPage]) -> None:
        self._alone: defaultdict[str, set[_KeyedPage]] = defaultdict(set)
        self._exact: defaultdict[tuple[str, _Query], list[_KeyedPage]] = defaultdict(list)
        self._variants: defaultdict[tuple[str, _Query], list[_KeyedPage]] = defaultdict(list)
        for page in pages:
            key = _address(page.key)
            if key.is_home or not (key.rooted or key.query or _has_a_word(key)):
                continue
            self._exact[key.spelling, key.query].append(page)
            for query in _shorter(key.query):
                self._variants[key.spelling, query].append(page)
            if page.alone and (key.rooted or key.spelling in _address(page.url).spellings()):
                for url in filter(None, (page.url, page.requested_url)):
                    self._alone[url].add(page)

    def alone_at(self, url: str) -> set[_KeyedPage]:
        """The keys that were read from that page alone. A canonical link need not resemble the page's URL."""
        return set(self._alone.get(url, ()))

    def named_by(self, url: str) -> set[_KeyedPage]:
        """The keys that spell that URL, wherever they were read."""
        address = _address(url)
        for spelling in address.spellings():
            found = set(self._variants.get((spelling, address.query), ()))
            for query in (address.query, *_shorter(address.query)):
                found.update(self._exact.get((spelling, query), ()))
            if found:
                return found
        return set()


def _pair_variants(old: set[str], new: set[str], hops: set[str], target: str) -> Iterator[tuple[str, str]]:
    """Variants are told apart by a fragment, or by a parameter that the redirect leaves alone."""
    old_query, new_query = _query_of(hops - {target}), _address(target).query
    rewritten = _names(old_query - new_query) & _names(new_query - old_query)
    telling = (_names(_query_of(old)) & _names(_query_of(new))) - rewritten

    def mark(key: str) -> tuple[str, _Query]:
        address = _address(key)
        return address.fragment, frozenset(pair for pair in address.query if pair[0] in telling)

    new_by_mark = _unique((mark(key), key) for key in new)
    for its_mark, key in _unique((mark(key), key) for key in old).items():
        if its_mark in new_by_mark:
            yield key, new_by_mark[its_mark]


def _unique(pairs: Iterable[tuple[_Label, str]]) -> dict[_Label, str]:
    """The pairs as a dict, without the labels that occur more than once."""
    found = defaultdict(list)
    for label, key in pairs:
        found[label].append(key)
    return {label: keys[0] for label, keys in found.items() if len(keys) == 1}


def _address(text: str) -> _Address:
    try:
        url = urlsplit(text)
    except ValueError:
        url = urlsplit("")
    segments = (_EXTENSION.sub("", unquote(segment)) for segment in url.path.split("/"))
    return _Address(
        host=url.netloc.lower().removeprefix("www."),
        segments=tuple(segment for segment in segments if segment not in ("", ".", "..", "index")),
        query=frozenset(parse_qsl(url.query, errors="surrogateescape")),
        fragment=url.fragment,
        rooted=bool(url.netloc) or text.startswith("/"),
    )


def _has_a_word(key: _Address) -> bool:
    """Whether the key is a slug. `41` and `KT-100` are codes even if the URL has them, and a new code is a new item."""
    tokens = _TOKEN.findall(key.spelling)
    return any(len(token) > 2 and token.isalpha() and not token.isupper() for token in tokens)


def _shorter(query: _Query) -> set[_Query]:
    return {frozenset(), *(query - {pair} for pair in query)} - {query}


def _query_of(urls: Iterable[str]) -> _Query:
    return frozenset(pair for url in urls for pair in _address(url).query)


def _names(query: _Query) -> set[str]:
    return {name for name, _ in query}
