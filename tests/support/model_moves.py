"""The plain model's rules for items that move, where a key is the page's URL and only the title identifies."""

from collections import defaultdict
from itertools import count

from support.batches import UNREADABLE


class Moves:
    """Puts each run's item rows under the first key of their item."""

    def __init__(self, items, reach):
        self.under_way = []
        self.had = defaultdict(set)
        """By first key, all that a moved item has had."""
        self._held = {}
        """By first key, those that are still its own, the present one last."""
        self._items = items
        self._reach = reach

    def present_key(self, first):
        return self._held.get(first, [first])[-1]

    def follow(self, run):
        rows = [row for row in run.batch.rows if row.outcome == "item"]
        given = {row.key for row in rows}
        owners = {self.present_key(first): first for first in self._items}
        titles = {first: [title_of(row) for row in rows if row.key == key] for key, first in owners.items()}
        unseen = {key: first for key, first in owners.items() if key not in given}
        strays = {key: title_of(next(row for row in rows if row.key == key)) for key in sorted(given - owners.keys())}

        for key, title in strays.items():
            for first in self._items:
                if key in self._held.get(first, []):
                    self._settle_former_key(first, key, title, titles[first], owners)
        for key in given:
            hops = {row.requested_url for row in run.batch.rows if row.outcome == "moved" and row.url == key}
            if leading := [unseen[hop] for hop in hops if hop in unseen]:
                self._settle_redirect(leading, key, strays.get(key), owners)
        for key in strays.keys() - owners.keys():
            if key in self._items:
                self._reach("reused key numbered")
                owners[key] = next(f"{key} ({n})" for n in count(2) if f"{key} ({n})" not in self._items)
                self._held[owners[key]] = [key]
                self.had[owners[key]] = {key}
        for row in rows:
            row.key = owners.get(row.key, row.key)
        self.under_way.append(run)

    def _settle_former_key(self, first, key, title, titles_today, owners):
        stored = self._items[first].fields["title"].newest
        if title and stored and title not in (stored, *titles_today):
            self._reach("former key given up")
            self._held[first].remove(key)
        elif titles_today or self._has_moved_today(first, owners):
            self._reach("former key beside the present one")
            owners[key] = first
        else:
            self._reach("moved back")
            self._move(first, key, owners)

    def _settle_redirect(self, leading, key, title, owners):
        leading = [first for first in leading if not self._items[first].delisted_at] or leading
        elsewhere = {row.key for run in self.under_way for row in run.batch.rows if row.outcome == "item"}
        if key in owners or key in elsewhere:
            self._reach("redirect to a known key")
        elif len(leading) > 1 or self._has_moved_today(leading[0], owners):
            return
        elif title and title == self._items[leading[0]].fields["title"].newest:
            self._reach("moved")
            self._move(leading[0], key, owners)
        else:
            self._reach("redirect to another thing")

    def _has_moved_today(self, first, owners):
        return list(owners.values()).count(first) > 1

    def _move(self, first, key, owners):
        self._held[first] = [held for held in self._held.get(first, [first]) if held != key] + [key]
        self.had[first].update(self._held[first])
        owners[key] = first


def title_of(row):
    title = row.values.get("title")
    return None if title is UNREADABLE else title
