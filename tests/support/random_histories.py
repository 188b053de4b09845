"""Random batches of one shop, with the accidents that the store's rules are about."""

import random
from dataclasses import dataclass, replace
from datetime import timedelta
from decimal import Decimal
from itertools import count

from msgspec.structs import replace as with_changes

from scrapeledger.config.schema import Field

from support.batches import SCHEMA, UNREADABLE, OtherReading, Reading, Row
from support.folders import on_day
from support.model import rows_of

KEYS = [f"K{number:02}" for number in range(22)]
CHOICES = {
    "title": ["Pan", "Pot"],
    "price_cents": [500, 700, 900],
    "currency": ["EUR", "SEK"],
    "rating": [Decimal("4.1") + Decimal("0.03") * step for step in range(5)],
    "views": [1, 2, 3],
    "in_stock": [True, True, True, False],
}
BREAKAGES = [
    ({"price_cents": None}, KEYS),
    ({"in_stock": False}, KEYS),
    (dict.fromkeys(CHOICES) | {"title": "Wait", "in_stock": False}, KEYS[:6]),
    ({"title": None}, KEYS[:9]),
    ({"in_stock": True}, KEYS),
    ({"price_cents": None, "in_stock": False}, KEYS[:8]),
    ({"rating": None}, KEYS[:7]),
]
"""What some items give in place of their own values, for a run or two."""
VERSIONS = ["v1", "v2", "v3"]


