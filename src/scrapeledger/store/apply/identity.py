"""Matching each row to its item.

Usually the key is enough. But keys change and get reused, so an item is also recognised by its page, its barcode and
its title. Before anything else looks at a run, each uncertain key is resolved in this order:

1. A former key of an item is still that item's, unless its row is plainly another thing.
2. A key made from a URL follows a permanent redirect, if the title, a code or an id in the path agrees.
3. A key has come to name another thing if its title and barcode differ, or its title, page and price, or if its title
   has slid to or from another key. Its item is then left without a key, and its row without an item.
4. An item that the run has lost and a key that it has gained are one thing if they pair off one to one by a barcode,
   a URL but for its scheme and host, or a page, and have a like title. If most of the source changes keys at once,
   the same title is enough.
5. Any other key is a new item. If an earlier item has it as its `source_id`, it is numbered: `KEY (2)`.

An item keeps its first `source_id` through all this, and remembers each key that it has had.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping
from functools import cached_property
from itertools import count
from typing import NamedTuple

from scrapeledger.batch.columns import MOVED
from scrapeledger.config.schema import CURRENCY
from scrapeledger.formats.text import one_form
from scrapeledger.sql import name
from scrapeledger.store.apply.absence import PageOutcomes
from scrapeledger.store.apply.guards import FEWEST
from scrapeledger.store.apply.records import FieldValues, ItemKey, ItemRow, OpenRun, StoredItem
from scrapeledger.store.apply.redirects import path_of, shared_ids
from scrapeledger.store.apply.rules import PRICE, is_jump
from scrapeledger.store.apply.working_set import SCHEME, WorkingSet, covers_much
from scrapeledger.store.identifiers import Identifiers, identifiers_of

_SCHEME_AND_HOST = re.compile(r"^(https?:)?//[^/?#]*", re.IGNORECASE)


class _Candidate(NamedTuple):
    """An item or a row that may pair off with one of the other kind."""

    key: str
    identifiers: Identifiers
    url: str | None
    values: FieldValues

    def has_other_barcode(self, other: "_Candidate") -> bool:
        return self.identifiers.has_other_barcode(other.identifiers)


_Pairs = dict[str, str]
"""By an item's `source_id`, a key of the run."""


