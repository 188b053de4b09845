"""The store's rules, a row at a time and as plainly as they can be written. The store must agree with it.

`Model` takes each run through three steps, in the order of time: `_begin` at its first fetch, `_observe` for each item
row, and `_end` at its last fetch. A rule calls `_reach` when it decides something, so that a test can tell whether its
random histories come to that rule at all. To add a rule, state it here, reach it, and have the histories make the case.
"""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from typing import NamedTuple

from support.batches import SCHEMA, UNREADABLE, Reading, Row
from support.model_moves import Moves

PRICE = "price_cents"
CURRENCY = "currency"
TITLE = "title"
IN_STOCK = "in_stock"
SUSPECTS = [(IN_STOCK, False), (IN_STOCK, True), *((name, None) for name in SCHEMA.tracked)]
CURRENCY_FIRST = [CURRENCY, *(name for name in SCHEMA.fields if name != CURRENCY)]
EXTRA_GRACE = timedelta(days=7)


class Change(NamedTuple):
    key: str
    field: str
    old: object
    new: object
    at: datetime
    previous_seen_at: datetime
    cause: str


class Correction(NamedTuple):
    """A value that only a deploy changed."""

    key: str
    field: str
    old: object
    new: object
    at: datetime


@dataclass
class Value:
    """One field of one item."""

    newest: object = None
    logged: object = None
    """What the log says. It trails `newest` while that moves within the tolerance."""
    read_at: datetime | None = None
    stale: bool = False
    held_at: tuple = ()
    """The suspect value that it moved to, while that hold lasts."""


@dataclass
class Item:
    first_seen: datetime
    version_since: datetime
    """Each observation from then on was by the version of the last one."""
    row: Row
    """The last observation."""
    batch: Reading
    fields: dict = field(default_factory=lambda: defaultdict(Value))
    priced_in: str | None = None
    """The currency at the time that the price was last read."""
    missing_since: datetime | None = None
    extra_grace: timedelta = timedelta()
    only_hidden: bool = False
    """While it is missing: a bare page may have hidden it at each miss."""
    surely_missing: bool = False
    """While it is missing: its page was gone, or a person accepted the bare page."""
    unasked: bool = False
    """While it is missing: the settings did not ask for it at any miss."""
    delisted_at: datetime | None = None
    lost_values: bool = False

    @property
    def has_foreign_price(self):
        return self.fields[PRICE].stale and len({self.priced_in, self.fields[CURRENCY].newest} - {None}) == 2


@dataclass
class Run:
    """A run's counting batch, and what was decided at its start."""

    batch: Reading
    winners: dict = field(default_factory=dict)
    held_fields: dict = field(default_factory=dict)
    """The suspect value of each."""
    hollow: set = field(default_factory=set)
    present_before: int = 0
    gap: timedelta = timedelta()
    """Since the start of the run before."""

    @property
    def started_at(self):
        return min(row.at for row in self.batch.rows)

    @property
    def ended_at(self):
        return max(row.at for row in self.batch.rows)


class Comparison(NamedTuple):
    """Two values of a field, from an item's last capture and from its new one."""

    old: object
    new: object
    like_with_like: bool
    """One version has read both."""
    is_first: bool
    """The field has never been read, so `old` says nothing."""


