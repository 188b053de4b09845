"""Missing items: when a run counts as missing an item, and when that delists it.

A run misses an item if the item's page is gone. It also does if the item is absent with no failure to explain it, and
the run is complete or found no items on the item's list page. The first miss starts a grace period. A miss after that
period delists the item, and seeing the item again resets both.

The grace period is a week longer if over half of the items vanished at once, or if a list page without items may hide
this one. An item's list page is the page that linked to it, or else its own page.
"""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import timedelta
from functools import lru_cache

from scrapeledger.batch.columns import FAILED, GONE, ITEMLESS
from scrapeledger.batch.info import Batch, RunInfo
from scrapeledger.formats.paging import CURSOR, PAGE_NUMBER, PAGING
from scrapeledger.store.apply.records import NewEvent, OpenRun, StoredItem, micros
from scrapeledger.store.plan import Plan, is_over_half

EXTRA_GRACE = timedelta(days=7)
"""How much longer a doubted miss must last."""
_MOST_SLACK = timedelta(minutes=90)
"""Enough for the clocks to change."""

# Later pages often add a page size, or an unusual page parameter. Treating them as one list is the safe choice.
_ABOUT_PAGES = r"(?i)[?&](\w*page[^=&]*|limit)=[^&]*"
_NUMBERED_LIST = r"(?i)/(c|cat|categor\w+|kategorie|collections?|brands?|tags?|groups?|departments?|stores?)/(\d)"
_LAST_PART = r"(?i)/(page[/_-]?|p|index)?\d*(\.html?|\.php)?/?($|\?)"


@dataclass(slots=True)
class _Miss:
    """An item that a run misses, with the evidence from the run's pages."""

    item: StoredItem
    gone_in: str | None
    """The capture which shows that its page is gone."""
    itemless_page: str | None = None
    """A list page that gave no items, and so may hide this one."""
    is_unasked: bool = False


class PageOutcomes:
    """Looks up whether an item's page was gone or failed in a run, by its final or its requested URL."""

    def __init__(self, run: OpenRun) -> None:
        self.itemless = {page for page in run.pages if page.outcome == ITEMLESS and run.is_meant_whole}
        self._gone: dict[str | None, str] = {}
        self._failed_keys = set()
        self._failed_pages = set()
        itemless_pages = {page.requested_url for page in self.itemless}
        for page in run.pages:
            addresses = {page.url, page.requested_url} - {None}
            if page.outcome == GONE:
                self._gone |= {url: max(page.capture_id, self._gone.get(url, "")) for url in addresses}
            elif page.outcome == FAILED:
                self._failed_keys |= {page.key} - {None}
                # A page that gave items did not fail, although one of its rows may have.
                if not page.gave_items and page.requested_url not in itemless_pages:
                    self._failed_pages |= addresses

    def gone_in(self, item: StoredItem) -> str | None:
        """The capture which shows that the item's page is gone."""
        return self._gone.get(item.url) or self._gone.get(item.requested_url)

    def has_failed(self, item: StoredItem) -> bool:
        """Whether the item's row or page could not be read."""
        return (
            item.key in self._failed_keys or item.url in self._failed_pages or item.requested_url in self._failed_pages
        )


def can_miss(batch: Batch) -> bool:
    """Whether the run can show that an item is gone, and the source delists items at all."""
    counts, run = batch.info.counts, batch.run
    return batch.info.delist_after_days != "never" and bool(
        run.complete or counts.gone or (counts.itemless and run.problem)
    )


def apply_misses(run: OpenRun, items: Iterable[StoredItem], plan: Plan) -> tuple[int, list[NewEvent]]:
    """Record the run's misses and delist what is overdue. Returns the number of first misses, and the events.

    Call this only after all of the run's rows have been applied.
    """
    batch = run.batch
    if not can_miss(batch):
        return 0, []
    unseen = [item for item in items if item.last_seen < run.started_at and item.delisted_at is None]
    misses = _find_misses(run, [item for item in unseen if item.source_id not in run.blocked])
    if not misses:
        return 0, []
    _mark_unasked(run, misses, plan)

    first = [miss for miss in misses if miss.item.missing_since is None]
    hidden = sum(miss.itemless_page is not None for miss in first)
    # Over half of the items rarely go in a day. More often the crawl saw only part of the site.
    are_too_many = not batch.accepted and is_over_half(len(first) - hidden, run.present_before - hidden)

    events = []
    held_by_page: Counter[str] = Counter()
    for miss in misses:
        is_doubted = miss.itemless_page is not None and not batch.accepted
        _record(run, miss, is_doubted=is_doubted, are_too_many=are_too_many)
        if _is_overdue(run, miss.item, is_doubted=is_doubted):
            events.append(_delist(run, miss, plan))
        elif miss.itemless_page and is_doubted:
            held_by_page[miss.itemless_page] += 1

    outcome = run.outcome
    outcome.itemless_pages = dict(sorted(held_by_page.items(), key=lambda entry: (-entry[1], entry[0])))
    outcome.held_misses = held_by_page.total() + (len(first) - hidden if are_too_many else 0)
    outcome.delisted = len(events)
    return len(first), events