class ItemMatcher:
    """Matches one run's rows to items. `under_way` are the runs that overlap it."""

    def __init__(self, run: OpenRun, store: WorkingSet, under_way: Iterable[OpenRun]) -> None:
        self._run = run
        self._store = store
        self._schema = store.schema
        self._items = store.loaded.items
        self._rows: defaultdict[str, list[ItemRow]] = defaultdict(list)
        for row in store.loaded.rows[run.id]:
            self._rows[row.key].append(row)
        self._elsewhere = {row.source_id for other in under_way for row in store.loaded.rows[other.id]}
        """The items that an overlapping run has rows for, and may still create."""
        self._owners = {key: item for item in self._items.values() if (key := item.key) and key in self._rows}
        """The item for each of the run's keys, as far as it is resolved."""

    def match(self) -> None:
        """Give each row the `source_id` of its item, and each item that has moved its new key."""
        if unmatched := self._unmatched_keys():
            # The store answers this for the items as they were before the run.
            redirects = self._store.redirected(self._run, set(unmatched) - self._elsewhere)
            self._follow_former_keys()
            self._follow_redirects(redirects)
        if self._run.rules.checks_identity:
            self._release_keys_of_other_things()
            self._pair_off()
        for key, rows in self._rows.items():
            source_id = self._owners[key].source_id if key in self._owners else self._new_source_id(key)
            for row in rows:
                row.source_id = source_id

    # 1. Former keys

    def _follow_former_keys(self) -> None:
        unmatched = set(self._unmatched_keys())
        former = {entry.key: item for item in self._items.values() for entry in item.keys if not entry.until}
        for key in sorted(unmatched & former.keys()):
            item = former[key]
            if not self._is_still_the_item(item, key):
                self._release(item, key)
            elif self._is_seen(item):
                self._owners[key] = item
            else:
                self._move(item, key)

    def _is_still_the_item(self, item: StoredItem, key: str) -> bool:
        read, stored = self._row(key).identifiers, self._identifiers(item.values)
        if self._run.rules.checks_identity and read.sku == key.lower():
            read = read._replace(sku=None)  # A SKU that equals the key is no extra evidence.
        today = self._rows[item.key or ""] if self._is_seen(item) else []
        versions = [stored, *(self._identifiers(row.values) for row in today)]
        if any(known.agrees_with(read) for known in versions):
            return True
        if all(known.clashes_with(read) for known in versions):
            return False
        if not (stored.title and read.title):
            return True
        return not today and bool(shared_ids(item.key or "", key, [stored.title, read.title]))

    # 2. Redirects

    def _follow_redirects(self, redirects: Mapping[str, str]) -> None:
        """Follow a redirect only if something agrees and no code differs: shops also redirect to other products."""
        in_doubt = []
        for item in self._store.items_with_keys(redirects):
            old_key = item.key or ""
            key = redirects.get(old_key)
            if key is None or key in self._owners or self._is_seen(item):
                continue
            stored = self._identifiers(self._store.loaded.readings.embedded(self._run, key, item) or item.values)
            read = self._row(key).identifiers
            if stored.agrees_with(read) or self._is_reworded(item, stored, self._row(key)):
                self._move(item, key)
            elif not stored.clashes_with(read):
                in_doubt.append((item, key, shared_ids(old_key, key, [stored.title, read.title])))
        # A number that another page also has is not an id.
        pages = self._store.pages_with_ids(self._run, {found for *_, ids in in_doubt for found in ids})
        for item, key, ids in in_doubt:
            paths = {path_of(key), *(path_of(entry.key) for entry in _keys_of(item))}
            if any(pages[found] <= paths for found in ids):
                self._move(item, key)

    def _is_reworded(self, item: StoredItem, stored: Identifiers, new: _Candidate) -> bool:
        """Whether only a word was added to the title or taken from it. A successor has another number or price."""
        words = "".join(set(stored.words) ^ set(new.identifiers.words))
        has_same_price = new.values.get(PRICE) is not None and new.values[PRICE] == item.values.get(PRICE)
        is_alike = stored.has_like_title(new.identifiers) and not stored.clashes_with(new.identifiers)
        return self._run.rules.checks_identity and has_same_price and is_alike and words.isalpha()

    # 3. Keys that name other things

    def _release_keys_of_other_things(self) -> None:
        retitled = self._retitled()
        if not retitled:
            return
        rows = {key: self._row(key) for key in retitled}
        items = {self._owners[key].source_id: candidate for key, candidate in retitled.items()}
        unlike = {key for key, old in retitled.items() if old.identifiers.has_other_title(rows[key].identifiers)}
        released = {key for key in unlike if self._is_another_thing(retitled[key], rows[key])}

        slid = self._slid(items | self._lost(), rows | self._gained(), unlike)
        is_swap = len(slid) < FEWEST and all(source_id in items and key in retitled for source_id, key in slid.items())
        if is_swap and not self._reads_lists:
            slid = {}  # Each is still on its own page, so it is more likely that their titles were mixed up.
        for source_id, key in slid.items():
            released |= {key, self._items[source_id].key or ""} & retitled.keys()
        if len(slid) >= FEWEST and len(slid) * 2 > len(retitled):
            released |= unlike  # These keys are only places in a list.
        for key in released:
            self._release(self._owners.pop(key), key)
        for source_id, key in slid.items():
            item = self._items[source_id]
            if item.key:
                self._release(item, item.key)
            self._move(item, key)

    def _is_another_thing(self, old: _Candidate, new: _Candidate) -> bool:
        """With no barcodes, it takes all else to differ: a product may be renamed, moved or repriced."""
        if old.has_other_barcode(new):
            return True
        has_other_page = not self._reads_lists and self._redirects.get(old.url or "", old.url) != new.url
        has_other_words = set(old.identifiers.words).isdisjoint(new.identifiers.words)
        has_same_currency = old.values.get(CURRENCY) == new.values.get(CURRENCY)
        has_other_price = has_same_currency and is_jump(old.values.get(PRICE), new.values.get(PRICE))
        return has_other_page and has_other_words and has_other_price

    def _retitled(self) -> dict[str, _Candidate]:
        """The items whose keys give another title, where no barcode or SKU shows that they were only renamed."""
        title = self._schema.title_field
        found = {}
        for key, item in self._owners.items() if title in self._run.fields_read else ():
            assert title
            rows = self._rows[key]
            if rows[0].values[title] == item.values[title] or key != item.key or item.source_id in self._elsewhere:
                continue
            values = item.values
            if item.version != self._run.version:
                # The new version may read the title differently, so compare with its own reading of the last page.
                others = self._store.loaded.readings.across(self._run, item, rows[0])
                values = others.earlier if others else {}
            old = self._identifiers(values)
            if old.words and all(_may_be_another(old, self._identifiers(row.values), key) for row in rows):
                found[key] = _Candidate(key, old, item.url, values)
        return found

    def _slid(self, items: dict[str, _Candidate], rows: dict[str, _Candidate], unlike: set[str]) -> _Pairs:
        """The items whose title has moved to exactly one other key, where either key now has a very different title."""
        pairs = _one_to_one(items, rows, lambda candidate: candidate.identifiers.words)
        pairs = {item: key for item, key in pairs.items() if key in unlike or items[item].key in unlike}
        title = self._schema.title_field or ""
        titles = {key: str(rows[key].values[title]) for key in pairs.values()}
        holders = self._run.count_keys_by(f"{name(title)}::VARCHAR", titles.values()) if pairs else {}
        return {item: key for item, key in pairs.items() if holders.get(titles[key]) == 1}

    # 4. Lost items and gained keys

    def _pair_off(self) -> None:
        gained = self._gained()
        if not gained:
            return
        lost = self._lost()

        def join(pairs: _Pairs) -> None:
            for source_id, key in pairs.items():
                self._move(self._items[source_id], key)
                del lost[source_id], gained[key]

        def by(label: Callable[[_Candidate], Hashable], fits: Callable[[Identifiers, Identifiers], bool]) -> _Pairs:
            pairs = _one_to_one(lost, gained, label)
            return {item: key for item, key in pairs.items() if fits(lost[item].identifiers, gained[key].identifiers)}

        before = self._run.outcome.moves
        join(by(lambda candidate: candidate.identifiers.gtin, Identifiers.has_like_title))
        join(by(lambda candidate: _without_host(candidate.key), lambda old, new: not old.has_other_title(new)))
        join(self._by_page(lost, gained, "url", fewest=FEWEST if self._reads_lists else 1))
        if (stated := f"{self._schema.entity}_url") in self._run.fields_read:
            join(self._by_page(lost, gained, stated, fewest=1))

        run = self._run.batch
        can_pair = run.run.complete or (run.run.problem and covers_much(run.info.counts.items, self._store.present))
        if can_pair and gained:
            lost = {item.source_id: self._item(item) for item in self._unseen()}
            pairs = _one_to_one(lost, gained, lambda candidate: candidate.identifiers.words)
            linked = self._run.outcome.moves - before
            rekeyed = len(pairs) + linked
            if rekeyed >= FEWEST and rekeyed * 2 > len(lost) + linked and rekeyed * 2 > self._run.count_keys():
                join(pairs)

    def _by_page(
        self, lost: dict[str, _Candidate], gained: dict[str, _Candidate], field: str, *, fewest: int
    ) -> _Pairs:
        """Pairs with the same page and title, if they are most of that page's items. One ad on a list is not."""

        def page_of(candidate: _Candidate) -> str:
            return str((candidate.url if field == "url" else candidate.values.get(field)) or "")

        def label(candidate: _Candidate) -> Hashable:
            page = _without_host(self._redirects.get(page_of(candidate), page_of(candidate)))
            is_home = not page.strip("/?")
            # Variants that share a title are told apart by the fragments of their keys.
            fragment = re.findall("#.*", candidate.key) if "/" in candidate.key else []
            return candidate.identifiers.words and not is_home and (page, candidate.identifiers.words, *fragment)

        pairs = _one_to_one(lost, gained, label)
        pairs = {item: key for item, key in pairs.items() if not _has_other_sku(lost[item], gained[key])}
        paired = Counter(page_of(gained[key]) for key in pairs.values())
        pages = [page for page, number in paired.items() if number >= fewest]
        sizes = self._run.count_keys_by(f"{name(field)}::VARCHAR", pages) if pages else {}
        mostly_paired = {page for page in pages if paired[page] * 2 > sizes.get(page, 0)}
        return {item: key for item, key in pairs.items() if page_of(gained[key]) in mostly_paired}

    def _gained(self) -> dict[str, _Candidate]:
        return {key: self._row(key) for key in self._unmatched_keys() if key not in self._elsewhere}

    def _unseen(self) -> list[StoredItem]:
        """The listed items that the run lacks. Where those are never delisted, only the ones of the run before."""
        seen = {item.source_id for item in self._owners.values()} | self._elsewhere
        since = self._run.lost_since
        return [
            item
            for item in self._items.values()
            if item.delisted_at is None and item.source_id not in seen and item.last_seen >= since
        ]

    def _lost(self) -> dict[str, _Candidate]:
        """The unseen items that the run would have found if they still had the same key."""
        outcomes = PageOutcomes(self._run)
        read = {re.sub(SCHEME, "", candidate.url) for candidate in self._gained().values() if candidate.url}

        def is_lost(item: StoredItem) -> bool:
            has_answer = (
                item.url in self._redirects or outcomes.gone_in(item) or re.sub(SCHEME, "", item.url or "") in read
            )
            return bool(self._run.batch.run.complete or has_answer) and not outcomes.has_failed(item)

        return {item.source_id: self._item(item) for item in self._unseen() if is_lost(item)}

    # 5. New items

    def _new_source_id(self, key: str) -> str:
        if key not in self._items:
            return key
        return next(f"{key} ({copy})" for copy in count(2) if f"{key} ({copy})" not in self._items)

    # What the steps share

    @cached_property
    def _redirects(self) -> dict[str, str]:
        """The target of each permanent redirect."""
        return {page.requested_url: page.url for page in self._run.pages if page.outcome == MOVED}

    @property
    def _reads_lists(self) -> bool:
        return bool(self._run.batch.info.extractor.extract.get("items"))

    def _unmatched_keys(self) -> list[str]:
        """The run's keys that have no item so far."""
        return [key for key in self._rows if key not in self._owners]

    def _is_seen(self, item: StoredItem) -> bool:
        return self._owners.get(item.key or "") is item

    def _identifiers(self, values: FieldValues) -> Identifiers:
        return identifiers_of(self._schema, values)

    def _row(self, key: str) -> _Candidate:
        row = min(self._rows[key], key=lambda row: row.order)
        return _Candidate(key, self._identifiers(row.values), row.url, row.values)

    def _item(self, item: StoredItem) -> _Candidate:
        return _Candidate(item.key or "", self._identifiers(item.values), item.url, item.values)

    def _move(self, item: StoredItem, key: str) -> None:
        keys = _keys_of(item)
        had = [entry for entry in keys if entry.key == key and not entry.until]
        item.keys = (*(entry for entry in keys if entry not in had), *(had or [ItemKey(key, self._run.started_at)]))
        self._owners[key] = item
        self._run.outcome.moves += 1

    def _release(self, item: StoredItem, key: str) -> None:
        """Record that the key no longer belongs to the item."""
        now = self._run.started_at
        item.keys = tuple(
            entry._replace(until=now) if entry.key == key and not entry.until else entry for entry in _keys_of(item)
        )