class RandomHistory:
    """Crawls a changing shop, and parses its runs with three versions. `batches` are in the order of parsing."""

    def __init__(self, seed, run_count):
        self.batches = []
        self._seed = seed
        self._random = random.Random(seed)
        self._shop = {key: {name: self._random.choice(values) for name, values in CHOICES.items()} for key in KEYS}
        self._day = 0
        self.runs = [self._crawl(number) for number in range(run_count)]
        """What the pages truly said, in the order of time."""

    def parse_all(self, runs):
        """Versions come and go, as in a rolling deploy."""
        version = VERSIONS[0]
        for run in runs:
            if self._chance(0.6):
                version = self._random.choice(VERSIONS)
            self._parse(run, version, share_kept=1, accepted=self._chance(0.1))

    def reparse(self, run):
        """It may lose some of the rows, or so many that the guard refuses it."""
        share_kept = self._random.choice([0.1, 0.9, 1, 1])
        self._parse(run, self._random.choice(VERSIONS), share_kept, accepted=self._chance(0.2))

    def read_on_the_side(self, run):
        """By a version that counts for no run."""
        rows = [self._read(run, row, "v4") for row in run.rows]
        self.batches.append(replace(run, rows=rows, version="v4", side_reading=True))

    def _chance(self, share):
        return self._random.random() < share

    def _crawl(self, number):
        choice = self._random.choice
        self._day += choice([0, 1, 1, 2, 4])  # Runs of the same day overlap.
        share_reached = choice([0.2, 0.9, 0.9, 0.9, 1])
        # Each breakage has its turn: a sound run, a broken one, and one in which it goes on.
        broken_values, broken_keys = BREAKAGES[(3 * self._seed + number // 3) % len(BREAKAGES)]
        if number % 3 == 0:
            broken_keys = []
        elif number % 3 == 1:
            share_reached = 1
        else:
            share_reached = choice([0.15, 0.15, 1])  # So few trip no guard, and only the earlier hold keeps them.
        rows = [Row(None, on_day(self._day), outcome="failed", page="about")]
        for key in KEYS:
            name = choice(list(CHOICES))
            self._shop[key][name] = choice([*CHOICES[name], *CHOICES[name], None])
            values = dict(self._shop[key])
            if key in broken_keys:
                values |= broken_values
            if self._chance(share_reached):
                rows += self._visit(key, values)
        run_id = f"run-{self._random.randrange(100)}-{number}"
        return Reading(run_id, rows, complete=self._chance(0.8), delist_after_days=choice([0, 0, 3]))

    def _visit(self, key, values):
        """The rows that one item gives in one run."""
        choice = self._random.choice
        at = on_day(self._day) + timedelta(hours=self._random.randrange(4))
        asked, page = choice([(key, key), (key, key), (f"old/{key}", key), (key, f"new/{key}")])
        row = Row(key, at, values, page=page, asked=asked)
        if self._chance(0.78):
            other_price = values | {"price_cents": choice([400, 800])}
            elsewhere = Row(key, at + timedelta(hours=1), other_price, page=f"{choice('Az')}/{key}")
            on_same_page = replace(row, values=other_price, position=1)
            failed_beside_it = replace(row, key=None, values={}, outcome="failed", position=1)
            others = self._random.choices([[], [elsewhere], [on_same_page], [failed_beside_it]], [12, 1, 1, 1])[0]
            return [row, *others]
        if self._chance(0.15):
            return [Row(key, at, outcome="failed", page="list")]
        page = choice([page, "error"])
        return [Row(None, at, outcome=choice(["gone", "failed"]), page=page, asked=asked)]

    def _parse(self, run, version, share_kept, accepted):
        first, *rest = run.rows
        rows = [first, *(self._read(run, row, version) for row in rest if self._chance(share_kept))]
        batch = replace(run, rows=rows, version=version, accepted=accepted)
        batch.other_readings = list(self._other_readings(batch))
        batch.format = 2 if self._seed % 4 == 1 else batch.format
        self.batches.append(batch)

    def _read(self, run, row, version):
        """What a version makes of a row. Each has its own faults, and reads one capture the same way each time."""
        if row.outcome != "item":
            return row
        values = dict(row.values)
        habits = random.Random(f"{self._seed} {version} {row.key}")
        for name, choices in CHOICES.items():
            share_misread = 0.05 if name == "in_stock" else 0.3
            if habits.random() < share_misread and values[name] in choices:
                values[name] = choices[choices.index(values[name]) - 1]
        accidents = random.Random(f"{self._seed} {version} {run.capture_id(row)}")
        name = accidents.choice([*CHOICES, "price_cents", "price_cents"])
        if values[name] is not None and accidents.random() < 0.4:
            values[name] = UNREADABLE
        return replace(row, values=values)

    def _other_readings(self, batch):
        """The version's readings of about half of the other runs' captures of the batch's items."""
        keys = {row.key for row in rows_of(batch, "item")}
        for run in self.runs:
            for row in rows_of(run, "item"):
                capture_id = run.capture_id(row)
                was_read = random.Random(f"{self._seed} {capture_id} {batch.version} {batch.run}").random() < 0.5
                if was_read and run.run != batch.run and row.key in keys:
                    yield OtherReading(row.key, capture_id, self._read(run, row, batch.version).values)


class MovingHistory(RandomHistory):
    """The shop's keys are its URLs. Pages move, move back, and take over each other's former addresses."""

    def __init__(self, seed, run_count):
        self._addresses = {key: [f"thing-{chr(97 + number)}"] for number, key in enumerate(KEYS)}
        super().__init__(seed, run_count)

    def _visit(self, key, values):
        choice = self._random.choice
        had = self._addresses[key]
        if self._chance(0.35):
            in_use = {addresses[-1] for addresses in self._addresses.values()}
            given_up = sorted({old for addresses in self._addresses.values() for old in addresses} - in_use)
            own = [old for old in had if old in given_up]
            fresh = "".join(self._random.choices("abcdefgh", k=8))
            had.append(choice([fresh, fresh, choice(own or [fresh]), choice(given_up or [fresh])]))
        at = on_day(self._day) + timedelta(hours=self._random.randrange(4))

        def row_at(page):
            return Row(f"https://shop.example/{page}", at, values, page=page)

        rows = [row_at(had[-1])]
        if self._chance(0.05):
            return [replace(rows[0], outcome="failed", page="list")]
        if len(had) > 1 and self._chance(0.15):
            rows.append(row_at(had[-2]))
        elif len(had) > 1 and self._chance(0.8):
            rows.append(Row(None, at, outcome="moved", page=had[-1], asked=had[-2]))
        return rows

    def _other_readings(self, batch):
        return []


class ListHistory(RandomHistory):
    """Most items are linked from list pages, and shift between them. Some of those are bare, or not asked for."""

    def _crawl(self, number):
        run = super()._crawl(number)
        choice = self._random.choice
        shift = choice([0, 0, 1])
        pots = f"pots?after={number}"
        pages = ["pans?page=1", "pans?page=2", "pans?page=3", pots, "lids"]
        page_of = dict(zip(KEYS[shift:], [page for page in pages for _ in range(3)], strict=False))
        bare = choice([[], ["pans?page=2"], ["pans?page=2", pots], ["pans?page=2", pots], ["pans?page=3"]])
        scope = choice(["all..links", "all..other links", "no lids"])
        left_out = [*bare, "lids"] if scope == "no lids" else bare
        rows = []
        for row in run.rows:
            page = page_of.get(row.key)
            if page not in left_out:
                rows.append(replace(row, linked_from=page and f"https://shop.example/{page}"))
        rows += [Row(None, run.rows[0].at, outcome="bare", page=page) for page in ["menu", *bare]]
        problem = None if run.complete else choice([None, "a list page failed"])
        return replace(run, rows=rows, about_run={"scope": scope, "problem": problem})


class CalmHistory:
    """Many small runs, most of them ordinary. Items come and go all the time, and each rarer accident has its turn."""

    def __init__(self, seed, run_count):
        self._random = random.Random(seed)
        self._shop = {key: self._any_values() for key in KEYS}
        self._pages = {key: key for key in KEYS}
        self._away = set(KEYS[-4:])
        self._settings = {"version": "v1", "origin": self._random.choice(["fetch", "git"])}
        self._scope = "all"
        self._day = 0
        accidents = [name for name in dir(self) if name.startswith("_with_")]
        self._random.shuffle(accidents)
        self.batches = []
        for number in range(run_count):
            run = self._crawl(number)
            if number % 4 == 3:
                getattr(self, accidents[number // 4 % len(accidents)])(run)
            self.batches.append(run)

    def _any_values(self):
        return {name: self._random.choice(values) for name, values in CHOICES.items()}

    def _crawl(self, number):
        rng = self._random
        self._day += rng.choice([1, 1, 2])
        self._away ^= {rng.choice(KEYS), rng.choice(sorted(self._away) or KEYS)}
        at = on_day(self._day)
        rows = [Row(None, at, outcome="bare", page="menu")]
        for key in KEYS:
            rows += self._visit(key, at + timedelta(minutes=rng.randrange(3)))
        complete = rng.random() < 0.85
        about_run = {"scope": self._scope, "problem": None if complete else rng.choice([None, "a list page failed"])}
        grace = rng.choice([0, 2, 2])
        return Reading(f"run-{number}", rows, complete, delist_after_days=grace, about_run=about_run, **self._settings)

    def _visit(self, key, at):
        rng = self._random
        page = self._pages[key]
        url = f"https://shop.example/thing-{page}"
        listed_on = f"https://shop.example/pans?page={KEYS.index(key) // 8 + 1}"
        if key in self._away:
            gone, failed = (Row(None, at, outcome=outcome, page=f"thing-{page}") for outcome in ("gone", "failed"))
            return rng.choice([[], [], [], [gone], [failed], [Row(url, at, outcome="failed", page="list")]])
        name = rng.choice([*CHOICES, "rating"])
        if rng.random() < 0.4:
            self._shop[key][name] = rng.choice([*CHOICES[name], *CHOICES[name], *CHOICES[name], None])
            self._shop[key]["title"] = self._shop[key]["title"] or "Pan"
        values = dict(self._shop[key])
        if rng.random() < 0.1 or (key == KEYS[0] and rng.random() < 0.8):
            values[rng.choice(["price_cents", "price_cents", "currency", "rating"])] = UNREADABLE
        row = Row(url, at, values, page=f"thing-{page}", linked_from=listed_on)
        twin = replace(row, values=values | {"views": 9}, page=f"{rng.choice('Az')}/{page}")
        return [row, twin] if rng.random() < 0.1 else [row]

    def _some_items(self, run, number):
        return self._random.sample(rows_of(run, "item"), number)

    def _with_a_breakage(self, run):
        broken, keys = self._random.choice([each for each in BREAKAGES if len(each[1]) > 6])
        for row in rows_of(run, "item")[: len(keys)]:
            row.values = row.values | broken

    def _with_a_conflict(self, run):
        (row,) = self._some_items(run, 1)
        run.rows.append(replace(row, values=row.values | {"price_cents": 1}, page="Another"))

    def _with_a_later_copy(self, run):
        (row,) = self._some_items(run, 1)
        run.rows.append(replace(row, at=row.at + timedelta(hours=1)))

    def _with_a_hollow_row(self, run):
        (row,) = self._some_items(run, 1)
        row.values = dict.fromkeys(CHOICES) | {"title": "Wait"}

    def _with_most_items_missing(self, run):
        run.rows, run.complete = run.rows[:4], True

    def _with_a_bare_list(self, run):
        page = "https://shop.example/pans?page=2"
        run.rows = [row for row in run.rows if row.linked_from != page]
        run.rows.append(Row(None, run.rows[0].at, outcome="bare", page="pans?page=2"))

    def _with_a_list_that_redirects(self, run):
        run.rows.append(Row(None, run.rows[0].at, outcome="bare", page="elsewhere", asked="pans?page=1"))

    def _with_only_the_menu(self, run):
        run.rows, run.complete = run.rows[:1], True

    def _with_a_move(self, run):
        key = self._random.choice(sorted(set(KEYS) - self._away))
        old = self._pages[key]
        self._pages[key] = new = f"{old}-again"
        for row in run.rows:
            if row.key == f"https://shop.example/thing-{old}":
                row.key, row.page = f"https://shop.example/thing-{new}", f"thing-{new}"
        run.rows.append(Row(None, run.rows[0].at, outcome="moved", page=f"thing-{new}", asked=f"thing-{old}"))

    def _with_former_keys(self, run):
        self._pages = {key: key for key in KEYS}

    def _with_a_deploy(self, run):
        self._settings["version"] += "+"

    def _with_another_scope(self, run):
        self._scope += " and more"


@dataclass
class Thing:
    """A product as it truly is, whatever its key and its page."""

    number: int
    key: str
    page: str
    price: int
    gtin: str | None
    title: str
    list_price: int | None = None


class RekeyingHistory:
    """A shop whose keys and numbers go wrong in a new way each day, with the changes that truly happened in it.

    A thing is known by its `views`. `changes` has its number, the field, the old and new values and the day.
    """

    SCHEMA = with_changes(
        SCHEMA,
        fields=SCHEMA.fields | {"gtin": Field("text", "Barcode."), "list_price_cents": Field("money", "Full price.")},
    )

    def __init__(self, seed):
        self._random = random.Random(seed)
        self._numbers = count()
        self._things = []
        self._day = 0
        self.made = 0
        self.changes = []
        self.days = {}
        """The day of each accident."""
        for _ in range(16):
            self._add()
        self.batches = [self._crawl(self._rows())]
        accidents = [name for name in dir(self) if name.startswith("_with_")]
        self._random.shuffle(accidents)
        for accident in accidents:
            self._next_day(getattr(self, accident))
            self.days[accident.removeprefix("_with_")] = self._day
            self._next_day(self._rows)

    def _next_day(self, accident):
        self._day += 1
        before = {thing.number: (thing.price, thing.list_price, thing.title) for thing in self._things}
        rows = accident()
        if rows is None:
            for thing in self._random.sample(self._things, 6):
                thing.price += self._random.choice([-7, 11])
        for thing in self._things:
            now = thing.price, thing.list_price, thing.title
            for name, old, new in zip(
                ("price_cents", "list_price_cents", "title"), before.pop(thing.number, now), now, strict=True
            ):
                if old != new:
                    self.changes.append((thing.number, name, old, new, self._day))
        self.changes += [(number, "listed", True, False, self._day) for number in before]
        self.batches.append(self._crawl(rows or self._rows()))

    def _crawl(self, rows):
        return Reading(f"day-{self._day}", rows, schema=self.SCHEMA)

    def _rows(self):
        rows = []
        for thing in self._things:
            values = {"title": thing.title, "price_cents": thing.price, "list_price_cents": thing.list_price}
            values |= {"gtin": thing.gtin, "currency": "EUR", "views": thing.number}
            rows.append(Row(thing.key, on_day(self._day), values, page=thing.page))
        return rows

    def _fresh(self, prefix):
        return f"{prefix}{next(self._numbers)}"

    def _add(self, **given):
        number, self.made = self.made, self.made + 1
        usual = {"key": self._fresh("https://shop.example/k"), "page": self._fresh("p") if number % 4 else "list"}
        usual |= {"gtin": self._fresh("4") if number % 2 else None, "title": f"Lamp no. {number}"}
        self._things.append(Thing(number, price=1000 + 50 * number, **(usual | given)))
        return self._things[-1]

    def _one(self, fits=lambda thing: True):
        return self._random.choice([thing for thing in self._things if fits(thing)])

    def _with_the_same_barcode(self):
        thing = self._one(lambda thing: thing.gtin)
        thing.key, thing.page, thing.title = self._fresh("K"), self._fresh("p"), f"{thing.title}, new"

    def _with_the_same_page(self):
        self._one(lambda thing: thing.page != "list").key = self._fresh("K")

    def _with_another_host(self):
        thing = self._one(lambda thing: "//" in thing.key)
        thing.key, thing.page = thing.key.replace("https://", "http://www."), self._fresh("p")

    def _with_a_redirect(self):
        thing = self._one(lambda thing: thing.page != "list" and not thing.gtin)
        old, thing.page, thing.key = thing.page, self._fresh("p"), self._fresh("K")
        return [*self._rows(), Row(None, on_day(self._day), outcome="moved", page=thing.page, asked=old)]

    def _with_all_keys_new(self):
        for thing in self._things:
            thing.key = self._fresh("https://shop.example/k")
            thing.page = "list" if thing.page == "list" else self._fresh("p")

    def _with_a_new_ad_of_an_old_title(self):
        old = self._one(lambda thing: thing.page == "list" and not thing.gtin)
        self._things.remove(old)
        self._add(title=old.title, page="list", gtin=None)

    def _with_a_reused_key(self):
        old = self._one(lambda thing: thing.gtin)
        self._things.remove(old)
        self._add(key=old.key, page=old.page, gtin=self._fresh("5"))

    def _with_a_new_name(self):
        self._one().title = self._fresh("Boiler ")

    def _with_keys_that_slide(self):
        place = self._random.randrange(len(self._things) - 1)
        keys = [thing.key for thing in self._things]
        if self._random.random() < 0.5:
            del self._things[place]
        else:
            self._add()
            self._things.insert(place, self._things.pop())
        for thing, key in zip(self._things, [*keys, self._fresh("K")], strict=False):
            thing.key = key

    def _with_a_block_page_first(self):
        self._add(page=self._fresh("p"))
        rows = self._rows()
        rows[-1].values = {"title": "One moment, please"}
        return rows

    def _with_a_shared_key(self):
        rows = self._rows()
        twin = self._random.choice(rows)
        return [
            *rows,
            replace(twin, values=twin.values | {"title": "Ticket", "price_cents": 5, "gtin": None}, page="z"),
        ]

    def _with_another_unit(self):
        return [
            replace(row, values=row.values | {"price_cents": row.values["price_cents"] * 100}) for row in self._rows()
        ]

    def _with_a_sale(self):
        for thing in self._things:
            thing.list_price, thing.price = thing.price, thing.price // 3
        return self._rows()