def _find_misses(run: OpenRun, unseen: list[StoredItem]) -> list[_Miss]:
    if not unseen:
        return []
    pages = PageOutcomes(run)
    giving = run.list_pages() if pages.itemless else set()
    stranded = _on_itemless_pages(pages, [item for item in unseen if _list_page(item) not in giving])
    misses = []
    for item in unseen:
        gone_in = pages.gone_in(item)
        was_looked_for = run.batch.run.complete or item.source_id in stranded
        if gone_in or (was_looked_for and not pages.has_failed(item)):
            misses.append(_Miss(item, gone_in))
    if pages.itemless:
        _blame_itemless_pages(run, misses, pages, stranded, giving)
    return misses


def _record(run: OpenRun, miss: _Miss, *, is_doubted: bool, are_too_many: bool) -> None:
    item = miss.item
    is_first = item.missing_since is None
    # A miss caused only by a page without items proves nothing, so the first real miss restarts the grace period.
    if is_first or (item.miss_basis == "bare" and not miss.itemless_page):
        item.missing_since = run.ended_at
    if item.miss_held is None:
        item.miss_held = are_too_many and not miss.itemless_page
    if (miss.gone_in and run.rules.gone_is_sure) or (miss.itemless_page and run.batch.accepted):
        item.miss_basis = "sure"
    elif is_doubted and is_first:
        item.miss_basis = "bare"
    elif not is_doubted and item.miss_basis == "bare":
        item.miss_basis = None
    item.miss_unasked = (miss.is_unasked and (is_first or item.miss_unasked)) or None
    item.digest = None  # Its next row must go through the rules, which end the grace.