def _keys_of(item: StoredItem) -> tuple[ItemKey, ...]:
    return item.keys or (ItemKey(item.source_id, item.first_seen),)


def _one_to_one(
    items: dict[str, _Candidate], rows: dict[str, _Candidate], label: Callable[[_Candidate], Hashable]
) -> _Pairs:
    """The items and rows that share a label with each other alone, unless their barcodes differ."""

    def unique(candidates: dict[str, _Candidate]) -> dict[Hashable, str]:
        labels = {each: label(candidate) for each, candidate in candidates.items()}
        counts = Counter(labels.values())
        return {found: each for each, found in labels.items() if found and counts[found] == 1}

    keys = unique(rows)
    pairs = {item: keys[found] for found, item in unique(items).items() if found in keys}
    return {item: key for item, key in pairs.items() if not items[item].has_other_barcode(rows[key])}


def _may_be_another(old: Identifiers, new: Identifiers, key: str) -> bool:
    """Whether the new identifiers may be another item's. A SKU that equals the key is no extra evidence."""
    has_same_code = (old.gtin and old.gtin == new.gtin) or (old.sku and old.sku == new.sku != key.lower())
    return bool(new.words) and new.words != old.words and (old.has_other_barcode(new) or not has_same_code)


def _has_other_sku(old: _Candidate, new: _Candidate) -> bool:
    skus = old.identifiers.sku, new.identifiers.sku
    return all(skus) and skus[0] != skus[1] and skus != (old.key.lower(), new.key.lower())


def _without_host(key: str) -> str:
    return _SCHEME_AND_HOST.sub("", one_form(key))
