"""Holding what one source stored and said against the shop's own database."""

import re
from collections import Counter
from dataclasses import dataclass, field

from story import Day

FIELDS = ("title", "price_cents", "in_stock", "listed")
GRACE_DAYS = 3
OUTAGES = {"maintenance 503", "maintenance 200", "locked out"}
COUNTS = (
    "true changes", "false changes", "missed changes",
    "true alarms", "false alarms", "missing alarms",
    "true alerts", "false alerts", "missing alerts",
)  # fmt: skip

Products = dict[int, dict]
"""The values of each product, by its number in the shop."""


def number_of(key: str, url: str) -> int:
    """Products' URLs end in the number, and so does any key that is made from them or from the UPC."""
    return int((re.search(r"(\d+)/?$", key) or re.search(r"_(\d+)/$", url))[1])


@dataclass
class Score:
    """One source's fortnight. Each thing is counted once, on the day when it first shows."""

    source: str
    truth: list[Products] = field(default_factory=list)
    """The shop on each day so far."""
    counts: Counter = field(default_factory=Counter)
    faults: list[str] = field(default_factory=list)
    counted: set = field(default_factory=set)
    alerts_heard: Counter = field(default_factory=Counter)
    alarmed: bool = False
    """Whether today's run asked for a look."""
    alarmed_before: bool = False
    mended: bool = False

    def count(self, name: str, what: object) -> None:
        if (name, what) in self.counted:
            return
        self.counted.add((name, what))
        self.counts[name] += 1
        if not name.startswith("true"):
            self.faults.append(f"day {len(self.truth)}, {self.source}, {name}: {what}")

    def begin_day(self, products: list[dict]) -> None:
        price = "trade_cents" if self.source == "trade" else "price_cents"
        self.truth.append({product["number"]: product | {"price_cents": product[price]} for product in products})

    def check_changes(self, changes: list[tuple]) -> None:
        """A change is true if the shop had its old value on the day last seen, and its new one on the day logged.

        One that is withdrawn later stays false, since a client may have had it.
        """
        for key, url, name, old, new, day_before, day in changes:
            number = number_of(key, url)
            was, now = self.truth[day_before][number], self.truth[day][number]
            if name == "listed":
                # The day last seen says nothing of a relisting, so look for the removal itself.
                is_true = now[name] == new and any(not shop[number][name] for shop in self.truth if number in shop)
            else:
                is_true = name in now and (was[name], now[name]) == (old, new)
            if is_true:
                self.count("true changes", (number, name, old, new))
            else:
                self.count("false changes", (number, name, old, new, f"day {day + 1}"))

    def check_items(self, items: list[dict], day: Day) -> None:
        """The store must match the shop, but for what a fault hides and an alarm has owned up to."""
        stored = {}
        for item in items:
            number = number_of(item["source_id"], item["url"])
            if number in stored:
                self.count("false changes", (number, "stored twice"))
            stored[number] = item
        for number, product in self.truth[-1].items():
            for name in FIELDS:
                value = stored.get(number, {}).get(name)
                excused = (self.alarmed and not self.mended and _hides(day, product, name)) or self._in_grace(number)
                if value != product[name] and not excused:
                    self.count("missed changes", (number, name, f"{value} for {product[name]}"))

    def _in_grace(self, number: int) -> bool:
        """A removed product is delisted by the first run past the grace."""
        recent = [shop[number]["listed"] for shop in self.truth[-GRACE_DAYS - 2 :] if number in shop]
        return any(recent) and not recent[-1]

    def check_alarm(self, day: Day, findings: list[str]) -> None:
        """An outage or a lost pager must raise one. Other faults must only if they hide news: see `check_items`."""
        today = f"day {len(self.truth)}"
        self.alarmed_before, self.alarmed = self.alarmed, bool(findings)
        faults = set(day.faults) - {"session expires", "members only"}
        if "redesign" in faults and self.mended:
            faults.remove("redesign")
        if findings and faults:
            self.count("true alarms", today)
        elif findings:
            self.count("false alarms", (today, *findings))
        elif faults & {*OUTAGES, "lost pager"}:
            self.count("missing alarms", today)

    def check_alerts(self, heard: list[tuple[str, str]]) -> None:
        """Each line of a message, with its alert's name, must tell of an event that has not been told yet."""
        events = self._events()
        for alert, line in heard:
            event = (alert, re.sub(r" \(.*", "", line))
            self.alerts_heard[event] += 1
            told = self.alerts_heard[event]
            self.count("true alerts" if told <= events[event] else "false alerts", (alert, line, told))

    def check_health_alerts(self, lines: list[str]) -> None:
        """An alert is due when the alarms begin, and when they end. Nothing is due between two quiet days."""
        today = f"health on day {len(self.truth)}"
        if lines and (self.alarmed or self.alarmed_before):
            self.count("true alerts", today)
        elif lines:
            self.count("false alerts", (today, *lines))
        elif self.alarmed != self.alarmed_before:
            self.count("missing alerts", today)

    def finish(self) -> None:
        """Every move in the shop must have reached the log and the webhook."""
        for number, name, old, new in self._moves():
            if old is not None and ("true changes", (number, name, old, new)) not in self.counted:
                self.count("missed changes", (number, name, f"{old} to {new} is not in the log"))
        for event in (self._events() - self.alerts_heard).elements():
            self.count("missing alerts", event)

    def _moves(self) -> list[tuple]:
        """Each step of a value from one day to the next. A new product is a step of `listed` from None."""
        moves = []
        for before, after in zip(self.truth, self.truth[1:], strict=False):
            for number, product in after.items():
                if number not in before:
                    moves.append((number, "listed", None, True))
                    continue
                was = before[number]
                moves += [(number, name, was[name], product[name]) for name in FIELDS if was[name] != product[name]]
        return moves

    def _events(self) -> Counter:
        """How often each alert is due for each title."""
        alerts = {
            ("in_stock", True, False): "sold_out",
            ("in_stock", False, True): "back_in_stock",
            ("listed", False, True): "back_in_stock",
            ("listed", None, True): "new",
            ("listed", True, False): "delisted",
        }
        events = Counter()
        for number, name, old, new in self._moves():
            alert = "drop" if name == "price_cents" and new < old else alerts.get((name, old, new))
            if alert:
                events[alert, self.truth[-1][number]["title"]] += 1
        return events


def _hides(day: Day, product: dict, name: str) -> bool:
    faults = set(day.faults)
    return bool(
        faults & OUTAGES
        or ("bare category" in faults and product["category"] == "Pans")
        or ("renamed class" in faults and name == "in_stock")
        or ("redesign" in faults and name == "price_cents")
    )
