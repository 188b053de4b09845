"""The rules of the store, a row at a time and as plainly as they can be written. The SQL must agree with it."""

from collections import defaultdict
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from support.batches import SCHEMA, UNREADABLE


@dataclass
class Item:
    first_seen: datetime
    last_seen: datetime = None
    url: str = None
    delisted_at: datetime = None
    missing_since: datetime = None
    extra_grace: timedelta = timedelta()
    values: dict = field(default_factory=dict)
    logged: dict = field(default_factory=dict)
    read_at: dict = field(default_factory=dict)
    priced_in: str = None
    stale: list = field(default_factory=list)


def over_half(part, whole):
    return part >= 10 and part > whole / 2


def items_of(reading):
    return [row for row in reading.rows if row.outcome == "item"]


def filled(reading, name):
    return sum(row.values.get(name) not in (None, UNREADABLE) for row in items_of(reading))


def counting(readings):
    """Of each run's readings, given in the order of parsing, the one that counts."""
    chosen, versions = {}, defaultdict(set)
    for new in readings:
        old = chosen.get(new.run, new)
        counts = [(len(items_of(old)), len(items_of(new))), *((filled(old, f), filled(new, f)) for f in SCHEMA.fields)]
        if new.accepted or new.version in versions[new.run] or not any(over_half(a - b, a) for a, b in counts):
            chosen[new.run] = new
            versions[new.run].add(new.version)
    return list(chosen.values())


def beyond_tolerance(name, old, new):
    tolerance = SCHEMA.fields[name].tolerance
    return abs(new - old) > tolerance if tolerance and None not in (old, new) else old != new


class Model:
    def __init__(self, readings):
        self.items, self.changes, self.snapshots = {}, [], {}
        self._winners, self._held, self._present = {}, {}, {}
        steps = []
        for run in counting(readings):
            times = [row.at for row in run.rows]
            steps += [((min(times), run.run, 0), self._begin, run), ((max(times), run.run, 2), self._end, run)]
            steps += [((row.at, run.run, 1), self._observe, (run, row)) for row in items_of(run)]
        for (moment, *_), step, subject in sorted(steps, key=lambda step: step[0]):
            step(subject)
            self.snapshots[moment] = sorted(
                (key, not item.delisted_at, *map(item.logged.get, SCHEMA.tracked)) for key, item in self.items.items()
            )

    def state(self):
        return sorted(
            (key, *map(it.values.get, SCHEMA.fields), it.stale, it.first_seen, it.last_seen, it.delisted_at, it.url)
            for key, it in self.items.items()
        )

    def _begin(self, run):
        rivals = defaultdict(list)
        for row in items_of(run):
            rivals[row.key].append(row)
        winners = self._winners[run.run] = {key: min(rows, key=self._remoteness) for key, rows in rivals.items()}
        self._present[run.run] = sum(not item.missing_since for item in self.items.values())
        self._held[run.run] = set()
        for name in SCHEMA.tracked:
            had = [key for key in winners if key in self.items and self.items[key].values.get(name) is not None]
            if not run.accepted and over_half(sum(winners[key].values.get(name) is None for key in had), len(winners)):
                self._held[run.run].add(name)

    def _remoteness(self, row):
        differing = distance = 0
        for name in SCHEMA.tracked if row.key in self.items else ():
            old, new = self.items[row.key].values.get(name), row.values.get(name)
            new = None if new is UNREADABLE else new
            differing += beyond_tolerance(name, old, new)
            if SCHEMA.fields[name].numeric and old != new:
                distance += 1 if None in (old, new) else abs(float(old) - float(new)) / (float(old) + float(new))
        return differing, distance, row.url, row.position

    def _observe(self, observation):
        run, row = observation
        if self._winners[run.run][row.key] is not row:
            return
        item = self.items.setdefault(row.key, Item(row.at))
        if item.delisted_at:
            self.changes.append((row.key, "listed", False, True, row.at, item.last_seen))
        read = {name: row.values.get(name) for name in SCHEMA.fields}
        price_was_fresh = "price_cents" not in item.stale
        item.stale = [n for n, v in read.items() if v is UNREADABLE or (v is None and n in self._held[run.run])]
        currency_was_known = item.priced_in is not None or ("currency" in item.read_at and price_was_fresh)
        item.values |= {name: value for name, value in read.items() if name not in item.stale}
        repriced = currency_was_known and item.priced_in != item.values.get("currency")
        for name in (name for name in SCHEMA.tracked if name not in item.stale):
            old, new = item.logged.get(name), read[name]
            if name not in item.read_at:
                item.logged[name] = new
            elif beyond_tolerance(name, old, new) or (name == "price_cents" and repriced and new is not None):
                self.changes.append((row.key, name, old, new, row.at, item.read_at[name]))
                item.logged[name] = new
            item.read_at[name] = row.at
        if "price_cents" not in item.stale:
            item.priced_in = item.values.get("currency")
        item.last_seen, item.url, item.delisted_at, item.missing_since = row.at, row.url, None, None

    def _end(self, run):
        began, ended = min(row.at for row in run.rows), max(row.at for row in run.rows)
        gone = {row.url for row in run.rows if row.outcome == "gone"}
        failed = [row for row in run.rows if row.outcome == "failed"]
        gave_items = {(row.url, row.at) for row in items_of(run)}
        excused = {row.key for row in failed} | {row.url for row in failed if (row.url, row.at) not in gave_items}
        missed = {
            key: item
            for key, item in self.items.items()
            if item.last_seen < began and (item.url in gone or (run.complete and not {key, item.url} & excused))
        }
        newly = [item for item in missed.values() if not item.missing_since]
        doubted = not run.accepted and over_half(len(newly), self._present[run.run])
        for item in newly:
            item.missing_since, item.extra_grace = ended, timedelta(days=7 * doubted)
        for key, item in missed.items():
            if (
                not item.delisted_at
                and ended - item.missing_since >= timedelta(run.delist_after_days) + item.extra_grace
            ):
                item.delisted_at = ended
                self.changes.append((key, "listed", True, False, ended, item.last_seen))
