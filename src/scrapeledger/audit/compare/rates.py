"""Running totals of how often one version fills each field, finds it true, and takes each branch."""

from collections import Counter, defaultdict

from scrapeledger.audit.compare.readings import IS_ITEM
from scrapeledger.audit.compare.report import Rates
from scrapeledger.store.sql import Connection, name, row
from scrapeledger.workspace.schema import Schema


class RateCounter:
    def __init__(self, db: Connection, schema: Schema) -> None:
        self._db, self._fields = db, schema.fields
        self.items = 0
        self._filled: Counter[str] = Counter()
        self._true: Counter[str] = Counter()
        self._branches: defaultdict[str, Counter[str]] = defaultdict(Counter)

    def add(self, rows: str) -> None:
        items = f"FROM ({rows}) WHERE {IS_ITEM}"
        flags = [field for field, spec in self._fields.items() if spec.type == "boolean"]
        counts = [f", count({name(field)})" for field in self._fields]
        counts += [f", count(*) FILTER ({name(field)})" for field in flags]
        total, *found = row(self._db, f"SELECT count(*) {''.join(counts)} {items}")
        self.items += total
        self._filled.update(dict(zip(self._fields, found, strict=False)))
        self._true.update(dict(zip(flags, found[len(self._fields) :], strict=True)))
        taken = f"SELECT unnest(map_keys(branches)) AS field, unnest(map_values(branches)) AS branch {items}"
        for field, branch, times in self._db.execute(f"SELECT *, count(*) FROM ({taken}) GROUP BY ALL").fetchall():
            self._branches[field][branch] += times

    def rates(self, field: str) -> Rates | None:
        if field not in self._fields:
            return None
        filled, branches = self._filled[field], self._branches[field]
        return Rates(
            fill_rate=filled / self.items if self.items else None,
            true_rate=self._true[field] / filled if filled and self._fields[field].type == "boolean" else None,
            branches={branch: times / branches.total() for branch, times in sorted(branches.items())},
        )
