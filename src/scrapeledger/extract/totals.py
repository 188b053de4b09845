"""Checking that a run's lists gave as many items as their totals say.

Another tool's archive does not say which pages form one list, so pages are grouped by their URLs and totals.
"""

import re
from dataclasses import dataclass, field

from scrapeledger.extract.page_totals import PageTotal
from scrapeledger.extract.rows import storable
from scrapeledger.formats.paging import PAGING
from scrapeledger.showing import counted

_PAGING = re.compile(PAGING)
_PART = re.compile(r"[^/?&]+")
_INDEX_FILE = re.compile(r"/index\.\w+(?=\?|$)")
_LAST_NUMBER = re.compile(r"[-_]?\d+(?:\.html?)?/?(?=\?|$)|\.html?(?=\?|$)|(?<=[?&])[^&=]+=\d+(?=&|$)")
_ROUGH_SHARE = 0.9


@dataclass
class _List:
    """The pages that seem to form one list. Entries are kept as hashes, since there may be millions."""

    url: str
    is_paged: bool = False
    """Whether any of its URLs has a page number or cursor with one of the usual names."""
    totals: set[int] = field(default_factory=set)
    is_rough: bool = False
    entries: set[int] = field(default_factory=set)
    groups: set[int] = field(default_factory=set)

    @property
    def total(self) -> int:
        """The lowest stated total, since items come and go during a crawl. One far below the others is ignored."""
        most = max(self.totals, default=0)
        return min((total for total in self.totals if total >= most - _drift(most)), default=0)

    @property
    def given(self) -> int:
        """How many entries it gave. With nested items, more rows than the total mean that it counts outer items."""
        if self.groups and len(self.entries) > self.total + _drift(self.total):
            return len(self.groups)
        return max(len(self.entries), len(self.groups))

    @property
    def is_short(self) -> bool:
        if self.is_rough:
            return self.given < self.total * _ROUGH_SHARE
        return self.given < self.total

    @property
    def parts(self) -> frozenset[str]:
        """The parts of its URL that its later pages share, however they are numbered."""
        if self.is_paged:
            return _parts(self.url)
        return _parts(_LAST_NUMBER.sub("", _INDEX_FILE.sub("", self.url)))

    def may_have(self, other: "_List") -> bool:
        """Whether the totals are close enough for the other's pages to belong to this list."""
        return not other.totals or abs(self.total - other.total) <= 2 * _drift(self.total)

    def absorb(self, other: "_List") -> None:
        self.totals |= other.totals
        self.entries |= other.entries
        self.groups |= other.groups


class Totals:
    """Collects the totals of a run's pages, in any order."""

    def __init__(self) -> None:
        self._lists: dict[frozenset[str], _List] = {}

    def add(self, page: PageTotal) -> None:
        pages = self._lists.setdefault(_parts(page.url), _List(page.url))
        pages.url = min(pages.url, page.url, key=_first_page_first)
        pages.is_paged |= bool(_PAGING.search(page.url))
        pages.is_rough |= page.is_rough
        pages.entries.update(map(hash, page.entries))
        pages.groups.update(map(hash, page.groups or ()))
        if page.total is not None:
            pages.totals.add(page.total)

    def clear(self) -> None:
        """Free the memory, once the run is judged."""
        self._lists.clear()

    def shortfall(self) -> str | None:
        """Why the run is partial, or None if every list gave its total."""
        lists = sorted(self._lists.values(), key=lambda each: (len(each.parts), _first_page_first(each.url)))
        if not any(each.totals for each in lists):
            # A page with one result often spells its count out.
            longer = next((each for each in lists if len(each.entries) > 1), None)
            if longer is None:
                return None
            return (
                f"`total` finds no count on any list page, such as {storable(longer.url)}. "
                "Correct that rule or remove it. It needs a `regex` if the text has several numbers"
            )
        short = _short_lists([each for each in lists if each.is_short or not each.totals])
        if not short:
            return None
        first = short[0]
        problem = f"the list at {storable(first.url)} claims {counted(first.total, 'item')} and gave {first.given:,}"
        if len(short) > 1:
            problem += f" ({len(short):,} lists fall short)"
        return (
            f"{problem}. If it keeps happening, check its paging and the rules. If the site cuts long lists off, put "
            "smaller ones in fetch.urls. If the site's count is wrong, remove `total`"
        )


def _short_lists(unsettled: list[_List]) -> list[_List]:
    """The lists that are still short after pages with unusual paging are joined to their first page."""
    heads: list[tuple[frozenset[str], _List]] = []
    strays = []
    for pages in unsettled:
        parts = pages.parts
        head = next((head for its, head in reversed(heads) if its <= parts and head.may_have(pages)), None)
        if head:
            head.absorb(pages)
        elif pages.totals:
            heads.append((parts, pages))
        else:
            strays.append(pages)
    short = [head for _, head in heads if head.is_short]
    if short and all(map(short[0].may_have, short)):
        # URLs with nothing in common are still one list if their entries add up to its total.
        together = _List(short[0].url, is_rough=short[0].is_rough)
        for pages in short + strays:
            together.absorb(pages)
        is_paged_apart = sum(pages.is_paged for pages in short) > 1
        if not together.is_short and not is_paged_apart and together.given <= together.total + _drift(together.total):
            return []
    return short


def _parts(url: str) -> frozenset[str]:
    """The host, path and parameters of a URL, less its page number or cursor."""
    return frozenset(_PART.findall(_PAGING.sub("", _INDEX_FILE.sub("", url))))


def _first_page_first(url: str) -> tuple[int, str]:
    return len(url), url


def _drift(total: int) -> int:
    """How far a healthy list's length may move during a crawl."""
    return max(2, total // 100)