class Model:
    """The history that some batches tell. They are given in the order of parsing."""

    def __init__(self, batches):
        self.items = {}
        self.changes = []
        self.corrections = []
        self.past = {}
        """By moment, what `products_at` gives."""
        self.unclear_currencies = set()
        """The items for which the log cannot tell in which currency a stale price was."""
        self.reached = Counter()
        self._batches = batches
        self._last_start = None
        self._moves = Moves(self.items, self._reach)

        steps = []
        for batch in counting(batches):
            batch = replace(batch, rows=[replace(row) for row in batch.rows])  # A move changes their keys.
            run = Run(batch)
            steps.append(((run.started_at, batch.run, 0), self._begin, [run]))
            steps += [((row.at, batch.run, 1), self._observe, [run, row]) for row in rows_of(batch, "item")]
            steps.append(((run.ended_at, batch.run, 2), self._end, [run]))
        for (moment, _, _), step, arguments in sorted(steps, key=lambda step: step[0]):
            step(*arguments)
            self.past[moment] = self._logged_state()

    def state(self):
        """The rows of `products`."""
        rows = []
        for key, item in sorted(self.items.items()):
            values = {name: item.fields[name].newest for name in SCHEMA.fields}
            if item.has_foreign_price:
                values[PRICE] = None
            stale = [name for name in SCHEMA.fields if item.fields[name].stale]
            times = [item.first_seen, item.row.at, item.delisted_at]
            rows.append((key, *values.values(), stale, *times, item.row.url, item.batch.version))
        return rows

    def _logged_state(self):
        rows = []
        for key, item in sorted(self.items.items()):
            logged = {name: item.fields[name].logged for name in SCHEMA.tracked}
            if item.has_foreign_price:
                logged[PRICE] = None
            rows.append((key, item.delisted_at is None, *logged.values()))
        return rows

    def _reach(self, rule):
        self.reached[rule] += 1

    # The start of a run: duplicates and guards, judged against the state before it.

    def _begin(self, run):
        run.gap = run.started_at - (self._last_start or run.started_at)
        self._last_start = run.started_at
        self._moves.follow(run)
        duplicates = defaultdict(list)
        for row in rows_of(run.batch, "item"):
            duplicates[row.key].append(row)
        for key, rows in duplicates.items():
            run.winners[key] = min(rows, key=self._remoteness)

        run.present_before = sum(item.missing_since is None for item in self.items.values())
        rows = [row for row in run.winners.values() if not self._is_hollow(run, row)]
        for name, suspect in SUSPECTS:
            self._guard_field(run, rows, name, suspect)

    def _guard_field(self, run, rows, name, suspect):
        known = [row for row in rows if row.key in self.items]
        had = [row for row in known if self._stored(row, name) not in (None, suspect)]
        moved = [row for row in had if row.values.get(name) is suspect]
        marked = [row for row in known if self.items[row.key].fields[name].held_at == (suspect,)]
        still_marked = [row for row in marked if row.values.get(name) is suspect]
        are_rare = run.batch.complete and len(moved) < len(had) / 10

        rule = self._tripped_rule(run, rows, name, suspect, known, had, moved)
        if not rule and len(still_marked) > len(marked) / 2 and not are_rare:
            rule = "hold goes on"
        if rule and not run.batch.accepted and name not in run.held_fields:
            self._reach(rule)
            run.held_fields[name] = suspect
            for row in moved:
                self.items[row.key].fields[name].held_at = (suspect,)
        elif marked:
            self._reach("hold ends")
            for item in self.items.values():
                if item.fields[name].held_at == (suspect,):
                    item.fields[name].held_at = ()

    def _tripped_rule(self, run, rows, name, suspect, known, had, moved):
        if len(moved) < 3:
            return None
        if name not in (TITLE, CURRENCY, IN_STOCK) and sum(map(self._got_dearer, moved)) > len(moved) * 2 / 3:
            return None
        given = len(run.winners)
        left = sum(readable(row, name) not in (None, suspect) for row in rows)
        unexplained = sum(not self._is_explained(run, row, suspect) for row in moved)
        if suspect is None:
            if trips_guard(len(moved), given):
                return "held field"
            in_a_fifth = len(known) >= 10 and unexplained >= max(3, given / 5)
            if len(had) * 5 >= len(known) * 4 and (in_a_fifth or not left):
                return "held field that nearly all had"
            return None
        if len(known) >= 10 and unexplained > given / 2:
            return "held flip"
        if suspect is False:
            all_that_had_it = left * 9 <= len(moved) and len(moved) >= min(10, given / 3)
            if all_that_had_it or trips_guard(len(moved), given):
                return "held flip"
        return None

    def _stored(self, row, name):
        return self.items[row.key].fields[name].newest

    def _got_dearer(self, row):
        old, new = self._stored(row, PRICE), readable(row, PRICE)
        return None not in (old, new) and new > old * 1.02

    def _is_explained(self, run, row, suspect):
        """An item that sells out loses its price and its button together, and gets both back together."""
        had_price, has_price = self._stored(row, PRICE) is not None, readable(row, PRICE) is not None
        if suspect is None:
            flipped = {self._stored(row, IN_STOCK), readable(row, IN_STOCK)} == {True, False}
            return had_price and not has_price and flipped and IN_STOCK not in run.held_fields
        is_mended = suspect is True and self.items[row.key].batch.version != run.batch.version
        return had_price != has_price or is_mended

    def _is_hollow(self, run, row):
        """Nothing is left of what the page gave. The batches name no field that a constant fills."""
        item = self.items.get(row.key)
        if item is None or run.batch.accepted:
            return False
        old_title, title = self._stored(row, TITLE), readable(row, TITLE)
        if old_title is None or old_title in (title or ""):
            return False
        others = [name for name in SCHEMA.tracked if name not in (TITLE, CURRENCY)]
        views = readable(row, "views")
        if any(readable(row, name) for name in others) or (views and views == self._stored(row, "views")):
            return False
        had_more = item.lost_values and item.batch.version == run.batch.version
        return had_more or any(self._stored(row, name) for name in others)

    def _was_hollow(self, run, row):
        """The item has never had more than a title, and now has another one with values."""
        old_title, title = self._stored(row, TITLE), readable(row, TITLE)
        if run.batch.format < 3 or self.items[row.key].lost_values or title is None or title in (old_title or ""):
            return False
        others = [name for name in SCHEMA.tracked if name not in (TITLE, CURRENCY)]
        views = self._stored(row, "views")
        if any(self._stored(row, name) for name in others) or (views and views == readable(row, "views")):
            return False
        return any(readable(row, name) for name in others)

    def _remoteness(self, row):
        """Of duplicates, the one nearest to the stored values wins."""
        differing = 0
        distance = 0
        if row.key in self.items:
            for name in SCHEMA.tracked:
                old = self.items[row.key].fields[name].newest
                new = readable(row, name)
                differing += beyond_tolerance(name, old, new)
                if SCHEMA.fields[name].numeric:
                    distance += relative_distance(old, new)
        return differing, distance, row.url, row.position

    # An observation.

    def _observe(self, run, row):
        if run.winners[row.key] is not row:
            return
        if self._is_hollow(run, row):
            self._reach("hollow row")
            run.hollow.add(row.key)
            return
        if row.key not in self.items:
            self.items[row.key] = Item(first_seen=row.at, version_since=row.at, row=row, batch=run.batch)
        item = self.items[row.key]
        if item.delisted_at:
            self._reach("relisted")
            self.changes.append(Change(row.key, "listed", False, True, row.at, item.row.at, "site"))

        if item.row is not row and self._was_hollow(run, row):
            self._reach("real page after a block page")
            for value in item.fields.values():
                value.read_at, value.stale = None, True

        for name in SCHEMA.tracked:
            if (
                item.fields[name].newest
                and item.fields[name].read_at
                and row.values.get(name) is None
                and not is_unread(run, row, name, item)
            ):
                item.lost_values = True

        comparisons = {}
        for name in CURRENCY_FIRST:
            comparisons[name] = self._compare(item, run, row, name)
            if is_unread(run, row, name, item):
                item.fields[name].stale = True
            else:
                self._take_value(item, row, name, comparisons)
        currency = item.fields[CURRENCY].newest
        self._update_currency_of_price(item, comparisons[CURRENCY].new, currency)
        if item.fields[PRICE].stale and item.fields[PRICE].newest and currency and not item.priced_in:
            self.unclear_currencies.add(row.key)

        if run.batch.version != item.batch.version:
            item.version_since = row.at
        item.row = row
        item.batch = run.batch
        item.missing_since = None
        item.delisted_at = None

    def _compare(self, item, run, row, name):
        """A deploy is not a change, so across versions, look for one version's reading of both captures."""
        value = item.fields[name]
        is_first = value.read_at is None
        read_by_last_version = not is_first and value.read_at >= item.version_since
        new = row.values.get(name)
        if run.batch.version == item.batch.version:
            like_with_like = read_by_last_version
        elif self._read_last_capture_anew(item, run, row, name):
            self._reach("new version read the last capture")
            like_with_like = True
        elif self._reading(item.batch, run.batch, row, name) is not None:
            self._reach("old version read the new capture")
            new = self._reading(item.batch, run.batch, row, name)
            like_with_like = read_by_last_version
        elif self._read_by_third_version(item, run, row, name):
            self._reach("third version read both captures")
            old, new = self._read_by_third_version(item, run, row, name)
            if old != value.newest:
                self._correct_last_capture(item, row, name, old)
            like_with_like = True
        else:
            like_with_like = False
        if is_unread(run, row, name, item):
            new = value.logged
        return Comparison(value.logged, new, like_with_like, is_first)

    def _read_last_capture_anew(self, item, run, row, name):
        """If the new version has a reading of the last capture, that takes the place of the old version's."""
        value = item.fields[name]
        reading = self._reading(run.batch, item.batch, item.row, name)
        if reading is None or reading is run.held_fields.get(name):
            return False
        if reading == value.newest:
            return True
        if value.stale:
            # The stale value is older than that capture, so the site may have moved in between.
            self._reach("reading disagrees with a stale value")
            return False
        self._correct_last_capture(item, row, name, reading)
        return True

    def _read_by_third_version(self, item, run, row, name):
        """Where the two versions differ, both captures as a version reads them that has a side reading of both runs."""
        value = item.fields[name]
        if value.stale or is_unread(run, row, name, item) or row.values.get(name) == value.newest:
            return None
        sides = [batch for batch in self._batches if batch.side_reading]
        of_last_run = {batch.version for batch in sides if batch.run == item.batch.run}
        readers = [batch for batch in sides if batch.run == run.batch.run and batch.version in of_last_run]
        if not readers:
            return None
        reader = min(readers, key=lambda batch: batch.version)
        both = self._reading(reader, item.batch, item.row, name), self._reading(reader, run.batch, row, name)
        return None if None in both else both

    def _correct_last_capture(self, item, row, name, reading):
        value = item.fields[name]
        if name == CURRENCY:
            self._update_currency_of_price(item, value.newest, reading)
        self._reach("correction of the last capture")
        self._correct(item, row, name, reading)
        value.newest = reading

    def _reading(self, reader, batch, row, name):
        """What the version of the batch `reader` makes of the capture behind `row`, a row of `batch`. Or None."""
        capture_id = batch.capture_id(row)
        keys = self._moves.had[row.key] or {row.key}
        values = set()
        for other in reader.other_readings:
            if other.key in keys and other.capture_id == capture_id:
                self._reach("reading from other_readings")
                values.add(readable(other, name))
        replaced = [each for each in self._batches if (each.run, each.version) == (batch.run, reader.version)]
        replaced.sort(key=lambda each: not each.side_reading)
        if replaced:
            for other in rows_of(replaced[-1], "item"):
                if other.key in keys and batch.capture_id(other) == capture_id:
                    self._reach("reading from a replaced batch")
                    values.add(readable(other, name))
        values.discard(None)
        if len(values) > 1:
            self._reach("readings of one capture disagree")
            return None
        return next(iter(values), None)

    def _take_value(self, item, row, name, comparisons):
        value = item.fields[name]
        reading = row.values.get(name)
        if comparisons[name].is_first:
            value.logged = reading
        else:
            self._log_any_change(item, row, name, comparisons)
            if comparisons[name].new != reading:
                self._reach("correction of the new capture")
                self._correct(item, row, name, reading)
        value.newest = reading
        value.read_at = row.at
        value.stale = False

    def _log_any_change(self, item, row, name, comparisons):
        value = item.fields[name]
        old, new, like_with_like, _ = comparisons[name]
        if name not in SCHEMA.tracked:
            return
        if not beyond_tolerance(name, old, new):
            if name != PRICE or new is None or not is_repriced(item, comparisons[CURRENCY]):
                return
            self._reach("same price in another currency")
            like_with_like = like_with_like and comparisons[CURRENCY].like_with_like
        cause = "site" if like_with_like else "unknown"
        self._reach(f"change, cause {cause}")
        self.changes.append(Change(row.key, name, old, new, row.at, value.read_at, cause))
        value.logged = new

    def _correct(self, item, row, name, reading):
        value = item.fields[name]
        if name in SCHEMA.tracked and reading != value.logged:
            self.corrections.append(Correction(row.key, name, value.logged, reading, row.at))
            if name == CURRENCY:
                self.unclear_currencies.add(row.key)
        value.logged = reading

    def _update_currency_of_price(self, item, old, new):
        """A stale price keeps its currency, unless that is the one which a deploy corrects."""
        if not item.fields[PRICE].stale:
            item.priced_in = new
        elif old is not None and old != new and item.priced_in == old:
            self._reach("currency of a stale price corrected")
            item.priced_in = new

    # The end of a run: misses and delistings.

    def _end(self, run):
        self._moves.under_way.remove(run)
        missed = [item for item in self.items.values() if not item.delisted_at and self._misses(run, item)]
        doubted_lists = self._doubted_lists(run, missed)
        hidden = {item.row.key for item in missed if self._may_be_hidden(run, item, doubted_lists)}
        newly_missed = {item.row.key for item in missed if item.missing_since is None}
        present = run.present_before - len(newly_missed & hidden)
        extra_grace = timedelta()
        if not run.batch.accepted and trips_guard(len(newly_missed - hidden), present):
            self._reach("held misses")
            extra_grace = EXTRA_GRACE
        for item in missed:
            self._miss(run, item, extra_grace, is_hidden=item.row.key in hidden)

    def _miss(self, run, item, extra_grace, is_hidden):
        if item.missing_since is None:
            item.missing_since = run.ended_at
            item.extra_grace = timedelta() if is_hidden else extra_grace
            item.only_hidden, item.surely_missing, item.unasked = is_hidden, False, True
        elif item.only_hidden and not is_hidden:
            self._reach("grace starts after a bare page")
            item.missing_since = run.ended_at
            item.only_hidden = False
        if is_hidden and run.batch.accepted:
            self._reach("bare page accepted")
            item.surely_missing, item.only_hidden, is_hidden = True, False, False
        item.surely_missing |= self._is_gone(run, item)
        item.unasked &= self._is_unasked(run, item)

        if is_hidden and not rows_of(run.batch, "item"):
            return
        extra_grace = EXTRA_GRACE if is_hidden else item.extra_grace
        grace = timedelta(days=run.batch.delist_after_days) + extra_grace
        if run.batch.format > 2 and grace:
            grace -= min(timedelta(minutes=90), run.gap / 2)
        if run.ended_at - item.missing_since >= grace:
            self._delist(run, item)

    def _doubted_lists(self, run, missed):
        """The lists with a bare page that should have given items. Here, a list's pages differ in their query."""
        doubted = set()
        for page in bare_pages(run.batch):
            name, number = list_of(page), page.partition("?page=")[2]
            giving = [list_page(row).partition("?page=") for row in rows_of(run.batch, "item")]
            own = [item for item in missed if is_stranded(run.batch, item.row, page)]
            if any(item.missing_since is None or not item.surely_missing for item in own):
                self._reach("bare page had items")
                doubted.add(name)
            elif number and any(other == name and later > number for other, _, later in giving):
                self._reach("bare page is a gap in its list")
                doubted.add(name)
        return doubted

    def _may_be_hidden(self, run, item, doubted_lists):
        if self._is_gone(run, item) or (item.missing_since and item.surely_missing):
            return False
        if bare_pages(run.batch) and not rows_of(run.batch, "item"):
            return True
        return list_of(list_page(item.row)) in doubted_lists

    def _is_gone(self, run, item):
        return self._has_page_of(item, rows_of(run.batch, "gone"), "gone")

    def _is_unasked(self, run, item):
        scopes = {batch.about_run.get("scope") for batch in (run.batch, item.batch)}
        if None in scopes or len(scopes) == 1 or self._is_gone(run, item):
            return False
        read = {page for row in run.batch.rows for page in (row.url, row.requested_url, row.linked_from)}
        redirected_from = {item.row.requested_url} - {item.row.url}
        return read.isdisjoint({list_page(item.row), *redirected_from})

    def _misses(self, run, item):
        if item.row.at >= run.started_at or item.row.key in run.hollow:
            return False
        if self._has_page_of(item, rows_of(run.batch, "gone"), "gone"):
            return True
        if not run.batch.complete and not any(is_stranded(run.batch, item.row, page) for page in bare_pages(run.batch)):
            return False
        if any(row.key == self._moves.present_key(item.row.key) for row in rows_of(run.batch, "failed")):
            self._reach("row with the key failed")
            return False
        return not self._has_page_of(item, failed_pages(run.batch), "failed")

    def _has_page_of(self, item, rows, verdict):
        """A page goes by both the address that was asked for and the one that it redirected to."""
        if any(row.url == item.row.url for row in rows):
            self._reach(f"page {verdict}")
        elif any(row.requested_url == item.row.url for row in rows):
            self._reach(f"page {verdict} after a redirect")
        elif any(item.row.requested_url in (row.url, row.requested_url) for row in rows):
            self._reach(f"page {verdict} at the address that led to the item")
        else:
            return False
        return True

    def _delist(self, run, item):
        if item.unasked:
            self._reach("delisted, unasked")
            cause = "unasked"
        elif run.batch.version == item.batch.version and sift_alike(run.batch, item.batch):
            self._reach("delisted")
            cause = "site"
        elif item.surely_missing:
            self._reach("delisted by another version, page gone")
            cause = "site"
        else:
            self._reach("delisted by another version")
            cause = "unknown"
        item.delisted_at = run.ended_at
        self.changes.append(Change(item.row.key, "listed", True, False, run.ended_at, item.row.at, cause))