def _is_overdue(run: OpenRun, item: StoredItem, *, is_doubted: bool) -> bool:
    if is_doubted and not run.batch.info.counts.items:
        return False  # A run without any items means a redesign or an outage, however long that lasts.
    grace = micros(timedelta(days=float(run.batch.info.delist_after_days)))
    if item.miss_held or is_doubted:
        grace += micros(EXTRA_GRACE)
    if run.rules.rounds_grace:
        # No job ends at the same second each day, so the run that is nearest to the end of the grace counts.
        grace -= min((run.started_at - run.previous_start) // 2, grace // 10, micros(_MOST_SLACK))
    assert item.missing_since is not None
    return run.ended_at - item.missing_since >= grace


def _delist(run: OpenRun, miss: _Miss, plan: Plan) -> NewEvent:
    """Delist an item. The cause is unknown if a new version or `links` rule may have stopped finding it."""
    item = miss.item
    item.delisted_at = run.ended_at
    siftings = {run.batch.run.sifting, _last_run_of(item, plan).sifting} - {""}
    if item.miss_unasked:
        cause = "unasked"
    elif miss.gone_in or item.miss_basis == "sure" or (item.version == run.version and len(siftings) < 2):
        cause = "site"
    else:
        cause = "unknown"
    place = run.ended_at, item.last_seen, item.url, miss.gone_in
    return NewEvent(item.id, item.source_id, run.id, "listed", "change", 0, True, False, *place, cause)


# Items that the settings no longer ask for


def _mark_unasked(run: OpenRun, misses: list[_Miss], plan: Plan) -> None:
    """Mark the misses of items that were last seen under other settings, if this run did not read their pages."""
    now = run.batch.run
    in_question = []
    for miss in misses if now.scope else ():
        then = _last_run_of(miss.item, plan)
        if then.scope and then.scope != now.scope:
            # Different steps can select a different shop, whose pages say nothing about this shop's items.
            miss.is_unasked = then.steps != now.steps
            if not miss.gone_in:
                in_question.append(miss)
    if not in_question:
        return
    pages = [{_list_page(miss.item), miss.item.requested_url} for miss in in_question]
    read = run.pages_among(set().union(*pages)) | set(now.rowless_lists)
    for miss, item_pages in zip(in_question, pages, strict=True):
        miss.is_unasked |= _is_left_out(now, miss.item) or read.isdisjoint(item_pages)


def _is_left_out(run: RunInfo, item: StoredItem) -> bool:
    """Whether `deny` or `match` kept the item's page out of the run, though its list may still link to it."""
    addresses = [url for url in (item.url, item.requested_url) if url]
    if any(re.search(pattern, url) for pattern in run.deny for url in addresses):
        return True
    return not any(re.search(run.match or "", url) for url in addresses)


def _last_run_of(item: StoredItem, plan: Plan) -> RunInfo:
    return plan.choice_of(item.batch).counted.run


# List pages without items. One that never has any, such as a menu, affects no item.


def _on_itemless_pages(pages: PageOutcomes, items: list[StoredItem]) -> dict[str, str]:
    """The items whose own list page is itemless, each with that page.

    Cursors may change daily, so a page with a cursor matches every page of its list that had one.
    """
    itemless: dict[str, str] = {}
    for page in sorted(pages.itemless, key=lambda page: page.requested_url, reverse=True):
        itemless |= {_with_any_cursor(url): page.requested_url for url in (page.requested_url, page.url)}
    stranded = {}
    for item in items if itemless else ():
        addresses = [_with_any_cursor(url) for url in (_list_page(item), item.requested_url) if url]
        if matches := [itemless[address] for address in addresses if address in itemless]:
            stranded[item.source_id] = min(matches)
    return stranded


def _blame_itemless_pages(
    run: OpenRun, misses: list[_Miss], pages: PageOutcomes, stranded: dict[str, str], giving: set[str]
) -> None:
    """Link misses to pages without items. Items move between pages, so such a page affects its whole list."""
    open_misses = [miss for miss in misses if miss.item.miss_basis != "sure"]
    had_items = {stranded.get(miss.item.source_id) for miss in open_misses}
    last_numbers: Counter[str] = Counter()
    for url in giving:
        if (number := _number_of(url)) is not None:
            last_numbers[_list_of(url)] = max(number, last_numbers[_list_of(url)])

    doubted_lists: dict[str, str] = {}
    for asked, url in sorted(((page.requested_url, page.url) for page in pages.itemless), reverse=True):
        number = _number_of(asked)
        if asked in had_items:
            doubted_lists |= {_list_of(asked): asked, _list_of(url): asked}
        elif url not in giving and number is not None and number < last_numbers[_list_of(asked)]:
            doubted_lists[_list_of(asked)] = asked  # A gap: all of its own items may have shifted on to later pages.

    # With no item anywhere, the itemless page may be the only way to all the others.
    any_page = None if run.batch.info.counts.items else min(page.requested_url for page in pages.itemless)
    sound = set(run.batch.run.rowless_lists)
    for miss in open_misses:
        page = _list_page(miss.item)
        if page and not miss.gone_in and page not in sound:
            miss.itemless_page = stranded.get(miss.item.source_id) or doubted_lists.get(_list_of(page)) or any_page


def _list_page(item: StoredItem) -> str | None:
    return item.linked_from or item.url


def _with_any_cursor(url: str) -> str:
    return re.sub(CURSOR, r"\1", url, flags=re.ASCII)


@lru_cache(maxsize=4096)
def _list_of(url: str) -> str:
    """Equal for the pages of one list, such as `/pans`, `/pans?page=2`, `/pans/2` and `/pans/page-2.html`."""
    url = re.sub(_NUMBERED_LIST, r"/\1-\2", url, flags=re.ASCII)
    for pattern in (PAGING, _ABOUT_PAGES, _LAST_PART, "[/?&]"):
        url = re.sub(pattern, "", url, flags=re.ASCII)
    return url


def _number_of(url: str) -> int | None:
    """None unless the URL says that it is a page's number: in `/category/2`, it may be the category's."""
    found = re.search(PAGE_NUMBER, url, flags=re.ASCII)
    return int(found[1]) if found else None
