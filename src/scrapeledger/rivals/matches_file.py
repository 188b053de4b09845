"""`matches.csv`: the pairs that `match` found, and a person's answers. It is theirs to edit, in Excel or anywhere."""

import csv
import re
from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import cache

from scrapeledger.errors import UsageError
from scrapeledger.formats.csv import SheetTable, folded, inert_cell, read_table
from scrapeledger.results import Finding
from scrapeledger.sql import Connection
from scrapeledger.store import connection
from scrapeledger.store.rivals import Offer, Pair, read_offers, save_pairs, schema_of, stored_pairs
from scrapeledger.workspace.files import atomic
from scrapeledger.workspace.layout import Layout
from scrapeledger.workspace.reporting import Reporter

_COLUMNS = ("source", "source_id", "other_source", "other_source_id", "title", "other_title", "same")
# Excel turns TRUE and FALSE into its own language.
_YES = re.compile("y|yes|x|1|true|ok|✓|✔|ja?|wahr|waar|oui|vrai|s[iíì]|sim|verdadero|vero")
_NO = re.compile("n|no|0|false|nein|falsch|nee|onwaar|non|faux|não|falso")
_AS_A_NUMBER = re.compile(r"(\d)(?:[.,](\d+))?E\+(\d+)", re.IGNORECASE)

OffersOf = Callable[[str], list[Offer]]
"""Gives a source's items."""


class MatchesFile:
    """The file's rows, and what they say of each pair. Saving keeps every row and column that it had."""

    def __init__(self, workspace: Layout, offers: OffersOf, reporter: Reporter) -> None:
        self._path = workspace.matches_file
        self._delimiter = ","
        self._rows = [list(_COLUMNS)]
        self._places = {column: place for place, column in enumerate(_COLUMNS)}
        self._row_of: dict[Pair, list[str]] = {}
        self._keys = cache(lambda source: _Keys(offers(source)))
        self._is_edited = False
        self.answers: dict[Pair, bool] = {}
        if self._path.exists():
            try:
                self._read(reporter)
            except (OSError, ValueError) as error:
                raise UsageError(f"{self._path}: {getattr(error, 'strerror', error)}.") from None
        saved_as_workbook = self._path.with_suffix(".xlsx")
        if saved_as_workbook.exists():
            reporter.note(f"Answers are read from {self._path.name}, and not from {saved_as_workbook.name}.")

    def _read(self, reporter: Reporter) -> None:
        table = read_table(self._path, "other_source_id")
        if not table.names:
            return
        names = list(map(folded, table.names))
        self._places = {column: names.index(folded(column)) for column in _COLUMNS if folded(column) in names}
        if lacking := [column for column in (*Pair._fields, "same") if column not in self._places]:
            raise ValueError(f"it has no column {lacking[0]}. Put it back, under that name")
        self._delimiter = "," if isinstance(table, SheetTable) else table.delimiter
        rows = dict(table.rows_from(1))
        self._rows = list(rows.values())
        for line, _ in table.rows():
            cells = rows[line]
            cells += [""] * (len(names) - len(cells))
            said = {column: cells[place].strip() for column, place in self._places.items()}
            word = said["same"].casefold().rstrip(".!")
            pair = self._pair_in(said) if all(said[part] for part in Pair._fields) else None
            if pair:
                self._row_of.setdefault(pair, cells)
            is_yes = bool(_YES.fullmatch(word))
            if word and not (is_yes or _NO.fullmatch(word)):
                reporter.note(f"{self._path.name}: line {line}: `same` is neither yes nor no, so it does not count.")
            elif word and pair:
                if self.answers.setdefault(pair, is_yes) != is_yes:
                    raise ValueError(f"line {line} says {word}, and an earlier line says otherwise. Remove one")
            elif is_yes:
                problem = f"{self._path.name}: line {line} names an item that the store lacks, so it does not count."
                reporter.warn(Finding("unknown match", problem, "Correct its keys, or remove the line."))

    def _pair_in(self, said: Mapping[str, str]) -> Pair | None:
        ours, theirs = (
            self._keys(said[f"{side}source"]).find(said[f"{side}source_id"], said.get(f"{side}title", ""))
            for side in ("", "other_")
        )
        return Pair(said["source"], ours, said["other_source"], theirs) if ours and theirs else None

    def add(self, pair: Pair, titles: tuple[str | None, str | None], *, is_certain: bool) -> bool:
        """Add a pair, and say whether it was new. A certain one gets a yes, unless a person has typed something."""
        is_new = pair not in self._row_of
        if is_new:
            cells = self._row_of[pair] = [""] * (max(self._places.values()) + 1)
            for column, value in zip(_COLUMNS, (*pair, *titles), strict=False):
                if column in self._places:
                    cells[self._places[column]] = value or ""
            self._rows.append(cells)
        needs_yes = is_certain and not self._row_of[pair][self._places["same"]].strip()
        if needs_yes:
            self._row_of[pair][self._places["same"]] = "yes"
            self.answers[pair] = True
        self._is_edited |= is_new or needs_yes
        return is_new

    def save(self) -> None:
        """Write the file if it has changed. It gets a BOM, by which Excel knows that it is UTF-8."""
        if self._is_edited:
            with atomic(self._path, replace=True) as draft, draft.open("w", encoding="utf-8-sig", newline="") as file:
                csv.writer(file, delimiter=self._delimiter).writerows(map(inert_cell, cells) for cells in self._rows)