def counting(batches):
    """Of each run's batches, given in the order of parsing, the one that counts."""
    chosen = {}
    versions_had = defaultdict(set)
    for batch in batches:
        if batch.side_reading:
            continue
        is_judged = batch.run in chosen and not batch.accepted and batch.version not in versions_had[batch.run]
        if is_judged and loses_too_much(chosen[batch.run], batch):
            continue
        chosen[batch.run] = batch
        versions_had[batch.run].add(batch.version)
    return list(chosen.values())


def loses_too_much(old, new):
    """The guard on a reparse: it must keep half of the rows, and half of each field's values."""
    old_rows = rows_of(old, "item")
    new_rows = rows_of(new, "item")
    if trips_guard(len(old_rows) - len(new_rows), len(old_rows)):
        return True
    for name in SCHEMA.fields:
        had = sum(readable(row, name) is not None for row in old_rows)
        has = sum(readable(row, name) is not None for row in new_rows)
        if trips_guard(had - has, had):
            return True
    return False


def trips_guard(kept_back, total):
    return kept_back >= 10 and kept_back > total / 2


def rows_of(batch, outcome):
    return [row for row in batch.rows if row.outcome == outcome]


def list_page(row):
    return row.linked_from or row.url


def sift_alike(*batches):
    """After two dots, a scope has the settings that can change what one list page leads to."""
    return len({batch.about_run.get("scope", "").partition("..")[2] for batch in batches} - {""}) < 2