class _Keys:
    """Finds items by their keys as Excel may leave them: `007` as 7, a barcode as 4.00638E+12, `1-2` as a date."""

    def __init__(self, offers: list[Offer]) -> None:
        self._titles = {offer.source_id: offer.title or "" for offer in offers}
        self._by_title: defaultdict[str, list[str]] = defaultdict(list)
        self._by_number: defaultdict[str, list[str]] = defaultdict(list)
        for key, title in self._titles.items():
            self._by_title[title].append(key)
            self._by_number[_as_number(key)].append(key)

    def find(self, written: str, title: str) -> str | None:
        """The key that is meant, if only one can be."""
        title = title if title in self._by_title else title.removeprefix("'")
        alike = self._by_number.get(_as_number(written), [])
        titled = self._by_title.get(title, []) if title else []
        if alike[1:] and len(both := [key for key in alike if key in titled]) == 1:
            return both[0]
        for key in (written, written.removeprefix("'")):
            if key in self._titles:
                return key
        if rounded := _AS_A_NUMBER.fullmatch(written):
            alike = [key for key in self._titles if key.isdecimal() and _rounds_to(key, rounded)]
            titled = [key for key in titled if key in alike]
        # A plain word that is no key was mistyped, and Excel did not make it.
        if not alike and not any(map(str.isdigit, written)):
            return None
        return next((keys[0] for keys in (alike, titled) if len(keys) == 1), None)


def _as_number(key: str) -> str:
    """Without the zeros that a spreadsheet drops."""
    return re.sub(r"(?<=[.,]\d)0+$|[.,]0+$", "", key.lstrip("0+")).replace(",", ".") if key[-1:].isdigit() else key


def _rounds_to(key: str, rounded: re.Match[str]) -> bool:
    places = len(rounded[2] or "")
    return f"{int(key):.{places}E}" == f"{float(rounded[0].replace(',', '.')):.{places}E}"


def offers_in(db: Connection, workspace: Layout) -> OffersOf:
    """Each source's items, read once. A source that the store lacks has none."""

    @cache
    def offers(source: str) -> list[Offer]:
        try:
            return read_offers(db, schema_of(db, workspace, source), source)
        except UsageError:
            return []

    return offers


def load_matches(workspace: Layout, reporter: Reporter, wait: float) -> None:
    """Give the store the pairs that the file says yes to, unless it has just those. A retired source has none."""
    if not workspace.store.exists():
        return
    with connection.reading(workspace, wait) as db:
        stored = stored_pairs(db) or set()
        answers = MatchesFile(workspace, offers_in(db, workspace), reporter).answers
    sources = set(workspace.source_names())
    pairs = {pair for pair, is_same in answers.items() if is_same and pair.other_source in sources}
    if pairs != stored:
        save_pairs(workspace, sorted(pairs), wait)