def list_of(page):
    return page.partition("?")[0]


def is_stranded(batch, row, bare_page):
    """Whether the bare page is the row's list page, or may be that page under today's cursor."""
    page = list_page(row)
    if page in map(list_page, rows_of(batch, "item")):
        return False
    return re.sub("after=.*", "after=", page) == re.sub("after=.*", "after=", bare_page)


def bare_pages(batch):
    """They count only in a run that was meant to be complete."""
    if not batch.complete and not batch.about_run.get("problem"):
        return []
    return [row.url for row in rows_of(batch, "bare")]


def failed_pages(batch):
    """A page that gave items did not fail, although one of its rows may have."""
    gave_items = {batch.capture_id(row) for row in rows_of(batch, "item")}
    return [row for row in rows_of(batch, "failed") if batch.capture_id(row) not in gave_items]


def readable(row, name):
    """The field's value, or None if it is absent or unreadable."""
    value = row.values.get(name)
    return None if value is UNREADABLE else value


def is_unread(run, row, name, item):
    value = row.values.get(name)
    lost_currency = name == CURRENCY and value is None and item.fields[name].newest
    if lost_currency and run.batch.format > 2 and is_unread(run, row, PRICE, item):
        return True
    return value is UNREADABLE or (name in run.held_fields and value is run.held_fields[name])


def is_repriced(item, currency):
    """The same number in another currency is another price, if we know what the currency was."""
    if item.priced_in is None and (currency.is_first or item.fields[PRICE].stale):
        return False
    return item.priced_in != currency.new


def beyond_tolerance(name, old, new):
    tolerance = SCHEMA.fields[name].tolerance
    if tolerance and old is not None and new is not None:
        return abs(new - old) > tolerance
    return old != new


def relative_distance(old, new):
    """From 0 for equal numbers to 1 where one is null."""
    if old == new:
        return 0
    if old is None or new is None:
        return 1
    return abs(float(old) - float(new)) / (abs(float(old)) + abs(float(new)))
